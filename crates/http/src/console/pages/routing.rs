//! The exchanges, and where messages go from each.

use maud::html;
use warren_core::{Name, View};

use super::{Page, vhost_names};
use crate::console::actions::json_field;
use crate::console::graph::Graph;
use crate::console::layout::{
    Tab, badge, card, empty, exchange_name, hidden, in_vhost, or_dash, pager, queue_link, search,
    table,
};
use crate::console::params::{Params, link_to};
use crate::console::visit::Visit;
use crate::console::words;
use crate::error::ApiError;
use crate::json::{Fields, Short};

const MOST_REACHED: usize = 100;

pub(super) async fn list(visit: Visit, params: Params) -> Page {
    let all = visit.caller.exchanges(params.vhost().as_ref(), None).await?;
    // Users' own come before those that every vhost has.
    let is_standard = |name: &str| name.is_empty() || name.starts_with("amq.");
    let exchanges = params.listing("", false).select(
        all,
        |it| (&it.vhost, &it.name),
        |a, b| is_standard(&a.name).cmp(&is_standard(&b.name)),
    )?;
    let rows = html! {
        @for it in &exchanges.items { tr {
            td {
                a.name href=(link_to("exchange", &it.vhost, &it.name)) { (exchange_name(&it.name)) } (in_vhost(&it.vhost))
                @if it.spec.internal { " " (badge("", "internal")) }
                @if !it.spec.durable { " " (badge("", "transient")) }
            }
            td { (it.spec.kind.name()) } td.minor { (or_dash(it.alternate.as_ref())) } td.minor { (or_dash(it.policy.as_ref())) }
        } }
    };
    let body = html! {
        header.title { h1 { "Routing" } (search("exchanges", &params, "Search exchanges", &vhost_names(&visit).await?)) }
        section.card {
            @if exchanges.items.is_empty() { (empty("No exchange has such a name.")) } @else {
                (table(&["Exchange", "Type", "Alternate~", "Policy~"], rows)) (pager("exchanges", &params, &exchanges, "exchange"))
            }
        }
    };
    Ok(visit.page(Tab::Routing, "Routing", body))
}

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (caller, (vhost, name)) = (&visit.caller, params.place());
    let exchange = caller.exchange(&vhost, &name).await?;
    let reached: Option<Vec<Name>> = match params.all("key").next() {
        None => None,
        Some(key) => {
            let (Short(key), Fields(headers)) = (
                key.to_owned().try_into().map_err(ApiError::bad)?,
                json_field(&params, "headers")?,
            );
            Some(
                caller
                    .view(
                        Some(&vhost),
                        View::Route { exchange: exchange.name.clone(), key, headers },
                    )
                    .await?,
            )
        }
    };
    let graph = Graph::from_exchange(caller, &vhost, name.clone()).await?;
    let trial = html! {
        form.fields action="./exchange" {
            (hidden(&[("vhost", &vhost), ("name", &name)]))
            label { "Routing key" input name="key" value=(params.get("key")) maxlength="255" autocapitalize="none"; }
            label { "Headers, as JSON" input name="headers" value=(params.get("headers")) placeholder="{}"; }
            div.end { button.primary { "Try it" } }
        }
        @match reached.as_deref() {
            None => p.muted { "Nothing is published." },
            Some([]) => p.note.bad role="status" { "It would reach no queue: it would be dropped, or returned if it is mandatory." },
            Some(queues) => p.note role="status" {
                "It would reach " (words::count(queues.len() as u64, "queue")) ": "
                @for (at, queue) in queues.iter().take(MOST_REACHED).enumerate() { @if at > 0 { ", " } (queue_link(&vhost, queue)) }
            },
        }
    };
    let picture = html! {
        @if name.is_empty() { (empty("The default exchange leads to every queue, by the queue's name.")) } @else {
            (graph.draw(reached.as_deref().unwrap_or_default()))
            p.muted { "Dashed lines are for dead letters, and for messages with no route." @if graph.left_out > 0 { " " (words::count(graph.left_out as u64, "more path")) " not drawn." } }
        }
    };
    let body = html! {
        header.title { h1 { span.name { (exchange_name(&name)) } (in_vhost(&vhost)) " " (badge("", exchange.spec.kind.name())) } }
        (card("Where would this key go?", trial))
        (card("Bindings and dead-letter paths", picture))
    };
    Ok(visit.page(Tab::Routing, exchange_name(&name), body))
}
