//! Spaces out the deliveries of a message that keeps failing, so that nothing spins, and an outage
//! of a worker's database does not use up the delivery limit in a second.
//!
//! None of this is logged. After a restart a waiting message is ready at once, and then waits again.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Dispatcher;
use crate::{LaneId, Millis, QueueId, Seq};

const IMMEDIATE_RETURNS: u32 = 5;
const FIRST_SPACING: Millis = 100;
const LONGEST_SPACING: Millis = 60_000;

/// How long after this delivery the next may come, if this one fails too.
pub(super) fn spacing(failures: u32, seq: Seq) -> Option<Millis> {
    let doublings = failures.checked_sub(IMMEDIATE_RETURNS)?;
    let spacing = FIRST_SPACING.saturating_mul(2u64.saturating_pow(doublings)).min(LONGEST_SPACING);
    // Up to a fifth more, so that messages which failed together drift apart.
    Some(spacing + xxh3_64_with_seed(&seq.to_le_bytes(), failures.into()) % (spacing / 5))
}

impl Dispatcher {
    /// Puts returned messages back in their old places, to be delivered from `due` on.
    pub(super) fn make_ready(&mut self, lane: LaneId, seqs: Range<Seq>, due: Millis) {
        let (now, queue) = (self.now, self.queue_mut(lane.queue));
        // Whoever asks for a single consumer wants order, so there the whole queue waits.
        if queue.settings.single_active_consumer || queue.has_exclusive_consumer {
            queue.paused_until = queue.paused_until.max(due);
        } else if due > now {
            queue.waiting.insert((due, lane.rank, seqs.start), seqs.end);
            return;
        }
        queue.ready += seqs.end - seqs.start;
        queue.cursor(lane.rank).ready.insert(seqs);
    }

    /// Ends the waits that are over by `time`.
    pub(super) fn end_waits(&mut self, id: QueueId, time: Millis) {
        while let Some(first) =
            self.queue_mut(id).waiting.first_entry().filter(|first| first.key().0 <= time)
        {
            let ((_, rank, start), end) = first.remove_entry();
            self.make_ready(LaneId { queue: id, rank }, start..end, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_starts_at_the_sixth_return_and_doubles_up_to_a_minute() {
        assert_eq!(spacing(4, 0), None);
        for (failures, least) in
            [(5, 100), (6, 200), (14, 51_200), (15, 60_000), (u32::MAX, 60_000)]
        {
            let spacings = Vec::from_iter((0..100).map(|seq| spacing(failures, seq).unwrap()));
            assert!(spacings.iter().all(|spacing| (least..least + least / 5).contains(spacing)));
            assert!(spacings.iter().any(|spacing| *spacing != spacings[0]));
        }
    }
}
