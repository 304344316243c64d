//! Policies change queues and exchanges while they run.

use serde_json::{Value, json};

use crate::support::{Broker, Client, arguments, delayed_by, eventually, headers, string, text};

async fn broker_with_jobs() -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    (broker, client)
}

#[tokio::test]
async fn lower_limit_wins_and_otherwise_the_argument_unless_an_operator_says_so() {
    let mut broker = Broker::start().await;
    let (api, client) = (broker.api(), broker.client().await);
    client
        .declare_with(
            "jobs",
            arguments([("x-delivery-limit", 5.into()), ("x-owner", string("argument"))]),
        )
        .await;
    let in_force = async |broker: &Broker| {
        let queue = broker.queue("jobs").describe().await;
        json!([queue["delivery_limit"], queue["owner"]])
    };
    for (limit, expected) in [(9, 5), (-1, 5), (3, 3)] {
        api.set_policy("jobs", json!({ "delivery-limit": limit, "owner": "policy" })).await;
        assert_eq!(in_force(&broker).await, json!([expected, "argument"]));
    }

    let definition = json!({ "delivery-limit": 2, "owner": "operator" });
    api.put(
        "operator-policies/%2f/all",
        json!({ "pattern": "^(?!amq\\.)", "definition": definition }),
    )
    .await;
    broker.crash_and_restart().await;

    assert_eq!(in_force(&broker).await, json!([2, "operator"]));
    broker.api().delete("operator-policies/%2f/all").await;
    broker.api().delete("policies/%2f/jobs").await;
    assert_eq!(in_force(&broker).await, json!([5, "argument"]));
}

#[tokio::test]
async fn message_survives_any_number_of_returns_under_a_policy_of_no_limit() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-queue-type", string("quorum"))])).await;
    broker.api().set_policy("jobs", json!({ "delivery-limit": -1 })).await;
    client.put("jobs", &["stubborn"]).await;

    let mut jobs = client.consume("jobs").await;
    for _ in 0..1_001 {
        jobs.next()
            .await
            .nack(lapin::options::BasicNackOptions { requeue: true, multiple: false })
            .await
            .unwrap();
    }

    assert_eq!(text(&jobs.next().await), "stubborn");
    assert_eq!(broker.queue("jobs").describe().await["delivery_limit"], "unlimited");
}

#[tokio::test]
async fn bad_policy_is_refused_by_its_key_and_changes_nothing() {
    let (broker, _) = broker_with_jobs().await;
    let api = broker.api();
    for (pattern, definition, words) in [
        ("jobs", json!({ "max-lenght": 1 }), ["max-lenght", "did you mean 'max-length'"]),
        ("jobs", json!({ "x-message-ttl": 1 }), ["x-message-ttl", "did you mean 'message-ttl'"]),
        ("jobs", json!({ "max-length": "ten" }), ["key 'max-length'", "an integer"]),
        ("jobs", json!({ "alternate-exchange": 1 }), ["alternate-exchange", "a string"]),
        ("(jobs", json!({ "max-length": 1 }), ["regular expression", "(jobs"]),
    ] {
        api.assert_refuses(
            "PUT",
            "policies/%2f/p",
            json!({ "pattern": pattern, "definition": definition }),
            &words,
        )
        .await;
    }
    assert_eq!(api.get("policies").await, json!([]));
}

#[tokio::test]
async fn time_to_live_reaches_the_backlog_and_stops_with_its_policy() {
    let (broker, client) = broker_with_jobs().await;
    client.put("jobs", &["old"]).await;
    broker.api().set_policy("jobs", json!({ "message-ttl": 1 })).await;
    client.wait_until_ready("jobs", 0).await;

    broker.api().set_policy("jobs", json!({ "message-ttl": 1_500 })).await;
    client.put("jobs", &["plain"]).await;
    client.put_with("jobs", "delayed", delayed_by(20)).await;
    broker.api().delete("policies/%2f/jobs").await;
    client.let_pass(1_600).await;

    assert_eq!(client.drain("jobs").await, ["plain", "delayed"]);
}

#[tokio::test]
async fn policy_for_everything_spares_what_waits_in_a_delayed_exchange() {
    let (broker, client) = broker_with_jobs().await;
    client.declare_delayed_exchange("later", "fanout").await;
    broker
        .api()
        .put(
            "policies/%2f/all",
            json!({ "pattern": "", "definition": { "max-length": 0, "expires": 1 } }),
        )
        .await;

    eventually("the queue to expire", async || {
        (broker.api().list("queues").await.len() == 1).then_some(())
    })
    .await;

    assert_eq!(broker.queue("amq.delayed-later").describe().await["policy"], Value::Null);
}

#[tokio::test]
async fn lifting_a_length_limit_lets_a_waiting_publisher_go_on() {
    let (broker, client) = broker_with_jobs().await;
    let api = broker.api();
    api.set_policy("jobs", json!({ "max-length": 1, "overflow": "block" })).await;
    client.put("jobs", &["first"]).await;

    let lift = async {
        let blocked =
            async || api.list("connections").await.into_iter().find(|it| it["state"] == "blocked");
        assert_eq!(
            eventually("a blocked connection", blocked).await["blocked_by"],
            "a queue is full"
        );
        api.delete("policies/%2f/jobs").await;
    };
    tokio::join!(client.put("jobs", &["second"]), lift);

    assert_eq!(client.drain("jobs").await, ["first", "second"]);
}

#[tokio::test]
async fn deduplication_by_policy_knows_the_backlog_and_ends_with_the_policy() {
    let (broker, client) = broker_with_jobs().await;
    let put = async |body| {
        client.put_with("jobs", body, headers([("x-deduplication-header", string("key"))])).await
    };
    put("before").await;

    broker.api().set_policy("jobs", json!({ "message-deduplication": true })).await;
    put("during").await;
    broker.api().delete("policies/%2f/jobs").await;
    put("after").await;

    assert_eq!(client.drain("jobs").await, ["before", "after"]);
}

#[tokio::test]
async fn groups_by_policy_count_what_is_already_out() {
    let (broker, client) = broker_with_jobs().await;
    for body in ["a1", "a2", "b1"] {
        client.put_with("jobs", body, headers([("tenant", string(&body[..1]))])).await;
    }
    client.expect("jobs", "a1").await;

    broker
        .api()
        .set_policy("jobs", json!({ "group-header": "tenant", "group-concurrency": 1 }))
        .await;
    client.expect("jobs", "b1").await;
    client.assert_offers_nothing("jobs").await;

    broker.api().delete("policies/%2f/jobs").await;
    client.expect("jobs", "a2").await;
}

#[tokio::test]
async fn single_active_consumer_can_be_turned_on_and_off() {
    let (broker, client) = broker_with_jobs().await;
    let (mut first, mut second) = (client.consume("jobs").await, client.consume("jobs").await);

    broker.api().set_policy("jobs", json!({ "single-active-consumer": true })).await;
    client.put("jobs", &["1", "2"]).await;
    assert_eq!([text(&first.next().await), text(&first.next().await)], ["1", "2"]);

    broker.api().delete("policies/%2f/jobs").await;
    client.put("jobs", &["3"]).await;
    assert_eq!(text(&second.next().await), "3");
}

#[tokio::test]
async fn priorities_by_policy_order_what_comes_next() {
    let (broker, client) = broker_with_jobs().await;
    client.put("jobs", &["routine"]).await;
    broker.api().set_policy("jobs", json!({ "max-priority": 9 })).await;
    client.put_with("jobs", "urgent", lapin::BasicProperties::default().with_priority(9)).await;
    broker.api().delete("policies/%2f/jobs").await;

    assert_eq!(client.drain("jobs").await, ["urgent", "routine"]);
}

#[tokio::test]
async fn exchange_gets_an_alternate_and_deduplication_and_keeps_its_bindings() {
    let (mut broker, client) = broker_with_jobs().await;
    client.declare_exchange("events", "direct").await;
    client.bind("jobs", "events", "known").await;
    client.bind("jobs", "amq.fanout", "").await;
    let definition = json!({ "alternate-exchange": "amq.fanout", "message-deduplication": true, "cache-ttl": 3_600_000 });
    broker
        .api()
        .put(
            "policies/%2f/p",
            json!({ "pattern": "^events$", "apply-to": "exchanges", "definition": definition }),
        )
        .await;
    let keyed = || headers([("x-deduplication-header", string("key"))]);
    client.publish_with("events", "known", "first", keyed()).await;

    broker.crash_and_restart().await;
    let client = broker.client().await;
    client.publish_with("events", "known", "again", keyed()).await;
    assert!(client.routes("events", "stray").await);

    broker.api().delete("policies/%2f/p").await;
    client.publish_with("events", "known", "later", keyed()).await;
    assert!(!client.routes("events", "lost").await);
    assert_eq!(client.drain("jobs").await, ["first", "stray", "later"]);
}
