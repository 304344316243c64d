//! `warren publish`: puts messages in a queue, and succeeds only if all of them are confirmed.

mod lines;

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};

use anyhow::{Context, Error, Result, anyhow, ensure};
use warren_client::{Connection, Message, Outcome, Publisher};
use warren_wire::ReplyCode::{AccessRefused, NotFound, PreconditionFailed, ResourceLocked};
use warren_wire::{Method, Properties, Table};

use crate::client::BrokerArgs;
use lines::Lines;

const CONFIRM_WINDOW: usize = 8192;
const PERSISTENT: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The queue, which is declared as durable if it is missing
    queue: String,
    /// The message. Without it, each line of standard input (up to 16 MiB) is one
    body: Option<OsString>,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let queue = args.queue;
    ensure!((1..=255).contains(&queue.len()), "a queue's name must be 1 to 255 bytes long");
    let mut connection = Connection::open(&args.broker.url()?).await?;
    declare_if_missing(&mut connection, &queue)
        .await
        .with_context(|| format!("cannot declare queue {queue:?}"))?;

    let mut sender = Sender::start(connection, queue).await?;
    let conversation = match args.body {
        Some(body) => sender.send_body(body.as_encoded_bytes()).await,
        None => sender.send_standard_input().await,
    };
    sender.finish(conversation).await
}

/// Asks first, because declaring an existing queue fails unless its arguments are repeated.
async fn declare_if_missing(connection: &mut Connection, queue: &str) -> Result<()> {
    let declare = |passive| Method::QueueDeclare {
        queue,
        passive,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments: Table::default(),
    };
    match connection.call(&declare(true)).await {
        Err(error) if error.is_refusal(NotFound) => connection.open_channel().await?,
        // We may be allowed to publish to a queue that we may not look at.
        Err(error) if error.is_refusal(AccessRefused) || error.is_refusal(ResourceLocked) => {
            return Ok(connection.open_channel().await?);
        }
        other => return Ok(other?),
    }
    match connection.call(&declare(false)).await {
        // Someone else has declared it since we asked.
        Err(error) if error.is_refusal(PreconditionFailed) => Ok(connection.open_channel().await?),
        other => Ok(other?),
    }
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
    async fn start(connection: Connection, queue: String) -> Result<Self> {
        let properties = Properties { delivery_mode: Some(PERSISTENT), ..Properties::default() };
        Ok(Self {
            publisher: Publisher::start(connection, CONFIRM_WINDOW).await?,
            queue,
            properties: properties.encode(),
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
