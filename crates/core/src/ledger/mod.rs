//! The replicated state. It changes only by applying records, and applying one neither routes nor
//! parses anything of a client's, so every replica and every replay reaches the same state.

mod agenda;
mod apply;
mod digest;
mod drops;
mod edit;
mod hiding;
mod index;
mod lane;
mod mend;
mod queue;
mod record;
mod topology;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::agenda::{Action, Agenda, Pile, Timer};
pub(crate) use self::drops::Cause;
pub use self::drops::Drops;
pub(crate) use self::hiding::{Hiding, Pulled};
pub use self::index::{Extent, FileId, LaneIndex, Page, Span};
pub use self::lane::Lane;
pub(crate) use self::lane::Sentence;
pub(crate) use self::queue::Feed;
pub use self::queue::Queue;
pub(crate) use self::record::{Answers, Reason, Record};
pub use self::record::{Batch, UnreadableBatch};
pub(crate) use self::topology::Vhost;
pub use self::topology::{
    Binding, Destination, ExchangeKind, ExchangeSpec, QueueSpec, VhostSettings,
};
use crate::{AccessKey, Address, BatchNo, IdMap, LaneId, Millis, Name, QueueId, SessionId, User};

/// Cloning one is how a checkpoint starts, so its size follows the queues and not their backlog.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The last batch applied, the address at which its data ends, and its time.
    pub(crate) batch: BatchNo,
    pub(crate) address: Address,
    pub(crate) time: Millis,
    pub(crate) next_queue: QueueId,
    pub(crate) users: BTreeMap<Name, User>,
    pub(crate) access_keys: BTreeMap<Name, AccessKey>,
    has_had_user: bool,
    pub(crate) vhosts: BTreeMap<Name, Arc<Vhost>>,
    pub(crate) parameters: BTreeMap<Name, String>,
    pub(crate) queues: IdMap<QueueId, Queue>,
    pub(crate) is_clustered: bool,
    /// In a cluster, every session, with the answers that it may not have heard. There is always one.
    pub(crate) sessions: BTreeMap<SessionId, VecDeque<Answers>>,
    /// Over all queues, deleted ones too.
    pub(crate) drops: Drops,
    #[serde(skip)]
    pub(crate) churn: Churn,
}

/// What has happened since the last checkpoint that makes another worth taking.
#[derive(Debug, Clone, Copy, Default)]
pub struct Churn {
    /// How many more extents are held in memory.
    pub extents: i64,
    /// About how many bytes of messages have been removed.
    pub freed: u64,
}

impl Ledger {
    /// Whether it has yet to get its first user and vhost.
    pub fn is_new(&self) -> bool {
        !self.has_had_user
    }

    pub fn batch(&self) -> BatchNo {
        self.batch
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn time(&self) -> Millis {
        self.time
    }

    pub fn churn(&self) -> Churn {
        self.churn
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter().map(|(id, queue)| (*id, queue))
    }

    /// In any state, over the queues that outlast a restart.
    pub fn durable_messages(&self) -> u64 {
        self.queues.values().filter(|queue| queue.spec.durable).map(Queue::messages).sum()
    }

    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id)
    }

    pub fn lane(&self, id: LaneId) -> Option<&Lane> {
        self.queues.get(&id.queue)?.lane(id.rank)
    }

    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.queues().flat_map(|(queue, state)| {
            state.lanes.iter().map(move |lane| (LaneId { queue, rank: lane.rank }, lane))
        })
    }

    /// For the store, which may change where messages lie but not which there are.
    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.queues.values_mut().flat_map(|queue| &mut queue.lanes)
    }

    pub fn lane_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.queues.get_mut(&id.queue)?.lane_mut(id.rank)
    }

    /// Applies a batch from the log. One that does not follow the last is a leftover of a leader
    /// whose earlier batch was lost: it changes nothing, and the answer is `false`.
    pub fn apply_batch(&mut self, batch: &Batch) -> Result<bool, UnreadableBatch> {
        if batch.number != self.batch + 1 {
            return Ok(false);
        }
        for record in batch.decode_records() {
            self.apply(record?);
        }
        self.end_batch(batch);
        Ok(true)
    }

    /// A copy for the store to make a checkpoint of.
    pub fn snapshot(&mut self) -> Self {
        self.churn = Churn::default();
        self.clone()
    }

    /// Takes over the index of a snapshot that the store has made a checkpoint of. A lane forgets
    /// the extents that are now on disk, unless `keeps_extents`.
    pub fn adopt(&mut self, checkpoint: &Self, mut keeps_extents: impl FnMut(&Lane) -> bool) {
        for (id, indexed) in checkpoint.lanes() {
            let Some(lane) = self.lane_mut(id) else { continue };
            lane.index.spans = indexed.index.spans.clone();
            if !keeps_extents(lane) {
                lane.index.recent.retain(|extent| extent.first >= indexed.next);
                lane.index.recent.shrink_to_fit();
            }
        }
    }

    pub(crate) fn end_batch(&mut self, batch: &Batch) {
        self.batch = batch.number;
        self.address = batch.address + batch.data_len;
        self.time = batch.time;
    }
}
