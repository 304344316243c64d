//! One run: a disk, a broker and some clients, taking turns as a seed decides.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fastrand::Rng;
use warren_core::{Command, Millis, NodeId, SessionId};
use warren_store::{Result, StoreError, View};

use crate::clients::Client;
use crate::disk::FakeDisk;
use crate::model::{Model, Queue};
use crate::node::{Node, OPTIONS, SEGMENT_LEN};

const STEPS: u32 = 3000;
const CLIENTS: usize = 3;

/// The steps that a run counts, so that a test can see that seeds reach them all.
pub const COUNTED: [&str; 13] = [
    "deliveries",
    "reads",
    "checkpoints",
    "backups",
    "blocked clients",
    "power cuts",
    "kills",
    "failed syncs",
    "crashes in recovery",
    "clean stops",
    "salvages",
    "failovers",
    "lost nodes",
];

thread_local! {
    pub static SEED: Cell<u64> = const { Cell::new(0) };
}

/// Mistakes that can be planted, to show that the simulation would notice them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ConfirmBeforeSync,
    NoFolderSync,
    NoPackSync,
    FailureIgnored,
    LeasesNotResumed,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stats(BTreeMap<&'static str, u64>);

impl Stats {
    pub fn note(&mut self, step: &'static str, count: impl Into<u64>) {
        *self.0.entry(step).or_default() += count.into();
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(step, count)| self.note(step, *count));
    }

    pub fn count(&self, step: &str) -> u64 {
        self.0.get(step).copied().unwrap_or(0)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&COUNTED.map(|step| format!("{} {step}", self.count(step))).join(", "))
    }
}

pub struct World {
    rng: Rng,
    bug: Option<Bug>,
    now: Millis,
    disk: FakeDisk,
    node: Node,
    clients: BTreeMap<SessionId, Client>,
    sessions: u64,
    /// How likely, of 100, clients are to publish. It changes, so that backlogs come and go.
    appetite: u32,
    /// A backup under way, and how many messages it is to hold.
    backup: Option<(View, u64)>,
    model: Model,
    stats: Stats,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        SEED.set(seed);
        let mut rng = Rng::with_seed(seed);
        let segments = rng.choice([24, 48, 1000]).expect("there are choices");
        let disk = FakeDisk::new(rng.fork(), segments * SEGMENT_LEN, bug);
        let node = Node::start(&disk, 1, bug).expect("a new folder opens");
        let (clients, model, stats) = Default::default();
        Self {
            rng,
            bug,
            now: 1,
            disk,
            node,
            clients,
            sessions: 0,
            appetite: 50,
            backup: None,
            model,
            stats,
        }
    }

    pub fn run(mut self) -> Stats {
        for _ in 0..STEPS {
            match self.step() {
                Ok(()) if !self.disk.is_dead() => {}
                Ok(()) => self.crash(),
                Err(error) => {
                    self.expect_fatal(&error);
                    self.crash();
                }
            }
        }
        self.disk.set_hogged(false);
        self.crash();
        match self.rng.bool() {
            true => self.drain(),
            false => self.drain_after_damage(),
        }
        .expect("nothing fails any more");
        self.stats
    }

    /// Damage must be harmless, or be named. Salvage must then account for every message.
    fn drain_after_damage(&mut self) -> Result<()> {
        self.node.stop()?;
        let (disk, before) =
            (Arc::new(self.disk.clone()), self.node.dispatcher.ledger().durable_messages());
        let damaged = self.disk.damage();
        let found = warren_store::verify(disk.clone(), false, |_| {})?;
        assert!(
            found.damage.keys().all(|path| path.ends_with(&damaged)),
            "{found:?} after damage to {damaged}"
        );
        let accounted = found.messages + found.losses.iter().map(|loss| loss.messages).sum::<u64>();
        assert!(found.has_log_gap || accounted == before, "{found:?} of {before} messages");

        match self.restart().and_then(|()| self.drain()) {
            Err(StoreError::Damaged { path, .. }) => {
                assert!(found.damage.contains_key(&path), "verify missed {path:?}")
            }
            other => return other,
        }
        self.disk.enlarge();
        // Salvage ends every hiding.
        self.now += 60_000;
        let salvaged = warren_store::verify(disk.clone(), true, |_| {})?;
        assert_eq!(
            warren_store::verify(disk, false, |_| {})?.damage,
            BTreeMap::new(),
            "salvage left damage"
        );
        if salvaged.has_log_gap || !salvaged.losses.is_empty() {
            self.model.forgive(salvaged.has_log_gap);
        }
        self.stats.note("salvages", 1u64);
        self.restart().and_then(|()| self.drain())
    }

    fn restart(&mut self) -> Result<()> {
        self.lose_clients();
        Node::start(&self.disk, self.now, self.bug).map(|node| self.node = node)
    }

    fn lose_clients(&mut self) {
        while let Some(id) = self.clients.keys().next() {
            self.drop_client(*id);
        }
        self.model.crash();
        self.backup = None;
    }

    /// Only a dead process or a failed sync may stop the broker. A full disk may not.
    fn expect_fatal(&mut self, error: &StoreError) {
        let is_failed_sync = matches!(error, StoreError::Sync { .. }) && !self.disk.is_dead();
        assert!(
            is_failed_sync || (self.disk.is_dead() && !matches!(error, StoreError::Damaged { .. })),
            "{error}"
        );
        self.stats.note("failed syncs", is_failed_sync);
    }

    fn step(&mut self) -> Result<()> {
        self.now += self.rng.u64(..20);
        match self.rng.u32(..1000) {
            0..330 => self.client_step(),
            330..450 => self.node.dispatch(self.now),
            450..540 => self.node.dispatcher.seal(),
            540..640 => drop(self.node.write_next()?),
            640..690 => self.node.sync()?,
            690..790 => drop(self.node.commit_next()),
            790..810 => drop(self.node.flush()?),
            810..880 => {
                self.stats.note("reads", self.node.finish_read(|reads| self.rng.usize(..reads))?)
            }
            880..930 => self.stats.note("checkpoints", self.node.advance_checkpoint(self.now)?),
            930..965 => self.node.tidy(self.rng.u32(..8) == 0)?,
            965..980 => self.node.dispatcher.drop_caches(),
            980..984 => self.appetite = self.rng.choice([10, 50, 90]).expect("there are choices"),
            984..988 => self.backup_step()?,
            988..992 => self.disk.set_hogged(self.rng.u32(..4) == 0),
            992..994 => self.now += 60_000,
            994..998 => self.disk.die_after(self.rng.u32(..40)),
            998 => self.disk.fail_next_sync(),
            _ => self.stop_cleanly()?,
        }
        self.pass_events();
        Ok(())
    }

    fn connect(&mut self) -> SessionId {
        self.sessions += 1;
        let id = SessionId { node: NodeId(1), number: self.sessions };
        self.clients.insert(id, Client::connect(self.sessions));
        id
    }

    fn client_step(&mut self) {
        let id = match self.clients.keys().nth(self.rng.usize(..CLIENTS)) {
            Some(id) => *id,
            None => self.connect(),
        };
        let client = self.clients.get_mut(&id).expect("just chosen");
        client.act(&mut self.rng, &mut self.model, self.appetite);
        self.node.dispatcher.advance_time(self.now);
        self.node.dispatcher.handle(id, client.take_commands());
        if self.rng.u32(..100) == 0 {
            self.node.dispatcher.handle(id, [Command::Disconnect]);
            self.drop_client(id);
        }
    }

    fn drop_client(&mut self, id: SessionId) {
        let client = self.clients.remove(&id).expect("it is connected");
        self.stats.note("deliveries", client.received);
        self.stats.note("blocked clients", client.was_blocked);
        client.disconnect(&mut self.model);
    }

    /// Clients hear of an event the moment that it is let out, which is the hardest case.
    fn pass_events(&mut self) {
        self.model.now = self.now;
        for (id, event) in self.node.dispatcher.events() {
            if let Some(client) = self.clients.get_mut(&id) {
                client.take_event(event, &mut self.model);
            }
        }
    }

    /// Takes a view or, many steps later, restores it to another disk and checks that.
    fn backup_step(&mut self) -> Result<()> {
        let Some((view, messages)) = self.backup.take() else {
            self.node.flush()?;
            self.backup = self
                .node
                .view()
                .map(|view| (view, self.node.dispatcher.ledger().durable_messages()));
            return Ok(());
        };
        let (mut archive, other) =
            (Vec::new(), Arc::new(FakeDisk::new(self.rng.fork(), u64::MAX / 128, None)));
        self.node.store.write_archive(&view, &mut archive).expect("a view stays readable");
        warren_store::restore(other.clone(), OPTIONS, &archive[..], |_| {})
            .expect("a backup restores");
        other.cut_power();
        let report = warren_store::verify(other, false, |_| {})?;
        assert_eq!(
            (report.messages, report.damage),
            (messages, BTreeMap::new()),
            "the restored folder differs"
        );
        self.stats.note("backups", 1u64);
        Ok(())
    }

    fn stop_cleanly(&mut self) -> Result<()> {
        self.node.stop()?;
        self.pass_events();
        self.stats.note("clean stops", 1u64);
        self.disk.die_after(0);
        Ok(())
    }

    fn crash(&mut self) {
        self.lose_clients();
        self.node = loop {
            let is_power_cut = self.rng.u32(..3) > 0;
            self.stats.note(if is_power_cut { "power cuts" } else { "kills" }, 1u64);
            if is_power_cut {
                self.disk.cut_power();
            }
            self.disk.restart_process();
            if self.rng.u32(..8) == 0 {
                let report = warren_store::verify(Arc::new(self.disk.clone()), false, |_| {})
                    .expect("it can be checked");
                assert_eq!(report.damage, BTreeMap::new(), "a crash was taken for damage");
            }
            if self.rng.u32(..4) == 0 {
                self.disk.die_after(self.rng.u32(..12));
            }
            match Node::start(&self.disk, self.now, self.bug) {
                Ok(node) => break node,
                Err(error) => self.expect_fatal(&error),
            }
            self.stats.note("crashes in recovery", 1u64);
        };
        self.disk.restart_process();
    }

    /// Takes every message, and then expects nothing to be missing and the disk to be given back.
    fn drain(&mut self) -> Result<()> {
        let id = self.connect();
        Queue::ALL
            .into_iter()
            .for_each(|queue| self.clients.get_mut(&id).expect("connected").consume(queue, 50));
        let (mut quiet_rounds, mut has_redriven, mut has_deleted) = (0, false, false);
        while quiet_rounds < 12 {
            let client = self.clients.get_mut(&id).expect("connected");
            client.ack_all(&mut self.model);
            if quiet_rounds == 2 && !std::mem::replace(&mut has_redriven, true) {
                client.redrive();
            }
            if quiet_rounds == 8 && !std::mem::replace(&mut has_deleted, true) {
                client.delete_stream();
            }
            self.node.dispatcher.handle(id, client.take_commands());
            self.node.dispatch(self.now);
            let progressed = self.node.finish_read(|_| 0)? | self.node.flush()?;
            self.node.advance_checkpoint(self.now)?;
            self.node.tidy(true)?;
            self.pass_events();
            quiet_rounds = if progressed { 0 } else { quiet_rounds + 1 };
            self.now += if progressed { 1 } else { 60_000 };
        }
        self.drop_client(id);
        self.model.check_end();
        assert_eq!(self.node.dispatcher.ledger().durable_messages(), 0, "messages are stuck");
        assert!(
            self.disk.used() < 8 * SEGMENT_LEN,
            "an empty broker takes {} bytes",
            self.disk.used()
        );
        Ok(())
    }
}
