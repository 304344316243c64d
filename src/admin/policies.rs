//! `warren policies`.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{Admin, Vhost, named};
use crate::field;
use crate::table::cell;

pub const EXAMPLES: &str = r#"Examples:
  warren policies set retries '^emails\.' delivery-limit=5 delayed-retry-min=1000
  warren policies set ttl '.*' '{"message-ttl": 60000}' --apply-to queues --priority 1
  warren policies set cap '.*' max-length=1000000 --operator
  warren policies delete retries"#;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Operator policies, which cap what arguments and other policies ask for
    #[arg(long, global = true)]
    operator: bool,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the policies. This is the default
    List,
    /// Make a policy, or replace the whole of one
    #[command(visible_alias = "add", after_help = EXAMPLES)]
    Set {
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// KEY=VALUE pairs, or a JSON object. A key is a queue argument without its x-
        #[arg(required = true, value_parser = parse_definition)]
        definition: Vec<Map<String, Value>>,
        /// all, queues, exchanges, classic_queues, quorum_queues or streams [default: all, or
        /// queues with --operator]
        #[arg(long, value_name = "WHAT")]
        apply_to: Option<String>,
        /// Of the policies that match, only the highest applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
    },
    /// Delete a policy
    #[command(alias = "remove", alias = "clear")]
    Delete { name: String },
}

pub fn run(admin: &Admin, Args { command, operator, vhost: chosen }: Args) -> Result<()> {
    let (route, kind, widest) = match operator {
        true => ("operator-policies", "operator policy", "queues"),
        false => ("policies", "policy", "all"),
    };
    let vhost = chosen.or_default();
    let (action, name) = match command.unwrap_or(Command::List) {
        Command::List => return list(admin, route, &chosen),
        Command::Set { name, pattern, definition, apply_to, priority } => {
            let body = json!({
                "pattern": pattern,
                "definition": Map::from_iter(definition.into_iter().flatten()),
                "apply-to": apply_to.as_deref().unwrap_or(widest),
                "priority": priority,
            });
            let set = admin.api.put(&[route, vhost, &name], body);
            set.with_context(|| format!("cannot set {}", named(kind, &name, vhost)))?;
            ("set", name)
        }
        Command::Delete { name } => {
            let deleted = admin.api.delete(&[route, vhost, &name]);
            deleted.with_context(|| format!("cannot delete {}", named(kind, &name, vhost)))?;
            ("deleted", name)
        }
    };
    let json = json!({ "action": action, "vhost": vhost, "policy": name });
    admin.done(format!("{action} {}", named(kind, &name, vhost)), json)
}

fn list(admin: &Admin, route: &str, vhost: &Vhost) -> Result<()> {
    let plural = route.replace('-', " ");
    let policies = admin.api.get(&vhost.list_of(route));
    let policies = policies.with_context(|| vhost.cannot_list(&plural))?;
    let headings = ["VHOST", "NAME", "PATTERN", "APPLY-TO", "PRIORITY", "DEFINITION"];
    let fields = ["vhost", "name", "pattern", "apply-to", "priority", "definition"];
    admin.list(&plural, policies, headings, |policy| fields.map(|name| cell(&policy[name])))
}

fn parse_definition(text: &str) -> Result<Map<String, Value>> {
    if text.trim_start().starts_with('{') {
        Ok(serde_json::from_str(text)?)
    } else {
        Ok(field::object(&[text.parse()?]))
    }
}
