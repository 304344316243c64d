//! Warren's queues, routing and dispatch. Nothing here does I/O or reads a clock: time comes in as
//! an argument and effects go out as data, so a seeded simulation can drive all of it.
//!
//! The [`Ledger`] is the replicated state, and changes only by applying records. The
//! [`Dispatcher`] runs on the leader: it turns clients' [`Command`]s into records, and holds back
//! each [`Event`] until the [`Batch`] that it depends on is committed. In a cluster, each node's
//! [`Gateway`] carries its sessions from one leader to the next.

mod arguments;
mod death;
mod dispatch;
mod gateway;
mod ids;
mod ledger;
mod message;
mod protocol;
mod query;
mod routing;
mod seqs;
mod triage;

pub use death::{Obituary, with_failures};
pub use dispatch::{Dispatcher, Load, Loaded, Parked, Room, Source, Ticket};
pub use gateway::{Forward, Gateway, Notice, Receipt};
pub use ids::{
    Address, BatchNo, ChannelId, ConsumerId, IdMap, LaneId, Millis, Name, NodeId, QueueId, Rank,
    Seq, SessionId,
};
pub use ledger::{
    Batch, Binding, Churn, Destination, Drops, ExchangeKind, ExchangeSpec, Extent, FileId, Lane,
    LaneIndex, Ledger, Page, Queue, QueueSpec, Span, UnreadableBatch, User,
};
pub use message::{Draft, Due, Message, Messages, Run, parse_delay};
pub use protocol::{
    Alarm, Call, Command, Consume, DIRECT_REPLY_TO, Delivery, Event, Outcome, Publish, Reply,
    Report, Settle, Transaction,
};
pub use query::{Finding, Query, QueueSummary};
pub use seqs::SeqSet;
pub use triage::{BadMessageId, Listed, MessageId, State, Triage};
