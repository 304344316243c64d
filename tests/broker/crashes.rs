//! `kill -9`, again and again, in the middle of traffic.

use std::collections::{HashMap, HashSet, VecDeque};

use futures_util::future::join_all;
use lapin::message::Delivery;
use parking_lot::Mutex;

use crate::support::{Broker, Client, Consumer, dead_letter_to, eventually, in_time, text};

const CRASHES: u32 = 6;
const PUBLISHERS: u32 = 3;
const CONFIRM_WINDOW: usize = 40;

/// Who published it, and its number among that publisher's messages.
type Job = (u32, u32);

/// What the clients have seen, over all of the broker's lives.
#[derive(Default)]
struct History {
    confirmed: HashSet<Job>,
    delivered: HashSet<Job>,
}

impl History {
    fn note_delivery(&mut self, delivery: &Delivery) -> Job {
        let (publisher, number) = text(delivery).trim_end().split_once(' ').unwrap();
        let job = (publisher.parse().unwrap(), number.parse().unwrap());
        let is_new = self.delivered.insert(job);
        assert!(is_new || delivery.redelivered, "{job:?} came twice without `redelivered`");
        job
    }
}

/// Until the connection is lost.
async fn publish(client: &Client, publisher: u32, history: &Mutex<History>) -> lapin::Result<()> {
    let mut unconfirmed = VecDeque::new();
    for number in 0.. {
        // Of many lengths, so that a crash may cut the log anywhere.
        let body = format!("{publisher} {number}{}", " ".repeat(number as usize * 37 % 2000));
        let (exchange, options, properties) = Default::default();
        let sent = client.channel.basic_publish(
            exchange,
            "jobs".into(),
            options,
            body.as_bytes(),
            properties,
        );
        unconfirmed.push_back((number, in_time(sent).await?));
        if unconfirmed.len() == CONFIRM_WINDOW {
            let (number, confirm) = unconfirmed.pop_front().unwrap();
            assert!(in_time(confirm).await?.is_ack());
            history.lock().confirmed.insert((publisher, number));
        }
    }
    Ok(())
}

/// Until the connection is lost, or the message `end` comes.
async fn work(client: &Client, mut jobs: Consumer, history: &Mutex<History>) {
    let mut latest = HashMap::new();
    while let Some(delivery) = jobs.try_next().await.filter(|delivery| text(delivery) != "end") {
        let (publisher, number) = history.lock().note_delivery(&delivery);
        let previous = latest.insert(publisher, number);
        assert!(previous < Some(number), "publisher {publisher}: {number} after {previous:?}");
        in_time(client.channel.basic_ack(delivery.delivery_tag, <_>::default())).await.ok();
    }
}

async fn crash_under_load(broker: &mut Broker, life: u32, history: &Mutex<History>) {
    let (mut publishers, mut workers) = (Vec::new(), Vec::new());
    for publisher in life * PUBLISHERS..(life + 1) * PUBLISHERS {
        publishers.push((publisher, broker.client().await));
    }
    for prefetch in [1, 50] {
        let client = broker.client().await;
        client.prefetch(prefetch).await;
        workers.push((client.consume("jobs").await, client));
    }

    let progress = || {
        let history = history.lock();
        history.confirmed.len().min(history.delivered.len())
    };
    let goal = progress() + 1000;
    tokio::join!(
        join_all(publishers.iter().map(|(publisher, client)| publish(client, *publisher, history))),
        join_all(
            workers.into_iter().map(async |(jobs, client)| work(&client, jobs, history).await)
        ),
        async {
            eventually("traffic", async || (progress() >= goal).then_some(())).await;
            broker.kill().await;
        },
    );
}

async fn crash_again_and_again(flags: &[&str]) {
    let mut broker = Broker::start_with(flags).await;
    broker.client().await.declare("jobs").await;
    let history = Mutex::default();
    for life in 0..CRASHES {
        crash_under_load(&mut broker, life, &history).await;
        broker.start_again(flags).await;
    }

    let client = broker.client().await;
    client.put("jobs", &["end"]).await;
    work(&client, client.consume("jobs").await, &history).await;
    let History { confirmed, delivered } = history.into_inner();
    let lost = Vec::from_iter(confirmed.difference(&delivered));
    assert!(lost.is_empty(), "confirmed and never delivered: {lost:?}");
}

#[tokio::test]
async fn crashes_lose_nothing_confirmed_keep_order_and_flag_every_repeat() {
    crash_again_and_again(&["--connection-threads", "0"]).await;
}

#[tokio::test]
async fn the_same_holds_with_connections_on_threads_of_their_own() {
    crash_again_and_again(&["--connection-threads", "2"]).await;
}

#[tokio::test]
async fn dead_lettering_through_crashes_neither_loses_nor_doubles() {
    const JOBS: u32 = 12_000;
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    let bodies: Vec<_> = (0..JOBS).map(|number| format!("{number:05}")).collect();
    broker.run(&["publish", "jobs"], &bodies.join("\n")).await.assert_succeeded();

    for life in 1..=CRASHES {
        let (worker, watcher) = (broker.client().await, broker.client().await);
        worker.prefetch(100).await;
        let mut jobs = worker.consume("jobs").await;
        let reject_all = async {
            while let Some(job) = jobs.try_next().await {
                in_time(job.reject(<_>::default())).await.ok();
            }
        };
        let crash_midway = async {
            let goal = JOBS * life / CRASHES;
            eventually("dead letters", async || {
                (watcher.ready("dead").await >= goal).then_some(())
            })
            .await;
            broker.kill().await;
        };
        tokio::join!(reject_all, crash_midway);
        broker.start_again(&[]).await;
    }

    let client = broker.client().await;
    let mut found = [client.drain("jobs").await, client.drain("dead").await].concat();
    found.sort();
    assert!(found == bodies, "{} messages came out of {JOBS}", found.len());
}
