//! What the dispatcher knows of a queue beyond the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::consume::ConsumerKey;
use super::session::Origin;
use crate::arguments::Settings;
use crate::{BatchNo, Millis, Queue, Rank, Seq, SeqSet, SessionId};

pub(super) struct QueueState {
    pub settings: Settings,
    pub owner: Option<SessionId>,
    /// How many nodes have yet to say which of its messages they hold. It is not served until then.
    pub absent_readers: u32,
    /// One for each priority in use, the highest first.
    pub cursors: Vec<Cursor>,
    /// How many messages could be delivered now, over all lanes.
    pub ready: u64,
    /// Returned messages that back off: when they are due, their lane and first number, and their end.
    pub waiting: BTreeMap<(Millis, Rank, Seq), Seq>,
    /// No consumer is served before this time.
    pub paused_until: Millis,
    pub leased_bytes: u64,
    pub has_condemned: bool,
    pub is_deleted: bool,
    /// In the order in which they came.
    pub consumers: Vec<ConsumerKey>,
    /// The consumers that may have credit, next to be served first.
    pub rotation: BTreeSet<(Reverse<i64>, u64, ConsumerKey)>,
    pub has_exclusive_consumer: bool,
    /// Of a single-active-consumer queue: who is served, and who takes over once that one is idle.
    pub active: Option<ConsumerKey>,
    pub successor: Option<ConsumerKey>,
    pub getters: VecDeque<Getter>,
    pub last_used: Millis,
    pub timer: Option<Millis>,
    pub runnable: bool,
    /// Whether it waits for room to move dead letters.
    pub starved: bool,
}

pub(super) struct Getter {
    pub origin: Origin,
    pub no_ack: bool,
}

/// The dispatcher's place in one lane.
pub(super) struct Cursor {
    pub priority: u8,
    pub ready: SeqSet,
    /// Messages below it have been delivered, or may have been before a crash.
    pub seen: Seq,
    /// When the message with this number expires, remembered because finding out takes a read.
    pub head_expiry: Option<(Seq, Option<Millis>)>,
    pub mark: Reservation,
}

impl QueueState {
    pub fn new(settings: Settings, stored: &Queue, now: Millis) -> Self {
        let mut cursors = Vec::with_capacity(stored.lanes.len());
        for lane in &stored.lanes {
            let Rank::Priority(priority) = lane.rank else { continue };
            let mut ready = lane.live.clone();
            for (seqs, _) in lane.condemned.iter() {
                ready.remove(seqs.clone());
            }
            let (seen, mark) = (lane.mark.min(lane.next), Reservation::at(lane.mark));
            cursors.push(Cursor { priority, ready, seen, head_expiry: None, mark });
        }
        cursors.sort_unstable_by_key(|cursor| Reverse(cursor.priority));
        Self {
            settings,
            owner: stored.owner,
            absent_readers: 0,
            ready: cursors.iter().map(|cursor| cursor.ready.len()).sum(),
            cursors,
            waiting: BTreeMap::new(),
            paused_until: 0,
            leased_bytes: 0,
            has_condemned: stored.has_condemned(),
            is_deleted: stored.is_deleted,
            consumers: Vec::new(),
            rotation: BTreeSet::new(),
            has_exclusive_consumer: false,
            active: None,
            successor: None,
            getters: VecDeque::new(),
            last_used: now,
            timer: None,
            runnable: false,
            starved: false,
        }
    }

    pub fn cursor(&mut self, rank: Rank) -> &mut Cursor {
        let Rank::Priority(priority) = rank else {
            unreachable!("parked messages are never ready")
        };
        let at = self.cursors.partition_point(|cursor| cursor.priority > priority);
        if self.cursors.get(at).is_none_or(|cursor| cursor.priority != priority) {
            let mark = Reservation::at(0);
            self.cursors.reserve_exact(1);
            self.cursors.insert(
                at,
                Cursor { priority, ready: SeqSet::default(), seen: 0, head_expiry: None, mark },
            );
        }
        &mut self.cursors[at]
    }

    /// When `x-expires` deletes the queue, unless it is used before.
    pub fn unused_at(&self) -> Option<Millis> {
        let is_unused = self.consumers.is_empty() && self.absent_readers == 0 && !self.is_deleted;
        let expires = self.settings.expires.filter(|_| is_unused)?;
        Some(self.last_used.saturating_add(expires).saturating_add(1))
    }

    /// The lane whose first ready message is next to leave.
    pub fn head_rank(&self) -> Option<Rank> {
        self.cursors
            .iter()
            .find(|cursor| !cursor.ready.is_empty())
            .map(|cursor| Rank::Priority(cursor.priority))
    }
}

/// How far the log allows a lane to be delivered.
///
/// After a crash, every message below the lane's mark is flagged as redelivered. So a message may
/// leave only once a mark beyond it is on disk. The mark is moved a window ahead, before it is
/// needed, and the window follows the rate of delivery to keep those syncs few.
pub(super) struct Reservation {
    /// The last two marks, each with the batch that logs it.
    older: (Seq, BatchNo),
    newer: (Seq, BatchNo),
    window: u64,
    moved_at: Millis,
}

impl Reservation {
    const LEAST_WINDOW: u64 = 16;
    const MOST_WINDOW: u64 = 1 << 18;
    /// A window that lasts less than this is too small, and one that lasts ten times it, too large.
    const GOOD_LIFE: Millis = 100;

    pub fn at(mark: Seq) -> Self {
        Self { older: (mark, 0), newer: (mark, 0), window: Self::LEAST_WINDOW, moved_at: 0 }
    }

    pub fn mark(&self) -> Seq {
        self.newer.0
    }

    /// Makes ready to deliver everything below `end`. Returns a mark if one must go in batch `open`.
    pub fn extend(&mut self, end: Seq, open: BatchNo, now: Millis) -> Option<Seq> {
        if end + self.window / 2 <= self.mark() {
            return None;
        }
        let grown =
            if now < self.moved_at + Self::GOOD_LIFE { self.window * 2 } else { self.window / 2 };
        self.window = grown.clamp(Self::LEAST_WINDOW, Self::MOST_WINDOW);
        self.moved_at = now;
        self.older = self.newer;
        self.newer = ((end + self.window).max(self.mark()), open);
        Some(self.mark())
    }

    /// The batch to wait for before delivering everything below `end`.
    pub fn batch_for(&self, end: Seq) -> BatchNo {
        if end <= self.older.0 { self.older.1 } else { self.newer.1 }
    }

    /// When a window that was grown for a burst should be given up, if it has not been used up.
    pub fn stale_at(&self) -> Option<Millis> {
        (self.window > Self::LEAST_WINDOW).then_some(self.moved_at + 10 * Self::GOOD_LIFE)
    }

    /// Pulls the mark back to what has really been delivered. Returns whether it moved.
    pub fn release(&mut self, seen: Seq) -> bool {
        let moved = seen < self.mark();
        self.window = Self::LEAST_WINDOW;
        self.older.0 = self.older.0.min(seen);
        self.newer.0 = self.newer.0.min(seen);
        moved
    }
}
