//! All that knows of openraft.

mod log_store;
mod members;
mod network;
mod retention;
mod serve;
mod state_machine;
mod stored;
mod succession;
#[cfg(test)]
mod suite;
mod table;
mod tenure;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, LogIdOptionExt, Raft, RaftMetrics, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use warren_core::{Batch, NodeId};
use warren_store::{Log, Placed, Store};

use self::log_store::LogStore;
pub(crate) use self::members::Roll;
use self::network::Network;
pub(crate) use self::serve::RaftCall;
use self::state_machine::StateMachine;
use self::stored::State;
pub(crate) use self::stored::{Replayed, Trust};
pub(crate) use self::table::{SharedTable, Table};
pub(crate) use self::tenure::Tenure;
use crate::EngineError;
use crate::cluster::{Identity, Member, Peers};
use crate::driver::{Inbox, Input};

const HEARTBEAT: Duration = Duration::from_millis(75);

/// A follower supports no other leader for this long after it has heard from its own. It stands
/// for election between [`LEAST_ELECTION_WAIT`] and this much later again.
const LEASE: Duration = Duration::from_millis(500);
const LEAST_ELECTION_WAIT: Duration = Duration::from_millis(200);

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = (), NodeId = NodeId, Node = Member);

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

/// An entry that is committed, and written on this node. Its batch comes without its data.
pub(crate) struct Committed {
    log_id: LogIdOf<Types>,
    membership: Option<StoredMembershipOf<Types>>,
    placed: Option<Placed>,
    pub batch: Option<Batch>,
}

impl Committed {
    pub fn placed(&self) -> Placed {
        self.placed.expect("Raft applies only what it has put in the log")
    }

    pub fn advance(&self, applied: &mut Applied) {
        applied.last_log_id = Some(self.log_id);
        if let Some(membership) = &self.membership {
            applied.last_membership = membership.clone();
        }
    }
}

/// A handle on this node's Raft.
#[derive(Clone)]
pub(crate) struct Consensus {
    raft: Raft<Types, StateMachine>,
    log: LogStore,
    inbox: Inbox,
    /// The index of the last entry that a checkpoint covers.
    checkpointed: watch::Sender<Option<u64>>,
    /// Held for the whole of a change of members, which takes several entries.
    changing: Arc<tokio::sync::Mutex<()>>,
}

fn failed(error: impl fmt::Display) -> EngineError {
    EngineError::Raft(error.to_string())
}

fn config(has_peers: bool) -> Config {
    Config {
        cluster_name: "warren".into(),
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: LEAST_ELECTION_WAIT.as_millis() as u64,
        election_timeout_max: LEASE.as_millis() as u64,
        enable_heartbeat: has_peers,
        enable_pre_vote: Some(true),
        backoff: Some("25ms 50ms 100ms ...250ms".into()),
        // A transfer ends when it stops making progress, however long it takes.
        install_snapshot_timeout: u32::MAX.into(),
        // Raft's own policies can count only entries. See `retention`.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

impl Consensus {
    /// The driver is sent each committed entry, and a [`Tenure`] whenever this node comes to lead.
    pub async fn start(
        (store, log): (Arc<Store>, Log),
        table: SharedTable,
        applied: Applied,
        peers: Option<Peers>,
        inbox: Inbox,
    ) -> Result<Self, EngineError> {
        let (id, purged) = (table.identity().node, table.lock().purged);
        let (has_peers, last_index) = (peers.is_some(), table.lock().last_log_id().index());
        let log = LogStore::start(store, log, table, has_peers, inbox.clone())?;
        let machine = StateMachine::new(applied, log.clone(), inbox.clone());
        let network = Network { peers, table: log.table.clone(), inbox: inbox.clone() };
        let config = Arc::new(config(has_peers).validate().map_err(failed)?);
        let raft = Raft::new(id, config, network, log.clone(), machine).await.map_err(failed)?;
        // Until then the metrics, which all that follows reads, have no members.
        let has_started = |now: &RaftMetrics<Types>| now.last_log_index >= last_index;
        raft.wait(None).metrics(has_started, "the first metrics").await.map_err(failed)?;
        if raft.voter_ids().eq([id]) {
            raft.trigger().elect(false).await.map_err(failed)?;
        }
        let checkpointed = watch::Sender::new(purged.map(|id| id.index));
        let consensus = Self { raft, log, inbox, checkpointed, changing: Arc::default() };
        tokio::spawn(consensus.clone().offer_tenures(has_peers));
        tokio::spawn(consensus.clone().trim_log(has_peers));
        Ok(consensus)
    }

    pub fn id(&self) -> NodeId {
        *self.raft.node_id()
    }

    fn read_metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    fn report_failure(&self) {
        if let Err(error) = self.read_metrics(|metrics| metrics.running_state.clone()) {
            self.inbox.send(Input::Fatal(failed(error).into()));
        }
    }

    pub fn syncs(&self) -> warren_core::Histogram {
        self.log.table.lock().syncs
    }

    pub fn identity(&self) -> Identity {
        self.log.table.identity()
    }

    /// Changes who this node takes itself to be. That is on disk before anything that follows.
    pub fn set_identity(&self, identity: Identity) {
        self.log.set_identity(identity);
    }

    /// What a checkpoint taken now must hold for Raft.
    pub fn encode_state(&self, applied: &Applied) -> Bytes {
        let table = self.log.table.lock();
        let (identity, vote) = (table.identity, table.vote);
        stored::encode(&State { identity, vote, applied: applied.clone() })
    }

    /// Lets Raft forget the entries that a checkpoint covers, once no other node needs them.
    pub fn checkpointed(&self, applied: &Applied) {
        self.checkpointed.send_replace(applied.last_log_id.map(|id| id.index));
    }

    /// The first segment that Raft may still read.
    pub fn first_segment(&self) -> u64 {
        self.log.table.lock().first_segment()
    }

    pub async fn close(&self) -> Result<(), EngineError> {
        self.raft.shutdown().await.map_err(failed)?;
        self.log.close().await
    }
}
