//! The store's slow work, run on other threads: reads, checkpoints, tidying and watermarks.

use std::sync::Arc;
use std::thread;

use tokio::sync::oneshot;
use tracing::{debug, info, warn};
use warren_core::{Alarm, Batch, BatchNo, FileId, Ledger, Loaded, Millis, Room, Ticket};
use warren_store::{Placed, Store, StoreError, Tail, Unpacked, Written};

use super::memory::MemoryGauge;
use super::{Input, State};
use crate::cluster::Cluster;
use crate::raft::Applied;
use crate::{EngineError, Gauge, Snapshot};

/// How often free disk and memory are measured.
const MEASURE_EVERY: Millis = 500;

/// After this long with nothing to log, the broker gives back spare disk and memory.
const IDLE_AFTER: Millis = 5_000;

/// Few enough that deleting a deep queue's files does not keep the log waiting for a segment.
const FILES_IN_A_TIDY: usize = 8;

pub(crate) enum Done {
    /// The number is [`Upkeep::reader`] at its start.
    Read(u64, Ticket, Result<Loaded, StoreError>),
    Checkpoint(Applied, Result<Written, StoreError>),
    Tidy {
        gauge: MemoryGauge,
        memory: Gauge,
        result: Result<(), StoreError>,
    },
}

/// A request for a [`Snapshot`] that has batch `from`.
pub(crate) struct Wanted {
    pub from: BatchNo,
    pub with_transient: bool,
    pub answer: oneshot::Sender<Snapshot>,
}

/// The leader's snapshot, how far it goes, and whom to tell once it is this node's checkpoint.
pub(crate) type Install = (Unpacked, Applied, oneshot::Sender<()>);

pub(crate) struct Upkeep {
    store: Arc<Store>,
    tail: Tail,
    cluster: Cluster,
    /// Counts the dispatchers that have asked for reads.
    reader: u64,
    garbage: Vec<FileId>,
    /// Away while a tidy runs.
    gauge: Option<MemoryGauge>,
    measure_at: Millis,
    /// Whether anything was read or committed since the last measurement, and when last that was so.
    was_active: bool,
    active_at: Millis,
    memory_is_high: bool,
    alarm: Option<Alarm>,
    wanted: Vec<Wanted>,
    /// One whose ledger waits for its last batch to be committed.
    snapshot: Option<(Ledger, oneshot::Sender<Snapshot>)>,
    install: Option<Install>,
    installed: Option<oneshot::Sender<()>>,
}

impl Upkeep {
    pub fn new(
        store: Arc<Store>,
        tail: Tail,
        memory_watermark: Option<u64>,
        cluster: &Cluster,
    ) -> Self {
        let mut gauge = MemoryGauge::new(memory_watermark);
        debug!(disk = store.watermark(), memory = gauge.watermark, "watermarks");
        let memory = gauge.measure();
        let mut upkeep = Self {
            store,
            tail,
            cluster: cluster.clone(),
            reader: 0,
            garbage: Vec::new(),
            memory_is_high: false,
            gauge: Some(gauge),
            measure_at: 0,
            was_active: true,
            active_at: 0,
            alarm: None,
            wanted: Vec::new(),
            snapshot: None,
            install: None,
            installed: None,
        };
        upkeep.report(memory);
        upkeep
    }

    fn report(&mut self, memory: Gauge) {
        let (store, mut vitals) = (&self.store, self.cluster.vitals.lock());
        let disk = Gauge {
            level: store.free(),
            watermark: store.watermark(),
            has_alarm: store.room().alarm.is_some(),
        };
        (vitals.memory, vitals.disk, self.memory_is_high) = (memory, disk, memory.has_alarm);
    }

    pub fn room(&mut self, state: &State) -> Room {
        let mut room = self.store.room();
        room.alarm = room.alarm.or(self.memory_is_high.then_some(Alarm::Memory));
        if self.tail.is_overdue(state.ledger()) {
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

    pub fn commit(&mut self, placed: Placed, batch: Option<&Batch>, state: &State) {
        self.was_active = true;
        self.tail.commit(placed, batch);
        self.hand_over_snapshot_if_ready(state);
        self.write_checkpoint_if_ready(state);
    }

    /// The dispatcher that asked for them has gone.
    pub fn forget_reads(&mut self) {
        self.reader += 1;
    }

    pub fn ask_for_snapshot(&mut self, wanted: Wanted) {
        self.wanted.retain(|earlier| !earlier.answer.is_closed());
        self.wanted.push(wanted);
    }

    pub fn install(&mut self, install: Install) {
        self.install = Some(install);
    }

    pub fn start_work(&mut self, state: &mut State, is_stopping: bool, now: Millis) {
        let is_measure_due = now >= self.measure_at;
        if is_measure_due {
            self.measure_at = now + MEASURE_EVERY;
            if std::mem::take(&mut self.was_active) {
                self.active_at = now;
            }
        }
        if is_stopping {
            return;
        }
        while let Some(load) = state.dispatcher().and_then(|dispatcher| dispatcher.next_load()) {
            let (read, reader) = (self.tail.locate(load), self.reader);
            self.was_active = true;
            self.spawn(move |store| Done::Read(reader, read.ticket, store.read(read)));
        }
        // A checkpoint changes the index, so nothing that holds a ledger may span one.
        if self.tail.is_idle() && self.snapshot.is_none() {
            self.install_if_wanted(state);
            self.copy_if_wanted(state);
        }
        if self.snapshot.is_none() && self.tail.due_at(state.ledger()).is_some_and(|due| due <= now)
        {
            self.tail.begin(state.snapshot());
            self.write_checkpoint_if_ready(state);
        }

        let is_idle = now >= self.active_at + IDLE_AFTER && !self.was_active;
        if is_measure_due && (is_idle || self.memory_is_high) {
            state.dispatcher().into_iter().for_each(|dispatcher| dispatcher.drop_caches());
        }
        self.garbage.append(&mut self.tail.take_garbage(self.cluster.consensus.first_segment()));
        if (is_measure_due || !self.garbage.is_empty() || self.store.wants_tidying())
            && let Some(mut gauge) = self.gauge.take()
        {
            let garbage =
                self.garbage.split_off(self.garbage.len().saturating_sub(FILES_IN_A_TIDY));
            self.spawn(move |store| {
                let result = store.tidy(&garbage, is_idle);
                Done::Tidy { memory: gauge.measure(), gauge, result }
            });
        }
    }

    pub fn finish(&mut self, done: Done, state: &mut State, now: Millis) -> Result<(), StoreError> {
        match done {
            Done::Read(reader, ticket, loaded) => {
                let loaded = loaded?;
                if let Some(dispatcher) = state.dispatcher().filter(|_| reader == self.reader) {
                    dispatcher.loaded(ticket, loaded);
                }
            }
            Done::Checkpoint(_, Err(error @ StoreError::Full { .. })) => {
                debug!("no room for a checkpoint: {error}");
                self.tail.give_up(now);
            }
            Done::Checkpoint(applied, written) => {
                state.adopt(&self.tail.finish(written?, now));
                self.cluster.consensus.checkpointed(&applied);
                self.installed.take().map(|installed| installed.send(()));
            }
            Done::Tidy { gauge, memory, result } => {
                self.gauge = Some(gauge);
                self.report(memory);
                result?;
            }
        }
        Ok(())
    }

    fn install_if_wanted(&mut self, state: &mut State) {
        let Some((unpacked, applied, installed)) = self.install.take() else { return };
        let ledger = self.store.take_in(unpacked);
        self.tail.skip_to(&ledger);
        (state.replica, state.applied, self.installed) = (Some(ledger), applied, Some(installed));
    }

    fn copy_if_wanted(&mut self, state: &mut State) {
        let committed = self.tail.committed();
        let Some(wanted) = self.wanted.extract_if(.., |it| it.from <= committed).next() else {
            return;
        };
        let mut ledger = state.copy();
        if !wanted.with_transient {
            ledger.drop_transient();
        }
        self.snapshot = Some((ledger, wanted.answer));
        self.hand_over_snapshot_if_ready(state);
    }

    fn hand_over_snapshot_if_ready(&mut self, state: &State) {
        if let Some((ledger, answer)) =
            self.snapshot.take_if(|(ledger, _)| ledger.batch() == self.tail.committed())
        {
            let (applied, store) = (state.applied.clone(), self.store.clone());
            let repairer = self.cluster.peers.as_ref().map(|_| self.cluster.inbox.clone());
            answer.send(Snapshot { applied, store, view: self.tail.view(ledger), repairer }).ok();
        }
    }

    fn write_checkpoint_if_ready(&mut self, state: &State) {
        let encode = || self.cluster.consensus.encode_state(&state.applied);
        if let Some(checkpoint) = self.tail.take_ready(encode) {
            let applied = state.applied.clone();
            let job = self
                .job(move |store| Done::Checkpoint(applied, store.write_checkpoint(checkpoint)));
            // Not on the pool, each of whose threads would keep a checkpoint's worth of freed memory.
            if let Err(error) = thread::Builder::new().name("checkpoint".into()).spawn(job) {
                self.cluster.inbox.send(Input::Fatal(EngineError::Thread(error).into()));
            }
        }
    }

    fn spawn(&self, work: impl FnOnce(&Store) -> Done + Send + 'static) {
        tokio::task::spawn_blocking(self.job(work));
    }

    fn job<W: FnOnce(&Store) -> Done>(&self, work: W) -> impl FnOnce() + use<W> {
        let (store, inbox) = (self.store.clone(), self.cluster.inbox.clone());
        move || inbox.send(Input::Done(work(&store).into()))
    }
}
