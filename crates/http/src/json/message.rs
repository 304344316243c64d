//! A message as JSON, in RabbitMQ's shape.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use warren_core::{Listed, Message, Obituary};
use warren_wire::Properties;

use super::{Fields, Short, merged, table, text};

/// How a body is shown.
#[derive(Clone, Copy, Default)]
pub(crate) struct Format {
    pub is_base64: bool,
    pub most_bytes: Option<usize>,
}

pub(crate) fn describe(message: &Message, format: Format) -> Json {
    let cut = format.most_bytes.unwrap_or(usize::MAX).min(message.body.len());
    let (payload, encoding) = match str::from_utf8(message.body) {
        Ok(text) if !format.is_base64 => (text[..text.floor_char_boundary(cut)].into(), "string"),
        _ => (STANDARD.encode(&message.body[..cut]), "base64"),
    };
    json!({
        "payload": payload,
        "payload_encoding": encoding,
        "payload_bytes": message.body.len(),
        "properties": properties(&message.decode_properties()),
        "exchange": text(message.exchange),
        "routing_key": text(message.routing_key),
    })
}

pub(crate) fn describe_listed(listed: &Listed) -> Json {
    let message = listed.run.first();
    let obituary = Obituary::of(&message);
    let obituary = obituary.as_ref();
    let history = json!({
        "id": listed.id.to_string(),
        "time": listed.time,
        "failures": listed.all_failures(),
        "error": listed.last_error().map(text),
        "reason": obituary.map(|it| it.reason),
        "source_queue": obituary.map(|it| it.queue),
    });
    merged(describe(&message, Format::default()), history)
}

pub(crate) fn properties(properties: &Properties) -> Map<String, Json> {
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

/// A misspelt one must not go missing in silence.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GivenProperties {
    content_type: Option<Short>,
    content_encoding: Option<Short>,
    headers: Option<Fields>,
    delivery_mode: Option<u8>,
    priority: Option<u8>,
    correlation_id: Option<Short>,
    reply_to: Option<Short>,
    expiration: Option<Short>,
    message_id: Option<Short>,
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<Short>,
    user_id: Option<Short>,
    app_id: Option<Short>,
    cluster_id: Option<Short>,
}

impl GivenProperties {
    pub fn borrow(&self) -> Properties<'_> {
        fn bytes(text: &Option<Short>) -> Option<&[u8]> {
            text.as_ref().map(|Short(text)| text.as_bytes())
        }
        Properties {
            content_type: bytes(&self.content_type),
            content_encoding: bytes(&self.content_encoding),
            headers: self.headers.as_ref().map(|Fields(headers)| headers.as_table()),
            delivery_mode: self.delivery_mode,
            priority: self.priority,
            correlation_id: bytes(&self.correlation_id),
            reply_to: bytes(&self.reply_to),
            expiration: bytes(&self.expiration),
            message_id: bytes(&self.message_id),
            timestamp: self.timestamp,
            kind: bytes(&self.kind),
            user_id: bytes(&self.user_id),
            app_id: bytes(&self.app_id),
            cluster_id: bytes(&self.cluster_id),
        }
    }
}
