//! Why a conversation with a broker ended.

use std::io;
use std::time::Duration;

use tokio_rustls::rustls;
use warren_wire::{FrameError, Malformed, MethodId, ReplyCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: Box<Error> },
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("what listens there does not speak AMQP 0-9-1")]
    NotAmqp,
    #[error("TLS failed: {0}")]
    Tls(rustls::Error),
    #[error("the login {login} was refused: {text}")]
    LoginRefused { login: String, text: String },
    #[error("the broker closed the connection: {text} ({code})")]
    ConnectionClosed { code: u16, text: String },
    /// The connection is still good: see [`crate::Connection::open_channel`].
    #[error("the broker closed the channel: {text} ({code})")]
    ChannelClosed { code: u16, text: String },
    #[error("the broker hung up without giving a reason")]
    HungUp,
    #[error("the broker has sent nothing, not even a heartbeat, for {0:?}")]
    Silent(Duration),
    #[error("the broker sent a bad frame: {0}")]
    BadFrame(FrameError),
    #[error("the broker sent a malformed frame: {0}")]
    Malformed(Malformed),
    #[error("the broker sent an unexpected {0}")]
    UnexpectedMethod(MethodId),
    #[error("the broker broke the protocol: {0}")]
    Protocol(&'static str),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(tls) => Self::Tls(tls),
            // How TLS tells of a socket that was closed without a goodbye.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::HungUp,
            Err(error) => Self::Io(error),
        }
    }
}

impl Error {
    /// Whether the broker closed the channel with this code.
    pub fn is_refusal(&self, expected: ReplyCode) -> bool {
        matches!(self, Self::ChannelClosed { code, .. } if *code == expected as u16)
    }
}
