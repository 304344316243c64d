//! What each record does to the ledger.

use std::sync::Arc;

use super::{Action, Agenda, Cause, Lane, Ledger, Queue, Record, Sentence, Vhost};
use crate::seqs::share_of;
use crate::{LaneId, Name, QueueId, Rank};

/// A guess at the bytes that a stored message takes besides its body.
const MESSAGE_OVERHEAD: u64 = 64;

impl Ledger {
    pub(crate) fn apply(&mut self, record: Record) {
        match record {
            Record::Edit(edit) => self.edit(*edit),
            Record::DeclareExchange { vhost, name, spec } => {
                self.in_vhost(&vhost, |vhost| vhost.exchanges.insert(name, spec));
            }
            Record::DeleteExchange { vhost, name } => {
                self.in_vhost(&vhost, |vhost| vhost.exchanges.remove(&name));
            }
            Record::Bind { vhost, binding } => {
                self.in_vhost(&vhost, |vhost| vhost.bindings.insert(binding))
            }
            Record::Unbind { vhost, binding } => {
                self.in_vhost(&vhost, |vhost| vhost.bindings.remove(&binding))
            }
            Record::DeclareQueue { id, vhost, name, spec, owner } => {
                self.next_queue = QueueId(id.0 + 1);
                self.queues.insert(id, Queue { owner, ..Queue::new(vhost, name, spec) });
            }
            Record::DeleteQueue { id } => self.delete_queue(id),
            Record::Pause { id, is_paused } => {
                self.in_queue(id, |queue| queue.is_paused = is_paused)
            }

            Record::SetArguments { id, arguments } => {
                self.in_queue(id, |queue| queue.spec.arguments = arguments)
            }
            Record::Feed { id, feed } => self.in_queue(id, |queue| queue.feed = Some(feed.into())),
            Record::Advance { id, place } => {
                self.in_queue(id, |queue| queue.feed.iter_mut().for_each(|feed| feed.place = place))
            }

            Record::Append { lane, extent } => {
                self.in_queue(lane.queue, |queue| queue.append(lane.rank, extent));
                self.churn.extents += 1;
            }
            Record::Remove { lane, seqs, body_bytes, cause } => {
                let Some(queue) = self.queues.get_mut(&lane.queue) else { return };
                let removed = queue.remove(lane.rank, seqs, body_bytes);
                self.churn.freed += body_bytes + MESSAGE_OVERHEAD * removed.messages;
                self.churn.extents -= removed.extents as i64;
                if let Some(cause) = cause {
                    self.count_drops(Some(lane.queue), cause, removed.messages);
                }
            }
            Record::Purge { id, chosen, body_bytes_left } => {
                let Some(queue) = self.queues.get_mut(&id) else { return };
                let count: u64 = chosen.iter().map(|(_, seqs)| seqs.len()).sum();
                self.churn.freed +=
                    queue.body_bytes.saturating_sub(body_bytes_left) + MESSAGE_OVERHEAD * count;
                queue.purge(&chosen, body_bytes_left);
                self.count_drops(Some(id), Cause::Purged, count);
            }
            Record::Dropped { id, cause, count } => self.count_drops(id, cause, count),

            Record::Fail { lane, seqs } => self.in_lane(lane, |lane| lane.count_failure(seqs)),
            Record::Hide { lane, seq, hiding } => self.in_lane(lane, |lane| {
                lane.pulled.get_or_insert_default().hide(seq..seq + 1, hiding)
            }),
            Record::Reveal { lane, seqs } => {
                self.in_lane(lane, |lane| lane.pulled.get_or_insert_default().reveal(seqs))
            }
            Record::Blame { lane, seq, error } => self.in_queue(lane.queue, |queue| {
                let earlier =
                    queue.lane_mut(lane.rank).and_then(|lane| lane.errors.insert(seq, error));
                earlier.map(|earlier| queue.remove(Rank::Errors, earlier..earlier + 1, 0));
            }),
            Record::Condemn { lane, seqs, reason } => self.in_lane(lane, |lane| {
                lane.condemned.insert(seqs, Sentence { reason, is_counted: true })
            }),
            Record::Redrive { id, chosen, rate, to, by } => self.in_queue(id, |queue| {
                let is_under_way = queue.lanes.iter().any(|lane| !lane.redriving.is_empty());
                queue.redrivers.retain(|earlier| is_under_way && *earlier != by);
                queue.redrivers.push(by);
                (queue.redrive_rate, queue.redrive_to, queue.not_redriven) = (rate, to, 0);
                for (rank, seqs) in chosen {
                    let lane = queue.lane_mut(rank);
                    lane.into_iter()
                        .for_each(|lane| seqs.runs().for_each(|run| lane.redriving.insert(run)));
                }
            }),
            Record::Inherit { id, from } => {
                self.in_queue(id, |queue| queue.dead_letters_from = Some(from))
            }
            Record::Stay { lane, seqs } => self.in_queue(lane.queue, |queue| {
                queue.not_redriven +=
                    queue.lane_mut(lane.rank).map_or(0, |lane| lane.redriving.remove(seqs));
            }),
            Record::Mark { lane, below, unseen } => {
                self.in_lane(lane, |lane| (lane.mark, lane.unseen) = (below, unseen))
            }

            Record::Schedule { id, timer } => self.in_queue(id, |queue| {
                let agenda = queue.agenda.get_or_insert_default();
                agenda.fresh.insert(timer);
                if timer.action == Action::Release {
                    agenda.held_bytes += timer.body_bytes;
                    queue
                        .lane_mut(timer.rank)
                        .into_iter()
                        .for_each(|lane| lane.held.insert(timer.seqs()));
                }
            }),
            Record::Release { lane, seqs, body_bytes } => self.in_queue(lane.queue, |queue| {
                let count =
                    queue.lane_mut(lane.rank).map_or(0, |lane| lane.held.remove(seqs.clone()));
                queue.count_released(share_of(body_bytes, count, &seqs));
            }),
            Record::PassFresh { id } => self.in_agenda(id, |agenda| _ = agenda.fresh.pop_first()),
            Record::PassPile { id, rest } => self.in_agenda(id, |agenda| {
                agenda.piles.pop_first();
                agenda.piles.extend(rest);
            }),
            Record::PileUp { id, pile } => self.in_agenda(id, |agenda| {
                agenda.fresh.clear();
                agenda.piles.extend(pile);
            }),

            Record::SetClustered(is_clustered) => self.is_clustered = is_clustered,
            Record::Answer { session, heard, answers } => {
                let unheard = self.sessions.entry(session).or_default();
                while unheard.pop_front_if(|old| old.receipt.serial <= heard).is_some() {}
                unheard.push_back(answers);
            }
            Record::EndSession { session } => drop(self.sessions.remove(&session)),
            Record::Read { id, node, consumes } => self.in_queue(id, |queue| {
                queue.was_consumed |= consumes;
                queue.readers.retain(|reader| *reader != node);
                queue.readers.push(node);
            }),
        }
    }

    fn delete_queue(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        self.churn.freed += queue.lanes.iter().map(|lane| lane.index.stored_len()).sum::<u64>();
        let before = queue.messages();
        queue.delete();
        self.drops.add(Cause::Deleted, before - queue.messages().min(before));
        if !queue.has_condemned() {
            self.queues.remove(&id);
        }
    }

    fn count_drops(&mut self, id: Option<QueueId>, cause: Cause, count: u64) {
        self.drops.add(cause, count);
        id.into_iter().for_each(|id| self.in_queue(id, |queue| queue.drops.add(cause, count)));
    }

    pub(super) fn in_vhost<T>(&mut self, name: &Name, change: impl FnOnce(&mut Vhost) -> T) {
        change(Arc::make_mut(self.vhosts.entry(name.clone()).or_default()));
    }

    fn in_queue(&mut self, id: QueueId, change: impl FnOnce(&mut Queue)) {
        self.queues.get_mut(&id).map(change);
    }

    fn in_agenda(&mut self, id: QueueId, change: impl FnOnce(&mut Agenda)) {
        self.in_queue(id, |queue| _ = queue.agenda.as_deref_mut().map(change));
    }

    fn in_lane(&mut self, id: LaneId, change: impl FnOnce(&mut Lane)) {
        self.lane_mut(id).map(change);
    }
}
