//! Sessions that outlive a leader: the dispatcher's half of what [`crate::Gateway`] describes.
//!
//! Leases are not logged. A new leader takes every message for ready, and serves no queue until each
//! node that has read from it has either said what its clients hold, or been given up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::leases::{Attempt, Terms};
use super::session::{DELIVERY_WINDOW, Origin, Session};
use super::throttle::Need;
use crate::arguments::Timeouts;
use crate::gateway::{ChannelState, SessionState};
use crate::ledger::Record;
use crate::seqs::share_of;
use crate::{
    Call, Command, Consume, Event, Forward, NodeId, Notice, Publish, QueueId, SeqSet, SessionId,
};

impl Dispatcher {
    /// Only what comes by the node's latest way here may be passed in, starting with an `Attach`.
    pub fn take_forward(&mut self, node: NodeId, forward: Forward) {
        // The gateway will turn to the next leader with it.
        if self.stopping && self.is_clustered() {
            return;
        }
        match forward {
            Forward::Attach { heard } => self.attach(node, &heard),
            Forward::Resume(states) => {
                for (number, state) in states {
                    self.resume_session(SessionId { node, number }, state);
                }
                self.stop_waiting_for(node);
            }
            Forward::Commands { session: number, heard, commands } => {
                let id = SessionId { node, number };
                if let Some(session) = self.sessions.get_mut(&id) {
                    session.heard = heard;
                }
                self.handle(id, commands);
            }
            Forward::Leave => self.give_up_on(node),
        }
    }

    /// The nodes that have sessions.
    pub fn nodes(&self) -> BTreeSet<NodeId> {
        self.sessions.keys().map(|id| id.node).collect()
    }

    /// The way to the node has broken. Its clients keep what they hold, and get nothing more.
    pub fn lose_touch_with(&mut self, node: NodeId) {
        let sessions = self.sessions.iter_mut().filter(|(id, _)| id.node == node);
        sessions.for_each(|(_, session)| session.window = 0);
    }

    /// Ends the node's sessions. That is nobody's failure, and deletes no durable queue.
    pub fn give_up_on(&mut self, node: NodeId) {
        self.suspend(node);
        self.sessions_of(node).into_iter().for_each(|id| self.disconnect(id));
        self.stop_waiting_for(node);
    }

    /// Makes an empty session for each in the ledger, to be resumed or given up.
    pub(super) fn restore_sessions(&mut self) {
        let ledger = &self.journal.ledger;
        self.sessions.extend(ledger.sessions.keys().map(|id| (*id, Session::default())));
        for (id, queue) in ledger.queues().filter(|(_, queue)| !queue.is_deleted) {
            if let Some(owner) = queue.owner.and_then(|owner| self.sessions.get_mut(&owner)) {
                owner.exclusive_queues.insert(id);
            }
        }
        for node in self.nodes() {
            self.suspend(node);
        }
    }

    /// Logs that the session's node may come to hold messages of the queue, before it does.
    pub(super) fn log_reader(&mut self, id: QueueId, session: SessionId, consumes: bool) {
        let queue = &self.ledger().queues[&id];
        let is_known = queue.readers.contains(&session.node) && queue.was_consumed >= consumes;
        if self.is_clustered() && !is_known {
            self.journal.log(Record::Read { id, node: session.node, consumes });
            self.reader_batch = self.journal.open();
        }
    }

    /// Whether the command must wait to learn what is leased, and who consumes.
    pub(super) fn depends_on_absent_node(&self, session: SessionId, command: &Command) -> bool {
        if self.absent.is_empty() || !self.sessions.contains_key(&session) {
            return false;
        }
        let waits = |id: &QueueId| self.queues[id].absent_readers > 0;
        // Leases count as ready meanwhile, so a queue may look fuller than it is.
        let may_overflow = |Publish { run, .. }: &Publish| {
            let need = Need { messages: run.count.into(), body_bytes: run.body_bytes.into() };
            let overflows = |id: &QueueId| waits(id) && !self.has_length_for(*id, need);
            let routed = self.check_publish(session, run);
            let routed = routed.and_then(|()| self.route_published(session, &mut run.clone()));
            routed.is_ok_and(|(_, route)| route.queues.iter().any(overflows))
        };
        match command {
            Command::Publish(publish) => may_overflow(publish),
            Command::Call(_, call) => match &**call {
                Call::PurgeQueue { name }
                | Call::DeleteQueue { name, .. }
                | Call::Triage { queue: name, .. }
                | Call::Pull { queue: name, .. }
                | Call::Consume(Consume { queue: name, .. }) => {
                    self.find_any_queue(session, name).is_ok_and(|id| waits(&id))
                }
                Call::Commit(transaction) => transaction.publishes.iter().any(may_overflow),
                _ => false,
            },
            _ => false,
        }
    }

    fn sessions_of(&self, node: NodeId) -> Vec<SessionId> {
        let all = SessionId { node, number: 0 }..=SessionId { node, number: u64::MAX };
        self.ledger().sessions.range(all).map(|(id, _)| *id).collect()
    }

    fn attach(&mut self, node: NodeId, heard: &BTreeMap<u64, u64>) {
        self.outbox.discard(node);
        self.suspend(node);
        for id in self.sessions_of(node) {
            if !heard.contains_key(&id.number) {
                self.disconnect(id);
            }
        }
        for (&number, &heard) in heard {
            let id = SessionId { node, number };
            if self.sessions.contains_key(&id) {
                self.repeat_answers(id, heard);
            } else if heard > 0 {
                self.log_end(id);
            }
        }
        let attached = Event::Notice(Notice::Attached);
        self.outbox.send(SessionId { node, number: 0 }, self.journal.latest(), attached);
    }

    /// Forgets all that a new leader would not know of the node's sessions.
    fn suspend(&mut self, node: NodeId) {
        let sessions = self.sessions_of(node);
        if sessions.is_empty() || self.absent.contains_key(&node) {
            return;
        }
        let live = self.ledger().queues().filter(|(_, queue)| !queue.is_deleted);
        let read = live.filter(|(_, queue)| queue.readers.contains(&node));
        let read: Vec<_> = read.map(|(id, _)| id).collect();
        for id in &read {
            let queue = self.queue_mut(*id);
            queue.absent_readers += 1;
            queue.getters.retain(|getter| getter.origin.session.node != node);
        }
        for queue in self.queues.values_mut() {
            queue.browsers.retain(|browser| browser.origin.session.node != node);
            queue.pulling.iter_mut().for_each(|pulling| pulling.forget_receivers_of(node));
        }
        self.absent.insert(node, read);
        sessions.into_iter().for_each(|id| self.suspend_session(id));
    }

    fn suspend_session(&mut self, id: SessionId) {
        self.leave_gate(id);
        let session = self.sessions.get_mut(&id).expect("the ledger lists it");
        let exclusive_queues = mem::take(&mut session.exclusive_queues);
        let old = mem::replace(session, Session { exclusive_queues, ..Session::default() });
        // So that it is counted when it ends, and closed if its user or vhost is deleted meanwhile.
        (session.actor, session.vhost, session.client, session.tally) =
            (old.actor, old.vhost, old.client, old.tally);
        for (channel, state) in old.channels {
            self.release_channel(Origin { session: id, channel }, state, None);
        }
    }

    fn resume_session(&mut self, id: SessionId, state: SessionState) {
        if !self.sessions.contains_key(&id) {
            return;
        }
        if let Err(refusal) = self.authorise_login(&state.login) {
            return self.close_sessions(vec![id], &refusal.reason);
        }
        self.log_in(id, state.login);
        let session = self.sessions.get_mut(&id).expect("just seen");
        session.window = DELIVERY_WINDOW - state.undrained as i64;
        if state.is_blocked {
            self.outbox.send(id, 0, Event::Unblocked);
        }
        for (channel, state) in state.channels {
            self.resume_channel(Origin { session: id, channel }, state);
        }
        self.review_rights(id);
    }

    /// Those that are not ready as they were delivered have run out, and are left as they are. The
    /// time of the others starts anew.
    fn resume_leases(&mut self, origin: Origin, attempt: Attempt, seqs: &SeqSet, body_bytes: u64) {
        let (lane, failures) = attempt;
        let Some(queue) = self.queues.get_mut(&lane.queue).filter(|it| !it.is_deleted) else {
            return;
        };
        let consumers = self.sessions[&origin.session].channels[&origin.channel].consumers.iter();
        let consumer = consumers
            .map(|&consumer| {
                (consumer, &self.consumers[&ConsumerKey { session: origin.session, consumer }])
            })
            .find(|(_, it)| it.queue == lane.queue);
        let timeouts =
            consumer.map_or(Timeouts::default(), |(_, it)| it.timeouts).or(queue.settings.timeouts);
        let terms = Terms::timed(timeouts, consumer.map(|(id, _)| id), self.now);
        let (ready, all) = (&queue.cursor(lane.rank).ready, 0..seqs.len());
        for mut run in Vec::from_iter(seqs.runs().flat_map(|run| ready.runs_within(run))) {
            while !run.is_empty() {
                let (alike, count) =
                    self.ledger().lane(lane).expect("some are ready").failures_at(run.clone());
                run.start = alike.end;
                if count == failures {
                    let body_bytes = share_of(body_bytes, alike.end - alike.start, &all);
                    self.take_ready(lane, alike.clone());
                    let now = self.now;
                    self.grant(origin, attempt, alike.clone(), body_bytes, terms)
                        .stopwatch
                        .start(alike, now);
                }
            }
        }
    }

    fn resume_channel(&mut self, origin: Origin, state: ChannelState) {
        self.open_channel(origin);
        for (consumer, state) in state.consumers {
            self.limit_consumers(origin, state.prefetch, false);
            let (key, stream) = (ConsumerKey { session: origin.session, consumer }, |(id, _)| id);
            let reply = self.consume(origin, state.consume);
            if reply.is_ok_and(|it| it.reading().map(stream) == state.reading.map(stream)) {
                let consumer = self.consumer_mut(key);
                consumer.unsettled = state.unsettled;
                consumer
                    .reader
                    .iter_mut()
                    .zip(state.reading)
                    .for_each(|(reader, (_, place))| reader.place = place);
            } else {
                self.remove_consumer(key);
                // Its queue has been deleted, and word of that was lost.
                let cancelled =
                    Event::Cancelled { channel: origin.channel, consumer, timed_out: false };
                self.send_in_order(origin.session, 0, cancelled);
            }
        }
        for (attempt, (seqs, body_bytes)) in state.leases {
            self.resume_leases(origin, attempt, &seqs, body_bytes);
        }
        for ((lane, failures, seq), report) in state.reports {
            self.report(origin, (lane, failures), seq, report);
        }
        self.limit_consumers(origin, state.consumer_prefetch, false);
        self.limit_channel(origin, state.shared_prefetch);
        let channel = self.channel_mut(origin).expect("just opened");
        (channel.unsettled, channel.assurance) = (state.unsettled, state.assurance);
    }

    fn stop_waiting_for(&mut self, node: NodeId) {
        for id in self.absent.remove(&node).into_iter().flatten() {
            let Some(queue) = self.live_queue_mut(id) else { continue };
            queue.absent_readers -= 1;
            if queue.absent_readers > 0 {
                continue;
            }
            let is_abandoned = queue.consumers.is_empty() && !queue.settings.durable;
            let stored = &self.ledger().queues[&id];
            if is_abandoned && stored.spec.auto_delete && stored.was_consumed {
                self.remove_queue(id);
            } else {
                // Its last consumer may have left while a node was absent, as one that stops is.
                if self.queues[&id].consumers.is_empty() {
                    self.release_marks(id);
                }
                self.reinstate_active(id);
                self.regroup(id);
                self.wake(id);
            }
        }
    }
}
