//! Taking messages as SQS does. They are leased to no channel: they are *hidden*, which is logged, and
//! whoever has a message's handle may settle it.

use serde::{Deserialize, Serialize};

use crate::{MessageId, Millis, Run};

/// From the receive, however often it is extended.
pub const LONGEST_HIDING: Millis = 12 * 60 * 60 * 1000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Pull {
    /// Answered by [`crate::Reply::Received`] as soon as there is any message, or after `wait`.
    Receive { most: u32, hide_for: Millis, wait: Millis },
    /// Hides each for so long from now or, with `None`, deletes it. Answered by [`crate::Reply::Handled`].
    Settle(Vec<(Handle, Option<Millis>)>),
    /// Takes hidden messages too, and those that a redrive has yet to move.
    Purge,
}

/// Names one receive of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle {
    pub id: MessageId,
    /// How many deliveries came before it.
    pub failures: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub handle: Handle,
    pub run: Run,
    /// When it came, or was due.
    pub time: Millis,
    pub first_received_at: Millis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handled {
    /// Also for a delete whose handle is stale, which deletes nothing.
    Done,
    OfAnotherQueue,
    NotHidden,
    /// It would pass [`LONGEST_HIDING`].
    TooLong,
}
