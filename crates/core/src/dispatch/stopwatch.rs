//! Since when each of a channel's leases has been held.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Millis, Seq};

/// Consecutive messages that were delivered in one millisecond.
struct Lap {
    end: Seq,
    running: u64,
    since: Millis,
}

/// Laps by their first message.
#[derive(Default)]
pub(super) struct Stopwatch(BTreeMap<Seq, Lap>);

impl Stopwatch {
    pub fn start(&mut self, seqs: Range<Seq>, now: Millis) {
        let count = seqs.end - seqs.start;
        match self.0.values_mut().next_back() {
            Some(last) if (last.end, last.since) == (seqs.start, now) => {
                (last.end, last.running) = (seqs.end, last.running + count)
            }
            _ => _ = self.0.insert(seqs.start, Lap { end: seqs.end, running: count, since: now }),
        }
    }

    /// Tells `stopped` since when how many of them had been running.
    pub fn stop(&mut self, mut seqs: Range<Seq>, mut stopped: impl FnMut(Millis, u64)) {
        while !seqs.is_empty()
            && let Some((&first, lap)) = self.0.range_mut(..seqs.end).next_back()
            && lap.end > seqs.start
        {
            let count = (lap.end.min(seqs.end) - first.max(seqs.start)).min(lap.running);
            stopped(lap.since, count);
            (lap.running, seqs.end) = (lap.running - count, first);
            if lap.running == 0 {
                self.0.remove(&first);
            }
        }
    }

    /// Of the first in the lane.
    pub fn first_since(&self) -> Option<Millis> {
        self.0.values().next().map(|lap| lap.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_keeps_its_own_start_in_any_order() {
        let mut stopwatch = Stopwatch::default();
        for (seqs, time) in [(10..12, 1), (12..14, 1), (14..15, 2), (3..4, 3)] {
            stopwatch.start(seqs, time);
        }

        let mut stopped = Vec::new();
        for seqs in [13..15, 3..4, 10..13] {
            assert!(stopwatch.first_since().is_some());
            stopwatch.stop(seqs, |since, count| stopped.push((since, count)));
        }

        assert_eq!(stopped, [(2, 1), (1, 1), (3, 1), (1, 3)]);
        assert_eq!(stopwatch.first_since(), None);
    }
}
