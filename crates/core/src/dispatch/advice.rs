//! Spots the classic mistakes: in what is open now, and in what clients have lately done.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Dispatcher;
use super::alerts::in_words;
use super::guard::Sight;
use super::session::{Origin, Session};
use crate::policy::{nearest_key, queue_keys};
use crate::routing::Route;
use crate::{
    Actor, Advice, AdviceKind as Kind, Assurance, Client, Message, Millis, Name, QueueId,
    QueueSpec, SessionId,
};

const REMEMBERED_FOR: Millis = 5 * 60_000;
const MOST_OF_A_KIND: usize = 200;

/// Churn is so many reopened channels, or brief connections, in a minute.
const CHURN: u32 = 30;
const MINUTE: Millis = 60_000;
const BRIEF: Millis = 10_000;

/// RabbitMQ closes a channel that holds a delivery for this long.
const LONG_HELD: Millis = 30 * MINUTE;

/// A backlog grows once it has done so between each of so many samples, by so much in all.
const GROWING_SAMPLES: usize = 4;
const GROWING_BY: u64 = 100;

/// Counts what has happened since a window opened.
#[derive(Clone, Copy, Default)]
pub(super) struct Spell {
    ends_at: Millis,
    count: u32,
}

impl Spell {
    fn count(&mut self, now: Millis, window: Millis) -> u32 {
        if now >= self.ends_at {
            *self = Self { ends_at: now + window, count: 0 };
        }
        self.count = self.count.saturating_add(1);
        self.count
    }
}

/// Lets few of a session's publishes through to be noted, so that a flood of them costs nothing.
#[derive(Default)]
pub(super) struct Sieve {
    last: u64,
    spell: Spell,
}

impl Sieve {
    fn passes(&mut self, subject: u64, now: Millis) -> bool {
        let is_repeat =
            std::mem::replace(&mut self.last, subject) == subject && now < self.spell.ends_at;
        !is_repeat && self.spell.count(now, 1000) <= 8
    }
}

/// What a session has done that may add up to a mistake.
#[derive(Default)]
pub(super) struct Habits {
    unroutable: Sieve,
    unconfirmed: Sieve,
    /// That no new one has taken the place of.
    pub closed_channels: u32,
    reopened: Spell,
}

#[derive(Clone)]
pub(super) struct Culprit {
    actor: Actor,
    client: Arc<Client>,
}

impl Culprit {
    pub fn of(session: &Session) -> Option<Self> {
        Some(Self { actor: session.actor.clone(), client: session.client.clone()? })
    }
}

/// A program gets each piece of advice once, however many connections it makes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Topic {
    vhost: Name,
    /// A queue or, for what is unroutable, an exchange.
    subject: Option<Name>,
    program: Option<(Actor, IpAddr, String)>,
}

#[derive(Clone, Default)]
struct Note {
    culprit: Option<Culprit>,
    /// Empty until it has happened often enough.
    text: String,
    seen_at: Millis,
    spell: Spell,
}

#[derive(Clone, Default)]
pub(super) struct Notes(BTreeMap<Kind, BTreeMap<Topic, Note>>);

impl Notes {
    fn entry(
        &mut self,
        kind: Kind,
        vhost: &Name,
        subject: Option<Name>,
        culprit: Option<Culprit>,
        now: Millis,
    ) -> &mut Note {
        let program = culprit
            .as_ref()
            .map(|it| (it.actor.clone(), it.client.peer.ip(), it.client.program().into()));
        let (notes, topic) =
            (self.0.entry(kind).or_default(), Topic { vhost: vhost.clone(), subject, program });
        if notes.len() >= MOST_OF_A_KIND && !notes.contains_key(&topic) {
            let least = notes.iter().min_by_key(|(_, note)| {
                (!note.text.is_empty() && now < note.seen_at + REMEMBERED_FOR, note.seen_at)
            });
            least.map(|(topic, _)| topic.clone()).and_then(|topic| notes.remove(&topic));
        }
        let note = notes.entry(topic).or_insert_with(|| Note { seen_at: now, ..Note::default() });
        note.culprit = culprit;
        note
    }

    fn add(
        &mut self,
        kind: Kind,
        vhost: &Name,
        subject: Option<Name>,
        culprit: Option<Culprit>,
        now: Millis,
        text: String,
    ) {
        let note = self.entry(kind, vhost, subject, culprit, now);
        (note.text, note.seen_at) = (text, now);
    }

    fn is_full(&self, kind: Kind) -> bool {
        self.0.get(&kind).is_some_and(|notes| notes.len() >= MOST_OF_A_KIND)
    }
}

/// Arguments with no `x-` are the program's own business, unless they look like a slip.
pub(super) fn unknown_argument(spec: &QueueSpec) -> Option<String> {
    spec.arguments.as_table().iter().find_map(|(key, _)| {
        let key = String::from_utf8_lossy(key);
        let mut known = queue_keys().chain(["queue-type", "queue-master-locator"]);
        match (key.strip_prefix("x-"), || nearest_key(&key)) {
            (Some(rest), _) if rest.starts_with("sqs-") || known.any(|known| known == rest) => None,
            (_, nearest) if let Some(meant) = nearest() => {
                Some(format!("'{key}', which has no effect. Was 'x-{meant}' meant?"))
            }
            (rest, _) => rest.map(|_| format!("'{key}', which has no effect.")),
        }
    })
}

impl Dispatcher {
    pub(super) fn note_unroutable(&mut self, id: SessionId, message: &Message) {
        let (now, session) = (self.now, self.sessions.get_mut(&id).expect("it is publishing"));
        // Celery means its monitoring and remote control to go unheard when nobody listens.
        let is_meant = message.exchange == b"celeryev" || message.exchange.ends_with(b".pidbox");
        if !is_meant && session.habits.unroutable.passes(xxh3_64(message.exchange), now) {
            let [exchange, key] =
                [message.exchange, message.routing_key].map(String::from_utf8_lossy);
            let through = if exchange.is_empty() {
                "the default exchange".into()
            } else {
                format!("exchange '{exchange}'")
            };
            let text = format!(
                "publishes to {through} with key '{key}', which reaches no queue. Those messages are dropped."
            );
            self.notes.add(
                Kind::Unroutable,
                &session.vhost,
                Some(exchange.into()),
                Culprit::of(session),
                now,
                text,
            );
        }
    }

    /// For a publish that asks for no confirm.
    pub(super) fn note_unconfirmed(&mut self, origin: Origin, route: &Route) {
        let Some(id) = route.queues.iter().find(|id| self.queues[id].settings.durable) else {
            return;
        };
        let (now, session) =
            (self.now, self.sessions.get_mut(&origin.session).expect("it is publishing"));
        if session.channels[&origin.channel].assurance == Assurance::None
            && session.habits.unconfirmed.passes(id.0, now)
        {
            let queue = self.journal.ledger.queues[id].name.clone();
            let text = format!(
                "publishes to durable queue '{queue}' without confirms, so it would never learn of a lost job."
            );
            self.notes.add(
                Kind::NoConfirms,
                &session.vhost,
                Some(queue),
                Culprit::of(session),
                now,
                text,
            );
        }
    }

    pub(super) fn note_opened_channel(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id).filter(|it| it.habits.closed_channels > 0)
        else {
            return;
        };
        session.habits.closed_channels -= 1;
        if session.habits.reopened.count(self.now, MINUTE) == CHURN {
            let text = format!("has closed and opened a channel {CHURN} times within a minute.");
            self.notes.add(
                Kind::ChannelChurn,
                &session.vhost,
                None,
                Culprit::of(session),
                self.now,
                text,
            );
        }
    }

    pub(super) fn note_closed_connection(&mut self, session: &Session) {
        let wall = self.now.saturating_add_signed(-self.ahead_of_wall);
        let Some(culprit) = Culprit::of(session).filter(|it| wall < it.client.connected_at + BRIEF)
        else {
            return;
        };
        let note =
            self.notes.entry(Kind::ConnectionChurn, &session.vhost, None, Some(culprit), self.now);
        if note.spell.count(self.now, MINUTE) == CHURN {
            (note.text, note.seen_at) = (
                format!("has opened and soon closed {CHURN} connections within a minute."),
                self.now,
            );
        }
    }

    pub(super) fn advice(&mut self, sight: &Sight) -> Vec<Advice> {
        let now = self.now;
        self.notes
            .0
            .values_mut()
            .for_each(|notes| notes.retain(|_, note| now < note.seen_at + REMEMBERED_FOR));
        let mut notes = self.notes.clone();
        for (id, session) in self.sessions.iter().filter(|(_, session)| sight.has_client(session)) {
            self.look_at_client(*id, session, &mut notes);
        }
        self.look_at_queues(&mut notes);

        let all = notes.0.into_iter().flat_map(|(kind, notes)| {
            notes.into_iter().map(move |(topic, note)| (kind, topic, note))
        });
        let advice =
            all.filter_map(|(kind, Topic { vhost, subject, .. }, Note { culprit, text, .. })| {
                let is_others =
                    sight.only_of.iter().zip(&culprit).any(|(own, culprit)| *own != culprit.actor);
                let queue = subject.filter(|_| kind != Kind::Unroutable);
                let is_gone =
                    || queue.iter().any(|queue| !self.routers[&vhost].queues.contains_key(queue));
                if text.is_empty() || is_others || !sight.vhosts.contains(&vhost) || is_gone() {
                    return None;
                }
                let client =
                    culprit.as_ref().map(|Culprit { actor, client }| match client.program() {
                        "" => format!("user '{actor}' at {}", client.peer),
                        program => format!("'{program}' (user '{actor}' at {})", client.peer),
                    });
                Some(Advice {
                    message: if text.starts_with("Queue") {
                        text
                    } else {
                        format!("Client {} {text}", client.as_deref()?)
                    },
                    user: culprit.as_ref().map(|it| it.actor.to_string().into()),
                    connection: culprit.map(|it| it.client.name.clone()),
                    fix: kind.fix().into(),
                    kind,
                    vhost,
                    queue,
                    client,
                })
            });
        advice.collect()
    }

    /// Only durable queues count: a reply or a broadcast is rightly read with no care.
    fn look_at_client(&self, id: SessionId, session: &Session, notes: &mut Notes) {
        let mut add = |kind, queue: QueueId, what: &dyn Fn(&str) -> String| {
            if let Some(stored) =
                self.ledger().queue(queue).filter(|it| it.is_durable() && !notes.is_full(kind))
            {
                notes.add(
                    kind,
                    &session.vhost,
                    Some(stored.name.clone()),
                    Culprit::of(session),
                    self.now,
                    what(&stored.name),
                );
            }
        };
        for channel in session.channels.values() {
            for &consumer in &channel.consumers {
                let consumer = &self.consumers[&super::ConsumerKey { session: id, consumer }];
                if consumer.no_ack {
                    add(Kind::AutoAck, consumer.queue, &|queue| {
                        format!(
                            "consumes '{queue}' with auto-ack, so the jobs that it holds are lost if it stops."
                        )
                    });
                } else if consumer.limit.or(channel.shared_limit).is_none() {
                    add(Kind::UnlimitedPrefetch, consumer.queue, &|queue| {
                        format!(
                            "consumes '{queue}' with no prefetch limit, so it takes the whole backlog while other workers idle."
                        )
                    });
                }
            }
            for ((lane, _), leases) in &channel.leases {
                if let Some(time) = leases
                    .unwatched_since()
                    .map(|since| self.now - since)
                    .filter(|time| *time > LONG_HELD)
                {
                    add(Kind::LongHeld, lane.queue, &|queue| {
                        format!(
                            "has held a job from '{queue}' for {} without an ack.",
                            in_words(time)
                        )
                    });
                }
            }
        }
    }

    fn look_at_queues(&self, notes: &mut Notes) {
        let mut add = |kind, id, culprit, what: String| {
            let stored = &self.ledger().queues[&id];
            if !notes.is_full(kind) {
                notes.add(
                    kind,
                    &stored.vhost,
                    Some(stored.name.clone()),
                    culprit,
                    self.now,
                    format!("Queue '{}' {what}", stored.name),
                );
            }
        };
        for (id, culprit) in self.misdeclared.iter().take(MOST_OF_A_KIND) {
            if let Some(argument) = unknown_argument(&self.ledger().queues[id].spec) {
                add(
                    Kind::UnknownArgument,
                    *id,
                    culprit.clone(),
                    format!("was declared with {argument}"),
                );
            }
        }
        for id in self.metering.busy_queues() {
            let Some(queue) = self
                .queues
                .get(&id)
                .filter(|queue| queue.ready >= GROWING_BY && !queue.settings.is_stream)
            else {
                continue;
            };
            let points = queue
                .meter
                .iter()
                .flat_map(|it| it.meter.points(self.now).take(GROWING_SAMPLES + 1));
            let ready = Vec::from_iter(points.map(|point| point.depth.ready));
            if let Some(&before) = ready.get(GROWING_SAMPLES)
                && ready.is_sorted_by(|later, earlier| later > earlier)
                && queue.ready >= ready[0].max(before + GROWING_BY)
            {
                let (ready, consumers) = (queue.ready, queue.consumers.len());
                add(
                    Kind::BacklogGrowing,
                    id,
                    None,
                    format!(
                        "keeps growing, from {before} to {ready} ready messages in the last 20 seconds or so. Consumers: {consumers}."
                    ),
                );
            }
        }
    }
}
