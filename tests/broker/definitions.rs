//! Definitions files, over HTTP and at start-up.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Broker, Client, finish};

/// In the shape of RabbitMQ 3.8's. The hash is of `sécret`.
fn old_export() -> Value {
    json!({
        "rabbit_version": "3.8.9",
        "users": [{ "name": "zoë", "password_hash": "c2FsdHMCYzSjHhv1gdOslBNND1RL1RTDv7aDrE870YteAYLN", "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": "monitoring" }],
        "vhosts": [{ "name": "café", "limits": [], "metadata": { "description": "Orders", "tags": [] } }],
        "permissions": [{ "user": "zoë", "vhost": "café", "configure": ".*", "write": ".*", "read": ".*" }],
        "topic_permissions": [],
        "global_parameters": [{ "name": "internal_cluster_id", "value": "x" }, { "name": "cluster_name", "value": "shop" }],
        "parameters": [
            { "vhost": "café", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 9 } },
            { "vhost": "café", "component": "operator_policy", "name": "cap",
              "value": [["pattern", ""], ["definition", [["max-length", 7]]], ["priority", 0], ["apply-to", "queues"]] },
            { "vhost": "café", "component": "shovel", "name": "old", "value": { "src-uri": "amqp://u:hunter2@old" } },
        ],
        "policies": [
            { "vhost": "café", "name": "ha", "pattern": "", "priority": 0, "definition": { "ha-mode": "all" } },
            { "vhost": "café", "name": "jobs", "pattern": "^(?!amq\\.)", "priority": 1, "definition": { "ha-mode": "all", "message-ttl": 60000 } },
            { "vhost": "café", "name": "spare", "pattern": "^keep", "priority": 2, "definition": { "ha-mode": "all" } },
        ],
        "queues": [{ "name": "jobs", "vhost": "café", "durable": true, "auto_delete": false, "arguments": [] }, { "name": "keep", "vhost": "café" }],
        "exchanges": [{ "name": "events", "vhost": "café", "type": "topic" }],
        "bindings": [{ "source": "events", "vhost": "café", "destination": "jobs", "destination_type": "queue", "routing_key": "#", "arguments": {} }],
    })
}

async fn assert_has_the_old_export(broker: &Broker) {
    let client =
        Client::connect(&broker.url_for("zo%C3%AB:s%C3%A9cret", "caf%C3%A9")).await.unwrap();
    assert!(client.routes("events", "any.key").await);
    let in_force = async |queue| {
        broker.get(&format!("queues/caf%C3%A9/{queue}")).await["effective_policy_definition"].take()
    };
    assert_eq!(in_force("jobs").await, json!({ "message-ttl": 60000, "max-length": 7 }));
    assert_eq!(in_force("keep").await, json!({ "max-length": 7 }));
    assert_eq!(
        broker.get("vhost-limits").await,
        json!([{ "vhost": "café", "value": { "max-queues": 9 } }])
    );
    assert_eq!(broker.get("vhosts/caf%C3%A9").await["description"], "Orders");
    assert_eq!(broker.get("overview").await["cluster_name"], "shop");
}

#[tokio::test]
async fn old_export_imports_says_what_it_skipped_and_moves_on_to_another_broker() {
    let broker = Broker::start().await;

    let answer = broker.api().expect(200, "POST", "definitions", old_export()).await;

    let skipped = answer["skipped"].to_string();
    assert!(
        skipped.contains("shovel 'old'") && skipped.contains("key 'ha-mode' of policy 'ha'"),
        "{skipped}"
    );
    assert!(!skipped.contains("hunter2") && !broker.log().contains("hunter2"));
    broker.api().expect(404, "GET", "policies/caf%C3%A9/ha", Value::Null).await;
    assert_has_the_old_export(&broker).await;

    let (exported, other) = (broker.get("definitions").await, Broker::start().await);
    other.api().expect(204, "POST", "definitions", exported.clone()).await;
    assert_has_the_old_export(&other).await;
    assert_eq!(other.get("definitions").await, exported);
}

#[tokio::test]
async fn invalid_entry_aborts_the_whole_import_and_is_named() {
    let broker = Broker::start().await;
    let before = broker.get("definitions").await;
    let cases: [(&str, Value, &[&str]); 9] = [
        (
            "/bindings/0/destination",
            "missing".into(),
            &["binding from 'events'", "no queue 'missing'"],
        ),
        ("/bindings/0/routing_key", "k".repeat(256).into(), &["bindings[0].routing_key", "255"]),
        (
            "/queues/0/arguments",
            json!({ "x-message-ttl": "soon" }),
            &["x-message-ttl", "queue 'jobs'"],
        ),
        ("/queues/0/durable", "perhaps".into(), &["queues[0]", "true or false"]),
        ("/queues/1/vhost", "nowhere".into(), &["vhost 'nowhere' not found"]),
        ("/exchanges/0/type", "topik".into(), &["exchanges[0] ('events')", "topik"]),
        ("/permissions/0/read", "(".into(), &["user 'zoë'", "regular expression"]),
        ("/policies/1/definition", json!({ "mesage-ttl": 1 }), &["policy 'jobs'", "mesage-ttl"]),
        ("/users/0/password_hash", "c2hvcnQ=".into(), &["users[0] ('zoë')", "password_hash"]),
    ];
    for (place, value, words) in cases {
        let mut file = old_export();
        *file.pointer_mut(place).unwrap() = value;
        broker.api().assert_refuses("POST", "definitions", file, words).await;
    }
    assert_eq!(broker.get("definitions").await, before);
}

#[tokio::test]
async fn queue_that_exists_keeps_its_settings_and_messages_and_the_import_says_so() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["kept"]).await;

    let file = json!({ "queues": [{ "name": "jobs", "arguments": { "x-max-length": 0 } }], "queus": [{}] });
    let skipped = broker.api().expect(200, "POST", "definitions", file).await.to_string();

    assert!(skipped.contains("x-max-length") && skipped.contains("queus"), "{skipped}");
    assert_eq!(client.drain("jobs").await, ["kept"]);
}

fn folder_with(file: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("d.json"), file).unwrap();
    folder
}

#[tokio::test]
async fn file_as_windows_saves_it_loads_at_start_up() {
    let text = format!("\u{feff}{:#}\n", old_export()).replace('\n', "\r\n");
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.into_bytes(), utf16] {
        let broker = Broker::start_in(folder_with(file), &["--definitions", "d.json"], &[]).await;
        assert_has_the_old_export(&broker).await;
    }
}

#[tokio::test]
async fn every_node_may_be_started_with_the_file() {
    let folder = folder_with(old_export().to_string());
    let broker =
        Broker::start_with(&["--definitions", folder.path().join("d.json").to_str().unwrap()])
            .await;
    broker.wait_for_log("imported the definitions").await;
    assert_has_the_old_export(&broker).await;
}

#[tokio::test]
async fn mistake_in_the_file_stops_the_start_and_is_named_with_its_place() {
    let cases: [(&[u8], &[&str]); 5] = [
        (b"{\n\"queues\": [\n{\"name\": \"a\"},\n]}", &["d.json", "line 4", "trailing comma"]),
        (b"{\n\"queues\": [{\"durable\": true}]}", &["queues[0]", "name", "line 2"]),
        (b"{\n\"vhosts\": [{\"name\": \"caf\xe9\"}]}", &["line 2", "UTF-8"]),
        (b"", &["d.json", "EOF"]),
        (br#"{"queues": [{"name": "a", "vhost": "b"}]}"#, &["d.json", "vhost 'b' not found"]),
    ];
    for (file, words) in cases {
        let folder = folder_with(file);
        finish(Broker::command(folder.path()).args(["--definitions", "d.json"]), "")
            .await
            .assert_failed_saying(words);
    }
}

#[tokio::test]
async fn import_that_waits_for_disk_keeps_out_neither_clients_nor_a_stop() {
    let queues = crate::support::numbers(100).into_iter().map(|name| json!({ "name": name }));
    let folder = folder_with(json!({ "queues": Value::from_iter(queues) }).to_string());
    let mut broker =
        Broker::start_in(folder, &["--definitions", "d.json", "--disk-watermark", "1000PB"], &[])
            .await;

    broker.wait_for_log("the definitions have to wait").await;

    assert!(!broker.client().await.has_queue("00000").await);
    broker.stop().await;
}
