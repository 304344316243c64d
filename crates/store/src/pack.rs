//! Writes a pack: the index pages of one checkpoint, and the messages that it moves.

use warren_core::{Extent, FileId, Page, Span};

use crate::Result;
use crate::files::{Files, Handle, name_of};
use crate::read::are_close;

/// A page is read whole to find one message, so it is kept to a few KiB.
pub(crate) const EXTENTS_IN_A_PAGE: usize = 512;

const BUFFER: usize = 1 << 20;

/// The file is made only once something is put in it.
pub(crate) struct PackWriter<'a> {
    files: &'a Files,
    pub id: FileId,
    file: Option<Handle>,
    written: u64,
    buffer: Vec<u8>,
}

impl<'a> PackWriter<'a> {
    pub fn new(files: &'a Files, number: u64) -> Self {
        Self { files, id: FileId::Pack(number), file: None, written: 0, buffer: Vec::new() }
    }

    /// Returns the offset of the bytes.
    pub fn put(&mut self, bytes: &[u8]) -> Result<u64> {
        if self.buffer.len() >= BUFFER {
            self.flush()?;
        }
        let offset = self.written + self.buffer.len() as u64;
        self.buffer.extend_from_slice(bytes);
        Ok(offset)
    }

    pub fn put_page(&mut self, bytes: &[u8]) -> Result<Page> {
        Ok(Page {
            file: self.id,
            offset: self.put(bytes)?,
            len: bytes.len() as u32,
            checksum: crc32fast::hash(bytes),
        })
    }

    /// Lists extents of one lane that lie in `file`, in order, on as many pages as they need.
    pub fn put_spans(
        &mut self,
        file: FileId,
        extents: &[Extent],
        spans: &mut Vec<Span>,
    ) -> Result<()> {
        for extents in extents.chunks(EXTENTS_IN_A_PAGE) {
            let page =
                self.put_page(&postcard::to_stdvec(extents).expect("a vector takes any length"))?;
            spans.push(Span {
                seqs: extents[0].first..extents[extents.len() - 1].seqs().end,
                file,
                page,
                time: extents[0].time,
                messages: extents.iter().map(|extent| extent.count).sum(),
                len: extents.iter().map(|extent| u64::from(extent.len)).sum(),
                extents: extents.len() as u32,
                stretches: extents.chunk_by(are_close).count() as u32,
            });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.files.create(&name_of(self.id))?),
        };
        file.write(self.written, [&self.buffer[..]])?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the pack, and returns its length if there is one.
    pub fn finish(mut self) -> Result<Option<u64>> {
        if !self.buffer.is_empty() {
            self.flush()?;
        }
        self.file.map(|file| file.sync().map(|()| self.written)).transpose()
    }
}
