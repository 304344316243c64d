//! The one place where permissions and limits are enforced, whichever front door a command came by.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_wire::{Refusal, ReplyCode, Table};

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::session::Session;
use crate::access::{Access, Rights};
use crate::arguments::Resource;
use crate::{
    Actor, Call, Connections, DIRECT_REPLY_TO, Destination, Edit, Event, Limit, Login, Message,
    Name, SessionId, State, Tag, Tier, Triage, View,
};

/// What an actor may look at.
pub(super) struct Sight {
    pub vhosts: BTreeSet<Name>,
    /// If it may see only its own connections.
    pub only_of: Option<Actor>,
}

impl Sight {
    pub fn has_client(&self, session: &Session) -> bool {
        self.vhosts.contains(&session.vhost)
            && self.only_of.as_ref().is_none_or(|own| *own == session.actor)
    }
}

/// A direct reply-to consumer reads only what is meant for it.
fn is_reply_queue(name: &str) -> bool {
    name.starts_with(DIRECT_REPLY_TO)
}

impl Dispatcher {
    fn check_tag(&self, actor: &Actor, tag: Tag) -> Result<(), Refusal> {
        let Actor::User(name) = actor else { return Ok(()) };
        self.ledger().user(name).unwrap_or(&Default::default()).check_has(tag)
    }

    fn check_enters(&self, actor: &Actor, vhost: &str) -> Result<(), Refusal> {
        let stored = self.ledger().vhosts.get(vhost);
        let stored = stored
            .ok_or_else(|| ReplyCode::NotFound.because(format!("vhost {vhost} not found")))?;
        match actor {
            Actor::User(user) if !stored.grants.permissions.contains_key(user) => {
                Err(ReplyCode::AccessRefused
                    .because(format!("access to vhost '{vhost}' refused for user '{user}'")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn rights(&mut self, actor: &Actor, vhost: &Name) -> Arc<Rights> {
        let stored = self.journal.ledger.vhosts.get(vhost);
        let compile = || match (actor, stored) {
            (Actor::Broker, _) => Rights::all(),
            (Actor::User(user), Some(stored)) => Rights::of(user, vhost, &stored.grants),
            (_, None) => Rights::default(),
        };
        self.rights
            .entry((actor.clone(), vhost.clone()))
            .or_insert_with(|| compile().into())
            .clone()
    }

    pub(super) fn authorise_login(
        &self,
        Login { actor, vhost, client }: &Login,
    ) -> Result<(), Refusal> {
        match client {
            None if vhost.is_empty() => Ok(()),
            None => self.check_enters(actor, vhost),
            Some(_) => self
                .check_enters(actor, vhost)
                .map_err(|it| ReplyCode::NotAllowed.because(it.reason)),
        }
    }

    pub(super) fn check_room_for_connection(
        &self,
        Login { actor, vhost, .. }: &Login,
    ) -> Result<(), Refusal> {
        let refuse = |whose: &str, most| {
            let reason = format!(
                "access to vhost '{vhost}' refused for user '{actor}': {whose}connection limit ({most}) is reached"
            );
            Err(ReplyCode::NotAllowed.because(reason))
        };
        if let Some(&most) = self.ledger().vhosts[vhost].settings.limits.get(&Limit::MaxConnections)
            && self.connections().filter(|it| it.vhost == *vhost).count() >= most as usize
        {
            return refuse("", most);
        }
        match self.limit_of(actor, Limit::MaxConnections) {
            Some(most) if self.connections().filter(|it| it.actor == *actor).count() >= most => {
                refuse("user ", most as u32)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_room_for_channel(&self, id: SessionId) -> Result<(), Refusal> {
        let Some(Session { actor, client: Some(_), .. }) = self.sessions.get(&id) else {
            return Ok(());
        };
        let open = || {
            self.connections()
                .filter(|it| it.actor == *actor)
                .map(|it| it.channels.len())
                .sum::<usize>()
        };
        match self.limit_of(actor, Limit::MaxChannels) {
            Some(most) if open() >= most => Err(ReplyCode::NotAllowed.because(format!(
                "number of channels opened for user '{actor}' has reached the maximum allowed user limit of ({most})"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn check_room_for_queue(&self, vhost: &str, name: &str) -> Result<(), Refusal> {
        match self.ledger().vhosts[vhost].settings.limits.get(&Limit::MaxQueues) {
            Some(&most) if self.routers[vhost].queues.len() >= most as usize && !is_reply_queue(name) => {
                Err(ReplyCode::PreconditionFailed.because(format!(
                    "cannot declare queue \"{name}\": queue limit in vhost \"{vhost}\" ({most}) is reached"
                )))
            }
            _ => Ok(()),
        }
    }

    fn connections(&self) -> impl Iterator<Item = &Session> {
        self.sessions.values().filter(|session| session.client.is_some())
    }

    fn limit_of(&self, actor: &Actor, limit: Limit) -> Option<usize> {
        let Actor::User(name) = actor else { return None };
        self.ledger().user(name)?.limits.get(&limit).map(|most| *most as usize)
    }

    /// For a call on an open channel.
    pub(super) fn authorise(&self, id: SessionId, call: &Call) -> Result<(), Refusal> {
        let Session { vhost, rights, .. } = &self.sessions[&id];
        let on_queue = |access, name: &str| rights.check(access, Resource::queue(vhost, name));
        let on_exchange =
            |access, name: &str| rights.check(access, Resource::exchange(vhost, name));
        match call {
            Call::DeclareQueue { name, server_named: true, .. } if is_reply_queue(name) => Ok(()),
            Call::DeclareQueue { name, spec, .. } => {
                on_queue(Access::Configure, name)?;
                let arguments = spec.arguments.as_table();
                if arguments.get("x-dead-letter-exchange").is_none()
                    || self.routers[vhost].queues.contains_key(name)
                {
                    return Ok(());
                }
                on_queue(Access::Read, name)?;
                self.check_onward(
                    rights,
                    vhost,
                    arguments,
                    "x-dead-letter-exchange",
                    Some("x-dead-letter-routing-key"),
                )
            }
            Call::AmendQueue { name, changes } => {
                on_queue(Access::Configure, name)?;
                let Some(exchange) =
                    changes.as_table().get("x-dead-letter-exchange").and_then(|it| it.as_str())
                else {
                    return Ok(());
                };
                on_queue(Access::Read, name)?;
                self.check_send(rights, vhost, exchange, None)
            }
            Call::DeclareExchange { name, spec } => {
                on_exchange(Access::Configure, name)?;
                let arguments = spec.arguments.as_table();
                if arguments.get("alternate-exchange").is_none()
                    || self.routers[vhost].exchanges.contains_key(name)
                {
                    return Ok(());
                }
                on_exchange(Access::Read, name)?;
                self.check_onward(rights, vhost, arguments, "alternate-exchange", None)
            }
            Call::DeleteQueue { name, .. } => on_queue(Access::Configure, name),
            Call::DeleteExchange { name, .. } => on_exchange(Access::Configure, name),
            Call::Bind(binding) | Call::Unbind(binding) => {
                match &binding.destination {
                    Destination::Queue(name) => on_queue(Access::Write, name)?,
                    Destination::Exchange(name) => self.check_send(rights, vhost, name, None)?,
                }
                on_exchange(Access::Read, &binding.source)?;
                self.check_topic(rights, Access::Read, vhost, &binding.source, Some(&binding.key))
            }
            Call::Consume(consume) if is_reply_queue(&consume.queue) => Ok(()),
            Call::Consume(consume) => on_queue(Access::Read, &consume.queue),
            Call::Get { queue, .. }
            | Call::Pull { queue, .. }
            | Call::PurgeQueue { name: queue } => on_queue(Access::Read, queue),
            Call::CheckPublish { exchange } => on_exchange(Access::Write, exchange),
            Call::Triage { queue, triage } => match triage {
                Triage::Browse { .. } | Triage::Drop { .. } => on_queue(Access::Read, queue),
                Triage::Pause(_) | Triage::StopRedrive | Triage::Group { .. } => {
                    on_queue(Access::Configure, queue)
                }
                Triage::Move { to: Some(to), .. } if !may_redrive_to(rights, to) => {
                    on_queue(Access::Write, to)
                }
                Triage::Redrive { state: State::Parked, .. } if !may_redrive_to(rights, queue) => {
                    on_queue(Access::Write, queue)
                }
                // Where each message may go is settled as it is moved.
                Triage::Redrive { .. } | Triage::Move { .. } => on_queue(Access::Read, queue),
            },
            // Their publishes and edits are authorised one by one.
            Call::Commit(_) | Call::Edit(_) => Ok(()),
            Call::Connect(_)
            | Call::Close
            | Call::OpenChannel
            | Call::CloseChannel
            | Call::Ping
            | Call::Assure(_)
            | Call::InspectExchange { .. }
            | Call::InspectQueue { .. }
            | Call::ShareLimit { .. }
            | Call::ConsumerLimit { .. }
            | Call::Cancel { .. } => Ok(()),
        }
    }

    /// For a message and those that share its run.
    #[inline]
    pub(super) fn authorise_publish(
        &self,
        session: &Session,
        message: &Message,
    ) -> Result<(), Refusal> {
        if session.rights.may_publish_anything() {
            return Ok(());
        }
        let (exchange, notes) = (String::from_utf8_lossy(message.exchange), message.decode_notes());
        [&message.routing_key].into_iter().chain(&notes.cc).chain(&notes.bcc).try_for_each(|key| {
            self.check_send(
                &session.rights,
                &session.vhost,
                &exchange,
                Some(&String::from_utf8_lossy(key)),
            )
        })
    }

    /// Whoever has messages sent on to an exchange must be allowed to publish them there.
    fn check_onward(
        &self,
        rights: &Rights,
        vhost: &str,
        settings: Table,
        exchange: &str,
        key: Option<&str>,
    ) -> Result<(), Refusal> {
        let text = |name| settings.get(name)?.as_str();
        text(exchange)
            .map_or(Ok(()), |exchange| self.check_send(rights, vhost, exchange, key.and_then(text)))
    }

    fn check_send(
        &self,
        rights: &Rights,
        vhost: &str,
        exchange: &str,
        key: Option<&str>,
    ) -> Result<(), Refusal> {
        rights.check(Access::Write, Resource::exchange(vhost, exchange))?;
        self.check_topic(rights, Access::Write, vhost, exchange, key)
    }

    fn check_topic(
        &self,
        rights: &Rights,
        access: Access,
        vhost: &str,
        exchange: &str,
        key: Option<&str>,
    ) -> Result<(), Refusal> {
        match self.routers[vhost].exchanges.get(exchange) {
            Some(found) if !found.is_topic() => Ok(()),
            _ => rights.check_topic(access, Resource::exchange(vhost, exchange), key),
        }
    }

    pub(super) fn authorise_edit(&mut self, actor: &Actor, edit: &Edit) -> Result<(), Refusal> {
        let as_administrator = self.check_tag(actor, Tag::Administrator);
        match edit {
            _ if as_administrator.is_ok() => Ok(()),
            Edit::Policy { vhost, tier: Tier::User, to, .. } => {
                self.check_tag(actor, Tag::Policymaker)?;
                self.check_enters(actor, vhost)?;
                let (rights, definition) =
                    (self.rights(actor, vhost), to.as_ref().map(|it| it.definition.as_table()));
                let definition = definition.unwrap_or_default();
                // Its pattern may come to match any queue, whose messages it would then send on.
                let keys =
                    ["dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange"];
                if !rights.may_read_anything()
                    && keys.iter().any(|key| definition.get(key).is_some())
                {
                    let reason = format!(
                        "a policy that sends messages on needs read access '.*' in vhost '{vhost}'"
                    );
                    return Err(ReplyCode::AccessRefused.because(reason));
                }
                // Alone, a key would go with an exchange that is some queue's own choice.
                if definition.get(keys[0]).is_none()
                    && definition.get(keys[1]).is_some()
                    && !rights.may_publish_anything()
                {
                    return as_administrator;
                }
                self.check_onward(
                    &rights,
                    vhost,
                    definition,
                    "dead-letter-exchange",
                    Some("dead-letter-routing-key"),
                )?;
                self.check_onward(&rights, vhost, definition, "alternate-exchange", None)
            }
            Edit::Disconnect { whom, .. } => {
                self.check_tag(actor, Tag::Management)?;
                let is_own = match whom {
                    Connections::OfUser(user) => *actor == Actor::User(user.clone()),
                    _ => self
                        .sessions_of_clients(whom)
                        .iter()
                        .all(|id| self.sessions[id].actor == *actor),
                };
                if is_own { Ok(()) } else { as_administrator }
            }
            _ => as_administrator,
        }
    }

    pub(super) fn authorise_view(
        &self,
        actor: &Actor,
        vhost: Option<&Name>,
        view: &View,
    ) -> Result<Sight, Refusal> {
        let needed = match view {
            View::Outline { .. } | View::QueueNames { .. } if let Some(vhost) = vhost => {
                self.check_enters(actor, vhost)?;
                return Ok(Sight { vhosts: [vhost.clone()].into(), only_of: Some(actor.clone()) });
            }
            View::Users { .. } | View::Grants | View::AccessKeys => Tag::Administrator,
            View::GlobalParameters => Tag::Policymaker,
            View::Drops | View::Totals { node: Some(_), .. } => Tag::Monitoring,
            _ => Tag::Management,
        };
        self.check_tag(actor, needed)?;
        let only_of = self.check_tag(actor, Tag::Monitoring).is_err().then(|| actor.clone());
        let check =
            |vhost: &str| self.check_enters(only_of.as_ref().unwrap_or(&Actor::Broker), vhost);
        let vhosts = match vhost {
            Some(vhost) => check(vhost).map(|()| [vhost.clone()].into())?,
            None => {
                self.ledger().vhosts.keys().filter(|vhost| check(vhost).is_ok()).cloned().collect()
            }
        };
        Ok(Sight { vhosts, only_of })
    }

    /// Permissions that are withdrawn stop working at once, for running consumers too.
    pub(super) fn review_rights(&mut self, id: SessionId) {
        let Session { actor, vhost, .. } = &self.sessions[&id];
        let rights = self.rights(&actor.clone(), &vhost.clone());
        let session = self.sessions.get_mut(&id).expect("just seen");
        session.rights = rights.clone();
        let consumers = session.channels.values().flat_map(|channel| &channel.consumers);
        for key in Vec::from_iter(consumers.map(|&consumer| ConsumerKey { session: id, consumer }))
        {
            let consumer = &self.consumers[&key];
            let (channel, queue) = (consumer.channel, &consumer.declared.queue);
            if !rights.allows(Access::Read, queue) && !is_reply_queue(queue) {
                self.remove_consumer(key);
                self.send_in_order(
                    id,
                    0,
                    Event::Cancelled { channel, consumer: key.consumer, timed_out: false },
                );
            }
        }
    }
}

/// A redrive can do no more than a publish through the default exchange, or a binding, could.
pub(super) fn may_redrive_to(rights: &Rights, queue: &str) -> bool {
    rights.allows(Access::Write, queue) || rights.allows(Access::Write, "")
}
