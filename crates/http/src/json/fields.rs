//! AMQP's field tables as JSON, and back.

use serde::Deserialize;
use serde_json::Value as Json;
use warren_wire::{ArrayBuf, Table, TableBuf, Value};

use super::Object;

/// What fits in one frame, beside the rest of a method or a message's properties.
const LONGEST_TABLE: usize = 124 << 10;

pub(crate) fn text(bytes: &[u8]) -> Json {
    String::from_utf8_lossy(bytes).into()
}

pub(crate) fn table(table: Table) -> Json {
    table.iter().map(|(name, field)| (String::from_utf8_lossy(name), value(field))).collect()
}

pub(crate) fn value(field: Value) -> Json {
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

#[derive(Default, Deserialize)]
#[serde(try_from = "Object")]
pub(crate) struct Fields(pub TableBuf);

impl TryFrom<Object> for Fields {
    type Error = String;

    fn try_from(Object(object): Object) -> Result<Self, String> {
        let table = table_of(&object)?;
        let bytes = table.as_table().as_bytes();
        if bytes.len() > LONGEST_TABLE {
            return Err(format!("a table takes at most {LONGEST_TABLE} bytes"));
        }
        Table::decode(bytes).map_err(|cause| cause.to_string())?;
        Ok(Self(table))
    }
}

fn table_of<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Json)>,
) -> Result<TableBuf, String> {
    let owned = entries.into_iter().map(|(key, value)| match key.len() {
        ..=255 => Ok((key, Owned::of(value)?)),
        len => Err(format!("a key has at most 255 bytes, not {len}")),
    });
    Ok(owned
        .collect::<Result<Vec<_>, _>>()?
        .iter()
        .map(|(key, owned)| (key, owned.as_value()))
        .collect())
}

enum Owned<'a> {
    Plain(Value<'a>),
    Array(ArrayBuf),
    Table(TableBuf),
}

impl<'a> Owned<'a> {
    fn of(json: &'a Json) -> Result<Self, String> {
        Ok(match json {
            Json::Null => Self::Plain(Value::Void),
            Json::Bool(truth) => Self::Plain(Value::Bool(*truth)),
            Json::Number(number) => Self::Plain(
                number.as_i64().map_or(Value::F64(number.as_f64().unwrap_or_default()), Value::I64),
            ),
            Json::String(text) => Self::Plain(Value::text(text)),
            Json::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::of).collect::<Result<_, _>>()?;
                Self::Array(items.iter().map(Self::as_value).collect())
            }
            Json::Object(object) => Self::Table(table_of(object)?),
        })
    }

    fn as_value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Array(array) => Value::Array(array.as_array()),
            Self::Table(table) => Value::Table(table.as_table()),
        }
    }
}
