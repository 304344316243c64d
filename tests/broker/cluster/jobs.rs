//! Leases, timers, keys, groups and limits outlast the leader. Node 0 leads at the start of each
//! test, and the clients are on the others.

use std::time::Instant;

use lapin::BasicProperties;
use serde_json::json;

use crate::support::{
    Client, Cluster, HOUR, arguments, assert_waited, dead_letter_to, delayed_by, eventually,
    failures, header, headers, numbers, string, text,
};

async fn start() -> (Cluster, Client, Client) {
    let cluster = Cluster::start().await;
    let (one, other) = (cluster[1].client().await, cluster[2].client().await);
    (cluster, one, other)
}

async fn fail_over(cluster: &mut Cluster) {
    cluster[0].kill().await;
    // It is answered once there is a new leader.
    cluster[1].client().await.declare("after the failover").await;
    cluster.wait_until_whole().await;
}

#[tokio::test]
async fn timed_lease_still_ends_and_a_renewed_one_still_holds() {
    let (mut cluster, worker, other) = start().await;
    worker.declare_with("jobs", arguments([("x-visibility-timeout", 1000.into())])).await;
    worker.put("jobs", &["renewed", "forgotten"]).await;
    let renewed = worker.get("jobs").await;
    worker.report(&renewed, "x-visibility-timeout", HOUR.into()).await;
    let start = Instant::now();
    worker.get("jobs").await;

    cluster[0].kill().await;

    let again = other.expect("jobs", "forgotten").await;
    assert_waited(start, 1000);
    assert_eq!(failures(&again), Some(1));
    other.ack(&again).await;
    other.assert_offers_nothing("jobs").await;
    worker.ack(&renewed).await;
    cluster[1].queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn lapsed_delivery_keeps_its_slot_and_its_late_ack_still_removes_the_message() {
    let (mut cluster, slow, other) = start().await;
    slow.declare("jobs").await;
    slow.put("jobs", &["lapsed", "next"]).await;
    let (mut jobs, lapsed) = slow.take_briefly("jobs").await;
    other.wait_until_ready("jobs", 2).await;
    other.put("jobs", &["replicated after the lapse"]).await;

    fail_over(&mut cluster).await;

    assert_eq!(other.ready("jobs").await, 3);
    slow.ack(&lapsed).await;
    let next = jobs.next().await;
    assert_eq!((text(&next), next.delivery_tag), ("next", 2));
    // The consumer still has its own timeout.
    other.wait_until_ready("jobs", 2).await;
    assert_eq!(failures(&other.expect("jobs", "next").await), Some(1));
}

#[tokio::test]
async fn lapsed_delivery_does_not_take_the_message_from_its_new_holder() {
    let (mut cluster, slow, holder) = start().await;
    slow.declare("jobs").await;
    slow.put("jobs", &["job"]).await;
    let (_jobs, first) = slow.take_briefly("jobs").await;
    let second = holder.get("jobs").await;

    fail_over(&mut cluster).await;

    slow.reject(&first).await;
    slow.close().await;
    holder.assert_offers_nothing("jobs").await;
    holder.requeue(&second).await;
    assert_eq!(failures(&holder.get("jobs").await), Some(2));
}

#[tokio::test]
async fn report_to_the_old_leader_applies_to_a_nack_to_the_new() {
    let (mut cluster, worker, _) = start().await;
    worker.declare("jobs").await;
    worker.put("jobs", &["job"]).await;
    let job = worker.get("jobs").await;
    worker.report(&job, "x-error", string("throttled")).await;
    worker.report(&job, "x-retry-delay", 200.into()).await;

    fail_over(&mut cluster).await;

    let start = Instant::now();
    worker.requeue(&job).await;
    let again = worker.get("jobs").await;
    assert_waited(start, 200);
    assert_eq!(header(&again, "x-last-error"), Some(&string("throttled")));
}

#[tokio::test]
async fn groups_stay_held_by_what_is_in_flight_or_waits_for_a_retry() {
    let (mut cluster, worker, other) = start().await;
    let ordered = arguments([
        ("x-group-header", string("order")),
        ("x-group-concurrency", 1.into()),
        ("x-delayed-retry-min", HOUR.into()),
    ]);
    worker.declare_with("jobs", ordered).await;
    let put = async |bodies: &[&str]| {
        for body in bodies {
            worker.put_with("jobs", body, headers([("order", string(&body[..1]))])).await;
        }
    };
    put(&["a1", "a2", "b1", "b2"]).await;
    let held = worker.expect("jobs", "a1").await;
    worker.requeue(&worker.expect("jobs", "b1").await).await;
    put(&["c1", "c2"]).await;
    let doomed = cluster[0].client().await;
    doomed.expect("jobs", "c1").await;

    cluster[0].kill().await;

    other.expect("jobs", "c1").await;
    other.assert_offers_nothing("jobs").await;
    worker.ack(&held).await;
    other.expect("jobs", "a2").await;
    other.assert_offers_nothing("jobs").await;
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn every_kind_of_timer_fires_once_and_not_early() {
    let (mut cluster, client, _) = start().await;
    client.declare_with("jobs", arguments([("x-delayed-retry-min", 1000.into())])).await;
    client.declare_with("waiting", dead_letter_to("jobs", [])).await;
    client.declare_delayed_exchange("later", "fanout").await;
    client.bind("jobs", "later", "").await;
    client.put("waiting", &["patient"]).await;
    client.put("jobs", &["retry"]).await;
    let start = Instant::now();
    client.requeue(&client.get("jobs").await).await;
    client
        .put_with("waiting", "expiry", BasicProperties::default().with_expiration("1000".into()))
        .await;
    for (body, wait) in [("delay", 1000), ("far", HOUR)] {
        client.put_with("jobs", body, delayed_by(wait)).await;
        client.publish_with("later", "", body, headers([("x-delay", wait.into())])).await;
    }

    cluster[0].kill().await;

    let mut came = Vec::new();
    for _ in 0..4 {
        came.push(text(&client.get("jobs").await).to_owned());
        assert_waited(start, 1000);
    }
    came.sort();
    assert_eq!(came, ["delay", "delay", "expiry", "retry"]);
    client.assert_offers_nothing("jobs").await;
    for queue in ["jobs", "amq.delayed-later"] {
        assert_eq!(cluster[2].queue(queue).payloads("delayed").await, ["far"]);
    }
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn keys_of_queues_and_exchanges_stay_known() {
    let (mut cluster, client, other) = start().await;
    let (on, window) = (("x-message-deduplication", true.into()), ("x-cache-ttl", HOUR.into()));
    client.declare_with("while queued", arguments([on.clone()])).await;
    client.declare_with("windowed", arguments([on, window.clone()])).await;
    client.declare("bound").await;
    client
        .declare_exchange_with("events", "x-message-deduplication", true, arguments([window]))
        .await;
    client.bind("bound", "events", "").await;
    let routes = [("", "while queued"), ("", "windowed"), ("events", "bound")];
    let publish = async |client: &Client, key| {
        for (exchange, queue) in routes {
            let keyed = headers([("x-deduplication-header", string(key))]);
            client.publish_with(exchange, queue, key, keyed).await;
        }
    };
    publish(&client, "acked").await;
    for (_, queue) in routes {
        client.ack(&client.get(queue).await).await;
    }
    publish(&client, "queued").await;

    cluster[0].kill().await;

    for key in ["queued", "acked"] {
        publish(&other, key).await;
    }
    assert_eq!(other.drain("while queued").await, ["queued", "acked"]);
    for queue in ["windowed", "bound"] {
        assert_eq!(other.drain(queue).await, ["queued"]);
    }
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn paused_queue_stays_paused_and_its_parked_message_keeps_its_id() {
    let (mut cluster, client, _) = start().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    client.put("jobs", &["poison"]).await;
    client.requeue(&client.get("jobs").await).await;
    cluster[1].queue("jobs").pause().await;
    let id = cluster[1].queue("jobs").id_of("parked", "poison").await;
    let mut jobs = client.consume("jobs").await;

    fail_over(&mut cluster).await;

    let queue = cluster[2].queue("jobs");
    assert_eq!(queue.redrive(json!({ "state": "parked", "ids": [id] })).await["messages"], 1);
    assert_eq!(client.ready("jobs").await, 1);
    queue.resume().await;
    assert_eq!(text(&jobs.next().await), "poison");
}

#[tokio::test]
async fn redrive_that_is_half_done_neither_loses_nor_doubles_a_message() {
    let (mut cluster, client, _) = start().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    let stillborn = BasicProperties::default().with_expiration("0".into());
    client.put_many("jobs", &numbers(150), stillborn).await;
    client.wait_until_ready("dead", 150).await;
    cluster[1].queue("dead").redrive(json!({ "state": "ready", "rate": 100 })).await;
    eventually("a start", async || (client.ready("jobs").await > 0).then_some(())).await;

    fail_over(&mut cluster).await;

    cluster[1].queue("dead").wait_for("messages_redriving", 0).await;
    assert_eq!(client.drain("jobs").await, numbers(150));
    cluster[1].queue("dead").assert_empty().await;
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn blocked_publisher_goes_on_waiting_and_each_of_its_messages_is_stored_once() {
    let (mut cluster, publisher, worker) = start().await;
    let small = [("x-max-length", 3.into()), ("x-overflow", string("block"))];
    worker.declare_with("jobs", arguments(small)).await;
    let (bodies, status) = (numbers(10), publisher.connection.status());

    tokio::join!(publisher.put_many("jobs", &bodies, <_>::default()), async {
        eventually("a block", async || status.blocked().then_some(())).await;
        fail_over(&mut cluster).await;
        assert_eq!(worker.ready("jobs").await, 3);
        for body in &bodies {
            worker.ack(&worker.expect("jobs", body).await).await;
        }
    });

    eventually("the block to end", async || (!status.blocked()).then_some(())).await;
    worker.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn publisher_that_waits_for_its_rate_has_each_message_stored_once() {
    let (mut cluster, publisher, witness) = start().await;
    witness.declare_with("jobs", arguments([("x-max-publish-rate", 40.into())])).await;
    let bodies = numbers(90);

    tokio::join!(publisher.put_many("jobs", &bodies, <_>::default()), async {
        eventually("the burst", async || (witness.ready("jobs").await > 40).then_some(())).await;
        cluster[0].kill().await;
    });

    assert_eq!(witness.drain("jobs").await, bodies);
}
