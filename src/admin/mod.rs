//! The commands that look after a broker through its management API.

mod access_keys;
pub mod bindings;
pub mod definitions;
pub mod doctor;
pub mod exchanges;
pub mod groups;
mod limits;
mod permissions;
pub mod policies;
pub mod queues;
pub mod users;
pub mod vhosts;

use anyhow::Result;
use serde_json::Value;

use crate::api::{Api, ApiArgs};
use crate::output::{print_array, say};
use crate::table;

/// A command's own arguments, and those that all of them take.
#[derive(clap::Args)]
pub struct AdminArgs<T: clap::Args> {
    #[command(flatten)]
    own: T,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    api: ApiArgs,
}

impl<T: clap::Args> AdminArgs<T> {
    pub fn run(self, command: fn(&Admin, T) -> Result<()>) -> Result<()> {
        command(&Admin { api: self.api.open()?, json: self.json }, self.own)
    }
}

pub struct Admin {
    api: Api,
    json: bool,
}

impl Admin {
    /// Tells of a change that was made.
    fn done(&self, sentence: String, json: Value) -> Result<()> {
        if self.json { say(json) } else { say(sentence) }
    }

    /// Prints the broker's own objects as JSON, or a row for each.
    fn list<const N: usize>(
        &self,
        plural: &str,
        items: Vec<Value>,
        headings: [&str; N],
        row: impl Fn(&Value) -> [String; N],
    ) -> Result<()> {
        if self.json {
            print_array(items.into_iter().map(Ok)).map(drop)
        } else if items.is_empty() {
            say(format!("no {plural}"))
        } else {
            say(table::with_headings(&headings).add_rows(items.iter().map(row)).trim_fmt())
        }
    }
}

#[derive(clap::Args)]
struct Vhost {
    /// The vhost [default: every one for a list, and / for a change]
    #[arg(long, global = true, value_name = "NAME")]
    vhost: Option<String>,
}

impl Vhost {
    fn or_default(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }

    /// The path that lists these things in the vhost, or in every one.
    fn list_of<'a>(&'a self, things: &'a str) -> Vec<&'a str> {
        [things].into_iter().chain(self.vhost.as_deref()).collect()
    }

    /// What a failure to list them is about.
    fn cannot_list(&self, things: &str) -> String {
        match &self.vhost {
            Some(vhost) => format!("cannot list the {things} of vhost {vhost:?}"),
            None => format!("cannot list the {things}"),
        }
    }
}

/// How messages name a thing that lives in a vhost.
fn named(kind: &str, name: &str, vhost: &str) -> String {
    format!("{kind} {name:?} in vhost {vhost:?}")
}

/// A count that a broker leaves out is zero.
fn count(object: &Value, field: &str) -> u64 {
    object[field].as_u64().unwrap_or(0)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}
