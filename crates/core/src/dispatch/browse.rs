//! Lists a queue's messages for an operator, a page at a time, and changes nothing.

use bytes::Bytes;

use super::Dispatcher;
use super::session::Origin;
use super::triage::Chosen;
use crate::{LaneId, Listed, MessageId, QueueId, Rank, Reply, Run, Seq, SeqSet, State};

/// A page ends early once it is this large.
const FULL_PAGE: usize = 4 << 20;

pub(super) struct Browser {
    pub origin: Origin,
    state: State,
    /// If not all are wanted.
    only: Option<Chosen>,
    /// A lane's code, and the first number there that has yet to be looked at.
    from: (u16, Seq),
    limit: usize,
    len: usize,
    pub listed: Vec<Listed>,
}

impl Dispatcher {
    pub(super) fn browse(
        &mut self,
        id: QueueId,
        origin: Origin,
        (state, only): (State, Option<Chosen>),
        after: Option<MessageId>,
        limit: u32,
    ) {
        let from = after.map_or((0, 0), |after| (after.lane.rank.code(), after.seq + 1));
        let browser = Browser {
            origin,
            state,
            only,
            from,
            limit: limit as usize,
            len: 0,
            listed: Vec::new(),
        };
        self.queue_mut(id).browsers.push_back(browser);
        self.wake(id);
    }

    /// The messages in this state, by lane in the order of serving. Some may be on their way out.
    pub(super) fn in_state(
        &self,
        id: QueueId,
        state: State,
    ) -> impl Iterator<Item = (Rank, &SeqSet)> {
        let (stored, cursors) = (&self.ledger().queues[&id], &self.queues[&id].cursors);
        let delivered = cursors.iter().filter_map(move |cursor| match state {
            State::Ready => Some((cursor.rank, &cursor.ready)),
            State::Delayed => Some((cursor.rank, &stored.lane(cursor.rank)?.held)),
            State::Parked => None,
        });
        let parked = stored.lane(Rank::Parked).filter(|_| state == State::Parked);
        delivered.chain(parked.map(|lane| (Rank::Parked, &lane.live)))
    }

    pub(super) fn browse_next(&mut self, id: QueueId) -> bool {
        let Browser { state, ref only, from: (code, from), limit, len, ref listed, .. } =
            self.queues[&id].browsers[0];
        let later = self.in_state(id, state).filter(|(rank, _)| rank.code() >= code);
        let mut firsts = later.filter_map(|(rank, all)| {
            let wanted = only
                .as_ref()
                .map_or(Some(all), |only| only.iter().find(|it| it.0 == rank).map(|it| &it.1))?;
            let seq = wanted.first_from(if rank.code() == code { from } else { 0 })?;
            Some((rank, seq, all.contains(seq)))
        });
        let next = firsts.next().filter(|_| listed.len() < limit && len < FULL_PAGE);
        drop(firsts);
        let Some((rank, seq, is_still_there)) = next else {
            let browser = self.queue_mut(id).browsers.pop_front().expect("the caller looked");
            // What is listed must not be undone by a failover.
            self.reply_to_getter(
                browser.origin,
                self.journal.latest(),
                Reply::Listed(browser.listed),
            );
            return true;
        };
        let lane = LaneId { queue: id, rank };
        let stored = self.ledger().lane(lane).expect("it has messages");
        let failures = stored.failures_at(seq..seq + 1).1;
        let mut found = None;
        if is_still_there && !stored.condemned.contains_key(&seq) {
            let Some(mut block) = self.fetch(lane, seq) else { return false };
            block.keep_at_most(1);
            let Some(error) = self.fetch_error(&mut block) else { return false };
            // A slice would pin all that was read with it.
            let run = Run { data: Bytes::copy_from_slice(&block.run().data), ..block.run() };
            found = Some(Listed {
                id: MessageId { lane, seq },
                run,
                time: block.extent.time,
                failures,
                error,
            });
        }
        let browser = &mut self.queue_mut(id).browsers[0];
        browser.from = (rank.code(), seq + 1);
        browser.len += found.as_ref().map_or(0, |it| it.run.data.len());
        browser.listed.extend(found);
        true
    }
}
