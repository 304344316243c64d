//! Backups and snapshots: the ledger at one moment and its live messages, as one stream.
//!
//! After the preamble come items, each behind its length and checksum: the ledger, then every
//! lane's runs in order, then an end mark.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use warren_core::{Extent, IdMap, LaneId, Ledger, Messages};

use crate::{FORMAT_VERSION, Store, StoreError, View, preamble};

const MAGIC: &[u8; 8] = b"WarrenBk";

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a Warren backup")]
    NotAnArchive,
    #[error(
        "it has format {0}, which a newer Warren wrote; this one reads format {FORMAT_VERSION}"
    )]
    NewerFormat(u32),
    #[error("it has been cut short")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("the folder already holds Warren's data")]
    FolderInUse,
}

/// Messages so far, and in all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub messages: u64,
    pub total: u64,
    pub queues: usize,
}

#[derive(Serialize, Deserialize)]
enum Item {
    Ledger(Box<Ledger>),
    /// The run's data follows this in the same item.
    Run(LaneId, Extent),
    End,
}

impl Store {
    pub fn write_archive(&self, view: &View, out: &mut impl Write) -> Result<(), ArchiveError> {
        let mut bare = view.ledger.clone();
        bare.lanes_mut().for_each(|lane| lane.index = Default::default());
        out.write_all(&preamble::encode(MAGIC))?;
        put_item(out, &Item::Ledger(bare.into()), &[])?;
        self.for_each_run(view, |id, extent, data| {
            Ok(put_item(out, &Item::Run(id, Extent { at: 0, ..extent }), data)?)
        })?;
        put_item(out, &Item::End, &[])?;
        Ok(out.flush()?)
    }
}

fn put_item(out: &mut impl Write, item: &Item, data: &[u8]) -> io::Result<()> {
    let head = postcard::to_stdvec(item).expect("a vector takes any length");
    let mut checksum = crc32fast::Hasher::new();
    [&head, data].into_iter().for_each(|part| checksum.update(part));
    let len = u32::try_from(head.len() + data.len()).map_err(io::Error::other)?;
    [&len.to_le_bytes()[..], &checksum.finalize().to_le_bytes(), &head, data]
        .into_iter()
        .try_for_each(|part| out.write_all(part))
}

struct ItemReader<R> {
    input: R,
    buffer: Vec<u8>,
}

impl<R: Read> ItemReader<R> {
    /// Memory grows with the bytes that are there, not with a length that may be damaged.
    fn read(&mut self, len: u64) -> Result<&[u8], ArchiveError> {
        self.buffer.clear();
        let read = self.input.by_ref().take(len).read_to_end(&mut self.buffer)?;
        if (read as u64) < len { Err(ArchiveError::Truncated) } else { Ok(&self.buffer) }
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ArchiveError> {
        self.read(N as u64).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    fn next(&mut self) -> Result<(Item, &[u8]), ArchiveError> {
        let (len, checksum) =
            (u32::from_le_bytes(self.read_array()?), u32::from_le_bytes(self.read_array()?));
        let bytes = self.read(len.into())?;
        if crc32fast::hash(bytes) != checksum {
            return Err(ArchiveError::Damaged("a checksum fails"));
        }
        postcard::take_from_bytes(bytes)
            .map_err(|_| ArchiveError::Damaged("an item cannot be decoded"))
    }
}

/// Passes on each run, and returns the ledger once all of its messages are known to be there.
pub(crate) fn read_archive(
    input: impl Read,
    mut on_progress: impl FnMut(Progress),
    mut on_run: impl FnMut(LaneId, Extent, &[u8]) -> Result<(), StoreError>,
) -> Result<Ledger, ArchiveError> {
    let mut items = ItemReader { input, buffer: Vec::new() };
    match preamble::version(&items.read_array()?, MAGIC).ok_or(ArchiveError::NotAnArchive)? {
        FORMAT_VERSION => {}
        newer => return Err(ArchiveError::NewerFormat(newer)),
    }
    let (Item::Ledger(ledger), _) = items.next()? else {
        return Err(ArchiveError::Damaged("the ledger is missing"));
    };
    let total = ledger.queues().map(|(_, queue)| queue.messages()).sum();
    let mut progress = Progress {
        messages: 0,
        total,
        queues: ledger.queues().filter(|(_, queue)| queue.is_durable()).count(),
    };
    let mut next_wanted: IdMap<_, _> =
        ledger.lanes().map(|(id, lane)| (id, lane.live().first())).collect();
    loop {
        on_progress(progress);
        let (id, extent, data) = match items.next()? {
            (Item::Run(id, extent), data) => (id, extent, data),
            (Item::End, _) if next_wanted.values().all(Option::is_none) => return Ok(*ledger),
            _ => return Err(ArchiveError::Damaged("messages are missing")),
        };
        let live = ledger.lane(id).map(|lane| lane.live()).filter(|live| {
            next_wanted[&id] == Some(extent.first)
                && live.count_within(extent.seqs()) == u64::from(extent.count)
                && (data.len(), Messages(data).count())
                    == (extent.len as usize, extent.count as usize)
        });
        let live = live.ok_or(ArchiveError::Damaged("messages are out of place"))?;
        next_wanted.insert(id, live.first_from(extent.seqs().end));
        progress.messages += if id.rank.holds_messages() { extent.count.into() } else { 0 };
        on_run(id, extent, data)?;
    }
}

/// Reads a backup through, and checks all that a restore would.
pub fn check_archive(
    input: impl Read,
    on_progress: impl FnMut(Progress),
) -> Result<(), ArchiveError> {
    read_archive(input, on_progress, |_, _, _| Ok(())).map(drop)
}
