//! `ReceiveMessage`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use warren_core::{Call, Obituary, Pull, Received, Reply};
use warren_wire::{Properties, Value};

use crate::attributes::{Attributes, Written};
use crate::caller::{Caller, queue_of_url};
use crate::error::{Result, within};
use crate::handle;
use crate::message::{
    Checksum, DEDUPLICATION, GROUP, SENDER, SENT_AT, SEQUENCE, TRACE, TRACE_ATTRIBUTE,
    is_allowed_text, md5,
};
use crate::settings::{Settings, WAIT};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Request {
    queue_url: String,
    attribute_names: Option<Vec<String>>,
    message_system_attribute_names: Option<Vec<String>>,
    message_attribute_names: Option<Vec<String>>,
    max_number_of_messages: Option<i64>,
    visibility_timeout: Option<i64>,
    wait_time_seconds: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Answer<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Message<'a> {
    message_id: Cow<'a, str>,
    receipt_handle: String,
    #[serde(rename = "MD5OfBody")]
    body_digest: Checksum,
    body: Cow<'a, str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_digest: Option<Checksum>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: BTreeMap<String, Written>,
}

/// Returns JSON, as the answer borrows the bodies.
pub(crate) async fn receive(caller: &mut Caller, request: Request) -> Result<Vec<u8>> {
    let queue = queue_of_url(&request.queue_url);
    let most =
        within("MaxNumberOfMessages", request.max_number_of_messages, 1..=10)?.unwrap_or(1) as u32;
    let wait = within("WaitTimeSeconds", request.wait_time_seconds, WAIT.range)?
        .map(|seconds| seconds * 1000);
    let (hide_for, wait) = match (handle::visibility(request.visibility_timeout)?, wait) {
        (Some(hide_for), Some(wait)) => (hide_for, wait),
        (hide_for, wait) => {
            let settings = Settings::of(&caller.outline(&queue).await?);
            (hide_for.unwrap_or(settings.visibility), wait.unwrap_or(settings.wait))
        }
    };
    let Reply::Received(all) =
        caller.call(Call::Pull { queue, pull: Pull::Receive { most, hide_for, wait } }).await?
    else {
        unreachable!("a receive has its own kind of reply")
    };
    crate::json(Answer {
        messages: all.iter().map(|received| request.describe(caller, received)).collect(),
    })
}

impl Request {
    fn describe<'a>(&self, caller: &Caller, received: &'a Received) -> Message<'a> {
        let message = received.run.first();
        let (properties, wanted) = (
            message.decode_properties(),
            self.message_attribute_names.as_deref().unwrap_or_default(),
        );
        let mut attributes = Attributes::default();
        if !wanted.is_empty() {
            attributes = Attributes::of_headers(properties.headers.unwrap_or_default());
            attributes.keep(wanted);
        }
        // Only an AMQP producer can have sent anything else. The mark comes even if it was not asked for.
        let body =
            str::from_utf8(message.body).ok().filter(|text| is_allowed_text(text)).map_or_else(
                || {
                    attributes.insert_text("Content-Transfer-Encoding", "base64");
                    STANDARD.encode(message.body).into()
                },
                Cow::Borrowed,
            );
        Message {
            message_id: properties
                .message_id
                .map_or_else(|| made_up_id(received).into(), String::from_utf8_lossy),
            receipt_handle: handle::encode(received.handle),
            body_digest: md5(&body),
            body,
            attributes: self.system_attributes(caller, received, &properties),
            attributes_digest: attributes.digest(),
            message_attributes: attributes.written(),
        }
    }

    fn system_attributes(
        &self,
        caller: &Caller,
        received: &Received,
        properties: &Properties,
    ) -> BTreeMap<&'static str, String> {
        let wanted =
            || self.attribute_names.iter().chain(&self.message_system_attribute_names).flatten();
        if wanted().next().is_none() {
            return BTreeMap::new();
        }
        let (headers, death) =
            (properties.headers.unwrap_or_default(), Obituary::of(&received.run.first()));
        let header =
            |name| headers.get(name).filter(|it| *it != Value::Void).map(|it| it.to_string());
        let earlier =
            death.as_ref().and_then(|death| death.failures).unwrap_or(0).clamp(0, u32::MAX.into());
        let all = [
            ("SenderId", properties.user_id.map(text).or_else(|| header(SENDER))),
            (
                "SentTimestamp",
                Some(
                    headers
                        .get(SENT_AT)
                        .and_then(|it| it.as_integer())
                        .unwrap_or(received.time as i64)
                        .to_string(),
                ),
            ),
            (
                "ApproximateReceiveCount",
                Some((earlier + i64::from(received.handle.failures) + 1).to_string()),
            ),
            ("ApproximateFirstReceiveTimestamp", Some(received.first_received_at.to_string())),
            ("SequenceNumber", header(SEQUENCE)),
            (
                "MessageDeduplicationId",
                header(DEDUPLICATION).and_then(|key| key.rsplit(' ').next().map(String::from)),
            ),
            ("MessageGroupId", header(GROUP)),
            (TRACE_ATTRIBUTE, header(TRACE)),
            ("DeadLetterQueueSourceArn", death.map(|death| caller.arn(death.queue))),
        ];
        let chosen =
            all.into_iter().filter(|(name, _)| wanted().any(|it| it == name || it == "All"));
        chosen.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// Some SDKs insist on a UUID.
fn made_up_id(received: &Received) -> String {
    Uuid::from_bytes(Md5::digest(format!("{} {}", received.handle.id, received.time)).into())
        .to_string()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
