//! Messages that a queue lets go of by itself: those that are too old, and those that are too many.
//!
//! Most messages expire in the order of their lane, and only the first is watched. One that will
//! expire before an earlier one gets a timer when it is published.

use std::ops::Range;

use super::Dispatcher;
use super::block::Block;
use crate::arguments::Overflow;
use crate::ledger::{Action, Reason, Timer};
use crate::{Extent, Lane, LaneId, Message, Millis, QueueId, Rank, Seq, SeqSet};

/// How often a message is looked at that has expired while it is leased.
const LOOK_AGAIN_AFTER: Millis = 1000;

impl Dispatcher {
    /// The last millisecond in which the extent's messages may be delivered.
    pub(super) fn deadline(&self, id: QueueId, extent: &Extent) -> Option<Millis> {
        let ttl =
            [extent.ttl, self.queues[&id].settings.message_ttl].into_iter().flatten().min()?;
        Some(extent.time.saturating_add(ttl))
    }

    /// For an extent that has just been appended.
    pub(super) fn watch_expiry(&mut self, lane: LaneId, extent: &Extent) {
        let (queue_ttl, is_delayed) =
            (self.queues[&lane.queue].settings.message_ttl, matches!(lane.rank, Rank::Delayed(_)));
        let past = |ttl: Millis| extent.time.saturating_add(ttl).saturating_add(1);
        let is_out_of_turn = |own: &Millis| {
            queue_ttl.is_none_or(|ttl| *own <= ttl)
                && self.ledger().lane(lane).is_some_and(|it| past(*own) <= it.latest_deadline)
        };
        if let Some(own) = extent.ttl.filter(|own| is_delayed || is_out_of_turn(own)) {
            self.expire_at(lane, extent.seqs(), past(own), Action::Expire);
        }
        if let Some(ttl) = queue_ttl.filter(|_| is_delayed) {
            self.expire_at(lane, extent.seqs(), past(ttl), Action::Outlive(ttl));
        }
    }

    fn expire_at(&mut self, lane: LaneId, seqs: Range<Seq>, due: Millis, action: Action) {
        let (first, count) = (seqs.start, (seqs.end - seqs.start) as u32);
        let timer = Timer { due, action, rank: lane.rank, first, count, body_bytes: 0 };
        self.schedule(lane.queue, timer);
    }

    /// Condemns those of its messages that are ready or held. A lease runs its course.
    pub(super) fn expire(&mut self, lane: LaneId, timer: Timer) {
        let seqs = timer.seqs();
        if let Action::Outlive(then) = timer.action {
            let Some(ttl) = self.queues[&lane.queue].settings.message_ttl else { return };
            if ttl > then {
                return self.expire_at(
                    lane,
                    seqs,
                    timer.due.saturating_add(ttl - then),
                    Action::Outlive(ttl),
                );
            }
        }
        let Some(stored) = self.journal.ledger.lane(lane) else { return };
        let mut expired = SeqSet::default();
        let ready =
            &self.queues.get_mut(&lane.queue).expect("the queue exists").cursor(lane.rank).ready;
        let held =
            stored.held.runs_within(seqs.clone()).filter(|run| !stored.condemned.overlaps(run));
        ready.runs_within(seqs.clone()).chain(held).for_each(|run| expired.insert(run));
        for run in expired.runs() {
            self.withdraw(lane, run.clone());
            self.condemn(lane, run, Reason::Expired);
        }
        let stored = self.ledger().lane(lane).expect("as above");
        if stored
            .live
            .runs_within(seqs.clone())
            .any(|run| stored.condemned.gaps(&run).next().is_some())
        {
            self.expire_at(lane, seqs, self.now + LOOK_AGAIN_AFTER, timer.action);
        }
    }

    /// Takes the block out of the queue's reach, to be dead-lettered or else dropped.
    pub(super) fn kill(&mut self, block: &Block, reason: Reason) {
        self.withdraw(block.lane, block.seqs.clone());
        self.discard(block.lane, block.seqs.clone(), block.run().body_bytes.into(), reason);
    }

    pub(super) fn expire_next(&mut self, id: QueueId) -> bool {
        (0..self.queues[&id].cursors.len()).any(|at| self.expire_head(id, at).is_some())
    }

    fn expire_head(&mut self, id: QueueId, at: usize) -> Option<()> {
        let (queue, now) = (self.queues.get_mut(&id)?, self.now);
        let cursor = &mut queue.cursors[at];
        let lane = LaneId { queue: id, rank: cursor.rank };
        let stored = self.journal.ledger.lane(lane)?;
        let known = cursor.head_expiry.take();
        if queue.settings.message_ttl.is_none() && stored.expiring_below == 0 {
            return None;
        }
        // A message that backs off can expire too. The condemned may be among those.
        let backs_off = matches!(lane.rank, Rank::Priority(_)) && !queue.has_condemned;
        let held = stored.held.first().filter(|_| backs_off);
        let head = cursor.ready.first().into_iter().chain(held).min()?;
        if queue.settings.message_ttl.is_none() && head >= stored.expiring_below {
            return None;
        }
        cursor.head_expiry =
            known.filter(|(seq, end)| *seq == head && end.is_none_or(|end| now <= end));
        if cursor.head_expiry.is_some() {
            return None;
        }
        let mut block = self.fetch(lane, head)?;
        let deadline = self.deadline(id, &block.extent);
        // With a TTL of 0, its one chance was a consumer that is waiting now.
        if !deadline.is_some_and(|end| end < now || (end == block.extent.time && end <= now)) {
            self.queue_mut(id).cursors[at].head_expiry = Some((head, deadline));
            return None;
        }
        match held == Some(head) {
            true => block.keep_within(&self.ledger().lane(lane)?.held),
            false => block.keep_within(&self.queues[&id].cursors[at].ready),
        }
        self.kill(&block, Reason::Expired);
        Some(())
    }

    /// The bodies that count toward the queue's limit.
    pub(super) fn ready_bytes(&self, id: QueueId) -> u64 {
        let stored = &self.ledger().queues[&id];
        stored.body_bytes.saturating_sub(self.queues[&id].leased_bytes + stored.held_bytes())
    }

    /// Drops from the head of a queue that is over its limit.
    pub(super) fn shed_next(&mut self, id: QueueId) -> bool {
        let queue = &self.queues[&id];
        let settings = &queue.settings;
        let excess = queue.ready.saturating_sub(settings.max_length);
        // Those on their way out still count among the bytes, so those can be judged only after.
        let is_leaving = |lane: &Lane| lane.rank.is_delivered() && !lane.redriving.is_empty();
        let is_heavy = settings.max_bytes != u64::MAX
            && !queue.has_condemned
            && !(queue.has_redrive && self.ledger().queues[&id].lanes.iter().any(is_leaving))
            && self.ready_bytes(id) > settings.max_bytes;
        if settings.overflow != Overflow::DropHead || (excess == 0 && !is_heavy) {
            return false;
        }
        let Some(mut block) = self.fetch_next(id) else { return false };
        let mut over =
            if is_heavy { self.ready_bytes(id) - self.queues[&id].settings.max_bytes } else { 0 };
        let is_in_the_way = |message: &Message| {
            let was_over = over > 0;
            over = over.saturating_sub(message.body.len() as u64);
            was_over
        };
        let heavy = if is_heavy {
            block.run().messages().take_while(is_in_the_way).count() as u64
        } else {
            0
        };
        block.keep_at_most(excess.max(heavy));
        self.kill(&block, Reason::MaxLength);
        true
    }
}
