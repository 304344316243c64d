//! Raft's part of the log and of a checkpoint, and reading it back at start-up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use openraft::alias::{EntryOf, LogIdOf, MembershipOf, VoteOf};
use openraft::{EntryPayload, LogId, LogIdOptionExt, StoredMembership, Vote};
use serde::{Deserialize, Serialize};
use warren_store::{Disk, Entry, Options, Placed, Recovered, Recovery, StoreError};

use super::table::{Slot, Table};
use super::{Applied, Proposal, Roll, Types};
use crate::cluster::{Identity, Member};

/// The `consensus` of an entry in the store.
#[derive(Serialize, Deserialize)]
pub(super) enum Item {
    Vote(VoteOf<Types>),
    Entry {
        log_id: LogIdOf<Types>,
        membership: Option<MembershipOf<Types>>,
        /// The last index that was known to be committed when this was written.
        committed: Option<u64>,
    },
    /// A later leader has overruled the entries from this index on.
    Truncate {
        from: u64,
    },
    Identity(Identity),
    /// All before this is the starting state of a new cluster, whose one member is this node.
    Found(Identity, Applied),
}

/// The `consensus` of a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    pub identity: Identity,
    pub vote: Option<VoteOf<Types>>,
    pub applied: Applied,
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("a vector takes any length").into()
}

impl Item {
    pub fn to_stored(&self) -> Entry {
        Entry { consensus: encode(self), batch: None }
    }
}

pub(super) fn to_stored(entry: EntryOf<Types>, committed: Option<u64>) -> Entry {
    let (batch, membership) = match entry.payload {
        EntryPayload::Blank => (None, None),
        EntryPayload::Normal(Proposal(batch)) => (Some(batch), None),
        EntryPayload::Membership(membership) => (None, Some(membership)),
    };
    Entry { batch, ..Item::Entry { log_id: entry.log_id, membership, committed }.to_stored() }
}

/// `None` if it is not one of Raft's entries.
pub(super) fn from_stored(entry: Entry) -> Option<EntryOf<Types>> {
    let Ok(Item::Entry { log_id, membership, .. }) = postcard::from_bytes(&entry.consensus) else {
        return None;
    };
    let payload = match (entry.batch, membership) {
        (Some(batch), _) => EntryPayload::Normal(Proposal(batch)),
        (None, Some(membership)) => EntryPayload::Membership(membership),
        (None, None) => EntryPayload::Blank,
    };
    Some(openraft::Entry { log_id, payload })
}

/// Which of the log's entries to apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    /// The rest may yet be overruled, and are left to Raft.
    Committed,
    All,
}

/// What a data folder held.
pub(crate) struct Replayed {
    pub recovered: Recovered,
    pub table: Table,
    pub applied: Applied,
    /// The latest, committed or not.
    pub roll: Roll,
}

struct Unapplied {
    log_id: LogIdOf<Types>,
    membership: Option<MembershipOf<Types>>,
    entry: Entry,
    placed: Placed,
}

struct Replay {
    recovery: Recovery,
    table: Table,
    applied: Applied,
    unapplied: VecDeque<Unapplied>,
}

impl Replay {
    fn take(&mut self, entry: Entry, placed: Placed) -> Result<(), StoreError> {
        let item = postcard::from_bytes(&entry.consensus)
            .map_err(|error| self.recovery.damaged(Some(placed), &error.to_string()))?;
        match item {
            Item::Vote(vote) => self.table.vote = Some(vote),
            Item::Identity(identity) => self.table.identity = identity,
            // A snapshot from the leader has taken its place.
            Item::Entry { log_id, .. } if log_id.index < self.applied.last_log_id.next_index() => {}
            Item::Entry { log_id, membership, committed } => {
                self.apply_up_to(committed)?;
                self.unapplied.push_back(Unapplied { log_id, membership, entry, placed });
            }
            Item::Truncate { from } => self.unapplied.retain(|entry| entry.log_id.index < from),
            Item::Found(identity, applied) => {
                self.apply_up_to(Some(u64::MAX))?;
                (self.table, self.applied) = (founded(identity, &applied), applied);
            }
        }
        Ok(())
    }

    fn apply_up_to(&mut self, index: Option<u64>) -> Result<(), StoreError> {
        while let Some(Unapplied { log_id, membership, entry, placed }) =
            self.unapplied.pop_front_if(|entry| Some(entry.log_id.index) <= index)
        {
            self.recovery.apply(&entry, placed)?;
            self.table.slots.push_back(Slot { log_id, placed: Some(placed), entry: None });
            self.applied.last_log_id = Some(log_id);
            if let Some(membership) = membership {
                self.applied.last_membership = StoredMembership::new(Some(log_id), membership);
            }
        }
        Ok(())
    }
}

fn founded(identity: Identity, applied: &Applied) -> Table {
    let mut table = Table::default();
    (table.identity, table.purged) = (identity, applied.last_log_id);
    table.vote = table.purged.map(|first| Vote::new(first.leader_id.term, identity.node));
    table
}

impl Replayed {
    pub fn read(disk: Arc<dyn Disk>, options: Options, trust: Trust) -> Result<Self, StoreError> {
        let recovery = Recovery::start(disk, options)?;
        let State { identity, vote, applied } = match recovery.consensus() {
            bytes if bytes.is_empty() => State::default(),
            bytes => postcard::from_bytes(bytes)
                .map_err(|error| recovery.damaged(None, &error.to_string()))?,
        };
        let mut table = Table::default();
        (table.identity, table.vote, table.purged) = (identity, vote, applied.last_log_id);
        let mut replay = Replay { recovery, table, applied, unapplied: VecDeque::new() };
        while let Some((entry, placed)) = replay.recovery.next_entry()? {
            replay.take(entry, placed)?;
        }
        replay.apply_up_to((trust == Trust::All).then_some(u64::MAX))?;

        let Replay { recovery, mut table, applied, unapplied } = replay;
        let latest = unapplied.iter().rev().find_map(|entry| entry.membership.as_ref());
        let roll = Roll::of(latest.unwrap_or(applied.last_membership.membership()));
        table.slots.extend(unapplied.into_iter().map(|Unapplied { log_id, placed, .. }| Slot {
            log_id,
            placed: Some(placed),
            entry: None,
        }));
        Ok(Self { recovered: recovery.finish()?, table, applied, roll })
    }

    pub fn identity(&self) -> Identity {
        self.table.identity
    }

    pub fn next_index(&self) -> u64 {
        self.table.last_log_id().next_index()
    }

    /// Whether it has neither an entry nor a vote.
    pub fn is_empty(&self) -> bool {
        self.next_index() == 0 && self.table.vote.is_none()
    }

    pub fn set_identity(&mut self, identity: Identity) -> Result<(), StoreError> {
        self.table.identity = identity;
        self.write(&Item::Identity(identity))
    }

    /// Makes the ledger, with the whole log applied, the state of a new cluster of one. The first
    /// entry of its log counts as purged, so whoever joins is sent a snapshot.
    pub fn found(&mut self, identity: Identity, member: Member) -> Result<(), StoreError> {
        let term = self.table.vote.map_or(0, |vote| vote.leader_id.term) + 1;
        let leader_id = Vote::new(term, identity.node).leader_id;
        let last_log_id = Some(LogId::new(leader_id, self.table.last_log_id().next_index()));
        let membership = BTreeMap::from([(identity.node, member)]).into();
        self.roll = Roll::of(&membership);
        self.applied = Applied {
            last_log_id,
            last_membership: StoredMembership::new(last_log_id, membership),
        };
        self.table = founded(identity, &self.applied);
        self.write(&Item::Found(identity, self.applied.clone()))
    }

    fn write(&mut self, item: &Item) -> Result<(), StoreError> {
        self.recovered.log.append(&item.to_stored())?;
        self.recovered.log.close()
    }
}
