//! The part of the load that comes over SQS, and the readers of its stream.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;

use super::history::{Job, Queue, Seen};
use super::load::{RECONNECT_AFTER, Seat, TRICKLE, body, job_in};
use crate::support::{Sqs, arguments, header};

/// In seconds. A message whose receive was lost with its node comes back after this.
const HIDE_FOR: u32 = 2;

impl Seat {
    async fn reach_sqs(&self) -> (Sqs, u32) {
        loop {
            tokio::time::sleep(RECONNECT_AFTER).await;
            if let Some(address) = self.places.address("sqs") {
                return (Sqs::at(address), self.count_connection());
            }
        }
    }

    /// After an error nobody knows whether the message is stored, so a new publisher takes over.
    pub async fn keep_sending(self) {
        while !self.is_ending() {
            let (sqs, publisher) = self.reach_sqs().await;
            for number in (0..).take_while(|_| !self.is_ending()) {
                let job = Job { queue: Queue::Pulled, publisher, number };
                self.note(Seen::Sent(job));
                let request = json!({ "QueueUrl": job.queue.name(), "MessageBody": String::from_utf8(body(job)).unwrap() });
                let Ok(_) = sqs.try_call("SendMessage", request).await else { break };
                self.note(Seen::Confirmed(job));
                tokio::time::sleep(TRICKLE).await;
            }
        }
    }

    pub async fn keep_receiving(self) {
        let queue = &Queue::Pulled.name();
        loop {
            let (sqs, consumer) = self.reach_sqs().await;
            while let Ok(messages) = sqs.try_receive(queue, HIDE_FOR, 1).await {
                for message in messages {
                    let job = job_in(Queue::Pulled, message["Body"].as_str().unwrap().as_bytes());
                    let redelivered = message["Attributes"]["ApproximateReceiveCount"] != "1";
                    self.note(Seen::Delivered {
                        consumer,
                        job,
                        redelivered,
                        sender: 0,
                        is_due: true,
                    });
                    if fastrand::u32(..50) > 0 {
                        sqs.try_delete(queue, &message).await.ok();
                    }
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    /// It goes on from its own place, as a program that keeps its offset does.
    pub async fn keep_reading(self) {
        let mut expected = 0i64;
        loop {
            let (client, _) = self.connect().await;
            let (queue, from) =
                (Queue::Streamed.name(), arguments([("x-stream-offset", expected.into())]));
            let Ok(mut deliveries) = client
                .channel
                .basic_consume(queue.into(), <_>::default(), <_>::default(), from)
                .await
            else {
                continue;
            };
            while let Some(Ok(delivery)) = deliveries.next().await {
                let offset = header(&delivery, "x-stream-offset")
                    .and_then(|it| it.as_long_long_int())
                    .unwrap();
                self.note(Seen::Read {
                    expected,
                    offset,
                    job: job_in(Queue::Streamed, &delivery.data),
                });
                expected = offset + 1;
                delivery.ack(<_>::default()).await.ok();
            }
        }
    }
}
