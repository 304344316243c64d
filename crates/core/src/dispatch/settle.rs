//! The end of a lease: an ack, a return or a rejection.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rangemap::RangeMap;

use super::Dispatcher;
use super::session::{Leases, Origin};
use crate::ledger::{Reason, Record};
use crate::seqs::uniform_start;
use crate::{LaneId, Millis, Outcome, Seq, SessionId, Settle};

impl Dispatcher {
    pub(super) fn settle(&mut self, session: SessionId, settle: Settle) {
        let Settle { channel, consumer, lane, seqs, body_bytes, outcome } = settle;
        let origin = Origin { session, channel };
        // A channel that has been closed has lost its leases already.
        let Some(channel) = self.channel_mut(origin) else { return };
        let Entry::Occupied(mut entry) = channel.leases.entry(lane) else {
            unreachable!("the session tracks its leases")
        };
        let count = entry.get_mut().seqs.remove(seqs.clone());
        assert_eq!(count, seqs.end - seqs.start, "the session settles only what it holds");
        entry.get_mut().body_bytes -= body_bytes;
        let mut next_due = RangeMap::new();
        if !entry.get().next_due.is_empty() {
            next_due.extend(
                entry.get().next_due.overlapping(&seqs).map(|(seqs, due)| (seqs.clone(), *due)),
            );
            entry.get_mut().next_due.remove(seqs.clone());
        }
        if entry.get().seqs.is_empty() {
            entry.remove();
        }
        if let Some(consumer) = consumer {
            self.return_credit(origin, consumer, count as u32);
        }

        let Some(queue) = self.live_queue_mut(lane.queue) else {
            return;
        };
        queue.leased_bytes -= body_bytes;
        match outcome {
            Outcome::Ack => self.journal.log(Record::Remove { lane, seqs, body_bytes }),
            Outcome::Requeue => self.requeue(lane, seqs, &next_due),
            Outcome::Reject => {
                self.discard(lane, seqs, body_bytes, Reason::Rejected);
                // At once, so that dead letters keep the order of their rejections.
                while self.bury_next(lane.queue) {}
            }
        }
    }

    /// Takes back what a channel held when it closed.
    pub(super) fn take_back(&mut self, lane: LaneId, leases: &Leases) {
        let Some(queue) = self.live_queue_mut(lane.queue) else {
            return;
        };
        queue.leased_bytes -= leases.body_bytes;
        if !self.stopping {
            leases.seqs.runs().for_each(|seqs| self.requeue(lane, seqs, &leases.next_due));
        }
    }

    /// Counts a failure. Messages within the delivery limit go back to their old places.
    fn requeue(&mut self, lane: LaneId, mut seqs: Range<Seq>, next_due: &RangeMap<Seq, Millis>) {
        self.journal.log(Record::Fail { lane, seqs: seqs.clone() });
        while !seqs.is_empty() {
            let (alike, due) = uniform_start(next_due, seqs.clone());
            let (alike, failures) =
                self.ledger().lane(lane).expect("it has messages").failures_at(alike);
            seqs.start = alike.end;
            if failures > self.queues[&lane.queue].settings.delivery_limit {
                self.condemn(lane, alike, Reason::DeliveryLimit);
            } else {
                self.make_ready(lane, alike, due);
            }
        }
        self.wake(lane.queue);
    }
}
