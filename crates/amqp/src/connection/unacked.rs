//! The deliveries that a channel has yet to settle, by delivery tag.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use warren_core::{ConsumerId, Delivery, LaneId, Seq};

/// Joining copies the row, so it stops once a row's overhead is small beside its leases.
const LONGEST_JOINED_ROW: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    pub consumer: Option<ConsumerId>,
    pub lane: LaneId,
    pub seq: Seq,
    pub body_len: u32,
}

/// Consecutive tags for consecutive messages of one lane, at four bytes each.
struct Row {
    consumer: Option<ConsumerId>,
    lane: LaneId,
    last_seq: Seq,
    /// The last message's first, so that settling in order pops.
    body_lens: SmallVec<[u32; 4]>,
}

/// Rows by their last tag.
#[derive(Default)]
pub(super) struct Unacked(BTreeMap<u64, Row>);

impl Unacked {
    /// `body_lens` are those of the delivery's messages, in order.
    pub fn insert(
        &mut self,
        last_tag: u64,
        consumer: Option<ConsumerId>,
        delivery: &Delivery,
        mut body_lens: SmallVec<[u32; 4]>,
    ) {
        body_lens.reverse();
        let count = body_lens.len() as u64;
        let last_seq = delivery.first + count - 1;
        // Messages that were published one by one are delivered one by one, and share a row here.
        if let Some(previous) = self.0.last_entry() {
            let row = previous.get();
            let is_continued =
                (*previous.key() + count, row.last_seq + count, row.consumer, row.lane)
                    == (last_tag, last_seq, consumer, delivery.lane);
            if is_continued && row.body_lens.len() + body_lens.len() <= LONGEST_JOINED_ROW {
                body_lens.extend_from_slice(&previous.remove().body_lens);
            }
        }
        self.0.insert(last_tag, Row { consumer, lane: delivery.lane, last_seq, body_lens });
    }

    pub fn restore(&mut self, tag: u64, lease: Lease) {
        let Lease { consumer, lane, seq, body_len } = lease;
        self.0.insert(
            tag,
            Row { consumer, lane, last_seq: seq, body_lens: SmallVec::from_slice(&[body_len]) },
        );
    }

    pub fn first_tag(&self) -> Option<u64> {
        self.0.first_key_value().map(|(last_tag, row)| last_tag + 1 - row.body_lens.len() as u64)
    }

    pub fn contains(&self, tag: u64) -> bool {
        self.0
            .range(tag..)
            .next()
            .is_some_and(|(last_tag, row)| last_tag - tag < row.body_lens.len() as u64)
    }

    #[inline]
    pub fn take(&mut self, tag: u64) -> Option<Lease> {
        let (&last_tag, row) = self.0.range_mut(tag..).next()?;
        let from_end = usize::try_from(last_tag - tag).ok()?;
        let seq = row.last_seq.checked_sub(from_end as u64)?;
        let lease = Lease {
            consumer: row.consumer,
            lane: row.lane,
            seq,
            body_len: *row.body_lens.get(from_end)?,
        };
        let earlier = (from_end + 1 < row.body_lens.len()).then(|| Row {
            last_seq: seq - 1,
            body_lens: SmallVec::from_slice(&row.body_lens[from_end + 1..]),
            ..*row
        });
        row.body_lens.truncate(from_end);
        if from_end == 0 {
            self.0.remove(&last_tag);
        }
        self.0.extend(earlier.map(|row| (tag - 1, row)));
        Some(lease)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use warren_core::{QueueId, Rank, Run};

    use super::*;

    proptest! {
        /// Each step delivers some messages, after skipping some, and then settles one tag.
        #[test]
        fn behaves_as_a_map_from_tag_to_lease(steps in prop::collection::vec((0u64..2, 1u32..5, 0u64..60), 0..40)) {
            let (mut unacked, mut model) = (Unacked::default(), BTreeMap::new());
            let lane = LaneId { queue: QueueId(0), rank: Rank::Priority(0) };
            let (mut tag, mut seq) = (0, 0);
            for (skipped, count, settled) in steps {
                seq += skipped;
                let run = Run { data: Default::default(), count, body_bytes: 0 };
                let delivery = Delivery { lane, first: seq, run, redelivered: false, failures: 0 };
                let body_lens = (0..count).map(|_| {
                    (tag, seq) = (tag + 1, seq + 1);
                    model.insert(tag, Lease { consumer: None, lane, seq: seq - 1, body_len: 7 * tag as u32 });
                    7 * tag as u32
                });
                let body_lens = body_lens.collect();
                unacked.insert(tag, None, &delivery, body_lens);

                prop_assert_eq!(unacked.contains(settled), model.contains_key(&settled));
                prop_assert_eq!(unacked.take(settled), model.remove(&settled));
                prop_assert_eq!(unacked.first_tag(), model.keys().next().copied());
            }
            for (tag, lease) in model {
                prop_assert_eq!(unacked.take(tag), Some(lease));
            }
        }
    }
}
