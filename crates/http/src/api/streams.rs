//! A stream's consumer groups, under `/api/queues/{vhost}/{name}/groups`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Name, Offset, StreamSummary, Triage};

use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::Body;

type Group = Path<(Name, Name, Name)>;

pub(super) fn routes() -> Router<Server> {
    Router::new().route("/queues/{vhost}/{name}/groups", get(list)).route(
        "/queues/{vhost}/{name}/groups/{group}",
        put(rewind).delete(async |caller, group| change(caller, group, None).await),
    )
}

pub(super) fn describe(stream: &StreamSummary) -> Value {
    let groups = stream.groups.iter().map(|it| {
        json!({ "name": it.name, "queue": it.queue, "lag": it.lag, "messages_parked": it.parked, "consumers": it.consumers })
    });
    json!({ "first_offset": stream.offsets.start, "next_offset": stream.offsets.end, "groups": Value::from_iter(groups) })
}

async fn list(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> Result<Json<Value>> {
    let stream = caller
        .queue(&vhost, &name)
        .await?
        .stream
        .ok_or_else(|| ApiError::bad(format!("queue '{name}' is not a stream")))?;
    Ok(Json(describe(&stream)["groups"].take()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rewind {
    offset: Value,
}

async fn rewind(
    caller: Caller,
    group: Group,
    Body(Rewind { offset }): Body<Rewind>,
) -> Result<StatusCode> {
    let text = offset.as_str().map_or_else(|| offset.to_string(), String::from);
    change(caller, group, Some(text.parse().map_err(ApiError::bad)?)).await
}

async fn change(
    caller: Caller,
    Path((vhost, stream, name)): Group,
    to: Option<Offset>,
) -> Result<StatusCode> {
    caller
        .triage(&vhost, &stream, "change a group", Triage::Group { name, to })
        .await
        .map(|_| StatusCode::NO_CONTENT)
}
