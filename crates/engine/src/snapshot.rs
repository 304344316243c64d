//! This node's state at one moment: for a backup, for another node, or to compare with one.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use warren_core::BatchNo;
use warren_store::{ArchiveError, Store, StoreError, View};

use crate::EngineError;
use crate::driver::{Inbox, Input};
use crate::raft::Applied;

const CHUNK: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 4;

/// A snapshot keeps files from being deleted, so a reader that stops is given up on.
const STALL: Duration = Duration::from_secs(60);

/// Its files are kept for as long as it is.
pub struct Snapshot {
    pub(crate) applied: Applied,
    pub(crate) store: Arc<Store>,
    pub(crate) view: View,
    /// Whom to tell of damage, if other nodes can make it good.
    pub(crate) repairer: Option<Inbox>,
}

impl Snapshot {
    pub fn batch(&self) -> BatchNo {
        self.view.ledger.batch()
    }

    /// The archive, as it is read from the disk. One that breaks off lacks its end mark, so no
    /// reader takes it for a whole one.
    pub fn into_chunks(self) -> mpsc::Receiver<Result<Bytes, ArchiveError>> {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let mut out =
            BufWriter::with_capacity(CHUNK, Chunks { sender, runtime: Handle::current() });
        tokio::task::spawn_blocking(move || {
            if let Err(error) = self.checked(self.store.write_archive(&self.view, &mut out)) {
                out.into_parts().0.send(Err(error)).ok();
            }
        });
        chunks
    }

    /// Reads every message. Nodes that have applied the same batches give the same digest.
    pub async fn digest(self) -> Result<String, ArchiveError> {
        let digest = tokio::task::spawn_blocking(move || {
            let mut hashing = Hashing(Sha256::new());
            self.checked(self.store.write_canonical(&self.view, &mut hashing))?;
            Ok(hashing.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
        });
        digest.await.map_err(io::Error::other)?
    }

    fn checked(&self, result: Result<(), ArchiveError>) -> Result<(), ArchiveError> {
        if let (Err(ArchiveError::Store(StoreError::Damaged { path, problem })), Some(inbox)) =
            (&result, &self.repairer)
        {
            let damage = StoreError::Damaged { path: path.clone(), problem: problem.clone() };
            inbox.send(Input::Fatal(EngineError::Store(damage).into()));
        }
        result
    }
}

struct Chunks {
    sender: mpsc::Sender<Result<Bytes, ArchiveError>>,
    runtime: Handle,
}

impl Chunks {
    fn send(&self, chunk: Result<Bytes, ArchiveError>) -> io::Result<()> {
        let sent = self.runtime.block_on(self.sender.send_timeout(chunk, STALL));
        sent.map_err(|_| io::Error::other("its reader has stopped"))
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.send(Ok(Bytes::copy_from_slice(chunk))).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
