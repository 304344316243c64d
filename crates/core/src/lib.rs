//! Warren's queues, routing and dispatch. Nothing here does I/O or reads a clock: time comes in as
//! an argument and effects go out as data, so a seeded simulation can drive all of it.
//!
//! The [`Ledger`] is the replicated state, and changes only by applying records. The
//! [`Dispatcher`] runs on the leader: it turns clients' [`Command`]s into records, and holds back
//! each [`Event`] until the [`Batch`] that it depends on is committed. In a cluster, each node's
//! [`Gateway`] carries its sessions from one leader to the next.

mod access;
mod arguments;
mod death;
mod dispatch;
mod edit;
mod gateway;
mod ids;
mod ledger;
mod login;
mod message;
mod meter;
mod pattern;
mod policy;
mod protocol;
mod pull;
mod query;
mod routing;
mod seqs;
mod stream;
mod triage;
mod warning;

pub use access::{
    AccessKey, Actor, Grants, HashAlgorithm, Limit, Limits, PasswordHash, Permissions, Tag,
    TopicPermissions, User,
};
pub use death::{Obituary, with_failures};
pub use dispatch::{Dispatcher, Load, Loaded, Parked, Room, Source, Ticket, is_standard_exchange};
pub use edit::{Connections, Edit, Edited, UserEdit, VhostEdit};
pub use gateway::{Forward, Gateway, Notice, Receipt};
pub use ids::{
    Address, BatchNo, ChannelId, ConsumerId, IdMap, LaneId, Millis, Name, NodeId, QueueId, Rank,
    Seq, SessionId,
};
pub use ledger::{
    Batch, Binding, Churn, Destination, Drops, ExchangeKind, ExchangeSpec, Extent, FileId, Lane,
    LaneIndex, Ledger, Page, Queue, QueueSpec, Span, UnreadableBatch, VhostSettings,
};
pub use login::{Client, Login};
pub use message::{Draft, Due, Message, Messages, Run, parse_delay};
pub use meter::{Bounds, Count, Counts, Depth, Histogram, Point, Reading, SAMPLE_EVERY};
pub use pattern::Pattern;
pub use policy::{Applied, ApplyTo, Policy, Provenance, Tier};
pub use protocol::{
    Alarm, Assurance, Call, Command, Consume, DIRECT_REPLY_TO, Delivery, Event, Outcome, Publish,
    Reply, Report, Settle, Transaction,
};
pub use pull::{Handle, Handled, LONGEST_HIDING, Pull, Received};
pub use query::{
    Allowed, ChannelSummary, ConnectionSummary, ConsumerSummary, Directory, ExchangeSummary,
    Finding, GroupSummary, Measure, Outline, Query, QueueSummary, StreamSummary, Totals, Traffic,
    View,
};
pub use seqs::SeqSet;
pub use stream::{BadOffset, Offset, Place, with_offset};
pub use triage::{
    BadMessageId, Choice, DeadLetters, DeathGroup, Epitaph, GroupId, Listed, MessageId, State,
    Triage,
};
pub use warning::{Advice, AdviceKind, Alert, AlertKind};
