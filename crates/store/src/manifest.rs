//! The checkpoint file: the ledger, the files that its messages lie in, and where replay starts.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use warren_core::{FileId, Ledger};

use crate::files::Files;
use crate::{Position, Result, StoreError};

/// The version of everything in a data folder.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) const NAME: &str = "checkpoint";
/// Read only by salvage: without a checkpoint, nothing else in the folder has a meaning.
pub(crate) const COPY_NAME: &str = "checkpoint.copy";
const DRAFT_NAME: &str = "checkpoint.draft";

const MAGIC: &[u8; 8] = b"WarrenCk";

/// What is fixed when a folder is made.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub salt: u64,
    pub segment_len: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub layout: Layout,
    pub replay_from: Position,
    pub next_pack: u64,
    /// Each file that the ledger points into, and its length.
    pub files: BTreeMap<FileId, u64>,
    pub consensus: Bytes,
    pub ledger: Ledger,
}

impl Manifest {
    /// Magic, version and a checksum of those two; the body; and a checksum of the body.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let start = bytes.len();
        postcard::to_io(self, &mut bytes).expect("a vector takes any length");
        bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
        bytes
    }

    /// Also returns the length of the file.
    pub fn read(files: &Files, name: &str) -> Result<(Self, u64)> {
        let file = files.open(name)?;
        let bytes = file.read(0, file.size()?)?;
        let (head, rest) = bytes
            .split_at_checked(16)
            .ok_or_else(|| file.damaged("the file has been cut short"))?;
        if !head.starts_with(MAGIC) {
            return Err(file.damaged("it does not start as a checkpoint does"));
        }
        let mut version = &checked(head)
            .ok_or_else(|| file.damaged("its header fails its checksum"))?[MAGIC.len()..];
        match version.get_u32_le() {
            FORMAT_VERSION => {}
            found => return Err(StoreError::NewerFormat { path: files.path(name), found }),
        }
        let body = checked(rest).ok_or_else(|| file.damaged("it fails its checksum"))?;
        let manifest =
            postcard::from_bytes(body).map_err(|error| file.damaged(error.to_string()))?;
        Ok((manifest, bytes.len() as u64))
    }

    /// Replaces the folder's checkpoint, atomically. Returns the length of the file.
    pub fn publish(&self, files: &Files) -> Result<u64> {
        let bytes = self.encode();
        // The copy goes first, so it is never the older one. The first folder sync also makes the
        // files that both of them name certain to exist.
        for name in [COPY_NAME, NAME] {
            let draft = files.create(DRAFT_NAME)?;
            draft.write(0, [&bytes[..]])?;
            draft.sync()?;
            files.sync()?;
            files.rename(DRAFT_NAME, name)?;
        }
        files.sync().map(|()| bytes.len() as u64)
    }
}

/// The bytes before a trailing checksum, if they match it.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}
