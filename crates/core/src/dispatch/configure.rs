//! The settings that a queue or an exchange runs on, and changing them while it runs.

use std::mem;

use warren_wire::{Refusal, ReplyCode, Table, TableBuf, Value};

use super::Dispatcher;
use super::keys::Keys;
use super::throttle::Throttle;
use crate::arguments::{Arguments, KEY_QUEUE, Resource, Settings, Window};
use crate::ids::NameMap;
use crate::ledger::Record;
use crate::policy::Policies;
use crate::routing::{Exchange, is_owned};
use crate::{
    Applied, DIRECT_REPLY_TO, ExchangeSpec, LaneId, Name, Queue, QueueId, QueueSpec, Rank, Seq,
    SessionId,
};

const LONGEST_ARGUMENTS: usize = 124 << 10;

impl Dispatcher {
    /// The broker's own queues have none: a policy for `.*` must not expire delayed messages.
    fn policies_of(&self, vhost: &str, name: &str, spec: &QueueSpec) -> Applied {
        match is_owned(name) || name.starts_with(DIRECT_REPLY_TO) {
            true => Applied::default(),
            false => self.routers[vhost].policies.of_queue(name, spec.kind()),
        }
    }

    /// For a queue whose arguments have been checked.
    pub(super) fn settings_of(
        &self,
        vhost: &str,
        name: &str,
        spec: &QueueSpec,
    ) -> (Settings, Applied) {
        let policies = self.policies_of(vhost, name, spec);
        let merged = match name.strip_prefix(KEY_QUEUE) {
            Some(exchange) => self.arguments_for_keys(vhost, exchange),
            None => policies.queue_arguments(spec.arguments.as_table()),
        };
        let table = merged.as_ref().unwrap_or(&spec.arguments).as_table();
        let settings =
            Settings::parse(&Arguments { table, of: Resource::queue(vhost, name) }, spec.durable);
        (settings.expect("arguments and policies are checked when they are set"), policies)
    }

    fn arguments_for_keys(&self, vhost: &str, exchange: &str) -> Option<TableBuf> {
        let (spec, running) =
            self.exchange_spec(vhost, exchange).zip(self.routers[vhost].exchanges.get(exchange))?;
        let all = running.policy.exchange_arguments(spec.arguments.as_table());
        let keeps_keys = |(key, _): &(&[u8], _)| {
            key.starts_with(b"x-cache-") || *key == b"x-deduplication-header"
        };
        running.key_queue.as_ref().map(|_| all.as_table().iter().filter(keeps_keys).collect())
    }

    /// An argument that had no effect was never checked, and then the policy is left out.
    pub(super) fn build_exchange(
        &self,
        vhost: &str,
        name: &str,
        spec: &ExchangeSpec,
    ) -> Result<Exchange, Refusal> {
        let (policy, resource) =
            (self.routers[vhost].policies.of_exchange(name), Resource::exchange(vhost, name));
        Exchange::new(spec, policy, resource)
            .or_else(|_| Exchange::new(spec, Applied::default(), resource))
    }

    /// Returns the policies that have come, changed or gone.
    pub(super) fn compile_policies(&mut self, vhost: &Name) -> Policies {
        let stored = self.journal.ledger.vhosts[vhost].settings.policies.values();
        self.routers.entry(vhost.clone()).or_default().policies.replace(stored)
    }

    pub(super) fn apply_policies(&mut self, vhost: &Name) {
        if !self.routers.contains_key(vhost) {
            return;
        }
        let (changed, router) = (self.compile_policies(vhost), &self.routers[vhost]);
        let mut exchanges = Vec::from_iter(
            router.exchanges.keys().filter(|name| changed.any_matches(name)).cloned(),
        );
        let mut queues = Vec::from_iter(
            router.queues.iter().filter(|(name, _)| changed.any_matches(name)).map(|(_, id)| *id),
        );
        // The maps' order is random, and what is logged should not be.
        exchanges.sort_unstable();
        queues.sort_unstable();

        // Of very many queues, most are alike.
        let mut worked_out = NameMap::default();
        for id in queues {
            let Queue { name, spec, .. } = &self.ledger().queues[&id];
            let policies = self.policies_of(vhost, name, spec);
            if policies != self.queues[&id].policies {
                let names = [&policies.policy, &policies.operator]
                    .map(|it| it.as_ref().map(|it| it.name.clone()));
                let settings = worked_out
                    .entry((names, spec.durable, spec.arguments.clone()))
                    .or_insert_with(|| self.settings_of(vhost, name, spec).0);
                self.reconfigure_queue(id, (settings.clone(), policies));
            }
        }
        exchanges.iter().for_each(|name| self.reconfigure_exchange(vhost, name));
    }

    pub(super) fn amend_queue(
        &mut self,
        session: SessionId,
        name: &str,
        changes: Table,
    ) -> Result<(), Refusal> {
        let id = self.find_work_queue(session, name)?;
        let Queue { vhost, spec, .. } = &self.ledger().queues[&id];
        let kept = spec.arguments.as_table().iter().filter(|(key, _)| changes.get(key).is_none());
        let spec = QueueSpec {
            arguments: kept
                .chain(changes.iter().filter(|(_, value)| *value != Value::Void))
                .collect(),
            ..spec.clone()
        };
        Settings::check(&spec, Resource::queue(vhost, name))?;
        if spec.arguments.as_table().as_bytes().len() > LONGEST_ARGUMENTS {
            return Err(
                ReplyCode::PreconditionFailed.because("a queue's arguments have at most 124 KiB")
            );
        }
        let settings = self.settings_of(vhost, name, &spec);
        self.log_topology(Record::SetArguments { id, arguments: spec.arguments }, spec.durable);
        self.reconfigure_queue(id, settings);
        Ok(())
    }

    fn reconfigure_exchange(&mut self, vhost: &Name, name: &Name) {
        let spec = self.exchange_spec(vhost, name).expect("it is running").clone();
        let new =
            self.build_exchange(vhost, name, &spec).expect("it was checked when it was declared");
        let (router, key_queue) = (self.router_mut(vhost), new.key_queue.clone());
        router.exchanges.get_mut(name).expect("it is running").reconfigure(new);
        match (router.queues.get(&*format!("{KEY_QUEUE}{name}")).copied(), key_queue) {
            (Some(id), Some(queue)) => self.reconfigure_queue(
                id,
                self.settings_of(vhost, &queue, &self.ledger().queues[&id].spec),
            ),
            (Some(id), None) => self.remove_queue(id),
            (None, queue) => self.add_own_queue(vhost, queue, &spec),
        }
    }

    fn reconfigure_queue(&mut self, id: QueueId, (settings, policies): (Settings, Applied)) {
        let (now, stored) = (self.now, &self.journal.ledger.queues[&id]);
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        let old = mem::replace(&mut queue.settings, settings);
        let new = &queue.settings;
        queue.policies = policies;
        queue.cursors.iter_mut().for_each(|cursor| cursor.head_expiry = None);
        queue.throttle = Throttle::changed(queue.throttle.take(), &old, new, now);
        if old.expires != new.expires {
            queue.last_used = now;
        }
        if old.deduplication != new.deduplication {
            queue.keys = Keys::of(new, stored);
        }
        self.troubled.extend(new.max_wait.map(|_| id));
        let has_window =
            new.deduplication.as_ref().is_some_and(|it| it.window != Window::WhileQueued);
        let regroups = (&old.group_header, old.group_concurrency)
            != (&new.group_header, new.group_concurrency);
        let re_elects = old.single_active_consumer != new.single_active_consumer;

        if !has_window && stored.lane(Rank::Keys).is_some_and(|keys| !keys.live.is_empty()) {
            let lane = LaneId { queue: id, rank: Rank::Keys };
            self.journal.log(Record::Remove {
                lane,
                seqs: 0..Seq::MAX,
                body_bytes: 0,
                cause: None,
            });
        }
        if regroups {
            self.regroup(id);
        }
        if re_elects {
            self.restart_rotation(id);
        }
        self.wake(id);
    }
}
