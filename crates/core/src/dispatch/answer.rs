//! Answers [`Query`]s.

use std::collections::BTreeMap;

use warren_wire::{Properties, Refusal, TableBuf};

use super::Dispatcher;
use super::guard::Sight;
use crate::access::Access;
use crate::ledger::Vhost;
use crate::routing::Detour;
use crate::{
    Actor, Allowed, Binding, Depth, Destination, ExchangeSummary, Finding, Message, Name, NodeId,
    Query, Totals, View,
};

impl Dispatcher {
    pub fn answer(&mut self, query: Query) -> Finding {
        match query {
            Query::Committed => Finding::Committed(self.outbox.committed()),
            Query::User(name) => self.users(Some(name)),
            Query::AccessKey(id) => self.access_keys(Some(id)),
            Query::View { actor, vhost, view } => {
                self.view(&actor, vhost, view).unwrap_or_else(Finding::Refused)
            }
        }
    }

    fn view(&mut self, actor: &Actor, vhost: Option<Name>, view: View) -> Result<Finding, Refusal> {
        let sight = &self.authorise_view(actor, vhost.as_ref(), &view)?;
        Ok(match view {
            View::Totals { node, with_history } => {
                Finding::Totals(self.totals(sight, node, with_history))
            }
            View::Drops => Finding::Drops(self.ledger().drops.clone()),
            View::Directory { ranked_by } => Finding::Directory(self.directory(sight, ranked_by)),
            View::Queues { ids, with_history } => {
                Finding::Queues(self.summarise_all(sight, &ids, with_history))
            }
            View::Queue { name, with_history } => {
                Finding::Queues(self.summarise_named(sight, &name, with_history))
            }
            View::Exchanges { name } => Finding::Exchanges(self.exchanges(sight, name)),
            View::Bindings { source, destination } => {
                Finding::Bindings(self.bindings(sight, source, destination))
            }
            View::Connections { name } => Finding::Connections(self.list_connections(sight, name)),
            View::Channels { connection } => {
                Finding::Channels(self.list_channels(sight, connection))
            }
            View::Consumers { queue } => Finding::Consumers(self.list_consumers(sight, queue)),
            View::Route { exchange, key, headers } => {
                Finding::Names(self.try_route(sight, &exchange, &key, &headers))
            }
            View::DeadLetters { queue, search } => {
                Finding::DeadLetters(self.dead_letters(actor, sight, queue, &search))
            }
            View::Allowed { queue } => {
                let rights = vhost.map(|vhost| self.rights(actor, &vhost)).unwrap_or_default();
                let [configure, read] =
                    [Access::Configure, Access::Read].map(|it| rights.allows(it, &queue));
                Finding::Allowed(Allowed {
                    configure,
                    read,
                    publish: rights.allows(Access::Write, ""),
                })
            }
            View::Vhosts => Finding::Vhosts(
                self.vhosts(sight).map(|(name, it)| (name.clone(), it.settings.clone())).collect(),
            ),
            View::Users { name } => self.users(name),
            View::Grants => Finding::Grants(
                self.vhosts(sight).map(|(name, it)| (name.clone(), it.grants.clone())).collect(),
            ),
            View::AccessKeys => self.access_keys(None),
            View::Outline { queue } => {
                Finding::Outline(vhost.and_then(|vhost| self.outline(actor, &vhost, &queue)))
            }
            View::QueueNames { prefix, dying_into } => Finding::Names(
                vhost
                    .map(|vhost| self.queue_names(actor, &vhost, &prefix, dying_into))
                    .unwrap_or_default(),
            ),
            View::GlobalParameters => Finding::GlobalParameters(self.ledger().parameters.clone()),
            View::Alerts { queue, most } => Finding::Alerts(self.alerts(sight, queue, most)),
            View::Advice => Finding::Advice(self.advice(sight)),
        })
    }

    fn vhosts<'a>(&'a self, sight: &'a Sight) -> impl Iterator<Item = (&'a Name, &'a Vhost)> {
        sight.vhosts.iter().map(|name| (name, &*self.ledger().vhosts[name]))
    }

    fn users(&self, name: Option<Name>) -> Finding {
        Finding::Users(
            named(&self.ledger().users, name)
                .map(|(name, user)| (name.clone(), user.clone()))
                .collect(),
        )
    }

    fn access_keys(&self, id: Option<Name>) -> Finding {
        Finding::AccessKeys(
            named(&self.ledger().access_keys, id)
                .map(|(id, key)| (id.clone(), key.clone()))
                .collect(),
        )
    }

    fn exchanges(&self, sight: &Sight, name: Option<Name>) -> Vec<ExchangeSummary> {
        let all = self.vhosts(sight).flat_map(|(vhost, stored)| {
            named(&stored.exchanges, name.clone()).map(move |(name, spec)| {
                let running = &self.routers[vhost].exchanges[name];
                let policy = running.policy.policy.as_ref().map(|it| it.name.clone());
                ExchangeSummary {
                    vhost: vhost.clone(),
                    name: name.clone(),
                    spec: spec.clone(),
                    policy,
                    alternate: running.alternate.clone(),
                }
            })
        });
        all.collect()
    }

    fn bindings(
        &self,
        sight: &Sight,
        source: Option<Name>,
        destination: Option<Destination>,
    ) -> Vec<(Name, Binding)> {
        let mut found = Vec::new();
        for (vhost, stored) in self.vhosts(sight) {
            let mut add = |binding: &Binding| found.push((vhost.clone(), binding.clone()));
            match (&source, &destination) {
                (_, Some(to)) => stored
                    .bindings_to(to)
                    .filter(|it| source.iter().all(|source| it.source == *source))
                    .for_each(add),
                (Some(source), None) => self.routers[vhost]
                    .exchanges
                    .get(source)
                    .iter()
                    .flat_map(|it| &it.bindings)
                    .for_each(add),
                (None, None) => stored.bindings.iter().for_each(&mut add),
            }
        }
        found
    }

    fn try_route(&self, sight: &Sight, exchange: &str, key: &str, headers: &TableBuf) -> Vec<Name> {
        let properties =
            &Properties { headers: Some(headers.as_table()), ..Properties::default() }.encode();
        let message = Message {
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            properties,
            notes: &[],
            body: &[],
        };
        let routes = sight
            .vhosts
            .iter()
            .filter_map(|vhost| self.routers[vhost].route(&message, Detour::default()));
        routes
            .flat_map(|route| route.queues)
            .map(|id| self.ledger().queues[&id].name.clone())
            .collect()
    }

    fn totals(
        &self,
        sight: &Sight,
        node: Option<(NodeId, bool)>,
        with_history: bool,
    ) -> Vec<Totals> {
        let counts =
            |of: Option<NodeId>| node.is_none_or(|(node, leads)| of.map_or(leads, |of| of == node));
        let mut all = BTreeMap::from_iter(
            sight.vhosts.iter().map(|it| (it, Totals { vhost: it.clone(), ..Totals::default() })),
        );
        for id in self.metering.busy_queues().filter(|_| counts(None)) {
            if let Some(totals) =
                self.ledger().queue(id).and_then(|queue| all.get_mut(&queue.vhost))
            {
                totals.depth += &self.depth(id);
            }
        }
        for (id, session) in
            self.sessions.iter().filter(|(_, it)| it.client.is_some() && sight.has_client(it))
        {
            let Some(totals) = all.get_mut(&session.vhost).filter(|_| counts(Some(id.node))) else {
                continue;
            };
            totals.connections += 1;
            for channel in session.channels.values() {
                totals.channels += 1;
                totals.publishers += u64::from(channel.published > 0);
                totals.consumers += channel.consumers.len() as u64;
            }
        }
        for (vhost, totals) in &mut all {
            if counts(None) {
                totals.queues = self.count_listed_queues(vhost);
                // The default exchange is in no table.
                totals.exchanges = self.routers[*vhost].exchanges.len() as u64 + 1;
            }
            for (of, tally) in self.metering.tallies_of(vhost).filter(|(of, _)| counts(*of)) {
                let depth = if of.is_none() { totals.depth } else { Depth::default() };
                totals.reading += &tally.meter.read(self.now, &depth, with_history);
                totals.sizes += &tally.sizes;
            }
        }
        all.into_values().collect()
    }
}

/// The entry of that name or, with none, all.
fn named<T>(map: &BTreeMap<Name, T>, name: Option<Name>) -> impl Iterator<Item = (&Name, &T)> {
    name.map_or_else(|| map.range::<Name, _>(..), |name| map.range(name.clone()..=name))
}
