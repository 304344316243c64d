//! Takes a checkpoint: moves the index of recent messages to disk, compacts, and publishes a
//! manifest after which the log need not be replayed.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_core::{FileId, Ledger};

use crate::compact::Compaction;
use crate::files::name_of;
use crate::manifest::{Manifest, files_in_use};
use crate::pack::PackWriter;
use crate::placements::Placements;
use crate::{Position, Result, Store, StoreError};

/// A snapshot of the ledger whose batches are all committed and written.
pub struct Checkpoint {
    pub(crate) ledger: Ledger,
    pub(crate) placements: Placements,
    pub(crate) replay_from: Position,
    pub(crate) consensus: Bytes,
}

/// A checkpoint that is on disk.
pub struct Written {
    /// With its new index, for the dispatcher to adopt.
    pub(crate) ledger: Ledger,
    pub(crate) garbage: Vec<FileId>,
    pub(crate) manifest_len: u64,
    /// Whether compaction left work for another checkpoint.
    pub(crate) unfinished: bool,
}

/// What the last checkpoint left.
pub(crate) struct History {
    pub files: BTreeMap<FileId, u64>,
    pub first_segment: u64,
    pub next_pack: u64,
    pub manifest_len: u64,
    /// Packs of attempts that ran out of space after a manifest may have named them.
    pub abandoned: Vec<FileId>,
    /// Whether the last attempt ran out of space.
    pub fell_short: bool,
}

impl History {
    pub fn take_pack_number(&mut self) -> u64 {
        self.next_pack += 1;
        self.next_pack - 1
    }
}

impl Store {
    /// After [`StoreError::Full`] the last checkpoint still stands, and another may be tried.
    pub fn write_checkpoint(&self, checkpoint: Checkpoint) -> Result<Written> {
        let Checkpoint { mut ledger, placements, replay_from, consensus } = checkpoint;
        let history = &mut *self.history.lock();
        // Earlier segments were synced when they were sealed.
        self.files.open(&name_of(FileId::Segment(replay_from.segment)))?.sync()?;

        const INDEX_ENTRY: u64 = 48;
        let extents: usize = ledger.lanes().map(|(_, lane)| lane.index.recent.len()).sum();
        let needed =
            3 * (history.manifest_len + INDEX_ENTRY * extents as u64) + self.layout.segment_len / 4;
        self.spares.free_up(needed)?;
        // Compaction only guesses what it will take, and must not keep dead files from being freed.
        let fell_short = std::mem::replace(&mut history.fell_short, true);
        let spare_space = if fell_short { 0 } else { self.spares.free().saturating_sub(needed) };
        let is_low = self.spares.free() < self.watermark;

        let mut pack = PackWriter::new(&self.files, history.take_pack_number());
        let pack_id = pack.id;
        let mut compaction =
            Compaction::new(&self.files, self.layout.segment_len, spare_space, extents as u64);
        compaction.choose_victims(&ledger, &history.files, replay_from.segment, is_low);
        let packed = ledger
            .lanes_mut()
            .try_for_each(|lane| {
                // Recent messages stay where the log put them. Only their index is written.
                let recent = placements.unindexed(lane);
                lane.index.recent = Default::default();
                compaction.compact(lane, &mut pack)?;
                for (file, extents) in recent {
                    pack.put_spans(file, &extents, &mut lane.index.spans)?;
                }
                lane.index.spans.shrink_to_fit();
                Ok(())
            })
            .and_then(|()| pack.finish());
        if let Err(error @ StoreError::Full { .. }) = packed {
            return self.files.remove(&name_of(pack_id)).and(Err(error));
        }
        history.abandoned.extend(packed?.map(|_| pack_id));

        let files = files_in_use(&self.files, &ledger, &history.files, replay_from.segment)?;
        let next_pack = history.next_pack;
        let manifest =
            Manifest { layout: self.layout, replay_from, next_pack, files, consensus, ledger };
        history.manifest_len = manifest.publish(&self.files)?;

        history.fell_short = false;

        let passed = (history.first_segment..replay_from.segment).map(FileId::Segment);
        let mut garbage: Vec<_> = history
            .files
            .keys()
            .copied()
            .chain(history.abandoned.drain(..))
            .chain(passed)
            .collect();
        garbage.retain(|id| !is_needed(*id, &manifest));
        garbage.sort_unstable();
        garbage.dedup();
        (history.files, history.first_segment) = (manifest.files, replay_from.segment);
        let unfinished =
            compaction.is_unfinished(&manifest.ledger, &history.files, replay_from.segment, is_low);
        Ok(Written {
            ledger: manifest.ledger,
            garbage,
            manifest_len: history.manifest_len,
            unfinished,
        })
    }
}

pub(crate) fn is_needed(id: FileId, manifest: &Manifest) -> bool {
    manifest.files.contains_key(&id)
        || matches!(id, FileId::Segment(number) if number >= manifest.replay_from.segment)
}
