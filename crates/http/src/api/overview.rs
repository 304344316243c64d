//! The broker at a glance: totals, alerts and advice.

use std::collections::BTreeMap;

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::{Actor, Advice, Alert, Drops, Name, Tag, Totals, View};
use warren_engine::{Broker, Status};

use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{merged, stats};
use crate::listing::Listing;
use crate::{RABBITMQ_VERSION, Server, VERSION};

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/overview", get(overview))
        .route("/whoami", get(whoami))
        .route("/alerts", get(alerts))
        .route("/advice", get(advice))
}

/// The one that an operator has given it, or else the one that it was born with.
pub(crate) async fn cluster_name(broker: &Broker) -> String {
    let parameters =
        broker.view::<BTreeMap<Name, String>>(Actor::Broker, None, View::GlobalParameters).await;
    let given = parameters.ok().and_then(|all| serde_json::from_str(all.get("cluster_name")?).ok());
    given.unwrap_or_else(|| broker.cluster_name())
}

async fn overview(caller: Caller, listing: Listing) -> Result<Json<Value>> {
    let (broker, sees_nodes) = (&caller.broker, caller.require(Tag::Monitoring).is_ok());
    let others = broker
        .last_status()
        .into_iter()
        .flat_map(|status| status.members)
        .filter(|it| it.name != broker.node());
    let nodes = others
        .filter_map(|it| Some((it.name, it.vitals?)))
        .chain([(broker.node().into(), broker.vitals())]);
    let listeners = nodes.filter(|_| sees_nodes).flat_map(|(node, vitals)| {
        vitals.listeners.into_iter().map(move |it| json!({ "node": node, "protocol": it.protocol, "ip_address": it.address.ip(), "port": it.address.port() }))
    });
    let identity = json!({
        "node": broker.node(),
        "cluster_name": cluster_name(broker).await,
        "product_name": "Warren",
        "product_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        // Clients insist on these three. There is no Erlang, and nothing is queued to be counted.
        "erlang_version": "none",
        "erlang_full_version": "none",
        "statistics_db_event_queue": 0,
        "disable_stats": false,
        "enable_queue_totals": true,
        "rates_mode": "basic",
        "default_queue_type": "classic",
        "listeners": Value::from_iter(listeners),
    });
    let totals = View::Totals { node: None, with_history: listing.wants_history() };
    let mut totals = match caller.view::<Vec<Totals>>(None, totals).await {
        // A node with no leader still says who it is.
        Err(ApiError::Unavailable(_)) => return Ok(Json(identity)),
        totals => Totals::sum(&totals?),
    };
    listing.trim_history(&mut totals.reading);
    let Totals { connections, channels, queues, exchanges, consumers, depth, reading, .. } = totals;
    let drops = caller.view::<Drops>(None, View::Drops).await.ok();
    let figures = json!({
        "object_totals": { "connections": connections, "channels": channels, "queues": queues, "exchanges": exchanges, "consumers": consumers },
        "queue_totals": stats::depth(&depth, &reading),
        "message_stats": stats::of_a_vhost(&reading),
        "churn_rates": stats::counts(&reading, &stats::CHURN),
        "dropped": drops.map(|drops| Value::from_iter(drops.by_cause())),
    });
    Ok(Json(listing.columns_of(merged(identity, figures))))
}

async fn whoami(Caller { account, .. }: Caller) -> Json<Value> {
    Json(json!({ "name": account.name, "tags": account.user.tags }))
}

impl Caller {
    pub(crate) async fn alerts(&self, status: &Status, most: Option<usize>) -> Result<Vec<Alert>> {
        let mut alerts = status.alerts();
        match self.view::<Vec<Alert>>(None, View::Alerts { queue: None, most }).await {
            // The nodes' alerts then say why there is no leader to ask.
            Err(ApiError::Unavailable(_)) if !alerts.is_empty() => {}
            of_queues => alerts.extend(of_queues?),
        }
        alerts.sort_unstable();
        Ok(alerts)
    }
}

async fn alerts(caller: Caller) -> Result<Json<Vec<Alert>>> {
    caller.alerts(&caller.broker.status().await, None).await.map(Json)
}

async fn advice(caller: Caller) -> Result<Json<Vec<Advice>>> {
    caller.view(None, View::Advice).await.map(Json)
}
