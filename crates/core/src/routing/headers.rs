//! Headers bindings, indexed so that a message meets only those that it might match.

use std::sync::Arc;

use warren_wire::{Refusal, ReplyCode, Table, TableBuf, Value};

use super::Target;
use crate::ids::NameMap;

/// A header's name and value, or its name and void for "is present", as a table of one entry.
type Condition = TableBuf;

#[derive(PartialEq)]
struct Rule {
    /// Empty if one condition is enough.
    all_of: Vec<Condition>,
    target: Target,
}

#[derive(Default)]
pub(super) struct HeaderIndex {
    /// An `any` rule stands under each of its conditions, and an `all` rule under one.
    /// A rule that asks for all of nothing stands under the empty table.
    rules: NameMap<Condition, Vec<Arc<Rule>>>,
}

fn condition(name: &[u8], value: Value) -> Condition {
    TableBuf::default().with(name, value.widened())
}

pub(super) fn check(arguments: Table) -> Result<(), Refusal> {
    let problem = match arguments.get("x-match") {
        None | Some(Value::String(b"all" | b"any" | b"all-with-x" | b"any-with-x")) => {
            return Ok(());
        }
        Some(value @ Value::String(_)) => {
            format!(
                "Invalid x-match field value <<\"{value}\">>; expected all, any, all-with-x, or any-with-x"
            )
        }
        Some(value) => format!(
            "Invalid x-match field type {} (value {value}); expected longstr",
            value.type_name()
        ),
    };
    Err(ReplyCode::PreconditionFailed.because(problem))
}

/// The rule of a binding, and the conditions under which it may stand.
fn parse(arguments: Table, target: Target) -> (Rule, Vec<Condition>) {
    let mode = arguments.get("x-match").and_then(|value| value.as_str()).unwrap_or("all");
    let counts =
        |name: &[u8]| name != b"x-match" && (mode.ends_with("-with-x") || !name.starts_with(b"x-"));
    let mut conditions: Vec<_> = arguments
        .iter()
        .filter(|(name, _)| counts(name))
        .map(|(name, value)| condition(name, value))
        .collect();
    if mode.starts_with("any") {
        return (Rule { all_of: Vec::new(), target }, conditions);
    }
    if conditions.is_empty() {
        conditions.push(Condition::default());
    }
    (Rule { all_of: conditions.clone(), target }, conditions)
}

impl HeaderIndex {
    pub fn insert(&mut self, arguments: Table, target: Target) {
        let (rule, mut places) = parse(arguments, target);
        if !rule.all_of.is_empty() {
            places.sort_by_key(|place| self.rules.get(place).map_or(0, Vec::len));
            places.truncate(1);
        }
        let rule = Arc::new(rule);
        for place in places {
            self.rules.entry(place).or_default().push(rule.clone());
        }
    }

    pub fn remove(&mut self, arguments: Table, target: Target) {
        let (rule, places) = parse(arguments, target);
        for place in places {
            let Some(rules) = self.rules.get_mut(&place) else { continue };
            let Some(at) = rules.iter().position(|other| **other == rule) else { continue };
            rules.swap_remove(at);
            if rules.is_empty() {
                self.rules.remove(&place);
            }
            if !rule.all_of.is_empty() {
                return;
            }
        }
    }

    pub fn find<'a>(&'a self, headers: Table, found: impl FnMut(&'a Target)) {
        let mut met: Vec<_> = headers
            .iter()
            .flat_map(|(name, value)| [condition(name, value), condition(name, Value::Void)])
            .chain([Condition::default()])
            .collect();
        met.sort_unstable();
        met.dedup();
        met.iter()
            .filter_map(|condition| self.rules.get(condition))
            .flatten()
            .filter(|rule| rule.all_of.iter().all(|condition| met.binary_search(condition).is_ok()))
            .map(|rule| &rule.target)
            .for_each(found);
    }
}
