//! What crosses between a front door and the dispatcher. All of it can be serialised, so the two
//! need not share a process.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_wire::{Refusal, ReplyCode, TableBuf};

use crate::{
    Binding, ChannelId, ConsumerId, Due, Edit, Edited, ExchangeSpec, Handled, LaneId, Listed,
    Login, Millis, Name, Notice, Place, Pull, QueueId, QueueSpec, Received, Run, Seq, Triage,
};

/// The pseudo-queue of direct reply-to, and the start of the name of each real one.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A refusal closes the channel of the command that caused it. Later commands for that channel are
/// ignored, so a session may send any number without waiting.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Publish(Publish),
    Settle(Settle),
    /// Answered by exactly one [`Event::Reply`], in order.
    Call(ChannelId, Box<Call>),
    /// Deliveries of this much [`Delivery::cost`] have left for the client.
    Drained(u64),
    /// The client is gone.
    Disconnect,
}

impl Command {
    /// The bytes of messages that it carries, which an [`Event::Credit`] later gives back.
    pub fn cost(&self) -> u64 {
        match self {
            Self::Publish(publish) => publish.cost(),
            Self::Call(_, call) => match &**call {
                Call::Commit(transaction) => transaction.publishes.iter().map(Publish::cost).sum(),
                // A few go through under an alarm, as they may be what ends it.
                Call::Edit(edits) if edits.len() > 64 => size_of_val(&edits[..]) as u64,
                _ => 0,
            },
            _ => 0,
        }
    }
}

/// Messages with one exchange, routing key, priority, time to live and delay. A message with notes
/// travels alone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Publish {
    pub channel: ChannelId,
    pub run: Run,
    pub priority: Option<u8>,
    pub ttl: Option<Millis>,
    pub due: Due,
    pub mandatory: bool,
    pub confirm: bool,
}

impl Publish {
    pub fn cost(&self) -> u64 {
        (self.run.data.len() + size_of::<Command>()) as u64
    }
}

/// Ends deliveries to the channel, or says more about one. Their leases may have run out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settle {
    pub channel: ChannelId,
    /// `None` for messages taken by [`Call::Get`].
    pub consumer: Option<ConsumerId>,
    pub lane: LaneId,
    /// [`Delivery::failures`], which tells one delivery of a message from the next.
    pub failures: u32,
    pub seqs: Range<Seq>,
    pub body_bytes: u64,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    /// A gateway's, for a client that sends none.
    AutoAck,
    /// Both put the message back. A queue may back off after only one of them.
    Return,
    Fail,
    Reject,
    /// None yet. It is about one message.
    Report(Box<Report>),
}

/// What a worker says of a delivery that it holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The lease is to last this long from now.
    pub lease: Option<Millis>,
    /// If it fails, the message is to wait this long.
    pub retry_delay: Option<Millis>,
    pub error: Option<Bytes>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Transaction {
    pub publishes: Vec<Publish>,
    pub settles: Vec<Settle>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// The first command of a session. Its channel is ignored, as is that of `Close`.
    Connect(Login),
    /// The last, but for [`Command::Disconnect`].
    Close,
    OpenChannel,
    CloseChannel,
    /// Does nothing: its reply marks a place in the order of events.
    Ping,
    /// Says how the channel publishes from now on, for operators to see.
    Assure(Assurance),
    DeclareExchange {
        name: Name,
        spec: ExchangeSpec,
    },
    InspectExchange {
        name: Name,
    },
    /// Refused if a publish to this exchange would be.
    CheckPublish {
        exchange: Name,
    },
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    /// `server_named` says that the front door made the name up, so it may start with `amq.`.
    DeclareQueue {
        name: Name,
        spec: QueueSpec,
        server_named: bool,
    },
    InspectQueue {
        name: Name,
    },
    PurgeQueue {
        name: Name,
    },
    DeleteQueue {
        name: Name,
        if_unused: bool,
        if_empty: bool,
    },
    Bind(Binding),
    Unbind(Binding),
    /// Limits the channel's consumers together. 0 is no limit.
    ShareLimit {
        prefetch: u16,
    },
    /// Limits each later consumer, and with `running` those that the channel has now too.
    ConsumerLimit {
        prefetch: u16,
        running: bool,
    },
    Consume(Consume),
    Cancel {
        consumer: ConsumerId,
    },
    /// May wait for the disk. The session sends no other call until it has the reply.
    Get {
        queue: Name,
        no_ack: bool,
    },
    Commit(Transaction),
    /// An operator's, which reaches exclusive queues too.
    Triage {
        queue: Name,
        triage: Triage,
    },
    /// All of them are made, in one batch, or none.
    Edit(Vec<Edit>),
    /// Sets some of a queue's arguments, and removes those that are void.
    AmendQueue {
        name: Name,
        changes: TableBuf,
    },
    /// As after a `Get`, the session sends no other call until it has the reply.
    Pull {
        queue: Name,
        pull: Pull,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assurance {
    #[default]
    None,
    Confirms,
    Transactions,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consume {
    pub queue: Name,
    pub consumer: ConsumerId,
    pub tag: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: TableBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Reply(Result<Reply, Refusal>),
    Deliver {
        channel: ChannelId,
        consumer: ConsumerId,
        delivery: Delivery,
    },
    /// The fate of the channel's next `count` publishes that asked for a confirm.
    Confirm {
        channel: ChannelId,
        count: u32,
        stored: bool,
    },
    /// Mandatory messages that had no route.
    Return {
        channel: ChannelId,
        run: Run,
    },
    PublishRefused {
        channel: ChannelId,
        refusal: Refusal,
    },
    /// The consumer's queue is gone or may no longer be read, or it has held a delivery for too long.
    Cancelled {
        channel: ChannelId,
        consumer: ConsumerId,
        timed_out: bool,
    },
    /// Commands of this much [`Command::cost`] no longer take up memory.
    Credit(u64),
    /// The session's publishes wait until `Unblocked`.
    Blocked(Alarm),
    Unblocked,
    /// The broker has ended the session.
    Closed(Refusal),
    /// For the node's [`crate::Gateway`]. No session sees it.
    Notice(Notice),
}

pub(crate) fn shutdown() -> Refusal {
    ReplyCode::ConnectionForced.because("broker forced connection closure with reason 'shutdown'")
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The channel had been closed by an earlier refusal.
    Ignored,
    Counts {
        messages: u64,
        consumers: u32,
    },
    Got {
        delivery: Delivery,
        remaining: u64,
    },
    Empty,
    Listed(Vec<Listed>),
    Edited(Edited),
    Received(Vec<Received>),
    Handled(Vec<Handled>),
    /// The stream of a new reader, and where it starts.
    Reading(QueueId, Place),
}

impl Reply {
    pub(crate) fn reading(&self) -> Option<(QueueId, Place)> {
        if let Self::Reading(stream, place) = self { Some((*stream, *place)) } else { None }
    }
}

/// Consecutive messages of one lane, leased to a channel unless it asked for no acks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub lane: LaneId,
    pub first: Seq,
    pub run: Run,
    pub redelivered: bool,
    /// How many earlier deliveries of each of these failed.
    pub failures: u32,
    /// The last that a worker reported. A message that has one comes alone.
    pub error: Option<Bytes>,
}

impl Delivery {
    /// About the bytes that it takes on the way to the client.
    pub fn cost(&self) -> u64 {
        const FRAMING: u64 = 64;
        (self.run.data.len() + self.error.as_ref().map_or(0, Bytes::len)) as u64
            + FRAMING * u64::from(self.run.count)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alarm {
    Disk,
    Memory,
    QueueFull,
    /// Too brief and too usual for a client to be told.
    Rate,
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Disk => "low on disk",
            Self::Memory => "low on memory",
            Self::QueueFull => "a queue is full",
            Self::Rate => "over a queue's publish rate",
        })
    }
}
