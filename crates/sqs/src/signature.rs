//! AWS's Signature Version 4, in the `Authorization` header.

use std::time::{Duration, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use warren_core::Millis;

use crate::error::{Kind, Result};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE: &str = "x-amz-date";
const MOST_SKEW: Millis = 15 * 60_000;

/// A signature has to cover these, or it could be used again for another action, time or server.
const COVERED: &str = "host;x-amz-date;x-amz-target";

pub(crate) const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_A_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub(crate) struct Authorization<'a> {
    pub key: &'a str,
    /// The day, the region, the service and a fixed word.
    scope: &'a str,
    headers: &'a str,
    signature: &'a str,
    time: &'a str,
}

impl<'a> Authorization<'a> {
    pub fn of(head: &'a Parts) -> Result<Self> {
        let header = head
            .headers
            .get(AUTHORIZATION)
            .ok_or_else(|| Kind::MissingAuthenticationToken.because("the request is not signed"))?;
        let parse = || {
            let fields = header.to_str().ok()?.strip_prefix(ALGORITHM)?.split(',');
            let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
            let (key, scope) = field("Credential=")?.split_once('/')?;
            let (headers, time) =
                (field("SignedHeaders=")?, head.headers.get(DATE)?.to_str().ok()?);
            let is_whole =
                COVERED.split(';').all(|needed| headers.split(';').any(|name| name == needed))
                    && scope.ends_with("/sqs/aws4_request")
                    && scope.split('/').count() == 4
                    && scope.split('/').next() == time.get(..8);
            is_whole.then_some(Self { key, scope, headers, signature: field("Signature=")?, time })
        };
        parse().ok_or_else(|| {
            Kind::IncompleteSignature
                .because(format!("expected an {ALGORITHM} signature for sqs that covers {COVERED}"))
        })
    }

    pub fn region(&self) -> &'a str {
        self.scope.split('/').nth(1).unwrap_or_default()
    }

    pub fn verify(&self, head: &Parts, body: &[u8], secret: &str, now: Millis) -> Result<()> {
        if !bool::from(self.compute(head, body, secret).as_bytes().ct_eq(self.signature.as_bytes()))
        {
            return Err(Kind::SignatureDoesNotMatch.because(
                "the signature is not that of this request with the access key's secret",
            ));
        }
        match parse_time(self.time) {
            Some(time) if time.abs_diff(now) <= MOST_SKEW => Ok(()),
            _ => Err(Kind::RequestExpired.because(format!(
                "it was signed at {}, which is not within 15 minutes of {}",
                self.time,
                format_time(now)
            ))),
        }
    }

    fn compute(&self, head: &Parts, body: &[u8], secret: &str) -> String {
        let mut query = Vec::from_iter(
            head.uri
                .query()
                .into_iter()
                .flat_map(|it| it.split('&'))
                .map(|it| it.split_once('=').unwrap_or((it, ""))),
        );
        query.sort_unstable();
        let query =
            Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={value}"))).join("&");
        let mut request = Sha256::new_with_prefix(format!(
            "{}\n{}\n{query}\n",
            head.method,
            utf8_percent_encode(head.uri.path(), RESERVED_IN_A_PATH)
        ));
        for name in self.headers.split(';') {
            request.update(name);
            for (at, value) in head.headers.get_all(name).iter().enumerate() {
                request.update(if at == 0 { ":" } else { "," });
                let words =
                    value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
                words.enumerate().for_each(|(at, word)| {
                    [&b" "[..at.min(1)], word].iter().for_each(|it| request.update(it))
                });
            }
            request.update("\n");
        }
        ["\n", self.headers, "\n", &const_hex::encode(Sha256::digest(body))]
            .iter()
            .for_each(|it| request.update(it));

        let text =
            [ALGORITHM, self.time, self.scope, &const_hex::encode(request.finalize())].join("\n");
        let mac = |key: &[u8], text: &str| {
            Hmac::<Sha256>::new_from_slice(key)
                .expect("a key may have any length")
                .chain_update(text)
                .finalize()
                .into_bytes()
        };
        let (day, rest) = self.scope.split_once('/').unwrap_or_default();
        let first = mac(["AWS4", secret].concat().as_bytes(), day);
        const_hex::encode(rest.split('/').chain([&*text]).fold(first, |key, text| mac(&key, text)))
    }
}

/// For a client. The request has its `Host` and `X-Amz-Target`. Returns `None` if the key is not plain text.
pub fn sign(head: &mut Parts, body: &[u8], (key, secret): (&str, &str), now: Millis) -> Option<()> {
    let time = &format_time(now);
    let scope = &format!("{}/us-east-1/sqs/aws4_request", &time[..8]);
    head.headers.insert(DATE, time.parse().ok()?);
    let signature = Authorization { key, scope, headers: COVERED, signature: "", time }
        .compute(head, body, secret);
    let header = format!(
        "{ALGORITHM} Credential={key}/{scope}, SignedHeaders={COVERED}, Signature={signature}"
    );
    head.headers.insert(AUTHORIZATION, header.parse().ok()?);
    Some(())
}

/// As in `20300131T090000Z`.
fn format_time(time: Millis) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time))
        .to_string()
        .replace(['-', ':'], "")
}

fn parse_time(text: &str) -> Option<Millis> {
    let spelled = format!(
        "{}-{}-{}:{}:{}",
        text.get(..4)?,
        text.get(4..6)?,
        text.get(6..11)?,
        text.get(11..13)?,
        text.get(13..)?
    );
    Some(humantime::parse_rfc3339(&spelled).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis()
        as Millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_900_000_000_000;

    fn signed() -> Parts {
        let request = hyper::Request::post("/")
            .header("host", "broker")
            .header("x-amz-target", "AmazonSQS.ListQueues");
        let mut head = request.body(()).unwrap().into_parts().0;
        sign(&mut head, b"{}", ("key", "secret"), NOW).unwrap();
        head
    }

    fn refusal(head: &Parts, body: &[u8], now: Millis) -> Option<Kind> {
        Authorization::of(head)
            .and_then(|it| it.verify(head, body, "secret", now))
            .err()
            .map(|it| it.kind)
    }

    #[test]
    fn signature_holds_for_its_own_body_action_and_quarter_of_an_hour() {
        let mut head = signed();
        assert_eq!(refusal(&head, b"{}", NOW + MOST_SKEW), None);
        assert_eq!(refusal(&head, b"{}", NOW + MOST_SKEW + 1), Some(Kind::RequestExpired));
        assert_eq!(refusal(&head, b"{ }", NOW), Some(Kind::SignatureDoesNotMatch));
        head.headers.insert("x-amz-target", "AmazonSQS.DeleteQueue".parse().unwrap());
        assert_eq!(refusal(&head, b"{}", NOW), Some(Kind::SignatureDoesNotMatch));
    }

    #[test]
    fn every_cut_of_the_header_is_refused() {
        let mut head = signed();
        let whole = head.headers[AUTHORIZATION].to_str().unwrap().to_owned();
        for at in 0..whole.len() {
            head.headers.insert(
                AUTHORIZATION,
                format!("{}{}", &whole[..at], &whole[at + 1..]).parse().unwrap(),
            );
            let is_harmless = whole[at..].starts_with(' ')
                || (whole.find("key/").unwrap()..).take(3).any(|it| it == at);
            assert_eq!(refusal(&head, b"{}", NOW).is_none(), is_harmless, "{at}");
        }
    }
}
