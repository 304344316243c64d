//! One consuming connection.

use anyhow::{Context, Result, bail};
use warren_client::{AmqpUrl, Connection, Event};
use warren_wire::{Method, Table};

use super::payload::Payload;
use super::tally::{Count, Tally};

pub struct Consumer {
    pub connection: Connection,
    payload: Payload,
    acks: bool,
    /// Each send time in the current batch, with how many messages in a row had it.
    send_times: Vec<(u64, u64)>,
}

impl Consumer {
    pub async fn connect(
        url: &AmqpUrl,
        queues: impl Iterator<Item = String>,
        prefetch: u16,
        payload: Payload,
    ) -> Result<Self> {
        let mut connection = Connection::open(url).await?;
        let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch, global: false };
        connection.call(&qos).await?;
        let acks = prefetch > 0;
        for (index, queue) in queues.enumerate() {
            let consume = Method::BasicConsume {
                queue: &queue,
                consumer_tag: &format!("c{index}"),
                no_local: false,
                no_ack: !acks,
                exclusive: false,
                no_wait: false,
                arguments: Table::default(),
            };
            connection.call(&consume).await?;
        }
        Ok(Self { connection, payload, acks, send_times: Vec::new() })
    }

    /// Ends only with an error.
    pub async fn run(&mut self, tally: &Tally) -> Result<()> {
        loop {
            self.connection.transfer().await?;
            let batch = self.receive_batch()?;
            if batch.messages > 0 {
                self.record(batch, tally);
            }
        }
    }

    fn receive_batch(&mut self) -> Result<Count> {
        let mut batch = Count::default();
        while let Some(event) = self.connection.next_event()? {
            let (delivery_tag, body) = match event {
                Event::Delivery { tag, message } => (tag, message.body),
                Event::Method(Method::BasicCancel { .. }) => {
                    bail!("the broker cancelled a consumer: its queue may have been deleted");
                }
                _ => continue,
            };
            let stamp = self.payload.verify(body).context("a message arrived damaged")?;
            batch.add(Count::one(stamp.checksum()), 1);
            match self.send_times.last_mut() {
                Some((sent_at, messages)) if *sent_at == stamp.sent_at => *messages += 1,
                _ => self.send_times.push((stamp.sent_at, 1)),
            }
            if self.acks {
                // One ack for each message, as a worker sends, though `multiple` would be faster.
                self.connection.send(&Method::BasicAck { delivery_tag, multiple: false });
            }
        }
        Ok(batch)
    }

    fn record(&mut self, batch: Count, tally: &Tally) {
        let now = tally.elapsed();
        let mut totals = tally.totals();
        totals.received.add(batch, 1);
        totals.progressed_at(now);
        for (sent_at, messages) in self.send_times.drain(..) {
            let latency = (now.as_nanos() as u64).saturating_sub(sent_at);
            totals.latencies.saturating_record_n(latency, messages);
        }
    }
}
