//! Runs one workload: starts its connections, watches them, and stops them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use warren_client::AmqpUrl;

use super::consumer::Consumer;
use super::payload::Payload;
use super::producer::Producer;
use super::report::Report;
use super::tally::{Tally, Totals};
use super::topology::Topology;
use super::workload::{Length, Workload};

const CHECK_EVERY: Duration = Duration::from_millis(50);
const STALL_LIMIT: Duration = Duration::from_secs(20);
const GOODBYE_LIMIT: Duration = Duration::from_secs(2);
const BAR_STEPS: u64 = 1000;

pub async fn measure(url: &AmqpUrl, workload: Workload, topology: &Topology) -> Result<Report> {
    let payload = Payload::new(workload.size);
    let (mut consumers, mut producers) = (Vec::new(), Vec::new());
    for index in 0..workload.consumers {
        let queues = topology.queues_of(index);
        consumers.push(Consumer::connect(url, queues, workload, payload.clone()).await?);
    }
    for index in 0..workload.producers {
        producers.push(Producer::connect(url, index, workload, topology, payload.clone()).await?);
    }

    let tally = Arc::new(Tally::start(workload.producers)?);
    let stop = watch::Sender::new(());
    let mut tasks = JoinSet::new();
    for mut consumer in consumers {
        let (tally, stop) = (tally.clone(), stop.subscribe());
        tasks.spawn(async move {
            until(stop, consumer.run(&tally)).await?;
            Ok(consumer.connection.close().await?)
        });
    }
    for mut producer in producers {
        let (tally, stop) = (tally.clone(), stop.subscribe());
        tasks.spawn(async move {
            until(stop, producer.run(&tally)).await?;
            Ok(producer.connection.close().await?)
        });
    }

    tokio::select! {
        result = watch_until_complete(&workload, &tally) => result?,
        Some(failed) = tasks.join_next() => failed??,
    }
    drop(stop);
    // The figures are in, so a goodbye that fails or drags on changes nothing.
    let _: Result<Vec<Result<()>>, _> = timeout(GOODBYE_LIMIT, tasks.join_all()).await;

    let totals = tally.totals();
    if workload.consumers > 0 {
        totals.verify()?;
    }
    Ok(Report::new(workload, &totals))
}

async fn until(
    mut stop: watch::Receiver<()>,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        result = work => result,
        _ = stop.changed() => Ok(()),
    }
}

pub async fn watch_until_complete(workload: &Workload, tally: &Tally) -> Result<()> {
    // It draws on standard error, and only if that is a terminal.
    let bar = ProgressBar::new(BAR_STEPS)
        .with_style(ProgressStyle::with_template("{prefix:14} {bar:30} {msg}")?)
        .with_prefix(workload.name)
        .with_finish(ProgressFinish::AndClear);
    loop {
        sleep(CHECK_EVERY).await;
        let now = tally.elapsed();
        let moved = {
            let totals = tally.totals();
            if totals.producers_at_work == 0 && missing(workload, &totals) == 0 {
                return Ok(());
            }
            check_for_stall(workload, &totals, now)?;
            totals.moved(workload) as f64
        };
        let done = match workload.length {
            Length::Time(duration) => now.div_duration_f64(duration),
            Length::Messages(count) => moved / workload.copies() as f64 / count as f64,
        };
        bar.set_position((done.min(1.0) * BAR_STEPS as f64) as u64);
        bar.set_message(format!("{}/s", HumanCount((moved / now.as_secs_f64()) as u64)));
    }
}

/// The deliveries that the run has yet to wait for.
fn missing(workload: &Workload, totals: &Totals) -> u64 {
    if workload.consumers == 0 { 0 } else { totals.backlog() }
}

fn check_for_stall(workload: &Workload, totals: &Totals, now: Duration) -> Result<()> {
    let missing = missing(workload, totals);
    let excused = if missing > 0 { workload.longest_delay() } else { Duration::ZERO };
    if now < totals.last_progress + excused + STALL_LIMIT {
        return Ok(());
    }
    let cause = match (&totals.blocked, missing) {
        (Some(reason), _) => format!("the broker has blocked publishing ({reason})"),
        (None, 0) => "confirms are missing".to_owned(),
        (None, missing) => {
            format!("{missing} of {} messages are missing", totals.expected.messages)
        }
    };
    bail!("nothing has moved for {STALL_LIMIT:?}: {cause}")
}
