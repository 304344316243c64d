//! Gets at messages, in memory or on disk, and moves them into and out of the ready ones.

use std::ops::Range;

use bytes::Bytes;

use super::Dispatcher;
use super::queue::QueueState;
use crate::{BatchNo, Extent, LaneId, Millis, QueueId, Rank, Run, Seq, SeqSet};

/// Consecutive messages of one extent, with their bytes at hand.
pub(super) struct Block {
    pub lane: LaneId,
    pub seqs: Range<Seq>,
    /// The batch to wait for before they may be delivered.
    pub after: BatchNo,
    pub extent: Extent,
    whole: Run,
}

impl Block {
    pub fn len(&self) -> u32 {
        (self.seqs.end - self.seqs.start) as u32
    }

    pub fn keep_at_most(&mut self, count: u64) {
        self.seqs.end = self.seqs.end.min(self.seqs.start.saturating_add(count));
    }

    /// Keeps those at its start that are in `set`, as the first must be.
    pub fn keep_within(&mut self, set: &SeqSet) {
        if self.len() > 1 {
            self.seqs = set.first_run_within(self.seqs.clone()).expect("the first is there");
        }
    }

    pub fn run(&self) -> Run {
        self.whole.clone().part((self.seqs.start - self.extent.first) as u32, self.len())
    }
}

/// Messages whose headers have yet to be read, by lane.
#[derive(Default)]
pub(super) struct Unread(Vec<(Rank, SeqSet)>);

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_all(&mut self, rank: Rank, seqs: SeqSet) {
        self.0.extend((!seqs.is_empty()).then_some((rank, seqs)));
    }

    pub fn add(&mut self, rank: Rank, seqs: Range<Seq>) {
        match self.0.iter_mut().find(|(other, _)| *other == rank) {
            Some((_, unread)) => unread.insert(seqs),
            None => self.0.push((rank, seqs.into())),
        }
    }
}

impl Dispatcher {
    pub(super) fn queue_mut(&mut self, id: QueueId) -> &mut QueueState {
        self.queues.get_mut(&id).expect("the queue exists")
    }

    /// For the queue of a lease, which may have been deleted since the delivery.
    pub(super) fn live_queue_mut(&mut self, id: QueueId) -> Option<&mut QueueState> {
        self.queues.get_mut(&id).filter(|queue| !queue.is_deleted)
    }

    /// The live message `seq` and those after it in its extent, or `None` until they have been read.
    pub(super) fn fetch(&mut self, lane: LaneId, seq: Seq) -> Option<Block> {
        let recent = self.ledger().lane(lane)?.index.recent_at(seq).copied();
        let hot = recent.and_then(|extent| Some((extent, self.journal.read(&extent)?)));
        let after = hot.as_ref().map_or(0, |(extent, _)| self.journal.batch_of(extent.at));
        let (extent, data) = hot.or_else(|| {
            let is_in_order = matches!(lane.rank, Rank::Priority(_) | Rank::Parked | Rank::Keys);
            let queue = &self.queues[&lane.queue];
            self.cold.get(
                lane,
                seq,
                !is_in_order || queue.groups.is_some() || queue.settings.is_stream,
            )
        })?;
        let whole = Run { data, count: extent.count, body_bytes: extent.body_bytes };
        Some(Block { lane, seqs: seq..extent.seqs().end, after, extent, whole })
    }

    /// The ready messages that are next to leave the lane.
    fn fetch_next_in(&mut self, lane: LaneId) -> Option<Block> {
        let next = self.queue_mut(lane.queue).cursor(lane.rank).next()?;
        let mut block = self.fetch(lane, next.start)?;
        block.seqs.end = block.seqs.end.min(next.end);
        block.keep_within(&self.queue_mut(lane.queue).cursor(lane.rank).ready);
        Some(block)
    }

    /// The ready messages that are next to leave the queue, whatever their groups.
    pub(super) fn fetch_next(&mut self, id: QueueId) -> Option<Block> {
        let mut ranks =
            self.queues[&id].cursors.iter().filter(|it| !it.ready.is_empty()).map(|it| it.rank);
        let rank = ranks.next()?;
        let delayed = ranks.next().filter(|other| other.priority() == rank.priority());
        let mut lane = LaneId { queue: id, rank };
        if let Some(due) = delayed.map(|rank| LaneId { rank, ..lane }) {
            let (time, due_time) = self.head_time(lane).zip(self.head_time(due))?;
            lane = if due_time <= time { due } else { lane };
        }
        self.fetch_next_in(lane)
    }

    /// Since when the lane's next message has been ready. It is remembered, as the heads of several
    /// lanes may not fit in memory together.
    pub(super) fn head_time(&mut self, lane: LaneId) -> Option<Millis> {
        let cursor = self.queue_mut(lane.queue).cursor(lane.rank);
        let seq = cursor.next()?.start;
        if let Some((_, time)) = cursor.head_time.filter(|(of, _)| *of == seq) {
            return Some(time);
        }
        let time = self.fetch(lane, seq)?.extent.time;
        self.queue_mut(lane.queue).cursor(lane.rank).head_time = Some((seq, time));
        Some(time)
    }

    /// Takes the next block of live messages out of those that `unread` finds in the queue.
    pub(super) fn fetch_unread(
        &mut self,
        id: QueueId,
        unread: fn(&mut QueueState) -> Option<&mut Unread>,
    ) -> Option<Block> {
        loop {
            let Unread(lanes) = unread(self.queues.get_mut(&id)?)?;
            let (rank, seqs) = lanes.first_mut()?;
            let lane = LaneId { queue: id, rank: *rank };
            let live = self.journal.ledger.lane(lane).map(|lane| &lane.live);
            let Some(first) = seqs.first().and_then(|first| live?.first_from(first)) else {
                lanes.remove(0);
                continue;
            };
            if seqs.remove(0..first) > 0 {
                continue;
            }
            let mut block = self.fetch(lane, first)?;
            let Unread(lanes) = unread(self.queues.get_mut(&id)?)?;
            block.keep_within(&lanes[0].1);
            lanes[0].1.remove(block.seqs.clone());
            lanes.retain(|(_, seqs)| !seqs.is_empty());
            self.effort += block.len() / 8;
            return Some(block);
        }
    }

    /// Cuts the block to one message that has a reported error, or else to before any that has.
    /// The outer `None` is for until the error has been read.
    pub(super) fn fetch_error(&mut self, block: &mut Block) -> Option<Option<Bytes>> {
        let errors = &self.ledger().lane(block.lane)?.errors;
        let Some((&seq, &error)) = errors.range(block.seqs.clone()).next() else {
            return Some(None);
        };
        block.seqs.end = seq.max(block.seqs.start + 1);
        let lane = LaneId { rank: Rank::Errors, ..block.lane };
        // Salvage may have lost it.
        if seq > block.seqs.start
            || !self.ledger().lane(lane).is_some_and(|it| it.live.contains(error))
        {
            return Some(None);
        }
        let mut note = self.fetch(lane, error)?;
        note.keep_at_most(1);
        let run = note.run();
        Some(Some(run.data.slice_ref(run.first().body)))
    }

    /// Puts returned messages back in their old places.
    pub(super) fn make_ready(&mut self, lane: LaneId, seqs: Range<Seq>) {
        let queue = self.queue_mut(lane.queue);
        queue.ready += seqs.end - seqs.start;
        queue.groups.iter_mut().for_each(|groups| groups.note_ready(lane.rank, seqs.clone()));
        queue.cursor(lane.rank).put_back(seqs);
    }

    pub(super) fn take_ready(&mut self, lane: LaneId, seqs: Range<Seq>) {
        let queue = self.queue_mut(lane.queue);
        queue.ready -= queue.cursor(lane.rank).ready.remove(seqs);
    }

    /// For messages that are about to go, wherever they are. A lease on one ends in its own time.
    pub(super) fn withdraw(&mut self, lane: LaneId, seqs: Range<Seq>) {
        self.take_ready(lane, seqs.clone());
        let Some(stored) = self.journal.ledger.lane(lane) else { return };
        let queue = self.queues.get_mut(&lane.queue).expect("it exists");
        for (hidden, hiding) in stored.pulled.iter().flat_map(|it| it.hidden_within(seqs.clone())) {
            queue.leased_bytes -= hiding.bytes_of(&hidden);
            queue.groups.iter_mut().for_each(|groups| groups.note_gone(lane.rank, hidden.clone()));
        }
        if let Some(groups) = &mut queue.groups {
            stored.held.runs_within(seqs).for_each(|held| groups.note_gone(lane.rank, held));
        }
    }
}
