//! Publishing and getting messages.

use axum::extract::{Path, Request};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{
    Call, Choice, Draft, Message, Name, Outcome, Publish, Reply, Run, State, Triage,
};
use warren_engine::{Fate, Session};
use warren_wire::Properties;

use super::exchanges::real_name;
use super::triage::listed;
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::message::{Format, GivenProperties, describe};
use crate::json::{Body, Object, Short, merged, parse, read_body};

/// An answer ends early at either.
const MOST_MESSAGES: u32 = 50_000;
const MOST_BYTES: usize = 64 << 20;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/exchanges/{vhost}/{name}/publish", post(publish))
        .route("/queues/{vhost}/{name}/get", post(get))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize)]
struct Letter {
    routing_key: Short,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    #[serde(default)]
    properties: Object,
}

async fn publish(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Short)>,
    request: Request,
) -> Result<Json<Value>> {
    let most = caller.max_message_size;
    let letter: Letter = parse(&read_body(request, 2 * most + (1 << 20)).await?)
        .map_err(|cause| ApiError::bad(format!("invalid body: {cause}")))?;
    let body = match letter.payload_encoding {
        Encoding::String => letter.payload.into_bytes(),
        Encoding::Base64 => STANDARD
            .decode(letter.payload)
            .map_err(|cause| ApiError::bad(format!("the payload is not base64: {cause}")))?,
    };
    let given = serde_path_to_error::deserialize::<_, GivenProperties>(Value::from_iter(
        letter.properties.0,
    ));
    let given = given.map_err(|cause| ApiError::bad(format!("invalid properties: {cause}")))?;
    let is_routed = caller
        .publish(&vhost, Short(real_name(name.0)), letter.routing_key, given.borrow(), &body)
        .await?;
    Ok(Json(json!({ "routed": is_routed })))
}

impl Caller {
    /// Returns whether it reached any queue.
    pub(crate) async fn publish(
        &self,
        vhost: &Name,
        Short(exchange): Short,
        Short(key): Short,
        properties: Properties<'_>,
        body: &[u8],
    ) -> Result<bool> {
        if body.len() > self.max_message_size {
            return Err(ApiError::bad(format!(
                "message size {} is larger than configured max size {}",
                body.len(),
                self.max_message_size
            )));
        }
        self.account.check_user_id(properties.user_id)?;
        let Draft { properties, notes, priority, ttl, due } =
            Draft::new(&properties, properties.encode().into())?;
        let run = Run::of_one(&Message {
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            properties: &properties,
            notes: &notes,
            body,
        });
        let publish = Publish {
            channel: Session::CHANNEL,
            run,
            priority,
            ttl,
            due,
            mandatory: true,
            confirm: true,
        };
        match self.session(vhost)?.publish(vec![publish]).await?[0] {
            Fate::Refused => Err(ApiError::bad("Unable to publish message. Check queue limits.")),
            fate => Ok(fate == Fate::Stored),
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
enum AckMode {
    /// They never leave the queue, so their order and their attempts stay as they are.
    #[default]
    #[serde(rename = "ack_requeue_true", alias = "reject_requeue_true")]
    Look,
    #[serde(rename = "ack_requeue_false")]
    Ack,
    #[serde(rename = "reject_requeue_false")]
    Reject,
}

#[derive(Deserialize)]
struct Wanted {
    count: Option<Count>,
    #[serde(default)]
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<Count>,
}

/// rabbitmqadmin sends it as text.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Count(u32);

impl TryFrom<Value> for Count {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let count = value
            .as_u64()
            .or_else(|| value.as_str()?.parse().ok())
            .ok_or("expected a whole number")?;
        Ok(Self(count.try_into().unwrap_or(u32::MAX)))
    }
}

/// A message, whether it was delivered before, and how many are behind it.
type Got = (Run, bool, u64);

async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Body(wanted): Body<Wanted>,
) -> Result<Json<Value>> {
    let (mut session, count) =
        (caller.session(&vhost)?, wanted.count.map_or(1, |Count(count)| count.min(MOST_MESSAGES)));
    let got = match wanted.ackmode {
        AckMode::Look => {
            look(&mut session, &name, count, caller.queue(&vhost, &name).await?.depth.ready).await?
        }
        AckMode::Ack => take(&mut session, &name, count, Outcome::Ack).await?,
        AckMode::Reject => take(&mut session, &name, count, Outcome::Reject).await?,
    };
    let format = Format {
        is_base64: wanted.encoding == Encoding::Base64,
        most_bytes: wanted.truncate.map(|Count(most)| most as usize),
    };
    let describe = move |(run, redelivered, left): Got| {
        merged(
            describe(&run.first(), format),
            json!({ "redelivered": redelivered, "message_count": left }),
        )
    };
    Ok(Json(tokio::task::spawn_blocking(move || got.into_iter().map(describe).collect()).await?))
}

async fn look(session: &mut Session, queue: &Name, count: u32, ready: u64) -> Result<Vec<Got>> {
    let (mut got, mut after, mut len) = (Vec::new(), None, 0);
    loop {
        let triage = Triage::Browse {
            state: State::Ready,
            choice: Choice::All,
            after,
            limit: (count - got.len() as u32).min(1000),
        };
        let page = listed(session.call(Call::Triage { queue: queue.clone(), triage }).await?);
        after = page.last().map(|last| last.id);
        for listed in page {
            len += listed.run.data.len();
            got.push((listed.run, listed.failures > 0, ready.saturating_sub(got.len() as u64 + 1)));
        }
        if after.is_none() || got.len() as u32 == count || len >= MOST_BYTES {
            return Ok(got);
        }
    }
}

/// None is settled until all are at hand, so a request that fails half way loses nothing.
async fn take(
    session: &mut Session,
    queue: &Name,
    count: u32,
    outcome: Outcome,
) -> Result<Vec<Got>> {
    let (mut taken, mut len) = (Vec::new(), 0);
    while (taken.len() as u32) < count && len < MOST_BYTES {
        let Reply::Got { delivery, remaining } =
            session.call(Call::Get { queue: queue.clone(), no_ack: false }).await?
        else {
            break;
        };
        len += delivery.run.data.len();
        taken.push((delivery, remaining));
    }
    taken.iter().for_each(|(delivery, _)| session.settle(delivery, outcome.clone()));
    session.call(Call::Close).await?;
    Ok(taken
        .into_iter()
        .map(|(delivery, left)| (delivery.run, delivery.redelivered, left))
        .collect())
}
