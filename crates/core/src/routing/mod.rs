//! Which queues a message goes to. All of it is derived from the ledger.

mod hash;
mod headers;
mod topic;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;
use warren_wire::{Refusal, Value};

use self::hash::HashRing;
use self::headers::HeaderIndex;
use self::topic::TopicTrie;
use crate::arguments::{Arguments, DELAY_QUEUE, Deduplication, KEY_QUEUE, Resource};
use crate::ids::NameMap;
use crate::message::number_in;
use crate::policy::Policies;
use crate::{
    Applied, Binding, Destination, ExchangeKind, ExchangeSpec, Message, Millis, Name, QueueId,
    parse_delay,
};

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

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Route {
    /// Each queue once.
    pub queues: SmallVec<[QueueId; 8]>,
    /// Whether the message's properties had a say, so that its neighbours may go elsewhere.
    pub by_properties: bool,
    /// Where the deduplicating exchanges on its way keep their keys.
    pub key_queues: Vec<QueueId>,
    /// Its `x-delay`, if that has sent it to the queue of a delayed exchange, or is bad.
    pub delay: Option<Result<Millis, Box<Refusal>>>,
}

impl Route {
    pub fn to(queue: QueueId) -> Self {
        Self { queues: [queue].into_iter().collect(), ..Self::default() }
    }
}

/// What changes a message's way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Detour<'a> {
    /// The delayed exchange in which it has waited, and from which it goes on.
    pub from: Option<&'a str>,
    /// The key queues that know it for a duplicate. Their exchanges route it nowhere.
    pub known_to: &'a [QueueId],
}

/// The names and bindings of one vhost.
#[derive(Default)]
pub(crate) struct Router {
    pub queues: NameMap<Name, QueueId>,
    /// How many of those are not shown to operators.
    pub hidden_queues: usize,
    pub exchanges: NameMap<Name, Exchange>,
    pub policies: Policies,
}

pub(crate) struct Exchange {
    pub internal: bool,
    pub policy: Applied,
    pub bindings: BTreeSet<Binding>,
    /// The names of its own queues, for delayed messages and for keys.
    pub delay_queue: Option<Name>,
    pub key_queue: Option<Name>,
    pub alternate: Option<Name>,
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
    pub fn new(spec: &ExchangeSpec, policy: Applied, exchange: Resource) -> Result<Self, Refusal> {
        let merged = policy.exchange_arguments(spec.arguments.as_table());
        let arguments = Arguments { table: merged.as_table(), of: exchange };
        let is_delayed = spec.kind == ExchangeKind::Delayed;
        let kind = if is_delayed { delayed_type(&arguments)? } else { spec.kind };
        let deduplicates =
            kind == ExchangeKind::Deduplicating || arguments.flag("x-message-deduplication")?;
        if deduplicates {
            Deduplication::parse(&arguments, true)?;
        }
        let own_queue = |prefix| Name::from(format!("{prefix}{}", exchange.name()));
        let delay_queue = is_delayed.then(|| own_queue(DELAY_QUEUE));
        let key_queue = deduplicates.then(|| own_queue(KEY_QUEUE));
        let matcher = match kind {
            ExchangeKind::Direct => Matcher::Direct(NameMap::default()),
            ExchangeKind::Fanout | ExchangeKind::Deduplicating | ExchangeKind::Delayed => {
                Matcher::Fanout(Targets::default())
            }
            ExchangeKind::Topic => Matcher::Topic(TopicTrie::default()),
            ExchangeKind::Headers => Matcher::Headers(HeaderIndex::default()),
            ExchangeKind::ConsistentHash => Matcher::Hash(HashRing::new(&arguments)?),
        };
        // As in RabbitMQ, the default exchange routes nothing as an alternate.
        let alternate = arguments.name("alternate-exchange")?.filter(|name| !name.is_empty());
        Ok(Self {
            internal: spec.internal,
            policy,
            bindings: BTreeSet::new(),
            delay_queue,
            key_queue,
            alternate,
            matcher,
        })
    }

    pub fn is_topic(&self) -> bool {
        matches!(self.matcher, Matcher::Topic(_))
    }

    /// Takes over what a policy can change, and keeps its bindings.
    pub fn reconfigure(&mut self, new: Self) {
        (self.policy, self.alternate, self.key_queue) = (new.policy, new.alternate, new.key_queue);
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

fn delayed_type(arguments: &Arguments) -> Result<ExchangeKind, Refusal> {
    const KEY: &str = "x-delayed-type";
    let kind = arguments.name(KEY)?.and_then(|name| ExchangeKind::from_name(&name));
    kind.filter(|kind| *kind != ExchangeKind::Delayed).ok_or_else(|| {
        arguments.invalid(KEY, "expected the type of exchange to route as, such as 'direct'")
    })
}

/// `None` if the message is not to wait. One that has waited has a negative delay.
fn delay_of(message: &Message) -> Option<Result<Millis, Box<Refusal>>> {
    let value = message.headers().get("x-delay").filter(|value| *value != Value::Void)?;
    let waits = number_in(value).is_none_or(|delay| delay > 0.0 || delay.is_nan());
    waits.then(|| parse_delay(b"x-delay", value).map_err(Box::new))
}

/// Whether the queue is an exchange's or a stream's own, which clients can only look at.
pub(crate) fn is_owned(queue: &str) -> bool {
    queue.starts_with("amq.")
        && [DELAY_QUEUE, KEY_QUEUE, crate::stream::GROUP_QUEUE]
            .iter()
            .any(|start| queue.starts_with(start))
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
    pub fn route(&self, message: &Message, detour: Detour) -> Option<Route> {
        let notes = message.decode_notes();
        let keys =
            || [&message.routing_key].into_iter().chain(&notes.cc).chain(&notes.bcc).copied();
        let mut route = Route::default();
        let first = detour.from.or_else(|| str::from_utf8(message.exchange).ok())?;
        if !first.is_empty() && !self.exchanges.contains_key(first) {
            return None;
        }

        let mut pending = SmallVec::<[&str; 4]>::from_slice(&[first]);
        // Holds only the exchanges that were reached from others, so usually it allocates nothing.
        let mut reached = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if name.is_empty() {
                let names = keys()
                    .filter_map(|key| str::from_utf8(key).ok().filter(|name| !is_owned(name)));
                route.queues.extend(names.filter_map(|name| self.queues.get(name)).copied());
            }
            let Some(exchange) = self.exchanges.get(name) else { continue };
            if detour.from != Some(name) && self.keeps_back(exchange, message, detour, &mut route) {
                continue;
            }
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
                    index.find(message.headers(), found);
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

    /// Whether the exchange takes the message for a duplicate, or has it wait.
    fn keeps_back(
        &self,
        exchange: &Exchange,
        message: &Message,
        detour: Detour,
        route: &mut Route,
    ) -> bool {
        let own = |name: &Option<Name>| self.queues.get(name.as_ref()?).copied();
        if let Some(keys) = own(&exchange.key_queue) {
            if detour.known_to.contains(&keys) {
                return true;
            }
            route.key_queues.push(keys);
        }
        let Some(queue) = own(&exchange.delay_queue) else { return false };
        (route.by_properties, route.delay) = (true, delay_of(message));
        route.queues.extend(route.delay.as_ref().map(|_| queue));
        route.delay.is_some()
    }
}
