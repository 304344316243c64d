//! A queue's life: declared, looked up, purged and deleted.

use warren_wire::{Refusal, ReplyCode, Value};

use super::Dispatcher;
use super::advice::{Culprit, unknown_argument};
use super::queue::QueueState;
use super::summary::is_hidden;
use crate::arguments::{Resource, Settings, check_same_queue};
use crate::ledger::Record;
use crate::{
    Count, DIRECT_REPLY_TO, Destination, Lane, Name, QueueId, QueueSpec, Rank, Reply, SessionId,
    State,
};

fn locked(queue: Resource) -> Refusal {
    ReplyCode::ResourceLocked.because(format!(
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration."
    ))
}

impl Dispatcher {
    /// The queue of that name, unless it is exclusive to another session.
    pub(super) fn find_queue(&self, session: SessionId, name: &str) -> Result<QueueId, Refusal> {
        let id = self.find_any_queue(session, name)?;
        if self.queues[&id].owner.is_some_and(|owner| owner != session) {
            return Err(locked(Resource::queue(&self.sessions[&session].vhost, name)));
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
        Reply::Counts { messages: self.queues[&id].ready, consumers: self.count_consumers(id) }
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
        let (owner, spec) =
            (spec.exclusive.then_some(session), self.with_default_type(&vhost, &name, spec));
        self.metering.add_in(&vhost, Count::QueuesDeclared);
        if let Some(id) = self.routers[&vhost].queues.get(&name) {
            if self.queues[id].owner != owner {
                return Err(locked(resource));
            }
            check_same_queue(&self.ledger().queues[id].spec, &spec, resource)?;
            return self.use_queue(session, &name).map(|id| self.counts(id));
        }

        self.check_room_for_queue(&vhost, &name)?;
        let id = self.add_queue(vhost, name, spec, owner)?;
        self.misdeclared.entry(id).and_modify(|by| *by = Culprit::of(&self.sessions[&session]));
        Ok(self.counts(id))
    }

    /// A queue from before the vhost had its default stays classic.
    pub(super) fn with_default_type(&self, vhost: &str, name: &str, spec: QueueSpec) -> QueueSpec {
        let existing =
            || self.routers[vhost].queues.get(name).map(|id| &self.ledger().queues[id].spec);
        let is_quorum = self.ledger().vhosts[vhost].settings.defaults_to_quorum
            && spec.durable
            && !spec.auto_delete
            && spec.arguments.as_table().get("x-queue-type").is_none()
            && existing().is_none_or(QueueSpec::is_quorum);
        match is_quorum {
            true => QueueSpec {
                arguments: spec.arguments.with("x-queue-type", Value::text("quorum")),
                ..spec
            },
            false => spec,
        }
    }

    pub(super) fn add_queue(
        &mut self,
        vhost: Name,
        name: Name,
        spec: QueueSpec,
        owner: Option<SessionId>,
    ) -> Result<QueueId, Refusal> {
        Settings::check(&spec, Resource::queue(&vhost, &name))?;
        let (id, durable) = (self.ledger().next_queue, spec.durable);
        self.metering.add_in(&vhost, Count::QueuesCreated);
        self.log_topology(Record::DeclareQueue { id, vhost, name, spec, owner }, durable);
        self.start_queue(id);
        if let Some(owner) = owner.and_then(|owner| self.sessions.get_mut(&owner)) {
            owner.exclusive_queues.insert(id);
        }
        Ok(id)
    }

    /// For a queue that the ledger has.
    pub(super) fn start_queue(&mut self, id: QueueId) {
        let stored = &self.journal.ledger.queues[&id];
        let queue = QueueState::new(
            self.settings_of(&stored.vhost, &stored.name, &stored.spec),
            stored,
            self.now,
        );
        if !stored.is_deleted {
            let router = self.routers.get_mut(&stored.vhost).expect("the vhost exists");
            router.queues.insert(stored.name.clone(), id);
            router.hidden_queues += usize::from(is_hidden(&stored.name));
            self.misdeclared.extend(unknown_argument(&stored.spec).map(|_| (id, None)));
        }
        self.troubled
            .extend((queue.meter.is_some() || queue.settings.max_wait.is_some()).then_some(id));
        self.stream_groups.extend(queue.fed_by.map(|stream| (stream, id)));
        self.queues.insert(id, queue);
        self.wake(id);
    }

    pub(super) fn purge_queue(&mut self, session: SessionId, name: &str) -> Result<Reply, Refusal> {
        let id = self.find_queue(session, name)?;
        self.check_not_stream(id)?;
        self.pump(id);
        let messages = self.purge(id, &[State::Ready, State::Delayed]);
        Ok(Reply::Counts { messages, consumers: self.queues[&id].consumers.len() as u32 })
    }

    /// Unless it is refused, this sends the reply.
    pub(super) fn delete_queue(
        &mut self,
        session: SessionId,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<(), Refusal> {
        self.check_not_owned(session, name)?;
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
        let is_kept = |lane: &Lane| {
            !(lane.held.is_empty() && lane.condemned.is_empty() && lane.redriving.is_empty())
                || (lane.rank == Rank::Parked && !lane.live.is_empty())
        };
        if if_empty && (queue.ready > 0 || stored.lanes.iter().any(is_kept)) {
            return Err(object("not empty"));
        }
        if if_unused && self.count_consumers(id) > 0 {
            return Err(object("in use"));
        }
        let (counts, consumers) = (self.counts(id), self.consumers_of(id).copied().collect());
        Vec::from_iter(self.groups_of(id)).into_iter().for_each(|group| self.remove_queue(group));
        self.remove_queue(id);
        // The reply comes first, as in RabbitMQ: py-amqp throws at a cancel while it waits for one.
        self.reply(session, 0, Ok(counts));
        self.cancel_orphans(consumers);
        Ok(())
    }

    /// Its consumers, if it has any, are for the caller to cancel.
    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let Some(stored) = self.ledger().queues.get(&id).filter(|stored| !stored.is_deleted) else {
            return;
        };
        let (vhost, name) = (stored.vhost.clone(), stored.name.clone());
        let unused = self.remove_bindings_to(&vhost, &Destination::Queue(name.clone()));
        self.remove_exchanges(&vhost, unused);
        let router = self.router_mut(&vhost);
        router.queues.remove(&name);
        router.hidden_queues -= usize::from(is_hidden(&name));
        self.metering.add_in(&vhost, Count::QueuesDeleted);
        self.drop_queue(id);
    }

    /// For a queue that no longer has a name. If it has dead letters to move, it stays for that.
    pub(super) fn drop_queue(&mut self, id: QueueId) {
        self.log_topology(Record::DeleteQueue { id }, self.queues[&id].settings.durable);
        self.forget_queue(id);
        if self.ledger().queues.contains_key(&id) {
            self.start_queue(id);
        }
    }

    pub(super) fn forget_queue(&mut self, id: QueueId) {
        let queue = self.queues.remove(&id).expect("the queue exists");
        self.troubled.remove(&id);
        self.misdeclared.remove(&id);
        if let Some(due) = queue.timer {
            self.timers.remove(&(due, id));
        }
        if let Some(owner) = queue.owner.and_then(|owner| self.sessions.get_mut(&owner)) {
            owner.exclusive_queues.remove(&id);
        }
        let waiters = queue.throttle.into_iter().flat_map(|throttle| throttle.waiters);
        self.intake.holding.extend(waiters.map(|(session, _)| session));
        for browser in queue.browsers {
            self.reply_to_getter(browser.origin, 0, Reply::Listed(browser.listed));
        }
        queue.fed_by.map(|stream| self.stream_groups.remove(&(stream, id)));
        for origin in queue.pulling.into_iter().flat_map(|pulling| pulling.into_origins()) {
            self.reply_to_getter(origin, 0, Reply::Received(Vec::new()));
        }
        for getter in queue.getters {
            self.reply_to_getter(getter.origin, 0, Reply::Empty);
        }
    }
}
