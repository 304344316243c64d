//! Runs the dispatcher and the store under Raft, and gives front doors a [`Link`] to them, on
//! whichever node leads.
//!
//! The dispatcher and Raft are tasks of the caller's runtime, and are fastest on one thread. The
//! log has a thread of its own; reads, checkpoints and tidying use the blocking pool.

mod access;
mod broker;
mod cluster;
mod driver;
mod http;
mod link;
mod listener;
mod open;
mod raft;
mod session;
mod snapshot;
mod tls;
mod vitals;

use std::path::PathBuf;

use warren_core::UnreadableBatch;
use warren_store::StoreError;

pub use crate::access::{Account, Credentials, LoginError, recognise_hash};
pub use crate::broker::{Broker, Unavailable};
use crate::cluster::Member;
pub use crate::cluster::{Change, ChangeError, ClusterConfig, MemberStatus, Role, Status};
pub use crate::http::Peer;
pub use crate::link::Link;
pub use crate::listener::{Incoming, Listener, Stream};
pub use crate::open::{Remains, Survivor, repair, store_options};
pub use crate::session::{Fate, RequestError, Session};
pub use crate::snapshot::Snapshot;
pub use crate::tls::{Tls, TlsError, TlsFiles};
pub use crate::vitals::{Gauge, Listening, Vitals};

#[derive(Clone)]
pub struct Config {
    pub node: String,
    /// `None` for a lone node, which can take shortcuts that a member of a cluster cannot.
    pub cluster: Option<ClusterConfig>,
    pub data_dir: PathBuf,
    /// Publishers wait while less disk is free, or more memory is in use. `None` is the default.
    pub disk_watermark: Option<u64>,
    pub memory_watermark: Option<u64>,
    /// The administrator of a new data folder.
    pub first_user: Credentials,
    /// Made if they are missing. A new data folder also gets `/`.
    pub vhosts: Vec<String>,
    /// Only to be reported.
    pub listeners: Vec<Listening>,
}

impl Config {
    fn member(&self) -> Member {
        let address = self.cluster.as_ref().map(|cluster| cluster.address.clone());
        Member { name: self.node.clone(), address: address.unwrap_or_default(), is_mirror: false }
    }
}

/// Why the broker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}: this node needs the leader's version")]
    Unreadable(#[from] UnreadableBatch),
    #[error("{0}")]
    Cluster(String),
    #[error("Raft has failed: {0}")]
    Raft(String),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

pub fn unix_time() -> warren_core::Millis {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as warren_core::Millis
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    bytes
}
