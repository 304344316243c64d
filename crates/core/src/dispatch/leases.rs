//! What a channel holds, for how long, and what its workers say about it.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::session::Origin;
use super::stopwatch::Stopwatch;
use crate::arguments::{Failure, Timeouts};
use crate::ledger::Record;
use crate::seqs::{share_of, uniform_start};
use crate::{ConsumerId, Event, Histogram, LaneId, Millis, Rank, Report, Run, Seq, SeqSet};

/// A lane, and how often the messages had failed. A lease that runs out counts as a failure, so the
/// next one on that message is filed apart, and a late settle cannot be taken for its holder's.
pub(super) type Attempt = (LaneId, u32);

/// Each look for leases that have run out goes through all of a channel's, so very many are looked
/// at less often than every millisecond.
pub(super) const TERMS_IN_A_MILLISECOND: usize = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Terms {
    pub ends_at: Option<Millis>,
    /// Who is cancelled then.
    pub cancels: Option<ConsumerId>,
    /// After a failure: the earliest time for the next delivery, or the wait that the worker chose.
    pub not_before: Millis,
    pub wait: Option<Millis>,
}

impl Terms {
    pub fn timed(timeouts: Timeouts, consumer: Option<ConsumerId>, now: Millis) -> Self {
        let timeout = [timeouts.visibility, timeouts.consumer].into_iter().flatten().min();
        let cancels = consumer.filter(|_| timeout.is_some() && timeout == timeouts.consumer);
        Self {
            ends_at: timeout.map(|it| now.saturating_add(it).saturating_add(1)),
            cancels,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Leases {
    pub seqs: SeqSet,
    pub body_bytes: u64,
    /// For those that have any.
    terms: RangeMap<Seq, Terms>,
    pub stopwatch: Stopwatch,
}

/// Leases that have just ended.
pub(super) struct Ended {
    pub seqs: Range<Seq>,
    pub body_bytes: u64,
    pub terms: Terms,
}

impl Leases {
    /// Since when the first has been held, unless a timeout watches over it.
    pub fn unwatched_since(&self) -> Option<Millis> {
        let is_watched =
            self.terms.get(&self.seqs.first()?).is_some_and(|terms| terms.ends_at.is_some());
        self.stopwatch.first_since().filter(|_| !is_watched)
    }

    /// Ends those that are within `seqs`, whose bodies together are `body_bytes` if that is known.
    pub fn end(&mut self, seqs: Range<Seq>, body_bytes: Option<u64>) -> SmallVec<[Ended; 1]> {
        let all = 0..if body_bytes.is_some() { seqs.end - seqs.start } else { self.seqs.len() };
        let (total, mut ended) =
            (body_bytes.unwrap_or(self.body_bytes), SmallVec::<[Ended; 1]>::new());
        while let Some(first) = self.seqs.first_from(seqs.start).filter(|first| *first < seqs.end) {
            let (alike, terms) = uniform_start(&self.terms, first..seqs.end);
            let run = self.seqs.first_run_within(alike).expect("its first is leased");
            self.seqs.remove(run.clone());
            if terms != Terms::default() {
                self.terms.remove(run.clone());
            }
            let share = share_of(total, run.end - run.start, &all).min(self.body_bytes);
            let body_bytes = if self.seqs.is_empty() { self.body_bytes } else { share };
            self.body_bytes -= body_bytes;
            let is_last = run.end == seqs.end;
            ended.push(Ended { seqs: run, body_bytes, terms });
            if is_last {
                break;
            }
        }
        ended
    }
}

impl Dispatcher {
    pub(super) fn grant(
        &mut self,
        to: Origin,
        attempt: Attempt,
        seqs: Range<Seq>,
        body_bytes: u64,
        terms: Terms,
    ) -> &mut Leases {
        self.queue_mut(attempt.0.queue).leased_bytes += body_bytes;
        if terms.ends_at.is_some() {
            self.watch_leases(to, terms.ends_at);
        }
        let leases =
            self.channel_mut(to).expect("the channel is open").leases.entry(attempt).or_default();
        leases.seqs.insert(seqs.clone());
        leases.body_bytes += body_bytes;
        if terms != Terms::default() {
            leases.terms.insert(seqs, terms);
        }
        leases
    }

    /// Empty for those that have run out, or whose queue has gone.
    pub(super) fn end_leases(
        &mut self,
        origin: Origin,
        attempt: Attempt,
        seqs: Range<Seq>,
        body_bytes: Option<u64>,
    ) -> SmallVec<[Ended; 1]> {
        let channel = self
            .sessions
            .get_mut(&origin.session)
            .and_then(|it| it.channels.get_mut(&origin.channel));
        let Some(Entry::Occupied(mut entry)) = channel.map(|it| it.leases.entry(attempt)) else {
            return SmallVec::new();
        };
        let (id, leases) = (attempt.0.queue, entry.get_mut());
        let mut ended = leases.end(seqs, body_bytes);
        match self.queues.get_mut(&id).filter(|queue| !queue.is_deleted) {
            Some(queue) => {
                for it in &ended {
                    queue.leased_bytes -= it.body_bytes;
                    let holds = &mut self.metering.touch(id, queue).holds;
                    leases.stopwatch.stop(it.seqs.clone(), |since, count| {
                        holds.observe(&Histogram::MILLIS, self.now - since, count)
                    });
                }
            }
            None => ended.clear(),
        }
        if leases.seqs.is_empty() {
            entry.remove();
        }
        ended
    }

    pub(super) fn report(&mut self, origin: Origin, attempt: Attempt, seq: Seq, report: Report) {
        let (now, leases) =
            (self.now, self.channel_mut(origin).and_then(|it| it.leases.get_mut(&attempt)));
        let Some(leases) = leases.filter(|leases| leases.seqs.contains(seq)) else { return };
        let mut terms = leases.terms.get(&seq).copied().unwrap_or_default();
        terms.ends_at = report.lease.map(|lease| now + lease + 1).or(terms.ends_at);
        terms.wait = report.retry_delay.or(terms.wait);
        if terms != Terms::default() {
            leases.terms.insert(seq..seq + 1, terms);
        }
        self.watch_leases(origin, terms.ends_at);

        let (lane, _) = attempt;
        let is_live = self.ledger().lane(lane).is_some_and(|it| it.live.contains(seq));
        // On a full disk the failure itself must still be logged, and the reason can be done without.
        if let Some(error) =
            report.error.filter(|it| is_live && self.has_room_to_move(it.len() as u64))
        {
            let error = self.append_own(lane.queue, Rank::Errors, &Run::of_notes([error])).first;
            self.journal.log(Record::Blame { lane, seq, error });
        }
    }

    fn watch_leases(&mut self, origin: Origin, due: Option<Millis>) {
        let channel = self.channel_mut(origin).expect("the channel is open");
        let Some(due) = due.filter(|due| channel.timer.is_none_or(|set| *due < set)) else {
            return;
        };
        if let Some(set) = channel.timer.replace(due) {
            self.lease_timers.remove(&(set, origin));
        }
        self.lease_timers.insert((due, origin));
    }

    /// The channel keeps the tags, and their places in its prefetch, until it settles them.
    pub(super) fn take_back_overdue(&mut self, origin: Origin) {
        let (now, is_stopping) = (self.now, self.stopping);
        let Some(channel) = self.channel_mut(origin).filter(|_| !is_stopping) else { return };
        let (mut overdue, mut next, mut looked_at) = (Vec::new(), Millis::MAX, 0);
        for (attempt, leases) in &channel.leases {
            looked_at += leases.terms.len();
            for (seqs, terms) in leases.terms.iter() {
                match terms.ends_at {
                    Some(end) if end <= now => {
                        overdue.push((*attempt, seqs.clone(), terms.cancels))
                    }
                    end => next = next.min(end.unwrap_or(next)),
                }
            }
        }
        channel.timer = None;
        let soonest = now + (looked_at / TERMS_IN_A_MILLISECOND) as Millis;
        self.watch_leases(origin, (next < Millis::MAX).then_some(next.max(soonest)));
        for (attempt, seqs, cancels) in overdue {
            for ended in self.end_leases(origin, attempt, seqs, None) {
                self.requeue(attempt.0, ended, Failure::Returned);
            }
            let key = cancels.map(|consumer| ConsumerKey { session: origin.session, consumer });
            if let Some(key @ ConsumerKey { consumer, .. }) =
                key.filter(|key| self.consumers.contains_key(key))
            {
                self.remove_consumer(key);
                let cancelled =
                    Event::Cancelled { channel: origin.channel, consumer, timed_out: true };
                self.send_in_order(origin.session, 0, cancelled);
            }
        }
    }
}
