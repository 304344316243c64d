//! Answers [`Query`]s.

use super::Dispatcher;
use crate::{Finding, IdMap, Query, QueueId, QueueSummary};

impl Dispatcher {
    pub fn answer(&self, query: &Query) -> Finding {
        match query {
            Query::Committed => Finding::Committed(self.outbox.committed()),
            Query::User(name) => Finding::User(self.ledger().user(name).cloned()),
            Query::Queues => Finding::Queues(self.summarise_queues()),
        }
    }

    fn summarise_queues(&self) -> Vec<QueueSummary> {
        let mut leased = IdMap::<QueueId, u64>::default();
        let channels = self.sessions.values().flat_map(|session| session.channels.values());
        for (lane, leases) in channels.flat_map(|channel| &channel.leases) {
            *leased.entry(lane.queue).or_default() += leases.seqs.len();
        }
        let queues = self.ledger().queues().filter(|(_, queue)| !queue.is_deleted);
        let summaries = queues.map(|(id, queue)| QueueSummary {
            vhost: queue.vhost.clone(),
            name: queue.name.clone(),
            spec: queue.spec.clone(),
            ready: self.queues[&id].ready,
            leased: leased.get(&id).copied().unwrap_or(0),
            consumers: self.queues[&id].consumers.len() as u32,
        });
        summaries.collect()
    }
}
