//! The `warren` command.

mod api;
mod backup;
mod bench;
mod client;
mod cluster;
mod dead;
mod field;
mod progress;
mod publish;
mod queue;
mod serve;
mod verify;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

#[derive(Parser)]
#[command(name = "warren", version, about)]
enum Command {
    /// Run the broker in the foreground
    Serve(Box<serve::Settings>),
    /// Publish one message, or each line of standard input, to a queue
    Publish(publish::Args),
    /// Run a command for each message of a queue
    Work(work::Args),
    /// List, redrive or drop the messages that a queue has set aside
    Dead(dead::Args),
    /// Measure the rate and latency of any AMQP 0-9-1 broker
    Bench(bench::Args),
    /// Look at a cluster, change its members, or recover it
    Cluster(cluster::Args),
    /// Save a running broker's definitions and messages to one file
    Backup(backup::BackupArgs),
    /// Make a data folder from a backup
    Restore(backup::RestoreArgs),
    /// Check the data folder of a stopped broker, and save what can be saved of a damaged one
    Verify(verify::Args),
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    match error.downcast::<clap::Error>() {
        Ok(usage) if usage.use_stderr() && std::env::args_os().len() > 1 => {
            eprintln!("warren: {}", one_line(&usage));
            ExitCode::from(2)
        }
        Ok(help) => help.exit(),
        Err(error) => {
            eprintln!("warren: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let matches = serve::with_settings_file(Command::command())?.try_get_matches()?;
    match Command::from_arg_matches(&matches)? {
        Command::Serve(settings) => serve::run(&settings),
        Command::Publish(args) => client::block_on(publish::run(args)),
        Command::Work(args) => client::block_on(work::run(args)),
        Command::Dead(args) => dead::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Backup(args) => backup::backup(args),
        Command::Restore(args) => backup::restore(args),
        Command::Verify(args) => verify::run(args),
        Command::Bench(args) => client::block_on(bench::run(args)),
    }
}

/// What is wrong and any hint, without the usage that clap puts after them.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines =
        text.trim_start_matches("error: ").lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<_> = lines
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .collect();
    lines.join("; ").replace(":; ", ": ")
}
