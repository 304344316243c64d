//! What needs attention, and then how the broker is doing.

use maud::{Markup, html};
use warren_core::{Advice, Alert, AlertKind, Tag, Totals, View};
use warren_engine::{Gauge, MemberStatus, Role, unix_time};

use super::Page;
use crate::console::chart::charts;
use crate::console::layout::{Tab, badge, card, or_dash, table, tile};
use crate::console::params::{link, link_to};
use crate::console::visit::Visit;
use crate::console::words::{self, number};
use crate::error::ApiError;

const MOST_SHOWN: usize = 8;
const MOST_LISTED: usize = 200;

pub(super) async fn page(visit: Visit) -> Page {
    let caller = &visit.caller;
    // Asking afresh would keep the page waiting for a node that is down.
    let status = match caller.broker.last_status() {
        Some(status) => status,
        None => caller.broker.status().await,
    };
    let (alerts, advice) = (
        caller.alerts(&status, Some(MOST_LISTED)).await?,
        caller.view::<Vec<Advice>>(None, View::Advice).await.unwrap_or_default(),
    );
    let totals = match caller
        .view::<Vec<Totals>>(None, View::Totals { node: None, with_history: true })
        .await
    {
        Err(ApiError::Unavailable(_)) => None,
        totals => Some(Totals::sum(&totals?)),
    };
    let body = html! {
        header.title { h1 { "Overview" } span.muted { "Node " (status.node) " · Warren " (crate::VERSION) } }
        (attention(&alerts, &advice))
        div.stack {
            @match &totals {
                None => p.note.bad { "This node cannot reach a leader, so it knows nothing of the queues just now." },
                Some(totals) if totals.queues == 0 => (first_job(&visit)),
                Some(totals) => (figures(totals)),
            }
        }
        @if visit.has(Tag::Monitoring) { (card("Nodes", nodes(&status.members))) }
    };
    Ok(visit.live_page(
        Tab::Overview,
        &if alerts.is_empty() { "Overview".into() } else { format!("({}) Overview", alerts.len()) },
        body,
    ))
}

/// As in `max-wait`.
fn kind_in_words(kind: impl serde::Serialize) -> String {
    serde_json::json!(kind).as_str().unwrap_or_default().replace('-', " ")
}

pub(super) fn alert_row(alert: &Alert) -> Markup {
    let place = alert.vhost.as_ref().zip(alert.queue.as_ref());
    let (page, label) = if alert.kind == AlertKind::DeadLetters {
        ("dead", "See why")
    } else {
        ("queue", "Open the queue")
    };
    html! {
        li { (badge("bad", &kind_in_words(alert.kind))) p { (alert.message) } @if let Some((vhost, queue)) = place { a href=(link_to(page, vhost, queue)) { (label) } } }
    }
}

pub(super) fn advice_row(advice: &Advice) -> Markup {
    let queue = advice.queue.as_ref().map(
        |queue| html! { a href=(link_to("queue", &advice.vhost, queue)) { "Open the queue" } },
    );
    let client = || html! { a href=(link("connections", &[("q", advice.user.as_deref().unwrap_or_default())])) { "Connections" } };
    html! { li { (badge("warn", &kind_in_words(advice.kind))) p { (advice.message) " " span.muted { (advice.fix) } } (queue.unwrap_or_else(client)) } }
}

fn attention(alerts: &[Alert], advice: &[Advice]) -> Markup {
    let rows = Vec::from_iter(
        alerts.iter().map(alert_row).chain(advice.iter().take(MOST_LISTED).map(advice_row)),
    );
    let (first, rest) = rows.split_at(rows.len().min(MOST_SHOWN));
    html! {
        section.card.attention {
            @if rows.is_empty() { p.well { "Nothing needs attention." } } @else {
                h2 { "Needs attention" }
                ul { @for row in first { (row) } }
                @if !rest.is_empty() { details { summary { @if alerts.len().max(advice.len()) >= MOST_LISTED { "At least " } (rest.len()) " more" } ul { @for row in rest { (row) } } } }
            }
        }
    }
}

fn figures(totals: &Totals) -> Markup {
    let (depth, sorted) = (&totals.depth, |by| Some(link("queues", &[("sort", by)])));
    html! {
        div.tiles {
            (tile("Ready", number(depth.ready), sorted("messages_ready")))
            (tile("Unacked", number(depth.leased), sorted("messages_unacknowledged")))
            (tile("Delayed", number(depth.delayed), sorted("messages_delayed")))
            (tile("Parked", number(depth.parked), Some("./dead".into())))
            (tile("Queues", number(totals.queues), Some("./queues".into())))
            (tile("Consumers", number(totals.consumers), Some("./connections".into())))
        }
        (charts(&totals.reading, depth))
    }
}

fn first_job(visit: &Visit) -> Markup {
    let listeners = visit.caller.broker.vitals().listeners;
    let amqp = listeners.iter().find(|it| it.protocol.starts_with("amqp"));
    let body = html! {
        p { "There are no queues yet. Publish a job, and start a worker for it:" }
        pre { "warren publish emails 'hello'\nwarren work emails -- cat" }
        @if let Some(amqp) = amqp {
            p { "Or point any RabbitMQ client at port " code { (amqp.address.port()) } ". This page follows along." }
        }
    };
    card("Send a first job", body)
}

fn nodes(members: &[MemberStatus]) -> Markup {
    let gauge = |it: Gauge, what: &str| html! { span.alarm[it.has_alarm] { (words::bytes(it.level)) } " " span.muted { (what) " " (words::bytes(it.watermark)) } };
    let rows = html! {
        @for member in members { tr {
            td.name { (member.name) }
            td { @if member.running { (badge(if member.role == Role::Leader { "good" } else { "" }, &kind_in_words(member.role))) } @else { (badge("bad", "down")) } }
            td.number { (or_dash(member.lag_ms.filter(|_| member.role != Role::Leader).map(words::duration))) }
            @if let Some(it) = &member.vitals {
                td { (gauge(it.memory, "of")) }
                td { (gauge(it.disk, "over")) }
                td.number.minor { (words::duration(unix_time().saturating_sub(it.started_at))) }
            } @else { td.muted colspan="3" { (member.trouble.as_deref().unwrap_or_default()) } }
        } }
    };
    table(
        &["Node", "Role", "#Lag", "Memory and watermark", "Free disk and watermark", "#Up for~"],
        rows,
    )
}
