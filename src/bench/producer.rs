//! One publishing connection.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;
use warren_client::{AmqpUrl, ConfirmWindow, Connection, Event, Message, Outcome};
use warren_wire::Method;

use super::payload::{Payload, Stamp};
use super::properties::Template;
use super::tally::{Count, Tally};
use super::topology::Topology;
use super::workload::{Length, Workload};

/// Producers pause while the consumers are this far behind, so that a run measures the flow
/// through a broker, and cannot fill its memory or disk.
const MAX_BACKLOG_MESSAGES: u64 = 100_000;
const MAX_BACKLOG_BYTES: u64 = 64_000_000;
const PAUSE: Duration = Duration::from_micros(200);

pub struct Producer {
    pub connection: Connection,
    index: u16,
    workload: Workload,
    payload: Payload,
    exchange: String,
    routing_keys: Rotation<String>,
    properties: Rotation<Template>,
    window: Option<ConfirmWindow<()>>,
    sent: u64,
}

impl Producer {
    pub async fn connect(
        url: &AmqpUrl,
        index: u16,
        workload: Workload,
        topology: &Topology,
        payload: Payload,
    ) -> Result<Self> {
        let mut connection = Connection::open(url).await?;
        let mut window = None;
        if workload.confirm_window > 0 {
            connection.call(&Method::ConfirmSelect { no_wait: false }).await?;
            window = Some(ConfirmWindow::new(workload.confirm_window as usize));
        }
        Ok(Self {
            connection,
            index,
            workload,
            payload,
            exchange: topology.exchange().to_owned(),
            routing_keys: Rotation::new(topology.routing_keys(), index),
            properties: Rotation::new(Template::for_each_priority(&workload), index),
            window,
            sent: 0,
        })
    }

    /// Ends only with an error: a broker may drop what a departed producer had not had confirmed.
    pub async fn run(&mut self, tally: &Tally) -> Result<()> {
        while let Some(allowance) = self.allowance(tally) {
            if allowance > 0 {
                self.publish_batch(allowance, tally);
                self.transfer(tally).await?;
            } else {
                tokio::select! {
                    result = self.transfer(tally) => result?,
                    // Tokio's timers have steps of a millisecond, which would send in bursts.
                    _ = spawn_blocking(|| thread::sleep(PAUSE)) => {}
                }
            }
        }
        while self.window.as_ref().is_some_and(|window| !window.is_empty()) {
            self.transfer(tally).await?;
        }
        tally.totals().producers_at_work -= 1;
        loop {
            self.transfer(tally).await?;
        }
    }

    /// How many messages the workload lets us publish now, or `None` once it is over.
    fn allowance(&self, tally: &Tally) -> Option<u64> {
        let (workload, now) = (&self.workload, tally.elapsed());
        let unsent = match workload.length {
            Length::Time(duration) if now >= duration => return None,
            Length::Time(_) => u64::MAX,
            Length::Messages(count) => Some(self.share(count) - self.sent).filter(|&n| n > 0)?,
        };
        let due = match workload.rate {
            0 => u64::MAX,
            rate => self.share((now.as_secs_f64() * f64::from(rate)).ceil() as u64) - self.sent,
        };
        let max_backlog = MAX_BACKLOG_MESSAGES.min(MAX_BACKLOG_BYTES / u64::from(workload.size));
        let is_ahead = workload.consumers > 0 && tally.totals().backlog() > max_backlog;
        Some(if is_ahead { 0 } else { unsent.min(due) })
    }

    /// Our part of `total` messages, when they are dealt out to the producers in turn.
    fn share(&self, total: u64) -> u64 {
        total.saturating_sub(self.index.into()).div_ceil(self.workload.producers.into())
    }

    fn has_room(&self) -> bool {
        self.connection.has_room() && self.window.as_ref().is_none_or(ConfirmWindow::has_room)
    }

    fn publish_batch(&mut self, allowance: u64, tally: &Tally) {
        let (now, mut batch) = (tally.elapsed(), Count::default());
        let Workload { delay_ms, delay_spread_ms, producers, .. } = self.workload;
        let now_ns = now.as_nanos() as u64;
        while batch.messages < allowance && self.has_room() {
            let serial = self.sent * u64::from(producers) + u64::from(self.index);
            self.sent += 1;
            let delay_ms = match delay_spread_ms {
                0 => delay_ms,
                spread => delay_ms + fastrand::u64(..=spread),
            };
            let due_at = now_ns.saturating_add(delay_ms.saturating_mul(1_000_000));
            let stamp = Stamp { due_at, serial };
            let message = Message {
                exchange: self.exchange.as_bytes(),
                routing_key: self.routing_keys.next().as_bytes(),
                properties: self.properties.next().filled(serial, delay_ms),
                body: self.payload.stamped(stamp),
            };
            self.connection.publish(&message, false);
            if let Some(window) = &mut self.window {
                window.push(());
            }
            batch.add(Count::one(stamp.checksum()), 1);
        }
        if batch.messages > 0 {
            let mut totals = tally.totals();
            totals.expected.add(batch, self.workload.copies());
            totals.progressed_at(now);
        }
    }

    async fn transfer(&mut self, tally: &Tally) -> Result<()> {
        self.connection.transfer().await?;
        while let Some(event) = self.connection.next_event()? {
            match (event, &mut self.window) {
                (Event::Method(Method::ConnectionBlocked { reason }), _) => {
                    tally.totals().blocked = Some(reason.to_owned());
                }
                (Event::Method(Method::ConnectionUnblocked), _) => tally.totals().blocked = None,
                (Event::Method(method), Some(window)) => window.observe(&method)?,
                _ => {}
            }
        }
        let mut any_confirmed = false;
        while let Some(((), outcome)) = self.window.as_mut().and_then(ConfirmWindow::pop) {
            ensure!(outcome == Outcome::Confirmed, "the broker nacked a message");
            any_confirmed = true;
        }
        if any_confirmed {
            tally.totals().progressed_at(tally.elapsed());
        }
        Ok(())
    }
}

/// Hands out its items in turn, for ever.
struct Rotation<T> {
    items: Vec<T>,
    position: usize,
}

impl<T> Rotation<T> {
    fn new(items: Vec<T>, start: u16) -> Self {
        Self { position: usize::from(start) % items.len(), items }
    }

    fn next(&mut self) -> &mut T {
        self.position = if self.position + 1 == self.items.len() { 0 } else { self.position + 1 };
        &mut self.items[self.position]
    }
}
