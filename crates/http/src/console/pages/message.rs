//! One message: why it died, what it holds, and where it has been.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde_json::Value;
use warren_core::{Choice, Listed, Obituary, State};
use warren_engine::unix_time;

use super::Page;
use super::messages::{buttons, when};
use crate::api::only;
use crate::console::layout::{
    Tab, card, empty, exchange_name, facts, in_vhost, queue_link, table, tabs,
};
use crate::console::params::{Params, link, own_link};
use crate::console::visit::Visit;
use crate::console::{payload, words};
use crate::error::Result;
use crate::json::message::properties;

async fn find(visit: &Visit, params: &Params) -> Result<Listed> {
    let ((vhost, name), only_this) = (params.place(), Choice::Ids(vec![params.get("id").parse()?]));
    only(visit.caller.browse(&vhost, &name, (params.state()?, only_this), None, 1).await?)
}

pub(super) async fn download(visit: Visit, params: Params) -> Result<impl IntoResponse> {
    let run = find(&visit, &params).await?.run;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment; filename=message.bin"),
    ];
    Ok((headers, run.data.slice_ref(run.first().body)))
}

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (listed, (vhost, name), state) =
        (find(&visit, &params).await?, params.place(), params.state()?);
    let (message, mut properties) =
        (listed.run.first(), properties(&listed.run.first().decode_properties()));
    let mut headers =
        properties.remove("headers").and_then(|it| it.as_object().cloned()).unwrap_or_default();
    let (death, history) = (Obituary::of(&message), headers.remove("x-death"));
    // The page has shown these already.
    headers.retain(|key, _| {
        death.is_none()
            || !["x-first-death-", "x-last-death-", "x-last-error", "x-delivery-count"]
                .iter()
                .any(|it| key.starts_with(it))
    });

    let place = [("vhost", &*vhost), ("name", &name), ("state", words::state(state))];
    let list = params.given("from").map_or(link("messages", &place), own_link);
    let is_dead = death.is_some() && state != State::Delayed;
    let about = [
        ("Queue", html! { (queue_link(&vhost, &name)) (in_vhost(&vhost)) }),
        (
            "State",
            html! { (words::state(state)) @if let Some(death) = &death { ", " (words::reason(death.reason)) " in " (queue_link(&vhost, death.queue)) } },
        ),
        (if listed.time > unix_time() { "Due" } else { "Arrived" }, html! { (when(&listed)) }),
        ("Failed attempts", html! { (listed.all_failures()) }),
        ("Exchange", html! { (exchange_name(&String::from_utf8_lossy(message.exchange))) }),
        ("Routing key", html! { (String::from_utf8_lossy(message.routing_key)) }),
    ];
    let body = html! {
        header.title {
            h1 { (if is_dead { "Dead letter " } else { "Message " }) span.muted { (listed.id.to_string()) } }
            (visit.form("buttons", &[&place[..], &[("id", params.get("id")), ("then", &list)]].concat(), html! { a.button href=(list) { "Back" } (buttons(state, is_dead, "")) }))
        }
        @if let Some(error) = listed.last_error() { (card("Last error", html! { pre.error { (String::from_utf8_lossy(error)) } })) }
        (card("Body", body(&params, message.body)))
        div.columns {
            (card("About", facts(about.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(entries(&properties)))))
            (card("Headers", if headers.is_empty() { empty("It has none of its own.") } else { facts(entries(&headers)) }))
        }
        @if let Some(Value::Array(deaths)) = history { (card("Deaths", deaths_table(&deaths))) }
    };
    Ok(visit.page(if is_dead { Tab::Dead } else { Tab::Queues }, "Message", body))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub(super) fn entries(
    object: &serde_json::Map<String, Value>,
) -> impl Iterator<Item = (String, Markup)> {
    object.iter().map(|(key, value)| (key.clone(), html! { (plain(value)) }))
}

fn body(params: &Params, bytes: &[u8]) -> Markup {
    let ways = payload::ways(bytes);
    let way = ways.iter().find(|way| **way == params.get("as")).unwrap_or(&ways[0]);
    html! {
        (tabs(ways.iter().map(|each| (params.link("message", &[("as", each)]), (*each).into(), each == way))))
        pre.hex[*way == "Hex"] tabindex="0" { (payload::show(bytes, way)) }
        p.muted {
            @if bytes.len() > payload::LONGEST_SHOWN { "The first " (words::bytes(payload::LONGEST_SHOWN as u64)) " of " }
            (words::bytes(bytes.len() as u64)) " · " a href=(params.link("body", &[("from", "")])) { "Download" }
        }
    }
}

fn deaths_table(deaths: &[Value]) -> Markup {
    let ago = |death: &Value| {
        death["time"].as_u64().map(|seconds| {
            words::duration(unix_time().saturating_sub(seconds.saturating_mul(1000)))
        })
    };
    let rows = html! {
        @for death in deaths { tr {
            td.name { (plain(&death["queue"])) } td { (words::reason(&plain(&death["reason"]))) }
            td.number { (plain(&death["count"])) } td.number { @if let Some(ago) = ago(death) { (ago) " ago" } }
        } }
    };
    table(&["Queue", "Reason", "#Times", "#First"], rows)
}
