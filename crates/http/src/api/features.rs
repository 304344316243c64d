//! Feature flags, by which tools learn what they may use. None can be turned off.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::Tag;

use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

const FLAGS: [(&str, &str); 8] = [
    ("classic_queue_type_delivery_support", "Classic queues"),
    ("drop_unroutable_metric", "Unroutable messages are counted"),
    ("empty_basic_get_metric", "Gets that find nothing are counted"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("quorum_queue", "Quorum queues"),
    ("stream_queue", "Tools take it to mean a broker as new as RabbitMQ 3.9"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of vhosts"),
];

pub(super) fn routes() -> Router<Server> {
    let none = get(async || Json(json!([])));
    Router::new()
        .route("/feature-flags", get(list))
        .route("/feature-flags/{name}/enable", put(enable))
        .route("/deprecated-features", none.clone())
        .route("/deprecated-features/used", none)
}

async fn list() -> Json<Value> {
    let describe = |(name, desc)| json!({ "name": name, "desc": desc, "state": "enabled", "stability": "required", "doc_url": "", "provided_by": "warren" });
    Json(FLAGS.into_iter().map(describe).collect())
}

async fn enable(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let is_known = FLAGS.iter().any(|(flag, _)| *flag == name);
    is_known
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| ApiError::bad(format!("there is no feature flag '{name}'")))
}
