//! The deduplication keys that a queue knows.
//!
//! A key leads to something in the ledger, and is known for as long as that is live: its message or,
//! with a window, a note in [`Rank::Keys`]. So nothing has to be told when a message goes. The table
//! is not logged. After a restart or a failover it is read back, while publishes to the queue wait.

use std::collections::HashSet;

use super::Dispatcher;
use super::block::Unread;
use crate::arguments::{Deduplication, Settings, Window};
use crate::ids::NameMap;
use crate::ledger::{Reason, Record};
use crate::{LaneId, Message, Millis, Obituary, Queue, QueueId, Rank, Run, Seq};

/// 96 bits of a hash. Among a billion keys, the odds that any two are the same are 1 in 10^11.
type Key = [u8; 12];

/// A lane's code and a number there, with no alignment to pad the table.
type Place = [u8; 8];
const SEQ_BITS: u32 = 54;

/// So many that growing or sweeping one stalls nobody.
const SHARDS: usize = 64;

pub(super) struct Keys {
    rule: Deduplication,
    shards: Vec<NameMap<Key, Place>>,
    unread: Unread,
    /// No key's window ends before this.
    next_end: Millis,
}

fn is_live(stored: &Queue, place: &Place) -> bool {
    let place = u64::from_le_bytes(*place);
    let lane = Rank::from_code((place >> SEQ_BITS) as u16).and_then(|rank| stored.lane(rank));
    lane.is_some_and(|lane| lane.live.contains(place & ((1 << SEQ_BITS) - 1)))
}

impl Keys {
    pub fn of(settings: &Settings, stored: &Queue) -> Option<Box<Self>> {
        let mut keys = Self {
            rule: settings.deduplication.clone()?,
            shards: Vec::new(),
            unread: Unread::default(),
            next_end: 0,
        };
        for lane in &stored.lanes {
            if keys.are_in(lane.rank) {
                keys.unread.add_all(lane.rank, lane.live.clone());
            }
        }
        Some(keys.into())
    }

    pub fn is_loading(&self) -> bool {
        !self.unread.is_empty()
    }

    fn are_in(&self, rank: Rank) -> bool {
        if self.rule.window == Window::WhileQueued {
            rank.holds_messages()
        } else {
            rank == Rank::Keys
        }
    }

    fn key_of(&self, message: &Message) -> Option<Key> {
        message.hash_of_header(&self.rule.header)?.to_le_bytes().first_chunk().copied()
    }

    fn knows(&self, key: &Key, stored: &Queue) -> bool {
        let place = self.shards.get(usize::from(key[0]) % SHARDS).and_then(|shard| shard.get(key));
        place.is_some_and(|place| is_live(stored, place))
    }

    fn insert(&mut self, key: Key, rank: Rank, seq: Seq, stored: &Queue) {
        self.shards.resize_with(SHARDS, NameMap::default);
        let shard = &mut self.shards[usize::from(key[0]) % SHARDS];
        if shard.len() == shard.capacity() {
            // Into a new table, as removing in place leaves marks that would make it grow.
            let live = Vec::from_iter(shard.iter().filter(|(_, place)| is_live(stored, place)));
            let mut swept =
                NameMap::with_capacity_and_hasher(live.len() * 5 / 4 + 8, shard.hasher().clone());
            swept.extend(live);
            *shard = swept;
        }
        shard.insert(key, (u64::from(rank.code()) << SEQ_BITS | seq).to_le_bytes());
    }
}

impl Dispatcher {
    /// Whether any message of the run has a key that the queue knows, or that an earlier one has.
    pub(super) fn has_duplicate(&self, id: QueueId, run: &Run) -> bool {
        let Some(keys) = &self.queues[&id].keys else { return false };
        let stored = &self.ledger().queues[&id];
        let mut earlier = HashSet::with_capacity_and_hasher(
            run.count as usize - 1,
            foldhash::fast::RandomState::default(),
        );
        let mut each = run.messages().filter_map(|message| keys.key_of(&message));
        each.any(|key| keys.knows(&key, stored) || (run.count > 1 && !earlier.insert(key)))
    }

    /// For messages that have just been appended, however they came.
    pub(super) fn note_queued_keys(&mut self, lane: LaneId, first: Seq, run: &Run) {
        let keys = self.queues.get_mut(&lane.queue).and_then(|queue| queue.keys.as_mut());
        let Some(keys) = keys.filter(|keys| keys.are_in(lane.rank)) else { return };
        let stored = &self.journal.ledger.queues[&lane.queue];
        for (seq, message) in (first..).zip(run.messages()) {
            let has_overflowed =
                || Obituary::of(&message).is_some_and(|it| it.reason == Reason::MaxLength.name());
            let key = match lane.rank {
                Rank::Keys => message.body.try_into().ok(),
                // Its publisher may have been nacked, and must be able to try again.
                Rank::Parked if has_overflowed() => None,
                _ => keys.key_of(&message),
            };
            key.into_iter().for_each(|key| keys.insert(key, lane.rank, seq, stored));
        }
    }

    /// Opens the window for the keys of published messages.
    pub(super) fn note_published_keys(&mut self, id: QueueId, run: &Run) {
        let Some(keys) = self.queues[&id].keys.as_ref().filter(|keys| keys.are_in(Rank::Keys))
        else {
            return;
        };
        let (window, notes) =
            (keys.rule.window, Run::of_notes(run.messages().filter_map(|it| keys.key_of(&it))));
        if notes.count == 0 {
            return;
        }
        let (lane, seqs) = (
            LaneId { queue: id, rank: Rank::Keys },
            self.append_own(id, Rank::Keys, &notes).seqs(),
        );
        self.note_queued_keys(lane, seqs.start, &notes);
        if let Window::Keys(most) = window
            && let Some(first) = self.ledger().lane(lane).and_then(|lane| lane.live.first())
            && seqs.end - first > most
        {
            self.journal.log(Record::Remove {
                lane,
                seqs: first..seqs.end - most,
                body_bytes: 0,
                cause: None,
            });
        }
        self.wake(id);
    }

    pub(super) fn read_keys(&mut self, id: QueueId) -> bool {
        let block = self.fetch_unread(id, |queue| Some(&mut queue.keys.as_mut()?.unread));
        let Some(block) = block else { return false };
        let window = self.queues[&id].keys.as_ref().expect("it was read").rule.window;
        // Publishes go on before old keys have been removed, and must not meet them.
        if !matches!(window, Window::Time(ttl) if block.extent.time.saturating_add(ttl) < self.now)
        {
            self.note_queued_keys(block.lane, block.seqs.start, &block.run());
        }
        true
    }

    pub(super) fn forget_old_keys(&mut self, id: QueueId) -> bool {
        let (lane, now) = (LaneId { queue: id, rank: Rank::Keys }, self.now);
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        let keys = queue.keys.as_mut().expect("the caller looked");
        let stored = &self.journal.ledger.queues[&id];
        if keys.shards.first().is_some_and(|shard| shard.capacity() > 1024)
            && stored.lanes.iter().all(|lane| !keys.are_in(lane.rank) || lane.live.is_empty())
        {
            keys.shards = Vec::new();
        }
        let first = stored.lane(Rank::Keys).and_then(|lane| lane.live.first());
        let (Window::Time(ttl), Some(first)) = (keys.rule.window, first) else { return false };
        if now < keys.next_end {
            let next_end = keys.next_end;
            queue.retry_by(next_end);
            return false;
        }
        let Some(block) = self.fetch(lane, first) else { return false };
        let end = block.extent.time.saturating_add(ttl).saturating_add(1);
        if now < end {
            self.queue_mut(id).keys.as_mut().expect("as above").next_end = end;
        } else {
            self.journal.log(Record::Remove { lane, seqs: block.seqs, body_bytes: 0, cause: None });
        }
        true
    }
}
