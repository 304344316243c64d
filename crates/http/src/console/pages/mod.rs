//! A file for each page, or for a list and the pages of its items.

mod connections;
mod dead;
mod definitions;
mod message;
mod messages;
mod overview;
mod policies;
mod queue;
mod queues;
mod routing;
mod users;
mod vhosts;

use axum::Router;
use axum::response::Html;
use axum::routing::{get, post};
use warren_core::Name;

use super::visit::Visit;
use crate::Server;
use crate::error::Result;

type Page = Result<Html<String>>;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/", get(overview::page))
        .route("/queues", get(queues::page))
        .route("/queue", get(queue::page))
        .route("/dead", get(dead::page))
        .route("/messages", get(messages::page))
        .route("/message", get(message::page))
        .route("/body", get(message::download))
        .route("/exchanges", get(routing::list))
        .route("/exchange", get(routing::page))
        .route("/connections", get(connections::list))
        .route("/connection", get(connections::page))
        .route("/policies", get(policies::page))
        .route("/vhosts", get(vhosts::page))
        .route("/users", get(users::list))
        .route("/user", get(users::page))
        .route("/definitions", get(definitions::page))
        .route("/export", get(definitions::export))
        .route("/import", post(definitions::import))
}

async fn vhost_names(visit: &Visit) -> Result<Vec<Name>> {
    Ok(visit.caller.vhosts(None).await?.into_iter().map(|(name, _)| name).collect())
}
