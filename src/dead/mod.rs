//! `warren dead`: lists, redrives and drops the messages that are not being delivered.

mod list;
mod queue;
mod redrive;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde_json::json;

use crate::api::ApiArgs;
use crate::confirm;
use crate::output::say;
use crate::progress::counted;
use queue::{Queue, State};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    api: ApiArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show messages and why they failed, changing nothing
    List {
        #[command(flatten)]
        choice: Choice,
        /// At most this many [default: 50, or all with --json]
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        limit: Option<u64>,
    },
    /// Send messages back to the queue that they died in, with their failures forgotten
    Redrive {
        #[command(flatten)]
        choice: Choice,
        /// Only the first so many
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        #[arg(conflicts_with = "ids")]
        limit: Option<u64>,
        /// Messages a second [default: as fast as possible]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        rate: Option<u32>,
    },
    /// Delete messages for good
    Drop {
        #[command(flatten)]
        choice: Choice,
        /// Every message in that state, without asking
        #[arg(long, alias = "yes", conflicts_with = "ids")]
        all: bool,
    },
}

#[derive(clap::Args)]
struct Choice {
    /// The queue that holds the messages
    queue: String,
    /// The queue's vhost
    #[arg(long, default_value = "/")]
    vhost: String,
    /// Which of its messages [default: parked. If it has none, list and redrive take the ready
    /// ones of a dead-letter queue]
    #[arg(long)]
    state: Option<State>,
    /// Only this message, as `list` names it. Repeat it for more
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { mut command, api }: Args) -> Result<()> {
    let (Command::List { choice, .. }
    | Command::Redrive { choice, .. }
    | Command::Drop { choice, .. }) = &mut command;
    choice.ids.sort();
    choice.ids.dedup();
    let api = api.open()?;
    let queue = Queue::open(&api, &choice.vhost, &choice.queue)?;
    match command {
        Command::List { choice, limit } => list::run(&queue, &choice, limit),
        Command::Redrive { choice, limit, rate } => redrive::run(&queue, &choice, limit, rate),
        Command::Drop { choice, all } => drop(&queue, &choice, all),
    }
}

impl Choice {
    fn state_or_guess(&self, queue: &Queue) -> Result<State> {
        self.state.map_or_else(|| queue.state_of_the_dead(), Ok)
    }

    /// A message that was named and is not there is an error, as the id may be mistyped.
    fn check_found(&self, found: u64, state: State) -> Result<()> {
        let named = self.ids.len() as u64;
        ensure!(
            found >= named,
            "{} of {} matched no {state} message in queue {:?}",
            named - found,
            counted(named, "id"),
            self.queue
        );
        Ok(())
    }
}

fn drop(queue: &Queue, choice: &Choice, all: bool) -> Result<()> {
    // No guess here: a wrong one could not be undone.
    let state = choice.state.unwrap_or(State::Parked);
    let noun = format!("{state} message");
    let ids = Some(&choice.ids[..]).filter(|ids| !ids.is_empty());
    if ids.is_none() && !all {
        let what =
            format!("{} of queue {:?}", counted(queue.counts.of(state), &noun), choice.queue);
        confirm::ask(&format!("drop the {what} for good"), "--all")?;
    }
    let dropped = queue.drop(state, ids)?;
    if choice.json {
        say(json!({ "messages": dropped }))?;
    } else {
        say(format!("dropped {}", counted(dropped, &noun)))?;
    }
    choice.check_found(dropped, state)
}
