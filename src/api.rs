//! How commands call a broker's HTTP API.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode};
use url::Url;

#[derive(clap::Args)]
pub struct Api {
    /// The broker, as http://USER:PASSWORD@HOST:PORT. The user must be an administrator
    // Kept as text because clap quotes a value that fails to parse, password and all.
    #[arg(long, env = "WARREN_HTTP_URL", hide_env_values = true, global = true)]
    #[arg(default_value = "http://localhost:15672")]
    http_url: String,
}

impl Api {
    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.query(path, &[])
    }

    /// A GET with a query string.
    pub fn query<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T> {
        parse(self.send(Method::GET, path, query, None)?)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Result<T> {
        parse(self.call(Method::POST, path, Some(body))?)
    }

    /// `path` is what follows `/api`, and may hold any text.
    pub fn call(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<impl Read + use<>> {
        self.send(method, path, &[], body)
    }

    fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<impl Read + use<>> {
        let url = Url::parse(&self.http_url).ok().filter(|url| url.scheme() == "http");
        let url = url.context("bad HTTP URL: expected http://USER:PASSWORD@HOST:PORT")?;
        let (user, password) = match url.username() {
            "" => ("guest", "guest"),
            user => (user, url.password().unwrap_or_default()),
        };
        let login: Vec<u8> =
            [user, ":", password].into_iter().flat_map(percent_decode_str).collect();
        let base =
            format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let path = path.iter().map(|part| format!("/{}", encode(part)));
        let query = query.iter().enumerate().map(|(index, (name, value))| {
            format!("{}{name}={}", if index == 0 { '?' } else { '&' }, encode(value))
        });
        let request = Request::builder()
            .method(method)
            .uri(format!("{base}/api{}", String::from_iter(path.chain(query))))
            .header("Authorization", format!("Basic {}", STANDARD.encode(login)))
            .header("Content-Type", "application/json")
            .body(body.map(|body| body.to_string()).unwrap_or_default())?;

        // No proxy: one named in the environment would be shown the password and every message.
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_connect(Some(Duration::from_secs(10))).build().new_agent();
        let response = agent.run(request).with_context(|| format!("cannot reach {base}"))?;
        let (status, body) = (response.status(), response.into_body().into_reader());
        match status {
            StatusCode::UNAUTHORIZED => {
                bail!("{base} refused user {user:?}: it takes an administrator's login")
            }
            _ if status.is_success() => Ok(body),
            _ => {
                let refusal: Value = serde_json::from_reader(body).unwrap_or_default();
                let reason = refusal["reason"].as_str().map(str::to_owned);
                bail!(reason.unwrap_or(format!("{base} answered {status}")))
            }
        }
    }
}

fn parse<T: DeserializeOwned>(answer: impl Read) -> Result<T> {
    serde_json::from_reader(BufReader::new(answer))
        .context("the answer is not one that Warren gives")
}
