//! Connections, channels and consumers, as operators see them.

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::guard::Sight;
use super::session::Session;
use crate::{Actor, ChannelSummary, Command, ConnectionSummary, ConsumerSummary, Name, SessionId};

fn summarise(session: &Session) -> Option<ConnectionSummary> {
    let Actor::User(user) = &session.actor else { return None };
    Some(ConnectionSummary {
        client: session.client.clone()?,
        user: user.clone(),
        vhost: session.vhost.clone(),
        channels: session.channels.len() as u32,
        blocked: session.blocked,
    })
}

impl Dispatcher {
    fn clients<'a>(
        &'a self,
        sight: &'a Sight,
        name: Option<String>,
    ) -> impl Iterator<Item = (SessionId, &'a Session, ConnectionSummary)> {
        let is_named = move |session: &Session| {
            name.iter().all(|name| session.client.as_ref().is_some_and(|it| it.name == *name))
        };
        let chosen = self
            .sessions
            .iter()
            .filter(move |(_, session)| is_named(session) && sight.has_client(session));
        chosen.filter_map(|(id, session)| Some((*id, session, summarise(session)?)))
    }

    pub(super) fn list_connections(
        &self,
        sight: &Sight,
        name: Option<String>,
    ) -> Vec<ConnectionSummary> {
        self.clients(sight, name).map(|(.., connection)| connection).collect()
    }

    pub(super) fn list_channels(
        &self,
        sight: &Sight,
        connection: Option<String>,
    ) -> Vec<ChannelSummary> {
        let (mut channels, mut unconfirmed) = (Vec::new(), self.outbox.unconfirmed());
        for (id, session, connection) in self.clients(sight, connection) {
            for command in &session.held {
                if let Command::Publish(publish) = command
                    && publish.confirm
                {
                    *unconfirmed.entry((id, publish.channel)).or_default() +=
                        u64::from(publish.run.count);
                }
            }
            channels.extend(session.channels.iter().map(|(&number, channel)| ChannelSummary {
                connection: connection.clone(),
                number,
                assurance: channel.assurance,
                consumers: channel.consumers.len() as u32,
                prefetch: channel.consumer_limit.unwrap_or(0),
                shared_prefetch: channel.shared_limit.unwrap_or(0),
                unsettled: channel.leases.values().map(|leases| leases.seqs.len()).sum(),
                unconfirmed: unconfirmed.get(&(id, number)).copied().unwrap_or(0),
                published: channel.published,
            }));
        }
        channels
    }

    pub(super) fn list_consumers(
        &self,
        sight: &Sight,
        queue: Option<Name>,
    ) -> Vec<ConsumerSummary> {
        let summarise = |key: &ConsumerKey| {
            let (consumer, session) = (&self.consumers[key], &self.sessions[&key.session]);
            let queue = &self.queues[&consumer.queue];
            let timeouts = consumer.timeouts.or(queue.settings.timeouts);
            let is_shown =
                sight.has_client(session) && !super::summary::is_hidden(&consumer.declared.queue);
            Some(ConsumerSummary {
                connection: summarise(session).filter(|_| is_shown)?,
                channel: consumer.channel,
                consume: (*consumer.declared).clone(),
                prefetch: consumer.limit.unwrap_or(0),
                unsettled: consumer.unsettled,
                timeout: timeouts.consumer.or(timeouts.visibility),
                is_active: queue
                    .settings
                    .single_active_consumer
                    .then_some(queue.active == Some(*key)),
            })
        };
        let Some(name) = queue else {
            return self.consumers.keys().filter_map(summarise).collect();
        };
        let ids = sight.vhosts.iter().filter_map(|vhost| self.routers[vhost].queues.get(&name));
        ids.flat_map(|id| self.consumers_of(*id)).filter_map(summarise).collect()
    }
}
