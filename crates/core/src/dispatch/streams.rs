//! A stream is a queue whose messages all stay ready, until its limits remove the oldest. Its readers
//! each have a place in it, and hold no leases.

use super::Dispatcher;
use super::block::Block;
use super::consume::ConsumerKey;
use super::session::Origin;
use crate::stream::{Filter, Seek};
use crate::{Count, Delivery, Event, LaneId, Offset, Place, QueueId, Rank};

pub(super) struct Reader {
    pub place: Place,
    pub filter: Filter,
}

/// What comes next from a place.
pub(super) enum Stretch {
    Wanted(Block),
    /// The place has moved past some that are not.
    Passed,
    /// The stream is at its end, or has to be read from the disk.
    Later,
}

pub(super) fn lane_of(stream: QueueId) -> LaneId {
    LaneId { queue: stream, rank: Rank::Priority(0) }
}

impl Dispatcher {
    pub(super) fn place_of(&self, stream: QueueId, offset: Offset) -> Place {
        let Some(lane) = self.ledger().lane(lane_of(stream)) else { return Place::at(0) };
        let time = match offset {
            Offset::First => return Place::at(0),
            Offset::Last => return Place::at(lane.next.saturating_sub(1)),
            Offset::Next => return Place::at(lane.next),
            Offset::At(offset) => return Place::at(offset.min(lane.next)),
            Offset::Since(time) => time.saturating_add_signed(self.ahead_of_wall),
            Offset::Ago(age) => self.now.saturating_sub(age),
        };
        let (earlier, later) =
            lane.index.spans.split_at(lane.index.spans.partition_point(|span| span.time < time));
        let below = later.first().map_or(lane.next, |span| span.seqs.start);
        Place {
            next: earlier.last().map_or(0, |span| span.seqs.start),
            seek: Some(Seek { time, below }),
        }
    }

    /// `None` while it waits for a read.
    pub(super) fn finish_seek(&mut self, stream: QueueId, place: &mut Place) -> Option<()> {
        while let Some(Seek { time, below }) = &mut place.seek {
            let live = &self.ledger().lane(lane_of(stream))?.live;
            let first_from = |seq| live.first_from(seq).filter(|seq| seq < below);
            let Some(low) = first_from(place.next) else { break };
            let extent = self
                .fetch(lane_of(stream), first_from(low.midpoint(*below)).unwrap_or(low))?
                .extent;
            if extent.time < *time { place.next = extent.seqs().end } else { *below = extent.first }
        }
        place.seek = None;
        Some(())
    }

    pub(super) fn read_on(
        &mut self,
        stream: QueueId,
        place: &mut Place,
        filter: &Filter,
    ) -> Stretch {
        let lane = lane_of(stream);
        let first = self
            .finish_seek(stream, place)
            .and_then(|()| self.ledger().lane(lane)?.live.first_from(place.next));
        let Some(mut block) = first.and_then(|first| self.fetch(lane, first)) else {
            return Stretch::Later;
        };
        block.keep_within(&self.ledger().lane(lane).expect("it was read").live);
        if filter.values.is_empty() {
            return Stretch::Wanted(block);
        }
        let run = block.run();
        let is_wanted = filter.takes(&run.first());
        block.keep_at_most(
            run.messages().take_while(|it| filter.takes(it) == is_wanted).count() as u64
        );
        self.effort += block.len() / 8;
        if is_wanted {
            return Stretch::Wanted(block);
        }
        place.next = block.seqs.end;
        Stretch::Passed
    }

    /// Gives each reader that has credit one turn.
    pub(super) fn serve_readers(&mut self, id: QueueId) -> bool {
        let mut has_progressed = false;
        self.wake_groups_of(id);
        for _ in 0..self.queues[&id].rotation.len() {
            let Some((key, credit)) =
                self.next_consumer(id).filter(|_| !self.queues[&id].is_paused)
            else {
                break;
            };
            let mut reader =
                self.consumer_mut(key).reader.take().expect("a stream has only readers");
            let stretch = self.read_on(id, &mut reader.place, &reader.filter);
            has_progressed |= !matches!(stretch, Stretch::Later);
            let mut count = 0;
            if let Stretch::Wanted(mut block) = stretch {
                block.keep_at_most(credit.into());
                (reader.place.next, count) = (block.seqs.end, block.len());
                self.replay(key, &block);
            }
            self.consumer_mut(key).reader = Some(reader);
            self.end_turn(key, count);
            self.effort += 1;
        }
        has_progressed
    }

    fn replay(&mut self, key: ConsumerKey, block: &Block) {
        let (channel, lane) =
            (self.consumers[&key].channel, LaneId { rank: Rank::Replay, ..block.lane });
        let way = if self.consumers[&key].no_ack { Count::PushedWithNoAck } else { Count::Pushed };
        let delivery = Delivery {
            lane,
            first: block.seqs.start,
            run: block.run(),
            redelivered: false,
            failures: 0,
            error: None,
        };
        self.count_delivery(block, Origin { session: key.session, channel }, way, false);
        self.sessions.get_mut(&key.session).expect("a consumer has a session").window -=
            delivery.cost() as i64;
        self.send_delivery(
            key.session,
            block.after,
            Event::Deliver { channel, consumer: key.consumer, delivery },
        );
    }
}
