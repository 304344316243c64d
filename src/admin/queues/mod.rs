//! `warren queues`.

mod list;
mod watch;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Admin, Vhost, count, named};
use crate::confirm::Confirm;
use crate::exit::Status;
use crate::field::{self, Field};
use crate::progress::counted;
use list::List;

pub const EXAMPLES: &str = "\
Examples:
  warren queues --sort age --limit 10
  warren queues --name email --watch
  warren queues declare emails --argument x-delivery-limit=5
  warren queues purge emails --vhost shop --yes";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show depth, age, consumers and rates. This is the default
    List(List),
    /// Make a durable queue, unless it is there with the same arguments
    #[command(visible_alias = "add", alias = "create")]
    #[command(after_help = "Example:\n  warren queues declare emails --argument x-owner=ada")]
    Declare {
        queue: String,
        /// classic, quorum or stream [default: the vhost's]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
        /// Such as x-delivery-limit=5. Repeat it for more
        #[arg(long = "argument", visible_alias = "arg", value_name = "NAME=VALUE")]
        arguments: Vec<Field>,
        /// Delete it once its last consumer has gone
        #[arg(long)]
        auto_delete: bool,
    },
    /// Delete a queue's ready and delayed messages. Unacked and parked ones stay
    Purge {
        queue: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Delete a queue, with its messages and bindings
    #[command(alias = "remove")]
    Delete {
        queue: String,
        /// Fail if it has messages
        #[arg(long)]
        if_empty: bool,
        /// Fail if it has consumers
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Stop a queue's deliveries. It still takes messages
    Pause { queue: String },
    /// Start a paused queue's deliveries again
    Resume { queue: String },
}

pub fn run(admin: &Admin, Args { command, list, vhost }: Args) -> Result<()> {
    let Some(command) = command else { return list::run(admin, &vhost, &list) };
    // Else `--name old delete jobs` would look as if the filter counted.
    ensure!(list == List::default(), Status::Usage.because("a list's flags go after `list`"));
    let target = |name| Queue { admin, vhost: vhost.or_default(), name };
    match &command {
        Command::List(list) => list::run(admin, &vhost, list),
        Command::Declare { queue, kind, arguments, auto_delete } => {
            let mut arguments = field::object(arguments);
            arguments.extend(kind.as_deref().map(|kind| ("x-queue-type".into(), kind.into())));
            let body =
                json!({ "durable": true, "auto_delete": auto_delete, "arguments": arguments });
            target(queue).declare(body)
        }
        Command::Purge { queue, confirm } => target(queue).purge(confirm),
        Command::Delete { queue, if_empty, if_unused, confirm } => {
            let conditions = [("if-empty", if_empty), ("if-unused", if_unused)];
            let query = conditions.iter().filter(|(_, on)| **on).map(|(name, _)| (*name, "true"));
            target(queue).delete(&Vec::from_iter(query), confirm)
        }
        Command::Pause { queue } => target(queue).switch("pause"),
        Command::Resume { queue } => target(queue).switch("resume"),
    }
}

struct Queue<'a> {
    admin: &'a Admin,
    vhost: &'a str,
    name: &'a str,
}

impl Queue<'_> {
    fn declare(&self, body: Value) -> Result<()> {
        self.admin.api.put(&self.path(), body).with_context(|| self.cannot("declare"))?;
        self.done("declared")
    }

    fn purge(&self, confirm: &Confirm) -> Result<()> {
        let api = &self.admin.api;
        let queue: Value = api.get(&self.path()).with_context(|| self.cannot("purge"))?;
        let lost = counted(count(&queue, "messages_ready") + count(&queue, DELAYED), "message");
        confirm.ask(&format!("purge {} of {lost}", self.title()))?;
        api.delete(&self.below("contents")).with_context(|| self.cannot("purge"))?;
        self.done("purged")
    }

    fn delete(&self, conditions: &[(&str, &str)], confirm: &Confirm) -> Result<()> {
        let api = &self.admin.api;
        let queue: Value = api.get(&self.path()).with_context(|| self.cannot("delete"))?;
        let messages = counted(messages_in_any_state(&queue), "message");
        let consumers = counted(count(&queue, "consumers"), "consumer");
        confirm.ask(&format!("delete {}, which has {messages} and {consumers}", self.title()))?;
        api.send(Method::DELETE, &self.path(), conditions, &[])
            .with_context(|| self.cannot("delete"))?;
        self.done("deleted")
    }

    fn switch(&self, verb: &str) -> Result<()> {
        let answer = self.admin.api.call(Method::PUT, &self.below(verb), None);
        answer.with_context(|| self.cannot(verb))?;
        self.done(&format!("{verb}d"))
    }

    fn path(&self) -> [&str; 3] {
        ["queues", self.vhost, self.name]
    }

    fn below<'p>(&'p self, last: &'p str) -> [&'p str; 4] {
        ["queues", self.vhost, self.name, last]
    }

    fn title(&self) -> String {
        named("queue", self.name, self.vhost)
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.title())
    }

    fn done(&self, action: &str) -> Result<()> {
        let json = json!({ "action": action, "vhost": self.vhost, "queue": self.name });
        self.admin.done(format!("{action} {}", self.title()), json)
    }
}

/// Of a queue or a vhost, whose `messages` are only the ready and the unacked.
pub(super) fn messages_in_any_state(holder: &Value) -> u64 {
    count(holder, "messages") + count(holder, DELAYED) + count(holder, PARKED)
}

const DELAYED: &str = "messages_delayed";
const PARKED: &str = "messages_parked";
