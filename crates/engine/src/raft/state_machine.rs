//! Passes committed entries on to the driver, whose ledger is the real state.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use tokio::sync::{mpsc, watch};

use super::log_store::LogStore;
use super::{Applied, Committed, Proposal, Types, network};
use crate::driver::Input;

pub(super) struct StateMachine {
    at_start: Applied,
    checkpoint: LastCheckpoint,
    log: LogStore,
    inbox: mpsc::UnboundedSender<Input>,
}

impl StateMachine {
    pub fn new(
        at_start: Applied,
        checkpointed: watch::Receiver<Applied>,
        log: LogStore,
        inbox: mpsc::UnboundedSender<Input>,
    ) -> Self {
        Self { at_start, checkpoint: LastCheckpoint(checkpointed), log, inbox }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = LastCheckpoint;

    /// Raft asks only as it starts.
    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.at_start.last_log_id, self.at_start.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let log_id = entry.log_id;
            let (batch, membership) = match entry.payload {
                EntryPayload::Blank => (None, None),
                EntryPayload::Normal(Proposal(batch)) => (Some(batch), None),
                EntryPayload::Membership(membership) => {
                    (None, Some(StoredMembership::new(Some(log_id), membership)))
                }
            };
            let committed =
                Committed { log_id, membership, placed: self.log.release(log_id.index), batch };
            self.inbox
                .send(Input::Committed(committed.into()))
                .map_err(|_| io::Error::other("the driver has stopped"))?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> LastCheckpoint {
        self.checkpoint.clone()
    }

    async fn install_snapshot(&mut self, _: &Applied, (): ()) -> io::Result<()> {
        Err(network::no_peers())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        let snapshot = self.checkpoint.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

/// The store's checkpoint is Raft's snapshot, so there is nothing left to build.
#[derive(Clone)]
pub(super) struct LastCheckpoint(watch::Receiver<Applied>);

impl RaftSnapshotBuilder<Types> for LastCheckpoint {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        Ok(Snapshot { meta: self.0.borrow().clone(), snapshot: () })
    }
}
