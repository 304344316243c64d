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
    /// Messages of that priority that were published with a delay, due or not.
    Delayed(u8),
    /// Dead letters with nowhere to go. They are never delivered.
    Parked,
    /// These three hold the queue's own notes, in the form of messages: timers, the errors that
    /// workers have reported, and the keys of a deduplication window.
    Timers,
    Errors,
    Keys,
    /// No lane's. It marks what a stream's reader is given, which is not leased.
    Replay,
}

impl Rank {
    /// Of a lane that consumers are served from.
    pub fn priority(self) -> Option<u8> {
        let (Self::Priority(priority) | Self::Delayed(priority)) = self else { return None };
        Some(priority)
    }

    pub fn is_delivered(self) -> bool {
        self.priority().is_some()
    }

    pub fn holds_messages(self) -> bool {
        self.is_delivered() || self == Self::Parked
    }

    /// Under 1,024. Lanes that are served first have lower ones.
    pub(crate) fn code(self) -> u16 {
        match self {
            Self::Priority(priority) => u16::from(!priority) * 2,
            Self::Delayed(priority) => u16::from(!priority) * 2 + 1,
            Self::Parked => 512,
            Self::Timers => 513,
            Self::Errors => 514,
            Self::Keys => 515,
            Self::Replay => 516,
        }
    }

    pub(crate) fn from_code(code: u16) -> Option<Self> {
        match (u8::try_from(code / 2), code % 2) {
            (Ok(half), 0) => Some(Self::Priority(!half)),
            (Ok(half), _) => Some(Self::Delayed(!half)),
            _ => [Self::Parked, Self::Timers, Self::Errors, Self::Keys]
                .get(usize::from(code) - 512)
                .copied(),
        }
    }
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
