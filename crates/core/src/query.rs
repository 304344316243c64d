//! Questions that change nothing and need no session. The leader answers them, whichever node is
//! asked.

use serde::{Deserialize, Serialize};

use crate::{BatchNo, Drops, Millis, Name, QueueSpec, User};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// The last batch that any client can have heard of.
    Committed,
    User(Name),
    Queues,
    /// Answered with a list of one, or none.
    Queue {
        vhost: Name,
        name: Name,
    },
    Drops,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Committed(BatchNo),
    User(Option<User>),
    Queues(Vec<QueueSummary>),
    Drops(Drops),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueSummary {
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    pub ready: u64,
    pub leased: u64,
    pub delayed: u64,
    pub parked: u64,
    pub redriving: u64,
    /// How many of the latest redrive could not be moved.
    pub not_redriven: u64,
    /// How long the first ready message has waited.
    pub oldest_age: Option<Millis>,
    pub consumers: u32,
    pub is_paused: bool,
    pub drops: Drops,
}
