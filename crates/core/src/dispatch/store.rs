//! From routed messages to records: duplicates, full queues, delays and the lanes that they go in.

use super::Dispatcher;
use super::journal::Stored;
use super::throttle::{Gate, Need, Sender};
use crate::arguments::Overflow;
use crate::death::Failures;
use crate::ledger::{Cause, Reason, Record};
use crate::routing::{Detour, Route};
use crate::{Count, Extent, LaneId, Millis, QueueId, Rank, Run};

/// How some messages enter their queues.
#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub priority: Option<u8>,
    pub ttl: Option<Millis>,
    /// Now, or when they are due.
    pub time: Millis,
}

/// What became of some messages. A duplicate counts as stored.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fate {
    pub is_routed: bool,
    pub is_stored_anywhere: bool,
    /// By any of their queues.
    pub is_refused: bool,
    pub is_durable: bool,
}

impl Dispatcher {
    /// Takes the first messages off the run, as far as they share a route. Their exchange exists.
    pub(super) fn route_first(
        &self,
        vhost: &str,
        run: &mut Run,
        from: Option<&str>,
    ) -> (Run, Route) {
        let (router, detour) = (&self.routers[vhost], Detour { from, known_to: &[] });
        let mut routes = run.messages().map(|message| router.route(&message, detour));
        let route = routes.next().flatten().expect("the exchange was checked");
        let count = match route.by_properties {
            true => 1 + routes.take_while(|other| other.as_ref() == Some(&route)).count() as u32,
            false => run.count,
        };
        (run.split_to(count), route)
    }

    /// A delayed message takes no room until it is due.
    pub(super) fn need_of(&self, run: &Run, arrival: Arrival) -> Need {
        let need = Need { messages: run.count.into(), body_bytes: run.body_bytes.into() };
        if arrival.time > self.now { Need::default() } else { need }
    }

    /// How many of the run's messages may pass every gate on their route now.
    pub(super) fn allowance_on(
        &mut self,
        route: &Route,
        run: &Run,
        arrival: Arrival,
        sender: Sender,
    ) -> Result<u32, Gate> {
        let (is_delayed, mut queues) =
            (arrival.time > self.now, route.queues.iter().chain(&route.key_queues));
        queues.try_fold(run.count, |count, id| {
            Ok(count.min(self.allowance(*id, run, is_delayed, sender)?))
        })
    }

    /// Stores published messages, together if they all fare alike, and tells `then` how they did.
    pub(super) fn store(
        &mut self,
        run: &Run,
        mut route: Route,
        from: Option<&str>,
        arrival: Arrival,
        then: &mut impl FnMut(&mut Self, &Run, Fate),
    ) {
        let (mut fate, need) = (Fate::default(), self.need_of(run, arrival));
        let mut known = Vec::new();
        known.extend(
            route.queues.iter().chain(&route.key_queues).filter(|id| self.has_duplicate(**id, run)),
        );
        let all_fit =
            known.is_empty() && route.queues.iter().all(|id| self.accepts(*id, run.count, need));
        if !all_fit && run.count > 1 {
            return run
                .singles()
                .for_each(|single| self.store(&single, route.clone(), from, arrival, then));
        }
        fate.is_routed = !route.queues.is_empty() || !known.is_empty();
        if !all_fit {
            fate.is_durable = known.iter().any(|id| self.queues[id].settings.durable);
            self.leave_out_duplicates(run, &mut route, from, &known);
            let refused =
                Vec::from_iter(route.queues.iter().copied().filter(|id| !self.admit(*id, need)));
            route.queues.retain(|id| !refused.contains(id));
            fate.is_refused = !refused.is_empty();
            // A delayed exchange has nobody to nack. What no queue takes, it parks.
            if from.is_none() || !route.queues.is_empty() || !known.is_empty() {
                refused.into_iter().for_each(|id| self.turn_away(id, run, from.is_none()));
            }
        }
        fate.is_stored_anywhere = !route.queues.is_empty() || !known.is_empty();
        self.enqueue(&route, run, arrival);
        // An exchange that has been refused must let the publisher's next attempt through.
        let exchanges = route.key_queues.iter().filter(|_| fate.is_routed && !fate.is_refused);
        for &id in route.queues.iter().chain(exchanges) {
            let queue = &self.queues[&id];
            fate.is_durable |= queue.settings.durable;
            if queue.throttle.is_some() {
                self.count_published(id, run.count);
                self.note_published_keys(id, run);
            }
        }
        then(self, run, fate);
    }

    fn leave_out_duplicates(
        &mut self,
        single: &Run,
        route: &mut Route,
        from: Option<&str>,
        known_to: &[QueueId],
    ) {
        if let Some(id) = route.key_queues.iter().find(|id| known_to.contains(id)) {
            let router = &self.routers[&self.ledger().queues[id].vhost];
            *route = router
                .route(&single.first(), Detour { from, known_to })
                .expect("it was just routed");
        }
        route.queues.retain(|id| !known_to.contains(id));
        for &id in known_to {
            // It also gives the confirm a batch to wait for, in case the first has yet to be synced.
            self.journal.log(Record::Dropped { id: Some(id), cause: Cause::Duplicate, count: 1 });
        }
    }

    pub(super) fn count_unroutable(&mut self, count: u32) {
        self.journal.log(Record::Dropped {
            id: None,
            cause: Cause::Unroutable,
            count: count.into(),
        });
    }

    fn admit(&mut self, id: QueueId, need: Need) -> bool {
        if self.accepts(id, 1, need) {
            return true;
        }
        // Its consumers may not have had their turn since the last publish.
        self.pump(id);
        self.accepts(id, 1, need)
    }

    fn turn_away(&mut self, id: QueueId, single: &Run, is_nacked: bool) {
        let settings = &self.queues[&id].settings;
        if settings.overflow == Overflow::RejectPublishDlx && settings.dead_letter.is_some() {
            self.dead_letter(id, &single.first(), Reason::MaxLength, &Failures::default());
        } else if !is_nacked {
            self.journal.log(Record::Dropped { id: Some(id), cause: Cause::MaxLength, count: 1 });
        }
    }

    /// Stores the run once, and puts it in each of the route's queues.
    pub(super) fn enqueue(&mut self, route: &Route, run: &Run, arrival: Arrival) {
        if route.queues.is_empty() {
            return;
        }
        let stored = self.journal.store(&run.data);
        for &id in &route.queues {
            let settings = &self.queues[&id].settings;
            let Arrival { priority, mut ttl, mut time } = arrival;
            let (priority, may_expire) =
                (settings.priority(priority), settings.message_ttl.or(ttl).is_some());
            if settings.is_delay_queue {
                let delay = route.delay.clone().and_then(Result::ok).map_or(0, |delay| delay + 1);
                (ttl, time) = (None, time.max(self.now + delay));
            }
            if settings.is_stream {
                // An offset that a reader has seen must not come to name another message.
                self.journal.promise_if(true);
                (ttl, time) = (None, self.now);
            }
            let rank =
                if time > self.now { Rank::Delayed(priority) } else { Rank::Priority(priority) };
            let lane = LaneId { queue: id, rank };
            let extent = self.append(lane, run, stored, time, ttl);
            let queue = self.queues.get_mut(&id).expect("it is on the route");
            self.metering.touch(id, queue).add(Count::Published, run.count);
            let (has_keys, cursor) = (queue.keys.is_some(), queue.cursor(rank));
            if time > self.now {
                self.hold(lane, extent.seqs(), run.body_bytes.into(), time);
            } else {
                cursor.ready.insert(extent.seqs());
                queue.ready += u64::from(run.count);
                queue.groups.iter_mut().for_each(|groups| groups.note_new(rank, extent.seqs()));
                self.wake(id);
            }
            if may_expire {
                self.watch_expiry(lane, &extent);
            }
            if has_keys {
                self.note_queued_keys(lane, extent.first, run);
            }
        }
    }

    /// For a lane that is not delivered.
    pub(super) fn append_own(&mut self, id: QueueId, rank: Rank, run: &Run) -> Extent {
        let stored = self.journal.store(&run.data);
        self.append(LaneId { queue: id, rank }, run, stored, self.now, None)
    }

    fn append(
        &mut self,
        lane: LaneId,
        run: &Run,
        stored: Stored,
        time: Millis,
        ttl: Option<Millis>,
    ) -> Extent {
        let extent = Extent {
            first: self.ledger().lane(lane).map_or(0, |lane| lane.next),
            count: run.count,
            body_bytes: run.body_bytes,
            at: stored.at,
            len: run.data.len() as u32,
            checksum: stored.checksum,
            time,
            ttl,
        };
        self.journal.log(Record::Append { lane, extent });
        extent
    }
}
