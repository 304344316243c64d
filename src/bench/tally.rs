//! What the producers and consumers of one run have done. Each adds to it once a batch.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};

use super::workload::Workload;

pub struct Tally {
    started: Instant,
    totals: Mutex<Totals>,
}

pub struct Totals {
    /// The deliveries that should come of what has been published.
    pub expected: Count,
    pub received: Count,
    /// Producers that have more to publish, or confirms to wait for.
    pub producers_at_work: u16,
    /// The time of the latest publish, confirm or delivery.
    pub last_progress: Duration,
    /// In nanoseconds, from when a message was due to its delivery.
    pub latencies: Histogram<u64>,
    /// The reason that the broker last gave for blocking a producer.
    pub blocked: Option<String>,
}

/// A set of messages, in brief.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub messages: u64,
    checksum: u64,
}

impl Count {
    pub fn one(checksum: u64) -> Self {
        Self { messages: 1, checksum }
    }

    pub fn add(&mut self, other: Self, times: u64) {
        self.messages += other.messages * times;
        self.checksum = self.checksum.wrapping_add(other.checksum.wrapping_mul(times));
    }
}

impl Tally {
    pub fn start(producers: u16) -> Result<Self> {
        let longest_latency = Duration::from_hours(1).as_nanos() as u64;
        let totals = Totals {
            expected: Count::default(),
            received: Count::default(),
            producers_at_work: producers,
            last_progress: Duration::ZERO,
            latencies: Histogram::new_with_max(longest_latency, 3)?,
            blocked: None,
        };
        Ok(Self { started: Instant::now(), totals: Mutex::new(totals) })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock()
    }
}

impl Totals {
    pub fn backlog(&self) -> u64 {
        self.expected.messages.saturating_sub(self.received.messages)
    }

    pub fn progressed_at(&mut self, now: Duration) {
        self.last_progress = self.last_progress.max(now);
    }

    /// Deliveries or, in a run that only fills its queues, the messages put there.
    pub fn moved(&self, workload: &Workload) -> u64 {
        if workload.consumers == 0 { self.expected.messages } else { self.received.messages }
    }

    pub fn verify(&self) -> Result<()> {
        ensure!(
            self.received == self.expected,
            "the {} messages received are not the {} sent: some were doubled, lost or altered",
            self.received.messages,
            self.expected.messages,
        );
        Ok(())
    }
}
