//! Definitions in and out.

use axum::extract::{Path, Request};
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use maud::html;
use tracing::info;
use warren_core::Tag;

use super::{Page, vhost_names};
use crate::api::Scope;
use crate::console::layout::{Tab, card, hidden, vhost_choice};
use crate::console::params::Params;
use crate::console::visit::Visit;
use crate::definitions::{LONGEST_FILE, download};
use crate::error::{ApiError, Result};
use crate::json::Upload;

pub(super) async fn page(visit: Visit) -> Page {
    visit.caller.require(Tag::Administrator)?;
    let vhosts = vhost_names(&visit).await?;
    let out = html! {
        p { "Users, vhosts, permissions, policies, queues, exchanges and bindings, as one file in RabbitMQ's format. It has password hashes, and no messages." }
        form.fields action="./export" { label { "Of" (vhost_choice(&vhosts, "", true)) } div.end { button.primary { "Download" } } }
    };
    let into = html! {
        p { "A file from Warren or RabbitMQ. It adds and updates, passwords included, and deletes nothing. One invalid entry stops all of it." }
        form.fields method="post" action="./import" enctype="multipart/form-data" {
            (hidden(&[("token", &visit.token())]))
            label.wide { "File" input type="file" name="file" accept=".json,application/json" required; }
            label { "Into" (vhost_choice(&vhosts, "", true)) }
            label.check.wide { input type="checkbox" name="confirmed" value="yes" required; "It may replace passwords, and its policies may remove messages" }
            div.wide { button.primary { "Import" } }
        }
    };
    Ok(visit.page(Tab::Admin, "Definitions", html! { (visit.admin_tabs("definitions")) div.columns { (card("Export", out)) (card("Import", into)) } }))
}

pub(super) async fn export(visit: Visit, params: Params) -> Result<impl IntoResponse> {
    let file =
        download(visit.caller, Path(Scope { vhost: params.vhost(), user: None, name: None }))
            .await?;
    Ok(([(CONTENT_DISPOSITION, "attachment; filename=definitions.json")], file))
}

pub(super) async fn import(visit: Visit, request: Request) -> Page {
    visit.caller.require(Tag::Administrator)?;
    let Upload { file, fields } = Upload::read(request, LONGEST_FILE).await?;
    let form = Params(fields);
    visit.check_token(&form)?;
    if form.get("confirmed") != "yes" {
        return Err(ApiError::bad("The import was not confirmed."));
    }
    let skipped = visit.caller.import(file, form.vhost()).await?;
    info!(user = ?visit.caller.account.name, vhost = ?form.get("vhost"), "console: Import");
    let body = html! {
        section.card.dialog {
            h1 { "The definitions are imported" }
            @if !skipped.is_empty() { p { "These were skipped:" } ul { @for what in &skipped { li { (what) } } } }
            p.buttons { a.button href="./queues" { "See the queues" } }
        }
    };
    Ok(visit.page(Tab::Admin, "Definitions", body))
}
