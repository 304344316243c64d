//! The segments that the log will use next. Their space is claimed ahead of time, so that a disk
//! which fills up refuses a spare segment and not a write that somebody depends on.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use warren_core::FileId;

use crate::files::{Files, Handle, name_of};
use crate::{Result, StoreError};

const LEAST: usize = 3;

/// Overwriting a dead segment is cheaper than filling a new one, so a busy log keeps this many.
const MOST: usize = 12;

pub(crate) struct Spares {
    files: Files,
    segment_len: u64,
    ready: Mutex<Ready>,
    /// Held while files are added or removed. The writer waits for it only if no spare is ready.
    changing: Mutex<()>,
    left_in_use: AtomicU64,
    free: AtomicU64,
}

struct Ready {
    first: u64,
    /// For each segment from `first` on, whether it has been written before.
    recycled: VecDeque<bool>,
}

impl Ready {
    fn end(&self) -> u64 {
        self.first + self.recycled.len() as u64
    }
}

fn segment_name(number: u64) -> String {
    name_of(FileId::Segment(number))
}

impl Spares {
    /// `count` spares exist, from segment `first` on.
    pub fn new(files: Files, segment_len: u64, first: u64, count: usize) -> Self {
        let ready = Mutex::new(Ready { first, recycled: vec![false; count].into() });
        Self {
            files,
            segment_len,
            ready,
            changing: Mutex::new(()),
            left_in_use: 0.into(),
            free: 0.into(),
        }
    }

    fn count(&self) -> usize {
        self.ready.lock().recycled.len()
    }

    /// The bytes that the log can take without asking the file system for more.
    pub fn reserved(&self) -> u64 {
        self.left_in_use.load(Relaxed) + self.count() as u64 * self.segment_len
    }

    pub fn set_left_in_use(&self, len: u64) {
        self.left_in_use.store(len, Relaxed);
    }

    pub fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    /// The last of the free space is left to checkpoints, which are what frees more.
    pub fn can_grow(&self) -> bool {
        self.free() >= 2 * self.segment_len
    }

    pub fn wants_more(&self) -> bool {
        self.count() < LEAST && self.can_grow()
    }

    pub fn measure_free(&self) -> Result<u64> {
        self.free.store(self.files.space()?.free, Relaxed);
        Ok(self.free())
    }

    /// Opens the next segment, and says whether it has been written before. Safe to repeat.
    pub fn take(&self, number: u64) -> Result<(Handle, bool)> {
        let pop = || {
            let mut ready = self.ready.lock();
            if number < ready.first {
                return Some(false);
            }
            ready.recycled.pop_front().inspect(|_| ready.first += 1)
        };
        let recycled = match pop() {
            Some(recycled) => recycled,
            None => {
                let _changing = self.changing.lock();
                if self.count() == 0 {
                    self.add_new()?;
                }
                pop().expect("one is ready")
            }
        };
        Ok((self.files.open(&segment_name(number))?, recycled))
    }

    /// Makes a segment longer than the rest, for one very large frame.
    pub fn grow(&self, segment: &Handle, len: u64) -> Result<()> {
        self.free_up(len)?;
        segment.allocate(len)?;
        segment.sync()
    }

    /// Gives up spares, but for the one that acks may need, until this much is free.
    pub fn free_up(&self, len: u64) -> Result<()> {
        if self.measure_free()? < len {
            let _changing = self.changing.lock();
            while self.measure_free()? < len && self.remove_last_beyond(1)? {}
        }
        Ok(())
    }

    pub fn tidy(&self, garbage: &[FileId], frugal: bool) -> Result<()> {
        let _changing = self.changing.lock();
        let wanted = if frugal { LEAST } else { MOST };
        self.recycle(garbage, wanted)?;
        while self.remove_last_beyond(wanted)? {}
        self.measure_free()?;
        while self.wants_more() {
            match self.add_new() {
                Err(StoreError::Full { .. }) => self.free.store(0, Relaxed),
                other => other.and_then(|()| self.measure_free()).map(drop)?,
            }
        }
        Ok(())
    }

    fn recycle(&self, garbage: &[FileId], wanted: usize) -> Result<()> {
        let end = self.ready.lock().end();
        let room = wanted.saturating_sub(self.count());
        let mut count = 0;
        for &id in garbage {
            let name = name_of(id);
            let fits = matches!(id, FileId::Segment(_))
                && count < room
                && self.files.open(&name)?.size()? == self.segment_len;
            match fits.then(|| self.files.rename(&name, &segment_name(end + count as u64))) {
                Some(Ok(())) => count += 1,
                None | Some(Err(StoreError::Full { .. })) => self.files.remove(&name)?,
                Some(Err(error)) => return Err(error),
            }
        }
        // A seal may name a segment only once it is certain to exist.
        if count > 0 {
            self.files.sync()?;
            self.ready.lock().recycled.extend(vec![true; count]);
        }
        Ok(())
    }

    fn add_new(&self) -> Result<()> {
        let name = segment_name(self.ready.lock().end());
        let file = self.files.create(&name)?;
        if let Err(error) = file.allocate(self.segment_len) {
            self.files.remove(&name)?;
            return Err(error);
        }
        file.sync()?;
        self.files.sync()?;
        self.ready.lock().recycled.push_back(false);
        Ok(())
    }

    /// Returns whether there was one to remove.
    fn remove_last_beyond(&self, kept: usize) -> Result<bool> {
        let mut ready = self.ready.lock();
        if ready.recycled.len() <= kept {
            return Ok(false);
        }
        ready.recycled.pop_back();
        let name = segment_name(ready.end());
        drop(ready);
        self.files.remove(&name).map(|()| true)
    }
}
