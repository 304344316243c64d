//! The SQS API, as one access key calls it. A queue's name does for its URL.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Api, unix_millis};

#[derive(Clone)]
pub struct Sqs {
    address: SocketAddr,
    key: (String, String),
}

impl Sqs {
    /// As guest.
    pub fn at(address: SocketAddr) -> Self {
        Self { address, key: ("guest".into(), "guest".into()) }
    }

    pub fn with_key(&self, id: &str, secret: &str) -> Self {
        Self { address: self.address, key: (id.into(), secret.into()) }
    }

    /// The error is the name of SQS's, and is empty if nobody answers.
    pub async fn try_call(&self, action: &str, request: Value) -> Result<Value, String> {
        let head = hyper::Request::post("/")
            .header("host", self.address.to_string())
            .header("x-amz-target", format!("AmazonSQS.{action}"));
        let (mut head, body) = (head.body(()).unwrap().into_parts().0, request.to_string());
        warren_sqs::signature::sign(
            &mut head,
            body.as_bytes(),
            (&self.key.0, &self.key.1),
            unix_millis() as u64,
        )
        .unwrap();
        let api = head.headers.iter().fold(Api::at(self.address), |api, (name, value)| {
            api.with_header(name.as_str(), value.to_str().unwrap())
        });
        let (status, answer) = api.try_send("POST", "/", body.as_bytes()).await.ok_or("")?;
        let answer: Value = serde_json::from_str(&answer).map_err(|_| "")?;
        if status == 200 {
            Ok(answer)
        } else {
            Err(answer["__type"].as_str().unwrap().replace("com.amazonaws.sqs#", ""))
        }
    }

    pub async fn call(&self, action: &str, request: Value) -> Value {
        self.try_call(action, request).await.expect(action)
    }

    pub async fn refusal(&self, action: &str, request: Value) -> String {
        self.try_call(action, request).await.expect_err(action)
    }

    /// Returns its ARN.
    pub async fn create(&self, queue: &str, attributes: Value) -> String {
        self.call("CreateQueue", json!({ "QueueName": queue, "Attributes": attributes })).await;
        self.attributes(queue).await["QueueArn"].as_str().unwrap().into()
    }

    pub async fn attributes(&self, queue: &str) -> Value {
        self.call("GetQueueAttributes", json!({ "QueueUrl": queue, "AttributeNames": ["All"] }))
            .await["Attributes"]
            .take()
    }

    pub async fn send(&self, queue: &str, body: &str) {
        self.call("SendMessage", json!({ "QueueUrl": queue, "MessageBody": body })).await;
    }

    /// Up to ten, with all of their attributes. Both times are in seconds.
    pub async fn try_receive(
        &self,
        queue: &str,
        hide_for: u32,
        wait: u32,
    ) -> Result<Vec<Value>, String> {
        let request = json!({
            "QueueUrl": queue, "VisibilityTimeout": hide_for, "WaitTimeSeconds": wait, "MaxNumberOfMessages": 10,
            "AttributeNames": ["All"], "MessageAttributeNames": ["All"],
        });
        Ok(self.try_call("ReceiveMessage", request).await?["Messages"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    /// What is there now, to be hidden for an hour.
    pub async fn receive(&self, queue: &str) -> Vec<Value> {
        self.try_receive(queue, 3600, 0).await.unwrap()
    }

    /// The next message, once there is one.
    pub async fn next(&self, queue: &str) -> Value {
        let mut all = self.try_receive(queue, 3600, 20).await.unwrap();
        assert_eq!(all.len(), 1, "{all:?}");
        all.remove(0)
    }

    pub async fn try_delete(&self, queue: &str, message: &Value) -> Result<Value, String> {
        self.try_call(
            "DeleteMessage",
            json!({ "QueueUrl": queue, "ReceiptHandle": message["ReceiptHandle"] }),
        )
        .await
    }

    pub async fn delete(&self, queue: &str, message: &Value) {
        self.try_delete(queue, message).await.unwrap();
    }

    pub async fn hide(&self, queue: &str, message: &Value, seconds: u32) -> Result<Value, String> {
        let request = json!({ "QueueUrl": queue, "ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": seconds });
        self.try_call("ChangeMessageVisibility", request).await
    }
}
