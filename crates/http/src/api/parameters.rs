//! Global parameters, of which only `cluster_name` has an effect, and runtime parameters, of which
//! there are none.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Name, View};

use super::{cluster_name, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::Body;

pub(super) fn routes() -> Router<Server> {
    let none = get(async || Json(json!([])));
    Router::new()
        .route("/cluster-name", get(name).put(rename))
        .route(
            "/global-parameters",
            get(async |caller: Caller| caller.global_parameters().await.map(Json)),
        )
        .route("/global-parameters/{name}", get(one).put(set).delete(remove))
        .route("/parameters", none.clone())
        .route("/parameters/{component}", none.clone())
        .route("/parameters/{component}/{vhost}", none)
        .route(
            "/parameters/{component}/{vhost}/{name}",
            get(async || ApiError::not_found()).put(refuse),
        )
}

impl Caller {
    pub(crate) async fn global_parameters(&self) -> Result<Vec<Value>> {
        let all: BTreeMap<Name, String> = self.view(None, View::GlobalParameters).await?;
        Ok(all
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": value.parse::<Value>().ok() }))
            .collect())
    }
}

async fn name(caller: Caller) -> Json<Value> {
    Json(json!({ "name": cluster_name(&caller.broker).await }))
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn rename(caller: Caller, Body(Named { name }): Body<Named>) -> Result<StatusCode> {
    set(caller, Path("cluster_name".into()), Body(Given { value: name.into() }))
        .await
        .map(|_| StatusCode::NO_CONTENT)
}

async fn one(caller: Caller, Path(name): Path<String>) -> Result<Json<Value>> {
    only(caller.global_parameters().await?.into_iter().filter(|it| it["name"] == name).collect())
        .map(Json)
}

#[derive(Deserialize)]
struct Given {
    value: Value,
}

async fn set(
    caller: Caller,
    Path(name): Path<Name>,
    Body(given): Body<Given>,
) -> Result<StatusCode> {
    caller.put(Edit::GlobalParameter { name, to: Some(given.value.to_string()) }).await
}

async fn remove(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.delete(Edit::GlobalParameter { name, to: None }).await
}

async fn refuse(Path((component, ..)): Path<(String, String, String)>) -> ApiError {
    ApiError::bad(format!(
        "Warren has no component '{component}': there are no shovels and no federation"
    ))
}
