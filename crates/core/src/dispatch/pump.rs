//! One turn of a queue: all that happens to its messages without a client's command.

use std::ops::Range;

use super::Dispatcher;
use crate::arguments::Overflow;
use crate::ledger::{Reason, Record};
use crate::{BatchNo, Extent, LaneId, Millis, QueueId, Rank, Run, Seq};

/// How many steps a queue may take before the others get a turn.
const STEPS_IN_A_TURN: u32 = 1024;

/// Consecutive messages of one extent, with their bytes at hand.
pub(super) struct Block {
    pub lane: LaneId,
    pub seqs: Range<Seq>,
    /// The batch to wait for before they may be delivered.
    pub after: BatchNo,
    extent: Extent,
    whole: Run,
}

impl Block {
    pub fn len(&self) -> u32 {
        (self.seqs.end - self.seqs.start) as u32
    }

    pub fn keep_at_most(&mut self, count: u64) {
        self.seqs.end = self.seqs.end.min(self.seqs.start.saturating_add(count));
    }

    pub fn run(&self) -> Run {
        self.whole.clone().part((self.seqs.start - self.extent.first) as u32, self.len())
    }
}

impl Dispatcher {
    pub(super) fn wake(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.runnable) {
            queue.runnable = true;
            self.runnable.push_back(id);
        }
    }

    /// Brings the queue up to date, as far as one turn and the messages in memory allow.
    pub(super) fn pump(&mut self, id: QueueId) {
        if self.stopping || self.queues.get(&id).is_none_or(|queue| queue.absent_readers > 0) {
            return;
        }
        // In this order, a message that a consumer waits for neither overflows nor meets a TTL of 0.
        for _ in 0..STEPS_IN_A_TURN {
            let progressed = self.bury_next(id)
                || self.serve_next(id)
                || self.expire_next(id)
                || self.shed_next(id);
            if progressed {
                continue;
            }
            let queue = &self.queues[&id];
            return if queue.is_deleted && !queue.has_condemned {
                self.drop_queue(id)
            } else {
                self.set_timer(id)
            };
        }
        self.wake(id);
    }

    /// The message `seq` and those after it in its extent, or `None` until they have been read.
    pub(super) fn fetch(&mut self, lane: LaneId, seq: Seq) -> Option<Block> {
        let recent = self.ledger().lane(lane)?.index.recent_at(seq).copied();
        let hot = recent.and_then(|extent| Some((extent, self.journal.read(&extent)?)));
        let after = hot.as_ref().map_or(0, |(extent, _)| self.journal.batch_of(extent.at));
        let (extent, data) = hot.or_else(|| self.cold.get(lane, seq))?;
        let whole = Run { data, count: extent.count, body_bytes: extent.body_bytes };
        Some(Block { lane, seqs: seq..extent.seqs().end, after, extent, whole })
    }

    /// The first ready messages of a lane that has some.
    pub(super) fn fetch_head(&mut self, lane: LaneId) -> Option<Block> {
        let first = self.queue_mut(lane.queue).cursor(lane.rank).ready.first()?;
        let mut block = self.fetch(lane, first)?;
        block.seqs =
            self.queue_mut(lane.queue).cursor(lane.rank).ready.first_run_before(block.seqs.end)?;
        Some(block)
    }

    pub(super) fn take_ready(&mut self, lane: LaneId, seqs: Range<Seq>) {
        let queue = self.queue_mut(lane.queue);
        queue.ready -= queue.cursor(lane.rank).ready.remove(seqs);
    }

    /// The last millisecond in which the block's messages may be delivered.
    pub(super) fn deadline(&self, block: &Block) -> Option<Millis> {
        let queue_ttl = self.queues[&block.lane.queue].settings.message_ttl;
        let ttl = [block.extent.ttl, queue_ttl].into_iter().flatten().min()?;
        Some(block.extent.time.saturating_add(ttl))
    }

    /// Takes the block out of the ready messages, to be dead-lettered or else dropped.
    pub(super) fn kill(&mut self, block: &Block, reason: Reason) {
        self.take_ready(block.lane, block.seqs.clone());
        self.discard(block.lane, block.seqs.clone(), block.run().body_bytes.into(), reason);
    }

    fn expire_next(&mut self, id: QueueId) -> bool {
        for at in 0..self.queues[&id].cursors.len() {
            let queue = &self.queues[&id];
            let cursor = &queue.cursors[at];
            let lane = LaneId { queue: id, rank: Rank::Priority(cursor.priority) };
            let Some(head) = cursor.ready.first() else { continue };
            let may_expire = queue.settings.message_ttl.is_some()
                || self.ledger().lane(lane).is_some_and(|lane| head < lane.expiring_below);
            let is_known_alive = cursor.head_expiry.is_some_and(|(seq, deadline)| {
                seq == head && deadline.is_none_or(|deadline| self.now <= deadline)
            });
            if !may_expire || is_known_alive {
                continue;
            }
            let Some(block) = self.fetch_head(lane) else { continue };
            let deadline = self.deadline(&block);
            // With a TTL of 0, its one chance was a consumer that is waiting now.
            if deadline.is_some_and(|deadline| deadline < self.now || deadline == block.extent.time)
            {
                self.kill(&block, Reason::Expired);
                return true;
            }
            self.queue_mut(id).cursors[at].head_expiry = Some((head, deadline));
        }
        false
    }

    /// The bodies that count toward the queue's limit.
    pub(super) fn ready_bytes(&self, id: QueueId) -> u64 {
        self.ledger().queues[&id].body_bytes.saturating_sub(self.queues[&id].leased_bytes)
    }

    /// Drops from the head of a queue that is over its limit.
    fn shed_next(&mut self, id: QueueId) -> bool {
        let queue = &self.queues[&id];
        let settings = &queue.settings;
        if settings.overflow != Overflow::DropHead {
            return false;
        }
        let excess = queue.ready.saturating_sub(settings.max_length);
        // The condemned still count among the bytes, so those can be judged only once they have gone.
        let is_heavy = settings.max_bytes != u64::MAX
            && !queue.has_condemned
            && self.ready_bytes(id) > settings.max_bytes;
        let Some(rank) = queue.head_rank().filter(|_| excess > 0 || is_heavy) else { return false };
        let Some(mut block) = self.fetch_head(LaneId { queue: id, rank }) else { return false };
        block.keep_at_most(excess.max(1));
        self.kill(&block, Reason::MaxLength);
        true
    }

    fn set_timer(&mut self, id: QueueId) {
        let (now, queue) = (self.now, self.queue_mut(id));
        let in_lanes = queue.cursors.iter().flat_map(|cursor| {
            let expiry = cursor.head_expiry.filter(|(seq, _)| cursor.ready.first() == Some(*seq));
            // One that is already past waits for a read, which wakes the queue.
            let deadline =
                expiry.and_then(|(_, deadline)| deadline).filter(|&deadline| deadline >= now);
            [deadline.map(|deadline| deadline.saturating_add(1)), cursor.mark.stale_at()]
        });
        let next_retry = queue.waiting.first_key_value().map(|((due, ..), _)| *due);
        let pause_end = Some(queue.paused_until).filter(|&end| end > now);
        let Some(due) = in_lanes.chain([queue.unused_at(), next_retry, pause_end]).flatten().min()
        else {
            return;
        };
        // One that is set too early merely gives the queue a needless turn.
        if queue.timer.is_none_or(|set| due < set) {
            if let Some(set) = queue.timer.replace(due) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((due, id));
        }
    }

    pub(super) fn on_timer(&mut self, id: QueueId) {
        self.end_waits(id, self.now);
        let (now, queue) = (self.now, self.queue_mut(id));
        queue.timer = None;
        if queue.unused_at().is_some_and(|due| due <= now) {
            // Messages that have expired by now are dead letters, and must not go with the queue.
            self.pump(id);
            return self.remove_queue(id);
        }
        if queue.cursors.iter().any(|cursor| cursor.mark.stale_at().is_some_and(|due| due <= now)) {
            self.release_marks(id);
        }
        self.wake(id);
    }

    /// Logs exactly how far each lane has been delivered, so that a crash flags nothing more.
    pub(super) fn release_marks(&mut self, id: QueueId) {
        for cursor in &mut self.queues.get_mut(&id).expect("the queue exists").cursors {
            if cursor.mark.release(cursor.seen) {
                let lane = LaneId { queue: id, rank: Rank::Priority(cursor.priority) };
                self.journal.log(Record::Mark { lane, below: cursor.seen });
            }
        }
    }

    pub(super) fn queue_mut(&mut self, id: QueueId) -> &mut super::QueueState {
        self.queues.get_mut(&id).expect("the queue exists")
    }

    /// For the queue of a lease, which may have been deleted since the delivery.
    pub(super) fn live_queue_mut(&mut self, id: QueueId) -> Option<&mut super::QueueState> {
        self.queues.get_mut(&id).filter(|queue| !queue.is_deleted)
    }
}
