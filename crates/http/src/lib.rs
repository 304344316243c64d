//! Warren's HTTP front door, in the shape of RabbitMQ's management API.

mod backup;
mod error;
mod login;

use std::io;
use std::net::SocketAddr;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use warren_engine::{Broker, Listener};

use crate::error::ApiError;

pub async fn serve(listener: Listener, broker: Broker) -> io::Result<()> {
    let routes = Router::new()
        .route("/api/health/checks/ready-to-serve-clients", get(ready))
        .route("/api/backup", get(backup::download))
        .fallback(async || ApiError::NotFound);
    let listener = Accepting(listener).tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(
        listener,
        routes.with_state(broker).into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}

struct Accepting(Listener);

impl axum::serve::Listener for Accepting {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        self.0.next().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.address()
    }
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
