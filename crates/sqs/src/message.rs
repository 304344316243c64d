//! What sending and receiving agree on.

use md5::{Digest, Md5};
use serde::{Serialize, Serializer};

pub(crate) const GROUP: &str = "x-group-id";
/// Where keys are unique only within a group, it is the group, a space and the key.
pub(crate) const DEDUPLICATION: &str = "x-deduplication-header";
/// Not `user_id`, with which a worker could not publish the message again.
pub(crate) const SENDER: &str = "x-sqs-sender";
pub(crate) const SENT_AT: &str = "x-sqs-sent";
pub(crate) const SEQUENCE: &str = "x-sqs-sequence";
pub(crate) const TRACE: &str = "x-sqs-trace";

pub(crate) const TRACE_ATTRIBUTE: &str = "AWSTraceHeader";

/// Whether XML can hold it, which is SQS's rule.
pub(crate) fn is_allowed_text(text: &str) -> bool {
    // With no early exit, this is done many bytes at a time.
    let has_control = text
        .bytes()
        .fold(false, |found, it| found | (it < b' ' && !matches!(it, b'\t' | b'\n' | b'\r')));
    !has_control && (text.is_ascii() || !text.contains(['\u{fffe}', '\u{ffff}']))
}

/// It is written in hexadecimal.
pub(crate) struct Checksum([u8; 16]);

impl From<Md5> for Checksum {
    fn from(digest: Md5) -> Self {
        Self(digest.finalize().into())
    }
}

impl Serialize for Checksum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(const_hex::Buffer::<16>::new().format(&self.0))
    }
}

pub(crate) fn md5(text: &str) -> Checksum {
    Md5::new_with_prefix(text).into()
}
