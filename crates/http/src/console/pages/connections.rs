//! Connections, with their channels and consumers.

use maud::{Markup, html};
use warren_core::{Assurance, ChannelSummary, ConnectionSummary, ConsumerSummary, Tag, View};
use warren_engine::unix_time;

use super::message::entries;
use super::{Page, vhost_names};
use crate::api::only;
use crate::console::layout::{
    Tab, badge, button, card, empty, facts, figure, in_vhost, pager, queue_link, search, table,
};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;
use crate::console::words;
use crate::json;

const MOST_ROWS: usize = 200;

fn title(it: &ConnectionSummary) -> String {
    format!("{} {}", it.client.program(), it.client.peer).trim().into()
}

fn connection_link(it: &ConnectionSummary) -> Markup {
    html! { a.name href=(link("connection", &[("name", &it.client.name)])) { (words::shortened(&title(it), 80)) } }
}

fn state(it: &ConnectionSummary) -> Markup {
    html! {
        @if let Some(alarm) = it.blocked { (badge("warn", &format!("blocked: {alarm}"))) } @else { (badge("good", "running")) }
        @if it.client.is_encrypted { " " (badge("", "TLS")) }
    }
}

fn age(it: &ConnectionSummary) -> String {
    words::duration(unix_time().saturating_sub(it.client.connected_at))
}

pub(super) async fn list(visit: Visit, params: Params) -> Page {
    let all: Vec<ConnectionSummary> =
        visit.caller.view(params.vhost().as_ref(), View::Connections { name: None }).await?;
    let searchable =
        Vec::from_iter(all.into_iter().map(|it| (format!("{} {}", title(&it), it.user), it)));
    let connections = params.listing("", false).select(
        searchable,
        |(text, it)| (&it.vhost, text),
        |(_, a), (_, b)| b.blocked.is_some().cmp(&a.blocked.is_some()),
    )?;
    let rows = html! {
        @for (_, it) in &connections.items { tr {
            td { (connection_link(it)) } td { (it.user) (in_vhost(&it.vhost)) } td { (state(it)) }
            td.number.minor { (figure(it.channels.into())) } td.minor { (it.client.node) } td.number.minor { (age(it)) }
        } }
    };
    let body = html! {
        header.title { h1 { "Connections" } (search("connections", &params, "Program, address or user", &vhost_names(&visit).await?)) }
        section.card {
            @if connections.items.is_empty() { (empty(if connections.total == 0 { "No client is connected." } else { "No connection matches." })) } @else {
                (table(&["Client", "User", "State", "#Channels~", "Node~", "#Open for~"], rows)) (pager("connections", &params, &connections, "connection"))
            }
        }
    };
    Ok(visit.live_page(Tab::Connections, "Connections", body))
}

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (caller, name) = (&visit.caller, params.get("name"));
    let it: ConnectionSummary =
        only(caller.view(None, View::Connections { name: Some(name.into()) }).await?)?;
    let mut channels: Vec<ChannelSummary> =
        caller.view(None, View::Channels { connection: Some(name.into()) }).await?;
    let mut readers: Vec<ConsumerSummary> =
        caller.view(Some(&it.vhost), View::Consumers { queue: None }).await?;
    channels.sort_unstable_by_key(|channel| channel.number);
    readers.retain(|reader| reader.connection.client.name == name);

    let rows = html! {
        @for channel in channels.iter().take(MOST_ROWS) { tr {
            td { (channel.number) }
            td { (match channel.assurance { Assurance::None => "no confirms", Assurance::Confirms => "confirms", Assurance::Transactions => "transactions" }) }
            td.number { (figure(channel.published)) } td.number.minor { (figure(channel.unconfirmed)) }
            td.number.minor { (figure(channel.consumers.into())) } td.number { (figure(channel.unsettled)) }
        } }
    };
    let about = [
        ("User", html! { (it.user) (in_vhost(&it.vhost)) }),
        ("Address", html! { (name) }),
        ("Node", html! { (it.client.node) }),
        ("Open for", html! { (age(&it)) }),
        ("Login", html! { (it.client.mechanism) }),
        (
            "Heartbeat",
            html! { @if it.client.heartbeat == 0 { "off" } @else { (it.client.heartbeat) " s" } },
        ),
    ];
    let mut properties =
        json::table(it.client.properties.as_table()).as_object().cloned().unwrap_or_default();
    properties.remove("capabilities");
    let may_close = visit.has(Tag::Administrator) || it.user == caller.account.name;
    let body = html! {
        header.title {
            h1 { span.name { (title(&it)) } " " (state(&it)) }
            @if may_close { (visit.form("", &[("name", name), ("then", "connections")], button("close", "danger", "Close"))) }
        }
        div.columns { (card("About", facts(about))) (card("What it says of itself", facts(entries(&properties)))) }
        (card("Channels", if channels.is_empty() { empty("It has no channel.") } else { table(&["Channel", "Publishes with", "#Published", "#Unconfirmed~", "#Consumers~", "#Unacked"], rows) }))
        (card("Consumers", consumers(&readers, true)))
    };
    Ok(visit.live_page(Tab::Connections, &title(&it), body))
}

/// Each is named by its queue, or else by its client.
pub(super) fn consumers(all: &[ConsumerSummary], names_queues: bool) -> Markup {
    let rows = html! {
        @for it in all.iter().take(MOST_ROWS) { tr {
            td {
                @if names_queues { (queue_link(&it.connection.vhost, &it.consume.queue)) } @else { (connection_link(&it.connection)) }
                @if it.is_active == Some(false) { " " (badge("", "waiting")) }
                @if it.consume.no_ack { " " (badge("warn", "auto-ack")) }
            }
            td.minor.name.muted { (it.consume.tag) }
            td.number { @if it.prefetch == 0 { "no limit" } @else { (it.prefetch) } }
            td.number { (figure(it.unsettled.into())) }
        } }
    };
    html! {
        @if all.is_empty() { (empty("There are none.")) } @else { (table(&[if names_queues { "Queue" } else { "Client" }, "Tag~", "#Prefetch", "#Unacked"], rows)) }
        @if all.len() > MOST_ROWS { footer.pager.muted { "And " (words::number((all.len() - MOST_ROWS) as u64)) " more" } }
    }
}
