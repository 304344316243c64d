//! Vhosts.

use maud::html;
use serde_json::json;
use warren_core::{Tag, Totals, View};

use super::Page;
use crate::console::layout::{Tab, badge, button, card, figure, or_dash, pager, table};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let totals: Vec<Totals> =
        visit.caller.view(None, View::Totals { node: None, with_history: false }).await?;
    let vhosts = params.listing("name", false).select(
        visit.caller.vhosts(None).await?,
        |(name, _)| ("", name),
        |a, b| a.0.cmp(&b.0),
    )?;
    let is_administrator = visit.has(Tag::Administrator);
    let rows = html! {
        @for (name, settings) in &vhosts.items {
            @let totals = totals.iter().find(|it| it.vhost == *name).cloned().unwrap_or_default();
            @let limits = Vec::from_iter(settings.limits.iter().map(|(limit, most)| format!("{} {most}", json!(limit).as_str().unwrap_or_default())));
            tr {
                td {
                    a.name href=(link("queues", &[("vhost", name)])) { (name) }
                    @if settings.is_protected { " " (badge("", "protected")) }
                    div.muted.name { (settings.description) }
                }
                td.number { (figure(totals.queues)) } td.number { (figure(totals.depth.messages())) } td.number.minor { (figure(totals.connections)) }
                td.minor { (or_dash((!limits.is_empty()).then(|| limits.join(", ")))) }
                td.actions { @if is_administrator && !settings.is_protected { (visit.form("buttons", &[("vhost", name)], button("delete-vhost", "danger", "Delete"))) } }
            }
        }
    };
    let fields = html! {
        label { "Name" input name="vhost" required maxlength="255" autocapitalize="none"; }
        label { "Description" input name="description" placeholder="unchanged"; }
        label { "Queues are by default" select name="type" { option value="" { "unchanged" } option { "classic" } option { "quorum" } } }
        div.end { (button("set-vhost", "primary", "Save")) }
    };
    let body = html! {
        (visit.admin_tabs("vhosts"))
        section.card { (table(&["Vhost", "#Queues", "#Messages", "#Connections~", "Limits~", ""], rows)) (pager("vhosts", &params, &vhosts, "vhost")) }
        @if is_administrator { (card("Add or change a vhost", visit.form("fields", &[], fields))) }
    };
    Ok(visit.page(Tab::Admin, "Vhosts", body))
}
