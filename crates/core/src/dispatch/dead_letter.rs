//! Moves dead messages on. The copy and the removal share a batch, so a crash sees both or neither.

use std::ops::Range;

use super::Dispatcher;
use super::pump::EFFORT_OF_A_MOVE;
use super::store::Arrival;
use super::throttle::Need;
use crate::death::{Death, Failures};
use crate::ledger::{Cause, Reason, Record};
use crate::routing::Detour;
use crate::{Count, LaneId, Message, Name, QueueId, Rank, Seq};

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
        if self.queues[&lane.queue].settings.sends_on(reason) {
            self.condemn(lane, seqs, reason);
        } else {
            self.journal.log(Record::Remove { lane, seqs, body_bytes, cause: reason.cause() });
        }
    }

    pub(super) fn condemn(&mut self, lane: LaneId, seqs: Range<Seq>, reason: Reason) {
        self.journal.log(Record::Condemn { lane, seqs, reason });
        self.queue_mut(lane.queue).has_condemned = true;
        self.wake(lane.queue);
    }

    /// Moves some condemned messages, if their bytes are at hand and there is room.
    pub(super) fn bury_next(&mut self, id: QueueId) -> bool {
        let next = self.ledger().queues[&id].lanes.iter().find_map(|lane| {
            let (seqs, sentence) = lane.condemned.first_range_value()?;
            Some((LaneId { queue: id, rank: lane.rank }, lane.failures_at(seqs.clone()), *sentence))
        });
        let Some((lane, (seqs, failures), sentence)) = next else {
            self.queue_mut(id).has_condemned = false;
            return false;
        };
        let Some(mut block) = self.fetch(lane, seqs.start) else { return false };
        let has_way_on = self.queues[&id].settings.sends_on(sentence.reason);
        let cause = sentence.reason.cause().filter(|_| !has_way_on);
        block.keep_at_most(seqs.end - seqs.start);
        if cause.is_none() {
            block.keep_at_most(LETTERS_IN_A_STEP);
            let Some(last_error) = self.fetch_error(&mut block) else { return false };
            let (run, failures) = (block.run(), Failures { count: failures, last_error });
            if !self.claim_room_to_move(id, run.data.len()) {
                return false;
            }
            self.effort += EFFORT_OF_A_MOVE * run.count;
            run.messages()
                .for_each(|message| self.dead_letter(id, &message, sentence.reason, &failures));
        }
        let body_bytes = if sentence.is_counted { block.run().body_bytes.into() } else { 0 };
        self.journal.log(Record::Remove { lane, seqs: block.seqs, body_bytes, cause });
        true
    }

    /// Sends a message to the queue's dead-letter exchange, and parks it if it reaches no queue.
    pub(super) fn dead_letter(
        &mut self,
        id: QueueId,
        message: &Message,
        reason: Reason,
        failures: &Failures,
    ) {
        self.meter(id).add(Count::DeadLettered, 1u64);
        let stored = &self.ledger().queues[&id];
        let to = self.queues[&id].settings.dead_letter.as_ref();
        let letter =
            Death { queue: &stored.name, reason, failures, time: self.now }.letter(message, to);
        let route =
            to.and_then(|_| self.routers[&stored.vhost].route(&letter.first(), Detour::default()));

        // An exchange that wants none of the expired or the overflowed is a way to drop them.
        let is_unwanted = route.as_ref().is_some_and(|route| route.queues.is_empty());
        if is_unwanted && matches!(reason, Reason::Expired | Reason::MaxLength) {
            let cause = reason.cause().expect("both are asked for");
            return self.journal.log(Record::Dropped { id: Some(id), cause, count: 1 });
        }
        let died_in = letter.first().decode_notes().died_in;
        let (mut route, need) =
            (route.unwrap_or_default(), Need { messages: 1, body_bytes: letter.body_bytes.into() });
        route.queues.retain(|target| {
            !died_in.contains(&self.ledger().queues[target].name)
                && self.has_length_for(*target, need)
        });
        if !route.queues.is_empty() {
            for &target in &route.queues {
                // What expires into a queue that workers take from has only been delayed.
                let is_worked = || {
                    self.queues[&target]
                        .meter
                        .as_ref()
                        .is_some_and(|it| it.meter.counts[Count::Delivered] > 0)
                };
                if self.ledger().queues[&target].dead_letters_from.is_none()
                    && !(reason == Reason::Expired && is_worked())
                {
                    self.journal.log(Record::Inherit { id: target, from: id });
                    self.troubled.insert(target);
                }
            }
            let priority = message.decode_properties().priority;
            self.enqueue(&route, &letter, Arrival { priority, ttl: None, time: self.now });
            // Were the move undone by a power cut after a delivery, it would come again unflagged.
            return self.journal.promise_if(self.queues[&id].settings.durable);
        }

        if stored.is_deleted {
            return self.journal.log(Record::Dropped { id: None, cause: Cause::Deleted, count: 1 });
        }
        if stored.lane(Rank::Parked).is_none_or(|parked| parked.live.is_empty()) {
            self.parked.push(Parked {
                vhost: stored.vhost.clone(),
                queue: stored.name.clone(),
                reason: reason.name(),
            });
        }
        self.troubled.insert(id);
        let first = self.append_own(id, Rank::Parked, &letter).first;
        self.note_queued_keys(LaneId { queue: id, rank: Rank::Parked }, first, &letter);
    }
}
