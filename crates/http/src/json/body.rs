//! Reads a request's JSON, whatever its content type says, as `curl -d` names the wrong one.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use encoding_rs::UTF_8;
use futures_util::stream;
use multer::Multipart;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::error::{ApiError, Result};

/// But for definitions and messages.
const LONGEST: usize = 2 << 20;
const READ_WITHIN: Duration = Duration::from_secs(300);

/// No body at all is taken for `{}`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read_body(request, LONGEST).await?;
        parse(if bytes.is_empty() { b"{}" } else { &bytes })
            .map(Self)
            .map_err(|cause| ApiError::bad(format!("invalid body: {cause}")))
    }
}

pub(crate) async fn read_body(request: Request, most: usize) -> Result<Bytes> {
    let body = request.into_body();
    if body.size_hint().lower() > most as u64 {
        return Err(ApiError::TooLarge(most));
    }
    let read = timeout(READ_WITHIN, to_bytes(body, most))
        .await
        .map_err(|_| ApiError::bad("the body did not arrive in time"))?;
    read.map_err(|cause| match cause.into_inner() {
        cause if cause.is::<http_body_util::LengthLimitError>() => ApiError::TooLarge(most),
        cause => ApiError::bad(cause),
    })
}

/// A file that is the whole body, or the part `file` of a form.
#[derive(Default)]
pub(crate) struct Upload {
    pub file: Bytes,
    pub fields: Vec<(String, String)>,
}

impl Upload {
    pub async fn read(request: Request, most: usize) -> Result<Self> {
        let boundary = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| multer::parse_boundary(kind.to_str().ok()?).ok());
        let body = read_body(request, most).await?;
        let Some(boundary) = boundary else { return Ok(Self { file: body, ..Self::default() }) };
        let (mut form, mut upload) =
            (Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary), Self::default());
        while let Some(part) = form.next_field().await.map_err(ApiError::bad)? {
            match part.name().unwrap_or_default().to_owned() {
                name if name == "file" => {
                    upload.file = part.bytes().await.map_err(ApiError::bad)?
                }
                name => upload.fields.push((name, part.text().await.map_err(ApiError::bad)?)),
            }
        }
        Ok(upload)
    }
}

/// A byte-order mark may say that it is UTF-16, as PowerShell's `>` leaves a file.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        let line = 1 + text
            .split(char::REPLACEMENT_CHARACTER)
            .next()
            .unwrap_or_default()
            .matches('\n')
            .count();
        return Err(format!("line {line} is not valid {}", encoding.name()));
    }
    let mut json = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|cause| cause.to_string())?;
    json.end().map(|()| value).map_err(|cause| cause.to_string())
}
