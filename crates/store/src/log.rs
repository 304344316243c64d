//! Appends to the log.

use std::sync::Arc;

use crate::files::Handle;
use crate::frame::{ALIGNMENT, HEADER_LEN, Header, Kind};
use crate::{Entry, Placed, Position, Result, Store, StoreError};

/// The first write to allocated space costs the file system a journal commit at the next sync.
/// Small writes avoid that by writing zeros ahead, so that most of them are overwrites.
static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
const SMALL_WRITE: u64 = 48 << 10;
const PAGE: usize = 4 << 10;

pub struct Log {
    store: Arc<Store>,
    file: Handle,
    file_len: u64,
    /// Where the next frame goes.
    at: Position,
    synced: u64,
    /// How much of the segment has ever been written.
    touched: u64,
    /// Whether a frame says that all before `at` is synced.
    vouched: bool,
}

impl Log {
    /// All before `at` has been synced, and no valid frame lies after it.
    pub(crate) fn resume(store: Arc<Store>, file: Handle, at: Position) -> Result<Self> {
        let file_len = file.size()?;
        let log = Self {
            store,
            file,
            file_len,
            at,
            synced: at.offset,
            touched: at.offset,
            vouched: false,
        };
        log.report_room();
        Ok(log)
    }

    /// Writes the entry, without syncing it. After [`StoreError::Full`] it may be tried again.
    pub fn append(&mut self, entry: &Entry) -> Result<Placed> {
        let meta = postcard::to_stdvec(entry).expect("a vector takes any length");
        let data = entry.batch.iter().flat_map(|batch| &batch.data);
        let mut data_checksum = crc32fast::Hasher::new();
        data.clone().for_each(|part| data_checksum.update(part));
        let mut header = Header {
            data_len: data
                .clone()
                .map(|part| part.len())
                .sum::<usize>()
                .try_into()
                .expect("batches are limited"),
            meta_len: meta.len() as u32,
            data_checksum: data_checksum.finalize(),
            meta_checksum: crc32fast::hash(&meta),
            ..Header::bare(Kind::Entry, 0)
        };
        let len = header.frame_len();
        self.make_room(len + HEADER_LEN)?;
        header.synced = self.synced as u32;

        let encoded = header.encode(self.store.layout.salt, self.at);
        let padding =
            (ALIGNMENT - (u64::from(header.data_len) + meta.len() as u64) % ALIGNMENT) % ALIGNMENT;
        let parts = [&encoded[..]].into_iter().chain(data.map(|part| &part[..]));
        self.file.write(self.at.offset, parts.chain([&meta, &ZEROS[..padding as usize]]))?;
        let placed = Placed { start: self.at, len };
        self.at = placed.end();
        self.vouched = false;
        self.report_room();
        Ok(placed)
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.at.offset
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced() {
            self.write_zeros_ahead()?;
            self.file.sync()?;
            self.synced = self.at.offset;
        }
        Ok(())
    }

    /// Leaves word that the last frames were synced, so that damage to them is not taken for a torn
    /// write. The next frame would say so too: this is for when none is waiting.
    pub fn vouch(&mut self) -> Result<()> {
        if self.is_synced() && !self.vouched {
            unless_full(self.write_bare(Kind::End))?;
            self.vouched = true;
        }
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.vouch()?;
        self.file.sync()
    }

    fn write_bare(&self, kind: Kind) -> Result<()> {
        let header = Header::bare(kind, self.synced).encode(self.store.layout.salt, self.at);
        self.file.write(self.at.offset, [&header[..]])
    }

    fn write_zeros_ahead(&mut self) -> Result<()> {
        let end = self.at.offset;
        if end + HEADER_LEN > self.touched && end - self.synced <= SMALL_WRITE {
            self.touched = self.file_len.min(end + ZEROS.len() as u64).max(end);
            // A page at a time, or the kernel caches them as one large block, and syncs it whole.
            let mut pages =
                (end..).step_by(PAGE).zip(ZEROS[..(self.touched - end) as usize].chunks(PAGE));
            unless_full(pages.try_for_each(|(offset, page)| self.file.write(offset, [page])))?;
        }
        Ok(())
    }

    fn make_room(&mut self, len: u64) -> Result<()> {
        if self.at.offset + len > self.file_len && self.at.offset > 0 {
            self.roll()?;
        }
        if len > self.file_len {
            self.store.spares.grow(&self.file, len)?;
            self.file_len = len;
        }
        Ok(())
    }

    /// The seal is synced before the next segment is written, so the log never has a hole.
    fn roll(&mut self) -> Result<()> {
        let next = self.at.segment + 1;
        let (file, recycled) = self.store.spares.take(next)?;
        self.write_bare(Kind::Seal)?;
        self.file.sync()?;
        self.file_len = file.size()?;
        self.touched = if recycled { self.file_len } else { 0 };
        (self.file, self.at, self.synced) = (file, Position::start_of(next), 0);
        Ok(())
    }

    fn report_room(&self) {
        self.store.spares.set_left_in_use(self.file_len.saturating_sub(self.at.offset));
    }
}

/// For writes that are only worth making if there is space.
fn unless_full(result: Result<()>) -> Result<()> {
    match result {
        Err(StoreError::Full { .. }) => Ok(()),
        other => other,
    }
}
