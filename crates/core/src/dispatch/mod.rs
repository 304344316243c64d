//! The leader's side of the broker: consumers, leases, credit and timers, none of it replicated.
//!
//! The dispatcher acts at once and speaks later. It applies each record to its ledger as it logs
//! it, so every decision sees all earlier ones, and it holds back each event until the batch that
//! the event depends on is committed.

mod advice;
mod alerts;
mod answer;
mod block;
mod browse;
mod census;
mod cold;
mod configure;
mod consume;
mod cursor;
mod dead_letter;
mod declare;
mod delayed_exchange;
mod deliver;
mod edit;
mod expire;
mod failover;
mod groups;
mod guard;
mod inquest;
mod intake;
mod journal;
mod keys;
mod leases;
mod metering;
mod outbox;
mod publish;
mod pull;
mod pump;
mod queue;
mod receipts;
mod session;
mod settle;
mod stopwatch;
mod store;
mod stream_groups;
mod streams;
mod summary;
mod throttle;
mod timers;
mod topology;
mod triage;
mod vet;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use self::advice::{Culprit, Notes};
use self::cold::ColdCache;
pub use self::cold::{Load, Loaded, Source, Ticket};
use self::consume::{Consumer, ConsumerKey};
pub use self::dead_letter::Parked;
use self::intake::Intake;
pub use self::intake::Room;
use self::journal::Journal;
use self::metering::Metering;
use self::outbox::Outbox;
use self::queue::QueueState;
use self::session::{Origin, Session};
pub use self::topology::is_standard_exchange;
use crate::access::Rights;
use crate::ids::NameMap;
use crate::ledger::{Answers, Record};
use crate::protocol::shutdown;
use crate::routing::Router;
use crate::{
    Actor, Batch, BatchNo, Event, IdMap, Ledger, Millis, Name, NodeId, QueueId, SessionId,
};

pub struct Dispatcher {
    now: Millis,
    started_at: Millis,
    /// How far `now` is ahead of the wall clock, by which clients name times.
    ahead_of_wall: i64,
    journal: Journal,
    outbox: Outbox,
    intake: Intake,
    cold: ColdCache,
    routers: NameMap<Name, Router>,
    queues: IdMap<QueueId, QueueState>,
    sessions: IdMap<SessionId, Session>,
    consumers: IdMap<ConsumerKey, Consumer>,
    /// Each stream, with the queue of each of its consumer groups.
    stream_groups: BTreeSet<(QueueId, QueueId)>,
    /// Queues that may have something to do.
    runnable: VecDeque<QueueId>,
    /// What the queue whose turn it is has done in it.
    effort: u32,
    timers: BTreeSet<(Millis, QueueId)>,
    lease_timers: BTreeSet<(Millis, Origin)>,
    /// How many messages' timers have been set since they were last reviewed, and in which queues.
    scheduled: (u32, BTreeSet<QueueId>),
    /// The last batch that changed what exists. Any reply may reveal that, so all wait for it.
    topology_batch: BatchNo,
    /// The last batch that holds a transaction.
    transaction_batch: BatchNo,
    /// The last batch that names a new reader of a queue.
    reader_batch: BatchNo,
    /// To the commands in hand.
    answers: Answers,
    /// Nodes whose sessions have yet to be resumed, with the queues that wait for each.
    absent: BTreeMap<NodeId, Vec<QueueId>>,
    /// Counts consumers' turns, so that whoever has waited longest can go first.
    turn: u64,
    parked: Vec<Parked>,
    /// Compiled, by whose they are and in which vhost.
    rights: BTreeMap<(Actor, Name), Arc<Rights>>,
    metering: Metering,
    /// Every queue that has an alert, or could come to have one with no change, is among these.
    troubled: BTreeSet<QueueId>,
    /// Queues that have an unknown argument, and who declared each.
    misdeclared: BTreeMap<QueueId, Option<Culprit>>,
    notes: Notes,
    stopping: bool,
}

impl Dispatcher {
    /// Takes over a ledger whose batches are all committed. In a cluster the last leader's sessions
    /// may yet be resumed. On a lone node they are over, and what was not durable is deleted.
    pub fn new(ledger: Ledger, now: Millis, is_clustered: bool) -> Self {
        let was_clustered = ledger.is_clustered;
        let mut dispatcher = Self {
            now: now.max(ledger.time),
            started_at: now.max(ledger.time),
            ahead_of_wall: 0,
            outbox: Outbox::new(ledger.batch),
            journal: Journal::new(ledger),
            intake: Intake::default(),
            cold: ColdCache::default(),
            routers: NameMap::default(),
            queues: IdMap::default(),
            sessions: IdMap::default(),
            consumers: IdMap::default(),
            stream_groups: BTreeSet::new(),
            runnable: VecDeque::new(),
            effort: 0,
            timers: BTreeSet::new(),
            lease_timers: BTreeSet::new(),
            scheduled: Default::default(),
            topology_batch: 0,
            transaction_batch: 0,
            reader_batch: 0,
            answers: Answers::default(),
            absent: BTreeMap::new(),
            turn: 0,
            parked: Vec::new(),
            rights: BTreeMap::new(),
            metering: Metering::default(),
            troubled: BTreeSet::new(),
            misdeclared: BTreeMap::new(),
            notes: Notes::default(),
            stopping: false,
        };
        dispatcher.restore_topology();
        dispatcher.restore_sessions();
        if !(was_clustered && is_clustered) {
            dispatcher.nodes().into_iter().for_each(|node| dispatcher.give_up_on(node));
            dispatcher.remove_transient();
        }
        if was_clustered != is_clustered {
            dispatcher.journal.log(Record::SetClustered(is_clustered));
        }
        dispatcher
    }

    fn is_clustered(&self) -> bool {
        self.ledger().is_clustered
    }

    /// Includes the records of batches that are not yet committed.
    pub fn ledger(&self) -> &Ledger {
        &self.journal.ledger
    }

    pub fn advance_time(&mut self, now: Millis) {
        self.now = self.now.max(now);
        self.start_round_if_due();
        while self.timers.first().is_some_and(|(due, _)| *due <= self.now) {
            let (_, id) = self.timers.pop_first().expect("just seen");
            self.on_timer(id);
        }
        while self.lease_timers.first().is_some_and(|(due, _)| *due <= self.now) {
            let (_, origin) = self.lease_timers.pop_first().expect("just seen");
            self.take_back_overdue(origin);
        }
    }

    /// Its own time never steps, and the wall clock may.
    pub fn set_wall_clock(&mut self, wall: Millis) {
        let ahead = self.now as i64 - wall as i64;
        // Less is rounding, which would shuffle messages that name the same time.
        if ahead.abs_diff(self.ahead_of_wall) > 1 {
            self.ahead_of_wall = ahead;
        }
    }

    /// When [`Self::advance_time`] next has something to do.
    pub fn next_timer(&self) -> Option<Millis> {
        let firsts = [self.timers.first().map(|it| it.0), self.lease_timers.first().map(|it| it.0)];
        firsts.into_iter().flatten().min()
    }

    /// Gives each queue that has work one bounded turn.
    pub fn run(&mut self) {
        for _ in 0..self.runnable.len() {
            let id = self.runnable.pop_front().expect("counted");
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.runnable = false;
                self.give_turn(id);
                self.journal.seal_if_full(self.now);
            }
        }
        self.let_waiters_in();
        self.review_timers();
        if self.metering.is_in_a_round() {
            self.go_on_with_round();
        }
    }

    pub fn is_runnable(&self) -> bool {
        !self.runnable.is_empty()
            || !self.intake.open_gates.is_empty()
            || self.metering.is_in_a_round()
    }

    /// Whether there are records that are in no batch yet.
    pub fn has_unsealed(&self) -> bool {
        !self.journal.is_empty()
    }

    /// Whether anybody waits for those records. If not, they may as well wait for company.
    pub fn unsealed_is_urgent(&self) -> bool {
        self.journal.has_promise() || self.outbox.waits_for(self.journal.open())
    }

    pub fn seal(&mut self) {
        self.journal.seal(self.now);
    }

    /// The next batch to put in the log. A full one is sealed without being asked.
    pub fn next_batch(&mut self) -> Option<Batch> {
        self.journal.next_sealed()
    }

    /// How many batches are sealed and not yet committed.
    pub fn uncommitted(&self) -> u64 {
        self.ledger().batch - self.outbox.committed()
    }

    /// Every batch up to `number` is committed, and on disk if it carried a promise.
    pub fn commit(&mut self, number: BatchNo) {
        self.journal.commit(number);
        self.outbox.commit(number);
    }

    /// The events that may now be sent, each session's in order.
    pub fn events(&mut self) -> impl Iterator<Item = (SessionId, Event)> {
        self.outbox.drain()
    }

    /// Queues that have started to hold parked messages, for somebody to be told.
    pub fn newly_parked(&mut self) -> impl Iterator<Item = Parked> {
        self.parked.drain(..)
    }

    /// Gives back the memory of every message that can be read from the disk again.
    pub fn drop_caches(&mut self) {
        self.journal.evict_beyond(0);
        self.cold.clear();
    }

    /// Seals what is open and copies the ledger, for the store to make a checkpoint of.
    pub fn snapshot(&mut self) -> Ledger {
        self.seal();
        self.journal.ledger.snapshot()
    }

    /// Takes over the index of a snapshot that the store has made a checkpoint of.
    pub fn adopt(&mut self, checkpoint: &Ledger) {
        self.journal.adopt(checkpoint);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// Delivers nothing more, and logs exactly what has been delivered.
    /// On a lone node this ends every session, which is nobody's failure and deletes no durable queue.
    pub fn stop(&mut self) {
        self.stopping = true;
        if !self.is_clustered() {
            for id in self.sessions.keys().copied().collect::<Vec<_>>() {
                self.send_in_order(id, 0, Event::Closed(shutdown()));
                self.disconnect(id);
            }
        }
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            self.release_marks(id);
        }
    }
}
