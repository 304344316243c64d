//! Starts and stops the engine, and is all that front doors see of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use warren_core::{Call, Command, Drops, Event, Finding, Query, QueueSummary, Reply};
use warren_store::{Folder, Store};
use warren_wire::Refusal;

use crate::cluster::{Change, ChangeError, Cluster, Parts, Peers, Status};
use crate::driver::{Driver, FrontInput, Inbox, Input, Wanted};
use crate::raft::{Consensus, Replayed, SharedTable};
use crate::{Config, EngineError, Link, Snapshot, open, random};

/// How long a stopping node waits for the leader to answer its clients for the last time.
const LEAVE_WITHIN: Duration = Duration::from_secs(2);

/// Why a node cannot serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the broker is shutting down")]
    Stopping,
    #[error("this node cannot reach a leader of its cluster")]
    NoLeader,
}

/// A handle on a running engine.
#[derive(Clone)]
pub struct Broker {
    cluster: Cluster,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Default)]
pub(crate) struct Shared {
    next_session: AtomicU64,
    is_stopping: AtomicBool,
    /// The cost of all commands on this node that are yet to be credited: from sessions that are not
    /// blocked, and from those that are, so that one full queue slows no other's publishers.
    pub in_flight: [AtomicU64; 2],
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
        let parts = Parts { me: config.member(), consensus: consensus.await?, peers, inbox };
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
        let broker = Self { cluster, shared: Shared { next_session, ..Shared::default() }.into() };
        match broker.cluster.peers {
            Some(_) => drop(tokio::spawn(broker.clone().discard_damaged_once_whole(store))),
            None => drop(broker.query(Query::Committed).await),
        }
        Ok((broker, task))
    }

    pub fn node(&self) -> &str {
        &self.cluster.me.name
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

    /// All of them, or the one with this vhost and name.
    pub async fn queues(
        &self,
        only: Option<(&str, &str)>,
    ) -> Result<Vec<QueueSummary>, Unavailable> {
        let one =
            |(vhost, name): (&str, &str)| Query::Queue { vhost: vhost.into(), name: name.into() };
        let Finding::Queues(queues) = self.query(only.map_or(Query::Queues, one)).await? else {
            unreachable!("a query gets its own kind of finding")
        };
        Ok(queues)
    }

    pub async fn drops(&self) -> Result<Drops, Unavailable> {
        let Finding::Drops(drops) = self.query(Query::Drops).await? else {
            unreachable!("a query gets its own kind of finding")
        };
        Ok(drops)
    }

    /// Makes one call, in a session of its own.
    pub async fn call(
        &self,
        vhost: &str,
        call: Call,
    ) -> Result<Result<Reply, Refusal>, Unavailable> {
        let (mut link, mut answer) = (self.link(), Ok(Reply::Done));
        for call in [Call::Connect { vhost: vhost.into() }, Call::OpenChannel, call] {
            link.send(vec![Command::Call(1, call.into())]);
            answer = loop {
                match link.next().await {
                    Some(Event::Reply(answer)) => break answer,
                    Some(Event::Closed(_)) | None => return Err(self.excuse()),
                    Some(_) => {}
                }
            };
            if answer.is_err() {
                break;
            }
        }
        Ok(answer)
    }

    pub async fn status(&self) -> Status {
        self.cluster.status().await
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
