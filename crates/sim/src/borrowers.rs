//! The parts of a client that hold no leases: it pulls as SQS does, and reads a stream.

use std::collections::BTreeMap;

use fastrand::Rng;
use warren_core::{Call, ConsumerId, Delivery, Handle, Millis, Pull, Received, Seq};

use crate::model::{MessageId, Model, Queue};

pub const HIDE_FOR: Millis = 1500;

/// A message, and a time until which it is sure to be hidden.
pub struct Hidden {
    pub id: MessageId,
    pub until: Millis,
    handle: Handle,
}

#[derive(Default)]
pub struct Puller(Vec<Hidden>);

fn call(pull: Pull) -> Call {
    Call::Pull { queue: Queue::Pulled.name().into(), pull }
}

impl Puller {
    pub fn receive(rng: &mut Rng) -> Call {
        call(Pull::Receive { most: rng.u32(1..=10), hide_for: HIDE_FOR, wait: rng.u64(..2) * 300 })
    }

    pub fn take(&mut self, all: Vec<Received>, asked_at: Millis, model: &mut Model) {
        for Received { handle, run, .. } in all {
            let until = asked_at + HIDE_FOR;
            self.0.push(Hidden { id: model.pull(handle, run.first().body, until), until, handle });
        }
    }

    /// Deletes most, and hides the others for longer and forgets them. Also returns those that it deletes.
    pub fn settle(&mut self, rng: &mut Rng, model: &mut Model) -> (Call, Vec<Hidden>) {
        let (deleted, extended): (Vec<_>, Vec<_>) =
            self.0.drain(..).partition(|_| rng.u32(..4) > 0);
        deleted.iter().for_each(|it| model.may_be_acked(Queue::Pulled, it.id));
        let wishes = deleted
            .iter()
            .map(|it| (it.handle, None))
            .chain(extended.iter().map(|it| (it.handle, Some(2 * HIDE_FOR))));
        (call(Pull::Settle(wishes.collect())), deleted)
    }
}

/// The offset that each reader expects next, once it has had one.
#[derive(Default)]
pub struct Readers(pub BTreeMap<ConsumerId, Option<Seq>>);

impl Readers {
    pub fn take(&mut self, consumer: ConsumerId, delivery: &Delivery, model: &mut Model) {
        let next =
            self.0.insert(consumer, Some(delivery.first + u64::from(delivery.run.count))).flatten();
        assert!(
            next.is_none_or(|next| next == delivery.first),
            "a reader got offset {} after {next:?}",
            delivery.first
        );
        (delivery.first..)
            .zip(delivery.run.messages())
            .for_each(|(offset, message)| model.read(offset, message.body));
    }
}
