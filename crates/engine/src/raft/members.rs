//! Who the members are, how far each has got, and the changes that Raft makes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::alias::MembershipOf;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant, LogIdOptionExt};
use tokio::sync::MutexGuard;
use warren_core::NodeId;

use super::{Consensus, LEASE, Types};
use crate::cluster::{Identity, Member};

/// The members at one time.
#[derive(Debug, Clone, Default)]
pub(crate) struct Roll {
    pub members: BTreeMap<NodeId, Member>,
    /// During a change, those that it leads to.
    pub voters: BTreeSet<NodeId>,
    pub is_changing: bool,
}

impl Roll {
    pub(super) fn of(membership: &MembershipOf<Types>) -> Self {
        let stages = membership.get_joint_config();
        Self {
            members: membership.nodes().map(|(id, member)| (*id, member.clone())).collect(),
            voters: stages.last().cloned().unwrap_or_default(),
            is_changing: stages.len() > 1,
        }
    }

    /// There are two while a node that has lost its data is catching up.
    pub fn named(&self, name: &str) -> BTreeSet<NodeId> {
        self.members.iter().filter(|(_, it)| it.name == name).map(|(id, _)| *id).collect()
    }
}

/// Another member, as the leader sees it.
pub(crate) struct Follower {
    pub id: NodeId,
    /// The first index that it is not known to have.
    pub next: u64,
    /// `None` if it has never answered this leader.
    pub silence: Option<Duration>,
}

impl Follower {
    pub fn is_answering(&self) -> bool {
        self.silence.is_some_and(|silence| silence < LEASE)
    }
}

/// Leave to change the members, which one caller has at a time.
pub(crate) struct Changing<'a>(&'a Consensus, #[expect(dead_code)] MutexGuard<'a, ()>);

impl Consensus {
    pub fn roll(&self) -> Roll {
        self.read_metrics(|metrics| Roll::of(metrics.membership_config.membership()))
    }

    /// Who this node last knew to lead.
    pub fn leader(&self) -> Option<(NodeId, Member)> {
        self.read_metrics(|metrics| {
            let id = metrics.current_leader?;
            Some((id, metrics.membership_config.get_node(&id)?.clone()))
        })
    }

    /// Returns when [`Self::leader`] has some other answer, or Raft has ended.
    pub async fn leader_changes_from(&self, known: Option<NodeId>) {
        let mut changes = self.raft.server_metrics();
        while self.leader().map(|(id, _)| id) == known && changes.changed().await.is_ok() {}
    }

    /// Returns when the node is no longer a member, or Raft has ended.
    pub async fn is_removed(&self, id: NodeId) {
        let mut changes = self.raft.server_metrics();
        let is_member = || self.read_metrics(|now| now.membership_config.get_node(&id).is_some());
        while is_member() && changes.changed().await.is_ok() {}
    }

    /// The first entry that this node has yet to write.
    pub fn first_unwritten(&self) -> Option<u64> {
        let table = self.log.table.lock();
        let unwritten = table.slots.iter().rev().take_while(|slot| slot.placed.is_none());
        unwritten.last().map(|slot| slot.log_id.index)
    }

    pub fn next_index(&self) -> u64 {
        self.log.table.lock().last_log_id().next_index()
    }

    /// `None` unless this node is the leader.
    pub fn followers(&self) -> Option<Vec<Follower>> {
        self.read_metrics(|metrics| {
            let (matched, heard) = metrics.replication.as_ref().zip(metrics.heartbeat.as_ref())?;
            let others = matched.iter().filter(|(id, _)| **id != metrics.id);
            let followers = others.map(|(id, matched)| Follower {
                id: *id,
                next: matched.next_index(),
                silence: heard.get(id).copied().flatten().map(|at| at.into_inner().elapsed()),
            });
            Some(followers.collect())
        })
    }

    /// Starts a cluster of nodes that all have empty logs.
    pub async fn initialize(
        &self,
        me: Identity,
        voters: BTreeMap<NodeId, Member>,
    ) -> Result<(), String> {
        self.set_identity(me);
        self.raft.initialize(voters).await.map_err(|error| error.to_string())
    }

    /// Asks `to` to take over. That may not happen.
    pub async fn transfer(&self, to: NodeId) {
        self.raft.trigger().transfer_leader(to).await.ok();
    }

    pub async fn changing(&self) -> Changing<'_> {
        Changing(self, self.changing.lock().await)
    }
}

impl Changing<'_> {
    /// Adds a node that does not vote, or changes what is known of a member.
    pub async fn put(&self, id: NodeId, member: Member) -> Result<(), String> {
        self.change(ChangeMembers::SetNodes(BTreeMap::from([(id, member)]))).await
    }

    /// Voters that are left out are members no longer.
    pub async fn set_voters(&self, voters: BTreeSet<NodeId>) -> Result<(), String> {
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    pub async fn remove_learners(&self, ids: BTreeSet<NodeId>) -> Result<(), String> {
        if ids.is_empty() { Ok(()) } else { self.change(ChangeMembers::RemoveNodes(ids)).await }
    }

    async fn change(&self, change: ChangeMembers<NodeId, Member>) -> Result<(), String> {
        let changed = self.0.raft.change_membership(change, false).await;
        changed.map(drop).map_err(|error| error.to_string())
    }
}
