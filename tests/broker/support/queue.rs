//! A queue as an operator sees it, over HTTP.

use std::time::Instant;

use serde_json::Value;

use super::{DEADLINE, POLL_INTERVAL, Process};

pub struct Queue<'a> {
    process: &'a Process,
    path: String,
}

impl<'a> Queue<'a> {
    pub(super) fn new(process: &'a Process, name: &str) -> Self {
        Self { process, path: format!("queues/%2f/{}", name.replace(' ', "%20")) }
    }

    pub async fn describe(&self) -> Value {
        self.process.get(&self.path).await
    }

    pub async fn count(&self, field: &str) -> u64 {
        self.describe().await[field].as_u64().expect(field)
    }

    /// Waits through a failover, too.
    pub async fn wait_for(&self, field: &str, count: u64) {
        let start = Instant::now();
        loop {
            let (_, queue) = self.process.try_get(&self.path).await.expect("it listens");
            if queue[field] == count {
                return;
            }
            assert!(start.elapsed() < DEADLINE, "{field} never came to {count} in {queue}");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// It holds no message, in any state.
    pub async fn assert_empty(&self) {
        let queue = self.describe().await;
        for field in ["messages", "messages_delayed", "messages_parked", "messages_redriving"] {
            assert_eq!(queue[field], 0, "{field} of {queue}");
        }
    }

    pub async fn dropped(&self, cause: &str) -> u64 {
        self.describe().await["dropped"][cause].as_u64().expect(cause)
    }

    /// The state may be followed by more of the query.
    pub async fn browse(&self, state: &str) -> Vec<Value> {
        let messages = self.process.get(&format!("{}/messages?state={state}", self.path)).await;
        serde_json::from_value(messages).unwrap()
    }

    pub async fn payloads(&self, state: &str) -> Vec<String> {
        let messages = self.browse(state).await;
        messages.iter().map(|message| message["payload"].as_str().unwrap().into()).collect()
    }

    /// The one message in this state.
    pub async fn only(&self, state: &str) -> Value {
        let [message] = self.browse(state).await.try_into().unwrap();
        message
    }

    pub async fn id_of(&self, state: &str, payload: &str) -> Value {
        let mut messages = self.browse(state).await.into_iter();
        messages.find(|message| message["payload"] == payload).expect(payload)["id"].take()
    }

    pub async fn redrive(&self, request: Value) -> Value {
        self.expect(200, "POST", "redrive", &request.to_string()).await
    }

    /// Returns how many were dropped.
    pub async fn drop_messages(&self, request: Value) -> u64 {
        self.expect(200, "POST", "drop", &request.to_string()).await["messages"].as_u64().unwrap()
    }

    pub async fn pause(&self) {
        self.expect(204, "PUT", "pause", "").await;
    }

    pub async fn resume(&self) {
        self.expect(204, "PUT", "resume", "").await;
    }

    pub async fn expect(&self, status: u16, method: &str, endpoint: &str, json: &str) -> Value {
        let path = format!("{}/{endpoint}", self.path);
        let answer = self.process.try_request(method, &path, json).await.expect("it listens");
        assert_eq!(answer.0, status, "{method} {path} {json}: {}", answer.1);
        answer.1
    }
}
