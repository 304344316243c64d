//! How nodes find each other, form a cluster, and change who is in it.

mod changes;
mod forwarding;
mod hand_over;
mod joining;
mod peers;
mod protocol;
mod server;
mod status;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use warren_core::NodeId;

pub use self::changes::{Change, ChangeError};
pub(crate) use self::joining::wait_for_other_leader;
pub(crate) use self::peers::{DialError, Peers};
pub(crate) use self::protocol::Purpose;
pub use self::status::{MemberStatus, Role, Status};
use crate::driver::Inbox;
use crate::raft::Consensus;
use crate::{Vitals, random};

#[derive(Clone)]
pub struct ClusterConfig {
    pub secret: Vec<u8>,
    /// Where the other nodes reach this one, as `HOST:PORT`.
    pub address: String,
    /// The other nodes' addresses, by name. They count for more than those that the cluster has.
    pub peers: BTreeMap<String, String>,
}

/// A node, as the cluster knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: String,
    pub address: String,
    /// Any other member is given a vote once it has caught up.
    pub is_mirror: bool,
}

/// It also names the Raft group, of which a cluster has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterId(u64);

impl ClusterId {
    pub fn draw() -> Self {
        Self(u64::from_le_bytes(random()))
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Whose a data folder is. The default is nobody's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node: NodeId,
    pub cluster: Option<ClusterId>,
    /// The cluster that this one was recovered from.
    pub former: Option<ClusterId>,
}

impl Identity {
    pub fn draw(cluster: Option<ClusterId>, former: Option<ClusterId>) -> Self {
        Self { node: NodeId(u64::from_le_bytes(random())), cluster, former }
    }
}

/// A handle on this node's part in its cluster. A lone node is a cluster too, with no peers.
#[derive(Clone)]
pub(crate) struct Cluster(Arc<Parts>);

pub(crate) struct Parts {
    pub me: Member,
    pub consensus: Consensus,
    pub peers: Option<Peers>,
    pub inbox: Inbox,
    pub vitals: Mutex<Vitals>,
}

impl Deref for Cluster {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Cluster {
    /// A node with peers needs a listener for them.
    pub fn start(parts: Parts, listeners: Vec<TcpListener>) -> Self {
        let cluster = Self(parts.into());
        if let Some(peers) = &cluster.peers {
            for listener in listeners {
                tokio::spawn(cluster.clone().accept(listener, peers.clone()));
            }
            tokio::spawn(cluster.clone().keep_uplink(peers.clone()));
            tokio::spawn(cluster.clone().keep_joined(peers.clone()));
            tokio::spawn(cluster.clone().keep_voters());
            tokio::spawn(cluster.clone().watch_own_disk());
        }
        cluster
    }

    pub fn id(&self) -> NodeId {
        self.consensus.id()
    }
}
