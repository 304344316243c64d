//! Names and numbers for the things that the broker keeps apart.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The name of a vhost, user, queue or exchange.
pub type Name = Arc<str>;

/// A message's place in its lane, from 0.
pub type Seq = u64;

/// A time since the Unix epoch by the leader's clock, or a duration.
pub type Millis = u64;

/// A batch's place in the log, from 1. Batch 0 is always committed.
pub type BatchNo = u64;

/// An offset in the message data of all batches laid end to end. It is the same on every node.
pub type Address = u64;

pub type ChannelId = u16;

/// Never reused, so a late command cannot touch a new queue of the same name.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId(pub u64);

/// Drawn at random for each data folder, so a node that has lost its data is a new node.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u64);

impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One client of the dispatcher, such as an AMQP connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId {
    pub node: NodeId,
    /// Never reused on that node, not even after a restart.
    pub number: u64,
}

/// Chosen by the session, and unique within it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

/// Which of a queue's lanes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Rank {
    Priority(u8),
    /// Dead letters with nowhere to go. They are never delivered.
    Parked,
}

/// A first-in, first-out list of messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneId {
    pub queue: QueueId,
    pub rank: Rank,
}

/// A map whose keys the broker chooses. Its fixed seed lets a simulation replay its order.
pub type IdMap<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

/// A map whose keys clients choose. Its seed is random, so nothing may depend on its order.
pub(crate) type NameMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
