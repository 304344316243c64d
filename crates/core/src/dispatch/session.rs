//! Sessions and their channels, from the first command to the last.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::advice::Habits;
use super::consume::ConsumerKey;
use super::leases::{Attempt, Leases};
use super::metering::TallyId;
use super::outbox::Gates;
use super::throttle::Gate;
use crate::access::Rights;
use crate::arguments::Failure;
use crate::{
    Actor, Alarm, Assurance, BatchNo, Call, ChannelId, Client, Command, ConsumerId, Count, Event,
    IdMap, Login, Millis, Name, Publish, QueueId, Reply, SessionId,
};

/// How much [`crate::Delivery::cost`] may be on its way to one client. This is all that a
/// consumer which stops reading can tie up.
pub(super) const DELIVERY_WINDOW: i64 = 512 << 10;

pub(super) struct Session {
    pub vhost: Name,
    pub actor: Actor,
    pub client: Option<Arc<Client>>,
    pub rights: Arc<Rights>,
    pub tally: Option<TallyId>,
    pub habits: Habits,
    pub channels: IdMap<ChannelId, Channel>,
    pub gates: Gates,
    /// What is left of the delivery window. A large message overdraws it.
    pub window: i64,
    /// Consumers that wait for the window or their channel's limit, by their last turn.
    pub stalled: BTreeSet<(u64, ConsumerKey)>,
    pub exclusive_queues: BTreeSet<QueueId>,
    /// Commands that wait for room, and those behind them.
    pub held: VecDeque<Command>,
    pub blocked: Option<Alarm>,
    /// The queue that it waits for, if it still does.
    pub last_gate: Option<QueueId>,
    /// The serial of the last receipt that its gateway is known to have heard.
    pub heard: u64,
}

impl Default for Session {
    fn default() -> Self {
        let Login { actor, vhost, client } = Login::default();
        Self {
            vhost,
            actor,
            client,
            rights: Arc::default(),
            tally: None,
            habits: Habits::default(),
            channels: IdMap::default(),
            gates: Gates::default(),
            window: DELIVERY_WINDOW,
            stalled: BTreeSet::new(),
            exclusive_queues: BTreeSet::new(),
            held: VecDeque::new(),
            blocked: None,
            last_gate: None,
            heard: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Channel {
    pub consumers: BTreeSet<ConsumerId>,
    pub leases: IdMap<Attempt, Leases>,
    /// When to look for leases that have run out.
    pub timer: Option<Millis>,
    /// The prefetch of the next consumer, and of all of them together.
    pub consumer_limit: Option<u32>,
    pub shared_limit: Option<u32>,
    /// Deliveries to consumers that are not yet settled.
    pub unsettled: u32,
    pub assurance: Assurance,
    pub published: u64,
}

/// A channel, by its session and its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    pub session: SessionId,
    pub channel: ChannelId,
}

impl Dispatcher {
    /// Returns what is left of it, if that has to wait at a queue's gate.
    pub(super) fn execute(
        &mut self,
        session: SessionId,
        command: Command,
    ) -> Option<(Command, Gate)> {
        match command {
            Command::Publish(publish) => return self.execute_publish(session, publish),
            Command::Settle(settle) => {
                self.answers.receipt.settles += 1;
                self.settle(session, settle);
            }
            Command::Call(channel, call) => return self.call(Origin { session, channel }, *call),
            Command::Drained(cost) => {
                if let Some(state) = self.sessions.get_mut(&session) {
                    state.window += cost as i64;
                    self.revive_stalled(session);
                }
            }
            Command::Disconnect => self.disconnect(session),
        }
        None
    }

    fn execute_publish(
        &mut self,
        session: SessionId,
        mut publish: Publish,
    ) -> Option<(Command, Gate)> {
        let (origin, count) = (Origin { session, channel: publish.channel }, publish.run.count);
        let result =
            if self.is_open(origin) { self.publish(origin, &mut publish) } else { Ok(None) };
        let gate = result.unwrap_or_else(|refusal| {
            self.close_channel(origin);
            self.answer_in_order(
                session,
                0,
                Event::PublishRefused { channel: origin.channel, refusal },
            );
            None
        });
        self.answers.receipt.publishes += count - gate.map_or(0, |_| publish.run.count);
        gate.map(|gate| (Command::Publish(publish), gate))
    }

    fn call(&mut self, origin: Origin, call: Call) -> Option<(Command, Gate)> {
        // Once a client has been told that these are done, a crash does not undo its acks.
        let waits_for_log =
            matches!(call, Call::Close | Call::CloseChannel | Call::Commit(_) | Call::Pull { .. });
        let result = match call {
            Call::Connect(login) => {
                self.connect(origin.session, login);
                return None;
            }
            Call::Close => {
                self.release_session(origin.session);
                Ok(Reply::Done)
            }
            Call::OpenChannel => self.check_room_for_channel(origin.session).map(|()| {
                self.open_channel(origin);
                self.count_client(origin.session, Count::ChannelsOpened);
                self.note_opened_channel(origin.session);
                Reply::Done
            }),
            _ if !self.is_open(origin) => Ok(Reply::Ignored),
            _ if let Err(refusal) = self.authorise(origin.session, &call) => Err(refusal),
            Call::Get { queue, no_ack } => match self.get(origin, &queue, no_ack) {
                Ok(()) => return None,
                Err(refusal) => Err(refusal),
            },
            Call::DeleteQueue { name, if_unused, if_empty } => {
                match self.delete_queue(origin.session, &name, if_unused, if_empty) {
                    Ok(()) => return None,
                    Err(refusal) => Err(refusal),
                }
            }
            Call::Triage { queue, triage } => self.triage(origin, &queue, triage).transpose()?,
            Call::Pull { queue, pull } => self.pull(origin, &queue, pull).transpose()?,
            Call::Commit(transaction) => match self.commit_transaction(origin, &transaction) {
                Ok(Some(gate)) => {
                    return Some((
                        Command::Call(origin.channel, Call::Commit(transaction).into()),
                        gate,
                    ));
                }
                other => other.map(|_| Reply::Done),
            },
            call => self.call_on_channel(origin, call),
        };
        if result.is_err() {
            self.close_channel(origin);
        }
        let after = if waits_for_log { self.journal.latest() } else { 0 };
        self.reply(origin.session, after, result);
        None
    }

    fn call_on_channel(&mut self, origin: Origin, call: Call) -> Result<Reply, Refusal> {
        let vhost = &self.sessions[&origin.session].vhost.clone();
        let session = origin.session;
        match call {
            Call::DeclareQueue { name, spec, server_named } => {
                return self.declare_queue(session, name, spec, server_named);
            }
            Call::InspectQueue { name } => return self.inspect_queue(session, &name),
            Call::PurgeQueue { name } => return self.purge_queue(session, &name),
            Call::Consume(consume) => return self.consume(origin, consume),
            Call::Edit(edits) => return self.edit(session, edits).map(Reply::Edited),

            Call::DeclareExchange { name, spec } => self.declare_exchange(vhost, name, spec)?,
            Call::InspectExchange { name } => self.inspect_exchange(vhost, &name)?,
            Call::CheckPublish { exchange } => self.check_exchange(vhost, exchange.as_bytes())?,
            Call::DeleteExchange { name, if_unused } => {
                self.delete_exchange(vhost, name, if_unused)?
            }
            Call::Bind(binding) => self.bind(session, binding)?,
            Call::Unbind(binding) => self.unbind(session, binding)?,
            Call::ShareLimit { prefetch } => self.limit_channel(origin, prefetch),
            Call::ConsumerLimit { prefetch, running } => {
                self.limit_consumers(origin, prefetch, running)
            }
            Call::AmendQueue { name, changes } => {
                self.amend_queue(session, &name, changes.as_table())?
            }
            Call::Cancel { consumer } => self.remove_consumer(ConsumerKey { session, consumer }),
            Call::CloseChannel => self.close_channel(origin),
            Call::Assure(assurance) => {
                self.channel_mut(origin).expect("the channel is open").assurance = assurance
            }
            Call::Ping => {}
            Call::Connect(_)
            | Call::Close
            | Call::OpenChannel
            | Call::Get { .. }
            | Call::Commit(_)
            | Call::Triage { .. }
            | Call::Pull { .. }
            | Call::DeleteQueue { .. } => {
                unreachable!("see `call`")
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn reply(
        &mut self,
        session: SessionId,
        after: BatchNo,
        result: Result<Reply, Refusal>,
    ) {
        self.answer_in_order(session, after, Event::Reply(result));
    }

    fn connect(&mut self, id: SessionId, login: Login) {
        let admitted = match self.stopping {
            true => Err(ReplyCode::ConnectionForced.because("the broker is shutting down")),
            false => self.authorise_login(&login),
        };
        let has_room =
            |()| login.client.as_ref().map_or(Ok(()), |_| self.check_room_for_connection(&login));
        if let Err(refusal) = admitted.and_then(has_room) {
            return self.outbox.send(id, 0, Event::Reply(Err(refusal)));
        }
        self.log_in(id, login);
        self.count_client(id, Count::ConnectionsOpened);
        self.reply(id, 0, Ok(Reply::Done));
    }

    pub(super) fn log_in(&mut self, id: SessionId, Login { actor, vhost, client }: Login) {
        let rights = self.rights(&actor, &vhost);
        let session = self.sessions.entry(id).or_default();
        session.tally = (!vhost.is_empty()).then(|| self.metering.tally(&vhost, Some(id.node)));
        (session.actor, session.vhost, session.client, session.rights) =
            (actor, vhost, client, rights);
    }

    fn count_client(&mut self, id: SessionId, count: Count) {
        let session = self.sessions.get(&id).filter(|session| session.client.is_some());
        self.metering.add(session.and_then(|session| session.tally), count, 1u64);
    }

    pub(super) fn open_channel(&mut self, origin: Origin) {
        if let Some(session) = self.sessions.get_mut(&origin.session) {
            session.channels.entry(origin.channel).or_default();
        }
    }

    pub(super) fn is_open(&self, origin: Origin) -> bool {
        self.sessions
            .get(&origin.session)
            .is_some_and(|session| session.channels.contains_key(&origin.channel))
    }

    pub(super) fn channel_mut(&mut self, origin: Origin) -> Option<&mut Channel> {
        self.sessions.get_mut(&origin.session)?.channels.get_mut(&origin.channel)
    }

    /// Cancels its consumers, and takes back what it holds.
    fn close_channel(&mut self, origin: Origin) {
        let Some(session) = self.sessions.get_mut(&origin.session) else { return };
        let Some(channel) = session.channels.remove(&origin.channel) else { return };
        session.habits.closed_channels += 1;
        self.count_client(origin.session, Count::ChannelsClosed);
        self.release_channel(origin, channel, (!self.stopping).then_some(Failure::Failed));
    }

    pub(super) fn release_channel(
        &mut self,
        origin: Origin,
        channel: Channel,
        failure: Option<Failure>,
    ) {
        channel.timer.map(|due| self.lease_timers.remove(&(due, origin)));
        for consumer in channel.consumers {
            self.remove_consumer(ConsumerKey { session: origin.session, consumer });
        }
        for ((lane, _), leases) in channel.leases {
            self.take_back(lane, leases, failure);
        }
    }

    fn release_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get(&id) else { return };
        let channels: Vec<_> = session.channels.keys().copied().collect();
        // Channels first: the session's own consumers need no word that their queues have gone.
        for channel in channels {
            self.close_channel(Origin { session: id, channel });
        }
        for queue in self.sessions[&id].exclusive_queues.clone() {
            self.remove_queue(queue);
        }
    }

    pub(super) fn disconnect(&mut self, id: SessionId) {
        self.leave_gate(id);
        self.release_session(id);
        self.count_client(id, Count::ConnectionsClosed);
        self.sessions
            .remove(&id)
            .into_iter()
            .for_each(|session| self.note_closed_connection(&session));
        self.log_end(id);
    }
}
