//! The meters of queues and vhosts, and the rounds that sample them.
//!
//! A round visits only the queues that hold messages or have lately had some, a few at a time.

use std::collections::BTreeMap;
use std::mem;

use super::Dispatcher;
use super::cursor::Cursor;
use super::queue::QueueState;
use super::session::Origin;
use crate::meter::{Meter, POINTS};
use crate::routing::Route;
use crate::{
    Count, Depth, Histogram, Lane, LaneId, Millis, Name, NodeId, Publish, QueueId, Rank, Run,
    SAMPLE_EVERY, SeqSet,
};

const QUEUES_IN_A_STEP: usize = 512;

/// Over all queues. Where very many are busy, each has a shorter history.
const MOST_SAMPLES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct QueueMeter {
    pub meter: Meter,
    pub waits: Histogram,
    pub holds: Histogram,
    /// When there was last a get.
    pub polled_at: Millis,
    /// The oldest message, and its `timestamp`.
    pub head: Option<((LaneId, u64), Option<u64>)>,
    backed_up_since: Option<Millis>,
    /// As last measured, and when. It stands until the meter is touched.
    depth: Option<(Depth, Millis)>,
    tally: Option<TallyId>,
    is_listed: bool,
}

impl QueueMeter {
    pub fn add(&mut self, count: Count, number: impl Into<u64>) {
        self.meter.counts[count] += number.into();
    }

    pub fn count_backed_up(&mut self, now: Millis) {
        if let Some(since) = &mut self.backed_up_since {
            self.meter.counts[Count::MillisBackedUp] += now - mem::replace(since, now);
        }
    }
}

/// What one node's clients have done in one vhost. The one with no node is for its queues.
#[derive(Default)]
pub(super) struct Tally {
    pub meter: Meter,
    pub sizes: Histogram,
    /// Summed over the round that is under way.
    depth: Depth,
}

#[derive(Clone, Copy)]
pub(super) struct TallyId(usize);

#[derive(Default)]
pub(super) struct Metering {
    /// Found by position, as publishing and delivering have no time for a name.
    tallies: Vec<Tally>,
    ids: BTreeMap<Name, BTreeMap<Option<NodeId>, TallyId>>,
    free: Vec<TallyId>,
    /// The queues of the next round, and those that are left of this one.
    listed: Vec<QueueId>,
    unvisited: Vec<QueueId>,
    round_at: Millis,
}

impl Metering {
    #[inline]
    pub fn touch<'a>(&mut self, id: QueueId, queue: &'a mut QueueState) -> &'a mut QueueMeter {
        let meter = queue.meter.get_or_insert_default();
        meter.depth = None;
        if !mem::replace(&mut meter.is_listed, true) {
            self.listed.push(id);
        }
        meter
    }

    #[inline]
    pub fn add(&mut self, tally: Option<TallyId>, count: Count, number: impl Into<u64>) {
        if let Some(TallyId(at)) = tally {
            self.tallies[at].meter.counts[count] += number.into();
        }
    }

    pub fn add_in(&mut self, vhost: &Name, count: Count) {
        let tally = self.tally(vhost, None);
        self.add(Some(tally), count, 1u64);
    }

    pub fn tally(&mut self, vhost: &Name, node: Option<NodeId>) -> TallyId {
        *self.ids.entry(vhost.clone()).or_default().entry(node).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.tallies.push(Tally::default());
                TallyId(self.tallies.len() - 1)
            })
        })
    }

    pub fn tallies_of(&self, vhost: &str) -> impl Iterator<Item = (Option<NodeId>, &Tally)> {
        self.ids.get(vhost).into_iter().flatten().map(|(node, id)| (*node, &self.tallies[id.0]))
    }

    pub fn forget_vhost(&mut self, vhost: &str) {
        for id in self.ids.remove(vhost).into_iter().flat_map(BTreeMap::into_values) {
            self.tallies[id.0] = Tally::default();
            self.free.push(id);
        }
    }

    /// Every queue that holds a message is among these. Some may have been deleted.
    pub fn busy_queues(&self) -> impl Iterator<Item = QueueId> {
        self.listed.iter().chain(&self.unvisited).copied()
    }

    pub fn is_in_a_round(&self) -> bool {
        !self.unvisited.is_empty()
    }
}

impl Dispatcher {
    pub(super) fn meter(&mut self, id: QueueId) -> &mut QueueMeter {
        self.metering.touch(id, self.queues.get_mut(&id).expect("the queue exists"))
    }

    /// Returns the tally of the session.
    #[inline]
    pub(super) fn count_publish(
        &mut self,
        origin: Origin,
        publish: &Publish,
        run: &Run,
        route: &Route,
    ) -> Option<TallyId> {
        let session = self.sessions.get_mut(&origin.session)?;
        let (id, count) = (session.tally?, u64::from(run.count));
        session.channels.get_mut(&origin.channel)?.published += count;
        let Tally { meter: Meter { counts, .. }, sizes, .. } = &mut self.metering.tallies[id.0];
        counts[Count::Published] += count;
        counts[Count::PublishedForConfirm] += if publish.confirm { count } else { 0 };
        counts[Count::Routed] += count * route.queues.len() as u64;
        for message in run.messages() {
            sizes.observe(&Histogram::BYTES, message.body.len() as u64, 1);
        }
        Some(id)
    }

    /// After a queue's turn, in which its depth may have changed.
    pub(super) fn meter_turn(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| queue.meter.is_some()) else {
            return;
        };
        let is_backed_up =
            queue.ready > 0 && queue.rotation.is_empty() && !queue.consumers.is_empty();
        let meter = self.metering.touch(id, queue);
        meter.count_backed_up(self.now);
        meter.backed_up_since = is_backed_up.then_some(self.now);
    }

    /// Needs no timer: with nothing going on, a late round finds what a punctual one would have.
    pub(super) fn start_round_if_due(&mut self) {
        let (metering, time) = (&mut self.metering, self.now - self.now % SAMPLE_EVERY);
        if time > metering.round_at && !metering.is_in_a_round() {
            (metering.round_at, metering.unvisited) = (time, mem::take(&mut metering.listed));
            self.go_on_with_round();
        }
    }

    pub(super) fn go_on_with_round(&mut self) {
        let Metering { listed, unvisited, .. } = &mut self.metering;
        let most = (MOST_SAMPLES / (1 + listed.len() + unvisited.len())).max(3);
        for id in unvisited.split_off(unvisited.len().saturating_sub(QUEUES_IN_A_STEP)) {
            self.sample(id, most);
        }
        if !self.metering.is_in_a_round() {
            for Tally { meter, depth, .. } in &mut self.metering.tallies {
                meter.sample(self.metering.round_at, mem::take(depth), 2 * POINTS as usize);
            }
        }
    }

    fn sample(&mut self, id: QueueId, most: usize) -> Option<()> {
        let (time, meter) = (self.metering.round_at, self.queues.get(&id)?.meter.as_ref()?);
        let depth = meter
            .depth
            .map_or_else(|| self.depth_at(id, time), |(depth, then)| depth.aged_by(time - then));
        let tally = meter
            .tally
            .unwrap_or_else(|| self.metering.tally(&self.journal.ledger.queues[&id].vhost, None));
        let meter = self.queues.get_mut(&id)?.meter.as_mut()?;
        meter.count_backed_up(self.now);
        (meter.depth, meter.tally) = (Some((depth, time)), Some(tally));
        meter.is_listed = meter.meter.sample(time, depth, most) || depth != Depth::default();
        self.metering.tallies[tally.0].depth += &depth;
        self.metering.listed.extend(meter.is_listed.then_some(id));
        Some(())
    }

    pub(super) fn depth(&self, id: QueueId) -> Depth {
        self.depth_at(id, self.now)
    }

    fn depth_at(&self, id: QueueId, time: Millis) -> Depth {
        let queue = &self.queues[&id];
        if queue.meter.is_none() || queue.is_deleted {
            return Depth::default();
        }
        let stored = &self.ledger().queues[&id];
        let count = |of: fn(&Lane) -> &SeqSet| {
            let delivered = stored.lanes.iter().filter(|lane| lane.rank.is_delivered());
            delivered.map(|lane| lane.count_unclaimed(of(lane))).sum::<u64>()
        };
        let delayed = count(|lane| &lane.held);
        let times = queue.cursors.iter().filter_map(|cursor| self.time_of_first(id, cursor));
        Depth {
            ready: queue.ready,
            leased: count(|lane| &lane.live) - queue.ready - delayed,
            delayed,
            parked: stored.lane(Rank::Parked).map_or(0, |lane| lane.live.len()),
            // A stream's messages wait for nobody.
            oldest_age: times
                .min()
                .filter(|_| !queue.settings.is_stream)
                .map(|oldest| time.saturating_sub(oldest)),
        }
    }

    fn time_of_first(&self, queue: QueueId, cursor: &Cursor) -> Option<Millis> {
        let seq = cursor.ready.first()?;
        let known = cursor.head_time.filter(|(of, _)| *of == seq).map(|(_, time)| time);
        known.or_else(|| self.time_of(LaneId { queue, rank: cursor.rank }, seq))
    }

    /// With no read. For a message that only the disk has, it is that of the first in its span.
    pub(super) fn time_of(&self, lane: LaneId, seq: u64) -> Option<Millis> {
        let index = &self.ledger().lane(lane)?.index;
        let extent = index.recent_at(seq).or_else(|| self.cold.peek(lane, seq));
        extent.map(|extent| extent.time).or_else(|| Some(index.span_at(seq)?.time))
    }

    /// Makes [`Depth::oldest_age`] exact. Returns `false` while that waits for a read.
    pub(super) fn read_oldest(&mut self, id: QueueId) -> bool {
        (0..self.queues[&id].cursors.len()).all(|at| {
            let cursor = &self.queues[&id].cursors[at];
            let unknown = cursor
                .ready
                .first()
                .filter(|seq| cursor.head_time.is_none_or(|(of, _)| of != *seq));
            let Some(seq) = unknown else { return true };
            let time = self
                .fetch(LaneId { queue: id, rank: cursor.rank }, seq)
                .map(|block| (seq, block.extent.time));
            time.map(|time| self.queue_mut(id).cursors[at].head_time = Some(time)).is_some()
        })
    }
}
