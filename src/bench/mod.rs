//! `warren bench`: loads any AMQP 0-9-1 broker or SQS endpoint, and reports its rate and latency.

mod consumer;
mod interrupt;
mod measure;
mod payload;
mod producer;
mod properties;
mod report;
mod sqs;
mod tally;
mod topology;
mod workload;

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use warren_client::AmqpUrl;

use crate::client::BrokerArgs;
use interrupt::Interrupt;
use report::Report;
use topology::Topology;
use workload::{Overrides, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// The workloads to run, one after another
    #[arg(value_name = "WORKLOAD", default_value = "durable", value_parser = workload::names())]
    workloads: Vec<String>,
    /// Print a line of JSON for each workload instead of a table
    #[arg(long)]
    json: bool,
    /// Leave the queues on the broker, with whatever is in them
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten, next_help_heading = "Changes to every workload")]
    overrides: Overrides,
    #[command(flatten, next_help_heading = "For the sqs workload")]
    sqs: sqs::Endpoint,
}

pub async fn run(args: Args) -> Result<()> {
    let url = args.broker.url()?;
    let workloads = workload::select(&args.workloads, &args.overrides);
    workloads.iter().try_for_each(|workload| workload.check().context(workload.name))?;
    let interrupt = Interrupt::listen()?;
    for (index, workload) in workloads.into_iter().enumerate() {
        let report = match workload.name {
            workload::SQS => sqs::run(&args.sqs, workload, args.keep, &interrupt).await,
            _ => run_one(&url, workload, args.keep, &interrupt).await,
        };
        let report = report.context(workload.name)?;
        if args.json {
            writeln!(stdout(), "{}", serde_json::to_string(&report)?)?;
        } else if index == 0 {
            writeln!(stdout(), "{}\n{}", report::heading(), report.row())?;
        } else {
            writeln!(stdout(), "{}", report.row())?;
        }
    }
    Ok(())
}

async fn run_one(
    url: &AmqpUrl,
    workload: Workload,
    keep: bool,
    interrupt: &Interrupt,
) -> Result<Report> {
    let mut topology = Topology::new(workload);
    let report = async {
        topology.declare(url, interrupt).await?;
        interrupt.guard(measure::measure(url, workload, &topology)).await
    };
    let report = report.await;
    if keep {
        topology.keep();
    } else if let Err(error) = topology.delete(url).await {
        eprintln!("warren: cannot delete the queues {}-*: {error}", topology.name());
    }
    report
}
