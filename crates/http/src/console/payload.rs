//! A message's body, laid out for reading.

use std::fmt::Write;

use serde::de::IgnoredAny;

/// The page links to the whole of a longer one.
pub(super) const LONGEST_SHOWN: usize = 64 << 10;

/// The ways in which it can be shown, the best first.
pub(super) fn ways(body: &[u8]) -> &'static [&'static str] {
    match str::from_utf8(body) {
        Ok(text)
            if text.trim_start().starts_with(['{', '['])
                && serde_json::from_str::<IgnoredAny>(text).is_ok() =>
        {
            &["JSON", "Text", "Hex"]
        }
        Ok(text) if !text.contains(|it: char| it.is_control() && !it.is_whitespace()) => {
            &["Text", "Hex"]
        }
        _ => &["Hex", "Text"],
    }
}

pub(super) fn show(body: &[u8], way: &str) -> String {
    let body = &body[..body.len().min(LONGEST_SHOWN)];
    match way {
        "JSON" => indent(&String::from_utf8_lossy(body)),
        "Hex" => hex(body),
        _ => String::from_utf8_lossy(body).into(),
    }
}

/// Only the spaces change. Parsing it would reorder keys and round large numbers.
fn indent(json: &str) -> String {
    const DEEPEST: usize = 16;
    let (mut out, mut depth, mut is_quoted, mut is_escaped) = (String::new(), 0usize, false, false);
    for character in json.chars() {
        if is_quoted {
            (is_quoted, is_escaped) =
                (is_escaped || character != '"', !is_escaped && character == '\\');
        } else if character.is_whitespace() {
            continue;
        } else {
            let (was_opened, closes) = (out.ends_with(['{', '[']), matches!(character, '}' | ']'));
            depth = (depth + usize::from(was_opened)).saturating_sub(closes.into());
            if was_opened != closes || out.ends_with(',') {
                out.extend(["\n", &"  ".repeat(depth.min(DEEPEST))]);
            } else if out.ends_with(':') {
                out.push(' ');
            }
            is_quoted = character == '"';
        }
        out.push(character);
    }
    out
}

fn hex(body: &[u8]) -> String {
    body.chunks(16).enumerate().fold(String::new(), |mut out, (line, bytes)| {
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x} ")));
        let letters =
            String::from_iter(bytes.iter().map(|&byte| {
                if byte.is_ascii_graphic() || byte == b' ' { byte.into() } else { '.' }
            }));
        writeln!(out, "{:06x}  {digits:48} {letters}", line * 16)
            .expect("a string takes any length");
        out
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_order_its_digits_and_its_strings() {
        let body = br#"{"z": 12345678901234567890123,"a":[ {}, "x\\","y\",{ :"]}"#;
        let laid_out = "{\n  \"z\": 12345678901234567890123,\n  \"a\": [\n    {},\n    \"x\\\\\",\n    \"y\\\",{ :\"\n  ]\n}";
        assert_eq!(show(body, ways(body)[0]), laid_out);
    }

    #[test]
    fn what_is_not_text_is_shown_as_hex() {
        assert_eq!(
            [&b"{not json"[..], b"\x08\x01", b"\xff"].map(|body| ways(body)[0]),
            ["Text", "Hex", "Hex"]
        );
        assert_eq!(show(b"a\xff", "Hex"), format!("000000  {:48} a.\n", "61 ff"));
    }
}
