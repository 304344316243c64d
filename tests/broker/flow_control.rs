//! A client that is too fast or too slow costs bounded memory, and stalls nobody else.

use warren_wire::{Method, MethodId};

use crate::support::{Broker, Client, Raw, text};

const BODY_LEN: usize = 64 << 10;
const FLOOD_COUNT: u32 = 6000;
/// Under half of the flood.
const MOST_GROWTH: u64 = 160 << 20;

/// Publishes as fast as the socket takes it, and returns the most memory that the broker used.
async fn flood(broker: &Broker, queue: &str) -> u64 {
    let mut publisher = Raw::open(broker).await;
    let publish = Raw::plain_publish(queue, &[b'x'; BODY_LEN]);
    let mut peak = 0;
    for sent in 1..=FLOOD_COUNT {
        publisher.write(&publish).await;
        if sent % 200 == 0 {
            peak = peak.max(broker.resident_bytes());
        }
    }
    let close = Method::ChannelClose { code: 200, text: b"OK", class: 0, method: 0 };
    publisher.call(close, MethodId::ChannelCloseOk).await;
    peak.max(broker.resident_bytes())
}

async fn go_about_its_business(client: &Client) {
    client.declare("other").await;
    let mut other = client.consume("other").await;
    for body in ["1", "2", "3", "4", "5"] {
        client.put("other", &[body]).await;
        assert_eq!(text(&other.next().await), body);
    }
}

#[tokio::test]
async fn flood_to_a_consumer_that_stopped_reading_waits_on_disk_and_stalls_nobody() {
    let broker = Broker::start().await;
    let bystander = broker.client().await;
    bystander.declare("jobs").await;
    let mut frozen = Raw::open(&broker).await;
    frozen.consume("jobs").await;
    let before = broker.resident_bytes();

    let (peak, ()) = tokio::join!(flood(&broker, "jobs"), go_about_its_business(&bystander));

    assert!(peak < before + MOST_GROWTH, "from {before} bytes to {peak}");
    let ready = bystander.ready("jobs").await;
    assert!(ready > FLOOD_COUNT * 9 / 10, "only {ready} are left for other consumers");
    bystander.prefetch(1).await;
    assert_eq!(bystander.consume("jobs").await.next().await.data.len(), BODY_LEN);
}

#[tokio::test]
async fn consumer_that_reads_again_gets_the_rest() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    let mut paused = Raw::open(&broker).await;
    paused.consume("jobs").await;
    let body = "x".repeat(1 << 20);
    client.put("jobs", &[body.as_str(); 40]).await;
    assert!(client.ready("jobs").await > 0);

    for _ in 0..40 {
        paused.expect(MethodId::BasicDeliver).await;
    }

    assert_eq!(client.ready("jobs").await, 0);
}

#[tokio::test]
async fn client_that_asks_for_messages_without_reading_them_is_made_to_wait() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    let mut greedy = Raw::open(&broker).await;
    client.put("jobs", &["x".repeat(1 << 20).as_str(); 60]).await;

    for _ in 0..60 {
        greedy.send(Method::BasicGet { queue: "jobs", no_ack: true }).await;
    }

    // Each of these gives the broker a turn in which to answer another.
    for _ in 0..200 {
        assert!(client.ready("jobs").await > 0, "every message is in the broker's memory");
    }
    for _ in 0..60 {
        greedy.expect(MethodId::BasicGetOk).await;
    }
}
