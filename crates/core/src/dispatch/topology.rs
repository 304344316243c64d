//! Vhosts, exchanges and bindings.

use warren_wire::{Refusal, ReplyCode, TableBuf};

use super::Dispatcher;
use super::queue::QueueState;
use crate::arguments::{Resource, Settings, check_same_exchange};
use crate::ledger::Record;
use crate::routing::{Exchange, Router};
use crate::{Binding, Destination, ExchangeKind, ExchangeSpec, Name, QueueSpec, SessionId, User};

const STANDARD_EXCHANGES: [(&str, ExchangeKind); 6] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.rabbitmq.trace", ExchangeKind::Topic),
];

fn check_not_default(exchange: &str) -> Result<(), Refusal> {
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
        const CHECKED: &str = "it was checked when it was declared";
        let ledger = &self.journal.ledger;
        for (vhost, stored) in &ledger.vhosts {
            let router = self.routers.entry(vhost.clone()).or_default();
            for (name, spec) in &stored.exchanges {
                router.exchanges.insert(
                    name.clone(),
                    Exchange::new(spec, Resource::exchange(vhost, name)).expect(CHECKED),
                );
            }
        }
        for (id, queue) in ledger.queues() {
            let settings = Settings::parse(&queue.spec, Resource::queue(&queue.vhost, &queue.name))
                .expect(CHECKED);
            self.queues.insert(id, QueueState::new(settings, queue, self.now));
            if !queue.is_deleted {
                self.routers
                    .entry(queue.vhost.clone())
                    .or_default()
                    .queues
                    .insert(queue.name.clone(), id);
            }
        }
        for (vhost, stored) in &ledger.vhosts {
            let router = self.routers.entry(vhost.clone()).or_default();
            stored.bindings.iter().for_each(|binding| router.bind(binding));
        }
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.wake(id));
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

    fn exchange_spec(&self, vhost: &str, name: &str) -> Option<&ExchangeSpec> {
        self.ledger().vhosts[vhost].exchanges.get(name)
    }

    pub fn add_user(&mut self, name: Name, user: User) {
        self.log_topology(Record::AddUser { name, user }, true);
    }

    /// Makes the vhost and its standard exchanges, as far as they are missing.
    pub fn add_vhost(&mut self, vhost: Name) {
        if !self.routers.contains_key(&vhost) {
            self.routers.insert(vhost.clone(), Router::default());
            self.log_topology(Record::AddVhost { name: vhost.clone() }, true);
        }
        for (name, kind) in STANDARD_EXCHANGES {
            if self.exchange_spec(&vhost, name).is_some() {
                continue;
            }
            let internal = name.starts_with("amq.rabbitmq.");
            let spec = ExchangeSpec {
                kind,
                durable: true,
                auto_delete: false,
                internal,
                arguments: TableBuf::default(),
            };
            self.add_exchange(&vhost, name.into(), spec).expect("it has no arguments to refuse");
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

    fn add_exchange(
        &mut self,
        vhost: &Name,
        name: Name,
        spec: ExchangeSpec,
    ) -> Result<(), Refusal> {
        let exchange = Exchange::new(&spec, Resource::exchange(vhost, &name))?;
        let keeps_keys = |(key, _): &(&[u8], _)| {
            key.starts_with(b"x-cache-") || *key == b"x-deduplication-header"
        };
        let for_keys = spec.arguments.as_table().iter().filter(keeps_keys).collect();
        for (queue, arguments) in
            [(&exchange.delay_queue, TableBuf::default()), (&exchange.key_queue, for_keys)]
        {
            let spec = QueueSpec { durable: spec.durable, arguments, ..QueueSpec::default() };
            queue
                .clone()
                .map(|queue| self.add_queue(vhost.clone(), queue, spec, None))
                .transpose()?;
        }
        self.router_mut(vhost).exchanges.insert(name.clone(), exchange);
        let durable = spec.durable;
        self.log_topology(Record::DeclareExchange { vhost: vhost.clone(), name, spec }, durable);
        Ok(())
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
        let (vhost, binding) =
            (self.sessions[&session].vhost.clone(), with_sorted_arguments(binding));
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
