//! Checks a list of edits as a whole, so that making them cannot fail half way.

use std::collections::{BTreeMap, BTreeSet};

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use super::topology::check_not_default;
use crate::arguments::{Resource, Settings};
use crate::routing::{Exchange, is_owned};
use crate::{Applied, Binding, Destination, Edit, Limit, Name, Pattern, Tag, User};

/// What the edits so far will have changed.
struct Draft<'a> {
    dispatcher: &'a Dispatcher,
    /// Whether each is an administrator, or `None` if it is deleted.
    users: BTreeMap<&'a Name, Option<bool>>,
    vhosts: BTreeMap<&'a Name, bool>,
    queues: BTreeSet<(&'a Name, &'a Name)>,
    exchanges: BTreeMap<(&'a Name, Name), Exchange>,
}

fn invalid(reason: String) -> Refusal {
    ReplyCode::PreconditionFailed.because(reason)
}

fn check_name(of: &str, name: &str) -> Result<(), Refusal> {
    match name.len() {
        1..=255 => Ok(()),
        len => Err(invalid(format!("the name of {of} has 1 to 255 bytes, not {len}"))),
    }
}

impl Dispatcher {
    pub(super) fn vet(&self, edits: &[Edit]) -> Result<(), Refusal> {
        let (users, vhosts, queues, exchanges) = Default::default();
        let mut draft = Draft { dispatcher: self, users, vhosts, queues, exchanges };
        edits.iter().try_for_each(|edit| draft.take(edit))?;
        // With none, nobody could put anything right.
        let stays = |(name, user): (&Name, &User)| {
            user.has(Tag::Administrator) && !draft.users.contains_key(name)
        };
        if draft.users.is_empty()
            || draft.users.values().any(|it| *it == Some(true))
            || self.ledger().users.iter().any(stays)
        {
            return Ok(());
        }
        Err(invalid("that would leave no administrator".into()))
    }
}

impl<'a> Draft<'a> {
    fn take(&mut self, edit: &'a Edit) -> Result<(), Refusal> {
        match edit {
            Edit::User { name, to } => {
                check_name("a user", name)?;
                let is_administrator = to.as_ref().map(|to| match to.tags.clone() {
                    Some(tags) => User { tags, ..User::default() }.has(Tag::Administrator),
                    None => self.user(name) == Some(true),
                });
                self.users.insert(name, is_administrator);
            }
            Edit::Vhost { name, to } => self.take_vhost(name, to.is_some())?,
            Edit::UserLimit { limit: Limit::MaxQueues, .. } => {
                return Err(invalid("a user's limits are max-connections and max-channels".into()));
            }
            Edit::VhostLimit { limit: Limit::MaxChannels, .. } => {
                return Err(invalid("a vhost's limits are max-connections and max-queues".into()));
            }
            Edit::UserLimit { user, .. } => self.check_user(user)?,
            Edit::VhostLimit { vhost, .. } => self.check_vhost(vhost)?,
            Edit::Permissions { vhost, user, to } => {
                let patterns = to.iter().flat_map(|to| [&to.configure, &to.write, &to.read]);
                self.check_grant(
                    vhost,
                    user,
                    patterns.into_iter().try_for_each(|it| Pattern::new(it).map(drop)),
                )?
            }
            Edit::TopicPermissions { vhost, user, to, .. } => {
                self.check_grant(vhost, user, to.iter().try_for_each(|to| to.check(vhost, user)))?
            }
            Edit::Policy { vhost, name, to, .. } => {
                self.check_vhost(vhost)?;
                check_name("a policy", name)?;
                to.iter().try_for_each(|policy| policy.check(vhost))?
            }
            Edit::GlobalParameter { name, .. } => check_name("a parameter", name)?,
            Edit::Queue { vhost, name, spec, .. } => {
                self.check_vhost(vhost)?;
                check_name("a queue", name)?;
                // RabbitMQ exports durable queues that it has named itself.
                if !name.starts_with("amq.gen-") {
                    Resource::queue(vhost, name).check_not_reserved()?;
                }
                Settings::check(spec, Resource::queue(vhost, name))?;
                self.queues.insert((vhost, name));
            }
            Edit::Exchange { vhost, name, spec } => {
                self.check_vhost(vhost)?;
                check_name("an exchange", name)?;
                let resource = Resource::exchange(vhost, name);
                let exchange = Exchange::new(spec, Applied::default(), resource)?;
                if self.exchange(vhost, name).is_err() {
                    resource.check_not_reserved()?;
                    self.exchanges.insert((vhost, name.clone()), exchange);
                }
            }
            Edit::Binding { vhost, binding } => self.check_binding(vhost, binding)?,
            Edit::AccessKey { id, to } => {
                check_name("an access key", id)?;
                to.iter().try_for_each(|key| self.check_grant(&key.vhost, &key.user, Ok(())))?
            }
            Edit::Disconnect { .. } => {}
        }
        Ok(())
    }

    fn take_vhost(&mut self, name: &'a Name, exists: bool) -> Result<(), Refusal> {
        check_name("a vhost", name)?;
        let stored = self.dispatcher.ledger().vhosts.get(name);
        if !exists && stored.is_some_and(|it| it.settings.is_protected) {
            return Err(invalid(format!("vhost '{name}' is protected from deletion")));
        }
        if self.vhosts.insert(name, exists) == Some(false) {
            return Err(invalid(format!("vhost '{name}' has just been deleted")));
        }
        for (exchange, spec) in Dispatcher::standard_exchanges().filter(|_| stored.is_none()) {
            let made =
                Exchange::new(&spec, Applied::default(), Resource::exchange(name, exchange))?;
            self.exchanges.insert((name, exchange.into()), made);
        }
        Ok(())
    }

    fn user(&self, name: &Name) -> Option<bool> {
        let stored =
            || self.dispatcher.ledger().user(name).map(|user| user.has(Tag::Administrator));
        self.users.get(name).copied().unwrap_or_else(stored)
    }

    fn check_user(&self, name: &Name) -> Result<(), Refusal> {
        self.user(name)
            .map(drop)
            .ok_or_else(|| ReplyCode::NotFound.because(format!("user '{name}' not found")))
    }

    fn check_vhost(&self, name: &Name) -> Result<(), Refusal> {
        let exists = self
            .vhosts
            .get(name)
            .copied()
            .unwrap_or_else(|| self.dispatcher.routers.contains_key(name));
        exists
            .then_some(())
            .ok_or_else(|| ReplyCode::NotFound.because(format!("vhost '{name}' not found")))
    }

    fn check_grant(
        &self,
        vhost: &Name,
        user: &Name,
        patterns: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.check_vhost(vhost)?;
        self.check_user(user)?;
        patterns.map_err(|it| {
            invalid(format!("permissions of user '{user}' in vhost '{vhost}': {}", it.reason))
        })
    }

    fn exchange(&self, vhost: &'a Name, name: &Name) -> Result<&Exchange, Refusal> {
        check_not_default(name)?;
        let stored =
            self.dispatcher.routers.get(vhost).and_then(|router| router.exchanges.get(name));
        stored
            .or_else(|| self.exchanges.get(&(vhost, name.clone())))
            .ok_or_else(|| Resource::exchange(vhost, name).not_found())
    }

    fn check_binding(&self, vhost: &'a Name, binding: &'a Binding) -> Result<(), Refusal> {
        let check = || {
            self.check_vhost(vhost)?;
            self.exchange(vhost, &binding.source)?.check(binding)?;
            let name = match &binding.destination {
                Destination::Exchange(name) => return self.exchange(vhost, name).map(drop),
                Destination::Queue(name) => name,
            };
            let stored = self
                .dispatcher
                .routers
                .get(vhost)
                .is_some_and(|router| router.queues.contains_key(name));
            let exists = (stored && !is_owned(name)) || self.queues.contains(&(vhost, name));
            exists.then_some(()).ok_or_else(|| Resource::queue(vhost, name).not_found())
        };
        check().map_err(|it: Refusal| {
            let (source, destination) = (&binding.source, binding.destination.name());
            it.code.because(format!("binding from '{source}' to '{destination}': {}", it.reason))
        })
    }
}
