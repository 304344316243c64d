//! Consumers: who they are, how much they may take, and whose turn it is.

use std::cmp::Reverse;
use std::mem;

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::session::Origin;
use super::streams::Reader;
use crate::arguments::{Arguments, Resource, Subscription, Timeouts};
use crate::{ChannelId, Consume, ConsumerId, Event, QueueId, Reply, SessionId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ConsumerKey {
    pub session: SessionId,
    pub consumer: ConsumerId,
}

pub(super) struct Consumer {
    pub channel: ChannelId,
    pub no_ack: bool,
    pub timeouts: Timeouts,
    pub queue: QueueId,
    priority: i64,
    pub limit: Option<u32>,
    pub unsettled: u32,
    /// When it was last served, or came.
    turn: u64,
    pub declared: Box<Consume>,
    pub reader: Option<Box<Reader>>,
}

impl Consumer {
    fn place(&self, key: ConsumerKey) -> (Reverse<i64>, u64, ConsumerKey) {
        (Reverse(self.priority), self.turn, key)
    }
}

fn limit(prefetch: u16) -> Option<u32> {
    (prefetch > 0).then_some(prefetch.into())
}

impl Dispatcher {
    pub(super) fn consume(&mut self, origin: Origin, consume: Consume) -> Result<Reply, Refusal> {
        self.check_not_owned(origin.session, &consume.queue)?;
        let mut id = self.use_queue(origin.session, &consume.queue)?;
        let vhost = self.sessions[&origin.session].vhost.clone();
        let resource = Resource::queue(&vhost, &consume.queue);
        let arguments = Arguments { table: consume.arguments.as_table(), of: resource };
        let (priority, timeouts) = (arguments.integer("x-priority")?, Timeouts::parse(&arguments)?);
        let mut reader = None;
        if self.queues[&id].settings.is_stream {
            let Subscription { offset, filter, group, retrying } = Subscription::parse(&arguments)?;
            match group {
                Some(group) => id = self.join_group(id, &group, offset, filter, retrying)?,
                None => {
                    reader = Some(Box::new(Reader { place: self.place_of(id, offset), filter }))
                }
            }
        }
        let place = reader.as_ref().map(|reader| reader.place);
        let queue = self.queues.get_mut(&id).expect("just found");
        let is_shared = !queue.consumers.is_empty() || queue.settings.single_active_consumer;
        if queue.has_exclusive_consumer || (consume.exclusive && is_shared) {
            return Err(ReplyCode::AccessRefused.because(format!("{resource} in exclusive use")));
        }
        let key = ConsumerKey { session: origin.session, consumer: consume.consumer };
        queue.has_exclusive_consumer = consume.exclusive;
        queue.consumers.push(key);
        self.turn += 1;
        let turn = self.turn;
        let channel = self.channel_mut(origin).expect("the channel is open");
        channel.consumers.insert(consume.consumer);
        let consumer = Consumer {
            channel: origin.channel,
            no_ack: consume.no_ack,
            timeouts,
            queue: id,
            priority: priority.filter(|_| place.is_none()).unwrap_or(0),
            limit: channel.consumer_limit,
            unsettled: 0,
            turn,
            declared: consume.into(),
            reader,
        };
        self.consumers.insert(key, consumer);
        if place.is_none() {
            self.log_reader(id, origin.session, true);
        }
        self.elect_active(id);
        self.enlist(key);
        self.wake(id);
        Ok(place.map_or(Reply::Done, |place| Reply::Reading(id, place)))
    }

    pub(super) fn consumer_mut(&mut self, key: ConsumerKey) -> &mut Consumer {
        self.consumers.get_mut(&key).expect("the consumer exists")
    }

    /// For those whose queue has been removed.
    pub(super) fn cancel_orphans(&mut self, keys: Vec<ConsumerKey>) {
        for key in keys {
            let channel = self.forget_consumer(key).expect("the queue listed it").channel;
            self.send_in_order(
                key.session,
                0,
                Event::Cancelled { channel, consumer: key.consumer, timed_out: false },
            );
        }
    }

    /// With the members of a stream's groups.
    pub(super) fn consumers_of(&self, id: QueueId) -> impl Iterator<Item = &ConsumerKey> {
        let groups = self.queues[&id].settings.is_stream.then(|| self.groups_of(id));
        [id].into_iter()
            .chain(groups.into_iter().flatten())
            .flat_map(|id| &self.queues[&id].consumers)
    }

    pub(super) fn count_consumers(&self, id: QueueId) -> u32 {
        let queue = &self.queues[&id];
        (if queue.settings.is_stream {
            self.consumers_of(id).count()
        } else {
            queue.consumers.len()
        }) as u32
    }

    /// What it holds stays leased to its channel.
    pub(super) fn remove_consumer(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.forget_consumer(key) else { return };
        let (id, now) = (consumer.queue, self.now);
        let queue = self.queue_mut(id);
        queue.rotation.remove(&consumer.place(key));
        queue.consumers.retain(|other| *other != key);
        queue.has_exclusive_consumer = false;
        queue.active.take_if(|active| *active == key);
        queue.last_used = now;
        let was_last = queue.consumers.is_empty() && queue.absent_readers == 0;
        if was_last && self.ledger().queues[&id].spec.auto_delete && !self.stopping {
            return self.remove_queue(id);
        }
        if was_last {
            self.release_marks(id);
        }
        self.elect_active(id);
        self.wake(id);
    }

    /// Removes it from everywhere but its queue.
    pub(super) fn forget_consumer(&mut self, key: ConsumerKey) -> Option<Consumer> {
        let consumer = self.consumers.remove(&key)?;
        let session = self.sessions.get_mut(&key.session).expect("a consumer has a session");
        session.stalled.remove(&(consumer.turn, key));
        if let Some(channel) = session.channels.get_mut(&consumer.channel) {
            channel.consumers.remove(&key.consumer);
        }
        Some(consumer)
    }

    pub(super) fn limit_channel(&mut self, origin: Origin, prefetch: u16) {
        self.channel_mut(origin).expect("the channel is open").shared_limit = limit(prefetch);
        self.revive_stalled(origin.session);
    }

    pub(super) fn limit_consumers(&mut self, origin: Origin, prefetch: u16, running: bool) {
        // As in RabbitMQ, this also lifts a limit that the channel's consumers share.
        self.limit_channel(origin, 0);
        let channel = self.channel_mut(origin).expect("the channel is open");
        channel.consumer_limit = limit(prefetch);
        if running {
            for consumer in channel.consumers.clone() {
                let key = ConsumerKey { session: origin.session, consumer };
                self.consumers.get_mut(&key).expect("the channel lists it").limit = limit(prefetch);
                self.enlist(key);
            }
        }
    }

    /// The consumer whose turn it is, and how many messages it may take. Those found to have no
    /// credit leave the rotation until they get some.
    pub(super) fn next_consumer(&mut self, id: QueueId) -> Option<(ConsumerKey, u32)> {
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        loop {
            let &(_, turn, key) = queue.rotation.first()?;
            let consumer = &self.consumers[&key];
            let session = self.sessions.get_mut(&key.session).expect("a consumer has a session");
            let channel = &session.channels[&consumer.channel];
            // One that does not ack uses up no credit but, as in RabbitMQ, waits while there is none.
            let credit = |limit: Option<u32>, unsettled: u32| match limit
                .map(|limit| limit.saturating_sub(unsettled))
            {
                Some(credit) if credit == 0 || !consumer.no_ack => credit,
                _ => u32::MAX,
            };
            let own = credit(consumer.limit, consumer.unsettled);
            let shared = if session.window > 0 {
                credit(channel.shared_limit, channel.unsettled)
            } else {
                0
            };
            if own.min(shared) > 0 {
                return Some((key, own.min(shared)));
            }
            queue.rotation.pop_first();
            if own > 0 {
                session.stalled.insert((turn, key));
            }
        }
    }

    /// Sends a consumer that was given `count` messages to the back of the rotation.
    pub(super) fn end_turn(&mut self, key: ConsumerKey, count: u32) {
        let consumer = self.consumers.get_mut(&key).expect("it was just served");
        let rotation =
            &mut self.queues.get_mut(&consumer.queue).expect("a consumer has a queue").rotation;
        rotation.remove(&consumer.place(key));
        self.turn += 1;
        consumer.turn = self.turn;
        let count = if consumer.no_ack { 0 } else { count };
        consumer.unsettled = consumer.unsettled.saturating_add(count);
        if consumer.limit.is_none_or(|limit| consumer.unsettled < limit) {
            rotation.insert(consumer.place(key));
        }
        let origin = Origin { session: key.session, channel: consumer.channel };
        let channel = self.channel_mut(origin).expect("a consumer has a channel");
        channel.unsettled = channel.unsettled.saturating_add(count);
    }

    /// Gives back the credit of `count` settled deliveries. The consumer may have been cancelled.
    pub(super) fn return_credit(&mut self, origin: Origin, consumer: ConsumerId, count: u32) {
        let channel = self.channel_mut(origin).expect("the channel is open");
        channel.unsettled = channel.unsettled.saturating_sub(count);
        if channel.shared_limit.is_some() {
            self.revive_stalled(origin.session);
        }
        let key = ConsumerKey { session: origin.session, consumer };
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.unsettled = consumer.unsettled.saturating_sub(count);
        let id = consumer.queue;
        if self.queues[&id].successor.is_some() {
            self.elect_active(id);
        }
        self.enlist(key);
    }

    /// The longest waiting go first, so that one deep queue cannot take all of a shared credit.
    pub(super) fn revive_stalled(&mut self, id: SessionId) {
        let session = self.sessions.get_mut(&id).expect("the session exists");
        for (_, key) in mem::take(&mut session.stalled) {
            self.enlist(key);
        }
    }

    /// Puts a consumer that may have credit in its queue's rotation.
    fn enlist(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get(&key) else { return };
        let id = consumer.queue;
        let queue = self.queues.get_mut(&id).expect("a consumer has a queue");
        if !queue.settings.single_active_consumer
            || (queue.active == Some(key) && queue.successor.is_none())
        {
            queue.rotation.insert(consumer.place(key));
            if queue.ready > 0 {
                self.wake(id);
            }
        }
    }

    /// After a failover, the single active consumer is whichever holds messages.
    pub(super) fn reinstate_active(&mut self, id: QueueId) {
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        queue.consumers.sort_by_key(|key| self.consumers[key].unsettled == 0);
        if queue.settings.single_active_consumer {
            queue.active = queue.consumers.first().copied();
            self.elect_active(id);
        }
    }

    /// For a queue that has come to have a single active consumer, or ceased to.
    pub(super) fn restart_rotation(&mut self, id: QueueId) {
        let queue = self.queue_mut(id);
        (queue.active, queue.successor) = (None, None);
        queue.consumers.clone().into_iter().for_each(|key| self.enlist(key));
        self.reinstate_active(id);
    }

    /// The single active consumer is the earliest of the highest priority. It takes over from
    /// another only once that one has settled all that it holds, so that order is kept.
    fn elect_active(&mut self, id: QueueId) {
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        if !queue.settings.single_active_consumer {
            return;
        }
        let best =
            queue.consumers.iter().copied().min_by_key(|key| Reverse(self.consumers[key].priority));
        let is_busy = queue.active.is_some_and(|active| self.consumers[&active].unsettled > 0);
        queue.rotation.clear();
        queue.successor = best.filter(|_| is_busy && best != queue.active);
        if let (Some(best), None) = (best, queue.successor) {
            queue.active = Some(best);
            self.enlist(best);
        }
    }
}
