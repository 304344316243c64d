//! How commands call a broker's HTTP API.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use url::Url;
use warren_client::Tls;

use crate::exit::Status;
use crate::password;
use crate::table::harmless;
use crate::tls::TlsArgs;

pub const STRANGE_ANSWER: &str = "the answer is not one that Warren gives";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// So that a broker that hangs does not hang whatever watches it.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// A route such as `topic-permissions` matches only as it is written.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct ApiArgs {
    /// The broker, as http[s]://USER@HOST:PORT. The password comes from WARREN_PASSWORD or a
    /// prompt, unless the URL has USER:PASSWORD
    // Kept as text because clap quotes a value that fails to parse, password and all.
    #[arg(long, env = "WARREN_HTTP_URL", hide_env_values = true, global = true)]
    #[arg(value_name = "URL", default_value = "http://localhost:15672")]
    #[arg(help_heading = "Connection")]
    http_url: String,

    #[command(flatten)]
    tls: TlsArgs,
}

impl ApiArgs {
    pub fn open(&self) -> Result<Api> {
        let url = Url::parse(&self.http_url).ok().filter(is_http).ok_or_else(|| {
            Status::Usage.because(
                "bad HTTP URL: expected http[s]://USER:PASSWORD@HOST:PORT, with any / ? or # in \
                 the password written %2F, %3F or %23",
            )
        })?;
        // No proxy: one named in the environment would be shown the password and every message.
        let mut config = Agent::config_builder().proxy(None).max_redirects(0);
        if url.scheme() == "https" {
            config = config.tls_config(tls_config(&self.tls.load()?)?);
        }
        let config = config.http_status_as_error(false).timeout_connect(Some(CONNECT_TIMEOUT));

        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = match (decode(url.username()), url.password()) {
            (user, _) if user.is_empty() => ("guest".into(), "guest".into()),
            (user, Some(password)) => (user, decode(password)),
            (user, None) => password::of_caller(&user).map(|password| (user, password))?,
        };
        let origin = url.origin().ascii_serialization();
        Ok(Api {
            agent: config.build().new_agent(),
            base: format!("{origin}{}", url.path().trim_end_matches('/')),
            authorization: format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
            user,
        })
    }
}

fn is_http(url: &Url) -> bool {
    // In `me:12/34@host`, half of a password would pass for the port, and be printed.
    let is_misread = url.path().contains('@') || url.query().or(url.fragment()).is_some();
    matches!(url.scheme(), "http" | "https") && !is_misread
}

fn tls_config(tls: &Tls) -> Result<TlsConfig> {
    let convert = |der: &[u8]| Certificate::from_der(der).to_owned();
    let mut config = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls.provider())
        .root_certs(RootCerts::from(tls.roots.iter().map(|der| convert(der))));
    if let Some(identity) = &tls.identity {
        let chain = Vec::from_iter(identity.chain.iter().map(|der| convert(der)));
        let key = PrivateKey::from_pem(&identity.key_pem)?;
        config = config.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
    }
    Ok(config.build())
}

/// In each call, `path` is what follows `/api`, and may hold any text.
pub struct Api {
    agent: Agent,
    base: String,
    user: String,
    authorization: String,
}

impl Api {
    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.query(path, &[])
    }

    /// A GET with a query string.
    pub fn query<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T> {
        let request = self.agent.configure_request(self.request(Method::GET, path, query, &[])?);
        parse(self.run(request.timeout_global(Some(QUERY_TIMEOUT)).build())?)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Result<T> {
        parse(self.call(Method::POST, path, Some(body))?)
    }

    pub fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.call(Method::PUT, path, Some(body)).map(drop)
    }

    pub fn delete(&self, path: &[&str]) -> Result<()> {
        self.call(Method::DELETE, path, None).map(drop)
    }

    /// Waits for as long as the broker takes.
    pub fn call(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<impl Read + use<>> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        self.send(method, path, &[], body.as_bytes())
    }

    pub fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: &[u8],
    ) -> Result<impl Read + use<>> {
        self.run(self.request(method, path, query, body)?)
    }

    fn request<'b>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: &'b [u8],
    ) -> Result<Request<&'b [u8]>> {
        // The path would name something else, as it does when a script's variable is not set.
        ensure!(!path.contains(&""), Status::Usage.because("a name cannot be empty"));
        let encode = |text| utf8_percent_encode(text, ESCAPED);
        let path = path.iter().map(|part| format!("/{}", encode(part)));
        let query = query.iter().enumerate().map(|(index, (name, value))| {
            format!("{}{name}={}", if index == 0 { '?' } else { '&' }, encode(value))
        });
        Ok(Request::builder()
            .method(method)
            .uri(format!("{}/api{}", self.base, String::from_iter(path.chain(query))))
            .header("Authorization", &self.authorization)
            .header("Content-Type", "application/json")
            .body(body)?)
    }

    fn run(&self, request: Request<&[u8]>) -> Result<impl Read + use<>> {
        let response = self.agent.run(request).map_err(|error| {
            Status::Unreachable.because(format!("cannot reach {}: {}", self.base, error.into_io()))
        })?;
        let (status, body) = (response.status(), response.into_body().into_reader());
        if status.is_success() { Ok(body) } else { Err(self.refusal(status, body)) }
    }

    fn refusal(&self, status: StatusCode, body: impl Read) -> Error {
        let Self { base, user, .. } = self;
        let refusal: Value = parse(body).unwrap_or_default();
        let reason = refusal["reason"].as_str().map(|reason| harmless(reason.trim()));
        let reason = reason.unwrap_or(format!("{base} answered {status}"));
        match status.as_u16() {
            401 | 403 => Status::Refused.because(format!("{base} refused user {user:?}: {reason}")),
            404 => Status::NotFound.because(reason),
            502..=504 => Status::Unreachable.because(reason),
            _ => Status::Failed.because(reason),
        }
    }
}

pub fn parse<T: DeserializeOwned>(answer: impl Read) -> Result<T> {
    match serde_json::from_reader(BufReader::new(answer)) {
        Err(error) if error.is_io() => Err(broken_off(error.into())),
        other => other.context(STRANGE_ANSWER),
    }
}

pub fn read_whole(mut answer: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    answer.read_to_end(&mut bytes).map_err(broken_off)?;
    Ok(bytes)
}

fn broken_off(cause: std::io::Error) -> Error {
    Status::Unreachable.because(format!("the answer broke off: {cause}"))
}
