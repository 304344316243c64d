//! Counts of the messages that went without an ack, by why.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    AutoAck,
    Rejected,
    Expired,
    MaxLength,
    /// By a purge, or by an operator's drop.
    Purged,
    Duplicate,
    Unroutable,
    Deleted,
}

const NAMES: [&str; 8] =
    ["auto_ack", "rejected", "expired", "maxlen", "purged", "duplicate", "unroutable", "deleted"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Drops(Option<Box<[u64; NAMES.len()]>>);

impl Drops {
    pub(super) fn add(&mut self, cause: Cause, count: u64) {
        if count > 0 {
            self.0.get_or_insert_default()[cause as usize] += count;
        }
    }

    pub fn by_cause(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        NAMES.into_iter().zip(self.0.as_deref().copied().unwrap_or_default())
    }
}
