//! The time for which this node may dispatch.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use openraft::alias::{LeaderIdOf, OneshotReceiverOf};
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use openraft::{Instant as _, ServerState, TokioInstant as Instant};
use tokio::sync::oneshot;
use warren_core::Batch;

use super::{Committed, Consensus, HEARTBEAT, LEASE, Proposal, Types, failed};
use crate::EngineError;
use crate::driver::Input;

const RETRY: Duration = Duration::from_millis(10);

/// It starts with every earlier entry applied. Dropping it asks for another.
pub(crate) struct Tenure {
    consensus: Consensus,
    leader: LeaderIdOf<Types>,
    /// Without peers it never ends.
    has_peers: bool,
    safe_until: Instant,
    is_over: bool,
    proposals: VecDeque<OneshotReceiverOf<Types, ClientWriteResult<Types>>>,
    _ended: oneshot::Sender<()>,
}

impl Tenure {
    /// It comes back as [`Input::Committed`], or else the tenure ends.
    pub async fn propose(&mut self, batch: Batch) -> Result<(), EngineError> {
        if !self.holds().await {
            return Ok(());
        }
        let mut write = self.consensus.raft.write(Proposal(batch)).with_leader(self.leader);
        if self.has_peers {
            let (responder, outcome) = ProgressResponder::complete_only();
            self.proposals.push_back(outcome);
            write = write.responder(responder);
        }
        write.await.map_err(failed)
    }

    pub fn wrote(&self, entry: &Committed) -> bool {
        entry.log_id.leader_id == self.leader
    }

    /// Whether no proposal has been turned down, and no other leader can have been elected. A lease
    /// that has run out, as it does over one very long step, is given a moment to be renewed.
    pub async fn holds(&mut self) -> bool {
        while let Some(outcome) = self.proposals.front_mut().and_then(FutureExt::now_or_never) {
            self.is_over |= !matches!(outcome, Ok(Ok(_)));
            self.proposals.pop_front();
        }
        if self.has_peers && !self.is_over && Instant::now() >= self.safe_until {
            let renewed = self.renewed_lease().await;
            (self.is_over, self.safe_until) =
                (renewed.is_none(), renewed.unwrap_or(self.safe_until));
        }
        !self.is_over
    }

    async fn renewed_lease(&self) -> Option<Instant> {
        let give_up_at = Instant::now() + 2 * HEARTBEAT;
        while Instant::now() < give_up_at && self.consensus.leader_id() == Some(self.leader) {
            // With a margin, so that Raft does not find it expired a moment later.
            let end = self.consensus.lease_end(self.leader).map(|end| end - RETRY);
            if end.is_some_and(|end| Instant::now() < end) {
                return end;
            }
            tokio::time::sleep(RETRY).await;
        }
        None
    }
}

impl Consensus {
    fn lease_end(&self, leader: LeaderIdOf<Types>) -> Option<Instant> {
        self.read_metrics(|metrics| {
            let is_alone = metrics.membership_config.voter_ids().eq([metrics.id]);
            let end = match is_alone {
                true => Instant::now() + HEARTBEAT,
                false => metrics.last_quorum_acked?.into_inner() + LEASE,
            };
            (metrics.state == ServerState::Leader && metrics.vote.leader_id == leader)
                .then_some(end)
        })
    }

    /// Whether a majority has answered this node, as its leader, within the lease.
    pub fn leads(&self) -> bool {
        self.leader_id().and_then(|id| self.lease_end(id)).is_some_and(|end| Instant::now() < end)
    }

    fn leader_id(&self) -> Option<LeaderIdOf<Types>> {
        self.raft.as_leader().ok().map(|leader| *leader.leader_id())
    }

    /// Runs until Raft ends.
    pub(super) async fn offer_tenures(self, has_peers: bool) {
        // Unlike the full metrics, these do not change with every entry of a leader's.
        let mut changes = self.raft.server_metrics();
        let mut until = async |is_done: &(dyn Fn() -> bool + Sync)| {
            while !is_done() {
                changes.changed().await.ok()?;
            }
            Some(())
        };
        while until(&|| self.leader_id().is_some()).await.is_some() {
            // Once this is applied, so is whatever an earlier tenure left on its way.
            let Ok(barrier) = self.raft.write_blank().await else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            let (leader, (_ended, ended)) = (barrier.log_id.leader_id, oneshot::channel());
            let (consensus, safe_until, proposals) =
                (self.clone(), Instant::now(), VecDeque::new());
            let tenure = Tenure {
                consensus,
                leader,
                has_peers,
                safe_until,
                is_over: false,
                proposals,
                _ended,
            };
            self.inbox.send(Input::Lead(tenure.into()));
            let is_deposed = || self.leader_id() != Some(leader);
            tokio::select! {
                _ = ended => tokio::time::sleep(RETRY).await,
                alive = until(&is_deposed) => match alive {
                    Some(()) => self.inbox.send(Input::Resign),
                    None => break,
                },
            }
        }
        self.report_failure();
    }
}
