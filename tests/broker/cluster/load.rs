//! Publishers and workers on each of three nodes, which connect again whenever they are cut off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::BasicNackOptions;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::history::{self, Job, Seen};
use crate::support::{Client, Cluster, Places, SPARE, eventually};

/// The first is worked on all along. The second is kept to the end, so that there is data to lose.
const QUEUES: [&str; 2] = ["jobs", "kept"];
const KEPT_EVERY: Duration = Duration::from_millis(20);

const CONFIRM_WINDOW: usize = 20;
const MOST_BACKLOG: u64 = 5_000;
const RECONNECT_AFTER: Duration = Duration::from_millis(20);

/// What one node's clients have seen.
#[derive(Clone, Default)]
pub struct Tally {
    pub confirms: u64,
    pub deliveries: u64,
    pub lost_connections: u64,
    last_confirm: Option<Instant>,
    /// Since [`Load::take_gap`].
    longest_gap: Duration,
}

#[derive(Default)]
struct Record {
    history: Vec<Seen>,
    tallies: [Tally; SPARE],
    connections: u32,
    is_ending: bool,
}

type Shared = Arc<Mutex<Record>>;

pub struct Load {
    record: Shared,
    publishers: JoinSet<()>,
    workers: JoinSet<()>,
}

/// Of many lengths, and checkable by its first line alone.
fn body(Job { publisher, number }: Job) -> Vec<u8> {
    let line = format!("{publisher} {number}\n");
    line.repeat(1 + number as usize * 37 % 300).into()
}

fn job_in(delivery: &Delivery) -> Option<Job> {
    let (publisher, number) =
        str::from_utf8(&delivery.data).ok()?.lines().next()?.split_once(' ')?;
    let job = Job { publisher: publisher.parse().ok()?, number: number.parse().ok()? };
    (delivery.data == body(job)).then_some(job)
}

impl Load {
    pub async fn start(cluster: &Cluster) -> Self {
        let client = cluster[0].client().await;
        for queue in QUEUES {
            client.declare(queue).await;
        }
        client.close().await;
        let mut load =
            Self { record: Shared::default(), publishers: JoinSet::new(), workers: JoinSet::new() };
        for node in 0..SPARE {
            let seat =
                Seat { node, places: cluster[node].places.clone(), record: load.record.clone() };
            for queue in QUEUES {
                load.publishers.spawn(seat.clone().keep_publishing(queue));
            }
            load.workers.spawn(seat.keep_working(QUEUES[0]));
        }
        load.wait_for_progress(0..SPARE).await;
        load
    }

    pub fn tally(&self, node: usize) -> Tally {
        self.record.lock().tallies[node].clone()
    }

    /// Waits for more confirms and deliveries on each of these nodes than can be on their way now.
    pub async fn wait_for_progress(&self, nodes: impl IntoIterator<Item = usize>) {
        for (node, before) in Vec::from_iter(nodes.into_iter().map(|node| (node, self.tally(node))))
        {
            let has_moved = |now: Tally| {
                now.confirms > before.confirms + 100 && now.deliveries > before.deliveries + 100
            };
            let what = format!("progress on node {node}");
            eventually(&what, async || has_moved(self.tally(node)).then_some(())).await;
        }
    }

    /// The longest that a publisher on this node has waited for a confirm, since the last call.
    pub fn take_gap(&self, node: usize) -> Duration {
        std::mem::take(&mut self.record.lock().tallies[node].longest_gap)
    }

    /// Drains the queues, checks all that was seen, and returns how many messages were confirmed.
    pub async fn finish(mut self, cluster: &Cluster) -> u64 {
        // Every publish must be answered, or this waits for ever.
        self.record.lock().is_ending = true;
        crate::support::in_time(self.publishers.join_all()).await;
        cluster.assert_replicas_equal().await;
        let seat = Seat { node: 0, places: cluster[0].places.clone(), record: self.record.clone() };
        self.workers.spawn(seat.keep_working(QUEUES[1]));
        let left = async || {
            let queues = cluster[0].get("queues").await;
            queues
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["messages"].as_u64().unwrap())
                .sum::<u64>()
        };
        // No message may be left unacked with no owner, either.
        while let before @ 1.. = left().await {
            eventually("the queues to drain", async || (left().await < before).then_some(())).await;
        }
        let record = self.record.lock();
        let breaches = history::check(&record.history);
        assert!(
            breaches.is_empty(),
            "{} breaches: {:?}",
            breaches.len(),
            &breaches[..breaches.len().min(20)]
        );
        record.tallies.iter().map(|tally| tally.confirms).sum()
    }
}

#[derive(Clone)]
struct Seat {
    node: usize,
    places: Places,
    record: Shared,
}

impl Seat {
    async fn connect(&self) -> (Client, u32) {
        loop {
            if let Some(address) = self.places.address("amqp")
                && let Ok(client) =
                    Client::connect(&format!("amqp://guest:guest@{address}/%2f")).await
            {
                let mut record = self.record.lock();
                record.connections += 1;
                return (client, record.connections);
            }
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    fn note(&self, seen: Seen) {
        self.record.lock().history.push(seen);
    }

    fn tally(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.record.lock().tallies[self.node]);
    }

    async fn keep_publishing(self, queue: &str) {
        while self.publish(self.connect().await, queue).await.is_err() {
            self.tally(|tally| tally.lost_connections += 1);
        }
    }

    async fn publish(&self, (client, publisher): (Client, u32), queue: &str) -> lapin::Result<()> {
        let (mut unconfirmed, mut number) = (VecDeque::new(), 0);
        loop {
            let (is_ending, backlog) = {
                let Record { is_ending, tallies, .. } = &*self.record.lock();
                let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
                (*is_ending, sum(|it| it.confirms).saturating_sub(sum(|it| it.deliveries)))
            };
            if !is_ending && unconfirmed.len() < CONFIRM_WINDOW {
                // Workers that wait for a lost node's leases must not be buried meanwhile.
                if queue != QUEUES[0] || backlog > MOST_BACKLOG {
                    tokio::time::sleep(KEPT_EVERY / if queue == QUEUES[0] { 20 } else { 1 }).await;
                }
                let (job, (exchange, options, properties)) =
                    (Job { publisher, number }, <_>::default());
                self.note(Seen::Sent(job));
                let body = body(job);
                let sent = client.channel.basic_publish(
                    exchange,
                    queue.into(),
                    options,
                    &body,
                    properties,
                );
                unconfirmed.push_back((job, sent.await?));
                number += 1;
                continue;
            }
            let Some((job, confirm)) = unconfirmed.pop_front() else { return Ok(()) };
            let is_ack = confirm.await?.is_ack();
            self.note(if is_ack { Seen::Confirmed(job) } else { Seen::Nacked(job) });
            if queue == QUEUES[0] {
                self.tally(|tally| {
                    let gap = tally.last_confirm.replace(Instant::now()).map(|last| last.elapsed());
                    tally.longest_gap = tally.longest_gap.max(gap.unwrap_or_default());
                    tally.confirms += 1;
                });
            }
        }
    }

    async fn keep_working(self, queue: &str) {
        loop {
            self.work(self.connect().await, queue).await.ok();
            self.tally(|tally| tally.lost_connections += 1);
        }
    }

    async fn work(&self, (client, consumer): (Client, u32), queue: &str) -> lapin::Result<()> {
        client.channel.basic_qos(50, <_>::default()).await?;
        let (tag, options, arguments) = Default::default();
        let mut deliveries =
            client.channel.basic_consume(queue.into(), tag, options, arguments).await?;
        while let Some(delivery) = deliveries.next().await.transpose()? {
            let (job, redelivered) = (job_in(&delivery), delivery.redelivered);
            self.note(Seen::Delivered { consumer, job, redelivered });
            if fastrand::u32(..50) == 0 {
                delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
            } else {
                delivery.ack(<_>::default()).await?;
                self.tally(|tally| tally.deliveries += 1);
            }
        }
        Ok(())
    }
}
