//! The regular expressions of permissions, policies and filters.

use std::borrow::Cow;
use std::fmt::Display;

use fancy_regex::{Expr, Regex, RegexBuilder};
use warren_wire::{Refusal, ReplyCode};

const LONGEST: usize = 16 << 10;
const MOST_MEMORY: usize = 16 << 20;

/// Only look-around and back-references backtrack. A name that takes more steps does not match.
const MOST_STEPS: usize = 10_000;

/// Those steps bound neither counted repeats, which multiply, nor calls of groups.
const MOST_REPEATS: usize = 1024;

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
        let invalid = |cause: &dyn Display| {
            ReplyCode::PreconditionFailed
                .because(format!("invalid regular expression '{text}': {cause}"))
        };
        let tree = Expr::parse_tree(text).map_err(|cause| invalid(&cause))?;
        if repeats(&tree.expr) > MOST_REPEATS {
            return Err(invalid(&format_args!(
                "it calls a group, or repeats over {MOST_REPEATS} times"
            )));
        }
        let regex = RegexBuilder::new(text)
            .backtrack_limit(MOST_STEPS)
            .delegate_size_limit(MOST_MEMORY)
            .build();
        Ok(Self(Matcher::Regex(regex.map_err(|cause| invalid(&cause))?.into())))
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

fn repeats(expression: &Expr) -> usize {
    let own = match *expression {
        Expr::SubroutineCall(_) | Expr::AstNode(..) => usize::MAX,
        Expr::Repeat { lo, hi, .. } => if hi == usize::MAX { lo } else { hi }.max(1),
        _ => 1,
    };
    own.saturating_mul(expression.children_iter().map(repeats).max().unwrap_or(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_patterns_work_and_those_that_explode_are_refused() {
        for text in
            [r"^(?!amq\.).*", r"^([a-z]{1,64}\.){0,8}\w{1,255}$", r"^(j)obs\1?$", r"(?i)JOBS"]
        {
            assert!(Pattern::new(text).unwrap().matches("jobs"), "{text}");
        }
        for text in [
            r"(a\g<1>?\g<1>?)",
            r"(?<n>a(?&n)?)",
            r"(?:(?=a)(?=a)){50000000}",
            r"(?=a)((a{99}){99}){99}",
        ] {
            assert!(Pattern::new(text).is_err(), "{text}");
        }
    }
}
