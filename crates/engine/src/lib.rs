//! Runs the dispatcher and the store under Raft, and gives front doors a [`Link`] to them.
//!
//! The dispatcher and Raft are tasks of the caller's runtime, and are fastest on one thread. The
//! log has a thread of its own; reads, checkpoints and tidying use the blocking pool.

mod access;
mod clock;
mod driver;
mod link;
mod listener;
mod memory;
mod raft;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::warn;
use warren_core::{Dispatcher, SessionId};
use warren_store::{ArchiveError, Folder, Options, Store, StoreError, View};

pub use crate::access::{Account, Credentials, LoginError};
use crate::clock::Clock;
use crate::driver::{Driver, Input};
pub use crate::link::Link;
pub use crate::listener::Listener;
use crate::memory::MemoryGauge;
use crate::upkeep::Upkeep;

#[derive(Debug, Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Publishers wait while less disk is free, or more memory is in use. `None` is the default.
    pub disk_watermark: Option<u64>,
    pub memory_watermark: Option<u64>,
    /// The administrator of a new data folder.
    pub first_user: Credentials,
    /// Made if they are missing. A new data folder also gets `/`.
    pub vhosts: Vec<String>,
}

/// Why the broker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("Raft has failed: {0}")]
    Raft(String),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

/// The broker's durable state at one moment. Its files are kept for as long as this is.
pub struct Backup {
    store: Arc<Store>,
    view: View,
}

impl Backup {
    /// Blocks until all of it is written.
    pub fn write(&self, out: &mut impl std::io::Write) -> Result<(), ArchiveError> {
        self.store.write_archive(&self.view, out)
    }
}

/// For a data folder that may be new.
pub fn store_options(disk_watermark: Option<u64>) -> Options {
    Options { salt: u64::from_le_bytes(random()), segment_len: None, watermark: disk_watermark }
}

/// A handle on a running engine.
#[derive(Clone)]
pub struct Broker {
    inbox: mpsc::UnboundedSender<Input>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    sessions: AtomicU64,
    /// The cost of all commands on this node that are yet to be credited.
    in_flight: AtomicU64,
}

impl Broker {
    /// Recovers the data folder, which blocks. The task ends after [`Self::stop`], or on a fault.
    pub async fn start(
        config: Config,
    ) -> Result<(Self, JoinHandle<Result<(), EngineError>>), EngineError> {
        let folder = Arc::new(Folder::create(&config.data_dir)?);
        let options = store_options(config.disk_watermark);
        let (inbox, inputs) = mpsc::unbounded_channel();
        let (consensus, state) = raft::start(folder, options, inbox.clone()).await?;
        if state.torn > 0 {
            warn!(
                "cut {} bytes of an unfinished write from the end of the log; none of it was confirmed",
                state.torn
            );
        }

        let is_new = state.ledger.is_new();
        let clock = Clock::not_before(state.ledger.time());
        let mut dispatcher = Dispatcher::new(state.ledger, clock.now());
        if is_new {
            dispatcher.add_vhost("/".into());
            dispatcher.add_user(
                config.first_user.name.as_str().into(),
                config.first_user.administrator(),
            );
        }
        for vhost in &config.vhosts {
            dispatcher.add_vhost(vhost.as_str().into());
        }
        let upkeep = Upkeep::new(
            state.store,
            state.tail,
            MemoryGauge::new(config.memory_watermark),
            inbox.clone(),
        );
        let task = tokio::spawn(Driver::new(dispatcher, consensus, upkeep, clock, inputs).run());
        Ok((Self { inbox, shared: Arc::default() }, task))
    }

    /// A new session. Its first command is `Connect`.
    pub fn link(&self) -> Link {
        Link::new(SessionId(self.shared.sessions.fetch_add(1, Relaxed)), self.clone())
    }

    /// Whether the engine is running and answering.
    pub async fn is_ready(&self) -> bool {
        self.inspect(|dispatcher| !dispatcher.is_stopping()).await.unwrap_or(false)
    }

    /// `None` if the engine is stopping.
    pub async fn backup(&self) -> Option<Backup> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::Backup(answer));
        answered.await.ok()
    }

    /// Closes every session, and puts all that has happened on disk.
    pub fn stop(&self) {
        self.send(Input::Stop);
    }

    /// `None` if the engine has stopped.
    async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Dispatcher) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::Inspect(Box::new(move |dispatcher| drop(answer.send(look(dispatcher))))));
        answered.await.ok()
    }

    /// Once the engine has stopped, whoever waits for an answer finds its channel closed.
    fn send(&self, input: Input) {
        self.inbox.send(input).ok();
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    bytes
}
