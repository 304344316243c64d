//! Walks the frames of the log, and tells a torn tail from damage.

use std::ops::Range;

use warren_core::FileId;

use crate::files::{Files, Handle, name_of};
use crate::frame::{ALIGNMENT, HEADER_LEN, Header, Kind};
use crate::manifest::Layout;
use crate::{Entry, Placed, Position, Result};

/// The part of one segment from some offset on, in memory.
pub(crate) struct Segment {
    pub file: Handle,
    salt: u64,
    start: Position,
    bytes: Vec<u8>,
}

impl Segment {
    /// Takes a buffer to reuse.
    pub fn read(
        files: &Files,
        layout: Layout,
        start: Position,
        mut bytes: Vec<u8>,
    ) -> Result<Self> {
        let file = files.open(&name_of(FileId::Segment(start.segment)))?;
        bytes.clear();
        file.read_onto(&mut bytes, start.offset, file.size()?.saturating_sub(start.offset))?;
        Ok(Self { file, salt: layout.salt, start, bytes })
    }

    pub fn end(&self) -> u64 {
        self.start.offset + self.bytes.len() as u64
    }

    pub fn from(&self, at: Position) -> &[u8] {
        self.bytes.get((at.offset - self.start.offset) as usize..).unwrap_or_default()
    }

    pub fn header(&self, at: Position) -> Option<Header> {
        Header::decode(self.from(at), self.salt, at)
    }

    /// Every valid header from `at` on, wherever it lies.
    pub fn headers_from(&self, at: Position) -> impl Iterator<Item = (Position, Header)> {
        let places = (at.offset..self.end())
            .step_by(ALIGNMENT as usize)
            .map(move |offset| Position { offset, ..at });
        places.filter_map(|at| Some((at, self.header(at)?)))
    }
}

pub(crate) struct Scanner {
    files: Files,
    layout: Layout,
    pub segment: Segment,
    /// The next frame or, once there is none, the end of the log.
    pub at: Position,
    /// For this segment and the one before, the stretch that no frame says has been synced.
    unvouched: Range<Position>,
    unvouched_before: Option<Range<Position>>,
}

impl Scanner {
    pub fn new(files: Files, layout: Layout, from: Position) -> Result<Self> {
        let segment = Segment::read(&files, layout, from, Vec::new())?;
        Ok(Self { files, layout, segment, at: from, unvouched: from..from, unvouched_before: None })
    }

    /// The next entry, without its batch's data.
    pub fn next(&mut self) -> Result<Option<(Entry, Placed)>> {
        loop {
            let header = self.segment.header(self.at);
            let needed = header.map_or(0, |header| self.at.offset + header.frame_len());
            // Segments are allocated and synced at their full length before anything is put in them.
            if self.segment.end() < needed.max(self.layout.segment_len) {
                return Err(self.segment.file.damaged("the file has been cut short"));
            }
            if let Some(header) = header {
                self.unvouched.start.offset = self.unvouched.start.offset.max(header.synced.into());
                self.unvouched_before = None;
            }
            match header.map(|header| (header.kind, header.parts(self.segment.from(self.at)))) {
                Some((Kind::Entry, (Some(_), Some(meta)))) => {
                    let entry = postcard::from_bytes(meta)
                        .map_err(|error| self.segment.file.damaged(error.to_string()))?;
                    let placed = Placed { start: self.at, len: needed - self.at.offset };
                    (self.at, self.unvouched.end) = (placed.end(), placed.end());
                    return Ok(Some((entry, placed)));
                }
                Some((Kind::Seal, _)) => {
                    self.unvouched_before = Some(self.unvouched.start..self.at.plus(HEADER_LEN));
                    self.at = Position::start_of(self.at.segment + 1);
                    self.unvouched = self.at..self.at;
                    let buffer = std::mem::take(&mut self.segment.bytes);
                    self.segment = Segment::read(&self.files, self.layout, self.at, buffer)?;
                }
                _ => return self.check_nothing_synced_follows().map(|()| None),
            }
        }
    }

    /// Puts the end of the log on disk. It is written again first: after a failed sync, the kernel
    /// goes on showing bytes that are not on the disk, and no longer tries to put them there.
    pub fn secure(&self) -> Result<()> {
        for Range { start, end } in self.unvouched_before.iter().chain([&self.unvouched]) {
            let file = self.files.open(&name_of(FileId::Segment(start.segment)))?;
            file.write(
                start.offset,
                [&file.read(start.offset, end.offset.saturating_sub(start.offset))?[..]],
            )?;
            file.sync()?;
        }
        Ok(())
    }

    fn check_nothing_synced_follows(&self) -> Result<()> {
        let is_vouched_for = self
            .segment
            .headers_from(self.at)
            .any(|(_, header)| u64::from(header.synced) > self.at.offset);
        if is_vouched_for || self.later_segment_in_use()? {
            let problem = format!(
                "the log entry at byte {} was synced, and fails its checksum",
                self.at.offset
            );
            return Err(self.segment.file.damaged(problem));
        }
        Ok(())
    }

    fn later_segment_in_use(&self) -> Result<bool> {
        for (id, len) in self.files.list_data()? {
            if let FileId::Segment(number) = id
                && number > self.at.segment
                && len >= HEADER_LEN
            {
                let first = self.files.open(&name_of(id))?.read(0, HEADER_LEN)?;
                if Header::decode(&first, self.layout.salt, Position::start_of(number)).is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
