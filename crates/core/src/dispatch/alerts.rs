//! The alerts of queues. They are worked out when they are asked for, so none outlasts its cause.

use std::mem;
use std::time::Duration;

use super::Dispatcher;
use super::guard::Sight;
use crate::{Alert, AlertKind, Millis, Name, QueueId};

/// A message that has failed more often than this is failing.
pub(super) const TOLERATED_FAILURES: u32 = 20;

/// A queue that was asked for a message this lately has a worker that polls it.
const POLLED_WITHIN: Millis = 10_000;

pub(super) fn in_words(time: Millis) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(if time < 1000 {
        time
    } else {
        time - time % 1000
    }))
}

impl Dispatcher {
    pub(super) fn alerts(
        &mut self,
        sight: &Sight,
        queue: Option<Name>,
        most: Option<usize>,
    ) -> Vec<Alert> {
        let (mut alerts, mut troubled) = (Vec::new(), mem::take(&mut self.troubled));
        troubled.retain(|&id| {
            if most.is_some_and(|most| alerts.len() >= most) {
                return true;
            }
            let Some(stored) = self.ledger().queue(id).filter(|it| !it.is_deleted) else {
                return false;
            };
            if !sight.vhosts.contains(&stored.vhost)
                || queue.iter().any(|name| stored.name != *name)
            {
                return true;
            }
            let (before, most) = (alerts.len(), self.queues[&id].settings.max_wait);
            let is_watched = most.is_some() || stored.dead_letters_from.is_some();
            // The age of a message on disk is at first only a bound.
            let may_be_late =
                most.is_some() && self.depth(id).oldest_age > most && self.read_oldest(id);
            self.add_alerts(id, may_be_late, &mut alerts);
            is_watched || alerts.len() > before
        });
        self.troubled = troubled;
        alerts
    }

    /// A queue that is worked off, or in which dead letters only wait for their retry, has none.
    pub(super) fn source_of_dead_letters(&self, id: QueueId) -> Option<QueueId> {
        self.ledger().queues[&id]
            .dead_letters_from
            .filter(|_| self.queues[&id].ready > 0 && self.is_unattended(id))
    }

    pub(super) fn is_unattended(&self, id: QueueId) -> bool {
        let queue = &self.queues[&id];
        let is_polled =
            queue.meter.as_ref().is_some_and(|it| self.now < it.polled_at + POLLED_WITHIN);
        let is_passed_on = queue.settings.is_relay() || queue.settings.is_stream;
        queue.consumers.is_empty() && queue.absent_readers == 0 && !is_polled && !is_passed_on
    }

    fn add_alerts(&self, id: QueueId, may_be_late: bool, alerts: &mut Vec<Alert>) {
        let (settings, stored, depth) =
            (&self.queues[&id].settings, &self.ledger().queues[&id], self.depth(id));
        let source = self.source_of_dead_letters(id);
        let mut raise = |kind, what: String| {
            // Whoever owns the queue that they died in answers for dead letters that have no owner.
            let heir = source
                .filter(|_| kind == AlertKind::DeadLetters)
                .and_then(|it| self.queues.get(&it));
            let owner = settings.owner.clone().or_else(|| heir?.settings.owner.clone());
            let (vhost, queue) = (stored.vhost.clone(), stored.name.clone());
            let whose =
                owner.as_ref().map(|owner| format!(" Its owner is {owner}.")).unwrap_or_default();
            let message = format!("Queue '{queue}' in vhost '{vhost}' {what}.{whose}");
            alerts.push(Alert {
                kind,
                vhost: Some(vhost),
                queue: Some(queue),
                node: None,
                owner,
                message,
            });
        };
        let held =
            [(depth.parked, "parked"), (source.map_or(0, |_| depth.ready), "ready and unread")];
        let held = Vec::from_iter(
            held.iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, state)| format!("{count} {state}")),
        );
        if !held.is_empty() {
            raise(AlertKind::DeadLetters, format!("holds dead letters: {}", held.join(", ")));
        }
        let mut failures =
            stored.lanes.iter().flat_map(|lane| lane.failures.iter().map(|(_, count)| *count));
        if let Some(count) = failures.find(|count| *count > TOLERATED_FAILURES) {
            raise(AlertKind::Failing, format!("has a message that has failed {count} times"));
        }
        if let Some((age, most)) =
            depth.oldest_age.zip(settings.max_wait).filter(|(age, most)| may_be_late && age > most)
        {
            let (age, most) = (in_words(age), in_words(most));
            raise(
                AlertKind::MaxWait,
                format!("has a message that has waited {age}, and its max-wait is {most}"),
            );
        }
    }
}
