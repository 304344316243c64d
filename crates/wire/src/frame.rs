//! Frames, and the three of them that carry a message.

use crate::codec::{Reader, Writer};
use crate::{Malformed, Method};

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// The bytes of a frame that are not payload: type, channel and size before, an end mark after.
pub const FRAME_OVERHEAD: usize = HEAD_LEN + 1;

/// The only class whose methods carry content.
pub const BASIC_CLASS: u16 = 60;

const HEAD_LEN: usize = 7;
const END_MARK: u8 = 0xCE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// A fault after which the start of the next frame cannot be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    #[error("frame of {size} bytes is larger than the negotiated frame_max of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("invalid frame end marker {0:#04x}")]
    BadEnd(u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Reads the frame at the start of `input`, or `None` if it has not all arrived.
    ///
    /// As in RabbitMQ the payload alone may be `frame_max` long, which forgives clients that
    /// forget to count the overhead.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: usize) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, c0, c1, size @ ..], rest)) = input.split_first_chunk::<HEAD_LEN>() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size = u32::from_be_bytes(size) as usize;
        if size > frame_max {
            return Err(FrameError::TooLarge { size, limit: frame_max });
        }
        match rest.get(size) {
            None => Ok(None),
            Some(&END_MARK) => Ok(Some(Self {
                kind,
                channel: u16::from_be_bytes([c0, c1]),
                payload: &rest[..size],
            })),
            Some(&other) => Err(FrameError::BadEnd(other)),
        }
    }

    /// How many bytes of input the frame took.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }
}

/// The payload of a header frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Still encoded: see [`crate::Properties::decode`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(payload);
        let class = reader.read()?;
        let _weight: u16 = reader.read()?;
        Ok(Self { class, body_size: reader.read()?, properties: reader.rest() })
    }
}

#[inline(always)]
pub fn put_method(out: &mut Vec<u8>, channel: u16, method: &Method) {
    let start = begin_frame(out, FrameKind::Method, channel);
    method.encode(out);
    end_frame(out, start);
}

/// Appends the header and body frames that follow a publish, deliver, return or get-ok.
#[inline]
pub fn put_content(
    out: &mut Vec<u8>,
    channel: u16,
    properties: &[u8],
    body: &[u8],
    frame_max: usize,
) {
    let start = begin_frame(out, FrameKind::Header, channel);
    Writer::new(out).write(BASIC_CLASS).write(0u16).write(body.len() as u64);
    out.extend_from_slice(properties);
    end_frame(out, start);
    for part in body.chunks(frame_max - FRAME_OVERHEAD) {
        let start = begin_frame(out, FrameKind::Body, channel);
        out.extend_from_slice(part);
        end_frame(out, start);
    }
}

pub fn put_heartbeat(out: &mut Vec<u8>) {
    let start = begin_frame(out, FrameKind::Heartbeat, 0);
    end_frame(out, start);
}

/// Returns where the payload starts.
#[inline(always)]
fn begin_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16) -> usize {
    let [c0, c1] = channel.to_be_bytes();
    out.extend_from_slice(&[kind as u8, c0, c1, 0, 0, 0, 0]);
    out.len()
}

#[inline(always)]
fn end_frame(out: &mut Vec<u8>, start: usize) {
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(END_MARK);
}
