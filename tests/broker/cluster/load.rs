//! Publishers and workers on each of three nodes, which connect again whenever they are cut off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::BasicProperties;
use lapin::options::BasicNackOptions;
use lapin::types::FieldTable;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::history::{self, GROUPS, Job, Queue, Seen};
use crate::support::{
    Client, Cluster, HOUR, Places, ROUNDING, SPARE, arguments, eventually, header, string,
    unix_millis,
};

const QUEUES: [Queue; 6] =
    [Queue::Streamed, Queue::Plain, Queue::Kept, Queue::Timed, Queue::Deduplicated, Queue::Grouped];
/// The pace of every publisher but the plain queue's.
pub const TRICKLE: Duration = Duration::from_millis(20);

const CONFIRM_WINDOW: usize = 20;
const MOST_BACKLOG: u64 = 5_000;
pub const RECONNECT_AFTER: Duration = Duration::from_millis(20);

/// What one node's clients have seen. Confirms and deliveries are those of the plain queue.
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

impl Queue {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn arguments(self) -> FieldTable {
        match self {
            Self::Plain | Self::Kept | Self::Pulled => FieldTable::default(),
            Self::Streamed => arguments([("x-queue-type", string("stream"))]),
            Self::Timed => arguments([
                ("x-visibility-timeout", 500.into()),
                ("x-delayed-retry-min", 50.into()),
                ("x-delayed-retry-max", 400.into()),
                ("x-delayed-retry-multiplier", 2.into()),
            ]),
            Self::Deduplicated => {
                arguments([("x-message-deduplication", true.into()), ("x-cache-ttl", HOUR.into())])
            }
            Self::Grouped => arguments([
                ("x-group-header", string("group")),
                ("x-group-concurrency", 1.into()),
                ("x-delayed-retry-min", 20.into()),
            ]),
        }
    }

    /// Workers fail one delivery in so many.
    fn odds_of_failure(self) -> u32 {
        if self == Self::Timed { 4 } else { 50 }
    }
}

fn properties(Job { queue, publisher, number }: Job, sender: u32) -> BasicProperties {
    let feature = match queue {
        Queue::Plain | Queue::Kept | Queue::Pulled | Queue::Streamed => None,
        Queue::Timed => {
            Some(("x-opt-delivery-time", (unix_millis() + fastrand::i64(0..1500)).into()))
        }
        Queue::Deduplicated => {
            Some(("x-deduplication-header", string(&format!("{publisher} {number}"))))
        }
        Queue::Grouped => Some(("group", string(&format!("{publisher} {}", number % GROUPS)))),
    };
    let headers = feature.into_iter().chain([("sender", i64::from(sender).into())]);
    BasicProperties::default().with_headers(arguments(headers))
}

/// Of many lengths, and checkable by its first line alone.
pub fn body(Job { publisher, number, .. }: Job) -> Vec<u8> {
    let line = format!("{publisher} {number}\n");
    line.repeat(1 + number as usize * 37 % 300).into()
}

pub fn job_in(queue: Queue, data: &[u8]) -> Option<Job> {
    let (publisher, number) = str::from_utf8(data).ok()?.lines().next()?.split_once(' ')?;
    let job = Job { queue, publisher: publisher.parse().ok()?, number: number.parse().ok()? };
    (data == body(job)).then_some(job)
}

impl Load {
    pub async fn start(cluster: &Cluster) -> Self {
        let client = cluster[0].client().await;
        for queue in QUEUES.into_iter().chain([Queue::Pulled]) {
            client.declare_with(&queue.name(), queue.arguments()).await;
        }
        client.close().await;
        let mut load =
            Self { record: Shared::default(), publishers: JoinSet::new(), workers: JoinSet::new() };
        for node in 0..SPARE {
            let seat =
                Seat { node, places: cluster[node].places.clone(), record: load.record.clone() };
            load.publishers.spawn(seat.clone().keep_sending());
            load.workers.spawn(seat.clone().keep_receiving());
            load.workers.spawn(seat.clone().keep_reading());
            for queue in QUEUES {
                load.publishers.spawn(seat.clone().keep_publishing(queue));
                if queue != Queue::Kept {
                    load.workers.spawn(seat.clone().keep_working(queue));
                }
            }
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
        self.workers.spawn(seat.keep_working(Queue::Kept));
        let left = async || {
            let queues = cluster[0].get("queues").await;
            queues
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| {
                    [
                        it.pointer("/groups/0/lag").unwrap_or(&it["messages"]),
                        &it["messages_delayed"],
                    ]
                })
                .map(|count| count.as_u64().unwrap())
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
pub struct Seat {
    node: usize,
    pub places: Places,
    record: Shared,
}

impl Seat {
    pub async fn connect(&self) -> (Client, u32) {
        loop {
            if let Some(address) = self.places.address("amqp")
                && let Ok(client) =
                    Client::connect(&format!("amqp://guest:guest@{address}/%2f")).await
            {
                return (client, self.count_connection());
            }
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    pub fn count_connection(&self) -> u32 {
        let mut record = self.record.lock();
        record.connections += 1;
        record.connections
    }

    pub fn is_ending(&self) -> bool {
        self.record.lock().is_ending
    }

    pub fn note(&self, seen: Seen) {
        self.record.lock().history.push(seen);
    }

    fn tally(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.record.lock().tallies[self.node]);
    }

    async fn keep_publishing(self, queue: Queue) {
        let mut resume = None;
        loop {
            let (client, sender) = self.connect().await;
            let mut oldest = resume.unwrap_or(Job { queue, publisher: sender, number: 0 });
            if self.publish(&client, sender, &mut oldest).await.is_ok() {
                return;
            }
            resume = (queue == Queue::Deduplicated).then_some(oldest);
            self.tally(|tally| tally.lost_connections += 1);
        }
    }

    /// Starts at `oldest`, and keeps that at the first job which has no confirm.
    async fn publish(&self, client: &Client, sender: u32, oldest: &mut Job) -> lapin::Result<()> {
        let (mut unconfirmed, Job { queue, publisher, mut number }) = (VecDeque::new(), *oldest);
        loop {
            let (is_ending, backlog) = {
                let Record { is_ending, tallies, .. } = &*self.record.lock();
                let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
                (*is_ending, sum(|it| it.confirms).saturating_sub(sum(|it| it.deliveries)))
            };
            if !is_ending && unconfirmed.len() < CONFIRM_WINDOW {
                // Workers that wait for a lost node's leases must not be buried meanwhile.
                if queue != Queue::Plain || backlog > MOST_BACKLOG {
                    tokio::time::sleep(TRICKLE / if queue == Queue::Plain { 20 } else { 1 }).await;
                }
                let (job, (exchange, options)) = (Job { queue, publisher, number }, <_>::default());
                self.note(Seen::Sent(job));
                let body = body(job);
                let sent = client.channel.basic_publish(
                    exchange,
                    queue.name().into(),
                    options,
                    &body,
                    properties(job, sender),
                );
                unconfirmed.push_back((job, sent.await?));
                number += 1;
                continue;
            }
            let Some((job, confirm)) = unconfirmed.pop_front() else { return Ok(()) };
            let is_ack = confirm.await?.is_ack();
            oldest.number += 1;
            self.note(if is_ack { Seen::Confirmed(job) } else { Seen::Nacked(job) });
            if queue == Queue::Plain {
                self.tally(|tally| {
                    let gap = tally.last_confirm.replace(Instant::now()).map(|last| last.elapsed());
                    tally.longest_gap = tally.longest_gap.max(gap.unwrap_or_default());
                    tally.confirms += 1;
                });
            }
        }
    }

    async fn keep_working(self, queue: Queue) {
        loop {
            self.work(self.connect().await, queue).await.ok();
            self.tally(|tally| tally.lost_connections += 1);
        }
    }

    async fn work(&self, (client, consumer): (Client, u32), queue: Queue) -> lapin::Result<()> {
        client.channel.basic_qos(50, <_>::default()).await?;
        let (tag, options) = Default::default();
        let group = [("x-stream-group", string("workers")), ("x-stream-offset", string("first"))];
        let arguments = arguments(group.into_iter().filter(|_| queue == Queue::Streamed));
        let mut deliveries =
            client.channel.basic_consume(queue.name().into(), tag, options, arguments).await?;
        while let Some(delivery) = deliveries.next().await.transpose()? {
            let (job, redelivered) = (job_in(queue, &delivery.data), delivery.redelivered);
            let number = |name| header(&delivery, name).and_then(|it| it.as_long_long_int());
            let sender = number("sender").unwrap_or_default() as u32;
            let is_due =
                number("x-opt-delivery-time").is_none_or(|due| due <= unix_millis() + ROUNDING);
            self.note(Seen::Delivered { consumer, job, redelivered, sender, is_due });
            if fastrand::u32(..queue.odds_of_failure()) == 0 {
                delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
            } else {
                self.record.lock().history.extend(job.map(Seen::Done));
                delivery.ack(<_>::default()).await?;
                self.tally(|tally| tally.deliveries += u64::from(queue == Queue::Plain));
            }
        }
        Ok(())
    }
}
