//! What a queue's arguments mean, and when two declarations are the same.

use std::fmt;
use std::ops::RangeInclusive;

use warren_wire::{Refusal, ReplyCode, Table, Value};

use crate::{ExchangeSpec, Millis, Name, QueueSpec};

/// A queue or an exchange, as error texts name it.
#[derive(Clone, Copy)]
pub(crate) struct Resource<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn not_found(self) -> Refusal {
        ReplyCode::NotFound.because(format!("no {self}"))
    }

    pub fn check_not_reserved(self) -> Result<(), Refusal> {
        if !self.name.starts_with("amq.") {
            return Ok(());
        }
        let Self { kind, name, .. } = self;
        Err(ReplyCode::AccessRefused
            .because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")))
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

/// Reads arguments, and refuses a bad one by naming it and what it takes.
pub(crate) struct Arguments<'a> {
    pub table: Table<'a>,
    pub of: Resource<'a>,
}

impl<'a> Arguments<'a> {
    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> Refusal {
        ReplyCode::PreconditionFailed
            .because(format!("invalid arg '{key}' for {}: {problem}", self.of))
    }

    fn read<T>(
        &self,
        key: &str,
        expected: impl fmt::Display,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        let problem = || format!("expected {expected}, got {} '{value}'", value.type_name());
        convert(value).map(Some).ok_or_else(|| self.invalid(key, problem()))
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>, Refusal> {
        self.read(key, "an integer", |value| value.as_integer())
    }

    fn at_least(&self, key: &str, least: u64) -> Result<Option<u64>, Refusal> {
        self.read(key, format_args!("an integer of {least} or more"), |value| {
            u64::try_from(value.as_integer()?).ok().filter(|&number| number >= least)
        })
    }

    fn within(&self, key: &str, range: RangeInclusive<u8>) -> Result<Option<u8>, Refusal> {
        self.read(
            key,
            format_args!("an integer from {} to {}", range.start(), range.end()),
            |value| u8::try_from(value.as_integer()?).ok().filter(|number| range.contains(number)),
        )
    }

    fn flag(&self, key: &str) -> Result<bool, Refusal> {
        let flag = |value| if let Value::Bool(flag) = value { Some(flag) } else { None };
        Ok(self.read(key, "a boolean", flag)?.unwrap_or(false))
    }

    pub fn name(&self, key: &str) -> Result<Option<Name>, Refusal> {
        self.read(key, "a string of at most 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= 255).map(Name::from)
        })
    }

    pub fn one_of(
        &self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, Refusal> {
        self.read(key, format_args!("one of {choices:?}"), |value| {
            choices.iter().copied().find(|choice| value.as_str() == Some(choice))
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Debug, Clone)]
pub(crate) struct DeadLetterRoute {
    pub exchange: Name,
    pub routing_key: Option<Name>,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub durable: bool,
    max_priority: u8,
    default_priority: u8,
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: u64,
    pub max_bytes: u64,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterRoute>,
    /// How many failed deliveries a message survives.
    pub delivery_limit: u32,
    /// Whoever sets a limit of their own gets their retries at once, as in RabbitMQ.
    pub backs_off: bool,
    pub single_active_consumer: bool,
}

impl Settings {
    pub fn parse(spec: &QueueSpec, queue: Resource) -> Result<Self, Refusal> {
        let arguments = Arguments { table: spec.arguments.as_table(), of: queue };
        let quorum = arguments.one_of("x-queue-type", &["classic", "quorum"])? == Some("quorum");
        if quorum && !spec.durable {
            // Whoever asks for a quorum queue does not expect a restart to delete it.
            let property = if spec.exclusive { "exclusive-owner" } else { "non-durable" };
            return Err(ReplyCode::PreconditionFailed
                .because(format!("invalid property '{property}' for {queue}")));
        }
        check_tuning_hints(&arguments)?;
        let overflow = match arguments
            .one_of("x-overflow", &["drop-head", "reject-publish", "reject-publish-dlx"])?
        {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        };
        let (max_priority, default_priority, delivery_limit) =
            if quorum { (31, 4, 20) } else { (0, 0, 1000) };
        let own_limit = arguments.integer("x-delivery-limit")?;
        Ok(Self {
            durable: spec.durable,
            max_priority: arguments.within("x-max-priority", 0..=255)?.unwrap_or(max_priority),
            default_priority,
            message_ttl: arguments.at_least("x-message-ttl", 0)?,
            expires: arguments.at_least("x-expires", 1)?,
            max_length: arguments.at_least("x-max-length", 0)?.unwrap_or(u64::MAX),
            max_bytes: arguments.at_least("x-max-length-bytes", 0)?.unwrap_or(u64::MAX),
            overflow,
            dead_letter: dead_letter_route(&arguments)?,
            // A negative limit is none.
            delivery_limit: own_limit.unwrap_or(delivery_limit).try_into().unwrap_or(u32::MAX),
            backs_off: own_limit.is_none(),
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
        })
    }

    /// The lane for a message that asks for this priority.
    pub fn priority(&self, asked: Option<u8>) -> u8 {
        asked.unwrap_or(self.default_priority).min(self.max_priority)
    }
}

fn dead_letter_route(arguments: &Arguments) -> Result<Option<DeadLetterRoute>, Refusal> {
    let routing_key = arguments.name("x-dead-letter-routing-key")?;
    match arguments.name("x-dead-letter-exchange")? {
        None if routing_key.is_some() => {
            Err(arguments.invalid("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined"))
        }
        exchange => Ok(exchange.map(|exchange| DeadLetterRoute { exchange, routing_key })),
    }
}

/// These choose between implementations in RabbitMQ. Warren has one, but a bad value is still bad.
fn check_tuning_hints(arguments: &Arguments) -> Result<(), Refusal> {
    arguments.one_of("x-dead-letter-strategy", &["at-most-once", "at-least-once"])?;
    arguments.one_of("x-queue-mode", &["default", "lazy"])?;
    arguments.one_of(
        "x-queue-leader-locator",
        &["client-local", "balanced", "random", "least-leaders", "min-masters"],
    )?;
    arguments.within("x-queue-version", 1..=2)?;
    arguments.at_least("x-quorum-initial-group-size", 1)?;
    arguments.at_least("x-max-in-memory-length", 0)?;
    arguments.at_least("x-max-in-memory-bytes", 0)?;
    Ok(())
}

// A redeclare compares the arguments that RabbitMQ compares for the type, and no others.
const COMPARED: &[&str] = &[
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-single-active-consumer",
    "x-queue-leader-locator",
];
const COMPARED_ON_CLASSIC: &[&str] =
    &["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
const COMPARED_ON_QUORUM: &[&str] = &[
    "x-dead-letter-strategy",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
    "x-delivery-limit",
];

pub(crate) fn check_same_queue(
    current: &QueueSpec,
    received: &QueueSpec,
    queue: Resource,
) -> Result<(), Refusal> {
    fn kind(spec: &QueueSpec) -> Value<'_> {
        spec.arguments.as_table().get("x-queue-type").unwrap_or(Value::text("classic"))
    }
    check_same("durable", current.durable, received.durable, queue)?;
    check_same("auto_delete", current.auto_delete, received.auto_delete, queue)?;
    let by_type = if kind(current) == Value::text("quorum") {
        COMPARED_ON_QUORUM
    } else {
        COMPARED_ON_CLASSIC
    };
    for key in COMPARED.iter().chain(by_type) {
        check_same_argument(
            key,
            current.arguments.as_table(),
            received.arguments.as_table(),
            queue,
        )?;
    }
    check_same("x-queue-type", kind(current), kind(received), queue)
}

pub(crate) fn check_same_exchange(
    current: &ExchangeSpec,
    received: &ExchangeSpec,
    exchange: Resource,
) -> Result<(), Refusal> {
    check_same("type", current.kind.name(), received.kind.name(), exchange)?;
    check_same("durable", current.durable, received.durable, exchange)?;
    check_same("auto_delete", current.auto_delete, received.auto_delete, exchange)?;
    check_same("internal", current.internal, received.internal, exchange)?;
    check_same_argument(
        "alternate-exchange",
        current.arguments.as_table(),
        received.arguments.as_table(),
        exchange,
    )
}

fn check_same<T: PartialEq + fmt::Display>(
    key: &str,
    current: T,
    received: T,
    of: Resource,
) -> Result<(), Refusal> {
    if current == received {
        return Ok(());
    }
    Err(inequivalent(key, &format!("'{current}'"), &format!("'{received}'"), of))
}

fn check_same_argument(
    key: &str,
    current: Table,
    received: Table,
    of: Resource,
) -> Result<(), Refusal> {
    let describe = |value: Option<Value>| match value {
        Some(value) => format!("the value '{value}' of type '{}'", value.type_name()),
        None => "none".to_owned(),
    };
    match (current.get(key), received.get(key)) {
        (None, None) => Ok(()),
        (Some(current), Some(received)) => {
            check_same(key, current.widened(), received.widened(), of)
        }
        (current, received) => Err(inequivalent(key, &describe(current), &describe(received), of)),
    }
}

fn inequivalent(key: &str, current: &str, received: &str, of: Resource) -> Refusal {
    ReplyCode::PreconditionFailed.because(format!(
        "inequivalent arg '{key}' for {of}: received {received} but current is {current}"
    ))
}
