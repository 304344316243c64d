//! `SendMessage` and its batch: publishes through the default exchange, answered once they are confirmed.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;
use warren_core::{Due, Message, Millis, Name, Publish, Run};
use warren_engine::{Fate, Session, unix_time};
use warren_wire::{Properties, TableBuf, Value};

use crate::attributes::{Attributes, Written};
use crate::batch::{Batch, Outcomes};
use crate::caller::{Caller, queue_of_url};
use crate::error::{Kind, Result, invalid, within};
use crate::message::{
    Checksum, DEDUPLICATION, GROUP, SENDER, SENT_AT, SEQUENCE, TRACE, TRACE_ATTRIBUTE,
    is_allowed_text, md5,
};
use crate::settings::{DELAY, MAXIMUM_SIZE, Settings};

const LONGEST_BATCH: usize = 1 << 20;

/// They have to fit one frame on the way to an AMQP worker.
const LONGEST_HEADERS: usize = 124 << 10;

/// It is also a whole request, with the queue in place of the id.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entry {
    #[serde(default)]
    queue_url: String,
    #[serde(default)]
    id: String,
    message_body: String,
    delay_seconds: Option<i64>,
    message_attributes: Option<BTreeMap<String, Written>>,
    message_system_attributes: Option<BTreeMap<String, Written>>,
    message_deduplication_id: Option<String>,
    message_group_id: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Sent {
    message_id: Uuid,
    #[serde(rename = "MD5OfMessageBody")]
    body_digest: Checksum,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_digest: Option<Checksum>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_digest: Option<Checksum>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

struct Prepared {
    properties: Vec<u8>,
    body: String,
    due: Due,
    size: usize,
    sent: Sent,
}

pub(crate) async fn one(caller: &mut Caller, mut entry: Entry) -> Result<Sent> {
    send(caller, queue_of_url(&mem::take(&mut entry.queue_url)), vec![entry]).await?.remove(0)
}

pub(crate) async fn batch(caller: &mut Caller, mut batch: Batch<Entry>) -> Result<Outcomes<Sent>> {
    batch.check(|entry| &entry.id)?;
    check_total(batch.entries.iter().map(|entry| entry.message_body.len()))?;
    let ids = Vec::from_iter(batch.entries.iter_mut().map(|entry| mem::take(&mut entry.id)));
    Ok(ids
        .into_iter()
        .zip(send(caller, queue_of_url(&batch.queue_url), batch.entries).await?)
        .collect())
}

fn check_total(sizes: impl Iterator<Item = usize>) -> Result<()> {
    match sizes.sum() {
        0..=LONGEST_BATCH => Ok(()),
        total => Err(Kind::BatchRequestTooLong
            .because(format!("a batch has at most {LONGEST_BATCH} bytes, not {total}"))),
    }
}

async fn send(caller: &mut Caller, queue: Name, entries: Vec<Entry>) -> Result<Vec<Result<Sent>>> {
    let (settings, now) = (Settings::of(&caller.outline(&queue).await?), unix_time());
    let stamp = TableBuf::from_iter([
        (SENT_AT, Value::I64(now as i64)),
        (SENDER, Value::text(&caller.key.user)),
    ]);
    let all = Vec::from_iter(
        entries.into_iter().map(|entry| entry.prepare(caller, &settings, stamp.clone(), now)),
    );
    check_total(all.iter().flatten().map(|it| it.size))?;
    let mut fates = caller.publish(publishes(&queue, all.iter().flatten())).await?.into_iter();
    let outcome =
        |prepared: Result<Prepared>| match (prepared?.sent, fates.next().expect("each has a fate"))
        {
            (sent, Fate::Stored) => Ok(sent),
            (_, Fate::Unroutable) => {
                Err(Kind::QueueDoesNotExist.because("the queue has just been deleted"))
            }
            (_, Fate::Refused) => {
                Err(Kind::RequestThrottled.because("the queue is full, or over one of its limits"))
            }
        };
    Ok(all.into_iter().map(outcome).collect())
}

/// Neighbours with the same delay share a run.
fn publishes<'a>(queue: &str, all: impl Iterator<Item = &'a Prepared>) -> Vec<Publish> {
    let (mut all, mut publishes) = (all.peekable(), Vec::new());
    while let Some(&Prepared { due, .. }) = all.peek() {
        let (mut data, mut count, mut body_bytes) = (BytesMut::with_capacity(4096), 0, 0);
        while let Some(next) = all.next_if(|it| it.due == *due && data.len() < Run::FULL_LEN) {
            let (properties, body) = (&next.properties, next.body.as_bytes());
            Message { exchange: b"", routing_key: queue.as_bytes(), properties, notes: &[], body }
                .put(&mut data);
            (count, body_bytes) = (count + 1, body_bytes + body.len() as u32);
        }
        let (run, due) = (Run { data: data.freeze(), count, body_bytes }, *due);
        publishes.push(Publish {
            channel: Session::CHANNEL,
            run,
            priority: None,
            ttl: None,
            due,
            mandatory: true,
            confirm: true,
        });
    }
    publishes
}

impl Entry {
    fn prepare(
        mut self,
        caller: &Caller,
        queue: &Settings,
        mut headers: TableBuf,
        now: Millis,
    ) -> Result<Prepared> {
        if self.message_body.is_empty() {
            return Err(Kind::MissingParameter.because("MessageBody is empty"));
        }
        if !is_allowed_text(&self.message_body) {
            return Err(Kind::InvalidMessageContents
                .because("the body has a control character, U+FFFE or U+FFFF"));
        }
        let attributes = Attributes::read(self.message_attributes.take().unwrap_or_default())?;
        let (size, most) = (
            self.message_body.len() + attributes.size(),
            caller.server.max_message_size.min(queue.maximum_size),
        );
        if size > most {
            return Err(invalid(format!(
                "the message has {size} bytes, and the queue's {} is {most}",
                MAXIMUM_SIZE.name
            )));
        }
        let delay = within(DELAY.name, self.delay_seconds, DELAY.range)?;
        if queue.is_fifo && delay.is_some_and(|delay| delay > 0) {
            return Err(invalid("a message to a FIFO queue has no DelaySeconds of its own"));
        }

        attributes.add_to(&mut headers);
        self.add_keys(queue, &mut headers)?;
        let system_digest = self.add_trace(&mut headers)?;
        let sequence_number = queue.is_fifo.then(|| next_in_sequence(now).to_string());
        sequence_number.iter().for_each(|number| headers.push(SEQUENCE, Value::text(number)));
        if headers.as_table().as_bytes().len() > LONGEST_HEADERS {
            return Err(invalid("a message's attributes have at most 124 KiB"));
        }
        let (message_id, mut spelled) = (Uuid::new_v4(), Uuid::encode_buffer());
        let properties = Properties {
            headers: Some(headers.as_table()),
            delivery_mode: Some(2),
            message_id: Some(message_id.hyphenated().encode_lower(&mut spelled).as_bytes()),
            ..Properties::default()
        };
        Ok(Prepared {
            properties: properties.encode(),
            sent: Sent {
                message_id,
                body_digest: md5(&self.message_body),
                attributes_digest: attributes.digest(),
                system_digest,
                sequence_number,
            },
            body: self.message_body,
            due: Due {
                delay: delay
                    .filter(|_| !queue.is_fifo)
                    .map_or(queue.delay, |seconds| seconds * 1000),
                time: queue.not_before,
            },
            size,
        })
    }

    fn add_keys(&self, queue: &Settings, headers: &mut TableBuf) -> Result<()> {
        for (name, id) in [
            ("MessageGroupId", &self.message_group_id),
            ("MessageDeduplicationId", &self.message_deduplication_id),
        ] {
            if id.as_ref().is_some_and(|id| {
                !(1..=128).contains(&id.len()) || !id.bytes().all(|it| it.is_ascii_graphic())
            }) {
                return Err(invalid(format!(
                    "{name} is 1 to 128 letters, digits and punctuation marks"
                )));
            }
        }
        self.message_group_id.iter().for_each(|group| headers.push(GROUP, Value::text(group)));
        if !queue.is_fifo {
            return self.message_deduplication_id.as_ref().map_or(Ok(()), |_| {
                Err(invalid("only a FIFO queue takes a MessageDeduplicationId"))
            });
        }
        let group = self
            .message_group_id
            .as_ref()
            .ok_or_else(|| Kind::MissingParameter.because("a FIFO queue needs a MessageGroupId"))?;
        let of_content = || {
            queue
                .deduplicates_content
                .then(|| const_hex::encode(Sha256::digest(&self.message_body)))
        };
        let key = self.message_deduplication_id.clone().or_else(of_content);
        let key = key.ok_or_else(|| {
            invalid("a FIFO queue needs a MessageDeduplicationId, or ContentBasedDeduplication")
        })?;
        headers.push(
            DEDUPLICATION,
            Value::text(&if queue.deduplicates_by_group { format!("{group} {key}") } else { key }),
        );
        Ok(())
    }

    /// Returns the digest of the system attributes.
    fn add_trace(&mut self, headers: &mut TableBuf) -> Result<Option<Checksum>> {
        let Some(system) = self.message_system_attributes.take() else { return Ok(None) };
        for (name, attribute) in &system {
            let trace = attribute.string_value.as_ref().filter(|_| name == TRACE_ATTRIBUTE);
            headers.push(
                TRACE,
                Value::text(trace.ok_or_else(|| {
                    invalid(format!("the only system attribute is the string {TRACE_ATTRIBUTE}"))
                })?),
            );
        }
        Ok(Attributes::read(system)?.digest())
    }
}

/// It grows with each send through this node, and with the clock between nodes and restarts.
fn next_in_sequence(now: Millis) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_max(now << 20, Relaxed);
    NEXT.fetch_add(1, Relaxed)
}
