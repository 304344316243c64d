//! What counts as a failure, how long a failed message waits, and what it remembers.

use std::collections::BTreeSet;
use std::time::Instant;

use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicNackOptions, BasicRecoverOptions};
use lapin::types::AMQPValue;

use crate::support::{
    Broker, Client, HOUR, arguments, assert_waited, dead_letter_to, failures, header, headers,
    in_time, latest_death, numbers, string, text,
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Failure {
    Nack,
    Recover,
    ExpiredLease,
    Reject,
    LostChannel,
}

use Failure::*;

const FAILURES: [Failure; 5] = [Nack, Recover, ExpiredLease, Reject, LostChannel];

/// Has a new worker take the next message and fail it, and returns both.
async fn fail(broker: &Broker, queue: &str, failure: Failure) -> (Client, Delivery) {
    let worker = broker.client().await;
    let job = worker.get(queue).await;
    match failure {
        Nack => worker.requeue(&job).await,
        Recover => {
            let requeue = BasicRecoverOptions { requeue: true };
            in_time(worker.channel.basic_recover(requeue)).await.unwrap();
        }
        ExpiredLease => worker.report(&job, "x-visibility-timeout", 1.into()).await,
        Reject => worker.reject_and_requeue(&job).await,
        LostChannel => in_time(worker.channel.close(200, "OK".into())).await.unwrap(),
    }
    (worker, job)
}

/// Fails the queue's one message again and again, and expects at least these waits.
async fn assert_retried_after(client: &Client, queue: &str, waits: &[i64]) {
    let mut job = client.get(queue).await;
    for &wait in waits {
        let start = Instant::now();
        client.requeue(&job).await;
        job = client.get(queue).await;
        assert_waited(start, wait);
    }
}

/// How often it has died in its latest queue, for its latest reason.
fn death_count(delivery: &Delivery) -> i64 {
    let deaths = header(delivery, "x-death").unwrap().as_array().unwrap();
    deaths.as_slice()[0].as_field_table().unwrap().inner()["count"].as_long_long_int().unwrap()
}

#[tokio::test]
async fn message_that_is_always_nacked_is_dead_lettered_after_one_delivery_more_than_its_limit() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    for (kind, multiple) in [("classic", false), ("quorum", false), ("quorum", true)] {
        let limit = [("x-queue-type", string(kind)), ("x-delivery-limit", 4.into())];
        client.declare_with(kind, dead_letter_to("dead", limit)).await;
        client.put(kind, &["poison"]).await;

        for _ in 0..5 {
            let job = client.get(kind).await;
            in_time(job.nack(BasicNackOptions { requeue: true, multiple })).await.unwrap();
        }

        let dead = client.get("dead").await;
        assert_eq!(latest_death(&dead), [kind, "delivery_limit"]);
        assert_eq!(failures(&dead), Some(5));
        client.ack(&dead).await;
        broker.queue(kind).assert_empty().await;
    }
}

#[tokio::test]
async fn every_way_of_failing_counts_toward_the_limit() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 4.into())])).await;
    client.put("jobs", &["poison"]).await;

    let mut workers = Vec::new();
    for (before, failure) in (0..).zip(FAILURES) {
        let (worker, job) = fail(&broker, "jobs", failure).await;
        assert_eq!((job.redelivered, failures(&job)), (before > 0, (before > 0).then_some(before)));
        workers.push(worker);
    }

    broker.queue("jobs").wait_for("messages_parked", 1).await;
    assert_eq!(broker.queue("jobs").only("parked").await["failures"], 5);
}

#[tokio::test]
async fn classic_queue_parks_a_message_after_1001_deliveries_by_default() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delayed-retry-type", string("disabled"))])).await;
    client.put("jobs", &["poison"]).await;
    let mut jobs = client.consume("jobs").await;

    for _ in 0..1001 {
        let nack = BasicNackOptions { requeue: true, multiple: false };
        in_time(jobs.next().await.nack(nack)).await.unwrap();
    }

    broker.queue("jobs").wait_for("messages_parked", 1).await;
    assert_eq!(broker.queue("jobs").only("parked").await["failures"], 1001);
}

#[tokio::test]
async fn message_that_kills_its_worker_does_not_take_its_prefetched_neighbours_with_it() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-queue-type", string("quorum"))])).await;
    client.put("jobs", &["poison"]).await;
    client.put_many("jobs", &numbers(9), <_>::default()).await;

    let mut done = BTreeSet::new();
    while done.len() < 9 {
        let worker = broker.client().await;
        worker.prefetch(10).await;
        let mut jobs = worker.consume("jobs").await;
        while done.len() < 9 {
            let job = jobs.next().await;
            if text(&job) == "poison" {
                break;
            }
            in_time(job.ack(<_>::default())).await.unwrap();
            assert!(done.insert(text(&job).to_owned()));
        }
        worker.close().await;
    }

    assert_eq!(Vec::from_iter(done), numbers(9));
    assert_eq!(broker.queue("jobs").count("messages_parked").await, 0);
    assert!(failures(&client.expect("jobs", "poison").await) > Some(5));
}

#[tokio::test]
async fn exponential_back_off_multiplies_the_wait() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let doubling = arguments([
        ("x-delayed-retry-min", 100.into()),
        ("x-delayed-retry-multiplier", 2.into()),
        ("x-delayed-retry-max", 400.into()),
    ]);
    client.declare_with("jobs", doubling).await;
    client.put("jobs", &["failing"]).await;

    assert_retried_after(&client, "jobs", &[100, 200, 400, 400]).await;
}

#[tokio::test]
async fn linear_back_off_adds_the_minimum_for_each_failure() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let linear = [("x-delayed-retry-min", 80.into()), ("x-delayed-retry-max", HOUR.into())];
    client.declare_with("jobs", arguments(linear)).await;
    client.put("jobs", &["failing"]).await;

    assert_retried_after(&client, "jobs", &[80, 160, 240]).await;
}

#[tokio::test]
async fn back_off_stops_growing_at_its_maximum() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let steep = arguments([
        ("x-delayed-retry-min", 10.into()),
        ("x-delayed-retry-multiplier", 99.5.into()),
        ("x-delayed-retry-max", 40.into()),
    ]);
    client.declare_with("jobs", steep).await;
    client.put("jobs", &["failing"]).await;

    assert_retried_after(&client, "jobs", &[10, 40, 40, 40]).await;
}

#[tokio::test]
async fn retry_type_says_which_failures_wait() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let cases: [(Option<&str>, &[Failure]); 5] = [
        (None, &FAILURES),
        (Some("all"), &FAILURES),
        (Some("failed"), &[Reject, LostChannel]),
        (Some("returned"), &[Nack, Recover, ExpiredLease]),
        (Some("disabled"), &[]),
    ];
    for (kind, waiting) in cases {
        for failure in FAILURES {
            let queue = format!("{}-{failure:?}", kind.unwrap_or("unsaid"));
            let kind = kind.map(|kind| ("x-delayed-retry-type", string(kind)));
            let retry = kind.into_iter().chain([("x-delayed-retry-min", HOUR.into())]);
            client.declare_with(&queue, arguments(retry)).await;
            client.put(&queue, &["failing"]).await;

            let _worker = fail(&broker, &queue, failure).await;

            let waits = waiting.contains(&failure);
            let state = if waits { "messages_delayed" } else { "messages_ready" };
            broker.queue(&queue).wait_for(state, 1).await;
        }
    }
}

#[tokio::test]
async fn others_pass_a_waiting_retry_which_shows_as_delayed_and_goes_with_a_purge() {
    let broker = Broker::start().await;
    let (client, queue) = (broker.client().await, broker.queue("jobs"));
    client.declare_with("jobs", arguments([("x-delayed-retry-min", HOUR.into())])).await;
    client.put("jobs", &["failing", "good"]).await;

    client.requeue(&client.get("jobs").await).await;

    assert_eq!(client.drain("jobs").await, ["good"]);
    assert_eq!(queue.only("delayed").await["failures"], 1);
    assert_eq!(queue.count("messages").await, 0);
    assert!(client.delete_if_empty("jobs").await.is_err());
    assert_eq!(client.purge("jobs").await, 1);
    queue.assert_empty().await;
}

#[tokio::test]
async fn last_allowed_failure_does_not_wait_to_be_parked() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let once = [("x-delivery-limit", 0.into()), ("x-delayed-retry-min", HOUR.into())];
    client.declare_with("jobs", arguments(once)).await;
    client.put("jobs", &["poison"]).await;

    client.requeue(&client.get("jobs").await).await;

    broker.queue("jobs").wait_for("messages_parked", 1).await;
}

#[tokio::test]
async fn exclusive_consumer_keeps_its_order_while_a_message_backs_off() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["failing", "good"]).await;
    client.prefetch(1).await;
    let exclusive = BasicConsumeOptions { exclusive: true, ..<_>::default() };
    let (start, mut jobs) = (Instant::now(), client.consume_with("jobs", exclusive).await);

    for _ in 0..7 {
        client.requeue(&jobs.next().await).await;
    }

    let job = jobs.next().await;
    assert_waited(start, 300);
    assert_eq!((text(&job), failures(&job)), ("failing", Some(7)));
}

#[tokio::test]
async fn crash_cuts_no_retry_short_and_forgets_none() {
    let mut broker = Broker::start().await;
    let (client, start) = (broker.client().await, Instant::now());
    for (queue, wait) in [("later", HOUR), ("soon", 600)] {
        client.declare_with(queue, arguments([("x-delayed-retry-min", wait.into())])).await;
        client.put(queue, &["failing"]).await;
        client.reject_and_requeue(&client.get(queue).await).await;
    }
    client.close().await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    let again = client.get("soon").await;
    assert_waited(start, 600);
    assert_eq!((again.redelivered, failures(&again)), (true, Some(1)));
    client.assert_offers_nothing("later").await;
    assert_eq!(broker.queue("later").payloads("delayed").await, ["failing"]);
}

#[tokio::test]
async fn worker_chooses_the_wait_after_its_nack_for_that_once() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delayed-retry-min", HOUR.into())])).await;
    client.put("jobs", &["throttled"]).await;
    let (job, start) = (client.get("jobs").await, Instant::now());

    client.report(&job, "x-retry-delay", 200.into()).await;
    client.requeue(&job).await;

    let again = client.get("jobs").await;
    assert_waited(start, 200);
    client.requeue(&again).await;
    client.let_pass(250).await;
    assert_eq!(broker.queue("jobs").only("delayed").await["failures"], 2);
}

#[tokio::test]
async fn chosen_wait_and_reported_error_outlast_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["throttled"]).await;
    let job = client.get("jobs").await;
    client.report(&job, "x-retry-delay", HOUR.into()).await;
    client.report(&job, "x-error", string("429 from upstream")).await;
    client.requeue(&job).await;
    client.close().await;

    broker.crash_and_restart().await;

    assert_eq!(broker.queue("jobs").only("delayed").await["error"], "429 from upstream");
    broker.client().await.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn latest_reported_error_comes_with_each_redelivery_and_with_the_dead_letter() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    client.put("jobs", &["failing"]).await;
    let mut job = client.get("jobs").await;
    assert_eq!(header(&job, "x-last-error"), None);

    for error in ["timed out", "refused"] {
        client.report(&job, "x-error", string(error)).await;
        client.requeue(&job).await;
        job = client.get("jobs").await;
        assert_eq!(header(&job, "x-last-error"), Some(&string(error)));
    }
    client.report(&job, "x-error", string("gave up")).await;
    client.reject(&job).await;

    assert_eq!(header(&client.get("dead").await, "x-last-error"), Some(&string("gave up")));
}

#[tokio::test]
async fn long_error_is_cut_to_its_first_4_kib() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["failing"]).await;
    let (job, trace) = (client.get("jobs").await, numbers(2000).concat());

    client.report(&job, "x-error", string(&trace)).await;
    client.requeue(&job).await;

    assert_eq!(header(&client.get("jobs").await, "x-last-error"), Some(&string(&trace[..4096])));
}

#[tokio::test]
async fn message_republished_through_one_ttl_queue_is_no_cycle_and_keeps_counting() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.declare_with("wait", dead_letter_to("jobs", [("x-message-ttl", 1.into())])).await;
    client.put("wait", &["failing"]).await;

    for round in 1..=10 {
        let job = client.get("jobs").await;
        assert_eq!(death_count(&job), round);
        client.put_with("wait", text(&job), job.properties.clone()).await;
        client.ack(&job).await;
    }
}

#[tokio::test]
async fn malformed_history_does_not_keep_a_message_from_being_dead_lettered() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    let uncounted = arguments([
        ("queue", string("jobs")),
        ("reason", string("rejected")),
        ("count", string("many")),
    ]);
    let list = |item: AMQPValue| AMQPValue::FieldArray(vec![item].into());
    for history in [string("none"), list(7.into()), list(uncounted.into())] {
        client.put_with("jobs", "odd", headers([("x-death", history)])).await;

        client.reject(&client.get("jobs").await).await;

        let dead = client.get("dead").await;
        assert_eq!(latest_death(&dead), ["jobs", "rejected"]);
        assert!(death_count(&dead) > 0);
    }
}

#[tokio::test]
async fn bad_retry_argument_is_refused_by_name() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let (none, min) = (arguments([]), arguments([("x-delayed-retry-min", 100.into())]));

    client.assert_refuses("x-delivery-limit", &[string("often"), true.into()], &none).await;
    client.assert_refuses("x-delayed-retry-min", &[(-1).into(), string("soon")], &none).await;
    client.assert_refuses("x-delayed-retry-type", &[string("some"), 1.into()], &min).await;
    client.assert_refuses("x-delayed-retry-max", &[99.into(), string("late")], &min).await;
    let factors = [0.5.into(), (-2).into(), f64::NAN.into(), string("double")];
    client.assert_refuses("x-delayed-retry-multiplier", &factors, &min).await;
}

#[tokio::test]
async fn back_off_without_a_minimum_is_refused() {
    let broker = Broker::start().await;
    let (client, none) = (broker.client().await, arguments([]));

    client.assert_refuses("x-delayed-retry-type", &[string("all")], &none).await;
    client.assert_refuses("x-delayed-retry-max", &[100.into()], &none).await;
    client.assert_refuses("x-delayed-retry-multiplier", &[2.into()], &none).await;
}
