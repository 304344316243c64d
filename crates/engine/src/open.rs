//! Opens the data folder, and settles whose it is.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tracing::{error, warn};
use warren_core::Millis;
use warren_store::{Folder, Options, StoreError};

use crate::cluster::{self, ClusterId, Identity, Member};
use crate::raft::{Replayed, Trust};
use crate::{Config, EngineError, random};

/// For a data folder that may be new.
pub fn store_options(disk_watermark: Option<u64>) -> Options {
    Options { salt: u64::from_le_bytes(random()), segment_len: None, watermark: disk_watermark }
}

/// Blocks while the log is replayed.
pub(crate) fn open(folder: Arc<Folder>, config: &Config) -> Result<Replayed, EngineError> {
    let mut replayed =
        Replayed::read(folder, store_options(config.disk_watermark), Trust::Committed)?;
    if let torn @ 1.. = replayed.recovered.torn {
        warn!(
            "cut {torn} bytes of an unfinished write from the end of the log; none of it was confirmed"
        );
    }
    let has_peers = config.cluster.as_ref().is_some_and(|cluster| !cluster.peers.is_empty());
    let (identity, members) = (replayed.identity(), &replayed.roll.members);
    let names = || Vec::from_iter(members.values().map(|member| &member.name));
    match members.get(&identity.node) {
        // A restored backup has data and no members.
        _ if members.is_empty() && !(has_peers && replayed.recovered.ledger.is_new()) => {
            replayed.found(Identity::draw(Some(ClusterId::draw()), None), config.member())?
        }
        _ if identity == Identity::default() => {
            replayed.set_identity(Identity::draw(None, None))?
        }
        // It may have crashed as it was starting a cluster, and must be free to do that again.
        _ if replayed.is_empty() => {
            replayed.set_identity(Identity { cluster: None, ..identity })?
        }
        Some(_) if members.len() == 1 => {}
        _ if config.cluster.is_none() => {
            return Err(EngineError::Cluster(format!(
                "the data folder belongs to a cluster of {:?}. Start this node with --cluster-listen \
                 and the secret or, if the others are gone for good, see `warren cluster recover`",
                names()
            )));
        }
        Some(known) if known.name != config.node => {
            let (known, given) = (&known.name, &config.node);
            return Err(EngineError::Cluster(format!(
                "the data folder is that of node {known:?}, not {given:?}"
            )));
        }
        _ => {}
    }
    Ok(replayed)
}

/// If the error is damage that other nodes can make good, empties the folder once that is safe.
/// The node then joins again as a new one. Any other error is given back.
pub async fn repair(config: &Config, error: EngineError) -> Result<(), EngineError> {
    let others = config.cluster.as_ref().filter(|cluster| !cluster.peers.is_empty());
    let (EngineError::Store(StoreError::Damaged { .. }), Some(cluster)) = (&error, others) else {
        return Err(error);
    };
    error!("{error}. This node will fetch its data anew, once the others have a leader");
    cluster::wait_for_other_leader(cluster).await;
    // The threads of the failed start may not all have let go of it yet.
    let folder = loop {
        match Folder::create(&config.data_dir) {
            Err(StoreError::Locked { .. }) => tokio::time::sleep(Duration::from_millis(50)).await,
            other => break other?,
        }
    };
    Arc::new(folder).set_aside()?;
    warn!("the old files are kept in `damaged` in the data folder until this node has caught up");
    Ok(())
}

/// The data folder of a stopped node whose cluster has lost its majority.
pub struct Survivor(Replayed);

/// What a [`Survivor`] holds.
pub struct Remains {
    pub node: String,
    pub others: Vec<String>,
    pub was_voter: bool,
    pub entries: u64,
    /// By the leader's clock.
    pub last_change: Millis,
    pub queues: usize,
    pub messages: u64,
}

impl Survivor {
    pub fn open(path: &Path) -> Result<Self, EngineError> {
        let folder = Arc::new(Folder::open(path, true)?);
        folder.check_is_ours()?;
        let replayed = Replayed::read(folder, store_options(None), Trust::All)?;
        if replayed.roll.members.is_empty() {
            return Err(EngineError::Cluster(
                "the data folder has never been part of a cluster".into(),
            ));
        }
        Ok(Self(replayed))
    }

    pub fn remains(&self) -> Remains {
        let (id, roll, ledger) = (self.0.identity().node, &self.0.roll, &self.0.recovered.ledger);
        let others = roll.members.iter().filter(|(other, _)| **other != id);
        let queues = ledger.queues().filter(|(_, queue)| queue.is_durable());
        Remains {
            node: self.member().name,
            others: others.map(|(_, member)| member.name.clone()).collect(),
            was_voter: roll.voters.contains(&id),
            entries: self.0.next_index(),
            last_change: ledger.time(),
            queues: queues.count(),
            messages: ledger.durable_messages(),
        }
    }

    /// Makes it the one member of a new cluster, which turns the old one's members away.
    pub fn recover(mut self) -> Result<(), EngineError> {
        let identity = Identity::draw(Some(ClusterId::draw()), self.0.identity().cluster);
        Ok(self.0.found(identity, Member { is_mirror: false, ..self.member() })?)
    }

    fn member(&self) -> Member {
        self.0.roll.members.get(&self.0.identity().node).cloned().unwrap_or_default()
    }
}
