//! How much of the log is kept past a checkpoint. A node that needs an entry which is gone has to be
//! sent every live message instead, so each node keeps what the slowest needs, within a budget.

use std::time::Duration;

use openraft::LogIdOptionExt;

use super::Consensus;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A node that has been silent this long gets the smaller budget.
const SILENCE: Duration = Duration::from_secs(5);
const BYTES_FOR_THE_SILENT: u64 = 1 << 30;
const ENTRIES_FOR_THE_SILENT: u64 = 500_000;

impl Consensus {
    /// Runs until Raft ends.
    pub(super) async fn trim_log(self, has_peers: bool) -> Option<()> {
        let (mut checkpoints, mut asked) = (self.checkpointed.subscribe(), None);
        loop {
            tokio::select! {
                _ = checkpoints.changed() => {}
                () = tokio::time::sleep(LOOK_EVERY), if has_peers => {}
            }
            let needed_from = if has_peers { self.needed_from() } else { u64::MAX };
            let last = (*checkpoints.borrow_and_update()).min(needed_from.checked_sub(1));
            if let Some(index) = last.filter(|_| last > asked) {
                // Raft purges only what it has seen a snapshot of.
                self.raft.trigger().snapshot().await.ok()?;
                let wait = self.raft.wait(Some(LOOK_EVERY));
                if wait.metrics(|now| now.snapshot.index() >= last, "a snapshot").await.is_ok() {
                    self.raft.trigger().purge_log(index).await.ok()?;
                    asked = last;
                }
            }
        }
    }

    fn needed_from(&self) -> u64 {
        let followers = self.followers();
        let (store, mut table) = (&self.log.store, self.log.table.lock());
        // Half of the space that publishers could use if nothing were kept.
        let last = table.slots.iter().rev().find_map(|slot| slot.placed);
        let kept = last.map_or(0, |last| last.start.segment.saturating_sub(table.first_segment()));
        let budget = (store.room().for_publishes / store.segment_len() + kept).div_ceil(2).max(1);
        let affordable = table.first_in_last_segments(budget);
        if let Some(followers) = followers {
            let for_the_silent = table
                .first_in_last_segments(BYTES_FOR_THE_SILENT / store.segment_len())
                .max(table.last_log_id().next_index().saturating_sub(ENTRIES_FOR_THE_SILENT));
            let needs = followers.iter().filter_map(|follower| {
                let is_silent = follower.silence.is_none_or(|silence| silence > SILENCE);
                let is_past_help = follower.next < table.purged.next_index().max(for_the_silent);
                (!is_silent || !is_past_help).then_some(follower.next)
            });
            table.needed_from = needs.min().unwrap_or(u64::MAX);
        }
        table.needed_from.max(affordable)
    }
}
