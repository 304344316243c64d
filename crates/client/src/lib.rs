//! As much of an AMQP 0-9-1 client as Warren's command line needs.
//!
//! A [`Connection`] has one channel and no task of its own. Its owner queues frames, awaits
//! [`Connection::transfer`] and takes the [`Event`]s that arrived. So writes are batched, bodies
//! are borrowed, and a message costs no allocation. [`Publisher`] adds confirms to that.

mod connection;
mod error;
mod inbox;
mod publisher;
mod tls;
mod transport;
mod url;
mod window;

pub use crate::url::{AmqpUrl, UrlError};
pub use connection::Connection;
pub use error::Error;
pub use inbox::{Event, Message};
pub use publisher::Publisher;
pub use tls::{Identity, Tls, TlsError};
pub use window::{ConfirmWindow, Outcome};
