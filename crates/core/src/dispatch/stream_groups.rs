//! A consumer group is a queue of its own, which is fed from its stream a little ahead of its members.
//! So it has a queue's leases, retries and parking. A copy and the group's progress share a batch.

use bytes::BytesMut;
use warren_wire::{Refusal, ReplyCode, TableBuf};

use super::Dispatcher;
use super::pump::EFFORT_OF_A_MOVE;
use super::store::Arrival;
use super::streams::{Stretch, lane_of};
use crate::ledger::{Feed, Record};
use crate::routing::Route;
use crate::stream::{Filter, GROUP_QUEUE};
use crate::{
    GroupSummary, Message, Name, Offset, QueueId, QueueSpec, Run, Seq, State, StreamSummary,
    with_offset,
};

const MOST_GROUPS: usize = 1000;

/// A group is fed while it has less than both of these ready, and fewer than the last waiting for a retry.
const AHEAD: u64 = 1024;
const AHEAD_BYTES: u64 = 4 << 20;
const MOST_RETRYING: u64 = 64 << 10;

fn refuse<T>(reason: String) -> Result<T, Refusal> {
    Err(ReplyCode::PreconditionFailed.because(reason))
}

impl Dispatcher {
    pub(super) fn groups_of(&self, stream: QueueId) -> impl Iterator<Item = QueueId> {
        self.stream_groups
            .range((stream, QueueId(0))..=(stream, QueueId(u64::MAX)))
            .map(|(_, group)| *group)
    }

    fn feed_of(&self, group: QueueId) -> &Feed {
        self.ledger().queues[&group].feed.as_ref().expect("a group has a feed")
    }

    fn group_queue(&self, stream: QueueId, group: &str) -> (Name, Name, Option<QueueId>) {
        let stored = &self.ledger().queues[&stream];
        let name = Name::from(format!("{GROUP_QUEUE}{}/{group}", stored.name));
        let id = self.routers[&stored.vhost].queues.get(&name).copied();
        (stored.vhost.clone(), name, id.filter(|id| self.stream_groups.contains(&(stream, *id))))
    }

    /// The offset and the arguments count only for a group that is new.
    pub(super) fn join_group(
        &mut self,
        stream: QueueId,
        group: &str,
        offset: Offset,
        filter: Filter,
        arguments: TableBuf,
    ) -> Result<QueueId, Refusal> {
        let (vhost, name, id) = self.group_queue(stream, group);
        match id {
            Some(id) if self.feed_of(id).filter == filter => return Ok(id),
            Some(_) => {
                return refuse(format!("group '{group}' was started with another x-stream-filter"));
            }
            None if name.len() > 255 => {
                return refuse(format!(
                    "the names of a stream and its group have at most {} bytes",
                    254 - GROUP_QUEUE.len()
                ));
            }
            None if self.groups_of(stream).count() >= MOST_GROUPS => {
                return refuse(format!("a stream has at most {MOST_GROUPS} groups"));
            }
            None => self.check_room_for_queue(&vhost, &name)?,
        }
        let id = self.add_queue(
            vhost,
            name,
            QueueSpec { durable: true, arguments, ..QueueSpec::default() },
            None,
        )?;
        self.log_topology(
            Record::Feed {
                id,
                feed: Feed { stream, place: self.place_of(stream, offset), filter },
            },
            true,
        );
        self.queue_mut(id).fed_by = Some(stream);
        self.stream_groups.insert((stream, id));
        Ok(id)
    }

    /// With no offset it deletes the group. Otherwise what its members hold runs its course.
    pub(super) fn move_group(
        &mut self,
        stream: QueueId,
        group: &str,
        to: Option<Offset>,
    ) -> Result<(), Refusal> {
        let (.., id) = self.group_queue(stream, group);
        let id =
            id.ok_or_else(|| ReplyCode::NotFound.because(format!("no consumer group '{group}'")))?;
        let Some(offset) = to else {
            let members = self.queues[&id].consumers.clone();
            self.remove_queue(id);
            self.cancel_orphans(members);
            return Ok(());
        };
        self.purge(id, &[State::Ready, State::Delayed]);
        self.journal.log(Record::Advance { id, place: self.place_of(stream, offset) });
        self.wake(id);
        Ok(())
    }

    pub(super) fn wake_groups_of(&mut self, stream: QueueId) {
        let has_work = |id: &QueueId| {
            !self.queues[id].consumers.is_empty() || self.feed_of(*id).place.seek.is_some()
        };
        Vec::from_iter(self.groups_of(stream).filter(has_work))
            .into_iter()
            .for_each(|id| self.wake(id));
    }

    pub(super) fn feed_next(&mut self, id: QueueId) -> bool {
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        let Feed { stream, place: before, .. } = *self.feed_of(id);
        let is_hungry = !queue.consumers.is_empty()
            && queue.ready < AHEAD
            && self.ready_bytes(id) < AHEAD_BYTES
            && stored.lanes.iter().map(|lane| lane.held.len()).sum::<u64>() < MOST_RETRYING
            && self.queues.get(&stream).is_some_and(|stream| !stream.is_paused);
        let mut place = before;
        if !is_hungry {
            self.finish_seek(stream, &mut place);
        } else if let Stretch::Wanted(block) =
            self.read_on(stream, &mut place, &self.feed_of(id).filter.clone())
        {
            let run = with_offsets(&block.run(), block.seqs.start);
            if self.claim_room_to_move(id, run.data.len()) {
                self.effort += EFFORT_OF_A_MOVE + run.count / 2;
                self.enqueue(
                    &Route::to(id),
                    &run,
                    Arrival { priority: None, ttl: None, time: self.now },
                );
                place.next = block.seqs.end;
            }
        }
        if place != before {
            self.journal.log(Record::Advance { id, place });
        }
        place != before
    }

    pub(super) fn summarise_stream(&self, stream: QueueId) -> StreamSummary {
        let lane = self.ledger().lane(lane_of(stream));
        let groups = self.groups_of(stream).map(|id| {
            let (queue, depth) = (&self.ledger().queues[&id].name, self.depth(id));
            let unread = lane
                .map_or(0, |lane| lane.live.count_within(self.feed_of(id).place.next..Seq::MAX));
            GroupSummary {
                name: queue.rsplit('/').next().unwrap_or_default().into(),
                queue: queue.clone(),
                lag: unread + depth.ready + depth.leased + depth.delayed,
                parked: depth.parked,
                consumers: self.queues[&id].consumers.len() as u32,
            }
        });
        let next = lane.map_or(0, |lane| lane.next);
        StreamSummary {
            offsets: lane.and_then(|lane| lane.live.first()).unwrap_or(next)..next,
            groups: groups.collect(),
        }
    }
}

fn with_offsets(run: &Run, first: Seq) -> Run {
    let mut data = BytesMut::with_capacity(run.data.len() + 32 * run.count as usize);
    for (offset, message) in (first..).zip(run.messages()) {
        Message { properties: &with_offset(&message, offset), ..message }.put(&mut data);
    }
    Run { data: data.freeze(), ..*run }
}
