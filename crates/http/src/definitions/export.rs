//! Writes definitions.

use std::collections::HashSet;

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_core::{
    Binding, Destination, ExchangeSummary, Grants, Name, Tag, Tier, User, VhostSettings, View,
};

use crate::api::{Scope, bindings, exchanges, permissions, policies, queues, users, vhosts};
use crate::caller::Caller;
use crate::error::Result;
use crate::json::merged;
use crate::{RABBITMQ_VERSION, VERSION};

/// The parts are read one after another. What refers to something that came or went meanwhile is
/// left out, so that the file can always be imported.
pub(crate) async fn download(
    caller: Caller,
    Path(Scope { vhost, .. }): Path<Scope>,
) -> Result<impl IntoResponse> {
    caller.require(Tag::Administrator)?;
    let vhosts = caller.vhosts(vhost.as_ref()).await?;
    let mut exchanges: Vec<ExchangeSummary> =
        caller.view(vhost.as_ref(), View::Exchanges { name: None }).await?;
    let mut queues = queues::all(&caller.broker, caller.account.actor(), vhost.clone()).await?;
    let mut bindings: Vec<(Name, Binding)> =
        caller.view(vhost.as_ref(), View::Bindings { source: None, destination: None }).await?;
    let head = match &vhosts[..] {
        [only] if vhost.is_some() => json!({ "metadata": vhosts::definition(only)["metadata"] }),
        _ => accounts(&caller, &vhosts).await?,
    };

    let write = move || {
        let known = HashSet::<&Name>::from_iter(vhosts.iter().map(|(name, _)| name));
        exchanges.retain(|it| known.contains(&it.vhost));
        queues.retain(|it| {
            known.contains(&it.vhost)
                && !it.spec.exclusive
                && (!it.name.starts_with("amq.") || it.name.starts_with("amq.gen-"))
        });
        let ends = exchanges.iter().map(|it| (&it.vhost, Destination::Exchange(it.name.clone())));
        let ends = HashSet::<_>::from_iter(
            ends.chain(queues.iter().map(|it| (&it.vhost, Destination::Queue(it.name.clone())))),
        );
        bindings.retain(|(vhost, it)| {
            [Destination::Exchange(it.source.clone()), it.destination.clone()]
                .map(|end| ends.contains(&(vhost, end)))
                == [true; 2]
        });
        let (policies, parameters) = policies_and_parameters(&vhosts);
        let sections = [
            ("policies", policies),
            ("parameters", parameters),
            ("queues", queues.iter().map(queues::definition).collect()),
            (
                "exchanges",
                exchanges
                    .iter()
                    .filter(|it| !it.name.starts_with("amq."))
                    .map(exchanges::definition)
                    .collect(),
            ),
            ("bindings", bindings.iter().map(bindings::definition).collect()),
        ];
        let versions = json!({ "rabbit_version": RABBITMQ_VERSION, "rabbitmq_version": RABBITMQ_VERSION, "product_name": "Warren", "product_version": VERSION });
        let mut file = merged(head, versions);
        for (section, mut entries) in sections {
            // One vhost's file can be imported into any other.
            entries
                .iter_mut()
                .filter(|_| vhost.is_some())
                .filter_map(Value::as_object_mut)
                .for_each(|it| drop(it.remove("vhost")));
            file[section] = entries.into();
        }
        file.to_string()
    };
    Ok(([(CONTENT_TYPE, "application/json")], tokio::task::spawn_blocking(write).await?))
}

async fn accounts(caller: &Caller, vhosts: &[(Name, VhostSettings)]) -> Result<Value> {
    let users: Vec<(Name, User)> = caller.view(None, View::Users { name: None }).await?;
    let mut grants: Vec<(Name, Grants)> = caller.view(None, View::Grants).await?;
    let is_user = |name: &Name| users.binary_search_by_key(&name, |(name, _)| name).is_ok();
    grants.retain_mut(|(vhost, grants)| {
        grants.permissions.retain(|user, _| is_user(user));
        grants.topics.retain(|user, _| is_user(user));
        vhosts.binary_search_by_key(&&*vhost, |(name, _)| name).is_ok()
    });
    Ok(json!({
        "users": Value::from_iter(users.iter().map(users::describe)),
        "vhosts": Value::from_iter(vhosts.iter().map(vhosts::definition)),
        "permissions": Value::from_iter(grants.iter().flat_map(permissions::describe)),
        "topic_permissions": Value::from_iter(grants.iter().flat_map(permissions::describe_topics)),
        "global_parameters": caller.global_parameters().await?,
    }))
}

/// To RabbitMQ, limits and operator policies are parameters.
fn policies_and_parameters(vhosts: &[(Name, VhostSettings)]) -> (Vec<Value>, Vec<Value>) {
    let (mut policies, mut parameters) = (Vec::new(), Vec::new());
    for (vhost, settings) in vhosts {
        let parameter = |component, name: &str, value: Value| json!({ "vhost": vhost, "component": component, "name": name, "value": value });
        parameters.extend(
            (!settings.limits.is_empty())
                .then(|| parameter("vhost-limits", "limits", json!(settings.limits))),
        );
        for policy in settings.policies.values() {
            let described = policies::describe(vhost, policy);
            let value = ["pattern", "apply-to", "priority", "definition"]
                .map(|key| (key, described[key].clone()));
            match policy.tier {
                Tier::User => policies.push(described),
                Tier::Operator => parameters.push(parameter(
                    "operator_policy",
                    &policy.name,
                    Value::from_iter(value),
                )),
            }
        }
    }
    (policies, parameters)
}

pub(crate) fn parameters_of(vhosts: &[(Name, VhostSettings)]) -> Vec<Value> {
    policies_and_parameters(vhosts).1
}
