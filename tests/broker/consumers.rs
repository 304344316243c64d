//! What consumers are given, and what becomes of it.

use lapin::BasicProperties;
use warren_wire::MethodId;

use crate::support::{Broker, Raw, arguments, string, text};

#[tokio::test]
async fn global_prefetch_is_shared_by_a_channels_consumers_on_any_type_of_queue() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for kind in ["classic", "quorum"] {
        client.declare_with(kind, arguments([("x-queue-type", string(kind))])).await;
        client.put(kind, &["1", "2"]).await;
    }
    client.global_prefetch(3).await;

    let mut classic = client.consume("classic").await;
    let first = classic.next().await;
    classic.next().await;
    let mut quorum = client.consume("quorum").await;
    assert_eq!(text(&quorum.next().await), "1");
    assert_eq!(client.ready("quorum").await, 1);

    client.ack(&first).await;
    assert_eq!(text(&quorum.next().await), "2");
}

#[tokio::test]
async fn raising_global_prefetch_reaches_a_running_consumer() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["a", "b", "c"]).await;
    client.global_prefetch(1).await;
    let mut jobs = client.consume("jobs").await;
    jobs.next().await;
    assert_eq!(client.ready("jobs").await, 2);

    client.global_prefetch(2).await;

    assert_eq!(text(&jobs.next().await), "b");
    assert_eq!(client.ready("jobs").await, 1);
}

#[tokio::test]
async fn socket_cut_in_the_middle_of_a_delivery_leaves_exactly_one_copy() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("videos").await;
    // More than a socket's buffers hold.
    let video = "x".repeat(12 << 20);
    client.put("videos", &[&video]).await;
    let mut worker = Raw::open(&broker).await;
    worker.consume("videos").await;
    worker.expect(MethodId::BasicDeliver).await;

    drop(worker);

    let again = client.get("videos").await;
    assert!(again.redelivered && text(&again) == video);
    assert_eq!(client.ready("videos").await, 0);
}

#[tokio::test]
async fn any_timestamp_and_the_longest_routing_key_arrive_unchanged() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let (queue, key) = ("q".repeat(255), "k".repeat(255));
    client.declare(&queue).await;
    client.bind(&queue, "amq.topic", &key).await;

    for time in [0, 1 << 32, i64::MAX as u64, u64::MAX] {
        let properties = BasicProperties::default().with_timestamp(time);
        client.publish_with("amq.topic", &key, "", properties).await;

        let delivery = client.get(&queue).await;
        assert_eq!(delivery.properties.timestamp(), &Some(time));
        assert_eq!(delivery.routing_key.as_str(), key);
    }
}
