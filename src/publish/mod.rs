//! `warren publish`: puts messages in a queue, and succeeds only if all of them are confirmed.

mod lines;

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use warren_client::{Connection, Message, Outcome, Publisher};
use warren_wire::Properties;

use crate::client::BrokerArgs;
use crate::field::{self, Field};
use crate::queue::QueueArgs;
use lines::Lines;

const CONFIRM_WINDOW: usize = 8192;
const PERSISTENT: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    queue: QueueArgs,
    /// The message. Without it, each line of standard input (up to 16 MiB) is one
    body: Option<OsString>,
    /// Have the broker hold each message for this long, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = field::parse_time)]
    delay: Option<Duration>,
    /// A header for each message. Repeat it for more
    #[arg(long = "header", value_name = "NAME=VALUE")]
    headers: Vec<Field>,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let queue = args.queue.name()?;
    let mut connection = Connection::open(&args.broker.url()?).await?;
    args.queue
        .declare_if_missing(&mut connection)
        .await
        .with_context(|| format!("cannot declare queue {queue:?}"))?;

    let mut sender = Sender::start(connection, queue.to_owned(), properties(&args)).await?;
    let conversation = match args.body {
        Some(body) => sender.send_body(body.as_encoded_bytes()).await,
        None => sender.send_standard_input().await,
    };
    sender.finish(conversation).await
}

fn properties(args: &Args) -> Vec<u8> {
    let mut headers = field::table(&args.headers);
    if let Some(delay) = args.delay {
        headers.push("x-opt-delivery-delay", field::millis(delay));
    }
    let headers = Some(headers.as_table()).filter(|table| !table.is_empty());
    Properties { delivery_mode: Some(PERSISTENT), headers, ..Properties::default() }.encode()
}

struct Sender {
    /// A message's token is its line, if it came from one.
    publisher: Publisher<Option<u64>>,
    queue: String,
    properties: Vec<u8>,
    sent: u64,
    confirmed: u64,
    /// The first bad line, nack or return. We then send no more, but await what is in flight.
    failure: Option<Error>,
    was_blocked: bool,
}

impl Sender {
    async fn start(connection: Connection, queue: String, properties: Vec<u8>) -> Result<Self> {
        Ok(Self {
            publisher: Publisher::start(connection, CONFIRM_WINDOW).await?,
            queue,
            properties,
            sent: 0,
            confirmed: 0,
            failure: None,
            was_blocked: false,
        })
    }

    async fn send_body(&mut self, body: &[u8]) -> Result<()> {
        self.publish(body, None);
        self.await_outcomes().await
    }

    async fn send_standard_input(&mut self) -> Result<()> {
        if stdin().is_terminal() {
            eprintln!("warren: type one message on each line, and Ctrl-D to finish");
        }
        let mut lines = Lines::new(tokio::io::stdin());
        while self.failure.is_none() {
            tokio::select! {
                // Lines that are at hand join one batch, which leaves as soon as none is.
                biased;
                line = lines.next(), if self.publisher.has_room() => match line {
                    Ok(Some(line)) => self.publish(line.body, Some(line.number)),
                    Ok(None) => break,
                    Err(error) => self.failure = Some(error.into()),
                },
                result = self.progress() => result?,
            }
        }
        self.await_outcomes().await
    }

    fn publish(&mut self, body: &[u8], line: Option<u64>) {
        let (routing_key, properties) = (self.queue.as_bytes(), &self.properties);
        self.publisher.publish(&Message { exchange: b"", routing_key, properties, body }, line);
        self.sent += 1;
    }

    async fn await_outcomes(&mut self) -> Result<()> {
        while !self.publisher.is_idle() {
            self.progress().await?;
        }
        Ok(())
    }

    async fn progress(&mut self) -> Result<()> {
        let result = self.publisher.progress().await;
        // Confirms that came just ahead of an error still count.
        while let Some((line, outcome)) = self.publisher.next_outcome() {
            match outcome {
                Outcome::Confirmed => self.confirmed += 1,
                Outcome::Nacked => self.refused(line, "nacked", "may be full"),
                Outcome::Returned => self.refused(line, "returned", "does not exist"),
            }
        }
        match (self.was_blocked, self.publisher.blocked()) {
            (false, Some(reason)) => eprintln!("warren: blocked by the broker ({reason}); waiting"),
            (true, None) => eprintln!("warren: no longer blocked"),
            _ => {}
        }
        self.was_blocked = self.publisher.blocked().is_some();
        Ok(result?)
    }

    fn refused(&mut self, line: Option<u64>, verb: &str, cause: &str) {
        self.failure.get_or_insert_with(|| {
            let what = line.map_or("the message".into(), |number| format!("line {number}"));
            anyhow!("the broker {verb} {what}: queue {:?} {cause}", self.queue)
        });
    }

    async fn finish(self, conversation: Result<()>) -> Result<()> {
        if conversation.is_ok() && !self.was_blocked {
            // Every outcome is known, so a failed goodbye changes nothing.
            let _ = self.publisher.close().await;
        }
        match self.failure.or(conversation.err()) {
            None => Ok(()),
            Some(error) => {
                Err(anyhow!("{error}; {} of {} sent were confirmed", self.confirmed, self.sent))
            }
        }
    }
}
