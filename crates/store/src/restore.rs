//! Makes a data folder from a backup.

use std::io::Read;
use std::sync::Arc;

use warren_core::{Extent, IdMap, LaneId, Ledger, Span};

use crate::archive::read_archive;
use crate::files::Files;
use crate::manifest::{Layout, Manifest};
use crate::pack::{EXTENTS_IN_A_PAGE, PackWriter};
use crate::recover::is_ours;
use crate::{ArchiveError, Disk, Options, Progress, Result};

/// Fills an empty folder from a backup. If that fails, the folder is left empty.
pub fn restore(
    disk: Arc<dyn Disk>,
    options: Options,
    input: impl Read,
    on_progress: impl FnMut(Progress),
) -> std::result::Result<(), ArchiveError> {
    let files = Files(disk);
    if files.list()?.keys().any(|name| is_ours(name)) {
        return Err(ArchiveError::FolderInUse);
    }
    let result =
        Restore::new(&files, options).map_err(ArchiveError::Store).and_then(|mut restore| {
            let ledger = read_archive(input, on_progress, |lane, extent, data| {
                restore.put(lane, extent, data)
            })?;
            Ok(restore.finish(ledger)?)
        });
    if result.is_err() {
        files
            .list()?
            .keys()
            .filter(|name| is_ours(name))
            .try_for_each(|name| files.remove(name))?;
    }
    result
}

struct Restore<'a> {
    files: &'a Files,
    layout: Layout,
    pack: PackWriter<'a>,
    pack_number: u64,
    /// Extents of one lane, in the current pack, that are on no page yet.
    unlisted: Option<(LaneId, Vec<Extent>)>,
    spans: IdMap<LaneId, Vec<Span>>,
}

impl<'a> Restore<'a> {
    fn new(files: &'a Files, options: Options) -> Result<Self> {
        let (layout, pack) = (Layout::new(files, options)?, PackWriter::new(files, 1));
        Ok(Self { files, layout, pack, pack_number: 1, unlisted: None, spans: Default::default() })
    }

    fn put(&mut self, lane: LaneId, extent: Extent, data: &[u8]) -> Result<()> {
        if self
            .unlisted
            .as_ref()
            .is_some_and(|(other, extents)| *other != lane || extents.len() >= EXTENTS_IN_A_PAGE)
        {
            self.list()?;
        }
        let at = self.pack.put(data)?;
        self.unlisted.get_or_insert((lane, Vec::new())).1.push(Extent { at, ..extent });
        if at >= self.layout.segment_len { self.next_pack() } else { Ok(()) }
    }

    fn list(&mut self) -> Result<()> {
        let Some((lane, extents)) = self.unlisted.take() else { return Ok(()) };
        self.pack.put_spans(self.pack.id, &extents, self.spans.entry(lane).or_default())
    }

    fn next_pack(&mut self) -> Result<()> {
        self.list()?;
        self.pack_number += 1;
        std::mem::replace(&mut self.pack, PackWriter::new(self.files, self.pack_number))
            .finish()
            .map(drop)
    }

    fn finish(mut self, mut ledger: Ledger) -> Result<()> {
        self.next_pack()?;
        for (id, spans) in self.spans {
            ledger.lane_mut(id).expect("its runs were checked").index.spans = spans;
        }
        Manifest::start_afresh(self.files, self.layout, ledger, 1, self.pack_number)
    }
}
