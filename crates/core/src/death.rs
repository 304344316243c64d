//! Turns a message into a dead letter, with its history in `x-death`.

use warren_wire::{ArrayBuf, Properties, Table, TableBuf, Value};

use crate::arguments::DeadLetterRoute;
use crate::ledger::Reason;
use crate::message::Notes;
use crate::{Message, Millis, Name, Run};

const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

pub(crate) struct Death<'a> {
    pub queue: &'a Name,
    pub reason: Reason,
    pub failures: u32,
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
        if self.failures > 0 {
            with_delivery_count(headers.as_table(), self.failures)
        } else {
            headers
        }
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

/// The headers of a message whose delivery has failed this many times.
pub fn with_delivery_count(headers: Table, failures: u32) -> TableBuf {
    headers.without(&["x-delivery-count"]).with("x-delivery-count", Value::I64(failures.into()))
}
