//! `warren dead list`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::Value;

use super::Choice;
use super::queue::{Queue, State, id_of};
use crate::output::{note, print_array, say};
use crate::progress::counted;
use crate::table::{self, harmless, shortened};

const TABLE_ROWS: u64 = 50;
const ERROR_WIDTH: usize = 60;
const BODY_WIDTH: usize = 40;
/// The end of the year 9999, past which RFC 3339 has no dates.
const LAST_DATE_MS: u64 = 253_402_300_799_999;

pub fn run(queue: &Queue, choice: &Choice, limit: Option<u64>) -> Result<()> {
    let state = choice.state_or_guess(queue)?;
    let is_glance = !choice.json && choice.ids.is_empty();
    let limit = limit.unwrap_or(if is_glance { TABLE_ROWS } else { u64::MAX });
    let (scanned, wanted) = match choice.ids.len() as u64 {
        0 => (limit, limit),
        named => (u64::MAX, named.min(limit)),
    };
    let is_named = |message: &Value| choice.ids.iter().any(|id| id == id_of(message));
    let messages = queue
        .browse(state, scanned)
        .filter(|message| choice.ids.is_empty() || message.as_ref().map_or(true, is_named))
        .take(wanted as usize);

    let shown = if choice.json { print_array(messages) } else { print_table(messages, state) }?;
    let total = queue.counts.of(state);
    if is_glance && shown == limit && total > shown {
        let total = counted(total, &format!("{state} message"));
        note(&format!("the first {shown} of {total}; --limit shows more"));
    }
    if shown < wanted { choice.check_found(shown, state) } else { Ok(()) }
}

/// Returns the number of rows.
fn print_table(messages: impl Iterator<Item = Result<Value>>, state: State) -> Result<u64> {
    let time = if state == State::Delayed { "DUE" } else { "SINCE" };
    let mut table =
        table::with_headings(&["ID", time, "FROM", "REASON", "FAILURES", "ERROR", "BODY"]);
    for message in messages {
        table.add_row(row(&message?));
    }
    match table.row_count() {
        0 => say(format!("no {state} messages"))?,
        _ => say(table.trim_fmt())?,
    }
    Ok(table.row_count() as u64)
}

fn row(message: &Value) -> [String; 7] {
    let text = |name: &str| message[name].as_str().unwrap_or_default();
    let body = match text("payload_encoding") {
        "string" => shortened(text("payload"), BODY_WIDTH),
        _ => format!("({})", counted(message["payload_bytes"].as_u64().unwrap_or(0), "byte")),
    };
    // A stack trace tends to end with its point.
    let error = text("error").trim_end().lines().next_back().unwrap_or_default();
    [
        harmless(id_of(message)),
        message["time"].as_u64().map(date).unwrap_or_default(),
        harmless(text("source_queue")),
        harmless(text("reason")),
        message["failures"].as_u64().unwrap_or(0).to_string(),
        shortened(error, ERROR_WIDTH),
        body,
    ]
}

fn date(unix_ms: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_DATE_MS));
    humantime::format_rfc3339_seconds(time).to_string()
}
