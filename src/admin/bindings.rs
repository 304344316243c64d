//! `warren bindings`, `warren bind` and `warren unbind`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Admin, Vhost, named, text};
use crate::exit::Status;
use crate::field::{self, Field};
use crate::table::cell;

pub const EXAMPLES: &str = "\
Examples:
  warren bind events emails 'user.*.created'
  warren bind reports pdf --argument x-match=all --argument format=pdf
  warren bind events audit '#' --to-exchange
  warren bindings --exchange events
  warren unbind events emails 'user.*.created'";

#[derive(clap::Args)]
pub struct ListArgs {
    /// Accepted, as the other lists have it
    #[arg(value_parser = ["list"], hide = true)]
    _list: Option<String>,
    /// Only those from this exchange, in --vhost or /
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// Only those to this queue, in --vhost or /
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    #[command(flatten)]
    vhost: Vhost,
}

#[derive(clap::Args)]
pub struct Binding {
    /// The exchange that messages come from
    exchange: String,
    /// The queue that they go to
    queue: String,
    /// The routing key or pattern
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// Such as x-match=all, for a headers exchange. Repeat it for more
    #[arg(long = "argument", visible_alias = "arg", value_name = "NAME=VALUE")]
    arguments: Vec<Field>,
    /// QUEUE names an exchange
    #[arg(long)]
    to_exchange: bool,
    #[command(flatten)]
    vhost: Vhost,
}

pub fn list(admin: &Admin, ListArgs { exchange, queue, vhost, .. }: ListArgs) -> Result<()> {
    let path = match (&exchange, &queue) {
        (None, None) => vhost.list_of("bindings"),
        (Some(from), None) => vec!["exchanges", vhost.or_default(), from, "bindings", "source"],
        (None, Some(to)) => vec!["queues", vhost.or_default(), to, "bindings"],
        (Some(from), Some(to)) => vec!["bindings", vhost.or_default(), "e", from, "q", to],
    };
    let mut bindings: Vec<Value> =
        admin.api.get(&path).with_context(|| vhost.cannot_list("bindings"))?;
    // Every queue has one from the default exchange, which would bury the rest.
    bindings.retain(|binding| binding["source"] != "");
    let headings = ["VHOST", "EXCHANGE", "TO", "NAME", "KEY", "ARGUMENTS"];
    let fields = ["vhost", "source", "destination_type", "destination", "routing_key", "arguments"];
    admin.list("bindings", bindings, headings, |binding| fields.map(|name| cell(&binding[name])))
}

pub fn bind(admin: &Admin, binding: Binding) -> Result<()> {
    let body = json!({ "routing_key": binding.key, "arguments": binding.arguments() });
    let answer = admin.api.call(Method::POST, &binding.path(), Some(body));
    answer.with_context(|| format!("cannot bind {}", binding.title("to")))?;
    admin.done(format!("bound {}", binding.title("to")), binding.report("bound"))
}

pub fn unbind(admin: &Admin, binding: Binding) -> Result<()> {
    remove(admin, &binding).with_context(|| format!("cannot unbind {}", binding.title("from")))?;
    admin.done(format!("unbound {}", binding.title("from")), binding.report("unbound"))
}

/// The broker has a name of its own for each binding, which only its list tells.
fn remove(admin: &Admin, binding: &Binding) -> Result<()> {
    let (existing, arguments) =
        (admin.api.get::<Vec<Value>>(&binding.path())?, binding.arguments());
    let found = existing
        .iter()
        .find(|found| found["routing_key"] == binding.key && found["arguments"] == arguments)
        .ok_or_else(|| Status::NotFound.because("no binding has that key and those arguments"))?;
    admin.api.delete(&[&binding.path()[..], &[text(found, "properties_key")]].concat())
}

impl Binding {
    fn destination_type(&self) -> &'static str {
        if self.to_exchange { "exchange" } else { "queue" }
    }

    fn path(&self) -> [&str; 6] {
        let kind = if self.to_exchange { "e" } else { "q" };
        ["bindings", self.vhost.or_default(), "e", &self.exchange, kind, &self.queue]
    }

    fn arguments(&self) -> Value {
        field::object(&self.arguments).into()
    }

    fn title(&self, preposition: &str) -> String {
        let Self { exchange, queue, key, vhost, .. } = self;
        let (kind, source) =
            (self.destination_type(), named("exchange", exchange, vhost.or_default()));
        format!("{kind} {queue:?} {preposition} {source}, with key {key:?}")
    }

    fn report(&self, action: &str) -> Value {
        json!({
            "action": action,
            "vhost": self.vhost.or_default(),
            "source": self.exchange,
            "destination": self.queue,
            "destination_type": self.destination_type(),
            "routing_key": self.key,
        })
    }
}
