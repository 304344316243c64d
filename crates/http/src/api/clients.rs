//! Connections, channels and consumers.

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::{
    Assurance, ChannelId, ChannelSummary, ConnectionSummary, Connections, ConsumerSummary, Edit,
    Name, View,
};

use super::{Scope, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{merged, table};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/connections", get(connections))
        .route("/vhosts/{vhost}/connections", get(connections))
        .route("/connections/username/{user}", get(connections).delete(close_all_of))
        .route("/connections/{name}", get(connection).delete(close))
        .route("/channels", get(channels))
        .route("/vhosts/{vhost}/channels", get(channels))
        .route("/connections/{name}/channels", get(channels))
        .route("/channels/{name}", get(channel))
        .route("/consumers", get(consumers))
        .route("/consumers/{vhost}", get(consumers))
}

async fn connections(
    caller: Caller,
    Path(scope): Path<Scope>,
    listing: Listing,
) -> Result<Response> {
    let mut all: Vec<ConnectionSummary> =
        caller.view(scope.vhost.as_ref(), View::Connections { name: None }).await?;
    all.retain(|it| scope.user.iter().all(|user| it.user == *user));
    listing.respond(all, |it| (&it.vhost, &it.client.name), describe_connection).await
}

async fn connection(
    caller: Caller,
    Path(name): Path<String>,
    listing: Listing,
) -> Result<Json<Value>> {
    let found = only(caller.view(None, View::Connections { name: Some(name) }).await?)?;
    Ok(Json(listing.columns_of(describe_connection(&found))))
}

fn disconnect(whom: Connections, headers: &HeaderMap) -> Edit {
    let reason =
        headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()).into());
    Edit::Disconnect { whom, reason: reason.unwrap_or("Closed via management plugin".into()) }
}

async fn close(caller: Caller, Path(name): Path<String>, headers: HeaderMap) -> Result<StatusCode> {
    caller.delete(disconnect(Connections::Named(name), &headers)).await
}

async fn close_all_of(
    caller: Caller,
    Path(user): Path<Name>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    caller.delete(disconnect(Connections::OfUser(user), &headers)).await
}

async fn channels(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    let connection = scope.name.as_deref().map(String::from);
    let all: Vec<ChannelSummary> =
        caller.view(scope.vhost.as_ref(), View::Channels { connection }).await?;
    let named =
        Vec::from_iter(all.into_iter().map(|it| (channel_name(&it.connection, it.number), it)));
    listing
        .respond(named, |(name, it)| (&it.connection.vhost, name), |(_, it)| describe_channel(it))
        .await
}

async fn channel(
    caller: Caller,
    Path(name): Path<String>,
    listing: Listing,
) -> Result<Json<Value>> {
    let connection = Some(name.rsplit_once(" (").ok_or_else(ApiError::not_found)?.0.into());
    let mut all: Vec<ChannelSummary> = caller.view(None, View::Channels { connection }).await?;
    all.retain(|it| channel_name(&it.connection, it.number) == name);
    let found = only(all)?;
    let consumers: Vec<ConsumerSummary> =
        caller.view(Some(&found.connection.vhost), View::Consumers { queue: None }).await?;
    let own = consumers.iter().filter(|it| {
        it.channel == found.number && it.connection.client.name == found.connection.client.name
    });
    let details = json!({ "consumer_details": Value::from_iter(own.map(describe_consumer)) });
    Ok(Json(listing.columns_of(merged(describe_channel(&found), details))))
}

async fn consumers(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    let all: Vec<ConsumerSummary> =
        caller.view(scope.vhost.as_ref(), View::Consumers { queue: None }).await?;
    listing.respond(all, |it| (&it.connection.vhost, &it.consume.queue), describe_consumer).await
}

fn channel_name(connection: &ConnectionSummary, number: ChannelId) -> String {
    format!("{} ({number})", connection.client.name)
}

fn state(connection: &ConnectionSummary) -> &'static str {
    if connection.blocked.is_some() { "blocked" } else { "running" }
}

fn describe_connection(connection: &ConnectionSummary) -> Value {
    let ConnectionSummary { client, user, vhost, channels, blocked } = connection;
    let properties = table(client.properties.as_table());
    json!({
        "name": client.name,
        "user_provided_name": properties.get("connection_name"),
        "node": client.node,
        "user": user,
        "vhost": vhost,
        "state": state(connection),
        "blocked_by": blocked.map(|alarm| alarm.to_string()),
        "type": "network",
        "protocol": "AMQP 0-9-1",
        "auth_mechanism": client.mechanism,
        "ssl": client.is_encrypted,
        "host": client.local.ip(),
        "port": client.local.port(),
        "peer_host": client.peer.ip(),
        "peer_port": client.peer.port(),
        "connected_at": client.connected_at,
        "channels": channels,
        "channel_max": client.channel_max,
        "frame_max": client.frame_max,
        "timeout": client.heartbeat,
        "client_properties": properties,
    })
}

fn describe_channel(channel: &ChannelSummary) -> Value {
    let ConnectionSummary { client, user, vhost, .. } = &channel.connection;
    json!({
        "name": channel_name(&channel.connection, channel.number),
        "number": channel.number,
        "node": client.node,
        "user": user,
        "vhost": vhost,
        "state": if channel.connection.blocked.is_some() { "flow" } else { "running" },
        "connection_details": { "name": client.name, "peer_host": client.peer.ip(), "peer_port": client.peer.port() },
        "confirm": channel.assurance == Assurance::Confirms,
        "transactional": channel.assurance == Assurance::Transactions,
        "consumer_count": channel.consumers,
        "prefetch_count": channel.prefetch,
        "global_prefetch_count": channel.shared_prefetch,
        "messages_unacknowledged": channel.unsettled,
        "messages_unconfirmed": channel.unconfirmed,
        "message_stats": { "publish": channel.published },
    })
}

pub(super) fn describe_consumer(consumer: &ConsumerSummary) -> Value {
    let (ConnectionSummary { client, user, vhost, .. }, consume) =
        (&consumer.connection, &consumer.consume);
    json!({
        "consumer_tag": consume.tag,
        "queue": { "name": consume.queue, "vhost": vhost },
        "ack_required": !consume.no_ack,
        "exclusive": consume.exclusive,
        "arguments": table(consume.arguments.as_table()),
        "prefetch_count": consumer.prefetch,
        "messages_unacknowledged": consumer.unsettled,
        // Clients need a number, so none is 0.
        "consumer_timeout": consumer.timeout.unwrap_or(0),
        "active": consumer.is_active.unwrap_or(true),
        "activity_status": consumer.is_active.map_or("up", |is_active| if is_active { "single_active" } else { "waiting" }),
        "channel_details": {
            "name": channel_name(&consumer.connection, consumer.channel),
            "number": consumer.channel,
            "connection_name": client.name,
            "node": client.node,
            "peer_host": client.peer.ip(),
            "peer_port": client.peer.port(),
            "user": user,
        },
    })
}
