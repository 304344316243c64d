//! Policies, and a form for one.

use maud::{Markup, html};
use serde_json::json;
use warren_core::{Name, Policy, Tag, Tier};

use super::Page;
use super::message::entries;
use crate::console::layout::{
    Tab, badge, button, card, empty, facts, in_vhost, pager, table, vhost_choice,
};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;
use crate::json;

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let vhosts = visit.caller.vhosts(None).await?;
    let all = Vec::from_iter(
        vhosts
            .iter()
            .flat_map(|(vhost, it)| it.policies.values().map(move |policy| (vhost, &**policy))),
    );
    let is_edited = |(vhost, it): &(&Name, &Policy)| {
        ((*vhost).clone(), it.name.clone()) == params.place()
            && (it.tier == Tier::Operator) == params.given("operator").is_some()
    };
    let edited = all.iter().copied().find(is_edited).map(|(_, policy)| policy);
    let policies = params.listing("", false).select(
        all,
        |(vhost, it)| (vhost, &it.name),
        |a, b| (a.0, b.1.priority).cmp(&(b.0, a.1.priority)),
    )?;
    let rows = html! { @for (vhost, policy) in &policies.items { (row(&visit, vhost, policy)) } };
    let names = Vec::from_iter(vhosts.iter().map(|(name, _)| name.clone()));
    let body = html! {
        (visit.admin_tabs("policies"))
        section.card {
            @if policies.items.is_empty() { (empty("There are no policies. One gives settings to all queues whose names match, with no change to any program.")) } @else {
                (table(&["Policy", "Pattern", "Applies to~", "#Priority~", "Definition~", ""], rows)) (pager("policies", &params, &policies, "policy"))
            }
        }
        @if visit.has(Tag::Policymaker) { div #form { (card(if edited.is_some() { "Change the policy" } else { "Add a policy" }, form(&visit, &names, params.get("vhost"), edited))) } }
    };
    Ok(visit.page(Tab::Admin, "Policies", body))
}

fn applies_to(policy: &Policy) -> String {
    json!(policy.apply_to).as_str().unwrap_or_default().into()
}

fn row(visit: &Visit, vhost: &str, policy: &Policy) -> Markup {
    let is_operators = policy.tier == Tier::Operator;
    let which = [
        ("vhost", vhost),
        ("name", &policy.name),
        ("operator", if is_operators { "yes" } else { "" }),
    ];
    let definition =
        json::table(policy.definition.as_table()).as_object().cloned().unwrap_or_default();
    html! {
        tr {
            td.name { (policy.name) (in_vhost(vhost)) @if is_operators { " " (badge("", "operator")) } }
            td.name { code { (policy.pattern) } } td.minor { (applies_to(policy).replace('_', " ")) } td.number.minor { (policy.priority) }
            td.minor { (facts(entries(&definition))) }
            td.actions { @if visit.has(if is_operators { Tag::Administrator } else { Tag::Policymaker }) {
                (visit.form("buttons", &which, html! { a.button href={ (link("policies", &which)) "#form" } { "Change" } (button("delete-policy", "danger", "Delete")) }))
            } }
        }
    }
}

fn form(visit: &Visit, vhosts: &[Name], vhost: &str, edited: Option<&Policy>) -> Markup {
    let chosen = edited.map_or("queues".into(), applies_to);
    let fields = html! {
        label { "Name" input name="name" required maxlength="255" value=[edited.map(|it| &it.name)]; }
        label { "Vhost" (vhost_choice(vhosts, vhost, false)) }
        label { "Pattern" input name="pattern" required placeholder="^mail\\." autocapitalize="none" value=[edited.map(|it| if it.pattern.is_empty() { ".*" } else { &it.pattern })]; }
        label { "Applies to" select name="apply-to" {
            @for kind in ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"] { option value=(kind) selected[kind == chosen] { (kind.replace('_', " ")) } }
        } }
        label { "Priority" input type="number" name="priority" value=(edited.map_or(0, |it| it.priority)); }
        label.wide { "Definition, as JSON" textarea name="definition" rows="4" required placeholder=r#"{"delivery-limit": 5, "owner": "mail team"}"# {
            @if let Some(policy) = edited { (format!("{:#}", json::table(policy.definition.as_table()))) }
        } }
        div.wide.buttons {
            (button("set-policy", "primary", "Save"))
            @if visit.has(Tag::Administrator) {
                label.check { input type="checkbox" name="operator" value="yes" checked[edited.is_some_and(|it| it.tier == Tier::Operator)]; "Operator policy" }
            }
        }
    };
    visit.form("fields", &[("then", "policies")], fields)
}
