//! The frame around every page, and the pieces that pages share.

use std::sync::LazyLock;

use axum::response::Html;
use maud::{DOCTYPE, Markup, Render, html};
use warren_core::{Name, Tag};

use super::params::{Params, link_to};
use super::visit::Visit;
use super::{ASSETS, words};
use crate::listing::Selection;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tab {
    None,
    Overview,
    Queues,
    Dead,
    Routing,
    Connections,
    Admin,
}

const TABS: [(Tab, &str, &str); 6] = [
    (Tab::Overview, "./", "Overview"),
    (Tab::Queues, "./queues", "Queues"),
    (Tab::Dead, "./dead", "Dead letters"),
    (Tab::Routing, "./exchanges", "Routing"),
    (Tab::Connections, "./connections", "Connections"),
    (Tab::Admin, "./policies", "Admin"),
];

pub(super) fn logo() -> Markup {
    html! { img src="./icon.svg" alt="" width="24" height="24"; }
}

pub(super) fn document(title: &str, body: Markup) -> Html<String> {
    // So that a browser takes a new version's assets at once.
    static VERSION: LazyLock<u64> =
        LazyLock::new(|| xxhash_rust::xxh3::xxh3_64(ASSETS.map(|it| it.2).concat().as_bytes()));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Warren" }
                link rel="icon" href="./icon.svg";
                link rel="stylesheet" href={ "./console.css?" (*VERSION) };
                script defer src={ "./console.js?" (*VERSION) } {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

impl Visit {
    pub fn page(&self, tab: Tab, title: &str, body: Markup) -> Html<String> {
        self.frame(tab, title, false, body)
    }

    /// The browser fetches it again and again, and changes what has changed.
    pub fn live_page(&self, tab: Tab, title: &str, body: Markup) -> Html<String> {
        self.frame(tab, title, true, body)
    }

    fn frame(&self, current: Tab, title: &str, is_live: bool, body: Markup) -> Html<String> {
        let page = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="./" { (logo()) "Warren" }
                nav aria-label="Main" {
                    @for (tab, link, label) in TABS { a href=(link) aria-current=[(tab == current).then_some("page")] { (label) } }
                }
                form.account method="post" action="./logout" {
                    @if is_live { span #pulse role="status" {} }
                    (hidden(&[("token", &self.token())]))
                    span.muted { (self.caller.account.name) }
                    button.quiet { "Log out" }
                }
            }
            @if let Some(note) = &self.note { p.note.flash role="status" { (note) } }
            main #main data-live[is_live] { (body) }
        };
        document(title, page)
    }

    /// Each of its buttons names an action.
    pub fn form(&self, class: &str, fields: &[(&str, &str)], inner: Markup) -> Markup {
        html! {
            form class=(class) method="post" action="./act" autocomplete="off" {
                (hidden(&[("token", &self.token()), ("back", &self.here)])) (hidden(fields)) (inner)
            }
        }
    }

    pub fn admin_tabs(&self, current: &str) -> Markup {
        let all = [
            ("policies", "Policies"),
            ("vhosts", "Vhosts"),
            ("users", "Users"),
            ("definitions", "Definitions"),
        ];
        let shown = all.into_iter().take(if self.has(Tag::Administrator) { 4 } else { 2 });
        html! { header.title { h1 { "Admin" } } (tabs(shown.map(|(page, label)| (format!("./{page}"), label.into(), page == current)))) }
    }
}

pub(super) fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

pub(super) fn button(action: &str, class: &str, label: &str) -> Markup {
    html! { button class=(class) name="action" value=(action) { (label) } }
}

/// Each is a link, a label, and whether it is the current one.
pub(super) fn tabs(all: impl IntoIterator<Item = (String, String, bool)>) -> Markup {
    html! { nav.tabs { @for (link, label, is_current) in all { a href=(link) aria-current=[is_current.then_some("page")] { (label) } } } }
}

pub(super) fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

pub(super) fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// A heading that starts with `#` is for numbers, and one that ends with `~` goes on a small screen.
pub(super) fn table(headings: &[&str], rows: Markup) -> Markup {
    let heading = |text: &str| html! { th .number[text.starts_with('#')] .minor[text.ends_with('~')] { (text.trim_matches(['#', '~'])) } };
    html! { div.scroll { table { thead { tr { @for text in headings { (heading(text)) } } } tbody { (rows) } } } }
}

/// A zero is faint, so that the eye finds the rest.
pub(super) fn figure(value: u64) -> Markup {
    html! { span.zero[value == 0] { (words::number(value)) } }
}

pub(super) fn or_dash(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } @else { span.zero { "–" } } }
}

pub(super) fn badge(class: &str, text: &str) -> Markup {
    html! { span.badge.(class) { (text) } }
}

pub(super) fn tile(label: &str, value: impl Render, link: Option<String>) -> Markup {
    let inner = html! { span.label { (label) } span.value { (value) } };
    html! { @if let Some(link) = link { a.tile href=(link) { (inner) } } @else { div.tile { (inner) } } }
}

pub(super) fn facts(all: impl IntoIterator<Item = (impl Render, Markup)>) -> Markup {
    html! { dl { @for (name, value) in all { dt { (name) } dd { (value) } } } }
}

pub(super) fn in_vhost(vhost: &str) -> Markup {
    html! { @if vhost != "/" { " " span.muted { "in " (vhost) } } }
}

pub(super) fn queue_link(vhost: &str, name: &str) -> Markup {
    html! { a.name href=(link_to("queue", vhost, name)) { (name) } }
}

pub(super) fn exchange_name(name: &str) -> &str {
    if name.is_empty() { "(default)" } else { name }
}

pub(super) fn vhost_choice(vhosts: &[Name], chosen: &str, offers_all: bool) -> Markup {
    html! {
        select name="vhost" aria-label="Vhost" {
            @if offers_all { option value="" { "All vhosts" } }
            @for vhost in vhosts { option value=(vhost) selected[**vhost == *chosen] { (vhost) } }
        }
    }
}

pub(super) fn search(page: &str, params: &Params, hint: &str, vhosts: &[Name]) -> Markup {
    html! {
        form.search action={ "./" (page) } role="search" {
            input type="search" name="q" value=(params.get("q")) placeholder=(hint) aria-label=(hint) aria-keyshortcuts="/";
            @if vhosts.len() > 1 { (vhost_choice(vhosts, params.get("vhost"), true)) }
            @for key in ["name", "sort", "order"] { @if let Some(value) = params.given(key) { (hidden(&[(key, value)])) } }
            button { "Search" }
        }
    }
}

pub(super) fn pager<T>(
    page: &str,
    params: &Params,
    selection: &Selection<T>,
    thing: &str,
) -> Markup {
    let (at, last) = (params.page(), Params::pages(selection.filtered));
    let step = |to: usize, label: &str| html! { a.button href=(params.link(page, &[("page", &to.to_string())])) { (label) } };
    html! {
        footer.pager {
            span.muted { (words::count(selection.filtered as u64, thing)) @if last > 1 { ", page " (at) " of " (words::number(last as u64)) } }
            @if at > 1 { (step(at - 1, "Previous")) }
            @if at < last { (step(at + 1, "Next")) }
        }
    }
}

pub(super) fn progress(label: String, done: u64, all: u64) -> Markup {
    html! { label.progress { (label) progress max=(all.max(1)) value=(done) {} } }
}
