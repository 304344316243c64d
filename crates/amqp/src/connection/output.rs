//! The bytes on their way to the client.

use warren_core::{ChannelId, Message};
use warren_wire::{Method, put_content, put_method};

/// Deliveries are reported as drained in lumps of this cost, a fraction of the dispatcher's window.
const REPORT_DRAINED: u64 = 128 << 10;

/// How much may be unwritten before the client's input waits. Deliveries to consumers do not count:
/// a client that is busy publishing may not be reading them, and must not be deadlocked.
const MOST_UNREAD_ANSWERS: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    written: usize,
    /// The cost of the deliveries that the dispatcher has not been told are written.
    undrained: u64,
    /// The cost of those in `bytes` that are for consumers. The dispatcher bounds it, whereas it
    /// answers every get.
    pushed: u64,
}

impl Output {
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline(always)]
    pub fn method(&mut self, channel: ChannelId, method: &Method) {
        put_method(&mut self.bytes, channel, method);
    }

    #[inline]
    pub fn content(&mut self, channel: ChannelId, message: &Message, frame_max: usize) {
        put_content(&mut self.bytes, channel, message.properties, message.body, frame_max);
    }

    pub fn count_pushed(&mut self, cost: u64) {
        self.undrained += cost;
        self.pushed += cost;
    }

    pub fn count_got(&mut self, cost: u64) {
        self.undrained += cost;
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    /// Returns a cost to report as drained, when there is enough of it.
    pub fn wrote(&mut self, len: usize) -> Option<u64> {
        self.written += len;
        if self.written >= self.bytes.len() / 2 {
            self.bytes.drain(..self.written);
            self.written = 0;
        }
        if !self.bytes.is_empty() {
            return None;
        }
        self.pushed = 0;
        (self.undrained >= REPORT_DRAINED).then(|| std::mem::take(&mut self.undrained))
    }

    pub fn is_backed_up(&self) -> bool {
        self.unwritten().len() as u64 > self.pushed + MOST_UNREAD_ANSWERS
    }

    pub fn trim(&mut self) {
        self.bytes.shrink_to_fit();
    }
}
