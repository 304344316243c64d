//! Messages and queues that run out of time.

use lapin::BasicProperties;

use crate::support::{Broker, Client, arguments, dead_letter_to, eventually, latest_death, text};

/// Lets this much of the broker's own time go by: as long as it takes to expire a message.
async fn let_pass(client: &Client, millis: i32) {
    client.declare("bell").await;
    client.declare_with("timer", dead_letter_to("bell", [("x-message-ttl", millis.into())])).await;
    client.put("timer", &["ring"]).await;
    client.get("bell").await;
    client.delete("timer").await;
}

#[tokio::test]
async fn message_expires_although_one_without_a_ttl_was_ahead_of_it() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client.declare_with("jobs", dead_letter_to("expired", [])).await;
    client.put("jobs", &["patient"]).await;
    let soon = BasicProperties::default().with_expiration("100".into());
    client.publish_with("", "jobs", "hasty", soon).await;

    assert_eq!(text(&client.get("jobs").await), "patient");

    assert_eq!(text(&client.get("expired").await), "hasty");
}

#[tokio::test]
async fn dead_letter_gets_the_full_ttl_of_its_next_queue() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("second", arguments([("x-message-ttl", 1500.into())])).await;
    client.declare_with("first", dead_letter_to("second", [("x-message-ttl", 1600.into())])).await;
    let mut second = client.consume("second").await;

    client.put("first", &["older than the second queue's TTL"]).await;

    assert_eq!(latest_death(&second.next().await), ["first", "expired"]);
}

#[tokio::test]
async fn unused_queues_clock_starts_when_its_last_consumer_leaves() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("replies", arguments([("x-expires", 2000.into())])).await;
    let consumer = client.consume("replies").await;
    let_pass(&client, 2100).await;

    client.cancel(&consumer).await;

    // A publish, unlike a passive declare, does not count as use.
    assert!(client.routes("", "replies").await);
    assert!(client.routes("", "replies").await);
    eventually("its deletion", async || (!client.routes("", "replies").await).then_some(())).await;
}
