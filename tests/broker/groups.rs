//! Groups take turns, and a cap on each gives strict order among competing workers.
//!
//! A body here is its group's letter and a number.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures_util::future::select_all;
use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde_json::json;

use crate::support::{
    Broker, Client, HOUR, arguments, assert_waited, failures, headers, numbers, string, text,
};

const ONE_AT_A_TIME: (&str, AMQPValue) = ("x-group-concurrency", AMQPValue::LongInt(1));

/// The queue `jobs` has groups, and these arguments too.
async fn start<const N: usize>(more: [(&str, AMQPValue); N]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let grouped = more.into_iter().chain([("x-group-header", string("tenant"))]);
    client.declare_with("jobs", arguments(grouped)).await;
    (broker, client)
}

fn of(group: &str) -> BasicProperties {
    headers([("tenant", string(group))])
}

async fn put(client: &Client, bodies: &[&str]) {
    for body in bodies {
        client.put_with("jobs", body, of(&body[..1])).await;
    }
}

/// Does each of these jobs, and expects no other to be offered beside it.
async fn assert_come_one_by_one(client: &Client, bodies: &[&str]) {
    for body in bodies {
        let job = client.expect("jobs", body).await;
        client.assert_offers_nothing("jobs").await;
        client.ack(&job).await;
    }
}

#[tokio::test]
async fn groups_take_turns_and_each_keeps_its_order() {
    let (_broker, client) = start([]).await;

    put(&client, &["a1", "a2", "a3", "b1", "b2", "c1"]).await;

    assert_eq!(client.ready("jobs").await, 6);
    assert_eq!(client.drain("jobs").await, ["a1", "b1", "c1", "a2", "b2", "a3"]);
}

#[tokio::test]
async fn one_tenants_job_does_not_wait_for_anothers_20_000_even_after_a_crash() {
    let (mut broker, client) = start([]).await;
    client.put_many("jobs", &numbers(20_000), of("a")).await;
    let next_two = async |client: &Client| {
        [client.get("jobs").await, client.get("jobs").await].map(|job| text(&job).to_owned())
    };

    put(&client, &["b1"]).await;

    assert_eq!(next_two(&client).await, ["00000", "b1"]);
    broker.crash_and_restart().await;

    // Deliveries start while the backlog is still being read through.
    let (client, mut before) = (broker.client().await, 0);
    while text(&client.get("jobs").await) != "b1" {
        before += 1;
    }
    assert!(before < 10_000, "{before} came first");
}

#[tokio::test]
async fn no_more_of_a_group_are_in_flight_than_its_cap() {
    let (broker, client) = start([("x-group-concurrency", 2.into())]).await;
    put(&client, &["a1", "a2", "a3", "a4"]).await;
    let mut jobs = client.consume("jobs").await;
    let (_first, second) = (jobs.next().await, jobs.next().await);
    put(&client, &["b1"]).await;
    assert_eq!(text(&jobs.next().await), "b1");

    client.ack(&second).await;

    assert_eq!(text(&jobs.next().await), "a3");
    broker.client().await.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn competing_workers_do_each_key_in_order_one_at_a_time_past_a_stuck_key() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    put(&client, &["z1", "z2"]).await;
    client.expect("jobs", "z1").await;
    let (keys, bodies) = (["a", "b", "c", "d"], numbers(20));
    for key in keys {
        client.put_many("jobs", &bodies, of(key).with_type(key.into())).await;
    }
    let (busy, done) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeMap::<_, Vec<_>>::new()));

    let work = async || {
        let worker = broker.client().await;
        worker.prefetch(2).await;
        let mut jobs = worker.consume("jobs").await;
        while done.borrow().values().flatten().count() < keys.len() * bodies.len() {
            let job = jobs.next().await;
            let key = job.properties.kind().as_ref().expect("the stuck key waits").to_string();
            assert!(busy.borrow_mut().insert(key.clone()), "two workers have {key}");
            // The job: a round trip, in which the other workers run.
            worker.ready("jobs").await;
            busy.borrow_mut().remove(&key);
            if failures(&job).is_none() && text(&job).ends_with('7') {
                worker.requeue(&job).await;
            } else {
                done.borrow_mut().entry(key).or_default().push(text(&job).to_owned());
                worker.ack(&job).await;
            }
        }
    };
    select_all([work(), work(), work()].map(Box::pin)).await;

    assert_eq!(done.take(), keys.map(|key| (key.to_owned(), bodies.clone())).into());
}

#[tokio::test]
async fn messages_without_the_header_share_a_turn_and_have_no_cap() {
    let (_broker, client) = start([ONE_AT_A_TIME]).await;
    client.put("jobs", &["1", "2", "3"]).await;
    put(&client, &["a1", "a2"]).await;

    for body in ["1", "a1", "2", "3"] {
        client.expect("jobs", body).await;
    }

    client.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn group_may_be_named_by_a_number() {
    let (_broker, client) = start([ONE_AT_A_TIME]).await;
    for (body, tenant) in [("a1", 7_i32.into()), ("a2", 7_i64.into()), ("b1", 8_i32.into())] {
        client.put_with("jobs", body, headers([("tenant", tenant)])).await;
    }

    for body in ["a1", "b1"] {
        client.expect("jobs", body).await;
    }

    client.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn consumer_that_does_not_ack_gets_all_of_a_capped_group() {
    let (_broker, client) = start([ONE_AT_A_TIME]).await;
    put(&client, &["a1", "a2", "a3"]).await;

    let no_ack = lapin::options::BasicConsumeOptions { no_ack: true, ..<_>::default() };
    let mut jobs = client.consume_with("jobs", no_ack).await;

    for body in ["a1", "a2", "a3"] {
        assert_eq!(text(&jobs.next().await), body);
    }
}

#[tokio::test]
async fn waiting_retry_holds_back_its_own_group_only_and_then_goes_first() {
    let (_broker, client) = start([ONE_AT_A_TIME, ("x-delayed-retry-min", 200.into())]).await;
    put(&client, &["a1", "a2", "b1", "b2"]).await;
    let (a1, b1) = (client.expect("jobs", "a1").await, client.expect("jobs", "b1").await);
    client.report(&b1, "x-retry-delay", HOUR.into()).await;
    let start = Instant::now();

    client.requeue(&b1).await;
    client.requeue(&a1).await;

    assert_come_one_by_one(&client, &["a1", "a2"]).await;
    assert_waited(start, 200);
}

#[tokio::test]
async fn waiting_retry_holds_its_group_through_a_crash_until_it_is_dropped_or_purged() {
    let (mut broker, client) = start([ONE_AT_A_TIME, ("x-delayed-retry-min", HOUR.into())]).await;
    put(&client, &["a1", "a2", "a3"]).await;
    client.requeue(&client.get("jobs").await).await;
    client.close().await;
    broker.crash_and_restart().await;
    let client = broker.client().await;
    client.assert_offers_nothing("jobs").await;

    assert_eq!(broker.queue("jobs").drop_messages(json!({ "state": "delayed" })).await, 1);
    client.requeue(&client.expect("jobs", "a2").await).await;
    assert_eq!(client.purge("jobs").await, 2);

    put(&client, &["a4", "a5"]).await;
    assert_come_one_by_one(&client, &["a4", "a5"]).await;
}

#[tokio::test]
async fn group_goes_on_once_its_message_is_parked_or_rejected_and_a_redrive_respects_the_cap() {
    let (broker, client) = start([ONE_AT_A_TIME, ("x-delivery-limit", 0.into())]).await;
    put(&client, &["a1", "a2", "a3"]).await;

    client.requeue(&client.expect("jobs", "a1").await).await;
    client.reject(&client.expect("jobs", "a2").await).await;
    let third = client.expect("jobs", "a3").await;
    broker.queue("jobs").redrive(json!({ "state": "parked" })).await;

    client.assert_offers_nothing("jobs").await;
    client.ack(&third).await;
    client.expect("jobs", "a1").await;
}

#[tokio::test]
async fn delayed_message_joins_its_group_when_it_is_due() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    let after =
        |wait: i64| headers([("tenant", string("a")), ("x-opt-delivery-delay", wait.into())]);
    client.put_with("jobs", "a9", after(HOUR)).await;
    put(&client, &["a1"]).await;
    let first = client.expect("jobs", "a1").await;
    client.put_with("jobs", "a2", after(50)).await;

    broker.queue("jobs").wait_for("messages_delayed", 1).await;

    client.assert_offers_nothing("jobs").await;
    client.ack(&first).await;
    assert_come_one_by_one(&client, &["a2"]).await;
}

#[tokio::test]
async fn priority_comes_before_turns_and_does_not_lift_the_cap() {
    let (_broker, client) = start([ONE_AT_A_TIME, ("x-max-priority", 9.into())]).await;
    put(&client, &["a1"]).await;
    client.put_with("jobs", "b1", of("b").with_priority(5)).await;
    client.expect("jobs", "b1").await;
    let first = client.expect("jobs", "a1").await;

    client.put_with("jobs", "a2", of("a").with_priority(9)).await;

    client.assert_offers_nothing("jobs").await;
    client.ack(&first).await;
    client.expect("jobs", "a2").await;
}

#[tokio::test]
async fn message_expires_behind_a_busy_group_and_the_rest_go_on() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    put(&client, &["a1"]).await;
    let first = client.get("jobs").await;
    for (body, ttl) in [("a2", "50"), ("a3", "3600000"), ("a4", "50"), ("a5", "3600000")] {
        client.put_with("jobs", body, of("a").with_expiration(ttl.into())).await;
    }

    broker.queue("jobs").wait_for("messages_ready", 2).await;

    client.assert_offers_nothing("jobs").await;
    client.ack(&first).await;
    assert_come_one_by_one(&client, &["a3", "a5"]).await;
}

#[tokio::test]
async fn queues_ttl_and_length_limit_reach_messages_that_wait_for_their_group() {
    for (limit, left) in [(("x-message-ttl", 400.into()), 0), (("x-max-length", 1.into()), 1)] {
        let (broker, client) = start([ONE_AT_A_TIME, limit]).await;
        let mut jobs = client.consume("jobs").await;
        put(&client, &["a1"]).await;
        let first = jobs.next().await;

        put(&client, &["a2", "a3"]).await;

        broker.queue("jobs").wait_for("messages_ready", left).await;
        client.ack(&first).await;
        put(&client, &["a4"]).await;
        assert_eq!(text(&jobs.next().await), if left == 0 { "a4" } else { "a3" });
    }
}

#[tokio::test]
async fn lapsed_lease_or_lost_worker_gives_the_same_message_to_the_next() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    let (slow, doomed) = (broker.client().await, broker.client().await);
    put(&client, &["a1", "a2"]).await;

    let _held = slow.take_briefly("jobs").await;
    doomed.expect("jobs", "a1").await;
    doomed.close().await;

    assert_come_one_by_one(&client, &["a1", "a2"]).await;
}

#[tokio::test]
async fn late_ack_and_the_ack_of_the_redelivery_free_one_place_between_them() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    let slow = broker.client().await;
    put(&client, &["a1", "a2", "a3"]).await;
    let (consumer, first) = slow.take_briefly("jobs").await;
    let again = client.expect("jobs", "a1").await;
    slow.cancel(&consumer).await;

    slow.ack(&first).await;
    client.ack(&again).await;

    assert_come_one_by_one(&client, &["a2", "a3"]).await;
}

#[tokio::test]
async fn late_ack_of_a_waiting_retry_lets_its_group_go_on() {
    let (broker, client) = start([ONE_AT_A_TIME, ("x-delayed-retry-min", HOUR.into())]).await;
    put(&client, &["a1", "a2", "a3"]).await;
    let (consumer, first) = client.take_briefly("jobs").await;
    broker.queue("jobs").wait_for("messages_delayed", 1).await;
    client.cancel(&consumer).await;

    client.ack(&first).await;

    assert_come_one_by_one(&client, &["a2", "a3"]).await;
}

#[tokio::test]
async fn purge_does_not_free_the_place_of_a_message_in_flight() {
    let (_broker, client) = start([ONE_AT_A_TIME]).await;
    put(&client, &["a1", "a2", "b1"]).await;
    let first = client.expect("jobs", "a1").await;

    assert_eq!(client.purge("jobs").await, 2);

    put(&client, &["a3"]).await;
    client.assert_offers_nothing("jobs").await;
    client.ack(&first).await;
    assert_come_one_by_one(&client, &["a3"]).await;
}

#[tokio::test]
async fn group_resumes_after_a_crash_with_the_message_that_was_in_flight() {
    let (mut broker, client) = start([ONE_AT_A_TIME]).await;
    put(&client, &["a1", "a2", "a3"]).await;
    client.ack(&client.get("jobs").await).await;
    client.get("jobs").await;
    put(&client, &["a4"]).await;

    broker.crash_and_restart().await;

    assert_come_one_by_one(&broker.client().await, &["a2", "a3", "a4"]).await;
}

#[tokio::test]
async fn browsing_shows_every_group_and_a_dropped_message_loses_its_place() {
    let (broker, client) = start([ONE_AT_A_TIME]).await;
    let queue = broker.queue("jobs");
    put(&client, &["a1", "a2", "b1", "a3"]).await;
    let mut shown = queue.payloads("ready").await;
    shown.sort();
    assert_eq!(shown, ["a1", "a2", "a3", "b1"]);

    let ids = [queue.id_of("ready", "a2").await, queue.id_of("ready", "b1").await];
    assert_eq!(queue.drop_messages(json!({ "state": "ready", "ids": ids })).await, 2);

    assert_come_one_by_one(&client, &["a1", "a3"]).await;
}

#[tokio::test]
async fn bad_group_argument_is_refused_by_name() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let grouped = arguments([("x-group-header", string("tenant"))]);

    client.assert_refuses("x-group-header", &[1.into(), true.into()], &arguments([])).await;
    client
        .assert_refuses("x-group-concurrency", &[0.into(), (-1).into(), string("one")], &grouped)
        .await;
}

#[tokio::test]
async fn urgent_messages_win_their_group_no_lasting_share() {
    let (_broker, client) = start([("x-max-priority", 1.into())]).await;
    put(&client, &["a1", "a2", "a3", "b1", "b2", "b3"]).await;
    for _ in 0..3 {
        client.put_with("jobs", "urgent", of("a").with_priority(1)).await;
        client.ack(&client.expect("jobs", "urgent").await).await;
    }

    assert_eq!(client.drain("jobs").await, ["b1", "a1", "b2", "a2", "b3", "a3"]);
}
