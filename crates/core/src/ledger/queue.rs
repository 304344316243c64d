//! A queue's lanes, and what is kept about them together.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::lane::Removed;
use super::{Agenda, Drops, Extent, Hiding, Lane, QueueSpec, Sentence};
use crate::seqs::share_of;
use crate::stream::Filter;
use crate::{Actor, Name, NodeId, Place, QueueId, Rank, Seq, SeqSet, SessionId};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
    pub(crate) is_paused: bool,
    /// Of all its messages but the parked.
    pub(crate) body_bytes: u64,
    /// In the order of first use. A lane is never removed, so its numbers are never reused.
    pub(crate) lanes: Vec<Lane>,
    pub(crate) agenda: Option<Box<Agenda>>,
    /// Messages a second.
    pub(crate) redrive_rate: Option<u32>,
    /// How many the latest redrive has left in place.
    pub(crate) not_redriven: u64,
    /// Where they go, if not back.
    pub(crate) redrive_to: Option<Name>,
    /// Who has asked for the redrives under way. A message goes only where all of them may send it.
    pub(crate) redrivers: Vec<Actor>,
    /// The queue whose dead letter was the first to come here since this one was last empty.
    pub(crate) dead_letters_from: Option<QueueId>,
    pub(crate) drops: Drops,
    /// Of a stream's consumer group.
    pub(crate) feed: Option<Box<Feed>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub stream: QueueId,
    /// Of the first message that has yet to be copied.
    pub place: Place,
    pub filter: Filter,
}

impl Queue {
    pub(super) fn new(vhost: Name, name: Name, spec: QueueSpec) -> Self {
        Self { vhost, name, spec, ..Self::default() }
    }

    /// Whether it outlasts a restart, as far as clients can see.
    pub fn is_durable(&self) -> bool {
        self.spec.durable && !self.is_deleted
    }

    /// In any state, parked too.
    pub fn messages(&self) -> u64 {
        self.lanes
            .iter()
            .filter(|lane| lane.rank.holds_messages())
            .map(|lane| lane.live.len())
            .sum()
    }

    pub(crate) fn has_condemned(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.condemned.is_empty())
    }

    pub(crate) fn hidden(&self) -> impl Iterator<Item = (Rank, Range<Seq>, Hiding)> {
        let lanes = self.lanes.iter().filter_map(|lane| Some((lane.rank, lane.pulled.as_ref()?)));
        lanes.flat_map(|(rank, pulled)| {
            pulled.hidden.iter().map(move |(seqs, hiding)| (rank, seqs.clone(), *hiding))
        })
    }

    pub(crate) fn held_bytes(&self) -> u64 {
        self.agenda.as_ref().map_or(0, |agenda| agenda.held_bytes)
    }

    pub(crate) fn lane(&self, rank: Rank) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.rank == rank)
    }

    pub(super) fn lane_mut(&mut self, rank: Rank) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.rank == rank)
    }

    /// Removes every message but the condemned, and the errors that they may need.
    pub(super) fn delete(&mut self) {
        (self.is_deleted, self.agenda) = (true, None);
        for lane in self.lanes.iter_mut().filter(|lane| lane.rank != Rank::Errors) {
            (lane.live, lane.held, lane.redriving, lane.pulled) = Default::default();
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

    pub(super) fn append(&mut self, rank: Rank, extent: Extent) {
        if rank.is_delivered() {
            self.body_bytes += u64::from(extent.body_bytes);
        }
        let at = self.lanes.iter().position(|lane| lane.rank == rank).unwrap_or_else(|| {
            // Most queues only ever have one.
            self.lanes.reserve_exact(1);
            self.lanes.push(Lane::new(rank));
            self.lanes.len() - 1
        });
        self.lanes[at].append(extent);
    }

    /// Some of `seqs` may have gone already. `body_bytes` is of them all.
    pub(super) fn remove(&mut self, rank: Rank, seqs: Range<Seq>, body_bytes: u64) -> Removed {
        let Some(lane) = self.lane_mut(rank) else { return Removed::default() };
        let mut removed = lane.remove(seqs.clone());
        let is_emptied = lane.live.is_empty();
        for error in std::mem::take(&mut removed.errors) {
            removed.extents += self.remove(Rank::Errors, error..error + 1, 0).extents;
        }
        if rank.is_delivered() {
            self.body_bytes =
                self.body_bytes.saturating_sub(share_of(body_bytes, removed.messages, &seqs));
            if removed.held > 0 {
                self.count_released(share_of(body_bytes, removed.held, &seqs));
            }
            if is_emptied {
                removed.extents += self.tidy_if_empty();
            }
        }
        removed
    }

    /// Sizes are shared out evenly where they are not known, so the sums are put right at zero.
    pub(super) fn count_released(&mut self, body_bytes: u64) {
        let holds_any = self.lanes.iter().any(|lane| !lane.held.is_empty());
        if let Some(agenda) = &mut self.agenda {
            agenda.held_bytes =
                if holds_any { agenda.held_bytes.saturating_sub(body_bytes) } else { 0 };
        }
    }

    /// Returns how many extents that let go of.
    fn tidy_if_empty(&mut self) -> usize {
        if self.lanes.iter().any(|lane| lane.rank.is_delivered() && !lane.live.is_empty()) {
            return 0;
        }
        (self.body_bytes, self.dead_letters_from) = (0, None);
        self.agenda.take().map_or(0, |_| self.remove(Rank::Timers, 0..Seq::MAX, 0).extents)
    }

    pub(super) fn purge(&mut self, chosen: &[(Rank, SeqSet)], body_bytes_left: u64) {
        self.set_body_bytes(body_bytes_left, false);
        for (rank, seqs) in chosen {
            seqs.runs().for_each(|run| _ = self.remove(*rank, run, 0));
        }
    }
}
