//! The frames that a segment of the log is made of: a header, then data, then metadata.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use warren_core::Batch;

pub(crate) const HEADER_LEN: u64 = 32;

/// Frames start at multiples of their header's length, so that no header straddles two sectors
/// and a search for one has few places to look.
pub(crate) const ALIGNMENT: u64 = HEADER_LEN;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
}

impl Position {
    pub(crate) fn start_of(segment: u64) -> Self {
        Self { segment, offset: 0 }
    }

    pub(crate) fn plus(self, len: u64) -> Self {
        Self { offset: self.offset + len, ..self }
    }
}

/// Where an entry's frame lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placed {
    pub start: Position,
    pub len: u64,
}

impl Placed {
    pub(crate) fn data(&self) -> Position {
        self.start.plus(HEADER_LEN)
    }

    pub(crate) fn end(&self) -> Position {
        self.start.plus(self.len)
    }
}

/// One thing in the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// What Raft needs to know of it. The store only keeps this.
    pub consensus: Bytes,
    pub batch: Option<Batch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Entry,
    /// The log goes on in the next segment.
    Seal,
    /// The log ends here for now. It is there to say what has been synced, and is overwritten.
    End,
}

impl Kind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Entry => b"WarrenEn",
            Self::Seal => b"WarrenSl",
            Self::End => b"WarrenNd",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    /// How much of the segment had been synced when this was written. An invalid frame that a
    /// later header vouches for is damage; one that none does may be a torn write.
    pub synced: u32,
    pub data_len: u32,
    pub meta_len: u32,
    pub data_checksum: u32,
    pub meta_checksum: u32,
}

impl Header {
    pub fn bare(kind: Kind, synced: u64) -> Self {
        Self {
            kind,
            synced: synced as u32,
            data_len: 0,
            meta_len: 0,
            data_checksum: 0,
            meta_checksum: 0,
        }
    }

    pub fn frame_len(&self) -> u64 {
        (HEADER_LEN + u64::from(self.data_len) + u64::from(self.meta_len))
            .next_multiple_of(ALIGNMENT)
    }

    pub fn encode(&self, salt: u64, at: Position) -> [u8; HEADER_LEN as usize] {
        let mut bytes = [0; HEADER_LEN as usize];
        let mut rest = &mut bytes[..];
        rest.put_slice(self.kind.magic());
        for field in
            [self.synced, self.data_len, self.meta_len, self.data_checksum, self.meta_checksum]
        {
            rest.put_u32_le(field);
        }
        let checksum = checksum(&bytes[..28], salt, at);
        bytes[28..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// `None` unless `bytes` start with a header that was written at this very place.
    pub fn decode(bytes: &[u8], salt: u64, at: Position) -> Option<Self> {
        let bytes = bytes.get(..HEADER_LEN as usize)?;
        let (magic, mut rest) = bytes.split_first_chunk()?;
        let kind =
            [Kind::Entry, Kind::Seal, Kind::End].into_iter().find(|kind| kind.magic() == magic)?;
        let [synced, data_len, meta_len, data_checksum, meta_checksum, own] =
            [(); 6].map(|()| rest.get_u32_le());
        let header = Self { kind, synced, data_len, meta_len, data_checksum, meta_checksum };
        (own == checksum(&bytes[..28], salt, at)).then_some(header)
    }

    /// The data and metadata of a whole frame, each if it matches its checksum.
    pub fn parts<'a>(&self, frame: &'a [u8]) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        let part = |start: usize, len: u32, checksum: u32| {
            frame.get(start..start + len as usize).filter(|part| crc32fast::hash(part) == checksum)
        };
        let data_start = HEADER_LEN as usize;
        let meta_start = data_start + self.data_len as usize;
        (
            part(data_start, self.data_len, self.data_checksum),
            part(meta_start, self.meta_len, self.meta_checksum),
        )
    }
}

/// Covers the header's place and the folder's secret salt as well, so that neither what a recycled
/// segment held before nor a message made to look like a frame passes for one.
fn checksum(fields: &[u8], salt: u64, at: Position) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for number in [salt, at.segment, at.offset] {
        hasher.update(&number.to_le_bytes());
    }
    hasher.update(fields);
    hasher.finalize()
}
