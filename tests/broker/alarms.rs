//! A broker that is short of disk or memory makes publishers wait, and nobody else.

use warren_wire::{Method, MethodId};

use crate::support::{Broker, Raw, dead_letter_to, text};

const NO_DISK_IS_ENOUGH: [&str; 2] = ["--disk-watermark", "1000PB"];

/// The queue `jobs` holds `a` and `b`.
async fn restarted_with_backlog(flags: &[&str]) -> Broker {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["a", "b"]).await;
    client.close().await;
    broker.stop().await;
    broker.start_again(flags).await;
    broker.wait_for_log("publishers wait").await;
    broker
}

#[tokio::test]
async fn publisher_is_told_why_it_waits_while_consumers_drain() {
    for (flags, why) in
        [(NO_DISK_IS_ENOUGH, "low on disk"), (["--memory-watermark", "1KB"], "low on memory")]
    {
        let mut broker = restarted_with_backlog(&flags).await;
        let mut publisher = Raw::open(&broker).await;
        publisher.write(&Raw::plain_publish("jobs", b"waits")).await;
        assert_eq!(publisher.next().await, Method::ConnectionBlocked { reason: why });

        let worker = broker.client().await;
        worker.prefetch(1).await;
        let mut jobs = worker.consume("jobs").await;
        for body in ["a", "b"] {
            let job = jobs.next().await;
            assert_eq!(text(&job), body);
            worker.ack(&job).await;
        }
        worker.close().await;

        broker.crash_and_restart().await;
        assert_eq!(broker.client().await.ready("jobs").await, 0);
    }
}

#[tokio::test]
async fn blocked_connection_still_acks_and_receives() {
    let broker = restarted_with_backlog(&NO_DISK_IS_ENOUGH).await;
    let mut worker = Raw::open(&broker).await;
    let one_at_a_time = Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false };
    worker.call(one_at_a_time, MethodId::BasicQosOk).await;
    worker.consume("jobs").await;
    worker.expect(MethodId::BasicDeliver).await;

    worker.write(&Raw::plain_publish("jobs", b"follow-up")).await;
    worker.expect(MethodId::ConnectionBlocked).await;

    let ack = Method::BasicAck { delivery_tag: 1, multiple: false };
    worker.call(ack, MethodId::BasicDeliver).await;
}

#[tokio::test]
async fn blocked_publish_is_not_confirmed_and_does_not_hold_up_a_stop() {
    let mut broker = restarted_with_backlog(&NO_DISK_IS_ENOUGH).await;
    let mut publisher = Raw::open(&broker).await;
    publisher.select_confirms().await;
    publisher.write(&Raw::plain_publish("jobs", b"waits")).await;
    publisher.expect(MethodId::ConnectionBlocked).await;

    let told = async move { publisher.expect_connection_close().await };
    let ((code, _), ()) = tokio::join!(told, broker.stop());
    assert_eq!(code, 320);
}

#[tokio::test]
async fn blocked_worker_that_dies_gives_its_jobs_back() {
    let broker = restarted_with_backlog(&NO_DISK_IS_ENOUGH).await;
    let mut worker = Raw::open(&broker).await;
    worker.consume("jobs").await;
    worker.expect(MethodId::BasicDeliver).await;
    worker.expect(MethodId::BasicDeliver).await;
    worker.write(&Raw::plain_publish("jobs", b"follow-up")).await;
    worker.expect(MethodId::ConnectionBlocked).await;

    drop(worker);

    broker.client().await.wait_until_ready("jobs", 2).await;
}

#[tokio::test]
async fn blocked_worker_that_says_goodbye_and_leaves_gives_its_jobs_back() {
    let broker = restarted_with_backlog(&NO_DISK_IS_ENOUGH).await;
    let mut worker = Raw::open(&broker).await;
    worker.write(&Raw::plain_publish("jobs", b"follow-up")).await;
    worker.expect(MethodId::ConnectionBlocked).await;
    worker.call(Method::BasicGet { queue: "jobs", no_ack: false }, MethodId::BasicGetOk).await;

    worker.send(Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 }).await;
    drop(worker);

    broker.client().await.wait_until_ready("jobs", 2).await;
}

#[tokio::test]
async fn worker_goes_on_although_blocked_publishers_hold_all_of_the_nodes_credit() {
    let broker = restarted_with_backlog(&NO_DISK_IS_ENOUGH).await;
    let mut publishers = Vec::new();
    for _ in 0..2 {
        let mut publisher = Raw::open(&broker).await;
        publisher.write(&Raw::plain_publish("jobs", &vec![0; 15 << 20])).await;
        publisher.expect(MethodId::ConnectionBlocked).await;
        publishers.push(publisher);
    }
    let (mut worker, get) =
        (Raw::open(&broker).await, Method::BasicGet { queue: "jobs", no_ack: true });
    worker.call(get, MethodId::BasicGetOk).await;

    worker.write(&Raw::plain_publish("jobs", b"follow-up")).await;
    worker.expect(MethodId::ConnectionBlocked).await;

    worker.call(get, MethodId::BasicGetOk).await;
}

#[tokio::test]
async fn dead_letters_are_moved_during_an_alarm_so_that_they_can_be_drained() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    client.put("jobs", &["rejected"]).await;
    broker.stop().await;
    broker.start_again(&NO_DISK_IS_ENOUGH).await;
    let client = broker.client().await;

    client.reject(&client.get("jobs").await).await;

    assert_eq!(text(&client.get("dead").await), "rejected");
}
