//! `GET /api/backup`: the archive, streamed as it is read from the disk.

use axum::Router;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tracing::{error, info};
use warren_core::Tag;

use crate::Server;
use crate::caller::Caller;
use crate::error::Result;

pub(super) fn routes() -> Router<Server> {
    Router::new().route("/backup", get(download))
}

async fn download(caller: Caller) -> Result<impl IntoResponse> {
    caller.require(Tag::Administrator)?;
    let (broker, user) = (caller.broker, caller.account.name);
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
