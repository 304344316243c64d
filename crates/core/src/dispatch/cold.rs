//! Messages that have to come back from the disk: what to read, and what has been read.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Dispatcher;
use crate::{Extent, IdMap, LaneId, Seq, Span};

const CACHE_BYTES: u64 = 16 << 20;
const CHUNKS_FOR_EACH_LANE: usize = 4;
const LOADS_AT_ONCE: usize = 4;

/// Reads start small and double while a lane is read straight through.
const LEAST_READ: u64 = 16 << 10;
const FIRST_READ: u64 = 128 << 10;
const MOST_READ: u64 = 1 << 20;

/// Asks for the extent that holds message `from`, and for those after it up to `len` bytes.
#[derive(Debug)]
pub struct Load {
    pub lane: LaneId,
    pub from: Seq,
    pub len: u64,
    pub source: Source,
}

#[derive(Debug)]
pub enum Source {
    Span(Span),
    /// Extents since the last checkpoint, by their address in the log.
    Log(Vec<Extent>),
}

/// The answer to a [`Load`]: checked extents, by their offset in `data`.
#[derive(Debug, Default)]
pub struct Loaded {
    pub extents: Vec<Extent>,
    pub data: Bytes,
    /// The memory that `data` takes.
    pub capacity: usize,
}

#[derive(Debug, Clone, Copy)]
struct Wish {
    from: Seq,
    len: u64,
    is_read_ahead: bool,
}

struct Chunk {
    serial: u64,
    loaded: Loaded,
    /// The wish that reads on from here, and the message whose use makes it.
    read_ahead: Option<(Seq, Wish)>,
}

impl Chunk {
    fn len(&self) -> u64 {
        (self.loaded.capacity + size_of_val(self.loaded.extents.as_slice())) as u64
    }
}

#[derive(Default)]
pub(super) struct ColdCache {
    chunks: IdMap<LaneId, VecDeque<Chunk>>,
    /// The lane of each chunk, oldest first.
    by_age: BTreeMap<u64, LaneId>,
    serial: u64,
    len: u64,
    /// One for each lane, from when it is made until it is loaded.
    wishes: IdMap<LaneId, Wish>,
    unstarted: VecDeque<LaneId>,
}

impl ColdCache {
    /// On a miss the message is sent for, and its queue is woken when it has come.
    pub fn get(&mut self, lane: LaneId, seq: Seq) -> Option<(Extent, Bytes)> {
        let mut chunks = self.chunks.get_mut(&lane).into_iter().flatten();
        let found = chunks.find_map(|chunk| {
            let Loaded { extents, data, .. } = &chunk.loaded;
            let extent =
                *extents.get(extents.partition_point(|extent| extent.seqs().end <= seq))?;
            let data = (extent.first <= seq)
                .then(|| data.slice(extent.at as usize..extent.end() as usize))?;
            Some((extent, data, chunk.read_ahead.take_if(|(trigger, _)| *trigger <= seq)))
        });
        let Some((extent, data, read_ahead)) = found else {
            self.wish(lane, Wish { from: seq, len: FIRST_READ, is_read_ahead: false });
            return None;
        };
        if let Some((_, wish)) = read_ahead {
            self.wish(lane, wish);
        }
        Some((extent, data))
    }

    fn wish(&mut self, lane: LaneId, wish: Wish) {
        if let Entry::Vacant(entry) = self.wishes.entry(lane) {
            entry.insert(wish);
            self.unstarted.push_back(lane);
        }
    }

    /// Small enough that every lane being read can keep two chunks in the cache.
    fn fair_read(&self) -> u64 {
        (CACHE_BYTES / (3 * self.chunks.len().max(self.wishes.len()) as u64 + 1))
            .clamp(LEAST_READ, MOST_READ)
    }

    fn insert(&mut self, lane: LaneId, loaded: Loaded) {
        let wish = self.wishes.remove(&lane).expect("only what was wished for is loaded");
        let (Some(first), Some(last)) = (loaded.extents.first(), loaded.extents.last()) else {
            return;
        };
        let end = last.seqs().end;
        // A first read has to prove itself useful before it leads to a second.
        let trigger = if wish.is_read_ahead { 0 } else { wish.from.max(first.first).midpoint(end) };
        let next = Wish { from: end, len: (wish.len * 2).min(MOST_READ), is_read_ahead: true };
        self.serial += 1;
        let chunk = Chunk { serial: self.serial, loaded, read_ahead: Some((trigger, next)) };

        if self.chunks.get(&lane).is_some_and(|chunks| chunks.len() >= CHUNKS_FOR_EACH_LANE) {
            self.evict_oldest_of(lane);
        }
        while self.len + chunk.len() > CACHE_BYTES
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.evict_oldest_of(oldest);
        }
        self.len += chunk.len();
        self.by_age.insert(chunk.serial, lane);
        self.chunks.entry(lane).or_default().push_back(chunk);
    }

    pub fn clear(&mut self) {
        (self.chunks, self.by_age, self.len) = Default::default();
    }

    fn evict_oldest_of(&mut self, lane: LaneId) {
        let chunks = self.chunks.get_mut(&lane).expect("the lane has chunks");
        let chunk = chunks.pop_front().expect("a lane with no chunks is removed");
        if chunks.is_empty() {
            self.chunks.remove(&lane);
        }
        self.by_age.remove(&chunk.serial);
        self.len -= chunk.len();
    }
}

impl Dispatcher {
    /// The next read to start. Each must be answered by [`Self::loaded`].
    pub fn next_load(&mut self) -> Option<Load> {
        while self.cold.wishes.len() - self.cold.unstarted.len() < LOADS_AT_ONCE {
            let lane = self.cold.unstarted.pop_front()?;
            if let Some(load) = self.plan_load(lane, self.cold.wishes[&lane]) {
                return Some(load);
            }
            self.cold.wishes.remove(&lane);
            self.wake(lane.queue);
        }
        None
    }

    pub fn loaded(&mut self, lane: LaneId, loaded: Loaded) {
        self.cold.insert(lane, loaded);
        // At once, before another read can push this one out.
        self.pump(lane.queue);
    }

    /// `None` if the messages have gone since the wish, or are in memory anyway.
    fn plan_load(&self, id: LaneId, wish: Wish) -> Option<Load> {
        let lane = self.ledger().lane(id)?;
        let from = lane.live.first_from(wish.from)?;
        if lane.index.recent_at(from).is_some_and(|extent| self.journal.is_hot(extent)) {
            return None;
        }
        let len = wish.len.min(self.cold.fair_read());
        let source = match lane.index.span_at(from) {
            Some(span) => Source::Span(span.clone()),
            None => {
                let cold =
                    lane.index.recent_from(from).take_while(|extent| !self.journal.is_hot(extent));
                Source::Log(Load::take_up_to(len, cold.copied()))
            }
        };
        Some(Load { lane: id, from, len, source })
    }
}

impl Load {
    /// The first extent, and as many after it as fit in `len` bytes with it.
    pub fn take_up_to(len: u64, extents: impl Iterator<Item = Extent>) -> Vec<Extent> {
        let mut total = 0;
        let is_wanted = |extent: &Extent| {
            let is_first = total == 0;
            total += u64::from(extent.len);
            is_first || total <= len
        };
        extents.take_while(is_wanted).collect()
    }
}
