//! The nodes of the cluster, and changes to them.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::Tag;
use warren_engine::{Change, MemberStatus, Status, unix_time};

use super::only;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, merged};
use crate::listing::Listing;
use crate::{RABBITMQ_VERSION, Server};

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/nodes", get(nodes))
        .route("/nodes/{name}", get(node))
        .route("/cluster", get(async |caller| status(caller).await.map(Json)))
        .route("/auth/attempts/{node}", get(logins))
        .route("/rebalance/queues", post(rebalance))
        .route("/cluster/digest", get(digest))
        .route("/cluster/members/{name}", put(add).delete(remove))
        .route("/cluster/members/{name}/vote", put(promote))
        .route("/cluster/transfer", post(transfer))
}

async fn status(caller: Caller) -> Result<Status> {
    caller.require(Tag::Monitoring)?;
    Ok(caller.broker.status().await)
}

async fn nodes(caller: Caller, listing: Listing) -> Result<Response> {
    listing.respond(status(caller).await?.members, |it| ("", &it.name), describe).await
}

async fn node(caller: Caller, Path(name): Path<String>, listing: Listing) -> Result<Json<Value>> {
    let named = status(caller).await?.members.into_iter().filter(|it| it.name == name);
    Ok(Json(listing.columns_of(describe(&only(named.collect())?))))
}

/// Raft leaves no partitions to mend, and a node that stops hands over by itself.
fn describe(member: &MemberStatus) -> Value {
    let fixed = json!({ "type": "disc", "partitions": [], "being_drained": false, "rabbitmq_version": RABBITMQ_VERSION });
    let vitals = member.vitals.as_ref().map(|it| {
        json!({
            "uptime": unix_time().saturating_sub(it.started_at),
            "os_pid": it.pid.to_string(),
            "processors": it.processors,
            "fd_total": it.most_files,
            "mem_used": it.memory.level,
            "mem_limit": it.memory.watermark,
            "mem_alarm": it.memory.has_alarm,
            "disk_free": it.disk.level,
            "disk_free_limit": it.disk.watermark,
            "disk_free_alarm": it.disk.has_alarm,
        })
    });
    [fixed, vitals.into()].into_iter().fold(json!(member), merged)
}

/// Only the node that is asked knows its own. Those over HTTP are among them.
async fn logins(caller: Caller, Path(node): Path<String>) -> Result<Json<Value>> {
    caller.require(Tag::Monitoring)?;
    let [succeeded, failed] = Some(caller.broker.logins())
        .filter(|_| node == caller.broker.node())
        .ok_or_else(ApiError::not_found)?;
    let counts = json!({ "protocol": "amqp091", "auth_attempts": succeeded + failed, "auth_attempts_succeeded": succeeded, "auth_attempts_failed": failed });
    Ok(Json(json!([counts])))
}

/// All queues have one leader, so they are always as balanced as they can be.
async fn rebalance(caller: Caller) -> Result<StatusCode> {
    caller.require(Tag::Administrator).map(|()| StatusCode::NO_CONTENT)
}

async fn digest(caller: Caller) -> Result<Json<Value>> {
    caller.require(Tag::Administrator)?;
    let broker = caller.broker;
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
    caller: Caller,
    Path(name): Path<String>,
    Body(NewMember { address, mirror }): Body<NewMember>,
) -> Result<StatusCode> {
    change(caller, Change::Add { name, address, is_mirror: mirror }).await
}

async fn remove(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    change(caller, Change::Remove(name)).await
}

async fn promote(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    change(caller, Change::Promote(name)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transfer {
    to: Option<String>,
}

async fn transfer(caller: Caller, Body(Transfer { to }): Body<Transfer>) -> Result<StatusCode> {
    change(caller, Change::Transfer(to)).await
}

async fn change(caller: Caller, change: Change) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    // In a task of its own, so that a client which hangs up does not leave it half made.
    tokio::spawn(async move { caller.broker.change(change).await }).await??;
    Ok(StatusCode::NO_CONTENT)
}
