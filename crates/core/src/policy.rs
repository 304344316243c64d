//! Policies: which of them apply to a queue or an exchange, and what they make of its arguments.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_wire::{Refusal, ReplyCode, Table, TableBuf, Value};

use crate::arguments::{Arguments, MADE_BY_SQS, Resource, STREAM_KEYS, Settings};
use crate::stream::parse_age;
use crate::{Name, Pattern};

/// Of two values for one of these, the lower counts.
const LIMITS: [&str; 13] = [
    "max-age",
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "consumer-timeout",
    "visibility-timeout",
    "max-publish-rate",
    "max-delivery-rate",
    "shed-after",
    "max-wait",
    "group-concurrency",
];
const CHOICES: [&str; 21] = [
    "overflow",
    "initial-cluster-size",
    "stream-max-segment-size-bytes",
    "stream-filter-size-bytes",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delayed-retry-type",
    "delayed-retry-min",
    "delayed-retry-max",
    "delayed-retry-multiplier",
    "max-priority",
    "single-active-consumer",
    "group-header",
    "owner",
    "queue-mode",
    "queue-version",
    "queue-leader-locator",
    "quorum-initial-group-size",
    "max-in-memory-length",
    "max-in-memory-bytes",
];
const DEDUPLICATION: [&str; 4] =
    ["message-deduplication", "deduplication-header", "cache-ttl", "cache-size"];
const ALTERNATE: &str = "alternate-exchange";

/// Each is also a queue's argument, with `x-` in front.
pub(crate) fn queue_keys() -> impl Iterator<Item = &'static str> {
    LIMITS.into_iter().chain(CHOICES).chain(DEDUPLICATION)
}

/// The key that is within a few keystrokes of this one.
pub(crate) fn nearest_key(written: &str) -> Option<&'static str> {
    let written = written.strip_prefix("x-").unwrap_or(written).replace('_', "-");
    let distances = queue_keys()
        .chain([ALTERNATE])
        .map(|key| (strsim::damerau_levenshtein(&written, key), key));
    distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, key)| key)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    User,
    Operator,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
    Exchanges,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: Name,
    pub tier: Tier,
    pub pattern: String,
    pub apply_to: ApplyTo,
    pub priority: i32,
    pub definition: TableBuf,
}

impl Policy {
    pub(crate) fn check(&self, vhost: &str) -> Result<(), Refusal> {
        Pattern::new(&self.pattern)?;
        let (definition, of) = (self.definition.as_table(), Resource::policy(vhost, &self.name));
        for key in definition.iter().map(|(key, _)| String::from_utf8_lossy(key)) {
            if key != ALTERNATE && !queue_keys().any(|known| known == key) {
                let hint = nearest_key(&key).map(|meant| format!("; did you mean '{meant}'?"));
                let reason =
                    format!("'{key}' in {of} is not a policy key{}", hint.unwrap_or_default());
                return Err(ReplyCode::PreconditionFailed.because(reason));
            }
        }
        let arguments =
            TableBuf::from_iter(definition.iter().map(|(key, value)| (argument_of(key), value)));
        let arguments = Arguments { table: arguments.as_table(), of };
        let checked = arguments.name(ALTERNATE).and_then(|_| Settings::parse(&arguments, true));
        checked.map(drop).map_err(|it| it.code.because(it.reason.replacen("arg 'x-", "key '", 1)))
    }
}

fn argument_of(key: &[u8]) -> Vec<u8> {
    if key == ALTERNATE.as_bytes() { key.into() } else { [b"x-", key].concat() }
}

/// A vhost's policies, the strongest first.
#[derive(Default)]
pub(crate) struct Policies(Vec<(Arc<Pattern>, Arc<Policy>)>);

impl Policies {
    /// Returns those that have come, changed or gone.
    pub fn replace<'a>(&mut self, policies: impl Iterator<Item = &'a Arc<Policy>>) -> Self {
        let mut gone =
            BTreeMap::from_iter(self.0.drain(..).map(|it| ((it.1.tier, it.1.name.clone()), it)));
        let mut changed = Vec::new();
        for policy in policies {
            match gone.remove(&(policy.tier, policy.name.clone())) {
                Some(kept) if kept.1 == *policy => self.0.push(kept),
                old => {
                    let new = (
                        Arc::new(Pattern::new(&policy.pattern).unwrap_or_default()),
                        policy.clone(),
                    );
                    changed.extend(old.into_iter().chain([new.clone()]));
                    self.0.push(new);
                }
            }
        }
        self.0.sort_by_key(|(_, policy)| Reverse(policy.priority));
        Self(changed.into_iter().chain(gone.into_values()).collect())
    }

    pub fn any_matches(&self, name: &str) -> bool {
        self.0.iter().any(|(pattern, _)| pattern.matches(name))
    }

    pub fn of_queue(&self, name: &str, kind: &str) -> Applied {
        let own_type = match kind {
            "quorum" => ApplyTo::QuorumQueues,
            "stream" => ApplyTo::Streams,
            _ => ApplyTo::ClassicQueues,
        };
        self.choose(name, &[ApplyTo::All, ApplyTo::Queues, own_type])
    }

    pub fn of_exchange(&self, name: &str) -> Applied {
        Applied { operator: None, ..self.choose(name, &[ApplyTo::All, ApplyTo::Exchanges]) }
    }

    fn choose(&self, name: &str, kinds: &[ApplyTo]) -> Applied {
        let [policy, operator] = [Tier::User, Tier::Operator].map(|tier| {
            let mut fitting =
                self.0.iter().filter(|(_, it)| it.tier == tier && kinds.contains(&it.apply_to));
            fitting.find(|(pattern, _)| pattern.matches(name)).map(|(_, policy)| policy.clone())
        });
        Applied { policy, operator }
    }
}

/// At most one policy of each tier applies to anything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

/// Where a setting that is in force comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    Argument,
    Policy,
    OperatorPolicy,
}

impl Applied {
    /// Each policy key that has a value, from the queue's own arguments or from its policies.
    pub fn in_force<'a>(
        &'a self,
        arguments: Table<'a>,
    ) -> impl Iterator<Item = (&'static str, Value<'a>, Provenance)> {
        let [is_quorum, is_stream] = ["quorum", "stream"]
            .map(|kind| arguments.get("x-queue-type") == Some(Value::text(kind)));
        queue_keys().filter(move |key| !is_stream || STREAM_KEYS.contains(key)).filter_map(
            move |key| {
                let [policy, operator] = [&self.policy, &self.operator]
                    .map(|it| it.as_ref()?.definition.as_table().get(key));
                let mut weakest_first = [
                    policy.zip(Some(Provenance::Policy)),
                    arguments.get(argument_of(key.as_bytes())).zip(Some(Provenance::Argument)),
                    operator.zip(Some(Provenance::OperatorPolicy)),
                ];
                // As in RabbitMQ.
                if is_quorum && key == "overflow" {
                    weakest_first.swap(0, 1);
                }
                let given = weakest_first.into_iter().flatten().rev();
                // Only a delivery limit can be negative, which is none.
                let height = |value: &Value| {
                    let age = || Some(parse_age(value.as_str()?)? as f64);
                    value.as_number().or_else(age).filter(|it| *it >= 0.0).unwrap_or(f64::MAX)
                };
                let is_limit = LIMITS.contains(&key);
                let winner = given.reduce(|best, next| {
                    if is_limit && height(&next.0) < height(&best.0) { next } else { best }
                });
                winner.map(|(value, provenance)| (key, value, provenance))
            },
        )
    }

    /// `None` if the queue's own arguments stand as they are.
    pub(crate) fn queue_arguments(&self, own: Table) -> Option<TableBuf> {
        self.policy.as_ref().or(self.operator.as_ref())?;
        let merged = self.in_force(own).map(|(key, value, _)| (argument_of(key.as_bytes()), value));
        Some(
            merged
                .chain(
                    ["x-queue-type", MADE_BY_SQS]
                        .into_iter()
                        .filter_map(|key| Some((key.into(), own.get(key)?))),
                )
                .collect(),
        )
    }

    /// A policy for everything deduplicates only in queues: an exchange that did too would keep
    /// keys for longer than was meant.
    pub(crate) fn exchange_arguments(&self, own: Table) -> TableBuf {
        let mut merged = own.to_buf();
        let Some(policy) = &self.policy else { return merged };
        let more = DEDUPLICATION.into_iter().filter(|_| policy.apply_to == ApplyTo::Exchanges);
        for key in more.chain([ALTERNATE]) {
            // The first value under a key counts.
            policy
                .definition
                .as_table()
                .get(key)
                .into_iter()
                .for_each(|it| merged.push(argument_of(key.as_bytes()), it));
        }
        merged
    }
}
