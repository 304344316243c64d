//! SQS's errors. Each has a name, and a code from the older Query protocol that SDKs still show.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::json;
use warren_engine::{LoginError, RequestError};
use warren_wire::{Refusal, ReplyCode};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    AccessDenied,
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    IncompleteSignature,
    InvalidAction,
    InvalidAttributeName,
    InvalidAttributeValue,
    InvalidBatchEntryId,
    InvalidClientTokenId,
    InvalidMessageContents,
    InvalidParameterValue,
    MessageNotInflight,
    MissingAuthenticationToken,
    MissingParameter,
    OverLimit,
    QueueDoesNotExist,
    QueueNameExists,
    ReceiptHandleIsInvalid,
    RequestExpired,
    RequestThrottled,
    ResourceNotFoundException,
    ServiceUnavailable,
    SignatureDoesNotMatch,
    TooManyEntriesInBatchRequest,
    UnsupportedOperation,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }

    pub fn status(self) -> u16 {
        use Kind::*;
        match self {
            AccessDenied
            | InvalidClientTokenId
            | MissingAuthenticationToken
            | OverLimit
            | SignatureDoesNotMatch => 403,
            ResourceNotFoundException => 404,
            ServiceUnavailable => 503,
            _ => 400,
        }
    }

    pub fn code(self) -> String {
        use Kind::*;
        match self {
            QueueDoesNotExist => "AWS.SimpleQueueService.NonExistentQueue".into(),
            QueueNameExists => "QueueAlreadyExists".into(),
            BatchEntryIdsNotDistinct
            | BatchRequestTooLong
            | EmptyBatchRequest
            | InvalidBatchEntryId
            | MessageNotInflight
            | TooManyEntriesInBatchRequest
            | UnsupportedOperation => format!("AWS.SimpleQueueService.{self:?}"),
            _ => format!("{self:?}"),
        }
    }

    pub fn is_senders_fault(self) -> bool {
        !matches!(self, Self::ServiceUnavailable | Self::RequestThrottled)
    }
}

#[derive(Debug)]
pub(crate) struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn query_header(&self) -> String {
        format!(
            "{};{}",
            self.kind.code(),
            if self.kind.is_senders_fault() { "Sender" } else { "Receiver" }
        )
    }

    pub fn body(&self) -> Vec<u8> {
        json!({ "__type": format!("com.amazonaws.sqs#{:?}", self.kind), "message": self.message })
            .to_string()
            .into()
    }
}

pub(crate) fn invalid(message: impl Display) -> Error {
    Kind::InvalidParameterValue.because(message)
}

pub(crate) fn no_policies() -> Error {
    Kind::UnsupportedOperation
        .because("Warren has no IAM policies: an access key has the permissions of its user")
}

pub(crate) fn within(
    name: &str,
    value: Option<i64>,
    range: RangeInclusive<i64>,
) -> Result<Option<u64>> {
    match value {
        Some(value) if !range.contains(&value) => Err(invalid(format!(
            "{name} is from {} to {}, not {value}",
            range.start(),
            range.end()
        ))),
        _ => Ok(value.map(|value| value as u64)),
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, reason }: Refusal) -> Self {
        let kind = match code {
            ReplyCode::NotFound => Kind::QueueDoesNotExist,
            ReplyCode::AccessRefused | ReplyCode::ResourceLocked => Kind::AccessDenied,
            ReplyCode::ResourceError => Kind::OverLimit,
            ReplyCode::NotImplemented => Kind::UnsupportedOperation,
            ReplyCode::ConnectionForced => Kind::ServiceUnavailable,
            _ => Kind::InvalidParameterValue,
        };
        kind.because(reason)
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Refused(refusal) => refusal.into(),
            RequestError::Unavailable(cause) => Kind::ServiceUnavailable.because(cause),
        }
    }
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Unavailable(cause) => Kind::ServiceUnavailable.because(cause),
            LoginError::RemoteGuest => Kind::InvalidClientTokenId.because(error),
            _ => Kind::InvalidClientTokenId.because("there is no such access key"),
        }
    }
}
