//! HTTP Basic authentication.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tracing::warn;
use warren_engine::{Broker, Credentials, LoginError};

use crate::error::ApiError;

/// The name of an administrator who has logged in.
pub(crate) struct Administrator(pub String);

impl FromRequestParts<Broker> for Administrator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, broker: &Broker) -> Result<Self, ApiError> {
        let credentials = credentials(request).ok_or(ApiError::NotAuthorized("Login required"))?;
        let ConnectInfo::<SocketAddr>(peer) =
            request.extensions.get().expect("the server provides it");
        match broker.log_in(&credentials, peer.ip()).await {
            Ok(account) if account.administrator => Ok(Self(credentials.name)),
            Ok(_) => Err(ApiError::NotAuthorized("Not administrator user")),
            Err(LoginError::Unavailable(cause)) => Err(cause.into()),
            Err(cause) => {
                warn!(%peer, "HTTP login refused for user {:?}: {cause}", credentials.name);
                Err(ApiError::NotAuthorized("Login failed"))
            }
        }
    }
}

fn credentials(request: &Parts) -> Option<Credentials> {
    let (scheme, encoded) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some(Credentials {
        name: String::from_utf8_lossy(&decoded[..colon]).into(),
        password: decoded[colon + 1..].into(),
    })
}
