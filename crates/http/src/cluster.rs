//! The nodes of the cluster, and changes to them.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;
use warren_engine::{Broker, Change, Status};

use crate::error::ApiError;
use crate::login::Administrator;

/// The level of RabbitMQ's API that this one follows.
const RABBITMQ_VERSION: &str = "4.2.0";

pub(crate) fn routes() -> Router<Broker> {
    Router::new()
        .route("/api/overview", get(overview))
        .route("/api/nodes", get(nodes))
        .route("/api/cluster", get(status))
        .route("/api/cluster/digest", get(digest))
        .route("/api/cluster/members/{name}", put(add).delete(remove))
        .route("/api/cluster/members/{name}/vote", put(promote))
        .route("/api/cluster/transfer", post(transfer))
}

async fn overview(_: Administrator, State(broker): State<Broker>) -> Json<Value> {
    // A node with no leader still says who it is.
    let drops = broker.drops().await.ok();
    Json(json!({
        "dropped": drops.map(|drops| Value::from_iter(drops.by_cause())),
        "node": broker.node(),
        "product_name": "Warren",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": RABBITMQ_VERSION,
    }))
}

async fn nodes(_: Administrator, State(broker): State<Broker>) -> Json<Value> {
    Json(json!(broker.status().await.members))
}

async fn status(_: Administrator, State(broker): State<Broker>) -> Json<Status> {
    Json(broker.status().await)
}

async fn digest(_: Administrator, State(broker): State<Broker>) -> Result<Json<Value>, ApiError> {
    let snapshot = broker.snapshot(true).await?;
    let batch = snapshot.batch();
    let digest =
        snapshot.digest().await.map_err(|error| ApiError::Unavailable(error.to_string()))?;
    Ok(Json(json!({ "node": broker.node(), "batch": batch, "digest": digest })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMember {
    address: String,
    #[serde(default)]
    mirror: bool,
}

async fn add(
    user: Administrator,
    State(broker): State<Broker>,
    Path(name): Path<String>,
    body: Result<Json<NewMember>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    let Json(NewMember { address, mirror }) = body?;
    change(user, broker, Change::Add { name, address, is_mirror: mirror }).await
}

async fn remove(
    user: Administrator,
    State(broker): State<Broker>,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    change(user, broker, Change::Remove(name)).await
}

async fn promote(
    user: Administrator,
    State(broker): State<Broker>,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    change(user, broker, Change::Promote(name)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transfer {
    to: Option<String>,
}

async fn transfer(
    user: Administrator,
    State(broker): State<Broker>,
    body: Result<Json<Transfer>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    change(user, broker, Change::Transfer(body?.0.to)).await
}

async fn change(
    Administrator(user): Administrator,
    broker: Broker,
    change: Change,
) -> Result<StatusCode, ApiError> {
    info!(?user, "asked for {change:?}");
    // In a task of its own, so that a client which hangs up does not leave it half made.
    let made = tokio::spawn(async move { broker.change(change).await }).await;
    made.map_err(|_| warren_engine::Unavailable::Stopping)??;
    Ok(StatusCode::NO_CONTENT)
}
