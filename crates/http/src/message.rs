//! A message as JSON, in RabbitMQ's shape.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value as Json, json};
use warren_core::{Listed, Obituary};
use warren_wire::{Properties, Table, Value};

pub(crate) fn describe(listed: &Listed) -> Json {
    let message = listed.run.first();
    let obituary = Obituary::of(&message);
    let obituary = obituary.as_ref();
    let (payload, encoding) = match str::from_utf8(message.body) {
        Ok(text) => (text.into(), "string"),
        Err(_) => (STANDARD.encode(message.body), "base64"),
    };
    let failures = match listed.failures {
        0 => obituary.and_then(|it| it.failures).unwrap_or(0),
        own => own.into(),
    };
    json!({
        "id": listed.id.to_string(),
        "payload": payload,
        "payload_encoding": encoding,
        "payload_bytes": message.body.len(),
        "properties": properties(&message.decode_properties()),
        "exchange": text(message.exchange),
        "routing_key": text(message.routing_key),
        "time": listed.time,
        "failures": failures,
        "error": listed.error.as_deref().or(obituary.and_then(|it| it.error)).map(text),
        "reason": obituary.map(|it| it.reason),
        "source_queue": obituary.map(|it| it.queue),
    })
}

fn text(bytes: &[u8]) -> Json {
    String::from_utf8_lossy(bytes).into()
}

fn properties(properties: &Properties) -> Map<String, Json> {
    let fields = [
        ("content_type", properties.content_type.map(text)),
        ("content_encoding", properties.content_encoding.map(text)),
        ("headers", properties.headers.map(table)),
        ("delivery_mode", properties.delivery_mode.map(Json::from)),
        ("priority", properties.priority.map(Json::from)),
        ("correlation_id", properties.correlation_id.map(text)),
        ("reply_to", properties.reply_to.map(text)),
        ("expiration", properties.expiration.map(text)),
        ("message_id", properties.message_id.map(text)),
        ("timestamp", properties.timestamp.map(Json::from)),
        ("type", properties.kind.map(text)),
        ("user_id", properties.user_id.map(text)),
        ("app_id", properties.app_id.map(text)),
        ("cluster_id", properties.cluster_id.map(text)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

pub(crate) fn table(table: Table) -> Json {
    table.iter().map(|(name, field)| (String::from_utf8_lossy(name), value(field))).collect()
}

fn value(field: Value) -> Json {
    match field {
        Value::Bool(truth) => truth.into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).into(),
        Value::String(bytes) | Value::Bytes(bytes) => text(bytes),
        Value::Array(array) => array.iter().map(value).collect(),
        Value::Table(nested) => table(nested),
        other => other.as_integer().map_or_else(|| other.as_number().into(), Json::from),
    }
}
