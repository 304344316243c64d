//! Vhosts, exchanges and bindings.

use warren_wire::{Refusal, ReplyCode, TableBuf};

use super::Dispatcher;
use crate::arguments::{Resource, check_same_exchange};
use crate::ledger::Record;
use crate::routing::Router;
use crate::{Binding, Destination, ExchangeKind, ExchangeSpec, Name, QueueSpec, SessionId};

const STANDARD_EXCHANGES: [(&str, ExchangeKind); 6] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.rabbitmq.trace", ExchangeKind::Topic),
];

/// Whether every vhost has an exchange of this name.
pub fn is_standard_exchange(name: &str) -> bool {
    STANDARD_EXCHANGES.iter().any(|(standard, _)| *standard == name)
}

pub(super) fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() {
        return Err(
            ReplyCode::AccessRefused.because("operation not permitted on the default exchange")
        );
    }
    Ok(())
}

/// The order of a binding's arguments does not make it another binding.
fn with_sorted_arguments(binding: Binding) -> Binding {
    let mut entries: Vec<_> = binding.arguments.as_table().iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    let arguments = entries.into_iter().map(|(key, value)| (key, value.widened())).collect();
    Binding { arguments, ..binding }
}

impl Dispatcher {
    /// Derives the routers and queue states from the ledger.
    pub(super) fn restore_topology(&mut self) {
        let vhosts = self.ledger().vhosts.clone();
        for (vhost, stored) in &vhosts {
            self.compile_policies(vhost);
            for (name, spec) in &stored.exchanges {
                let exchange = self
                    .build_exchange(vhost, name, spec)
                    .expect("it was checked when it was declared");
                self.router_mut(vhost).exchanges.insert(name.clone(), exchange);
            }
        }
        Vec::from_iter(self.ledger().queues.keys().copied())
            .into_iter()
            .for_each(|id| self.start_queue(id));
        for (vhost, stored) in &vhosts {
            stored.bindings.iter().for_each(|binding| self.router_mut(vhost).bind(binding));
        }
    }

    pub(super) fn remove_transient(&mut self) {
        let queues = self.queues.iter().filter(|(_, queue)| !queue.settings.durable);
        for id in queues.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove_queue(id);
        }
        for (name, vhost) in self.ledger().vhosts.clone() {
            let exchanges = vhost.exchanges.iter().filter(|(_, spec)| !spec.durable);
            self.remove_exchanges(&name, exchanges.map(|(name, _)| name.clone()).collect());
        }
    }

    /// Logs a change to what exists. Whoever asks about it next waits until it is committed.
    pub(super) fn log_topology(&mut self, record: Record, durable: bool) {
        self.journal.log(record);
        self.mark_topology(durable);
    }

    /// The same, for whatever has just been logged.
    pub(super) fn mark_topology(&mut self, durable: bool) {
        self.journal.promise_if(durable);
        self.topology_batch = self.journal.latest();
    }

    pub(super) fn router_mut(&mut self, vhost: &str) -> &mut Router {
        self.routers.get_mut(vhost).expect("the vhost exists")
    }

    pub(super) fn exchange_spec(&self, vhost: &str, name: &str) -> Option<&ExchangeSpec> {
        self.ledger().vhosts[vhost].exchanges.get(name)
    }

    pub(super) fn standard_exchanges() -> impl Iterator<Item = (&'static str, ExchangeSpec)> {
        STANDARD_EXCHANGES.into_iter().map(|(name, kind)| {
            let internal = name.starts_with("amq.rabbitmq.");
            (
                name,
                ExchangeSpec {
                    kind,
                    durable: true,
                    auto_delete: false,
                    internal,
                    arguments: TableBuf::default(),
                },
            )
        })
    }

    /// As far as they are missing.
    pub(super) fn add_standard_exchanges(&mut self, vhost: &Name) {
        for (name, spec) in Self::standard_exchanges() {
            if self.exchange_spec(vhost, name).is_none() {
                self.add_exchange(vhost, name.into(), spec).expect("it has no arguments to refuse");
            }
        }
    }

    pub(super) fn declare_exchange(
        &mut self,
        vhost: &Name,
        name: Name,
        spec: ExchangeSpec,
    ) -> Result<(), Refusal> {
        check_not_default(&name)?;
        let resource = Resource::exchange(vhost, &name);
        if let Some(current) = self.exchange_spec(vhost, &name) {
            return check_same_exchange(current, &spec, resource);
        }
        resource.check_not_reserved()?;
        self.add_exchange(vhost, name, spec)
    }

    pub(super) fn add_exchange(
        &mut self,
        vhost: &Name,
        name: Name,
        spec: ExchangeSpec,
    ) -> Result<(), Refusal> {
        let exchange = self.build_exchange(vhost, &name, &spec)?;
        let own_queues = [exchange.delay_queue.clone(), exchange.key_queue.clone()];
        self.router_mut(vhost).exchanges.insert(name.clone(), exchange);
        self.log_topology(
            Record::DeclareExchange { vhost: vhost.clone(), name, spec: spec.clone() },
            spec.durable,
        );
        own_queues.into_iter().for_each(|queue| self.add_own_queue(vhost, queue, &spec));
        Ok(())
    }

    pub(super) fn add_own_queue(&mut self, vhost: &Name, name: Option<Name>, of: &ExchangeSpec) {
        let Some(name) = name else { return };
        let spec = QueueSpec { durable: of.durable, ..QueueSpec::default() };
        self.add_queue(vhost.clone(), name, spec, None).expect("it has no arguments to refuse");
    }

    pub(super) fn inspect_exchange(&self, vhost: &str, name: &str) -> Result<(), Refusal> {
        check_not_default(name)?;
        self.exchange_spec(vhost, name)
            .map(drop)
            .ok_or_else(|| Resource::exchange(vhost, name).not_found())
    }

    pub(super) fn delete_exchange(
        &mut self,
        vhost: &Name,
        name: Name,
        if_unused: bool,
    ) -> Result<(), Refusal> {
        check_not_default(&name)?;
        let resource = Resource::exchange(vhost, &name);
        if resource.check_not_reserved().is_err() {
            return Err(ReplyCode::AccessRefused
                .because(format!("deletion of system {resource} not allowed")));
        }
        if if_unused
            && self.routers[vhost]
                .exchanges
                .get(&name)
                .is_some_and(|exchange| !exchange.bindings.is_empty())
        {
            return Err(ReplyCode::PreconditionFailed.because(format!("{resource} in use")));
        }
        self.remove_exchanges(vhost, vec![name]);
        Ok(())
    }

    /// Also removes each auto-delete exchange that this leaves with no bindings.
    pub(super) fn remove_exchanges(&mut self, vhost: &Name, mut doomed: Vec<Name>) {
        while let Some(name) = doomed.pop() {
            let Some(durable) = self.exchange_spec(vhost, &name).map(|spec| spec.durable) else {
                continue;
            };
            let outgoing = self.routers[vhost].exchanges[&name].bindings.iter().cloned().collect();
            self.remove_bindings(vhost, outgoing);
            doomed.extend(self.remove_bindings_to(vhost, &Destination::Exchange(name.clone())));
            let exchange = self.router_mut(vhost).exchanges.remove(&name).expect("just seen");
            for queue in [exchange.delay_queue, exchange.key_queue].into_iter().flatten() {
                self.routers[vhost]
                    .queues
                    .get(&queue)
                    .copied()
                    .into_iter()
                    .for_each(|id| self.remove_queue(id));
            }
            self.log_topology(Record::DeleteExchange { vhost: vhost.clone(), name }, durable);
        }
    }

    pub(super) fn remove_bindings_to(
        &mut self,
        vhost: &Name,
        destination: &Destination,
    ) -> Vec<Name> {
        let bindings = self.ledger().vhosts[vhost].bindings_to(destination).cloned().collect();
        self.remove_bindings(vhost, bindings)
    }

    /// Returns the auto-delete exchanges that have lost their last binding.
    fn remove_bindings(&mut self, vhost: &Name, bindings: Vec<Binding>) -> Vec<Name> {
        let mut unused = Vec::new();
        for binding in bindings {
            self.router_mut(vhost).unbind(&binding);
            let is_auto_delete =
                self.exchange_spec(vhost, &binding.source).is_some_and(|spec| spec.auto_delete);
            if is_auto_delete && self.routers[vhost].exchanges[&binding.source].bindings.is_empty()
            {
                unused.push(binding.source.clone());
            }
            let durable = self.is_durable(vhost, &binding);
            self.log_topology(Record::Unbind { vhost: vhost.clone(), binding }, durable);
        }
        unused
    }

    fn is_durable(&self, vhost: &str, binding: &Binding) -> bool {
        let is_durable_exchange =
            |name| self.exchange_spec(vhost, name).is_some_and(|spec| spec.durable);
        is_durable_exchange(&binding.source)
            && match &binding.destination {
                Destination::Queue(name) => {
                    self.queues[&self.routers[vhost].queues[name]].settings.durable
                }
                Destination::Exchange(name) => is_durable_exchange(name),
            }
    }

    fn check_ends(&self, session: SessionId, binding: &Binding) -> Result<(), Refusal> {
        let vhost = &self.sessions[&session].vhost;
        if let Destination::Exchange(name) = &binding.destination {
            check_not_default(name)?;
        }
        self.inspect_exchange(vhost, &binding.source)?;
        match &binding.destination {
            Destination::Queue(name) => {
                self.find_queue(session, name).and_then(|_| self.check_not_owned(session, name))
            }
            Destination::Exchange(name) => self.inspect_exchange(vhost, name),
        }
    }

    pub(super) fn bind(&mut self, session: SessionId, binding: Binding) -> Result<(), Refusal> {
        self.check_ends(session, &binding)?;
        self.add_binding(self.sessions[&session].vhost.clone(), binding)
    }

    /// Both of its ends exist.
    pub(super) fn add_binding(&mut self, vhost: Name, binding: Binding) -> Result<(), Refusal> {
        let binding = with_sorted_arguments(binding);
        let source = &self.routers[&vhost].exchanges[&binding.source];
        source.check(&binding)?;
        if !source.bindings.contains(&binding) {
            self.router_mut(&vhost).bind(&binding);
            let durable = self.is_durable(&vhost, &binding);
            self.log_topology(Record::Bind { vhost, binding }, durable);
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, session: SessionId, binding: Binding) -> Result<(), Refusal> {
        match self.check_ends(session, &binding) {
            Err(refusal) if refusal.code == ReplyCode::NotFound => return Ok(()),
            other => other?,
        }
        let (vhost, binding) =
            (self.sessions[&session].vhost.clone(), with_sorted_arguments(binding));
        if self.ledger().vhosts[&vhost].bindings.contains(&binding) {
            let unused = self.remove_bindings(&vhost, vec![binding]);
            self.remove_exchanges(&vhost, unused);
        }
        Ok(())
    }
}
