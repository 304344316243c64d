//! `warren cluster`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use ureq::http::Method;
use warren_engine::{MemberStatus, Remains, Status, Survivor};

use crate::api::{ApiArgs, parse};
use crate::output::say;
use crate::progress::summary;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    api: ApiArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the members, their roles, and how far each lags
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Let in a node that is running with an empty data folder
    Add {
        name: String,
        /// Its cluster listener, as HOST:PORT
        address: String,
        /// Keep a copy there, and give it no vote
        #[arg(long)]
        mirror: bool,
    },
    /// Take a node out for good
    Remove { name: String },
    /// Give a mirror a vote
    Promote { name: String },
    /// Have another node lead
    Transfer {
        /// [default: the voter that is furthest on]
        name: Option<String>,
    },
    /// Read all that one node stores, and print a hash of it to compare with another's
    Digest,
    /// Make a stopped node a new cluster, after a majority of the old one is gone for good
    Recover {
        /// The node's data folder
        #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR", default_value = "./warren-data")]
        data_dir: PathBuf,
        /// Do it. Without this, only say what would be kept and what may be lost
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Args { command, api }: Args) -> Result<()> {
    if let Command::Recover { data_dir, force } = command {
        return recover(&data_dir, force);
    }
    let api = api.open()?;
    match command {
        Command::Status { json: true } => {
            return say(format!("{:#}", api.get::<Value>(&["cluster"])?));
        }
        Command::Status { json: false } => {}
        Command::Add { name, address, mirror } => {
            let member = json!({ "address": address, "mirror": mirror });
            api.call(Method::PUT, &["cluster", "members", &name], Some(member))?;
        }
        Command::Remove { name } => {
            api.call(Method::DELETE, &["cluster", "members", &name], None)?;
            // The node that was asked may be the one that has gone.
            return say(format!("removed {name}"));
        }
        Command::Promote { name } => {
            api.call(Method::PUT, &["cluster", "members", &name, "vote"], None)?;
        }
        Command::Transfer { name } => {
            api.call(Method::POST, &["cluster", "transfer"], Some(json!({ "to": name })))?;
        }
        Command::Digest => {
            // Not by `get`, which would give up on a large store.
            let answer: Value = parse(api.call(Method::GET, &["cluster", "digest"], None)?)?;
            return say(format!(
                "{} at batch {}",
                answer["digest"].as_str().unwrap_or_default(),
                answer["batch"]
            ));
        }
        Command::Recover { .. } => unreachable!("it needs no broker, and is done"),
    }
    print_status(api.get(&["cluster"])?)
}

fn print_status(status: Status) -> Result<()> {
    let mut table = table::with_headings(&["NODE", "ADDRESS", "ROLE", "LAG", "VERSION"]);
    for member in &status.members {
        let MemberStatus { name, address, role, version, .. } = member;
        let role = format!("{role:?}").to_lowercase();
        table.add_row([
            name,
            address,
            &role,
            &lag(member),
            version.as_ref().unwrap_or(&String::new()),
        ]);
    }
    say(table.trim_fmt())?;
    if status.leader.is_none() {
        say(format!("node {} can reach no leader, and serves no clients", status.node))?;
    }
    Ok(())
}

fn lag(member: &MemberStatus) -> String {
    match (&member.trouble, member.lag_entries, member.lag_ms) {
        (Some(trouble), ..) => format!("down: {trouble}"),
        (_, None | Some(0), _) => "none".into(),
        (_, Some(entries), None) => format!("{entries} entries"),
        (_, Some(entries), Some(ms)) => {
            format!("{entries} entries, {}", humantime::format_duration(Duration::from_millis(ms)))
        }
    }
}

fn recover(data_dir: &Path, force: bool) -> Result<()> {
    let survivor = Survivor::open(data_dir)?;
    let Remains { node, others, was_voter, entries, last_change, queues, messages } =
        survivor.remains();
    let last_change = SystemTime::UNIX_EPOCH + Duration::from_millis(last_change);
    let (role, last_change) =
        (if was_voter { "voter" } else { "mirror" }, humantime::format_rfc3339_millis(last_change));
    say(format!(
        "node {node}, a {role}, has {} and log entry {entries}",
        summary(messages, queues)
    ))?;
    say(format!("its last change is of {last_change}"))?;
    say("may be lost: all that the cluster confirmed or declared after that")?;
    say("may come again: messages that were acked after that")?;
    if !force {
        bail!(
            "nothing was changed. If {} will not be back, run this with --force on the survivor \
             with the highest log entry",
            if others.is_empty() {
                "its cluster".into()
            } else {
                format!("a majority of {others:?} and {node:?}")
            }
        );
    }
    survivor.recover()?;
    say(format!(
        "node {node} is now a cluster of one. The others can join only with empty data folders"
    ))
}
