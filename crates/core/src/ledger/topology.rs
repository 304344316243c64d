//! What clients and operators declare. Arguments stay as they came: the dispatcher reads them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use warren_wire::TableBuf;

use crate::Name;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// A salt and a digest. The core only keeps it.
    pub password_hash: Vec<u8>,
    pub administrator: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Vhost {
    pub exchanges: BTreeMap<Name, ExchangeSpec>,
    pub bindings: BTreeSet<Binding>,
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

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
