//! `GET /api/backup`: the archive, streamed as it is read from the disk.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tracing::{error, info};
use warren_engine::Broker;

use crate::error::ApiError;
use crate::login::Administrator;

const CHUNK: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 4;

/// A backup keeps files from being deleted, so a client that stops reading is given up on.
const STALL: Duration = Duration::from_secs(60);

pub(crate) async fn download(
    Administrator(user): Administrator,
    State(broker): State<Broker>,
) -> Result<impl IntoResponse, ApiError> {
    let backup = broker.backup().await.ok_or(ApiError::Stopping)?;
    let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
    let mut out = BufWriter::with_capacity(CHUNK, Chunks { sender, runtime: Handle::current() });
    // An archive that breaks off lacks its end mark, so no client takes it for a whole one.
    tokio::task::spawn_blocking(move || match backup.write(&mut out) {
        Ok(()) => info!(?user, "a backup was taken"),
        Err(error) => error!(?user, "a backup failed: {error}"),
    });
    let body = futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context).map(|chunk| chunk.map(io::Result::Ok))
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(body)))
}

struct Chunks {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        let sent =
            self.runtime.block_on(self.sender.send_timeout(Bytes::copy_from_slice(chunk), STALL));
        sent.map(|()| chunk.len()).map_err(|_| io::Error::other("the client has stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
