//! The deliveries that a channel has yet to settle, by delivery tag.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use warren_core::{ChannelId, ConsumerId, Delivery, LaneId, Outcome, Seq, Settle};

/// Joining copies the row, so it stops once a row's overhead is small beside its leases.
const LONGEST_JOINED_ROW: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    pub consumer: Option<ConsumerId>,
    pub lane: LaneId,
    pub failures: u32,
    pub seq: Seq,
    pub body_len: u32,
}

impl Lease {
    #[inline]
    pub fn settle(self, channel: ChannelId, outcome: Outcome) -> Settle {
        let Self { consumer, lane, failures, seq, body_len } = self;
        Settle {
            channel,
            consumer,
            lane,
            failures,
            seqs: seq..seq + 1,
            body_bytes: body_len.into(),
            outcome,
        }
    }
}

/// Consecutive tags for consecutive messages of one lane, at four bytes each.
struct Row {
    consumer: Option<ConsumerId>,
    lane: LaneId,
    failures: u32,
    last_seq: Seq,
    /// The last message's first, so that settling in order pops.
    body_lens: SmallVec<[u32; 4]>,
}

impl Row {
    #[inline]
    fn lease(&self, from_end: u64) -> Option<Lease> {
        let Self { consumer, lane, failures, .. } = *self;
        let body_len = *self.body_lens.get(usize::try_from(from_end).ok()?)?;
        Some(Lease { consumer, lane, failures, seq: self.last_seq - from_end, body_len })
    }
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
        let (last_seq, lane, failures) =
            (delivery.first + count - 1, delivery.lane, delivery.failures);
        // Messages that were published one by one are delivered one by one, and share a row here.
        if let Some(previous) = self.0.last_entry() {
            let row = previous.get();
            let is_continued = (
                *previous.key() + count,
                row.last_seq + count,
                row.consumer,
                row.lane,
                row.failures,
            ) == (last_tag, last_seq, consumer, lane, failures);
            if is_continued && row.body_lens.len() + body_lens.len() <= LONGEST_JOINED_ROW {
                body_lens.extend_from_slice(&previous.remove().body_lens);
            }
        }
        self.0.insert(last_tag, Row { consumer, lane, failures, last_seq, body_lens });
    }

    pub fn restore(&mut self, tag: u64, lease: Lease) {
        let Lease { consumer, lane, failures, seq, body_len } = lease;
        self.0.insert(
            tag,
            Row {
                consumer,
                lane,
                failures,
                last_seq: seq,
                body_lens: SmallVec::from_slice(&[body_len]),
            },
        );
    }

    pub fn first_tag(&self) -> Option<u64> {
        self.0.first_key_value().map(|(last_tag, row)| last_tag + 1 - row.body_lens.len() as u64)
    }

    pub fn get(&self, tag: u64) -> Option<Lease> {
        self.0.range(tag..).next().and_then(|(last_tag, row)| row.lease(last_tag - tag))
    }

    #[inline]
    pub fn take(&mut self, tag: u64) -> Option<Lease> {
        let (&last_tag, row) = self.0.range_mut(tag..).next()?;
        let (lease, from_end) = (row.lease(last_tag - tag)?, (last_tag - tag) as usize);
        let earlier = (from_end + 1 < row.body_lens.len()).then(|| Row {
            last_seq: lease.seq - 1,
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
                let delivery = Delivery { lane, first: seq, run, redelivered: false, failures: 0, error: None };
                let body_lens = (0..count).map(|_| {
                    (tag, seq) = (tag + 1, seq + 1);
                    model.insert(tag, Lease { consumer: None, lane, failures: 0, seq: seq - 1, body_len: 7 * tag as u32 });
                    7 * tag as u32
                });
                let body_lens = body_lens.collect();
                unacked.insert(tag, None, &delivery, body_lens);

                prop_assert_eq!(unacked.get(settled), model.get(&settled).copied());
                prop_assert_eq!(unacked.take(settled), model.remove(&settled));
                prop_assert_eq!(unacked.first_tag(), model.keys().next().copied());
            }
            for (tag, lease) in model {
                prop_assert_eq!(unacked.take(tag), Some(lease));
            }
        }
    }
}
