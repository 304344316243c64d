//! `warren queues`, `doctor`, `users`, `vhosts`, `policies`, `definitions` and their kin.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader, Lines};
use tokio::process::Command;

use crate::support::{
    Broker, Client, Finished, arguments, eventually, finish, in_time, string, warren,
};

async fn run(broker: &Broker, words: &str) -> Finished {
    broker.run(&Vec::from_iter(words.split(' ')), "").await
}

/// Returns what it printed.
async fn succeed(broker: &Broker, words: &str) -> String {
    let finished = run(broker, words).await;
    finished.assert_succeeded();
    finished.stdout
}

async fn json(broker: &Broker, words: &str) -> Value {
    serde_json::from_str(&succeed(broker, &format!("{words} --json")).await).unwrap()
}

async fn column(broker: &Broker, words: &str, field: &str) -> Value {
    json(broker, words).await.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn command_as(broker: &Broker, login: &str, words: &str) -> Command {
    let mut command = warren(broker.folder());
    command.env("WARREN_HTTP_URL", format!("http://{login}@{}", broker.address("http")));
    command.env("WARREN_URL", broker.url_for(login, "%2f")).args(words.split(' '));
    command
}

async fn run_as(broker: &Broker, login: &str, words: &str) -> Finished {
    finish(&mut command_as(broker, login, words), "").await
}

/// User `ada`, with password `secret`, may do everything in `/`.
async fn broker_with_ada() -> Broker {
    let broker = Broker::start().await;
    let add = ["users", "add", "ada", "--tags", "management", "--password-stdin"];
    broker.run(&add, "secret\r\n").await.assert_succeeded();
    succeed(&broker, "users grant ada").await;
    broker
}

#[track_caller]
fn assert_exit(finished: Finished, code: i32, words: &str) {
    assert_eq!((finished.code, finished.stderr.lines().count()), (Some(code), 1), "{finished:?}");
    assert!(finished.stderr.contains(words), "no {words:?} in {finished:?}");
}

async fn wait_for_line(lines: &mut Lines<impl AsyncBufRead + Unpin>, words: &str) {
    in_time(async { while !lines.next_line().await.unwrap().unwrap().contains(words) {} }).await;
}

#[tokio::test]
async fn queues_shows_depth_and_owner_as_harmless_text() {
    let broker = Broker::start().await;
    let (client, name) = (broker.client().await, "jobs\x1b[2J");
    client.declare_with(name, arguments([("x-owner", string("ada\n"))])).await;
    client.put(name, &["a", "b"]).await;

    let table = succeed(&broker, "queues").await;

    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[..6], ["/", r"jobs\u{1b}[2J", "2", "0", "0", "0"], "{table}");
    assert!(row[6].ends_with('s') && row[10] == r"ada\n", "{table}");
}

#[tokio::test]
async fn queues_are_paged_filtered_and_sorted() {
    let broker = Broker::start().await;
    let names = Vec::from_iter((0..1100).map(|number| format!("q{number:04}")));
    let queues = names.iter().map(|name| json!({ "name": name, "vhost": "/", "durable": true }));
    let definitions = json!({ "queues": Value::from_iter(queues) }).to_string();
    broker.run(&["definitions", "import"], &definitions).await.assert_succeeded();
    broker.client().await.put("q0700", &["job"]).await;

    assert_eq!(column(&broker, "queues", "name").await, json!(names));
    assert_eq!(column(&broker, "queues list --limit 501", "name").await, json!(names[..501]));
    assert_eq!(column(&broker, "queues --name q109", "name").await, json!(names[1090..]));
    for sort in ["depth", "ready", "age"] {
        let words = format!("queues --sort {sort} --limit 1");
        assert_eq!(column(&broker, &words, "name").await, json!(["q0700"]), "{sort}");
    }
    let table = run(&broker, "queues").await;
    assert_eq!(table.stdout.lines().count(), 1 + 50);
    assert!(table.stderr.contains("50 of 1,100 queues"), "{table:?}");
}

#[tokio::test]
async fn watch_rides_out_a_restart_and_ends_when_its_reader_does() {
    let mut broker = Broker::alone(&[]).await;
    succeed(&broker, "queues declare before").await;
    let mut watch = command_as(&broker, "guest:guest", "queues --watch --interval 100ms");
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut errors = BufReader::new(watch.stderr.take().unwrap()).lines();
    wait_for_line(&mut output, "before").await;
    let listen = broker.address("http").to_string();

    broker.kill().await;
    wait_for_line(&mut errors, "trying again").await;
    let mut serve = warren(broker.folder());
    serve.args(["serve", "--amqp-listen", "off", "--http-listen", &listen]);
    let _serve = serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let declare = format!("queues declare after --http-url http://{listen}");
    eventually("the restart", async || {
        (run(&broker, &declare).await.code == Some(0)).then_some(())
    })
    .await;

    wait_for_line(&mut output, "after").await;
    drop(output);
    assert_eq!(in_time(watch.wait()).await.unwrap().code(), Some(0));
}

#[tokio::test]
async fn declared_exchange_routes_to_a_declared_queue_until_unbound() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    succeed(&broker, "queues declare jobs --argument x-max-length=5").await;
    succeed(&broker, "exchanges declare events --type topic").await;
    succeed(&broker, "bind events jobs a.#").await;
    succeed(&broker, "bind events jobs b --argument n=1").await;

    assert_eq!(broker.queue("jobs").describe().await["arguments"]["x-max-length"], 5);
    assert!(succeed(&broker, "exchanges").await.contains("events"));
    assert!(client.routes("events", "a.b").await);
    assert_exit(run(&broker, "unbind events jobs b").await, 5, "no binding");
    succeed(&broker, "unbind events jobs a.#").await;

    assert!(!client.routes("events", "a.b").await);
    for filter in ["", " --queue jobs", " --exchange events", " --exchange events --queue jobs"] {
        assert_eq!(
            column(&broker, &format!("bindings{filter}"), "routing_key").await,
            json!(["b"])
        );
    }
    succeed(&broker, "unbind events jobs b --argument n=1").await;
    assert_eq!(succeed(&broker, "bindings").await, "no bindings\n");
}

#[tokio::test]
async fn paused_queue_says_so_until_it_is_resumed() {
    let broker = Broker::start().await;
    succeed(&broker, "queues declare jobs").await;

    succeed(&broker, "queues pause jobs").await;
    assert!(succeed(&broker, "queues").await.ends_with("paused\n"));
    succeed(&broker, "queues resume jobs").await;

    assert_eq!(column(&broker, "queues", "paused").await, json!([false]));
}

#[tokio::test]
async fn nothing_is_destroyed_without_yes() {
    let broker = broker_with_ada().await;
    for words in [
        "publish jobs now",
        "publish jobs later --delay 1h",
        "exchanges declare events",
        "bind events jobs",
        "vhosts add shop",
        "users grant guest --vhost shop",
        "queues declare orders --vhost shop",
    ] {
        succeed(&broker, words).await;
    }
    let deeds = [
        ("queues purge jobs", "2 messages"),
        ("exchanges delete events", "1 binding"),
        ("queues delete jobs", "0 messages and 0 consumers"),
        ("vhosts delete shop", "1 queue"),
        ("users delete ada", "permissions"),
    ];

    for (deed, loss) in deeds {
        // Twice, to show that the first took nothing.
        assert_exit(run(&broker, deed).await, 2, "--yes");
        assert_exit(run(&broker, deed).await, 2, loss);
        succeed(&broker, &format!("{deed} --yes")).await;
    }

    for (deed, _) in deeds {
        assert_exit(run(&broker, &format!("{deed} --yes")).await, 5, "cannot");
    }
}

#[tokio::test]
async fn tags_and_password_change_without_erasing_each_other() {
    let broker = broker_with_ada().await;
    fs::write(broker.folder().join("password"), "\u{feff}changed\n").unwrap();

    succeed(&broker, "users tags ada administrator").await;
    run_as(&broker, "ada:secret", "users").await.assert_succeeded();
    succeed(&broker, "users password ada --password-file password").await;

    run_as(&broker, "ada:changed", "users").await.assert_succeeded();
    assert_exit(run_as(&broker, "ada:secret", "users").await, 4, "refused");
    assert_eq!(column(&broker, "users", "password_hash").await, json!([null, null]));
    assert_exit(run(&broker, "users add ada --no-password").await, 1, "exists");
    assert_exit(run(&broker, "users tags adda monitoring").await, 5, "adda");
    assert_exit(run(&broker, "users add bob").await, 2, "--password-stdin");
    succeed(&broker, "users add bob --no-password").await;
}

#[tokio::test]
async fn url_without_a_password_takes_it_from_the_environment() {
    let broker = broker_with_ada().await;

    for words in ["queues", "publish jobs hello"] {
        assert_exit(run_as(&broker, "ada", words).await, 2, "WARREN_PASSWORD");
        let mut command = command_as(&broker, "ada", words);
        finish(command.env("WARREN_PASSWORD", "secret"), "").await.assert_succeeded();
    }
}

#[tokio::test]
async fn grant_forbids_what_it_does_not_name_and_revoke_shuts_out() {
    let broker = broker_with_ada().await;

    succeed(&broker, "users grant ada --configure ^mine").await;
    succeed(&broker, "users grant ada --topic amq.topic --write ^a").await;

    run_as(&broker, "ada:secret", "queues declare mine").await.assert_succeeded();
    assert_exit(run_as(&broker, "ada:secret", "queues declare theirs").await, 4, "refused");
    assert_eq!(column(&broker, "users permissions ada", "write").await, json!(["^$", "^a"]));
    succeed(&broker, "users revoke ada --topic amq.topic").await;
    assert_eq!(column(&broker, "users permissions ada", "write").await, json!(["^$"]));
    succeed(&broker, "users revoke ada").await;
    assert_eq!(column(&broker, "users permissions --vhost /", "user").await, json!(["guest"]));
    assert!(Client::connect(&broker.url_for("ada:secret", "%2f")).await.is_err());
}

#[tokio::test]
async fn limits_are_set_and_lifted() {
    let broker = broker_with_ada().await;

    for (holder, other) in [("users limits ada", "max-channels"), ("vhosts limits /", "max-queues")]
    {
        succeed(&broker, &format!("{holder} max-connections=5 {other}=9")).await;
        succeed(&broker, &format!("{holder} {other}=none")).await;
        assert_eq!(column(&broker, holder, "value").await, json!([{ "max-connections": 5 }]));
    }
}

#[tokio::test]
async fn policy_is_set_from_pairs_or_json() {
    let broker = Broker::start().await;

    succeed(&broker, r#"policies set short ^jobs max-length=5 {"overflow":"drop-head"}"#).await;
    succeed(&broker, "policies set cap .* max-length=9 --operator").await;

    let definition = json!({ "max-length": 5, "overflow": "drop-head" });
    assert_eq!(column(&broker, "policies", "definition").await, json!([definition]));
    assert_eq!(column(&broker, "policies --operator", "name").await, json!(["cap"]));
    assert_exit(run(&broker, "policies set bad .* max-length=many").await, 1, "max-length");
    succeed(&broker, "policies delete short").await;
    assert_eq!(succeed(&broker, "policies").await, "no policies\n");
}

#[tokio::test]
async fn exported_file_is_private_and_sets_up_another_broker() {
    let (old, new) = (broker_with_ada().await, Broker::start().await);
    succeed(&old, "queues declare jobs").await;
    let file = old.folder().join("saved.json");

    succeed(&old, "definitions export saved.json").await;
    assert_exit(run_as(&old, "ada:secret", "definitions export saved.json").await, 4, "refused");
    succeed(&new, &format!("definitions import {}", file.display())).await;

    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(run_as(&new, "ada:secret", "queues").await.stdout.contains("jobs"));
}

#[tokio::test]
async fn import_tells_what_it_skipped_and_where_a_file_is_wrong() {
    let broker = Broker::start().await;
    let policy = json!({ "name": "ha", "pattern": ".*", "definition": { "ha-mode": "all" } });
    let text = format!("\u{feff}{}\r\n", json!({ "policies": [policy] }));

    let import = broker.run(&["definitions", "import", "--vhost", "/"], &text).await;

    import.assert_succeeded();
    assert!(import.stdout.starts_with("skipped: ") && import.stdout.contains("ha-mode"));
    assert_exit(broker.run(&["definitions", "import"], "{\n\n]").await, 1, "line 3");
}

#[tokio::test]
async fn doctor_is_content_until_a_message_waits_too_long() {
    let broker = Broker::start().await;
    assert!(succeed(&broker, "doctor --strict").await.starts_with("all is well"));

    succeed(&broker, "queues declare jobs --arg x-max-wait=1 --arg x-owner=ada").await;
    succeed(&broker, "publish jobs late").await;

    let alarmed = async || Some(run(&broker, "doctor").await).filter(|run| run.code == Some(6));
    let report = eventually("an alert", alarmed).await.stdout;
    assert!(report.starts_with("ALERT max-wait") && report.contains("owner   ada"), "{report}");
}

#[tokio::test]
async fn advice_fails_only_a_strict_doctor() {
    let broker = Broker::start().await;

    broker.client().await.declare_with("jobs", arguments([("x-max-lenght", 5.into())])).await;

    let advised = async || Some(succeed(&broker, "doctor").await).filter(|it| it.contains("fix"));
    assert!(eventually("advice", advised).await.starts_with("advice unknown-argument"));
    assert_exit(run(&broker, "doctor --strict").await, 7, "advice");
}

#[tokio::test]
async fn exit_status_tells_a_mistake_from_a_broker_that_is_down() {
    let mut broker = Broker::start().await;
    let mut doctor = command_as(&broker, "guest:guest", "doctor");

    assert_exit(broker.run(&["queues", "purge", "", "--yes"], "").await, 2, "empty");
    assert_exit(run(&broker, "queues --name old delete jobs").await, 2, "list");
    assert_exit(run(&broker, "queues --vhost nowhere").await, 5, "nowhere");
    broker.kill().await;

    assert_exit(finish(&mut doctor, "").await, 3, "cannot reach");
    assert!(succeed(&broker, "completions bash").await.contains("--password-stdin"));
}
