//! openraft's own checks of a log and a state machine, and of what ours add: surviving a restart.

use std::sync::Arc;

use openraft::alias::EntryOf;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, LogId, RaftLogReader, StorageError, Vote};
use tempfile::TempDir;
use warren_core::{Batch, NodeId};
use warren_store::{Folder, Options};

use super::log_store::LogStore;
use super::state_machine::StateMachine;
use super::{Proposal, Replayed, SharedTable, Trust, Types};
use crate::driver::Inbox;

/// Also returns the last batch that the replay applied.
fn open(folder: Arc<Folder>) -> (LogStore, StateMachine, u64) {
    let options = Options { segment_len: Some(64 << 10), ..Options::default() };
    let Replayed { recovered, table, applied, .. } =
        Replayed::read(folder, options, Trust::Committed).unwrap();
    let (inbox, table) = (Inbox::new().0, SharedTable::new(table));
    let log = LogStore::start(recovered.store, recovered.log, table, true, inbox.clone()).unwrap();
    (log.clone(), StateMachine::new(applied, log, inbox), recovered.ledger.batch())
}

struct InNewFolder;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for InNewFolder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let place = TempDir::new().unwrap();
        let (log, machine, _) = open(Folder::create(place.path()).unwrap().into());
        Ok((place, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_state_machine_pass_openrafts_suite() {
    Suite::test_all(InNewFolder).await.unwrap();
}

/// Its batch has the number of its index, and its term for a time.
fn entry(term: u64, index: u64) -> EntryOf<Types> {
    let batch = Batch { number: index, time: term, ..Batch::default() };
    let log_id = LogId::new(Vote::new(term, NodeId(1)).leader_id, index);
    openraft::Entry { log_id, payload: EntryPayload::Normal(Proposal(batch)) }
}

#[tokio::test]
async fn a_restart_keeps_the_vote_forgets_overruled_entries_and_applies_only_the_committed() {
    let place = TempDir::new().unwrap();
    let folder = Arc::new(Folder::create(place.path()).unwrap());
    let (mut log, ..) = open(folder.clone());
    log.blocking_append([entry(1, 1), entry(1, 2), entry(1, 3), entry(1, 4)]).await.unwrap();
    log.save_vote(&Vote::new_committed(2, NodeId(1))).await.unwrap();
    log.truncate_after(Some(entry(1, 1).log_id)).await.unwrap();
    log.blocking_append([entry(2, 2)]).await.unwrap();
    log.save_committed(Some(entry(2, 2).log_id)).await.unwrap();
    log.blocking_append([entry(2, 3)]).await.unwrap();
    log.close().await.unwrap();

    let (mut log, _, applied) = open(folder);

    let ids = log.try_get_log_entries(..).await.unwrap().into_iter().map(|entry| entry.log_id);
    assert!(ids.eq([entry(1, 1), entry(2, 2), entry(2, 3)].map(|entry| entry.log_id)));
    assert_eq!(log.read_vote().await.unwrap(), Some(Vote::new_committed(2, NodeId(1))));
    assert_eq!(applied, 2);
}
