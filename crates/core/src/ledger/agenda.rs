//! A queue's timers, in memory that does not grow with their number.
//!
//! New timers are kept in order here. When there are many, the dispatcher writes them, sorted, to
//! the queue's [`Rank::Timers`] lane as one *pile*, of which only the next due time stays in memory.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Millis, Rank, Seq};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub due: Millis,
    pub action: Action,
    pub rank: Rank,
    pub first: Seq,
    pub count: u32,
    pub body_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Action {
    /// The messages are held until then.
    Release,
    /// By their own time to live.
    Expire,
    /// By their queue's, which was this long when the timer was set. A policy may have changed it.
    Outlive(Millis),
}

impl Timer {
    pub fn seqs(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }
}

/// The timers that are left of a pile, by their numbers in the lane, and when the first is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pile {
    pub due: Millis,
    pub first: Seq,
    pub end: Seq,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agenda {
    pub fresh: BTreeSet<Timer>,
    pub piles: BTreeSet<Pile>,
    /// Of the bodies of held messages.
    pub held_bytes: u64,
}

impl Agenda {
    pub fn next_due(&self) -> Option<Millis> {
        let firsts = [self.fresh.first().map(|it| it.due), self.piles.first().map(|it| it.due)];
        firsts.into_iter().flatten().min()
    }
}
