//! What an operator can do with the messages of a queue.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{LaneId, Millis, QueueId, Rank, Run, Seq};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Triage {
    /// Changes nothing. It is answered by [`crate::Reply::Listed`], and may wait for the disk as a
    /// [`crate::Call::Get`] does.
    Browse {
        state: State,
        after: Option<MessageId>,
        limit: u32,
    },
    /// Both are answered with the count of those chosen. With no ids, that is all in this state.
    Redrive {
        state: State,
        ids: Option<Vec<MessageId>>,
        rate: Option<u32>,
    },
    Drop {
        state: State,
        ids: Option<Vec<MessageId>>,
    },
    Pause(bool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    /// Not yet due, or waiting for a retry.
    Delayed,
    Parked,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub id: MessageId,
    pub run: Run,
    /// When it came, or is first due.
    pub time: Millis,
    pub failures: u32,
    pub error: Option<Bytes>,
}

/// It never names another message, not even in a new queue of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageId {
    pub lane: LaneId,
    pub seq: Seq,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.lane.queue.0, self.lane.rank.code(), self.seq)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the id of a message")]
pub struct BadMessageId(String);

impl FromStr for MessageId {
    type Err = BadMessageId;

    fn from_str(text: &str) -> Result<Self, BadMessageId> {
        let parse = || {
            let (queue, rest) = text.trim().split_once('-')?;
            let (rank, seq) = rest.split_once('-')?;
            let rank = Rank::from_code(rank.parse().ok()?).filter(|rank| rank.holds_messages())?;
            let seq = seq.parse().ok().filter(|seq| *seq < Seq::MAX)?;
            Some(Self { lane: LaneId { queue: QueueId(queue.parse().ok()?), rank }, seq })
        };
        parse().ok_or_else(|| BadMessageId(text.into()))
    }
}
