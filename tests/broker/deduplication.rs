//! A publish whose key is known is confirmed, and not stored.

use std::time::Instant;

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde_json::json;

use crate::support::{
    Broker, Client, HOUR, arguments, assert_refused_naming, assert_waited, dead_letter_to,
    eventually, headers, in_time, numbers, string,
};

const ON: (&str, AMQPValue) = ("x-message-deduplication", AMQPValue::Boolean(true));

/// The queue `jobs` deduplicates, and has these arguments too.
async fn start<const N: usize>(more: [(&str, AMQPValue); N]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments(more.into_iter().chain([ON]))).await;
    (broker, client)
}

fn keyed(key: &str) -> BasicProperties {
    headers([("x-deduplication-header", string(key))])
}

/// Each body is its own key.
async fn put(client: &Client, keys: &[&str]) {
    for key in keys {
        client.put_with("jobs", key, keyed(key)).await;
    }
}

#[tokio::test]
async fn six_publishes_with_one_key_give_six_confirms_and_one_message() {
    let (broker, client) = start([]).await;

    client.put_many("jobs", &numbers(6), keyed("order")).await;

    assert_eq!(client.drain("jobs").await, numbers(1));
    assert_eq!(broker.queue("jobs").dropped("duplicate").await, 5);
}

#[tokio::test]
async fn messages_with_other_keys_or_none_are_all_stored() {
    let (_broker, client) = start([]).await;
    let long = "k".repeat(1000);

    put(&client, &["a", "A", &format!("{long}1"), &format!("{long}2")]).await;
    client.put("jobs", &["keyless", "keyless"]).await;
    for number in [1, 2, 2] {
        client
            .put_with("jobs", "numbered", headers([("x-deduplication-header", number.into())]))
            .await;
    }

    assert_eq!(client.ready("jobs").await, 8);
}

#[tokio::test]
async fn key_is_known_while_its_message_is_delayed_in_flight_or_waiting_for_a_retry() {
    let (broker, client) = start([("x-delayed-retry-min", HOUR.into())]).await;
    let later =
        [("x-deduplication-header", string("delayed")), ("x-opt-delivery-delay", HOUR.into())];
    client.put_with("jobs", "delayed", headers(later)).await;
    put(&client, &["waiting", "in flight"]).await;
    client.requeue(&client.get("jobs").await).await;
    client.get("jobs").await;

    put(&client, &["delayed", "waiting", "in flight"]).await;

    client.assert_offers_nothing("jobs").await;
    assert_eq!(broker.queue("jobs").dropped("duplicate").await, 3);
}

#[tokio::test]
async fn key_is_known_while_its_message_is_parked() {
    let (broker, client) = start([("x-delivery-limit", 0.into())]).await;
    put(&client, &["order"]).await;
    client.requeue(&client.get("jobs").await).await;
    broker.queue("jobs").wait_for("messages_parked", 1).await;

    put(&client, &["order"]).await;

    client.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn key_is_free_again_however_its_message_leaves() {
    let broker = Broker::start().await;
    let (client, queue) = (broker.client().await, broker.queue("jobs"));
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [ON, ("x-max-length", 1.into())])).await;
    for way in ["ack", "auto-ack", "reject", "expiry", "overflow", "purge", "drop", "late ack"] {
        let ttl = if way == "expiry" { 1 } else { HOUR };
        client.put_with("jobs", "first", keyed(way).with_expiration(ttl.to_string().into())).await;
        match way {
            "ack" => client.ack(&client.get("jobs").await).await,
            "auto-ack" => assert_eq!(client.drain("jobs").await, ["first"]),
            "reject" => client.reject(&client.get("jobs").await).await,
            "overflow" => {
                client.put("jobs", &["newcomer"]).await;
                assert_eq!(client.drain("jobs").await, ["newcomer"]);
            }
            "purge" => assert_eq!(client.purge("jobs").await, 1),
            "drop" => assert_eq!(queue.drop_messages(json!({ "state": "ready" })).await, 1),
            "late ack" => {
                let (consumer, job) = client.take_briefly("jobs").await;
                client.wait_until_ready("jobs", 1).await;
                client.cancel(&consumer).await;
                client.ack(&job).await;
            }
            _ => {}
        }
        queue.wait_for("messages", 0).await;

        put(&client, &[way]).await;

        assert_eq!(client.drain("jobs").await, [way]);
    }
}

#[tokio::test]
async fn purge_keeps_the_key_of_a_message_in_flight() {
    let (_broker, client) = start([]).await;
    put(&client, &["held", "purged"]).await;
    client.get("jobs").await;

    client.purge("jobs").await;

    put(&client, &["held", "purged"]).await;
    assert_eq!(client.drain("jobs").await, ["purged"]);
}

#[tokio::test]
async fn deleted_queue_takes_its_window_with_it() {
    let (_broker, client) = start([("x-cache-ttl", HOUR.into())]).await;
    put(&client, &["order"]).await;

    client.delete("jobs").await;
    client.declare_with("jobs", arguments([ON, ("x-cache-ttl", HOUR.into())])).await;

    put(&client, &["order"]).await;
    assert_eq!(client.drain("jobs").await, ["order"]);
}

#[tokio::test]
async fn key_is_known_for_its_whole_time_however_many_others_come() {
    let (_broker, client) = start([("x-cache-ttl", HOUR.into()), ("x-cache-size", 2.into())]).await;
    put(&client, &["a", "b", "c", "d", "e"]).await;
    assert_eq!(client.drain("jobs").await.len(), 5);

    put(&client, &["a", "b", "c", "d", "e", "f"]).await;

    assert_eq!(client.drain("jobs").await, ["f"]);
}

#[tokio::test]
async fn key_is_forgotten_when_its_time_is_up_though_its_message_is_queued_and_repeats_go_on() {
    let (_broker, client) = start([("x-cache-ttl", 250.into())]).await;
    let start = Instant::now();

    eventually("a second copy", async || {
        put(&client, &["order"]).await;
        (client.ready("jobs").await == 2).then_some(())
    })
    .await;

    assert_waited(start, 250);
}

#[tokio::test]
async fn window_of_a_size_knows_the_latest_keys() {
    let (_broker, client) = start([("x-cache-size", 2.into())]).await;
    put(&client, &["a", "b", "c"]).await;
    assert_eq!(client.drain("jobs").await.len(), 3);

    put(&client, &["b", "c", "a"]).await;

    assert_eq!(client.drain("jobs").await, ["a"]);
}

#[tokio::test]
async fn keys_outlast_a_crash_and_a_stop_and_freed_ones_stay_free() {
    let windows = [None, Some(("x-cache-ttl", HOUR.into())), Some(("x-cache-size", 9.into()))];
    for window in windows {
        let mut broker = Broker::start().await;
        let client = broker.client().await;
        let expected: &[&str] = if window.is_some() { &["queued"] } else { &["queued", "acked"] };
        client.declare_with("jobs", arguments(window.into_iter().chain([ON]))).await;
        put(&client, &["acked", "queued"]).await;
        client.ack(&client.get("jobs").await).await;
        client.close().await;

        broker.crash_and_restart().await;
        put(&broker.client().await, &["queued"]).await;
        broker.stop_and_restart().await;

        let client = broker.client().await;
        put(&client, &["queued", "acked"]).await;
        assert_eq!(client.drain("jobs").await, expected);
    }
}

#[tokio::test]
async fn key_from_before_a_crash_is_freed_by_an_ack_after_it() {
    let (mut broker, client) = start([]).await;
    put(&client, &["order"]).await;
    broker.crash_and_restart().await;
    let client = broker.client().await;

    client.ack(&client.get("jobs").await).await;

    put(&client, &["order"]).await;
    assert_eq!(client.drain("jobs").await, ["order"]);
}

#[tokio::test]
async fn full_queue_confirms_a_duplicate_and_keeps_no_key_of_what_it_nacks() {
    let (_broker, client) = start([
        ("x-cache-ttl", HOUR.into()),
        ("x-max-length", 1.into()),
        ("x-overflow", string("reject-publish")),
    ])
    .await;
    put(&client, &["first", "first"]).await;
    assert!(client.offer("", "jobs", "second", keyed("second")).await.unwrap().is_nack());
    assert_eq!(client.drain("jobs").await, ["first"]);

    put(&client, &["second"]).await;

    assert_eq!(client.drain("jobs").await, ["second"]);
}

#[tokio::test]
async fn transaction_stores_a_key_once_and_leaves_none_if_it_is_rolled_back_or_refused() {
    let (broker, client) = start([("x-cache-ttl", HOUR.into())]).await;
    let no_room = [("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("full", arguments(no_room)).await;
    let failing = Client::transactional(&broker.url()).await;
    put(&failing, &["rolled back"]).await;
    in_time(failing.channel.tx_rollback()).await.unwrap();
    put(&failing, &["refused"]).await;
    failing.put("full", &["too much"]).await;
    failing.commit().await.unwrap_err();
    put(&client, &["known"]).await;

    let sound = Client::transactional(&broker.url()).await;
    put(&sound, &["known", "rolled back", "twice", "twice", "refused"]).await;
    sound.commit().await.unwrap();

    assert_eq!(client.drain("jobs").await, ["known", "rolled back", "twice", "refused"]);
}

#[tokio::test]
async fn each_queue_of_a_fan_out_judges_for_itself() {
    let (mut broker, client) = start([]).await;
    client.declare_with("fresh", arguments([ON])).await;
    client.declare("plain").await;
    for queue in ["jobs", "fresh", "plain"] {
        client.bind(queue, "amq.fanout", "").await;
    }
    put(&client, &["order"]).await;

    for body in ["first", "second"] {
        client.publish_with("amq.fanout", "", body, keyed("order")).await;
    }

    broker.crash_and_restart().await;
    let client = broker.client().await;
    assert_eq!(client.drain("jobs").await, ["order"]);
    assert_eq!(client.drain("fresh").await, ["first"]);
    assert_eq!(client.drain("plain").await, ["first", "second"]);
}

#[tokio::test]
async fn retry_dead_letter_and_redrive_are_never_taken_for_duplicates() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let window = || ("x-cache-ttl", HOUR.into());
    client.declare_with("dead", arguments([ON, window()])).await;
    let retried = [ON, window(), ("x-delayed-retry-min", 10.into())];
    client.declare_with("jobs", dead_letter_to("dead", retried)).await;
    put(&client, &["order"]).await;

    for _ in 0..2 {
        client.requeue(&client.get("jobs").await).await;
        client.reject(&client.get("jobs").await).await;
        client.wait_until_ready("dead", 1).await;
        broker.queue("dead").redrive(json!({ "state": "ready" })).await;
    }

    client.expect("jobs", "order").await;
}

#[tokio::test]
async fn redriven_message_and_its_newer_twin_hold_their_key_until_both_have_left() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [ON])).await;
    client.put_with("jobs", "older", keyed("order")).await;
    client.reject(&client.get("jobs").await).await;
    client.wait_until_ready("dead", 1).await;
    client.put_with("jobs", "newer", keyed("order")).await;
    broker.queue("dead").redrive(json!({ "state": "ready" })).await;
    client.wait_until_ready("jobs", 2).await;

    for body in ["newer", "older"] {
        put(&client, &["order"]).await;
        client.ack(&client.expect("jobs", body).await).await;
    }

    client.assert_offers_nothing("jobs").await;
    put(&client, &["order"]).await;
    client.expect("jobs", "order").await;
}

#[tokio::test]
async fn deduplicating_exchange_fans_out_each_key_once_even_across_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    let window = arguments([("x-cache-size", 100.into())]);
    client.declare_exchange_with("events", "x-message-deduplication", true, window).await;
    for queue in ["mail", "audit"] {
        client.declare(queue).await;
        client.bind(queue, "events", queue).await;
    }
    for key in ["a", "a"] {
        client.publish_with("events", "any", key, keyed(key)).await;
    }

    broker.crash_and_restart().await;

    let client = broker.client().await;
    for key in ["a", "b", "b"] {
        client.publish_with("events", "any", key, keyed(key)).await;
    }
    for queue in ["mail", "audit"] {
        assert_eq!(client.drain(queue).await, ["a", "b"]);
    }
}

#[tokio::test]
async fn exchange_of_any_type_may_deduplicate_and_routes_as_ever() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let window = arguments([ON, ("x-cache-ttl", HOUR.into())]);
    client.declare_exchange_with("events", "direct", true, window).await;
    for queue in ["mail", "audit"] {
        client.declare(queue).await;
        client.bind(queue, "events", queue).await;
    }

    for (route, key) in [("mail", "a"), ("audit", "a"), ("audit", "b")] {
        client.publish_with("events", route, key, keyed(key)).await;
    }

    assert_eq!(client.drain("mail").await, ["a"]);
    assert_eq!(client.drain("audit").await, ["b"]);
}

#[tokio::test]
async fn exchange_keeps_no_key_of_a_publish_that_was_nacked() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let window = arguments([("x-cache-ttl", HOUR.into())]);
    client.declare_exchange_with("events", "x-message-deduplication", true, window).await;
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("jobs", arguments(room_for_one)).await;
    client.bind("jobs", "events", "").await;
    client.put("jobs", &["filler"]).await;
    assert!(client.offer("events", "", "order", keyed("order")).await.unwrap().is_nack());
    client.purge("jobs").await;

    client.publish_with("events", "", "order", keyed("order")).await;

    assert_eq!(client.drain("jobs").await, ["order"]);
}

#[tokio::test]
async fn bad_deduplication_argument_is_refused_by_name() {
    let broker = Broker::start().await;
    let client = broker.client().await;

    client.assert_refuses(ON.0, &[string("perhaps")], &arguments([])).await;
    for name in ["x-cache-ttl", "x-cache-size"] {
        client.assert_refuses(name, &[(-1).into(), string("big")], &arguments([ON])).await;
        let window = arguments([(name, (-1).into())]);
        let declared = client.try_declare_exchange("events", ON.0, true, window).await;
        assert_refused_naming(declared, name);
    }
}

#[tokio::test]
async fn key_whose_window_ended_while_the_broker_was_down_is_free() {
    let mut broker = Broker::alone(&[]).await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([ON, ("x-cache-ttl", 1500.into())])).await;
    let keys = numbers(3000);
    put(&client, &Vec::from_iter(keys.iter().map(String::as_str))).await;
    let published = Instant::now();
    client.purge("jobs").await;
    broker.kill().await;
    eventually("the window to end", async || {
        (published.elapsed().as_millis() > 1510).then_some(())
    })
    .await;
    broker.start_again(&[]).await;
    let client = broker.client().await;

    put(&client, &["02999"]).await;

    assert_eq!(client.drain("jobs").await, ["02999"]);
}

#[tokio::test]
async fn nacked_publish_that_is_parked_as_overflow_can_be_sent_again() {
    let full = [
        ("x-max-length", 1.into()),
        ("x-overflow", string("reject-publish-dlx")),
        ("x-dead-letter-exchange", string("missing")),
    ];
    let (broker, client) = start(full).await;
    put(&client, &["first"]).await;
    assert!(client.offer("", "jobs", "second", keyed("second")).await.unwrap().is_nack());
    assert_eq!(broker.queue("jobs").payloads("parked").await, ["second"]);
    assert_eq!(client.drain("jobs").await, ["first"]);

    put(&client, &["second"]).await;

    assert_eq!(client.drain("jobs").await, ["second"]);
}
