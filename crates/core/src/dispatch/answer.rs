//! Answers [`Query`]s.

use super::Dispatcher;
use crate::arguments::KEY_QUEUE;
use crate::{Finding, Lane, LaneId, Millis, Query, QueueId, QueueSummary, Rank, SeqSet};

impl Dispatcher {
    pub fn answer(&self, query: &Query) -> Finding {
        match query {
            Query::Committed => Finding::Committed(self.outbox.committed()),
            Query::User(name) => Finding::User(self.ledger().user(name).cloned()),
            Query::Drops => Finding::Drops(self.ledger().drops.clone()),
            Query::Queues => {
                Finding::Queues(self.queues.keys().filter_map(|id| self.summarise(*id)).collect())
            }
            Query::Queue { vhost, name } => {
                let id = self.routers.get(vhost).and_then(|router| router.queues.get(name));
                Finding::Queues(id.and_then(|id| self.summarise(*id)).into_iter().collect())
            }
        }
    }

    fn summarise(&self, id: QueueId) -> Option<QueueSummary> {
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        if stored.is_deleted || stored.name.starts_with(KEY_QUEUE) {
            return None;
        }
        let count = |of: fn(&Lane) -> &SeqSet| {
            let delivered = stored.lanes.iter().filter(|lane| lane.rank.is_delivered());
            delivered.map(|lane| lane.count_unclaimed(of(lane))).sum::<u64>()
        };
        let delayed = count(|lane| &lane.held);
        let times = queue.cursors.iter().filter_map(|cursor| {
            self.time_of(LaneId { queue: id, rank: cursor.rank }, cursor.ready.first()?)
        });
        Some(QueueSummary {
            vhost: stored.vhost.clone(),
            name: stored.name.clone(),
            spec: stored.spec.clone(),
            ready: queue.ready,
            leased: count(|lane| &lane.live) - queue.ready - delayed,
            delayed,
            parked: stored.lane(Rank::Parked).map_or(0, |lane| lane.live.len()),
            redriving: stored.lanes.iter().map(|lane| lane.redriving.len()).sum(),
            not_redriven: queue.not_redriven,
            oldest_age: times.min().map(|time| self.now.saturating_sub(time)),
            consumers: queue.consumers.len() as u32,
            is_paused: stored.is_paused,
            drops: stored.drops.clone(),
        })
    }

    /// With no read. For a message that only the disk has, it is that of the first in its span.
    fn time_of(&self, id: LaneId, seq: u64) -> Option<Millis> {
        let index = &self.ledger().lane(id)?.index;
        let extent = index.recent_at(seq).or_else(|| self.cold.peek(id, seq));
        extent.map(|extent| extent.time).or_else(|| Some(index.span_at(seq)?.time))
    }
}
