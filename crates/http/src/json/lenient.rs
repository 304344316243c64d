//! Values that RabbitMQ, or its tools, write in more than one way.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use warren_core::Name;

/// `true` or `"true"`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Flag(pub bool);

impl TryFrom<Value> for Flag {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value
            .as_bool()
            .or_else(|| value.as_str()?.to_lowercase().parse().ok())
            .map(Self)
            .ok_or("expected true or false")
    }
}

/// A list, or one text with commas.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Words(pub Vec<Name>);

impl TryFrom<Value> for Words {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let texts = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let texts: Vec<_> = texts
            .iter()
            .map(Value::as_str)
            .collect::<Option<_>>()
            .ok_or("expected text, or a list of texts")?;
        let words = texts.into_iter().flat_map(|text| text.split(',')).map(str::trim);
        Ok(Self(words.filter(|word| !word.is_empty()).map(Name::from).collect()))
    }
}

/// Erlang writes one as a list of pairs at times, and so an empty one as `[]`.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Object(pub BTreeMap<String, Value>);

impl TryFrom<Value> for Object {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Null => Ok(Self::default()),
            Value::Object(object) => Ok(Self(object.into_iter().collect())),
            other => Vec::deserialize(other)
                .map(|pairs| Self(pairs.into_iter().collect()))
                .map_err(|_| "expected an object"),
        }
    }
}

/// What AMQP calls a short string.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Short(pub Name);

impl TryFrom<String> for Short {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() {
            ..=255 => Ok(Self(text.into())),
            len => Err(format!("expected at most 255 bytes, not {len}")),
        }
    }
}
