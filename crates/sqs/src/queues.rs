//! Creating, finding, changing and deleting queues.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tracing::info;
use warren_core::{Call, Name, Outline, Pull, QueueSpec, View};
use warren_wire::{TableBuf, Value};

use crate::batch::is_plain_name;
use crate::caller::{Caller, queue_of_url};
use crate::error::{Kind, Result, invalid, within};
use crate::settings::{Changes, Settings, describe, first_arguments, unknown_attribute};

/// Each tag is an argument, named so and then for its key.
const TAG: &str = "x-sqs-tag-";
const MOST_TAGS: usize = 50;
const LONGEST_PAGE: i64 = 1000;

/// The parameters of all of these actions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Request {
    queue_name: String,
    queue_url: String,
    attributes: BTreeMap<String, String>,
    attribute_names: Vec<String>,
    #[serde(alias = "tags")]
    tags: BTreeMap<String, String>,
    tag_keys: Vec<String>,
    queue_name_prefix: String,
    next_token: Option<String>,
    max_results: Option<i64>,
}

impl Request {
    async fn queue(&self, caller: &Caller) -> Result<(Name, Outline)> {
        let name = queue_of_url(&self.queue_url);
        caller.outline(&name).await.map(|queue| (name, queue))
    }
}

pub(crate) async fn create(caller: &mut Caller, request: Request) -> Result<Json> {
    let name = &Name::from(&*request.queue_name);
    let is_fifo =
        request.attributes.get("FifoQueue").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    if name.len() > 80
        || !is_plain_name(if is_fifo {
            name.strip_suffix(".fifo").unwrap_or_default()
        } else {
            name
        })
    {
        return Err(invalid(
            "a queue's name is 1 to 80 letters, digits, hyphens and underscores, and ends with .fifo if FifoQueue is true",
        ));
    }
    let Changes { mut arguments, values, .. } =
        Changes::read(caller, name, is_fifo, request.attributes).await?;
    add_tags(&mut arguments, &request.tags, 0)?;
    if caller.find(name).await?.is_none() {
        let first = first_arguments(is_fifo);
        let defaults =
            first.as_table().iter().filter(|(key, _)| arguments.as_table().get(key).is_none());
        let arguments = defaults
            .chain(arguments.as_table().iter().filter(|(_, value)| *value != Value::Void))
            .collect();
        let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
        caller.call(Call::DeclareQueue { name: name.clone(), spec, server_named: false }).await?;
    }
    // After the declaration too, which may have lost a race.
    let current = describe(caller, name, &caller.outline(name).await?);
    match values.iter().find(|(attribute, value)| current.get(attribute.as_str()) != Some(value)) {
        Some((attribute, _)) => {
            Err(Kind::QueueNameExists
                .because(format!("queue {name} exists, with another {attribute}")))
        }
        None => Ok(json!({ "QueueUrl": caller.url(name) })),
    }
}

pub(crate) async fn url(caller: &mut Caller, request: Request) -> Result<Json> {
    caller.outline(&request.queue_name.as_str().into()).await?;
    Ok(json!({ "QueueUrl": caller.url(&request.queue_name) }))
}

pub(crate) async fn list(caller: &mut Caller, request: Request) -> Result<Json> {
    let mut page = page(caller, &request, None, "QueueUrls").await?;
    page.retain(|_, value| *value != json!([]));
    Ok(page.into())
}

pub(crate) async fn list_sources(caller: &mut Caller, request: Request) -> Result<Json> {
    let (name, _) = request.queue(caller).await?;
    page(caller, &request, Some(name), "queueUrls").await.map(Json::from)
}

/// The token is the last name of the page before.
async fn page(
    caller: &Caller,
    request: &Request,
    dying_into: Option<Name>,
    field: &str,
) -> Result<serde_json::Map<String, Json>> {
    let size = within("MaxResults", request.max_results, 1..=LONGEST_PAGE)?;
    let mut names: Vec<Name> = caller
        .view(View::QueueNames { prefix: request.queue_name_prefix.as_str().into(), dying_into })
        .await?;
    names.retain(|name| request.next_token.as_deref().is_none_or(|last| **name > *last));
    let most = size.unwrap_or(LONGEST_PAGE as u64) as usize;
    let has_more = names.len() > most;
    if has_more {
        names.select_nth_unstable(most);
        names.truncate(most);
    }
    names.sort_unstable();
    let token = names
        .last()
        .filter(|_| has_more && size.is_some())
        .map(|last| ("NextToken".into(), json!(last)));
    Ok([(field.into(), names.iter().map(|name| caller.url(name)).collect())]
        .into_iter()
        .chain(token)
        .collect())
}

pub(crate) async fn get_attributes(caller: &mut Caller, request: Request) -> Result<Json> {
    let (name, queue) = request.queue(caller).await?;
    let (mut all, wanted) = (describe(caller, &name, &queue), &request.attribute_names);
    if let Some(unknown) = wanted.iter().find(|it| *it != "All" && !all.contains_key(it.as_str())) {
        return Err(unknown_attribute(unknown));
    }
    all.retain(|name, value| value.is_some() && wanted.iter().any(|it| it == name || it == "All"));
    Ok(if all.is_empty() { json!({}) } else { json!({ "Attributes": all }) })
}

pub(crate) async fn set_attributes(caller: &mut Caller, request: Request) -> Result<Json> {
    let (name, queue) = request.queue(caller).await?;
    let mut changes =
        Changes::read(caller, &name, Settings::of(&queue).is_fifo, request.attributes).await?;
    changes.keep_order(&queue);
    let changes = changes.arguments;
    perform(caller, "SetQueueAttributes", &name, Call::AmendQueue { name: name.clone(), changes })
        .await
}

fn tags_of(queue: &Outline) -> BTreeMap<&str, &str> {
    let arguments = queue.arguments.as_table().iter();
    arguments
        .filter_map(|(key, value)| {
            Some((str::from_utf8(key).ok()?.strip_prefix(TAG)?, value.as_str()?))
        })
        .collect()
}

fn add_tags(
    arguments: &mut TableBuf,
    tags: &BTreeMap<String, String>,
    others: usize,
) -> Result<()> {
    if tags.len() + others > MOST_TAGS {
        return Err(invalid(format!("a queue has at most {MOST_TAGS} tags")));
    }
    for (key, value) in tags {
        if !(1..=128).contains(&key.chars().count())
            || TAG.len() + key.len() > 255
            || value.chars().count() > 256
        {
            return Err(invalid(
                "a tag's key has 1 to 128 characters and at most 245 bytes, and its value at most 256 characters",
            ));
        }
        arguments.push(format!("{TAG}{key}"), Value::text(value));
    }
    Ok(())
}

pub(crate) async fn list_tags(caller: &mut Caller, request: Request) -> Result<Json> {
    let (_, queue) = request.queue(caller).await?;
    Ok(Some(tags_of(&queue))
        .filter(|tags| !tags.is_empty())
        .map_or(json!({}), |tags| json!({ "Tags": tags })))
}

pub(crate) async fn change_tags(caller: &mut Caller, request: Request) -> Result<Json> {
    let (name, queue) = request.queue(caller).await?;
    let others =
        Vec::from_iter(tags_of(&queue).into_keys().filter(|key| !request.tags.contains_key(*key)));
    let (gone, kept): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|key| request.tag_keys.iter().any(|it| it == key));
    let mut changes = gone.iter().map(|key| (format!("{TAG}{key}"), Value::Void)).collect();
    add_tags(&mut changes, &request.tags, kept.len())?;
    perform(caller, "TagQueue", &name, Call::AmendQueue { name: name.clone(), changes }).await
}

pub(crate) async fn purge(caller: &mut Caller, request: Request) -> Result<Json> {
    let name = queue_of_url(&request.queue_url);
    perform(caller, "PurgeQueue", &name, Call::Pull { queue: name.clone(), pull: Pull::Purge })
        .await
}

pub(crate) async fn delete(caller: &mut Caller, request: Request) -> Result<Json> {
    let (name, _) = request.queue(caller).await?;
    perform(
        caller,
        "DeleteQueue",
        &name,
        Call::DeleteQueue { name: name.clone(), if_unused: false, if_empty: false },
    )
    .await
}

async fn perform(caller: &mut Caller, action: &str, queue: &str, call: Call) -> Result<Json> {
    caller.call(call).await?;
    info!(user = ?caller.key.user, vhost = ?caller.key.vhost, ?queue, "SQS {action}");
    Ok(json!({}))
}
