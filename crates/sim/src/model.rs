//! What the clients have been promised, kept as simply as possible. It knows messages only by the
//! number in their bodies, and learns only what a client would.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use warren_core::{Handle, Millis};

/// The queues, by what is done with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Plain,
    Prioritised,
    /// Its messages die, by rejection, expiry or their delivery limit, into `Dead`.
    Deadly,
    Dead,
    /// These two get a copy each of what is published to a fanout exchange.
    Left,
    Right,
    /// Published to only in transactions. It and `Purged` are not consumed until the end.
    Atomic,
    Purged,
    /// Its messages are published for later, and wait again after each failure.
    Delayed,
    /// Its publishers send messages again, under the same key.
    Unique,
    /// One message of a group is out at a time.
    Grouped,
    /// Its leases run out.
    Timed,
    /// Its messages are parked at their second failure, and redriven.
    Parking,
    /// Until the end its messages are hidden and deleted by handle, as over SQS.
    Pulled,
    /// A stream. Its consumers are one group, and it has readers too.
    Logged,
}

pub const RETRY_DELAY: Millis = 300;

pub fn group_of(id: MessageId) -> u64 {
    id % 7
}

impl Queue {
    pub const ALL: [Self; 15] = [
        Self::Pulled,
        Self::Atomic,
        Self::Purged,
        Self::Plain,
        Self::Prioritised,
        Self::Deadly,
        Self::Dead,
        Self::Left,
        Self::Right,
        Self::Delayed,
        Self::Unique,
        Self::Grouped,
        Self::Timed,
        Self::Parking,
        Self::Logged,
    ];
    pub const CONSUMED: &[Self] = Self::ALL.split_at(3).1;

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Where a message that is published for this queue ends up.
    fn with_siblings(self) -> Vec<Self> {
        if self == Self::Left { vec![Self::Left, Self::Right] } else { vec![self] }
    }
}

pub type MessageId = u64;

/// A body that can be checked with nothing but its own first bytes.
pub fn body(id: MessageId, len: usize) -> Vec<u8> {
    let mut body = vec![0; len.max(8)];
    fastrand::Rng::with_seed(id).fill(&mut body);
    body[..8].copy_from_slice(&id.to_le_bytes());
    body
}

/// One message in one queue.
#[derive(Debug, Default)]
struct Stored {
    /// It must be delivered, unless it is `settled`.
    confirmed: bool,
    /// Its owner has asked for it to go.
    settled: bool,
    /// It must not be delivered: for now, or even after a crash.
    gone: bool,
    gone_for_good: bool,
    leased: bool,
    /// Its number in the queue, once it has been delivered.
    delivered_as: Option<u64>,
    /// It must not be delivered before either time. A crash may undo the nack behind the second.
    due: Millis,
    retry_at: Millis,
    /// The most failures that it has been pulled with.
    attempt: Option<u32>,
}

struct Published {
    len: usize,
    /// Messages of one session and priority keep their order.
    stream: (u64, u8),
}

#[derive(Default)]
pub struct Model {
    pub now: Millis,
    published: Vec<Published>,
    copies: BTreeMap<(Queue, MessageId), Stored>,
    /// Messages that are stored together or not at all.
    together: Vec<Vec<(Queue, MessageId)>>,
    /// Once part of the log is lost, a message may have died and yet be alive.
    forgives_doubles: bool,
    offsets: BTreeMap<u64, MessageId>,
}

fn all_of(queue: Queue) -> RangeInclusive<(Queue, MessageId)> {
    (queue, 0)..=(queue, MessageId::MAX)
}

impl Model {
    pub fn publish(&mut self, queue: Queue, session: u64, priority: u8, len: usize) -> MessageId {
        let id = self.published.len() as MessageId;
        self.published.push(Published { len, stream: (session, priority) });
        self.copies.extend(
            queue.with_siblings().into_iter().map(|queue| ((queue, id), Stored::default())),
        );
        id
    }

    pub fn delay(&mut self, id: MessageId, due: Millis) {
        self.copy(Queue::Delayed, id).due = due;
    }

    /// The number and length of one of the latest messages of `Unique`, to send again.
    pub fn recent_unique(&self, skip: usize) -> Option<(MessageId, usize)> {
        let ((_, id), _) = self.copies.range(all_of(Queue::Unique)).nth_back(skip)?;
        Some((*id, self.published[*id as usize].len))
    }

    pub fn bind_together(&mut self, queue: Queue, ids: &[MessageId]) {
        self.together.push(ids.iter().map(|id| (queue, *id)).collect());
    }

    pub fn confirm(&mut self, queue: Queue, id: MessageId) {
        queue.with_siblings().into_iter().for_each(|queue| self.copy(queue, id).confirmed = true);
    }

    fn copy(&mut self, queue: Queue, id: MessageId) -> &mut Stored {
        self.copies
            .get_mut(&(queue, id))
            .unwrap_or_else(|| panic!("message {id} was never published to {queue:?}"))
    }

    fn recognise(&self, queue: Queue, received: &[u8]) -> MessageId {
        let id =
            MessageId::from_le_bytes(*received.first_chunk().expect("a body starts with its id"));
        let len = self.published.get(id as usize).expect("a delivered message was published").len;
        assert!(received == body(id, len), "message {id} came out of {queue:?} changed");
        id
    }

    /// It stays hidden until then, whatever crashes.
    pub fn pull(&mut self, handle: Handle, received: &[u8], until: Millis) -> MessageId {
        let id = self.recognise(Queue::Pulled, received);
        let attempt = self.copy(Queue::Pulled, id).attempt;
        assert_ne!(
            attempt,
            Some(handle.failures),
            "message {id} was pulled twice under one handle"
        );
        // An answer may take longer than the hiding that it tells of.
        if attempt < Some(handle.failures) {
            self.deliver(Queue::Pulled, handle.id.seq, received, handle.failures > 0);
            let copy = self.copy(Queue::Pulled, id);
            (copy.leased, copy.due, copy.attempt) = (false, until, Some(handle.failures));
        }
        id
    }

    pub fn read(&mut self, offset: u64, received: &[u8]) {
        let id = self.recognise(Queue::Logged, received);
        assert_eq!(
            *self.offsets.entry(offset).or_insert(id),
            id,
            "offset {offset} has had two messages"
        );
    }

    pub fn deliver(
        &mut self,
        queue: Queue,
        seq: u64,
        received: &[u8],
        redelivered: bool,
    ) -> MessageId {
        let id = self.recognise(queue, received);
        if self.forgives_doubles {
            return id;
        }
        if queue == Queue::Dead {
            let origin = self.copy(Queue::Deadly, id);
            assert!(!origin.leased, "message {id} is leased and dead at once");
            (origin.settled, origin.gone_for_good) = (true, true);
            self.copies
                .entry((queue, id))
                .or_insert(Stored { confirmed: true, ..Stored::default() });
        }

        if queue == Queue::Grouped {
            self.check_turn(id, seq);
        }

        let (now, copy) = (self.now, self.copy(queue, id));
        assert!(now >= copy.due.max(copy.retry_at), "message {id} of {queue:?} came early");
        // There, an ack may cross with the next delivery.
        if queue == Queue::Timed {
            (copy.leased, copy.gone, copy.gone_for_good) = (false, false, false);
        }
        assert!(
            !copy.gone && !copy.gone_for_good,
            "message {id} came back to {queue:?} after it was removed"
        );
        assert!(!copy.leased, "message {id} of {queue:?} has two leases");
        copy.leased = true;
        if let Some(before) = copy.delivered_as.replace(seq).filter(|_| queue != Queue::Parking) {
            assert!(redelivered, "message {id} of {queue:?} came twice without `redelivered`");
            assert_eq!(before, seq, "{queue:?} holds message {id} twice");
        }
        id
    }

    fn check_turn(&self, id: MessageId, seq: u64) {
        for ((_, other), copy) in self.copies.range(all_of(Queue::Grouped)) {
            let is_ahead = copy.delivered_as.is_some_and(|its| its < seq) && !copy.settled;
            assert!(
                group_of(*other) != group_of(id) || !(copy.leased || (is_ahead && copy.confirmed)),
                "message {id} did not wait for {other} of its group"
            );
        }
    }

    pub fn nack(&mut self, queue: Queue, id: MessageId) {
        self.release(queue, id);
        if queue == Queue::Delayed {
            self.copy(queue, id).retry_at = self.now + RETRY_DELAY;
        }
    }

    /// Ends a lease and leaves the message where it may come again.
    pub fn release(&mut self, queue: Queue, id: MessageId) {
        self.copy(queue, id).leased = false;
    }

    pub fn may_be_acked(&mut self, queue: Queue, id: MessageId) {
        self.copies.entry((queue, id)).or_default();
        let copy = self.copy(queue, id);
        (copy.leased, copy.settled) = (false, true);
    }

    pub fn ack(&mut self, queue: Queue, id: MessageId) {
        self.may_be_acked(queue, id);
        self.copy(queue, id).gone = true;
    }

    /// The broker has said that an ack or a purge is on disk.
    pub fn removed_for_good(&mut self, queue: Queue, id: MessageId) {
        self.copy(queue, id).gone_for_good = true;
    }

    /// Returns the messages that must be gone once the purge is answered.
    pub fn purge(&mut self, queue: Queue) -> Vec<MessageId> {
        let copies = self.copies.range_mut(all_of(queue));
        let confirmed = copies.filter_map(|((_, id), copy)| {
            copy.settled = true;
            copy.confirmed.then_some(*id)
        });
        confirmed.collect()
    }

    /// Leases end, and acks that nobody was told are on disk may be undone.
    pub fn crash(&mut self) {
        self.copies.values_mut().for_each(|copy| copy.leased = false);
        self.doubt_acks();
    }

    /// Any ack or nack that nobody was told is on disk may be undone.
    pub fn doubt_acks(&mut self) {
        self.copies.values_mut().for_each(|copy| (copy.gone, copy.retry_at) = (false, 0));
    }

    /// Salvage has said that it lost messages or, with `gap`, records of any kind.
    pub fn forgive(&mut self, gap: bool) {
        self.together.clear();
        for copy in self.copies.values_mut() {
            copy.confirmed = false;
            if gap {
                *copy = Stored::default();
            }
        }
        self.forgives_doubles = gap;
    }

    /// For when every queue has been drained.
    pub fn check_end(&self) {
        let mut by_place = BTreeMap::new();
        for ((queue, id), copy) in &self.copies {
            assert!(
                copy.settled || !copy.confirmed,
                "confirmed message {id} of {queue:?} was lost"
            );
            let keeps_order =
                ![Queue::Dead, Queue::Delayed, Queue::Unique, Queue::Parking].contains(queue);
            if let Some(seq) = copy.delivered_as.filter(|_| keeps_order) {
                by_place.insert((*queue, self.published[*id as usize].stream, *id), seq);
            }
        }
        let places: Vec<_> = by_place.into_iter().collect();
        for pair in places.windows(2) {
            let (((queue, stream, id), seq), ((next_queue, next_stream, next_id), next_seq)) =
                (pair[0], pair[1]);
            let is_in_order = (queue, stream) != (next_queue, next_stream) || seq < next_seq;
            assert!(is_in_order, "{queue:?} put message {next_id} before {id}");
        }
        for group in &self.together {
            let fates: BTreeSet<_> =
                group.iter().map(|key| self.copies[key].delivered_as.is_some()).collect();
            assert!(fates.len() <= 1, "only some of {group:?} were stored");
        }
    }
}
