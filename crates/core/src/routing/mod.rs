//! Which queues a message goes to. All of it is derived from the ledger.

mod hash;
mod headers;
mod topic;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;
use warren_wire::Refusal;

use self::hash::HashRing;
use self::headers::HeaderIndex;
use self::topic::TopicTrie;
use crate::arguments::{Arguments, Resource};
use crate::ids::NameMap;
use crate::{Binding, Destination, ExchangeKind, ExchangeSpec, Message, Name, QueueId};

/// Where a binding leads.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Queue(QueueId),
    Exchange(Name),
}

/// Each target, and how many bindings lead to it.
#[derive(Default)]
struct Targets(BTreeMap<Target, u32>);

impl Targets {
    fn insert(&mut self, target: Target) {
        *self.0.entry(target).or_default() += 1;
    }

    fn remove(&mut self, target: &Target) {
        match self.0.get_mut(target) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.0.remove(target)),
        }
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = &Target> {
        self.0.keys()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Route {
    /// Each queue once.
    pub queues: SmallVec<[QueueId; 8]>,
    /// Whether the message's properties had a say, so that its neighbours may go elsewhere.
    pub by_properties: bool,
}

/// The names and bindings of one vhost.
#[derive(Default)]
pub(crate) struct Router {
    pub queues: NameMap<Name, QueueId>,
    pub exchanges: NameMap<Name, Exchange>,
}

pub(crate) struct Exchange {
    pub internal: bool,
    pub bindings: BTreeSet<Binding>,
    alternate: Option<Name>,
    matcher: Matcher,
}

enum Matcher {
    Direct(NameMap<Box<[u8]>, Targets>),
    Fanout(Targets),
    Topic(TopicTrie),
    Headers(HeaderIndex),
    Hash(HashRing),
}

impl Exchange {
    pub fn new(spec: &ExchangeSpec, exchange: Resource) -> Result<Self, Refusal> {
        let arguments = Arguments { table: spec.arguments.as_table(), of: exchange };
        let matcher = match spec.kind {
            ExchangeKind::Direct => Matcher::Direct(NameMap::default()),
            ExchangeKind::Fanout => Matcher::Fanout(Targets::default()),
            ExchangeKind::Topic => Matcher::Topic(TopicTrie::default()),
            ExchangeKind::Headers => Matcher::Headers(HeaderIndex::default()),
            ExchangeKind::ConsistentHash => Matcher::Hash(HashRing::new(&arguments)?),
        };
        // As in RabbitMQ, the default exchange routes nothing as an alternate.
        let alternate = arguments.name("alternate-exchange")?.filter(|name| !name.is_empty());
        Ok(Self { internal: spec.internal, bindings: BTreeSet::new(), alternate, matcher })
    }

    /// Whether this kind of exchange can make sense of the binding's key and arguments.
    pub fn check(&self, binding: &Binding) -> Result<(), Refusal> {
        match self.matcher {
            Matcher::Headers(_) => headers::check(binding.arguments.as_table()),
            Matcher::Hash(_) => hash::weight(&binding.key).map(drop),
            _ => Ok(()),
        }
    }
}

impl Router {
    /// Both ends exist, the binding is new, and it has passed [`Exchange::check`].
    pub fn bind(&mut self, binding: &Binding) {
        let (exchange, target) = self.ends(binding);
        exchange.bindings.insert(binding.clone());
        let key = binding.key.as_bytes();
        match &mut exchange.matcher {
            Matcher::Direct(keys) => keys.entry(key.into()).or_default().insert(target),
            Matcher::Fanout(targets) => targets.insert(target),
            Matcher::Topic(trie) => trie.insert(key, target),
            Matcher::Headers(index) => index.insert(binding.arguments.as_table(), target),
            Matcher::Hash(ring) => ring.insert(binding, target),
        }
    }

    /// The binding exists.
    pub fn unbind(&mut self, binding: &Binding) {
        let (exchange, target) = self.ends(binding);
        exchange.bindings.remove(binding);
        let key = binding.key.as_bytes();
        match &mut exchange.matcher {
            Matcher::Direct(keys) => {
                let targets = keys.get_mut(key).expect("a bound key has targets");
                targets.remove(&target);
                if targets.is_empty() {
                    keys.remove(key);
                }
            }
            Matcher::Fanout(targets) => targets.remove(&target),
            Matcher::Topic(trie) => trie.remove(key, &target),
            Matcher::Headers(index) => index.remove(binding.arguments.as_table(), target),
            Matcher::Hash(ring) => ring.remove(binding, target),
        }
    }

    fn ends(&mut self, binding: &Binding) -> (&mut Exchange, Target) {
        let target = match &binding.destination {
            Destination::Queue(name) => Target::Queue(self.queues[name]),
            Destination::Exchange(name) => Target::Exchange(name.clone()),
        };
        (self.exchanges.get_mut(&binding.source).expect("a binding's source exists"), target)
    }

    /// `None` if the message's exchange does not exist.
    pub fn route(&self, message: &Message) -> Option<Route> {
        let notes = message.decode_notes();
        let keys =
            || [&message.routing_key].into_iter().chain(&notes.cc).chain(&notes.bcc).copied();
        let mut route = Route::default();
        let first = str::from_utf8(message.exchange).ok()?;
        if !first.is_empty() && !self.exchanges.contains_key(first) {
            return None;
        }

        let mut pending = SmallVec::<[&str; 4]>::from_slice(&[first]);
        // Holds only the exchanges that were reached from others, so usually it allocates nothing.
        let mut reached = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if name.is_empty() {
                route.queues.extend(
                    keys().filter_map(|key| self.queues.get(str::from_utf8(key).ok()?).copied()),
                );
            }
            let Some(exchange) = self.exchanges.get(name) else { continue };
            let mut matched = SmallVec::<[&Target; 8]>::new();
            let mut found = |target| matched.push(target);
            match &exchange.matcher {
                Matcher::Direct(bound) => {
                    keys().filter_map(|key| bound.get(key)).flat_map(Targets::iter).for_each(found)
                }
                Matcher::Fanout(targets) => targets.iter().for_each(found),
                Matcher::Topic(trie) => keys().for_each(|key| trie.find(key, &mut found)),
                Matcher::Headers(index) => {
                    route.by_properties = true;
                    index.find(message.decode_properties().headers.unwrap_or_default(), found);
                }
                Matcher::Hash(ring) => {
                    route.by_properties |= ring.reads_properties();
                    ring.find(message).into_iter().for_each(found);
                }
            }
            let alternate = exchange.alternate.as_ref().filter(|_| matched.is_empty());
            let onward = matched.into_iter().filter_map(|target| match target {
                Target::Queue(queue) => {
                    route.queues.push(*queue);
                    None
                }
                Target::Exchange(name) => Some(name),
            });
            let onward = onward.chain(alternate).map(|name| &**name);
            pending.extend(onward.filter(|name| *name != first && reached.insert(*name)));
        }
        if route.queues.len() > 1 {
            route.queues.sort_unstable();
            route.queues.dedup();
        }
        Some(route)
    }
}
