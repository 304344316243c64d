//! A message's properties and headers, as variables for the command.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value as Json, json};
use tokio::process::Command;
use warren_client::Message;
use warren_wire::{Properties, Table, Value};

const HEADER_PREFIX: &str = "WARREN_HEADER_";

/// For all headers together. It is half of the least that Linux allows a new process, so no
/// message can keep the command from starting.
const HEADER_BYTES: usize = 64 << 10;
/// What a variable takes beside its name and value: `=`, a NUL and a pointer.
const OVERHEAD: usize = 10;

pub struct Environment {
    /// 1 on a first delivery.
    pub attempt: i64,
    /// `None` for what the message lacks, which must not be inherited either.
    variables: BTreeMap<String, Option<Vec<u8>>>,
}

impl Environment {
    pub fn of(queue: &str, message: &Message, redelivered: bool) -> Self {
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let headers = properties.headers.unwrap_or_default();
        // On a first delivery the header is history, from another queue or from the publisher.
        let failures = headers.get("x-delivery-count").filter(|_| redelivered);
        let attempt = failures.and_then(|count| count.as_integer()).unwrap_or(0).saturating_add(1);

        let bytes = |value: Option<&[u8]>| value.map(<[u8]>::to_vec);
        let fixed = [
            ("QUEUE", text(Some(queue))),
            ("EXCHANGE", bytes(Some(message.exchange))),
            ("ROUTING_KEY", bytes(Some(message.routing_key))),
            ("REDELIVERED", text(Some(redelivered))),
            ("ATTEMPT", text(Some(attempt))),
            ("CONTENT_TYPE", bytes(properties.content_type)),
            ("CONTENT_ENCODING", bytes(properties.content_encoding)),
            ("DELIVERY_MODE", text(properties.delivery_mode)),
            ("PRIORITY", text(properties.priority)),
            ("CORRELATION_ID", bytes(properties.correlation_id)),
            ("REPLY_TO", bytes(properties.reply_to)),
            ("EXPIRATION", bytes(properties.expiration)),
            ("MESSAGE_ID", bytes(properties.message_id)),
            ("TIMESTAMP", text(properties.timestamp)),
            ("TYPE", bytes(properties.kind)),
            ("USER_ID", bytes(properties.user_id)),
            ("APP_ID", bytes(properties.app_id)),
        ];
        let fixed = fixed.map(|(name, value)| (format!("WARREN_{name}"), value));
        let mut environment = Self { attempt, variables: fixed.into() };
        environment.add_headers(headers);
        environment
    }

    /// What does not fit is left out, as a value cut short would pass for the real one.
    fn add_headers(&mut self, headers: Table) {
        let mut room = HEADER_BYTES;
        for (name, value) in headers.iter() {
            let (name, value) = (variable_name(name), header_value(value));
            if let Some(rest) = room.checked_sub(name.len() + value.len() + OVERHEAD) {
                room = rest;
                self.variables.entry(name).or_insert(Some(value));
            }
        }
    }

    pub fn apply(&self, command: &mut Command) {
        for (name, _) in env::vars_os() {
            if name.as_bytes().starts_with(HEADER_PREFIX.as_bytes()) {
                command.env_remove(name);
            }
        }
        for (name, value) in &self.variables {
            match value {
                Some(value) if !value.contains(&0) => command.env(name, OsStr::from_bytes(value)),
                _ => command.env_remove(name),
            };
        }
    }
}

fn text(value: Option<impl ToString>) -> Option<Vec<u8>> {
    value.map(|value| value.to_string().into_bytes())
}

/// One that a shell can use.
fn variable_name(header: &[u8]) -> String {
    let letter = |byte: &u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte.to_ascii_uppercase()),
        false => '_',
    };
    HEADER_PREFIX.chars().chain(header.iter().map(letter)).collect()
}

fn header_value(value: Value) -> Vec<u8> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => bytes.to_vec(),
        Value::Void => Vec::new(),
        Value::Array(_) | Value::Table(_) => to_json(value).to_string().into_bytes(),
        scalar => scalar.to_string().into_bytes(),
    }
}

fn to_json(value: Value) -> Json {
    match value.widened() {
        Value::I64(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Timestamp(seconds) => json!(seconds),
        Value::Bool(truth) => json!(truth),
        Value::Void => Json::Null,
        Value::Array(array) => array.iter().map(to_json).collect(),
        Value::Table(table) => table
            .iter()
            .map(|(key, value)| (String::from_utf8_lossy(key), to_json(value)))
            .collect(),
        text => json!(text.to_string()),
    }
}
