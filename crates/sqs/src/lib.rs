//! Warren's SQS front door: the JSON protocol, with Signature V4. It keeps nothing of its own. A queue's
//! attributes are its arguments, and a message's are its headers.

mod attributes;
mod batch;
mod caller;
mod error;
mod handle;
mod message;
mod moves;
mod queues;
mod receive;
mod send;
mod settings;
pub mod signature;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, Response};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::warn;
use uuid::Uuid;
use warren_engine::{Broker, Listener, Peer, unix_time};

use crate::caller::{Caller, Line};
use crate::error::{Error, Kind, Result};
use crate::signature::Authorization;

pub const JSON: &str = "application/x-amz-json-1.0";

/// A megabyte of text can take six in JSON.
const LONGEST_REQUEST: usize = 8 << 20;
const USUAL_ANSWER: usize = 8 << 10;
const TIME_FOR_A_BODY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Server {
    pub broker: Broker,
    pub max_message_size: usize,
}

impl Server {
    /// Never returns.
    pub async fn serve(self, listener: Listener) {
        let for_a_connection = move || {
            let (server, line) = (self.clone(), Arc::new(Mutex::new(None)));
            move |request, peer| server.clone().respond(request, peer, Arc::clone(&line))
        };
        listener.serve_http(for_a_connection).await
    }

    async fn respond(
        self,
        request: Request<Incoming>,
        peer: Peer,
        line: Arc<Mutex<Option<Line>>>,
    ) -> Response<Full<Bytes>> {
        let head = Response::builder()
            .header(CONTENT_TYPE, JSON)
            .header("x-amzn-requestid", Uuid::new_v4().to_string());
        let (head, body) = match self.answer(request, peer, &line).await {
            Ok(body) => (head, body),
            Err(error) => (
                head.status(error.kind.status()).header("x-amzn-query-error", error.query_header()),
                error.body(),
            ),
        };
        head.body(body.into()).expect("the headers are plain text")
    }

    async fn answer(
        self,
        request: Request<Incoming>,
        peer: Peer,
        line: &Mutex<Option<Line>>,
    ) -> Result<Vec<u8>> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let action = header("x-amz-target").and_then(|target| target.strip_prefix("AmazonSQS."));
        let action = action.ok_or_else(|| {
            Kind::InvalidAction
                .because("Warren speaks SQS's JSON protocol, which SDKs have used since late 2023")
        })?;
        let authorization = Authorization::of(&head)?;
        let refused = |error: Error| {
            warn!(peer = %peer.address, "SQS request refused for access key {:?}: {}", authorization.key, error.message);
            error
        };
        // Before the body, so that a stranger cannot have one kept in memory.
        let key = self
            .broker
            .access_key(authorization.key, peer.origin)
            .await
            .map_err(|cause| refused(cause.into()))?;
        let body = timeout(TIME_FOR_A_BODY, Limited::new(body, LONGEST_REQUEST).collect())
            .await
            .ok()
            .and_then(|it| it.ok());
        let body = body
            .ok_or_else(|| {
                error::invalid("a request has at most 8 MiB, and a minute in which to arrive")
            })?
            .to_bytes();
        authorization.verify(&head, &body, &key.secret, unix_time()).map_err(refused)?;

        let origin = format!(
            "{}://{}",
            if peer.is_secure { "https" } else { "http" },
            header(HOST.as_str()).unwrap_or_default()
        );
        let earlier = line.lock().take();
        let mut caller = Caller::new(self, key, origin, authorization.region(), earlier);
        let answer = perform(&mut caller, action, &body).await;
        *line.lock() = caller.into_line();
        answer
    }
}

async fn perform(caller: &mut Caller, action: &str, body: &[u8]) -> Result<Vec<u8>> {
    match action {
        "SendMessage" => json(send::one(caller, parse(body)?).await?),
        "SendMessageBatch" => json(send::batch(caller, parse(body)?).await?),
        "ReceiveMessage" => receive::receive(caller, parse(body)?).await,
        "DeleteMessage" => json(handle::one(caller, parse(body)?, handle::Wish::Delete).await?),
        "DeleteMessageBatch" => {
            json(handle::batch(caller, parse(body)?, handle::Wish::Delete).await?)
        }
        "ChangeMessageVisibility" => {
            json(handle::one(caller, parse(body)?, handle::Wish::Hide).await?)
        }
        "ChangeMessageVisibilityBatch" => {
            json(handle::batch(caller, parse(body)?, handle::Wish::Hide).await?)
        }
        // These are rare, and would make the future of every request large.
        _ => json(Box::pin(administer(caller, action, body)).await?),
    }
}

async fn administer(caller: &mut Caller, action: &str, body: &[u8]) -> Result<serde_json::Value> {
    match action {
        "CreateQueue" => queues::create(caller, parse(body)?).await,
        "GetQueueUrl" => queues::url(caller, parse(body)?).await,
        "ListQueues" => queues::list(caller, parse(body)?).await,
        "ListDeadLetterSourceQueues" => queues::list_sources(caller, parse(body)?).await,
        "GetQueueAttributes" => queues::get_attributes(caller, parse(body)?).await,
        "SetQueueAttributes" => queues::set_attributes(caller, parse(body)?).await,
        "ListQueueTags" => queues::list_tags(caller, parse(body)?).await,
        "TagQueue" | "UntagQueue" => queues::change_tags(caller, parse(body)?).await,
        "PurgeQueue" => queues::purge(caller, parse(body)?).await,
        "DeleteQueue" => queues::delete(caller, parse(body)?).await,
        "StartMessageMoveTask" => moves::start(caller, parse(body)?).await,
        "ListMessageMoveTasks" => moves::list(caller, parse(body)?).await,
        "CancelMessageMoveTask" => moves::cancel(caller, parse(body)?).await,
        "AddPermission" | "RemovePermission" => Err(error::no_policies()),
        _ => Err(Kind::InvalidAction.because(format!("there is no action {action:?}"))),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|cause| {
        let cause = cause.to_string();
        if cause.starts_with("missing field") {
            Kind::MissingParameter.because(cause)
        } else {
            error::invalid(cause)
        }
    })
}

fn json(answer: impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_ANSWER);
    serde_json::to_writer(&mut bytes, &answer).expect("its keys are text");
    Ok(bytes)
}
