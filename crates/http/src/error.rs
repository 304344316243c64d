//! Refusals, as RabbitMQ's API words them.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub(crate) enum ApiError {
    NotFound,
    NotAuthorized(&'static str),
    Stopping,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = |error: &str, reason: &str| Json(json!({ "error": error, "reason": reason }));
        match self {
            Self::NotFound => {
                (StatusCode::NOT_FOUND, body("Object Not Found", "Not Found")).into_response()
            }
            Self::NotAuthorized(reason) => {
                let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"Warren\"")];
                (StatusCode::UNAUTHORIZED, challenge, body("not_authorized", reason))
                    .into_response()
            }
            Self::Stopping => (
                StatusCode::SERVICE_UNAVAILABLE,
                body("unavailable", "the broker is shutting down"),
            )
                .into_response(),
        }
    }
}
