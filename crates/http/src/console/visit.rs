//! One request of a browser that has logged in.

use std::convert::Infallible;

use axum::extract::{Extension, FromRequestParts, Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use maud::html;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use warren_core::Tag;
use warren_engine::{Broker, LoginError, Peer};

use super::layout::Tab;
use super::params::{Params, link, own_link};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Reason, Result};

const NOTE: &str = "warren-note";

#[derive(Clone)]
pub(super) struct Visit {
    pub caller: Caller,
    pub pass: String,
    /// The link to the page itself.
    pub here: String,
    /// What became of the action that led here.
    pub note: Option<String>,
}

/// Browsers keep cookies by host and not by port, and several brokers may be on one.
pub(super) fn pass_cookie(broker: &Broker) -> String {
    broker.cluster_name()
}

/// It names no path, so that the browser keeps it to the console's own prefix.
pub(super) fn set_cookie(
    name: &str,
    value: &str,
    seconds: u64,
    is_secure: bool,
) -> AppendHeaders<[(axum::http::HeaderName, String); 1]> {
    let cookie =
        Cookie::build((name, value)).http_only(true).secure(is_secure).same_site(SameSite::Lax);
    AppendHeaders([(
        SET_COOKIE,
        cookie.max_age(Duration::seconds(seconds as i64)).build().encoded().to_string(),
    )])
}

fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(Cookie::split_parse_encoded)
        .flatten()
        .filter(move |it| it.name() == name)
        .map(|it| it.value().into())
}

/// Goes on to a page, which then shows the note.
pub(super) fn go_on(to: &str, note: &str) -> Response {
    (
        set_cookie(NOTE, &note[..note.floor_char_boundary(1000)], 10, false),
        Redirect::to(&own_link(to)),
    )
        .into_response()
}

impl Visit {
    /// Every form carries it, and no other site's page can know it.
    pub fn token(&self) -> String {
        Sha256::digest(&self.pass).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn check_token(&self, form: &Params) -> Result<()> {
        bool::from(form.get("token").as_bytes().ct_eq(self.token().as_bytes()))
            .then_some(())
            .ok_or(ApiError::FROM_ANOTHER_SITE)
    }

    /// Only to leave out what would be refused.
    pub fn has(&self, tag: Tag) -> bool {
        self.caller.require(tag).is_ok()
    }
}

impl FromRequestParts<Server> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &Server) -> Result<Self, Infallible> {
        Ok(request.extensions.get::<Self>().expect("the route is behind the login").clone())
    }
}

pub(super) async fn admit(
    State(server): State<Server>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let target = request.uri().path_and_query().filter(|_| request.method().is_safe());
    let here = own_link(target.map_or("", |target| &target.as_str()[1..]));
    let pass = cookies(request.headers(), &pass_cookie(&server.broker)).next().unwrap_or_default();
    let caller = match server.broker.log_in_with_pass(&pass, peer.origin).await {
        Err(LoginError::Unavailable(cause)) => return ApiError::from(cause).into_response(),
        login => login.ok().and_then(|account| server.caller(account).ok()),
    };
    let Some(caller) = caller else {
        return Redirect::to(&link("login", &[("next", here.trim_start_matches("./"))]))
            .into_response();
    };
    let visit = Visit { caller, pass, here, note: cookies(request.headers(), NOTE).next() };
    let forget_note = visit
        .note
        .as_ref()
        .filter(|_| request.method().is_safe())
        .map(|_| set_cookie(NOTE, "", 0, false));
    request.extensions_mut().insert(visit.clone());

    let response = next.run(request).await;
    let response = match response.extensions().get() {
        Some(Reason(reason)) => refusal(&visit, response.status(), reason),
        None => response,
    };
    (forget_note, response).into_response()
}

fn refusal(visit: &Visit, status: StatusCode, reason: &str) -> Response {
    let (status, title) = match status {
        // Or the browser would ask for a password of its own.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            (StatusCode::FORBIDDEN, "That is not allowed")
        }
        StatusCode::NOT_FOUND => (status, "That is not here"),
        StatusCode::SERVICE_UNAVAILABLE => (status, "The broker cannot do that just now"),
        _ => (status, "That did not work"),
    };
    let reason = if reason == "Not Found" {
        "It may have been deleted, or dealt with already."
    } else {
        reason
    };
    let body = html! {
        section.card.dialog role="alert" {
            h1 { (title) }
            p { (reason) }
            p.buttons { a.button href="./" data-back { "Go back" } }
        }
    };
    (status, visit.page(Tab::None, title, body)).into_response()
}
