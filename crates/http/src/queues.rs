//! `/api/queues`.

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::QueueSummary;
use warren_engine::Broker;

use crate::error::ApiError;
use crate::login::Administrator;

pub(crate) fn routes() -> Router<Broker> {
    Router::new()
        .route("/api/queues", get(all))
        .route("/api/queues/{vhost}", get(of_vhost))
        .route("/api/queues/{vhost}/{name}", get(one))
}

async fn all(_: Administrator, State(broker): State<Broker>) -> Result<Json<Vec<Value>>, ApiError> {
    list(&broker, |_| true).await.map(Json)
}

async fn of_vhost(
    _: Administrator,
    State(broker): State<Broker>,
    Path(vhost): Path<String>,
) -> Result<Json<Vec<Value>>, ApiError> {
    list(&broker, |queue| *queue.vhost == vhost).await.map(Json)
}

async fn one(
    _: Administrator,
    State(broker): State<Broker>,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<Json<Value>, ApiError> {
    let mut found = list(&broker, |queue| *queue.vhost == vhost && *queue.name == name).await?;
    found.pop().map(Json).ok_or_else(ApiError::not_found)
}

async fn list(
    broker: &Broker,
    is_wanted: impl Fn(&QueueSummary) -> bool,
) -> Result<Vec<Value>, ApiError> {
    let mut queues = broker.queues().await?;
    queues.retain(is_wanted);
    queues.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    let leader = broker.leader();
    let describe = |queue: QueueSummary| {
        json!({
            "name": queue.name,
            "vhost": queue.vhost,
            "durable": queue.spec.durable,
            "exclusive": queue.spec.exclusive,
            "auto_delete": queue.spec.auto_delete,
            "node": leader,
            "leader": leader,
            "consumers": queue.consumers,
            "messages": queue.ready + queue.leased,
            "messages_ready": queue.ready,
            "messages_unacknowledged": queue.leased,
        })
    };
    Ok(queues.into_iter().map(describe).collect())
}
