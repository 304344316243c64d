//! What a gateway and the dispatcher say to each other, besides commands and events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Assurance, ChannelId, Command, Consume, ConsumerId, LaneId, Login, Place, QueueId, Report, Seq,
    SeqSet,
};

/// Sessions are named by [`crate::SessionId::number`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Forward {
    /// Every session of the node, with the serial of the last receipt that it has heard.
    Attach {
        heard: BTreeMap<u64, u64>,
    },
    Resume(Vec<(u64, SessionState)>),
    Commands {
        session: u64,
        heard: u64,
        commands: Vec<Command>,
    },
    /// The node is stopping.
    Leave,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Receipt(Receipt),
    /// The leader no longer knows the session.
    Ended,
    /// Every answer that the gateway had missed has been repeated. It is for no one session.
    Attached,
}

/// The effects of a session's next so many published messages and settles are committed. They are counted
/// apart because settles pass publishes that wait. A call needs no count, as it has a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// From 1, in each session.
    pub serial: u64,
    pub publishes: u32,
    pub settles: u32,
}

/// What the dispatcher knows of a session and the ledger does not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SessionState {
    pub login: Login,
    pub channels: BTreeMap<ChannelId, ChannelState>,
    /// The cost of deliveries that have yet to leave for the client.
    pub undrained: u64,
    pub is_blocked: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ChannelState {
    pub consumers: BTreeMap<ConsumerId, ConsumerState>,
    /// The deliveries that it has yet to settle, by lane and count of failures, and the bytes of their
    /// bodies. Some of their leases may have run out.
    pub leases: BTreeMap<(LaneId, u32), (SeqSet, u64)>,
    /// What its workers have asked for some of those.
    pub reports: BTreeMap<(LaneId, u32, Seq), Report>,
    pub assurance: Assurance,
    pub consumer_prefetch: u16,
    pub shared_prefetch: u16,
    pub unsettled: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerState {
    pub consume: Consume,
    pub prefetch: u16,
    pub unsettled: u32,
    /// Of a stream's reader.
    pub reading: Option<(QueueId, Place)>,
}
