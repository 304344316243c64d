//! What clients and operators declare. Arguments stay as they came: the dispatcher reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_wire::TableBuf;

use crate::{Grants, Limits, Name, Policy, Tier};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Vhost {
    pub settings: VhostSettings,
    pub grants: Grants,
    pub exchanges: BTreeMap<Name, ExchangeSpec>,
    pub bindings: BTreeSet<Binding>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct VhostSettings {
    pub description: String,
    pub tags: Vec<Name>,
    /// Whether a durable queue that is declared with no type is a quorum queue.
    pub defaults_to_quorum: bool,
    /// From deletion.
    pub is_protected: bool,
    pub limits: Limits,
    pub policies: BTreeMap<(Tier, Name), Arc<Policy>>,
}

impl Vhost {
    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Binding> {
        let least = Binding {
            destination: destination.clone(),
            source: Name::default(),
            key: Name::default(),
            arguments: TableBuf::default(),
        };
        self.bindings.range(least..).take_while(move |binding| binding.destination == *destination)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
}

impl QueueSpec {
    pub fn kind(&self) -> &str {
        self.arguments
            .as_table()
            .get("x-queue-type")
            .and_then(|kind| kind.as_str())
            .unwrap_or("classic")
    }

    pub fn is_quorum(&self) -> bool {
        self.kind() == "quorum"
    }

    pub fn is_stream(&self) -> bool {
        self.kind() == "stream"
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    /// Routes as its `x-delayed-type` does, once a message is due.
    Delayed,
    /// Routes as a fanout does.
    Deduplicating,
}

impl ExchangeKind {
    pub fn from_name(name: &str) -> Option<Self> {
        let all = [
            Self::Direct,
            Self::Fanout,
            Self::Topic,
            Self::Headers,
            Self::ConsistentHash,
            Self::Delayed,
            Self::Deduplicating,
        ];
        all.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
            Self::Deduplicating => "x-message-deduplication",
        }
    }
}

/// Sorts by destination first, which is how a deleted queue finds its bindings.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub destination: Destination,
    pub source: Name,
    pub key: Name,
    pub arguments: TableBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

impl Destination {
    pub fn name(&self) -> &Name {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }
}
