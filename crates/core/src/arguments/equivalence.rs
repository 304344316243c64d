//! When two declarations are the same.

use std::fmt;

use warren_wire::{Refusal, ReplyCode, Table, Value};

use super::Resource;
use crate::{ExchangeSpec, QueueSpec};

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
    let by_type = match current.kind() {
        "quorum" => COMPARED_ON_QUORUM,
        "stream" => &["x-max-age"],
        _ => COMPARED_ON_CLASSIC,
    };
    // A worker need not know what arguments SQS's attributes have come to.
    let is_of_sqs = current.arguments.as_table().get("x-sqs-modified").is_some();
    let is_compared = |key: &&&str| !is_of_sqs || received.arguments.as_table().get(key).is_some();
    for key in COMPARED.iter().chain(by_type).filter(is_compared) {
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
