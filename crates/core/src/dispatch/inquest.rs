//! Sorts a queue's dead letters by where and why they died, for as long as an operator is looking.
//!
//! None of this is logged. The letters are read through once, between the queue's other work, and a
//! group is then only a set of numbers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use memchr::memmem;
use xxhash_rust::xxh3::Xxh3;

use super::Dispatcher;
use super::guard::Sight;
use crate::access::Access;
use crate::{
    Actor, DeadLetters, DeathGroup, Epitaph, GroupId, LaneId, Message, Millis, Name, Obituary,
    QueueId, Rank, Seq, SeqSet, State,
};

const KEPT_FOR: Millis = 10 * 60_000;
const SEARCHES_IN_A_QUEUE: usize = 8;

/// Past the first, new errors share a group with others of their source and reason. Past twice
/// that, all that is new shares one.
const MOST_GROUPS: usize = 100;

const EFFORT_OF_A_LETTER: u32 = 4;
/// So that a few dead letters are sorted by the first answer.
const EFFORT_FOR_AN_ANSWER: u32 = 16 << 10;

/// After one of these a number tells errors apart. Any other is taken for an id or a time.
const BEFORE_A_CODE: [&str; 7] = ["http", "status", "code", "exit", "signal", "error", "errno"];

pub(super) struct Inquest {
    search: String,
    asked_at: Millis,
    sorted_below: BTreeMap<Rank, Seq>,
    groups: BTreeMap<u64, Group>,
}

struct Group {
    epitaph: Epitaph,
    seqs: BTreeMap<Rank, SeqSet>,
}

fn key_of(state: State, death: Option<&Obituary>, error: Option<&str>) -> u64 {
    let mut hasher = Xxh3::new();
    (state as u8, death.map(|it| (it.queue, it.reason)), error.is_some()).hash(&mut hasher);
    let mut previous = "";
    for word in error
        .unwrap_or_default()
        .split(|it: char| !it.is_alphanumeric() && it != '-')
        .filter(|it| !it.is_empty())
    {
        if !word.contains(|it: char| it.is_ascii_digit())
            || BEFORE_A_CODE.iter().any(|it| it.eq_ignore_ascii_case(previous))
        {
            word.hash(&mut hasher);
        }
        previous = word;
    }
    hasher.digest()
}

impl Inquest {
    fn sort(&mut self, rank: Rank, seq: Seq, message: &Message) {
        let (state, death) = (
            if rank == Rank::Parked { State::Parked } else { State::Ready },
            Obituary::of(message),
        );
        let error =
            death.as_ref().and_then(|it| it.error).map(String::from_utf8_lossy).unwrap_or_default();
        // A queue may get jobs of its own beside the dead letters of others.
        if state == State::Ready && death.is_none() {
            return;
        }
        if !self.search.is_empty() && !self.finds(message, death.as_ref(), &error) {
            return;
        }
        let (mut death, mut error) = (death.as_ref(), Some(&*error));
        let mut key = key_of(state, death, error);
        if self.groups.len() >= MOST_GROUPS && !self.groups.contains_key(&key) {
            (error, key) = (None, key_of(state, death, None));
        }
        if self.groups.len() >= 2 * MOST_GROUPS && !self.groups.contains_key(&key) {
            (death, key) = (None, key_of(state, None, None));
        }
        let group = self.groups.entry(key).or_insert_with(|| {
            let (source, reason) = death.map(|it| (it.queue.into(), it.reason.into())).unzip();
            let epitaph = Epitaph {
                state,
                source,
                reason,
                error: error.unwrap_or_default().into(),
                has_other_errors: false,
            };
            Group { epitaph, seqs: BTreeMap::new() }
        });
        group.epitaph.has_other_errors |= error != Some(&group.epitaph.error);
        group.seqs.entry(rank).or_default().insert(seq..seq + 1);
    }

    fn finds(&self, message: &Message, death: Option<&Obituary>, error: &str) -> bool {
        let (exact, loose) = (self.search.as_bytes(), self.search.to_lowercase());
        let words = death.into_iter().flat_map(|it| [it.queue, it.reason]).chain([error]);
        words.into_iter().any(|it| it.to_lowercase().contains(&loose))
            || [message.properties, message.body]
                .iter()
                .any(|bytes| memmem::find(bytes, exact).is_some())
    }
}

impl Dispatcher {
    /// The lanes that hold its dead letters.
    fn graves(&self, id: QueueId) -> impl Iterator<Item = (Rank, &SeqSet)> {
        let stored = &self.ledger().queues[&id];
        let has_ready = stored.dead_letters_from.is_some() && self.is_unattended(id);
        let lanes = stored.lanes.iter().filter(move |lane| {
            lane.rank == Rank::Parked || (has_ready && lane.rank.is_delivered())
        });
        lanes.map(|lane| (lane.rank, &lane.live))
    }

    pub(super) fn sort_dead_letters(&mut self, id: QueueId) -> bool {
        let (now, queue) = (self.now, self.queue_mut(id));
        queue.inquests.retain(|inquest| now < inquest.asked_at + KEPT_FOR);
        let Some(oldest) = queue.inquests.first().map(|it| it.asked_at) else { return false };
        queue.retry_by(oldest + KEPT_FOR);
        let next = self.queues[&id].inquests.iter().enumerate().rev().find_map(|(at, inquest)| {
            self.graves(id).find_map(|(rank, live)| {
                Some((
                    at,
                    rank,
                    live.first_from(inquest.sorted_below.get(&rank).copied().unwrap_or(0))?,
                ))
            })
        });
        let Some((at, rank, first)) = next else { return false };
        let Some(block) = self.fetch(LaneId { queue: id, rank }, first) else { return false };
        let (run, inquest) = (block.run(), &mut self.queue_mut(id).inquests[at]);
        block
            .seqs
            .clone()
            .zip(run.messages())
            .for_each(|(seq, message)| inquest.sort(rank, seq, &message));
        inquest.sorted_below.insert(rank, block.seqs.end);
        self.effort += EFFORT_OF_A_LETTER * run.count + (run.body_bytes >> 12);
        true
    }

    /// Some of them may have gone. `None` if the group has been forgotten.
    pub(super) fn members_of(
        &self,
        id: QueueId,
        GroupId { search, key }: &GroupId,
    ) -> Option<&BTreeMap<Rank, SeqSet>> {
        Some(
            &self.queues[&id]
                .inquests
                .iter()
                .find(|it| it.search == *search)?
                .groups
                .get(key)?
                .seqs,
        )
    }

    /// The queues that the search names come first, and then those that have the most.
    pub(super) fn dead_letters(
        &mut self,
        actor: &Actor,
        sight: &Sight,
        queue: Option<Name>,
        search: &str,
    ) -> Vec<DeadLetters> {
        let is_wanted = |id: &QueueId| {
            let stored = self
                .ledger()
                .queue(*id)
                .filter(|it| !it.is_deleted && sight.vhosts.contains(&it.vhost));
            stored.is_some_and(|stored| queue.iter().all(|name| stored.name == *name))
        };
        let counted = self.troubled.iter().copied().filter(is_wanted).map(|id| {
            let is_named = self.ledger().queues[&id].name.contains(search);
            (Reverse((is_named, self.graves(id).map(|(_, live)| live.len()).sum::<u64>())), id)
        });
        let mut counted = Vec::from_iter(counted.filter(|(Reverse((_, count)), _)| *count > 0));
        counted.sort_unstable();
        self.effort = 0;
        counted
            .into_iter()
            .take(DeadLetters::MOST_QUEUES)
            .map(|(Reverse((_, count)), id)| self.hold_inquest(actor, id, count, search))
            .collect()
    }

    fn hold_inquest(
        &mut self,
        actor: &Actor,
        id: QueueId,
        count: u64,
        search: &str,
    ) -> DeadLetters {
        let (queue, stored) = (&self.queues[&id], &self.ledger().queues[&id]);
        let (vhost, name, owner) =
            (stored.vhost.clone(), stored.name.clone(), queue.settings.owner.clone());
        let redriving = stored.lanes.iter().map(|lane| lane.redriving.len()).sum();
        let mut found = DeadLetters {
            vhost,
            queue: name,
            owner,
            count,
            redriving,
            redrive_size: queue.redrive_size,
            unsorted: 0,
            search: String::new(),
            groups: None,
        };
        // An error may quote the message.
        if !self.rights(actor, &found.vhost).allows(Access::Read, &found.queue) {
            return found;
        }
        let names = [Some(&found.queue), found.owner.as_ref()];
        if !names.into_iter().flatten().any(|it| it.to_lowercase().contains(&search.to_lowercase()))
        {
            found.search = search.into();
        }
        self.open_inquest(id, &found.search);
        while self.effort < EFFORT_FOR_AN_ANSWER && self.sort_dead_letters(id) {}
        self.wake(id);

        let inquest = self.queues[&id].inquests.last().expect("it was just opened");
        let unsorted = |(rank, live): (Rank, &SeqSet)| {
            live.count_within(inquest.sorted_below.get(&rank).copied().unwrap_or(0)..Seq::MAX)
        };
        found.unsorted = self.graves(id).map(unsorted).sum();
        let groups = inquest.groups.iter().filter_map(|(&key, Group { epitaph, seqs })| {
            let members = self.among(id, epitaph.state, seqs);
            let times = members.iter().filter_map(|(rank, seqs)| {
                self.time_of(LaneId { queue: id, rank: *rank }, seqs.first()?)
            });
            let source = epitaph
                .source
                .as_ref()
                .and_then(|source| self.routers[&found.vhost].queues.get(source));
            Some(DeathGroup {
                key,
                count: Some(members.iter().map(|(_, seqs)| seqs.len()).sum())
                    .filter(|count| *count > 0)?,
                oldest_age: times.min().map(|time| self.now.saturating_sub(time)),
                owner: source
                    .and_then(|source| self.queues[source].settings.owner.clone())
                    .or(found.owner.clone()),
                epitaph: epitaph.clone(),
            })
        });
        DeadLetters { groups: Some(groups.collect()), ..found }
    }

    /// Makes it the last of the queue's.
    fn open_inquest(&mut self, id: QueueId, search: &str) {
        let (asked_at, inquests) =
            (self.now, &mut self.queues.get_mut(&id).expect("the queue exists").inquests);
        let earlier = inquests.extract_if(.., |it| it.search == search).next();
        let mut inquest = earlier.unwrap_or(Inquest {
            search: search.into(),
            asked_at,
            sorted_below: BTreeMap::new(),
            groups: BTreeMap::new(),
        });
        // Groups that have been dealt with make room for new ones.
        let stored = &self.journal.ledger.queues[&id];
        inquest.groups.retain(|_, group| {
            group.seqs.iter().any(|(rank, seqs)| {
                stored.lane(*rank).is_some_and(|it| !it.live.intersection(seqs).is_empty())
            })
        });
        let searches = || inquests.iter().enumerate().filter(|(_, it)| !it.search.is_empty());
        if let Some((oldest, _)) =
            searches().next().filter(|_| searches().count() >= SEARCHES_IN_A_QUEUE)
        {
            inquests.remove(oldest);
        }
        inquests.push(Inquest { asked_at, ..inquest });
    }
}
