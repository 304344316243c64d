//! `/api/exchanges`.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Call, ExchangeKind, ExchangeSpec, ExchangeSummary, Name, VhostSettings, View};

use super::queues::Conditions;
use super::{Scope, check_name, made, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, Fields, Flag, merged, table};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/exchanges", get(list))
        .route("/exchanges/{vhost}", get(list))
        .route("/exchanges/{vhost}/{name}", get(one).put(declare).delete(remove))
}

/// A path cannot hold the default exchange's empty name.
pub(super) fn real_name(in_path: Name) -> Name {
    if &*in_path == "amq.default" { Name::default() } else { in_path }
}

impl Caller {
    /// With each vhost's default exchange.
    pub(crate) async fn exchanges(
        &self,
        vhost: Option<&Name>,
        name: Option<Name>,
    ) -> Result<Vec<ExchangeSummary>> {
        let mut all: Vec<_> = self.view(vhost, View::Exchanges { name: name.clone() }).await?;
        if name.is_none_or(|name| name.is_empty()) {
            let spec = ExchangeSpec {
                kind: ExchangeKind::Direct,
                durable: true,
                auto_delete: false,
                internal: false,
                arguments: Default::default(),
            };
            let vhosts: Vec<(Name, VhostSettings)> = self.view(vhost, View::Vhosts).await?;
            all.extend(vhosts.into_iter().map(|(vhost, _)| ExchangeSummary {
                vhost,
                name: Name::default(),
                spec: spec.clone(),
                policy: None,
                alternate: None,
            }));
        }
        Ok(all)
    }

    pub(crate) async fn exchange(&self, vhost: &Name, name: &Name) -> Result<ExchangeSummary> {
        only(self.exchanges(Some(vhost), Some(name.clone())).await?)
    }
}

async fn list(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    listing
        .respond(
            caller.exchanges(scope.vhost.as_ref(), None).await?,
            |it| (&it.vhost, &it.name),
            describe,
        )
        .await
}

async fn one(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Listing,
) -> Result<Json<Value>> {
    Ok(Json(listing.columns_of(describe(&caller.exchange(&vhost, &real_name(name)).await?))))
}

#[derive(Deserialize)]
pub(crate) struct GivenExchange {
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<Flag>,
    #[serde(default)]
    auto_delete: Flag,
    #[serde(default)]
    internal: Flag,
    #[serde(default)]
    arguments: Fields,
}

impl GivenExchange {
    pub fn is_of_a_plugin(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| kind.starts_with("x-"))
    }

    pub fn into_spec(self) -> Result<ExchangeSpec> {
        let kind = self.kind.as_deref().unwrap_or("direct");
        Ok(ExchangeSpec {
            kind: ExchangeKind::from_name(kind)
                .ok_or_else(|| ApiError::bad(format!("unknown exchange type '{kind}'")))?,
            durable: self.durable.is_none_or(|it| it.0),
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0,
        })
    }
}

async fn declare(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Body(given): Body<GivenExchange>,
) -> Result<StatusCode> {
    check_name(&name)?;
    let (name, spec) = (real_name(name), given.into_spec()?);
    let existed = caller.exchange(&vhost, &name).await.is_ok();
    caller.call(&vhost, Call::DeclareExchange { name, spec }).await.map(|_| made(existed))
}

async fn remove(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    conditions: Result<Query<Conditions>, QueryRejection>,
) -> Result<StatusCode> {
    let (name, if_unused) = (real_name(name), conditions?.if_unused);
    let existed = caller.exchange(&vhost, &name).await.is_ok();
    caller.call(&vhost, Call::DeleteExchange { name, if_unused }).await?;
    existed.then_some(StatusCode::NO_CONTENT).ok_or_else(ApiError::not_found)
}

pub(crate) fn definition(ExchangeSummary { vhost, name, spec, .. }: &ExchangeSummary) -> Value {
    json!({
        "name": name,
        "vhost": vhost,
        "type": spec.kind.name(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table(spec.arguments.as_table()),
    })
}

fn describe(exchange: &ExchangeSummary) -> Value {
    merged(definition(exchange), json!({ "policy": exchange.policy }))
}
