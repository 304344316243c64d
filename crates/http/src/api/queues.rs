//! `/api/queues`.

use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use warren_core::{
    Actor, Call, ConsumerSummary, Directory, Measure, Name, QueueId, QueueSpec, QueueSummary,
    Reading, View,
};
use warren_engine::Broker;
use warren_wire::{Table, TableBuf};

use super::clients::describe_consumer;
use super::{Scope, check_name, made, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, Fields, Flag, merged, stats, table};
use crate::listing::{Listing, Selection};

/// So few that the dispatcher's other work does not notice.
const QUEUES_IN_A_QUERY: usize = 500;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/queues", get(list))
        .route("/queues/detailed", get(list))
        .route("/queues/{vhost}", get(list))
        .route("/queues/{vhost}/{name}", get(one).put(declare).delete(remove))
        .route("/queues/{vhost}/{name}/contents", delete(purge))
}

/// What the dispatcher can rank all queues by, without describing them.
fn measure(field: &str) -> Option<Measure> {
    Some(match field {
        "messages" => Measure::Messages,
        "messages_ready" => Measure::Ready,
        "messages_unacknowledged" => Measure::Leased,
        "messages_delayed" => Measure::Delayed,
        "messages_parked" => Measure::Parked,
        "oldest_message_age_ms" => Measure::OldestAge,
        "consumers" => Measure::Consumers,
        _ => {
            let name = field.strip_prefix("message_stats.")?.strip_suffix("_details.rate")?;
            Measure::Rate(stats::OF_A_QUEUE.iter().find(|(known, _)| *known == name)?.1)
        }
    })
}

async fn choose(directory: Vec<Directory>, listing: Listing) -> Result<Selection<QueueId>> {
    spawn_blocking(move || {
        let all = directory.iter().flat_map(|it| {
            it.queues.iter().map(|(name, id, rank)| (&*it.vhost, &**name, *id, *rank))
        });
        let Selection { items, filtered, total } =
            listing.select(all.collect(), |it| (it.0, it.1), |a, b| a.3.total_cmp(&b.3))?;
        Ok(Selection { items: items.into_iter().map(|it| it.2).collect(), filtered, total })
    })
    .await?
}

async fn summarise(
    broker: &Broker,
    actor: &Actor,
    ids: &[QueueId],
    with_history: bool,
) -> Result<Vec<QueueSummary>> {
    let mut queues = Vec::with_capacity(ids.len());
    for ids in ids.chunks(QUEUES_IN_A_QUERY) {
        queues.extend(
            broker
                .view::<Vec<_>>(actor.clone(), None, View::Queues { ids: ids.into(), with_history })
                .await?,
        );
    }
    Ok(queues)
}

/// In the order in which they were made.
pub(crate) async fn all(
    broker: &Broker,
    actor: Actor,
    vhost: Option<Name>,
) -> Result<Vec<QueueSummary>> {
    let directory: Vec<Directory> =
        broker.view(actor.clone(), vhost, View::Directory { ranked_by: None }).await?;
    let ids = spawn_blocking(move || {
        let mut ids =
            Vec::from_iter(directory.into_iter().flat_map(|it| it.queues).map(|(_, id, _)| id));
        ids.sort_unstable();
        ids
    });
    summarise(broker, &actor, &ids.await?, false).await
}

impl Caller {
    /// The listing is sorted by name, or by what the dispatcher can rank.
    pub(crate) async fn page_of_queues(
        &self,
        vhost: Option<&Name>,
        listing: Listing,
        with_history: bool,
    ) -> Result<Selection<QueueSummary>> {
        let directory =
            self.view(vhost, View::Directory { ranked_by: measure(listing.sort()) }).await?;
        let Selection { items, filtered, total } = choose(directory, listing).await?;
        // History is for a page's worth.
        let with_history = with_history && items.len() <= QUEUES_IN_A_QUERY;
        Ok(Selection {
            items: summarise(&self.broker, &self.account.actor(), &items, with_history).await?,
            filtered,
            total,
        })
    }
}

async fn list(caller: Caller, Path(scope): Path<Scope>, listing: Listing) -> Result<Response> {
    let is_ranked =
        measure(listing.sort()).is_some() || matches!(listing.sort(), "" | "name" | "vhost");
    let chosen = if is_ranked { listing.clone() } else { listing.unpaged() };
    let Selection { mut items, filtered, total } =
        caller.page_of_queues(scope.vhost.as_ref(), chosen, listing.wants_history()).await?;
    let hosts = Hosts::of(&caller.broker);
    spawn_blocking(move || {
        items
            .iter_mut()
            .flat_map(|it| &mut it.traffic)
            .for_each(|it| listing.trim_history(&mut it.reading));
        let (selection, describe) =
            (Selection { items, filtered, total }, |queue: &_| describe(queue, &hosts));
        match is_ranked {
            true => Ok(listing.write(&selection, describe)),
            false => listing.sort_and_write(selection, |it| (&it.vhost, &it.name), describe),
        }
    })
    .await?
}

impl Caller {
    pub(crate) async fn queue(&self, vhost: &Name, name: &Name) -> Result<QueueSummary> {
        only(self.view(Some(vhost), View::Queue { name: name.clone(), with_history: false }).await?)
    }
}

async fn one(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Listing,
) -> Result<Json<Value>> {
    let view = View::Queue { name: name.clone(), with_history: listing.wants_history() };
    let mut queue: QueueSummary = only(caller.view(Some(&vhost), view.clone()).await?)?;
    // Its first message is on its way from the disk.
    for millis in [1, 4, 16] {
        if queue.head_timestamp.is_none() {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            queue = only(caller.view(Some(&vhost), view.clone()).await?)?;
        }
    }
    queue.traffic.iter_mut().for_each(|it| listing.trim_history(&mut it.reading));
    let consumers: Vec<ConsumerSummary> =
        caller.view(Some(&vhost), View::Consumers { queue: Some(name) }).await?;
    let details =
        json!({ "consumer_details": Value::from_iter(consumers.iter().map(describe_consumer)) });
    Ok(Json(listing.columns_of(merged(describe(&queue, &Hosts::of(&caller.broker)), details))))
}

#[derive(Deserialize)]
pub(crate) struct GivenQueue {
    durable: Option<Flag>,
    #[serde(default)]
    auto_delete: Flag,
    #[serde(default)]
    arguments: Fields,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl GivenQueue {
    /// Whether it has a type beside its arguments.
    pub fn is_typed(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| !kind.is_empty())
    }

    pub fn into_spec(self) -> QueueSpec {
        let Fields(mut arguments) = self.arguments;
        // RabbitMQ has exported this for a vhost with no default.
        if arguments
            .as_table()
            .get("x-queue-type")
            .is_some_and(|kind| kind.as_str() == Some("undefined"))
        {
            arguments = arguments.as_table().without(&["x-queue-type"]);
        }
        if let Some(kind) = self.kind.filter(|kind| {
            !matches!(&**kind, "" | "classic") && arguments.as_table().get("x-queue-type").is_none()
        }) {
            arguments.push("x-queue-type", warren_wire::Value::text(&kind));
        }
        QueueSpec {
            durable: self.durable.is_none_or(|it| it.0),
            exclusive: false,
            auto_delete: self.auto_delete.0,
            arguments,
        }
    }
}

async fn declare(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Body(given): Body<GivenQueue>,
) -> Result<StatusCode> {
    check_name(&name)?;
    let existed = caller.queue(&vhost, &name).await.is_ok();
    caller
        .call(&vhost, Call::DeclareQueue { name, spec: given.into_spec(), server_named: false })
        .await?;
    Ok(made(existed))
}

/// A misspelt one must not mean that there is no condition.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Conditions {
    pub if_unused: bool,
    if_empty: bool,
}

async fn remove(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    conditions: Result<Query<Conditions>, QueryRejection>,
) -> Result<StatusCode> {
    let Query(Conditions { if_unused, if_empty }) = conditions?;
    let existed = caller.queue(&vhost, &name).await.is_ok();
    caller.call(&vhost, Call::DeleteQueue { name, if_unused, if_empty }).await?;
    existed.then_some(StatusCode::NO_CONTENT).ok_or_else(ApiError::not_found)
}

async fn purge(caller: Caller, Path((vhost, name)): Path<(Name, Name)>) -> Result<StatusCode> {
    caller.call(&vhost, Call::PurgeQueue { name }).await.map(|_| StatusCode::NO_CONTENT)
}

/// The nodes that every queue is on.
struct Hosts {
    leader: Option<String>,
    members: Vec<String>,
    online: Vec<String>,
}

impl Hosts {
    fn of(broker: &Broker) -> Self {
        let (members, status) = (broker.members(), broker.last_status());
        let is_down = |name: &String| {
            status.iter().flat_map(|it| &it.members).any(|it| it.name == *name && !it.running)
        };
        Self {
            leader: broker.leader(),
            online: members.iter().filter(|name| !is_down(name)).cloned().collect(),
            members,
        }
    }
}

pub(crate) fn definition(queue: &QueueSummary) -> Value {
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "type": queue.spec.kind(),
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "arguments": table(queue.spec.arguments.as_table()),
    })
}

fn describe(queue: &QueueSummary, hosts: &Hosts) -> Value {
    let policies = TableBuf::from_iter(
        queue.policies.in_force(Table::default()).map(|(key, value, _)| (key, value)),
    );
    let state = json!({
        "exclusive": queue.spec.exclusive,
        "node": hosts.leader,
        "leader": hosts.leader,
        "members": hosts.members,
        "online": hosts.online,
        "state": "running",
        "paused": queue.is_paused,
        "owner": queue.owner,
        "policy": queue.policies.policy.as_ref().map(|it| &it.name),
        "operator_policy": queue.policies.operator.as_ref().map(|it| &it.name),
        "effective_policy_definition": table(policies.as_table()),
        "delivery_limit": queue.delivery_limit.map_or(json!("unlimited"), Value::from),
        "consumers": queue.consumers,
        "consumer_utilisation": queue.utilisation(),
        "consumer_capacity": queue.utilisation(),
        "exclusive_consumer_tag": queue.exclusive_consumer,
        "single_active_consumer_tag": queue.single_active_consumer,
        "message_bytes": queue.ready_bytes + queue.leased_bytes,
        "message_bytes_ready": queue.ready_bytes,
        "message_bytes_unacknowledged": queue.leased_bytes,
        "head_message_timestamp": queue.head_timestamp,
        "messages_redriving": queue.redriving,
        "messages_not_redriven": queue.not_redriven,
        "dropped": Value::from_iter(queue.drops.by_cause()),
    });
    let reading = queue.traffic.as_ref().map(|traffic| &traffic.reading);
    let traffic = reading
        .map(|reading| json!({ "message_stats": stats::counts(reading, &stats::OF_A_QUEUE) }));
    let depth = stats::depth(&queue.depth, reading.unwrap_or(&Reading::default()));
    [
        definition(queue),
        depth,
        traffic.into(),
        queue.stream.as_deref().map(super::streams::describe).into(),
    ]
    .into_iter()
    .fold(state, merged)
}
