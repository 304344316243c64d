//! A dead message with nowhere to go stays in its queue, and is never delivered.

use crate::support::{Broker, Client, arguments, dead_letter_to, refusal, string, text};

/// The queue offers nothing, and yet is not empty, even after a purge.
async fn assert_holds_only_parked(client: &Client, queue: &str) {
    assert_eq!(client.ready(queue).await, 0);
    assert!(client.take_all(queue).await.is_empty());
    assert_eq!(client.purge(queue).await, 0);
    let why = format!("PRECONDITION_FAILED - queue '{queue}' in vhost '/' not empty");
    assert_eq!(refusal(&client.delete_if_empty(queue).await.unwrap_err()), (406, why));
}

#[tokio::test]
async fn message_past_its_delivery_limit_is_parked_and_stays_so_after_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 2.into())])).await;
    client.put("jobs", &["poison"]).await;

    for _ in 0..3 {
        client.requeue(&client.get("jobs").await).await;
    }

    assert_holds_only_parked(&client, "jobs").await;
    broker.wait_for_log("parked").await;
    client.close().await;
    broker.crash_and_restart().await;
    assert_holds_only_parked(&broker.client().await, "jobs").await;
}

#[tokio::test]
async fn quorum_queue_parks_a_message_after_21_deliveries_by_default() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    let at_once = ("x-delayed-retry-type", string("disabled"));
    client.declare_with("jobs", arguments([("x-queue-type", string("quorum")), at_once])).await;
    client.put("jobs", &["poison"]).await;

    // The count outlives the process.
    for _ in 0..21 {
        let client = broker.client().await;
        client.requeue(&client.get("jobs").await).await;
        client.close().await;
        broker.crash_and_restart().await;
    }

    let client = broker.client().await;
    assert_holds_only_parked(&client, "jobs").await;
    assert_eq!(broker.queue("jobs").only("parked").await["failures"], 21);
}

#[tokio::test]
async fn rejected_message_is_parked_if_its_dead_letter_reaches_no_queue() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let no_room = [("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("full", arguments(no_room)).await;
    let cases = [
        ("missing exchange", arguments([("x-dead-letter-exchange", string("missing"))])),
        ("no route", arguments([("x-dead-letter-exchange", string("amq.direct"))])),
        ("full target", dead_letter_to("full", [])),
    ];
    for (queue, arguments) in cases {
        client.declare_with(queue, arguments).await;
        client.put(queue, &["poison"]).await;

        client.reject(&client.get(queue).await).await;

        assert_holds_only_parked(&client, queue).await;
    }
}

#[tokio::test]
async fn message_in_a_dead_letter_cycle_is_parked_where_the_cycle_would_close() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("ping", dead_letter_to("pong", [("x-message-ttl", 0.into())])).await;
    client.declare_with("pong", dead_letter_to("ping", [("x-message-ttl", 0.into())])).await;

    client.put("ping", &["ball"]).await;

    broker.wait_for_log("parked").await;
    assert_holds_only_parked(&client, "pong").await;
    assert_eq!(broker.queue("pong").count("messages_parked").await, 1);
    assert_eq!(client.delete_if_empty("ping").await.unwrap(), 0);
}

#[tokio::test]
async fn expired_message_that_the_dead_letter_exchange_does_not_want_is_dropped() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let unwanted = [("x-message-ttl", 0.into()), ("x-dead-letter-exchange", string("amq.direct"))];
    client.declare_with("news", arguments(unwanted)).await;

    client.put("news", &["stale"]).await;

    assert_eq!(client.delete_if_empty("news").await.unwrap(), 0);
}

#[tokio::test]
async fn parked_message_takes_no_room_and_goes_with_its_queue() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let room_for_one = arguments([
        ("x-delivery-limit", 0.into()),
        ("x-max-length", 1.into()),
        ("x-max-length-bytes", 6.into()),
        ("x-overflow", string("reject-publish")),
    ]);
    client.declare_with("jobs", room_for_one).await;
    client.put("jobs", &["poison"]).await;
    client.requeue(&client.get("jobs").await).await;

    client.put("jobs", &["honest"]).await;
    assert_eq!(text(&client.get("jobs").await), "honest");

    client.delete("jobs").await;
    client.declare("jobs").await;
    assert_eq!(client.delete_if_empty("jobs").await.unwrap(), 0);
}
