//! The dispatcher's place in one lane.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{BatchNo, Lane, Millis, Rank, Seq, SeqSet};

/// Beyond this many runs that have come due, they leave in the order in which they were published.
const MOST_RIPE: usize = 4096;

pub(super) struct Cursor {
    pub rank: Rank,
    pub ready: SeqSet,
    /// No message from here on has been delivered.
    pub seen: Seq,
    /// Those that may have been delivered although no failure is counted.
    pub maybe_seen: SeqSet,
    /// When the message with this number expires, remembered because finding out takes a read.
    pub head_expiry: Option<(Seq, Option<Millis>)>,
    pub head_time: Option<(Seq, Millis)>,
    pub mark: Reservation,
    order: Option<Box<Order>>,
}

/// Ready messages that go before the rest. Some may have left since they were listed.
#[derive(Default)]
struct Order {
    returned: SeqSet,
    /// In the order in which they came due.
    ripe: VecDeque<Range<Seq>>,
    has_overflowed: bool,
}

impl Cursor {
    pub fn empty(rank: Rank) -> Self {
        let (ready, maybe_seen, head_expiry, head_time, order) = Default::default();
        Self {
            rank,
            ready,
            seen: 0,
            maybe_seen,
            head_expiry,
            head_time,
            mark: Reservation::at(0),
            order,
        }
    }

    pub fn of(lane: &Lane) -> Self {
        let (mut ready, mut maybe_seen) = (lane.unclaimed(lane.live.clone()), lane.live.clone());
        ready.subtract(&lane.held);
        lane.pulled
            .iter()
            .flat_map(|it| it.hidden.iter())
            .for_each(|(seqs, _)| _ = ready.remove(seqs.clone()));
        maybe_seen.remove(lane.mark..Seq::MAX);
        maybe_seen.subtract(&lane.unseen);
        // The word that some are unseen has to be taken back before any of them leaves.
        let mark = Reservation::at(if lane.unseen.is_empty() { lane.mark } else { 0 });
        Self { ready, seen: lane.mark.min(lane.next), maybe_seen, mark, ..Self::empty(lane.rank) }
    }

    /// Makes messages ready that have waited for a timer.
    pub fn ripen(&mut self, seqs: Range<Seq>) {
        if self.ready.is_empty() {
            self.order = None;
        }
        let is_delayed = matches!(self.rank, Rank::Delayed(_));
        let order = self.order.get_or_insert_with(|| {
            // Those came due earlier, as before a restart.
            let ripe = self.ready.runs().take(if is_delayed { MOST_RIPE } else { 0 }).collect();
            Order { ripe, ..Order::default() }.into()
        });
        // The rest of an ordinary lane is newer, and is in no danger of being passed for ever.
        let is_full = order.ripe.len() >= MOST_RIPE;
        order.has_overflowed |= is_full && is_delayed;
        match order.ripe.back_mut() {
            _ if is_full || order.has_overflowed => {}
            Some(last) if last.end == seqs.start => last.end = seqs.end,
            _ => order.ripe.push_back(seqs.clone()),
        }
        self.ready.insert(seqs);
    }

    /// Puts returned messages back in their old places.
    pub fn put_back(&mut self, seqs: Range<Seq>) {
        if let Some(order) = &mut self.order {
            order.returned.insert(seqs.clone());
        }
        self.ready.insert(seqs);
    }

    /// The next message to leave, and a bound on those that may leave with it.
    pub fn next(&mut self) -> Option<Range<Seq>> {
        while let Some(order) = &mut self.order {
            let listed = match (order.returned.first(), order.ripe.front()) {
                (Some(first), _) => first..first + 1,
                (None, Some(ripe)) => ripe.clone(),
                (None, None) if order.has_overflowed => break,
                (None, None) => {
                    self.order = None;
                    break;
                }
            };
            match self.ready.first_from(listed.start).filter(|first| *first < listed.end) {
                Some(first) => return Some(first..listed.end),
                None if order.returned.remove(listed) > 0 => {}
                None => drop(order.ripe.pop_front()),
            }
        }
        Some(self.ready.first()?..Seq::MAX)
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
