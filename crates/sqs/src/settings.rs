//! A queue's attributes, and the arguments that they are kept as.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::json;
use warren_core::{Millis, Name, Outline};
use warren_engine::unix_time;
use warren_wire::{Table, TableBuf, Value};

use crate::caller::{Caller, queue_of_arn};
use crate::error::{Error, Kind, Result, invalid, no_policies};
use crate::message::GROUP;

pub(crate) struct Number {
    pub name: &'static str,
    argument: &'static str,
    pub range: RangeInclusive<i64>,
    default: i64,
}

pub(crate) const DELAY: Number =
    Number { name: "DelaySeconds", argument: "x-sqs-delay", range: 0..=900, default: 0 };
pub(crate) const WAIT: Number = Number {
    name: "ReceiveMessageWaitTimeSeconds",
    argument: "x-sqs-wait",
    range: 0..=20,
    default: 0,
};
pub(crate) const MAXIMUM_SIZE: Number = Number {
    name: "MaximumMessageSize",
    argument: "x-sqs-maximum-size",
    range: 1024..=1 << 20,
    default: 1 << 20,
};
const VISIBILITY: Number = Number {
    name: "VisibilityTimeout",
    argument: "x-sqs-visibility",
    range: 0..=43_200,
    default: 30,
};
/// Its argument is in milliseconds.
const RETENTION: Number = Number {
    name: "MessageRetentionPeriod",
    argument: "x-message-ttl",
    range: 60..=1_209_600,
    default: 345_600,
};
const NUMBERS: [Number; 5] = [DELAY, WAIT, MAXIMUM_SIZE, VISIBILITY, RETENTION];

impl Number {
    fn given(&self, arguments: Table) -> Option<u64> {
        arguments
            .get(self.argument)?
            .as_integer()
            .filter(|it| self.range.contains(it))
            .map(|it| it as u64)
    }

    fn of(&self, arguments: Table) -> u64 {
        self.given(arguments).unwrap_or(self.default as u64)
    }
}

/// An attribute of FIFO queues: its name, its argument, and its values, the default first.
type Choice = (&'static str, &'static str, [&'static str; 2]);

const BY_CONTENT: Choice =
    ("ContentBasedDeduplication", "x-sqs-content-deduplication", ["false", "true"]);
const BY_GROUP: Choice =
    ("DeduplicationScope", "x-sqs-deduplication-scope", ["queue", "messageGroup"]);
const CHOICES: [Choice; 3] = [
    BY_CONTENT,
    BY_GROUP,
    ("FifoThroughputLimit", "x-sqs-throughput-limit", ["perQueue", "perMessageGroupId"]),
];

fn is_chosen((_, argument, [_, other]): Choice, arguments: Table) -> bool {
    arguments.get(argument) == Some(Value::text(other))
}

const FIFO: &str = "x-sqs-fifo";
const CREATED: &str = "x-sqs-created";
const MODIFIED: &str = "x-sqs-modified";
const NOT_BEFORE: &str = "x-sqs-not-before";
const ALLOWED_SOURCES: &str = "x-sqs-redrive-allow-policy";
const DEDUPLICATION_WINDOW: i64 = 5 * 60_000;

/// They are known, and a queue never has them.
const NEVER_SET: [&str; 3] = ["Policy", "KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds"];

/// What sending and receiving go by. A queue from AMQP has the defaults.
pub(crate) struct Settings {
    pub delay: Millis,
    /// A time before which no new message is due, or 0.
    pub not_before: Millis,
    pub wait: Millis,
    pub visibility: Millis,
    pub maximum_size: usize,
    pub is_fifo: bool,
    pub deduplicates_content: bool,
    pub deduplicates_by_group: bool,
}

impl Settings {
    pub fn of(queue: &Outline) -> Self {
        let arguments = queue.arguments.as_table();
        let visibility =
            VISIBILITY.given(arguments).map(|seconds| seconds * 1000).or(queue.visibility_timeout);
        let not_before =
            arguments.get(NOT_BEFORE).and_then(|it| it.as_integer()?.try_into().ok()).unwrap_or(0);
        Self {
            // With any delay at all, new messages stay in the lane of the delayed ones, behind them.
            delay: (DELAY.of(arguments) * 1000).max(not_before.min(1)),
            not_before,
            wait: WAIT.of(arguments) * 1000,
            visibility: visibility
                .unwrap_or(VISIBILITY.default as u64 * 1000)
                .min(warren_core::LONGEST_HIDING),
            maximum_size: MAXIMUM_SIZE.of(arguments) as usize,
            is_fifo: arguments.get(FIFO) == Some(Value::Bool(true)),
            deduplicates_content: is_chosen(BY_CONTENT, arguments),
            deduplicates_by_group: is_chosen(BY_GROUP, arguments),
        }
    }
}

/// Every attribute that there is, with its value if the queue has one.
pub(crate) fn describe(
    caller: &Caller,
    name: &str,
    queue: &Outline,
) -> BTreeMap<&'static str, Option<String>> {
    let (arguments, settings, depth) =
        (queue.arguments.as_table(), Settings::of(queue), queue.depth);
    let text = |argument| arguments.get(argument).map(|it| it.to_string());
    let target = queue.dead_letter_queue.as_ref().filter(|_| queue.delivery_limit < u32::MAX);
    let mut all = BTreeMap::from([
        ("QueueArn", Some(caller.arn(name))),
        ("CreatedTimestamp", text(CREATED)),
        ("LastModifiedTimestamp", text(MODIFIED)),
        ("ApproximateNumberOfMessages", Some(depth.ready.to_string())),
        (
            "ApproximateNumberOfMessagesNotVisible",
            Some((depth.leased + queue.redriving).to_string()),
        ),
        ("ApproximateNumberOfMessagesDelayed", Some(depth.delayed.to_string())),
        (VISIBILITY.name, Some(settings.visibility.div_ceil(1000).to_string())),
        (RETENTION.name, queue.message_ttl.map(|ttl| (ttl / 1000).to_string())),
        (
            "RedrivePolicy",
            target
                .map(|target| redrive_policy(caller, target, u64::from(queue.delivery_limit) + 1)),
        ),
        ("RedriveAllowPolicy", text(ALLOWED_SOURCES)),
        ("FifoQueue", settings.is_fifo.then(|| "true".into())),
        ("SqsManagedSseEnabled", Some("false".into())),
    ]);
    all.extend([DELAY, WAIT, MAXIMUM_SIZE].map(|it| (it.name, Some(it.of(arguments).to_string()))));
    all.extend(CHOICES.map(|it| {
        (it.0, settings.is_fifo.then(|| it.2[usize::from(is_chosen(it, arguments))].into()))
    }));
    all.extend(NEVER_SET.map(|name| (name, None)));
    all
}

fn redrive_policy(caller: &Caller, target: &str, receives: u64) -> String {
    json!({ "deadLetterTargetArn": caller.arn(target), "maxReceiveCount": receives }).to_string()
}

/// What a queue is created with, before its attributes.
pub(crate) fn first_arguments(is_fifo: bool) -> TableBuf {
    let all = [
        (CREATED, Value::I64(unix_time() as i64 / 1000)),
        (RETENTION.argument, Value::I64(RETENTION.default * 1000)),
        ("x-delivery-limit", Value::I64(-1)),
        ("x-group-header", Value::text(GROUP)),
    ];
    let of_fifo = [
        (FIFO, Value::Bool(true)),
        ("x-group-concurrency", Value::I64(1)),
        ("x-message-deduplication", Value::Bool(true)),
        ("x-cache-ttl", Value::I64(DEDUPLICATION_WINDOW)),
    ];
    all.into_iter().chain(of_fifo.into_iter().filter(|_| is_fifo)).collect()
}

/// Attributes that a client has given, checked.
pub(crate) struct Changes<'a> {
    caller: &'a Caller,
    queue: &'a Name,
    is_fifo: bool,
    /// Those that are void are to go.
    pub arguments: TableBuf,
    /// As [`describe`] would then have them.
    pub values: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RedrivePolicy {
    dead_letter_target_arn: String,
    max_receive_count: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(tag = "redrivePermission", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum AllowedSources {
    AllowAll,
    DenyAll,
    ByQueue { source_queue_arns: Vec<String> },
}

impl<'a> Changes<'a> {
    pub async fn read(
        caller: &'a Caller,
        queue: &'a Name,
        is_fifo: bool,
        given: BTreeMap<String, String>,
    ) -> Result<Self> {
        let arguments = TableBuf::default().with(MODIFIED, Value::I64(unix_time() as i64 / 1000));
        let mut changes = Self { caller, queue, is_fifo, arguments, values: BTreeMap::new() };
        for (name, text) in given {
            let value = if name == "RedrivePolicy" {
                changes.set_redrive_policy(&text).await?
            } else {
                changes.set(&name, &text)?
            };
            changes.values.insert(name, value);
        }
        Ok(changes)
    }

    /// When a FIFO queue's delay is changed, new messages must not pass those that are in it.
    pub fn keep_order(&mut self, queue: &Outline) {
        let before = Settings::of(queue);
        if before.is_fifo && before.delay > 0 && self.values.contains_key(DELAY.name) {
            let last_due = unix_time() + if queue.depth.delayed > 0 { before.delay } else { 0 };
            self.arguments.push(NOT_BEFORE, Value::I64(last_due.max(before.not_before) as i64));
        }
    }

    fn set(&mut self, name: &str, text: &str) -> Result<Option<String>> {
        let refuse = |expected: String| {
            Kind::InvalidAttributeValue.because(format!("{name} is {expected}, not {text:?}"))
        };
        if let Some(number) = NUMBERS.iter().find(|it| it.name == name) {
            let value = text.parse().ok().filter(|it| number.range.contains(it));
            let value = value.ok_or_else(|| {
                refuse(format!("from {} to {}", number.range.start(), number.range.end()))
            })?;
            self.arguments.push(
                number.argument,
                Value::I64(if name == RETENTION.name { value * 1000 } else { value }),
            );
            return Ok(Some(value.to_string()));
        }
        if let Some((_, argument, values)) = CHOICES.iter().find(|it| it.0 == name && self.is_fifo)
        {
            let value = values
                .iter()
                .find(|it| it.eq_ignore_ascii_case(text))
                .ok_or_else(|| refuse(values.join(" or ")))?;
            self.arguments.push(argument, Value::text(value));
            return Ok(Some((*value).into()));
        }
        match (name, &*text.to_lowercase()) {
            ("FifoQueue", flag) if flag.parse() == Ok(self.is_fifo) => {
                Ok(self.is_fifo.then(|| "true".into()))
            }
            ("FifoQueue", _) => Err(refuse(format!("{} for this queue, for good", self.is_fifo))),
            ("RedriveAllowPolicy", "") => {
                self.arguments.push(ALLOWED_SOURCES, Value::Void);
                Ok(None)
            }
            ("RedriveAllowPolicy", _) => {
                match serde_json::from_str(text)
                    .map_err(|cause| refuse(format!("JSON with a redrivePermission ({cause})")))?
                {
                    AllowedSources::ByQueue { source_queue_arns }
                        if source_queue_arns.len() > 10 =>
                    {
                        return Err(refuse("for at most 10 queues".into()));
                    }
                    _ => self.arguments.push(ALLOWED_SOURCES, Value::text(text)),
                }
                Ok(Some(text.into()))
            }
            ("SqsManagedSseEnabled", "false") => Ok(Some("false".into())),
            ("Policy" | "KmsMasterKeyId", "")
            | ("KmsDataKeyReusePeriodSeconds", _)
            | ("ContentBasedDeduplication", "false") => Ok(None),
            ("Policy", _) => Err(no_policies()),
            ("SqsManagedSseEnabled" | "KmsMasterKeyId", _) => Err(Kind::UnsupportedOperation
                .because("Warren does not encrypt what it stores: use an encrypted disk")),
            _ => Err(unknown_attribute(name)),
        }
    }

    async fn set_redrive_policy(&mut self, text: &str) -> Result<Option<String>> {
        let keys = ["x-dead-letter-exchange", "x-dead-letter-routing-key", "x-delivery-limit"];
        if text.is_empty() {
            keys.into_iter()
                .zip([Value::Void, Value::Void, Value::I64(-1)])
                .for_each(|(key, value)| self.arguments.push(key, value));
            return Ok(None);
        }
        let refuse = |problem: &str| invalid(format!("RedrivePolicy: {problem}"));
        let policy: RedrivePolicy =
            serde_json::from_str(text).map_err(|cause| refuse(&cause.to_string()))?;
        let receives = policy
            .max_receive_count
            .map_or(Some(10), |it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
        let receives = receives
            .filter(|it| (1..=1000).contains(it))
            .ok_or_else(|| refuse("maxReceiveCount is from 1 to 1000"))?;
        let name = queue_of_arn(&policy.dead_letter_target_arn)?;
        let target = self.caller.find(&name).await?.filter(|_| name != *self.queue);
        let target = target
            .ok_or_else(|| refuse("the dead-letter queue has to be another queue, that exists"))?;
        if Settings::of(&target).is_fifo != self.is_fifo {
            return Err(refuse("a queue and its dead-letter queue are both FIFO, or neither"));
        }
        if !takes_dead_letters_of(&target, self.queue) {
            return Err(refuse(
                "the dead-letter queue's RedriveAllowPolicy does not allow this queue",
            ));
        }
        let values = [Value::text(""), Value::text(&name), Value::I64(receives as i64 - 1)];
        keys.into_iter().zip(values).for_each(|(key, value)| self.arguments.push(key, value));
        Ok(Some(redrive_policy(self.caller, &name, receives)))
    }
}

fn takes_dead_letters_of(target: &Outline, source: &Name) -> bool {
    let policy = target
        .arguments
        .as_table()
        .get(ALLOWED_SOURCES)
        .and_then(|it| serde_json::from_slice(it.as_bytes()?).ok());
    match policy {
        None | Some(AllowedSources::AllowAll) => true,
        Some(AllowedSources::DenyAll) => false,
        Some(AllowedSources::ByQueue { source_queue_arns }) => {
            source_queue_arns.iter().any(|arn| queue_of_arn(arn).is_ok_and(|it| it == *source))
        }
    }
}

pub(crate) fn unknown_attribute(name: &str) -> Error {
    Kind::InvalidAttributeName
        .because(format!("this queue has no attribute {name:?} to set or get"))
}
