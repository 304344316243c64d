//! Which messages a queue holds, and what has happened to them.

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::{Extent, LaneIndex, QueueSpec, Reason};
use crate::seqs::uniform_start;
use crate::{Name, NodeId, Rank, Seq, SeqSet, SessionId};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Queue {
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    /// Of an exclusive queue.
    pub(crate) owner: Option<SessionId>,
    /// In a cluster, the nodes whose clients have read from it, and whether any did as a consumer.
    pub(crate) readers: Vec<NodeId>,
    pub(crate) was_consumed: bool,
    /// Deleted, and kept out of sight only until its condemned messages have been moved on.
    pub(crate) is_deleted: bool,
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
    pub(crate) condemned: RangeMap<Seq, Sentence>,
    /// Messages below it may have been delivered.
    pub(crate) mark: Seq,
    /// No message from here on has a time to live of its own.
    pub(crate) expiring_below: Seq,
    /// Where the messages lie on this node.
    pub index: LaneIndex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sentence {
    pub reason: Reason,
    /// Whether the bodies are among the queue's `body_bytes`, as they are until a purge.
    pub is_counted: bool,
}

impl Queue {
    /// Whether it outlasts a restart, as far as clients can see.
    pub fn is_durable(&self) -> bool {
        self.spec.durable && !self.is_deleted
    }

    pub(crate) fn has_condemned(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.condemned.is_empty())
    }

    /// Removes every message but the condemned.
    pub(super) fn delete(&mut self) {
        self.is_deleted = true;
        for lane in &mut self.lanes {
            lane.live = SeqSet::default();
            lane.condemned.iter().for_each(|(seqs, _)| lane.live.insert(seqs.clone()));
        }
    }

    pub(super) fn set_body_bytes(&mut self, body_bytes: u64, with_condemned: bool) {
        self.body_bytes = body_bytes;
        for lane in &mut self.lanes {
            let sentences = std::mem::take(&mut lane.condemned).into_iter();
            lane.condemned = sentences
                .map(|(seqs, sentence)| (seqs, Sentence { is_counted: with_condemned, ..sentence }))
                .collect();
        }
    }

    pub(super) fn new(vhost: Name, name: Name, spec: QueueSpec) -> Self {
        Self {
            vhost,
            name,
            spec,
            owner: None,
            readers: Vec::new(),
            was_consumed: false,
            is_deleted: false,
            body_bytes: 0,
            lanes: Vec::new(),
        }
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
        self.set_body_bytes(body_bytes_left, false);
        for (rank, seqs) in ready {
            let Some(lane) = self.lane_mut(*rank) else { continue };
            for run in seqs.runs() {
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
        uniform_start(&self.failures, seqs)
    }
}
