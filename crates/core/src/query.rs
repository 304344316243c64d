//! Questions that change nothing and need no session. The leader answers them, whichever node is
//! asked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_wire::{Refusal, TableBuf};

use crate::{
    AccessKey, Actor, Advice, Alarm, Alert, Applied, Assurance, BatchNo, Binding, ChannelId,
    Client, Consume, Count, DeadLetters, Depth, Destination, Drops, ExchangeSpec, Grants,
    Histogram, Millis, Name, NodeId, QueueId, QueueSpec, Reading, Seq, User, VhostSettings,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// The last batch that any client can have heard of.
    Committed,
    /// For a login.
    User(Name),
    AccessKey(Name),
    /// Of one vhost, or of all that the actor may see.
    View {
        actor: Actor,
        vhost: Option<Name>,
        view: View,
    },
}

/// An option in one of these narrows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum View {
    /// With a node, only its own clients count, and queues only if it leads.
    Totals {
        node: Option<(NodeId, bool)>,
        with_history: bool,
    },
    Drops,
    /// There may be too many to describe at once, so this only lists them.
    Directory {
        ranked_by: Option<Measure>,
    },
    Queues {
        ids: Vec<QueueId>,
        with_history: bool,
    },
    Queue {
        name: Name,
        with_history: bool,
    },
    Exchanges {
        name: Option<Name>,
    },
    Bindings {
        source: Option<Name>,
        destination: Option<Destination>,
    },
    Connections {
        name: Option<String>,
    },
    Channels {
        connection: Option<String>,
    },
    Consumers {
        queue: Option<Name>,
    },
    /// The queues that a message would reach.
    Route {
        exchange: Name,
        key: Name,
        headers: TableBuf,
    },
    DeadLetters {
        queue: Option<Name>,
        search: String,
    },
    /// What the actor may do with a queue of this name.
    Allowed {
        queue: Name,
    },
    Vhosts,
    Users {
        name: Option<Name>,
    },
    Grants,
    AccessKeys,
    GlobalParameters,
    Alerts {
        queue: Option<Name>,
        most: Option<usize>,
    },
    Advice,
    /// These two need no tag, and show only the queues that the actor can do something with.
    Outline {
        queue: Name,
    },
    QueueNames {
        prefix: Name,
        dying_into: Option<Name>,
    },
}

/// A number that queues can be sorted by.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Measure {
    Messages,
    Ready,
    Leased,
    Delayed,
    Parked,
    OldestAge,
    Consumers,
    Rate(Count),
}

macro_rules! findings {
    ($($variant:ident($type:ty),)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Finding {
            $($variant($type),)*
            Refused(Refusal),
        }

        $(impl TryFrom<Finding> for $type {
            type Error = Refusal;

            fn try_from(finding: Finding) -> Result<Self, Refusal> {
                match finding {
                    Finding::$variant(found) => Ok(found),
                    Finding::Refused(refusal) => Err(refusal),
                    _ => unreachable!("a query gets its own kind of finding"),
                }
            }
        })*
    };
}

findings! {
    Committed(BatchNo),
    Totals(Vec<Totals>),
    Drops(Drops),
    Directory(Vec<Directory>),
    Queues(Vec<QueueSummary>),
    Exchanges(Vec<ExchangeSummary>),
    Bindings(Vec<(Name, Binding)>),
    Connections(Vec<ConnectionSummary>),
    Channels(Vec<ChannelSummary>),
    Consumers(Vec<ConsumerSummary>),
    Vhosts(Vec<(Name, VhostSettings)>),
    Users(Vec<(Name, User)>),
    Grants(Vec<(Name, Grants)>),
    GlobalParameters(BTreeMap<Name, String>),
    Names(Vec<Name>),
    Outline(Option<Outline>),
    AccessKeys(Vec<(Name, AccessKey)>),
    DeadLetters(Vec<DeadLetters>),
    Allowed(Allowed),
    Alerts(Vec<Alert>),
    Advice(Vec<Advice>),
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Allowed {
    pub configure: bool,
    pub read: bool,
    /// Through the default exchange.
    pub publish: bool,
}

/// What a client needs to know of a queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    pub arguments: TableBuf,
    pub depth: Depth,
    /// These are as policies have left them.
    pub message_ttl: Option<Millis>,
    pub visibility_timeout: Option<Millis>,
    pub delivery_limit: u32,
    /// If it is reached by name, through the default exchange.
    pub dead_letter_queue: Option<Name>,
    pub redriving: u64,
    pub not_redriven: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StreamSummary {
    pub offsets: Range<Seq>,
    pub groups: Vec<GroupSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: Name,
    pub queue: Name,
    /// What it has yet to ack, with those that its filter may yet pass over.
    pub lag: u64,
    pub parked: u64,
    pub consumers: u32,
}

/// Of one vhost.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    pub vhost: Name,
    pub depth: Depth,
    pub queues: u64,
    pub exchanges: u64,
    pub connections: u64,
    pub channels: u64,
    /// Channels that have published.
    pub publishers: u64,
    pub consumers: u64,
    pub reading: Reading,
    pub sizes: Histogram,
}

impl Totals {
    pub fn sum(all: &[Self]) -> Self {
        all.iter().fold(Self::default(), |mut sum, each| {
            sum.depth += &each.depth;
            sum.queues += each.queues;
            sum.exchanges += each.exchanges;
            sum.connections += each.connections;
            sum.channels += each.channels;
            sum.publishers += each.publishers;
            sum.consumers += each.consumers;
            sum.reading += &each.reading;
            sum.sizes += &each.sizes;
            sum
        })
    }
}

/// One vhost's queues in no order, each with the measure that was asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Directory {
    pub vhost: Name,
    pub queues: Vec<(Name, QueueId, f64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueSummary {
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
    pub policies: Applied,
    pub owner: Option<Name>,
    pub delivery_limit: Option<u32>,
    pub depth: Depth,
    pub ready_bytes: u64,
    pub leased_bytes: u64,
    /// The `timestamp` of the first message. It is `None` until a [`View::Queue`] has read that.
    pub head_timestamp: Option<Option<u64>>,
    pub redriving: u64,
    pub redrive_size: u64,
    /// How many of the latest redrive could not be moved.
    pub not_redriven: u64,
    pub consumers: u32,
    pub exclusive_consumer: Option<Name>,
    pub single_active_consumer: Option<Name>,
    pub is_paused: bool,
    /// Whether it holds dead letters from other queues, that nobody is reading.
    pub has_dead_letters: bool,
    pub drops: Drops,
    /// `None` until it has had any.
    pub traffic: Option<Box<Traffic>>,
    pub stream: Option<Box<StreamSummary>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub reading: Reading,
    /// In milliseconds: until a message's first delivery, and from a delivery until it is settled.
    pub waits: Histogram,
    pub holds: Histogram,
}

impl QueueSummary {
    /// The share of the last seconds in which a ready message could leave at once.
    pub fn utilisation(&self) -> f64 {
        let backed_up =
            self.traffic.as_ref().map_or(0.0, |it| it.reading.rates[Count::MillisBackedUp]);
        if self.consumers == 0 { 0.0 } else { (1.0 - backed_up / 1000.0).clamp(0.0, 1.0) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeSummary {
    pub vhost: Name,
    pub name: Name,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
    pub alternate: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConnectionSummary {
    pub client: Arc<Client>,
    pub user: Name,
    pub vhost: Name,
    pub channels: u32,
    pub blocked: Option<Alarm>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelSummary {
    pub connection: ConnectionSummary,
    pub number: ChannelId,
    pub assurance: Assurance,
    pub consumers: u32,
    pub prefetch: u32,
    pub shared_prefetch: u32,
    pub unsettled: u64,
    pub unconfirmed: u64,
    pub published: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConsumerSummary {
    pub connection: ConnectionSummary,
    pub channel: ChannelId,
    pub consume: Consume,
    pub prefetch: u32,
    pub unsettled: u32,
    pub timeout: Option<Millis>,
    /// `None` unless its queue has a single active consumer.
    pub is_active: Option<bool>,
}
