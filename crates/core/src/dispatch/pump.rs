//! One turn of a queue: all that happens to its messages without a client's command.

use super::Dispatcher;
use crate::ledger::Record;
use crate::{LaneId, QueueId, SeqSet};

/// How much a queue may do before the others get a turn. A step counts one, and more if it is heavy.
const EFFORT_IN_A_TURN: u32 = 1024;
/// Several turns' worth, for a client whose answer depends on it.
const EFFORT_FOR_A_CALL: u32 = 8 * EFFORT_IN_A_TURN;
/// Of rewriting a message's headers and storing it again.
pub(super) const EFFORT_OF_A_MOVE: u32 = 16;
pub(super) const EFFORT_OF_A_TIMER: u32 = 8;

impl Dispatcher {
    pub(super) fn wake(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.runnable) {
            queue.runnable = true;
            self.runnable.push_back(id);
        }
    }

    /// Brings the queue up to date, as far as a bounded effort and the messages in memory allow.
    pub(super) fn pump(&mut self, id: QueueId) {
        self.work(id, EFFORT_FOR_A_CALL);
        self.meter_turn(id);
    }

    pub(super) fn give_turn(&mut self, id: QueueId) {
        self.work(id, EFFORT_IN_A_TURN);
        self.meter_turn(id);
    }

    fn work(&mut self, id: QueueId, most_effort: u32) {
        let Some(queue) = self.queues.get(&id).filter(|_| !self.stopping) else { return };
        if queue.absent_readers > 0 {
            // Publishers need not wait for the absent, but do wait for the keys.
            if queue.keys.is_some() && (self.read_keys(id) || self.forget_old_keys(id)) {
                self.wake(id);
            }
            return self.finish_turn(id);
        }
        self.effort = 0;
        // In this order, a message that a consumer waits for neither overflows nor meets a TTL of 0.
        while self.effort < most_effort {
            self.effort += 1;
            let progressed = self.do_chore(id)
                || self.serve_next(id)
                || self.expire_next(id)
                || self.shed_next(id)
                || self.redrive_next(id);
            if progressed {
                continue;
            }
            let queue = &self.queues[&id];
            let is_finished = queue.is_deleted && !queue.has_condemned;
            if !queue.inquests.is_empty() && self.sort_dead_letters(id) {
                continue;
            }
            return if is_finished { self.drop_queue(id) } else { self.finish_turn(id) };
        }
        self.open_gate_if_room(id);
        self.wake(id);
    }

    /// Most queues have none of these, and find that out with one look.
    fn do_chore(&mut self, id: QueueId) -> bool {
        let queue = &self.queues[&id];
        let (buries, browses, has_keys) =
            (queue.has_condemned, !queue.browsers.is_empty(), queue.keys.is_some());
        let (has_timers, has_groups) = (queue.has_timers, queue.groups.is_some());
        let (is_pulled, is_fed) = (queue.pulling.is_some(), queue.fed_by.is_some());
        (buries && self.bury_next(id))
            || (browses && self.browse_next(id))
            || (has_keys && (self.read_keys(id) || self.forget_old_keys(id)))
            || (has_groups && self.sort_into_groups(id))
            || (has_timers && self.fire_next(id))
            || (is_pulled && self.reveal_overdue(id))
            || (is_fed && self.feed_next(id))
    }

    fn finish_turn(&mut self, id: QueueId) {
        self.open_gate_if_room(id);
        let (now, queue) = (self.now, self.queues.get_mut(&id).expect("the queue exists"));
        let agenda = queue.has_timers.then(|| self.journal.ledger.queues[&id].agenda.as_ref());
        let next_timer = agenda.flatten().and_then(|agenda| agenda.next_due());
        let in_lanes = queue.cursors.iter().flat_map(|cursor| {
            let deadline = cursor.head_expiry.and_then(|(_, deadline)| deadline);
            [deadline.map(|deadline| deadline.saturating_add(1)), cursor.mark.stale_at()]
        });
        // One that is already past waits for something else, such as a read, which wakes the queue.
        let of_pulls = queue.pulling.iter().flat_map(|it| it.timers());
        let later = in_lanes
            .chain(of_pulls)
            .chain([next_timer, queue.retry_at])
            .flatten()
            .filter(|due| *due > now);
        let due = later.chain(queue.unused_at()).min();
        queue.retry_at = None;
        // One that is set too early merely gives the queue a needless turn.
        if let Some(due) = due.filter(|due| queue.timer.is_none_or(|set| *due < set)) {
            if let Some(set) = queue.timer.replace(due) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((due, id));
        }
    }

    pub(super) fn on_timer(&mut self, id: QueueId) {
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
            let lane = LaneId { queue: id, rank: cursor.rank };
            let mut unseen = SeqSet::default();
            // Groups and delays leave gaps, which can be vouched for once nothing more will leave.
            if let Some(stored) = self.journal.ledger.lane(lane).filter(|_| self.stopping) {
                unseen = cursor.ready.clone();
                stored.held.runs_within(0..cursor.seen).for_each(|held| unseen.insert(held));
                unseen.remove(cursor.seen..u64::MAX);
                unseen.subtract(&cursor.maybe_seen);
            }
            if cursor.mark.release(cursor.seen) || !unseen.is_empty() {
                self.journal.log(Record::Mark { lane, below: cursor.seen, unseen });
            }
        }
    }
}
