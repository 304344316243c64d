//! Changes that only salvage and backup make, to a ledger that no dispatcher is running on.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Destination, Ledger, Queue, QueueSpec, Record, UnreadableBatch};
use crate::arguments::Resource;
use crate::routing::Exchange;
use crate::{Applied, LaneId, Place, QueueId, Rank, Seq, SeqSet};

impl Ledger {
    /// Applies a batch although some before it are lost. Messages for a queue whose declaration
    /// went with them get a queue named `salvaged-N` in vhost `/`.
    pub fn apply_past_gap(&mut self, batch: &Batch) -> Result<(), UnreadableBatch> {
        for record in batch.decode_records() {
            let record = record?;
            if let Record::Append { lane: LaneId { queue: id, .. }, .. } = record {
                let spec = QueueSpec { durable: true, ..QueueSpec::default() };
                self.queues.entry(id).or_insert_with(|| {
                    Queue::new("/".into(), format!("salvaged-{}", id.0).into(), spec)
                });
                self.next_queue = self.next_queue.max(QueueId(id.0 + 1));
            }
            self.apply(record);
        }
        self.end_batch(batch);
        Ok(())
    }

    /// Makes the ledger consistent again after batches were lost.
    pub fn mend(&mut self) {
        let mut queues: Vec<_> = self.queues.iter_mut().collect();
        queues.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(**id));
        let mut names = BTreeSet::new();
        for (id, queue) in queues {
            // The deletion of an older queue of this name was lost.
            if !queue.is_deleted && !names.insert((queue.vhost.clone(), queue.name.clone())) {
                queue.name = format!("salvaged-{}", id.0).into();
            }
            self.vhosts.entry(queue.vhost.clone()).or_default();
            for lane in &mut queue.lanes {
                // So may have been the word that messages were delivered, or the messages themselves.
                (lane.mark, lane.unseen, lane.redriving) =
                    (lane.next, SeqSet::default(), SeqSet::default());
                let sentences = std::mem::take(&mut lane.condemned).into_iter();
                let alive = sentences.flat_map(|(seqs, sentence)| {
                    lane.live.runs_within(seqs).map(move |run| (run, sentence))
                });
                lane.condemned = alive.collect();
                lane.pulled = None;
            }
        }
        for id in Vec::from_iter(self.queues.keys().copied()) {
            self.mend_feed(id);
        }
        for (name, vhost) in &mut self.vhosts {
            let vhost = Arc::make_mut(vhost);
            vhost.bindings.retain(|binding| {
                let has_destination = match &binding.destination {
                    Destination::Queue(queue) => names.contains(&(name.clone(), queue.clone())),
                    Destination::Exchange(exchange) => vhost.exchanges.contains_key(exchange),
                };
                // The source may be a later exchange of that name, and of another kind.
                let suits = |spec| {
                    Exchange::new(
                        spec,
                        Applied::default(),
                        Resource::exchange(name, &binding.source),
                    )?
                    .check(binding)
                };
                has_destination
                    && vhost.exchanges.get(&binding.source).is_some_and(|spec| suits(spec).is_ok())
            });
        }
    }

    /// A stream that has lost its end gives those offsets out again.
    fn mend_feed(&mut self, id: QueueId) -> Option<()> {
        let stream = self.queues.get(&self.queues[&id].feed.as_ref()?.stream)?;
        let end = stream.lane(Rank::Priority(0)).map_or(0, |lane| lane.next);
        let place = &mut self.queues.get_mut(&id)?.feed.as_mut()?.place;
        *place = Place::at(place.next.min(end));
        Some(())
    }

    /// Forgets messages whose bytes are gone. Follow it with [`Self::set_body_bytes`].
    pub fn write_off(&mut self, lane: LaneId, seqs: Range<Seq>) {
        self.apply(Record::Remove { lane, seqs, body_bytes: 0, cause: None });
    }

    /// For a queue that has lost timers, or anything else. A delayed message is held again when it
    /// is found to be early, and one that backs off is ready at once.
    pub fn forget_timers(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.agenda = None;
        queue.remove(Rank::Timers, 0..Seq::MAX, 0);
        queue.lanes.iter_mut().for_each(|lane| lane.held = SeqSet::default());
    }

    /// `body_bytes` is over all the queue's messages but the parked.
    pub fn set_body_bytes(&mut self, id: QueueId, body_bytes: u64) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.set_body_bytes(body_bytes, true);
        }
    }

    /// Forgets the sessions, and empties the queues that a lone node deletes when it starts.
    pub fn drop_transient(&mut self) {
        (self.sessions, self.is_clustered) = Default::default();
        for queue in self.queues.values_mut().filter(|queue| !queue.spec.durable) {
            (queue.lanes, queue.agenda, queue.body_bytes) = Default::default();
        }
    }
}
