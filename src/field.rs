//! Headers and queue arguments, as they are written on a command line.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use warren_wire::{TableBuf, Value};

/// `NAME=VALUE`.
#[derive(Clone)]
pub struct Field {
    name: String,
    value: String,
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
        ensure!((1..=255).contains(&name.len()), "a name must be 1 to 255 bytes long");
        Ok(Self { name: name.to_owned(), value: value.to_owned() })
    }
}

pub fn table(fields: &[Field]) -> TableBuf {
    fields.iter().map(|field| (&field.name, typed(&field.value))).collect()
}

/// The same, for the HTTP API.
pub fn object(fields: &[Field]) -> serde_json::Map<String, serde_json::Value> {
    let json = |text| match typed(text) {
        Value::Bool(flag) => flag.into(),
        Value::I64(number) => number.into(),
        Value::F64(number) => number.into(),
        _ => unquoted(text).unwrap_or(text).into(),
    };
    fields.iter().map(|field| (field.name.clone(), json(&field.value))).collect()
}

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"')
}

fn typed(text: &str) -> Value<'_> {
    if let Some(quoted) = unquoted(text) {
        return Value::text(quoted);
    }
    let decimal = text.parse().ok().filter(|_| text.contains('.')).map(Value::F64);
    let value = text.parse().map(Value::Bool).or(text.parse().map(Value::I64)).ok().or(decimal);
    // Only if nothing is lost by it: 007 and 1.10 are more likely names than numbers.
    value.filter(|value| value.to_string() == text).unwrap_or(Value::text(text))
}

/// A time such as `90s` or `1h 30m`, rounded up to the milliseconds that a broker counts in.
pub fn parse_time(text: &str) -> Result<Duration> {
    let millis = humantime::parse_duration(text)?.as_nanos().div_ceil(1_000_000);
    ensure!(millis <= i64::MAX as u128, "it is too long");
    Ok(Duration::from_millis(millis as u64))
}

/// For a time that [`parse_time`] gave.
pub fn millis(time: Duration) -> Value<'static> {
    Value::I64(time.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_is_typed_only_if_it_would_be_written_the_same_again() {
        assert_eq!(typed("-1"), Value::I64(-1));
        assert_eq!(typed("1.5"), Value::F64(1.5));
        assert_eq!(typed("true"), Value::Bool(true));
        assert_eq!(typed("\"42\""), Value::text("42"));
        for text in ["", "\"", "007", "+1", "1.10", "1e3", "NaN", "True", "100000000000000000000"] {
            assert_eq!(typed(text), Value::text(text));
        }
    }
}
