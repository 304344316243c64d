//! The one task that owns the ledger. It takes whatever has arrived, lets the dispatcher act on it
//! if this node leads, and carries out the effects.

mod clock;
mod front;
mod input;
mod lead;
mod memory;
mod state;
mod upkeep;

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tracing::info;
use warren_core::{Ledger, Millis};
use warren_store::{Store, Tail};

use self::clock::Clock;
use self::front::Front;
pub(crate) use self::front::FrontInput;
pub(crate) use self::input::{Down, Inbox, Input, Up};
use self::lead::Lead;
pub(crate) use self::lead::NodeInput;
pub(crate) use self::state::State;
use self::upkeep::Upkeep;
pub(crate) use self::upkeep::Wanted;
use crate::cluster::Cluster;
use crate::raft::{Applied, Committed, Tenure};
use crate::{Config, EngineError};

const INPUTS_IN_A_ROUND: usize = 1024;

pub(crate) struct Driver {
    config: Config,
    cluster: Cluster,
    state: State,
    front: Front,
    upkeep: Upkeep,
    clock: Clock,
    is_stopping: bool,
}

impl Driver {
    pub fn new(
        config: Config,
        cluster: Cluster,
        store: Arc<Store>,
        tail: Tail,
        ledger: Ledger,
        applied: Applied,
    ) -> Self {
        let clock = Clock::not_before(ledger.time());
        Self {
            front: Front::new(config.cluster.is_some(), clock.now()),
            upkeep: Upkeep::new(store, tail, config.memory_watermark, &cluster),
            state: State { replica: Some(ledger), lead: None, applied },
            config,
            cluster,
            clock,
            is_stopping: false,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Input>,
    ) -> Result<(), EngineError> {
        let mut inputs = Vec::new();
        let mut alarm = pin!(tokio::time::sleep_until(self.clock.instant_of(0)));
        loop {
            if let Some(lead) = &mut self.state.lead
                && !lead.tenure.holds().await
            {
                self.resign();
            }
            let (now, wall) = self.clock.now_and_wall();
            if let Some(dispatcher) = self.state.dispatcher() {
                dispatcher.advance_time(now);
                dispatcher.set_wall_clock(wall);
            }
            for input in inputs.drain(..) {
                match input {
                    Input::Lead(tenure) => self.take_lead(*tenure).await,
                    input => self.take(input, now)?,
                }
            }
            self.carry_out_effects(now).await?;
            let lead = self.state.lead.as_ref();
            if self.is_stopping && lead.is_none_or(Lead::is_settled) && self.upkeep.is_idle() {
                return self.cluster.consensus.close().await;
            }

            // Moving a timer costs more than waking early now and then.
            let due = [lead.and_then(Lead::next_due), self.front.next_due()].into_iter().flatten();
            let due = self.clock.instant_of(due.fold(self.upkeep.next_due(), Millis::min));
            if alarm.is_elapsed() || due < alarm.deadline() {
                alarm.as_mut().reset(due);
            }
            let has_work =
                lead.is_some_and(|lead| lead.dispatcher.is_runnable()) || self.front.has_news();
            tokio::select! {
                biased;
                _ = inbox.recv_many(&mut inputs, INPUTS_IN_A_ROUND) => {}
                () = tokio::task::yield_now(), if has_work => {}
                () = &mut alarm => {}
            }
        }
    }

    fn take(&mut self, input: Input, now: Millis) -> Result<(), EngineError> {
        match input {
            Input::Front(input) => self.front.take(input, now),
            Input::Node(node, input) => {
                if let Some(lead) = &mut self.state.lead {
                    lead.take(node, input, now);
                }
            }
            Input::Committed(entry) => self.commit(&entry)?,
            Input::Done(done) => self.upkeep.finish(*done, &mut self.state, now)?,
            Input::Inspect(look) => look(&self.state),
            Input::Snapshot(wanted) => self.upkeep.ask_for_snapshot(wanted),
            Input::Install(install) => {
                self.resign();
                self.upkeep.install(*install);
            }
            Input::Lead(_) => unreachable!("see `run`"),
            Input::Resign => self.resign(),
            Input::Quiesce(done) => {
                if let Some(lead) = &mut self.state.lead {
                    lead.quiesce(done);
                }
            }
            Input::Stop => self.is_stopping = true,
            Input::Fatal(error) => return Err(*error),
        }
        Ok(())
    }

    fn commit(&mut self, entry: &Committed) -> Result<(), EngineError> {
        if self.state.lead.as_ref().is_some_and(|lead| !lead.tenure.wrote(entry)) {
            self.resign();
        }
        let batch = self.state.commit(entry)?;
        self.upkeep.commit(entry.placed(), batch, &self.state);
        Ok(())
    }

    async fn take_lead(&mut self, mut tenure: Tenure) {
        self.resign();
        let (ledger, config) = (self.state.replica.take(), self.config.clone());
        let ledger = ledger.expect("a lone node comes to lead only once");
        self.clock.catch_up(ledger.time());
        let now = self.clock.now();
        let dispatcher = if config.cluster.is_none() {
            // A lone node leads for good, so it needs no second ledger to go back to.
            lead::take_over(ledger, &config, now)
        } else {
            // With very many queues this is slow, and heartbeats must go on meanwhile.
            let both =
                spawn_blocking(move || (lead::take_over(ledger.clone(), &config, now), ledger));
            let (dispatcher, ledger) = both.await.expect("a panic ends the process");
            self.state.replica = Some(ledger);
            dispatcher
        };
        if tenure.holds().await {
            self.state.lead = Some(Lead::new(dispatcher, tenure, &self.cluster, self.clock.now()));
            self.front.lead_here();
        }
    }

    /// What the dispatcher did past the last commit is forgotten with it.
    fn resign(&mut self) {
        let Some(lead) = self.state.lead.take_if(|_| self.state.replica.is_some()) else { return };
        info!("this node has stopped dispatching");
        spawn_blocking(move || drop(lead.dispatcher));
        self.front.stop_leading_here();
        self.upkeep.forget_reads();
    }

    async fn carry_out_effects(&mut self, now: Millis) -> Result<(), EngineError> {
        let room = self.upkeep.room(&self.state);
        let up = self.front.send_news(room.alarm, now);
        if let Some(lead) = &mut self.state.lead {
            lead.run(up, room, self.is_stopping, &mut self.front, now);
        }
        self.upkeep.start_work(&mut self.state, self.is_stopping, now);
        match &mut self.state.lead {
            Some(lead) => lead.propose(now).await,
            None => Ok(()),
        }
    }
}
