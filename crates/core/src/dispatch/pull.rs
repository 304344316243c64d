//! Serves [`Pull`]s: long polls, and leases that are logged and belong to no channel.

use std::collections::BTreeMap;
use std::ops::Range;

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::block::Block;
use super::groups::Turn;
use super::leases::{Ended, TERMS_IN_A_MILLISECOND, Terms};
use super::session::Origin;
use crate::arguments::Failure;
use crate::ledger::{Cause, Hiding, Pulled, Record};
use crate::{
    Count, Handle, Handled, Histogram, LONGEST_HIDING, LaneId, MessageId, Millis, NodeId, Pull,
    Queue, QueueId, Received, Reply, Seq, State,
};

/// In one queue. Each takes memory.
const MOST_HIDDEN: u64 = 120_000;

/// An answer takes no more messages once it is this large.
const FULL_ANSWER: usize = 10 << 20;

#[derive(Clone, Copy)]
struct Receiver {
    origin: Origin,
    most: u32,
    hide_for: Millis,
}

#[derive(Default)]
pub(super) struct Pulling {
    /// By when each gives up, and then in the order in which they came.
    receivers: BTreeMap<(Millis, u64), Receiver>,
    /// When to look for hidden messages whose time is up.
    reveal_at: Option<Millis>,
    /// A receiver was the last to be served, so a consumer that has credit is next.
    pub gives_way: bool,
}

impl Pulling {
    pub fn of(stored: &Queue) -> Option<Box<Self>> {
        let reveal_at = stored.hidden().map(|(_, _, hiding)| hiding.until).min();
        reveal_at.map(|_| Self { reveal_at, ..Self::default() }.into())
    }

    pub fn has_receivers(&self) -> bool {
        !self.receivers.is_empty()
    }

    pub fn is_in_use(&self) -> bool {
        self.has_receivers() || self.reveal_at.is_some()
    }

    pub fn timers(&self) -> [Option<Millis>; 2] {
        [self.receivers.keys().next().map(|(until, _)| *until), self.reveal_at]
    }

    pub fn forget_receivers_of(&mut self, node: NodeId) {
        self.receivers.retain(|_, receiver| receiver.origin.session.node != node);
    }

    pub fn into_origins(self) -> impl Iterator<Item = Origin> {
        self.receivers.into_values().map(|receiver| receiver.origin)
    }
}

impl Dispatcher {
    /// `None` if the queue will reply later.
    pub(super) fn pull(
        &mut self,
        origin: Origin,
        name: &str,
        pull: Pull,
    ) -> Result<Option<Reply>, Refusal> {
        let id = self.find_work_queue(origin.session, name)?;
        self.queue_mut(id).last_used = self.now;
        let reply = match pull {
            Pull::Receive { most, hide_for, wait } => {
                return self.receive(id, Receiver { origin, most, hide_for }, wait).map(|()| None);
            }
            Pull::Settle(all) => Reply::Handled(
                all.into_iter()
                    .map(|(handle, hide_for)| self.settle_handle(origin, id, handle, hide_for))
                    .collect(),
            ),
            Pull::Purge => {
                self.stop_redrive(id);
                for (rank, seqs, hiding) in Vec::from_iter(self.ledger().queues[&id].hidden()) {
                    self.remove_pulled(
                        LaneId { queue: id, rank },
                        seqs,
                        hiding,
                        Some(Cause::Purged),
                    );
                }
                self.purge(id, &[State::Ready, State::Delayed]);
                Reply::Done
            }
        };
        self.journal.promise_if(self.queues[&id].settings.durable && !self.journal.is_empty());
        self.wake(id);
        Ok(Some(reply))
    }

    fn receive(&mut self, id: QueueId, receiver: Receiver, wait: Millis) -> Result<(), Refusal> {
        let pulled = self.ledger().queues[&id].lanes.iter().filter_map(|lane| lane.pulled.as_ref());
        if pulled.map(|it| it.hidden_count).sum::<u64>() >= MOST_HIDDEN {
            return Err(ReplyCode::ResourceError
                .because(format!("the queue has {MOST_HIDDEN} messages in flight")));
        }
        self.turn += 1;
        let place = (self.now + wait, self.turn);
        self.pulling(id).receivers.insert(place, receiver);
        self.pump(id);
        Ok(())
    }

    fn pulling(&mut self, id: QueueId) -> &mut Pulling {
        self.queue_mut(id).pulling.get_or_insert_default()
    }

    fn pulled(&self, lane: LaneId) -> Option<&Pulled> {
        self.ledger().lane(lane)?.pulled.as_deref()
    }

    /// For when the queue has nothing to give.
    pub(super) fn end_overdue_receive(&mut self, id: QueueId) -> bool {
        let (now, pulling) = (self.now, self.queue_mut(id).pulling.as_mut());
        let first =
            pulling.and_then(|it| it.receivers.first_entry()).filter(|it| it.key().0 <= now);
        let Some(Receiver { origin, .. }) = first.map(|entry| entry.remove()) else { return false };
        self.queue_mut(id).last_used = now;
        self.count_empty_poll(id, origin);
        self.reply_to_getter(origin, 0, Reply::Received(Vec::new()));
        true
    }

    /// Gives the first receiver the block, and whatever else is at hand.
    pub(super) fn serve_receiver(&mut self, mut block: Block, tokens: u64) {
        let id = block.lane.queue;
        let (_, receiver) = self.pulling(id).receivers.pop_first().expect("a receiver waits");
        if !self.is_open(receiver.origin) {
            return self.reply_to_getter(receiver.origin, 0, Reply::Ignored);
        }
        let (most, mut received) = (tokens.min(receiver.most.into()), Vec::<Received>::new());
        let is_strict = self.queues[&id].settings.group_concurrency == 1;
        let mut follows = false;
        loop {
            block.keep_at_most(if is_strict { 1 } else { most - received.len() as u64 });
            let lane = block.lane;
            self.hide(block, receiver, follows, &mut received);
            if received.len() as u64 >= most
                || received.iter().map(|it| it.run.data.len()).sum::<usize>() >= FULL_ANSWER
            {
                break;
            }
            // One receive may take several of a group that otherwise has one out at a time.
            let follower = if is_strict { self.fetch_follower(lane) } else { None };
            follows = follower.is_some();
            let Turn::Now(next) = follower.map_or_else(|| self.fetch_turn(id), Turn::Now) else {
                break;
            };
            block = next;
            if self.is_out_of_time(&mut block) {
                break;
            }
        }
        // Not by the timer, which would look through all that are hidden.
        for Received { handle, .. } in received.iter().filter(|_| receiver.hide_for == 0) {
            self.settle_handle(receiver.origin, id, *handle, Some(0));
        }
        self.pulling(id).gives_way = true;
        self.journal.promise_if(self.queues[&id].settings.durable);
        self.reply_to_getter(receiver.origin, self.journal.latest(), Reply::Received(received));
    }

    fn hide(
        &mut self,
        mut block: Block,
        to: Receiver,
        follows: bool,
        received: &mut Vec<Received>,
    ) {
        let (lane, now) = (block.lane, self.now);
        let (failures, redelivered) = self.keep_alike(&mut block);
        if follows {
            self.take_follower(lane.queue)
        } else {
            self.take_turns(&mut block)
        }
        self.take_ready(lane, block.seqs.clone());
        self.count_delivery(&block, to.origin, Count::Got, redelivered);
        for (seq, run) in block.seqs.clone().zip(block.run().singles()) {
            let earlier = self.pulled(lane).and_then(|it| it.returned.get(&seq));
            let first_received_at = earlier.map_or(now, |it| it.first_received_at);
            self.queue_mut(lane.queue).leased_bytes += u64::from(run.body_bytes);
            self.log_hiding(
                lane,
                seq,
                Hiding {
                    first_received_at,
                    since: now,
                    until: now + to.hide_for,
                    failures,
                    body_len: run.body_bytes,
                },
            );
            let handle = Handle { id: MessageId { lane, seq }, failures };
            received.push(Received { handle, run, time: block.extent.time, first_received_at });
        }
    }

    fn log_hiding(&mut self, lane: LaneId, seq: Seq, hiding: Hiding) {
        self.journal.log(Record::Hide { lane, seq, hiding });
        let reveal_at = &mut self.pulling(lane.queue).reveal_at;
        *reveal_at = reveal_at
            .iter()
            .copied()
            .chain((hiding.until > hiding.since).then_some(hiding.until))
            .min();
    }

    /// An end of a hiding counts as a failure, as that of any lease does.
    pub(super) fn reveal_overdue(&mut self, id: QueueId) -> bool {
        let now = self.now;
        if self.pulling(id).reveal_at.is_none_or(|due| now < due) {
            return false;
        }
        let (overdue, rest): (Vec<_>, Vec<_>) =
            self.ledger().queues[&id].hidden().partition(|(_, _, hiding)| hiding.until <= now);
        self.queue_mut(id).last_used = now;
        let soonest = now + (rest.len() / TERMS_IN_A_MILLISECOND) as Millis;
        self.pulling(id).reveal_at =
            rest.iter().map(|(_, _, hiding)| hiding.until.max(soonest)).min();
        overdue
            .into_iter()
            .for_each(|(rank, seqs, hiding)| self.reveal(LaneId { queue: id, rank }, seqs, hiding));
        true
    }

    fn reveal(&mut self, lane: LaneId, seqs: Range<Seq>, hiding: Hiding) {
        let body_bytes = hiding.bytes_of(&seqs);
        self.queue_mut(lane.queue).leased_bytes -= body_bytes;
        self.journal.log(Record::Reveal { lane, seqs: seqs.clone() });
        self.queue_mut(lane.queue).ready_batch = self.journal.open();
        self.requeue(lane, Ended { seqs, body_bytes, terms: Terms::default() }, Failure::Returned);
    }

    fn settle_handle(
        &mut self,
        origin: Origin,
        id: QueueId,
        handle: Handle,
        hide_for: Option<Millis>,
    ) -> Handled {
        let (Handle { id: MessageId { lane, seq }, failures }, now) = (handle, self.now);
        if lane.queue != id {
            return Handled::OfAnotherQueue;
        }
        let hidden = self
            .pulled(lane)
            .and_then(|it| it.hidden.get(&seq))
            .copied()
            .filter(|it| it.failures == failures);
        match (hidden, hide_for) {
            (None, Some(_)) => return Handled::NotHidden,
            (Some(hiding), Some(0)) => self.reveal(lane, seq..seq + 1, hiding),
            (Some(hiding), Some(time)) if now + time > hiding.since + LONGEST_HIDING + 1000 => {
                return Handled::TooLong;
            }
            (Some(hiding), Some(time)) => {
                self.log_hiding(lane, seq, Hiding { until: now + time, ..hiding })
            }
            (_, None) => {
                let Some(hiding) = hidden.or_else(|| self.still_waiting_after(handle)) else {
                    return Handled::Done;
                };
                let meter = self.meter(id);
                meter.add(Count::Acked, 1u64);
                meter.holds.observe(&Histogram::MILLIS, now - hiding.since, 1);
                self.metering.add(self.sessions[&origin.session].tally, Count::Acked, 1u64);
                self.remove_pulled(lane, seq..seq + 1, hiding, None);
            }
        }
        Handled::Done
    }

    /// For a message whose time ran out, and that nobody has been given since.
    fn still_waiting_after(
        &mut self,
        Handle { id: MessageId { lane, seq }, failures }: Handle,
    ) -> Option<Hiding> {
        let (hiding, stored) = (*self.pulled(lane)?.returned.get(&seq)?, self.ledger().lane(lane)?);
        let is_latest = hiding.failures == failures
            && stored.failures_at(seq..seq + 1).1 == failures.saturating_add(1);
        let backs_off = stored.held.contains(seq) && !stored.condemned.contains_key(&seq);
        (is_latest
            && (backs_off || self.queue_mut(lane.queue).cursor(lane.rank).ready.contains(seq)))
        .then_some(hiding)
    }

    fn remove_pulled(
        &mut self,
        lane: LaneId,
        seqs: Range<Seq>,
        hiding: Hiding,
        cause: Option<Cause>,
    ) {
        self.withdraw(lane, seqs.clone());
        self.journal.log(Record::Remove { lane, body_bytes: hiding.bytes_of(&seqs), seqs, cause });
    }
}
