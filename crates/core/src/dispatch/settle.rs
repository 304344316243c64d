//! The end of a lease: an ack, a return or a rejection.

use std::ops::Range;

use smallvec::SmallVec;

use super::Dispatcher;
use super::alerts::TOLERATED_FAILURES;
use super::leases::{Ended, Leases};
use super::session::Origin;
use crate::arguments::{Failure, Wait};
use crate::ledger::{Cause, Reason, Record};
use crate::seqs::share_of;
use crate::{Count, LaneId, Outcome, Rank, Seq, SessionId, Settle};

impl Dispatcher {
    pub(super) fn settle(&mut self, session: SessionId, settle: Settle) {
        let Settle { channel, consumer, lane, failures, seqs, body_bytes, outcome } = settle;
        let origin = Origin { session, channel };
        if let Outcome::Report(report) = outcome {
            return self.report(origin, (lane, failures), seqs.start, *report);
        }
        // A channel that has been closed has lost its leases already.
        let Some(state) =
            self.sessions.get(&session).filter(|it| it.channels.contains_key(&channel))
        else {
            return;
        };
        if outcome == Outcome::Ack {
            self.metering.add(state.tally, Count::Acked, seqs.end - seqs.start);
        }
        let ended = self.end_leases(origin, (lane, failures), seqs.clone(), Some(body_bytes));
        if let Some(consumer) = consumer {
            self.return_credit(origin, consumer, (seqs.end - seqs.start) as u32);
        }
        match outcome {
            _ if lane.rank == Rank::Replay => {}
            Outcome::Return => {
                ended.into_iter().for_each(|it| self.requeue(lane, it, Failure::Returned))
            }
            Outcome::Fail => {
                ended.into_iter().for_each(|it| self.requeue(lane, it, Failure::Failed))
            }
            Outcome::Reject => ended.into_iter().for_each(|it| self.reject(lane, it)),
            _ => self.ack(
                lane,
                seqs,
                body_bytes,
                &ended,
                (outcome == Outcome::AutoAck).then_some(Cause::AutoAck),
            ),
        }
    }

    /// The work is done, so even a message whose lease has run out goes, wherever it is by now.
    fn ack(
        &mut self,
        lane: LaneId,
        seqs: Range<Seq>,
        body_bytes: u64,
        ended: &[Ended],
        cause: Option<Cause>,
    ) {
        let Some(queue) = self.queues.get_mut(&lane.queue).filter(|it| !it.is_deleted) else {
            return;
        };
        let has_groups = queue.groups.is_some();
        self.metering
            .touch(lane.queue, queue)
            .add(Count::Acked, cause.map_or(seqs.end - seqs.start, |_| 0));
        if !matches!(ended, [whole] if whole.seqs == seqs) {
            self.withdraw(lane, seqs.clone());
            self.wake(lane.queue);
        }
        if has_groups {
            ended.iter().for_each(|it| self.leave_group(lane, it.seqs.clone()));
        }
        self.journal.log(Record::Remove { lane, seqs, body_bytes, cause });
    }

    fn reject(&mut self, lane: LaneId, ended: Ended) {
        for (seqs, body_bytes) in self.still_live(lane, &ended) {
            self.discard(lane, seqs, body_bytes, Reason::Rejected);
        }
        self.leave_group(lane, ended.seqs);
        // At once, so that dead letters keep the order of their rejections.
        while self.queues[&lane.queue].has_condemned && self.bury_next(lane.queue) {}
    }

    fn leave_group(&mut self, lane: LaneId, seqs: Range<Seq>) {
        if let Some(groups) = &mut self.queue_mut(lane.queue).groups {
            groups.note_gone(lane.rank, seqs);
            self.wake(lane.queue);
        }
    }

    /// The runs, with their bytes, that an earlier holder has not acked meanwhile.
    pub(super) fn still_live(
        &mut self,
        lane: LaneId,
        ended: &Ended,
    ) -> SmallVec<[(Range<Seq>, u64); 1]> {
        let live = self
            .ledger()
            .lane(lane)
            .expect("it has had messages")
            .live
            .runs_within(ended.seqs.clone());
        let live = SmallVec::from_iter(live.map(|run| {
            (run.clone(), share_of(ended.body_bytes, run.end - run.start, &ended.seqs))
        }));
        let mut from = ended.seqs.start;
        for run in live
            .iter()
            .map(|(run, _): &(Range<Seq>, u64)| run.clone())
            .chain(Some(ended.seqs.end..ended.seqs.end))
        {
            if from < run.start {
                self.leave_group(lane, from..run.start);
            }
            from = run.end;
        }
        live
    }

    /// Takes back what a channel held when it closed. With no `failure`, it is nobody's fault.
    pub(super) fn take_back(&mut self, lane: LaneId, mut leases: Leases, failure: Option<Failure>) {
        let Some(queue) = self.live_queue_mut(lane.queue) else { return };
        queue.leased_bytes -= leases.body_bytes;
        for ended in leases.end(0..Seq::MAX, None) {
            match failure {
                Some(failure) => self.requeue(lane, ended, failure),
                None => {
                    for (seqs, _) in self.still_live(lane, &ended) {
                        self.queue_mut(lane.queue)
                            .cursor(lane.rank)
                            .maybe_seen
                            .insert(seqs.clone());
                        self.make_ready(lane, seqs);
                    }
                }
            }
        }
    }

    /// Counts a failure. Messages within the delivery limit go back to their old places, in time.
    pub(super) fn requeue(&mut self, lane: LaneId, ended: Ended, failure: Failure) {
        for (seqs, body_bytes) in self.still_live(lane, &ended) {
            self.journal.log(Record::Fail { lane, seqs: seqs.clone() });
            let failures =
                self.ledger().lane(lane).expect("it has messages").failures_at(seqs.clone()).1;
            self.troubled.extend((failures > TOLERATED_FAILURES).then_some(lane.queue));
            let settings = &self.queues[&lane.queue].settings;
            let chosen = ended.terms.wait.map(|least| Wait { least, spread: 0 });
            let wait = chosen.unwrap_or_else(|| settings.retry.delay(failure, failures));
            if failures > settings.delivery_limit {
                self.leave_group(lane, seqs.clone());
                self.condemn(lane, seqs, Reason::DeliveryLimit);
            } else if wait.least > 0 {
                self.back_off(lane, seqs, body_bytes, wait, failures);
            } else if chosen.is_none() && ended.terms.not_before > self.now {
                self.hold(lane, seqs, body_bytes, ended.terms.not_before);
            } else {
                self.make_ready(lane, seqs);
            }
        }
        self.wake(lane.queue);
    }

    /// In as many parts as the jitter has milliseconds to tell apart.
    fn back_off(
        &mut self,
        lane: LaneId,
        seqs: Range<Seq>,
        body_bytes: u64,
        wait: Wait,
        failures: u32,
    ) {
        let step = (seqs.end - seqs.start).div_ceil(wait.spread + 1);
        for first in seqs.clone().step_by(step as usize) {
            let part = first..seqs.end.min(first + step);
            let body_bytes = share_of(body_bytes, part.end - part.start, &seqs);
            self.hold(lane, part, body_bytes, self.now + wait.draw(first, failures) + 1);
        }
    }
}
