//! Where a stream is read from, and which of its messages are wanted.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use warren_wire::{Properties, Value};

use crate::{Message, Millis, Name, Seq};

pub(crate) const OFFSET: &str = "x-stream-offset";

/// A group's queue is named so, then for its stream, a slash and the group.
pub(crate) const GROUP_QUEUE: &str = "amq.stream-";

/// Where a client or an operator asks to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Offset {
    First,
    Last,
    Next,
    At(Seq),
    /// By the wall clock.
    Since(Millis),
    Ago(Millis),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not first, last, next, an offset, an age such as 90m, or a time such as 2030-01-31T09:00:00Z"
)]
pub struct BadOffset(String);

impl FromStr for Offset {
    type Err = BadOffset;

    fn from_str(text: &str) -> Result<Self, BadOffset> {
        let time =
            || humantime::parse_rfc3339(text).ok()?.duration_since(std::time::UNIX_EPOCH).ok();
        match text {
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            "next" => Ok(Self::Next),
            _ if let Ok(offset) = text.parse() => Ok(Self::At(offset)),
            _ if let Some(age) = parse_age(text) => Ok(Self::Ago(age)),
            _ if let Some(time) = time() => Ok(Self::Since(time.as_millis() as Millis)),
            _ => Err(BadOffset(text.into())),
        }
    }
}

/// As RabbitMQ writes one: a number, and one of `Y`, `M`, `D`, `h`, `m` and `s`.
pub(crate) fn parse_age(text: &str) -> Option<Millis> {
    const DAY: Millis = 86_400;
    let units = [('Y', 365 * DAY), ('M', 31 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    units.into_iter().find_map(|(unit, seconds)| {
        text.strip_suffix(unit)?.parse::<Millis>().ok()?.checked_mul(seconds * 1000)
    })
}

/// How far a reader or a group has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub(crate) next: Seq,
    pub(crate) seek: Option<Seek>,
}

/// A search by halves for the first message that came at `time` or later. It is at most `below`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seek {
    pub time: Millis,
    pub below: Seq,
}

impl Place {
    pub(crate) fn at(next: Seq) -> Self {
        Self { next, seek: None }
    }
}

/// With no values it takes every message.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Sorted.
    pub values: Vec<Name>,
    pub takes_unfiltered: bool,
}

impl Filter {
    pub fn takes(&self, message: &Message) -> bool {
        match message.headers().get("x-stream-filter-value").and_then(|it| it.as_bytes()) {
            Some(value) => self.values.binary_search_by(|it| it.as_bytes().cmp(value)).is_ok(),
            None => self.takes_unfiltered,
        }
    }
}

/// The message's properties, with the header that tells a reader its place in the stream.
pub fn with_offset(message: &Message, offset: Seq) -> Vec<u8> {
    let properties = message.decode_properties();
    let headers = properties
        .headers
        .unwrap_or_default()
        .without(&[OFFSET])
        .with(OFFSET, Value::I64(offset as i64));
    Properties { headers: Some(headers.as_table()), ..properties }.encode()
}
