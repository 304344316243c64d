//! The dead letters of all queues, by where and why they died.

use std::cmp::Reverse;

use maud::{Markup, html};
use warren_core::{DeadLetters, DeathGroup};

use super::{Page, vhost_names};
use crate::api::triage::group_id;
use crate::console::layout::{
    Tab, badge, button, empty, in_vhost, or_dash, progress, queue_link, search, table,
};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;
use crate::console::words::{self, number};

const MOST_GROUPS: usize = 200;

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let only = params.given("name").map(Into::into);
    let queues = visit.caller.dead_letters(params.vhost().as_ref(), only, params.get("q")).await?;
    let mut groups = Vec::from_iter(
        queues
            .iter()
            .flat_map(|queue| queue.groups.iter().flatten().map(move |group| (queue, group))),
    );
    groups.sort_by_key(|(_, group)| Reverse(group.count));
    let closed = Vec::from_iter(
        queues
            .iter()
            .filter(|queue| queue.groups.is_none() && queue.queue.contains(params.get("q"))),
    );
    let (all, unsorted) =
        queues.iter().fold((0, 0), |(all, unsorted), it| (all + it.count, unsorted + it.unsorted));

    let rows = html! {
        @for (queue, group) in groups.iter().take(MOST_GROUPS) { (row(&visit, queue, group)) }
        @for queue in &closed { tr {
            td.muted { "You may not read " (queue_link(&queue.vhost, &queue.queue)) (in_vhost(&queue.vhost)) }
            td.number { (number(queue.count)) } td.minor {} td.minor { (or_dash(queue.owner.as_ref())) } td.actions {}
        } }
    };
    let body = html! {
        header.title {
            h1 { "Dead letters" @if let Some(name) = params.given("name") { " " span.muted { "in " (name) } } }
            (search("dead", &params, "Error, queue or body", &vhost_names(&visit).await?))
        }
        section.card hidden[unsorted == 0 && queues.iter().all(|queue| queue.redriving == 0)] {
            @if unsorted > 0 { (progress(format!("Sorting: {} of {} read so far", number(all - unsorted), number(all)), all - unsorted, all)) }
            @for queue in &queues { (redrive_progress(&queue.queue, queue.redriving, queue.redrive_size)) }
        }
        section.card {
            @if !groups.is_empty() || !closed.is_empty() {
                (table(&["Why", "#Messages", "#Oldest~", "Owner~", ""], rows))
                @if groups.len() > MOST_GROUPS { footer.pager.muted { "The largest " (MOST_GROUPS) " groups. Search for the others." } }
            } @else if unsorted == 0 && params.given("q").is_none() {
                (empty("There are no dead letters. A job that runs out of attempts shows up here, with its error."))
            } @else {
                (empty(if unsorted == 0 { "No dead letter matches." } else { "Nothing to show yet." }))
            }
            @if queues.len() == DeadLetters::MOST_QUEUES { footer.pager.muted { "Only the " (queues.len()) " fullest queues were read. Search for another by its name." } }
        }
    };
    Ok(visit.live_page(Tab::Dead, "Dead letters", body))
}

pub(super) fn redrive_progress(queue: &str, left: u64, size: u64) -> Markup {
    let done = size.saturating_sub(left);
    html! { @if left > 0 { (progress(format!("Redriving from {queue}: {} of {}", number(done), number(size)), done, size)) } }
}

fn row(visit: &Visit, queue: &DeadLetters, group: &DeathGroup) -> Markup {
    let (epitaph, id) = (&group.epitaph, group_id(group.key, &queue.search));
    let members = [
        ("vhost", &*queue.vhost),
        ("name", &queue.queue),
        ("state", words::state(epitaph.state)),
        ("group", &id),
    ];
    let headline = match (words::headline(&epitaph.error), epitaph.has_other_errors) {
        (none, true) if none.is_empty() => "Other errors".into(),
        (none, false) if none.is_empty() => "No error was reported".into(),
        (headline, _) => headline,
    };
    html! {
        tr.group {
            td {
                a.headline href=(link("messages", &members)) { (headline) }
                @if epitaph.has_other_errors && !epitaph.error.is_empty() { " " span.muted { "and the like" } }
                div.muted {
                    @if let Some(reason) = &epitaph.reason { (badge("", words::reason(reason))) " " }
                    @if let Some(source) = &epitaph.source { "in " (queue_link(&queue.vhost, source)) }
                    @if epitaph.source.as_ref() != Some(&queue.queue) { @if epitaph.source.is_some() { ", now " } "in " (queue_link(&queue.vhost, &queue.queue)) }
                    @if &*queue.vhost != "/" { ", vhost " (queue.vhost) }
                }
            }
            td.number { b { (number(group.count)) } }
            td.number.minor { (or_dash(group.oldest_age.map(words::duration))) }
            td.minor { (or_dash(group.owner.as_ref())) }
            td.actions {
                (visit.form("buttons", &[&members[..], &[("whole", "yes")]].concat(), html! { (button("redrive", "", "Redrive")) (button("drop", "danger", "Drop")) }))
            }
        }
    }
}
