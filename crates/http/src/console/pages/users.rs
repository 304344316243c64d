//! Users and their permissions.

use maud::{Markup, html};
use warren_core::{Grants, Name, Permissions, User, View};

use super::Page;
use crate::console::layout::{
    Tab, badge, button, card, empty, hidden, or_dash, pager, table, vhost_choice,
};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;

const TAGS: [&str; 5] =
    ["management", "policymaker", "monitoring", "administrator", "impersonator"];

pub(super) async fn list(visit: Visit, params: Params) -> Page {
    let grants: Vec<(Name, Grants)> = visit.caller.view(None, View::Grants).await?;
    let all: Vec<(Name, User)> = visit.caller.view(None, View::Users { name: None }).await?;
    let users =
        params.listing("name", false).select(all, |(name, _)| ("", name), |a, b| a.0.cmp(&b.0))?;
    let rows = html! {
        @for (name, user) in &users.items {
            @let vhosts = Vec::from_iter(grants.iter().filter(|(_, it)| it.permissions.contains_key(name)).map(|(vhost, _)| &**vhost));
            tr {
                td { a.name href=(link("user", &[("name", name)])) { (name) } @if user.password.is_none() { " " (badge("", "no password")) } }
                td { @for tag in &user.tags { (badge("", tag)) " " } }
                td.name { (or_dash((!vhosts.is_empty()).then(|| vhosts.join(", ")))) }
            }
        }
    };
    let fields = html! {
        label { "Name" input name="name" required maxlength="255" autocomplete="off" autocapitalize="none"; }
        label { "Password" input type="password" name="password" autocomplete="new-password"; }
        (tags(&User::default()))
    };
    let body = html! {
        (visit.admin_tabs("users"))
        section.card { (table(&["User", "Tags", "Vhosts"], rows)) (pager("users", &params, &users, "user")) }
        (card("Add a user", visit.form("fields", &[("new", "yes")], fields)))
    };
    Ok(visit.page(Tab::Admin, "Users", body))
}

fn tags(user: &User) -> Markup {
    html! {
        fieldset.wide.buttons {
            legend { "Tags. A program that only uses queues needs none." }
            @for tag in TAGS { label.check { input type="checkbox" name="tags" value=(tag) checked[user.tags.iter().any(|own| **own == *tag)]; (tag) } }
            @for own in user.tags.iter().filter(|own| !TAGS.contains(&&***own)) { (hidden(&[("tags", own)])) }
        }
        div.wide { (button("set-user", "primary", "Save")) }
    }
}

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (name, user) = visit.caller.user(&params.name("name")).await?;
    let grants: Vec<(Name, Grants)> = visit.caller.view(None, View::Grants).await?;
    let (granted, others): (Vec<_>, Vec<_>) =
        grants.iter().partition(|(_, it)| it.permissions.contains_key(&name));
    let patterns = |it: &Permissions| {
        html! {
            @for (key, label, pattern) in [("configure", "Configure", &it.configure), ("write", "Write", &it.write), ("read", "Read", &it.read)] {
                label { (label) input name=(key) value=(pattern) placeholder="nothing" autocapitalize="none"; }
            }
        }
    };
    let permissions = html! {
        p.muted { "Each is a regular expression for the names of queues and exchanges." }
        @for (vhost, it) in &granted {
            (visit.form("fields row", &[("name", &name), ("vhost", vhost)], html! {
                label { "Vhost" input value=(vhost) disabled; } (patterns(&it.permissions[&name]))
                div.end.buttons { (button("grant", "", "Save")) (button("revoke", "danger", "Remove")) }
            }))
        }
        @if !others.is_empty() {
            (visit.form("fields row", &[("name", &name)], html! {
                label { "Another vhost" (vhost_choice(&Vec::from_iter(others.iter().map(|(vhost, _)| vhost.clone())), "", false)) }
                (patterns(&Permissions::all())) div.end { (button("grant", "primary", "Grant")) }
            }))
        }
    };
    let topics = Vec::from_iter(grants.iter().flat_map(|(vhost, it)| {
        it.topics.get(&name).into_iter().flatten().map(move |topic| (vhost, topic))
    }));
    let topic_rows = html! { @for (vhost, (exchange, it)) in &topics { tr { td { (vhost) } td.name { (exchange) } td { code { (it.write) } } td { code { (it.read) } } } } };
    let login = html! { label { "New password" input type="password" name="password" autocomplete="new-password" placeholder="unchanged"; } (tags(&user)) };
    let body = html! {
        header.title { h1 { "User " span.name { (name) } } (visit.form("", &[("name", &name), ("then", "users")], button("delete-user", "danger", "Delete"))) }
        (card("Login", visit.form("fields", &[("name", &name)], login)))
        (card("Permissions", permissions))
        (card("Topic permissions", if topics.is_empty() { empty("There are none, so it may use any routing key.") } else { table(&["Vhost", "Exchange", "Write", "Read"], topic_rows) }))
    };
    Ok(visit.page(Tab::Admin, &name, body))
}
