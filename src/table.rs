//! Tables for people, and anyone's text made safe to show in them.

use comfy_table::{Table, presets};
use serde_json::Value;

pub fn with_headings(headings: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().copied());
    table
}

/// On one line, and with nothing in it that a terminal would obey.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        // Line separators, and the marks that turn the direction of writing.
        let is_layout = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || is_layout {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// The first `width` letters, made harmless.
pub fn shortened(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => harmless(&text[..end]) + "…",
        None => harmless(text),
    }
}

/// A field of an answer. One that is absent or empty is a dash, so that columns can be counted.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => harmless(text),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
        Value::Object(fields) => {
            let pair = |(name, value): (&String, _)| format!("{}={}", harmless(name), cell(value));
            Vec::from_iter(fields.iter().map(pair)).join(" ")
        }
        other => other.to_string(),
    };
    if text.is_empty() { "-".into() } else { text }
}

/// The names of those fields that are true.
pub fn flags(object: &Value, names: &[&str]) -> String {
    cell(&names.iter().copied().filter(|name| object[name] == true).collect())
}
