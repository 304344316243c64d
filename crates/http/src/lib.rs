//! Warren's HTTP front door, in the shape of RabbitMQ's management API.

mod backup;
mod error;
mod login;

use std::io;
use std::net::SocketAddr;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use warren_engine::Broker;

use crate::error::ApiError;

pub async fn serve(listener: TcpListener, broker: Broker) -> io::Result<()> {
    let routes = Router::new()
        .route("/api/health/checks/ready-to-serve-clients", get(ready))
        .route("/api/backup", get(backup::download))
        .fallback(async || ApiError::NotFound);
    axum::serve(
        listener,
        routes.with_state(broker).into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}

/// Needs no login: it is for probes, and tells no more than a connection attempt would.
async fn ready(State(broker): State<Broker>) -> (StatusCode, Json<Value>) {
    if broker.is_ready().await {
        return (StatusCode::OK, Json(json!({ "status": "ok" })));
    }
    (
        StatusCode::SERVICE_UNAVAILABLE,
        Json(json!({ "status": "failed", "reason": "the broker is shutting down" })),
    )
}
