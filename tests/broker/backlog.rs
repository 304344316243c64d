//! Memory does not follow the backlog, and disk follows only what is alive.

use std::iter::repeat_n;

use warren_wire::{Method, MethodId, Table, put_method};

use crate::support::{Broker, Raw, arguments, dead_letter_to, eventually, text};

const MIB: u64 = 1 << 20;

/// The segment in use, the most spares that a busy log keeps, and those since the last checkpoint.
const DISK_OF_A_BUSY_LOG: u64 = (1 + 12 + 6) * 16 * MIB;

async fn publish_mib(broker: &Broker, queue: &str, mib: usize) {
    let lines = format!("{}\n", "x".repeat(16 << 10)).repeat(64 * mib);
    broker.run(&["publish", queue], &lines).await.assert_succeeded();
}

#[tokio::test]
async fn a_deep_queue_stays_on_disk_and_a_purge_gives_the_disk_back() {
    let mut broker = Broker::start().await;
    broker.run(&["publish", "deep", "first"], "").await.assert_succeeded();

    publish_mib(&broker, "deep", 400).await;

    assert!(broker.resident_bytes() < 100 * MIB, "{} bytes are resident", broker.resident_bytes());
    broker.crash_and_restart().await;
    let client = broker.client().await;
    assert_eq!(text(&client.get("deep").await), "first");
    assert_eq!(client.purge("deep").await, 64 * 400);
    eventually("the disk", async || (broker.disk_use() < 250 * MIB).then_some(())).await;
}

#[tokio::test]
async fn traffic_past_a_message_that_is_never_acked_does_not_fill_the_disk() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("sink", arguments([("x-max-length", 0.into())])).await;
    client.declare_with("jobs", dead_letter_to("sink", [("x-max-length", 1.into())])).await;
    client.put("jobs", &["stuck"]).await;
    client.get("jobs").await;

    // Each message is written twice: to `jobs`, and as a dead letter.
    for _ in 0..4 {
        publish_mib(&broker, "jobs", 100).await;
    }

    eventually("the disk", async || (broker.disk_use() <= DISK_OF_A_BUSY_LOG).then_some(())).await;
    client.purge("jobs").await;
    broker.crash_and_restart().await;
    assert_eq!(broker.client().await.drain("jobs").await, ["stuck"]);
}

#[tokio::test]
async fn consumers_that_come_and_go_on_an_empty_queue_write_nothing() {
    let broker = Broker::alone(&[]).await;
    broker.client().await.declare("jobs").await;
    let entries = || {
        let log = std::fs::read(&broker.data_files()[0]).unwrap();
        log.chunks(32).filter(|frame| frame.starts_with(b"WarrenEn")).count()
    };
    let mut client = Raw::open(&broker).await;
    let (consumer_tag, arguments) = ("worker", Table::default());
    let (no_local, no_ack, exclusive, no_wait) = (false, false, false, true);
    let consume = Method::BasicConsume {
        queue: "jobs",
        consumer_tag,
        no_local,
        no_ack,
        exclusive,
        no_wait,
        arguments,
    };
    let before = entries();

    for cycle in repeat_n([consume, Method::BasicCancel { consumer_tag, no_wait }], 100_000) {
        for method in cycle {
            client.send(method).await;
        }
    }
    client
        .call(Method::BasicCancel { consumer_tag, no_wait: false }, MethodId::BasicCancelOk)
        .await;

    assert!(before > 0);
    assert_eq!(entries(), before);
}

#[tokio::test]
async fn the_index_of_a_wide_fan_out_stays_on_disk() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for queue in (0..200).map(|number| format!("copy-{number}")) {
        client.declare(&queue).await;
        client.bind(&queue, "amq.fanout", "").await;
    }

    // One at a time, so that each is an extent in every queue: over a million in all.
    for _ in 0..6000 {
        client.publish("amq.fanout", "", "small").await;
    }

    assert!(broker.resident_bytes() < 80 * MIB, "{} bytes are resident", broker.resident_bytes());
    assert_eq!(client.ready("copy-199").await, 6000);
}

/// Their messages lie scattered through the log, so checkpoints gather and merge them.
#[tokio::test]
async fn queues_that_filled_together_keep_their_messages_in_order() {
    const QUEUES: usize = 1000;
    const EACH: usize = 500;
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for queue in 0..QUEUES {
        client.declare(&queue.to_string()).await;
    }
    let body = |queue, number| format!("message {number} of queue {queue}");
    let mut publisher = Raw::open(&broker).await;
    for number in 0..EACH {
        let round = (0..QUEUES)
            .map(|queue| Raw::plain_publish(&queue.to_string(), body(queue, number).as_bytes()));
        publisher.write(&round.collect::<Vec<_>>().concat()).await;
    }
    let close = Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 };
    publisher.call(close, MethodId::ConnectionCloseOk).await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    for queue in [0, QUEUES / 2, QUEUES - 1] {
        let expected = Vec::from_iter((0..EACH).map(|number| body(queue, number)));
        assert_eq!(client.drain(&queue.to_string()).await, expected);
    }
}

#[tokio::test]
async fn a_dead_letter_that_has_to_be_read_from_disk_outlives_a_purge_and_a_delete() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    client.put("jobs", &["rejected"]).await;
    publish_mib(&broker, "jobs", 8).await;
    broker.stop_and_restart().await;
    // Reading on pushes the first message out of the cache.
    let mut worker = Raw::open(&broker).await;
    for _ in 0..500 {
        worker.call(Method::BasicGet { queue: "jobs", no_ack: false }, MethodId::BasicGetOk).await;
    }

    let mut at_once = Vec::new();
    for method in [
        Method::BasicReject { delivery_tag: 1, requeue: false },
        Method::QueuePurge { queue: "jobs", no_wait: true },
        Method::QueueDelete { queue: "jobs", if_unused: false, if_empty: false, no_wait: true },
        Method::BasicNack { delivery_tag: 500, multiple: true, requeue: false },
    ] {
        put_method(&mut at_once, Raw::CHANNEL, &method);
    }
    worker.write(&at_once).await;

    let client = broker.client().await;
    client.wait_until_ready("dead", 1).await;
    assert!(!client.has_queue("jobs").await);
    broker.crash_and_restart().await;
    assert_eq!(broker.client().await.drain("dead").await, ["rejected"]);
}
