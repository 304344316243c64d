//! Warren's HTTP front door, in the shape of RabbitMQ's management API.

mod backup;
mod cluster;
mod error;
mod login;
mod message;
mod queues;
mod triage;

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
        .merge(cluster::routes())
        .merge(queues::routes())
        .merge(triage::routes())
        .fallback(async || ApiError::not_found());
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
    match broker.readiness().await {
        Ok(()) => (StatusCode::OK, Json(json!({ "status": "ok" }))),
        Err(cause) => {
            let failure = json!({ "status": "failed", "reason": cause.to_string() });
            (StatusCode::SERVICE_UNAVAILABLE, Json(failure))
        }
    }
}
