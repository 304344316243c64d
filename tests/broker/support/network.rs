//! A network that can be cut: a proxy for each node's calls to each other node.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::process::Places;

/// Bytes from one node to another, on the connections that `caller` makes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    caller: usize,
    from: usize,
    to: usize,
}

/// What is cut is held, not dropped, so it arrives late when the network heals.
pub struct Network {
    cut: watch::Sender<BTreeSet<Flow>>,
    /// By caller, then by the node called. A node's own is for callers that do not list it.
    pub addresses: Vec<Vec<SocketAddr>>,
    _proxies: JoinSet<()>,
}

impl Network {
    pub async fn between(nodes: &[Places]) -> Self {
        let (cut, mut proxies, mut addresses) =
            (watch::Sender::default(), JoinSet::new(), Vec::new());
        for caller in 0..nodes.len() {
            addresses.push(Vec::new());
            for (to, places) in nodes.iter().enumerate() {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                addresses[caller].push(listener.local_addr().unwrap());
                let flow = Flow { caller, from: caller, to };
                proxies.spawn(proxy(listener, flow, places.clone(), cut.subscribe()));
            }
        }
        Self { cut, addresses, _proxies: proxies }
    }

    /// Nothing that `from` says reaches `to`.
    pub fn mute(&self, from: usize, to: usize) {
        self.cut.send_modify(|cut| cut.extend([from, to].map(|caller| Flow { caller, from, to })));
    }

    /// As a firewall does: `caller` cannot call `to`, and can still be called by it.
    pub fn bar(&self, caller: usize, to: usize) {
        let flows = [Flow { caller, from: caller, to }, Flow { caller, from: to, to: caller }];
        self.cut.send_modify(|cut| cut.extend(flows));
    }

    pub fn part(&self, one: usize, other: usize) {
        self.mute(one, other);
        self.mute(other, one);
    }

    pub fn isolate(&self, node: usize) {
        (0..self.addresses.len()).for_each(|other| self.part(node, other));
    }

    pub fn heal(&self) {
        self.cut.send_replace(BTreeSet::new());
    }
}

type Cut = watch::Receiver<BTreeSet<Flow>>;

async fn proxy(listener: TcpListener, out: Flow, places: Places, cut: Cut) {
    let back = Flow { from: out.to, to: out.from, ..out };
    let mut connections = JoinSet::new();
    while let Ok((mut caller, _)) = listener.accept().await {
        let (places, mut cut) = (places.clone(), cut.clone());
        connections.spawn(async move {
            cut.wait_for(|cut| !cut.contains(&out) && !cut.contains(&back)).await.ok()?;
            let mut called = TcpStream::connect(places.address("cluster")?).await.ok()?;
            caller.set_nodelay(true).and(called.set_nodelay(true)).ok()?;
            let ((from_caller, to_caller), (from_called, to_called)) =
                (caller.split(), called.split());
            tokio::select! {
                ended = carry(from_caller, to_called, out, cut.clone()) => ended,
                ended = carry(from_called, to_caller, back, cut) => ended,
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    flow: Flow,
    mut cut: Cut,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await;
        // Even the end of a connection does not cross a cut.
        cut.wait_for(|cut| !cut.contains(&flow)).await.ok()?;
        to.write_all(&buffer[..read.ok().filter(|len| *len > 0)?]).await.ok()?;
    }
}
