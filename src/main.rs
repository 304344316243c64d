//! The `warren` command.

mod bench;
mod client;
mod publish;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

#[derive(Parser)]
#[command(name = "warren", version, about)]
enum Command {
    /// Run the broker in the foreground
    Serve(serve::Settings),
    /// Publish one message, or each line of standard input, to a queue
    Publish(publish::Args),
    /// Measure the rate and latency of any AMQP 0-9-1 broker
    Bench(bench::Args),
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
        Command::Serve(settings) => serve::run(settings),
        Command::Publish(args) => client::block_on(publish::run(args)),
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
