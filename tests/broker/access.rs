//! Users, their limits, and virtual hosts.

use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use lapin::types::AMQPValue;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Broker, Client, HOUR, PASSWORD, assert_waited, dead_letter_to, delayed_by, finish, headers,
    refusal, string,
};

async fn refusal_code(url: &str) -> u16 {
    refusal(&Client::connect(url).await.err().expect("the login succeeded")).0
}

#[tokio::test]
async fn queues_of_one_name_in_two_vhosts_are_two_queues() {
    let broker = Broker::start_with(&["--vhosts", "staging,production"]).await;
    let staging = Client::connect(&broker.url_for("guest:guest", "staging")).await.unwrap();
    let production = Client::connect(&broker.url_for("guest:guest", "production")).await.unwrap();
    for (client, body) in [(&staging, "rehearsal"), (&production, "real")] {
        client.declare("jobs").await;
        client.bind("jobs", "amq.fanout", "").await;
        client.publish("amq.fanout", "", body).await;
    }

    assert_eq!(staging.drain("jobs").await, ["rehearsal"]);
    assert_eq!(production.drain("jobs").await, ["real"]);
    assert!(!broker.client().await.has_queue("jobs").await);
    assert_eq!(refusal_code(&broker.url_for("guest:guest", "testing")).await, 530);
}

#[tokio::test]
async fn vhost_keeps_its_messages_when_the_flag_no_longer_names_it() {
    let mut broker = Broker::start_with(&["--vhosts", "old"]).await;
    let client = Client::connect(&broker.url_for("guest:guest", "old")).await.unwrap();
    client.declare("jobs").await;
    client.put("jobs", &["kept"]).await;

    broker.kill().await;
    broker.start_again(&["--vhosts", "new"]).await;

    let old = Client::connect(&broker.url_for("guest:guest", "old")).await.unwrap();
    assert_eq!(old.drain("jobs").await, ["kept"]);
    assert!(Client::connect(&broker.url_for("guest:guest", "new")).await.is_ok());
}

#[tokio::test]
async fn default_user_takes_the_place_of_guest_for_good() {
    let variables = [("WARREN_DEFAULT_USER", "ada"), ("WARREN_DEFAULT_PASSWORD", "s3cret")];
    let mut broker = Broker::start_in(TempDir::new().unwrap(), &[], &variables).await;
    for _ in ["with the variables", "without them"] {
        assert!(Client::connect(&broker.url_for("ada:s3cret", "%2f")).await.is_ok());
        assert_eq!(refusal_code(&broker.url_for("ada:guess", "%2f")).await, 403);
        assert_eq!(refusal_code(&broker.url()).await, 403);
        broker.crash_and_restart().await;
    }
    assert!(!broker.log().contains("s3cret"));
}

#[tokio::test]
async fn default_user_without_a_password_is_refused() {
    let folder = TempDir::new().unwrap();
    let serve = finish(Broker::command(folder.path()).env("WARREN_DEFAULT_USER", "ada"), "").await;
    serve.assert_failed_saying(&["WARREN_DEFAULT_PASSWORD"]);
}

async fn log_in(broker: &Broker, user: &str) -> Client {
    Client::connect(&broker.url_for(&format!("{user}:{PASSWORD}"), "%2f")).await.unwrap()
}

#[tokio::test]
async fn users_and_permissions_outlast_a_crash_and_no_file_or_log_has_a_password() {
    let mut broker = Broker::start_with(&["--log-level", "debug"]).await;
    broker.api().add_user("ada", "management", ["^own", "", ""]).await;
    assert_eq!(refusal_code(&broker.url_for("ada:hunter2", "%2f")).await, 403);

    broker.crash_and_restart().await;

    let ada = log_in(&broker, "ada").await;
    ada.declare("own").await;
    assert!(ada.try_declare("other", <_>::default(), <_>::default()).await.is_err());
    assert_eq!(
        broker.get("users/ada").await["hashing_algorithm"],
        "warren_password_hashing_argon2id"
    );
    assert!(!broker.log().contains(PASSWORD) && !broker.log().contains("hunter2"));
    for path in broker.data_files().into_iter().chain([broker.data_dir()]) {
        let Ok(metadata) = path.metadata() else { continue };
        assert_eq!(metadata.permissions().mode() & 0o077, 0, "{path:?}");
        let start =
            std::fs::read(&path).unwrap_or_default().into_iter().take(1 << 20).collect::<Vec<_>>();
        assert!(
            !start.windows(PASSWORD.len()).any(|bytes| bytes == PASSWORD.as_bytes()),
            "{path:?}"
        );
    }
}

#[tokio::test]
async fn guesses_are_slowed_and_then_refused_for_that_user_alone() {
    let broker = Broker::start().await;
    let api = broker.api();
    let (ada, _) =
        (api.add_user("ada", "management", [""; 3]).await, api.add_user("bob", "", [""; 3]).await);

    let guess = async |number: u32| {
        api.as_user("ada", &number.to_string()).request("GET", "whoami", Value::Null).await.0
    };
    let guessing = futures_util::future::join_all((0..40).map(guess));
    let meanwhile = async {
        broker.wait_for_log("too many wrong passwords").await;
        log_in(&broker, "bob").await
    };
    let start = Instant::now();
    assert_eq!(tokio::join!(guessing, meanwhile).0, [401; 40]);

    assert_waited(start, 3_000);
    ada.get("whoami").await;
}

#[tokio::test]
async fn withdrawn_permission_stops_a_running_consumer_and_publisher() {
    let broker = Broker::start().await;
    let api = broker.api();
    api.add_user("ada", "", [".*"; 3]).await;
    let ada = log_in(&broker, "ada").await;
    ada.declare("jobs").await;
    let mut jobs = ada.consume("jobs").await;

    api.permit("ada", [".*", "^$", "^(?!jobs)"]).await;

    broker.client().await.put("jobs", &["secret"]).await;
    assert!(jobs.try_next().await.is_none());
    assert_eq!(refusal(&ada.offer("", "jobs", "more", <_>::default()).await.unwrap_err()).0, 403);
    assert_eq!(broker.queue("jobs").payloads("ready").await, ["secret"]);
}

#[tokio::test]
async fn no_detour_leads_to_a_forbidden_topic_or_exchange() {
    let broker = Broker::start().await;
    let api = broker.api();
    let planner = api.add_user("a.a", "policymaker", [".*", "^(amq.topic|own)", ".*"]).await;
    api.put(
        "topic-permissions/%2f/a.a",
        json!({ "exchange": "amq.topic", "write": "^{username}$", "read": ".*" }),
    )
    .await;

    for (key, copy, is_allowed) in
        [("a.a", "a.a", true), ("aXa", "a.a", false), ("a.a", "bob", false)]
    {
        let copied = headers([("BCC", AMQPValue::FieldArray(vec![string(copy)].into()))]);
        assert_eq!(
            log_in(&broker, "a.a").await.offer("amq.topic", key, "", copied).await.is_ok(),
            is_allowed,
            "{key} {copy}"
        );
    }
    for (exchange, key, is_allowed) in [
        ("amq.topic", Some("a.a"), true),
        ("amq.topic", Some("bob"), false),
        ("amq.topic", None, false),
        ("amq.fanout", None, false),
    ] {
        let onward = |prefix| {
            let both = [("dead-letter-exchange", Some(exchange)), ("dead-letter-routing-key", key)];
            Value::from_iter(
                both.into_iter()
                    .filter_map(|(name, value)| Some((format!("{prefix}{name}"), value?))),
            )
        };
        let declared = planner
            .request(
                "PUT",
                &format!("queues/%2f/own-{is_allowed}"),
                json!({ "arguments": onward("x-") }),
            )
            .await;
        let planned = planner
            .request("PUT", "policies/%2f/p", json!({ "pattern": "own", "definition": onward("") }))
            .await;
        assert_eq!([declared.0 != 401, planned.0 != 401], [is_allowed; 2], "{exchange} {key:?}");
    }
}

#[tokio::test]
async fn redrive_sends_nothing_where_its_user_may_not_write() {
    let broker = Broker::start().await;
    let ada = broker.api().add_user("ada", "management", ["", "^own", "^own"]).await;
    let client = broker.client().await;
    client.declare("own-dead").await;
    for queue in ["own-jobs", "payroll"] {
        client.declare_with(queue, dead_letter_to("own-dead", [])).await;
        client.put(queue, &[queue]).await;
        client.reject(&client.get(queue).await).await;
    }

    let answer =
        ada.expect(200, "POST", "queues/%2f/own-dead/redrive", json!({ "state": "ready" })).await;

    assert_eq!(answer["left"], 1);
    assert_eq!(client.drain("own-jobs").await, ["own-jobs"]);
    assert_eq!(client.drain("own-dead").await, ["payroll"]);
}

#[tokio::test]
async fn only_an_impersonator_publishes_as_somebody_else() {
    let broker = Broker::start().await;
    for (name, tags, status) in
        [("ada", "management", 400), ("relay", "management,impersonator", 200)]
    {
        let api = broker.api().add_user(name, tags, [".*"; 3]).await;
        let letter =
            json!({ "routing_key": "", "payload": "", "properties": { "user_id": "guest" } });
        api.expect(status, "POST", "exchanges/%2f/amq.fanout/publish", letter).await;
        let claimed = lapin::BasicProperties::default().with_user_id("guest".into());
        assert_eq!(
            log_in(&broker, name).await.offer("amq.fanout", "", "", claimed).await.is_ok(),
            status == 200
        );
    }
}

#[tokio::test]
async fn deleting_a_vhost_closes_its_clients_and_leaves_nothing_for_a_new_one() {
    let mut broker = Broker::start().await;
    broker.api().put("vhosts/shop", json!({})).await;
    let client = Client::connect(&broker.url_for("guest:guest", "shop")).await.unwrap();
    client.declare_delayed_exchange("later", "direct").await;
    client.declare("jobs").await;
    client.put("jobs", &["held", "waiting"]).await;
    client.put_with("jobs", "delayed", delayed_by(HOUR)).await;
    client.prefetch(1).await;
    let mut jobs = client.consume("jobs").await;
    jobs.next().await;

    broker.api().delete("vhosts/shop").await;

    assert!(jobs.try_next().await.is_none());
    broker.api().put("vhosts/shop", json!({})).await;
    for _ in ["before a crash", "after it"] {
        assert_eq!(broker.get("queues/shop").await, json!([]));
        assert_eq!(broker.get("overview").await["dropped"]["deleted"], 3);
        broker.crash_and_restart().await;
    }
}

#[tokio::test]
async fn last_administrator_stays() {
    let broker = Broker::start().await;
    let api = broker.api();
    api.assert_refuses("DELETE", "users/guest", Value::Null, &["no administrator"]).await;
    api.assert_refuses(
        "PUT",
        "users/guest",
        json!({ "tags": "monitoring" }),
        &["no administrator"],
    )
    .await;

    let ada = api.add_user("ada", "administrator", [""; 3]).await;
    api.delete("users/guest").await;

    api.expect(401, "GET", "whoami", Value::Null).await;
    ada.assert_refuses("DELETE", "users/ada", Value::Null, &["no administrator"]).await;
}

#[tokio::test]
async fn limits_on_connections_and_channels_refuse_the_next_and_say_why() {
    let broker = Broker::start_with(&["--max-connections", "3"]).await;
    let api = broker.api();
    api.add_user("ada", "", [".*"; 3]).await;
    let assert_refused = |error: Option<lapin::Error>, words| {
        let (code, why) = refusal(&error.expect("it was let in"));
        assert!(code == 530 && why.contains(words), "{code} {why}");
    };
    api.put("user-limits/ada/max-connections", json!({ "value": 1 })).await;
    api.put("user-limits/ada/max-channels", json!({ "value": 1 })).await;
    let ada = log_in(&broker, "ada").await;
    assert_refused(
        Client::connect(&broker.url_for(&format!("ada:{PASSWORD}"), "%2f")).await.err(),
        "user connection limit (1)",
    );

    api.put("vhost-limits/%2f/max-connections", json!({ "value": 1 })).await;
    assert_refused(Client::connect(&broker.url()).await.err(), ": connection limit (1)");
    api.delete("vhost-limits/%2f/max-connections").await;

    let _others = [broker.client().await, broker.client().await];
    assert_refused(Client::connect(&broker.url()).await.err(), "node connection limit (3)");
    assert_refused(ada.connection.create_channel().await.err(), "user limit of (1)");
}

#[tokio::test]
async fn neither_another_site_nor_a_local_proxy_can_use_the_login() {
    let broker = Broker::start().await;
    let api = broker.api();
    for (name, value) in [("Sec-Fetch-Site", "cross-site"), ("Origin", "https://elsewhere.example")]
    {
        api.with_header(name, value).expect(403, "POST", "definitions", json!({})).await;
    }
    api.with_header("Sec-Fetch-Site", "same-origin")
        .expect(204, "POST", "definitions", json!({}))
        .await;
    api.with_header("X-Forwarded-For", "192.0.2.1").expect(401, "GET", "whoami", Value::Null).await;
}

#[tokio::test]
async fn policymaker_cannot_have_what_it_may_not_read_sent_to_it() {
    let broker = Broker::start().await;
    let planner = broker.api().add_user("ada", "policymaker", ["^own"; 3]).await;
    for key in ["dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange"] {
        planner
            .expect(
                401,
                "PUT",
                "policies/%2f/p",
                json!({ "pattern": "secret", "definition": { key: "own" } }),
            )
            .await;
    }
    planner.set_policy("own", json!({ "max-wait": 1 })).await;
}
