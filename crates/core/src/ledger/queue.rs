//! Which messages a queue holds, and what has happened to them.

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::{Extent, LaneIndex, QueueSpec, Reason};
use crate::{Name, Rank, Seq, SeqSet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Queue {
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    /// Of all its messages but the parked.
    pub(crate) body_bytes: u64,
    /// In the order of first use. A lane is never removed, so its numbers are never reused.
    pub(crate) lanes: Vec<Lane>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lane {
    pub(crate) rank: Rank,
    /// The number that the next message will get.
    pub(crate) next: Seq,
    /// Every message that has not been removed, leased or not.
    pub(crate) live: SeqSet,
    pub(crate) failures: RangeMap<Seq, u32>,
    pub(crate) condemned: RangeMap<Seq, Reason>,
    /// Messages below it may have been delivered.
    pub(crate) mark: Seq,
    /// No message from here on has a time to live of its own.
    pub(crate) expiring_below: Seq,
    /// Where the messages lie on this node.
    pub index: LaneIndex,
}

impl Queue {
    pub(super) fn new(vhost: Name, name: Name, spec: QueueSpec) -> Self {
        Self { vhost, name, spec, body_bytes: 0, lanes: Vec::new() }
    }

    pub(crate) fn lane(&self, rank: Rank) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.rank == rank)
    }

    pub(super) fn lane_mut(&mut self, rank: Rank) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.rank == rank)
    }

    pub(super) fn append(&mut self, rank: Rank, extent: Extent) {
        if rank != Rank::Parked {
            self.body_bytes += u64::from(extent.body_bytes);
        }
        let at = self.lanes.iter().position(|lane| lane.rank == rank).unwrap_or_else(|| {
            // Most queues only ever have one.
            self.lanes.reserve_exact(1);
            self.lanes.push(Lane::new(rank));
            self.lanes.len() - 1
        });
        let lane = &mut self.lanes[at];
        lane.next = extent.seqs().end;
        if extent.ttl.is_some() {
            lane.expiring_below = lane.next;
        }
        lane.live.insert(extent.seqs());
        lane.index.recent.push_back(extent);
    }

    /// Returns how many extents that let go of.
    pub(super) fn remove(&mut self, rank: Rank, seqs: Range<Seq>, body_bytes: u64) -> usize {
        if rank != Rank::Parked {
            self.body_bytes = self.body_bytes.saturating_sub(body_bytes);
        }
        self.lane_mut(rank).map_or(0, |lane| lane.remove(seqs))
    }

    pub(super) fn purge(&mut self, ready: &[(Rank, SeqSet)], body_bytes_left: u64) {
        self.body_bytes = body_bytes_left;
        for (rank, seqs) in ready {
            let Some(lane) = self.lane_mut(*rank) else { continue };
            let condemned = std::mem::take(&mut lane.condemned).into_iter().map(|(seqs, _)| seqs);
            for run in seqs.runs().chain(condemned) {
                lane.remove(run);
            }
        }
    }
}

impl Lane {
    fn new(rank: Rank) -> Self {
        Self {
            rank,
            next: 0,
            live: SeqSet::default(),
            failures: RangeMap::new(),
            condemned: RangeMap::new(),
            mark: 0,
            expiring_below: 0,
            index: LaneIndex::default(),
        }
    }

    pub fn live(&self) -> &SeqSet {
        &self.live
    }

    fn remove(&mut self, seqs: Range<Seq>) -> usize {
        if !self.failures.is_empty() {
            self.failures.remove(seqs.clone());
        }
        if !self.condemned.is_empty() {
            self.condemned.remove(seqs.clone());
        }
        self.live.remove(seqs);
        self.index.forget_recent_below(self.live.first().unwrap_or(self.next))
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
        if self.failures.is_empty() {
            return (seqs, 0);
        }
        match self.failures.overlapping(&seqs).next() {
            None => (seqs, 0),
            Some((failed, _)) if failed.start > seqs.start => (seqs.start..failed.start, 0),
            Some((failed, &count)) => (seqs.start..failed.end.min(seqs.end), count),
        }
    }
}
