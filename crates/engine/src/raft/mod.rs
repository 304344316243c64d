//! All that knows of openraft. The cluster has one voter: this node.

mod log_store;
mod network;
mod state_machine;
mod stored;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use openraft::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, Raft, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use warren_core::{Batch, Ledger};
use warren_store::{Disk, Options, Placed, Store, Tail};

use self::log_store::LogStore;
use self::network::NoPeers;
use self::state_machine::StateMachine;
use self::stored::{Replayed, State};
use self::writer::Writer;
use crate::EngineError;
use crate::driver::Input;

const NODE_ID: u64 = 1;

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = ());

/// How far the log has been applied, and the members at that point.
pub(crate) type Applied = SnapshotMetaOf<Types>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal(Batch);

/// Says which batch, and nothing of the messages in it: Raft logs this.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "batch {}", self.0.number)
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An entry that is committed, and written on this node.
pub(crate) struct Committed {
    log_id: LogIdOf<Types>,
    membership: Option<StoredMembershipOf<Types>>,
    pub placed: Placed,
    pub batch: Option<Batch>,
}

/// What a data folder held.
pub(crate) struct Opened {
    pub store: Arc<Store>,
    pub tail: Tail,
    pub ledger: Ledger,
    pub torn: u64,
}

pub(crate) struct Consensus {
    raft: Raft<Types, StateMachine>,
    log: LogStore,
    writer: Writer,
    applied: Applied,
    checkpointed: watch::Sender<Applied>,
}

fn failed(error: impl fmt::Display) -> EngineError {
    EngineError::Raft(error.to_string())
}

/// Replays the folder, and returns once this node leads.
pub(crate) async fn start(
    disk: Arc<dyn Disk>,
    options: Options,
    inbox: mpsc::UnboundedSender<Input>,
) -> Result<(Consensus, Opened), EngineError> {
    let Replayed { recovered, table, checkpointed, applied } = stored::replay(disk, options)?;
    let table = Arc::new(parking_lot::Mutex::new(table));
    let writer = Writer::spawn(recovered.log, table.clone(), inbox.clone())?;
    let log = LogStore::new(table, writer.jobs(), recovered.store.clone());
    let checkpointed = watch::Sender::new(checkpointed);
    let machine =
        StateMachine::new(applied.clone(), checkpointed.subscribe(), log.clone(), inbox.clone());

    let config = Config {
        cluster_name: "warren".into(),
        // Checkpoints go by bytes, and Raft's own policy can count only entries.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        enable_heartbeat: false,
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(failed)?);
    let raft = Raft::new(NODE_ID, config, NoPeers, log.clone(), machine).await.map_err(failed)?;
    if applied.last_log_id.is_none() {
        raft.initialize(BTreeMap::from([(NODE_ID, BasicNode::default())])).await.map_err(failed)?;
    }
    raft.wait(None).state(ServerState::Leader, "the first election").await.map_err(failed)?;

    // Unlike the full metrics, these do not change with every entry. They close when Raft ends.
    let (mut server, metrics) = (raft.server_metrics(), raft.metrics());
    tokio::spawn(async move {
        while server.changed().await.is_ok() {}
        if let Err(error) = &metrics.borrow_watched().running_state {
            inbox.send(Input::Fatal(failed(error).into())).ok();
        }
    });
    let opened = Opened {
        store: recovered.store,
        tail: recovered.tail,
        ledger: recovered.ledger,
        torn: recovered.torn,
    };
    Ok((Consensus { raft, log, writer, applied, checkpointed }, opened))
}

impl Consensus {
    /// It comes back as [`Input::Committed`].
    pub async fn propose(&self, batch: Batch) -> Result<(), EngineError> {
        self.raft.write(Proposal(batch)).await.map_err(failed)
    }

    pub fn note_applied(&mut self, entry: &Committed) {
        self.applied.last_log_id = Some(entry.log_id);
        if let Some(membership) = &entry.membership {
            self.applied.last_membership = membership.clone();
        }
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    /// What a checkpoint taken now must hold for Raft.
    pub fn encode_state(&self) -> Bytes {
        stored::encode(&State { vote: self.log.vote(), applied: self.applied.clone() })
    }

    /// Lets Raft forget the entries that a checkpoint covers.
    pub fn checkpointed(&self, applied: Applied) {
        self.checkpointed.send_replace(applied);
        let raft = self.raft.clone();
        tokio::spawn(async move { raft.trigger().snapshot().await });
    }

    pub async fn close(self) -> Result<(), EngineError> {
        self.raft.shutdown().await.map_err(failed)?;
        self.writer.close().await
    }
}
