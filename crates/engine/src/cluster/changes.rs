//! Changes of members and of the leader. Any node takes a request, and the leader carries it out.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tracing::{debug, info};
use warren_core::NodeId;

use super::protocol::Application;
use super::{Cluster, Member, Peers, Purpose};
use crate::raft::Roll;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const CHANGE_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    /// The node must be running, with an empty data folder.
    Add {
        name: String,
        address: String,
        is_mirror: bool,
    },
    Remove(String),
    /// Gives a mirror a vote, once it has caught up.
    Promote(String),
    /// To the named voter, or else to whichever is furthest on.
    Transfer(Option<String>),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Refused(String),
    #[error("the cluster has no member named {0:?}")]
    NoSuchMember(String),
    #[error("no leader answered, so the change may or may not have been made")]
    NoLeader,
    #[error(
        "this node has been removed from its cluster. To join again it needs an empty data folder"
    )]
    Removed,
}

pub(super) fn refused<T>(reason: String) -> Result<T, ChangeError> {
    Err(ChangeError::Refused(reason))
}

/// Raft turns a change down only if this node has ceased to lead, or is still making another.
fn lost_lead(reason: String) -> ChangeError {
    debug!("a change of members failed: {reason}");
    ChangeError::NoLeader
}

pub(super) fn find(roll: &Roll, name: &str) -> Result<BTreeSet<NodeId>, ChangeError> {
    Some(roll.named(name))
        .filter(|ids| !ids.is_empty())
        .ok_or(ChangeError::NoSuchMember(name.into()))
}

impl Cluster {
    pub async fn change(&self, change: Change) -> Result<(), ChangeError> {
        let Some(peers) = &self.peers else {
            return refused(
                "this node runs alone: restart it with --cluster-listen and a secret".into(),
            );
        };
        let attempts = async {
            let mut is_retry = false;
            loop {
                match self.pass_to_leader(change.clone(), peers).await {
                    Err(ChangeError::NoLeader) => sleep(LOOK_EVERY).await,
                    // The attempt whose answer was lost has removed it.
                    Err(ChangeError::NoSuchMember(_))
                        if is_retry && matches!(change, Change::Remove(_)) =>
                    {
                        return Ok(());
                    }
                    result => return result,
                }
                is_retry = true;
            }
        };
        timeout(CHANGE_WITHIN, attempts).await.unwrap_or(Err(ChangeError::NoLeader))
    }

    async fn pass_to_leader(&self, change: Change, peers: &Peers) -> Result<(), ChangeError> {
        let (id, leader) = self.consensus.leader().ok_or(ChangeError::NoLeader)?;
        if id == self.id() {
            return self.make_change(change, peers).await;
        }
        let connection = peers.dial(Some(id), &leader, Purpose::Change(change)).await;
        let answer = connection.map_err(|_| ChangeError::NoLeader)?.reader.next().await;
        answer.map_err(|_| ChangeError::NoLeader)?
    }

    pub(super) async fn make_change(
        &self,
        change: Change,
        peers: &Peers,
    ) -> Result<(), ChangeError> {
        if !self.consensus.leads() {
            return Err(ChangeError::NoLeader);
        }
        match change {
            Change::Add { name, address, is_mirror } => {
                self.add(Member { name, address, is_mirror }, peers).await
            }
            Change::Remove(name) => self.remove(&name).await,
            Change::Promote(name) => {
                let (changing, roll) = (self.consensus.changing().await, self.consensus.roll());
                for id in find(&roll, &name)? {
                    let member = Member { is_mirror: false, ..roll.members[&id].clone() };
                    changing.put(id, member).await.map_err(lost_lead)?;
                }
                Ok(())
            }
            Change::Transfer(Some(name)) if name == self.me.name => Ok(()),
            Change::Transfer(name) => self.hand_over(name.as_deref()).await,
        }
    }

    async fn add(&self, member: Member, peers: &Peers) -> Result<(), ChangeError> {
        let Member { name, address, .. } = &member;
        if let Some(listed) = peers.addresses.get(name).filter(|listed| *listed != address) {
            return refused(format!("the leader's peers setting has node {name:?} at {listed}"));
        }
        let standing = match peers.standing(&member).await {
            Ok(standing) => standing,
            Err(error) => {
                return refused(format!("node {name:?} at {address} cannot be used: {error}"));
            }
        };
        let id = standing.identity.node;
        if standing.name != *name {
            return refused(format!("the node at {address} is named {:?}", standing.name));
        }
        match self.consensus.roll().members.get(&id) {
            Some(known) if known.is_mirror == member.is_mirror => Ok(()),
            Some(_) => refused(format!("node {name:?} is a member already, in another role")),
            None if standing.next_index > 0 => refused(format!(
                "node {name:?} has data of its own. Start it with an empty data folder, and with \
                 a member of this cluster among its peers"
            )),
            None => self.enrol(id, member, peers).await,
        }
    }

    /// Lets in an empty node that is expected: as one of this node's peers, or in place of a member.
    pub(super) async fn admit(
        &self,
        application: Application,
        peers: &Peers,
    ) -> Result<(), ChangeError> {
        let (Application { id, member, is_empty }, roll) = (application, self.consensus.roll());
        if !self.consensus.leads() {
            return Err(ChangeError::NoLeader);
        }
        let namesake = roll.named(&member.name).pop_first();
        let known = roll.members.get(&id).or(namesake.map(|id| &roll.members[&id]));
        let member = Member { is_mirror: known.is_some_and(|known| known.is_mirror), ..member };
        match roll.members.get(&id) {
            Some(known) if *known == member => Ok(()),
            Some(_) => self.consensus.changing().await.put(id, member).await.map_err(lost_lead),
            None if !is_empty => Err(ChangeError::Removed),
            None if known.is_some() || peers.addresses.contains_key(&member.name) => {
                self.enrol(id, member, peers).await
            }
            None => {
                refused(format!("it takes `warren cluster add {} {}`", member.name, member.address))
            }
        }
    }

    /// A voter of the same name keeps its vote, which it will never use, until the node has caught up.
    async fn enrol(&self, id: NodeId, member: Member, peers: &Peers) -> Result<(), ChangeError> {
        let (changing, roll) = (self.consensus.changing().await, self.consensus.roll());
        let namesakes = &roll.named(&member.name) - &[id].into();
        for other in &namesakes {
            let standing = peers.standing(&roll.members[other]).await;
            if *other == self.id() || standing.is_ok_and(|it| it.identity.node == *other) {
                return refused(format!("another node named {:?} is running", member.name));
            }
        }
        changing.remove_learners(&namesakes - &roll.voters).await.map_err(lost_lead)?;
        info!(node = ?member.name, mirror = member.is_mirror, "adding a member");
        changing.put(id, member).await.map_err(lost_lead)
    }

    async fn remove(&self, name: &str) -> Result<(), ChangeError> {
        let (changing, roll) = (self.consensus.changing().await, self.consensus.roll());
        let ids = find(&roll, name)?;
        let voters = &roll.voters - &ids;
        let followers = self.consensus.followers().ok_or(ChangeError::NoLeader)?;
        let answering = followers.iter().filter(|it| it.is_answering()).map(|it| it.id);
        let working = answering.chain([self.id()]).filter(|id| voters.contains(id)).count();
        if 2 * working <= voters.len() {
            return refused(format!(
                "without node {name:?}, no majority of the voters would be working"
            ));
        }
        if ids.contains(&self.id()) {
            // The next leader is asked in its turn.
            return self.hand_over(None).await.and(Err(ChangeError::NoLeader));
        }
        info!(node = ?name, "removing a member");
        changing.remove_learners(&ids - &roll.voters).await.map_err(lost_lead)?;
        if voters != roll.voters {
            changing.set_voters(voters).await.map_err(lost_lead)?;
        }
        Ok(())
    }

    /// As the leader, gives a vote to each member that is to have one, once it has caught up.
    pub(super) async fn keep_voters(self) {
        loop {
            let end_of_log = self.consensus.next_index();
            sleep(LOOK_EVERY).await;
            let (changing, roll) = (self.consensus.changing().await, self.consensus.roll());
            let Some(followers) = self.consensus.followers() else { continue };
            let newcomer = followers.iter().find(|it| {
                let waits = roll.members.get(&it.id).is_some_and(|member| !member.is_mirror);
                waits && !roll.voters.contains(&it.id) && it.is_answering() && it.next >= end_of_log
            });
            let voters = match newcomer {
                // An earlier leader left it half made.
                _ if roll.is_changing => roll.voters,
                Some(newcomer) => {
                    let name = &roll.members[&newcomer.id].name;
                    info!(node = ?name, "a member has caught up, and gets a vote");
                    &(&roll.voters - &roll.named(name)) | &[newcomer.id].into()
                }
                None => continue,
            };
            changing.set_voters(voters).await.map_err(lost_lead).ok();
        }
    }
}
