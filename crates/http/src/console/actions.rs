//! Every change that the console makes. Each is a form, posted to one place.

use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::info;
use warren_core::{Call, Choice, Connections, Edit, Permissions, Reply, Tag, Tier, Triage};
use warren_wire::Properties;

use super::params::Params;
use super::questions;
use super::visit::{Visit, go_on};
use super::words::count;
use crate::api::policies::GivenPolicy;
use crate::api::triage::choice;
use crate::api::users::GivenUser;
use crate::api::vhosts::GivenVhost;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Fields, Short, parse, read_body};

/// A longer redrive shows its progress on the next page.
const WAIT_FOR_REDRIVE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    Publish,
    Pause,
    Resume,
    Purge,
    DeleteQueue,
    Redrive,
    Drop,
    MoveGroup,
    DeleteGroup,
    Close,
    SetUser,
    DeleteUser,
    Grant,
    Revoke,
    SetVhost,
    DeleteVhost,
    SetPolicy,
    DeletePolicy,
}

pub(super) async fn read_form(request: Request, most: usize) -> Result<Params> {
    Ok(Params::parse(&read_body(request, most).await?))
}

pub(super) async fn act(visit: Visit, request: Request) -> Result<Response> {
    let (caller, form) = (&visit.caller, read_form(request, 4 << 20).await?);
    visit.check_token(&form)?;
    let action: Action = read(form.get("action").into())?;
    if form.get("confirmed") != "yes"
        && let Some(question) = questions::about(caller, action, &form).await?
    {
        return Ok(question.page(&visit, action, &form).into_response());
    }
    let note = perform(caller, action, &form).await?;
    info!(user = ?caller.account.name, vhost = ?form.get("vhost"), name = ?form.get("name"), outcome = ?note, "console: {action:?}");
    Ok(go_on(form.given("then").unwrap_or(form.get("back")), &note))
}

/// An empty selection must not mean all.
pub(super) fn chosen(form: &Params) -> Result<Choice> {
    let ids = Vec::from_iter(form.all("id").map(String::from));
    match (form.given("whole"), ids.is_empty()) {
        (Some(_), _) => {
            let all = choice(None, form.given("group"))?;
            Ok(match form.given(questions::COUNTED) {
                Some(count) => Choice::First(count.parse().map_err(ApiError::bad)?, all.into()),
                None => all,
            })
        }
        (None, false) => choice(Some(ids), None),
        (None, true) => Err(ApiError::bad("No message is selected.")),
    }
}

/// A form is read as the API reads the same request.
fn read<T: DeserializeOwned>(given: Value) -> Result<T> {
    serde_path_to_error::deserialize(given).map_err(ApiError::bad)
}

pub(super) fn json_field<T: DeserializeOwned>(form: &Params, key: &str) -> Result<T> {
    let text = Some(form.get(key).trim()).filter(|text| !text.is_empty());
    parse(text.unwrap_or("{}").as_bytes())
        .map_err(|cause| ApiError::bad(format!("The JSON of the {key} cannot be used: {cause}")))
}

/// Returns what to tell the user.
async fn perform(caller: &Caller, action: Action, form: &Params) -> Result<String> {
    let (vhost, name) = form.place();
    let tier = if form.given("operator").is_some() { Tier::Operator } else { Tier::User };
    let remove = async |edit, note: String| caller.delete(edit).await.map(|_| note);
    match action {
        Action::Publish => publish(caller, form).await,
        Action::Pause | Action::Resume => {
            let (is_paused, verb) =
                if action == Action::Pause { (true, "pause") } else { (false, "resume") };
            caller
                .triage(&vhost, &name, verb, Triage::Pause(is_paused))
                .await
                .map(|_| format!("Deliveries from {name} are {verb}d."))
        }
        Action::Purge => {
            let purged = caller.call(&vhost, Call::PurgeQueue { name: name.clone() }).await?;
            Ok(format!(
                "Purged {} from {name}.",
                count(
                    if let Reply::Counts { messages, .. } = purged { messages } else { 0 },
                    "message"
                )
            ))
        }
        Action::DeleteQueue => caller
            .call(
                &vhost,
                Call::DeleteQueue { name: name.clone(), if_unused: false, if_empty: false },
            )
            .await
            .map(|_| format!("Deleted {name}.")),
        Action::Redrive => redrive(caller, form).await,
        Action::Drop => {
            let dropped = caller
                .triage(
                    &vhost,
                    &name,
                    "drop",
                    Triage::Drop { state: form.state()?, choice: chosen(form)? },
                )
                .await?;
            Ok(format!("Deleted {} from {name}.", count(dropped, "message")))
        }
        Action::MoveGroup | Action::DeleteGroup => {
            let to = (action == Action::MoveGroup)
                .then(|| form.get("offset").trim().parse())
                .transpose()
                .map_err(ApiError::bad)?;
            caller
                .triage(
                    &vhost,
                    &name,
                    "change a group",
                    Triage::Group { name: form.name("group"), to },
                )
                .await?;
            Ok(format!(
                "{} group {}.",
                if to.is_some() { "Moved" } else { "Deleted" },
                form.get("group")
            ))
        }
        Action::Close => {
            let reason = format!("Closed by {} in the console", caller.account.name);
            remove(
                Edit::Disconnect { whom: Connections::Named(name.to_string()), reason },
                "The connection is closed.".into(),
            )
            .await
        }
        Action::SetUser => {
            caller.require(Tag::Administrator)?;
            if form.given("new").is_some() && caller.user(&name).await.is_ok() {
                return Err(ApiError::bad(format!("There is a user {name} already.")));
            }
            let given: GivenUser = read(
                json!({ "password": form.given("password"), "tags": Vec::from_iter(form.all("tags")) }),
            )?;
            caller
                .edit([Edit::User {
                    name: name.clone(),
                    to: Some(given.into_edit(&caller.broker).await?),
                }])
                .await
                .map(|_| format!("Saved user {name}."))
        }
        Action::DeleteUser => {
            remove(Edit::User { name: name.clone(), to: None }, format!("Deleted user {name}."))
                .await
        }
        Action::Grant => {
            let [configure, write, read] =
                ["configure", "write", "read"].map(|key| form.get(key).into());
            caller
                .edit([Edit::Permissions {
                    vhost,
                    user: name,
                    to: Some(Permissions { configure, write, read }),
                }])
                .await
                .map(|_| "Saved the permissions.".into())
        }
        Action::Revoke => {
            remove(
                Edit::Permissions { vhost, user: name, to: None },
                "Removed the permissions.".into(),
            )
            .await
        }
        Action::SetVhost => {
            let given: GivenVhost = read(
                json!({ "description": form.given("description"), "default_queue_type": form.get("type") }),
            )?;
            caller
                .set_vhost(vhost.clone(), given.into_edit()?)
                .await
                .map(|_| format!("Saved vhost {vhost}."))
        }
        Action::DeleteVhost => {
            remove(Edit::Vhost { name: vhost.clone(), to: None }, format!("Deleted vhost {vhost}."))
                .await
        }
        Action::SetPolicy => {
            let priority = form
                .given("priority")
                .map(str::parse::<i32>)
                .transpose()
                .map_err(|_| ApiError::bad("The priority is a whole number."))?;
            let definition: Value = json_field(form, "definition")?;
            let given: GivenPolicy = read(
                json!({ "pattern": form.get("pattern"), "apply-to": form.given("apply-to"), "priority": priority, "definition": definition }),
            )?;
            caller
                .set_policy(vhost, given.into_policy(tier, name.clone()))
                .await
                .map(|_| format!("Saved policy {name}."))
        }
        Action::DeletePolicy => {
            remove(
                Edit::Policy { vhost, tier, name: name.clone(), to: None },
                format!("Deleted policy {name}."),
            )
            .await
        }
    }
}

async fn publish(caller: &Caller, form: &Params) -> Result<String> {
    let (key, Fields(headers)): (Short, _) =
        (read(form.get("name").into())?, json_field(form, "headers")?);
    let properties = Properties {
        headers: Some(headers.as_table()).filter(|headers| !headers.is_empty()),
        content_type: form.given("type").filter(|kind| kind.len() <= 255).map(str::as_bytes),
        delivery_mode: Some(2),
        ..Properties::default()
    };
    // A browser sends each line end as CRLF, whatever was typed.
    let body = form.get("body").replace("\r\n", "\n");
    match caller
        .publish(&form.name("vhost"), Short::default(), key, properties, body.as_bytes())
        .await?
    {
        true => Ok("Published.".into()),
        false => Err(ApiError::not_found()),
    }
}

async fn redrive(caller: &Caller, form: &Params) -> Result<String> {
    let (vhost, name) = form.place();
    let size = caller
        .triage(
            &vhost,
            &name,
            "redrive",
            Triage::Redrive { state: form.state()?, choice: chosen(form)?, rate: None },
        )
        .await?;
    let queue = caller.after_redrive(&vhost, &name, WAIT_FOR_REDRIVE).await?;
    Ok(match (queue.redriving, queue.not_redriven) {
        (1.., _) => format!("Sending {} back.", count(size, "message")),
        (0, 0) => format!("Sent {} back.", count(size, "message")),
        (0, left) => format!(
            "Sent {} back, and left {left} whose queue is unknown, gone, full or forbidden.",
            count(size.saturating_sub(left), "message")
        ),
    })
}
