//! Starts and stops the engine, and is all that front doors see of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use warren_core::{Alarm, Finding, Histogram, NodeId, Query};
use warren_store::{Folder, Store};

use crate::access::{Doorman, Passes};
use crate::cluster::{Change, ChangeError, Cluster, Parts, Peers, Status};
use crate::driver::{Driver, FrontInput, Inbox, Input, Wanted};
use crate::raft::{Consensus, Replayed, SharedTable};
use crate::{Config, EngineError, Link, Snapshot, Vitals, open, random, unix_time};

/// How long a stopping node waits for the leader to answer its clients for the last time.
const LEAVE_WITHIN: Duration = Duration::from_secs(2);

/// Why a node cannot serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the broker is shutting down")]
    Stopping,
    #[error("this node cannot reach a leader of its cluster")]
    NoLeader,
    #[error("publishers have to wait: {0}")]
    Blocked(Alarm),
}

/// A handle on a running engine.
#[derive(Clone)]
pub struct Broker {
    cluster: Cluster,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    next_session: AtomicU64,
    is_stopping: AtomicBool,
    /// The cost of all commands on this node that are yet to be credited: from sessions that are not
    /// blocked, and from those that are, so that one full queue slows no other's publishers.
    pub in_flight: [AtomicU64; 2],
    pub doorman: Doorman,
    pub passes: Passes,
    last_status: Mutex<Option<Status>>,
}

impl Broker {
    /// Recovers the data folder, which blocks. The task ends after [`Self::stop`], or on a fault.
    /// A lone node is ready when this returns; a member of a cluster, once it has a leader.
    pub async fn start(
        config: Config,
        for_peers: Vec<TcpListener>,
    ) -> Result<(Self, JoinHandle<Result<(), EngineError>>), EngineError> {
        let folder = Arc::new(Folder::create(&config.data_dir)?);
        let Replayed { recovered, table, applied, .. } = open::open(folder, &config)?;
        let ((inbox, inputs), table) = (Inbox::new(), SharedTable::new(table));
        let peers = config.cluster.as_ref().map(|cluster| Peers::new(cluster, table.clone()));
        let (store, log) = (recovered.store, recovered.log);
        let consensus = Consensus::start(
            (store.clone(), log),
            table,
            applied.clone(),
            peers.clone(),
            inbox.clone(),
        );
        let vitals = Mutex::new(Vitals {
            started_at: unix_time(),
            pid: std::process::id(),
            processors: std::thread::available_parallelism().map_or(1, usize::from) as u32,
            most_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            listeners: config.listeners.clone(),
            ..Vitals::default()
        });
        let parts =
            Parts { me: config.member(), consensus: consensus.await?, peers, inbox, vitals };
        let passes = Passes::new(config.cluster.as_ref().map(|cluster| &cluster.secret[..]));
        let cluster = Cluster::start(parts, for_peers);
        let driver = Driver::new(
            config,
            cluster.clone(),
            store.clone(),
            recovered.tail,
            recovered.ledger,
            applied,
        );
        let task = tokio::spawn(driver.run(inputs));

        // The numbers of this run's sessions must differ from any that the ledger still has.
        let next_session = (u64::from_le_bytes(random()) >> 16).into();
        let (is_stopping, in_flight, doorman, last_status) = Default::default();
        let shared = Shared { next_session, is_stopping, in_flight, doorman, passes, last_status };
        let broker = Self { cluster, shared: shared.into() };
        match broker.cluster.peers {
            Some(_) => drop(tokio::spawn(broker.clone().discard_damaged_once_whole(store))),
            None => drop(broker.query(Query::Committed).await),
        }
        Ok((broker, task))
    }

    pub fn node(&self) -> &str {
        &self.cluster.me.name
    }

    pub fn id(&self) -> NodeId {
        self.cluster.id()
    }

    /// The same on every node, once it has joined.
    pub fn cluster_name(&self) -> String {
        let id = self.cluster.consensus.identity().cluster;
        id.map_or("warren".into(), |id| format!("warren-{:.8}", id.to_string()))
    }

    /// The names of the nodes that hold the queues.
    pub fn members(&self) -> Vec<String> {
        let names = self.cluster.consensus.roll().members.into_values().map(|member| member.name);
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    }

    pub fn leads(&self) -> bool {
        self.cluster.consensus.leader().is_some_and(|(id, _)| id == self.id())
    }

    /// The node that this one last knew to lead.
    pub fn leader(&self) -> Option<String> {
        match self.cluster.consensus.leader()? {
            (id, _) if id == self.cluster.id() => Some(self.node().into()),
            (_, member) => Some(member.name),
        }
    }

    /// A new session. Its first command is `Connect`.
    pub fn link(&self) -> Link {
        Link::new(self.shared.next_session.fetch_add(1, Relaxed), self.clone())
    }

    /// Whether clients can work here.
    pub async fn readiness(&self) -> Result<(), Unavailable> {
        let is_served = match self.cluster.peers {
            Some(_) => self.cluster.is_served().await,
            None => self.query(Query::Committed).await.is_ok(),
        };
        if is_served && !self.shared.is_stopping.load(Relaxed) {
            Ok(())
        } else {
            Err(self.excuse())
        }
    }

    pub fn vitals(&self) -> Vitals {
        self.cluster.vitals.lock().clone()
    }

    /// Of this node's log, in microseconds.
    pub fn syncs(&self) -> Histogram {
        self.cluster.consensus.syncs()
    }

    /// Asks each node, which takes seconds if one is silent.
    pub async fn status(&self) -> Status {
        let status = self.cluster.status().await;
        *self.shared.last_status.lock() = Some(status.clone());
        status
    }

    pub fn last_status(&self) -> Option<Status> {
        self.shared.last_status.lock().clone()
    }

    pub async fn change(&self, change: Change) -> Result<(), ChangeError> {
        self.cluster.change(change).await
    }

    /// This node's copy of all that has been confirmed or, with no leader, of all that it has.
    pub async fn snapshot(&self, with_transient: bool) -> Result<Snapshot, Unavailable> {
        let from = match self.query(Query::Committed).await {
            Ok(Finding::Committed(batch)) => batch,
            _ => 0,
        };
        let wanted = |answer| Input::Snapshot(Wanted { from, with_transient, answer });
        self.inbox().ask(wanted).await.ok_or(Unavailable::Stopping)
    }

    /// Closes every session, lets another node lead, and puts all that has happened on disk.
    pub async fn stop(&self) {
        self.shared.is_stopping.store(true, Relaxed);
        if self.cluster.peers.is_some() {
            let leave = self.inbox().ask(|left| Input::Front(FrontInput::Leave(left)));
            timeout(LEAVE_WITHIN, leave).await.ok();
            if self.cluster.consensus.leads() {
                self.cluster.hand_over(None).await.ok();
            }
        }
        self.inbox().send(Input::Stop);
    }

    /// Asks the leader. It waits through a failover, but not once this node is cut off.
    pub(crate) async fn query(&self, query: Query) -> Result<Finding, Unavailable> {
        let finding = self.inbox().ask(|answer| Input::Front(FrontInput::Query(query, answer)));
        finding.await.ok_or_else(|| self.excuse())
    }

    pub(crate) fn excuse(&self) -> Unavailable {
        let is_stopping = self.shared.is_stopping.load(Relaxed) || self.cluster.peers.is_none();
        if is_stopping { Unavailable::Stopping } else { Unavailable::NoLeader }
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.cluster.inbox
    }

    async fn discard_damaged_once_whole(self, store: Arc<Store>) {
        // A node learns that it is a member from the log, and so only after any snapshot.
        while !self.cluster.consensus.roll().members.contains_key(&self.cluster.id())
            || !self.cluster.is_served().await
        {
            sleep(Duration::from_secs(1)).await;
        }
        match tokio::task::spawn_blocking(move || store.discard_set_aside()).await {
            Ok(Ok(true)) => {
                info!("this node has its data again, and has deleted the damaged files")
            }
            Ok(Err(error)) => warn!("cannot delete the damaged files: {error}"),
            _ => {}
        }
    }
}
