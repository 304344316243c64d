//! The list of queues.

use maud::{Markup, html};
use warren_core::{Count, QueueSummary};

use super::{Page, vhost_names};
use crate::console::chart::sparkline;
use crate::console::layout::{
    Tab, badge, empty, figure, in_vhost, or_dash, pager, queue_link, search,
};
use crate::console::params::{Params, link_to};
use crate::console::visit::Visit;
use crate::console::words;

/// A heading, the field that it sorts by, and its classes.
const COLUMNS: [(&str, &str, &str); 12] = [
    ("Queue", "name", ""),
    ("Ready", "messages_ready", "number"),
    ("Unacked", "messages_unacknowledged", "number minor"),
    ("Delayed", "messages_delayed", "number minor"),
    ("Parked", "messages_parked", "number"),
    ("Last 5 min", "", "minor"),
    ("Oldest", "oldest_message_age_ms", "number"),
    ("In/s", "message_stats.publish_details.rate", "number minor"),
    ("Acks/s", "message_stats.ack_details.rate", "number minor"),
    ("Drains in", "", "number minor"),
    ("Consumers", "consumers", "number minor"),
    ("Owner", "", "minor"),
];

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let sort = COLUMNS
        .iter()
        .map(|it| it.1)
        .find(|field| Some(*field) == params.given("sort"))
        .unwrap_or("name");
    // Numbers start with the largest, and names with the first.
    let is_descending = (sort != "name") != (params.get("order") == "flipped");
    let queues = visit
        .caller
        .page_of_queues(params.vhost().as_ref(), params.listing(sort, is_descending), true)
        .await?;
    let heading = |(label, field, class): (&str, &str, &str)| {
        let order = if field == sort && params.given("order").is_none() { "flipped" } else { "" };
        html! {
            th class=(class) aria-sort=[(field == sort).then_some(if is_descending { "descending" } else { "ascending" })] {
                @if field.is_empty() { (label) } @else { a href=(params.link("queues", &[("sort", field), ("order", order), ("page", "")])) { (label) } }
            }
        }
    };
    let body = html! {
        header.title { h1 { "Queues" } (search("queues", &params, "Search by name", &vhost_names(&visit).await?)) }
        section.card {
            @if queues.items.is_empty() {
                (empty(if queues.total == 0 { "There are no queues yet. A program makes one by declaring it." } else { "No queue has such a name." }))
            } @else {
                div.scroll { table { thead { tr { @for column in COLUMNS { (heading(column)) } } } tbody { @for queue in &queues.items { (row(queue)) } } } }
                (pager("queues", &params, &queues, "queue"))
            }
        }
    };
    Ok(visit.live_page(Tab::Queues, "Queues", body))
}

pub(super) fn utilisation(queue: &QueueSummary) -> Option<String> {
    (queue.consumers > 0).then(|| format!("{:.0}%", queue.utilisation() * 100.0))
}

pub(super) fn marks(queue: &QueueSummary) -> Markup {
    html! {
        @if queue.is_paused { " " (badge("warn", "paused")) }
        @if queue.has_dead_letters { " " (badge("bad", "dead letters")) }
    }
}

fn row(queue: &QueueSummary) -> Markup {
    let (depth, reading) = (&queue.depth, queue.traffic.as_ref().map(|traffic| &traffic.reading));
    let rate = |count| {
        let rate = reading.map_or(0.0, |reading| reading.rates[count]);
        html! { span.zero[rate == 0.0] { (words::rate(rate)) } }
    };
    html! {
        tr {
            td { (queue_link(&queue.vhost, &queue.name)) (in_vhost(&queue.vhost)) (marks(queue)) }
            td.number { (figure(depth.ready)) }
            td.number.minor { (figure(depth.leased)) }
            td.number.minor { (figure(depth.delayed)) }
            td.number { @if depth.parked > 0 { a.alarm href=(link_to("dead", &queue.vhost, &queue.name)) { (figure(depth.parked)) } } @else { (figure(0)) } }
            td.minor { (sparkline(reading, depth)) }
            td.number { (or_dash(depth.oldest_age.map(words::duration))) }
            td.number.minor { (rate(Count::Published)) }
            td.number.minor { (rate(Count::Acked)) }
            td.number.minor { (or_dash(words::time_to_drain(depth.ready, reading))) }
            td.number.minor { (figure(queue.consumers.into())) @if let Some(share) = utilisation(queue) { " " span.muted title="Utilisation" { "· " (share) } } }
            td.minor { (or_dash(queue.owner.as_ref())) }
        }
    }
}
