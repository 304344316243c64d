//! The regular expressions of permissions, policies and filters.

use std::borrow::Cow;

use fancy_regex::{Regex, RegexBuilder};
use warren_wire::{Refusal, ReplyCode};

const LONGEST: usize = 16 << 10;
const MOST_MEMORY: usize = 2 << 20;

/// Only look-around and back-references backtrack. A name that takes more steps does not match.
const MOST_STEPS: usize = 10_000;

/// It is not anchored, and may look around as in RabbitMQ. The default matches nothing.
#[derive(Default)]
pub struct Pattern(Matcher);

#[derive(Default)]
enum Matcher {
    #[default]
    Nothing,
    All,
    Regex(Box<Regex>),
}

impl Pattern {
    pub(crate) const ALL: Self = Self(Matcher::All);

    pub fn new(text: &str) -> Result<Self, Refusal> {
        if matches!(text, "" | ".*" | "^.*" | "^.*$") {
            return Ok(Self::ALL);
        }
        if text.len() > LONGEST {
            return Err(ReplyCode::PreconditionFailed
                .because(format!("a pattern has at most {LONGEST} bytes")));
        }
        let regex = RegexBuilder::new(text)
            .backtrack_limit(MOST_STEPS)
            .delegate_size_limit(MOST_MEMORY)
            .build();
        regex.map(|regex| Self(Matcher::Regex(regex.into()))).map_err(|error| {
            ReplyCode::PreconditionFailed
                .because(format!("invalid regular expression '{text}': {error}"))
        })
    }

    pub(crate) fn of_permission(text: &str) -> Result<Self, Refusal> {
        if text.is_empty() { Ok(Self::default()) } else { Self::new(text) }
    }

    pub fn escape(text: &str) -> Cow<'_, str> {
        fancy_regex::escape(text)
    }

    pub(crate) fn is_all(&self) -> bool {
        matches!(self.0, Matcher::All)
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.0 {
            Matcher::Nothing => false,
            Matcher::All => true,
            Matcher::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }
}
