//! The store's slow work, run on other threads: reads, checkpoints, tidying and watermarks.

use std::sync::Arc;
use std::thread;

use tokio::sync::{mpsc, oneshot};
use tracing::{debug, info, warn};
use warren_core::{Alarm, Dispatcher, FileId, LaneId, Ledger, Loaded, Millis, Room};
use warren_store::{Store, StoreError, Tail, Written};

use crate::driver::Input;
use crate::memory::MemoryGauge;
use crate::raft::{Applied, Committed, Consensus};
use crate::{Backup, EngineError};

/// How often free disk and memory are measured.
const MEASURE_EVERY: Millis = 500;

/// After this long with nothing to log, the broker gives back spare disk and memory.
const IDLE_AFTER: Millis = 5_000;

/// Few enough that deleting a deep queue's files does not keep the log waiting for a segment.
const FILES_IN_A_TIDY: usize = 8;

pub(crate) enum Done {
    Read(LaneId, Result<Loaded, StoreError>),
    Checkpoint(Applied, Result<Written, StoreError>),
    Tidy { gauge: MemoryGauge, memory_is_high: bool, result: Result<(), StoreError> },
}

pub(crate) struct Upkeep {
    store: Arc<Store>,
    tail: Tail,
    inbox: mpsc::UnboundedSender<Input>,
    garbage: Vec<FileId>,
    /// Away while a tidy runs.
    gauge: Option<MemoryGauge>,
    measure_at: Millis,
    /// Whether anything was read or committed since the last measurement, and when last that was so.
    was_active: bool,
    active_at: Millis,
    memory_is_high: bool,
    alarm: Option<Alarm>,
    backups_wanted: Vec<oneshot::Sender<Backup>>,
    /// A backup whose ledger waits for its last batch to be committed.
    backup: Option<(Ledger, oneshot::Sender<Backup>)>,
}

impl Upkeep {
    pub fn new(
        store: Arc<Store>,
        tail: Tail,
        mut gauge: MemoryGauge,
        inbox: mpsc::UnboundedSender<Input>,
    ) -> Self {
        debug!(disk = store.watermark(), memory = gauge.watermark, "watermarks");
        Self {
            store,
            tail,
            inbox,
            garbage: Vec::new(),
            memory_is_high: gauge.is_high(),
            gauge: Some(gauge),
            measure_at: 0,
            was_active: true,
            active_at: 0,
            alarm: None,
            backups_wanted: Vec::new(),
            backup: None,
        }
    }

    pub fn room(&mut self, dispatcher: &Dispatcher) -> Room {
        let mut room = self.store.room();
        room.alarm = room.alarm.or(self.memory_is_high.then_some(Alarm::Memory));
        if self.tail.is_overdue(dispatcher.ledger()) {
            room.reserved = 0;
        }
        if room.alarm != self.alarm {
            match room.alarm {
                Some(alarm) => {
                    warn!("{alarm}: publishers wait until there is room; consumers go on")
                }
                None => info!("there is room again: publishers go on"),
            }
            self.alarm = room.alarm;
        }
        room
    }

    /// When [`Self::start_work`] should next be called, at the latest.
    pub fn next_due(&self) -> Millis {
        self.measure_at
    }

    /// Whether no checkpoint or tidy is under way.
    pub fn is_idle(&self) -> bool {
        self.tail.is_idle() && self.gauge.is_some()
    }

    pub fn commit(&mut self, entry: &Committed, consensus: &Consensus) {
        self.was_active = true;
        self.tail.commit(entry.placed, entry.batch.as_ref());
        self.hand_over_backup_if_ready();
        self.write_checkpoint_if_ready(consensus);
    }

    pub fn start_work(&mut self, dispatcher: &mut Dispatcher, consensus: &Consensus, now: Millis) {
        let is_measure_due = now >= self.measure_at;
        if is_measure_due {
            self.measure_at = now + MEASURE_EVERY;
            if std::mem::take(&mut self.was_active) {
                self.active_at = now;
            }
        }
        if dispatcher.is_stopping() {
            return;
        }
        while let Some(load) = dispatcher.next_load() {
            let read = self.tail.locate(load);
            self.was_active = true;
            self.spawn(move |store| Done::Read(read.lane, store.read(read)));
        }
        // Never across a checkpoint, which would change the index under the backup's ledger.
        if self.tail.is_idle()
            && self.backup.is_none()
            && let Some(answer) = self.backups_wanted.pop()
        {
            dispatcher.seal();
            self.backup = Some((dispatcher.ledger().clone(), answer));
            self.hand_over_backup_if_ready();
        }
        if self.backup.is_none()
            && self.tail.due_at(dispatcher.ledger()).is_some_and(|due| due <= now)
        {
            self.tail.begin(dispatcher.snapshot());
            self.write_checkpoint_if_ready(consensus);
        }

        let is_idle = now >= self.active_at + IDLE_AFTER && !self.was_active;
        if is_measure_due && (is_idle || self.memory_is_high) {
            dispatcher.drop_caches();
        }
        self.garbage.append(&mut self.tail.take_garbage());
        if (is_measure_due || !self.garbage.is_empty() || self.store.wants_tidying())
            && let Some(mut gauge) = self.gauge.take()
        {
            let garbage =
                self.garbage.split_off(self.garbage.len().saturating_sub(FILES_IN_A_TIDY));
            self.spawn(move |store| {
                let result = store.tidy(&garbage, is_idle);
                Done::Tidy { memory_is_high: gauge.is_high(), gauge, result }
            });
        }
    }

    pub fn finish(
        &mut self,
        done: Done,
        dispatcher: &mut Dispatcher,
        consensus: &Consensus,
        now: Millis,
    ) -> Result<(), StoreError> {
        match done {
            Done::Read(lane, loaded) => dispatcher.loaded(lane, loaded?),
            Done::Checkpoint(_, Err(error @ StoreError::Full { .. })) => {
                debug!("no room for a checkpoint: {error}");
                self.tail.give_up(now);
            }
            Done::Checkpoint(applied, written) => {
                dispatcher.adopt(self.tail.finish(written?, now));
                consensus.checkpointed(applied);
            }
            Done::Tidy { gauge, memory_is_high, result } => {
                (self.gauge, self.memory_is_high) = (Some(gauge), memory_is_high);
                result?;
            }
        }
        Ok(())
    }

    pub fn ask_for_backup(&mut self, answer: oneshot::Sender<Backup>) {
        self.backups_wanted.push(answer);
    }

    fn hand_over_backup_if_ready(&mut self) {
        if let Some((ledger, answer)) =
            self.backup.take_if(|(ledger, _)| ledger.batch() == self.tail.committed())
        {
            answer.send(Backup { store: self.store.clone(), view: self.tail.view(ledger) }).ok();
        }
    }

    fn write_checkpoint_if_ready(&mut self, consensus: &Consensus) {
        if let Some(checkpoint) = self.tail.take_ready(|| consensus.encode_state()) {
            let applied = consensus.applied().clone();
            let job = self
                .job(move |store| Done::Checkpoint(applied, store.write_checkpoint(checkpoint)));
            // Not on the pool, each of whose threads would keep a checkpoint's worth of freed memory.
            if let Err(error) = thread::Builder::new().name("checkpoint".into()).spawn(job) {
                self.inbox.send(Input::Fatal(EngineError::Thread(error).into())).ok();
            }
        }
    }

    fn spawn(&self, work: impl FnOnce(&Store) -> Done + Send + 'static) {
        tokio::task::spawn_blocking(self.job(work));
    }

    fn job<W: FnOnce(&Store) -> Done>(&self, work: W) -> impl FnOnce() + use<W> {
        let (store, inbox) = (self.store.clone(), self.inbox.clone());
        move || drop(inbox.send(Input::Done(work(&store).into())))
    }
}
