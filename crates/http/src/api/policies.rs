//! Policies and operator policies.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{ApplyTo, Edit, Name, Policy, Tier};

use super::{Scope, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, Fields, table};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    let of = |tier| {
        let routes = Router::new().route("/", get(list)).route("/{vhost}", get(list));
        routes.route("/{vhost}/{name}", get(one).put(set).delete(remove)).layer(Extension(tier))
    };
    Router::new().nest("/policies", of(Tier::User)).nest("/operator-policies", of(Tier::Operator))
}

async fn find(caller: &Caller, tier: Tier, scope: Scope) -> Result<Vec<(Name, Arc<Policy>)>> {
    let vhosts = caller.vhosts(scope.vhost.as_ref()).await?.into_iter();
    let all = vhosts.flat_map(|(vhost, it)| {
        it.policies.into_values().map(move |policy| (vhost.clone(), policy))
    });
    Ok(all
        .filter(|(_, it)| it.tier == tier && scope.name.iter().all(|name| it.name == *name))
        .collect())
}

async fn list(
    caller: Caller,
    Extension(tier): Extension<Tier>,
    Path(scope): Path<Scope>,
    listing: Listing,
) -> Result<Response> {
    listing
        .respond(
            find(&caller, tier, scope).await?,
            |(vhost, it)| (vhost, &it.name),
            |(vhost, it)| describe(vhost, it),
        )
        .await
}

async fn one(
    caller: Caller,
    Extension(tier): Extension<Tier>,
    Path(scope): Path<Scope>,
) -> Result<Json<Value>> {
    let (vhost, policy) = only(find(&caller, tier, scope).await?)?;
    Ok(Json(describe(&vhost, &policy)))
}

#[derive(Deserialize)]
pub(crate) struct GivenPolicy {
    pattern: String,
    #[serde(rename = "apply-to", alias = "apply_to")]
    apply_to: Option<ApplyTo>,
    priority: Option<i32>,
    definition: Fields,
}

impl GivenPolicy {
    pub fn into_policy(self, tier: Tier, name: Name) -> Policy {
        let (apply_to, priority) = (self.apply_to.unwrap_or_default(), self.priority.unwrap_or(0));
        Policy {
            name,
            tier,
            pattern: self.pattern,
            apply_to,
            priority,
            definition: self.definition.0,
        }
    }
}

async fn set(
    caller: Caller,
    Extension(tier): Extension<Tier>,
    Path((vhost, name)): Path<(Name, Name)>,
    Body(given): Body<GivenPolicy>,
) -> Result<StatusCode> {
    caller.set_policy(vhost, given.into_policy(tier, name)).await
}

impl Caller {
    pub(crate) async fn set_policy(&self, vhost: Name, policy: Policy) -> Result<StatusCode> {
        if policy.definition.as_table().is_empty() {
            return Err(ApiError::bad("a policy's definition needs at least one key"));
        }
        self.put(Edit::Policy {
            vhost,
            tier: policy.tier,
            name: policy.name.clone(),
            to: Some(policy.into()),
        })
        .await
    }
}

async fn remove(
    caller: Caller,
    Extension(tier): Extension<Tier>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    caller.delete(Edit::Policy { vhost, tier, name, to: None }).await
}

pub(crate) fn describe(vhost: &str, policy: &Policy) -> Value {
    json!({
        "vhost": vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "priority": policy.priority,
        "definition": table(policy.definition.as_table()),
    })
}
