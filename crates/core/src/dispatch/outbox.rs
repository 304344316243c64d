//! Events that wait for the log.

use std::collections::VecDeque;

use super::Dispatcher;
use crate::{BatchNo, ChannelId, Event, IdMap, NodeId, Notice, SessionId};

pub(super) struct Outbox {
    committed: BatchNo,
    due: Vec<(SessionId, Event)>,
    /// The events that wait for each batch after `committed`.
    waiting: VecDeque<Vec<(SessionId, Event)>>,
    /// The last batch that a client waits for. Credit is not missed until it runs out, and a batch
    /// is full long before that.
    awaited: BatchNo,
}

impl Outbox {
    pub fn new(committed: BatchNo) -> Self {
        Self { committed, due: Vec::new(), waiting: VecDeque::new(), awaited: 0 }
    }

    pub fn committed(&self) -> BatchNo {
        self.committed
    }

    pub fn waits_for(&self, batch: BatchNo) -> bool {
        self.awaited >= batch
    }

    pub fn send(&mut self, session: SessionId, after: BatchNo, event: Event) {
        if !matches!(event, Event::Credit(_) | Event::Notice(Notice::Receipt(_))) {
            self.awaited = self.awaited.max(after);
        }
        let events = match after.checked_sub(self.committed + 1) {
            None => &mut self.due,
            Some(ahead) => {
                self.waiting.resize_with(self.waiting.len().max(ahead as usize + 1), Vec::new);
                &mut self.waiting[ahead as usize]
            }
        };
        match (events.last_mut(), &event) {
            (
                Some((
                    last_session,
                    Event::Confirm { channel: last_channel, count: total, stored: last_stored },
                )),
                Event::Confirm { channel, count, stored },
            ) if (*last_session, *last_channel, *last_stored) == (session, *channel, *stored) => {
                *total += count
            }
            _ => events.push((session, event)),
        }
    }

    pub fn commit(&mut self, number: BatchNo) {
        let released = self.waiting.len().min((number - self.committed) as usize);
        self.due.extend(self.waiting.drain(..released).flatten());
        self.committed = number;
    }

    /// How many of each channel's confirms wait for the log.
    pub fn unconfirmed(&self) -> IdMap<(SessionId, ChannelId), u64> {
        let mut counts = IdMap::default();
        for (session, event) in self.waiting.iter().flatten() {
            if let Event::Confirm { channel, count, .. } = event {
                *counts.entry((*session, *channel)).or_default() += u64::from(*count);
            }
        }
        counts
    }

    /// Drops all that has yet to leave for a node.
    pub fn discard(&mut self, node: NodeId) {
        for events in self.waiting.iter_mut().chain([&mut self.due]) {
            events.retain(|(session, _)| session.node != node);
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (SessionId, Event)> {
        self.due.drain(..)
    }
}

/// The last batches that a session's events wait for. Its events keep their order, with one
/// exception: a delivery of what is committed does not wait behind a confirm.
#[derive(Debug, Default)]
pub(super) struct Gates {
    deliveries: BatchNo,
    everything: BatchNo,
}

impl Dispatcher {
    /// For replies and the like, which nothing may overtake.
    pub(super) fn send_in_order(&mut self, id: SessionId, after: BatchNo, event: Event) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let after = after.max(session.gates.everything).max(self.topology_batch);
        session.gates = Gates { deliveries: after, everything: after };
        self.outbox.send(id, after, event);
    }

    /// The same, for an answer to the command in hand.
    pub(super) fn answer_in_order(&mut self, id: SessionId, after: BatchNo, event: Event) {
        let after = after.max(self.keep_answer(&event));
        self.send_in_order(id, after, event);
    }

    /// For the outcome of a publish, which waits for all that has been logged.
    pub(super) fn answer_once_logged(&mut self, id: SessionId, event: Event) {
        let after = self.journal.latest().max(self.keep_answer(&event));
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.gates.everything = after;
        self.outbox.send(id, after, event);
    }

    pub(super) fn send_delivery(&mut self, id: SessionId, after: BatchNo, event: Event) {
        let Some(Gates { deliveries, everything }) =
            self.sessions.get_mut(&id).map(|s| &mut s.gates)
        else {
            return;
        };
        *deliveries = after.max(*deliveries);
        *everything = after.max(*everything);
        self.outbox.send(id, *deliveries, event);
    }
}
