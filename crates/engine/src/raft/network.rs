//! Raft's requests to other nodes. [`super::serve`] answers them.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::alias::{LogIdOf, SnapshotOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{EntryPayload, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tracing::info;
use warren_core::NodeId;
use warren_peer::{Connection, PeerError};

use super::state_machine::SnapshotData;
use super::table::{SharedTable, len_of};
use super::{RaftCall, Types};
use crate::cluster::{DialError, Member, Peers, Purpose};
use crate::driver::{Inbox, Input, Wanted};

/// How much may be on its way to one node, which bounds its memory.
const MOST_REQUESTS: usize = 32;
const MOST_UNANSWERED: u64 = 16 << 20;

/// How long a node may take to answer a request that has been sent in full.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const INSTALL_WITHIN: Duration = Duration::from_secs(120);

/// The entries' data follows it, end to end. The number is [`super::table::Table::needed_from`].
pub(super) type Append = (AppendEntriesRequest<Types>, u64);

#[derive(Clone)]
pub(super) struct Network {
    /// A node that has none is its cluster's only member.
    pub peers: Option<Peers>,
    pub table: SharedTable,
    pub inbox: Inbox,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Client {
        let Self { peers, table, inbox } = self.clone();
        let peers = peers.expect("a node with other members was started with their secret");
        Client { peers, table, inbox, id, member: member.clone(), idle: None, matched: None }
    }
}

/// Raft makes one for a node's entries and another for its heartbeats, so those never queue.
pub(super) struct Client {
    peers: Peers,
    table: SharedTable,
    inbox: Inbox,
    id: NodeId,
    member: Member,
    /// For appends, with every request answered.
    idle: Option<Connection>,
    /// The last entry that the node has said is on its disk.
    matched: Option<LogIdOf<Types>>,
}

fn unreachable(error: impl Into<DialError>) -> Unreachable<Types> {
    Unreachable::new(&error.into())
}

impl Client {
    async fn dial(&self, call: RaftCall) -> Result<Connection, DialError> {
        self.peers.dial(Some(self.id), &self.member, Purpose::Raft(call)).await
    }

    async fn ask<T: DeserializeOwned>(&self, call: RaftCall) -> Result<T, RPCError<Types>> {
        let answer = self.peers.ask(Some(self.id), &self.member, Purpose::Raft(call)).await;
        Ok(answer.map_err(unreachable)?)
    }

    /// A node whose folder has been put back to an older copy has forgotten what it promised.
    async fn check(
        &mut self,
        answer: StreamAppendResult<Types>,
    ) -> Result<StreamAppendResult<Types>, PeerError> {
        match answer {
            Ok(matched) => self.matched = self.matched.max(matched),
            Err(StreamAppendError::Conflict(missing)) if Some(missing) <= self.matched => {
                self.dial(RaftCall::Amnesia).await.ok();
                return Err(PeerError::Closed);
            }
            Err(_) => {}
        }
        Ok(answer)
    }

    async fn send_snapshot(
        &self,
        vote: VoteOf<Types>,
    ) -> Result<SnapshotResponse<Types>, DialError> {
        let Connection { mut reader, mut writer } = self.dial(RaftCall::Snapshot(vote)).await?;
        let wanted = |answer| Input::Snapshot(Wanted { from: 0, with_transient: true, answer });
        let snapshot = self.inbox.ask(wanted).await.ok_or(PeerError::Closed)?;
        info!(node = ?self.member.name, "sending a snapshot");
        writer.send(&snapshot.applied).await?;
        let mut chunks = snapshot.into_chunks();
        while let Some(chunk) = chunks.recv().await {
            writer.send_with(&(), &[chunk.map_err(|_| PeerError::Closed)?]).await?;
        }
        Ok(reader.next_unless_silent(INSTALL_WITHIN).await?)
    }
}

/// Requests go out as they come, without waiting for the answers to earlier ones.
struct Pipeline<'a, S> {
    client: &'a mut Client,
    connection: Connection,
    requests: Option<S>,
    is_first: bool,
    /// The length of each request that has yet to be answered.
    unanswered: VecDeque<u64>,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next_answer(&mut self) -> Result<Option<StreamAppendResult<Types>>, PeerError> {
        loop {
            let has_room = self.unanswered.len() < MOST_REQUESTS
                && self.unanswered.iter().sum::<u64>() < MOST_UNANSWERED;
            let requests = self.requests.as_mut().filter(|_| has_room);
            let (takes_more, is_waiting) = (requests.is_some(), !self.unanswered.is_empty());
            let answer = self.connection.reader.next_unless_silent(ANSWER_WITHIN);
            tokio::select! {
                biased;
                answer = answer, if is_waiting => {
                    self.unanswered.pop_front();
                    return self.client.check(answer?).await.map(Some);
                }
                request = async { requests?.next().await }, if takes_more => match request {
                    Some(request) => self.send(request).await?,
                    None => self.requests = None,
                },
                else => return Ok(None),
            }
        }
    }

    async fn send(&mut self, request: AppendEntriesRequest<Types>) -> Result<(), PeerError> {
        // It says only what is committed. No client waits for a follower to know that, and the next
        // entry or heartbeat says it too.
        if !std::mem::take(&mut self.is_first) && request.entries.is_empty() {
            return Ok(());
        }
        let mut data = Vec::new();
        for entry in &request.entries {
            if let EntryPayload::Normal(proposal) = &entry.payload {
                data.extend_from_slice(&proposal.0.data);
            }
        }
        self.unanswered.push_back(request.entries.iter().map(len_of).sum());
        let append: Append = (request, self.client.table.lock().needed_from);
        self.connection.writer.send_with(&append, &data).await
    }
}

type Answers<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let mut answers = self.stream_append(stream::iter([request]), option).await?;
        answers.next().await.expect("every request is answered")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Answers<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let open = async move {
            let connection = match self.idle.take() {
                Some(connection) => connection,
                None => self.dial(RaftCall::Append).await.map_err(unreachable)?,
            };
            let (requests, unanswered) = (Some(requests), VecDeque::new());
            let pipeline =
                Pipeline { client: self, connection, requests, is_first: true, unanswered };
            // After a refusal the other end hangs up, so only a pipeline that ends well is kept.
            let answers = stream::unfold(Some(pipeline), async |pipeline| {
                let mut pipeline = pipeline?;
                match pipeline.next_answer().await {
                    Ok(Some(Ok(matched))) => Some((Ok(Ok(matched)), Some(pipeline))),
                    Ok(Some(Err(refusal))) => Some((Ok(Err(refusal.into())), None)),
                    Err(error) => Some((Err(unreachable(error).into()), None)),
                    Ok(None) => {
                        pipeline.client.idle = Some(pipeline.connection);
                        None
                    }
                }
            });
            Ok(answers.boxed())
        };
        open.boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(RaftCall::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(RaftCall::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.ask(RaftCall::Transfer(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        _: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote) => Ok(sent.map_err(unreachable)?),
            closed = cancel => Err(closed.into()),
        }
    }
}
