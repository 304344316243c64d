//! Hands ready messages to whoever has asked for them.

use warren_wire::Refusal;

use super::pump::Block;
use super::queue::Getter;
use super::session::Origin;
use super::{Dispatcher, back_off};
use crate::ledger::{Reason, Record};
use crate::{BatchNo, Delivery, Event, LaneId, QueueId, Reply};

/// Competing consumers take strict turns, one message each, until the backlog is this deep for
/// each of them. Beyond it a turn is several messages, which is cheaper and no less fair.
const DEEP_BACKLOG: u64 = 128;
const TURN_IN_DEEP_BACKLOG: u64 = 32;

impl Dispatcher {
    /// Unless it is refused, the queue answers when it has the message or knows of none.
    pub(super) fn get(&mut self, origin: Origin, name: &str, no_ack: bool) -> Result<(), Refusal> {
        let id = self.use_queue(origin.session, name)?;
        self.log_reader(id, origin.session, false);
        self.queue_mut(id).getters.push_back(Getter { origin, no_ack });
        self.pump(id);
        Ok(())
    }

    pub(super) fn serve_next(&mut self, id: QueueId) -> bool {
        let (now, queue) = (self.now, self.queue_mut(id));
        let Some(rank) = queue.head_rank() else {
            let Some(getter) = queue.getters.pop_front() else { return false };
            self.reply_to_getter(getter.origin, 0, Reply::Empty);
            return true;
        };
        let has_getter = !queue.getters.is_empty();
        let consumer =
            if has_getter || queue.paused_until > now { None } else { self.next_consumer(id) };
        if !has_getter && consumer.is_none() {
            return false;
        }
        let Some(mut block) = self.fetch_head(LaneId { queue: id, rank }) else { return false };
        if self.deadline(&block).is_some_and(|deadline| deadline < self.now) {
            self.kill(&block, Reason::Expired);
            return true;
        }
        let Some((key, credit)) = consumer else {
            self.serve_getter(block);
            return true;
        };

        let queue = &self.queues[&id];
        let turn = match queue.rotation.len() as u64 {
            1 => u64::MAX,
            rivals if queue.ready >= rivals * DEEP_BACKLOG => TURN_IN_DEEP_BACKLOG,
            _ => 1,
        };
        block.keep_at_most(turn.min(credit.into()));
        let consumer = &self.consumers[&key];
        let origin = Origin { session: key.session, channel: consumer.channel };
        let (delivery, after) = self.hand_over(block, origin, consumer.no_ack);
        self.end_turn(key, delivery.run.count);
        let event = Event::Deliver { channel: origin.channel, consumer: key.consumer, delivery };
        self.send_delivery(key.session, after, event);
        true
    }

    fn serve_getter(&mut self, mut block: Block) {
        let id = block.lane.queue;
        let Getter { origin, no_ack } =
            self.queue_mut(id).getters.pop_front().expect("a getter waits");
        if !self.is_open(origin) {
            return self.reply_to_getter(origin, 0, Reply::Ignored);
        }
        block.keep_at_most(1);
        let (delivery, after) = self.hand_over(block, origin, no_ack);
        let remaining = self.queues[&id].ready;
        self.reply_to_getter(origin, after, Reply::Got { delivery, remaining });
    }

    /// Unlike other replies this is not logged. If it is lost, the call is simply made again.
    pub(super) fn reply_to_getter(&mut self, origin: Origin, after: BatchNo, reply: Reply) {
        self.send_in_order(origin.session, after, Event::Reply(Ok(reply)));
    }

    /// Leases the start of the block, as far as its messages are alike. Also returns the batch that
    /// the delivery has to wait for.
    fn hand_over(&mut self, mut block: Block, to: Origin, no_ack: bool) -> (Delivery, BatchNo) {
        let lane = block.lane;
        let (alike, failures) =
            self.ledger().lane(lane).expect("it has messages").failures_at(block.seqs);
        block.seqs = alike;
        let queue = self.queues.get_mut(&lane.queue).expect("the queue exists");
        let is_clustered = self.journal.ledger.is_clustered;
        let outlasts_leader = queue.settings.durable || is_clustered;
        let spacing =
            back_off::spacing(failures, block.seqs.start).filter(|_| queue.settings.backs_off);
        if spacing.is_some() {
            // Each gets its own jitter, which parts a message that kills workers from its neighbours.
            block.keep_at_most(1);
        }
        let cursor = queue.cursor(lane.rank);
        let redelivered = block.seqs.start < cursor.seen;
        if redelivered {
            block.seqs.end = block.seqs.end.min(cursor.seen);
        }
        let seqs = block.seqs.clone();
        cursor.seen = cursor.seen.max(seqs.end);
        let mut after = if outlasts_leader {
            if let Some(below) = cursor.mark.extend(cursor.seen, self.journal.open(), self.now) {
                self.journal.log(Record::Mark { lane, below });
                self.journal.promise_if(true);
            }
            block.after.max(cursor.mark.batch_for(seqs.end))
        } else {
            // No crash can bring these back, so they wait only lest half a transaction be seen.
            if block.after <= self.transaction_batch { block.after } else { 0 }
        };
        if is_clustered {
            // The next leader must know to ask this node, and must not hear from the last holder too.
            after = after.max(if redelivered { self.journal.latest() } else { self.reader_batch });
        }

        let delivery =
            Delivery { lane, first: seqs.start, run: block.run(), redelivered, failures };
        let body_bytes = u64::from(delivery.run.body_bytes);
        let session = self.sessions.get_mut(&to.session).expect("the channel is open");
        session.window -= delivery.cost() as i64;
        // In a cluster the gateway acks for such a client, as a delivery can be lost on the way there.
        if no_ack && !is_clustered {
            self.journal.log(Record::Remove { lane, seqs: seqs.clone(), body_bytes });
        } else {
            let channel = session.channels.get_mut(&to.channel).expect("the channel is open");
            let leases = channel.leases.entry(lane).or_default();
            leases.seqs.insert(seqs.clone());
            leases.body_bytes += body_bytes;
            leases.next_due.extend(spacing.map(|spacing| (seqs.clone(), self.now + spacing)));
            queue.leased_bytes += body_bytes;
        }
        self.take_ready(lane, seqs);
        (delivery, after)
    }
}
