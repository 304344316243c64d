//! Checks for probes and monitors: 200 if all is well, and 503 with the reason if not.

use std::time::{Duration, SystemTime};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Actor, Name, Totals, VhostSettings, View};
use warren_engine::{Role, Vitals};

use crate::Server;
use crate::caller::Caller;
use crate::error::Result;
use crate::json::merged;

/// They tell no more than an attempt to connect would.
pub(crate) fn public_routes() -> Router<Server> {
    Router::new()
        .route("/api/health/checks/ready-to-serve-clients", get(ready))
        .route("/api/health/checks/is-in-service", get(ready))
}

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/aliveness-test/{vhost}", get(aliveness))
        .route("/health/checks/virtual-hosts", get(ready))
        .route("/health/checks/metadata-store/initialized", get(ready))
        .route("/health/checks/metadata-store/initialized/with-data", get(ready))
        .route("/healthchecks/node", get(ready))
        .route("/health/checks/below-node-connection-limit", get(connections))
        .route("/health/checks/alarms", get(alarms))
        .route("/health/checks/local-alarms", get(local_alarms))
        .route("/health/checks/node-is-quorum-critical", get(quorum))
        .route("/health/checks/port-listener/{port}", get(port))
        .route("/health/checks/protocol-listener/{protocols}", get(protocols))
        .route("/health/checks/certificate-expiration/{count}/{unit}", get(certificate))
}

fn verdict(is_well: bool, reason: &str, details: Value) -> Response {
    match is_well {
        true => Json(json!({ "status": "ok" })).into_response(),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(merged(json!({ "status": "failed", "reason": reason }), details)),
        )
            .into_response(),
    }
}

async fn ready(State(server): State<Server>) -> Response {
    let cause = server.broker.readiness().await.err();
    verdict(cause.is_none(), &cause.map(|it| it.to_string()).unwrap_or_default(), Value::Null)
}

async fn aliveness(
    caller: Caller,
    server: State<Server>,
    Path(vhost): Path<Name>,
) -> Result<Response> {
    caller.view::<Vec<(Name, VhostSettings)>>(Some(&vhost), View::Vhosts).await?;
    Ok(ready(server).await)
}

async fn alarms(Caller { broker, .. }: Caller) -> Response {
    alarms_of(
        broker
            .status()
            .await
            .members
            .into_iter()
            .filter_map(|member| Some((member.name, member.vitals?))),
    )
}

async fn local_alarms(Caller { broker, .. }: Caller) -> Response {
    alarms_of([(broker.node().into(), broker.vitals())])
}

fn alarms_of(nodes: impl IntoIterator<Item = (String, Vitals)>) -> Response {
    let alarms = nodes.into_iter().flat_map(|(node, vitals)| {
        let raised = [("memory", vitals.memory), ("disk", vitals.disk)]
            .into_iter()
            .filter(|(_, gauge)| gauge.has_alarm);
        raised.map(move |(resource, _)| json!({ "node": node, "resource": resource }))
    });
    let alarms = Vec::from_iter(alarms);
    verdict(alarms.is_empty(), "There are alarms in effect", json!({ "alarms": alarms }))
}

async fn connections(
    State(Server { broker, max_connections, .. }): State<Server>,
) -> Result<Response> {
    let own = View::Totals { node: Some((broker.id(), false)), with_history: false };
    let open = Totals::sum(&broker.view::<Vec<_>>(Actor::Broker, None, own).await?).connections;
    Ok(verdict(
        open < max_connections as u64,
        "node connection limit is reached",
        json!({ "limit": max_connections, "connections": open }),
    ))
}

/// Whether the cluster would go on if this node stopped.
async fn quorum(Caller { broker, .. }: Caller) -> Response {
    let mut voters = broker.status().await.members;
    voters.retain(|member| matches!(member.role, Role::Leader | Role::Follower));
    let others = voters.iter().filter(|it| it.running && it.name != broker.node()).count();
    let is_well = voters.len() <= 1 || 2 * others > voters.len();
    verdict(
        is_well,
        "The cluster would lose its majority without this node",
        json!({ "queues": [] }),
    )
}

async fn port(Caller { broker, .. }: Caller, Path(port): Path<u16>) -> Response {
    let ports = Vec::from_iter(broker.vitals().listeners.iter().map(|it| it.address.port()));
    verdict(ports.contains(&port), "No active listener", json!({ "missing": port, "ports": ports }))
}

async fn protocols(Caller { broker, .. }: Caller, Path(wanted): Path<String>) -> Response {
    let active = Vec::from_iter(broker.vitals().listeners.into_iter().map(|it| it.protocol));
    let is_active = |name: &str| {
        let name = name
            .to_lowercase()
            .replace("091", "")
            .replace("0-9-1", "")
            .replace("amqps", "amqp/ssl");
        active.contains(&name)
    };
    let missing = Vec::from_iter(wanted.split(',').filter(|name| !is_active(name)));
    verdict(
        missing.is_empty(),
        "No active listener",
        json!({ "missing": missing, "protocols": active }),
    )
}

/// In days.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Days = 1,
    Weeks = 7,
    Months = 30,
    Years = 365,
}

async fn certificate(
    State(server): State<Server>,
    Path((count, unit)): Path<(u16, Unit)>,
) -> Response {
    let limit = SystemTime::now() + Duration::from_hours(24 * u64::from(count) * unit as u64);
    let is_well = match &server.tls {
        Some(tls) => tls.expires_at().await > limit,
        None => true,
    };
    verdict(is_well, "The certificate expires within that time", Value::Null)
}
