//! How `warren serve` is told what to do, and how it says that it cannot.

use std::fs;

use tempfile::TempDir;

use crate::support::{Broker, Client, Raw, finish, warren};

const CONFIG: [&str; 2] = ["--config", "warren.toml"];

fn folder_with_settings(text: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("warren.toml"), text).unwrap();
    folder
}

#[tokio::test]
async fn flag_beats_variable_which_beats_file_which_beats_default() {
    let (file, variable) = (("WARREN_CONFIG", "warren.toml"), ("WARREN_HEARTBEAT", "20"));
    let cases: [(&[_], &[_], u16); 4] = [
        (&[], &[], 60),
        (&[], &[file], 10),
        (&CONFIG, &[variable], 20),
        (&["--heartbeat", "30s"], &[file, variable], 30),
    ];
    for (flags, variables, heartbeat) in cases {
        let broker =
            Broker::start_in(folder_with_settings("heartbeat = 10"), flags, variables).await;
        assert_eq!(Raw::open(&broker).await.heartbeat, heartbeat, "{flags:?} {variables:?}");
    }
}

#[tokio::test]
async fn file_from_a_windows_editor_is_read() {
    let text = "\u{feff}data_dir = 'my data'\r\n\r\n# Teams\r\nvhosts = ['red', 'blue']\r\n";

    let broker = Broker::start_in(folder_with_settings(text), &CONFIG, &[]).await;

    assert!(broker.folder().join("my data").is_dir());
    assert!(Client::connect(&broker.url_for("guest:guest", "blue")).await.is_ok());
}

#[tokio::test]
async fn mistake_in_the_file_is_named_with_its_line() {
    let cases: [(&[u8], &[&str]); 6] = [
        (b"\r\nhartbeat = 10", &["warren.toml, line 2", "hartbeat", "`heartbeat`"]),
        (b"heartbeat = 'often'", &["line 1", "often"]),
        (b"heartbeat = true", &["line 1", "heartbeat"]),
        (b"data_dir = 'a'\ndata-dir = 'b'", &["data_dir", "twice"]),
        (b"\n\ndata_dir = /unquoted", &["line 3"]),
        (b"\xff\xfeh\0", &["warren.toml", "UTF-8"]),
    ];
    for (text, words) in cases {
        let folder = folder_with_settings(text);
        finish(Broker::command(folder.path()).args(CONFIG), "").await.assert_failed_saying(words);
    }
}

#[tokio::test]
async fn mistake_in_a_flag_is_named() {
    let cases: [(&[&str], &[&str]); 5] = [
        (&["--handshake-timeout", "0s"], &["--handshake-timeout", "0s"]),
        (&["--data-dri", "data"], &["--data-dri", "--data-dir"]),
        (&["--max-message-size", "huge"], &["--max-message-size", "huge"]),
        (&["--config", "missing.toml"], &["missing.toml"]),
        (&["--data-dir", "warren.toml"], &["warren.toml"]),
    ];
    let folder = folder_with_settings("");
    for (flags, words) in cases {
        finish(Broker::command(folder.path()).args(flags), "").await.assert_failed_saying(words);
    }
}

#[tokio::test]
async fn mistake_in_a_variable_is_named() {
    let cases: [(&str, &str, &[&str]); 2] = [
        ("WARREN_DATADIR", "data", &["WARREN_DATADIR", "WARREN_DATA_DIR"]),
        ("WARREN_HEARTBEAT", "often", &["WARREN_HEARTBEAT", "often", "seconds"]),
    ];
    let folder = TempDir::new().unwrap();
    for (name, value, words) in cases {
        finish(Broker::command(folder.path()).env(name, value), "")
            .await
            .assert_failed_saying(words);
    }
}

#[tokio::test]
async fn empty_variable_counts_as_unset() {
    let empty = ["WARREN_HEARTBEAT", "WARREN_VHOSTS", "WARREN_DEFAULT_USER"].map(|name| (name, ""));

    let broker = Broker::start_in(folder_with_settings("heartbeat = 10"), &CONFIG, &empty).await;

    assert_eq!(Raw::open(&broker).await.heartbeat, 10);
}

#[tokio::test]
async fn variables_that_kubernetes_sets_for_a_service_named_warren_are_no_mistake() {
    let variables = [("WARREN_SERVICE_PORT", "5672"), ("WARREN_PORT_5672_TCP_PROTO", "tcp")];

    let broker = Broker::start_in(TempDir::new().unwrap(), &[], &variables).await;

    assert!(broker.client().await.has_exchange("amq.direct").await);
}

#[tokio::test]
async fn port_in_use_is_named() {
    let first = Broker::start().await;
    let (taken, folder) = (first.address("amqp").to_string(), TempDir::new().unwrap());
    let words = ["serve", "--amqp-listen", &taken, "--http-listen", "off"];

    let second = finish(warren(folder.path()).args(words), "").await;

    second.assert_failed_saying(&["AMQP", &taken, "in use"]);
}

#[tokio::test]
async fn second_broker_on_one_folder_is_refused_and_the_first_goes_on() {
    let first = Broker::start().await;

    let second = finish(&mut Broker::command(first.folder()), "").await;

    second.assert_failed_saying(&["warren-data", "in use by another Warren"]);
    let client = first.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["still works"]).await;
    assert_eq!(client.drain("jobs").await, ["still works"]);
}
