//! Move tasks, which are redrives. The latest is noted in an argument of the queue that it moves from.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tracing::info;
use warren_core::{Call, Millis, Name, Outline, Reply, Triage};
use warren_engine::unix_time;
use warren_wire::{TableBuf, Value};

use crate::caller::{Caller, queue_of_arn};
use crate::error::{Kind, Result, invalid, within};
use crate::settings::Settings;

const TASK: &str = "x-sqs-move-task";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Request {
    source_arn: String,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
    task_handle: String,
}

#[derive(Serialize, Deserialize)]
struct Task {
    started_at: Millis,
    to: Option<Name>,
    rate: Option<u32>,
    size: u64,
    /// How many it had yet to move when it was cancelled.
    cancelled: Option<u64>,
}

impl Task {
    fn of(queue: &Outline) -> Option<Self> {
        serde_json::from_slice(queue.arguments.as_table().get(TASK)?.as_bytes()?).ok()
    }

    fn handle(&self, source: &str) -> String {
        URL_SAFE_NO_PAD.encode(format!("{}:{source}", self.started_at))
    }

    fn moved(&self, queue: &Outline) -> u64 {
        self.size.saturating_sub(self.cancelled.unwrap_or(queue.redriving + queue.not_redriven))
    }

    fn is_running(&self, queue: &Outline) -> bool {
        self.cancelled.is_none() && queue.redriving > 0
    }

    async fn save(&self, caller: &mut Caller, source: &Name) -> Result<Reply> {
        let changes = TableBuf::default().with(TASK, Value::text(&json!(self).to_string()));
        caller.call(Call::AmendQueue { name: source.clone(), changes }).await
    }
}

async fn find(caller: &Caller, name: Name) -> Result<(Name, Outline)> {
    let queue = caller.find(&name).await?.ok_or_else(|| {
        Kind::ResourceNotFoundException.because(format!("there is no queue {name:?}"))
    })?;
    Ok((name, queue))
}

async fn count(caller: &mut Caller, queue: &Name, triage: Triage) -> Result<u64> {
    let Reply::Counts { messages, .. } =
        caller.call(Call::Triage { queue: queue.clone(), triage }).await?
    else {
        unreachable!("a change is answered by a count")
    };
    Ok(messages)
}

pub(crate) async fn start(caller: &mut Caller, request: Request) -> Result<Json> {
    let (source, queue) = find(caller, queue_of_arn(&request.source_arn)?).await?;
    let rate =
        within("MaxNumberOfMessagesPerSecond", request.max_number_of_messages_per_second, 1..=500)?
            .map(|rate| rate as u32);
    let to = request
        .destination_arn
        .as_deref()
        .filter(|arn| !arn.is_empty())
        .map(queue_of_arn)
        .transpose()?;
    if let Some(to) = &to
        && (*to == source
            || Settings::of(&find(caller, to.clone()).await?.1).is_fifo
                != Settings::of(&queue).is_fifo)
    {
        return Err(invalid("the destination is another queue, that is FIFO if the source is"));
    }
    // Whoever cannot note a task must not start one.
    caller.call(Call::AmendQueue { name: source.clone(), changes: TableBuf::default() }).await?;
    let size = count(caller, &source, Triage::Move { to: to.clone(), rate }).await?;
    info!(user = ?caller.key.user, vhost = ?caller.key.vhost, queue = ?source, ?to, messages = size, "SQS StartMessageMoveTask");
    let task = Task { started_at: unix_time(), to, rate, size, cancelled: None };
    task.save(caller, &source).await?;
    Ok(json!({ "TaskHandle": task.handle(&source) }))
}

pub(crate) async fn list(caller: &mut Caller, request: Request) -> Result<Json> {
    let (source, queue) = find(caller, queue_of_arn(&request.source_arn)?).await?;
    let results = Task::of(&queue).map(|task| {
        let status = match (task.cancelled, queue.redriving, queue.not_redriven) {
            (Some(_), ..) => "CANCELLED",
            (_, 1.., _) => "RUNNING",
            (_, _, 1..) => "FAILED",
            _ => "COMPLETED",
        };
        let fields =
            [
                ("TaskHandle", json!(task.is_running(&queue).then(|| task.handle(&source)))),
                ("Status", status.into()),
                ("SourceArn", caller.arn(&source).into()),
                ("DestinationArn", json!(task.to.as_ref().map(|to| caller.arn(to)))),
                ("MaxNumberOfMessagesPerSecond", json!(task.rate)),
                ("ApproximateNumberOfMessagesMoved", task.moved(&queue).into()),
                ("ApproximateNumberOfMessagesToMove", task.size.into()),
                (
                    "FailureReason",
                    json!((status == "FAILED").then_some(
                        "some stayed, as their queue is unknown, gone, full or forbidden"
                    )),
                ),
                ("StartedTimestamp", task.started_at.into()),
            ];
        Json::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null()))
    });
    Ok(json!({ "Results": Vec::from_iter(results) }))
}

pub(crate) async fn cancel(caller: &mut Caller, request: Request) -> Result<Json> {
    let not_running = || Kind::ResourceNotFoundException.because("no running task has this handle");
    let handle = URL_SAFE_NO_PAD
        .decode(&request.task_handle)
        .ok()
        .and_then(|it| String::from_utf8(it).ok())
        .unwrap_or_default();
    let (source, queue) =
        find(caller, handle.split_once(':').ok_or_else(not_running)?.1.into()).await?;
    let task = Task::of(&queue)
        .filter(|task| task.is_running(&queue) && task.handle(&source) == request.task_handle);
    let mut task = task.ok_or_else(not_running)?;
    task.cancelled = Some(queue.not_redriven + count(caller, &source, Triage::StopRedrive).await?);
    task.save(caller, &source).await?;
    Ok(json!({ "ApproximateNumberOfMessagesMoved": task.moved(&queue) }))
}
