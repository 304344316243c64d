//! One broker process. It does what the engine does, but as separate steps that the simulation
//! may take in any order: each of the engine's threads is a queue of work here.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use warren_core::{Batch, Dispatcher, Millis};
use warren_store::{
    Checkpoint, Entry, Log, Options, Placed, Read, Recovered, Recovery, Result, Store, StoreError,
    Tail, View, Written,
};

use crate::disk::FakeDisk;
use crate::world::Bug;

/// Small, so that a short run rolls, recycles, checkpoints and compacts many times.
pub const SEGMENT_LEN: u64 = 32 << 10;

pub const OPTIONS: Options =
    Options { salt: 7, segment_len: Some(SEGMENT_LEN), watermark: Some(2 * SEGMENT_LEN) };

pub struct Node {
    pub dispatcher: Dispatcher,
    pub store: Arc<Store>,
    log: Log,
    tail: Tail,
    bug: Option<Bug>,
    unwritten: VecDeque<Batch>,
    /// Written, and how many of those are synced.
    uncommitted: VecDeque<(Batch, Placed)>,
    synced: usize,
    checkpoint: Option<Checkpoint>,
    written: Option<Written>,
    reads: Vec<Read>,
}

impl Node {
    pub fn start(disk: &FakeDisk, now: Millis, bug: Option<Bug>) -> Result<Self> {
        let mut recovery = Recovery::start(Arc::new(disk.clone()), OPTIONS)?;
        while let Some((entry, placed)) = recovery.next_entry()? {
            recovery.apply(&entry, placed)?;
        }
        let Recovered { store, log, tail, ledger, .. } = recovery.finish()?;
        let mut dispatcher = Dispatcher::new(ledger, now, false);
        dispatcher.add_vhost("/".into());
        Ok(Self {
            dispatcher,
            store,
            log,
            tail,
            bug,
            unwritten: VecDeque::new(),
            uncommitted: VecDeque::new(),
            synced: 0,
            checkpoint: None,
            written: None,
            reads: Vec::new(),
        })
    }

    /// The driver's round, without its inputs.
    pub fn dispatch(&mut self, now: Millis) {
        self.dispatcher.advance_time(now);
        self.dispatcher.set_room(self.store.room());
        self.dispatcher.run();
        self.dispatcher.newly_parked().for_each(drop);
        while let Some(load) = self.dispatcher.next_load() {
            self.reads.push(self.tail.locate(load));
        }
    }

    /// Returns whether it wrote a batch. A full disk leaves the batch for another time.
    pub fn write_next(&mut self) -> Result<bool> {
        self.unwritten.extend(std::iter::from_fn(|| self.dispatcher.next_batch()));
        let Some(batch) = self.unwritten.front().cloned() else {
            return self.log.vouch().map(|()| false);
        };
        match self.log.append(&Entry { consensus: Bytes::new(), batch: Some(batch.clone()) }) {
            Err(StoreError::Full { .. }) => return Ok(false),
            placed => self.uncommitted.push_back((batch, placed?)),
        }
        Ok(self.unwritten.pop_front().is_some())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.log.sync().map(|()| self.synced = self.uncommitted.len())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.dispatcher.stop();
        self.flush()?;
        self.log.close()
    }

    /// Returns whether it committed a batch.
    pub fn commit_next(&mut self) -> bool {
        let may_commit = |batch: &Batch| {
            self.synced > 0 || !batch.promise || self.bug == Some(Bug::ConfirmBeforeSync)
        };
        let Some((batch, placed)) = self.uncommitted.pop_front_if(|(batch, _)| may_commit(batch))
        else {
            return false;
        };
        self.synced = self.synced.saturating_sub(1);
        self.dispatcher.commit(batch.number);
        self.tail.commit(placed, Some(&batch));
        self.take_checkpoint_if_ready();
        true
    }

    /// Returns whether there was a read to finish.
    pub fn finish_read(&mut self, choose: impl FnOnce(usize) -> usize) -> Result<bool> {
        if self.reads.is_empty() {
            return Ok(false);
        }
        let read = self.reads.swap_remove(choose(self.reads.len()));
        self.dispatcher.loaded(read.ticket, self.store.read(read)?);
        Ok(true)
    }

    /// Begins, writes or adopts a checkpoint, whichever is next. Returns whether one was adopted.
    pub fn advance_checkpoint(&mut self, now: Millis) -> Result<bool> {
        if let Some(written) = self.written.take() {
            self.dispatcher.adopt(&self.tail.finish(written, now));
            return Ok(true);
        }
        match self.checkpoint.take().map(|checkpoint| self.store.write_checkpoint(checkpoint)) {
            Some(Err(StoreError::Full { .. })) => self.tail.give_up(now),
            Some(written) => self.written = Some(written?),
            None if self.tail.due_at(self.dispatcher.ledger()).is_some_and(|due| due <= now) => {
                self.tail.begin(self.dispatcher.snapshot());
                self.take_checkpoint_if_ready();
            }
            None => {}
        }
        Ok(false)
    }

    fn take_checkpoint_if_ready(&mut self) {
        self.checkpoint = self.checkpoint.take().or_else(|| self.tail.take_ready(Bytes::new));
    }

    pub fn tidy(&mut self, idle: bool) -> Result<()> {
        self.store.tidy(&self.tail.take_garbage(u64::MAX), idle)
    }

    /// `None` unless all is committed and no checkpoint is under way.
    pub fn view(&mut self) -> Option<View> {
        let is_settled = !self.dispatcher.has_unsealed()
            && self.dispatcher.uncommitted() == 0
            && self.tail.is_idle();
        is_settled.then(|| self.tail.view(self.dispatcher.ledger().clone()))
    }

    /// Seals, writes, syncs and commits all that it can. Returns whether there was anything.
    pub fn flush(&mut self) -> Result<bool> {
        self.dispatcher.seal();
        while self.write_next()? {}
        self.sync()?;
        Ok(std::iter::from_fn(|| self.commit_next().then_some(())).count() > 0)
    }
}
