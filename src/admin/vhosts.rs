//! `warren vhosts`.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::limits::{self, Holder, Limit};
use super::queues::messages_in_any_state;
use super::{Admin, count};
use crate::confirm::Confirm;
use crate::progress::counted;
use crate::table::cell;

pub const EXAMPLES: &str = "\
Examples:
  warren vhosts add shop --description 'The web shop'
  warren vhosts limits shop max-queues=1000 max-connections=none
  warren vhosts delete shop";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the vhosts. This is the default
    List,
    /// Make a vhost, unless it is there
    #[command(alias = "create", alias = "declare")]
    Add {
        vhost: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// With commas between
        #[arg(long)]
        tags: Option<String>,
        /// For a queue that is declared without one: classic or quorum
        #[arg(long, value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
    /// Delete a vhost and everything in it
    #[command(alias = "remove")]
    Delete {
        vhost: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show or set limits: max-connections and max-queues
    Limits {
        /// [default: every vhost]
        vhost: Option<String>,
        /// A limit to set. NAME=none lifts it
        #[arg(value_name = "NAME=NUMBER")]
        changes: Vec<Limit>,
    },
}

pub fn run(admin: &Admin, Args { command }: Args) -> Result<()> {
    let (action, vhost) = match command.unwrap_or(Command::List) {
        Command::List => return list(admin),
        Command::Limits { vhost, changes } => {
            return limits::run(admin, Holder::Vhost, vhost.as_deref(), &changes);
        }
        Command::Add { vhost, description, tags, default_queue_type } => {
            let fields = [
                ("description", description),
                ("tags", tags),
                ("default_queue_type", default_queue_type),
            ];
            let given =
                fields.into_iter().filter_map(|(name, text)| Some((name.into(), text?.into())));
            let added = admin.api.put(&["vhosts", &vhost], Map::from_iter(given).into());
            added.with_context(|| format!("cannot add vhost {vhost:?}"))?;
            ("added", vhost)
        }
        Command::Delete { vhost, confirm } => {
            let cannot = || format!("cannot delete vhost {vhost:?}");
            let contents = contents(admin, &vhost).with_context(cannot)?;
            confirm
                .ask(&format!("delete vhost {vhost:?} and everything in it, with {contents}"))?;
            admin.api.delete(&["vhosts", &vhost]).with_context(cannot)?;
            ("deleted", vhost)
        }
    };
    admin.done(format!("{action} vhost {vhost:?}"), json!({ "action": action, "vhost": vhost }))
}

fn list(admin: &Admin) -> Result<()> {
    let vhosts = admin.api.get(&["vhosts"]).context("cannot list the vhosts")?;
    let headings = ["NAME", "MESSAGES", "QUEUE-TYPE", "TAGS", "DESCRIPTION"];
    let fields = ["name", "messages", "default_queue_type", "tags", "description"];
    admin.list("vhosts", vhosts, headings, |vhost| fields.map(|name| cell(&vhost[name])))
}

fn contents(admin: &Admin, vhost: &str) -> Result<String> {
    let messages = messages_in_any_state(&admin.api.get(&["vhosts", vhost])?);
    let one = [("page", "1"), ("page_size", "1"), ("columns", "name")];
    let page: Value = admin.api.query(&["queues", vhost], &one)?;
    let queues = counted(count(&page, "total_count"), "queue");
    Ok(format!("{queues} and at least {}", counted(messages, "message")))
}
