//! Queues, as operators see them.

use super::Dispatcher;
use super::consume::ConsumerKey;
use super::guard::Sight;
use crate::access::{Access, Rights};
use crate::arguments::KEY_QUEUE;
use crate::routing::is_owned;
use crate::{
    Actor, DIRECT_REPLY_TO, Directory, LaneId, Measure, Name, Outline, QueueId, QueueSummary,
    Traffic,
};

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
            Measure::Consumers => self.count_consumers(id).into(),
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
            not_redriven: stored.not_redriven,
            consumers: self.count_consumers(id),
            exclusive_consumer: queue
                .consumers
                .first()
                .filter(|_| queue.has_exclusive_consumer)
                .map(tag_of),
            single_active_consumer: queue.active.as_ref().map(tag_of),
            is_paused: stored.is_paused,
            has_dead_letters: self.source_of_dead_letters(id).is_some(),
            drops: stored.drops.clone(),
            stream: settings.is_stream.then(|| self.summarise_stream(id).into()),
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

    fn is_offered(&self, id: QueueId, name: &str, rights: &Rights) -> bool {
        let uses = [(Access::Write, ""), (Access::Read, name), (Access::Configure, name)];
        self.queues[&id].owner.is_none()
            && !is_owned(name)
            && !is_hidden(name)
            && uses.iter().any(|(access, name)| rights.allows(*access, name))
    }

    pub(super) fn outline(&mut self, actor: &Actor, vhost: &Name, name: &str) -> Option<Outline> {
        let (rights, id) = (self.rights(actor, vhost), *self.routers[vhost].queues.get(name)?);
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        self.is_offered(id, name, &rights).then(|| Outline {
            arguments: stored.spec.arguments.clone(),
            depth: self.depth(id),
            message_ttl: queue.settings.message_ttl,
            visibility_timeout: queue.settings.timeouts.visibility,
            delivery_limit: queue.settings.delivery_limit,
            dead_letter_queue: queue.settings.dead_letter_queue().cloned(),
            redriving: stored.lanes.iter().map(|lane| lane.redriving.len()).sum(),
            not_redriven: stored.not_redriven,
        })
    }

    pub(super) fn queue_names(
        &mut self,
        actor: &Actor,
        vhost: &Name,
        prefix: &str,
        dying_into: Option<Name>,
    ) -> Vec<Name> {
        let rights = self.rights(actor, vhost);
        let chosen = self.routers[vhost].queues.iter().filter(|(name, id)| {
            name.starts_with(prefix)
                && dying_into
                    .iter()
                    .all(|target| self.queues[id].settings.dead_letter_queue() == Some(target))
                && self.is_offered(**id, name, &rights)
        });
        chosen.map(|(name, _)| name.clone()).collect()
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
