//! From a publish to records: routing, length limits and transactions.

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::journal::Stored;
use super::session::Origin;
use crate::arguments::{Overflow, Resource};
use crate::ledger::{Reason, Record};
use crate::routing::Route;
use crate::{
    Event, Extent, IdMap, LaneId, Millis, Publish, QueueId, Rank, Run, SessionId, Transaction,
};

impl Dispatcher {
    pub(super) fn check_publish(&self, session: SessionId, exchange: &[u8]) -> Result<(), Refusal> {
        if exchange.is_empty() {
            return Ok(());
        }
        let (vhost, name) = (&self.sessions[&session].vhost, String::from_utf8_lossy(exchange));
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

    /// Where the first message of a run goes.
    pub(super) fn route(&self, session: SessionId, run: &Run) -> Route {
        self.routers[&self.sessions[&session].vhost]
            .route(&run.first())
            .expect("the exchange was checked")
    }

    pub(super) fn publish(&mut self, origin: Origin, publish: &Publish) -> Result<(), Refusal> {
        let run = &publish.run;
        self.check_publish(origin.session, run.first().exchange)?;
        let route = self.route(origin.session, run);
        let all_fit = || {
            route.queues.iter().all(|id| self.accepts(*id, run.count.into(), run.body_bytes.into()))
        };
        if run.count == 1 || (!route.by_properties && all_fit()) {
            self.place(origin, publish, run, route);
        } else {
            for single in run.singles() {
                self.place(origin, publish, &single, self.route(origin.session, &single));
            }
        }
        Ok(())
    }

    /// Stores messages of a publish that share one fate, and tells the publisher of it.
    fn place(&mut self, origin: Origin, publish: &Publish, run: &Run, route: Route) {
        let Origin { session, channel } = origin;
        let mut targets = route.queues;
        let routed = targets.len();
        if routed == 0 && publish.mandatory {
            self.answer_once_logged(session, Event::Return { channel, run: run.clone() });
        }
        targets.retain(|id| self.admit(*id, run));
        self.enqueue(&targets, run, publish.priority, publish.ttl);
        if publish.confirm {
            self.journal.promise_if(targets.iter().any(|id| self.queues[id].settings.durable));
            let stored = targets.len() == routed;
            self.answer_once_logged(session, Event::Confirm { channel, count: run.count, stored });
        }
    }

    /// Whether the queue has room, or makes its own by dropping from the head.
    pub(super) fn accepts(&self, id: QueueId, count: u64, body_bytes: u64) -> bool {
        let queue = &self.queues[&id];
        queue.settings.overflow == Overflow::DropHead
            || (queue.ready + count <= queue.settings.max_length
                && self.ready_bytes(id) + body_bytes <= queue.settings.max_bytes)
    }

    fn admit(&mut self, id: QueueId, run: &Run) -> bool {
        let fits = |this: &Self| this.accepts(id, run.count.into(), run.body_bytes.into());
        if fits(self) {
            return true;
        }
        // Its consumers may not have had their turn since the last publish.
        self.pump(id);
        if fits(self) {
            return true;
        }
        let settings = &self.queues[&id].settings;
        if settings.overflow == Overflow::RejectPublishDlx && settings.dead_letter.is_some() {
            run.messages().for_each(|message| self.dead_letter(id, &message, Reason::MaxLength, 0));
        }
        false
    }

    /// Stores the run once, and makes it ready in each of the queues.
    pub(super) fn enqueue(
        &mut self,
        targets: &[QueueId],
        run: &Run,
        priority: Option<u8>,
        ttl: Option<Millis>,
    ) {
        if targets.is_empty() {
            return;
        }
        let stored = self.journal.store(&run.data);
        for &id in targets {
            let rank = Rank::Priority(self.queues[&id].settings.priority(priority));
            let extent = self.append(LaneId { queue: id, rank }, run, stored, ttl);
            let queue = self.queue_mut(id);
            queue.ready += u64::from(run.count);
            queue.cursor(rank).ready.insert(extent.seqs());
            self.wake(id);
        }
    }

    pub(super) fn append(
        &mut self,
        lane: LaneId,
        run: &Run,
        stored: Stored,
        ttl: Option<Millis>,
    ) -> Extent {
        let extent = Extent {
            first: self.ledger().lane(lane).map_or(0, |lane| lane.next),
            count: run.count,
            body_bytes: run.body_bytes,
            at: stored.at,
            len: run.data.len() as u32,
            checksum: stored.checksum,
            time: self.now,
            ttl,
        };
        self.journal.log(Record::Append { lane, extent });
        extent
    }

    /// All of it goes in one batch, or none of it happens.
    pub(super) fn commit_transaction(
        &mut self,
        origin: Origin,
        transaction: Transaction,
    ) -> Result<(), Refusal> {
        let mut placements = Vec::new();
        for publish in &transaction.publishes {
            self.check_publish(origin.session, publish.run.first().exchange)?;
            let route = self.route(origin.session, &publish.run);
            if route.by_properties {
                let singles = publish.run.singles();
                placements.extend(
                    singles.map(|single| (publish, self.route(origin.session, &single), single)),
                );
            } else {
                placements.push((publish, route, publish.run.clone()));
            }
        }
        let mut totals = IdMap::<QueueId, (u64, u64)>::default();
        for (_, route, run) in &placements {
            for id in &route.queues {
                let (count, body_bytes) = totals.entry(*id).or_default();
                *count += u64::from(run.count);
                *body_bytes += u64::from(run.body_bytes);
            }
        }
        if let Some((full, _)) =
            totals.iter().find(|(id, (count, bytes))| !self.accepts(**id, *count, *bytes))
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
        for (publish, route, run) in placements {
            self.place(origin, publish, &run, route);
        }
        for settle in transaction.settles {
            self.settle(origin.session, settle);
        }
        self.journal.promise_if(is_durable);
        self.transaction_batch = self.journal.latest();
        Ok(())
    }
}
