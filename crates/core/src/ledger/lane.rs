//! Which messages a lane holds, and what has happened to each.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::{Extent, LaneIndex, Pulled, Reason};
use crate::seqs::uniform_start;
use crate::{Millis, Rank, Seq, SeqSet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lane {
    pub(crate) rank: Rank,
    /// The number that the next message will get.
    pub(crate) next: Seq,
    /// Every message that has not been removed, leased or not.
    pub(crate) live: SeqSet,
    /// Those that wait for a timer: they are delayed, or back off.
    pub(crate) held: SeqSet,
    /// Those on their way back to the queues that they died in.
    pub(crate) redriving: SeqSet,
    pub(crate) condemned: RangeMap<Seq, Sentence>,
    pub(crate) failures: RangeMap<Seq, u32>,
    /// For a message whose worker has reported an error, its number in [`Rank::Errors`].
    pub(crate) errors: BTreeMap<Seq, Seq>,
    pub(crate) pulled: Option<Box<Pulled>>,
    /// Messages below it may have been delivered, but for the `unseen`.
    pub(crate) mark: Seq,
    pub(crate) unseen: SeqSet,
    /// No message from here on has a time to live of its own.
    pub(crate) expiring_below: Seq,
    /// No message's own time to live ends later. One that ends earlier needs a timer.
    pub(crate) latest_deadline: Millis,
    /// Where the messages lie on this node.
    pub index: LaneIndex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sentence {
    pub reason: Reason,
    /// Whether the bodies are among the queue's `body_bytes`, as they are until a purge.
    pub is_counted: bool,
}

/// What removing some messages from a lane came to.
#[derive(Default)]
pub(super) struct Removed {
    pub messages: u64,
    pub held: u64,
    pub extents: usize,
    pub errors: Vec<Seq>,
}

impl Lane {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            next: 0,
            live: SeqSet::default(),
            held: SeqSet::default(),
            redriving: SeqSet::default(),
            condemned: RangeMap::new(),
            failures: RangeMap::new(),
            errors: BTreeMap::new(),
            pulled: None,
            mark: 0,
            unseen: SeqSet::default(),
            expiring_below: 0,
            latest_deadline: 0,
            index: LaneIndex::default(),
        }
    }

    pub fn live(&self) -> &SeqSet {
        &self.live
    }

    /// `seqs` less those that are condemned or being redriven, which nothing else may touch.
    pub(crate) fn unclaimed(&self, mut seqs: SeqSet) -> SeqSet {
        self.condemned.iter().for_each(|(run, _)| _ = seqs.remove(run.clone()));
        seqs.subtract(&self.redriving);
        seqs
    }

    /// The same, counted.
    pub(crate) fn count_unclaimed(&self, seqs: &SeqSet) -> u64 {
        match self.condemned.is_empty() && self.redriving.is_empty() {
            true => seqs.len(),
            false => self.unclaimed(seqs.clone()).len(),
        }
    }

    pub(super) fn append(&mut self, extent: Extent) {
        self.next = extent.seqs().end;
        if extent.ttl.is_some() {
            self.expiring_below = self.next;
        }
        let deadline = extent.ttl.map_or(Millis::MAX, |ttl| extent.time.saturating_add(ttl));
        self.latest_deadline = self.latest_deadline.max(deadline);
        self.live.insert(extent.seqs());
        self.index.recent.push_back(extent);
    }

    pub(super) fn remove(&mut self, seqs: Range<Seq>) -> Removed {
        if !self.failures.is_empty() {
            self.failures.remove(seqs.clone());
        }
        if !self.condemned.is_empty() {
            self.condemned.remove(seqs.clone());
        }
        if let Some(pulled) = &mut self.pulled {
            pulled.remove(seqs.clone());
        }
        self.redriving.remove(seqs.clone());
        let errors =
            self.errors.extract_if(seqs.clone(), |_, _| true).map(|(_, error)| error).collect();
        let (held, messages) = (self.held.remove(seqs.clone()), self.live.remove(seqs));
        let first = self.live.first();
        if first.is_none() {
            self.latest_deadline = 0;
        }
        let extents = self.index.forget_recent_below(first.unwrap_or(self.next));
        Removed { messages, held, extents, errors }
    }

    pub(super) fn count_failure(&mut self, seqs: Range<Seq>) {
        let mut rest = seqs;
        while !rest.is_empty() {
            let (alike, failures) = self.failures_at(rest.clone());
            rest.start = alike.end;
            self.failures.insert(alike, failures.saturating_add(1));
        }
    }

    /// The longest start of `seqs` whose messages have all failed equally often, and how often.
    pub(crate) fn failures_at(&self, seqs: Range<Seq>) -> (Range<Seq>, u32) {
        uniform_start(&self.failures, seqs)
    }
}
