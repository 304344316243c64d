//! How a node gets into its cluster with nothing but the names and addresses of its peers.
//!
//! An empty node looks for a leader, and applies to it. It starts a cluster only if it has the first
//! name and *every* peer says that it is empty too: one that is silent might hold all the data.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::info;

use super::protocol::{Application, Standing, Turned};
use super::{ChangeError, Cluster, ClusterConfig, ClusterId, Identity, Member, Peers, Purpose};
use crate::EngineError;
use crate::driver::Input;
use crate::raft::{SharedTable, Table};

const LOOK_WHILE_EMPTY: Duration = Duration::from_millis(50);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Those that answer.
async fn survey(peers: &Peers, members: impl Iterator<Item = Member>) -> Vec<(Member, Standing)> {
    let ask = async |member: Member| Some((peers.standing(&member).await.ok()?, member));
    let answers = join_all(members.map(ask)).await.into_iter().flatten();
    answers.map(|(standing, member)| (member, standing)).collect()
}

/// Returns once the cluster is known to work without this node, and so to have all of its data.
pub(crate) async fn wait_for_other_leader(config: &ClusterConfig) {
    let peers = Peers::new(config, SharedTable::new(Table::default()));
    loop {
        let leaders =
            survey(&peers, peers.listed()).await.into_iter().filter_map(|(_, it)| it.leader);
        let standings = survey(&peers, leaders.map(|(_, leader)| leader)).await;
        if standings.iter().any(|(_, standing)| standing.leads) {
            return;
        }
        sleep(LOOK_EVERY / 4).await;
    }
}

impl Cluster {
    pub(super) async fn keep_joined(self, peers: Peers) {
        let mut is_starting = true;
        loop {
            if (is_starting || !self.is_settled(&peers).await)
                && let Err(error) = self.look_around(&peers, is_starting).await
            {
                return self.inbox.send(Input::Fatal(error.into()));
            }
            is_starting = false;
            sleep(if self.consensus.next_index() == 0 { LOOK_WHILE_EMPTY } else { LOOK_EVERY })
                .await;
        }
    }

    /// Whether this node is served by a leader, and is known to it as it is.
    async fn is_settled(&self, peers: &Peers) -> bool {
        let roll = self.consensus.roll();
        let is_known = roll.members.get(&self.id()).is_some_and(|known| {
            (&known.name, &known.address) == (&self.me.name, &self.me.address)
        });
        let lacks_peers = roll.members.len() == 1 && !peers.addresses.is_empty();
        is_known && !lacks_peers && self.is_served().await
    }

    async fn look_around(&self, peers: &Peers, is_starting: bool) -> Result<(), EngineError> {
        let (me, roll) = (peers.identity(), self.consensus.roll());
        let known = roll.members.values().cloned().chain(peers.listed());
        let mut known = BTreeMap::from_iter(known.map(|member| (member.name.clone(), member)));
        known.remove(&self.me.name);
        let (ours, others): (Vec<_>, _) = survey(peers, known.into_values())
            .await
            .into_iter()
            .partition(|(_, it)| me.cluster.zip(it.identity.cluster).is_none_or(|(a, b)| a == b));

        let is_led = self.consensus.leads() || ours.iter().any(|(_, standing)| standing.leads);
        for (Member { name, address, .. }, Standing { identity, .. }) in others {
            let text = |reason| format!("node {name:?} at {address} cannot be used: {reason}");
            let other = identity.cluster.expect("it is in another cluster");
            if identity.former == me.cluster && !is_led {
                return Err(EngineError::Cluster(format!(
                    "{}. To join it, start this node with an empty data folder",
                    text(Turned::Recovered)
                )));
            }
            // Two nodes that each had data would both serve, and neither would have all messages.
            if is_starting && roll.members.len() == 1 && me.former != Some(other) {
                return Err(EngineError::Cluster(format!(
                    "{}. Only one node of a new cluster may start with data",
                    text(Turned::OtherCluster(other))
                )));
            }
            peers.complain(text(Turned::OtherCluster(other)));
        }

        let reported = ours.iter().max_by_key(|(_, standing)| standing.leads);
        let leader = reported.and_then(|(_, standing)| standing.leader.clone());
        match leader.or_else(|| self.consensus.leader()) {
            Some((id, leader)) => self.apply_to(id, &leader, peers).await,
            None if me.cluster.is_none() => self.found_if_first(ours, peers).await,
            None => Ok(()),
        }
    }

    async fn apply_to(
        &self,
        id: warren_core::NodeId,
        leader: &Member,
        peers: &Peers,
    ) -> Result<(), EngineError> {
        let is_empty = self.consensus.next_index() == 0;
        let application = Application { id: self.id(), member: self.me.clone(), is_empty };
        let answer = match id == self.id() {
            true => Ok(self.admit(application, peers).await),
            false => peers.ask(Some(id), leader, Purpose::Join(application)).await,
        };
        match answer {
            Ok(Err(error @ ChangeError::Removed)) => {
                return Err(EngineError::Cluster(error.to_string()));
            }
            Ok(Err(ChangeError::Refused(reason))) => {
                peers.complain(format!("cannot join: {reason}"))
            }
            _ => {}
        }
        Ok(())
    }

    async fn found_if_first(
        &self,
        others: Vec<(Member, Standing)>,
        peers: &Peers,
    ) -> Result<(), EngineError> {
        let names = self.names();
        let are_all_empty = others.len() == peers.addresses.len()
            && others.iter().all(|(_, standing)| standing.identity.cluster.is_none());
        if !are_all_empty || names.first() != Some(&self.me.name) {
            return Ok(());
        }
        let mut voters = BTreeMap::from([(self.id(), self.me.clone())]);
        for (member, standing) in others {
            if (&standing.name, &standing.names) != (&member.name, &names) {
                peers.complain(format!(
                    "cannot start the cluster: node {:?} at {} calls itself {:?} and has peers {:?}, \
                     while this node has {names:?}",
                    member.name, member.address, standing.name, standing.names
                ));
                return Ok(());
            }
            voters.insert(standing.identity.node, member);
        }
        let identity = Identity { cluster: Some(ClusterId::draw()), ..peers.identity() };
        self.consensus.initialize(identity, voters).await.map_err(EngineError::Raft)?;
        info!(?names, "started a new cluster");
        Ok(())
    }
}
