//! One queue.

use maud::{Markup, html};
use warren_core::{
    Advice, Alert, Allowed, Binding, ConsumerSummary, Destination, Name, Provenance, QueueSummary,
    Reading, State, StreamSummary, View,
};

use super::Page;
use super::connections::consumers;
use super::dead::redrive_progress;
use super::overview::{advice_row, alert_row};
use super::queues::{marks, utilisation};
use crate::api::only;
use crate::console::chart::charts;
use crate::console::graph::binding_key;
use crate::console::layout::{Tab, button, card, empty, figure, in_vhost, or_dash, table, tile};
use crate::console::params::{Params, link, link_to};
use crate::console::visit::Visit;
use crate::console::words::{self, number};
use crate::json::value;

const MOST_BINDINGS: usize = 100;

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (caller, (vhost, name)) = (&visit.caller, params.place());
    let within = Some(&vhost);
    let queue: QueueSummary =
        only(caller.view(within, View::Queue { name: name.clone(), with_history: true }).await?)?;
    let may: Allowed = caller.view(within, View::Allowed { queue: name.clone() }).await?;
    let readers: Vec<ConsumerSummary> =
        caller.view(within, View::Consumers { queue: Some(name.clone()) }).await?;
    let bindings = caller
        .view(
            within,
            View::Bindings { source: None, destination: Some(Destination::Queue(name.clone())) },
        )
        .await?;
    let (alerts, advice): (Vec<Alert>, Vec<Advice>) = (
        caller.view(within, View::Alerts { queue: Some(name.clone()), most: None }).await?,
        caller.view(within, View::Advice).await?,
    );
    let warnings = alerts
        .iter()
        .map(alert_row)
        .chain(advice.iter().filter(|it| it.queue.as_ref() == Some(&name)).map(advice_row));
    let warnings = Vec::from_iter(warnings);

    let (place, reading) = (
        [("vhost", &*vhost), ("name", &*name)],
        queue.traffic.as_ref().map(|traffic| &traffic.reading),
    );
    let body = html! {
        header.title {
            h1 { span.name { (name) } (in_vhost(&vhost)) (marks(&queue)) }
            div.buttons {
                @if may.configure { (visit.form("", &place, if queue.is_paused { button("resume", "primary", "Resume") } else { button("pause", "", "Pause") })) }
                @if may.read && queue.stream.is_none() { (visit.form("", &place, button("purge", "danger", "Purge"))) }
                @if may.configure { (visit.form("", &[place[0], place[1], ("then", "queues")], button("delete-queue", "danger", "Delete"))) }
            }
        }
        section.card.attention hidden[warnings.is_empty() && queue.redriving == 0] {
            ul { @for row in &warnings { (row) } }
            (redrive_progress(&name, queue.redriving, queue.redrive_size))
        }
        (figures(&queue, reading, may))
        (charts(reading.unwrap_or(&Reading { history: vec![Default::default(); 61], ..Reading::default() }), &queue.depth))
        @if let Some(stream) = &queue.stream { (card("Consumer groups", groups(&visit, &place, stream, may))) }
        (card("Consumers", consumers(&readers, false)))
        div.columns { (card("Settings", settings(&queue))) (card("Bindings", sources(&vhost, bindings))) }
        @if may.publish { (card("Publish a message", publish_form(&visit, &place))) }
    };
    Ok(visit.live_page(Tab::Queues, &name, body))
}

fn figures(queue: &QueueSummary, reading: Option<&Reading>, may: Allowed) -> Markup {
    let browse = |state| {
        may.read.then(|| {
            link(
                "messages",
                &[("vhost", &queue.vhost), ("name", &queue.name), ("state", words::state(state))],
            )
        })
    };
    let depth = &queue.depth;
    if let Some(StreamSummary { offsets, .. }) = queue.stream.as_deref() {
        return html! {
            div.tiles {
                (tile("Messages", number(depth.ready), browse(State::Ready))) (tile("Size", words::bytes(queue.ready_bytes), None))
                (tile("First offset", number(offsets.start), None)) (tile("Next offset", number(offsets.end), None))
            }
        };
    }
    html! {
        div.tiles {
            (tile("Ready", number(depth.ready), browse(State::Ready)))
            (tile("Unacked", number(depth.leased), None))
            (tile("Delayed", number(depth.delayed), browse(State::Delayed)))
            (tile("Parked", number(depth.parked), browse(State::Parked)))
            (tile("Oldest", or_dash(depth.oldest_age.map(words::duration)), None))
            (tile("Drains in", or_dash(words::time_to_drain(depth.ready, reading)), None))
            (tile("Utilisation", or_dash(utilisation(queue)), None))
        }
    }
}

fn groups(visit: &Visit, place: &[(&str, &str)], stream: &StreamSummary, may: Allowed) -> Markup {
    let controls = html! {
        input name="offset" value="first" size="8" aria-label="Where to move it: first, next, an offset, or an age such as 2h";
        (button("move-group", "", "Move")) (button("delete-group", "danger", "Delete"))
    };
    let rows = html! {
        @for group in &stream.groups { tr {
            td { a.name href=(link_to("queue", place[0].1, &group.queue)) { (group.name) } }
            td.number { (figure(group.lag)) } td.number.minor { (figure(group.parked)) } td.number.minor { (figure(group.consumers.into())) }
            td.actions { @if may.configure { (visit.form("buttons", &[place, &[("group", &group.name)]].concat(), controls.clone())) } }
        } }
    };
    match stream.groups.is_empty() {
        true => empty("There are none. A consumer starts one with the argument x-stream-group."),
        false => table(&["Group", "#Lag", "#Parked~", "#Consumers~", ""], rows),
    }
}

fn settings(queue: &QueueSummary) -> Markup {
    let (spec, policies) = (&queue.spec, &queue.policies);
    let in_force = Vec::from_iter(policies.in_force(spec.arguments.as_table()));
    let policy = |tier: &str, policy: &Option<std::sync::Arc<warren_core::Policy>>| {
        html! { @if let Some(policy) = policy { (tier) " " a href=(link("policies", &[("vhost", &queue.vhost)])) { (policy.name) } } }
    };
    let traits = [
        (spec.durable, "durable"),
        (!spec.durable, "transient"),
        (spec.exclusive, "exclusive"),
        (spec.auto_delete, "auto-delete"),
    ];
    let is_setting = |key: &[u8]| {
        key == b"x-queue-type"
            || in_force.iter().any(|it| key.strip_prefix(b"x-") == Some(it.0.as_bytes()))
    };
    let rows = html! {
        tr { td { "type" } td { (spec.kind()) @for (_, name) in traits.iter().filter(|it| it.0) { ", " (name) } } td.muted { "declaration" } }
        @for (key, setting, provenance) in &in_force { tr {
            td { (key) }
            td.name {
                @match (*key, setting.as_str()) {
                    ("dead-letter-exchange", Some(name)) => a href=(link_to("exchange", &queue.vhost, name)) { (crate::console::layout::exchange_name(name)) },
                    _ => (setting),
                }
            }
            td.muted { @match provenance {
                Provenance::Argument => "argument",
                Provenance::Policy => (policy("policy", &policies.policy)),
                Provenance::OperatorPolicy => (policy("operator policy", &policies.operator)),
            } }
        } }
        @if queue.stream.is_none() && in_force.iter().all(|it| it.0 != "delivery-limit") { tr { td { "delivery-limit" } td { (or_dash(queue.delivery_limit)) } td.muted { "default" } } }
        @for (key, other) in spec.arguments.as_table().iter().filter(|(key, _)| !is_setting(key)) {
            tr { td.name { (String::from_utf8_lossy(key)) } td.name { (value(other)) } td.muted { (if key.starts_with(b"x-sqs-") { "SQS" } else { "argument, with no effect" }) } }
        }
    };
    table(&["Setting", "Value", "From"], rows)
}

fn sources(vhost: &str, bindings: Vec<(Name, Binding)>) -> Markup {
    let rows = html! {
        @for (_, binding) in bindings.iter().take(MOST_BINDINGS) {
            tr { td { a.name href=(link_to("exchange", vhost, &binding.source)) { (binding.source) } } td.name { code { (binding_key(binding)) } } }
        }
    };
    html! {
        @if bindings.is_empty() { (empty("Only the default exchange leads here, by the queue's name.")) } @else { (table(&["From exchange", "Key"], rows)) }
        @if bindings.len() > MOST_BINDINGS { footer.pager.muted { "And " (number((bindings.len() - MOST_BINDINGS) as u64)) " more" } }
    }
}

fn publish_form(visit: &Visit, place: &[(&str, &str)]) -> Markup {
    let fields = html! {
        label.wide { "Body" textarea name="body" rows="3" {} }
        label { "Headers, as JSON" input name="headers" placeholder=r#"{"tenant": "acme"}"#; }
        label { "Content type" input name="type" maxlength="255" placeholder="application/json"; }
        div.wide { (button("publish", "primary", "Publish")) }
    };
    visit.form("fields", place, fields)
}
