//! `GET /api/backup`: the archive, streamed as it is read from the disk.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tracing::{error, info};
use warren_engine::Broker;

use crate::error::ApiError;
use crate::login::Administrator;

pub(crate) async fn download(
    Administrator(user): Administrator,
    State(broker): State<Broker>,
) -> Result<impl IntoResponse, ApiError> {
    let mut chunks = broker.snapshot(false).await?.into_chunks();
    info!(?user, "a backup is being taken");
    let body = futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context).map(|chunk| {
            let chunk = chunk?.inspect_err(|error| error!(?user, "a backup failed: {error}"));
            chunk.ok().map(std::io::Result::Ok)
        })
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(body)))
}
