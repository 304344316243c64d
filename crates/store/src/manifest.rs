//! The checkpoint file: the ledger, the files that its messages lie in, and where replay starts.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_core::{FileId, Ledger};

use crate::files::{Files, name_of};
use crate::{FORMAT_VERSION, Options, Position, Result, StoreError, preamble};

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

impl Layout {
    pub fn new(files: &Files, options: Options) -> Result<Self> {
        let by_volume = (files.space()?.total / 64).next_power_of_two().clamp(1 << 20, 16 << 20);
        Ok(Self { salt: options.salt, segment_len: options.segment_len.unwrap_or(by_volume) })
    }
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
    /// A preamble, the body, and a checksum of the body.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = preamble::encode(MAGIC).to_vec();
        postcard::to_io(self, &mut bytes).expect("a vector takes any length");
        bytes.extend(crc32fast::hash(&bytes[preamble::LEN..]).to_le_bytes());
        bytes
    }

    /// Also returns the length of the file.
    pub fn read(files: &Files, name: &str) -> Result<(Self, u64)> {
        let file = files.open(name)?;
        let bytes = file.read(0, file.size()?)?;
        let (head, rest) =
            bytes.split_first_chunk().ok_or_else(|| file.damaged("the file has been cut short"))?;
        match preamble::version(head, MAGIC) {
            Some(FORMAT_VERSION) => {}
            Some(found) => return Err(StoreError::NewerFormat { path: files.path(name), found }),
            None => return Err(file.damaged("it does not start as a checkpoint does")),
        }
        let is_sound = |(body, checksum): &(&[u8], &[u8; 4])| {
            crc32fast::hash(body).to_le_bytes() == **checksum
        };
        let (body, _) = rest
            .split_last_chunk()
            .filter(is_sound)
            .ok_or_else(|| file.damaged("it fails its checksum"))?;
        let manifest =
            postcard::from_bytes(body).map_err(|error| file.damaged(error.to_string()))?;
        Ok((manifest, bytes.len() as u64))
    }

    /// Makes `ledger` the folder's state, with an empty log that starts at a new `segment`, and
    /// nothing for Raft to remember.
    pub fn start_afresh(
        files: &Files,
        layout: Layout,
        ledger: Ledger,
        segment: u64,
        next_pack: u64,
    ) -> Result<()> {
        let file = files.create(&name_of(FileId::Segment(segment)))?;
        file.allocate(layout.segment_len)?;
        file.sync()?;
        let in_use = files_in_use(files, &ledger, &BTreeMap::new(), segment)?;
        let replay_from = Position::start_of(segment);
        Self { layout, replay_from, next_pack, files: in_use, consensus: Bytes::new(), ledger }
            .publish(files)
            .map(drop)
    }

    /// The error for each file that it names and that is not there in full.
    pub fn check_files(&self, files: &Files) -> Result<Vec<StoreError>> {
        let present = files.list_data()?;
        let problem = |(id, len): (&FileId, &u64)| match present.get(id) {
            None => Some(files.damaged(&name_of(*id), "the file is missing")),
            Some(found) => {
                (found < len).then(|| files.damaged(&name_of(*id), "the file has been cut short"))
            }
        };
        Ok(self.files.iter().filter_map(problem).collect())
    }

    /// Replaces the folder's checkpoint, atomically. Returns the length of the file.
    pub fn publish(&self, files: &Files) -> Result<u64> {
        let bytes = self.encode();
        // The copy goes first, so it is never the older one. The first folder sync also makes the
        // files that both of them name certain to exist.
        for name in [COPY_NAME, NAME] {
            replace(files, name, &bytes)?;
        }
        files.sync().map(|()| bytes.len() as u64)
    }
}

/// Makes the copy the same as the checkpoint or, on a full disk, removes it.
pub(crate) fn renew_copy(files: &Files) -> Result<()> {
    files.remove(COPY_NAME)?;
    let original = files.open(NAME)?;
    match replace(files, COPY_NAME, &original.read(0, original.size()?)?) {
        Err(StoreError::Full { .. }) => Ok(()),
        other => other,
    }
}

fn replace(files: &Files, name: &str, bytes: &[u8]) -> Result<()> {
    let draft = files.create(DRAFT_NAME)?;
    draft.write(0, [bytes])?;
    draft.sync()?;
    files.sync()?;
    files.rename(DRAFT_NAME, name)
}

/// Every file that the ledger's index points into.
pub(crate) fn indexed_files(ledger: &Ledger) -> BTreeSet<FileId> {
    ledger
        .lanes()
        .flat_map(|(_, lane)| &lane.index.spans)
        .flat_map(|span| [span.file, span.page.file])
        .collect()
}

/// Those files and the segment in which replay starts, with their lengths.
pub(crate) fn files_in_use(
    files: &Files,
    ledger: &Ledger,
    known: &BTreeMap<FileId, u64>,
    first_segment: u64,
) -> Result<BTreeMap<FileId, u64>> {
    let len_of =
        |id| known.get(&id).map_or_else(|| files.open(&name_of(id))?.size(), |len| Ok(*len));
    let in_use = indexed_files(ledger).into_iter().chain([FileId::Segment(first_segment)]);
    in_use.map(|id| Ok((id, len_of(id)?))).collect()
}
