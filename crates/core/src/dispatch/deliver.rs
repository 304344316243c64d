//! Hands ready messages to whoever has asked for them.

use bytes::Bytes;
use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::block::Block;
use super::groups::Turn;
use super::leases::Terms;
use super::queue::Getter;
use super::session::Origin;
use crate::arguments::{Resource, Timeouts};
use crate::ledger::{Cause, Reason, Record};
use crate::routing::is_owned;
use crate::stream::GROUP_QUEUE;
use crate::{
    BatchNo, ConsumerId, Count, Delivery, Event, Histogram, QueueId, Reply, SeqSet, SessionId,
};

/// Competing consumers take strict turns, one message each, until the backlog is this deep for
/// each of them. Beyond it a turn is several messages, which is cheaper and no less fair.
const DEEP_BACKLOG: u64 = 128;
const TURN_IN_DEEP_BACKLOG: u64 = 32;

#[derive(Clone, Copy)]
struct Recipient {
    origin: Origin,
    consumer: Option<ConsumerId>,
    no_ack: bool,
    timeouts: Timeouts,
}

impl Recipient {
    fn way(&self) -> Count {
        match (self.consumer, self.no_ack) {
            (Some(_), false) => Count::Pushed,
            (Some(_), true) => Count::PushedWithNoAck,
            (None, false) => Count::Got,
            (None, true) => Count::GotWithNoAck,
        }
    }
}

impl Dispatcher {
    /// For what clients may not do to the queue of an exchange or a stream.
    pub(super) fn check_not_owned(&self, session: SessionId, name: &str) -> Result<(), Refusal> {
        let queue = Resource::queue(&self.sessions[&session].vhost, name);
        let owner = if name.starts_with(GROUP_QUEUE) { "stream" } else { "exchange" };
        match is_owned(name) {
            true => {
                Err(ReplyCode::AccessRefused.because(format!("{queue} belongs to its {owner}")))
            }
            false => Ok(()),
        }
    }

    /// For what takes messages away.
    pub(super) fn check_not_stream(&self, id: QueueId) -> Result<(), Refusal> {
        if !self.queues[&id].settings.is_stream {
            return Ok(());
        }
        let stored = &self.ledger().queues[&id];
        let queue = Resource::queue(&stored.vhost, &stored.name);
        Err(ReplyCode::NotImplemented.because(format!(
            "{queue} is a stream, which only consumers read and only its limits shorten"
        )))
    }

    pub(super) fn find_work_queue(
        &self,
        session: SessionId,
        name: &str,
    ) -> Result<QueueId, Refusal> {
        self.check_not_owned(session, name)?;
        let id = self.find_queue(session, name)?;
        self.check_not_stream(id).map(|()| id)
    }

    /// Unless it is refused, the queue answers when it has the message or knows of none.
    pub(super) fn get(&mut self, origin: Origin, name: &str, no_ack: bool) -> Result<(), Refusal> {
        let id = self.find_work_queue(origin.session, name)?;
        self.queue_mut(id).last_used = self.now;
        self.log_reader(id, origin.session, false);
        self.queue_mut(id).getters.push_back(Getter { origin, no_ack });
        self.pump(id);
        Ok(())
    }

    pub(super) fn serve_next(&mut self, id: QueueId) -> bool {
        let (now, queue) = (self.now, self.queues.get_mut(&id).expect("the queue exists"));
        if queue.settings.is_stream {
            return self.serve_readers(id);
        }
        let has_receiver = queue.pulling.as_ref().is_some_and(|it| it.has_receivers());
        let has_getter = has_receiver || !queue.getters.is_empty();
        let bucket = queue.throttle.as_ref().and_then(|throttle| throttle.deliveries.as_ref());
        let tokens = bucket.map_or(u64::MAX, |bucket| bucket.available(now));
        if queue.ready == 0 || queue.is_paused || tokens == 0 {
            if let Some(time) =
                bucket.filter(|_| queue.ready > 0 && tokens == 0).map(|it| it.next_token(now))
            {
                queue.retry_by(time);
            }
            return has_getter && self.answer_getter_with_none(id);
        }
        if queue.settings.is_delay_queue {
            return self.route_next_due(id);
        }
        let may_wait = queue.has_timers && queue.is_ordered();
        let gives_way = has_receiver
            && queue.getters.is_empty()
            && queue.pulling.as_ref().is_some_and(|it| it.gives_way);
        let waits_for_head = may_wait && self.has_retry_waiting(id);
        let consumer = if (has_getter && !gives_way) || waits_for_head {
            None
        } else {
            self.next_consumer(id)
        };
        if !has_getter && consumer.is_none() {
            return false;
        }
        let mut block = match self.fetch_turn(id) {
            Turn::Now(block) => block,
            Turn::Later => return false,
            Turn::Nobody => return self.answer_getter_with_none(id),
        };
        if self.is_out_of_time(&mut block) {
            return true;
        }
        if has_receiver && self.queues[&id].getters.is_empty() {
            if consumer.is_none() {
                self.serve_receiver(block, tokens);
                return true;
            }
            self.queue_mut(id).pulling.iter_mut().for_each(|it| it.gives_way = false);
        }
        let Some(error) = self.fetch_error(&mut block) else { return false };
        let Some((key, credit)) = consumer else {
            self.serve_getter(block, error);
            return true;
        };

        let queue = &self.queues[&id];
        let turn = match queue.rotation.len() as u64 {
            1 => u64::MAX,
            rivals if queue.ready >= rivals * DEEP_BACKLOG => TURN_IN_DEEP_BACKLOG,
            _ => 1,
        };
        block.keep_at_most(turn.min(credit.into()).min(tokens));
        let consumer = &self.consumers[&key];
        let origin = Origin { session: key.session, channel: consumer.channel };
        let to = Recipient {
            origin,
            consumer: Some(key.consumer),
            no_ack: consumer.no_ack,
            timeouts: consumer.timeouts,
        };
        let (delivery, after) = self.hand_over(block, error, to);
        self.end_turn(key, delivery.run.count);
        let event = Event::Deliver { channel: origin.channel, consumer: key.consumer, delivery };
        self.send_delivery(key.session, after, event);
        true
    }

    /// Deals with a block that has expired or, after a salvage has lost its timer, is early.
    pub(super) fn is_out_of_time(&mut self, block: &mut Block) -> bool {
        let (lane, time) = (block.lane, block.extent.time);
        let is_expired = self.deadline(lane.queue, &block.extent).is_some_and(|end| end < self.now);
        if !is_expired && time <= self.now {
            return false;
        }
        block.keep_within(&self.queue_mut(lane.queue).cursor(lane.rank).ready);
        if is_expired {
            self.kill(block, Reason::Expired);
        } else {
            self.take_ready(lane, block.seqs.clone());
            self.hold(lane, block.seqs.clone(), block.run().body_bytes.into(), time);
        }
        true
    }

    fn has_retry_waiting(&self, id: QueueId) -> bool {
        self.ledger().queues[&id].lanes.iter().filter(|lane| !lane.held.is_empty()).any(|lane| {
            lane.failures.iter().any(|(seqs, _)| lane.held.count_within(seqs.clone()) > 0)
        })
    }

    fn answer_getter_with_none(&mut self, id: QueueId) -> bool {
        let getter = self.queue_mut(id).getters.pop_front();
        let Some(Getter { origin, .. }) = getter else { return self.end_overdue_receive(id) };
        self.count_empty_poll(id, origin);
        self.reply_to_getter(origin, 0, Reply::Empty);
        true
    }

    pub(super) fn count_empty_poll(&mut self, id: QueueId, origin: Origin) {
        let (now, meter) = (self.now, self.meter(id));
        meter.add(Count::GotNothing, 1u64);
        meter.polled_at = now;
        self.metering.add(
            self.sessions.get(&origin.session).and_then(|it| it.tally),
            Count::GotNothing,
            1u64,
        );
    }

    fn serve_getter(&mut self, mut block: Block, error: Option<Bytes>) {
        let id = block.lane.queue;
        let Getter { origin, no_ack } =
            self.queue_mut(id).getters.pop_front().expect("a getter waits");
        if !self.is_open(origin) {
            return self.reply_to_getter(origin, 0, Reply::Ignored);
        }
        block.keep_at_most(1);
        let to = Recipient { origin, consumer: None, no_ack, timeouts: Timeouts::default() };
        let (delivery, after) = self.hand_over(block, error, to);
        let remaining = self.queues[&id].ready;
        self.reply_to_getter(origin, after, Reply::Got { delivery, remaining });
    }

    /// Unlike other replies this is not logged. If it is lost, the call is simply made again.
    pub(super) fn reply_to_getter(&mut self, origin: Origin, after: BatchNo, reply: Reply) {
        self.send_in_order(origin.session, after, Event::Reply(Ok(reply)));
    }

    /// Cuts the block to the messages that have its first one's past. Returns how often they have
    /// failed, and whether they may have been delivered.
    pub(super) fn keep_alike(&mut self, block: &mut Block) -> (u32, bool) {
        let stored = self.journal.ledger.lane(block.lane).expect("it has messages");
        let (alike, failures) = stored.failures_at(block.seqs.clone());
        block.seqs = alike;
        let queue = self.queues.get_mut(&block.lane.queue).expect("the queue exists");
        if queue.settings.retry.spacing(failures).is_some() {
            // Each gets its own jitter, which parts a message that kills workers from its neighbours.
            block.keep_at_most(1);
        }
        let maybe_seen =
            queue.cursor(block.lane.rank).maybe_seen.first_run_within(block.seqs.clone());
        let is_seen = maybe_seen.as_ref().is_some_and(|run| run.start == block.seqs.start);
        block.seqs.end =
            maybe_seen.map_or(block.seqs.end, |run| if is_seen { run.end } else { run.start });
        (failures, failures > 0 || is_seen)
    }

    /// Leases the start of the block. Also returns the batch that the delivery has to wait for.
    fn hand_over(
        &mut self,
        mut block: Block,
        error: Option<Bytes>,
        to: Recipient,
    ) -> (Delivery, BatchNo) {
        let (failures, redelivered) = self.keep_alike(&mut block);
        self.take_turns(&mut block);
        let (lane, seqs, now) = (block.lane, block.seqs.clone(), self.now);
        let after = self.batch_before_delivery(&block, redelivered);
        let delivery =
            Delivery { lane, first: seqs.start, run: block.run(), redelivered, failures, error };
        let body_bytes = u64::from(delivery.run.body_bytes);
        self.take_ready(lane, seqs.clone());
        self.count_delivery(&block, to.origin, to.way(), redelivered);
        self.sessions.get_mut(&to.origin.session).expect("the channel is open").window -=
            delivery.cost() as i64;
        let queue = self.queues.get_mut(&lane.queue).expect("the queue exists");

        // In a cluster the gateway acks for such a client, as a delivery can be lost on the way there.
        if to.no_ack && !self.journal.ledger.is_clustered {
            queue.groups.iter_mut().for_each(|groups| groups.note_gone(lane.rank, seqs.clone()));
            self.journal.log(Record::Remove {
                lane,
                seqs,
                body_bytes,
                cause: Some(Cause::AutoAck),
            });
        } else {
            let timeouts = if to.no_ack {
                Timeouts::default()
            } else {
                to.timeouts.or(queue.settings.timeouts)
            };
            let spacing = queue.settings.retry.spacing(failures);
            let not_before = spacing.map_or(0, |spacing| now + spacing.draw(seqs.start, failures));
            let terms = Terms { not_before, ..Terms::timed(timeouts, to.consumer, now) };
            let leases = self.grant(to.origin, (lane, failures), seqs.clone(), body_bytes, terms);
            if !to.no_ack {
                leases.stopwatch.start(seqs, now);
            }
        }
        (delivery, after)
    }

    #[inline]
    pub(super) fn count_delivery(
        &mut self,
        block: &Block,
        to: Origin,
        way: Count,
        redelivered: bool,
    ) {
        let (id, count, now) = (block.lane.queue, block.len(), self.now);
        let (queue, tally) =
            (self.queues.get_mut(&id).expect("the queue exists"), self.sessions[&to.session].tally);
        if let Some(bucket) = queue.throttle.as_mut().and_then(|it| it.deliveries.as_mut()) {
            bucket.take(count, now);
        }
        let meter = self.metering.touch(id, queue);
        if matches!(way, Count::Got | Count::GotWithNoAck) {
            meter.polled_at = now;
        }
        for kind in
            [Count::Delivered, way].into_iter().chain(redelivered.then_some(Count::Redelivered))
        {
            meter.add(kind, count);
            self.metering.add(tally, kind, count);
        }
        if !redelivered {
            meter.waits.observe(&Histogram::MILLIS, now - block.extent.time, count.into());
        }
    }

    /// Moves the lane's mark past the block.
    fn batch_before_delivery(&mut self, block: &Block, redelivered: bool) -> BatchNo {
        let (lane, is_clustered) = (block.lane, self.is_clustered());
        let queue = self.queues.get_mut(&lane.queue).expect("the queue exists");
        let (outlasts_leader, ready_batch) =
            (queue.settings.durable || is_clustered, queue.ready_batch);
        let cursor = queue.cursor(lane.rank);
        cursor.seen = cursor.seen.max(block.seqs.end);
        cursor.maybe_seen.remove(block.seqs.clone());
        if !outlasts_leader {
            // No crash can bring these back, so they wait only lest half a transaction be seen.
            return if block.after <= self.transaction_batch { block.after } else { 0 };
        }
        if let Some(below) = cursor.mark.extend(cursor.seen, self.journal.open(), self.now) {
            self.journal.log(Record::Mark { lane, below, unseen: SeqSet::default() });
            self.journal.promise_if(true);
        }
        let after = block.after.max(cursor.mark.batch_for(block.seqs.end));
        match (is_clustered, redelivered) {
            (false, _) => after,
            // The next leader must know that these were ready, and to ask this node about them.
            (true, false) => after.max(self.reader_batch).max(ready_batch),
            (true, true) => after.max(self.journal.latest()),
        }
    }
}
