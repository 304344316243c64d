//! A client that does random things, and tells the model what it sees.

use std::collections::{BTreeMap, VecDeque};

use bytes::BytesMut;
use fastrand::Rng;
use warren_core::{
    Actor, Binding, Call, Choice, Command, Consume, ConsumerId, Delivery, Destination, Due, Event,
    Login, Message, Millis, Outcome, Publish, QueueSpec, Reply, Run, Settle, State, Transaction,
    Triage,
};
use warren_wire::{Properties, TableBuf, Value};

use crate::borrowers::{Hidden, Puller, Readers};
use crate::model::{MessageId, Model, Queue, RETRY_DELAY, body, group_of};
use crate::node::SEGMENT_LEN;

const CHANNEL: u16 = 1;

/// A blocked client keeps no more than this waiting.
const MOST_UNCREDITED: u64 = 4 * SEGMENT_LEN;

/// What the answer to a call means.
enum Awaited {
    Nothing,
    Get(Queue),
    /// Asked for at this time.
    Receive(Millis),
    Delete(Vec<Hidden>),
    Purge(Vec<MessageId>),
    Commit {
        published: Vec<MessageId>,
        acked: Vec<(Queue, MessageId)>,
    },
}

struct Held {
    queue: Queue,
    id: MessageId,
    settle: Settle,
}

pub struct Client {
    session: u64,
    commands: Vec<Command>,
    awaited: VecDeque<Awaited>,
    unconfirmed: VecDeque<(Queue, MessageId)>,
    uncredited: u64,
    consumers: BTreeMap<ConsumerId, Queue>,
    active: Vec<ConsumerId>,
    held: Vec<Held>,
    puller: Puller,
    readers: Readers,
    has_deleted_stream: bool,
    pub has_connected: bool,
    pub received: u64,
    pub was_blocked: bool,
}

fn arguments(queue: Queue) -> TableBuf {
    let fields = match queue {
        Queue::Prioritised => vec![("x-max-priority", Value::U8(3))],
        Queue::Deadly => vec![
            ("x-dead-letter-exchange", Value::text("")),
            ("x-dead-letter-routing-key", Value::text("Dead")),
            ("x-delivery-limit", Value::U8(2)),
        ],
        Queue::Delayed => vec![("x-delayed-retry-min", Value::U32(RETRY_DELAY as u32))],
        Queue::Unique => vec![
            ("x-message-deduplication", Value::Bool(true)),
            ("x-cache-ttl", Value::U32(u32::MAX)),
        ],
        Queue::Grouped => vec![
            ("x-group-header", Value::text("group")),
            ("x-group-concurrency", Value::U8(1)),
            ("x-delayed-retry-min", Value::U8(100)),
        ],
        Queue::Timed => vec![("x-visibility-timeout", Value::U16(700))],
        Queue::Parking => vec![("x-delivery-limit", Value::U8(1))],
        Queue::Pulled => {
            vec![("x-group-header", Value::text("group")), ("x-delivery-limit", Value::I8(-1))]
        }
        Queue::Logged => vec![("x-queue-type", Value::text("stream"))],
        _ => Vec::new(),
    };
    TableBuf::from_iter(fields)
}

fn properties(queue: Queue, id: MessageId) -> Vec<u8> {
    let header = match queue {
        Queue::Unique => Some(("x-deduplication-header", Value::U32(id as u32))),
        Queue::Grouped | Queue::Pulled => Some(("group", Value::U32(group_of(id) as u32))),
        _ => None,
    };
    let headers = header.map(|header| TableBuf::from_iter([header]));
    Properties { headers: headers.as_ref().map(TableBuf::as_table), ..Properties::default() }
        .encode()
}

impl Client {
    /// Declares everything, as programs do whenever they connect.
    pub fn connect(session: u64) -> Self {
        let mut client = Self {
            session,
            commands: Vec::new(),
            awaited: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            uncredited: 0,
            consumers: BTreeMap::new(),
            active: Vec::new(),
            held: Vec::new(),
            puller: Puller::default(),
            readers: Readers::default(),
            has_deleted_stream: false,
            has_connected: false,
            received: 0,
            was_blocked: false,
        };
        client.call(
            Call::Connect(Login { actor: Actor::Broker, vhost: "/".into(), client: None }),
            Awaited::Nothing,
        );
        client.call(Call::OpenChannel, Awaited::Nothing);
        for queue in Queue::ALL {
            let arguments = arguments(queue);
            let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
            client.call(
                Call::DeclareQueue { name: queue.name().into(), spec, server_named: false },
                Awaited::Nothing,
            );
        }
        for queue in [Queue::Left, Queue::Right] {
            let destination = Destination::Queue(queue.name().into());
            let binding = Binding {
                destination,
                source: "amq.fanout".into(),
                key: "".into(),
                arguments: TableBuf::default(),
            };
            client.call(Call::Bind(binding), Awaited::Nothing);
        }
        client
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        self.uncredited += self.commands.iter().map(Command::cost).sum::<u64>();
        std::mem::take(&mut self.commands)
    }

    pub fn is_answered(&self) -> bool {
        self.awaited.is_empty() && self.unconfirmed.is_empty() && self.uncredited == 0
    }

    fn call(&mut self, call: Call, awaited: Awaited) {
        self.commands.push(Command::Call(CHANNEL, call.into()));
        self.awaited.push_back(awaited);
    }

    /// `appetite` is how likely, of 100, the client is to publish rather than to consume.
    pub fn act(&mut self, rng: &mut Rng, model: &mut Model, appetite: u32) {
        if matches!(self.awaited.back(), Some(Awaited::Get(_) | Awaited::Receive(_))) {
            return;
        }
        let consumed = *rng.choice(Queue::CONSUMED).expect("there are queues");
        match (rng.u32(..100) < appetite && self.uncredited < MOST_UNCREDITED, rng.u32(..100)) {
            (true, 0..8) => self.commit(rng, model),
            (true, 8..10) if self.uncredited == 0 => {
                self.call(
                    Call::PurgeQueue { name: Queue::Purged.name().into() },
                    Awaited::Purge(model.purge(Queue::Purged)),
                );
            }
            (true, _) => {
                let is_fed =
                    |queue: &Queue| ![Queue::Atomic, Queue::Dead, Queue::Right].contains(queue);
                let queues = Vec::from_iter(Queue::ALL.into_iter().filter(is_fed));
                let (queue, confirm) =
                    (rng.choice(queues).expect("there are queues"), rng.u32(..4) > 0);
                let (publish, ids) = self.draft(rng, model, queue, confirm);
                self.unconfirmed.extend(ids.into_iter().filter(|_| confirm).map(|id| (queue, id)));
                self.commands.push(Command::Publish(publish));
            }
            (false, 24..26) => self.redrive(),
            (false, 26..32) => self.call(Puller::receive(rng), Awaited::Receive(model.now)),
            (false, 32..42) => {
                let (call, deleted) = self.puller.settle(rng, model);
                self.call(call, Awaited::Delete(deleted));
            }
            (false, 42..44) => {
                let offset =
                    rng.choice(["first", "last", "next", "5s"]).expect("there are choices");
                let reader = self.subscribe(
                    Queue::Logged,
                    5,
                    TableBuf::from_iter([("x-stream-offset", Value::text(offset))]),
                );
                self.readers.0.insert(reader, None);
            }
            (false, 0..8) => {
                self.consume(consumed, rng.choice([0, 1, 5, 40]).expect("there are choices"))
            }
            (false, 8..16) => {
                if let Some(consumer) = self.active.pop() {
                    self.call(Call::Cancel { consumer }, Awaited::Nothing);
                }
            }
            (false, 16..24) if consumed != Queue::Logged => self.call(
                Call::Get { queue: consumed.name().into(), no_ack: false },
                Awaited::Get(consumed),
            ),
            (false, _) => {
                (0..rng.usize(..=self.held.len())).for_each(|_| self.settle_one(rng, model))
            }
        }
    }

    fn draft(
        &self,
        rng: &mut Rng,
        model: &mut Model,
        queue: Queue,
        confirm: bool,
    ) -> (Publish, Vec<MessageId>) {
        let priority = if queue == Queue::Prioritised { rng.u8(..4) } else { 0 };
        let (exchange, key) = (if queue == Queue::Left { "amq.fanout" } else { "" }, queue.name());
        let time = if queue == Queue::Delayed { model.now + rng.u64(..5000) } else { 0 };
        let (count, most_len) = match rng.u32(..100) {
            0 => (1, 2 * SEGMENT_LEN as usize),
            1..50 => (1, 600),
            _ => (rng.u32(1..12), 300),
        };
        let (mut data, mut body_bytes) = (BytesMut::new(), 0);
        let put = |_| {
            let len = rng.usize(8..most_len);
            let again = model
                .recent_unique(rng.usize(..40))
                .filter(|_| queue == Queue::Unique && rng.bool());
            let (id, len) =
                again.unwrap_or_else(|| (model.publish(queue, self.session, priority, len), len));
            if time > 0 {
                model.delay(id, time);
            }
            let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
            Message {
                exchange,
                routing_key,
                properties: &properties(queue, id),
                notes: &[],
                body: &body(id, len),
            }
            .put(&mut data);
            body_bytes += len as u32;
            id
        };
        let ids = (0..count).map(put).collect();
        let ttl = (queue == Queue::Deadly && rng.bool()).then(|| rng.u64(..3000));
        let run = Run { data: data.freeze(), count, body_bytes };
        (
            Publish {
                channel: CHANNEL,
                run,
                priority: Some(priority),
                ttl,
                due: Due { delay: 0, time },
                mandatory: true,
                confirm,
            },
            ids,
        )
    }

    fn commit(&mut self, rng: &mut Rng, model: &mut Model) {
        let (publishes, ids): (_, Vec<_>) =
            (0..rng.u32(1..4)).map(|_| self.draft(rng, model, Queue::Atomic, false)).unzip();
        let published = ids.concat();
        model.bind_together(Queue::Atomic, &published);
        let held: Vec<_> = self.held.drain(..self.held.len().min(3)).collect();
        // The commit may wait for room, and be dropped with its session, so these may yet come back.
        held.iter().for_each(|held| model.may_be_acked(held.queue, held.id));
        let acked = held.iter().map(|held| (held.queue, held.id)).collect();
        let settles = held.into_iter().map(|held| held.settle).collect();
        self.call(
            Call::Commit(Transaction { publishes, settles }),
            Awaited::Commit { published, acked },
        );
    }

    pub fn redrive(&mut self) {
        let triage = Triage::Redrive { state: State::Parked, choice: Choice::All, rate: None };
        self.call(Call::Triage { queue: Queue::Parking.name().into(), triage }, Awaited::Nothing);
    }

    /// Nothing else empties it.
    pub fn delete_stream(&mut self) {
        self.has_deleted_stream = true;
        self.call(
            Call::DeleteQueue {
                name: Queue::Logged.name().into(),
                if_unused: false,
                if_empty: false,
            },
            Awaited::Nothing,
        );
    }

    pub fn consume(&mut self, queue: Queue, prefetch: u16) {
        let group = [("x-stream-group", "all"), ("x-stream-offset", "first")]
            .map(|(key, text)| (key, Value::text(text)));
        self.subscribe(
            queue,
            prefetch,
            group.into_iter().filter(|_| queue == Queue::Logged).collect(),
        );
    }

    fn subscribe(&mut self, queue: Queue, prefetch: u16, arguments: TableBuf) -> ConsumerId {
        let consumer = ConsumerId(self.consumers.len() as u64);
        self.consumers.insert(consumer, queue);
        self.active.push(consumer);
        self.call(Call::ConsumerLimit { prefetch, running: false }, Awaited::Nothing);
        let consume = Consume {
            queue: queue.name().into(),
            consumer,
            tag: Default::default(),
            no_ack: false,
            exclusive: false,
            arguments,
        };
        self.call(Call::Consume(consume), Awaited::Nothing);
        consumer
    }

    fn settle_one(&mut self, rng: &mut Rng, model: &mut Model) {
        let Held { queue, id, settle } =
            self.held.remove(if rng.u32(..4) == 0 { rng.usize(..self.held.len()) } else { 0 });
        let outcome = match rng.u32(..10) {
            0 => Outcome::Return,
            1..5 if queue == Queue::Parking => Outcome::Fail,
            1..4 if queue == Queue::Deadly => Outcome::Reject,
            _ => Outcome::Ack,
        };
        if outcome == Outcome::Ack {
            model.ack(queue, id)
        } else {
            model.nack(queue, id)
        }
        self.commands.push(Command::Settle(Settle { outcome, ..settle }));
    }

    pub fn ack_all(&mut self, model: &mut Model) {
        for Held { queue, id, settle } in self.held.drain(..) {
            model.ack(queue, id);
            self.commands.push(Command::Settle(settle));
        }
    }

    pub fn disconnect(self, model: &mut Model) {
        self.held.into_iter().for_each(|held| model.release(held.queue, held.id));
    }

    pub fn take_event(&mut self, event: Event, model: &mut Model) {
        match event {
            Event::Deliver { consumer, delivery, .. } if self.readers.0.contains_key(&consumer) => {
                self.readers.take(consumer, &delivery, model);
                let (seqs, body_bytes) = (
                    delivery.first..delivery.first + u64::from(delivery.run.count),
                    delivery.run.body_bytes.into(),
                );
                let ack = Settle {
                    channel: CHANNEL,
                    consumer: Some(consumer),
                    lane: delivery.lane,
                    failures: 0,
                    seqs,
                    body_bytes,
                    outcome: Outcome::Ack,
                };
                self.commands.extend([Command::Settle(ack), Command::Drained(delivery.cost())]);
            }
            Event::Cancelled { .. } if self.has_deleted_stream => {}
            Event::Deliver { consumer, delivery, .. } => {
                self.receive(self.consumers[&consumer], Some(consumer), delivery, model)
            }
            Event::Confirm { count, stored: true, .. } => {
                self.unconfirmed
                    .drain(..count as usize)
                    .for_each(|(queue, id)| model.confirm(queue, id));
            }
            Event::Reply(Ok(reply)) => {
                self.has_connected = true;
                match (self.awaited.pop_front().expect("a reply answers a call"), reply) {
                    (Awaited::Get(queue), Reply::Got { delivery, .. }) => {
                        self.receive(queue, None, delivery, model)
                    }
                    (Awaited::Purge(ids), _) => {
                        ids.into_iter().for_each(|id| model.removed_for_good(Queue::Purged, id))
                    }
                    (Awaited::Commit { published, acked }, _) => {
                        published.into_iter().for_each(|id| model.confirm(Queue::Atomic, id));
                        acked.into_iter().for_each(|(queue, id)| model.removed_for_good(queue, id));
                    }
                    (Awaited::Receive(asked_at), Reply::Received(all)) => {
                        self.puller.take(all, asked_at, model)
                    }
                    (Awaited::Delete(all), _) => {
                        let now = model.now;
                        all.iter()
                            .filter(|it| now < it.until)
                            .for_each(|it| model.removed_for_good(Queue::Pulled, it.id));
                    }
                    (Awaited::Nothing | Awaited::Get(_) | Awaited::Receive(_), _) => {}
                }
            }
            Event::Credit(cost) => self.uncredited -= cost,
            Event::Blocked(_) => self.was_blocked = true,
            Event::Unblocked | Event::Closed(_) => {}
            other => panic!("nothing that a client does calls for {other:?}"),
        }
    }

    fn receive(
        &mut self,
        queue: Queue,
        consumer: Option<ConsumerId>,
        delivery: Delivery,
        model: &mut Model,
    ) {
        for (seq, message) in (delivery.first..).zip(delivery.run.messages()) {
            let id = model.deliver(queue, seq, message.body, delivery.redelivered);
            let (lane, body_bytes) = (delivery.lane, message.body.len() as u64);
            let settle = Settle {
                channel: CHANNEL,
                consumer,
                lane,
                failures: delivery.failures,
                seqs: seq..seq + 1,
                body_bytes,
                outcome: Outcome::Ack,
            };
            self.held.push(Held { queue, id, settle });
            self.received += 1;
        }
        self.commands.push(Command::Drained(delivery.cost()));
    }
}
