//! `warren exchanges`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Admin, Vhost, named};
use crate::confirm::Confirm;
use crate::field::{self, Field};
use crate::progress::counted;
use crate::table::{cell, flags};

pub const EXAMPLES: &str = "\
Examples:
  warren exchanges --vhost shop
  warren exchanges declare events --type topic --argument alternate-exchange=unrouted
  warren exchanges delete events";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the exchanges. This is the default
    List,
    /// Make a durable exchange, unless it is there with the same type and arguments
    #[command(visible_alias = "add", alias = "create")]
    Declare {
        exchange: String,
        /// direct, fanout, topic, headers, or another that the broker has
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Such as alternate-exchange=unrouted. Repeat it for more
        #[arg(long = "argument", visible_alias = "arg", value_name = "NAME=VALUE")]
        arguments: Vec<Field>,
        /// Delete it once its last binding has gone
        #[arg(long)]
        auto_delete: bool,
        /// Take messages only from other exchanges
        #[arg(long)]
        internal: bool,
    },
    /// Delete an exchange and its bindings
    #[command(alias = "remove")]
    Delete {
        exchange: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub fn run(admin: &Admin, Args { command, vhost: chosen }: Args) -> Result<()> {
    let vhost = chosen.or_default();
    let (action, exchange) = match command.unwrap_or(Command::List) {
        Command::List => return list(admin, &chosen),
        Command::Declare { exchange, kind, arguments, auto_delete, internal } => {
            let body = json!({
                "type": kind,
                "durable": true,
                "auto_delete": auto_delete,
                "internal": internal,
                "arguments": field::object(&arguments),
            });
            let declared = admin.api.put(&["exchanges", vhost, &exchange], body);
            declared.with_context(|| format!("cannot declare {}", title(&exchange, vhost)))?;
            ("declared", exchange)
        }
        Command::Delete { exchange, confirm } => {
            delete(admin, vhost, &exchange, &confirm)?;
            ("deleted", exchange)
        }
    };
    let json = json!({ "action": action, "vhost": vhost, "exchange": exchange });
    admin.done(format!("{action} {}", title(&exchange, vhost)), json)
}

fn list(admin: &Admin, vhost: &Vhost) -> Result<()> {
    let exchanges = admin.api.get(&vhost.list_of("exchanges"));
    let exchanges = exchanges.with_context(|| vhost.cannot_list("exchanges"))?;
    admin.list(
        "exchanges",
        exchanges,
        ["VHOST", "NAME", "TYPE", "FLAGS", "ARGUMENTS"],
        |exchange| {
            [
                cell(&exchange["vhost"]),
                if exchange["name"] == "" { "(default)".into() } else { cell(&exchange["name"]) },
                cell(&exchange["type"]),
                flags(exchange, &["durable", "auto_delete", "internal"]),
                cell(&exchange["arguments"]),
            ]
        },
    )
}

fn delete(admin: &Admin, vhost: &str, exchange: &str, confirm: &Confirm) -> Result<()> {
    let (path, title) = (["exchanges", vhost, exchange], title(exchange, vhost));
    let cannot = || format!("cannot delete {title}");
    admin.api.get::<Value>(&path).with_context(cannot)?;
    let mut bindings = 0;
    for end in ["source", "destination"] {
        let found = admin.api.get::<Vec<Value>>(&[&path[..], &["bindings", end]].concat());
        bindings += found.with_context(cannot)?.len() as u64;
    }
    confirm.ask(&format!("delete {title}, with its {}", counted(bindings, "binding")))?;
    admin.api.delete(&path).with_context(cannot)
}

fn title(exchange: &str, vhost: &str) -> String {
    named("exchange", exchange, vhost)
}
