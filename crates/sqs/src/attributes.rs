//! A message's attributes, and the headers that they are kept as.
//!
//! Each is the header of its name. What a header cannot say, such as a type other than `String` and
//! `Binary`, is listed in one more. So is the whole of one whose name means something to the broker.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use warren_wire::{ArrayBuf, Table, TableBuf, Value};

use crate::error::{Result, invalid};
use crate::message::{Checksum, is_allowed_text};

const EXTRAS: &str = "x-sqs-attributes";
const MOST: usize = 10;

/// How the names start of headers that the broker reads or writes.
const BROKERS: [&str; 12] = [
    "x-sqs-",
    "x-group-id",
    "x-deduplication-header",
    "x-opt-",
    "x-delay",
    "x-death",
    "x-first-death-",
    "x-last-death-",
    "x-delivery-count",
    "x-last-error",
    "x-stream-offset",
    "x-visibility-timeout",
];

fn is_brokers(name: &str) -> bool {
    name == "CC" || name == "BCC" || BROKERS.iter().any(|start| name.starts_with(start))
}

/// As JSON has it.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Written {
    data_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
}

struct Attribute {
    kind: String,
    value: Vec<u8>,
}

impl Attribute {
    fn is_binary(&self) -> bool {
        self.kind.starts_with("Binary")
    }

    fn header(&self) -> Value<'_> {
        if self.is_binary() { Value::Bytes(&self.value) } else { Value::String(&self.value) }
    }

    /// `None` for a table, an array, or nothing.
    fn of_header(value: Value) -> Option<Self> {
        let (kind, value) = match value {
            Value::String(_)
                if let Some(text) = value.as_str().filter(|it| is_allowed_text(it)) =>
            {
                ("String", text.into())
            }
            Value::String(bytes) | Value::Bytes(bytes) => ("Binary", bytes.into()),
            Value::Array(_) | Value::Table(_) | Value::Void => return None,
            Value::Bool(flag) => ("String", flag.to_string().into()),
            number => ("Number", number.to_string().into()),
        };
        Some(Self { kind: kind.into(), value }).filter(|it| !it.value.is_empty())
    }
}

#[derive(Default)]
pub(crate) struct Attributes(BTreeMap<String, Attribute>);

fn is_valid_name(name: &str) -> bool {
    let is_amazons = ["aws.", "amazon."]
        .iter()
        .any(|start| name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)));
    name.len() <= 256
        && !is_amazons
        && name.split('.').all(|part| {
            !part.is_empty()
                && part.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        })
}

impl Attributes {
    pub fn read(written: BTreeMap<String, Written>) -> Result<Self> {
        if written.len() > MOST {
            return Err(invalid(format!("a message has at most {MOST} attributes")));
        }
        let read = |(name, Written { data_type: kind, string_value, binary_value }): (
            String,
            Written,
        )| {
            let refuse = |problem: &str| invalid(format!("message attribute {name:?}: {problem}"));
            if !is_valid_name(&name) {
                return Err(refuse(
                    "a name is up to 256 letters, digits, hyphens, underscores and single inner periods, and not AWS's own",
                ));
            }
            let text = string_value.filter(|text| is_allowed_text(text));
            let value = match kind
                .split('.')
                .next()
                .filter(|_| kind.len() <= 256 && is_allowed_text(&kind))
            {
                Some("String") => text.map(String::into_bytes),
                Some("Number") => text
                    .filter(|it| it.trim().parse().is_ok_and(f64::is_finite))
                    .map(String::into_bytes),
                Some("Binary") => binary_value.and_then(|it| STANDARD.decode(it).ok()),
                _ => {
                    return Err(refuse(
                        "its DataType is String, Number or Binary, with any label after a period",
                    ));
                }
            };
            let value = value
                .filter(|it| !it.is_empty())
                .ok_or_else(|| refuse("it needs a value of its type, that is not empty"))?;
            Ok((name, Attribute { kind, value }))
        };
        written.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn written(self) -> BTreeMap<String, Written> {
        let write = |(name, it): (String, Attribute)| {
            let binary_value = it.is_binary().then(|| STANDARD.encode(&it.value));
            let string_value =
                binary_value.is_none().then(|| String::from_utf8_lossy(&it.value).into());
            (name, Written { data_type: it.kind, string_value, binary_value })
        };
        self.0.into_iter().map(write).collect()
    }

    pub fn of_headers(headers: Table) -> Self {
        let mut all = Self::default();
        for (name, value) in headers.iter() {
            let name =
                str::from_utf8(name).ok().filter(|name| !is_brokers(name) && is_valid_name(name));
            all.0.extend(name.and_then(|name| Some((name.into(), Attribute::of_header(value)?))));
        }
        let extras = headers.get(EXTRAS).and_then(|it| it.as_array()).unwrap_or_default();
        extras.iter().for_each(|extra| _ = all.take_extra(extra));
        all
    }

    fn take_extra(&mut self, extra: Value) -> Option<()> {
        let mut parts = extra.as_array()?.iter();
        let (name, kind) = (parts.next()?.as_str()?, parts.next()?.as_str()?);
        let value = parts
            .next()
            .and_then(|it| it.as_bytes())
            .map(Vec::from)
            .or_else(|| Some(self.0.remove(name)?.value))?;
        self.0.insert(name.into(), Attribute { kind: kind.into(), value });
        Some(())
    }

    pub fn add_to(&self, headers: &mut TableBuf) {
        let mut extras = Vec::new();
        for (name, attribute) in &self.0 {
            let parts = [Value::text(name), Value::text(&attribute.kind), attribute.header()];
            if is_brokers(name) || name.len() > 255 {
                extras.push(ArrayBuf::from_iter(parts));
                continue;
            }
            headers.push(name, attribute.header());
            extras.extend(
                (!["String", "Binary"].contains(&&*attribute.kind))
                    .then(|| parts.into_iter().take(2).collect()),
            );
        }
        if !extras.is_empty() {
            headers.push(
                EXTRAS,
                Value::Array(
                    ArrayBuf::from_iter(extras.iter().map(|it| Value::Array(it.as_array())))
                        .as_array(),
                ),
            );
        }
    }

    pub fn insert_text(&mut self, name: &str, text: &str) {
        self.0.insert(name.into(), Attribute { kind: "String".into(), value: text.into() });
    }

    /// Each pattern is a name, the start of some and then `.*`, or `All`.
    pub fn keep(&mut self, patterns: &[String]) {
        let matches = |pattern: &str, name: &str| {
            pattern == name
                || pattern == "All"
                || pattern == ".*"
                || pattern.strip_suffix('*').is_some_and(|start| name.starts_with(start))
        };
        self.0.retain(|name, _| patterns.iter().any(|pattern| matches(pattern, name)));
    }

    /// What they count for in the size of a message.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(name, it)| name.len() + it.kind.len() + it.value.len()).sum()
    }

    /// `None` if there are none.
    pub fn digest(&self) -> Option<Checksum> {
        let mut digest = Md5::new();
        let sized = |digest: &mut Md5, bytes: &[u8]| {
            [&(bytes.len() as u32).to_be_bytes()[..], bytes].iter().for_each(|it| digest.update(it))
        };
        for (name, attribute) in &self.0 {
            sized(&mut digest, name.as_bytes());
            sized(&mut digest, attribute.kind.as_bytes());
            digest.update([if attribute.is_binary() { 2 } else { 1 }]);
            sized(&mut digest, &attribute.value);
        }
        (!self.0.is_empty()).then(|| digest.into())
    }
}
