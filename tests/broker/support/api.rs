//! The HTTP API, as one user calls it.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{eventually, in_time};

/// Of every user that [`Api::add_user`] makes.
pub const PASSWORD: &str = "correct-horse";

#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    headers: String,
}

impl Api {
    /// With no login.
    pub fn at(address: SocketAddr) -> Self {
        Self { address, headers: String::new() }
    }

    pub fn as_user(&self, user: &str, password: &str) -> Self {
        Self::at(self.address).with_header(
            "Authorization",
            &format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
        )
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..*self }
    }

    /// A path with no slash in front is under `/api`. `None` if nobody answers.
    pub async fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Option<(u16, String)> {
        self.send_over(TcpStream::connect(self.address).await.ok()?, method, path, body).await
    }

    pub async fn send_over(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Option<(u16, String)> {
        let base = if path.starts_with('/') { "" } else { "/api/" };
        let head = format!(
            "{method} {base}{path} HTTP/1.0\r\n{}Content-Length: {}\r\n\r\n",
            self.headers,
            body.len()
        );
        let mut response = Vec::new();
        // A refusal may come, and the socket close, before the whole body has been sent.
        stream.write_all(&[head.as_bytes(), body].concat()).await.ok();
        in_time(stream.read_to_end(&mut response)).await.ok();
        let response = String::from_utf8_lossy(&response);
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().unwrap(), body.into()))
    }

    /// No body is null, both ways.
    pub async fn request(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, answer) =
            self.try_send(method, path, body.as_bytes()).await.expect("it listens");
        (status, serde_json::from_str(&answer).unwrap_or_default())
    }

    pub async fn expect(&self, status: u16, method: &str, path: &str, body: Value) -> Value {
        let answer = self.request(method, path, body).await;
        assert_eq!(answer.0, status, "{method} {path}: {}", answer.1);
        answer.1
    }

    /// The request is bad, and the reason has all these words.
    pub async fn assert_refuses(&self, method: &str, path: &str, body: Value, words: &[&str]) {
        let reason = self.expect(400, method, path, body).await["reason"].to_string();
        assert!(
            words.iter().all(|word| reason.contains(word)),
            "not all of {words:?} are in {reason}"
        );
    }

    pub async fn get(&self, path: &str) -> Value {
        self.expect(200, "GET", path, Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await).unwrap()
    }

    pub async fn text(&self, path: &str) -> String {
        let (status, text) = self.try_send("GET", path, b"").await.expect("it listens");
        assert_eq!(status, 200, "{text}");
        text
    }

    pub async fn put(&self, path: &str, body: Value) {
        let (status, answer) = self.request("PUT", path, body).await;
        assert!(matches!(status, 201 | 204), "PUT {path}: {status} {answer}");
    }

    pub async fn delete(&self, path: &str) {
        self.expect(204, "DELETE", path, Value::Null).await;
    }

    /// `patterns` are for configure, write and read, in vhost `/`.
    pub async fn add_user(&self, name: &str, tags: &str, patterns: [&str; 3]) -> Self {
        self.put(&format!("users/{name}"), json!({ "password": PASSWORD, "tags": tags })).await;
        self.permit(name, patterns).await;
        self.as_user(name, PASSWORD)
    }

    pub async fn permit(&self, user: &str, [configure, write, read]: [&str; 3]) {
        self.put(
            &format!("permissions/%2f/{user}"),
            json!({ "configure": configure, "write": write, "read": read }),
        )
        .await;
    }

    /// For this one queue in vhost `/`, and named after it.
    pub async fn set_policy(&self, queue: &str, definition: Value) {
        self.put(
            &format!("policies/%2f/{queue}"),
            json!({ "pattern": format!("^{queue}$"), "definition": definition }),
        )
        .await;
    }

    /// Waits until `alerts` or `advice` has one of this kind.
    pub async fn wait_for(&self, list: &str, kind: &str) -> Value {
        eventually(kind, async || self.list(list).await.into_iter().find(|it| it["kind"] == kind))
            .await
    }
}
