//! `warren groups`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Admin, Vhost, named};
use crate::confirm::Confirm;
use crate::table::cell;

pub const EXAMPLES: &str = "\
Examples:
  warren groups list orders
  warren groups rewind orders billing --to 2h
  warren groups delete orders billing";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a stream's groups, and how far behind each is
    List { stream: String },
    /// Have a group go on from an earlier place, or a later one
    Rewind {
        stream: String,
        group: String,
        /// first, last, next, an offset, an age such as 90m, or a time such as 2030-01-31T09:00:00Z
        #[arg(long, value_name = "OFFSET")]
        to: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Forget a group and its parked messages, and cancel its members
    Delete {
        stream: String,
        group: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub fn run(admin: &Admin, Args { command, vhost }: Args) -> Result<()> {
    let vhost = vhost.or_default();
    let (stream, group, to, confirm) = match command {
        Command::List { stream } => {
            let groups =
                admin.api.get(&["queues", vhost, &stream, "groups"]).with_context(|| {
                    format!("cannot list the groups of {}", named("stream", &stream, vhost))
                })?;
            let row = |group: &Value| {
                ["name", "lag", "messages_parked", "consumers"].map(|it| cell(&group[it]))
            };
            return admin.list("groups", groups, ["NAME", "LAG", "PARKED", "CONSUMERS"], row);
        }
        Command::Rewind { stream, group, to, confirm } => (stream, group, Some(to), confirm),
        Command::Delete { stream, group, confirm } => (stream, group, None, confirm),
    };
    let (path, what) = (
        ["queues", vhost, &stream, "groups", &group],
        format!("group {group:?} of {}", named("stream", &stream, vhost)),
    );
    let (verb, done) = if to.is_some() { ("move", "moved") } else { ("delete", "deleted") };
    confirm.ask(&format!("{verb} {what}"))?;
    to.map_or_else(|| admin.api.delete(&path), |to| admin.api.put(&path, json!({ "offset": to })))
        .with_context(|| format!("cannot {verb} {what}"))?;
    admin.done(
        format!("{done} {what}"),
        json!({ "action": done, "vhost": vhost, "stream": stream, "group": group }),
    )
}
