//! `warren users grant`, `revoke` and `permissions`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Admin, text};
use crate::table::cell;

pub const GRANT_HELP: &str = "\
With no pattern the user may do everything. With any, what has no pattern is forbidden.

Examples:
  warren users grant ada --vhost shop
  warren users grant mailer --read '^emails$'
  warren users grant sensor --topic amq.topic --write '^readings\\.'";

const EVERYTHING: &str = ".*";
const NOTHING: &str = "^$";

#[derive(clap::Args)]
pub struct Target {
    user: String,
    /// The vhost
    #[arg(long, value_name = "NAME", default_value = "/")]
    vhost: String,
    /// The permissions for routing keys on this topic exchange, instead of those for names
    #[arg(long, value_name = "EXCHANGE")]
    topic: Option<String>,
}

#[derive(clap::Args)]
pub struct Grant {
    #[command(flatten)]
    target: Target,
    /// The queues and exchanges that the user may declare and delete
    #[arg(long, value_name = "REGEX", conflicts_with = "topic")]
    configure: Option<String>,
    /// The exchanges that they may publish to, and the queues that they may bind
    #[arg(long, value_name = "REGEX")]
    write: Option<String>,
    /// The queues that they may consume and purge, and the exchanges that they may bind to
    #[arg(long, value_name = "REGEX")]
    read: Option<String>,
}

#[derive(clap::Args)]
pub struct Filter {
    /// [default: every user]
    user: Option<String>,
    /// Only in this vhost
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
}

pub fn grant(admin: &Admin, Grant { target, configure, write, read }: &Grant) -> Result<()> {
    let patterns = [configure, write, read].map(Option::as_deref);
    let default = if patterns == [None; 3] { EVERYTHING } else { NOTHING };
    let [configure, write, read] = patterns.map(|pattern| pattern.unwrap_or(default));
    let body = match &target.topic {
        Some(exchange) => json!({ "exchange": exchange, "write": write, "read": read }),
        None => json!({ "configure": configure, "write": write, "read": read }),
    };
    let granted = admin.api.put(&target.path(), body);
    granted.with_context(|| format!("cannot set {}", target.title()))?;
    target.done(admin, "set")
}

pub fn revoke(admin: &Admin, target: &Target) -> Result<()> {
    let path = Vec::from_iter(target.path().into_iter().chain(target.topic.as_deref()));
    admin.api.delete(&path).with_context(|| format!("cannot remove {}", target.title()))?;
    target.done(admin, "removed")
}

pub fn list(admin: &Admin, Filter { user, vhost }: &Filter) -> Result<()> {
    let mut all = Vec::new();
    for kind in ["permissions", "topic-permissions"] {
        let path = match (user, vhost) {
            (Some(user), _) => vec!["users", user, kind],
            (None, Some(vhost)) => vec!["vhosts", vhost, kind],
            (None, None) => vec![kind],
        };
        all.extend(admin.api.get::<Vec<Value>>(&path).context("cannot list the permissions")?);
    }
    all.retain(|entry| vhost.as_ref().is_none_or(|vhost| entry["vhost"] == *vhost));
    all.sort_by_cached_key(|entry| ["user", "vhost"].map(|name| text(entry, name).to_owned()));
    let headings = ["USER", "VHOST", "TOPIC", "CONFIGURE", "WRITE", "READ"];
    let fields = ["user", "vhost", "exchange", "configure", "write", "read"];
    admin.list("permissions", all, headings, |entry| fields.map(|name| cell(&entry[name])))
}

impl Target {
    fn path(&self) -> [&str; 3] {
        let kind = if self.topic.is_some() { "topic-permissions" } else { "permissions" };
        [kind, &self.vhost, &self.user]
    }

    fn title(&self) -> String {
        let Self { user, vhost, topic } = self;
        let topic = topic.as_ref().map(|name| format!(" on exchange {name:?}")).unwrap_or_default();
        format!("the permissions of user {user:?}{topic} in vhost {vhost:?}")
    }

    fn done(&self, admin: &Admin, action: &str) -> Result<()> {
        let Self { user, vhost, topic } = self;
        let json = json!({ "action": action, "user": user, "vhost": vhost, "exchange": topic });
        admin.done(format!("{action} {}", self.title()), json)
    }
}
