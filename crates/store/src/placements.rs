//! From an address in the log, which is the same on every node, to a place in this node's files.

use std::collections::VecDeque;

use warren_core::{Address, Batch, Extent, FileId, Lane};

use crate::{Placed, Position};

/// Where the data of each batch since the last checkpoint went.
#[derive(Debug, Clone, Default)]
pub(crate) struct Placements(VecDeque<(Address, Position)>);

impl Placements {
    pub fn push(&mut self, batch: &Batch, placed: Placed) {
        if batch.data_len > 0 {
            self.0.push_back((batch.address, placed.data()));
        }
    }

    pub fn forget_below(&mut self, end: Address) {
        self.0.drain(..self.0.partition_point(|(address, _)| *address < end));
    }

    /// The file of an extent that has an address in the log, and the extent with its offset there.
    pub fn locate(&self, extent: Extent) -> (FileId, Extent) {
        let (address, position) =
            self.0[self.0.partition_point(|(address, _)| *address <= extent.at) - 1];
        (
            FileId::Segment(position.segment),
            Extent { at: position.offset + (extent.at - address), ..extent },
        )
    }

    /// The lane's live extents that no span covers, in order, by file.
    pub fn unindexed(&self, lane: &Lane) -> Vec<(FileId, Vec<Extent>)> {
        let from = lane.index.indexed_below();
        let is_live = |extent: &&Extent| {
            lane.live().count_within(extent.first.max(from)..extent.seqs().end) > 0
        };
        let mut groups = Vec::<(FileId, Vec<Extent>)>::new();
        for (file, extent) in
            lane.index.unindexed().filter(is_live).map(|extent| self.locate(*extent))
        {
            match groups.last_mut() {
                Some((last, extents)) if *last == file => extents.push(extent),
                _ => groups.push((file, vec![extent])),
            }
        }
        groups
    }

    pub fn segments(&self) -> impl Iterator<Item = FileId> {
        self.0.iter().map(|(_, position)| FileId::Segment(position.segment))
    }
}
