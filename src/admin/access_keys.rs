//! `warren users keys`.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::{Admin, Vhost};
use crate::confirm::Confirm;
use crate::output::note;
use crate::table::cell;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the keys, without their secrets. This is the default
    List,
    /// Make a key, and print it with its secret, which is never shown again
    #[command(alias = "create")]
    Add {
        user: String,
        #[command(flatten)]
        vhost: Vhost,
    },
    /// Delete a key. Requests that are signed with it fail from then on
    #[command(alias = "remove")]
    Delete {
        id: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub fn run(admin: &Admin, command: Option<Command>) -> Result<()> {
    match command.unwrap_or(Command::List) {
        Command::List => {
            let keys: Vec<Value> =
                admin.api.get(&["access-keys"]).context("cannot list the access keys")?;
            admin.list("access keys", keys, ["ID", "USER", "VHOST"], |key| {
                ["id", "user", "vhost"].map(|it| cell(&key[it]))
            })
        }
        Command::Add { user, vhost } => add(admin, &user, vhost.or_default()),
        Command::Delete { id, confirm } => {
            confirm.ask(&format!("delete access key {id:?}"))?;
            admin
                .api
                .delete(&["access-keys", &id])
                .with_context(|| format!("cannot delete access key {id:?}"))?;
            admin.done(
                format!("deleted access key {id:?}"),
                json!({ "action": "deleted", "id": id }),
            )
        }
    }
}

fn add(admin: &Admin, user: &str, vhost: &str) -> Result<()> {
    let mut random = [0; 30];
    getrandom::fill(&mut random)?;
    let (id, secret) = (format!("WK{:018X}", getrandom::u64()?), URL_SAFE_NO_PAD.encode(random));
    let key = json!({ "user": user, "vhost": vhost, "secret": secret });
    admin
        .api
        .put(&["access-keys", &id], key)
        .with_context(|| format!("cannot add a key for user {user:?}"))?;
    note("keep the secret now: it is not shown again");
    admin.done(
        format!("AWS_ACCESS_KEY_ID={id}\nAWS_SECRET_ACCESS_KEY={secret}"),
        json!({ "id": id, "secret": secret, "user": user, "vhost": vhost }),
    )
}
