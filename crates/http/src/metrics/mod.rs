//! `/metrics`, with RabbitMQ's names and paths, and Warren's own series for each queue.

mod node;
mod queues;
mod text;

use std::mem;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use warren_core::{Actor, QueueSummary, Tag};

use self::queues::{COMPATIBLE, Family, OWN};
use self::text::{Text, labels};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::{Server, api};

/// Each holds a summary of every queue until it has been read.
static SCRAPES: Semaphore = Semaphore::const_new(4);

const CHUNK: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Aggregated,
    PerObject,
    Detailed,
}

const PATHS: [(&str, Endpoint); 3] = [
    ("/metrics", Endpoint::Aggregated),
    ("/metrics/per-object", Endpoint::PerObject),
    ("/metrics/detailed", Endpoint::Detailed),
];

pub(crate) fn routes() -> Router<Server> {
    PATHS.into_iter().fold(Router::new(), |routes, (path, endpoint)| {
        let handler = async move |caller: Caller, server, query| {
            caller.require(Tag::Monitoring)?;
            scrape(server, caller.account.actor(), endpoint, query).await
        };
        routes.route(path, get(handler))
    })
}

pub(crate) fn public_routes() -> Router<Server> {
    PATHS.into_iter().fold(Router::new(), |routes, (path, endpoint)| {
        routes.route(
            path,
            get(async move |server, query| scrape(server, Actor::Broker, endpoint, query).await),
        )
    })
}

async fn scrape(
    State(server): State<Server>,
    actor: Actor,
    endpoint: Endpoint,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response> {
    let turn = SCRAPES.acquire().await.expect("it is never closed");
    let asked = |key: &str| {
        Vec::from_iter(
            query.iter().filter(|(name, _)| name == key).map(|(_, value)| value.as_str()),
        )
    };
    let (mut text, broker) = (Text::default(), &server.broker);
    let own = OWN.map(|family| ("warren_queue_", family));
    let (name, mut families) = match endpoint {
        Endpoint::Aggregated => {
            ("aggregated", Vec::from_iter(own.into_iter().filter(|_| broker.leads())))
        }
        Endpoint::PerObject => (
            "per-object",
            COMPATIBLE.into_iter().map(|(_, it)| ("rabbitmq_queue_", it)).chain(own).collect(),
        ),
        Endpoint::Detailed => {
            let chosen =
                COMPATIBLE.into_iter().filter(|(family, _)| asked("family").contains(family));
            ("detailed", chosen.map(|(_, it)| ("rabbitmq_detailed_queue_", it)).collect())
        }
    };
    families.retain(|_| asked("queues") != ["off"]);
    node::write_identity(&mut text, broker, name).await;
    if endpoint != Endpoint::Detailed {
        node::write(&mut text, &server, &actor, endpoint == Endpoint::Aggregated).await;
    }
    let mut queues = match families.is_empty() {
        true => Vec::new(),
        false => match api::queues::all(broker, actor, None).await {
            Err(ApiError::Unavailable(_)) => Vec::new(),
            other => other?,
        },
    };
    // The names of exclusive queues are made up for each connection, and each would be a new series.
    let vhosts = asked("vhost");
    queues.retain(|it| {
        (endpoint != Endpoint::Aggregated || !it.spec.exclusive)
            && (vhosts.is_empty() || vhosts.contains(&&*it.vhost))
    });

    let scrape =
        Scrape { text, families, queues, labels: Vec::new(), family: 0, queue: 0, _turn: turn };
    let chunks = futures_util::stream::try_unfold(scrape, async |scrape| {
        spawn_blocking(|| scrape.next_chunk()).await
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(chunks))
        .into_response())
}

/// Is written as it is read: the text for very many queues is far larger than their summaries.
struct Scrape {
    text: Text,
    families: Vec<(&'static str, Family)>,
    queues: Vec<QueueSummary>,
    labels: Vec<String>,
    /// How far it has come.
    family: usize,
    queue: usize,
    _turn: SemaphorePermit<'static>,
}

impl Scrape {
    fn next_chunk(mut self) -> Option<(String, Self)> {
        let unlabelled = &self.queues[self.labels.len()..];
        self.labels.extend(
            unlabelled.iter().map(|it| labels(&[("vhost", &it.vhost), ("queue", &it.name)])),
        );
        while let Some((prefix, family)) =
            self.families.get(self.family).filter(|_| self.text.out.len() < CHUNK)
        {
            if self.queue == 0 {
                self.text.family(&format!("{prefix}{}", family.name), family.kind, family.help);
            }
            match self.queues.get(self.queue) {
                Some(queue) => {
                    (family.write)(&mut self.text, &self.labels[self.queue], queue);
                    self.queue += 1;
                }
                None => (self.family, self.queue) = (self.family + 1, 0),
            }
        }
        Some((mem::take(&mut self.text.out), self)).filter(|(chunk, _)| !chunk.is_empty())
    }
}
