//! What a lane keeps of the messages that have been [pulled](crate::Pull).

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use crate::{Millis, Seq};

/// The latest receive of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hiding {
    pub first_received_at: Millis,
    pub since: Millis,
    pub until: Millis,
    pub failures: u32,
    pub body_len: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pulled {
    pub hidden: RangeMap<Seq, Hiding>,
    pub hidden_count: u64,
    /// Those whose time has run out. Their handles still delete them, until they are delivered again.
    pub returned: RangeMap<Seq, Hiding>,
}

impl Pulled {
    pub fn hidden_within(&self, seqs: Range<Seq>) -> impl Iterator<Item = (Range<Seq>, Hiding)> {
        let overlapping = self.hidden.overlapping(seqs.clone());
        overlapping
            .map(move |(run, hiding)| (run.start.max(seqs.start)..run.end.min(seqs.end), *hiding))
    }

    pub(super) fn hide(&mut self, seqs: Range<Seq>, hiding: Hiding) {
        self.remove(seqs.clone());
        self.hidden_count += seqs.end - seqs.start;
        self.hidden.insert(seqs, hiding);
    }

    pub(super) fn reveal(&mut self, seqs: Range<Seq>) {
        for (run, hiding) in Vec::from_iter(self.hidden_within(seqs)) {
            self.remove(run.clone());
            self.returned.insert(run, hiding);
        }
    }

    pub(super) fn remove(&mut self, seqs: Range<Seq>) {
        if seqs.is_empty() {
            return;
        }
        let count: u64 = self.hidden_within(seqs.clone()).map(|(run, _)| run.end - run.start).sum();
        if count > 0 {
            self.hidden_count -= count;
            self.hidden.remove(seqs.clone());
        }
        if !self.returned.is_empty() {
            self.returned.remove(seqs);
        }
    }
}

impl Hiding {
    pub fn bytes_of(&self, seqs: &Range<Seq>) -> u64 {
        u64::from(self.body_len) * (seqs.end - seqs.start)
    }
}
