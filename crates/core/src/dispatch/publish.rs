//! A client's publishes and transactions: what may go on, and what the client is told.

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::session::Origin;
use super::store::{Arrival, Fate};
use super::throttle::{Gate, Need, Sender};
use crate::arguments::Resource;
use crate::routing::Route;
use crate::{Count, Event, IdMap, Publish, QueueId, Run, SessionId, Transaction};

impl Dispatcher {
    pub(super) fn check_publish(&self, session: SessionId, run: &Run) -> Result<(), Refusal> {
        let (session, first) = (&self.sessions[&session], run.first());
        self.authorise_publish(session, &first)?;
        self.check_exchange(&session.vhost, first.exchange)
    }

    pub(super) fn check_exchange(&self, vhost: &str, exchange: &[u8]) -> Result<(), Refusal> {
        if exchange.is_empty() {
            return Ok(());
        }
        let name = String::from_utf8_lossy(exchange);
        let resource = Resource::exchange(vhost, &name);
        match self.routers[vhost].exchanges.get(&*name).filter(|_| name.as_bytes() == exchange) {
            None => Err(resource.not_found()),
            Some(exchange) if exchange.internal => {
                Err(ReplyCode::AccessRefused
                    .because(format!("cannot publish to internal {resource}")))
            }
            Some(_) => Ok(()),
        }
    }

    /// Takes the first messages off the run, as far as they share a route.
    pub(super) fn route_published(
        &self,
        session: SessionId,
        run: &mut Run,
    ) -> Result<(Run, Route), Refusal> {
        let (piece, route) = self.route_first(&self.sessions[&session].vhost, run, None);
        route.delay.clone().transpose().map_err(|refusal| *refusal)?;
        Ok((piece, route))
    }

    fn arrival_of(&self, publish: &Publish) -> Arrival {
        let Publish { priority, ttl, due, .. } = *publish;
        // The millisecond that is under way does not count, or a message could be early.
        let after_delay = self.now + due.delay + u64::from(due.delay > 0);
        let at_time =
            if due.time == 0 { 0 } else { due.time.saturating_add_signed(self.ahead_of_wall + 1) };
        Arrival { priority, ttl, time: after_delay.max(at_time) }
    }

    /// Takes off the publish what it has dealt with. What is left has to wait at the gate.
    pub(super) fn publish(
        &mut self,
        origin: Origin,
        publish: &mut Publish,
    ) -> Result<Option<Gate>, Refusal> {
        self.check_publish(origin.session, &publish.run)?;
        let arrival = self.arrival_of(publish);
        while publish.run.count > 0 {
            let (mut piece, route) =
                self.route_published(origin.session, &mut publish.run.clone())?;
            match self.allowance_on(&route, &piece, arrival, Sender::Client) {
                Ok(count) => piece = piece.part(0, count),
                Err(gate) => return Ok(Some(gate)),
            }
            publish.run.split_to(piece.count);
            self.place(origin, publish, &piece, route, arrival);
        }
        Ok(None)
    }

    fn place(
        &mut self,
        origin: Origin,
        publish: &Publish,
        run: &Run,
        route: Route,
        arrival: Arrival,
    ) {
        let Origin { session, channel } = origin;
        let tally = self.count_publish(origin, publish, run, &route);
        if !publish.confirm {
            self.note_unconfirmed(origin, &route);
        }
        self.store(run, route, None, arrival, &mut |this, run, fate: Fate| {
            if !fate.is_routed && publish.mandatory {
                this.answer_once_logged(session, Event::Return { channel, run: run.clone() });
                this.metering.add(tally, Count::ReturnedUnroutable, run.count);
            } else if !fate.is_routed {
                this.count_unroutable(run.count);
                this.metering.add(tally, Count::DroppedUnroutable, run.count);
                this.note_unroutable(session, &run.first());
            }
            if publish.confirm {
                this.journal.promise_if(fate.is_durable);
                let stored = !fate.is_refused;
                this.metering.add(tally.filter(|_| stored), Count::Confirmed, run.count);
                this.answer_once_logged(
                    session,
                    Event::Confirm { channel, count: run.count, stored },
                );
            }
        });
    }

    /// All of it goes in one batch, or none of it happens, or all of it waits at the gate.
    pub(super) fn commit_transaction(
        &mut self,
        origin: Origin,
        transaction: &Transaction,
    ) -> Result<Option<Gate>, Refusal> {
        let mut placements = Vec::new();
        let mut totals = IdMap::<QueueId, (u32, Need)>::default();
        for publish in &transaction.publishes {
            self.check_publish(origin.session, &publish.run)?;
            let (mut rest, arrival) = (publish.run.clone(), self.arrival_of(publish));
            while rest.count > 0 {
                let (run, route) = self.route_published(origin.session, &mut rest)?;
                for id in route.queues.iter().chain(&route.key_queues) {
                    let ((count, total), need) =
                        (totals.entry(*id).or_default(), self.need_of(&run, arrival));
                    *count += run.count;
                    total.messages += need.messages;
                    total.body_bytes += need.body_bytes;
                }
                placements.push((publish, run, route, arrival));
            }
        }
        if let Some(gate) =
            totals.iter().find_map(|(id, (_, need))| self.check_gate(*id, *need).err())
        {
            return Ok(Some(gate));
        }
        if let Some((full, _)) =
            totals.iter().find(|(id, (count, need))| !self.accepts(**id, *count, *need))
        {
            let queue = &self.ledger().queues[full];
            let queue = Resource::queue(&queue.vhost, &queue.name);
            return Err(ReplyCode::PreconditionFailed
                .because(format!("transaction rolled back: {queue} is full")));
        }

        let settled = transaction.settles.iter().map(|settle| settle.lane.queue);
        let mut touched = totals.into_keys().chain(settled);
        let is_durable =
            touched.any(|id| self.queues.get(&id).is_some_and(|queue| queue.settings.durable));
        for (publish, run, route, arrival) in placements {
            self.place(origin, publish, &run, route, arrival);
        }
        for settle in &transaction.settles {
            self.settle(origin.session, settle.clone());
        }
        self.journal.promise_if(is_durable);
        self.transaction_batch = self.journal.latest();
        Ok(None)
    }
}
