//! The ledger at one moment, and a walk over its live messages.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

use warren_core::{Extent, FileId, LaneId, Ledger};

use crate::files::name_of;
use crate::manifest::indexed_files;
use crate::placements::Placements;
use crate::read::{decode_page, for_each_live_run};
use crate::{ArchiveError, Store};

/// The files of its messages are not deleted while it lives.
pub struct View {
    pub ledger: Ledger,
    placements: Placements,
    pub(crate) files: Arc<BTreeSet<FileId>>,
}

impl View {
    pub(crate) fn new(ledger: Ledger, placements: Placements) -> Self {
        let files =
            Arc::new(indexed_files(&ledger).into_iter().chain(placements.segments()).collect());
        Self { ledger, placements, files }
    }
}

impl Store {
    /// Writes bytes that are the same on every node that has the same state, however it is stored.
    pub fn write_canonical(&self, view: &View, out: &mut impl Write) -> Result<(), ArchiveError> {
        view.ledger.write_canonical(out)?;
        self.for_each_run(view, |_, _, data| Ok(out.write_all(data)?))
    }

    /// Reads and checks every live message, in the order of the lanes' ids.
    pub(crate) fn for_each_run(
        &self,
        view: &View,
        mut each: impl FnMut(LaneId, Extent, &[u8]) -> Result<(), ArchiveError>,
    ) -> Result<(), ArchiveError> {
        let mut lanes = Vec::from_iter(view.ledger.lanes());
        lanes.sort_unstable_by_key(|(id, _)| *id);
        for (id, lane) in lanes {
            let spans = lane.index.spans.iter();
            let live_spans = spans.filter(|span| lane.live().count_within(span.seqs.clone()) > 0);
            let indexed = live_spans.map(|span| {
                decode_page(&self.files, &span.page).map(|extents| (span.file, extents))
            });
            for group in indexed.chain(view.placements.unindexed(lane).into_iter().map(Ok)) {
                let (file, extents) = group?;
                let file = self.files.open(&name_of(file))?;
                for_each_live_run(&file, extents, lane.live(), |run, data| each(id, run, data))?;
            }
        }
        Ok(())
    }
}
