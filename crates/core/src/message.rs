//! How a message is laid out, the same way in commands, in the log and in deliveries.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use warren_wire::{Properties, Refusal, ReplyCode, Table, Value};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Millis, Name};

/// The lengths of the five parts: two of one byte, then three of four.
const LENGTHS: usize = 14;

/// A hundred years. Anything longer is a slip, such as a time in the wrong unit.
pub(crate) const LONGEST_DELAY: Millis = 36_525 * 24 * 60 * 60 * 1000;

/// The year 2200.
const LATEST_TIME: Millis = 7_258_118_400_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// As AMQP encodes them, and checked on the way in.
    pub properties: &'a [u8],
    /// What the broker knows of the message and consumers never see. Usually empty.
    pub notes: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Appends all but the body, which the caller then appends as its `body_len` bytes arrive.
    #[inline]
    pub fn put_head(&self, body_len: u32, out: &mut BytesMut) {
        let mut lengths = [0; LENGTHS];
        let mut rest = &mut lengths[..];
        rest.put_u8(self.exchange.len().try_into().expect("an exchange is a short string"));
        rest.put_u8(self.routing_key.len().try_into().expect("a routing key is a short string"));
        rest.put_u32_le(self.properties.len() as u32);
        rest.put_u32_le(self.notes.len() as u32);
        rest.put_u32_le(body_len);
        for part in [&lengths, self.exchange, self.routing_key, self.properties, self.notes] {
            out.extend_from_slice(part);
        }
    }

    pub fn put(&self, out: &mut BytesMut) {
        self.put_head(self.body.len() as u32, out);
        out.extend_from_slice(self.body);
    }

    pub fn decode_properties(&self) -> Properties<'a> {
        Properties::decode(self.properties).expect("properties are checked on the way in")
    }

    pub fn headers(&self) -> Table<'a> {
        self.decode_properties().headers.unwrap_or_default()
    }

    /// A hash of the header's value, in which the number 7 and the text "7" are the same.
    pub(crate) fn hash_of_header(&self, name: &str) -> Option<u128> {
        Some(match self.headers().get(name)? {
            Value::Void => return None,
            Value::String(bytes) | Value::Bytes(bytes) => xxh3_128(bytes),
            other => xxh3_128(other.to_string().as_bytes()),
        })
    }

    pub(crate) fn decode_notes(&self) -> Notes<'a> {
        if self.notes.is_empty() {
            return Notes::default();
        }
        postcard::from_bytes(self.notes).expect("notes are written by the broker")
    }
}

/// Walks messages that lie end to end.
#[derive(Debug, Clone)]
pub struct Messages<'a>(pub &'a [u8]);

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        let (lengths, mut rest) = self.0.split_first_chunk::<LENGTHS>()?;
        let long = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|i| lengths[at + i])) as usize;
        let message = Message {
            exchange: rest.split_off(..usize::from(lengths[0]))?,
            routing_key: rest.split_off(..usize::from(lengths[1]))?,
            properties: rest.split_off(..long(2))?,
            notes: rest.split_off(..long(6))?,
            body: rest.split_off(..long(10))?,
        };
        self.0 = rest;
        Some(message)
    }
}

/// One or more messages that lie end to end. Runs, not messages, are what the broker routes,
/// logs, indexes and delivers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub data: Bytes,
    pub count: u32,
    pub body_bytes: u32,
}

impl Run {
    /// A run is read and checked whole, so it takes no more messages once it reaches either limit.
    pub const FULL_COUNT: u32 = 256;
    pub const FULL_LEN: usize = 64 << 10;

    pub fn of_one(message: &Message) -> Self {
        let mut data = BytesMut::new();
        message.put(&mut data);
        Self { data: data.freeze(), count: 1, body_bytes: message.body.len() as u32 }
    }

    /// For a lane of the queue's own notes: each is the body of a message that has nothing else.
    pub(crate) fn of_notes(notes: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let (mut data, mut count, mut body_bytes) = (BytesMut::new(), 0, 0);
        for note in notes {
            let body = note.as_ref();
            Message { exchange: &[], routing_key: &[], properties: &[], notes: &[], body }
                .put(&mut data);
            (count, body_bytes) = (count + 1, body_bytes + body.len() as u32);
        }
        Self { data: data.freeze(), count, body_bytes }
    }

    pub fn messages(&self) -> Messages<'_> {
        Messages(&self.data)
    }

    pub fn first(&self) -> Message<'_> {
        self.messages().next().expect("a run is never empty")
    }

    /// The part that has `count` messages, after the first `skip`.
    pub fn part(self, skip: u32, count: u32) -> Self {
        if count == self.count {
            return self;
        }
        let mut messages = self.messages();
        messages.by_ref().take(skip as usize).for_each(drop);
        let start = self.data.len() - messages.0.len();
        let body_bytes = messages.by_ref().take(count as usize).map(|m| m.body.len() as u32).sum();
        let end = self.data.len() - messages.0.len();
        Self { data: self.data.slice(start..end), count, body_bytes }
    }

    /// Takes off the first `count` messages, which leaves an empty run if they are all.
    pub fn split_to(&mut self, count: u32) -> Self {
        let front = self.clone().part(0, count);
        self.data.advance(front.data.len());
        (self.count, self.body_bytes) = (self.count - count, self.body_bytes - front.body_bytes);
        front
    }

    /// Each message as a run of its own.
    pub fn singles(&self) -> impl Iterator<Item = Self> + '_ {
        let mut messages = self.messages();
        std::iter::from_fn(move || {
            let before = messages.0;
            let body_bytes = messages.next()?.body.len() as u32;
            let data = self.data.slice_ref(&before[..before.len() - messages.0.len()]);
            Some(Self { data, count: 1, body_bytes })
        })
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes<'a> {
    /// More routing keys, from the headers of these names.
    #[serde(borrow)]
    pub cc: Vec<&'a [u8]>,
    #[serde(borrow)]
    pub bcc: Vec<&'a [u8]>,
    /// The queues that it has died in since a client last published or rejected it.
    pub died_in: Vec<Name>,
}

impl Notes<'_> {
    pub fn encode(&self) -> Vec<u8> {
        if *self == Self::default() {
            return Vec::new();
        }
        postcard::to_stdvec(self).expect("a vector takes any length")
    }
}

/// What the broker makes of a publisher's properties.
#[derive(Debug)]
pub struct Draft<'a> {
    pub properties: Cow<'a, [u8]>,
    pub notes: Vec<u8>,
    pub priority: Option<u8>,
    pub ttl: Option<Millis>,
    pub due: Due,
}

/// When a message may first be delivered: after a delay, and not before a time. 0 is neither.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub delay: Millis,
    pub time: Millis,
}

impl<'a> Draft<'a> {
    /// `encoded` is `properties` as it arrived. It is kept as it is unless it has a `BCC` header.
    #[inline]
    pub fn new(properties: &Properties, encoded: Cow<'a, [u8]>) -> Result<Self, Refusal> {
        let ttl = properties.expiration.map(parse_expiration).transpose()?;
        let mut draft = Self {
            properties: encoded,
            notes: Vec::new(),
            priority: properties.priority,
            ttl,
            due: Due::default(),
        };
        let Some(headers) = properties.headers else { return Ok(draft) };
        let (mut cc, mut bcc) = (None, None);
        for (name, value) in headers.iter() {
            match name {
                b"CC" => cc = Some(routing_keys("CC", value)?),
                b"BCC" => bcc = Some(routing_keys("BCC", value)?),
                b"x-opt-delivery-delay" => draft.due.delay = parse_delay(name, value)?,
                b"x-opt-delivery-time" => draft.due.time = parse_millis(name, value, LATEST_TIME)?,
                _ => {}
            }
        }
        if bcc.is_some() {
            let visible = headers.without(&["BCC"]);
            draft.properties =
                Properties { headers: Some(visible.as_table()), ..*properties }.encode().into();
        }
        let (cc, bcc) = (cc.unwrap_or_default(), bcc.unwrap_or_default());
        draft.notes = Notes { cc, bcc, died_in: Vec::new() }.encode();
        Ok(draft)
    }
}

pub(crate) fn parse_expiration(text: &[u8]) -> Result<Millis, Refusal> {
    let text = String::from_utf8_lossy(text);
    text.parse().map_err(|_| {
        ReplyCode::PreconditionFailed.because(format!(
            "invalid expiration '{text}': expected a whole number of milliseconds"
        ))
    })
}

/// Some clients can send a header only as text.
pub(crate) fn number_in(value: Value) -> Option<f64> {
    value.as_number().or_else(|| value.as_str()?.trim().parse().ok())
}

/// Of a header that holds a length of time.
pub fn parse_delay(name: &[u8], value: Value) -> Result<Millis, Refusal> {
    parse_millis(name, value, LONGEST_DELAY)
}

fn parse_millis(name: &[u8], value: Value, most: Millis) -> Result<Millis, Refusal> {
    let millis = number_in(value).filter(|millis| (0.0..=most as f64).contains(millis));
    millis.map(|millis| millis.ceil() as Millis).ok_or_else(|| {
        let (name, kind) = (String::from_utf8_lossy(name), value.type_name());
        ReplyCode::PreconditionFailed.because(format!(
            "invalid header '{name}': expected milliseconds from 0 to {most}, got {kind} '{value}'"
        ))
    })
}

fn routing_keys<'a>(name: &str, value: Value<'a>) -> Result<Vec<&'a [u8]>, Refusal> {
    match value {
        Value::Array(keys) => Ok(keys.iter().filter_map(|key| key.as_bytes()).collect()),
        other => Err(ReplyCode::PreconditionFailed.because(format!(
            "invalid message: {{unacceptable_type_in_header,\"{name}\",{}}}",
            other.type_name()
        ))),
    }
}
