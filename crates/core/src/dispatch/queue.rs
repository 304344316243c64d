//! What the dispatcher knows of a queue beyond the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::browse::Browser;
use super::consume::ConsumerKey;
use super::cursor::Cursor;
use super::groups::Groups;
use super::inquest::Inquest;
use super::keys::Keys;
use super::metering::QueueMeter;
use super::pull::Pulling;
use super::session::Origin;
use super::throttle::Throttle;
use crate::arguments::Settings;
use crate::{Applied, BatchNo, Millis, Queue, QueueId, Rank, SessionId};

pub(super) struct QueueState {
    pub settings: Settings,
    pub policies: Applied,
    /// `None` until it has had a message, or been asked for one.
    pub meter: Option<Box<QueueMeter>>,
    pub owner: Option<SessionId>,
    /// How many nodes have yet to say which of its messages they hold. It is not served until then.
    pub absent_readers: u32,
    /// One for each lane that is delivered, the first to be served first.
    pub cursors: Vec<Cursor>,
    /// How many messages could be delivered now, over all lanes.
    pub ready: u64,
    /// The last batch that made messages ready which the log had as something else.
    pub ready_batch: BatchNo,
    pub leased_bytes: u64,
    /// Each of these may be set when there is nothing to do, and spares a look at the ledger when not.
    pub has_condemned: bool,
    pub has_timers: bool,
    pub has_redrive: bool,
    pub is_deleted: bool,
    pub is_paused: bool,
    /// In the order in which they came.
    pub consumers: Vec<ConsumerKey>,
    /// The consumers that may have credit, next to be served first.
    pub rotation: BTreeSet<(Reverse<i64>, u64, ConsumerKey)>,
    pub has_exclusive_consumer: bool,
    /// Of a single-active-consumer queue: who is served, and who takes over once that one is idle.
    pub active: Option<ConsumerKey>,
    pub successor: Option<ConsumerKey>,
    pub getters: VecDeque<Getter>,
    pub pulling: Option<Box<Pulling>>,
    /// The stream that it is a consumer group of.
    pub fed_by: Option<QueueId>,
    pub browsers: VecDeque<Browser>,
    pub groups: Option<Box<Groups>>,
    pub keys: Option<Box<Keys>>,
    pub throttle: Option<Box<Throttle>>,
    /// The last to be asked for comes last.
    pub inquests: Vec<Inquest>,
    pub redrive_size: u64,
    pub last_used: Millis,
    /// When something that had to wait in this turn should be tried again.
    pub retry_at: Option<Millis>,
    pub timer: Option<Millis>,
    pub runnable: bool,
    /// Whether it waits for room to move messages.
    pub starved: bool,
}

pub(super) struct Getter {
    pub origin: Origin,
    pub no_ack: bool,
}

impl QueueState {
    pub fn new((settings, policies): (Settings, Applied), stored: &Queue, now: Millis) -> Self {
        let delivered = stored.lanes.iter().filter(|lane| lane.rank.is_delivered());
        let mut cursors = Vec::from_iter(delivered.map(Cursor::of));
        cursors.sort_unstable_by_key(|cursor| cursor.rank.code());
        cursors.shrink_to_fit();
        Self {
            policies,
            meter: (stored.messages() > 0).then(Box::default),
            owner: stored.owner,
            absent_readers: 0,
            ready: cursors.iter().map(|cursor| cursor.ready.len()).sum(),
            ready_batch: 0,
            leased_bytes: stored.hidden().map(|(_, seqs, hiding)| hiding.bytes_of(&seqs)).sum(),
            has_condemned: stored.has_condemned(),
            has_timers: stored.agenda.is_some(),
            has_redrive: stored.lanes.iter().any(|lane| !lane.redriving.is_empty()),
            is_deleted: stored.is_deleted,
            is_paused: stored.is_paused,
            consumers: Vec::new(),
            rotation: BTreeSet::new(),
            has_exclusive_consumer: false,
            active: None,
            successor: None,
            getters: VecDeque::new(),
            pulling: Pulling::of(stored),
            fed_by: stored.feed.as_ref().map(|feed| feed.stream).filter(|_| !stored.is_deleted),
            browsers: VecDeque::new(),
            groups: Groups::of(&settings, stored, &cursors),
            keys: Keys::of(&settings, stored),
            throttle: Throttle::of(&settings, now),
            inquests: Vec::new(),
            redrive_size: stored.lanes.iter().map(|lane| lane.redriving.len()).sum(),
            last_used: now,
            retry_at: None,
            timer: None,
            runnable: false,
            starved: false,
            cursors,
            settings,
        }
    }

    #[inline]
    pub fn cursor(&mut self, rank: Rank) -> &mut Cursor {
        let at = self
            .cursors
            .iter()
            .position(|cursor| cursor.rank == rank)
            .unwrap_or_else(|| self.add_cursor(rank));
        &mut self.cursors[at]
    }

    #[cold]
    fn add_cursor(&mut self, rank: Rank) -> usize {
        debug_assert!(rank.is_delivered());
        let at = self.cursors.partition_point(|cursor| cursor.rank.code() < rank.code());
        self.cursors.reserve_exact(1);
        self.cursors.insert(at, Cursor::empty(rank));
        at
    }

    /// When `x-expires` deletes the queue, unless it is used before.
    pub fn unused_at(&self) -> Option<Millis> {
        let is_unused = self.consumers.is_empty() && self.absent_readers == 0 && !self.is_deleted;
        let is_pulled = || self.pulling.as_ref().is_some_and(|it| it.is_in_use());
        let expires = self.settings.expires.filter(|_| is_unused && !is_pulled())?;
        Some(self.last_used.saturating_add(expires).saturating_add(1))
    }

    /// Whoever asks for a single consumer wants order.
    pub fn is_ordered(&self) -> bool {
        (self.settings.single_active_consumer || self.has_exclusive_consumer)
            && self.groups.is_none()
    }

    pub fn retry_by(&mut self, time: Millis) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }
}
