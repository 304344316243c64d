//! Declaring and deleting vhosts, exchanges, queues and bindings.

use std::mem;

use warren_wire::{Refusal, ReplyCode, TableBuf};

use super::Dispatcher;
use super::queue::QueueState;
use crate::arguments::{Resource, Settings, check_same_exchange, check_same_queue};
use crate::ledger::Record;
use crate::routing::{Exchange, Router};
use crate::{
    Binding, DIRECT_REPLY_TO, Destination, Event, ExchangeKind, ExchangeSpec, Name, QueueId,
    QueueSpec, Rank, Reply, SessionId, User,
};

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

fn locked(queue: Resource) -> Refusal {
    ReplyCode::ResourceLocked.because(format!(
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration."
    ))
}

/// The order of a binding's arguments does not make it another binding.
fn with_sorted_arguments(binding: Binding) -> Binding {
    let mut entries: Vec<_> = binding.arguments.as_table().iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    let arguments = entries.into_iter().map(|(key, value)| (key, value.widened())).collect();
    Binding { arguments, ..binding }
}

impl Dispatcher {
    /// Derives the routers and queue states from the ledger, then deletes what is not durable.
    pub(super) fn restore_topology(&mut self) {
        const CHECKED: &str = "it was checked when it was declared";
        let ledger = &self.journal.ledger;
        let mut transient_exchanges = Vec::new();
        for (vhost, stored) in &ledger.vhosts {
            let router = self.routers.entry(vhost.clone()).or_default();
            for (name, spec) in &stored.exchanges {
                router.exchanges.insert(
                    name.clone(),
                    Exchange::new(spec, Resource::exchange(vhost, name)).expect(CHECKED),
                );
                transient_exchanges.extend((!spec.durable).then(|| (vhost.clone(), name.clone())));
            }
        }
        for (id, queue) in ledger.queues() {
            let settings = Settings::parse(&queue.spec, Resource::queue(&queue.vhost, &queue.name))
                .expect(CHECKED);
            self.queues.insert(id, QueueState::new(settings, queue, self.now));
            self.routers
                .entry(queue.vhost.clone())
                .or_default()
                .queues
                .insert(queue.name.clone(), id);
        }
        for (vhost, stored) in &ledger.vhosts {
            let router = self.routers.entry(vhost.clone()).or_default();
            stored.bindings.iter().for_each(|binding| router.bind(binding));
        }

        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            if self.queues[&id].settings.durable { self.wake(id) } else { self.remove_queue(id) }
        }
        for (vhost, name) in transient_exchanges {
            self.remove_exchanges(&vhost, vec![name]);
        }
    }

    /// Logs a change to what exists. Whoever asks about it next waits until it is committed.
    fn log_topology(&mut self, record: Record, durable: bool) {
        self.journal.log(record);
        self.journal.promise_if(durable);
        self.topology_batch = self.journal.open();
    }

    fn router_mut(&mut self, vhost: &str) -> &mut Router {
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
    fn remove_exchanges(&mut self, vhost: &Name, mut doomed: Vec<Name>) {
        while let Some(name) = doomed.pop() {
            let Some(durable) = self.exchange_spec(vhost, &name).map(|spec| spec.durable) else {
                continue;
            };
            let outgoing = self.routers[vhost].exchanges[&name].bindings.iter().cloned().collect();
            self.remove_bindings(vhost, outgoing);
            doomed.extend(self.remove_bindings_to(vhost, &Destination::Exchange(name.clone())));
            self.router_mut(vhost).exchanges.remove(&name);
            self.log_topology(Record::DeleteExchange { vhost: vhost.clone(), name }, durable);
        }
    }

    fn remove_bindings_to(&mut self, vhost: &Name, destination: &Destination) -> Vec<Name> {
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
            Destination::Queue(name) => self.find_queue(session, name).map(drop),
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

    /// The queue of that name, unless it is exclusive to another session.
    fn find_queue(&self, session: SessionId, name: &str) -> Result<QueueId, Refusal> {
        let vhost = &self.sessions[&session].vhost;
        let resource = Resource::queue(vhost, name);
        let id = *self.routers[vhost].queues.get(name).ok_or_else(|| resource.not_found())?;
        if self.queues[&id].owner.is_some_and(|owner| owner != session) {
            return Err(locked(resource));
        }
        Ok(id)
    }

    /// Finds the queue, counts it as used for `x-expires`, and brings its counts up to date.
    pub(super) fn use_queue(&mut self, session: SessionId, name: &str) -> Result<QueueId, Refusal> {
        let id = self.find_queue(session, name)?;
        self.queue_mut(id).last_used = self.now;
        self.pump(id);
        Ok(id)
    }

    fn counts(&self, id: QueueId) -> Reply {
        let queue = &self.queues[&id];
        Reply::Counts { messages: queue.ready, consumers: queue.consumers.len() as u32 }
    }

    pub(super) fn inspect_queue(
        &mut self,
        session: SessionId,
        name: &str,
    ) -> Result<Reply, Refusal> {
        // A responder asks this to learn whether the requester is still there.
        let exists = || self.routers[&self.sessions[&session].vhost].queues.contains_key(name);
        if name == DIRECT_REPLY_TO || (name.starts_with(DIRECT_REPLY_TO) && exists()) {
            return Ok(Reply::Counts { messages: 0, consumers: 1 });
        }
        self.use_queue(session, name).map(|id| self.counts(id))
    }

    pub(super) fn declare_queue(
        &mut self,
        session: SessionId,
        name: Name,
        spec: QueueSpec,
        server_named: bool,
    ) -> Result<Reply, Refusal> {
        let vhost = self.sessions[&session].vhost.clone();
        let resource = Resource::queue(&vhost, &name);
        if !server_named {
            resource.check_not_reserved()?;
        }
        let spec = QueueSpec { durable: spec.durable && !spec.exclusive, ..spec };
        let owner = spec.exclusive.then_some(session);
        if let Some(id) = self.routers[&vhost].queues.get(&name) {
            if self.queues[id].owner != owner {
                return Err(locked(resource));
            }
            check_same_queue(&self.ledger().queues[id].spec, &spec, resource)?;
            return self.use_queue(session, &name).map(|id| self.counts(id));
        }

        let settings = Settings::parse(&spec, resource)?;
        let id = self.ledger().next_queue;
        self.router_mut(&vhost).queues.insert(name.clone(), id);
        self.log_topology(Record::DeclareQueue { id, vhost, name, spec }, settings.durable);
        self.queues.insert(
            id,
            QueueState { owner, ..QueueState::new(settings, &self.ledger().queues[&id], self.now) },
        );
        if let Some(owner) = owner.and_then(|owner| self.sessions.get_mut(&owner)) {
            owner.exclusive_queues.insert(id);
        }
        self.wake(id);
        Ok(self.counts(id))
    }

    pub(super) fn purge_queue(&mut self, session: SessionId, name: &str) -> Result<Reply, Refusal> {
        let id = self.find_queue(session, name)?;
        self.pump(id);
        let counts = self.counts(id);
        let queue = self.queue_mut(id);
        if mem::take(&mut queue.ready) > 0 {
            let lanes = queue.cursors.iter_mut();
            let ready = lanes
                .map(|cursor| (Rank::Priority(cursor.priority), mem::take(&mut cursor.ready)))
                .collect();
            let (body_bytes_left, durable) = (queue.leased_bytes, queue.settings.durable);
            self.log_topology(Record::Purge { id, ready, body_bytes_left }, durable);
            self.wake(id);
        }
        Ok(counts)
    }

    /// Unless it is refused, this sends the reply.
    pub(super) fn delete_queue(
        &mut self,
        session: SessionId,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<(), Refusal> {
        let id = match self.find_queue(session, name) {
            Err(refusal) if refusal.code == ReplyCode::NotFound => {
                self.reply(session, 0, Ok(Reply::Counts { messages: 0, consumers: 0 }));
                return Ok(());
            }
            other => other?,
        };
        self.pump(id);
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        let object = |objection| {
            ReplyCode::PreconditionFailed
                .because(format!("{} {objection}", Resource::queue(&stored.vhost, name)))
        };
        let has_dead = queue.has_condemned
            || stored.lane(Rank::Parked).is_some_and(|parked| !parked.live.is_empty());
        if if_empty && (queue.ready > 0 || has_dead) {
            return Err(object("not empty"));
        }
        if if_unused && !queue.consumers.is_empty() {
            return Err(object("in use"));
        }
        let (counts, consumers) = (self.counts(id), queue.consumers.clone());
        self.remove_queue(id);
        // The reply comes first, as in RabbitMQ: py-amqp throws at a cancel while it waits for one.
        self.reply(session, 0, Ok(counts));
        for key in consumers {
            let channel = self.forget_consumer(key).expect("the queue listed it").channel;
            self.send_in_order(
                key.session,
                0,
                Event::Cancelled { channel, consumer: key.consumer },
            );
        }
        Ok(())
    }

    /// Its consumers, if it has any, are for the caller to cancel.
    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let Some(stored) = self.ledger().queues.get(&id) else { return };
        let (vhost, name) = (stored.vhost.clone(), stored.name.clone());
        let unused = self.remove_bindings_to(&vhost, &Destination::Queue(name.clone()));
        self.remove_exchanges(&vhost, unused);
        self.router_mut(&vhost).queues.remove(&name);
        let queue = self.queues.remove(&id).expect("the ledger has it");
        self.log_topology(Record::DeleteQueue { id }, queue.settings.durable);

        if let Some(due) = queue.timer {
            self.timers.remove(&(due, id));
        }
        if let Some(owner) = queue.owner.and_then(|owner| self.sessions.get_mut(&owner)) {
            owner.exclusive_queues.remove(&id);
        }
        for getter in queue.getters {
            self.reply(getter.origin.session, 0, Ok(Reply::Empty));
        }
    }
}
