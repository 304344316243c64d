//! Raft's view of the log. Entries stay in memory until they are applied.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, mpsc};

use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use warren_store::{Placed, Store};

use super::writer::Job;
use super::{Types, network, stored};

/// The entries since the last checkpoint.
pub(super) struct Table {
    pub vote: Option<VoteOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub slots: VecDeque<Slot>,
}

/// At least one of `placed` and `entry` is there.
#[derive(Clone)]
pub(super) struct Slot {
    pub log_id: LogIdOf<Types>,
    pub placed: Option<Placed>,
    pub entry: Option<Box<EntryOf<Types>>>,
}

impl Table {
    /// Where the slot of this index is, or would be, or else the nearest end.
    fn place_of(&self, index: u64) -> usize {
        let first = self.slots.front().map_or(0, |slot| slot.log_id.index);
        (index.saturating_sub(first) as usize).min(self.slots.len())
    }

    pub fn slot_mut(&mut self, index: u64) -> &mut Slot {
        let at = self.place_of(index);
        &mut self.slots[at]
    }
}

#[derive(Clone)]
pub(super) struct LogStore {
    table: Arc<Mutex<Table>>,
    writer: mpsc::Sender<Job>,
    store: Arc<Store>,
}

impl LogStore {
    pub fn new(table: Arc<Mutex<Table>>, writer: mpsc::Sender<Job>, store: Arc<Store>) -> Self {
        Self { table, writer, store }
    }

    pub fn vote(&self) -> Option<VoteOf<Types>> {
        self.table.lock().vote
    }

    /// Lets go of an applied entry, and says where it lies.
    pub fn release(&self, index: u64) -> Placed {
        let mut table = self.table.lock();
        let slot = table.slot_mut(index);
        slot.entry = None;
        slot.placed.expect("the only voter has written whatever is committed")
    }

    fn submit(&self, job: Job) -> io::Result<()> {
        self.writer.send(job).map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    async fn entry_of(&self, slot: Slot) -> io::Result<EntryOf<Types>> {
        if let Some(entry) = slot.entry {
            return Ok(*entry);
        }
        let (store, placed) =
            (self.store.clone(), slot.placed.expect("it was written before it was released"));
        let entry = tokio::task::spawn_blocking(move || store.read_entry(placed))
            .await?
            .map_err(io::Error::other)?;
        stored::from_stored(entry)
            .ok_or_else(|| io::Error::other(format!("no entry {} at {placed:?}", slot.log_id)))
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let slots: Vec<_> = {
            let table = self.table.lock();
            let start = match range.start_bound() {
                Bound::Included(index) => table.place_of(*index),
                Bound::Excluded(index) => table.place_of(index + 1),
                Bound::Unbounded => 0,
            };
            table
                .slots
                .range(start..)
                .take_while(|slot| range.contains(&slot.log_id.index))
                .cloned()
                .collect()
        };
        let mut entries = Vec::with_capacity(slots.len());
        for slot in slots {
            entries.push(self.entry_of(slot).await?);
        }
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let table = self.table.lock();
        let last_log_id = table.slots.back().map(|slot| slot.log_id).or(table.purged);
        Ok(LogState { last_purged_log_id: table.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let (saved, is_saved) = oneshot::channel();
        self.submit(Job::Vote(*vote, saved))?;
        is_saved.await.map_err(io::Error::other)?;
        self.table.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let slots = entries.iter().map(|entry| Slot {
            log_id: entry.log_id,
            placed: None,
            entry: Some(entry.clone().into()),
        });
        self.table.lock().slots.extend(slots);
        self.submit(Job::Append(entries, flushed))
    }

    async fn truncate_after(&mut self, _: Option<LogIdOf<Types>>) -> io::Result<()> {
        Err(network::no_peers())
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        let mut table = self.table.lock();
        let end = table.place_of(log_id.index + 1);
        table.slots.drain(..end);
        table.purged = Some(log_id);
        Ok(())
    }
}
