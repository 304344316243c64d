//! Logging in and out.

use std::time::Duration;

use axum::extract::{Extension, Request, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::html;
use tracing::info;
use warren_engine::{Credentials, Peer};

use super::actions::read_form;
use super::layout::{document, logo};
use super::params::{Params, own_link};
use super::visit::{Visit, pass_cookie, set_cookie};
use crate::Server;
use crate::caller::is_from_another_site;
use crate::error::{ApiError, Result};

const LASTS: Duration = Duration::from_hours(8);

pub(super) async fn form(params: Params) -> Html<String> {
    page(&params, None)
}

fn page(params: &Params, problem: Option<&str>) -> Html<String> {
    let body = html! {
        main.login {
            form.card.stack method="post" action="./login" {
                h1.brand { (logo()) "Warren" }
                @if let Some(problem) = problem { p.note.bad role="alert" { (problem) } }
                input type="hidden" name="next" value=(params.get("next"));
                label { "User" input name="user" value=(params.get("user")) autocomplete="username" autocapitalize="none" required autofocus; }
                label { "Password" input type="password" name="password" autocomplete="current-password" required; }
                button.primary { "Log in" }
            }
        }
    };
    document("Log in", body)
}

pub(super) async fn log_in(
    State(server): State<Server>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Result<Response> {
    // Another site could otherwise log a visitor in as a user of its own.
    if is_from_another_site(request.headers()) {
        return Err(ApiError::FROM_ANOTHER_SITE);
    }
    let form = read_form(request, 16 << 10).await?;
    let credentials =
        Credentials { name: form.get("user").into(), password: form.get("password").into() };
    let login = server.broker.log_in(&credentials, peer.origin).await;
    let is_known = login.is_ok();
    let problem = match server.admit(&credentials.name, peer, login) {
        Ok(caller) => {
            info!(user = ?credentials.name, peer = %peer.address, "logged in to the console");
            let pass = server.broker.issue_pass(&caller.account, LASTS);
            let cookie =
                set_cookie(&pass_cookie(&server.broker), &pass, LASTS.as_secs(), peer.is_secure);
            return Ok((cookie, Redirect::to(&own_link(form.get("next")))).into_response());
        }
        Err(ApiError::Unavailable(cause)) => format!("Try again in a moment: {cause}."),
        Err(_) if is_known => "This user has no tag that allows the console.".into(),
        Err(_) if credentials.name == "guest" && !peer.origin.is_loopback() => {
            "Guest can log in only on the broker's own machine.".into()
        }
        Err(_) => "The user or the password is wrong.".into(),
    };
    Ok((StatusCode::FORBIDDEN, page(&form, Some(&problem))).into_response())
}

pub(super) async fn log_out(visit: Visit, request: Request) -> Result<Response> {
    visit.check_token(&read_form(request, 16 << 10).await?)?;
    visit.caller.broker.revoke_pass(&visit.pass);
    Ok((set_cookie(&pass_cookie(&visit.caller.broker), "", 0, false), Redirect::to("./login"))
        .into_response())
}
