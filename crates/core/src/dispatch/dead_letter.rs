//! Moves dead messages on. The copy and the removal share a batch, so a crash sees both or neither.

use std::ops::Range;

use super::Dispatcher;
use crate::death::Death;
use crate::ledger::{Reason, Record};
use crate::{LaneId, Message, Name, QueueId, Rank, Seq};

/// How many dead letters are moved in one step of a queue's turn.
const LETTERS_IN_A_STEP: u64 = 16;

/// A queue that held no parked messages now holds one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parked {
    pub vhost: Name,
    pub queue: Name,
    /// The reason in its `x-death`.
    pub reason: &'static str,
}

impl Dispatcher {
    /// For messages whose owner has asked that they be dropped, unless there is somewhere to go.
    pub(super) fn discard(
        &mut self,
        lane: LaneId,
        seqs: Range<Seq>,
        body_bytes: u64,
        reason: Reason,
    ) {
        if self.queues[&lane.queue].settings.dead_letter.is_some() {
            self.condemn(lane, seqs, reason);
        } else {
            self.journal.log(Record::Remove { lane, seqs, body_bytes });
        }
    }

    pub(super) fn condemn(&mut self, lane: LaneId, seqs: Range<Seq>, reason: Reason) {
        self.journal.log(Record::Condemn { lane, seqs, reason });
        self.queue_mut(lane.queue).has_condemned = true;
        self.wake(lane.queue);
    }

    /// Moves some condemned messages, if their bytes are at hand and there is room.
    pub(super) fn bury_next(&mut self, id: QueueId) -> bool {
        if !self.queues[&id].has_condemned {
            return false;
        }
        let next = self.ledger().queues[&id].lanes.iter().find_map(|lane| {
            let (seqs, sentence) = lane.condemned.first_range_value()?;
            Some((LaneId { queue: id, rank: lane.rank }, lane.failures_at(seqs.clone()), *sentence))
        });
        let Some((lane, (seqs, failures), sentence)) = next else {
            self.queue_mut(id).has_condemned = false;
            return false;
        };
        let Some(mut block) = self.fetch(lane, seqs.start) else { return false };
        block.keep_at_most(LETTERS_IN_A_STEP.min(seqs.end - seqs.start));
        let run = block.run();
        if !self.has_room_to_move(run.data.len() as u64) {
            self.wait_for_room(id, run.data.len() as u64);
            return false;
        }
        for message in run.messages() {
            self.dead_letter(id, &message, sentence.reason, failures);
        }
        let body_bytes = if sentence.is_counted { run.body_bytes.into() } else { 0 };
        self.journal.log(Record::Remove { lane, seqs: block.seqs, body_bytes });
        true
    }

    /// Sends a message to the queue's dead-letter exchange, and parks it if it reaches no queue.
    pub(super) fn dead_letter(
        &mut self,
        id: QueueId,
        message: &Message,
        reason: Reason,
        failures: u32,
    ) {
        let stored = &self.ledger().queues[&id];
        let to = self.queues[&id].settings.dead_letter.as_ref();
        let letter =
            Death { queue: &stored.name, reason, failures, time: self.now }.letter(message, to);
        let route = to.and_then(|_| self.routers[&stored.vhost].route(&letter.first()));

        // An exchange that wants none of the expired or the overflowed is a way to drop them.
        let is_unwanted = route.as_ref().is_some_and(|route| route.queues.is_empty());
        if is_unwanted && matches!(reason, Reason::Expired | Reason::MaxLength) {
            return;
        }
        let died_in = letter.first().decode_notes().died_in;
        let mut targets = route.unwrap_or_default().queues;
        targets.retain(|target| {
            !died_in.contains(&self.ledger().queues[target].name)
                && self.accepts(*target, 1, letter.body_bytes.into())
        });
        if !targets.is_empty() {
            self.enqueue(&targets, &letter, message.decode_properties().priority, None);
            // Were the move undone by a power cut after a delivery, it would come again unflagged.
            return self.journal.promise_if(self.queues[&id].settings.durable);
        }

        if stored.is_deleted {
            return;
        }
        if stored.lane(Rank::Parked).is_none_or(|parked| parked.live.is_empty()) {
            self.parked.push(Parked {
                vhost: stored.vhost.clone(),
                queue: stored.name.clone(),
                reason: reason.name(),
            });
        }
        let stored = self.journal.store(&letter.data);
        self.append(LaneId { queue: id, rank: Rank::Parked }, &letter, stored, None);
    }
}
