//! The `sqs` workload: signed batches of sends, receives and deletes, each on connections of their own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;
use url::Url;
use warren_engine::unix_time;

use super::interrupt::Interrupt;
use super::measure::watch_until_complete;
use super::payload::{Payload, Stamp};
use super::report::Report;
use super::tally::{Count, Tally};
use super::workload::{Length, Workload};

/// Producers wait while consumers are this far behind, so that all three actions are measured together.
const MOST_BACKLOG: u64 = 2000;

#[derive(Clone, clap::Args)]
pub struct Endpoint {
    /// Where SQS is served, over plain HTTP
    #[arg(long, value_name = "URL", default_value = "http://localhost:9324")]
    sqs_url: Url,
    /// The access key
    #[arg(long, env = "WARREN_SQS_KEY", value_name = "ID", default_value = "guest")]
    sqs_key: String,
    /// Its secret
    #[arg(
        long,
        env = "WARREN_SQS_SECRET",
        value_name = "SECRET",
        default_value = "guest",
        hide_env_values = true
    )]
    sqs_secret: String,
}

struct Client {
    endpoint: Endpoint,
    sender: SendRequest<Full<Bytes>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Batch<'a> {
    queue_url: &'a str,
    entries: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt_handle: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Answer {
    failed: Vec<Value>,
    messages: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    body: String,
    receipt_handle: String,
}

impl Client {
    async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let url = &endpoint.sqs_url;
        ensure!(url.scheme() == "http", "--sqs-url has to start with http://");
        let socket = TcpStream::connect(&*url.socket_addrs(|| None)?)
            .await
            .with_context(|| format!("cannot reach {url}"))?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self { endpoint: endpoint.clone(), sender })
    }

    async fn call<T: DeserializeOwned>(
        &mut self,
        action: &str,
        request: &impl Serialize,
    ) -> Result<T> {
        let (Endpoint { sqs_url, sqs_key, sqs_secret }, body) =
            (&self.endpoint, serde_json::to_vec(request)?);
        let request = Request::post(sqs_url.path())
            .header("host", sqs_url.authority())
            .header("content-type", warren_sqs::JSON);
        let (mut head, ()) =
            request.header("x-amz-target", format!("AmazonSQS.{action}")).body(())?.into_parts();
        warren_sqs::signature::sign(&mut head, &body, (sqs_key, sqs_secret), unix_time())
            .context("the access key is not plain text")?;
        self.sender.ready().await?;
        let (head, body) =
            self.sender.send_request(Request::from_parts(head, body.into())).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{action} failed: {:?}", String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(&body)?)
    }

    async fn call_batch(
        &mut self,
        action: &str,
        queue_url: &str,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let Answer { failed, .. } = self.call(action, &Batch { queue_url, entries }).await?;
        failed.first().map_or(Ok(()), |failure| bail!("{action} failed: {failure}"))
    }

    async fn produce(
        mut self,
        index: u64,
        queue: String,
        workload: Workload,
        mut payload: Payload,
        tally: Arc<Tally>,
    ) -> Result<()> {
        let producers = u64::from(workload.producers);
        let mut serials =
            (index..).step_by(producers as usize).take_while(|serial| match workload.length {
                Length::Time(duration) => tally.elapsed() < duration,
                Length::Messages(count) => *serial < count,
            });
        loop {
            while workload.consumers > 0 && tally.totals().backlog() > MOST_BACKLOG {
                sleep(Duration::from_millis(1)).await;
            }
            let (due_at, mut sent) = (tally.elapsed().as_nanos() as u64, Count::default());
            let entry = |(id, serial): (u32, u64)| {
                let stamp = Stamp { due_at, serial };
                sent.add(Count::one(stamp.checksum()), 1);
                Entry {
                    id: id.to_string(),
                    message_body: Some(STANDARD.encode(payload.stamped(stamp))),
                    receipt_handle: None,
                }
            };
            let entries = Vec::from_iter((0..workload.confirm_window).zip(&mut serials).map(entry));
            if entries.is_empty() {
                tally.totals().producers_at_work -= 1;
                return Ok(());
            }
            self.call_batch("SendMessageBatch", &queue, entries).await?;
            let mut totals = tally.totals();
            totals.expected.add(sent, 1);
            totals.progressed_at(tally.elapsed());
        }
    }

    /// Ends only with an error. A message counts once it is deleted.
    async fn consume(
        mut self,
        queue: String,
        workload: Workload,
        payload: Payload,
        tally: Arc<Tally>,
    ) -> Result<()> {
        let request = json!({ "QueueUrl": queue, "MaxNumberOfMessages": workload.prefetch, "WaitTimeSeconds": 20 });
        loop {
            let Answer { messages, .. } = self.call("ReceiveMessage", &request).await?;
            let (now, mut received, mut entries) =
                (tally.elapsed().as_nanos() as u64, Count::default(), Vec::new());
            for (id, Message { body, receipt_handle }) in messages.into_iter().enumerate() {
                let stamp = STANDARD
                    .decode(body)
                    .ok()
                    .and_then(|body| payload.verify(&body))
                    .context("a message arrived damaged")?;
                received.add(Count::one(stamp.checksum()), 1);
                tally.totals().latencies.saturating_record(now.saturating_sub(stamp.due_at));
                entries.push(Entry {
                    id: id.to_string(),
                    message_body: None,
                    receipt_handle: Some(receipt_handle),
                });
            }
            if !entries.is_empty() {
                self.call_batch("DeleteMessageBatch", &queue, entries).await?;
                let mut totals = tally.totals();
                totals.received.add(received, 1);
                totals.progressed_at(tally.elapsed());
            }
        }
    }
}

pub async fn run(
    endpoint: &Endpoint,
    workload: Workload,
    keep: bool,
    interrupt: &Interrupt,
) -> Result<Report> {
    let name = format!("bench-{:08x}", fastrand::u32(..));
    let created: Value =
        Client::connect(endpoint).await?.call("CreateQueue", &json!({ "QueueName": name })).await?;
    let queue = created["QueueUrl"].as_str().context("CreateQueue gave no URL")?;
    let report = interrupt.guard(measure(endpoint, queue, workload)).await;
    if keep {
        eprintln!("warren: the queue {name} is kept");
    } else {
        Client::connect(endpoint)
            .await?
            .call::<IgnoredAny>("DeleteQueue", &json!({ "QueueUrl": queue }))
            .await?;
    }
    report
}

async fn measure(endpoint: &Endpoint, queue: &str, workload: Workload) -> Result<Report> {
    // It is sent as base64.
    let payload = Payload::new((workload.size / 4 * 3).max(16));
    let (tally, mut tasks) = (Arc::new(Tally::start(workload.producers)?), JoinSet::new());
    for _ in 0..workload.consumers {
        tasks.spawn(Client::connect(endpoint).await?.consume(
            queue.into(),
            workload,
            payload.clone(),
            tally.clone(),
        ));
    }
    for index in 0..workload.producers.into() {
        tasks.spawn(Client::connect(endpoint).await?.produce(
            index,
            queue.into(),
            workload,
            payload.clone(),
            tally.clone(),
        ));
    }
    let failure = async {
        while let Some(ended) = tasks.join_next().await {
            ended??;
        }
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        result = watch_until_complete(&workload, &tally) => result?,
        result = failure => result?,
    }
    let totals = tally.totals();
    if workload.consumers > 0 {
        totals.verify()?;
    }
    Ok(Report::new(workload, &totals))
}
