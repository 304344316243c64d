//! Messages that have to come back from the disk: what to read, and what has been read.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Dispatcher;
use crate::{Extent, IdMap, LaneId, Seq, Span};

const CACHE_BYTES: u64 = 16 << 20;
/// How many chunks are kept of a lane that is read in order, and of one that is read here and there.
const CHUNKS_IN_ORDER: usize = 4;
const CHUNKS_SCATTERED: usize = 1024;

/// So that delivering, sorting and browsing do not wait for each other.
const LOADS_FOR_EACH_LANE: usize = 3;
const LOADS_AT_ONCE: usize = 4;

/// Reads start small and double while a lane is read straight through.
const LEAST_READ: u64 = 16 << 10;
const FIRST_READ: u64 = 128 << 10;
const MOST_READ: u64 = 1 << 20;

/// Names a [`Load`] in its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    lane: LaneId,
    from: Seq,
}

/// Asks for the extent that holds message `from`, and for those after it up to `len` bytes.
#[derive(Debug)]
pub struct Load {
    pub ticket: Ticket,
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
    is_scattered: bool,
}

struct Chunk {
    serial: u64,
    loaded: Loaded,
    /// The wish that reads on from here, and the message whose use makes it.
    read_ahead: Option<(Seq, Wish)>,
}

impl Chunk {
    fn find(&self, seq: Seq) -> Option<&Extent> {
        let extents = &self.loaded.extents;
        if seq < extents[0].first {
            return None;
        }
        extents.get(extents.partition_point(|it| it.seqs().end <= seq)).filter(|it| it.first <= seq)
    }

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
    /// From when each is made until it is loaded.
    wishes: IdMap<LaneId, Vec<Wish>>,
    unstarted: VecDeque<(LaneId, Wish)>,
    started: usize,
}

impl ColdCache {
    pub fn peek(&self, lane: LaneId, seq: Seq) -> Option<&Extent> {
        self.chunks.get(&lane)?.iter().rev().find_map(|chunk| chunk.find(seq))
    }

    /// On a miss the message is sent for, and its queue is woken when it has come.
    pub fn get(&mut self, lane: LaneId, seq: Seq, is_scattered: bool) -> Option<(Extent, Bytes)> {
        let mut chunks = self.chunks.get_mut(&lane).into_iter().flat_map(|it| it.iter_mut().rev());
        let found = chunks.find_map(|chunk| {
            let extent = *chunk.find(seq)?;
            let data = chunk.loaded.data.slice(extent.at as usize..extent.end() as usize);
            Some((extent, data, chunk.read_ahead.take_if(|(trigger, _)| *trigger <= seq)))
        });
        let Some((extent, data, read_ahead)) = found else {
            let len = if is_scattered { LEAST_READ } else { FIRST_READ };
            self.wish(lane, Wish { from: seq, len, is_read_ahead: false, is_scattered });
            return None;
        };
        if let Some((_, wish)) = read_ahead.filter(|(_, wish)| self.peek(lane, wish.from).is_none())
        {
            self.wish(lane, wish);
        }
        Some((extent, data))
    }

    fn wish(&mut self, lane: LaneId, wish: Wish) {
        let wishes = self.wishes.entry(lane).or_default();
        if wishes.len() < LOADS_FOR_EACH_LANE && wishes.iter().all(|other| other.from != wish.from)
        {
            wishes.push(wish);
            self.unstarted.push_back((lane, wish));
        }
    }

    fn take_wish(&mut self, Ticket { lane, from }: Ticket) -> Wish {
        let wishes = self.wishes.get_mut(&lane).expect("only what was wished for is loaded");
        let wish =
            wishes.swap_remove(wishes.iter().position(|it| it.from == from).expect("as above"));
        if wishes.is_empty() {
            self.wishes.remove(&lane);
        }
        wish
    }

    /// Small enough that every lane being read can keep two chunks in the cache.
    fn fair_read(&self) -> u64 {
        (CACHE_BYTES / (3 * self.chunks.len().max(self.wishes.len()) as u64 + 1))
            .clamp(LEAST_READ, MOST_READ)
    }

    fn insert(&mut self, ticket: Ticket, loaded: Loaded) {
        let (lane, wish) = (ticket.lane, self.take_wish(ticket));
        self.started -= 1;
        let (Some(first), Some(last)) = (loaded.extents.first(), loaded.extents.last()) else {
            return;
        };
        let end = last.seqs().end;
        // A first read has to prove itself useful before it leads to a second.
        let trigger = if wish.is_read_ahead { 0 } else { wish.from.max(first.first).midpoint(end) };
        let next =
            Wish { from: end, len: (wish.len * 2).min(MOST_READ), is_read_ahead: true, ..wish };
        self.serial += 1;
        let chunk = Chunk { serial: self.serial, loaded, read_ahead: Some((trigger, next)) };

        let most = if wish.is_scattered { CHUNKS_SCATTERED } else { CHUNKS_IN_ORDER };
        if self.chunks.get(&lane).is_some_and(|chunks| chunks.len() >= most) {
            self.evict_oldest_of(lane);
        }
        // However large a message is, it has to be at hand together with its error.
        while self.len + chunk.len() > CACHE_BYTES
            && self.by_age.len() > 1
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
        while self.cold.started < LOADS_AT_ONCE {
            let (lane, wish) = self.cold.unstarted.pop_front()?;
            if let Some(load) = self.plan_load(lane, wish) {
                self.cold.started += 1;
                return Some(load);
            }
            self.cold.take_wish(Ticket { lane, from: wish.from });
            self.wake(lane.queue);
        }
        None
    }

    pub fn loaded(&mut self, ticket: Ticket, loaded: Loaded) {
        self.cold.insert(ticket, loaded);
        // At once, before another read can push this one out.
        self.give_turn(ticket.lane.queue);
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
        Some(Load { ticket: Ticket { lane: id, from: wish.from }, from, len, source })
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
