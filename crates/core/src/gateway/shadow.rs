//! One session as its client sees it: what it has open, and what it has asked for since.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;

use super::messages::{ChannelState, ConsumerState, Receipt, SessionState};
use crate::{
    Call, ChannelId, Command, Delivery, Event, Outcome, Place, Publish, Rank, Reply, Settle,
};

/// Commands of one kind that are not known to be committed, each with its place among all.
type Unanswered<T> = VecDeque<(u64, T)>;

#[derive(Default)]
pub(super) struct Shadow {
    pub heard: u64,
    pub had_return: bool,
    state: SessionState,
    sent: u64,
    publishes: Unanswered<Publish>,
    /// Those of a channel that has closed since are moved to channel 0, which is never open, lest
    /// they touch a new channel of that number.
    settles: Unanswered<Settle>,
    calls: Unanswered<(ChannelId, Box<Call>)>,
    is_disconnected: bool,
}

impl Shadow {
    pub fn keep(&mut self, command: &Command) {
        self.sent += 1;
        match command {
            Command::Publish(publish) => self.publishes.push_back((self.sent, publish.clone())),
            Command::Settle(settle) => {
                let is_open = self.state.channels.contains_key(&settle.channel);
                let channel = if is_open { settle.channel } else { 0 };
                self.settles.push_back((self.sent, Settle { channel, ..settle.clone() }));
            }
            Command::Call(id, call) => self.calls.push_back((self.sent, (*id, call.clone()))),
            Command::Drained(cost) => self.state.undrained -= cost,
            Command::Disconnect => self.is_disconnected = true,
        }
    }

    /// `None` until the session has connected.
    pub fn state(&self) -> Option<SessionState> {
        (self.heard > 0).then(|| self.state.clone())
    }

    pub fn unanswered(&self) -> Vec<Command> {
        let mut all = Vec::new();
        all.extend(self.publishes.iter().cloned().map(|(at, it)| (at, Command::Publish(it))));
        all.extend(self.settles.iter().cloned().map(|(at, it)| (at, Command::Settle(it))));
        all.extend(self.calls.iter().cloned().map(|(at, (id, it))| (at, Command::Call(id, it))));
        all.sort_by_key(|(at, _)| *at);
        let last = self.is_disconnected.then_some(Command::Disconnect);
        all.into_iter().map(|(_, command)| command).chain(last).collect()
    }

    pub fn retire(&mut self, receipt: Receipt) {
        self.heard = receipt.serial;
        let mut messages = receipt.publishes;
        while let Some((_, done)) = self.publishes.pop_front_if(|(_, it)| it.run.count <= messages)
        {
            messages -= done.run.count;
        }
        if messages > 0 {
            self.publishes[0].1.run.split_to(messages);
        }
        for (_, settle) in self.settles.drain(..receipt.settles as usize) {
            self.state.settle(&settle);
        }
    }

    /// Returns an ack to send, for a delivery to a client that sends none.
    pub fn note(&mut self, event: &Event) -> Option<Settle> {
        match event {
            Event::Deliver { channel: id, consumer, delivery } => {
                let channel = self.state.channel(*id);
                let consumer = channel.consumers.get_mut(consumer).expect("it is consuming");
                let no_ack = consumer.consume.no_ack;
                if !no_ack {
                    consumer.unsettled = consumer.unsettled.saturating_add(delivery.run.count);
                    channel.unsettled = channel.unsettled.saturating_add(delivery.run.count);
                }
                let Some((_, place)) = &mut consumer.reading else {
                    return self.note_delivery(*id, delivery, no_ack);
                };
                *place = Place::at(delivery.first + u64::from(delivery.run.count));
                self.state.undrained += delivery.cost();
            }
            Event::Reply(result) => {
                let (_, (id, call)) = self.calls.pop_front().expect("every reply answers a call");
                match (*call, result) {
                    (Call::Get { no_ack, .. }, Ok(Reply::Got { delivery, .. })) => {
                        return self.note_delivery(id, delivery, no_ack);
                    }
                    (_, Ok(Reply::Ignored)) => {}
                    (call, Ok(reply)) => self.note_call(id, call, reply),
                    (_, Err(_)) => self.close_channel(id),
                }
            }
            Event::Return { .. } => self.had_return = true,
            Event::PublishRefused { channel, .. } => self.close_channel(*channel),
            Event::Cancelled { channel, consumer, .. } => {
                self.state.channel(*channel).consumers.remove(consumer);
            }
            Event::Blocked(_) => self.state.is_blocked = true,
            Event::Unblocked => self.state.is_blocked = false,
            Event::Confirm { .. } | Event::Credit(_) | Event::Closed(_) | Event::Notice(_) => {}
        }
        None
    }

    fn note_delivery(
        &mut self,
        channel: ChannelId,
        delivery: &Delivery,
        no_ack: bool,
    ) -> Option<Settle> {
        let &Delivery { lane, first, ref run, failures, .. } = delivery;
        let (seqs, body_bytes) = (first..first + u64::from(run.count), u64::from(run.body_bytes));
        self.state.undrained += delivery.cost();
        let (leased, leased_bytes) =
            self.state.channel(channel).leases.entry((lane, failures)).or_default();
        leased.insert(seqs.clone());
        *leased_bytes += body_bytes;
        let ack = Settle {
            channel,
            consumer: None,
            lane,
            failures,
            seqs,
            body_bytes,
            outcome: Outcome::AutoAck,
        };
        (no_ack && !self.is_disconnected).then_some(ack)
    }

    fn note_call(&mut self, id: ChannelId, call: Call, reply: &Reply) {
        let state = &mut self.state;
        match call {
            Call::Connect(login) => state.login = login,
            Call::Assure(assurance) => state.channel(id).assurance = assurance,
            Call::Close => state.channels.clear(),
            Call::OpenChannel => drop(state.channels.entry(id).or_default()),
            Call::CloseChannel => self.close_channel(id),
            Call::ShareLimit { prefetch } => state.channel(id).shared_prefetch = prefetch,
            Call::ConsumerLimit { prefetch, running } => {
                let channel = state.channel(id);
                (channel.shared_prefetch, channel.consumer_prefetch) = (0, prefetch);
                if running {
                    channel.consumers.values_mut().for_each(|each| each.prefetch = prefetch);
                }
            }
            Call::Consume(consume) => {
                let channel = state.channel(id);
                let (id, prefetch) = (consume.consumer, channel.consumer_prefetch);
                let reading = reply.reading();
                channel
                    .consumers
                    .insert(id, ConsumerState { consume, prefetch, unsettled: 0, reading });
            }
            Call::Cancel { consumer } => drop(state.channel(id).consumers.remove(&consumer)),
            Call::Commit(transaction) => transaction.settles.iter().for_each(|it| state.settle(it)),
            // All that the others change is in the ledger.
            _ => {}
        }
    }

    fn close_channel(&mut self, id: ChannelId) {
        self.state.channels.remove(&id);
        for (_, settle) in self.settles.iter_mut().filter(|(_, settle)| settle.channel == id) {
            settle.channel = 0;
        }
    }
}

impl SessionState {
    fn channel(&mut self, id: ChannelId) -> &mut ChannelState {
        self.channels.get_mut(&id).expect("the dispatcher speaks only of open channels")
    }

    fn settle(&mut self, settle: &Settle) {
        let Some(channel) = self.channels.get_mut(&settle.channel) else { return };
        let place = |seq| (settle.lane, settle.failures, seq);
        if let Outcome::Report(report) = &settle.outcome {
            let asked = channel.reports.entry(place(settle.seqs.start)).or_default();
            (asked.lease, asked.retry_delay) =
                (report.lease.or(asked.lease), report.retry_delay.or(asked.retry_delay));
            return;
        }
        let reported = place(settle.seqs.start)..place(settle.seqs.end);
        channel.reports.extract_if(reported, |_, _| true).for_each(drop);
        match channel.leases.entry((settle.lane, settle.failures)) {
            Entry::Occupied(mut entry) => {
                let (seqs, body_bytes) = entry.get_mut();
                seqs.remove(settle.seqs.clone());
                *body_bytes -= settle.body_bytes;
                if seqs.is_empty() {
                    entry.remove();
                }
            }
            Entry::Vacant(_) => {
                assert_eq!(settle.lane.rank, Rank::Replay, "a session settles only what it holds")
            }
        }
        let count = (settle.seqs.end - settle.seqs.start) as u32;
        let Some(consumer) = settle.consumer else { return };
        channel.unsettled = channel.unsettled.saturating_sub(count);
        if let Some(consumer) = channel.consumers.get_mut(&consumer) {
            consumer.unsettled = consumer.unsettled.saturating_sub(count);
        }
    }
}
