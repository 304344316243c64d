//! `warren dead list`.

use std::io::{self, BufWriter, ErrorKind, Write, stdout};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::Value;

use super::Choice;
use super::queue::{Queue, State, id_of};
use crate::progress::counted;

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

    let printed = if choice.json { print_json(messages) } else { print_table(messages, state) };
    let shown = match printed {
        // The reader has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(is_broken_pipe) => {
            return Ok(());
        }
        other => other?,
    };
    let total = queue.counts.of(state);
    if is_glance && shown == limit && total > shown {
        let total = counted(total, &format!("{state} message"));
        eprintln!("warren: the first {shown} of {total}; --limit shows more");
    }
    if shown < wanted { choice.check_found(shown, state) } else { Ok(()) }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe
}

/// One array, written as it comes, since it may not fit in memory. Returns its length.
fn print_json(messages: impl Iterator<Item = Result<Value>>) -> Result<u64> {
    let (mut out, mut shown) = (BufWriter::new(stdout()), 0);
    for message in messages {
        write!(out, "{}\n{}", if shown == 0 { '[' } else { ',' }, message?)?;
        shown += 1;
    }
    writeln!(out, "{}", if shown == 0 { "[]" } else { "\n]" })?;
    out.flush()?;
    Ok(shown)
}

/// Returns the number of rows.
fn print_table(messages: impl Iterator<Item = Result<Value>>, state: State) -> Result<u64> {
    let time = if state == State::Delayed { "DUE" } else { "SINCE" };
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["ID", time, "FROM", "REASON", "FAILURES", "ERROR", "BODY"]);
    for message in messages {
        table.add_row(row(&message?));
    }
    match table.row_count() {
        0 => writeln!(stdout(), "no {state} messages")?,
        _ => writeln!(stdout(), "{}", table.trim_fmt())?,
    }
    Ok(table.row_count() as u64)
}

fn row(message: &Value) -> [String; 7] {
    let text = |name: &str| message[name].as_str().unwrap_or_default();
    let body = match text("payload_encoding") {
        "string" => cell(text("payload"), BODY_WIDTH),
        _ => format!("({})", counted(message["payload_bytes"].as_u64().unwrap_or(0), "byte")),
    };
    // A stack trace tends to end with its point.
    let error = text("error").trim_end().lines().next_back().unwrap_or_default();
    [
        cell(id_of(message), usize::MAX),
        message["time"].as_u64().map(date).unwrap_or_default(),
        cell(text("source_queue"), usize::MAX),
        cell(text("reason"), usize::MAX),
        message["failures"].as_u64().unwrap_or(0).to_string(),
        cell(error, ERROR_WIDTH),
        body,
    ]
}

fn date(unix_ms: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_DATE_MS));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Anyone's text, on one line, and with nothing in it that a terminal would obey.
fn cell(text: &str, width: usize) -> String {
    let mut cell = String::new();
    for (index, letter) in text.chars().enumerate() {
        // Line separators, and the marks that turn the direction of writing.
        let is_layout = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if index == width {
            return cell + "…";
        } else if letter.is_control() || is_layout {
            cell.extend(letter.escape_default());
        } else {
            cell.push(letter);
        }
    }
    cell
}
