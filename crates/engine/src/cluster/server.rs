//! Takes other nodes' calls.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tracing::{debug, warn};
use warren_peer::PeerError;

use super::protocol::{Hello, Turned};
use super::{Cluster, Identity, Peers, Purpose};

/// Strangers can hold no more sockets than this, so they cannot use up the store's descriptors.
const HANDSHAKES_AT_ONCE: usize = 32;
const HELLO_WITHIN: Duration = Duration::from_secs(3);

impl Cluster {
    pub(super) async fn accept(self, listener: TcpListener, peers: Peers) {
        let mut handshakes = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            match listener.accept().await {
                Ok((socket, from)) => {
                    handshakes.retain(|handshake| !handshake.is_closed());
                    // The oldest makes way, or a few idle sockets could keep every vote out.
                    handshakes.truncate(HANDSHAKES_AT_ONCE - 1);
                    let (handshake, evicted) = oneshot::channel();
                    handshakes.push_front(handshake);
                    tokio::spawn(self.clone().serve(socket, from, evicted, peers.clone()));
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    warn!("cannot accept a connection from a node: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(
        self,
        socket: TcpStream,
        from: SocketAddr,
        evicted: oneshot::Receiver<()>,
        peers: Peers,
    ) {
        match self.converse(socket, evicted, &peers).await {
            Ok(()) => {}
            Err(error @ (PeerError::WrongSecret | PeerError::WrongVersion)) => {
                peers.complain(format!("a node at {} is refused: {error}", from.ip()));
            }
            Err(error) => debug!(%from, "a node's connection ended: {error}"),
        }
    }

    async fn converse(
        &self,
        socket: TcpStream,
        evicted: oneshot::Receiver<()>,
        peers: &Peers,
    ) -> Result<(), PeerError> {
        let mut connection = tokio::select! {
            accepted = peers.transport.accept(socket) => accepted?,
            _ = evicted => return Err(PeerError::Silent),
        };
        let hello: Hello = connection.reader.next_unless_silent(HELLO_WITHIN).await?;
        let verdict = self.judge(&hello, peers.identity());
        let writer = &mut connection.writer;
        writer.send(&verdict).await?;
        match hello.purpose {
            _ if verdict.is_err() => Ok(()),
            Purpose::Standing => {
                writer.send(&self.standing().await.ok_or(PeerError::Closed)?).await
            }
            Purpose::Change(change) => writer.send(&self.make_change(change, peers).await).await,
            Purpose::Join(application) => writer.send(&self.admit(application, peers).await).await,
            Purpose::Forward => self.serve_downlink(hello.from.node, connection).await,
            Purpose::Raft(call) => self.consensus.serve(call, connection, peers).await,
        }
    }

    fn judge(&self, Hello { from, to, purpose }: &Hello, me: Identity) -> Result<(), Turned> {
        match (purpose, me.cluster, from.cluster) {
            (Purpose::Standing, ..) => return Ok(()),
            (_, _, Some(theirs)) if me.former == Some(theirs) => return Err(Turned::Recovered),
            (_, Some(mine), Some(theirs)) if mine != theirs => {
                return Err(Turned::OtherCluster(mine));
            }
            // Whatever is asked of a node that has lost its data is not for it to answer.
            _ if to.is_some_and(|to| to != me.node) => return Err(Turned::OtherNode),
            // The first cluster to call this node by its id is the one that has let it in.
            (Purpose::Raft(_), None, Some(_)) => {
                self.consensus.set_identity(Identity { node: me.node, ..*from });
            }
            _ => {}
        }
        Ok(())
    }
}
