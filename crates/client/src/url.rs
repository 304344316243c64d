//! `amqp://` URLs, as RabbitMQ's URI specification defines them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, ParseError, Url};

/// None of these quotes the URL, since any part of a mistyped one may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("it must start with amqp://")]
    Scheme,
    #[error("amqps:// (TLS) is not supported")]
    Tls,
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
    pub(crate) user: String,
    pub(crate) password: String,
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
        let url = match scheme.to_ascii_lowercase().as_str() {
            "amqp" => parse_with_default_host(rest).map_err(UrlError::Syntax)?,
            "amqps" => return Err(UrlError::Tls),
            _ => return Err(UrlError::Scheme),
        };
        // In `me:12/34@host`, half of a password would pass for the port, and be printed.
        if url.fragment().is_some() || (url.password().is_none() && url.path().contains('@')) {
            return Err(UrlError::Unescaped);
        }
        let mut parsed = Self {
            host: match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => decode_or("host", url.host_str(), "localhost")?,
            },
            port: url.port().unwrap_or(5672),
            user: decode_or("user", Some(url.username()), "guest")?,
            password: decode_or("password", url.password(), "guest")?,
            // The specification reads `amqp://host/` as a vhost with an empty name. Like most
            // clients, we take it for the default one, which is what people mean by it.
            vhost: decode_or("vhost", url.path().strip_prefix('/'), "/")?,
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

fn decode_or(part: &'static str, encoded: Option<&str>, default: &str) -> Result<String, UrlError> {
    let encoded = encoded.filter(|text| !text.is_empty()).unwrap_or(default);
    let decoded = percent_decode_str(encoded).decode_utf8();
    decoded.map(String::from).map_err(|_| UrlError::NotUtf8(part))
}

impl fmt::Debug for AmqpUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{} in vhost {}", self.user, self.address(), self.vhost)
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
            ("amqp://[::1]:1", ["guest", "guest", "[::1]:1", "/"]),
            ("amqp://me:p@ss:+%23@host", ["me", "p@ss:+#", "host:5672", "/"]),
        ] {
            let url: AmqpUrl = text.parse().unwrap();
            assert_eq!([&url.user, &url.password, &url.address(), &url.vhost], expected, "{text}");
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
            ("amqps://host", UrlError::Tls),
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
