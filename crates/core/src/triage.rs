//! What an operator can do with the messages of a queue.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{LaneId, Millis, Name, Obituary, Offset, QueueId, Rank, Run, Seq};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Triage {
    /// Changes nothing. It is answered by [`crate::Reply::Listed`], and may wait for the disk as a
    /// [`crate::Call::Get`] does.
    Browse {
        state: State,
        choice: Choice,
        after: Option<MessageId>,
        limit: u32,
    },
    /// Both are answered with the count of those chosen.
    Redrive {
        state: State,
        choice: Choice,
        rate: Option<u32>,
    },
    Drop {
        state: State,
        choice: Choice,
    },
    Pause(bool),
    /// A redrive of all that is ready, which no other may join. With no queue, each goes back.
    Move {
        to: Option<Name>,
        rate: Option<u32>,
    },
    /// Leaves in place what a redrive has yet to move, and is answered with how many that is.
    StopRedrive,
    /// Moves a consumer group of this stream or, with no offset, deletes it.
    Group {
        name: Name,
        to: Option<Offset>,
    },
}

/// Which of the messages in a state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Choice {
    All,
    Ids(Vec<MessageId>),
    Group(GroupId),
    /// The oldest of them, which spares those that came after they were counted.
    First(u64, Box<Choice>),
}

/// It holds while the [`DeadLetters`] that it came from are looked at, and for ten minutes more.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GroupId {
    pub search: String,
    pub key: u64,
}

/// One queue's.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeadLetters {
    pub vhost: Name,
    pub queue: Name,
    pub owner: Option<Name>,
    pub count: u64,
    /// How many of the redrive under way are left, and how many it had.
    pub redriving: u64,
    pub redrive_size: u64,
    /// How many have yet to be read, and are in no group.
    pub unsorted: u64,
    /// What its groups were searched for: nothing, if the queue itself was found.
    pub search: String,
    /// `None` for a user who may not read the queue.
    pub groups: Option<Vec<DeathGroup>>,
}

impl DeadLetters {
    /// In one answer.
    pub const MOST_QUEUES: usize = 200;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeathGroup {
    pub key: u64,
    pub epitaph: Epitaph,
    pub count: u64,
    pub oldest_age: Option<Millis>,
    pub owner: Option<Name>,
}

/// What the dead letters of a group have in common.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Epitaph {
    pub state: State,
    pub source: Option<Name>,
    pub reason: Option<Name>,
    /// That of the first, which is empty if none was reported.
    pub error: String,
    pub has_other_errors: bool,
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

impl Listed {
    /// Here or, for a dead letter that has had none here, in the queue that it died in.
    pub fn all_failures(&self) -> u64 {
        let earlier = || Obituary::of(&self.run.first())?.failures?.try_into().ok();
        if self.failures > 0 { self.failures.into() } else { earlier().unwrap_or(0) }
    }

    pub fn last_error(&self) -> Option<&[u8]> {
        self.error.as_deref().or_else(|| Obituary::of(&self.run.first())?.error)
    }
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
