//! Global parameters, of which only `cluster_name` has an effect, and runtime parameters, which
//! are another way to reach limits and operator policies.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Limit, Name, Tier, View};

use super::policies::GivenPolicy;
use super::{cluster_name, limits, only};
use crate::Server;
use crate::caller::Caller;
use crate::definitions::parameters_of;
use crate::error::{ApiError, Result};
use crate::json::{Body, Object};

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/cluster-name", get(name).put(rename))
        .route(
            "/global-parameters",
            get(async |caller: Caller| caller.global_parameters().await.map(Json)),
        )
        .route("/global-parameters/{name}", get(one).put(set).delete(remove))
        .route("/parameters", get(list))
        .route("/parameters/{component}", get(list))
        .route("/parameters/{component}/{vhost}", get(list))
        .route(
            "/parameters/{component}/{vhost}/{name}",
            get(async |caller, at| only(list(caller, at).await?.0).map(Json))
                .put(set_runtime)
                .delete(clear),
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

#[derive(Deserialize)]
struct Place {
    component: Option<Name>,
    vhost: Option<Name>,
    name: Option<Name>,
}

async fn list(
    caller: Caller,
    Path(Place { component, vhost, name }): Path<Place>,
) -> Result<Json<Vec<Value>>> {
    let mut all = parameters_of(&caller.vhosts(vhost.as_ref()).await?);
    all.retain(|it| {
        [("component", &component), ("name", &name)]
            .iter()
            .all(|(key, wanted)| wanted.iter().all(|wanted| it[key] == **wanted))
    });
    Ok(Json(all))
}

async fn set_runtime(
    caller: Caller,
    Path((component, vhost, name)): Path<(String, Name, Name)>,
    Body(Given { value }): Body<Given>,
) -> Result<StatusCode> {
    match &*component {
        "operator_policy" => {
            let policy = GivenPolicy::deserialize(value)
                .map_err(ApiError::bad)?
                .into_policy(Tier::Operator, name.clone());
            caller
                .put(Edit::Policy { vhost, tier: Tier::Operator, name, to: Some(policy.into()) })
                .await
        }
        "vhost-limits" => {
            set_limits(caller, vhost, Object::try_from(value).map_err(ApiError::bad)?).await
        }
        _ => Err(ApiError::bad(format!(
            "there is no component '{component}': no shovels, and no federation"
        ))),
    }
}

async fn clear(
    caller: Caller,
    Path((component, vhost, name)): Path<(String, Name, Name)>,
) -> Result<StatusCode> {
    match &*component {
        "operator_policy" => {
            caller.delete(Edit::Policy { vhost, tier: Tier::Operator, name, to: None }).await
        }
        "vhost-limits" => set_limits(caller, vhost, Object::default()).await,
        _ => Err(ApiError::not_found()),
    }
}

/// Those that are not given are lifted.
async fn set_limits(caller: Caller, vhost: Name, Object(given): Object) -> Result<StatusCode> {
    let lifted = [Limit::MaxConnections, Limit::MaxQueues].map(|limit| Ok((limit, None)));
    let all =
        lifted.into_iter().chain(given.iter().map(|(name, value)| limits::parse(name, value)));
    let edits =
        all.map(|it| it.map(|(limit, to)| Edit::VhostLimit { vhost: vhost.clone(), limit, to }));
    caller.edit(edits.collect::<Result<Vec<_>>>()?).await.map(|_| StatusCode::NO_CONTENT)
}
