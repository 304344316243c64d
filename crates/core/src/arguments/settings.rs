//! What a queue's arguments mean.

use warren_wire::{Refusal, ReplyCode};

use super::{Arguments, Resource, Retry, stream};
use crate::ledger::Reason;
use crate::{Millis, Name, QueueSpec};

/// Queues whose names start so belong to the exchange that the rest names.
pub(crate) const DELAY_QUEUE: &str = "amq.delayed-";
pub(crate) const KEY_QUEUE: &str = "amq.deduplication-";

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";

pub(crate) const MADE_BY_SQS: &str = "x-sqs-created";

const LEAST_RATE: f64 = 0.00001;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
    Block,
}

/// How long a delivery may go unsettled. Past `consumer`, its consumer is cancelled too.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Timeouts {
    pub visibility: Option<Millis>,
    pub consumer: Option<Millis>,
}

impl Timeouts {
    pub fn parse(arguments: &Arguments) -> Result<Self, Refusal> {
        Ok(Self {
            visibility: arguments.at_least("x-visibility-timeout", 1)?,
            consumer: arguments.at_least("x-consumer-timeout", 1)?,
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            visibility: self.visibility.or(other.visibility),
            consumer: self.consumer.or(other.consumer),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Deduplication {
    pub header: Name,
    pub window: Window,
}

/// How long a key is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Window {
    WhileQueued,
    Time(Millis),
    Keys(u64),
}

impl Deduplication {
    /// An exchange holds no messages, so this is its window unless it names one.
    const KEYS_OF_AN_EXCHANGE: u64 = 100_000;

    pub fn parse(arguments: &Arguments, is_exchange: bool) -> Result<Self, Refusal> {
        let (time, keys) =
            (arguments.at_least("x-cache-ttl", 1)?, arguments.at_least("x-cache-size", 1)?);
        // With both, a size must not cut short the time for which a key was promised.
        let window = time.map(Window::Time).or(keys.map(Window::Keys));
        let default =
            if is_exchange { Window::Keys(Self::KEYS_OF_AN_EXCHANGE) } else { Window::WhileQueued };
        let header = arguments.name("x-deduplication-header")?;
        Ok(Self {
            header: header.unwrap_or("x-deduplication-header".into()),
            window: window.unwrap_or(default),
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct DeadLetterRoute {
    pub exchange: Name,
    pub routing_key: Option<Name>,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub durable: bool,
    pub is_stream: bool,
    max_priority: u8,
    default_priority: u8,
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: u64,
    pub max_bytes: u64,
    pub overflow: Overflow,
    pub dead_letter: Option<DeadLetterRoute>,
    /// SQS dead-letters only what has failed.
    pub drops_expired: bool,
    /// How many failed deliveries a message survives.
    pub delivery_limit: u32,
    pub retry: Retry,
    pub timeouts: Timeouts,
    pub single_active_consumer: bool,
    pub deduplication: Option<Deduplication>,
    pub group_header: Option<Name>,
    pub group_concurrency: u32,
    /// Messages a second.
    pub publish_rate: Option<f64>,
    pub delivery_rate: Option<f64>,
    pub shed_after: Option<Millis>,
    /// Who answers for the queue, and how long a message may wait before they are told.
    pub owner: Option<Name>,
    pub max_wait: Option<Millis>,
    /// Whether its messages are routed on, by the exchange that it belongs to, when they are due.
    pub is_delay_queue: bool,
}

impl Settings {
    /// For a declaration, whose arguments have to make sense by themselves.
    pub fn check(spec: &QueueSpec, queue: Resource) -> Result<(), Refusal> {
        let arguments = Arguments { table: spec.arguments.as_table(), of: queue };
        Self::parse(&arguments, spec.durable)?;
        if (spec.is_quorum() || spec.is_stream()) && !spec.durable {
            // Whoever asks for a quorum queue does not expect a restart to delete it.
            let property = if spec.exclusive { "exclusive-owner" } else { "non-durable" };
            return Err(ReplyCode::PreconditionFailed
                .because(format!("invalid property '{property}' for {queue}")));
        }
        if spec.is_stream() && spec.auto_delete {
            return Err(ReplyCode::PreconditionFailed
                .because(format!("invalid property 'auto-delete' for {queue}")));
        }
        if spec.is_stream() {
            stream::check_suits_a_stream(&arguments)?;
        }
        arguments.check_needs("x-group-concurrency", "x-group-header")?;
        if arguments.check_needs(DEAD_LETTER_KEY, DEAD_LETTER_EXCHANGE).is_err() {
            return Err(arguments.invalid(DEAD_LETTER_KEY, "routing_key_but_no_dlx_defined"));
        }
        Retry::check_complete(&arguments)
    }

    /// Refuses only a value that is bad in itself, so any mix of arguments and policies is taken.
    pub fn parse(arguments: &Arguments, durable: bool) -> Result<Self, Refusal> {
        let queue = arguments.of;
        let kind = arguments.one_of("x-queue-type", &["classic", "quorum", "stream"])?;
        let (quorum, is_stream) = (kind == Some("quorum"), kind == Some("stream"));
        let max_age = stream::max_age(arguments)?.filter(|_| is_stream);
        check_tuning_hints(arguments)?;
        let overflow = match arguments
            .one_of("x-overflow", &["drop-head", "reject-publish", "reject-publish-dlx", "block"])?
        {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") => Overflow::RejectPublishDlx,
            Some("block") => Overflow::Block,
            _ => Overflow::DropHead,
        };
        let (max_priority, default_priority, delivery_limit) =
            if quorum { (31, 4, 20) } else { (0, 0, 1000) };
        let own_limit = arguments.integer("x-delivery-limit")?;
        let is_key_queue = queue.name().starts_with(KEY_QUEUE);
        let deduplication = Deduplication::parse(arguments, is_key_queue)?;
        let deduplicates = arguments.flag("x-message-deduplication")? || is_key_queue;
        let group_concurrency = arguments.at_least("x-group-concurrency", 1)?;
        let routing_key = arguments.name(DEAD_LETTER_KEY)?;
        Ok(Self {
            durable,
            is_stream,
            owner: arguments.name("x-owner")?,
            max_wait: arguments.at_least("x-max-wait", 1)?,
            max_priority: arguments.within("x-max-priority", 0..=255)?.unwrap_or(max_priority),
            default_priority,
            message_ttl: arguments.at_least("x-message-ttl", 0)?.or(max_age),
            expires: arguments.at_least("x-expires", 1)?,
            max_length: arguments.at_least("x-max-length", 0)?.unwrap_or(u64::MAX),
            max_bytes: arguments.at_least("x-max-length-bytes", 0)?.unwrap_or(u64::MAX),
            overflow,
            drops_expired: arguments.table.get(MADE_BY_SQS).is_some(),
            dead_letter: arguments
                .name(DEAD_LETTER_EXCHANGE)?
                .map(|exchange| DeadLetterRoute { exchange, routing_key }),
            // A negative limit is none.
            delivery_limit: own_limit.unwrap_or(delivery_limit).try_into().unwrap_or(u32::MAX),
            retry: Retry::parse(arguments, own_limit.is_some())?,
            timeouts: Timeouts::parse(arguments)?,
            deduplication: deduplicates.then_some(deduplication),
            group_header: arguments.name("x-group-header")?,
            group_concurrency: group_concurrency
                .and_then(|most| most.try_into().ok())
                .unwrap_or(u32::MAX),
            publish_rate: arguments.number("x-max-publish-rate", LEAST_RATE)?,
            delivery_rate: arguments.number("x-max-delivery-rate", LEAST_RATE)?,
            shed_after: arguments.at_least("x-shed-after", 1)?,
            is_delay_queue: queue.name().starts_with(DELAY_QUEUE),
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
        })
    }

    /// Whether messages only wait here, to be sent on when their time is up.
    pub fn is_relay(&self) -> bool {
        self.message_ttl.is_some() && self.sends_on(Reason::Expired)
    }

    /// Whether a message that dies for this reason goes to the dead-letter exchange.
    pub fn sends_on(&self, reason: Reason) -> bool {
        self.dead_letter.is_some()
            && reason != Reason::Dropped
            && !(reason == Reason::Expired && self.drops_expired)
    }

    pub fn dead_letter_queue(&self) -> Option<&Name> {
        self.dead_letter.as_ref().filter(|route| route.exchange.is_empty())?.routing_key.as_ref()
    }

    /// Whether a publish that finds no room is nacked.
    pub fn rejects_overflow(&self) -> bool {
        matches!(self.overflow, Overflow::RejectPublish | Overflow::RejectPublishDlx)
    }

    /// The lane for a message that asks for this priority.
    pub fn priority(&self, asked: Option<u8>) -> u8 {
        asked.unwrap_or(self.default_priority).min(self.max_priority)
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
    arguments.at_least("x-initial-cluster-size", 1)?;
    arguments.at_least("x-stream-max-segment-size-bytes", 1)?;
    arguments.within("x-stream-filter-size-bytes", 16..=255)?;
    Ok(())
}
