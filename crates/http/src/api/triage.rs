//! Browse, redrive, drop and pause, under `/api/queues/{vhost}/{name}`.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::info;
use warren_core::{Call, MessageId, Name, Reply, State, Triage};

use crate::Server;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::json::{Body, message};

const USUAL_PAGE: u32 = 100;
const LONGEST_PAGE: u32 = 1000;

/// A redrive with no rate is waited for this long, so that a small one is over by its answer.
const WAIT_FOR_REDRIVE: Duration = Duration::from_secs(3);

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/queues/{vhost}/{name}/messages", get(browse))
        .route("/queues/{vhost}/{name}/redrive", post(redrive))
        .route("/queues/{vhost}/{name}/drop", post(drop_messages))
        .route("/queues/{vhost}/{name}/pause", put(async |queue| pause(queue, true).await))
        .route("/queues/{vhost}/{name}/resume", put(async |queue| pause(queue, false).await))
}

/// The queue that a request names.
struct Target {
    caller: Caller,
    vhost: Name,
    name: Name,
}

impl FromRequestParts<Server> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, server: &Server) -> Result<Self, ApiError> {
        let Ok(caller) = Caller::from_request_parts(request, server).await;
        let path = Path::from_request_parts(request, server).await;
        let Path((vhost, name)) = path.map_err(|cause| ApiError::BadRequest(cause.body_text()))?;
        Ok(Self { caller, vhost, name })
    }
}

impl Target {
    async fn ask(&self, triage: Triage) -> Result<Reply, ApiError> {
        self.caller.call(&self.vhost, Call::Triage { queue: self.name.clone(), triage }).await
    }

    /// Returns how many messages it chose.
    async fn change(&self, verb: &str, triage: Triage) -> Result<u64, ApiError> {
        let Reply::Counts { messages, .. } = self.ask(triage).await? else {
            unreachable!("a change is answered by a count")
        };
        info!(user = ?self.caller.account.name, vhost = ?self.vhost, queue = ?self.name, messages, "{verb}");
        Ok(messages)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    state: Option<State>,
    limit: Option<u32>,
    after: Option<String>,
}

async fn browse(
    queue: Target,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let Query(Page { state, limit, after }) = page?;
    let browse = Triage::Browse {
        state: state.unwrap_or(State::Ready),
        after: after.as_deref().map(str::parse).transpose()?,
        limit: limit.unwrap_or(USUAL_PAGE).min(LONGEST_PAGE),
    };
    let Reply::Listed(listed) = queue.ask(browse).await? else {
        unreachable!("browsing is answered by a list")
    };
    Ok(Json(listed.iter().map(message::describe_listed).collect()))
}

fn parse_ids(ids: Option<Vec<String>>) -> Result<Option<Vec<MessageId>>, ApiError> {
    Ok(ids.map(|ids| ids.iter().map(|id| id.parse()).collect()).transpose()?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redrive {
    state: State,
    ids: Option<Vec<String>>,
    rate: Option<NonZeroU32>,
}

async fn redrive(
    queue: Target,
    Body(Redrive { state, ids, rate }): Body<Redrive>,
) -> Result<Json<Value>, ApiError> {
    let redrive = Triage::Redrive { state, ids: parse_ids(ids)?, rate: rate.map(u32::from) };
    let messages = queue.change("redrive", redrive).await?;
    let (deadline, mut pause) = (Instant::now() + WAIT_FOR_REDRIVE, Duration::from_millis(1));
    loop {
        let now = queue.caller.queue(&queue.vhost, &queue.name).await?;
        if now.redriving == 0 || rate.is_some() || Instant::now() + pause > deadline {
            return Ok(Json(
                json!({ "messages": messages, "pending": now.redriving, "left": now.not_redriven }),
            ));
        }
        sleep(pause).await;
        pause += pause / 2;
    }
}

/// A misspelt `ids` must not mean all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Dropping {
    state: State,
    ids: Option<Vec<String>>,
}

async fn drop_messages(
    queue: Target,
    Body(Dropping { state, ids }): Body<Dropping>,
) -> Result<Json<Value>, ApiError> {
    let messages = queue.change("drop", Triage::Drop { state, ids: parse_ids(ids)? }).await?;
    Ok(Json(json!({ "messages": messages })))
}

async fn pause(queue: Target, is_paused: bool) -> Result<StatusCode, ApiError> {
    queue.change(if is_paused { "pause" } else { "resume" }, Triage::Pause(is_paused)).await?;
    Ok(StatusCode::NO_CONTENT)
}
