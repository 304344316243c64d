//! A message that keeps failing is retried ever more slowly, unless its queue has its own limit.

use std::time::{Duration, Instant};

use lapin::types::FieldTable;

use crate::support::{Broker, Client, Consumer, arguments, text};

/// The sixth, seventh and eighth returns wait at least 100, 200 and 400 ms.
const RETURNS: usize = 8;
const LEAST_WAIT: Duration = Duration::from_millis(700 - 3);

async fn worker_on(broker: &Broker, arguments: FieldTable) -> (Client, Consumer) {
    let client = broker.client().await;
    client.declare_with("jobs", arguments).await;
    client.put("jobs", &["failing", "good"]).await;
    client.prefetch(1).await;
    let jobs = client.consume("jobs").await;
    (client, jobs)
}

/// Fails `failing` so many times and acks all else, and returns the bodies in the order they came.
async fn work(client: &Client, jobs: &mut Consumer, returns: usize) -> Vec<String> {
    let mut seen = Vec::<String>::new();
    while seen.len() < returns + 2 {
        let job = jobs.next().await;
        let failures = seen.iter().filter(|body| *body == "failing").count();
        seen.push(text(&job).into());
        if text(&job) == "failing" && failures < returns {
            client.requeue(&job).await
        } else {
            client.ack(&job).await
        }
    }
    seen
}

#[tokio::test]
async fn after_five_returns_a_message_waits_and_others_pass_it() {
    let (broker, start) = (Broker::start().await, Instant::now());
    let (client, mut jobs) = worker_on(&broker, FieldTable::default()).await;

    let seen = work(&client, &mut jobs, RETURNS).await;

    assert!(start.elapsed() >= LEAST_WAIT, "it came back early");
    assert_eq!(seen[..6], ["failing"; 6]);
    assert_eq!(seen.last().unwrap(), "failing");
}

#[tokio::test]
async fn a_single_active_consumer_keeps_its_order_while_a_message_waits() {
    let (broker, start) = (Broker::start().await, Instant::now());
    let (client, mut jobs) =
        worker_on(&broker, arguments([("x-single-active-consumer", true.into())])).await;

    let seen = work(&client, &mut jobs, RETURNS).await;

    assert!(start.elapsed() >= LEAST_WAIT, "it came back early");
    assert_eq!(seen.last().unwrap(), "good");
}

#[tokio::test]
async fn a_queue_with_its_own_limit_retries_at_once() {
    let broker = Broker::start().await;
    let (client, mut jobs) =
        worker_on(&broker, arguments([("x-delivery-limit", (-1).into())])).await;

    let seen = work(&client, &mut jobs, 1100).await;

    assert_eq!(seen.last().unwrap(), "good");
    assert_eq!(broker.queue("jobs").describe().await["arguments"]["x-delivery-limit"], -1);
}

#[tokio::test]
async fn a_waiting_message_outlasts_a_crash_and_not_a_purge() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["failing"]).await;
    for _ in 0..RETURNS {
        client.requeue(&client.get("jobs").await).await;
    }
    assert!(client.delete_if_empty("jobs").await.is_err());
    client.close().await;
    broker.crash_and_restart().await;

    let client = broker.client().await;
    client.requeue(&client.get("jobs").await).await;

    assert_eq!(client.purge("jobs").await, 1);
    client.delete_if_empty("jobs").await.unwrap();
}
