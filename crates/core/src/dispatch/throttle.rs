//! A queue's backpressure: its rates, its length when that blocks, and shedding by age.

use std::collections::VecDeque;
use std::mem;

use super::Dispatcher;
use crate::arguments::{Overflow, Settings};
use crate::{Alarm, LaneId, Millis, QueueId, Run, SessionId};

/// Fills at a rate, up to one second's worth.
pub(super) struct Bucket {
    per_ms: f64,
    most: f64,
    tokens: f64,
    filled_at: Millis,
}

impl Bucket {
    pub fn full(per_second: f64, now: Millis) -> Self {
        let most = per_second.max(1.0);
        Self { per_ms: per_second / 1000.0, most, tokens: most, filled_at: now }
    }

    /// With one token, so that there is no burst at the start.
    pub fn empty(per_second: f64, now: Millis) -> Self {
        Self { tokens: 1.0, ..Self::full(per_second, now) }
    }

    fn level(&self, now: Millis) -> f64 {
        (self.tokens + (now - self.filled_at) as f64 * self.per_ms).min(self.most)
    }

    pub fn available(&self, now: Millis) -> u64 {
        self.level(now) as u64
    }

    /// It may be overdrawn.
    pub fn take(&mut self, count: u32, now: Millis) {
        (self.tokens, self.filled_at) = (self.level(now) - f64::from(count), now);
    }

    pub fn next_token(&self, now: Millis) -> Millis {
        now + (((1.0 - self.level(now)) / self.per_ms).ceil() as Millis).max(1)
    }
}

/// How much room a publish needs before it can go on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Need {
    pub messages: u64,
    pub body_bytes: u64,
}

/// Why a session's publishes wait at a queue.
#[derive(Debug, Clone, Copy)]
pub(super) struct Gate {
    pub queue: QueueId,
    pub need: Need,
    /// `None` if it is only for a moment.
    pub alarm: Option<Alarm>,
}

#[derive(Clone, Copy)]
pub(super) enum Sender {
    Client,
    /// A delayed one. It does not stand in line, so it may overdraw a rate by one message.
    Exchange,
}

#[derive(Default)]
pub(super) struct Throttle {
    publishes: Option<Bucket>,
    pub deliveries: Option<Bucket>,
    pub redrives: Option<Bucket>,
    /// The sessions at its gate, the longest waiting first.
    pub waiters: VecDeque<(SessionId, Need)>,
    /// Whether some began to wait before there was a reason to give them.
    pub has_untold: bool,
    is_shedding: bool,
}

impl Throttle {
    /// `None` for a queue that never holds anything up.
    pub fn of(settings: &Settings, now: Millis) -> Option<Box<Self>> {
        let [publishes, deliveries] = [settings.publish_rate, settings.delivery_rate]
            .map(|rate| rate.map(|rate| Bucket::full(rate, now)));
        let is_needed = publishes.is_some()
            || deliveries.is_some()
            || settings.overflow == Overflow::Block
            || settings.shed_after.is_some()
            || settings.deduplication.is_some();
        is_needed.then(|| Self { publishes, deliveries, ..Self::default() }.into())
    }

    /// Keeps its waiters, and each bucket whose rate stays as it is.
    pub fn changed(
        old: Option<Box<Self>>,
        before: &Settings,
        after: &Settings,
        now: Millis,
    ) -> Option<Box<Self>> {
        let Some(mut kept) = old else { return Self::of(after, now) };
        let new = Self::of(after, now).unwrap_or_default();
        if before.publish_rate != after.publish_rate {
            kept.publishes = new.publishes;
        }
        if before.delivery_rate != after.delivery_rate {
            kept.deliveries = new.deliveries;
        }
        Some(kept)
    }
}

impl Dispatcher {
    /// Whether the queue has room, or makes its own by dropping from the head.
    pub(super) fn has_length_for(&self, id: QueueId, need: Need) -> bool {
        let queue = &self.queues[&id];
        queue.settings.overflow == Overflow::DropHead
            || need.messages == 0
            || (queue.ready + need.messages <= queue.settings.max_length
                && self.ready_bytes(id) + need.body_bytes <= queue.settings.max_bytes)
    }

    /// Whether a publish that has got past the gate is stored, and not nacked.
    pub(super) fn accepts(&mut self, id: QueueId, count: u32, need: Need) -> bool {
        let queue = &self.queues[&id];
        let rejects = queue.settings.rejects_overflow();
        if rejects && !self.has_length_for(id, need) {
            return false;
        }
        let Some(throttle) = &queue.throttle else { return true };
        let is_over_rate =
            throttle.publishes.as_ref().is_some_and(|it| it.available(self.now) < count.into());
        !(rejects && is_over_rate || self.is_shedding(id))
    }

    pub(super) fn count_published(&mut self, id: QueueId, count: u32) {
        let (now, throttle) = (self.now, self.queue_mut(id).throttle.as_mut());
        throttle
            .and_then(|it| it.publishes.as_mut())
            .into_iter()
            .for_each(|it| it.take(count, now));
    }

    /// While the oldest message is being read, the last answer stands.
    fn is_shedding(&mut self, id: QueueId) -> bool {
        let Some(most) = self.queues[&id].settings.shed_after else { return false };
        let (mut is_old, mut is_known) = (false, true);
        for at in 0..self.queues[&id].cursors.len() {
            let cursor = &self.queues[&id].cursors[at];
            if cursor.ready.is_empty() {
                continue;
            }
            let time = self.head_time(LaneId { queue: id, rank: cursor.rank });
            is_known &= time.is_some();
            is_old |= time.is_some_and(|time| self.now.saturating_sub(time) > most);
        }
        let throttle = self.queue_mut(id).throttle.as_mut().expect("a queue that sheds has one");
        throttle.is_shedding = is_old || (!is_known && throttle.is_shedding);
        throttle.is_shedding
    }

    /// How many of the run's messages may pass the queue's gate now. With none, why not.
    pub(super) fn allowance(
        &mut self,
        id: QueueId,
        run: &Run,
        is_delayed: bool,
        sender: Sender,
    ) -> Result<u32, Gate> {
        let queue = &self.queues[&id];
        let Some(throttle) = &queue.throttle else { return Ok(run.count) };
        let first = Need { messages: 1, body_bytes: run.first().body.len() as u64 };
        let need = if is_delayed { Need::default() } else { first };
        let has_credit = || throttle.publishes.as_ref().is_some_and(|it| it.level(self.now) >= 0.0);
        match (sender, self.check_room(id, need)) {
            (Sender::Client, _) => self.check_gate(id, need)?,
            (Sender::Exchange, Err(Gate { alarm: Some(Alarm::Rate), .. })) if has_credit() => {}
            (Sender::Exchange, room) => room?,
        }
        let mut count = u64::from(run.count);
        if let Some(bucket) =
            throttle.publishes.as_ref().filter(|_| !queue.settings.rejects_overflow())
        {
            count = count.min(bucket.available(self.now));
        }
        if queue.settings.overflow == Overflow::Block && !is_delayed {
            let mut room = queue.settings.max_bytes.saturating_sub(self.ready_bytes(id));
            let fitting = run
                .messages()
                .map_while(|it| room.checked_sub(it.body.len() as u64).map(|left| room = left));
            count = count
                .min(fitting.count() as u64)
                .min(queue.settings.max_length.saturating_sub(queue.ready));
        }
        Ok(count.max(1) as u32)
    }

    /// Those that wait already go first.
    pub(super) fn check_gate(&self, id: QueueId, need: Need) -> Result<(), Gate> {
        let Some(throttle) = &self.queues[&id].throttle else { return Ok(()) };
        self.check_room(id, need)?;
        match throttle.waiters.front().filter(|_| self.intake.turn_at != Some(id)) {
            Some((_, first)) => {
                let alarm = self.check_room(id, *first).err().and_then(|gate| gate.alarm);
                Err(Gate { queue: id, need, alarm })
            }
            None => Ok(()),
        }
    }

    fn check_room(&self, id: QueueId, need: Need) -> Result<(), Gate> {
        let (queue, closed) = (&self.queues[&id], |alarm| Err(Gate { queue: id, need, alarm }));
        let (settings, bucket) =
            (&queue.settings, queue.throttle.as_ref().and_then(|it| it.publishes.as_ref()));
        // An empty queue takes what would never fit.
        let is_empty = queue.ready == 0 && settings.max_length > 0;
        if queue.keys.as_ref().is_some_and(|keys| keys.is_loading()) {
            closed(None)
        } else if settings.overflow == Overflow::Block
            && !is_empty
            && !self.has_length_for(id, need)
        {
            closed(Some(Alarm::QueueFull))
        } else if !settings.rejects_overflow()
            && bucket.is_some_and(|it| it.available(self.now) == 0)
        {
            closed(Some(Alarm::Rate))
        } else {
            Ok(())
        }
    }

    /// At the end of a queue's turn, which is when room has been made.
    pub(super) fn open_gate_if_room(&mut self, id: QueueId) {
        let Some(throttle) = &self.queues[&id].throttle else { return };
        let next_token = throttle.publishes.as_ref().map(|bucket| bucket.next_token(self.now));
        match throttle.waiters.front().map(|(_, need)| self.check_room(id, *need)) {
            Some(Ok(())) => self.intake.open_gates.push(id),
            Some(Err(Gate { alarm: Some(_), .. })) if throttle.has_untold => {
                self.intake.open_gates.push(id)
            }
            Some(Err(Gate { alarm: Some(Alarm::Rate), .. })) => {
                next_token.into_iter().for_each(|time| self.queue_mut(id).retry_by(time))
            }
            // So that the oldest message is at hand when the next publish comes.
            _ => _ = self.is_shedding(id),
        }
    }

    /// Gives each waiter one turn, as far as the room goes.
    pub(super) fn let_waiters_in(&mut self) {
        for id in mem::take(&mut self.intake.open_gates) {
            let throttle = |this: &Self| {
                this.queues
                    .get(&id)
                    .and_then(|it| it.throttle.as_ref())
                    .map(|it| (it.waiters.len(), it.waiters.front().copied()))
            };
            for _ in 0..throttle(self).map_or(0, |(count, _)| count) {
                let Some((_, Some((session, need)))) = throttle(self) else { break };
                if let Err(gate) = self.check_room(id, need) {
                    gate.alarm.into_iter().for_each(|alarm| self.tell_waiters(id, alarm));
                    break;
                }
                self.queue_mut(id).throttle.as_mut().expect("just seen").waiters.pop_front();
                self.intake.turn_at = Some(id);
                self.resume(session);
                self.intake.turn_at = None;
            }
            self.wake(id);
        }
    }

    fn tell_waiters(&mut self, id: QueueId, alarm: Alarm) {
        let throttle = self.queue_mut(id).throttle.as_mut().expect("it has a gate");
        if mem::take(&mut throttle.has_untold) {
            for (session, _) in throttle.waiters.clone() {
                if self.sessions.get(&session).is_some_and(|it| !it.held.is_empty()) {
                    self.block(session, alarm);
                }
            }
        }
    }

    /// For a session that has gone, so that what it needed holds up nobody else.
    pub(super) fn leave_gate(&mut self, session: SessionId) {
        let Some(id) = self.sessions.get(&session).and_then(|it| it.last_gate) else { return };
        if let Some(throttle) = self.queues.get_mut(&id).and_then(|it| it.throttle.as_mut()) {
            throttle.waiters.retain(|(waiter, _)| *waiter != session);
            self.wake(id);
        }
    }
}
