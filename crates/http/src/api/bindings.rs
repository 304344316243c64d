//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Binding, Call, Destination, Directory, Name, View};

use super::exchanges::real_name;
use super::{Scope, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::Result;
use crate::json::{Body, Fields, Short, merged, table};
use crate::listing::Listing;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/bindings", get(all))
        .route("/bindings/{vhost}", get(all))
        .route("/bindings/{vhost}/e/{source}/{kind}/{destination}", get(between).post(bind))
        .route("/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", get(one).delete(unbind))
        .route("/queues/{vhost}/{name}/bindings", get(to_queue))
        .route("/exchanges/{vhost}/{name}/bindings/source", get(from_exchange))
        .route("/exchanges/{vhost}/{name}/bindings/destination", get(to_exchange))
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    #[default]
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

impl Kind {
    pub fn named(self, name: Name) -> Destination {
        match self {
            Self::Queue => Destination::Queue(name),
            Self::Exchange => Destination::Exchange(real_name(name)),
        }
    }
}

#[derive(Deserialize)]
struct Ends {
    vhost: Name,
    source: Name,
    kind: Kind,
    destination: Name,
    key: Option<String>,
}

impl Caller {
    /// With the one from the default exchange that each queue has by its name.
    async fn bindings(
        &self,
        vhost: Option<&Name>,
        source: Option<Name>,
        destination: Option<Destination>,
    ) -> Result<Vec<(Name, Binding)>> {
        let mut all: Vec<_> = self
            .view(
                vhost,
                View::Bindings { source: source.clone(), destination: destination.clone() },
            )
            .await?;
        let mut add = |vhost: &Name, name: Name| {
            let (source, arguments) = Default::default();
            all.push((
                vhost.clone(),
                Binding {
                    destination: Destination::Queue(name.clone()),
                    source,
                    key: name,
                    arguments,
                },
            ))
        };
        match (source.is_none_or(|source| source.is_empty()), vhost.zip(destination)) {
            (false, _) | (_, Some((_, Destination::Exchange(_)))) => {}
            (true, Some((vhost, Destination::Queue(name)))) => {
                add(vhost, self.queue(vhost, &name).await?.name)
            }
            (true, None) => {
                for Directory { vhost, queues } in
                    self.view::<Vec<_>>(vhost, View::Directory { ranked_by: None }).await?
                {
                    queues.into_iter().for_each(|(name, ..)| add(&vhost, name));
                }
            }
        }
        Ok(all)
    }

    async fn bindings_between(
        &self,
        Ends { vhost, source, kind, destination, key }: Ends,
    ) -> Result<Vec<(Name, Binding)>> {
        let mut all = self
            .bindings(Some(&vhost), Some(real_name(source)), Some(kind.named(destination)))
            .await?;
        // People write a plain routing key there, too.
        let is_plain =
            |it: &Binding, key: &str| it.arguments.as_table().is_empty() && *it.key == *key;
        let is_exact =
            key.as_ref().is_some_and(|key| all.iter().any(|(_, it)| properties_key(it) == *key));
        all.retain(|(_, it)| {
            key.iter()
                .all(|key| if is_exact { properties_key(it) == *key } else { is_plain(it, key) })
        });
        Ok(all)
    }
}

async fn respond(listing: Listing, bindings: Vec<(Name, Binding)>) -> Result<Response> {
    listing.respond(bindings, |(vhost, it)| (vhost, &it.source), describe).await
}

async fn all(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    respond(listing, caller.bindings(scope.vhost.as_ref(), None, None).await?).await
}

async fn to_queue(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Listing,
) -> Result<Response> {
    respond(listing, caller.bindings(Some(&vhost), None, Some(Destination::Queue(name))).await?)
        .await
}

async fn from_exchange(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Listing,
) -> Result<Response> {
    let name = caller.exchange(&vhost, &real_name(name)).await?.name;
    respond(listing, caller.bindings(Some(&vhost), Some(name), None).await?).await
}

async fn to_exchange(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Listing,
) -> Result<Response> {
    let name = caller.exchange(&vhost, &real_name(name)).await?.name;
    respond(listing, caller.bindings(Some(&vhost), None, Some(Destination::Exchange(name))).await?)
        .await
}

async fn between(caller: Caller, Path(ends): Path<Ends>, listing: Listing) -> Result<Response> {
    respond(listing, caller.bindings_between(ends).await?).await
}

async fn one(caller: Caller, Path(ends): Path<Ends>) -> Result<Json<Value>> {
    Ok(Json(describe(&only(caller.bindings_between(ends).await?)?)))
}

#[derive(Deserialize)]
struct Given {
    #[serde(default)]
    routing_key: Short,
    #[serde(default)]
    arguments: Fields,
}

async fn bind(
    caller: Caller,
    Path(ends): Path<Ends>,
    Body(given): Body<Given>,
) -> Result<Response> {
    let (source, destination) = (real_name(ends.source), ends.kind.named(ends.destination.clone()));
    let binding =
        Binding { destination, source, key: given.routing_key.0, arguments: given.arguments.0 };
    let location = format!("{}/{}", escape(&ends.destination), escape(&properties_key(&binding)));
    caller.call(&ends.vhost, Call::Bind(binding)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

async fn unbind(caller: Caller, Path(ends): Path<Ends>) -> Result<StatusCode> {
    let (vhost, binding) = only(caller.bindings_between(ends).await?)?;
    caller.call(&vhost, Call::Unbind(binding)).await.map(|_| StatusCode::NO_CONTENT)
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Tells a binding from the others between the same two ends.
fn properties_key(Binding { key, arguments, .. }: &Binding) -> String {
    match (arguments.as_table(), escape(key)) {
        (arguments, key) if arguments.is_empty() => {
            if key.is_empty() {
                "~".into()
            } else {
                key
            }
        }
        (arguments, key) => format!(
            "{key}~{:016x}",
            xxhash_rust::xxh3::xxh3_64(table(arguments).to_string().as_bytes())
        ),
    }
}

pub(crate) fn definition((vhost, binding): &(Name, Binding)) -> Value {
    json!({
        "vhost": vhost,
        "source": binding.source,
        "destination": binding.destination.name(),
        "destination_type": if matches!(binding.destination, Destination::Queue(_)) { "queue" } else { "exchange" },
        "routing_key": binding.key,
        "arguments": table(binding.arguments.as_table()),
    })
}

fn describe(binding: &(Name, Binding)) -> Value {
    merged(definition(binding), json!({ "properties_key": properties_key(&binding.1) }))
}
