//! A delivery that is not settled in time goes back, and its worker comes to no harm.

use std::time::Instant;

use lapin::options::BasicAckOptions;

use crate::support::{
    Broker, Client, HOUR, arguments, assert_refused_naming, assert_waited, dead_letter_to,
    failures, header, headers, in_time, latest_death, refusal, string, text,
};

/// The queue `jobs` holds these, and has no timeout of its own.
async fn broker_with(bodies: &[&str]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", bodies).await;
    (broker, client)
}

#[tokio::test]
async fn delivery_that_is_not_settled_in_time_goes_to_another_worker() {
    let broker = Broker::start().await;
    let (slow, other) = (broker.client().await, broker.client().await);
    slow.declare_with("jobs", arguments([("x-visibility-timeout", 200.into())])).await;
    slow.put("jobs", &["job"]).await;
    let start = Instant::now();
    slow.get("jobs").await;

    let again = other.expect("jobs", "job").await;

    assert_waited(start, 200);
    assert_eq!((again.redelivered, failures(&again)), (true, Some(1)));
    assert!(slow.is_taken("jobs", "its channel is open").await);
}

#[tokio::test]
async fn only_the_consumer_that_asked_for_a_timeout_has_one() {
    let (broker, patient) = broker_with(&["long", "short"]).await;
    let (hasty, other) = (broker.client().await, broker.client().await);
    patient.prefetch(1).await;
    let mut jobs = patient.consume("jobs").await;
    let long = jobs.next().await;

    let _held = hasty.take_briefly("jobs").await;

    other.ack(&other.expect("jobs", "short").await).await;
    other.assert_offers_nothing("jobs").await;
    patient.ack(&long).await;
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn consumers_own_timeout_takes_the_place_of_the_queues() {
    let broker = Broker::start().await;
    let (patient, other) = (broker.client().await, broker.client().await);
    other.declare_with("jobs", arguments([("x-visibility-timeout", 50.into())])).await;
    other.put("jobs", &["long"]).await;
    let lease = arguments([("x-visibility-timeout", HOUR.into())]);
    let mut jobs = patient.try_consume("jobs", lease).await.unwrap();
    let job = jobs.next().await;

    other.let_pass(150).await;

    patient.requeue(&job).await;
    assert_eq!(failures(&jobs.next().await), Some(1));
    other.put("jobs", &["next"]).await;
    assert_eq!(text(&jobs.next().await), "next");
}

#[tokio::test]
async fn lapsed_delivery_keeps_its_prefetch_slot_until_a_late_ack_removes_the_message() {
    let (broker, slow) = broker_with(&["first", "second"]).await;
    let (mut jobs, first) = slow.take_briefly("jobs").await;
    broker.queue("jobs").wait_for("messages_ready", 2).await;

    slow.ack(&first).await;

    let second = jobs.next().await;
    assert_eq!((text(&second), second.delivery_tag), ("second", 2));
    slow.ack(&second).await;
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn late_ack_removes_the_message_whatever_the_holder_of_its_redelivery_then_does() {
    for is_same_channel in [false, true] {
        let (broker, slow) = broker_with(&[]).await;
        let other = broker.client().await;
        let holder = if is_same_channel { &slow } else { &other };
        for then_acks in [false, true] {
            slow.put("jobs", &["job"]).await;
            let (consumer, first) = slow.take_briefly("jobs").await;
            let second = holder.get("jobs").await;

            slow.ack(&first).await;
            slow.cancel(&consumer).await;
            if then_acks {
                holder.ack(&second).await
            } else {
                holder.requeue(&second).await
            }

            holder.assert_offers_nothing("jobs").await;
            broker.queue("jobs").assert_empty().await;
        }
    }
}

#[tokio::test]
async fn late_ack_is_harmless_once_another_worker_has_finished_the_job() {
    let (broker, slow) = broker_with(&["job"]).await;
    let other = broker.client().await;
    let (mut jobs, first) = slow.take_briefly("jobs").await;
    other.ack(&other.get("jobs").await).await;
    other.put("jobs", &["next"]).await;

    slow.ack(&first).await;

    assert_eq!(text(&jobs.next().await), "next");
}

#[tokio::test]
async fn one_multiple_ack_settles_a_lapsed_delivery_and_its_redelivery() {
    let (broker, slow) = broker_with(&["job"]).await;
    let (mut jobs, _) = slow.take_briefly("jobs").await;
    let second = slow.get("jobs").await;

    in_time(second.ack(BasicAckOptions { multiple: true })).await.unwrap();

    broker.queue("jobs").wait_for("messages", 0).await;
    slow.put("jobs", &["next"]).await;
    assert_eq!(text(&jobs.next().await), "next");
}

#[tokio::test]
async fn late_ack_removes_a_message_that_waits_for_its_retry_for_good() {
    let mut broker = Broker::start().await;
    let slow = broker.client().await;
    slow.declare_with("jobs", arguments([("x-delayed-retry-min", HOUR.into())])).await;
    slow.put("jobs", &["job"]).await;
    let (_jobs, job) = slow.take_briefly("jobs").await;
    broker.queue("jobs").wait_for("messages_delayed", 1).await;

    slow.ack(&job).await;

    broker.queue("jobs").assert_empty().await;
    slow.close().await;
    broker.crash_and_restart().await;
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn late_nack_reject_or_goodbye_leaves_the_redelivery_alone() {
    let (broker, holder) = broker_with(&[]).await;
    for late in ["nack", "reject", "goodbye"] {
        let slow = broker.client().await;
        holder.put("jobs", &[late]).await;
        let (consumer, first) = slow.take_briefly("jobs").await;
        let second = holder.get("jobs").await;
        slow.cancel(&consumer).await;

        match late {
            "nack" => slow.requeue(&first).await,
            "reject" => slow.reject(&first).await,
            _ => slow.close().await,
        }

        holder.assert_offers_nothing("jobs").await;
        holder.requeue(&second).await;
        let third = holder.expect("jobs", late).await;
        assert_eq!(failures(&third), Some(2));
        holder.ack(&third).await;
    }
}

#[tokio::test]
async fn late_ack_after_a_purge_or_a_delete_settles_no_newer_message() {
    for is_deleted in [false, true] {
        let (broker, slow) = broker_with(&["old"]).await;
        let operator = broker.client().await;
        let (consumer, old) = slow.take_briefly("jobs").await;
        operator.wait_until_ready("jobs", 1).await;
        slow.cancel(&consumer).await;
        if is_deleted {
            operator.delete("jobs").await;
            operator.declare("jobs").await;
        } else {
            assert_eq!(operator.purge("jobs").await, 1);
        }
        operator.put("jobs", &["new"]).await;

        slow.ack(&old).await;

        assert_eq!(slow.drain("jobs").await, ["new"]);
    }
}

#[tokio::test]
async fn job_that_always_outlasts_its_lease_is_dead_lettered() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    let bounded = [("x-visibility-timeout", 30.into()), ("x-delivery-limit", 2.into())];
    client.declare_with("jobs", dead_letter_to("dead", bounded)).await;
    client.put("jobs", &["endless"]).await;
    let mut jobs = client.consume("jobs").await;

    let tries = [jobs.next().await, jobs.next().await, jobs.next().await];

    assert_eq!(tries.each_ref().map(failures), [None, Some(1), Some(2)]);
    assert_eq!(latest_death(&client.get("dead").await), ["jobs", "delivery_limit"]);
    client.ack(&tries[0]).await;
    assert_eq!(broker.queue("dead").count("messages").await, 1);
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn consumer_timeout_cancels_the_consumer_and_leaves_its_channel_open() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let (timeout, none) = (arguments([("x-consumer-timeout", 150.into())]), arguments([]));
    for (queue, of_queue, of_consumer) in [("one", &timeout, &none), ("other", &none, &timeout)] {
        client.declare_with(queue, of_queue.clone()).await;
        client.put(queue, &["job"]).await;
        let start = Instant::now();
        let mut jobs = client.try_consume(queue, of_consumer.clone()).await.unwrap();
        let job = jobs.next().await;

        assert!(jobs.try_next().await.is_none());

        assert_waited(start, 150);
        assert_eq!(broker.queue(queue).only("ready").await["failures"], 1);
        assert_eq!(broker.queue(queue).count("consumers").await, 0);
        client.ack(&job).await;
        client.assert_offers_nothing(queue).await;
    }
}

#[tokio::test]
async fn renewed_lease_outlasts_one_that_began_later() {
    let broker = Broker::start().await;
    let (worker, other) = (broker.client().await, broker.client().await);
    worker.declare_with("jobs", arguments([("x-visibility-timeout", 1000.into())])).await;
    worker.put("jobs", &["renewed", "forgotten"]).await;

    worker.report(&worker.get("jobs").await, "x-visibility-timeout", HOUR.into()).await;
    worker.get("jobs").await;

    other.wait_until_ready("jobs", 1).await;
    assert_eq!(other.drain("jobs").await, ["forgotten"]);
}

#[tokio::test]
async fn renewal_counts_from_now_and_may_shorten_a_lease() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-visibility-timeout", HOUR.into())])).await;
    client.put("jobs", &["job"]).await;
    let job = client.get("jobs").await;
    client.let_pass(100).await;
    let start = Instant::now();

    client.report(&job, "x-visibility-timeout", 150.into()).await;

    client.expect("jobs", "job").await;
    assert_waited(start, 150);
}

#[tokio::test]
async fn report_on_a_settled_or_lapsed_delivery_is_confirmed_and_changes_nothing() {
    let (broker, slow) = broker_with(&["settled", "lapsed"]).await;
    let holder = broker.client().await;
    let settled = slow.get("jobs").await;
    slow.ack(&settled).await;
    let (_jobs, lapsed) = slow.take_briefly("jobs").await;
    let again = holder.get("jobs").await;

    for job in [&settled, &lapsed] {
        slow.report(job, "x-retry-delay", HOUR.into()).await;
        slow.report(job, "x-error", string("too late")).await;
    }

    holder.requeue(&again).await;
    assert_eq!(header(&holder.expect("jobs", "lapsed").await, "x-last-error"), None);
}

#[tokio::test]
async fn report_on_no_delivery_of_its_channel_closes_the_channel() {
    let (broker, holder) = broker_with(&["job"]).await;
    holder.get("jobs").await;
    for tag in ["1", "0", "", "one", "-1", "99999999999999999999"] {
        let (client, report) = (broker.client().await, headers([("x-error", string("whose?"))]));

        let error = client.offer("amq.warren.delivery", tag, "", report).await.unwrap_err();

        assert_eq!(refusal(&error).0, 406, "{tag:?}");
        assert!(client.has_queue("jobs").await);
    }
}

#[tokio::test]
async fn report_with_a_bad_time_is_refused_by_name() {
    let (broker, _) = broker_with(&["job"]).await;
    for name in ["x-visibility-timeout", "x-retry-delay"] {
        for value in [(-1).into(), string("soon")] {
            let client = broker.client().await;
            client.get("jobs").await;

            let report = client.offer("amq.warren.delivery", "1", "", headers([(name, value)]));

            assert_refused_naming(report.await, name);
        }
    }
}

#[tokio::test]
async fn crash_counts_no_failure_for_a_live_lease_and_forgets_none_for_a_lapsed_one() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-visibility-timeout", HOUR.into())])).await;
    client.put("jobs", &["live", "lapsed"]).await;
    client.get("jobs").await;
    let _held = client.take_briefly("jobs").await;
    client.wait_until_ready("jobs", 1).await;
    client.put("jobs", &["synced after the lapse"]).await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    for (body, count) in [("live", None), ("lapsed", Some(1))] {
        let job = client.expect("jobs", body).await;
        assert_eq!((job.redelivered, failures(&job)), (true, count));
    }
}

#[tokio::test]
async fn bad_timeout_is_refused_by_name_on_a_queue_and_on_a_consumer() {
    let (broker, client) = broker_with(&[]).await;
    for name in ["x-visibility-timeout", "x-consumer-timeout"] {
        let values = [(-1).into(), string("long"), true.into()];
        client.assert_refuses(name, &values, &arguments([])).await;
        for value in values {
            let worker = broker.client().await;
            assert_refused_naming(
                worker.try_consume("jobs", arguments([(name, value)])).await,
                name,
            );
        }
    }
}

#[tokio::test]
async fn long_error_gives_way_to_the_size_of_a_frame() {
    let (broker, worker) = broker_with(&[]).await;
    worker.put_with("jobs", "job", headers([("trace", string(&"x".repeat(5000)))])).await;
    let job = worker.get("jobs").await;
    worker.report(&job, "x-error", string(&"é".repeat(3000))).await;
    worker.requeue(&job).await;
    let narrow = Client::connect(&format!("{}?frame_max=8192", broker.url())).await.unwrap();

    let again = narrow.expect("jobs", "job").await;

    let error = header(&again, "x-last-error").and_then(|it| it.as_long_string()).unwrap();
    assert!((3000..3120).contains(&error.len()), "{}", error.len());
}
