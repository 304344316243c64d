//! What a feature's test talks to: a lone node or, with `THROUGH_A_FOLLOWER=1`, a follower of three.

use std::ops::Deref;
use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use super::{Cluster, Process, eventually};

/// The node of the three that clients use.
const FOLLOWER: usize = 2;

pub enum Broker {
    Alone(Process),
    Follower(Cluster),
}

impl Deref for Broker {
    type Target = Process;

    fn deref(&self) -> &Process {
        match self {
            Self::Alone(process) => process,
            Self::Follower(cluster) => &cluster[FOLLOWER],
        }
    }
}

impl Broker {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        if std::env::var_os("THROUGH_A_FOLLOWER").is_none() {
            return Self::alone(flags).await;
        }
        let mut broker = Self::Follower(Cluster::new().await);
        broker.start_again(flags).await;
        broker
    }

    /// For what holds of a lone node only.
    pub async fn alone(flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), flags, &[]).await
    }

    /// A lone node. The folder is its working directory.
    pub async fn start_in(folder: TempDir, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut process = Process::new(folder);
        process.launch(flags, variables).await;
        Self::Alone(process)
    }

    pub fn command(folder: &Path) -> Command {
        Process::command(folder)
    }

    /// `kill -9`, of every node.
    pub async fn kill(&mut self) {
        for process in self.processes() {
            process.kill().await;
        }
    }

    /// SIGTERM, which must end every node with success.
    pub async fn stop(&mut self) {
        for process in self.processes() {
            process.stop().await;
        }
    }

    /// Waits for a lone node to end by itself, and returns its exit code.
    pub async fn exit_code(&mut self) -> Option<i32> {
        self.processes().next().unwrap().exit_code().await
    }

    /// On the same folder and new ports, with these flags only.
    pub async fn start_again(&mut self, flags: &[&str]) {
        match self {
            Self::Alone(process) => process.launch(flags, &[]).await,
            Self::Follower(cluster) => {
                cluster.start_all(flags).await;
                cluster.make_leader(0).await;
            }
        }
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.start_again(&[]).await;
    }

    pub async fn stop_and_restart(&mut self) {
        self.stop().await;
        self.start_again(&[]).await;
    }

    /// In any node's, as much is logged by the leader.
    pub async fn wait_for_log(&self, words: &str) {
        eventually(words, async || self.log().contains(words).then_some(())).await;
    }

    pub fn log(&self) -> String {
        match self {
            Self::Alone(process) => process.log(),
            Self::Follower(cluster) => cluster.nodes.iter().map(Process::log).collect(),
        }
    }

    /// The one that clients use comes first.
    fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        match self {
            Self::Alone(process) => std::slice::from_mut(process),
            Self::Follower(cluster) => &mut cluster.nodes[..=FOLLOWER],
        }
        .iter_mut()
        .rev()
    }
}
