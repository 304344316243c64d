//! Reads the arguments of queues, exchanges and consumers.

mod equivalence;
mod retry;
mod settings;
mod stream;

use std::fmt;
use std::ops::RangeInclusive;

use warren_wire::{Refusal, ReplyCode, Table, Value};

pub(crate) use self::equivalence::{check_same_exchange, check_same_queue};
pub(crate) use self::retry::{Failure, Retry, Wait};
pub(crate) use self::settings::{
    DELAY_QUEUE, DeadLetterRoute, Deduplication, KEY_QUEUE, MADE_BY_SQS, Overflow, Settings,
    Timeouts, Window,
};
pub(crate) use self::stream::{STREAM_KEYS, Subscription};
use crate::Name;

/// A queue, an exchange or a policy, as error texts name it.
#[derive(Clone, Copy)]
pub(crate) struct Resource<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "exchange", name, vhost }
    }

    pub fn policy(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "policy", name, vhost }
    }

    pub fn named_if_not(self, name: &'a str) -> Self {
        if self.name.is_empty() { Self { name, ..self } } else { self }
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn not_found(self) -> Refusal {
        ReplyCode::NotFound.because(format!("no {self}"))
    }

    pub fn check_not_reserved(self) -> Result<(), Refusal> {
        if !self.name.starts_with("amq.") {
            return Ok(());
        }
        let Self { kind, name, .. } = self;
        Err(ReplyCode::AccessRefused
            .because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")))
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

/// Reads arguments, and refuses a bad one by naming it and what it takes.
pub(crate) struct Arguments<'a> {
    pub table: Table<'a>,
    pub of: Resource<'a>,
}

impl<'a> Arguments<'a> {
    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> Refusal {
        ReplyCode::PreconditionFailed
            .because(format!("invalid arg '{key}' for {}: {problem}", self.of))
    }

    fn read<T>(
        &self,
        key: &str,
        expected: impl fmt::Display,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        let problem = || format!("expected {expected}, got {} '{value}'", value.type_name());
        convert(value).map(Some).ok_or_else(|| self.invalid(key, problem()))
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>, Refusal> {
        self.read(key, "an integer", |value| value.as_integer())
    }

    fn at_least(&self, key: &str, least: u64) -> Result<Option<u64>, Refusal> {
        self.read(key, format_args!("an integer of {least} or more"), |value| {
            u64::try_from(value.as_integer()?).ok().filter(|&number| number >= least)
        })
    }

    /// Whole or not.
    fn number(&self, key: &str, least: f64) -> Result<Option<f64>, Refusal> {
        self.read(key, format_args!("a number of {least} or more"), |value| {
            value.as_number().filter(|number| number.is_finite() && *number >= least)
        })
    }

    /// Refuses `key` if it comes without `needed`.
    fn check_needs(&self, key: &str, needed: &str) -> Result<(), Refusal> {
        match (self.table.get(key), self.table.get(needed)) {
            (Some(_), None) => Err(self.invalid(key, format_args!("it needs '{needed}' too"))),
            _ => Ok(()),
        }
    }

    fn within(&self, key: &str, range: RangeInclusive<u8>) -> Result<Option<u8>, Refusal> {
        self.read(
            key,
            format_args!("an integer from {} to {}", range.start(), range.end()),
            |value| u8::try_from(value.as_integer()?).ok().filter(|number| range.contains(number)),
        )
    }

    pub fn flag(&self, key: &str) -> Result<bool, Refusal> {
        let flag = |value| if let Value::Bool(flag) = value { Some(flag) } else { None };
        Ok(self.read(key, "a boolean", flag)?.unwrap_or(false))
    }

    pub fn name(&self, key: &str) -> Result<Option<Name>, Refusal> {
        self.read(key, "a string of at most 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= 255).map(Name::from)
        })
    }

    pub fn one_of(
        &self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, Refusal> {
        self.read(key, format_args!("one of {choices:?}"), |value| {
            choices.iter().copied().find(|choice| value.as_str() == Some(choice))
        })
    }
}
