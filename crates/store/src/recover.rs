//! Opens a data folder: makes it if it is new, checks it, and replays the tail of its log.

use std::sync::Arc;

use bytes::Bytes;
use warren_core::{FileId, Ledger};

use crate::checkpoint::{History, is_needed};
use crate::files::{Files, id_of, name_of};
use crate::frame::HEADER_LEN;
use crate::manifest::{self, Layout, Manifest};
use crate::scan::Scanner;
use crate::spares::Spares;
use crate::{Disk, Entry, Folder, Log, Placed, Result, Store, StoreError, Tail};

/// Present while a folder is being made, so that half of one is not taken for a damaged one.
pub(crate) const UNFINISHED: &str = "unfinished";

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Any unpredictable number. It is used only if the folder is new, as is `segment_len`.
    pub salt: u64,
    /// By default 16 MiB, or less on a small volume.
    pub segment_len: Option<u64>,
    /// Publishers wait while less is free. By default 128 MiB, or an eighth of a small volume.
    pub watermark: Option<u64>,
}

/// A folder part-way through being opened. Take every entry with [`Self::next_entry`], [`Self::apply`]
/// those that are committed, then [`Self::finish`].
pub struct Recovery {
    files: Files,
    options: Options,
    manifest: Manifest,
    manifest_len: u64,
    scanner: Scanner,
    tail: Tail,
}

pub struct Recovered {
    pub store: Arc<Store>,
    pub log: Log,
    pub tail: Tail,
    pub ledger: Ledger,
    /// How many bytes of an unfinished write were cut from the end of the log, if any were seen.
    pub torn: u64,
}

impl Recovery {
    /// Changes nothing in a folder that exists.
    pub fn start(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let files = Files(disk);
        let names = files.list()?;
        if names.contains_key(UNFINISHED) || !names.keys().any(|name| is_ours(name)) {
            create(&files, options)?;
        }
        let (manifest, manifest_len) = Manifest::read(&files, manifest::NAME)?;
        if let Some(error) = manifest.check_files(&files)?.into_iter().next() {
            return Err(error);
        }
        let Manifest { layout, replay_from, .. } = manifest;
        let scanner = Scanner::new(files.clone(), layout, replay_from)?;
        let tail =
            Tail::new(layout.segment_len, manifest_len, manifest.ledger.batch(), replay_from);
        Ok(Self { files, options, manifest, manifest_len, scanner, tail })
    }

    /// What Raft had stored in the checkpoint. Empty in a new folder.
    pub fn consensus(&self) -> &Bytes {
        &self.manifest.consensus
    }

    pub fn next_entry(&mut self) -> Result<Option<(Entry, Placed)>> {
        self.scanner.next()
    }

    pub fn apply(&mut self, entry: &Entry, placed: Placed) -> Result<()> {
        let applied =
            entry.batch.as_ref().map(|batch| self.manifest.ledger.apply_batch(batch)).transpose();
        let applied = applied.map_err(|error| self.damaged(Some(placed), &error.to_string()))?;
        self.tail.commit(placed, entry.batch.as_ref().filter(|_| applied == Some(true)));
        Ok(())
    }

    /// The error for an entry, or else the checkpoint, that passed its checksum and makes no sense.
    pub fn damaged(&self, entry: Option<Placed>, problem: &str) -> StoreError {
        let name = entry
            .map_or(manifest::NAME.into(), |entry| name_of(FileId::Segment(entry.start.segment)));
        self.files.damaged(&name, problem)
    }

    /// Cuts a torn tail, syncs what a killed process may have left unsynced, and clears up.
    pub fn finish(self) -> Result<Recovered> {
        let Self { files, options, manifest, manifest_len, scanner, tail } = self;
        let (segment, at) = (&scanner.segment, scanner.at);
        let mut torn = 0;
        // Left there, a stray frame could come to follow a new one that ends where it starts.
        for (stray, header) in segment.headers_from(at) {
            segment.file.write(stray.offset, [&[0; HEADER_LEN as usize][..]])?;
            torn += u64::from(header.data_len) + u64::from(header.meta_len);
        }
        scanner.secure()?;

        let layout = manifest.layout;
        let present = files.list_data()?;
        let is_spare =
            |number: &u64| present.get(&FileId::Segment(*number)) == Some(&layout.segment_len);
        let spare_count = (at.segment + 1..).take_while(is_spare).count();
        let past_spares = FileId::Segment(at.segment + 1 + spare_count as u64);
        for number in at.segment + 1..=at.segment + spare_count as u64 {
            files.open(&name_of(FileId::Segment(number)))?.sync()?;
        }
        // The copy may be of a checkpoint that was not finished, and name files that are about to go.
        files.sync()?;
        let is_copy_current = Manifest::read(&files, manifest::COPY_NAME)
            .is_ok_and(|(copy, _)| copy.next_pack == manifest.next_pack);
        if !is_copy_current {
            manifest::renew_copy(&files)?;
        }
        for &id in present.keys() {
            if !is_needed(id, &manifest) || (matches!(id, FileId::Segment(_)) && id >= past_spares)
            {
                files.remove(&name_of(id))?;
            }
        }
        files.sync()?;

        let watermark = options.watermark.unwrap_or((files.space()?.total / 8).min(128 << 20));
        let spares = Spares::new(files.clone(), layout.segment_len, at.segment + 1, spare_count);
        let history = History {
            files: manifest.files,
            first_segment: manifest.replay_from.segment,
            next_pack: manifest.next_pack,
            manifest_len,
            abandoned: Vec::new(),
            fell_short: false,
        };
        let store = Store::new(files, layout, spares, history, watermark);
        store.tidy(&[], false)?;
        let mut log = Log::resume(store.clone(), scanner.segment.file, at)?;
        log.vouch()?;
        Ok(Recovered { store, log, tail, ledger: manifest.ledger, torn })
    }
}

pub(crate) fn is_ours(name: &str) -> bool {
    name == UNFINISHED || name.starts_with(manifest::NAME) || id_of(name).is_some()
}

pub(crate) fn check_is_ours(files: &Files) -> Result<()> {
    let has_ours = files.list()?.keys().any(|name| is_ours(name));
    has_ours.then_some(()).ok_or_else(|| StoreError::NotOurs { path: files.0.path().into() })
}

impl Folder {
    pub fn check_is_ours(self: &Arc<Self>) -> Result<()> {
        check_is_ours(&Files(self.clone()))
    }
}

fn create(files: &Files, options: Options) -> Result<()> {
    files.create(UNFINISHED)?;
    files.sync()?;
    Manifest::start_afresh(files, Layout::new(files, options)?, Ledger::default(), 1, 1)?;
    files.remove(UNFINISHED)?;
    files.sync()
}
