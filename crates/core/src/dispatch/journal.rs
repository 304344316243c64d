//! The batch being filled, and the message data of recent batches.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};

use crate::ledger::Record;
use crate::{Address, Batch, BatchNo, Extent, Ledger, Millis};

/// A batch is sealed between commands once it is this long.
const FULL_BATCH: u64 = 1 << 20;

/// Message data is copied into buffers of this size, which batches and deliveries then share.
const ARENA: usize = 1 << 20;

/// How much of the newest data stays in memory. Consumers that keep up never touch the disk.
const HOT_BYTES: u64 = 16 << 20;

/// How many extents may stay in memory, over all lanes, after a checkpoint has indexed them.
const EXTENTS_KEPT: usize = 16 << 10;

/// Where some data went.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stored {
    pub at: Address,
    pub checksum: u32,
}

struct Uncommitted {
    data_end: Address,
    len: u64,
}

pub(super) struct Journal {
    pub ledger: Ledger,
    records: Vec<u8>,
    promise: bool,
    /// The open batch's data: what has been frozen to be read, then the rest.
    frozen: Vec<Bytes>,
    arena: BytesMut,
    /// Where the next data goes.
    end: Address,
    sealed: VecDeque<Batch>,
    uncommitted: VecDeque<Uncommitted>,
    uncommitted_len: u64,
    committed_end: Address,
    /// The newest frozen data, in order and without gaps.
    hot: VecDeque<(Address, Bytes)>,
}

impl Journal {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            records: Vec::new(),
            promise: false,
            frozen: Vec::new(),
            arena: BytesMut::new(),
            end: ledger.address,
            sealed: VecDeque::new(),
            uncommitted: VecDeque::new(),
            uncommitted_len: 0,
            committed_end: ledger.address,
            hot: VecDeque::new(),
            ledger,
        }
    }

    pub fn log(&mut self, record: Record) {
        postcard::to_io(&record, &mut self.records).expect("a vector takes any length");
        self.ledger.apply(record);
    }

    /// Asks that the open batch be synced before it counts as committed.
    pub fn promise_if(&mut self, durable: bool) {
        self.promise |= durable && !self.is_empty();
    }

    /// Copies message data into the open batch. A record that points at it must follow.
    pub fn store(&mut self, data: &[u8]) -> Stored {
        if self.arena.capacity() - self.arena.len() < data.len() {
            self.freeze();
            self.arena = BytesMut::with_capacity(data.len().max(ARENA));
        }
        self.arena.extend_from_slice(data);
        let at = self.end;
        self.end += data.len() as u64;
        Stored { at, checksum: crc32fast::hash(data) }
    }

    /// The data of a recent extent, if it is still in memory.
    pub fn read(&mut self, extent: &Extent) -> Option<Bytes> {
        if extent.end() > self.end - self.arena.len() as u64 {
            self.freeze();
        }
        let (start, data) =
            &self.hot[self.hot.partition_point(|(start, _)| *start <= extent.at).checked_sub(1)?];
        let offset = (extent.at - start) as usize;
        Some(data.slice(offset..offset + extent.len as usize))
    }

    pub fn is_hot(&self, extent: &Extent) -> bool {
        extent.at >= self.hot_start()
    }

    fn hot_start(&self) -> Address {
        self.hot.front().map_or(self.end - self.arena.len() as u64, |(start, _)| *start)
    }

    fn freeze(&mut self) {
        if !self.arena.is_empty() {
            let data = self.arena.split().freeze();
            self.hot.push_back((self.end - data.len() as u64, data.clone()));
            self.frozen.push(data);
        }
    }

    /// The batch to wait for before the data at this address may be delivered.
    pub fn batch_of(&self, at: Address) -> BatchNo {
        if at < self.committed_end {
            return 0;
        }
        let later = self.uncommitted.iter().rev().take_while(|batch| batch.data_end > at).count();
        self.open() - later as u64
    }

    pub fn open(&self) -> BatchNo {
        self.ledger.batch + 1
    }

    /// The batch that holds the latest record.
    pub fn latest(&self) -> BatchNo {
        if self.is_empty() { self.ledger.batch } else { self.open() }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn has_promise(&self) -> bool {
        self.promise
    }

    fn open_len(&self) -> u64 {
        self.records.len() as u64 + (self.end - self.ledger.address)
    }

    /// The bytes that have yet to be committed, open batch included.
    pub fn pending_len(&self) -> u64 {
        self.uncommitted_len + self.open_len()
    }

    pub fn is_full(&self) -> bool {
        self.open_len() >= FULL_BATCH
    }

    pub fn seal_if_full(&mut self, now: Millis) {
        if self.is_full() {
            self.seal(now);
        }
    }

    pub fn seal(&mut self, now: Millis) {
        if self.is_empty() {
            return;
        }
        self.freeze();
        self.uncommitted.push_back(Uncommitted { data_end: self.end, len: self.open_len() });
        self.uncommitted_len += self.open_len();
        let batch = Batch {
            version: Batch::VERSION,
            number: self.open(),
            time: now,
            promise: mem::take(&mut self.promise),
            records: mem::take(&mut self.records).into(),
            address: self.ledger.address,
            data_len: self.end - self.ledger.address,
            data: mem::take(&mut self.frozen),
        };
        self.ledger.end_batch(&batch);
        self.sealed.push_back(batch);
    }

    pub fn next_sealed(&mut self) -> Option<Batch> {
        self.sealed.pop_front()
    }

    pub fn commit(&mut self, number: BatchNo) {
        let still_pending = (self.ledger.batch - number) as usize;
        for batch in self.uncommitted.drain(..self.uncommitted.len() - still_pending) {
            self.uncommitted_len -= batch.len;
            self.committed_end = batch.data_end;
        }
        self.evict_beyond(HOT_BYTES);
    }

    /// Only what is committed goes, as only that can be read back from the disk.
    pub fn evict_beyond(&mut self, kept: u64) {
        let evict_below = self.committed_end.min(self.end.saturating_sub(kept));
        while self
            .hot
            .pop_front_if(|(start, data)| *start + data.len() as u64 <= evict_below)
            .is_some()
        {}
    }

    pub fn adopt(&mut self, checkpoint: &Ledger) {
        let (hot_start, mut budget) = (self.hot_start(), EXTENTS_KEPT);
        // Consumers that keep up go on reading from memory, and do not notice.
        self.ledger.adopt(checkpoint, |lane| {
            let keeps_up = lane.index.recent.front().is_some_and(|extent| {
                extent.at >= hot_start && lane.live.first().is_some_and(|head| head >= extent.first)
            });
            let left = budget.checked_sub(lane.index.recent.len()).filter(|_| keeps_up);
            left.inspect(|left| budget = *left).is_some()
        });
    }
}
