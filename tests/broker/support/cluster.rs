//! Three nodes, and a spare that their settings do not name, on a network that can be cut.

use std::ops::{Index, IndexMut};

use serde_json::Value;
use tempfile::TempDir;

use super::network::Network;
use super::{Process, eventually};

pub const NAMES: [&str; 4] = ["a", "b", "c", "d"];
pub const SPARE: usize = 3;

pub struct Cluster {
    pub nodes: Vec<Process>,
    pub network: Network,
    /// Its own, as the port of a node that has ended may become another test's.
    pub secret: String,
}

impl Index<usize> for Cluster {
    type Output = Process;

    fn index(&self, node: usize) -> &Process {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Process {
        &mut self.nodes[node]
    }
}

impl Cluster {
    /// With no node running.
    pub async fn new() -> Self {
        let nodes = Vec::from(NAMES.map(|_| Process::new(TempDir::new().unwrap())));
        let places = Vec::from_iter(nodes.iter().map(|node| node.places.clone()));
        let secret = format!("{:032x}", fastrand::u128(..));
        Self { network: Network::between(&places).await, nodes, secret }
    }

    /// Node 0 leads.
    pub async fn start() -> Self {
        let mut cluster = Self::new().await;
        cluster.start_all(&[]).await;
        cluster.make_leader(0).await;
        cluster
    }

    pub async fn start_all(&mut self, flags: &[&str]) {
        for node in 0..SPARE {
            self.start_node_with(node, flags).await;
        }
        self.wait_until_whole().await;
    }

    pub async fn start_node(&mut self, node: usize) {
        self.start_node_with(node, &[]).await;
    }

    pub async fn start_node_with(&mut self, node: usize, more: &[&str]) {
        let (peers, secret) = (self.peers(node), self.secret.clone());
        let flags = ["--node", NAMES[node], "--cluster-listen", "127.0.0.1:0", "--peers", &peers];
        self[node].launch(&[&flags, more].concat(), &[("WARREN_CLUSTER_SECRET", &secret)]).await;
    }

    pub fn peers(&self, node: usize) -> String {
        let listed = NAMES.iter().zip(&self.network.addresses[node]).take(SPARE.max(node + 1));
        Vec::from_iter(listed.map(|(name, address)| format!("{name}={address}"))).join(",")
    }

    /// Starts the spare, and has `via` add it.
    pub async fn add_spare(&mut self, via: usize, flags: &[&str]) {
        self.start_node(SPARE).await;
        let address = self.network.addresses[SPARE][SPARE].to_string();
        let words = [&["cluster", "add", NAMES[SPARE], &address], flags].concat();
        self[via].run(&words, "").await.assert_succeeded();
        self[SPARE].wait_until_ready().await;
    }

    pub fn running(&self) -> impl Iterator<Item = &Process> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// The members, as this node sees them. Empty if it cannot say just now.
    pub async fn members(&self, node: usize) -> Vec<Value> {
        let answer = self[node].try_get("nodes").await;
        answer.and_then(|(_, members)| members.as_array().cloned()).unwrap_or_default()
    }

    pub async fn wait_for_role(&self, via: usize, node: usize, role: &str) {
        let has_role = |member: &Value| member["name"] == NAMES[node] && member["role"] == role;
        eventually(role, async || self.members(via).await.into_iter().find(has_role)).await;
    }

    /// Waits until every running node serves, and has its vote if it is to. Returns the leader.
    pub async fn wait_until_whole(&self) -> usize {
        let via = self.nodes.iter().position(Process::is_running).unwrap();
        eventually("a whole cluster", async || {
            for node in self.running() {
                node.is_ready().await.then_some(())?;
            }
            let members = self.members(via).await;
            let is_settled =
                |member: &&Value| member["running"] == true && member["role"] != "joining";
            (members.iter().filter(is_settled).count() == self.running().count()).then_some(())?;
            let leader = members.iter().find(|member| member["role"] == "leader")?;
            NAMES.iter().position(|name| leader["name"] == *name)
        })
        .await
    }

    pub async fn make_leader(&self, node: usize) {
        eventually("a transfer", async || {
            let is_leader = self.wait_until_whole().await == node;
            if !is_leader {
                self[node].run(&["cluster", "transfer", NAMES[node]], "").await;
            }
            is_leader.then_some(())
        })
        .await;
    }

    /// Waits for the running nodes to reach the same batch, and expects the same state of each.
    pub async fn assert_replicas_equal(&self) {
        let digests = eventually("the same batch everywhere", async || {
            let mut digests = Vec::new();
            for node in self.running() {
                digests.push(node.try_get("cluster/digest").await.filter(|it| it.0 == 200)?.1);
            }
            digests.iter().all(|digest| digest["batch"] == digests[0]["batch"]).then_some(digests)
        })
        .await;
        assert!(digests.iter().all(|it| it["digest"] == digests[0]["digest"]), "{digests:?}");
    }
}
