//! The one task that owns the dispatcher. It takes whatever has arrived, lets the dispatcher act on
//! it, and carries out the effects.

use std::pin::pin;

use tokio::sync::{mpsc, oneshot};
use tracing::warn;
use warren_core::{Command, Dispatcher, Event, IdMap, Millis, Parked, SessionId};

use crate::clock::Clock;
use crate::raft::{Committed, Consensus};
use crate::upkeep::{Done, Upkeep};
use crate::{Backup, EngineError};

/// While this many batches are on their way to the disk, the next one goes on filling.
const BATCHES_IN_FLIGHT: u64 = 2;

/// How long records that nobody waits for, such as acks, may wait for a batch to join.
const LINGER: Millis = 2;

const INPUTS_IN_A_ROUND: usize = 1024;

pub(crate) enum Input {
    Attach(SessionId, mpsc::UnboundedSender<Event>),
    Commands(SessionId, Vec<Command>),
    Detach(SessionId),
    Inspect(Box<dyn FnOnce(&Dispatcher) + Send>),
    Backup(oneshot::Sender<Backup>),
    Committed(Box<Committed>),
    Done(Box<Done>),
    Stop,
    Fatal(Box<EngineError>),
}

pub(crate) struct Driver {
    dispatcher: Dispatcher,
    consensus: Consensus,
    upkeep: Upkeep,
    clock: Clock,
    inputs: mpsc::UnboundedReceiver<Input>,
    links: IdMap<SessionId, mpsc::UnboundedSender<Event>>,
    seal_by: Option<Millis>,
}

impl Driver {
    pub fn new(
        dispatcher: Dispatcher,
        consensus: Consensus,
        upkeep: Upkeep,
        clock: Clock,
        inputs: mpsc::UnboundedReceiver<Input>,
    ) -> Self {
        Self {
            dispatcher,
            consensus,
            upkeep,
            clock,
            inputs,
            links: IdMap::default(),
            seal_by: None,
        }
    }

    pub async fn run(mut self) -> Result<(), EngineError> {
        let mut inputs = Vec::new();
        let mut alarm = pin!(tokio::time::sleep_until(self.clock.instant_of(0)));
        loop {
            let now = self.clock.now();
            self.dispatcher.advance_time(now);
            for input in inputs.drain(..) {
                self.take(input, now)?;
            }
            self.dispatcher.set_room(self.upkeep.room(&self.dispatcher));
            self.dispatcher.run();
            self.carry_out_effects(now).await?;
            if self.is_finished() {
                return self.consensus.close().await;
            }

            // Moving a timer costs more than waking early now and then.
            let due = [self.dispatcher.next_timer(), self.seal_by].into_iter().flatten();
            let due = self.clock.instant_of(due.fold(self.upkeep.next_due(), Millis::min));
            if alarm.is_elapsed() || due < alarm.deadline() {
                alarm.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                _ = self.inputs.recv_many(&mut inputs, INPUTS_IN_A_ROUND) => {}
                () = tokio::task::yield_now(), if self.dispatcher.is_runnable() => {}
                () = &mut alarm => {}
            }
        }
    }

    fn take(&mut self, input: Input, now: Millis) -> Result<(), EngineError> {
        match input {
            Input::Attach(id, events) => drop(self.links.insert(id, events)),
            Input::Commands(id, commands) => self.dispatcher.handle(id, commands),
            Input::Detach(id) => {
                self.links.remove(&id);
                self.dispatcher.handle(id, [Command::Disconnect]);
            }
            Input::Inspect(look) => look(&self.dispatcher),
            Input::Backup(answer) => self.upkeep.ask_for_backup(answer),
            Input::Committed(entry) => {
                if let Some(batch) = &entry.batch {
                    self.dispatcher.commit(batch.number);
                }
                self.consensus.note_applied(&entry);
                self.upkeep.commit(&entry, &self.consensus);
            }
            Input::Done(done) => {
                self.upkeep.finish(*done, &mut self.dispatcher, &self.consensus, now)?
            }
            Input::Stop => self.dispatcher.stop(),
            Input::Fatal(error) => return Err(*error),
        }
        Ok(())
    }

    async fn carry_out_effects(&mut self, now: Millis) -> Result<(), EngineError> {
        for (id, event) in self.dispatcher.events() {
            // A link that has just been dropped has a `Detach` on its way.
            self.links.get(&id).and_then(|link| link.send(event).ok());
        }
        self.upkeep.start_work(&mut self.dispatcher, &self.consensus, now);
        self.seal_if_due(now);
        while let Some(batch) = self.dispatcher.next_batch() {
            self.consensus.propose(batch).await?;
        }
        for Parked { vhost, queue, reason } in self.dispatcher.newly_parked() {
            warn!(
                ?vhost,
                ?queue,
                reason,
                "a dead letter had nowhere to go, and is parked in its queue"
            );
        }
        Ok(())
    }

    fn seal_if_due(&mut self, now: Millis) {
        let dispatcher = &mut self.dispatcher;
        // With the disk busy there is no need of a timer: the next commit comes back here.
        if !dispatcher.has_unsealed() || dispatcher.uncommitted() >= BATCHES_IN_FLIGHT {
            self.seal_by = None;
        } else if dispatcher.unsealed_is_urgent()
            || now >= *self.seal_by.get_or_insert(now + LINGER)
        {
            dispatcher.seal();
            self.seal_by = None;
        }
    }

    fn is_finished(&self) -> bool {
        let dispatcher = &self.dispatcher;
        dispatcher.is_stopping()
            && !dispatcher.has_unsealed()
            && dispatcher.uncommitted() == 0
            && self.upkeep.is_idle()
    }
}
