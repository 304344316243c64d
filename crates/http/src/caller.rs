//! Logs a request in. All that it then does goes to the dispatcher in its user's name.

use std::convert::Infallible;

use axum::extract::{Extension, FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tracing::{info, warn};
use warren_core::{Call, Edit, Edited, Finding, Name, Reply, Tag, View};
use warren_engine::{Account, Broker, Credentials, LoginError, Peer, Session};
use warren_wire::Refusal;

use crate::Server;
use crate::error::{ApiError, Result};

/// A user who may use the API.
#[derive(Clone)]
pub(crate) struct Caller {
    pub broker: Broker,
    pub account: Account,
    pub max_message_size: usize,
}

impl Caller {
    /// For what the node answers by itself. The dispatcher guards the rest.
    pub fn require(&self, tag: Tag) -> Result<()> {
        Ok(self.account.user.check_has(tag)?)
    }

    pub async fn view<T: TryFrom<Finding, Error = Refusal>>(
        &self,
        vhost: Option<&Name>,
        view: View,
    ) -> Result<T> {
        Ok(self.broker.view(self.account.actor(), vhost.cloned(), view).await?)
    }

    pub fn session(&self, vhost: &Name) -> Result<Session> {
        Ok(self.broker.session(self.account.actor(), vhost.clone())?)
    }

    pub async fn call(&self, vhost: &Name, call: Call) -> Result<Reply> {
        Ok(self.session(vhost)?.call(call).await?)
    }

    pub async fn edit(&self, edits: impl Into<Vec<Edit>>) -> Result<Edited> {
        Ok(self.broker.edit(self.account.actor(), edits.into()).await?)
    }
}

impl FromRequestParts<Server> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &Server) -> Result<Self, Infallible> {
        Ok(request.extensions.get::<Self>().expect("the route is behind the login").clone())
    }
}

impl Server {
    /// For a login that has been tried under this name.
    pub(crate) fn admit(
        &self,
        name: &str,
        peer: Peer,
        login: Result<Account, LoginError>,
    ) -> Result<Caller> {
        let account = login.map_err(|cause| match cause {
            LoginError::Unavailable(cause) => cause.into(),
            _ => {
                warn!(peer = %peer.address, "HTTP login refused for user {name:?}: {cause}");
                ApiError::NotAuthorized("Login failed".into())
            }
        })?;
        self.caller(account)
    }

    pub(crate) fn caller(&self, account: Account) -> Result<Caller> {
        account.user.check_has(Tag::Management)?;
        Ok(Caller {
            broker: self.broker.clone(),
            account,
            max_message_size: self.max_message_size as usize,
        })
    }
}

pub(crate) async fn log_in(
    State(server): State<Server>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let (method, path, headers) =
        (request.method().clone(), request.uri().path().to_owned(), request.headers());
    if !method.is_safe() && is_from_another_site(headers) {
        return Err(ApiError::FROM_ANOTHER_SITE);
    }
    let credentials =
        credentials(headers).ok_or(ApiError::NotAuthorized("Login required".into()))?;
    let login = server.broker.log_in(&credentials, peer.origin).await;
    request.extensions_mut().insert(server.admit(&credentials.name, peer, login)?);

    let response = next.run(request).await;
    if !method.is_safe() && response.status().is_success() && !path.ends_with("/publish") {
        info!(user = ?credentials.name, peer = %peer.address, "{method} {path:?}");
    }
    Ok(response)
}

/// A browser that has been given a password sends it along with any site's requests.
pub(crate) fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != text(HOST.as_str())
        }
        (None, None) => false,
    }
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some(Credentials {
        name: String::from_utf8_lossy(&decoded[..colon]).into(),
        password: decoded[colon + 1..].into(),
    })
}
