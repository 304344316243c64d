//! A refusal, and the method that it is blamed on.

use std::fmt;

use warren_core::ChannelId;
use warren_wire::{FrameError, Malformed, Method, MethodId, Refusal, ReplyCode, put_method};

#[derive(Debug, thiserror::Error)]
pub(crate) struct Fault {
    pub refusal: Refusal,
    pub method: Option<MethodId>,
}

impl Fault {
    pub fn of(method: MethodId, refusal: Refusal) -> Self {
        Self { refusal, method: Some(method) }
    }

    /// Appends `channel.close` or, for channel 0, `connection.close`.
    pub fn put_close(&self, out: &mut Vec<u8>, channel: ChannelId) {
        let mut text = self.refusal.to_string();
        text.truncate(text.floor_char_boundary(u8::MAX.into()));
        let (code, text) = (self.refusal.code as u16, text.as_bytes());
        let (class, method) = self.method.map_or((0, 0), MethodId::numbers);
        let close = match channel {
            0 => Method::ConnectionClose { code, text, class, method },
            _ => Method::ChannelClose { code, text, class, method },
        };
        put_method(out, channel, &close);
    }
}

/// For the log. The reason is quoted, as it holds names that the client chose.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.refusal.to_string())?;
        self.method.map_or(Ok(()), |method| write!(f, " on {method}"))
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, method: None }
    }
}

impl From<FrameError> for Fault {
    fn from(error: FrameError) -> Self {
        ReplyCode::FrameError.because(error).into()
    }
}

impl From<Malformed> for Fault {
    fn from(error: Malformed) -> Self {
        ReplyCode::FrameError.because(format!("cannot decode a frame: {error}")).into()
    }
}
