//! `warren users`.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::limits::{self, Holder, Limit};
use super::{Admin, access_keys, permissions};
use crate::confirm::Confirm;
use crate::exit::Status;
use crate::password::NewPassword;
use crate::table::cell;

pub const EXAMPLES: &str = "\
Examples:
  warren users add ada --tags administrator
  warren users add mailer --password-file /run/secrets/mailer
  warren users grant mailer --vhost shop --read '^emails$'
  warren users permissions mailer
  warren users keys add mailer --vhost shop
  warren users limits mailer max-connections=20";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the users and their tags. This is the default
    List,
    /// Make a user, who can use no vhost until `grant`
    #[command(alias = "create")]
    Add {
        user: String,
        /// With commas between: administrator, monitoring, policymaker, management
        #[arg(long, alias = "tag", value_delimiter = ',')]
        tags: Vec<String>,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's password
    #[command(visible_alias = "set-password", alias = "passwd")]
    Password {
        user: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Replace a user's tags
    #[command(visible_alias = "set-tags")]
    Tags {
        user: String,
        /// administrator, monitoring, policymaker, management
        #[arg(value_delimiter = ',', required_unless_present = "none")]
        tags: Vec<String>,
        /// Take every tag away
        #[arg(long, conflicts_with = "tags")]
        none: bool,
    },
    /// Delete a user and their permissions, and close their connections
    #[command(alias = "remove")]
    Delete {
        user: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Replace what a user may do in a vhost
    #[command(after_help = permissions::GRANT_HELP)]
    Grant(permissions::Grant),
    /// Shut a user out of a vhost or, with --topic, lift their limits on routing keys
    Revoke(permissions::Target),
    /// Show who may do what
    Permissions(permissions::Filter),
    /// List, add and delete the access keys that sign SQS requests
    Keys {
        #[command(subcommand)]
        command: Option<access_keys::Command>,
    },
    /// Show or set limits: max-connections and max-channels
    Limits {
        /// [default: every user]
        user: Option<String>,
        /// A limit to set. NAME=none lifts it
        #[arg(value_name = "NAME=NUMBER")]
        changes: Vec<Limit>,
    },
}

pub fn run(admin: &Admin, Args { command }: Args) -> Result<()> {
    match command.unwrap_or(Command::List) {
        Command::List => list(admin),
        Command::Add { user, tags, password } => {
            add(admin, &user, &tags, &password)
                .with_context(|| format!("cannot add user {user:?}"))?;
            done(admin, "added", &user)
        }
        Command::Password { user, password } => {
            change(admin, &user, || credentials(&user, &password))
        }
        Command::Tags { user, tags, .. } => {
            change(admin, &user, || Ok(json!({ "tags": tags.join(",") })))
        }
        Command::Delete { user, confirm } => {
            let cannot = || format!("cannot delete user {user:?}");
            admin.api.get::<Value>(&["users", &user]).with_context(cannot)?;
            confirm.ask(&format!(
                "delete user {user:?} and their permissions, and close their connections"
            ))?;
            admin.api.delete(&["users", &user]).with_context(cannot)?;
            done(admin, "deleted", &user)
        }
        Command::Grant(grant) => permissions::grant(admin, &grant),
        Command::Revoke(target) => permissions::revoke(admin, &target),
        Command::Permissions(filter) => permissions::list(admin, &filter),
        Command::Keys { command } => access_keys::run(admin, command),
        Command::Limits { user, changes } => {
            limits::run(admin, Holder::User, user.as_deref(), &changes)
        }
    }
}

fn list(admin: &Admin) -> Result<()> {
    let mut users: Vec<Value> = admin.api.get(&["users"]).context("cannot list the users")?;
    // A list tends to end up in a log.
    for user in users.iter_mut().filter_map(Value::as_object_mut) {
        user.remove("password_hash");
    }
    admin.list("users", users, ["NAME", "TAGS"], |user| [cell(&user["name"]), cell(&user["tags"])])
}

/// The API adds and changes with one call, so this looks first.
fn add(admin: &Admin, user: &str, tags: &[String], password: &NewPassword) -> Result<()> {
    match admin.api.get::<Value>(&["users", user]) {
        Ok(_) => bail!("it exists; `warren users password` and `warren users tags` change it"),
        Err(error) if Status::of(&error) == Status::NotFound => {}
        Err(error) => return Err(error),
    }
    let mut body = credentials(user, password)?;
    body["tags"] = tags.join(",").into();
    admin.api.put(&["users", user], body)
}

/// The broker keeps whatever `fields` leaves out. A mistyped name must not add a user.
fn change(admin: &Admin, user: &str, fields: impl Fn() -> Result<Value>) -> Result<()> {
    let cannot = || format!("cannot change user {user:?}");
    admin.api.get::<Value>(&["users", user]).with_context(cannot)?;
    admin.api.put(&["users", user], fields()?).with_context(cannot)?;
    done(admin, "changed", user)
}

fn credentials(user: &str, password: &NewPassword) -> Result<Value> {
    Ok(match password.read(user)? {
        Some(password) => json!({ "password": password }),
        None => json!({ "password_hash": "" }),
    })
}

fn done(admin: &Admin, action: &str, user: &str) -> Result<()> {
    admin.done(format!("{action} user {user:?}"), json!({ "action": action, "user": user }))
}
