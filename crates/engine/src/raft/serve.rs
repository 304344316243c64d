//! Answers the requests of other nodes' Raft.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use openraft::alias::VoteOf;
use openraft::raft::{StreamAppendResult, TransferLeaderRequest, VoteRequest};
use openraft::{EntryPayload, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tracing::{error, info, warn};
use warren_peer::{Connection, PeerError, Reader};
use warren_store::{ArchiveError, StoreError};

use super::network::Append;
use super::state_machine::SnapshotData;
use super::{Consensus, Types};
use crate::EngineError;
use crate::cluster::Peers;
use crate::driver::Input;

/// Each attempt fills the disk for a moment.
const RETRY_WHEN_FULL: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftCall {
    /// Any number of [`Append`]s follow.
    Append,
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// How far it goes follows, and then its archive, in pieces.
    Snapshot(VoteOf<Types>),
    Testify(VoteOf<Types>),
    /// The leader has found that this node lacks entries which it once had.
    Amnesia,
}

/// This node hangs up if its Raft has stopped.
fn stopped<E>(_: E) -> PeerError {
    PeerError::Closed
}

impl Consensus {
    pub async fn serve(
        &self,
        call: RaftCall,
        mut connection: Connection,
        peers: &Peers,
    ) -> Result<(), PeerError> {
        let (raft, writer) = (&self.raft, &mut connection.writer);
        match call {
            RaftCall::Append => self.take_entries(connection).await,
            RaftCall::Vote(request) => {
                writer.send(&raft.vote(request).await.map_err(stopped)?).await
            }
            RaftCall::PreVote(request) => {
                writer.send(&raft.pre_vote(request).await.map_err(stopped)?).await
            }
            RaftCall::Transfer(request) => {
                writer.send(&raft.handle_transfer_leader(request).await.map_err(stopped)?).await
            }
            RaftCall::Snapshot(vote) => self.take_snapshot(vote, connection).await,
            RaftCall::Testify(vote) => writer.send(&self.testify(vote, peers).await).await,
            RaftCall::Amnesia => {
                let problem = "it has lost entries of the log that it had before".into();
                let damage = StoreError::Damaged { path: self.log.store.path().into(), problem };
                self.inbox.send(Input::Fatal(EngineError::Store(damage).into()));
                Ok(())
            }
        }
    }

    async fn take_entries(&self, connection: Connection) -> Result<(), PeerError> {
        let Connection { reader, mut writer } = connection;
        let requests =
            stream::unfold((reader, self.log.table.clone()), async |(mut reader, table)| {
                let ((mut request, needed_from), mut data) =
                    reader.next_with::<Append>().await.ok()?;
                for entry in &mut request.entries {
                    if let EntryPayload::Normal(proposal) = &mut entry.payload {
                        let len =
                            Some(proposal.0.data_len as usize).filter(|len| *len <= data.len())?;
                        proposal.0.data = vec![data.split_to(len)];
                    }
                }
                table.lock().needed_from = needed_from;
                Some((request, (reader, table)))
            });
        let mut answers = pin!(self.raft.stream_append(requests));
        while let Some(answer) = answers.next().await {
            let answer: StreamAppendResult<Types> = answer.map_err(stopped)?.map_err(Into::into);
            writer.send(&answer).await?;
        }
        Ok(())
    }

    async fn take_snapshot(
        &self,
        vote: VoteOf<Types>,
        Connection { mut reader, mut writer }: Connection,
    ) -> Result<(), PeerError> {
        let meta = reader.next().await?;
        let ((sender, chunks), store) = (mpsc::channel(4), self.log.store.clone());
        let mut unpacking =
            tokio::task::spawn_blocking(move || store.unpack(Chunks(chunks, Bytes::new())));
        let unpacked = tokio::select! {
            unpacked = &mut unpacking => unpacked,
            () = pass_on(&mut reader, sender) => unpacking.await,
        };
        let snapshot = match unpacked.map_err(stopped)? {
            Ok(unpacked) => SnapshotData::Received(unpacked.into()),
            Err(ArchiveError::Store(StoreError::Full { .. })) => return self.make_room().await,
            Err(error) => {
                warn!("the leader's snapshot was not taken: {error}");
                return Ok(());
            }
        };
        let answer = self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
        info!("took a snapshot from the leader");
        writer.send(&answer.map_err(stopped)?).await
    }

    async fn make_room(&self) -> Result<(), PeerError> {
        let store = self.log.store.clone();
        if let Ok(Ok(true)) = tokio::task::spawn_blocking(move || store.discard_set_aside()).await {
            warn!("deleted the damaged files, to make room for the leader's snapshot");
        } else {
            error!(
                "no room for the leader's snapshot: free some disk, or empty this node's data folder"
            );
            tokio::time::sleep(RETRY_WHEN_FULL).await;
        }
        Ok(())
    }
}

async fn pass_on(reader: &mut Reader, chunks: mpsc::Sender<Bytes>) {
    while let Ok(((), chunk)) = reader.next_with().await
        && chunks.send(chunk).await.is_ok()
    {}
}

/// Those to come, and the rest of the current one.
struct Chunks(mpsc::Receiver<Bytes>, Bytes);

impl io::Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_empty() {
            self.1 = self.0.blocking_recv().unwrap_or_default();
        }
        (&mut self.1).reader().read(buffer)
    }
}
