//! The thread that writes the log. Whatever arrives during one sync shares the next.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use openraft::alias::EntryOf;
use openraft::storage::IOFlushed;
use tokio::sync::{Notify, oneshot};
use tracing::warn;
use warren_core::Histogram;
use warren_store::{Entry, Log, Placed, StoreError};

use super::stored::{self, Item};
use super::table::SharedTable;
use super::{Types, failed};
use crate::EngineError;
use crate::driver::{Inbox, Input};

/// How long a write that carries no promise may stay unsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(100);

const RETRY_WHEN_FULL: Duration = Duration::from_millis(200);

enum Job {
    Append(Vec<EntryOf<Types>>, Option<u64>, IOFlushed<Types>),
    Note(Box<Item>, oneshot::Sender<()>),
    Close(oneshot::Sender<Result<(), StoreError>>),
}

#[derive(Clone)]
pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    written: Arc<Notify>,
}

impl Writer {
    pub fn spawn(
        log: Log,
        table: SharedTable,
        has_peers: bool,
        inbox: Inbox,
    ) -> Result<Self, EngineError> {
        let ((sender, jobs), written) = (mpsc::channel(), Arc::new(Notify::new()));
        let writer = Self { jobs: sender, written: written.clone() };
        let work = move || {
            let (waiting, sync_by) = (Vec::new(), None);
            let mut worker = Worker { log, table, has_peers, jobs, written, waiting, sync_by };
            if let Err(error) = worker.run() {
                // Before the worker is dropped, so that this is the error that gets reported.
                inbox.send(Input::Fatal(EngineError::Store(error).into()));
            }
        };
        thread::Builder::new().name("log".into()).spawn(work).map_err(EngineError::Thread)?;
        Ok(writer)
    }

    pub fn append(
        &self,
        entries: Vec<EntryOf<Types>>,
        committed: Option<u64>,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let sent = self.jobs.send(Job::Append(entries, committed, flushed));
        sent.map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    /// The answer comes once the item, and all before it, is synced.
    pub fn note(&self, item: Item) -> oneshot::Receiver<()> {
        let (saved, is_saved) = oneshot::channel();
        self.jobs.send(Job::Note(item.into(), saved)).ok();
        is_saved
    }

    /// Returns once entries have been written since it last did.
    pub async fn has_written(&self) {
        self.written.notified().await;
    }

    pub async fn close(&self) -> Result<(), EngineError> {
        let (closed, is_closed) = oneshot::channel();
        self.jobs.send(Job::Close(closed)).map_err(failed)?;
        Ok(is_closed.await.map_err(failed)??)
    }
}

struct Worker {
    log: Log,
    table: SharedTable,
    has_peers: bool,
    jobs: mpsc::Receiver<Job>,
    written: Arc<Notify>,
    /// Appends that are written, and wait for a sync.
    waiting: Vec<IOFlushed<Types>>,
    sync_by: Option<Instant>,
}

impl Worker {
    fn run(&mut self) -> Result<(), StoreError> {
        while let Some(job) = self.next_job()? {
            match job {
                Job::Append(entries, committed, flushed) => {
                    self.append(entries, committed, flushed)?
                }
                Job::Note(item, saved) => {
                    self.write(&item.to_stored())?;
                    self.sync()?;
                    saved.send(()).ok();
                }
                Job::Close(closed) => {
                    closed.send(self.log.close()).ok();
                    break;
                }
            }
        }
        Ok(())
    }

    /// Syncs when that is due, and whenever somebody waits and there is nothing more to write.
    fn next_job(&mut self) -> Result<Option<Job>, StoreError> {
        loop {
            let time_left = self.sync_by.map(|due| due.saturating_duration_since(Instant::now()));
            if time_left != Some(Duration::ZERO)
                && let Ok(job) = self.jobs.try_recv()
            {
                return Ok(Some(job));
            }
            let Some(time_left) = time_left else {
                self.log.vouch()?;
                return Ok(self.jobs.recv().ok());
            };
            if self.waiting.is_empty() && !time_left.is_zero() {
                match self.jobs.recv_timeout(time_left) {
                    Ok(job) => return Ok(Some(job)),
                    Err(RecvTimeoutError::Disconnected) => return Ok(None),
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
            self.sync()?;
        }
    }

    fn append(
        &mut self,
        entries: Vec<EntryOf<Types>>,
        committed: Option<u64>,
        flushed: IOFlushed<Types>,
    ) -> Result<(), StoreError> {
        let mut needs_sync = self.has_peers || !self.waiting.is_empty();
        for entry in entries {
            let (index, entry) = (entry.log_id.index, stored::to_stored(entry, committed));
            // With no other member, nothing but a promise depends on the sync.
            needs_sync |= entry.batch.as_ref().is_none_or(|batch| batch.promise);
            let placed = self.write(&entry)?;
            // A snapshot may have taken its place meanwhile.
            if let Some(slot) = self.table.lock().slot_mut(index) {
                slot.placed = Some(placed);
            }
        }
        self.written.notify_one();
        if needs_sync {
            self.waiting.push(flushed)
        } else {
            flushed.io_completed(Ok(()))
        }
        Ok(())
    }

    /// Space is reserved before a batch is proposed, so the disk is full here only if that reserve
    /// has run out too. Nothing is lost by waiting.
    fn write(&mut self, entry: &Entry) -> Result<Placed, StoreError> {
        let mut has_warned = false;
        loop {
            match self.log.append(entry) {
                Err(error @ StoreError::Full { .. }) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("{error}; the log waits for space");
                    }
                    self.sync()?;
                    thread::sleep(RETRY_WHEN_FULL);
                }
                result => {
                    self.sync_by.get_or_insert_with(|| Instant::now() + SYNC_WITHIN);
                    return result;
                }
            }
        }
    }

    fn sync(&mut self) -> Result<(), StoreError> {
        let start = Instant::now();
        self.log.sync()?;
        let micros = start.elapsed().as_micros() as u64;
        self.sync_by = None;
        self.table.lock().syncs.observe(&Histogram::MICROS, micros, 1);
        self.waiting.drain(..).for_each(|flushed| flushed.io_completed(Ok(())));
        Ok(())
    }
}
