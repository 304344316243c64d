//! AMQP 0-9-1 as bytes: frames, methods, message properties and field tables.
//!
//! Decoding borrows from its input and encoding appends to a buffer, so neither allocates.
//! Field types follow RabbitMQ's errata, which is what clients send, not the specification.

mod codec;
mod frame;
mod method;
mod properties;
mod reply;
mod table;

pub use codec::{LongString, Malformed};
pub use frame::{
    BASIC_CLASS, ContentHeader, FRAME_OVERHEAD, Frame, FrameError, FrameKind, PROTOCOL_HEADER,
    put_content, put_heartbeat, put_method,
};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use reply::{Refusal, ReplyCode};
pub use table::{Array, ArrayBuf, MAX_NESTING, Table, TableBuf, Value};
