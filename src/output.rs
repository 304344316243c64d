//! Standard output and error, whose readers may leave at any time, as `head` does.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

use anyhow::{Context, Result};
use serde_json::Value;

/// Ends a command, with success, whose only job was to print.
#[derive(Debug, thiserror::Error)]
#[error("nobody reads standard output")]
pub struct ReaderGone;

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        other => other.context("cannot write to standard output"),
    }
}

/// Prints a line. The command goes on, to its own exit status, even if nobody reads it.
pub fn say(line: impl Display) -> Result<()> {
    print(format!("{line}\n")).or_else(|error| error.downcast::<ReaderGone>().map(drop))
}

/// One array, written as it comes, since it may not fit in memory. Returns its length.
pub fn print_array(items: impl Iterator<Item = Result<Value>>) -> Result<u64> {
    let mut shown = 0;
    for item in items {
        print(format!("{}\n{}", if shown == 0 { '[' } else { ',' }, item?))?;
        shown += 1;
    }
    say(if shown == 0 { "[]" } else { "\n]" })?;
    Ok(shown)
}

/// Unlike `eprintln!`, this does not panic if nobody reads standard error any more.
pub fn note(text: &str) {
    let _ = stderr().write_all(format!("warren: {text}\n").as_bytes());
}
