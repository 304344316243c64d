//! Calls other nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::{debug, error};
use warren_core::NodeId;
use warren_peer::{Connection, PeerError, Transport};

use super::protocol::{Hello, Standing, Turned};
use super::{ClusterConfig, Identity, Member, Purpose};
use crate::raft::SharedTable;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// How often the same complaint is logged, and how many different ones are.
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const MOST_COMPLAINTS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Turned(#[from] Turned),
}

#[derive(Clone)]
pub(crate) struct Peers {
    pub(super) transport: Transport,
    pub(super) addresses: Arc<BTreeMap<String, String>>,
    table: SharedTable,
    complaints: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Peers {
    pub fn new(config: &ClusterConfig, table: SharedTable) -> Self {
        let (transport, addresses) = (Transport::new(&config.secret), config.peers.clone().into());
        Self { transport, addresses, table, complaints: Arc::default() }
    }

    pub(super) fn identity(&self) -> Identity {
        self.table.identity()
    }

    /// The other nodes that the settings name.
    pub(super) fn listed(&self) -> impl Iterator<Item = Member> {
        let member = |(name, address): (&String, &String)| Member {
            name: name.clone(),
            address: address.clone(),
            is_mirror: false,
        };
        self.addresses.iter().map(member)
    }

    pub async fn dial(
        &self,
        to: Option<NodeId>,
        member: &Member,
        purpose: Purpose,
    ) -> Result<Connection, DialError> {
        let address = self.addresses.get(&member.name).unwrap_or(&member.address);
        let greet = async {
            let mut connection = self.transport.connect(address).await?;
            connection.writer.send(&Hello { from: self.identity(), to, purpose }).await?;
            connection.reader.next::<Result<(), Turned>>().await??;
            Ok(connection)
        };
        let greeted = timeout(ANSWER_WITHIN, greet).await.unwrap_or(Err(PeerError::Silent.into()));
        greeted.inspect_err(|error| {
            let text = format!("node {:?} at {address} cannot be used: {error}", member.name);
            match error {
                DialError::Peer(PeerError::Silent | PeerError::Closed | PeerError::Io(_))
                | DialError::Turned(Turned::OtherNode) => debug!("{text}"),
                _ => self.complain(text),
            }
        })
    }

    /// For a purpose that is answered at once.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        to: Option<NodeId>,
        member: &Member,
        purpose: Purpose,
    ) -> Result<T, DialError> {
        let mut connection = self.dial(to, member, purpose).await?;
        Ok(connection.reader.next_unless_silent(ANSWER_WITHIN).await?)
    }

    pub(super) async fn standing(&self, member: &Member) -> Result<Standing, DialError> {
        self.ask(None, member, Purpose::Standing).await
    }

    /// Whether the node's process has ended. One that is only silent may yet be running.
    pub async fn is_gone(&self, id: NodeId, member: &Member) -> bool {
        match self.standing(member).await {
            Ok(standing) => standing.identity.node != id,
            Err(DialError::Peer(error)) => error.is_nobody_there(),
            Err(DialError::Turned(_)) => false,
        }
    }

    /// Logs a fault that only an operator can put right, and that is met again at every retry.
    pub(super) fn complain(&self, text: String) {
        let mut complaints = self.complaints.lock();
        complaints.retain(|_, at| at.elapsed() < COMPLAIN_EVERY);
        if complaints.len() < MOST_COMPLAINTS && !complaints.contains_key(&text) {
            error!("{text}");
            complaints.insert(text, Instant::now());
        }
    }
}
