//! The `warren` command.

mod admin;
mod api;
mod backup;
mod bench;
mod client;
mod cluster;
mod confirm;
mod dead;
mod draft;
mod exit;
mod field;
mod output;
mod password;
mod progress;
mod publish;
mod queue;
mod serve;
mod table;
mod tls;
mod verify;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use admin::{
    AdminArgs, bindings, definitions, doctor, exchanges, groups, policies, queues, users, vhosts,
};
use exit::Status;
use output::{ReaderGone, note};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  warren completions bash > ~/.local/share/bash-completion/completions/warren
  warren completions zsh > ~/.zfunc/_warren
  warren completions fish > ~/.config/fish/completions/warren.fish";

#[derive(Parser)]
#[command(name = "warren", version, about, after_help = exit::HELP)]
enum Command {
    /// Run the broker in the foreground
    Serve(Box<serve::Settings>),
    /// Publish one message, or each line of standard input, to a queue
    Publish(publish::Args),
    /// Run a command for each message of a queue
    Work(work::Args),
    /// List, redrive or drop the messages that a queue has set aside
    Dead(dead::Args),
    /// Show the queues' depth, age and rates; declare, purge, delete, pause or resume one
    #[command(alias = "queue", after_help = queues::EXAMPLES)]
    Queues(AdminArgs<queues::Args>),
    /// List, rewind and delete the consumer groups of a stream
    #[command(after_help = groups::EXAMPLES)]
    Groups(AdminArgs<groups::Args>),
    /// Show what is wrong, and how to fix it
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(AdminArgs<doctor::Args>),
    /// List, declare or delete exchanges
    #[command(alias = "exchange", after_help = exchanges::EXAMPLES)]
    Exchanges(AdminArgs<exchanges::Args>),
    /// List the bindings
    #[command(after_help = bindings::EXAMPLES)]
    Bindings(AdminArgs<bindings::ListArgs>),
    /// Route an exchange's messages to a queue
    #[command(after_help = bindings::EXAMPLES)]
    Bind(AdminArgs<bindings::Binding>),
    /// Remove a binding
    #[command(after_help = bindings::EXAMPLES)]
    Unbind(AdminArgs<bindings::Binding>),
    /// List or change users, their passwords, tags, permissions and limits
    #[command(alias = "user", after_help = users::EXAMPLES)]
    Users(AdminArgs<users::Args>),
    /// List, add or delete vhosts, or set their limits
    #[command(alias = "vhost", after_help = vhosts::EXAMPLES)]
    Vhosts(AdminArgs<vhosts::Args>),
    /// List, set or delete policies
    #[command(alias = "policy", after_help = policies::EXAMPLES)]
    Policies(AdminArgs<policies::Args>),
    /// Export or import everything but the messages
    #[command(after_help = definitions::EXAMPLES)]
    Definitions(AdminArgs<definitions::Args>),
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
    /// Print a script that completes these commands in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    match error.downcast::<clap::Error>() {
        Ok(usage) if usage.use_stderr() && std::env::args_os().len() > 1 => {
            note(&one_line(&usage));
            ExitCode::from(Status::Usage as u8)
        }
        Ok(help) => help.exit(),
        Err(error) if error.is::<ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            note(&format!("{error:#}"));
            ExitCode::from(Status::of(&error) as u8)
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
        Command::Queues(args) => args.run(queues::run),
        Command::Groups(args) => args.run(groups::run),
        Command::Doctor(args) => args.run(doctor::run),
        Command::Exchanges(args) => args.run(exchanges::run),
        Command::Bindings(args) => args.run(bindings::list),
        Command::Bind(args) => args.run(bindings::bind),
        Command::Unbind(args) => args.run(bindings::unbind),
        Command::Users(args) => args.run(users::run),
        Command::Vhosts(args) => args.run(vhosts::run),
        Command::Policies(args) => args.run(policies::run),
        Command::Definitions(args) => args.run(definitions::run),
        Command::Cluster(args) => cluster::run(args),
        Command::Backup(args) => backup::backup(args),
        Command::Restore(args) => backup::restore(args),
        Command::Verify(args) => verify::run(args),
        Command::Bench(args) => client::block_on(bench::run(args)),
        Command::Completions { shell } => {
            // Into memory, as the generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "warren", &mut script);
            output::print(script)
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_of_a_command_clash() {
        Command::command().debug_assert();
    }
}
