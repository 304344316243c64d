//! The arguments of streams, and of their consumers.

use warren_wire::{Refusal, TableBuf, Value};

use super::Arguments;
use crate::policy::queue_keys;
use crate::stream::{Filter, OFFSET, parse_age};
use crate::{Millis, Name, Offset};

/// The policy keys that have a meaning for a stream.
pub(crate) const STREAM_KEYS: [&str; 13] = [
    "initial-cluster-size",
    "stream-max-segment-size-bytes",
    "stream-filter-size-bytes",
    "max-age",
    "max-length",
    "max-length-bytes",
    "max-publish-rate",
    "owner",
    "queue-leader-locator",
    "message-deduplication",
    "deduplication-header",
    "cache-ttl",
    "cache-size",
];

pub(super) fn check_suits_a_stream(arguments: &Arguments) -> Result<(), Refusal> {
    let mut others =
        queue_keys().filter(|key| !STREAM_KEYS.contains(key)).map(|key| format!("x-{key}"));
    others
        .find(|key| arguments.table.get(key).is_some())
        .map_or(Ok(()), |key| Err(arguments.invalid(&key, "a stream does not take it")))
}

pub(super) fn max_age(arguments: &Arguments) -> Result<Option<Millis>, Refusal> {
    arguments.read("x-max-age", "a number and one of Y, M, D, h, m and s", |value| {
        parse_age(value.as_str()?).filter(|age| *age > 0)
    })
}

pub(crate) struct Subscription {
    pub offset: Offset,
    pub filter: Filter,
    pub group: Option<Name>,
    /// Those of the arguments that are for the queue of a new group.
    pub retrying: TableBuf,
}

impl Subscription {
    pub fn parse(arguments: &Arguments) -> Result<Self, Refusal> {
        let offset = arguments.read(
            OFFSET,
            "first, last, next, an offset, a timestamp or an age such as 90m",
            |value| match value {
                Value::Timestamp(seconds) => Some(Offset::Since(seconds.saturating_mul(1000))),
                Value::String(_) => value.as_str()?.parse().ok(),
                _ => value.as_integer()?.try_into().ok().map(Offset::At),
            },
        )?;
        let values = arguments.read(
            "x-stream-filter",
            "a string, or an array of some",
            |value| match value.as_array() {
                Some(values) => values
                    .iter()
                    .map(|it| it.as_str().map(Name::from))
                    .collect::<Option<Vec<_>>>()
                    .filter(|it| !it.is_empty()),
                None => Some(vec![value.as_str()?.into()]),
            },
        )?;
        let group = arguments.read("x-stream-group", "a name with no slash", |value| {
            value.as_str().filter(|name| !name.is_empty() && !name.contains('/')).map(Name::from)
        })?;
        let mut values = values.unwrap_or_default();
        values.sort_unstable();
        let takes_unfiltered = arguments.flag("x-stream-match-unfiltered")? && !values.is_empty();
        let is_retrying =
            |key: &[u8]| key == b"x-delivery-limit" || key.starts_with(b"x-delayed-retry-");
        Ok(Self {
            retrying: arguments.table.iter().filter(|(key, _)| is_retrying(key)).collect(),
            offset: offset.unwrap_or(Offset::Next),
            filter: Filter { values, takes_unfiltered },
            group,
        })
    }
}
