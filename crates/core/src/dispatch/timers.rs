//! Sets the timers of a queue's [`Agenda`](crate::ledger::Agenda), writes them out, and fires them.
//! That one has fired is logged, so none fires twice, whatever the clock does.

use std::mem;
use std::ops::Range;

use super::Dispatcher;
use super::pump::EFFORT_OF_A_TIMER;
use crate::ledger::{Action, Pile, Record, Timer};
use crate::{LaneId, Millis, QueueId, Rank, Run, Seq};

/// After this many new timers, the queues that got them are looked at. If they have many in memory
/// together, each that has enough for a pile writes them out.
const REVIEW_AFTER: u32 = 32 << 10;
const MANY: usize = 16 << 10;
const LEAST_PILE: usize = 256;

/// Timers wait while this many runs of expired messages have yet to be read and moved.
const MOST_CONDEMNED: usize = 4096;

impl Dispatcher {
    /// Keeps messages from being ready until `due`.
    pub(super) fn hold(&mut self, lane: LaneId, seqs: Range<Seq>, body_bytes: u64, due: Millis) {
        let (first, count) = (seqs.start, (seqs.end - seqs.start) as u32);
        self.schedule(
            lane.queue,
            Timer { due, action: Action::Release, rank: lane.rank, first, count, body_bytes },
        );
    }

    pub(super) fn schedule(&mut self, id: QueueId, timer: Timer) {
        self.journal.log(Record::Schedule { id, timer });
        self.queue_mut(id).has_timers = true;
        self.scheduled.0 += 1;
        self.scheduled.1.insert(id);
        self.wake(id);
    }

    pub(super) fn review_timers(&mut self) {
        if self.scheduled.0 < REVIEW_AFTER {
            return;
        }
        let fresh =
            |id| Some((id, self.journal.ledger.queues.get(&id)?.agenda.as_ref()?.fresh.len()));
        let queues = Vec::from_iter(mem::take(&mut self.scheduled).1.into_iter().filter_map(fresh));
        if queues.iter().map(|(_, count)| count).sum::<usize>() >= MANY {
            queues
                .into_iter()
                .filter(|(_, count)| *count >= LEAST_PILE)
                .for_each(|(id, _)| self.pile_up(id));
        }
    }

    fn pile_up(&mut self, id: QueueId) {
        let stored = &self.ledger().queues[&id];
        let matters = |timer: &&Timer| {
            stored.lane(timer.rank).is_some_and(|it| it.live.count_within(timer.seqs()) > 0)
        };
        let timers = Vec::from_iter(stored.agenda.iter().flat_map(|it| &it.fresh).filter(matters));
        let encode = |timer| postcard::to_stdvec(timer).expect("a vector takes any length");
        let runs = timers
            .chunks(Run::FULL_COUNT as usize)
            .map(|some| Run::of_notes(some.iter().map(encode)));
        let (runs, due) = (Vec::from_iter(runs), timers.first().map(|timer| timer.due));
        if !self.has_room_to_move(runs.iter().map(|run| run.data.len() as u64).sum()) {
            return;
        }
        let seqs =
            Vec::from_iter(runs.iter().map(|run| self.append_own(id, Rank::Timers, run).seqs()));
        let pile = due.map(|due| Pile { due, first: seqs[0].start, end: seqs[seqs.len() - 1].end });
        self.journal.log(Record::PileUp { id, pile });
        self.journal.seal_if_full(self.now);
    }

    pub(super) fn fire_next(&mut self, id: QueueId) -> bool {
        let stored = &self.journal.ledger.queues[&id];
        let Some(agenda) = &stored.agenda else {
            self.queue_mut(id).has_timers = false;
            return false;
        };
        let Some(due) = agenda.next_due().filter(|due| *due <= self.now) else { return false };
        if stored.lanes.iter().map(|lane| lane.condemned.len()).sum::<usize>() >= MOST_CONDEMNED {
            return false;
        }
        if let Some(&pile) = agenda.piles.first().filter(|pile| pile.due == due) {
            // No further than the next timer of any other pile, so that they fire in order.
            let others = [
                agenda.piles.iter().nth(1).map(|it| it.due),
                agenda.fresh.first().map(|it| it.due),
            ];
            return self.fire_from(
                id,
                pile,
                others.into_iter().flatten().fold(self.now, Millis::min),
            );
        }
        let timer = *agenda.fresh.first().expect("one is due");
        self.journal.log(Record::PassFresh { id });
        self.fire(id, timer);
        true
    }

    fn fire_from(&mut self, id: QueueId, pile: Pile, until: Millis) -> bool {
        let lane = LaneId { queue: id, rank: Rank::Timers };
        let Some(mut block) = self.fetch(lane, pile.first) else { return false };
        block.keep_at_most(pile.end - pile.first);
        let (run, mut rest) = (block.run(), pile);
        let mut fired = Vec::new();
        for note in run.messages() {
            let timer: Timer = postcard::from_bytes(note.body).expect("the broker wrote it");
            // After the last of a block this is too early, which costs only a look at the next.
            rest.due = timer.due;
            if timer.due > until {
                break;
            }
            rest.first += 1;
            fired.push(timer);
        }
        self.journal.log(Record::PassPile { id, rest: Some(rest).filter(|it| it.first < it.end) });
        self.journal.log(Record::Remove {
            lane,
            seqs: pile.first..rest.first,
            body_bytes: 0,
            cause: None,
        });
        self.effort += EFFORT_OF_A_TIMER * fired.len() as u32;
        fired.into_iter().for_each(|timer| self.fire(id, timer));
        true
    }

    fn fire(&mut self, id: QueueId, timer: Timer) {
        let (lane, seqs) = (LaneId { queue: id, rank: timer.rank }, timer.seqs());
        if timer.action != Action::Release {
            return self.expire(lane, timer);
        }
        let Some(stored) = self.journal.ledger.lane(lane) else { return };
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        let is_ordered = queue.is_ordered() && matches!(lane.rank, Rank::Priority(_));
        for held in stored.held.runs_within(seqs.clone()) {
            for run in stored.condemned.gaps(&held) {
                queue.ready += run.end - run.start;
                queue
                    .groups
                    .iter_mut()
                    .for_each(|groups| groups.note_ready(lane.rank, run.clone()));
                let cursor = queue.cursor(lane.rank);
                // No earlier leader can have delivered what was not due in its time.
                if timer.due > self.started_at {
                    cursor.maybe_seen.remove(run.clone());
                }
                if is_ordered { cursor.put_back(run) } else { cursor.ripen(run) }
            }
        }
        queue.ready_batch = self.journal.open();
        self.journal.log(Record::Release { lane, seqs, body_bytes: timer.body_bytes });
    }
}
