//! Queues, as operators see them.

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::guard::Sight;
use crate::arguments::KEY_QUEUE;
use crate::{DIRECT_REPLY_TO, Directory, LaneId, Measure, Name, QueueId, QueueSummary, Traffic};

/// The name of a reply queue is a secret, and a key queue holds no messages.
pub(super) fn is_hidden(queue: &str) -> bool {
    queue.starts_with("amq.")
        && (queue.starts_with(KEY_QUEUE) || queue.starts_with(DIRECT_REPLY_TO))
}

impl Dispatcher {
    pub(super) fn count_listed_queues(&self, vhost: &str) -> u64 {
        let router = &self.routers[vhost];
        (router.queues.len() - router.hidden_queues) as u64
    }

    pub(super) fn directory(&self, sight: &Sight, ranked_by: Option<Measure>) -> Vec<Directory> {
        let of_vhost = |vhost: &Name| {
            let router = &self.routers[vhost];
            let mut queues = Vec::with_capacity(router.queues.len());
            let listed = router.queues.iter().filter(|(name, _)| !is_hidden(name));
            queues.extend(listed.map(|(name, id)| {
                (name.clone(), *id, ranked_by.map_or(0.0, |it| self.measure(*id, it)))
            }));
            Directory { vhost: vhost.clone(), queues }
        };
        sight.vhosts.iter().map(of_vhost).collect()
    }

    fn measure(&self, id: QueueId, measure: Measure) -> f64 {
        let (queue, depth) = (&self.queues[&id], || self.depth(id));
        let number = match measure {
            Measure::Messages => queue.ready + depth().leased,
            Measure::Ready => queue.ready,
            Measure::Leased => depth().leased,
            Measure::Delayed => depth().delayed,
            Measure::Parked => depth().parked,
            Measure::OldestAge => depth().oldest_age.map_or(0, |age| age + 1),
            Measure::Consumers => queue.consumers.len() as u64,
            Measure::Rate(count) => {
                return queue.meter.as_ref().map_or(0.0, |it| {
                    it.meter.read(self.now, &Default::default(), false).rates[count]
                });
            }
        };
        number as f64
    }

    pub(super) fn summarise_all(
        &mut self,
        sight: &Sight,
        ids: &[QueueId],
        with_history: bool,
    ) -> Vec<QueueSummary> {
        let mut summaries = Vec::with_capacity(ids.len());
        summaries.extend(ids.iter().filter_map(|id| self.summarise(sight, *id, with_history)));
        summaries
    }

    pub(super) fn summarise_named(
        &mut self,
        sight: &Sight,
        name: &str,
        with_history: bool,
    ) -> Vec<QueueSummary> {
        let ids = Vec::from_iter(
            sight.vhosts.iter().filter_map(|vhost| self.routers[vhost].queues.get(name).copied()),
        );
        ids.iter().for_each(|id| _ = (self.read_oldest(*id), self.read_head(*id)));
        self.summarise_all(sight, &ids, with_history)
    }

    fn summarise(
        &mut self,
        sight: &Sight,
        id: QueueId,
        with_history: bool,
    ) -> Option<QueueSummary> {
        self.queues
            .get_mut(&id)?
            .meter
            .iter_mut()
            .for_each(|meter| meter.count_backed_up(self.now));
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        if stored.is_deleted || is_hidden(&stored.name) || !sight.vhosts.contains(&stored.vhost) {
            return None;
        }
        let (depth, settings) = (self.depth(id), &queue.settings);
        let tag_of = |key: &ConsumerKey| self.consumers[key].declared.tag.clone();
        let known_head = queue.meter.as_ref().and_then(|meter| meter.head);
        Some(QueueSummary {
            vhost: stored.vhost.clone(),
            name: stored.name.clone(),
            spec: stored.spec.clone(),
            policies: queue.policies.clone(),
            owner: settings.owner.clone(),
            delivery_limit: Some(settings.delivery_limit).filter(|limit| *limit < u32::MAX),
            depth,
            ready_bytes: self.ready_bytes(id),
            leased_bytes: queue.leased_bytes,
            head_timestamp: self.head(id).map_or(Some(None), |head| {
                known_head.filter(|(of, _)| *of == head).map(|(_, it)| it)
            }),
            redriving: stored.lanes.iter().map(|lane| lane.redriving.len()).sum(),
            redrive_size: queue.redrive_size,
            not_redriven: queue.not_redriven,
            consumers: queue.consumers.len() as u32,
            exclusive_consumer: queue
                .consumers
                .first()
                .filter(|_| queue.has_exclusive_consumer)
                .map(tag_of),
            single_active_consumer: queue.active.as_ref().map(tag_of),
            is_paused: stored.is_paused,
            has_dead_letters: self.source_of_dead_letters(id).is_some(),
            drops: stored.drops.clone(),
            traffic: queue.meter.as_ref().map(|it| {
                Traffic {
                    reading: it.meter.read(self.now, &depth, with_history),
                    waits: it.waits,
                    holds: it.holds,
                }
                .into()
            }),
        })
    }

    /// The first message of the first lane to be served, leased or not.
    fn head(&self, id: QueueId) -> Option<(LaneId, u64)> {
        self.queues[&id].cursors.iter().find_map(|cursor| {
            let lane = LaneId { queue: id, rank: cursor.rank };
            Some((lane, self.ledger().lane(lane)?.live.first()?))
        })
    }

    fn read_head(&mut self, id: QueueId) -> Option<()> {
        let head @ (lane, seq) = self.head(id)?;
        if self.meter(id).head.is_none_or(|(known, _)| known != head) {
            let timestamp = self.fetch(lane, seq)?.run().first().decode_properties().timestamp;
            self.meter(id).head = Some((head, timestamp));
        }
        Some(())
    }
}
