//! Sets of sequence numbers.

use std::iter;
use std::ops::Range;

use rangemap::RangeMap;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::Seq;

/// A set that costs nothing while it is used first in, first out, and about a bit for each member
/// when it is not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SeqSet {
    /// Always below `tail.start`.
    scattered: RoaringTreemap,
    tail: Range<Seq>,
}

impl SeqSet {
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.scattered.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.scattered.len() + (self.tail.end - self.tail.start)
    }

    pub fn first(&self) -> Option<Seq> {
        self.scattered.min().or_else(|| self.tail.clone().next())
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.tail.contains(&seq) || (seq < self.tail.start && self.scattered.contains(seq))
    }

    pub fn subtract(&mut self, other: &Self) {
        self.scattered -= &other.scattered;
        let in_tail = other.runs_within(self.tail.clone());
        in_tail.chain([other.tail.clone()]).for_each(|run| _ = self.remove(run));
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut scattered = &self.scattered & &other.scattered;
        for (one, tail) in [(self, &other.tail), (other, &self.tail)] {
            let mut within = one.scattered.clone();
            within.remove_range(..tail.start);
            within.remove_range(tail.end..);
            scattered |= within;
        }
        let Range { start, end } = self.tail_within(&other.tail);
        Self { scattered, tail: start..end.max(start) }
    }

    pub fn keep_first(&mut self, count: u64) {
        let in_tail = count.saturating_sub(self.scattered.len());
        let first_cut =
            self.scattered.select(count).unwrap_or(self.tail.start.saturating_add(in_tail));
        self.remove(first_cut..Seq::MAX);
    }

    pub fn insert(&mut self, seqs: Range<Seq>) {
        if seqs.start > self.tail.end {
            self.scattered.insert_range(std::mem::replace(&mut self.tail, seqs));
        } else if seqs.end == seqs.start + 1 && seqs.end < self.tail.start {
            self.scattered.insert(seqs.start);
        } else if seqs.end < self.tail.start {
            self.scattered.insert_range(seqs);
        } else {
            self.remove_scattered(&seqs);
            self.tail = seqs.start.min(self.tail.start)..seqs.end.max(self.tail.end);
        }
    }

    /// Returns how many of `seqs` were members.
    pub fn remove(&mut self, seqs: Range<Seq>) -> u64 {
        if seqs.is_empty() {
            return 0;
        }
        let removed = self.remove_scattered(&seqs);
        let cut = self.tail_within(&seqs);
        if cut.is_empty() {
            return removed;
        }
        if cut.start > self.tail.start {
            self.scattered.insert_range(self.tail.start..cut.start);
        }
        self.tail.start = cut.end;
        removed + (cut.end - cut.start)
    }

    pub fn count_within(&self, seqs: Range<Seq>) -> u64 {
        self.tail_within(&seqs).count() as u64 + self.scattered.range_cardinality(seqs)
    }

    /// The members within `seqs`, as ascending runs of consecutive numbers.
    pub fn runs_within(&self, seqs: Range<Seq>) -> impl Iterator<Item = Range<Seq>> + '_ {
        let tail = Some(self.tail_within(&seqs)).filter(|tail| !tail.is_empty());
        let mut members = self.scattered.iter();
        members.advance_to(seqs.start);
        let mut members = members.take_while(move |&seq| seq < seqs.end).peekable();
        let scattered = iter::from_fn(move || {
            let start = members.next()?;
            let mut end = start + 1;
            while members.next_if_eq(&end).is_some() {
                end += 1;
            }
            Some(start..end)
        });
        scattered.chain(tail)
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<Seq>> + '_ {
        self.runs_within(0..Seq::MAX)
    }

    pub fn first_run_within(&self, seqs: Range<Seq>) -> Option<Range<Seq>> {
        if seqs.start >= self.tail.start || self.scattered.is_empty() {
            return Some(self.tail_within(&seqs)).filter(|tail| !tail.is_empty());
        }
        if seqs.end == seqs.start + 1 {
            return self.scattered.contains(seqs.start).then_some(seqs);
        }
        self.runs_within(seqs).next()
    }

    /// The first member that is `seq` or greater.
    pub fn first_from(&self, seq: Seq) -> Option<Seq> {
        if self.contains(seq) {
            return Some(seq);
        }
        let mut members = self.scattered.iter();
        members.advance_to(seq);
        members.next().or_else(|| self.tail_within(&(seq..Seq::MAX)).next())
    }

    fn tail_within(&self, seqs: &Range<Seq>) -> Range<Seq> {
        seqs.start.max(self.tail.start)..seqs.end.min(self.tail.end)
    }

    fn remove_scattered(&mut self, seqs: &Range<Seq>) -> u64 {
        match seqs.end - seqs.start {
            _ if seqs.start >= self.tail.start => 0,
            // Far cheaper than a range of one.
            1 => self.scattered.remove(seqs.start).into(),
            _ => self.scattered.remove_range(seqs.clone()),
        }
    }
}

impl From<Range<Seq>> for SeqSet {
    fn from(tail: Range<Seq>) -> Self {
        Self { scattered: RoaringTreemap::new(), tail }
    }
}

/// What `count` of `seqs` would have of their `total`, if each had the same.
pub(crate) fn share_of(total: u64, count: u64, seqs: &Range<Seq>) -> u64 {
    match seqs.end - seqs.start {
        all if all == count => total,
        all => (u128::from(total) * u128::from(count) / u128::from(all)) as u64,
    }
}

/// The longest start of `seqs` that has one value in `map`, and that value. A gap has the default.
pub(crate) fn uniform_start<V>(map: &RangeMap<Seq, V>, seqs: Range<Seq>) -> (Range<Seq>, V)
where
    V: Copy + Default + Eq,
{
    if map.is_empty() {
        return (seqs, V::default());
    }
    match map.overlapping(&seqs).next() {
        None => (seqs, V::default()),
        Some((mapped, _)) if mapped.start > seqs.start => (seqs.start..mapped.start, V::default()),
        Some((mapped, &value)) => (seqs.start..mapped.end.min(seqs.end), value),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn range() -> impl Strategy<Value = Range<Seq>> {
        // Around a boundary between two of roaring's containers.
        (65_500u64..65_570, 1u64..12).prop_map(|(start, len)| start..start + len)
    }

    proptest! {
        #[test]
        fn behaves_as_a_plain_set(steps in prop::collection::vec((any::<bool>(), range(), range()), 0..40)) {
            let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
            for (insert, seqs, probe) in steps {
                if insert {
                    set.insert(seqs.clone());
                    model.extend(seqs);
                } else {
                    let members = seqs.clone().filter(|seq| model.remove(seq)).count();
                    prop_assert_eq!(set.remove(seqs), members as u64);
                }
                let within: Vec<_> = model.range(probe.clone()).copied().collect();
                prop_assert!(set.runs().flatten().eq(model.iter().copied()));
                prop_assert_eq!(set.runs_within(probe.clone()).flatten().collect::<Vec<_>>(), within.clone());
                prop_assert_eq!(set.count_within(probe.clone()), within.len() as u64);
                prop_assert_eq!(set.contains(probe.start), model.contains(&probe.start));
                let mut others = SeqSet::from(probe.clone());
                others.subtract(&set);
                prop_assert!(others.runs().flatten().eq(probe.clone().filter(|seq| !model.contains(seq))));
                let mut holed = SeqSet::from(probe.start - 9..probe.end);
                holed.remove(probe.start - 4..probe.start);
                prop_assert!(set.intersection(&holed).runs().flatten().eq(model.iter().copied().filter(|seq| holed.contains(*seq))));
                let (mut first, count) = (set.clone(), probe.start % 30);
                first.keep_first(count);
                prop_assert!(first.runs().flatten().eq(model.iter().copied().take(count as usize)));
                prop_assert_eq!(set.len(), model.len() as u64);
                prop_assert_eq!(set.is_empty(), model.is_empty());
                prop_assert_eq!(set.first(), model.first().copied());
                prop_assert_eq!(set.first_from(probe.start), model.range(probe.start..).next().copied());
                prop_assert_eq!(set.first_run_within(probe.clone()), set.runs_within(probe).next());
            }
        }
    }
}
