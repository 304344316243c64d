//! A quick election when the leader's process has died.
//!
//! Its port then refuses connections, and there is no need to sit out its lease. If a majority sees
//! that, the one of them with the longest log stands as if the leader had handed over to it. This
//! only chooses the moment: the election is Raft's, and is safe even if the leader is alive.

use futures_util::future::join_all;
use openraft::alias::{LogIdOf, VoteOf};
use openraft::raft::TransferLeaderRequest;

use super::{Consensus, RaftCall, Types};
use crate::cluster::{Peers, Purpose};

/// The end of the witness's log, if it too follows that leader and finds it gone.
pub(super) type Testimony = Option<LogIdOf<Types>>;

impl Consensus {
    pub async fn replace_leader_if_gone(&self, peers: &Peers) {
        let (vote, roll) = (self.read_metrics(|metrics| metrics.vote), self.roll());
        let Some(own) =
            self.testify(vote, peers).await.filter(|_| roll.voters.contains(&self.id()))
        else {
            return;
        };
        let others =
            roll.voters.iter().filter(|id| ![self.id(), vote.leader_id.node_id].contains(id));
        let testimonies = others.map(async |&id| {
            let purpose = Purpose::Raft(RaftCall::Testify(vote));
            Some((peers.ask::<Testimony>(Some(id), &roll.members[&id], purpose).await.ok()??, id))
        });
        let others = Vec::from_iter(join_all(testimonies).await.into_iter().flatten());
        let is_majority = 2 * (others.len() + 1) > roll.voters.len();
        if is_majority && others.iter().all(|other| *other < (own, self.id())) {
            let request = TransferLeaderRequest::new(vote, self.id(), None);
            self.raft.handle_transfer_leader(request).await.ok();
        }
    }

    pub(super) async fn testify(&self, vote: VoteOf<Types>, peers: &Peers) -> Testimony {
        let follows = self.read_metrics(|metrics| metrics.vote == vote);
        let (id, leader) = self.leader().filter(|_| follows)?;
        let is_gone = id != self.id() && peers.is_gone(id, &leader).await;
        self.log.table.lock().last_log_id().filter(|_| is_gone)
    }
}
