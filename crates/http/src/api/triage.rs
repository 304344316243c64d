//! Dead letters by group, and browse, redrive, drop and pause under `/api/queues/{vhost}/{name}`.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::info;
use warren_core::{
    Call, Choice, DeadLetters, GroupId, Listed, MessageId, Name, QueueSummary, Reply, State,
    Triage, View,
};

use super::Scope;
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, merged, message};

const USUAL_PAGE: u32 = 100;
const LONGEST_PAGE: u32 = 1000;
const LONGEST_SEARCH: usize = 1024;

/// A redrive with no rate is waited for this long, so that a small one is over by its answer.
const WAIT_FOR_REDRIVE: Duration = Duration::from_secs(3);

type Queue = Path<(Name, Name)>;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/dead-letters", get(dead_letters))
        .route("/dead-letters/{vhost}", get(dead_letters))
        .route("/queues/{vhost}/{name}/messages", get(browse))
        .route("/queues/{vhost}/{name}/redrive", post(redrive).delete(stop_redrive))
        .route("/queues/{vhost}/{name}/drop", post(drop_messages))
        .route(
            "/queues/{vhost}/{name}/pause",
            put(async |caller, queue| pause(caller, queue, true).await),
        )
        .route(
            "/queues/{vhost}/{name}/resume",
            put(async |caller, queue| pause(caller, queue, false).await),
        )
}

pub(super) fn listed(reply: Reply) -> Vec<Listed> {
    let Reply::Listed(listed) = reply else { unreachable!("browsing is answered by a list") };
    listed
}

/// A group as text: its key, and what was searched for.
pub(crate) fn group_id(key: u64, search: &str) -> String {
    format!("{key:016x}{search}")
}

pub(crate) fn choice(ids: Option<Vec<String>>, group: Option<&str>) -> Result<Choice> {
    match (ids, group) {
        (None, None) => Ok(Choice::All),
        (Some(ids), None) => {
            Ok(Choice::Ids(ids.iter().map(|id| id.parse()).collect::<Result<_, _>>()?))
        }
        (None, Some(text)) => {
            let group = text.split_at_checked(16).and_then(|(key, search)| {
                Some(GroupId { key: u64::from_str_radix(key, 16).ok()?, search: search.into() })
            });
            group
                .map(Choice::Group)
                .ok_or_else(|| ApiError::bad(format!("{text:?} is not the id of a group")))
        }
        (Some(_), Some(_)) => Err(ApiError::bad("give ids or a group, not both")),
    }
}

impl Caller {
    /// It waits a moment for those that are on their way from the disk.
    pub(crate) async fn dead_letters(
        &self,
        vhost: Option<&Name>,
        queue: Option<Name>,
        search: &str,
    ) -> Result<Vec<DeadLetters>> {
        if search.len() > LONGEST_SEARCH {
            return Err(ApiError::bad(format!("a search has at most {LONGEST_SEARCH} bytes")));
        }
        let view = View::DeadLetters { queue, search: search.trim().into() };
        let found: Vec<DeadLetters> = self.view(vhost, view.clone()).await?;
        if found.iter().all(|it| it.unsorted == 0) {
            return Ok(found);
        }
        sleep(Duration::from_millis(25)).await;
        self.view(vhost, view).await
    }

    pub(crate) async fn browse(
        &self,
        vhost: &Name,
        queue: &Name,
        (state, choice): (State, Choice),
        after: Option<MessageId>,
        limit: u32,
    ) -> Result<Vec<Listed>> {
        let triage = Triage::Browse { state, choice, after, limit };
        self.call(vhost, Call::Triage { queue: queue.clone(), triage }).await.map(listed)
    }

    /// Returns how many messages it chose.
    pub(crate) async fn triage(
        &self,
        vhost: &Name,
        queue: &Name,
        verb: &str,
        triage: Triage,
    ) -> Result<u64> {
        let Reply::Counts { messages, .. } =
            self.call(vhost, Call::Triage { queue: queue.clone(), triage }).await?
        else {
            unreachable!("a change is answered by a count")
        };
        info!(user = ?self.account.name, ?vhost, ?queue, messages, "{verb}");
        Ok(messages)
    }

    /// The queue, once its redrive is over or the time is up.
    pub(crate) async fn after_redrive(
        &self,
        vhost: &Name,
        queue: &Name,
        patience: Duration,
    ) -> Result<QueueSummary> {
        let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(1));
        loop {
            let now = self.queue(vhost, queue).await?;
            if now.redriving == 0 || Instant::now() + pause > deadline {
                return Ok(now);
            }
            sleep(pause).await;
            pause += pause / 2;
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    queue: Option<Name>,
    #[serde(default)]
    search: String,
}

async fn dead_letters(
    caller: Caller,
    Path(scope): Path<Scope>,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Json<Value>> {
    let Query(Search { queue, search }) = search?;
    let describe = |it: DeadLetters| {
        let groups = it.groups.map(|groups| {
            Value::from_iter(groups.iter().map(|group| {
                let figures = json!({ "id": group_id(group.key, &it.search), "messages": group.count, "oldest_age_ms": group.oldest_age, "owner": group.owner });
                merged(json!(group.epitaph), figures)
            }))
        });
        json!({ "vhost": it.vhost, "queue": it.queue, "messages": it.count, "unsorted": it.unsorted, "redriving": it.redriving, "groups": groups })
    };
    Ok(Json(
        caller
            .dead_letters(scope.vhost.as_ref(), queue, &search)
            .await?
            .into_iter()
            .map(describe)
            .collect(),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    state: Option<State>,
    group: Option<String>,
    limit: Option<u32>,
    after: Option<String>,
}

async fn browse(
    caller: Caller,
    Path((vhost, queue)): Queue,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Value>> {
    let Query(Page { state, group, limit, after }) = page?;
    let (wanted, after) = (
        (state.unwrap_or(State::Ready), choice(None, group.as_deref())?),
        after.as_deref().map(str::parse).transpose()?,
    );
    let listed = caller
        .browse(&vhost, &queue, wanted, after, limit.unwrap_or(USUAL_PAGE).min(LONGEST_PAGE))
        .await?;
    Ok(Json(listed.iter().map(message::describe_listed).collect()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redrive {
    state: State,
    ids: Option<Vec<String>>,
    group: Option<String>,
    rate: Option<NonZeroU32>,
}

async fn redrive(
    caller: Caller,
    Path((vhost, queue)): Queue,
    Body(Redrive { state, ids, group, rate }): Body<Redrive>,
) -> Result<Json<Value>> {
    let redrive = Triage::Redrive {
        state,
        choice: choice(ids, group.as_deref())?,
        rate: rate.map(u32::from),
    };
    let messages = caller.triage(&vhost, &queue, "redrive", redrive).await?;
    let now = caller
        .after_redrive(&vhost, &queue, rate.map_or(WAIT_FOR_REDRIVE, |_| Duration::ZERO))
        .await?;
    Ok(Json(json!({ "messages": messages, "pending": now.redriving, "left": now.not_redriven })))
}

async fn stop_redrive(caller: Caller, Path((vhost, queue)): Queue) -> Result<Json<Value>> {
    Ok(Json(
        json!({ "left": caller.triage(&vhost, &queue, "stop a redrive", Triage::StopRedrive).await? }),
    ))
}

/// A misspelt `ids` must not mean all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Dropping {
    state: State,
    ids: Option<Vec<String>>,
    group: Option<String>,
}

async fn drop_messages(
    caller: Caller,
    Path((vhost, queue)): Queue,
    Body(Dropping { state, ids, group }): Body<Dropping>,
) -> Result<Json<Value>> {
    let dropping = Triage::Drop { state, choice: choice(ids, group.as_deref())? };
    Ok(Json(json!({ "messages": caller.triage(&vhost, &queue, "drop", dropping).await? })))
}

async fn pause(caller: Caller, Path((vhost, queue)): Queue, is_paused: bool) -> Result<StatusCode> {
    caller
        .triage(
            &vhost,
            &queue,
            if is_paused { "pause" } else { "resume" },
            Triage::Pause(is_paused),
        )
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
