//! How a connection between nodes starts: a [`Hello`], and a `Result<(), Turned>` in answer.
//!
//! Variants are sent by position, so new ones go at the end. Any other change here, or in what
//! follows a hello, needs a new version in `warren_peer`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warren_core::{Millis, NodeId};

use super::{Change, ClusterId, Identity, Member};
use crate::Vitals;
use crate::raft::RaftCall;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub from: Identity,
    /// `None` for whoever is there.
    pub to: Option<NodeId>,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Answered with a [`Standing`], whatever the caller's cluster.
    Standing,
    /// Answered with a `Result<(), ChangeError>`, as is the next.
    Change(Change),
    Join(Application),
    /// `Up`s and `Down`s follow.
    Forward,
    Raft(RaftCall),
}

/// Why a caller is turned away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Turned {
    #[error("it belongs to another cluster ({0})")]
    OtherCluster(ClusterId),
    #[error("it has been made a new cluster by `warren cluster recover`")]
    Recovered,
    #[error("it has another data folder than the member of that name")]
    OtherNode,
}

/// What a node says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub identity: Identity,
    pub name: String,
    pub version: String,
    /// Its own and those of its peers setting.
    pub names: BTreeSet<String>,
    pub leader: Option<(NodeId, Member)>,
    /// Whether it is the leader, and a majority answers it.
    pub leads: bool,
    pub next_index: u64,
    /// Of the last batch that it has applied.
    pub time: Millis,
    pub vitals: Vitals,
}

/// A node asks to be a member, or to have its name and address put right.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Application {
    pub id: NodeId,
    pub member: Member,
    pub is_empty: bool,
}
