//! Turns a message into a dead letter, with its history in `x-death`, and back.

use warren_wire::{ArrayBuf, Properties, Table, TableBuf, Value};

use crate::arguments::DeadLetterRoute;
use crate::ledger::Reason;
use crate::message::Notes;
use crate::{Message, Millis, Name, Run};

const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];
const FAILURES: [&str; 2] = ["x-delivery-count", "x-last-error"];

#[derive(Default)]
pub(crate) struct Failures {
    pub count: u32,
    pub last_error: Option<bytes::Bytes>,
}

pub(crate) struct Death<'a> {
    pub queue: &'a Name,
    pub reason: Reason,
    pub failures: &'a Failures,
    pub time: Millis,
}

impl Death<'_> {
    /// The dead letter, addressed to `route` or, without one, as the message was.
    pub fn letter(&self, message: &Message, route: Option<&DeadLetterRoute>) -> Run {
        let properties = message.decode_properties();
        let mut notes = message.decode_notes();
        let headers = self.headers(message, &properties, &notes);
        let properties =
            Properties { headers: Some(headers.as_table()), expiration: None, ..properties };

        // A loop that passes through a consumer's hands is a retry, not a cycle.
        match self.reason {
            Reason::Rejected => notes.died_in.clear(),
            _ => notes.died_in.push(self.queue.clone()),
        }
        let routing_key = route.and_then(|route| route.routing_key.as_deref());
        if routing_key.is_some() {
            notes = Notes { died_in: notes.died_in, ..Notes::default() };
        }
        Run::of_one(&Message {
            exchange: route.map_or(message.exchange, |route| route.exchange.as_bytes()),
            routing_key: routing_key.map_or(message.routing_key, str::as_bytes),
            properties: &properties.encode(),
            notes: &notes.encode(),
            body: message.body,
        })
    }

    fn headers(&self, message: &Message, properties: &Properties, notes: &Notes) -> TableBuf {
        let old = properties.headers.unwrap_or_default();
        // A publisher may have put anything here. What is not a record of a death is left out.
        let history = old.get("x-death").and_then(|value| value.as_array()).unwrap_or_default();
        let (same, others): (Vec<_>, Vec<_>) = history
            .iter()
            .filter_map(|value| value.as_table())
            .partition(|record| self.is_like(*record));
        let latest = match same.first() {
            Some(record) => {
                let count = record.get("count").and_then(|count| count.as_integer()).unwrap_or(1);
                record.without(&["count"]).with("count", Value::I64(count.saturating_add(1)))
            }
            None => self.first_record(message, properties, notes),
        };
        let history: ArrayBuf =
            [latest.as_table()].into_iter().chain(others).map(Value::Table).collect();

        let mut headers = old.without(&["x-death", LAST[0], LAST[1], LAST[2]]);
        headers.push("x-death", Value::Array(history.as_array()));
        let summary = [
            Value::text(self.queue),
            Value::text(self.reason.name()),
            Value::String(message.exchange),
        ];
        for ((first, last), value) in FIRST.into_iter().zip(LAST).zip(summary) {
            if old.get(first).is_none() {
                headers.push(first, value);
            }
            headers.push(last, value);
        }
        with_failures(headers.as_table(), self.failures.count, self.failures.last_error.as_deref())
    }

    fn is_like(&self, record: Table) -> bool {
        record.get("queue") == Some(Value::text(self.queue))
            && record.get("reason") == Some(Value::text(self.reason.name()))
    }

    fn first_record(&self, message: &Message, properties: &Properties, notes: &Notes) -> TableBuf {
        let keys: ArrayBuf = [&message.routing_key]
            .into_iter()
            .chain(&notes.cc)
            .map(|key| Value::String(key))
            .collect();
        let fields = [
            ("count", Value::I64(1)),
            ("reason", Value::text(self.reason.name())),
            ("queue", Value::text(self.queue)),
            ("time", Value::Timestamp(self.time / 1000)),
            ("exchange", Value::String(message.exchange)),
            ("routing-keys", Value::Array(keys.as_array())),
        ];
        let expiration =
            properties.expiration.map(|text| ("original-expiration", Value::String(text)));
        fields.into_iter().chain(expiration).collect()
    }
}

/// The headers of a message whose delivery has failed this many times, the last for this reason.
pub fn with_failures(headers: Table, failures: u32, error: Option<&[u8]>) -> TableBuf {
    let count = (failures > 0).then(|| (FAILURES[0], Value::I64(failures.into())));
    let added =
        Vec::from_iter(count.into_iter().chain(error.map(|it| (FAILURES[1], Value::String(it)))));
    let mut headers = headers.without(&Vec::from_iter(added.iter().map(|(name, _)| *name)));
    added.into_iter().for_each(|(name, value)| headers.push(name, value));
    headers
}

/// What a dead letter's headers say of its latest death.
pub struct Obituary<'a> {
    pub queue: &'a str,
    pub reason: &'a str,
    pub failures: Option<i64>,
    pub error: Option<&'a [u8]>,
    record: Table<'a>,
}

impl<'a> Obituary<'a> {
    pub fn of(message: &Message<'a>) -> Option<Self> {
        let headers = message.headers();
        let record = headers.get("x-death")?.as_array()?.iter().next()?.as_table()?;
        Some(Self {
            queue: record.get("queue")?.as_str()?,
            reason: record.get("reason")?.as_str()?,
            failures: headers.get(FAILURES[0]).and_then(|count| count.as_integer()),
            error: headers.get(FAILURES[1]).and_then(|error| error.as_bytes()),
            record,
        })
    }

    /// The message with its history, addressed as it was, and as if it had never failed.
    pub(crate) fn revive(&self, message: &Message) -> Run {
        let short = |value: Value<'a>| value.as_bytes().filter(|text| text.len() <= 255);
        let keys = self.record.get("routing-keys").and_then(|keys| keys.as_array());
        let (properties, headers) =
            (message.decode_properties(), message.headers().without(&FAILURES));
        Run::of_one(&Message {
            exchange: self.record.get("exchange").and_then(short).unwrap_or(message.exchange),
            routing_key: keys
                .and_then(|keys| short(keys.iter().next()?))
                .unwrap_or(message.routing_key),
            properties: &Properties { headers: Some(headers.as_table()), ..properties }.encode(),
            notes: &Notes { died_in: Vec::new(), ..message.decode_notes() }.encode(),
            body: message.body,
        })
    }
}
