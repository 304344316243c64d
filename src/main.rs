//! The `warren` command.

mod bench;
mod client;
mod publish;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "warren", version, about)]
enum Command {
    /// Publish one message, or each line of standard input, to a queue
    Publish(publish::Args),
    /// Measure the rate and latency of any AMQP 0-9-1 broker
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Publish(args) => client::block_on(publish::run(args)),
        Command::Bench(args) => client::block_on(bench::run(args)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("warren: {error:#}");
            ExitCode::FAILURE
        }
    }
}
