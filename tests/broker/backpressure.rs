//! A queue that is full, fed too fast or behind slows its publishers; one may slow its workers, too.

use std::time::Instant;

use futures_util::future::join_all;
use lapin::types::AMQPValue;
use warren_wire::{Method, MethodId};

use crate::support::{
    Broker, Client, HOUR, Raw, arguments, assert_waited, dead_letter_to, delayed_by, eventually,
    numbers, string, text,
};

async fn start<const N: usize>(options: [(&str, AMQPValue); N]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments(options)).await;
    (broker, client)
}

/// The queue `jobs` is full with `first`.
async fn start_full() -> (Broker, Client) {
    let (broker, client) =
        start([("x-max-length", 1.into()), ("x-overflow", string("block"))]).await;
    client.put("jobs", &["first"]).await;
    (broker, client)
}

/// Waits to publish `second` to `jobs`.
async fn blocked_publisher(broker: &Broker) -> Raw {
    let mut publisher = Raw::open(broker).await;
    publisher.select_confirms().await;
    publisher.write(&Raw::plain_publish("jobs", b"second")).await;
    publisher.expect(MethodId::ConnectionBlocked).await;
    publisher
}

#[tokio::test]
async fn publisher_to_a_full_queue_waits_for_room_and_holds_up_nobody_else() {
    let (broker, client) = start_full().await;
    let mut publisher = blocked_publisher(&broker).await;
    client.declare("other").await;
    client.put("other", &["passes"]).await;
    assert_eq!(client.ready("jobs").await, 1);

    client.ack(&client.expect("jobs", "first").await).await;

    publisher.expect_both(MethodId::ConnectionUnblocked, MethodId::BasicAck).await;
    client.expect("jobs", "second").await;
}

#[tokio::test]
async fn burst_through_a_small_blocking_queue_arrives_whole_and_in_order_and_never_overfills_it() {
    for limit in [("x-max-length", 5.into()), ("x-max-length-bytes", 25.into())] {
        let (broker, worker) = start([limit, ("x-overflow", string("block"))]).await;
        let (publisher, bodies) = (broker.client().await, numbers(40));

        tokio::join!(publisher.put_many("jobs", &bodies, <_>::default()), async {
            for body in &bodies {
                let ready = worker.ready("jobs").await;
                assert!(ready <= 5, "{ready} are ready");
                worker.ack(&worker.expect("jobs", body).await).await;
            }
        });
    }
}

#[tokio::test]
async fn worker_that_is_blocked_by_its_own_queue_frees_itself_by_acking() {
    let (broker, client) = start_full().await;
    let mut worker = Raw::open(&broker).await;
    let one_at_a_time = Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false };
    worker.call(one_at_a_time, MethodId::BasicQosOk).await;
    worker.consume("jobs").await;
    worker.expect(MethodId::BasicDeliver).await;
    client.put("jobs", &["second"]).await;
    worker.write(&Raw::plain_publish("jobs", &vec![b'x'; 1 << 20])).await;
    worker.expect(MethodId::ConnectionBlocked).await;

    worker.send(Method::BasicAck { delivery_tag: 1, multiple: false }).await;

    worker.expect_both(MethodId::BasicDeliver, MethodId::ConnectionUnblocked).await;
    assert_eq!(client.get("jobs").await.data.len(), 1 << 20);
}

#[tokio::test]
async fn purge_or_delete_of_the_full_queue_frees_its_publishers() {
    for is_deleted in [false, true] {
        let (broker, client) = start_full().await;
        let mut publisher = blocked_publisher(&broker).await;

        if is_deleted {
            client.delete("jobs").await
        } else {
            assert_eq!(client.purge("jobs").await, 1)
        }

        publisher.expect_both(MethodId::ConnectionUnblocked, MethodId::BasicAck).await;
    }
}

#[tokio::test]
async fn blocked_fan_out_reaches_each_queue_once() {
    let (broker, client) = start_full().await;
    let publisher = broker.client().await;
    client.declare("audit").await;
    for queue in ["audit", "jobs"] {
        client.bind(queue, "amq.fanout", "").await;
    }

    tokio::join!(publisher.publish("amq.fanout", "", "second"), async {
        eventually("a block", async || publisher.connection.status().blocked().then_some(())).await;
        client.expect("jobs", "first").await;
    });

    for queue in ["audit", "jobs"] {
        assert_eq!(client.drain(queue).await, ["second"]);
    }
}

#[tokio::test]
async fn commit_to_a_full_queue_waits_for_room() {
    let (broker, client) = start_full().await;
    let publisher = Client::transactional(&broker.url()).await;
    publisher.put("jobs", &["second"]).await;

    let (committed, ()) = tokio::join!(publisher.commit(), async {
        eventually("a block", async || publisher.connection.status().blocked().then_some(())).await;
        client.expect("jobs", "first").await;
    });

    committed.unwrap();
    assert_eq!(client.drain("jobs").await, ["second"]);
}

#[tokio::test]
async fn queue_that_was_full_before_a_crash_still_blocks() {
    let (mut broker, _) = start_full().await;
    let _unconfirmed = blocked_publisher(&broker).await;

    broker.crash_and_restart().await;

    let _publisher = blocked_publisher(&broker).await;
    assert_eq!(broker.queue("jobs").payloads("ready").await, ["first"]);
}

#[tokio::test]
async fn dead_letter_for_a_full_blocking_queue_is_parked() {
    let (broker, client) = start_full().await;
    client.declare_with("source", dead_letter_to("jobs", [])).await;
    client.put("source", &["poison"]).await;

    client.reject(&client.get("source").await).await;

    broker.queue("source").wait_for("messages_parked", 1).await;
    assert_eq!(client.drain("jobs").await, ["first"]);
}

#[tokio::test]
async fn publishers_over_the_rate_share_it_and_wait_without_being_told_of_a_block() {
    let (broker, client) = start([("x-max-publish-rate", 40.into())]).await;
    let start = Instant::now();

    let publish = async || {
        let mut publisher = Raw::open(&broker).await;
        publisher.select_confirms().await;
        publisher.write(&Raw::plain_publish("jobs", b"job").repeat(30)).await;
        loop {
            match publisher.next().await {
                Method::BasicAck { delivery_tag: 30, .. } => break,
                other => assert_eq!(other.id(), MethodId::BasicAck),
            }
        }
    };
    tokio::join!(publish(), publish());

    assert_waited(start, 500);
    assert_eq!(client.ready("jobs").await, 60);
}

#[tokio::test]
async fn publishes_over_the_rate_are_nacked_if_the_queue_rejects_and_taken_again_later() {
    let rejecting = [("x-max-publish-rate", 5.into()), ("x-overflow", string("reject-publish"))];
    let (_broker, client) = start(rejecting).await;
    let start = Instant::now();

    let answers = join_all((0..200).map(|_| client.is_taken("jobs", "job"))).await;

    let taken = answers.iter().filter(|is_taken| **is_taken).count() as u32;
    assert!(taken >= 5, "the burst was {taken}");
    assert_waited(start, (i64::from(taken) - 5) * 200);
    assert_eq!(client.ready("jobs").await, taken);
    eventually("a token", async || client.is_taken("jobs", "job").await.then_some(())).await;
}

#[tokio::test]
async fn delivery_rate_holds_for_one_consumer_as_for_ten() {
    for count in [1, 10] {
        let (broker, client) = start([("x-max-delivery-rate", 20.into())]).await;
        client.put_many("jobs", &numbers(30), <_>::default()).await;
        let (start, mut consumers) = (Instant::now(), Vec::new());

        for _ in 0..count {
            consumers.push(client.consume("jobs").await);
        }

        broker.queue("jobs").wait_for("messages_unacknowledged", 30).await;
        assert_waited(start, 500);
    }
}

#[tokio::test]
async fn idle_queue_saves_up_one_seconds_deliveries_and_then_a_get_finds_it_empty() {
    let (_broker, client) = start([("x-max-delivery-rate", 10.into())]).await;
    client.put_many("jobs", &numbers(400), <_>::default()).await;
    client.let_pass(400).await;
    let start = Instant::now();

    let taken = client.drain("jobs").await.len();

    assert!((10..400).contains(&taken), "{taken} were taken");
    assert_waited(start, (taken as i64 - 10) * 100);
}

#[tokio::test]
async fn publishes_are_shed_while_the_oldest_message_has_waited_too_long_even_after_a_crash() {
    let (mut broker, client) = start([("x-shed-after", 200.into())]).await;
    client.put("jobs", &["old"]).await;
    client.let_pass(250).await;

    assert!(!client.is_taken("jobs", "shed").await);
    broker.crash_and_restart().await;
    let client = broker.client().await;
    assert!(!client.is_taken("jobs", "shed").await);

    client.expect("jobs", "old").await;
    assert!(client.is_taken("jobs", "new").await);
    assert_eq!(client.drain("jobs").await, ["new"]);
}

#[tokio::test]
async fn delayed_and_parked_messages_cause_no_shedding() {
    let (_broker, client) =
        start([("x-shed-after", 50.into()), ("x-delivery-limit", 0.into())]).await;
    client.put_with("jobs", "delayed", delayed_by(HOUR)).await;
    client.put("jobs", &["parked"]).await;
    client.requeue(&client.get("jobs").await).await;

    client.let_pass(100).await;

    assert!(client.is_taken("jobs", "new").await);
}

#[tokio::test]
async fn age_is_that_of_the_oldest_ready_message_from_when_it_was_due() {
    let (broker, client) = start([("x-max-priority", 5.into())]).await;
    let start = Instant::now();
    client.put_with("jobs", "old", delayed_by(300)).await;
    client.wait_until_ready("jobs", 1).await;
    client.let_pass(100).await;
    client.put_with("jobs", "urgent", lapin::BasicProperties::default().with_priority(5)).await;

    let age = broker.queue("jobs").count("oldest_message_age_ms").await as i64;

    assert!(age >= 99, "{age}");
    assert_waited(start, 300 + age);
}

#[tokio::test]
async fn paused_queue_takes_publishes_and_acks_and_delivers_nothing_until_it_is_resumed() {
    let (broker, client) = start([]).await;
    let (queue, mut jobs) = (broker.queue("jobs"), client.consume("jobs").await);
    client.put("jobs", &["acked", "returned"]).await;
    let (acked, returned) = (jobs.next().await, jobs.next().await);

    queue.pause().await;
    client.put("jobs", &["new"]).await;
    client.ack(&acked).await;
    client.requeue(&returned).await;

    client.assert_offers_nothing("jobs").await;
    assert_eq!((queue.count("messages_ready").await, queue.count("messages").await), (2, 2));
    queue.resume().await;
    for body in ["returned", "new"] {
        assert_eq!(text(&jobs.next().await), body);
    }
}

#[tokio::test]
async fn pause_and_resume_each_outlast_a_crash() {
    let (mut broker, client) = start([]).await;
    client.put("jobs", &["job"]).await;

    broker.queue("jobs").pause().await;
    broker.crash_and_restart().await;
    assert_eq!(broker.queue("jobs").describe().await["paused"], true);
    broker.client().await.assert_offers_nothing("jobs").await;

    broker.queue("jobs").resume().await;
    broker.crash_and_restart().await;
    assert_eq!(broker.queue("jobs").describe().await["paused"], false);
    broker.client().await.expect("jobs", "job").await;
}

#[tokio::test]
async fn bad_backpressure_argument_is_refused_by_name() {
    let broker = Broker::start().await;
    let (client, none) = (broker.client().await, arguments([]));

    client.assert_refuses("x-overflow", &[string("wait")], &none).await;
    client.assert_refuses("x-shed-after", &[(-1).into(), string("old")], &none).await;
    for name in ["x-max-publish-rate", "x-max-delivery-rate"] {
        client.assert_refuses(name, &[0.into(), (-1).into(), string("fast")], &none).await;
    }
}

#[tokio::test]
async fn publisher_that_has_gone_holds_up_nobody_with_what_it_needed() {
    let (broker, client) =
        start([("x-max-length-bytes", 10.into()), ("x-overflow", string("block"))]).await;
    client.put("jobs", &["first"]).await;
    drop(blocked_publisher(&broker).await);

    client.put("jobs", &["fits"]).await;

    assert_eq!(client.drain("jobs").await, ["first", "fits"]);
}
