//! A queue's messages in one state, or one group of its dead letters.

use maud::{Markup, html};
use warren_core::{Listed, Obituary, State};
use warren_engine::unix_time;

use super::Page;
use super::dead::redrive_progress;
use crate::api::triage::choice;
use crate::console::layout::{
    Tab, badge, button, empty, figure, in_vhost, or_dash, queue_link, tabs,
};
use crate::console::params::{Params, link};
use crate::console::visit::Visit;
use crate::console::{payload, words};

const ROWS: u32 = 50;

/// What can be done to one message or to several.
pub(super) fn buttons(state: State, is_dead: bool, which: &str) -> Markup {
    html! {
        @if is_dead { (button("redrive", "primary", &format!("Redrive{which}"))) }
        (button("drop", "danger", &format!("{}{which}", if state == State::Delayed { "Cancel" } else { "Drop" })))
    }
}

pub(super) async fn page(visit: Visit, params: Params) -> Page {
    let (caller, (vhost, name), state) = (&visit.caller, params.place(), params.state()?);
    let (queue, chosen) =
        (caller.queue(&vhost, &name).await?, choice(None, params.given("group"))?);
    // A link to a group may have been shared, or kept for longer than the group is.
    if let warren_core::Choice::Group(group) = &chosen {
        caller.dead_letters(Some(&vhost), Some(name.clone()), &group.search).await?;
    }
    let after = params.given("after").map(str::parse).transpose()?;
    let listed = match caller.browse(&vhost, &name, (state, chosen), after, ROWS).await {
        Err(crate::ApiError::NotFound(_)) => Vec::new(),
        listed => listed?,
    };
    let is_dead = state == State::Parked
        || (state == State::Ready
            && listed.iter().any(|it| Obituary::of(&it.run.first()).is_some()));
    let is_cut = listed.len() == ROWS as usize
        || listed.iter().map(|it| it.run.data.len()).sum::<usize>() >= 4 << 20;

    let fields = [
        ("vhost", &*vhost),
        ("name", &name),
        ("state", words::state(state)),
        ("group", params.get("group")),
    ];
    let tab = |of: State, label: &str| {
        let link = link("messages", &[fields[0], fields[1], ("state", words::state(of))]);
        (
            link,
            format!("{label} {}", words::number(queue.depth.of(of))),
            of == state && params.given("group").is_none(),
        )
    };
    let selection = html! {
        div.scroll { table {
            thead { tr {
                th.pick { input type="checkbox" data-all aria-label="Select all on this page"; }
                th { "Message" } th.minor { "Last error" } th.number.minor { "Failures" } th.number { (if state == State::Delayed { "Due" } else { "Arrived" }) }
            } }
            tbody { @for message in &listed { (row(&fields[..3], &visit.here, message)) } }
        } }
        footer.pager.pinned {
            div.buttons { @if queue.stream.is_none() { (buttons(state, is_dead, " selected")) } }
            @if after.is_some() { a.button href=(params.link("messages", &[("after", "")])) { "First page" } }
            @if let Some(last) = listed.last().filter(|_| is_cut) { a.button href=(params.link("messages", &[("after", &last.id.to_string())])) { "Next" } }
        }
    };
    let body = html! {
        header.title {
            h1 { (if params.given("group").is_some() { "A group of dead letters in " } else { "Messages in " }) (queue_link(&vhost, &name)) (in_vhost(&vhost)) }
            div { @if !listed.is_empty() && queue.stream.is_none() { (visit.form("buttons", &[&fields[..], &[("whole", "yes")]].concat(), buttons(state, is_dead, " all"))) } }
        }
        (tabs([tab(State::Ready, "Ready"), tab(State::Delayed, "Delayed"), tab(State::Parked, "Parked")]))
        section.card hidden[queue.redriving == 0] { (redrive_progress(&name, queue.redriving, queue.redrive_size)) }
        section.card { @if listed.is_empty() { (empty("There are no such messages now.")) } @else { (visit.form("", &fields[..3], selection)) } }
    };
    Ok(visit.live_page(
        if state == State::Parked || params.given("group").is_some() {
            Tab::Dead
        } else {
            Tab::Queues
        },
        &name,
        body,
    ))
}

/// A message that waits for a retry has the time at which it came.
pub(super) fn when(listed: &Listed) -> String {
    match listed.time.checked_sub(unix_time()) {
        Some(ahead @ 1..) => format!("in {}", words::duration(ahead)),
        _ => format!("{} ago", words::duration(unix_time().saturating_sub(listed.time))),
    }
}

fn row(place: &[(&str, &str)], here: &str, listed: &Listed) -> Markup {
    let (message, id) = (listed.run.first(), listed.id.to_string());
    let start = &message.body[..message.body.len().min(400)];
    let preview = match (
        payload::ways(message.body.get(..=400).map_or(message.body, |_| trimmed(start)))[0],
        message.body.len(),
    ) {
        (_, 0) => "(empty)".into(),
        ("Hex", len) => format!("({} of binary data)", words::bytes(len as u64)),
        _ => words::shortened(&String::from_utf8_lossy(start), 90),
    };
    let error = listed.last_error().map(|error| words::headline(&String::from_utf8_lossy(error)));
    html! {
        tr {
            td.pick { input type="checkbox" name="id" value=(id) aria-label={ "Select message " (id) }; }
            td { a.name href=(link("message", &[place, &[("id", &id), ("from", here)]].concat())) { code { (preview) } } }
            td.minor.name { @if let Some(death) = Obituary::of(&message) { (badge("", words::reason(death.reason))) " " } (or_dash(error)) }
            td.number.minor { (figure(listed.all_failures())) }
            td.number { (when(listed)) }
        }
    }
}

/// Without a character that the cut has left half of.
fn trimmed(start: &[u8]) -> &[u8] {
    match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() => &start[..error.valid_up_to()],
        _ => start,
    }
}
