//! `amqp://` and `amqps://` URLs, as RabbitMQ's URI specification defines them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, ParseError, Url};

use crate::Tls;

const GUEST: &str = "guest";

/// None of these quotes the URL, since any part of a mistyped one may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("it must start with amqp:// or amqps://")]
    Scheme,
    #[error("{0} (a / ? or # in a password must be written %2F, %3F or %23)")]
    Syntax(ParseError),
    #[error("a / ? # or @ within a password or vhost must be written %2F, %3F, %23 or %40")]
    Unescaped,
    #[error("its {0} is not UTF-8")]
    NotUtf8(&'static str),
    #[error("its vhost is longer than 255 bytes")]
    LongVhost,
    #[error("it may set only heartbeat (seconds) and connection_timeout (milliseconds)")]
    Query,
}

/// Where a broker is, and how to log in to it.
#[derive(Clone)]
pub struct AmqpUrl {
    pub(crate) host: String,
    pub(crate) port: u16,
    user: Option<String>,
    password: Option<String>,
    wants_tls: bool,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) vhost: String,
    /// In seconds, 0 for no heartbeats. Without it, the broker's suggestion holds.
    pub(crate) heartbeat: Option<u16>,
    pub(crate) connect_timeout: Duration,
}

impl AmqpUrl {
    /// The host and port, which are safe to print.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    /// If so, it needs [`Self::set_tls`] before it is opened.
    pub fn wants_tls(&self) -> bool {
        self.wants_tls
    }

    pub fn set_tls(&mut self, tls: Tls) {
        self.tls = Some(Arc::new(tls));
    }

    pub fn user_without_password(&self) -> Option<&str> {
        self.user.as_deref().filter(|_| self.password.is_none())
    }

    pub fn set_password(&mut self, password: String) {
        self.password = Some(password);
    }

    /// The user and password, or `None` if the client certificate is to name the user.
    pub(crate) fn login(&self) -> Option<(&str, &str)> {
        let has_certificate = self.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let (user, password) = (self.user.as_deref(), self.password.as_deref());
        (user.is_some() || !has_certificate)
            .then(|| (user.unwrap_or(GUEST), password.unwrap_or(GUEST)))
    }

    fn set(&mut self, parameter: &str, value: &str) -> Option<()> {
        match parameter {
            "heartbeat" => self.heartbeat = Some(value.parse().ok()?),
            "connection_timeout" => {
                self.connect_timeout = Duration::from_millis(value.parse().ok()?);
            }
            _ => return None,
        }
        Some(())
    }
}

impl FromStr for AmqpUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(UrlError::Scheme)?;
        let (wants_tls, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "amqp" => (false, 5672),
            "amqps" => (true, 5671),
            _ => return Err(UrlError::Scheme),
        };
        let url = parse_with_default_host(rest).map_err(UrlError::Syntax)?;
        // In `me:12/34@host`, half of a password would pass for the port, and be printed.
        if url.fragment().is_some() || (url.password().is_none() && url.path().contains('@')) {
            return Err(UrlError::Unescaped);
        }
        let mut parsed = Self {
            host: match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => decode("host", url.host_str())?.unwrap_or("localhost".into()),
            },
            port: url.port().unwrap_or(default_port),
            user: decode("user", Some(url.username()))?,
            password: decode("password", url.password())?,
            wants_tls,
            tls: None,
            // The specification reads `amqp://host/` as a vhost with an empty name. Like most
            // clients, we take it for the default one, which is what people mean by it.
            vhost: decode("vhost", url.path().strip_prefix('/'))?.unwrap_or("/".into()),
            heartbeat: None,
            connect_timeout: Duration::from_secs(10),
        };
        if parsed.vhost.len() > u8::MAX.into() {
            return Err(UrlError::LongVhost);
        }
        for (parameter, value) in url.query_pairs() {
            parsed.set(&parameter, &value).ok_or(UrlError::Query)?;
        }
        Ok(parsed)
    }
}

/// AMQP allows a user or a port without a host, which URLs in general do not.
fn parse_with_default_host(rest: &str) -> Result<Url, ParseError> {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let (login, location) = rest.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let has_host = location.starts_with(|first| !":/?#".contains(first));
    Url::parse(&format!("amqp://{login}{}{location}", if has_host { "" } else { "localhost" }))
}

fn decode(part: &'static str, encoded: Option<&str>) -> Result<Option<String>, UrlError> {
    let Some(encoded) = encoded.filter(|text| !text.is_empty()) else { return Ok(None) };
    let decoded = percent_decode_str(encoded).decode_utf8();
    decoded.map(|text| Some(text.into())).map_err(|_| UrlError::NotUtf8(part))
}

impl fmt::Debug for AmqpUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in vhost {}", self.address(), self.vhost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_decoded_and_missing_ones_have_defaults() {
        for (text, expected) in [
            ("amqp://user:pass@host:10000/vhost", ["user", "pass", "host:10000", "vhost"]),
            ("amqp://user%61:%61pass@ho%61st/v%2fh", ["usera", "apass", "hoast:5672", "v/h"]),
            ("amqp://", ["guest", "guest", "localhost:5672", "/"]),
            ("amqp://user@", ["user", "guest", "localhost:5672", "/"]),
            ("amqp://user:pass@/jobs", ["user", "pass", "localhost:5672", "jobs"]),
            ("amqp://:10000", ["guest", "guest", "localhost:10000", "/"]),
            ("amqp://host/", ["guest", "guest", "host:5672", "/"]),
            ("amqp://host//", ["guest", "guest", "host:5672", "/"]),
            ("AMQP://host/%2f", ["guest", "guest", "host:5672", "/"]),
            ("amqps://host", ["guest", "guest", "host:5671", "/"]),
            ("amqp://[::1]:1", ["guest", "guest", "[::1]:1", "/"]),
            ("amqp://me:p@ss:+%23@host", ["me", "p@ss:+#", "host:5672", "/"]),
        ] {
            let url: AmqpUrl = text.parse().unwrap();
            let (user, password) = url.login().unwrap();
            assert_eq!([user, password, &url.address(), &url.vhost], expected, "{text}");
        }
    }

    #[test]
    fn query_sets_heartbeat_and_timeout() {
        let url: AmqpUrl = "amqp://host?heartbeat=5&connection_timeout=250".parse().unwrap();
        assert_eq!((url.heartbeat, url.connect_timeout), (Some(5), Duration::from_millis(250)));
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, expected) in [
            ("localhost:5672", UrlError::Scheme),
            ("http://host", UrlError::Scheme),
            ("amqp://host:70000", UrlError::Syntax(ParseError::InvalidPort)),
            ("amqp://me:12#34@host", UrlError::Unescaped),
            ("amqp://me:12/34@host", UrlError::Unescaped),
            ("amqp://me:%ff@host", UrlError::NotUtf8("password")),
            ("amqp://host?heartbeat=soon", UrlError::Query),
            ("amqp://host?heartbeet=5", UrlError::Query),
            (&format!("amqp://host/{}", "v".repeat(256)), UrlError::LongVhost),
        ] {
            assert_eq!(text.parse::<AmqpUrl>().unwrap_err(), expected, "{text}");
        }
    }

    #[test]
    fn password_is_never_printed() {
        for text in ["amqp://me:secret@host", "amqp://me:secret/@host", "amqp://me:1?secret@host"] {
            assert!(!format!("{:?}", text.parse::<AmqpUrl>()).contains("secret"), "{text}");
        }
    }
}
