//! One consuming connection.

use anyhow::{Context, Result, bail, ensure};
use warren_client::{AmqpUrl, Connection, Event};
use warren_wire::{Method, TableBuf, Value};

use super::payload::Payload;
use super::tally::{Count, Tally};
use super::workload::{QueueType, Workload};

/// A broker counts in whole milliseconds, and on a clock of its own.
const EARLINESS_ALLOWED_NS: u64 = 2_000_000;

pub struct Consumer {
    pub connection: Connection,
    payload: Payload,
    acks: bool,
    retries: bool,
    /// Each due time in the current batch, with how many messages in a row had it.
    due_times: Vec<(u64, u64)>,
}

impl Consumer {
    pub async fn connect(
        url: &AmqpUrl,
        queues: impl Iterator<Item = String>,
        Workload { prefetch, retry, queue_type, .. }: Workload,
        payload: Payload,
    ) -> Result<Self> {
        let mut connection = Connection::open(url).await?;
        let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch, global: false };
        connection.call(&qos).await?;
        let acks = prefetch > 0;
        let arguments = TableBuf::from_iter(
            (queue_type == QueueType::Stream).then_some(("x-stream-offset", Value::text("first"))),
        );
        for (index, queue) in queues.enumerate() {
            let consume = Method::BasicConsume {
                queue: &queue,
                consumer_tag: &format!("c{index}"),
                no_local: false,
                no_ack: !acks,
                exclusive: false,
                no_wait: false,
                arguments: arguments.as_table(),
            };
            connection.call(&consume).await?;
        }
        Ok(Self { connection, payload, acks, retries: retry, due_times: Vec::new() })
    }

    /// Ends only with an error.
    pub async fn run(&mut self, tally: &Tally) -> Result<()> {
        loop {
            self.connection.transfer().await?;
            let batch = self.receive_batch()?;
            if batch.messages > 0 {
                self.record(batch, tally)?;
            }
        }
    }

    fn receive_batch(&mut self) -> Result<Count> {
        let mut batch = Count::default();
        while let Some(event) = self.connection.next_event()? {
            let (delivery_tag, body) = match event {
                Event::Delivery { tag, redelivered: false, .. } if self.retries => {
                    let nack =
                        Method::BasicNack { delivery_tag: tag, multiple: false, requeue: true };
                    self.connection.send(&nack);
                    continue;
                }
                Event::Delivery { tag, message, .. } => (tag, message.body),
                Event::Method(Method::BasicCancel { .. }) => {
                    bail!("the broker cancelled a consumer: its queue may have been deleted");
                }
                _ => continue,
            };
            let stamp = self.payload.verify(body).context("a message arrived damaged")?;
            batch.add(Count::one(stamp.checksum()), 1);
            match self.due_times.last_mut() {
                Some((due_at, messages)) if *due_at == stamp.due_at => *messages += 1,
                _ => self.due_times.push((stamp.due_at, 1)),
            }
            if self.acks {
                // One ack for each message, as a worker sends, though `multiple` would be faster.
                self.connection.send(&Method::BasicAck { delivery_tag, multiple: false });
            }
        }
        Ok(batch)
    }

    fn record(&mut self, batch: Count, tally: &Tally) -> Result<()> {
        let now = tally.elapsed();
        let mut totals = tally.totals();
        totals.received.add(batch, 1);
        totals.progressed_at(now);
        for (due_at, messages) in self.due_times.drain(..) {
            let now = now.as_nanos() as u64;
            let early = due_at.saturating_sub(now);
            ensure!(
                early <= EARLINESS_ALLOWED_NS,
                "a delayed message came {} ms early",
                early / 1_000_000
            );
            totals.latencies.saturating_record_n(now.saturating_sub(due_at), messages);
        }
        Ok(())
    }
}
