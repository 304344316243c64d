//! Messages and queues that run out of time.

use std::time::Instant;

use lapin::BasicProperties;

use crate::support::{
    Broker, HOUR, arguments, assert_waited, dead_letter_to, delayed_by, eventually, latest_death,
    text,
};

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
    client.let_pass(2100).await;

    client.cancel(&consumer).await;

    // A publish, unlike a passive declare, does not count as use.
    assert!(client.routes("", "replies").await);
    assert!(client.routes("", "replies").await);
    eventually("its deletion", async || (!client.routes("", "replies").await).then_some(())).await;
}

fn living_for(millis: i64) -> BasicProperties {
    BasicProperties::default().with_expiration(millis.to_string().into())
}

#[tokio::test]
async fn messages_expire_from_the_middle_of_a_queue_and_the_rest_keep_their_order() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client.declare_with("jobs", dead_letter_to("expired", [])).await;
    client.put("jobs", &["first"]).await;
    let start = Instant::now();
    for (body, millis) in [("second", HOUR), ("hasty", 200), ("third", 2 * HOUR)] {
        client.put_with("jobs", body, living_for(millis)).await;
    }

    let dead = client.expect("expired", "hasty").await;

    assert_waited(start, 200);
    assert_eq!(latest_death(&dead), ["jobs", "expired"]);
    assert_eq!(client.ready("jobs").await, 3);
    assert_eq!(client.drain("jobs").await, ["first", "second", "third"]);
}

#[tokio::test]
async fn message_in_the_middle_of_a_queue_expires_after_a_crash_and_only_once() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client.declare_with("jobs", dead_letter_to("expired", [])).await;
    client.put("jobs", &["patient"]).await;
    client.put_with("jobs", "hasty", living_for(400)).await;

    for _ in 0..2 {
        broker.crash_and_restart().await;
        broker.client().await.wait_until_ready("expired", 1).await;
    }

    let client = broker.client().await;
    assert_eq!(client.drain("jobs").await, ["patient"]);
    assert_eq!(client.drain("expired").await, ["hasty"]);
}

#[tokio::test]
async fn shorter_of_a_messages_and_its_queues_ttl_applies() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    for (queue, queues_ttl, own_ttl) in [("short", 50, HOUR), ("long", 365 * 24 * HOUR, 50)] {
        client
            .declare_with(queue, dead_letter_to("expired", [("x-message-ttl", queues_ttl.into())]))
            .await;

        client.put_with(queue, "job", living_for(own_ttl)).await;

        assert_eq!(latest_death(&client.get("expired").await), [queue, "expired"]);
    }
}

#[tokio::test]
async fn ttl_of_a_delayed_message_counts_from_when_it_is_due() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client
        .declare_with("by queue", dead_letter_to("expired", [("x-message-ttl", 150.into())]))
        .await;
    client.declare_with("by message", dead_letter_to("expired", [])).await;
    let own_ttl = delayed_by(200).with_expiration("150".into());
    for (queue, properties) in [("by queue", delayed_by(200)), ("by message", own_ttl)] {
        let start = Instant::now();

        client.put_with(queue, "job", properties).await;

        assert_eq!(latest_death(&client.get("expired").await), [queue, "expired"]);
        assert_waited(start, 350);
    }
}

#[tokio::test]
async fn message_does_not_expire_in_a_workers_hands_but_does_once_it_is_returned() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client.declare_with("jobs", dead_letter_to("expired", [])).await;
    let mut jobs = client.consume("jobs").await;
    client.put_with("jobs", "job", living_for(300)).await;
    let job = jobs.next().await;
    client.cancel(&jobs).await;
    client.let_pass(350).await;
    client.assert_offers_nothing("expired").await;

    client.requeue(&job).await;

    assert_eq!(latest_death(&client.get("expired").await), ["jobs", "expired"]);
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn message_expires_on_time_while_it_waits_for_a_retry() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client
        .declare_with("jobs", dead_letter_to("expired", [("x-delayed-retry-min", HOUR.into())]))
        .await;
    let mut jobs = client.consume("jobs").await;
    client.put_with("jobs", "job", living_for(400)).await;

    client.requeue(&jobs.next().await).await;

    assert_eq!(latest_death(&client.get("expired").await), ["jobs", "expired"]);
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn parked_message_never_expires() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    let mut jobs = client.consume("jobs").await;
    client.put_with("jobs", "poison", living_for(300)).await;
    client.requeue(&jobs.next().await).await;

    client.let_pass(350).await;

    assert_eq!(broker.queue("jobs").payloads("parked").await, ["poison"]);
}

#[tokio::test]
async fn message_that_expires_while_leased_goes_after_its_return_though_it_is_not_first() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client.declare_with("jobs", dead_letter_to("expired", [])).await;
    client.put("jobs", &["patient"]).await;
    let worker = broker.client().await;
    let mut jobs = worker.consume("jobs").await;
    client
        .put_with("jobs", "hasty", BasicProperties::default().with_expiration("200".into()))
        .await;
    let _held = [jobs.next().await, jobs.next().await];
    client.let_pass(250).await;

    worker.close().await;

    client.expect("expired", "hasty").await;
}
