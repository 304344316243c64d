//! The thread that writes the log. Whatever arrives during one sync shares the next.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use openraft::alias::{EntryOf, VoteOf};
use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::warn;
use warren_store::{Entry, Log, Placed, StoreError};

use super::log_store::Table;
use super::stored::{self, Item};
use super::{Types, failed};
use crate::EngineError;
use crate::driver::Input;

/// How long a write that carries no promise may stay unsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(100);

const RETRY_WHEN_FULL: Duration = Duration::from_millis(200);

pub(super) enum Job {
    Append(Vec<EntryOf<Types>>, IOFlushed<Types>),
    Vote(VoteOf<Types>, oneshot::Sender<()>),
    Close(oneshot::Sender<Result<(), StoreError>>),
}

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub fn spawn(
        log: Log,
        table: Arc<Mutex<Table>>,
        inbox: tokio::sync::mpsc::UnboundedSender<Input>,
    ) -> Result<Self, EngineError> {
        let (sender, jobs) = mpsc::channel();
        let work = move || {
            let mut worker = Worker { log, table, jobs, waiting: Vec::new(), sync_by: None };
            if let Err(error) = worker.run() {
                // Before the worker is dropped, so that this is the error that gets reported.
                inbox.send(Input::Fatal(EngineError::Store(error).into())).ok();
            }
        };
        thread::Builder::new().name("log".into()).spawn(work).map_err(EngineError::Thread)?;
        Ok(Self(sender))
    }

    pub fn jobs(&self) -> mpsc::Sender<Job> {
        self.0.clone()
    }

    pub async fn close(self) -> Result<(), EngineError> {
        let (closed, is_closed) = oneshot::channel();
        self.0.send(Job::Close(closed)).map_err(failed)?;
        Ok(is_closed.await.map_err(failed)??)
    }
}

struct Worker {
    log: Log,
    table: Arc<Mutex<Table>>,
    jobs: mpsc::Receiver<Job>,
    /// Appends that are written, and wait for a sync.
    waiting: Vec<IOFlushed<Types>>,
    sync_by: Option<Instant>,
}

impl Worker {
    fn run(&mut self) -> Result<(), StoreError> {
        while let Some(job) = self.next_job()? {
            match job {
                Job::Append(entries, flushed) => self.append(entries, flushed)?,
                Job::Vote(vote, saved) => {
                    self.write(&Entry {
                        consensus: stored::encode(&Item::Vote(vote)),
                        batch: None,
                    })?;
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
        flushed: IOFlushed<Types>,
    ) -> Result<(), StoreError> {
        let mut needs_sync = !self.waiting.is_empty();
        for entry in entries {
            let (index, entry) = (entry.log_id.index, stored::to_stored(entry));
            // With no other member, nothing but a promise depends on the sync.
            needs_sync |= entry.batch.as_ref().is_none_or(|batch| batch.promise);
            let placed = self.write(&entry)?;
            self.table.lock().slot_mut(index).placed = Some(placed);
        }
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
        self.log.sync()?;
        self.sync_by = None;
        self.waiting.drain(..).for_each(|flushed| flushed.io_completed(Ok(())));
        Ok(())
    }
}
