//! Permissions, and topic permissions.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Grants, Name, Permissions, TopicPermissions, View};

use super::{Scope, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, merged};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/permissions", get(list))
        .route("/vhosts/{vhost}/permissions", get(list))
        .route("/users/{user}/permissions", get(list))
        .route("/permissions/{vhost}/{user}", get(one).put(grant).delete(revoke))
        .route("/topic-permissions", get(list_topics))
        .route("/vhosts/{vhost}/topic-permissions", get(list_topics))
        .route("/users/{user}/topic-permissions", get(list_topics))
        .route(
            "/topic-permissions/{vhost}/{user}",
            get(topics_of_one).put(grant_topic).delete(revoke_topics),
        )
        .route("/topic-permissions/{vhost}/{user}/{exchange}", delete(revoke_topics))
}

pub(crate) fn describe((vhost, grants): &(Name, Grants)) -> Vec<Value> {
    grants
        .permissions
        .iter()
        .map(|(user, it)| merged(json!({ "user": user, "vhost": vhost }), json!(it)))
        .collect()
}

pub(crate) fn describe_topics((vhost, grants): &(Name, Grants)) -> Vec<Value> {
    let all = grants
        .topics
        .iter()
        .flat_map(|(user, topics)| topics.iter().map(move |(exchange, it)| (user, exchange, it)));
    all.map(|(user, exchange, it)| {
        merged(json!({ "user": user, "vhost": vhost, "exchange": exchange }), json!(it))
    })
    .collect()
}

async fn find(
    caller: &Caller,
    scope: Scope,
    describe: fn(&(Name, Grants)) -> Vec<Value>,
) -> Result<Vec<Value>> {
    let mut all: Vec<(Name, Grants)> = caller.view(scope.vhost.as_ref(), View::Grants).await?;
    if let Some(user) = &scope.user {
        caller.user(user).await?;
        for (_, Grants { permissions, topics }) in &mut all {
            permissions.retain(|name, _| name == user);
            topics.retain(|name, _| name == user);
        }
    }
    Ok(all.iter().flat_map(describe).collect())
}

fn identify(grant: &Value) -> (&str, &str) {
    ["vhost", "user"].map(|key| grant[key].as_str().unwrap_or_default()).into()
}

async fn list(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    listing.respond(find(&caller, scope, describe).await?, identify, Value::clone).await
}

async fn one(caller: Caller, Path(scope): Path<Scope>) -> Result<Json<Value>> {
    only(find(&caller, scope, describe).await?).map(Json)
}

async fn grant(
    caller: Caller,
    Path((vhost, user)): Path<(Name, Name)>,
    Body(to): Body<Permissions>,
) -> Result<StatusCode> {
    caller.put(Edit::Permissions { vhost, user, to: Some(to) }).await
}

async fn revoke(caller: Caller, Path((vhost, user)): Path<(Name, Name)>) -> Result<StatusCode> {
    caller.delete(Edit::Permissions { vhost, user, to: None }).await
}

async fn list_topics(
    caller: Caller,
    Path(scope): Path<Scope>,
    listing: Listing,
) -> Result<Response> {
    listing.respond(find(&caller, scope, describe_topics).await?, identify, Value::clone).await
}

async fn topics_of_one(caller: Caller, Path(scope): Path<Scope>) -> Result<Json<Vec<Value>>> {
    let found = find(&caller, scope, describe_topics).await?;
    (!found.is_empty()).then_some(Json(found)).ok_or_else(ApiError::not_found)
}

#[derive(Deserialize)]
pub(crate) struct GivenTopic {
    exchange: Name,
    write: String,
    read: String,
}

impl GivenTopic {
    pub fn into_edit(self, vhost: Name, user: Name) -> Edit {
        let Self { exchange, write, read } = self;
        Edit::TopicPermissions {
            vhost,
            user,
            exchange: Some(exchange),
            to: Some(TopicPermissions { write, read }),
        }
    }
}

async fn grant_topic(
    caller: Caller,
    Path((vhost, user)): Path<(Name, Name)>,
    Body(given): Body<GivenTopic>,
) -> Result<StatusCode> {
    caller.put(given.into_edit(vhost, user)).await
}

#[derive(Deserialize)]
struct Topics {
    vhost: Name,
    user: Name,
    exchange: Option<Name>,
}

async fn revoke_topics(
    caller: Caller,
    Path(Topics { vhost, user, exchange }): Path<Topics>,
) -> Result<StatusCode> {
    caller.delete(Edit::TopicPermissions { vhost, user, exchange, to: None }).await
}
