//! The connection by which a follower's sessions reach the leader: its uplink, the leader's downlink.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::sleep;
use warren_core::NodeId;
use warren_peer::{Connection, PeerError};

use super::{Cluster, DialError, Member, Peers, Purpose};
use crate::driver::{Down, FrontInput, Input, NodeInput};

/// Retries start quick, as a new leader is ready within milliseconds of its election.
const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_millis(100);

/// Both ends hear from the other several times a second.
const SILENCE: Duration = Duration::from_millis(1_500);

impl Cluster {
    pub(super) async fn keep_uplink(self, peers: Peers) {
        loop {
            let leader = self.consensus.leader();
            let replaced = self.consensus.leader_changes_from(leader.as_ref().map(|(id, _)| *id));
            match leader.filter(|(id, _)| *id != self.id()) {
                None => replaced.await,
                Some((id, leader)) => tokio::select! {
                    () = replaced => {}
                    () = self.follow(id, &leader, &peers) => {}
                },
            }
            self.inbox.send(Input::Front(FrontInput::Uplink(None)));
            sleep(FIRST_RETRY).await;
        }
    }

    /// Returns when a connection that worked has broken, or retries have become slow.
    async fn follow(&self, id: NodeId, leader: &Member, peers: &Peers) {
        let mut wait = FIRST_RETRY;
        while wait < LAST_RETRY {
            let result = self.run_uplink(id, leader, peers).await;
            self.inbox.send(Input::Front(FrontInput::Uplink(None)));
            if !matches!(result, Err(DialError::Peer(PeerError::Silent))) {
                self.consensus.replace_leader_if_gone(peers).await;
            }
            sleep(wait).await;
            wait *= 2;
        }
    }

    async fn run_uplink(
        &self,
        id: NodeId,
        leader: &Member,
        peers: &Peers,
    ) -> Result<(), DialError> {
        let mut connection = peers.dial(Some(id), leader, Purpose::Forward).await?;
        // It hangs up instead if it has yet to start dispatching.
        connection.reader.next_unless_silent::<Down>(SILENCE).await?;
        let (uplink, ups) = mpsc::unbounded_channel();
        self.inbox.send(Input::Front(FrontInput::Uplink(Some(uplink))));
        let pass_on = |down: Option<_>| {
            self.inbox.send(Input::Front(FrontInput::Down(down.unwrap_or_default())))
        };
        Ok(exchange(connection, ups, pass_on).await?)
    }

    pub(super) async fn serve_downlink(
        &self,
        node: NodeId,
        connection: Connection,
    ) -> Result<(), PeerError> {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        let (link, (down, downs)) = (LINKS.fetch_add(1, Relaxed), mpsc::unbounded_channel());
        self.consensus.roll().members.get(&node).ok_or(PeerError::Closed)?;
        let tell = |input| self.inbox.send(Input::Node(node, input));
        tell(NodeInput::Connected(link, down));
        let result = tokio::select! {
            ended = exchange(connection, downs, |up| tell(NodeInput::Up(link, up))) => ended,
            () = self.consensus.is_removed(node) => Ok(()),
        };
        tell(NodeInput::Disconnected(link));
        result
    }

    /// Spares the leader the wait for a node that can be seen to have died.
    pub fn report_if_gone(&self, id: NodeId) {
        let cluster = self.clone();
        tokio::spawn(async move {
            let is_gone = match (&cluster.peers, cluster.consensus.roll().members.get(&id)) {
                (Some(peers), Some(member)) => peers.is_gone(id, member).await,
                _ => true,
            };
            if is_gone {
                cluster.inbox.send(Input::Node(id, NodeInput::Gone));
            }
        });
    }
}

/// Runs until the connection breaks or falls silent, or the driver lets go of it. Part of a long
/// message is passed on as `None`, a sign of life.
async fn exchange<Out: Serialize, In: DeserializeOwned>(
    Connection { mut reader, mut writer }: Connection,
    mut outgoing: mpsc::UnboundedReceiver<Out>,
    pass_on: impl Fn(Option<In>),
) -> Result<(), PeerError> {
    let send = async {
        while let Some(message) = outgoing.recv().await {
            writer.send(&message).await?;
        }
        Ok(())
    };
    let receive = async {
        loop {
            pass_on(reader.next_or_progress(SILENCE).await?);
        }
    };
    tokio::select! {
        biased;
        ended = send => ended,
        ended = receive => ended,
    }
}
