//! What is in memory of the log: where each entry lies, and the newest entries themselves.

use std::collections::VecDeque;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::{Mutex, MutexGuard};
use warren_store::Placed;

use super::Types;
use crate::cluster::Identity;

#[derive(Default)]
pub(crate) struct Table {
    pub(super) identity: Identity,
    pub(super) vote: Option<VoteOf<Types>>,
    pub(super) purged: Option<LogIdOf<Types>>,
    pub(super) slots: VecDeque<Slot>,
    /// The first index that the leader says some node still needs.
    pub(super) needed_from: u64,
    /// How long the log's syncs have taken, in microseconds.
    pub(super) syncs: warren_core::Histogram,
    /// Applied entries that are still in memory: the index and length of each, and their sum.
    cached: VecDeque<(u64, u64)>,
    cached_len: u64,
}

/// At least one of `placed` and `entry` is there.
#[derive(Clone)]
pub(super) struct Slot {
    pub log_id: LogIdOf<Types>,
    pub placed: Option<Placed>,
    pub entry: Option<Box<EntryOf<Types>>>,
}

/// About the bytes that an entry takes, in memory or on its way.
pub(super) fn len_of(entry: &EntryOf<Types>) -> u64 {
    size_of::<EntryOf<Types>>() as u64
        + match &entry.payload {
            EntryPayload::Normal(proposal) => proposal.0.data_len + proposal.0.records.len() as u64,
            _ => 0,
        }
}

impl Slot {
    pub fn len(&self) -> u64 {
        self.entry.as_deref().map(len_of).or(self.placed.map(|placed| placed.len)).unwrap_or(0)
    }
}

impl Table {
    /// Where the slot of this index is, or would be, or else the nearest end.
    pub(super) fn place_of(&self, index: u64) -> usize {
        let first = self.slots.front().map_or(0, |slot| slot.log_id.index);
        index.saturating_sub(first).min(self.slots.len() as u64) as usize
    }

    pub(super) fn slot_mut(&mut self, index: u64) -> Option<&mut Slot> {
        let at = self.place_of(index);
        self.slots.get_mut(at).filter(|slot| slot.log_id.index == index)
    }

    pub(super) fn last_log_id(&self) -> Option<LogIdOf<Types>> {
        self.slots.back().map(|slot| slot.log_id).or(self.purged)
    }

    pub(super) fn first_segment(&self) -> u64 {
        let first = self.slots.front().and_then(|slot| slot.placed);
        first.map_or(u64::MAX, |placed| placed.start.segment)
    }

    /// The first index in the newest `count` segments.
    pub(super) fn first_in_last_segments(&self, count: u64) -> u64 {
        let segment = |slot: &Slot| slot.placed.map(|placed| placed.start.segment);
        let last = self.slots.iter().rev().find_map(segment).unwrap_or(0);
        let older =
            self.slots.partition_point(|slot| segment(slot).is_some_and(|at| at + count <= last));
        self.slots.get(older).map_or(u64::MAX, |slot| slot.log_id.index)
    }

    /// Notes that a written entry has been applied, and lets go of such entries beyond `budget` bytes.
    pub(super) fn cache(&mut self, index: u64, len: u64, budget: u64) {
        self.cached.push_back((index, len));
        self.cached_len += len;
        while let Some((index, len)) = self.cached.pop_front_if(|_| self.cached_len > budget) {
            self.cached_len -= len;
            if let Some(slot) = self.slot_mut(index) {
                slot.entry = None;
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct SharedTable(Arc<Mutex<Table>>);

impl SharedTable {
    pub fn new(table: Table) -> Self {
        Self(Arc::new(table.into()))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock()
    }

    pub fn identity(&self) -> Identity {
        self.lock().identity
    }
}
