//! What each member says of itself, gathered by whichever node is asked, leader or no leader.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use warren_core::{Millis, NodeId, Query};

use super::protocol::{Standing, Turned};
use super::{Cluster, Member};
use crate::Vitals;
use crate::driver::{FrontInput, Input};

/// Longer than a failover after a crash takes, so that one does not show.
const SERVED_WITHIN: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// `None` until the node has joined one.
    pub cluster: Option<String>,
    /// The node that was asked.
    pub node: String,
    pub leader: Option<String>,
    pub members: Vec<MemberStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    /// It gets a vote once it has caught up.
    Joining,
    Mirror,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberStatus {
    pub name: String,
    pub address: String,
    pub role: Role,
    pub running: bool,
    /// Why it is not running, as far as the node that was asked can tell.
    pub trouble: Option<String>,
    pub version: Option<String>,
    /// How many entries of the log it lacks, and how much older its newest change is.
    pub lag_entries: Option<u64>,
    pub lag_ms: Option<Millis>,
    #[serde(skip)]
    pub vitals: Option<Vitals>,
}

impl Cluster {
    /// Whether a leader answers this node's sessions.
    pub async fn is_served(&self) -> bool {
        let ask = |answer| Input::Front(FrontInput::Query(Query::Committed, answer));
        timeout(SERVED_WITHIN, self.inbox.ask(ask)).await.is_ok_and(|answer| answer.is_some())
    }

    pub(super) fn names(&self) -> BTreeSet<String> {
        let listed = self.peers.iter().flat_map(|peers| peers.addresses.keys());
        listed.chain([&self.me.name]).cloned().collect()
    }

    /// `None` if the driver has stopped.
    pub(super) async fn standing(&self) -> Option<Standing> {
        Some(Standing {
            time: self.inbox.inspect(|state| state.ledger().time()).await?,
            identity: self.consensus.identity(),
            name: self.me.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            names: self.names(),
            leader: self.consensus.leader(),
            leads: self.consensus.leads(),
            next_index: self.consensus.next_index(),
            vitals: self.vitals.lock().clone(),
        })
    }

    async fn standing_of(&self, id: NodeId, member: &Member) -> Result<Standing, String> {
        let standing = match self.peers.as_ref().filter(|_| id != self.id()) {
            Some(peers) => peers.standing(member).await.map_err(|error| error.to_string())?,
            None => self.standing().await.ok_or("it is stopping")?,
        };
        (standing.identity.node == id).then_some(standing).ok_or(Turned::OtherNode.to_string())
    }

    pub async fn status(&self) -> Status {
        let mut roll = self.consensus.roll();
        // The cluster may not have heard of this node yet, or of its new name.
        let known = roll.members.entry(self.id()).or_default();
        *known = Member { is_mirror: known.is_mirror, ..self.me.clone() };
        let asking = roll.members.iter().map(|(id, member)| self.standing_of(*id, member));
        let standings = join_all(asking).await;
        let newest = standings.iter().flatten().max_by_key(|it| (it.leads, it.next_index)).cloned();

        let members = roll.members.iter().zip(standings).filter_map(|((id, member), standing)| {
            let is_replaced = roll.voters.contains(id) && roll.named(&member.name).len() > 1;
            let both = standing.as_ref().ok().zip(newest.as_ref());
            let lag_entries =
                both.map(|(own, newest)| newest.next_index.saturating_sub(own.next_index));
            let status = MemberStatus {
                name: member.name.clone(),
                address: member.address.clone(),
                role: match &standing {
                    Ok(standing) if standing.leads => Role::Leader,
                    _ if roll.voters.contains(id) => Role::Follower,
                    _ if member.is_mirror => Role::Mirror,
                    _ => Role::Joining,
                },
                running: standing.is_ok(),
                version: both.map(|(own, _)| own.version.clone()),
                lag_entries,
                // One that has applied nothing has no time yet.
                lag_ms: both.filter(|(own, _)| own.time > 0).map(
                    |(own, newest)| match lag_entries {
                        Some(0) => 0,
                        _ => newest.time.saturating_sub(own.time),
                    },
                ),
                vitals: both.map(|(own, _)| own.vitals.clone()),
                trouble: standing.err(),
            };
            (!is_replaced).then_some(status)
        });
        let mut members = Vec::from_iter(members);
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Status {
            cluster: self.consensus.identity().cluster.map(|id| id.to_string()),
            node: self.me.name.clone(),
            leader: newest.filter(|it| it.leads).map(|it| it.name),
            members,
        }
    }
}
