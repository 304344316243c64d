//! The routes under `/api`, a file for each kind of thing.

mod access_keys;
mod backup;
pub(crate) mod bindings;
mod clients;
mod cluster;
pub(crate) mod exchanges;
mod features;
pub(crate) mod health;
pub(crate) mod limits;
mod messages;
mod overview;
mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod queues;
mod streams;
pub(crate) mod triage;
pub(crate) mod users;
pub(crate) mod vhosts;

use axum::Router;
use axum::http::StatusCode;
use serde::Deserialize;
use warren_core::{Edit, Name};

pub(crate) use self::overview::cluster_name;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::{Server, definitions};

pub(crate) fn routes() -> Router<Server> {
    let each = [
        access_keys::routes,
        backup::routes,
        bindings::routes,
        clients::routes,
        cluster::routes,
        definitions::routes,
        exchanges::routes,
        features::routes,
        health::routes,
        limits::routes,
        messages::routes,
        overview::routes,
        parameters::routes,
        permissions::routes,
        policies::routes,
        queues::routes,
        streams::routes,
        triage::routes,
        users::routes,
        vhosts::routes,
    ];
    Router::new()
        .nest("/api", each.into_iter().fold(Router::new(), |all, routes| all.merge(routes())))
}

/// What a path may name, where one handler serves several paths.
#[derive(Deserialize)]
pub(crate) struct Scope {
    pub vhost: Option<Name>,
    pub user: Option<Name>,
    pub name: Option<Name>,
}

fn made(existed: bool) -> StatusCode {
    if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }
}

pub(crate) fn only<T>(mut found: Vec<T>) -> Result<T> {
    found.pop().ok_or_else(ApiError::not_found)
}

/// A name that AMQP clients could not use would make something that they could never reach.
fn check_name(name: &str) -> Result<()> {
    if name.len() > 255 || name.contains(['\r', '\n']) {
        return Err(ApiError::bad("a name has at most 255 bytes, and no line breaks"));
    }
    Ok(())
}

impl Caller {
    async fn put(&self, edit: Edit) -> Result<StatusCode> {
        Ok(made(self.edit([edit]).await?.existed))
    }

    pub(crate) async fn delete(&self, edit: Edit) -> Result<StatusCode> {
        self.edit([edit])
            .await?
            .existed
            .then_some(StatusCode::NO_CONTENT)
            .ok_or_else(ApiError::not_found)
    }
}
