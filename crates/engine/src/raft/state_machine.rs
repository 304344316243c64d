//! Passes committed entries and snapshots on to the driver, whose ledger is the real state.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use warren_core::Batch;
use warren_store::Unpacked;

use super::log_store::LogStore;
use super::{Applied, Committed, Proposal, Types};
use crate::driver::{Inbox, Input};

pub(super) enum SnapshotData {
    /// This node's own state. It is read only when it is sent, and may be newer by then.
    Own,
    Received(Box<Unpacked>),
}

pub(super) struct StateMachine {
    applied: Applied,
    log: LogStore,
    inbox: Inbox,
}

impl StateMachine {
    pub fn new(applied: Applied, log: LogStore, inbox: Inbox) -> Self {
        Self { applied, log, inbox }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = OwnState;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let log_id = entry.log_id;
            let (batch, membership) = match entry.payload {
                EntryPayload::Blank => (None, None),
                EntryPayload::Normal(Proposal(batch)) => {
                    (Some(Batch { data: Vec::new(), ..batch }), None)
                }
                EntryPayload::Membership(membership) => {
                    (None, Some(StoredMembership::new(Some(log_id), membership)))
                }
            };
            let placed = self.log.release(log_id).await;
            let committed = Committed { log_id, membership, placed, batch };
            committed.advance(&mut self.applied);
            self.inbox.send(Input::Committed(committed.into()));
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> OwnState {
        OwnState(self.applied.clone())
    }

    async fn install_snapshot(&mut self, applied: &Applied, data: SnapshotData) -> io::Result<()> {
        if let SnapshotData::Received(unpacked) = data {
            let install = |done| Input::Install((*unpacked, applied.clone(), done).into());
            self.inbox.ask(install).await.ok_or(io::Error::other("the driver has stopped"))?;
        }
        self.applied = applied.clone();
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        let snapshot = self.get_snapshot_builder().await.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

/// The store can be read as a snapshot at any time, so there is nothing to build.
pub(super) struct OwnState(Applied);

impl RaftSnapshotBuilder<Types> for OwnState {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: SnapshotData::Own })
    }
}
