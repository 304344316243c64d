//! Where a lane's messages lie. Unlike the rest of the ledger this differs between nodes, as each
//! takes its own checkpoints.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Address, Millis, Seq};

/// A stored run of messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub first: Seq,
    pub count: u32,
    pub body_bytes: u32,
    /// An address in the log, or an offset in the file or buffer that the extent is listed with.
    pub at: Address,
    pub len: u32,
    pub checksum: u32,
    /// When the messages entered the queue or, if they were delayed, when they are due.
    pub time: Millis,
    pub ttl: Option<Millis>,
}

impl Extent {
    pub fn seqs(&self) -> Range<Seq> {
        self.first..self.first + u64::from(self.count)
    }

    pub fn end(&self) -> Address {
        self.at + u64::from(self.len)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FileId {
    /// A piece of the log.
    Segment(u64),
    /// Written by a checkpoint: index pages, and messages that were moved out of other files.
    Pack(u64),
}

/// A stored list of extents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub file: FileId,
    pub offset: u64,
    pub len: u32,
    pub checksum: u32,
}

/// Some hundreds of a lane's extents that lie in one file, known in memory only by this summary.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub seqs: Range<Seq>,
    pub file: FileId,
    pub page: Page,
    /// That of its first extent.
    pub time: Millis,
    /// Totals over its extents, with the messages that have been removed since.
    pub messages: u32,
    pub len: u64,
    pub extents: u32,
    /// How many separate reads it takes to get them all.
    pub stretches: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LaneIndex {
    /// In order. They cover every message that was live at the last checkpoint.
    pub spans: Vec<Span>,
    /// In order: every live extent since the last checkpoint, and older ones still cached.
    #[serde(skip)]
    pub recent: VecDeque<Extent>,
}

impl LaneIndex {
    /// The recent extents that no span covers.
    pub fn unindexed(&self) -> impl Iterator<Item = &Extent> {
        self.recent_from(self.indexed_below())
    }

    pub fn indexed_below(&self) -> Seq {
        self.spans.last().map_or(0, |span| span.seqs.end)
    }

    pub(crate) fn recent_from(&self, seq: Seq) -> impl Iterator<Item = &Extent> {
        let at_front = self.recent.front().is_some_and(|extent| seq < extent.seqs().end);
        let skip = if at_front {
            0
        } else {
            self.recent.partition_point(|extent| extent.seqs().end <= seq)
        };
        self.recent.range(skip..)
    }

    pub(crate) fn recent_at(&self, seq: Seq) -> Option<&Extent> {
        self.recent_from(seq).next().filter(|extent| extent.first <= seq)
    }

    pub(crate) fn span_at(&self, seq: Seq) -> Option<&Span> {
        let skip = self.spans.partition_point(|span| span.seqs.end <= seq);
        self.spans.get(skip).filter(|span| span.seqs.start <= seq)
    }

    /// Returns how many extents went.
    pub(super) fn forget_recent_below(&mut self, seq: Seq) -> usize {
        let before = self.recent.len();
        while self.recent.pop_front_if(|extent| extent.seqs().end <= seq).is_some() {}
        before - self.recent.len()
    }

    pub(super) fn stored_len(&self) -> u64 {
        let recent = self.unindexed().map(|extent| u64::from(extent.len));
        self.spans.iter().map(|span| span.len).chain(recent).sum()
    }
}
