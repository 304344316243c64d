//! The wire format, against bytes from an independent client and against itself.

mod frames;
mod methods;
mod properties;
mod tables;

/// Decodes hexadecimal, in which spaces are only for the reader.
fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}
