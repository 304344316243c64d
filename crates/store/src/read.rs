//! Reads messages back. Every byte that leaves here has passed a checksum.

use std::sync::Arc;

use bytes::Bytes;
use warren_core::{Extent, FileId, Load, Loaded, Page, Run, Seq, SeqSet, Span, Ticket};

use crate::files::{Files, Handle, name_of};
use crate::frame::Header;
use crate::{Entry, Placed, Result, Store, StoreError};

/// Reading past a gap of this size costs about as much as another read.
const SMALL_GAP: u64 = 4 << 10;
const LONGEST_STRETCH: u64 = 256 << 10;

/// A [`Load`] that knows its files, and keeps them from being deleted.
pub struct Read {
    pub ticket: Ticket,
    pub(crate) target: Target,
    /// Allocated by the thread that will free it: allocators keep a pool for each thread, and a
    /// cache's worth of buffers would stay in every reader's. It comes in a few sizes and is not
    /// trimmed, or the heap would fill with holes that no later buffer fits.
    pub(crate) buffer: Vec<u8>,
    pub(crate) _pin: Arc<()>,
}

pub(crate) enum Target {
    Span { span: Span, from: Seq, len: u64 },
    Extents { file: FileId, extents: Vec<Extent> },
}

impl Store {
    /// An entry of the log, with its batch's data.
    pub fn read_entry(&self, placed: Placed) -> Result<Entry> {
        let file = self.files.open(&name_of(FileId::Segment(placed.start.segment)))?;
        let frame = Bytes::from(file.read(placed.start.offset, placed.len)?);
        let decode = || {
            let (data, meta) =
                Header::decode(&frame, self.layout.salt, placed.start)?.parts(&frame);
            let (data, mut entry): (_, Entry) = (data?, postcard::from_bytes(meta?).ok()?);
            if let Some(batch) = &mut entry.batch {
                batch.data = vec![frame.slice_ref(data)];
            }
            Some(entry)
        };
        decode().ok_or_else(|| {
            file.damaged(format!(
                "the log entry at byte {} fails its checksum",
                placed.start.offset
            ))
        })
    }

    pub fn read(&self, read: Read) -> Result<Loaded> {
        let (file, mut extents) = match read.target {
            Target::Extents { file, extents } => (file, extents),
            Target::Span { span, from, len } => {
                let extents = decode_page(&self.files, &span.page)?.into_iter();
                (
                    span.file,
                    Load::take_up_to(len, extents.skip_while(|extent| extent.seqs().end <= from)),
                )
            }
        };
        let data = read_extents(&self.files.open(&name_of(file))?, &mut extents, read.buffer)?;
        Ok(Loaded { extents, capacity: data.capacity(), data: data.into() })
    }
}

pub(crate) fn read_page(files: &Files, page: &Page) -> Result<Vec<u8>> {
    let file = files.open(&name_of(page.file))?;
    let bytes = file.read(page.offset, page.len.into())?;
    if crc32fast::hash(&bytes) != page.checksum {
        return Err(file.damaged(format!("the index at byte {} fails its checksum", page.offset)));
    }
    Ok(bytes)
}

pub(crate) fn decode_page(files: &Files, page: &Page) -> Result<Vec<Extent>> {
    postcard::from_bytes(&read_page(files, page)?)
        .map_err(|error| files.damaged(&name_of(page.file), error.to_string()))
}

/// Reads the live messages of a lane's extents, a little at a time, and passes on each unbroken
/// run of them with its extent, whose `at` is for the caller to set.
pub(crate) fn for_each_live_run<E: From<StoreError>>(
    file: &Handle,
    mut extents: Vec<Extent>,
    live: &SeqSet,
    mut each: impl FnMut(Extent, &[u8]) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    extents.retain(|extent| live.count_within(extent.seqs()) > 0);
    let mut rest = extents.as_slice();
    while !rest.is_empty() {
        let mut some = Load::take_up_to(LONGEST_STRETCH, rest.iter().copied());
        rest = &rest[some.len()..];
        let data = Bytes::from(read_extents(file, &mut some, Vec::new())?);
        for extent in some {
            let data = data.slice(extent.at as usize..extent.end() as usize);
            let whole = Run { data, count: extent.count, body_bytes: extent.body_bytes };
            for seqs in live.runs_within(extent.seqs()) {
                let Run { data, count, body_bytes } = whole
                    .clone()
                    .part((seqs.start - extent.first) as u32, (seqs.end - seqs.start) as u32);
                let (len, checksum) = (data.len() as u32, crc32fast::hash(&data));
                each(
                    Extent { first: seqs.start, count, body_bytes, len, checksum, ..extent },
                    &data,
                )?;
            }
        }
    }
    Ok(())
}

/// Whether one read should take in both.
pub(crate) fn are_close(earlier: &Extent, later: &Extent) -> bool {
    (earlier.end()..=earlier.end() + SMALL_GAP).contains(&later.at)
}

/// Returns the extents' data end to end in `data`, which starts empty, and changes each `at` to its offset there.
pub(crate) fn read_extents(
    file: &Handle,
    mut extents: &mut [Extent],
    mut data: Vec<u8>,
) -> Result<Vec<u8>> {
    data.reserve_exact(extents.iter().map(|extent| extent.len as usize).sum());
    let mut with_gaps = Vec::new();
    while let Some(start) = extents.first().map(|first| first.at) {
        let goes_on = |pair: &&[Extent]| {
            are_close(&pair[0], &pair[1]) && pair[1].end() - start <= LONGEST_STRETCH
        };
        let count = 1 + extents.windows(2).take_while(goes_on).count();
        let stretch = extents.split_off_mut(..count).expect("counted");

        let (len, mut at) = (stretch[count - 1].end() - start, data.len());
        if stretch.windows(2).all(|pair| pair[0].end() == pair[1].at) {
            file.read_onto(&mut data, start, len)?;
        } else {
            with_gaps.clear();
            file.read_onto(&mut with_gaps, start, len)?;
            for extent in &*stretch {
                data.extend_from_slice(
                    &with_gaps[(extent.at - start) as usize..][..extent.len as usize],
                );
            }
        }
        for extent in stretch {
            if crc32fast::hash(&data[at..][..extent.len as usize]) != extent.checksum {
                return Err(
                    file.damaged(format!("the messages at byte {} fail their checksum", extent.at))
                );
            }
            extent.at = at as u64;
            at += extent.len as usize;
        }
    }
    Ok(data)
}
