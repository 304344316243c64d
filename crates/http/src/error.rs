//! Refusals, as RabbitMQ's API words them.

use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::json;
use tokio::task::JoinError;
use warren_core::BadMessageId;
use warren_engine::{ChangeError, RequestError, Unavailable};
use warren_wire::{Refusal, ReplyCode};

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    /// As in RabbitMQ, it is also for a user who lacks a tag or a permission.
    #[error("{0}")]
    NotAuthorized(String),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("{0}")]
    NotFound(String),
    #[error("the request's body has more than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Unavailable(String),
}

/// Goes with a refusal, for the console to show in its own way.
#[derive(Clone)]
pub(crate) struct Reason(pub String);

impl ApiError {
    pub(crate) const FROM_ANOTHER_SITE: Self =
        Self::Forbidden("another site's page cannot make changes here");

    pub(crate) fn not_found() -> Self {
        Self::NotFound("Not Found".into())
    }

    pub(crate) fn bad(reason: impl ToString) -> Self {
        Self::BadRequest(reason.to_string())
    }
}

impl From<Unavailable> for ApiError {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<JoinError> for ApiError {
    fn from(_: JoinError) -> Self {
        Unavailable::Stopping.into()
    }
}

impl From<QueryRejection> for ApiError {
    fn from(cause: QueryRejection) -> Self {
        Self::BadRequest(cause.body_text())
    }
}

impl From<BadMessageId> for ApiError {
    fn from(cause: BadMessageId) -> Self {
        Self::bad(cause)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            ReplyCode::NotFound => Self::NotFound(refusal.reason),
            ReplyCode::AccessRefused => Self::NotAuthorized(refusal.reason),
            ReplyCode::ConnectionForced => Self::Unavailable(refusal.reason),
            _ => Self::BadRequest(refusal.reason),
        }
    }
}

impl From<RequestError> for ApiError {
    fn from(cause: RequestError) -> Self {
        match cause {
            RequestError::Unavailable(cause) => cause.into(),
            RequestError::Refused(refusal) => refusal.into(),
        }
    }
}

impl From<ChangeError> for ApiError {
    fn from(cause: ChangeError) -> Self {
        match cause {
            ChangeError::NoSuchMember(_) => Self::NotFound(cause.to_string()),
            ChangeError::NoLeader => Self::Unavailable(cause.to_string()),
            ChangeError::Refused(_) | ChangeError::Removed => Self::bad(cause),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, error) = match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::NotAuthorized(_) => (StatusCode::UNAUTHORIZED, "not_authorized"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "Object Not Found"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        let challenge = (status == StatusCode::UNAUTHORIZED)
            .then_some([(WWW_AUTHENTICATE, "Basic realm=\"Warren\"")]);
        (
            status,
            challenge,
            Extension(Reason(self.to_string())),
            Json(json!({ "error": error, "reason": self.to_string() })),
        )
            .into_response()
    }
}
