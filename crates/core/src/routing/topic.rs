//! Topic patterns: words between dots, where `*` is one word and `#` is any number.

use std::ptr;

use smallvec::SmallVec;

use super::{Target, Targets};
use crate::ids::NameMap;

#[derive(Default)]
pub(super) struct TopicTrie(Node);

#[derive(Default)]
struct Node {
    words: NameMap<Box<[u8]>, Box<Node>>,
    star: Option<Box<Node>>,
    hash: Option<Box<Node>>,
    /// Whether a `#` leads here, so that a match may stay here for further words.
    repeats: bool,
    targets: Targets,
}

type States<'a> = SmallVec<[&'a Node; 8]>;

/// The empty key has no words, rather than one empty word.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

impl TopicTrie {
    pub fn insert(&mut self, pattern: &[u8], target: Target) {
        let node = words(pattern).fold(&mut self.0, |node, word| {
            let child = match word {
                b"*" => node.star.get_or_insert_default(),
                b"#" => node.hash.get_or_insert_default(),
                word => node.words.entry(word.into()).or_default(),
            };
            child.repeats = word == b"#";
            child
        });
        node.targets.insert(target);
    }

    pub fn remove(&mut self, pattern: &[u8], target: &Target) {
        self.0.remove(&mut words(pattern), target);
    }

    /// Follows every pattern at once, a word at a time, so no pattern can make it backtrack.
    pub fn find<'a>(&'a self, key: &[u8], found: impl FnMut(&'a Target)) {
        let (mut states, mut next) = (States::new(), States::new());
        self.0.enter(&mut states);
        for word in words(key) {
            for node in states.drain(..) {
                let stay = node.repeats.then_some(node);
                for child in [node.words.get(word).map(Box::as_ref), node.star.as_deref(), stay]
                    .into_iter()
                    .flatten()
                {
                    child.enter(&mut next);
                }
            }
            if next.len() > 1 {
                next.sort_unstable_by_key(|node| ptr::from_ref(*node));
                next.dedup_by(|a, b| ptr::eq(*a, *b));
            }
            std::mem::swap(&mut states, &mut next);
        }
        states.iter().flat_map(|node| node.targets.iter()).for_each(found);
    }
}

impl Node {
    /// A `#` may match no word, so to be here is also to be past each `#` that follows.
    fn enter<'a>(&'a self, states: &mut States<'a>) {
        states.extend(std::iter::successors(Some(self), |node| node.hash.as_deref()));
    }

    /// Returns whether the node is left with no purpose.
    fn remove<'w>(&mut self, words: &mut impl Iterator<Item = &'w [u8]>, target: &Target) -> bool {
        match words.next() {
            None => self.targets.remove(target),
            Some(b"*") => drop(self.star.take_if(|child| child.remove(words, target))),
            Some(b"#") => drop(self.hash.take_if(|child| child.remove(words, target))),
            Some(word) => {
                if self.words.get_mut(word).is_some_and(|child| child.remove(words, target)) {
                    self.words.remove(word);
                }
            }
        }
        self.targets.is_empty()
            && self.words.is_empty()
            && self.star.is_none()
            && self.hash.is_none()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::QueueId;

    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern.split_first(), key.split_first()) {
            (None, key) => key.is_none(),
            (Some((&b"#", rest)), _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            (Some((word, rest)), Some((first, key))) => {
                (word == b"*" || word == first) && matches(rest, key)
            }
            (Some(_), None) => false,
        }
    }

    fn found(trie: &TopicTrie, key: &str) -> BTreeSet<usize> {
        let mut queues = BTreeSet::new();
        trie.find(key.as_bytes(), |target| {
            let Target::Queue(queue) = target else { unreachable!() };
            queues.insert(queue.0 as usize);
        });
        queues
    }

    const DOTTED: &str = r"[ab*#]?(\.[ab*#]?){0,4}";

    proptest! {
        #[test]
        fn agrees_with_the_definition(patterns in prop::collection::vec((DOTTED, any::<bool>()), 0..12), key in DOTTED) {
            let mut trie = TopicTrie::default();
            let target = |at: usize| Target::Queue(QueueId(at as u64));
            for (at, (pattern, _)) in patterns.iter().enumerate() {
                trie.insert(pattern.as_bytes(), target(at));
            }
            let mut expected = BTreeSet::new();
            for (at, (pattern, unbound)) in patterns.iter().enumerate() {
                let split = |text| words(str::as_bytes(text)).collect::<Vec<_>>();
                if *unbound {
                    trie.remove(pattern.as_bytes(), &target(at));
                } else if matches(&split(pattern), &split(&key)) {
                    expected.insert(at);
                }
            }
            prop_assert_eq!(found(&trie, &key), expected);
        }
    }

    #[test]
    fn a_pattern_full_of_hashes_does_not_backtrack() {
        let mut trie = TopicTrie::default();
        trie.insert(format!("{}b", "#.a.".repeat(60)).as_bytes(), Target::Queue(QueueId(0)));
        assert!(found(&trie, &"a.".repeat(127)).is_empty());
        assert_eq!(found(&trie, &format!("{}b", "a.".repeat(127))).len(), 1);
    }
}
