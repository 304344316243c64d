//! Reads definitions, as RabbitMQ 3 and 4 export them and as people write them.

use std::collections::{BTreeMap, HashSet};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;
use warren_core::{
    Actor, Binding, Destination, Edit, Name, Permissions, Policy, Tag, Tier, is_standard_exchange,
};
use warren_engine::Broker;

use crate::api::bindings::Kind;
use crate::api::exchanges::GivenExchange;
use crate::api::permissions::GivenTopic;
use crate::api::policies::GivenPolicy;
use crate::api::queues::GivenQueue;
use crate::api::users::GivenUser;
use crate::api::vhosts::GivenVhost;
use crate::api::{Scope, limits};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Fields, Object, Short, Upload, parse};

pub(crate) const LONGEST_FILE: usize = 256 << 20;

/// How the policy keys start that are for mirroring, federation and sharding.
const USELESS_KEYS: [&str; 6] = [
    "ha-",
    "federation-",
    "queue-master-locator",
    "target-group-size",
    "shards-per-node",
    "routing-key",
];

#[derive(Deserialize)]
struct Named<T> {
    name: Name,
    vhost: Option<Name>,
    #[serde(default)]
    limits: Object,
    #[serde(flatten)]
    given: T,
}

#[derive(Deserialize)]
struct Granted<T> {
    user: Name,
    vhost: Option<Name>,
    #[serde(flatten)]
    given: T,
}

#[derive(Deserialize)]
struct Parameter {
    #[serde(default)]
    component: String,
    value: Value,
}

#[derive(Deserialize)]
struct GivenBinding {
    vhost: Option<Name>,
    source: Name,
    destination: Name,
    #[serde(default)]
    destination_type: Kind,
    #[serde(default)]
    routing_key: Short,
    #[serde(default)]
    arguments: Fields,
}

#[derive(Deserialize)]
pub struct Definitions {
    users: Option<Vec<Named<GivenUser>>>,
    vhosts: Option<Vec<Named<GivenVhost>>>,
    permissions: Option<Vec<Granted<Permissions>>>,
    topic_permissions: Option<Vec<Granted<GivenTopic>>>,
    global_parameters: Option<Vec<Named<Parameter>>>,
    parameters: Option<Vec<Named<Parameter>>>,
    policies: Option<Vec<Named<GivenPolicy>>>,
    exchanges: Option<Vec<Named<GivenExchange>>>,
    queues: Option<Vec<Named<GivenQueue>>>,
    bindings: Option<Vec<GivenBinding>>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

pub(super) async fn upload(
    caller: Caller,
    Path(Scope { vhost, .. }): Path<Scope>,
    request: Request,
) -> Result<Response> {
    caller.require(Tag::Administrator)?;
    let file = Upload::read(request, LONGEST_FILE).await?.file;
    Ok(match caller.import(file, vhost).await? {
        skipped if skipped.is_empty() => StatusCode::NO_CONTENT.into_response(),
        skipped => Json(json!({ "skipped": skipped })).into_response(),
    })
}

impl Caller {
    pub(crate) async fn import(&self, file: Bytes, vhost: Option<Name>) -> Result<Vec<String>> {
        self.vhosts(vhost.as_ref()).await?;
        let definitions = tokio::task::spawn_blocking(move || Definitions::parse(&file)).await??;
        definitions.import(&self.broker, self.account.actor(), vhost).await
    }
}

/// Says which entry an error is about.
fn within(section: &str, at: usize, name: &str) -> impl Fn(ApiError) -> ApiError {
    move |cause| match cause {
        ApiError::BadRequest(cause) => {
            ApiError::bad(format!("{section}[{at}] ('{name}'): {cause}"))
        }
        other => other,
    }
}

fn entries<T>(section: Option<Vec<T>>) -> impl Iterator<Item = (usize, T)> {
    section.into_iter().flatten().enumerate()
}

impl Definitions {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parse(bytes).map_err(ApiError::BadRequest)
    }

    /// All of it, or none. Returns a sentence for each thing that it has skipped.
    pub async fn import(
        mut self,
        broker: &Broker,
        actor: Actor,
        into: Option<Name>,
    ) -> Result<Vec<String>> {
        let mut plan = Plan { into, edits: Vec::new(), skipped: Vec::new() };
        let unknown = self.rest.iter().filter(|(key, value)| {
            *key != "limits" && value.as_array().is_some_and(|it| !it.is_empty())
        });
        plan.skipped
            .extend(unknown.map(|(key, _)| format!("section '{key}': there is no such section")));
        if plan.into.is_none() {
            plan.add_accounts(&mut self, broker).await?;
        } else if self.users.iter().flatten().next().is_some()
            || self.permissions.iter().flatten().next().is_some()
        {
            plan.skipped.push("users and permissions: the import is into one vhost".into());
        }
        let Plan { edits, mut skipped, .. } =
            tokio::task::spawn_blocking(move || plan.add_contents(self).map(|()| plan)).await??;

        let edited = broker.edit(actor, edits).await.map_err(|cause| match cause.into() {
            ApiError::NotFound(cause) => ApiError::BadRequest(cause),
            other => other,
        })?;
        skipped
            .extend(edited.unchanged.into_iter().map(|why| format!("what exists is kept: {why}")));
        skipped.iter().for_each(|what| warn!("an import has skipped {what:?}"));
        Ok(skipped)
    }
}

struct Plan {
    into: Option<Name>,
    edits: Vec<Edit>,
    skipped: Vec<String>,
}

impl Plan {
    fn vhost(&self, named: Option<Name>) -> Name {
        self.into.clone().or(named).unwrap_or("/".into())
    }

    async fn add_accounts(&mut self, file: &mut Definitions, broker: &Broker) -> Result<()> {
        for (at, Named { name, limits, given, .. }) in entries(file.users.take()) {
            let place = within("users", at, &name);
            self.edits.push(Edit::User {
                name: name.clone(),
                to: Some(given.into_edit(broker).await.map_err(&place)?),
            });
            self.add_limits(limits, |limit, to| Edit::UserLimit { user: name.clone(), limit, to })
                .map_err(place)?;
        }
        for (at, Named { name, limits, mut given, .. }) in entries(file.vhosts.take()) {
            if given.forget_stream_default() {
                self.skipped.push(format!(
                    "the default queue type of vhost '{name}': a stream is asked for by name"
                ));
            }
            let place = within("vhosts", at, &name);
            self.edits.push(Edit::Vhost {
                name: name.clone(),
                to: Some(given.into_edit().map_err(&place)?),
            });
            self.add_limits(limits, |limit, to| Edit::VhostLimit {
                vhost: name.clone(),
                limit,
                to,
            })
            .map_err(place)?;
        }
        for (_, Granted { user, vhost, given }) in entries(file.permissions.take()) {
            self.edits.push(Edit::Permissions { vhost: self.vhost(vhost), user, to: Some(given) });
        }
        for (_, Granted { user, vhost, given }) in entries(file.topic_permissions.take()) {
            self.edits.push(given.into_edit(self.vhost(vhost), user));
        }
        for (_, Named { name, given, .. }) in entries(file.global_parameters.take()) {
            // These two are RabbitMQ's notes to itself.
            if !matches!(&*name, "internal_cluster_id" | "imported_definition_hash_value") {
                self.edits.push(Edit::GlobalParameter { name, to: Some(given.value.to_string()) });
            }
        }
        Ok(())
    }

    fn add_limits(
        &mut self,
        Object(given): Object,
        edit: impl Fn(warren_core::Limit, Option<u32>) -> Edit,
    ) -> Result<()> {
        for (name, value) in given {
            let (limit, to) = limits::parse(&name, &value)?;
            self.edits.push(edit(limit, to));
        }
        Ok(())
    }

    fn add_contents(&mut self, file: Definitions) -> Result<()> {
        let mut policies = Vec::from_iter(
            entries(file.policies)
                .map(|(_, it)| (self.vhost(it.vhost), it.given.into_policy(Tier::User, it.name))),
        );
        for (at, parameter) in entries(file.parameters) {
            let name = parameter.name.clone();
            policies.extend(self.add_parameter(parameter).map_err(within(
                "parameters",
                at,
                &name,
            ))?);
        }
        self.add_policies(policies);

        // Their bindings go with them.
        let mut left_out = HashSet::new();
        for (at, Named { name, vhost, given, .. }) in
            entries(file.exchanges).filter(|(_, it)| !it.name.is_empty())
        {
            let (vhost, is_plugins) = (self.vhost(vhost), given.is_of_a_plugin());
            match given.into_spec() {
                _ if is_standard_exchange(&name) => {}
                Ok(spec) if !name.starts_with("amq.") => {
                    self.edits.push(Edit::Exchange { vhost, name, spec })
                }
                Err(cause) if !is_plugins => return Err(within("exchanges", at, &name)(cause)),
                other => {
                    let why = other
                        .err()
                        .map_or("its name is reserved".into(), |cause| cause.to_string());
                    self.skipped.push(format!(
                        "exchange '{name}' in vhost '{vhost}', and its bindings: {why}"
                    ));
                    left_out.insert((vhost, Destination::Exchange(name)));
                }
            }
        }
        for (_, Named { name, vhost, given, .. }) in entries(file.queues) {
            let (vhost, is_typed, spec) = (self.vhost(vhost), given.is_typed(), given.into_spec());
            self.edits.push(Edit::Queue { vhost, name, spec, is_typed });
        }
        for (_, given) in entries(file.bindings).filter(|(_, it)| !it.source.is_empty()) {
            let (vhost, source) = (self.vhost(given.vhost), given.source);
            let destination = given.destination_type.named(given.destination);
            if source.starts_with("amq.rabbitmq.") && !is_standard_exchange(&source) {
                self.skipped.push(format!(
                    "binding from '{source}' to '{}': that exchange is RabbitMQ's own",
                    destination.name()
                ));
            } else if [Destination::Exchange(source.clone()), destination.clone()]
                .into_iter()
                .all(|end| !left_out.contains(&(vhost.clone(), end)))
            {
                let binding = Binding {
                    destination,
                    source,
                    key: given.routing_key.0,
                    arguments: given.arguments.0,
                };
                self.edits.push(Edit::Binding { vhost, binding });
            }
        }
        Ok(())
    }

    /// Returns the operator policy that it is, if it is one.
    fn add_parameter(
        &mut self,
        Named { name, vhost, given, .. }: Named<Parameter>,
    ) -> Result<Option<(Name, Policy)>> {
        let (vhost, value) =
            (self.vhost(vhost), || Object::try_from(given.value.clone()).map_err(ApiError::bad));
        match &*given.component {
            "vhost-limits" => self.add_limits(value()?, |limit, to| Edit::VhostLimit {
                vhost: vhost.clone(),
                limit,
                to,
            })?,
            "operator_policy" => {
                let policy = GivenPolicy::deserialize(Value::from_iter(value()?.0))
                    .map_err(ApiError::bad)?;
                return Ok(Some((vhost, policy.into_policy(Tier::Operator, name))));
            }
            // Its value is left out, as it may hold a password.
            other => self
                .skipped
                .push(format!("{other} '{name}' in vhost '{vhost}': there is no such component")),
        }
        Ok(None)
    }

    fn add_policies(&mut self, mut policies: Vec<(Name, Policy)>) {
        let mut weakest = BTreeMap::new();
        for (vhost, policy) in &mut policies {
            let keys =
                policy.definition.as_table().iter().filter_map(|(key, _)| str::from_utf8(key).ok());
            let useless = Vec::from_iter(
                keys.filter(|key| USELESS_KEYS.iter().any(|start| key.starts_with(start))),
            );
            self.skipped.extend(useless.iter().map(|key| {
                format!(
                    "key '{key}' of policy '{}' in vhost '{vhost}': it has no use here",
                    policy.name
                )
            }));
            policy.definition = policy.definition.as_table().without(&useless);
            if !policy.definition.as_table().is_empty() {
                let least = weakest.entry((vhost.clone(), policy.tier)).or_insert(policy.priority);
                *least = policy.priority.min(*least);
            }
        }
        for (vhost, policy) in policies {
            // One that is left empty stays if it may be what keeps a weaker one off some queues.
            let outranks = weakest
                .get(&(vhost.clone(), policy.tier))
                .is_some_and(|least| policy.priority > *least);
            if outranks || !policy.definition.as_table().is_empty() {
                self.edits.push(Edit::Policy {
                    vhost,
                    tier: policy.tier,
                    name: policy.name.clone(),
                    to: Some(policy.into()),
                });
            }
        }
    }
}
