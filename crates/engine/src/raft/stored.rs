//! Raft's part of the log and of a checkpoint, and reading it back at start-up.

use std::sync::Arc;

use bytes::Bytes;
use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{BasicNode, EntryPayload, Membership, StoredMembership};
use serde::{Deserialize, Serialize};
use warren_store::{Disk, Entry, Options, Recovered, Recovery, StoreError};

use super::log_store::{Slot, Table};
use super::{Applied, Proposal, Types};

/// The `consensus` of an entry in the store.
#[derive(Serialize, Deserialize)]
pub(super) enum Item {
    Vote(VoteOf<Types>),
    Entry { log_id: LogIdOf<Types>, membership: Option<Membership<u64, BasicNode>> },
}

/// The `consensus` of a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    pub vote: Option<VoteOf<Types>>,
    pub applied: Applied,
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("a vector takes any length").into()
}

pub(super) fn to_stored(entry: EntryOf<Types>) -> Entry {
    let (batch, membership) = match entry.payload {
        EntryPayload::Blank => (None, None),
        EntryPayload::Normal(Proposal(batch)) => (Some(batch), None),
        EntryPayload::Membership(membership) => (None, Some(membership)),
    };
    Entry { consensus: encode(&Item::Entry { log_id: entry.log_id, membership }), batch }
}

/// `None` if it is not one of Raft's entries.
pub(super) fn from_stored(entry: Entry) -> Option<EntryOf<Types>> {
    let Ok(Item::Entry { log_id, membership }) = postcard::from_bytes(&entry.consensus) else {
        return None;
    };
    let payload = match (entry.batch, membership) {
        (Some(batch), _) => EntryPayload::Normal(Proposal(batch)),
        (None, Some(membership)) => EntryPayload::Membership(membership),
        (None, None) => EntryPayload::Blank,
    };
    Some(openraft::Entry { log_id, payload })
}

pub(super) struct Replayed {
    pub recovered: Recovered,
    pub table: Table,
    pub checkpointed: Applied,
    pub applied: Applied,
}

/// Applies the whole log as it is read. With one voter, nobody can overrule an entry on its disk.
pub(super) fn replay(disk: Arc<dyn Disk>, options: Options) -> Result<Replayed, StoreError> {
    let mut recovery = Recovery::start(disk, options)?;
    let State { vote, applied: checkpointed } = match recovery.consensus() {
        bytes if bytes.is_empty() => State::default(),
        bytes => postcard::from_bytes(bytes)
            .map_err(|error| recovery.damaged(None, &error.to_string()))?,
    };
    let mut table = Table { vote, purged: checkpointed.last_log_id, slots: Default::default() };
    let mut applied = checkpointed.clone();
    while let Some((entry, placed)) = recovery.next_entry()? {
        match postcard::from_bytes(&entry.consensus) {
            Ok(Item::Vote(vote)) => table.vote = Some(vote),
            Ok(Item::Entry { log_id, membership }) => {
                recovery.apply(&entry, placed)?;
                table.slots.push_back(Slot { log_id, placed: Some(placed), entry: None });
                applied.last_log_id = Some(log_id);
                if let Some(membership) = membership {
                    applied.last_membership = StoredMembership::new(Some(log_id), membership);
                }
            }
            Err(error) => return Err(recovery.damaged(Some(placed), &error.to_string())),
        }
    }
    Ok(Replayed { recovered: recovery.finish()?, table, checkpointed, applied })
}
