//! The limits of vhosts and of users.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Limit, Name, User, View};

use super::Scope;
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::Body;

pub(super) fn routes() -> Router<Server> {
    let set = |edit: fn(Name, Limit, Option<u32>) -> Edit| {
        put(async move |caller, path, Body(Given { value })| {
            change(caller, path, value, edit).await
        })
        .delete(async move |caller, path| change(caller, path, (-1).into(), edit).await)
    };
    Router::new()
        .route("/vhost-limits", get(of_vhosts))
        .route("/vhost-limits/{vhost}", get(of_vhosts))
        .route(
            "/vhost-limits/{vhost}/{limit}",
            set(|vhost, limit, to| Edit::VhostLimit { vhost, limit, to }),
        )
        .route("/user-limits", get(of_users))
        .route("/user-limits/{user}", get(of_users))
        .route(
            "/user-limits/{user}/{limit}",
            set(|user, limit, to| Edit::UserLimit { user, limit, to }),
        )
}

#[derive(Deserialize)]
struct Given {
    value: Value,
}

/// A negative one is none.
pub(crate) fn parse(name: &str, value: &Value) -> Result<(Limit, Option<u32>)> {
    let limit = Limit::deserialize(Value::from(name)).map_err(ApiError::bad)?;
    let most = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    Ok((
        limit,
        most.ok_or_else(|| ApiError::bad(format!("{name} takes a whole number")))?.try_into().ok(),
    ))
}

async fn change(
    caller: Caller,
    Path((owner, name)): Path<(Name, String)>,
    value: Value,
    edit: fn(Name, Limit, Option<u32>) -> Edit,
) -> Result<StatusCode> {
    let (limit, to) = parse(&name, &value)?;
    caller.put(edit(owner, limit, to)).await
}

async fn of_vhosts(caller: Caller, Path(scope): Path<Scope>) -> Result<Json<Value>> {
    let limited = caller
        .vhosts(scope.vhost.as_ref())
        .await?
        .into_iter()
        .filter(|(_, it)| !it.limits.is_empty());
    Ok(Json(limited.map(|(vhost, it)| json!({ "vhost": vhost, "value": it.limits })).collect()))
}

async fn of_users(caller: Caller, Path(scope): Path<Scope>) -> Result<Json<Value>> {
    let users: Vec<(Name, User)> = caller.view(None, View::Users { name: scope.user }).await?;
    let limited = users.into_iter().filter(|(_, it)| !it.limits.is_empty());
    Ok(Json(limited.map(|(user, it)| json!({ "user": user, "value": it.limits })).collect()))
}
