//! `warren work`: makes any program a worker, by running it once for each message.

mod environment;
mod job;
mod shift;
mod stop;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use tokio::time::sleep;
use warren_client::{AmqpUrl, Connection, Error};
use warren_wire::ReplyCode::{
    AccessRefused, NotAllowed, NotFound, PreconditionFailed, ResourceLocked,
};

use crate::client::BrokerArgs;
use crate::field::parse_time;
use crate::output::note;
use crate::progress::counted;
use crate::queue::QueueArgs;
use job::Jobs;
use shift::{DELIVERY_EXCHANGE, Shift};
use stop::Stop;

const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    queue: QueueArgs,
    /// How many messages to work on at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How long the broker waits for word from this worker before it gives a message to another.
    /// The lease is renewed for as long as the command runs
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_lease)]
    lease: Duration,
    #[command(flatten)]
    broker: BrokerArgs,
    /// What to run, with the body on standard input. Exit status 0 acks the message, and anything
    /// else fails it, with the end of standard error as the reason
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<()> {
    let (queue, url) = (args.queue.name()?, args.broker.url()?);
    let mut jobs = Jobs::new(&args.command)?;
    let stop = Stop::listen()?;
    let worker = Worker { args: &args, queue, url, stop: &stop };
    tokio::select! {
        result = worker.run(&mut jobs) => return result,
        () = stop.forced() => {}
    }
    bail!("stopped at once, and killed {}", counted(jobs.kill().await as u64, "job"))
}

struct Worker<'a> {
    args: &'a Args,
    queue: &'a str,
    url: AmqpUrl,
    stop: &'a Stop,
}

impl Worker<'_> {
    async fn run(&self, jobs: &mut Jobs) -> Result<()> {
        let result = self.work_and_reconnect(jobs).await;
        // Their results can reach no broker. Still, none is cut off halfway.
        if jobs.len() > 0 {
            note(&format!("finishing {} of a lost connection", counted(jobs.len() as u64, "job")));
        }
        while jobs.next_ended().await.is_some() {}
        jobs.check()?;
        result.with_context(|| format!("cannot work on queue {:?}", self.queue))
    }

    async fn work_and_reconnect(&self, jobs: &mut Jobs) -> Result<(), Error> {
        let (mut pause, mut last_trouble) = (FIRST_PAUSE, None);
        loop {
            let connection = tokio::select! {
                connection = self.connect() => connection,
                () = self.stop.asked() => return Ok(()),
            };
            let error = match connection {
                Err(error) => error,
                Ok(connection) => {
                    if last_trouble.take().is_some() {
                        note("connected");
                    }
                    let start = Instant::now();
                    let Err(error) = Shift::new(self, connection).run(jobs).await else {
                        return Ok(());
                    };
                    if start.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    error
                }
            };
            if is_lasting(&error) || self.stop.is_asked() || jobs.is_broken() {
                return Err(error);
            }
            let trouble = format!("{error}; trying again");
            if last_trouble.as_ref() != Some(&trouble) {
                note(last_trouble.insert(trouble));
            }
            tokio::select! {
                // With jitter, so that a fleet does not come back all at once.
                () = sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
                () = self.stop.asked() => return Ok(()),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let mut connection = Connection::open(&self.url).await?;
        self.args.queue.declare_if_missing(&mut connection).await?;
        Ok(connection)
    }
}

/// Whether trying again would only be refused again.
fn is_lasting(error: &Error) -> bool {
    match error {
        Error::Connect { cause, .. } => is_lasting(cause),
        Error::LoginRefused { .. } | Error::Tls(_) => true,
        Error::ConnectionClosed { code, .. } => *code == NotAllowed as u16,
        // A missing queue can be declared again. A broker without leases will not gain them.
        Error::ChannelClosed { text, .. } if error.is_refusal(NotFound) => {
            text.contains(DELIVERY_EXCHANGE)
        }
        _ => [AccessRefused, ResourceLocked, PreconditionFailed]
            .into_iter()
            .any(|code| error.is_refusal(code)),
    }
}

fn parse_lease(text: &str) -> Result<Duration> {
    let lease = parse_time(text)?;
    ensure!(lease >= SHORTEST_LEASE, "it must be at least {SHORTEST_LEASE:?}");
    Ok(lease)
}
