//! `/api/queues`.

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::QueueSummary;
use warren_engine::Broker;

use crate::error::ApiError;
use crate::login::Administrator;
use crate::message;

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
    Ok(Json(describe(&find(&broker, &vhost, &name).await?, broker.leader().as_deref())))
}

pub(crate) async fn find(
    broker: &Broker,
    vhost: &str,
    name: &str,
) -> Result<QueueSummary, ApiError> {
    broker.queues(Some((vhost, name))).await?.pop().ok_or_else(ApiError::not_found)
}

async fn list(
    broker: &Broker,
    is_wanted: impl Fn(&QueueSummary) -> bool,
) -> Result<Vec<Value>, ApiError> {
    let mut queues = broker.queues(None).await?;
    queues.retain(is_wanted);
    queues.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    let leader = broker.leader();
    Ok(queues.iter().map(|queue| describe(queue, leader.as_deref())).collect())
}

fn describe(queue: &QueueSummary, leader: Option<&str>) -> Value {
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.spec.durable,
        "exclusive": queue.spec.exclusive,
        "auto_delete": queue.spec.auto_delete,
        "arguments": message::table(queue.spec.arguments.as_table()),
        "node": leader,
        "leader": leader,
        "consumers": queue.consumers,
        "paused": queue.is_paused,
        "messages": queue.ready + queue.leased,
        "messages_ready": queue.ready,
        "messages_unacknowledged": queue.leased,
        "messages_delayed": queue.delayed,
        "messages_parked": queue.parked,
        "messages_redriving": queue.redriving,
        "messages_not_redriven": queue.not_redriven,
        "oldest_message_age_ms": queue.oldest_age,
        "dropped": Value::from_iter(queue.drops.by_cause()),
    })
}
