//! Raft's view of the log. The files are only ever appended to: even a truncation is an item there.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use warren_store::{Log, Placed, Store};

use super::Types;
use super::stored::{self, Item};
use super::table::{SharedTable, Slot};
use super::writer::Writer;
use crate::EngineError;
use crate::cluster::Identity;
use crate::driver::{Inbox, Input};

/// How much goes to another node in one request, unless one entry is larger.
const FULL_REQUEST: u64 = 1 << 20;

/// How much a leader keeps in memory for followers that are a little behind. The dispatcher holds
/// the same bytes anyway.
const KEPT_FOR_FOLLOWERS: u64 = 16 << 20;

#[derive(Clone)]
pub(super) struct LogStore {
    pub table: SharedTable,
    pub store: Arc<Store>,
    writer: Writer,
    inbox: Inbox,
    has_peers: bool,
    /// Goes to the disk with the next entry, so that it costs no write of its own.
    committed: Option<u64>,
}

impl LogStore {
    pub fn start(
        store: Arc<Store>,
        log: Log,
        table: SharedTable,
        has_peers: bool,
        inbox: Inbox,
    ) -> Result<Self, EngineError> {
        let writer = Writer::spawn(log, table.clone(), has_peers, inbox.clone())?;
        Ok(Self { table, store, writer, inbox, has_peers, committed: None })
    }

    pub fn set_identity(&self, identity: Identity) {
        self.table.lock().identity = identity;
        drop(self.writer.note(Item::Identity(identity)));
    }

    /// Lets go of an applied entry, and says where it lies. Others may have committed it before this
    /// node has written it.
    pub async fn release(&self, log_id: LogIdOf<Types>) -> Option<Placed> {
        loop {
            {
                let mut table = self.table.lock();
                let leads = self.has_peers && log_id.leader_id.node_id == table.identity.node;
                let slot = table.slot_mut(log_id.index)?;
                if let (Some(placed), len) = (slot.placed, slot.len()) {
                    table.cache(log_id.index, len, if leads { KEPT_FOR_FOLLOWERS } else { 0 });
                    return Some(placed);
                }
            }
            self.writer.has_written().await;
        }
    }

    pub async fn close(&self) -> Result<(), EngineError> {
        self.writer.close().await
    }

    async fn read(
        &self,
        range: impl RangeBounds<u64>,
        most_bytes: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let slots: Vec<_> = {
            let table = self.table.lock();
            let start = match range.start_bound() {
                Bound::Included(index) => table.place_of(*index),
                Bound::Excluded(index) => table.place_of(index + 1),
                Bound::Unbounded => 0,
            };
            let mut taken = 0;
            let is_wanted = |slot: &&Slot| {
                let has_room = taken < most_bytes;
                taken += slot.len();
                has_room && range.contains(&slot.log_id.index)
            };
            table.slots.range(start..).take_while(is_wanted).cloned().collect()
        };
        if slots.iter().all(|slot| slot.entry.is_some()) {
            return Ok(slots.into_iter().filter_map(|slot| Some(*slot.entry?)).collect());
        }
        let this = self.clone();
        let read_all = move || slots.into_iter().map(|slot| this.read_from_disk(slot)).collect();
        tokio::task::spawn_blocking(read_all).await?
    }

    fn read_from_disk(&self, slot: Slot) -> io::Result<EntryOf<Types>> {
        if let Some(entry) = slot.entry {
            return Ok(*entry);
        }
        let placed = slot.placed.expect("it was written before it was released");
        let entry = self.store.read_entry(placed).map_err(|error| {
            let for_raft = io::Error::other(error.to_string());
            // Raft would pass on only the text, and damage can be repaired.
            self.inbox.send(Input::Fatal(EngineError::Store(error).into()));
            for_raft
        })?;
        stored::from_stored(entry)
            .ok_or_else(|| io::Error::other(format!("no entry {} at {placed:?}", slot.log_id)))
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(range, u64::MAX).await
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start..end, FULL_REQUEST).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.table.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let table = self.table.lock();
        Ok(LogState { last_purged_log_id: table.purged, last_log_id: table.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.writer.note(Item::Vote(*vote)).await.map_err(io::Error::other)?;
        self.table.lock().vote = Some(*vote);
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.committed = committed.index();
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
        self.writer.append(entries, self.committed, flushed)
    }

    /// Waits for the writer, so that no write of an overruled entry can finish later.
    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let from = last.next_index();
        self.writer.note(Item::Truncate { from }).await.map_err(io::Error::other)?;
        let mut table = self.table.lock();
        let kept = table.place_of(from);
        table.slots.truncate(kept);
        Ok(())
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        let mut table = self.table.lock();
        let end = table.place_of(log_id.index + 1);
        table.slots.drain(..end);
        table.purged = Some(log_id);
        Ok(())
    }
}
