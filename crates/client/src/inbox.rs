//! Turns the bytes from a broker into methods and whole messages.

use warren_wire::{ContentHeader, FRAME_OVERHEAD, Frame, FrameKind, Method};

use crate::Error;

/// The largest frame that we agree to, and the default of both Warren and RabbitMQ.
pub(crate) const FRAME_MAX: usize = 128 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// As [`warren_wire::Properties::encode`] gives them.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    Delivery {
        tag: u64,
        redelivered: bool,
        message: Message<'a>,
    },
    /// A mandatory message that reached no queue.
    Returned(Message<'a>),
    /// Any method that carries no message.
    Method(Method<'a>),
}

pub(crate) struct Inbox {
    /// Holds unread input at `start..end`.
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    awaiting: Awaiting,
    partial: PartialMessage,
}

#[derive(Clone, Copy)]
enum Awaiting {
    Method,
    Header,
    Body { missing: u64 },
}

/// What has come of a message so far. Its buffers serve one message after another.
#[derive(Default)]
struct PartialMessage {
    /// The tag and `redelivered`, or `None` for a returned message.
    delivery: Option<(u64, bool)>,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; 2 * (FRAME_MAX + FRAME_OVERHEAD)].into(),
            start: 0,
            end: 0,
            awaiting: Awaiting::Method,
            partial: PartialMessage::default(),
        }
    }

    /// Where to put more input. Say how much with [`Self::filled`].
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.buffer[self.end..]
    }

    pub fn filled(&mut self, len: usize) {
        self.end += len;
    }

    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        loop {
            let input = &self.buffer[self.start..self.end];
            let Some(frame) = Frame::parse(input, FRAME_MAX).map_err(Error::BadFrame)? else {
                return Ok(None);
            };
            self.start += frame.encoded_len();
            self.awaiting = match (frame.kind, self.awaiting) {
                (FrameKind::Heartbeat, awaiting) => awaiting,
                (FrameKind::Method, _) => {
                    match Method::decode(frame.payload).map_err(Error::Malformed)? {
                        Method::BasicDeliver {
                            delivery_tag,
                            redelivered,
                            exchange,
                            routing_key,
                            ..
                        } => {
                            let delivery = Some((delivery_tag, redelivered));
                            self.partial.begin(delivery, exchange, routing_key);
                        }
                        Method::BasicReturn { exchange, routing_key, .. } => {
                            self.partial.begin(None, exchange, routing_key);
                        }
                        method => return Ok(Some(Event::Method(method))),
                    }
                    Awaiting::Header
                }
                (FrameKind::Header, Awaiting::Header) => {
                    let header = ContentHeader::decode(frame.payload).map_err(Error::Malformed)?;
                    header.properties.clone_into(&mut self.partial.properties);
                    if header.body_size == 0 {
                        self.awaiting = Awaiting::Method;
                        return Ok(Some(self.partial.finish(&[])));
                    }
                    Awaiting::Body { missing: header.body_size }
                }
                (FrameKind::Body, Awaiting::Body { missing }) => {
                    match missing.checked_sub(frame.payload.len() as u64) {
                        None => return Err(Error::Protocol("a body is longer than announced")),
                        Some(0) => {
                            self.awaiting = Awaiting::Method;
                            return Ok(Some(self.partial.finish(frame.payload)));
                        }
                        Some(missing) => {
                            self.partial.body.extend_from_slice(frame.payload);
                            Awaiting::Body { missing }
                        }
                    }
                }
                _ => return Err(Error::Protocol("a message's frames are out of order")),
            };
        }
    }
}

impl PartialMessage {
    #[inline]
    fn begin(&mut self, delivery: Option<(u64, bool)>, exchange: &[u8], routing_key: &[u8]) {
        self.delivery = delivery;
        exchange.clone_into(&mut self.exchange);
        routing_key.clone_into(&mut self.routing_key);
        self.body.clear();
    }

    /// A body that came in one frame, as most do, is not copied.
    #[inline]
    fn finish<'a>(&'a mut self, last_part: &'a [u8]) -> Event<'a> {
        let body = if self.body.is_empty() {
            last_part
        } else {
            self.body.extend_from_slice(last_part);
            &self.body
        };
        let message = Message {
            exchange: &self.exchange,
            routing_key: &self.routing_key,
            properties: &self.properties,
            body,
        };
        match self.delivery {
            Some((tag, redelivered)) => Event::Delivery { tag, redelivered, message },
            None => Event::Returned(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use warren_wire::{put_content, put_heartbeat, put_method};

    use super::*;

    fn feed(inbox: &mut Inbox, bytes: &[u8]) {
        inbox.space()[..bytes.len()].copy_from_slice(bytes);
        inbox.filled(bytes.len());
    }

    #[test]
    fn messages_of_any_number_of_frames_survive_arriving_byte_by_byte() {
        let mut inbox = Inbox::new();
        for (tag, body) in [(1, &[7; 100][..]), (2, b""), (3, b"short")] {
            let message =
                Message { exchange: b"", routing_key: b"jobs", properties: &[0, 0], body };
            let redelivered = tag == 2;
            let deliver = Method::BasicDeliver {
                consumer_tag: b"c",
                delivery_tag: tag,
                redelivered,
                exchange: message.exchange,
                routing_key: message.routing_key,
            };
            let mut bytes = Vec::new();
            put_method(&mut bytes, 1, &deliver);
            put_heartbeat(&mut bytes);
            put_content(&mut bytes, 1, message.properties, body, 40);

            for byte in bytes {
                assert_eq!(inbox.next_event().unwrap(), None);
                feed(&mut inbox, &[byte]);
            }
            assert_eq!(
                inbox.next_event().unwrap(),
                Some(Event::Delivery { tag, redelivered, message })
            );
        }
    }

    #[test]
    fn content_without_a_method_is_an_error() {
        let (mut inbox, mut bytes) = (Inbox::new(), Vec::new());
        put_content(&mut bytes, 1, &[0, 0], b"stray", FRAME_MAX);
        feed(&mut inbox, &bytes);
        assert!(matches!(inbox.next_event(), Err(Error::Protocol(_))));
    }
}
