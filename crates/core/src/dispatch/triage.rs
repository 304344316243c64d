//! An operator's changes to a queue's messages: redrive, drop and pause.

use std::collections::BTreeMap;
use std::ops::Range;

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::guard::may_redrive_to;
use super::pump::EFFORT_OF_A_MOVE;
use super::session::Origin;
use super::store::Arrival;
use super::throttle::{Bucket, Need};
use crate::access::Access;
use crate::arguments::Resource;
use crate::ledger::{Cause, Reason, Record};
use crate::routing::{Route, is_owned};
use crate::{
    Actor, Choice, LaneId, Message, MessageId, Name, Obituary, QueueId, Rank, Reply, Run, Seq,
    SeqSet, SessionId, State, Triage,
};

const MESSAGES_IN_A_STEP: u64 = 16;

/// By lane, in the order of serving.
pub(super) type Chosen = Vec<(Rank, SeqSet)>;

fn under_way() -> Refusal {
    ReplyCode::PreconditionFailed.because("another redrive from this queue is under way")
}

impl Dispatcher {
    /// Exclusive or not.
    pub(super) fn find_any_queue(
        &self,
        session: SessionId,
        name: &str,
    ) -> Result<QueueId, Refusal> {
        let vhost = &self.sessions[&session].vhost;
        // One that has yet to be resumed has no vhost.
        let found = self.routers.get(vhost).and_then(|router| router.queues.get(name));
        found.copied().ok_or_else(|| Resource::queue(vhost, name).not_found())
    }

    /// `None` if the queue will reply later.
    pub(super) fn triage(
        &mut self,
        origin: Origin,
        name: &str,
        triage: Triage,
    ) -> Result<Option<Reply>, Refusal> {
        let id = self.find_any_queue(origin.session, name)?;
        self.pump(id);
        if matches!(triage, Triage::Redrive { .. } | Triage::Move { .. } | Triage::Drop { .. }) {
            self.check_not_stream(id)?;
        }
        let by = self.sessions[&origin.session].actor.clone();
        let messages = match triage {
            Triage::Browse { state, choice, after, limit } => {
                let only = (!matches!(choice, Choice::All))
                    .then(|| self.choose(id, state, choice))
                    .transpose()?;
                self.browse(id, origin, (state, only), after, limit);
                return Ok(None);
            }
            Triage::Redrive { state: State::Delayed, .. } => {
                return Err(ReplyCode::PreconditionFailed
                    .because("only parked or ready messages can be redriven"));
            }
            Triage::Redrive { state, choice, rate } => {
                let rate = rate.or(self.join_redrive(id, &by)?);
                self.start_redrive(id, self.choose(id, state, choice)?, rate, None, by)
            }
            Triage::Move { .. } if self.queues[&id].has_redrive => return Err(under_way()),
            Triage::Move { to, rate } => {
                self.start_redrive(id, self.all_in(id, State::Ready), rate, to, by)
            }
            Triage::StopRedrive => self.stop_redrive(id),
            Triage::Group { name, to } => self.move_group(id, &name, to).map(|()| 0)?,
            Triage::Drop { state, choice: Choice::All } if state != State::Parked => {
                self.purge(id, &[state])
            }
            Triage::Drop { state, choice } => self.drop_chosen(id, self.choose(id, state, choice)?),
            Triage::Pause(is_paused) => {
                self.queue_mut(id).is_paused = is_paused;
                self.journal.log(Record::Pause { id, is_paused });
                0
            }
        };
        self.mark_topology(self.queues[&id].settings.durable);
        self.pump(id);
        Ok(Some(Reply::Counts { messages, consumers: 0 }))
    }

    fn choose(&self, id: QueueId, state: State, choice: Choice) -> Result<Chosen, Refusal> {
        Ok(match choice {
            Choice::All => self.all_in(id, state),
            Choice::Ids(ids) => {
                let mut named = BTreeMap::<Rank, SeqSet>::new();
                for MessageId { lane, seq } in ids.into_iter().filter(|it| it.lane.queue == id) {
                    named.entry(lane.rank).or_default().insert(seq..seq + 1);
                }
                self.among(id, state, &named)
            }
            Choice::Group(group) => {
                let gone = || {
                    ReplyCode::NotFound
                        .because("that group of dead letters is gone: look at them again")
                };
                self.among(id, state, self.members_of(id, &group).ok_or_else(gone)?)
            }
            Choice::First(mut count, choice) => {
                let mut chosen = self.choose(id, state, *choice)?;
                chosen.retain_mut(|(_, seqs)| {
                    seqs.keep_first(count);
                    count -= seqs.len();
                    !seqs.is_empty()
                });
                chosen
            }
        })
    }

    fn all_in(&self, id: QueueId, state: State) -> Chosen {
        self.unclaimed(id, self.in_state(id, state).map(|(rank, all)| (rank, all.clone())))
    }

    /// Those of these that are in this state.
    pub(super) fn among(&self, id: QueueId, state: State, seqs: &BTreeMap<Rank, SeqSet>) -> Chosen {
        self.unclaimed(
            id,
            self.in_state(id, state)
                .filter_map(|(rank, all)| Some((rank, all.intersection(seqs.get(&rank)?)))),
        )
    }

    fn unclaimed(&self, queue: QueueId, lanes: impl Iterator<Item = (Rank, SeqSet)>) -> Chosen {
        let free = lanes.filter_map(|(rank, seqs)| {
            Some((rank, self.ledger().lane(LaneId { queue, rank })?.unclaimed(seqs)))
        });
        free.filter(|(_, seqs)| !seqs.is_empty()).collect()
    }

    /// Drops all that is ready, or delayed, or both, without reading it. Returns how many.
    pub(super) fn purge(&mut self, id: QueueId, states: &[State]) -> u64 {
        let chosen = Vec::from_iter(states.iter().flat_map(|state| self.all_in(id, *state)));
        let count = chosen.iter().map(|(_, seqs)| seqs.len()).sum();
        if count == 0 {
            return 0;
        }
        let [ready, held] = [
            (State::Ready, self.ready_bytes(id)),
            (State::Delayed, self.ledger().queues[&id].held_bytes()),
        ]
        .map(|(state, bytes)| if states.contains(&state) { 0 } else { bytes });
        let queue = self.queue_mut(id);
        if states.contains(&State::Ready) {
            queue.ready = 0;
            queue.cursors.iter_mut().for_each(|cursor| cursor.ready = SeqSet::default());
        }
        let (body_bytes_left, durable) =
            (queue.leased_bytes + ready + held, queue.settings.durable);
        self.log_topology(Record::Purge { id, chosen, body_bytes_left }, durable);
        self.regroup(id);
        self.wake(id);
        count
    }

    fn drop_chosen(&mut self, id: QueueId, chosen: Chosen) -> u64 {
        for (rank, seqs) in &chosen {
            let lane = LaneId { queue: id, rank: *rank };
            for seqs in seqs.runs() {
                if *rank == Rank::Parked {
                    self.journal.log(Record::Remove {
                        lane,
                        seqs,
                        body_bytes: 0,
                        cause: Some(Cause::Purged),
                    });
                } else {
                    // Their size has to be read.
                    self.withdraw(lane, seqs.clone());
                    self.condemn(lane, seqs, Reason::Dropped);
                }
            }
        }
        chosen.iter().map(|(_, seqs)| seqs.len()).sum()
    }

    /// Returns the rate of the redrive under way, if there is one.
    fn join_redrive(&mut self, id: QueueId, by: &Actor) -> Result<Option<u32>, Refusal> {
        if !self.queues[&id].has_redrive {
            return Ok(None);
        }
        let rights = self.rights(by, &self.ledger().queues[&id].vhost.clone());
        let stored = &self.ledger().queues[&id];
        // Each move needs the rights of all who take part, so a weaker user would stop the others.
        let may_join = stored.redrivers.contains(by) || rights.allows(Access::Write, "");
        (may_join && stored.redrive_to.is_none())
            .then_some(stored.redrive_rate)
            .ok_or_else(under_way)
    }

    pub(super) fn stop_redrive(&mut self, id: QueueId) -> u64 {
        let lanes = self.ledger().queues[&id].lanes.iter();
        let left = Vec::from_iter(
            lanes.flat_map(|lane| lane.redriving.runs().map(|seqs| (lane.rank, seqs))),
        );
        // Its groups are quicker to read again than to be told of each message.
        self.queue_mut(id).groups = None;
        left.iter().for_each(|(rank, seqs)| {
            self.leave_in_place(LaneId { queue: id, rank: *rank }, seqs.clone())
        });
        self.regroup(id);
        left.iter().map(|(_, seqs)| seqs.end - seqs.start).sum()
    }

    /// The choice is logged, so the redrive goes on after a restart.
    fn start_redrive(
        &mut self,
        id: QueueId,
        chosen: Chosen,
        rate: Option<u32>,
        to: Option<Name>,
        by: Actor,
    ) -> u64 {
        let (count, queue) = (chosen.iter().map(|(_, seqs)| seqs.len()).sum(), self.queue_mut(id));
        for (rank, seqs) in chosen.iter().filter(|(rank, _)| rank.is_delivered()) {
            queue.cursor(*rank).ready.subtract(seqs);
            queue.ready -= seqs.len();
        }
        queue.redrive_size = count + if queue.has_redrive { queue.redrive_size } else { 0 };
        queue.has_redrive = true;
        queue.throttle.iter_mut().for_each(|throttle| throttle.redrives = None);
        self.journal.log(Record::Redrive { id, chosen, rate, to, by });
        count
    }

    /// Moves a few. For each, the copy and the removal share a batch.
    pub(super) fn redrive_next(&mut self, id: QueueId) -> bool {
        let (now, queue) = (self.now, self.queues.get_mut(&id).expect("the queue exists"));
        if !queue.has_redrive {
            return false;
        }
        let stored = &self.journal.ledger.queues[&id];
        let next = stored.lanes.iter().find_map(|lane| Some((lane.rank, lane.redriving.first()?)));
        let Some((rank, first)) = next else {
            queue.has_redrive = false;
            return true;
        };
        let bucket = stored.redrive_rate.map(|rate| {
            queue
                .throttle
                .get_or_insert_default()
                .redrives
                .get_or_insert_with(|| Bucket::empty(rate.into(), now))
        });
        let (tokens, next_token) =
            bucket.map_or((u64::MAX, now), |it| (it.available(now), it.next_token(now)));
        if tokens == 0 {
            queue.retry_by(next_token);
            return false;
        }
        let lane = LaneId { queue: id, rank };
        let Some(mut block) = self.fetch(lane, first) else { return false };
        block.keep_at_most(tokens.min(MESSAGES_IN_A_STEP));
        block.keep_within(&self.ledger().lane(lane).expect("it was read").redriving);
        let run = block.run();
        if !self.claim_room_to_move(id, run.data.len()) {
            return false;
        }
        self.effort += EFFORT_OF_A_MOVE * run.count;
        let bucket = self.queue_mut(id).throttle.as_mut().and_then(|it| it.redrives.as_mut());
        bucket.into_iter().for_each(|bucket| bucket.take(run.count, now));
        for (seq, message) in block.seqs.zip(run.messages()) {
            if self.send_back(id, &message).is_some() {
                let body_bytes = message.body.len() as u64;
                self.journal.log(Record::Remove {
                    lane,
                    seqs: seq..seq + 1,
                    body_bytes,
                    cause: None,
                });
            } else {
                self.leave_in_place(lane, seq..seq + 1);
            }
        }
        self.journal.promise_if(self.queues[&id].settings.durable);
        true
    }

    /// `None` if the message names no queue that it died in, or that queue is gone, full or forbidden.
    fn send_back(&mut self, from: QueueId, message: &Message) -> Option<()> {
        let (stored, obituary) = (&self.ledger().queues[&from], Obituary::of(message));
        let name = stored.redrive_to.clone().or_else(|| Some(obituary.as_ref()?.queue.into()))?;
        let target = *self.routers[&stored.vhost].queues.get(&name)?;
        let need = Need { messages: 1, body_bytes: message.body.len() as u64 };
        // Anyone can write an `x-death`, which is no reason to have an exchange route for them.
        if (is_owned(&name) && target != from) || !self.has_length_for(target, need) {
            return None;
        }
        let (vhost, redrivers) = (stored.vhost.clone(), stored.redrivers.clone());
        redrivers
            .iter()
            .all(|actor| may_redrive_to(&self.rights(actor, &vhost), &name))
            .then_some(())?;
        let arrival =
            Arrival { priority: message.decode_properties().priority, ttl: None, time: self.now };
        self.enqueue(
            &Route::to(target),
            &obituary.map_or_else(|| Run::of_one(message), |it| it.revive(message)),
            arrival,
        );
        Some(())
    }

    fn leave_in_place(&mut self, lane: LaneId, seqs: Range<Seq>) {
        self.journal.log(Record::Stay { lane, seqs: seqs.clone() });
        self.queue_mut(lane.queue).ready_batch = self.journal.open();
        if lane.rank.is_delivered() {
            self.make_ready(lane, seqs);
        }
    }
}
