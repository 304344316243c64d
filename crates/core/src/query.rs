//! Questions that change nothing and need no session. The leader answers them, whichever node is
//! asked.

use serde::{Deserialize, Serialize};

use crate::{BatchNo, Name, QueueSpec, User};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// The last batch that any client can have heard of.
    Committed,
    User(Name),
    Queues,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Committed(BatchNo),
    User(Option<User>),
    Queues(Vec<QueueSummary>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueSummary {
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    pub ready: u64,
    pub leased: u64,
    pub consumers: u32,
}
