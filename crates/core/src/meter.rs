//! Counts of what happens, their rates, and five minutes of their history. None of it is logged, so
//! a new leader starts from zero.

use std::array;
use std::collections::VecDeque;
use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{Millis, State};

/// History has a point at each multiple of this.
pub const SAMPLE_EVERY: Millis = 5_000;
pub(crate) const POINTS: u64 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Count {
    /// For a queue, whatever entered it.
    Published,
    PublishedForConfirm,
    Confirmed,
    /// Copies in queues.
    Routed,
    DroppedUnroutable,
    ReturnedUnroutable,
    /// By any of the next four ways.
    Delivered,
    Pushed,
    PushedWithNoAck,
    Got,
    GotWithNoAck,
    GotNothing,
    Redelivered,
    Acked,
    DeadLettered,
    /// In which messages were ready and no consumer had room for them.
    MillisBackedUp,
    ConnectionsOpened,
    ConnectionsClosed,
    ChannelsOpened,
    ChannelsClosed,
    QueuesDeclared,
    QueuesCreated,
    QueuesDeleted,
}

const COUNTS: usize = Count::QueuesDeleted as usize + 1;

/// A number for each [`Count`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts<T = u64>([T; COUNTS]);

impl<T> Index<Count> for Counts<T> {
    type Output = T;

    fn index(&self, count: Count) -> &T {
        &self.0[count as usize]
    }
}

impl<T> IndexMut<Count> for Counts<T> {
    fn index_mut(&mut self, count: Count) -> &mut T {
        &mut self.0[count as usize]
    }
}

impl<T: AddAssign + Copy> AddAssign<&Self> for Counts<T> {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

/// Messages by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    pub ready: u64,
    pub leased: u64,
    pub delayed: u64,
    pub parked: u64,
    /// How long the first ready message has waited.
    pub oldest_age: Option<Millis>,
}

impl Depth {
    /// In any state.
    pub fn messages(&self) -> u64 {
        self.ready + self.leased + self.delayed + self.parked
    }

    pub fn of(&self, state: State) -> u64 {
        match state {
            State::Ready => self.ready,
            State::Delayed => self.delayed,
            State::Parked => self.parked,
        }
    }

    pub(crate) fn aged_by(self, time: Millis) -> Self {
        Self { oldest_age: self.oldest_age.map(|age| age + time), ..self }
    }
}

impl AddAssign<&Self> for Depth {
    fn add_assign(&mut self, other: &Self) {
        self.ready += other.ready;
        self.leased += other.leased;
        self.delayed += other.delayed;
        self.parked += other.parked;
        self.oldest_age = self.oldest_age.max(other.oldest_age);
    }
}

/// The upper bounds of a histogram's buckets, but for the last, which has none.
pub type Bounds = [u64; 8];

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Histogram {
    pub buckets: [u64; 9],
    pub sum: u64,
}

impl Histogram {
    /// RabbitMQ's.
    pub const BYTES: Bounds =
        [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
    pub const MILLIS: Bounds = [5, 25, 100, 500, 2_500, 15_000, 120_000, 900_000];
    pub const MICROS: Bounds = [100, 250, 500, 1_000, 2_500, 10_000, 50_000, 250_000];

    #[inline]
    pub fn observe(&mut self, bounds: &Bounds, value: u64, times: u64) {
        self.buckets[bounds.iter().take_while(|bound| value > **bound).count()] += times;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(times));
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub counts: Counts,
    /// A second, over the last five to ten.
    pub rates: Counts<f64>,
    /// What each of [`Depth::ready`] and [`Depth::leased`] has grown by in a second.
    pub growth: [f64; 2],
    /// If it was asked for: the newest first.
    pub history: Vec<Point>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Point {
    pub time: Millis,
    pub counts: Counts,
    pub depth: Depth,
}

impl AddAssign<&Self> for Reading {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.rates += &other.rates;
        self.growth = [0, 1].map(|at| self.growth[at] + other.growth[at]);
        self.history.resize(self.history.len().max(other.history.len()), Point::default());
        for (own, other) in self.history.iter_mut().zip(&other.history) {
            own.time = other.time;
            own.counts += &other.counts;
            own.depth += &other.depth;
        }
    }
}

/// It holds until the next one.
#[derive(Clone, Copy, Default)]
struct Sample {
    time: Millis,
    /// The low halves, which are enough to tell how far one sample is from the next.
    counts: [u32; COUNTS],
    depth: Depth,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub counts: Counts,
    /// Oldest first. Before them all was zero, unless some have been forgotten.
    samples: VecDeque<Sample>,
    has_forgotten: bool,
}

impl Meter {
    /// Keeps at most `most` samples. Returns whether it has any that it can forget later.
    pub fn sample(&mut self, time: Millis, depth: Depth, most: usize) -> bool {
        let counts = self.counts.0.map(|count| count as u32);
        let last = self.samples.back().copied().unwrap_or_default();
        if (last.counts, last.depth.aged_by(time - last.time)) != (counts, depth) {
            self.samples.reserve_exact(1);
            self.samples.push_back(Sample { time, counts, depth });
        }
        let start = time.saturating_sub(POINTS * SAMPLE_EVERY);
        while self.samples.get(1).is_some_and(|next| next.time <= start)
            || self.samples.len() > most
        {
            self.samples.pop_front();
            self.has_forgotten = true;
        }
        let has_history = self.samples.len() > 1;
        if !has_history {
            self.samples.shrink_to_fit();
        }
        has_history
    }

    /// From the latest point back.
    pub fn points(&self, now: Millis) -> impl Iterator<Item = Point> {
        let (mut samples, mut counts) = (self.samples.iter().rev().peekable(), self.counts);
        (0..=POINTS).map_while(move |back| {
            let time = (now - now % SAMPLE_EVERY).saturating_sub(back * SAMPLE_EVERY);
            while samples.next_if(|sample| sample.time > time).is_some() {}
            let Some(sample) = samples.peek() else {
                return (!self.has_forgotten).then(|| Point { time, ..Point::default() });
            };
            counts.0 = array::from_fn(|at| {
                let since = (counts.0[at] as u32).wrapping_sub(sample.counts[at]);
                counts.0[at] - u64::from(since)
            });
            Some(Point { time, counts, depth: sample.depth.aged_by(time - sample.time) })
        })
    }

    pub fn read(&self, now: Millis, depth: &Depth, with_history: bool) -> Reading {
        let before = self.points(now).nth(1).expect("three samples are kept, or one that is old");
        let seconds = (now - before.time).max(1) as f64 / 1000.0;
        let rate = |now: u64, before: u64| (now as f64 - before as f64) / seconds;
        Reading {
            counts: self.counts,
            rates: Counts(array::from_fn(|at| rate(self.counts.0[at], before.counts.0[at]))),
            growth: [
                rate(depth.ready, before.depth.ready),
                rate(depth.leased, before.depth.leased),
            ],
            history: if with_history { self.points(now).collect() } else { Vec::new() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Millis = 1_000_000;

    #[test]
    fn rate_follows_the_last_seconds_and_falls_to_zero() {
        let mut meter = Meter::default();
        meter.counts[Count::Acked] = u64::from(u32::MAX) - 700;
        for tick in 0..4 {
            meter.counts[Count::Acked] += 500;
            meter.sample(START + tick * SAMPLE_EVERY, Depth::default(), 100);
        }

        let rate = |ticks| {
            meter.read(START + ticks * SAMPLE_EVERY, &Depth::default(), false).rates[Count::Acked]
        };
        assert_eq!([rate(3), rate(4)], [100.0, 0.0]);
    }

    #[test]
    fn history_fills_the_gaps_and_is_forgotten() {
        let (mut meter, waiting) =
            (Meter::default(), Depth { ready: 3, oldest_age: Some(10), ..Depth::default() });
        meter.sample(START, waiting, 100);
        meter.sample(START + SAMPLE_EVERY, waiting.aged_by(SAMPLE_EVERY), 100);
        assert!(meter.sample(START + 2 * SAMPLE_EVERY, Depth::default(), 100));

        let ages = Vec::from_iter(
            meter.points(START + 2 * SAMPLE_EVERY).take(4).map(|it| it.depth.oldest_age),
        );
        assert_eq!(ages, [None, Some(5_010), Some(10), None]);
        assert!(!meter.sample(START + (POINTS + 2) * SAMPLE_EVERY, Depth::default(), 100));
    }
}
