//! What is asked before something is destroyed, with what would be lost.

use axum::response::Html;
use maud::html;
use warren_core::{Choice, State, Totals, View};

use super::actions::{Action, chosen};
use super::layout::{Tab, hidden};
use super::params::{Params, own_link};
use super::visit::Visit;
use super::words::{self, count};
use crate::caller::Caller;
use crate::error::{ApiError, Result};

pub(super) struct Question {
    title: String,
    consequence: String,
    /// How many messages it is about. A yes holds for no more.
    counted: u64,
}

pub(super) const COUNTED: &str = "counted";

/// The policy keys that can take messages or queues that exist.
const DESTRUCTIVE_KEYS: [&str; 3] = ["max-length", "message-ttl", "expires"];

/// `None` for what needs no asking.
pub(super) async fn about(
    caller: &Caller,
    action: Action,
    form: &Params,
) -> Result<Option<Question>> {
    let (vhost, name) = form.place();
    let (title, consequence) = match action {
        Action::Purge => {
            let depth = caller.queue(&vhost, &name).await?.depth;
            let lost = count(depth.ready + depth.delayed, "message");
            (
                format!("Purge {name}?"),
                format!(
                    "This deletes {lost} for good: all that are ready or delayed. Unacked and parked ones stay."
                ),
            )
        }
        Action::DeleteQueue => {
            let queue = caller.queue(&vhost, &name).await?;
            let lost = count(queue.depth.messages(), "message");
            (
                format!("Delete {name}?"),
                format!(
                    "This deletes the queue and its {lost} for good, and cancels {}.",
                    count(queue.consumers.into(), "consumer")
                ),
            )
        }
        Action::Redrive if matches!(chosen(form)?, Choice::Ids(_)) => return Ok(None),
        Action::Drop | Action::Redrive => {
            return about_messages(caller, action, form).await.map(Some);
        }
        Action::MoveGroup => (format!("Move group {}?", form.get("group")), format!("It goes on from “{}” in {name}. It reads earlier messages again, or skips some.", form.get("offset"))),
        Action::DeleteGroup => (format!("Delete group {}?", form.get("group")), "Its progress and its parked messages go, and its members are cancelled. The stream stays.".into()),
        Action::Close => (
            "Close this connection?".into(),
            format!("{name} is closed, and the messages that it holds go back to their queues."),
        ),
        Action::DeleteUser => (
            format!("Delete user {name}?"),
            "Its permissions go with it, and its connections are closed.".into(),
        ),
        Action::Revoke => (
            format!("Take {name} out of vhost {vhost}?"),
            "Its consumers there are cancelled, and it can no longer publish or connect.".into(),
        ),
        Action::DeleteVhost => {
            let totals = Totals::sum(
                &caller
                    .view::<Vec<_>>(Some(&vhost), View::Totals { node: None, with_history: false })
                    .await?,
            );
            let (queues, lost) =
                (count(totals.queues, "queue"), count(totals.depth.messages(), "message"));
            (
                format!("Delete vhost {vhost}?"),
                format!(
                    "This deletes {queues} and {lost} for good, and closes {}.",
                    count(totals.connections, "connection")
                ),
            )
        }
        Action::DeletePolicy => (
            format!("Delete policy {name}?"),
            "Its queues fall back on their own arguments, or on a weaker policy, at once.".into(),
        ),
        Action::SetPolicy
            if DESTRUCTIVE_KEYS.iter().any(|key| form.get("definition").contains(key)) =>
        {
            (
                format!("Set policy {name}?"),
                format!(
                    "It applies at once to all that matches “{}”. Messages that are too old or too many go.",
                    form.get("pattern")
                ),
            )
        }
        _ => return Ok(None),
    };
    Ok(Some(Question { title, consequence, counted: 0 }))
}

async fn about_messages(caller: &Caller, action: Action, form: &Params) -> Result<Question> {
    let ((vhost, name), state) = (form.place(), form.state()?);
    let (counted, error) = match chosen(form)? {
        Choice::Ids(ids) => (ids.len() as u64, String::new()),
        Choice::Group(group) => {
            let found =
                caller.dead_letters(Some(&vhost), Some(name.clone()), &group.search).await?;
            let mut groups = found.into_iter().flat_map(|it| it.groups).flatten();
            let group = groups.find(|it| it.key == group.key).ok_or_else(ApiError::not_found)?;
            (group.count, words::headline(&group.epitaph.error))
        }
        Choice::All | Choice::First(..) => {
            (caller.queue(&vhost, &name).await?.depth.of(state), String::new())
        }
    };
    let (verb, fate) = match (action, state) {
        (Action::Redrive, _) => {
            ("Redrive", "Each goes back to the queue that it died in, with its attempts reset.")
        }
        (_, State::Delayed) => ("Cancel", "No worker will ever run them."),
        _ => ("Drop", "They are deleted for good."),
    };
    let why = if error.is_empty() { error } else { format!(", and failed with “{error}”") };
    Ok(Question {
        title: format!("{verb} {}?", count(counted, &format!("{} message", words::state(state)))),
        consequence: format!("They are in {name}, in vhost {vhost}{why}. {fate}"),
        counted,
    })
}

impl Question {
    /// Its button sends the same form again, confirmed.
    pub fn page(&self, visit: &Visit, action: Action, form: &Params) -> Html<String> {
        let fields = Vec::from_iter(form.0.iter().map(|(name, value)| (&**name, &**value)));
        let verb = self.title.split(' ').next().unwrap_or_default();
        let body = html! {
            form.card.dialog method="post" action="./act" {
                h1 { (self.title) }
                p { (self.consequence) }
                (hidden(&fields)) (hidden(&[(COUNTED, &self.counted.to_string())]))
                p.buttons {
                    a.button href=(own_link(form.get("back"))) autofocus { "No, go back" }
                    button class=(if action == Action::Redrive { "primary" } else { "destroy" }) name="confirmed" value="yes" { "Yes, " (verb.to_lowercase()) }
                }
            }
        };
        visit.page(Tab::None, &self.title, body)
    }
}
