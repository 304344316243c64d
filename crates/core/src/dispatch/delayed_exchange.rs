//! Routes on the messages that have waited in a delayed exchange's queue.

use bytes::BytesMut;
use warren_wire::{Properties, Value};

use super::Dispatcher;
use super::block::Block;
use super::pump::EFFORT_OF_A_MOVE;
use super::store::{Arrival, Fate};
use super::throttle::Sender;
use crate::arguments::DELAY_QUEUE;
use crate::death::Failures;
use crate::ledger::{Reason, Record};
use crate::message::{number_in, parse_expiration};
use crate::{Alarm, Message, Millis, QueueId, Run};

const MESSAGES_IN_A_STEP: u64 = 32;

/// How soon a queue is tried again that is over its rate, or full.
const RETRY_AFTER: Millis = 20;
const RETRY_FULL_AFTER: Millis = 500;

/// As RabbitMQ's plugin leaves them: with `x-delay` negated, so that they do not wait again.
fn after_delay(run: &Run) -> Run {
    let mut data = BytesMut::with_capacity(run.data.len() + 8 * run.count as usize);
    for message in run.messages() {
        let (properties, headers) = (message.decode_properties(), message.headers());
        let delay =
            headers.get("x-delay").and_then(number_in).map_or(0, |delay| -(delay.abs() as i64));
        let delay = i32::try_from(delay).map_or(Value::I64(delay), Value::I32);
        let headers = headers.without(&["x-delay"]).with("x-delay", delay);
        let properties = Properties { headers: Some(headers.as_table()), ..properties }.encode();
        Message { properties: &properties, ..message }.put(&mut data);
    }
    Run { data: data.freeze(), ..*run }
}

impl Dispatcher {
    /// The copies and the removal share a batch, so a crash sees both or neither.
    pub(super) fn route_next_due(&mut self, id: QueueId) -> bool {
        let Some(mut block) = self.fetch_next(id) else { return false };
        block.keep_at_most(MESSAGES_IN_A_STEP);
        let (stored, mut run) = (&self.ledger().queues[&id], after_delay(&block.run()));
        let name = stored.name.clone();
        let exchange = Some(&name[DELAY_QUEUE.len()..]);
        let (piece, route) = self.route_first(&stored.vhost, &mut run, exchange);
        // They were one run, and so have one priority and time to live.
        let Properties { priority, expiration, .. } = piece.first().decode_properties();
        let arrival = Arrival {
            priority,
            ttl: expiration.and_then(|it| parse_expiration(it).ok()),
            time: self.now,
        };
        let count = match self.allowance_on(&route, &piece, arrival, Sender::Exchange) {
            Ok(count) => count,
            Err(gate) if gate.alarm == Some(Alarm::QueueFull) => {
                block.keep_at_most(piece.count.into());
                self.step_aside(block, piece.body_bytes.into());
                return true;
            }
            Err(_) => {
                let later = self.now + RETRY_AFTER;
                self.queue_mut(id).retry_by(later);
                return false;
            }
        };
        let piece = piece.part(0, count);
        if !self.claim_room_to_move(id, piece.data.len()) {
            return false;
        }
        block.keep_at_most(count.into());
        self.effort += EFFORT_OF_A_MOVE * count;
        self.take_ready(block.lane, block.seqs.clone());
        let (lane, seqs, body_bytes) = (block.lane, block.seqs, piece.body_bytes.into());
        self.journal.log(Record::Remove { lane, seqs, body_bytes, cause: None });
        self.store(&piece, route, exchange, arrival, &mut |this, run, fate: Fate| {
            let reason = if fate.is_routed { Reason::MaxLength } else { Reason::Unroutable };
            if !fate.is_stored_anywhere {
                run.messages().for_each(|message| {
                    this.dead_letter(id, &message, reason, &Failures::default())
                });
            }
        });
        self.journal.promise_if(self.queues[&id].settings.durable);
        true
    }

    /// A queue may stay full for long, and must not hold up those that are due for other queues.
    /// The more are due, the less often each is tried.
    fn step_aside(&mut self, block: Block, body_bytes: u64) {
        let wait = RETRY_FULL_AFTER + self.queues[&block.lane.queue].ready / 8;
        self.effort += EFFORT_OF_A_MOVE * block.len();
        self.take_ready(block.lane, block.seqs.clone());
        self.hold(block.lane, block.seqs, body_bytes, self.now + wait);
    }
}
