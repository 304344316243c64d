//! What each [`Edit`] does to the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Ledger;
use crate::{Edit, UserEdit, VhostEdit};

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn change<T>(place: &mut T, to: Option<T>) {
    to.into_iter().for_each(|value| *place = value);
}

impl Ledger {
    pub(super) fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::User { name, to: Some(UserEdit { password, tags }) } => {
                let user = self.users.entry(name.clone()).or_default();
                // A key that is its own secret is as public as the first password, and ends with that.
                if password.as_ref().is_some_and(|new| *new != user.password) {
                    self.access_keys.retain(|id, key| key.user != name || key.secret != *id);
                }
                change(&mut user.password, password);
                change(&mut user.tags, tags);
                self.has_had_user = true;
            }
            Edit::User { name, to: None } => {
                self.users.remove(&name);
                self.access_keys.retain(|_, key| key.user != name);
                for vhost in self.vhosts.values_mut() {
                    if vhost.grants.permissions.contains_key(&name)
                        || vhost.grants.topics.contains_key(&name)
                    {
                        let grants = &mut Arc::make_mut(vhost).grants;
                        grants.permissions.remove(&name);
                        grants.topics.remove(&name);
                    }
                }
            }
            Edit::UserLimit { user, limit, to } => self
                .users
                .get_mut(&user)
                .into_iter()
                .for_each(|user| set(&mut user.limits, limit, to)),
            Edit::Vhost {
                name,
                to: Some(VhostEdit { description, tags, defaults_to_quorum, is_protected }),
            } => self.in_vhost(&name, |vhost| {
                change(&mut vhost.settings.description, description);
                change(&mut vhost.settings.tags, tags);
                change(&mut vhost.settings.defaults_to_quorum, defaults_to_quorum);
                change(&mut vhost.settings.is_protected, is_protected);
            }),
            Edit::Vhost { name, to: None } => {
                self.vhosts.remove(&name);
                self.access_keys.retain(|_, key| key.vhost != name);
                self.queues.retain(|_, queue| queue.vhost != name);
            }
            Edit::VhostLimit { vhost, limit, to } => {
                self.in_vhost(&vhost, |vhost| set(&mut vhost.settings.limits, limit, to))
            }
            Edit::Permissions { vhost, user, to } => {
                self.in_vhost(&vhost, |vhost| set(&mut vhost.grants.permissions, user, to))
            }
            Edit::TopicPermissions { vhost, user, exchange, to } => {
                self.in_vhost(&vhost, |vhost| {
                    let topics = vhost.grants.topics.remove(&user).unwrap_or_default();
                    let left = exchange.map(|exchange| {
                        let mut topics = topics;
                        set(&mut topics, exchange, to);
                        topics
                    });
                    set(&mut vhost.grants.topics, user, left.filter(|left| !left.is_empty()));
                })
            }
            Edit::Policy { vhost, tier, name, to } => {
                self.in_vhost(&vhost, |vhost| set(&mut vhost.settings.policies, (tier, name), to))
            }
            Edit::GlobalParameter { name, to } => set(&mut self.parameters, name, to),
            Edit::AccessKey { id, to } => set(&mut self.access_keys, id, to),
            // The dispatcher makes other records of these, or none.
            Edit::Queue { .. }
            | Edit::Exchange { .. }
            | Edit::Binding { .. }
            | Edit::Disconnect { .. } => {}
        }
    }
}
