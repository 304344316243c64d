//! Makes an operator's edits, and brings what is running into line with them.

use std::collections::BTreeSet;

use warren_wire::{Refusal, ReplyCode};

use super::Dispatcher;
use crate::arguments::{Resource, check_same_exchange, check_same_queue};
use crate::ledger::Record;
use crate::{
    AccessKey, Actor, Connections, Edit, Edited, Event, Name, PasswordHash, Permissions, QueueSpec,
    SessionId, Tag, UserEdit, VhostEdit,
};

impl Dispatcher {
    pub fn add_administrator(&mut self, name: Name, password: PasswordHash) {
        let to = Some(UserEdit {
            password: Some(Some(password)),
            tags: Some(vec!["administrator".into()]),
        });
        self.log_edit(Edit::User { name: name.clone(), to });
        for vhost in Vec::from_iter(self.ledger().vhosts.keys().cloned()) {
            self.log_edit(Edit::Permissions {
                vhost,
                user: name.clone(),
                to: Some(Permissions::all()),
            });
        }
    }

    pub fn add_access_key(&mut self, id: Name, key: AccessKey) {
        self.log_edit(Edit::AccessKey { id, to: Some(key) });
    }

    /// If it is missing, makes it for the administrators to use.
    pub fn add_vhost(&mut self, vhost: Name) {
        if self.routers.contains_key(&vhost) {
            return self.add_standard_exchanges(&vhost);
        }
        self.make(Edit::Vhost { name: vhost.clone(), to: Some(VhostEdit::default()) });
        let administrators =
            self.ledger().users.iter().filter(|(_, user)| user.has(Tag::Administrator));
        for user in Vec::from_iter(administrators.map(|(name, _)| name.clone())) {
            self.log_edit(Edit::Permissions {
                vhost: vhost.clone(),
                user,
                to: Some(Permissions::all()),
            });
        }
    }

    pub(super) fn edit(&mut self, session: SessionId, edits: Vec<Edit>) -> Result<Edited, Refusal> {
        let actor = self.sessions[&session].actor.clone();
        edits.iter().try_for_each(|edit| self.authorise_edit(&actor, edit))?;
        self.vet(&edits)?;

        let (mut users, mut vhosts) = (BTreeSet::new(), BTreeSet::new());
        for edit in &edits {
            match edit {
                Edit::User { name: user, to: None }
                | Edit::Permissions { user, .. }
                | Edit::TopicPermissions { user, .. } => users.insert(Actor::User(user.clone())),
                Edit::Policy { vhost, .. } => vhosts.insert(vhost.clone()),
                _ => false,
            };
        }
        let existed = edits.first().is_some_and(|edit| self.has_subject_of(edit));
        let unchanged = edits.into_iter().filter_map(|edit| self.make(edit)).collect();

        vhosts.iter().for_each(|vhost| self.apply_policies(vhost));
        self.rights
            .retain(|(actor, vhost), _| !users.contains(actor) && self.routers.contains_key(vhost));
        let affected = self.sessions.iter().filter(|(_, session)| users.contains(&session.actor));
        Vec::from_iter(affected.map(|(id, _)| *id))
            .into_iter()
            .for_each(|id| self.review_rights(id));
        Ok(Edited { existed, unchanged })
    }

    fn has_subject_of(&self, edit: &Edit) -> bool {
        let ledger = self.ledger();
        let vhost = |name| ledger.vhosts.get(name);
        match edit {
            Edit::User { name, .. } => ledger.users.contains_key(name),
            Edit::Vhost { name, .. } => ledger.vhosts.contains_key(name),
            Edit::Permissions { vhost: name, user, .. } => {
                vhost(name).is_some_and(|it| it.grants.permissions.contains_key(user))
            }
            Edit::TopicPermissions { vhost: name, user, exchange, .. } => {
                let topics = vhost(name).and_then(|it| it.grants.topics.get(user));
                topics.is_some_and(|topics| {
                    exchange.iter().all(|exchange| topics.contains_key(exchange))
                })
            }
            Edit::Policy { vhost: of, tier, name, .. } => vhost(of)
                .is_some_and(|it| it.settings.policies.contains_key(&(*tier, name.clone()))),
            Edit::AccessKey { id, .. } => ledger.access_keys.contains_key(id),
            Edit::GlobalParameter { name, .. } => ledger.parameters.contains_key(name),
            Edit::Disconnect { whom: whom @ Connections::Named(_), .. } => {
                !self.sessions_of_clients(whom).is_empty()
            }
            _ => true,
        }
    }

    /// Says so if it leaves something as it is that the edit wanted otherwise.
    fn make(&mut self, edit: Edit) -> Option<String> {
        const VETTED: &str = "it was vetted";
        match edit {
            Edit::Queue { vhost, name, spec, is_typed } => {
                let spec = QueueSpec { exclusive: false, ..spec };
                let spec =
                    if is_typed { spec } else { self.with_default_type(&vhost, &name, spec) };
                let Some(id) = self.routers[&vhost].queues.get(&name) else {
                    self.add_queue(vhost, name, spec, None).expect(VETTED);
                    return None;
                };
                return check_same_queue(
                    &self.ledger().queues[id].spec,
                    &spec,
                    Resource::queue(&vhost, &name),
                )
                .err()
                .map(|it| it.reason);
            }
            Edit::Exchange { vhost, name, spec } => match self.exchange_spec(&vhost, &name) {
                Some(current) => {
                    return check_same_exchange(current, &spec, Resource::exchange(&vhost, &name))
                        .err()
                        .map(|it| it.reason);
                }
                None => self.add_exchange(&vhost, name, spec).expect(VETTED),
            },
            Edit::Binding { vhost, binding } => self.add_binding(vhost, binding).expect(VETTED),
            Edit::Disconnect { whom, reason } => {
                self.close_sessions(self.sessions_of_clients(&whom), &reason)
            }
            Edit::User { ref name, to: None } => {
                let sessions = self.sessions_of_clients(&Connections::OfUser(name.clone()));
                self.close_sessions(sessions, &format!("user '{name}' is deleted"));
                self.log_edit(edit);
            }
            Edit::Vhost { ref name, to: Some(_) } => {
                let name = name.clone();
                self.routers.entry(name.clone()).or_default();
                self.log_edit(edit);
                self.add_standard_exchanges(&name);
            }
            Edit::Vhost { ref name, to: None } => {
                self.empty_vhost(name);
                self.log_edit(edit);
            }
            edit => self.log_edit(edit),
        }
        None
    }

    fn log_edit(&mut self, edit: Edit) {
        self.log_topology(Record::Edit(edit.into()), true);
    }

    fn empty_vhost(&mut self, vhost: &Name) {
        let sessions = self.sessions.iter().filter(|(_, session)| session.vhost == *vhost);
        self.close_sessions(
            sessions.map(|(id, _)| *id).collect(),
            &format!("vhost '{vhost}' is deleted"),
        );
        let queues = self.ledger().queues().filter(|(_, queue)| queue.vhost == *vhost);
        for id in Vec::from_iter(queues.map(|(id, _)| id)) {
            self.journal.log(Record::DeleteQueue { id });
            self.forget_queue(id);
        }
        self.routers.remove(vhost);
        self.metering.forget_vhost(vhost);
    }

    pub(super) fn sessions_of_clients(&self, whom: &Connections) -> Vec<SessionId> {
        let chosen = self.sessions.iter().filter(|(_, session)| {
            match (whom, &session.client, &session.actor) {
                (Connections::Named(name), Some(client), _) => client.name == *name,
                (Connections::OfUser(name), Some(_), Actor::User(user)) => user == name,
                _ => false,
            }
        });
        chosen.map(|(id, _)| *id).collect()
    }

    pub(super) fn close_sessions(&mut self, ids: Vec<SessionId>, reason: &str) {
        for id in ids {
            self.send_in_order(id, 0, Event::Closed(ReplyCode::ConnectionForced.because(reason)));
            self.disconnect(id);
        }
    }
}
