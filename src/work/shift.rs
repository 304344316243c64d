//! A worker's time on one connection. Its delivery tags end with it, while its jobs may run on.

use std::collections::{HashMap, VecDeque};

use tokio::task::Id;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use warren_client::{Connection, Error, Event, Message};
use warren_wire::{Method, Properties, TableBuf, Value};

use super::Worker;
use super::environment::Environment;
use super::job::{Job, Jobs, Verdict};
use crate::field::millis;
use crate::output::note;
use crate::progress::counted;

pub const DELIVERY_EXCHANGE: &str = "amq.warren.delivery";
const LEASE: &str = "x-visibility-timeout";
const CONSUMER_TAG: &str = "warren-work";

pub struct Shift<'a> {
    worker: &'a Worker<'a>,
    connection: Connection,
    consumer: Consumer,
    prefetch: u16,
    is_stopping: bool,
    /// Deliveries that have yet to start, with their tags.
    waiting: VecDeque<(u64, Job)>,
    /// The tag of each running job that came on this connection.
    running: HashMap<Id, u64>,
}

#[derive(PartialEq)]
enum Consumer {
    Absent,
    Active,
    /// Deliveries may still be on their way. They are run, as a return would count as a failure.
    Cancelling,
}

impl<'a> Shift<'a> {
    pub fn new(worker: &'a Worker, connection: Connection) -> Self {
        Self {
            worker,
            connection,
            consumer: Consumer::Absent,
            prefetch: 0,
            is_stopping: false,
            waiting: VecDeque::new(),
            running: HashMap::new(),
        }
    }

    /// Ends well once the worker is to stop, and the broker has heard of every job.
    pub async fn run(mut self, jobs: &mut Jobs) -> Result<(), Error> {
        let period = self.worker.args.lease / 3;
        let mut renewal = interval_at(Instant::now() + period, period);
        renewal.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.take_events()?;
            self.start_jobs(jobs);
            self.steer_consumer(jobs);
            let is_idle = self.running.is_empty() && self.waiting.is_empty();
            if self.is_stopping && self.consumer == Consumer::Absent && is_idle {
                return self.connection.close().await;
            }
            tokio::select! {
                result = self.connection.transfer() => result?,
                Some((id, verdict)) = jobs.next_ended() => {
                    let tag = self.running.remove(&id);
                    // A cancel goes ahead of the ack, which would make room for another delivery.
                    self.steer_consumer(jobs);
                    if let Some(tag) = tag {
                        self.settle(tag, verdict);
                    }
                }
                _ = renewal.tick() => self.renew_leases(),
                () = self.worker.stop.asked(), if !self.is_stopping => {}
            }
        }
    }

    fn take_events(&mut self) -> Result<(), Error> {
        while let Some(event) = self.connection.next_event()? {
            match event {
                Event::Delivery { tag, redelivered, message } => {
                    let environment = Environment::of(self.worker.queue, &message, redelivered);
                    self.waiting.push_back((tag, Job { body: message.body.to_vec(), environment }));
                }
                Event::Method(Method::BasicCancel { .. } | Method::BasicCancelOk { .. }) => {
                    self.consumer = Consumer::Absent;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn start_jobs(&mut self, jobs: &mut Jobs) {
        while jobs.len() < self.worker.args.concurrency.into()
            && let Some((tag, job)) = self.waiting.pop_front()
        {
            self.running.insert(jobs.start(job), tag);
        }
    }

    /// Asks for as many messages as can start at once, so that none waits here for its turn.
    fn steer_consumer(&mut self, jobs: &Jobs) {
        if self.worker.stop.is_asked() || jobs.is_broken() {
            return self.begin_to_stop(jobs);
        }
        let inherited = (jobs.len() - self.running.len()) as u16;
        // Until the command has started once, only one message is put at risk.
        let room = if jobs.is_proven() { self.worker.args.concurrency - inherited } else { 1 };
        if room == 0 {
            return;
        }
        if room != self.prefetch {
            self.prefetch = room;
            // The channel's limit can be raised later, and counts a cancelled consumer's messages.
            let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: room, global: true };
            self.connection.send(&qos);
        }
        if self.consumer == Consumer::Absent {
            self.consumer = Consumer::Active;
            let arguments = TableBuf::default().with(LEASE, millis(self.worker.args.lease));
            self.connection.send(&Method::BasicConsume {
                queue: self.worker.queue,
                consumer_tag: CONSUMER_TAG,
                no_local: false,
                no_ack: false,
                exclusive: false,
                no_wait: false,
                arguments: arguments.as_table(),
            });
        }
    }

    fn begin_to_stop(&mut self, jobs: &Jobs) {
        if self.consumer == Consumer::Active {
            self.consumer = Consumer::Cancelling;
            self.connection
                .send(&Method::BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false });
        }
        if !self.is_stopping && !jobs.is_broken() && jobs.len() > 0 {
            let jobs = counted(jobs.len() as u64, "job");
            note(&format!("finishing {jobs}; signal again to kill"));
        }
        self.is_stopping = true;
    }

    fn settle(&mut self, delivery_tag: u64, verdict: Verdict) {
        match verdict {
            Ok(()) => self.connection.send(&Method::BasicAck { delivery_tag, multiple: false }),
            Err(reason) => {
                self.annotate(delivery_tag, "x-error", Value::text(&reason));
                // Not a nack, which `x-delayed-retry-type: failed` would not count as a failure.
                self.connection.send(&Method::BasicReject { delivery_tag, requeue: true });
            }
        }
    }

    fn renew_leases(&mut self) {
        // Renewals that the broker does not read must not pile up.
        if !self.connection.has_room() {
            return;
        }
        let waiting = self.waiting.iter().map(|(tag, _)| tag);
        for tag in Vec::from_iter(self.running.values().chain(waiting).copied()) {
            self.annotate(tag, LEASE, millis(self.worker.args.lease));
        }
    }

    /// Tells the broker something about a delivery that we hold.
    fn annotate(&mut self, tag: u64, header: &str, value: Value) {
        let (tag, headers) = (tag.to_string(), TableBuf::default().with(header, value));
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        let message = Message {
            exchange: DELIVERY_EXCHANGE.as_bytes(),
            routing_key: tag.as_bytes(),
            properties: &properties.encode(),
            body: b"",
        };
        self.connection.publish(&message, false);
    }
}
