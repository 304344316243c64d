//! `warren queues --watch`.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use console::Term;
use serde_json::Value;

use super::list::{Listing, TABLE_ROWS};
use crate::exit::Status;
use crate::output::{note, print};

const INTERVAL: Duration = Duration::from_secs(2);
/// The time, the headings, the count of what is left out, and the cursor's line.
const LINES_BESIDE_ROWS: u16 = 4;

const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_TO_LINE_END: &str = "\x1b[K";
const CLEAR_TO_SCREEN_END: &str = "\x1b[J";
/// Without wrapping, a narrow window cuts rows short and the top stays on the screen.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub fn run(listing: &Listing, json: bool) -> Result<()> {
    let mut last_trouble = None;
    loop {
        let screen = Term::stdout().size_checked().filter(|_| !json);
        let frame = match screen {
            Some((lines, _)) => {
                table(listing, lines.saturating_sub(LINES_BESIDE_ROWS).max(1).into())
            }
            None if json => array(listing),
            None => table(listing, TABLE_ROWS).map(|table| table + "\n"),
        };
        match frame {
            Ok(frame) if screen.is_some() => redraw(&frame)?,
            Ok(frame) => {
                last_trouble = None;
                print(frame + "\n")?;
            }
            Err(error) if Status::of(&error) == Status::Unreachable => {
                let trouble = format!("{error:#}; trying again");
                if screen.is_some() {
                    redraw(&format!("{}\n{trouble}", now()))?;
                } else if last_trouble.as_ref() != Some(&trouble) {
                    note(last_trouble.insert(trouble));
                }
            }
            Err(error) => return Err(error),
        }
        sleep(listing.list.interval.unwrap_or(INTERVAL));
    }
}

fn table(listing: &Listing, rows: u64) -> Result<String> {
    let (table, left_out) = listing.table(rows)?;
    Ok(Vec::from_iter([now(), table].into_iter().chain(left_out)).join("\n"))
}

/// On one line.
fn array(listing: &Listing) -> Result<String> {
    Ok(listing.queues(u64::MAX)?.1.collect::<Result<Value>>()?.to_string())
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Writes over the last frame, since clearing it first would flicker.
fn redraw(frame: &str) -> Result<()> {
    let lines = String::from_iter(frame.lines().map(|line| format!("{CLEAR_TO_LINE_END}{line}\n")));
    print(format!("{CURSOR_HOME}{WRAP_OFF}{lines}{CLEAR_TO_SCREEN_END}{WRAP_ON}"))
}
