//! Stores an archive: in an empty folder, or beside the data that it is to replace.

use std::collections::BTreeMap;
use std::io::Read;
use std::mem;
use std::sync::Arc;

use warren_core::{Extent, FileId, IdMap, LaneId, Ledger, Span};

use crate::archive::read_archive;
use crate::files::{Files, name_of};
use crate::manifest::{Layout, Manifest};
use crate::pack::{EXTENTS_IN_A_PAGE, PackWriter};
use crate::recover::is_ours;
use crate::{ArchiveError, Disk, Options, Progress, Result, Store};

/// An archive's messages, in packs that no checkpoint names yet. Dropping it removes them.
pub struct Unpacked {
    files: Files,
    ledger: Ledger,
    packs: BTreeMap<FileId, u64>,
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        // What cannot be removed now is removed at the next start.
        self.packs.keys().for_each(|id| drop(self.files.remove(&name_of(*id))));
    }
}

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
    let (layout, mut numbers) = (Layout::new(&files, options)?, 1..);
    let next_number = || numbers.next().expect("the range has no end");
    let mut unpacked = unpack(&files, layout, next_number, input, on_progress)?;
    let ledger = mem::take(&mut unpacked.ledger);
    if let Err(error) = Manifest::start_afresh(&files, layout, ledger, 1, numbers.start) {
        files
            .list()?
            .keys()
            .filter(|name| is_ours(name))
            .try_for_each(|name| files.remove(name))?;
        return Err(error.into());
    }
    unpacked.packs.clear();
    Ok(())
}

impl Store {
    /// Changes nothing that the folder's checkpoint or log mean.
    pub fn unpack(&self, input: impl Read) -> std::result::Result<Unpacked, ArchiveError> {
        let next_number = || self.history.lock().take_pack_number();
        unpack(&self.files, self.layout, next_number, input, |_| {})
    }

    /// Returns the ledger that the next checkpoint must be of. None may be under way.
    pub fn take_in(&self, mut unpacked: Unpacked) -> Ledger {
        self.history.lock().files.append(&mut unpacked.packs);
        mem::take(&mut unpacked.ledger)
    }
}

fn unpack(
    files: &Files,
    layout: Layout,
    mut next_number: impl FnMut() -> u64,
    input: impl Read,
    on_progress: impl FnMut(Progress),
) -> std::result::Result<Unpacked, ArchiveError> {
    let unpacked =
        Unpacked { files: files.clone(), ledger: Ledger::default(), packs: BTreeMap::new() };
    let mut packer =
        Packer { files, unpacked, pack: None, unlisted: None, spans: IdMap::default() };
    let mut ledger = read_archive(input, on_progress, |lane, extent, data| {
        if packer.put(lane, extent, data, &mut next_number)? >= layout.segment_len {
            packer.finish_pack()?;
        }
        Ok(())
    })?;
    packer.finish_pack()?;
    for (id, spans) in packer.spans {
        ledger.lane_mut(id).expect("its runs were checked").index.spans = spans;
    }
    packer.unpacked.ledger = ledger;
    Ok(packer.unpacked)
}

struct Packer<'a> {
    files: &'a Files,
    unpacked: Unpacked,
    pack: Option<PackWriter<'a>>,
    /// Extents of one lane, in the current pack, that are on no page yet.
    unlisted: Option<(LaneId, Vec<Extent>)>,
    spans: IdMap<LaneId, Vec<Span>>,
}

impl Packer<'_> {
    /// Returns how far into its pack the data went.
    fn put(
        &mut self,
        lane: LaneId,
        extent: Extent,
        data: &[u8],
        next_number: impl FnOnce() -> u64,
    ) -> Result<u64> {
        let is_done = |(other, extents): &(LaneId, Vec<Extent>)| {
            *other != lane || extents.len() >= EXTENTS_IN_A_PAGE
        };
        if self.unlisted.as_ref().is_some_and(is_done) {
            self.list()?;
        }
        let pack = self.pack.get_or_insert_with(|| PackWriter::new(self.files, next_number()));
        self.unpacked.packs.entry(pack.id).or_default();
        let at = pack.put(data)?;
        self.unlisted.get_or_insert((lane, Vec::new())).1.push(Extent { at, ..extent });
        Ok(at)
    }

    fn list(&mut self) -> Result<()> {
        let Some(((lane, extents), pack)) = self.unlisted.take().zip(self.pack.as_mut()) else {
            return Ok(());
        };
        pack.put_spans(pack.id, &extents, self.spans.entry(lane).or_default())
    }

    fn finish_pack(&mut self) -> Result<()> {
        self.list()?;
        let Some(pack) = self.pack.take() else { return Ok(()) };
        let id = pack.id;
        self.unpacked.packs.extend(pack.finish()?.map(|len| (id, len)));
        Ok(())
    }
}
