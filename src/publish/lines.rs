//! Splits input into one message for each line.

use std::{io, mem};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// The largest body that Warren and RabbitMQ take by default.
const MAX_LINE_BYTES: usize = 16 << 20;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
const UTF16_BOMS: [&[u8]; 2] = [b"\xFF\xFE", b"\xFE\xFF"];

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("line {0} is longer than the limit of {limit} MiB", limit = MAX_LINE_BYTES >> 20)]
    TooLong(u64),
    #[error("the input is UTF-16: convert it first, as with `iconv -f UTF-16 -t UTF-8`")]
    Utf16,
    #[error("the input's lines end in a bare CR: convert it first, as with `tr '\\r' '\\n'`")]
    BareCarriageReturns,
    #[error("cannot read the input: {0}")]
    Read(io::Error),
}

pub struct Line<'a> {
    /// Counted from 1, blank lines included.
    pub number: u64,
    pub body: &'a [u8],
}

pub struct Lines<R> {
    input: BufReader<R>,
    /// The start of the next line, kept here so that a cancelled read loses nothing.
    partial: Vec<u8>,
    current: Vec<u8>,
    number: u64,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        let input = BufReader::with_capacity(256 * 1024, input);
        Self { input, partial: Vec::new(), current: Vec::new(), number: 0 }
    }

    /// The next line that is not blank, without its ending. It is cancel safe.
    pub async fn next(&mut self) -> Result<Option<Line<'_>>, InputError> {
        while self.read_line().await.map_err(InputError::Read)? {
            if self.number == 1 {
                self.check_first_line()?;
            }
            self.current.pop_if(|last| *last == b'\n');
            self.current.pop_if(|last| *last == b'\r');
            if self.current.len() > MAX_LINE_BYTES {
                return Err(InputError::TooLong(self.number));
            }
            if !self.current.trim_ascii().is_empty() {
                return Ok(Some(Line { number: self.number, body: &self.current }));
            }
        }
        Ok(None)
    }

    /// Reads into `current`, and stops early in a line that is sure to be too long.
    async fn read_line(&mut self) -> io::Result<bool> {
        let room = UTF8_BOM.len() + MAX_LINE_BYTES + b"\r\n".len() - self.partial.len();
        (&mut self.input).take(room as u64).read_until(b'\n', &mut self.partial).await?;
        mem::swap(&mut self.current, &mut self.partial);
        self.partial.clear();
        self.number += 1;
        Ok(!self.current.is_empty())
    }

    fn check_first_line(&mut self) -> Result<(), InputError> {
        let line = &mut self.current;
        if UTF16_BOMS.iter().any(|bom| line.starts_with(bom)) {
            return Err(InputError::Utf16);
        }
        if !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
            return Err(InputError::BareCarriageReturns);
        }
        if line.starts_with(UTF8_BOM) {
            line.drain(..UTF8_BOM.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncWriteExt, duplex, repeat};
    use tokio::time::timeout;

    use super::*;

    async fn split(input: impl AsyncRead + Unpin) -> Result<Vec<Vec<u8>>, InputError> {
        let (mut lines, mut bodies) = (Lines::new(input), Vec::new());
        while let Some(line) = lines.next().await? {
            bodies.push(line.body.to_vec());
        }
        Ok(bodies)
    }

    #[tokio::test]
    async fn every_way_of_saving_two_lines_gives_the_same_messages() {
        for input in [
            "one\ntwo\n",
            "one\ntwo",
            "one\r\ntwo\r\n",
            "\u{feff}one\r\ntwo",
            "\u{feff}\n\none\n \t\r\ntwo\n\n",
        ] {
            assert_eq!(split(input.as_bytes()).await.unwrap(), [b"one", b"two"], "{input:?}");
        }
    }

    #[tokio::test]
    async fn bytes_within_a_line_are_kept_as_they_are() {
        assert_eq!(split(&b" caf\xE9\r\0 \n"[..]).await.unwrap(), [b" caf\xE9\r\0 "]);
    }

    #[tokio::test]
    async fn input_that_would_be_misread_is_refused() {
        assert!(matches!(split(&b"\xFF\xFEa\0\n\0"[..]).await, Err(InputError::Utf16)));
        assert!(matches!(split(&b"\xFE\xFF\0a\0\n"[..]).await, Err(InputError::Utf16)));
        assert!(matches!(split(&b"one\rtwo\r"[..]).await, Err(InputError::BareCarriageReturns)));
    }

    #[tokio::test]
    async fn limit_counts_the_body_alone() {
        let longest = [UTF8_BOM, &vec![b'x'; MAX_LINE_BYTES], b"\r\n"].concat();
        assert_eq!(split(&longest[..]).await.unwrap()[0].len(), MAX_LINE_BYTES);
        let too_long = vec![b'x'; MAX_LINE_BYTES + 1];
        assert!(matches!(split(&too_long[..]).await, Err(InputError::TooLong(1))));
    }

    #[tokio::test]
    async fn endless_line_is_refused_by_its_number() {
        let input = b"one\n\n".chain(repeat(b'x'));
        assert!(matches!(split(input).await, Err(InputError::TooLong(3))));
    }

    #[tokio::test]
    async fn cancelled_read_keeps_the_start_of_a_slow_line() {
        let (mut pipe, input) = duplex(64);
        let mut lines = Lines::new(input);
        pipe.write_all(b"hel").await.unwrap();
        assert!(timeout(Duration::ZERO, lines.next()).await.is_err());

        pipe.write_all(b"lo\n").await.unwrap();
        assert_eq!(lines.next().await.unwrap().unwrap().body, b"hello");
    }
}
