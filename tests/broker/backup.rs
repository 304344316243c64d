//! `warren backup` and `warren restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Broker, text};

#[tokio::test]
async fn a_backup_restores_definitions_and_messages_as_they_were() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.declare_exchange("orders", "topic").await;
    client.bind("jobs", "orders", "order.*").await;
    client.put("jobs", &["acked", "held", "waiting"]).await;
    client.ack(&client.get("jobs").await).await;
    client.get("jobs").await;

    let backup = broker.run(&["backup", "jobs.backup"], "").await;
    client.put("jobs", &["too late"]).await;
    broker.kill().await;
    broker.run(&["restore", "jobs.backup", "--data-dir", "restored"], "").await.assert_succeeded();

    assert_eq!(backup.stdout, "saved 2 messages in 1 queue to jobs.backup\n");
    let file = broker.folder().join("jobs.backup").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    broker.start_again(&["--data-dir", "restored"]).await;
    let client = broker.client().await;
    client.publish("orders", "order.placed", "routed").await;
    let messages = client.take_all("jobs").await;
    assert_eq!(Vec::from_iter(messages.iter().map(text)), ["held", "waiting", "routed"]);
    assert!(messages[0].redelivered);
}

#[tokio::test]
async fn a_backup_takes_a_login_and_a_failed_one_leaves_the_old_file() {
    let broker = Broker::start().await;
    fs::write(broker.folder().join("jobs.backup"), "yesterday's").unwrap();
    let url = format!("http://guest:hunter2@{}", broker.address("http"));

    let backup = broker.run(&["backup", "jobs.backup", "--http-url", &url], "").await;

    backup.assert_failed_saying(&["refused", "guest"]);
    assert!(!backup.stderr.contains("hunter2"));
    assert_eq!(fs::read(broker.folder().join("jobs.backup")).unwrap(), b"yesterday's");
}

#[tokio::test]
async fn a_damaged_backup_is_refused_and_leaves_the_folder_empty() {
    let broker = Broker::start().await;
    let lines = format!("{}\n", "x".repeat(1000)).repeat(3000);
    broker.run(&["publish", "jobs"], &lines).await.assert_succeeded();
    broker.run(&["backup", "sound"], "").await.assert_succeeded();
    let sound = fs::read(broker.folder().join("sound")).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() - 500] ^= 1;

    let cut = &sound[..sound.len() - 1];
    for (bytes, cause) in
        [(&flipped[..], "checksum"), (cut, "cut short"), (lines.as_bytes(), "not a Warren backup")]
    {
        fs::write(broker.folder().join("damaged"), bytes).unwrap();
        broker
            .run(&["restore", "damaged", "--data-dir", "restored"], "")
            .await
            .assert_failed_saying(&[cause]);
        assert_eq!(fs::read_dir(broker.folder().join("restored")).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_restore_overwrites_no_data() {
    let mut broker = Broker::start().await;
    broker.run(&["backup", "empty.backup"], "").await.assert_succeeded();
    broker.run(&["publish", "jobs", "precious"], "").await.assert_succeeded();
    broker.stop().await;

    broker.run(&["restore", "empty.backup"], "").await.assert_failed_saying(&["already holds"]);

    broker.start_again(&[]).await;
    assert_eq!(broker.client().await.drain("jobs").await, ["precious"]);
}
