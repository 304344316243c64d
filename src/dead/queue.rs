//! One queue's part of the HTTP API.

use std::{fmt, iter};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Api, STRANGE_ANSWER};

/// The most that the broker gives at once.
const PAGE: u64 = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum State {
    /// Set aside, as they failed too often and had nowhere else to go
    Parked,
    /// Waiting for a consumer, as dead letters do in a dead-letter queue
    Ready,
    /// Waiting for their time, or for a retry
    Delayed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Parked => "parked",
            Self::Ready => "ready",
            Self::Delayed => "delayed",
        })
    }
}

#[derive(Default, Deserialize)]
pub struct Counts {
    messages_ready: u64,
    messages_delayed: u64,
    messages_parked: u64,
    pub messages_redriving: u64,
    /// What the latest redrive has had to leave.
    pub messages_not_redriven: u64,
}

impl Counts {
    pub fn of(&self, state: State) -> u64 {
        match state {
            State::Parked => self.messages_parked,
            State::Ready => self.messages_ready,
            State::Delayed => self.messages_delayed,
        }
    }
}

#[derive(Default, Deserialize, Serialize)]
pub struct Redrive {
    /// How many were chosen.
    pub messages: u64,
    /// Of those, how many have yet to move.
    #[serde(skip_serializing)]
    pub pending: u64,
    /// And how many could not.
    pub left: u64,
}

pub struct Queue<'a> {
    api: &'a Api,
    vhost: String,
    name: String,
    /// As they were when the command began.
    pub counts: Counts,
}

impl<'a> Queue<'a> {
    pub fn open(api: &'a Api, vhost: &str, name: &str) -> Result<Self> {
        let queue = Self { api, vhost: vhost.into(), name: name.into(), counts: Counts::default() };
        Ok(Self { counts: queue.count_again()?, ..queue })
    }

    pub fn count_again(&self) -> Result<Counts> {
        let Self { api, vhost, name, .. } = self;
        api.get(&["queues", vhost, name])
            .with_context(|| format!("queue {name:?} in vhost {vhost:?}"))
    }

    /// Parked, unless nothing is and this is a dead-letter queue.
    pub fn state_of_the_dead(&self) -> Result<State> {
        if self.counts.messages_parked > 0 {
            return Ok(State::Parked);
        }
        let first = self.browse(State::Ready, 1).next().transpose()?;
        let source = first.as_ref().and_then(|message| message["source_queue"].as_str());
        // One that died in this very queue has been sent back, and is a live job again.
        let is_dead = source.is_some_and(|source| source != self.name);
        Ok(if is_dead { State::Ready } else { State::Parked })
    }

    /// Up to `limit` messages, fetched a page at a time. Stop at the first error.
    pub fn browse(&self, state: State, mut limit: u64) -> impl Iterator<Item = Result<Value>> {
        let (mut page, mut after) = (Vec::<Value>::new().into_iter(), None);
        iter::from_fn(move || {
            // A short page need not be the last: its bodies may be large.
            if limit > 0 && page.len() == 0 {
                match self.page(state, limit.min(PAGE), after.as_deref()) {
                    Ok(messages) => page = messages.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            limit = limit.checked_sub(1)?;
            let message = page.next()?;
            after = Some(id_of(&message).to_owned());
            Some(Ok(message))
        })
    }

    fn page(&self, state: State, limit: u64, after: Option<&str>) -> Result<Vec<Value>> {
        let (state, limit) = (state.to_string(), limit.to_string());
        let mut query = vec![("state", state.as_str()), ("limit", &limit)];
        query.extend(after.map(|id| ("after", id)));
        self.api.query(&self.path("messages"), &query)
    }

    /// Without ids, all that are there now.
    pub fn redrive(
        &self,
        state: State,
        ids: Option<&[String]>,
        rate: Option<u32>,
    ) -> Result<Redrive> {
        let mut request = selection(state, ids);
        if let Some(rate) = rate {
            request["rate"] = rate.into();
        }
        self.api.post(&self.path("redrive"), request)
    }

    /// Returns how many were dropped.
    pub fn drop(&self, state: State, ids: Option<&[String]>) -> Result<u64> {
        let answer: Value = self.api.post(&self.path("drop"), selection(state, ids))?;
        answer["messages"].as_u64().context(STRANGE_ANSWER)
    }

    fn path<'p>(&'p self, last: &'p str) -> [&'p str; 4] {
        ["queues", &self.vhost, &self.name, last]
    }
}

pub fn id_of(message: &Value) -> &str {
    message["id"].as_str().unwrap_or_default()
}

fn selection(state: State, ids: Option<&[String]>) -> Value {
    match ids {
        Some(ids) => json!({ "state": state.to_string(), "ids": ids }),
        None => json!({ "state": state.to_string() }),
    }
}
