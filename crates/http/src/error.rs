//! Refusals, as RabbitMQ's API words them.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use warren_core::BadMessageId;
use warren_engine::{ChangeError, Unavailable};
use warren_wire::{Refusal, ReplyCode};

pub(crate) enum ApiError {
    BadRequest(String),
    NotAuthorized(&'static str),
    NotFound(String),
    Unavailable(String),
}

impl ApiError {
    pub fn not_found() -> Self {
        Self::NotFound("Not Found".into())
    }
}

impl From<Unavailable> for ApiError {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(cause: JsonRejection) -> Self {
        Self::BadRequest(cause.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(cause: QueryRejection) -> Self {
        Self::BadRequest(cause.body_text())
    }
}

impl From<BadMessageId> for ApiError {
    fn from(cause: BadMessageId) -> Self {
        Self::BadRequest(cause.to_string())
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            // The second is for a virtual host that does not exist.
            ReplyCode::NotFound | ReplyCode::NotAllowed => Self::NotFound(refusal.reason),
            _ => Self::BadRequest(refusal.reason),
        }
    }
}

impl From<ChangeError> for ApiError {
    fn from(cause: ChangeError) -> Self {
        match cause {
            ChangeError::NoSuchMember(_) => Self::NotFound(cause.to_string()),
            ChangeError::NoLeader => Self::Unavailable(cause.to_string()),
            ChangeError::Refused(_) | ChangeError::Removed => Self::BadRequest(cause.to_string()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = |error: &str, reason: &str| Json(json!({ "error": error, "reason": reason }));
        let (status, error, reason) = match self {
            Self::NotAuthorized(reason) => {
                let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"Warren\"")];
                return (StatusCode::UNAUTHORIZED, challenge, body("not_authorized", reason))
                    .into_response();
            }
            Self::BadRequest(reason) => (StatusCode::BAD_REQUEST, "bad_request", reason),
            Self::NotFound(reason) => (StatusCode::NOT_FOUND, "Object Not Found", reason),
            Self::Unavailable(reason) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason),
        };
        (status, body(error, &reason)).into_response()
    }
}
