//! Turns between the groups of a queue, and the cap on each.
//!
//! None of this is logged: a message's group is read from its header, and after a restart or a
//! failover the backlog is read through again while its start is already being delivered.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::Dispatcher;
use super::block::{Block, Unread};
use super::cursor::Cursor;
use crate::arguments::Settings;
use crate::ids::NameMap;
use crate::{IdMap, LaneId, Queue, QueueId, Rank, Seq};

/// A hash of the group's name. Were two the same, those groups would only share a turn.
type Key = u64;

/// The group of messages without the header. It has no cap.
const NO_GROUP: Key = 0;

/// Consecutive messages of one lane.
#[derive(Clone, Copy)]
struct Stretch {
    first: Seq,
    count: u32,
    rank: Rank,
}

#[derive(Default)]
struct Group {
    /// In the order in which they are to leave. Some may have expired, and are passed over.
    waiting: VecDeque<Stretch>,
    /// How many are leased, or back off.
    out: u32,
    /// The priority at which it waits for a turn.
    listed: Option<u8>,
    /// Tells its place in the turns from those that it had before its priority changed.
    ticket: u16,
}

#[derive(Default)]
pub(super) struct Groups {
    cap: u32,
    groups: NameMap<Key, Group>,
    turns: BTreeMap<Reverse<u8>, VecDeque<(Key, u16)>>,
    out: IdMap<(Rank, Seq), Key>,
    waiting: u64,
    last_taken: Key,
    /// Those that were out when this was made. Nothing leaves until their groups are known.
    unread_out: Unread,
    unread: Unread,
}

impl Groups {
    pub fn of(settings: &Settings, stored: &Queue, cursors: &[Cursor]) -> Option<Box<Self>> {
        settings.group_header.as_ref()?;
        let mut groups = Self { cap: settings.group_concurrency, ..Self::default() };
        for (cursor, lane) in cursors.iter().filter_map(|it| Some((it, stored.lane(it.rank)?))) {
            let mut out = lane.unclaimed(lane.live.clone());
            out.subtract(&cursor.ready);
            // A delayed message joins its group when it is due, unless it has been out before.
            out.subtract(&lane.held);
            let failed =
                lane.failures.iter().flat_map(|(seqs, _)| lane.held.runs_within(seqs.clone()));
            failed.for_each(|seqs| out.insert(seqs));
            groups.unread_out.add_all(cursor.rank, out);
            groups.unread.add_all(cursor.rank, cursor.ready.clone());
        }
        Some(groups.into())
    }

    /// For messages that are new, have come due, or are back.
    pub fn note_ready(&mut self, rank: Rank, seqs: Range<Seq>) {
        for seq in seqs {
            match self.take_in(rank, seq) {
                Some(key) => self.add(key, rank, seq, true),
                None => self.unread.add(rank, seq..seq + 1),
            }
        }
    }

    pub fn note_new(&mut self, rank: Rank, seqs: Range<Seq>) {
        self.unread.add(rank, seqs);
    }

    /// For messages that were out, and will not be back.
    pub fn note_gone(&mut self, rank: Rank, seqs: Range<Seq>) {
        for seq in seqs {
            if let Some(key) = self.take_in(rank, seq) {
                self.review(key);
            }
        }
    }

    fn take_in(&mut self, rank: Rank, seq: Seq) -> Option<Key> {
        let key = self.out.remove(&(rank, seq))?;
        self.groups.get_mut(&key).expect("it has one out").out -= 1;
        Some(key)
    }

    fn send_out(&mut self, key: Key, rank: Rank, seq: Seq) {
        if self.out.insert((rank, seq), key).is_none() {
            self.groups.entry(key).or_default().out += 1;
        }
    }

    /// By priority, then one that is back goes first and a new one last. Within a lane of messages
    /// that were never delayed, the order of publishing always holds.
    fn add(&mut self, key: Key, rank: Rank, seq: Seq, is_back: bool) {
        let waiting = &mut self.groups.entry(key).or_default().waiting;
        let is_higher = |it: &Stretch| it.rank.priority() > rank.priority();
        let at = if is_back {
            waiting
                .iter()
                .take_while(|it| is_higher(it) || (it.rank == rank && it.first < seq))
                .count()
        } else {
            let end = waiting.partition_point(|it| it.rank.priority() >= rank.priority());
            let is_later = |it: &&Stretch| {
                it.rank == rank && it.first > seq && matches!(rank, Rank::Priority(_))
            };
            end - waiting.range(..end).rev().take_while(is_later).count()
        };
        match at.checked_sub(1).map(|before| &mut waiting[before]) {
            Some(it)
                if (it.rank, it.first + u64::from(it.count)) == (rank, seq)
                    && it.count < u32::MAX =>
            {
                it.count += 1
            }
            _ => {
                // Where there are very many groups, most have one message.
                waiting.reserve_exact(usize::from(waiting.capacity() == 0));
                waiting.insert(at, Stretch { first: seq, count: 1, rank });
            }
        }
        self.waiting += 1;
        self.review(key);
    }

    /// Lists the group for a turn if it can use one, and forgets it if it has nothing left.
    fn review(&mut self, key: Key) {
        let group = self.groups.get_mut(&key).expect("it was just changed");
        let has_room = group.out < self.cap || key == NO_GROUP;
        match group.waiting.front().and_then(|next| next.rank.priority()) {
            Some(priority) if has_room && group.listed != Some(priority) => {
                (group.listed, group.ticket) = (Some(priority), group.ticket.wrapping_add(1));
                self.turns.entry(Reverse(priority)).or_default().push_back((key, group.ticket));
            }
            None if group.out == 0 => drop(self.groups.remove(&key)),
            _ => {}
        }
    }

    /// The message that is next to leave. [`Self::take`] lets it.
    fn peek(&mut self, cursors: &[Cursor]) -> Option<(Rank, Seq)> {
        loop {
            let (&Reverse(priority), turns) =
                self.turns.iter_mut().find(|(_, turns)| !turns.is_empty())?;
            let (key, ticket) = turns[0];
            let Some(group) = self
                .groups
                .get_mut(&key)
                .filter(|it| (it.listed, it.ticket) == (Some(priority), ticket))
            else {
                turns.pop_front();
                continue;
            };
            let is_ready = |it: &Stretch| {
                cursors.iter().any(|at| at.rank == it.rank && at.ready.contains(it.first))
            };
            while group.waiting.front().is_some_and(|next| !is_ready(next)) {
                group.pass_one();
                self.waiting -= 1;
            }
            let has_room = group.out < self.cap || key == NO_GROUP;
            match group.waiting.front() {
                Some(next) if has_room && next.rank.priority() == Some(priority) => {
                    return Some((next.rank, next.first));
                }
                _ => (group.listed, _) = (None, turns.pop_front()),
            }
            self.review(key);
        }
    }

    fn take(&mut self) {
        let (key, _) =
            self.turns.values_mut().find_map(VecDeque::pop_front).expect("it was peeked");
        self.take_from(key);
    }

    fn take_from(&mut self, key: Key) {
        self.last_taken = key;
        let group = self.groups.get_mut(&key).expect("it was peeked");
        let Stretch { first, rank, .. } = group.waiting[0];
        group.pass_one();
        (group.listed, self.waiting) = (None, self.waiting - 1);
        self.send_out(key, rank, first);
        self.review(key);
    }
}

impl Group {
    fn pass_one(&mut self) {
        let next = &mut self.waiting[0];
        (next.first, next.count) = (next.first + 1, next.count - 1);
        self.waiting.pop_front_if(|next| next.count == 0);
    }
}

impl Dispatcher {
    /// Forgets the queue's groups, to be read again.
    pub(super) fn regroup(&mut self, id: QueueId) {
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        queue.groups =
            Groups::of(&queue.settings, &self.journal.ledger.queues[&id], &queue.cursors);
    }

    pub(super) fn sort_into_groups(&mut self, id: QueueId) -> bool {
        let queue = &self.queues[&id];
        let groups = queue.groups.as_ref().expect("the caller looked");
        // With no consumer, nothing else would pass over the messages that have expired.
        if groups.waiting > 2 * queue.ready + (64 << 10) {
            self.regroup(id);
            return true;
        }
        let had_out = !groups.unread_out.is_empty();
        let block = match (had_out, groups.unread.is_empty()) {
            (true, _) => self.fetch_unread(id, |it| Some(&mut it.groups.as_mut()?.unread_out)),
            (_, false) => self.fetch_unread(id, |it| Some(&mut it.groups.as_mut()?.unread)),
            _ => return false,
        };
        let queue = self.queues.get_mut(&id).expect("the queue exists");
        let (header, groups) =
            queue.settings.group_header.as_ref().zip(queue.groups.as_mut()).expect("as above");
        // If the rest of those that were out turned out to have gone, there is more to do.
        let Some(block) = block else { return had_out && groups.unread_out.is_empty() };
        let (rank, stored) =
            (block.lane.rank, self.journal.ledger.lane(block.lane).expect("it was read"));
        let ready =
            &queue.cursors.iter().find(|it| it.rank == rank).expect("it has messages").ready;
        for (seq, message) in block.seqs.clone().zip(block.run().messages()) {
            let key = message.hash_of_header(header).map_or(NO_GROUP, |hash| hash as Key);
            if ready.contains(seq) {
                groups.add(key, rank, seq, false);
            } else if stored.live.contains(seq)
                && !stored.condemned.contains_key(&seq)
                && !stored.redriving.contains(seq)
            {
                groups.send_out(key, rank, seq);
            }
        }
        true
    }

    /// The messages from the one whose turn it is on. [`Self::take_turns`] says how many may leave.
    #[inline]
    pub(super) fn fetch_turn(&mut self, id: QueueId) -> Turn {
        let queue = self.queue_mut(id);
        let Some(groups) = &mut queue.groups else {
            return self.fetch_next(id).map_or(Turn::Later, Turn::Now);
        };
        let next = groups.unread_out.is_empty().then(|| groups.peek(&queue.cursors)).flatten();
        match next {
            Some((rank, seq)) => {
                self.fetch(LaneId { queue: id, rank }, seq).map_or(Turn::Later, Turn::Now)
            }
            None if groups.unread_out.is_empty() && groups.unread.is_empty() => Turn::Nobody,
            None => Turn::Later,
        }
    }

    /// The next message of the group that was last served, whatever its cap. Only those of one lane
    /// keep their order when they come back.
    pub(super) fn fetch_follower(&mut self, lane: LaneId) -> Option<Block> {
        let id = lane.queue;
        let queue = self.queue_mut(id);
        let groups = queue.groups.as_ref().filter(|it| it.last_taken != NO_GROUP)?;
        let Stretch { first, rank, .. } =
            *groups.groups.get(&groups.last_taken)?.waiting.front()?;
        (rank == lane.rank && queue.cursor(rank).ready.contains(first))
            .then(|| self.fetch(lane, first))?
    }

    pub(super) fn take_follower(&mut self, id: QueueId) {
        let groups = self.queue_mut(id).groups.as_mut().expect("it had a follower");
        groups.take_from(groups.last_taken);
    }

    /// Cuts the block to as many as have consecutive turns, and counts those as out.
    pub(super) fn take_turns(&mut self, block: &mut Block) {
        let queue = self.queue_mut(block.lane.queue);
        let Some(groups) = &mut queue.groups else { return };
        groups.take();
        let mut end = block.seqs.start + 1;
        while end < block.seqs.end && groups.peek(&queue.cursors) == Some((block.lane.rank, end)) {
            groups.take();
            end += 1;
        }
        block.seqs.end = end;
    }
}

pub(super) enum Turn {
    Now(Block),
    /// After a read.
    Later,
    Nobody,
}
