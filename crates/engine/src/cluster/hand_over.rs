//! A leader makes way for another: on request, as it stops, or because its disk has stalled.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use warren_core::NodeId;

use super::changes::{find, refused};
use super::{ChangeError, Cluster};
use crate::driver::{Inbox, Input};

const HAND_OVER_WITHIN: Duration = Duration::from_secs(1);
const DISK_STALL: Duration = Duration::from_millis(600);

/// However a hand-over ends, a node that is still the leader must start to dispatch again.
struct ResignAtEnd<'a>(&'a Inbox);

impl Drop for ResignAtEnd<'_> {
    fn drop(&mut self) {
        self.0.send(Input::Resign);
    }
}

impl Cluster {
    /// Commits all that has been done, and has another voter take over from there.
    pub async fn hand_over(&self, name: Option<&str>) -> Result<(), ChangeError> {
        let (heir, name, _) = self.choose_heir(name)?;
        info!(to = ?name, "handing over the lead");
        let steps = async {
            let _resign = ResignAtEnd(&self.inbox);
            self.inbox.ask(Input::Quiesce).await;
            self.consensus.transfer(heir).await;
            self.consensus.leader_changes_from(Some(self.id())).await;
            self.consensus.leader_changes_from(None).await;
        };
        timeout(HAND_OVER_WITHIN, steps).await.ok();
        match self.consensus.leader() {
            Some((id, _)) if id == heir => Ok(()),
            _ => refused(format!("node {name:?} did not take over")),
        }
    }

    /// A leader answers nobody until it has written an entry itself, and its heartbeats would keep
    /// the others from electing a better one.
    pub(super) async fn watch_own_disk(self) {
        loop {
            let unwritten = self.consensus.first_unwritten();
            sleep(DISK_STALL).await;
            if let Some(index) = unwritten.filter(|_| self.consensus.first_unwritten() == unwritten)
                && let Ok((heir, name, next)) = self.choose_heir(None)
                && next > index
            {
                warn!(to = ?name, "this node's disk has stalled: handing over the lead");
                self.consensus.transfer(heir).await;
            }
        }
    }

    /// Also returns its name, and the first index that it lacks.
    fn choose_heir(&self, name: Option<&str>) -> Result<(NodeId, String, u64), ChangeError> {
        let roll = self.consensus.roll();
        let wanted = name.map_or(Ok(roll.voters.clone()), |name| find(&roll, name))?;
        let followers = self.consensus.followers().ok_or(ChangeError::NoLeader)?.into_iter();
        let able = followers.filter(|it| it.is_answering() && roll.voters.contains(&it.id));
        match (able.filter(|it| wanted.contains(&it.id)).max_by_key(|it| it.next), name) {
            (Some(heir), _) => Ok((heir.id, roll.members[&heir.id].name.clone(), heir.next)),
            (None, Some(name)) => refused(format!("node {name:?} is not a working voter")),
            (None, None) => refused("no other voter is working".into()),
        }
    }
}
