//! Everything but the messages, as one file in RabbitMQ's format.

mod export;
mod import;

use axum::Router;
use axum::routing::get;

pub(crate) use self::export::{download, parameters_of};
pub use self::import::Definitions;
pub(crate) use self::import::LONGEST_FILE;
use crate::Server;

pub(crate) fn routes() -> Router<Server> {
    let both = get(export::download).post(import::upload);
    Router::new().route("/definitions", both.clone()).route("/definitions/{vhost}", both)
}
