//! Warren's data folder: the log, checkpoints and compaction. `docs/storage.md` has the format.
//!
//! Every call blocks and none starts a thread. The caller decides what runs where, which lets a
//! simulation run it all, step by step, on a [`Disk`] that fails.

mod archive;
mod checkpoint;
mod compact;
mod disk;
mod error;
mod files;
mod frame;
mod log;
mod manifest;
mod pack;
mod placements;
mod preamble;
mod read;
mod recover;
mod restore;
mod salvage;
mod scan;
mod set_aside;
mod spares;
mod tail;
mod view;

use std::sync::Arc;

pub use archive::{ArchiveError, Progress, check_archive};
pub use checkpoint::{Checkpoint, Written};
pub use disk::{Disk, DiskFile, Folder, Space};
pub use error::{Result, StoreError};
pub use frame::{Entry, Placed, Position};
pub use log::Log;
pub use preamble::FORMAT_VERSION;
pub use read::Read;
pub use recover::{Options, Recovered, Recovery};
pub use restore::{Unpacked, restore};
pub use salvage::{Loss, Report, verify};
pub use tail::Tail;
pub use view::View;
use warren_core::{Alarm, FileId, Room};

use crate::checkpoint::History;
use crate::files::Files;
use crate::manifest::Layout;
use crate::spares::Spares;

/// What the log's writer, the readers and the checkpoints share.
pub struct Store {
    files: Files,
    layout: Layout,
    spares: Spares,
    history: parking_lot::Mutex<History>,
    /// Publishers wait while less than this is free.
    watermark: u64,
}

impl Store {
    /// How much more may be stored. Its figure for free space is as old as the last [`Self::tidy`].
    pub fn room(&self) -> Room {
        let free = self.spares.free();
        // One segment is kept for acks, so that a full disk can be drained.
        let reserved = self.spares.reserved().saturating_sub(self.layout.segment_len);
        let is_low = free < self.watermark || (reserved == 0 && !self.spares.can_grow());
        // Whatever takes more than the reserve must leave enough to replace the spare that it used.
        let for_moves = free.saturating_sub(2 * self.layout.segment_len);
        Room {
            reserved,
            largest_reserved: self.layout.segment_len / 2,
            for_publishes: for_moves.min(free.saturating_sub(self.watermark)),
            for_moves,
            alarm: is_low.then_some(Alarm::Disk),
        }
    }

    /// Whether the log has used up enough spare segments that [`Self::tidy`] should run.
    pub fn wants_tidying(&self) -> bool {
        self.spares.wants_more()
    }

    /// Recycles or deletes `garbage`, and sets aside space for the log. An idle log needs less.
    pub fn tidy(&self, garbage: &[FileId], idle: bool) -> Result<()> {
        let frugal = idle || self.spares.free() < self.watermark + self.layout.segment_len;
        self.spares.tidy(garbage, frugal)
    }

    /// As of the last [`Self::tidy`].
    pub fn free(&self) -> u64 {
        self.spares.free()
    }

    pub fn watermark(&self) -> u64 {
        self.watermark
    }

    pub fn path(&self) -> &std::path::Path {
        self.files.0.path()
    }

    pub fn segment_len(&self) -> u64 {
        self.layout.segment_len
    }

    fn new(
        files: Files,
        layout: Layout,
        spares: Spares,
        history: History,
        watermark: u64,
    ) -> Arc<Self> {
        Arc::new(Self { files, layout, spares, history: history.into(), watermark })
    }
}
