//! What the log holds: outcomes that the leader has already decided.

use std::iter;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_wire::TableBuf;

use super::{Binding, Cause, ExchangeSpec, Extent, Feed, Hiding, Pile, QueueSpec, Timer};
use crate::{
    Actor, Address, BatchNo, Edit, Event, LaneId, Millis, Name, NodeId, Place, QueueId, Rank,
    Receipt, Seq, SeqSet, SessionId,
};

/// Variants are stored by position: add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    Edit(Box<Edit>),
    DeclareExchange {
        vhost: Name,
        name: Name,
        spec: ExchangeSpec,
    },
    DeleteExchange {
        vhost: Name,
        name: Name,
    },
    Bind {
        vhost: Name,
        binding: Binding,
    },
    Unbind {
        vhost: Name,
        binding: Binding,
    },
    DeclareQueue {
        id: QueueId,
        vhost: Name,
        name: Name,
        spec: QueueSpec,
        owner: Option<SessionId>,
    },
    /// A queue with condemned messages gets another of these once they have gone.
    DeleteQueue {
        id: QueueId,
    },
    /// A fan-out is one of these for each queue, all pointing at the same data.
    Append {
        lane: LaneId,
        extent: Extent,
    },
    Remove {
        lane: LaneId,
        seqs: Range<Seq>,
        body_bytes: u64,
        /// `None` for an ack or a move.
        cause: Option<Cause>,
    },
    Purge {
        id: QueueId,
        chosen: Vec<(Rank, SeqSet)>,
        body_bytes_left: u64,
    },
    /// A delivery of each of these failed.
    Fail {
        lane: LaneId,
        seqs: Range<Seq>,
    },
    /// These are to be dead-lettered, which has to wait if their bytes are not in memory.
    Condemn {
        lane: LaneId,
        seqs: Range<Seq>,
        reason: Reason,
    },
    /// No message from `below` on has been delivered, and nor have the `unseen`.
    Mark {
        lane: LaneId,
        below: Seq,
        unseen: SeqSet,
    },
    /// Whether what is not durable will outlast this leader.
    SetClustered(bool),
    /// Answers up to serial `heard` have arrived, and can be forgotten.
    Answer {
        session: SessionId,
        heard: u64,
        answers: Answers,
    },
    EndSession {
        session: SessionId,
    },
    /// Clients of the node may hold messages of the queue.
    Read {
        id: QueueId,
        node: NodeId,
        consumes: bool,
    },
    /// Counts messages that were never stored, or that a `Remove` does not count.
    Dropped {
        id: Option<QueueId>,
        cause: Cause,
        count: u64,
    },
    /// A worker has reported an error, which has this number in [`Rank::Errors`].
    Blame {
        lane: LaneId,
        seq: Seq,
        error: Seq,
    },
    Schedule {
        id: QueueId,
        timer: Timer,
    },
    /// Those of these that are held no longer are.
    Release {
        lane: LaneId,
        seqs: Range<Seq>,
        body_bytes: u64,
    },
    /// The first of the fresh timers has fired.
    PassFresh {
        id: QueueId,
    },
    /// Some timers of the first pile have.
    PassPile {
        id: QueueId,
        rest: Option<Pile>,
    },
    /// The fresh timers have been written out, as far as they still matter.
    PileUp {
        id: QueueId,
        pile: Option<Pile>,
    },
    Pause {
        id: QueueId,
        is_paused: bool,
    },
    Redrive {
        id: QueueId,
        chosen: Vec<(Rank, SeqSet)>,
        rate: Option<u32>,
        to: Option<Name>,
        by: Actor,
    },
    /// These could not be redriven.
    Stay {
        lane: LaneId,
        seqs: Range<Seq>,
    },
    /// The queue is about to get a dead letter.
    Inherit {
        id: QueueId,
        from: QueueId,
    },
    SetArguments {
        id: QueueId,
        arguments: TableBuf,
    },
    /// The message has been pulled, or is to stay hidden for another time.
    Hide {
        lane: LaneId,
        seq: Seq,
        hiding: Hiding,
    },
    Reveal {
        lane: LaneId,
        seqs: Range<Seq>,
    },
    /// The queue is a stream's consumer group, and then has come this far.
    Feed {
        id: QueueId,
        feed: Feed,
    },
    Advance {
        id: QueueId,
        place: Place,
    },
}

/// What a session is told of some of its commands.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answers {
    pub receipt: Receipt,
    pub events: Vec<Event>,
}

/// Why a message died.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// It was due, and its delayed exchange had no queue for it.
    Unroutable,
    /// By an operator.
    Dropped,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Unroutable => "unroutable",
            Self::Dropped => "dropped",
        }
    }

    /// How it counts if the message goes to no queue. `None` if nobody has asked for that.
    pub fn cause(self) -> Option<Cause> {
        match self {
            Self::Rejected => Some(Cause::Rejected),
            Self::Expired => Some(Cause::Expired),
            Self::MaxLength => Some(Cause::MaxLength),
            Self::Dropped => Some(Cause::Purged),
            Self::DeliveryLimit | Self::Unroutable => None,
        }
    }
}

/// One entry of the log, applied whole or not at all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The oldest version of the records that can express all of its own.
    pub version: u8,
    pub number: BatchNo,
    pub time: Millis,
    /// Whether somebody waits to be told that it is on disk.
    pub promise: bool,
    pub records: Bytes,
    /// Where its data starts.
    pub address: Address,
    pub data_len: u64,
    /// The messages that the records point at. Applying a batch does not need them.
    #[serde(skip)]
    pub data: Vec<Bytes>,
}

#[derive(Debug, thiserror::Error)]
#[error("batch {0} holds a record that this version of Warren cannot read")]
pub struct UnreadableBatch(BatchNo);

impl Batch {
    /// The newest version of the records that this code knows.
    pub const VERSION: u8 = 1;

    /// The messages that it adds, from which a lost index can be made again.
    pub fn appends(&self) -> impl Iterator<Item = (LaneId, Extent)> {
        self.decode_records().filter_map(|record| match record {
            Ok(Record::Append { lane, extent }) => Some((lane, extent)),
            _ => None,
        })
    }

    pub(super) fn decode_records(&self) -> impl Iterator<Item = Result<Record, UnreadableBatch>> {
        let mut rest = &self.records[..];
        iter::from_fn(move || {
            let bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
            let decoded = postcard::take_from_bytes(bytes).ok();
            let decoded = decoded.filter(|_| self.version <= Self::VERSION);
            let decoded = decoded.ok_or(UnreadableBatch(self.number));
            Some(decoded.map(|(record, after)| {
                rest = after;
                record
            }))
        })
    }
}
