//! The consistent-hash exchange, by rendezvous hashing: each binding draws a lot for the message
//! and the best wins. The winner depends on names alone, not on the order of binding, and a
//! binding that comes or goes moves only the keys that it wins.

use warren_wire::{Refusal, ReplyCode, TableBuf};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Target;
use crate::arguments::Arguments;
use crate::{Binding, Message, Name};

pub(super) struct HashRing {
    on: HashOn,
    members: Vec<Member>,
}

enum HashOn {
    RoutingKey,
    Header(Name),
    Property(&'static str),
}

#[derive(PartialEq)]
struct Member {
    seed: u64,
    weight: u32,
    target: Target,
}

pub(super) fn weight(key: &str) -> Result<u32, Refusal> {
    let problem = match key.parse::<i64>() {
        Ok(weight @ 1..) => return Ok(weight.try_into().unwrap_or(u32::MAX)),
        Ok(_) => "The binding key must be greater than 0".to_owned(),
        Err(_) => format!("The binding key must be an integer: <<\"{key}\">>"),
    };
    Err(ReplyCode::PreconditionFailed.because(problem))
}

impl Member {
    fn new(binding: &Binding, target: Target) -> Self {
        let weight = weight(&binding.key).expect("the binding was checked");
        Self { seed: xxh3_64(binding.destination.name().as_bytes()), weight, target }
    }

    /// The highest of these falls to each member in proportion to its weight.
    fn lot(&self, hash: u64) -> f64 {
        let uniform =
            (xxh3_64_with_seed(&hash.to_le_bytes(), self.seed) >> 11) as f64 / (1u64 << 53) as f64;
        uniform.ln() / f64::from(self.weight)
    }
}

impl HashRing {
    pub fn new(arguments: &Arguments) -> Result<Self, Refusal> {
        let property =
            arguments.one_of("hash-property", &["correlation_id", "message_id", "timestamp"])?;
        let on = match (arguments.name("hash-header")?, property) {
            (None, None) => HashOn::RoutingKey,
            (Some(header), None) => HashOn::Header(header),
            (None, Some(property)) => HashOn::Property(property),
            (Some(_), Some(_)) => {
                return Err(ReplyCode::PreconditionFailed
                    .because("hash-header and hash-property are mutually exclusive"));
            }
        };
        Ok(Self { on, members: Vec::new() })
    }

    pub fn insert(&mut self, binding: &Binding, target: Target) {
        self.members.push(Member::new(binding, target));
    }

    pub fn remove(&mut self, binding: &Binding, target: Target) {
        let member = Member::new(binding, target);
        if let Some(at) = self.members.iter().position(|other| *other == member) {
            self.members.swap_remove(at);
        }
    }

    pub fn reads_properties(&self) -> bool {
        !matches!(self.on, HashOn::RoutingKey)
    }

    pub fn find(&self, message: &Message) -> Option<&Target> {
        let hash = self.hash(message);
        let lots = self.members.iter().map(|member| (member.lot(hash), &member.target));
        lots.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, target)| target)
    }

    /// Messages that lack the header or property all hash alike.
    fn hash(&self, message: &Message) -> u64 {
        let properties = || message.decode_properties();
        match &self.on {
            HashOn::RoutingKey => xxh3_64(message.routing_key),
            HashOn::Header(name) => {
                let value = properties().headers.and_then(|headers| headers.get(&**name));
                let encoded: TableBuf =
                    value.map(|value| ("", value.widened())).into_iter().collect();
                xxh3_64(encoded.as_table().as_bytes())
            }
            HashOn::Property("correlation_id") => {
                xxh3_64(properties().correlation_id.unwrap_or_default())
            }
            HashOn::Property("message_id") => xxh3_64(properties().message_id.unwrap_or_default()),
            HashOn::Property(_) => properties().timestamp.unwrap_or_default(),
        }
    }
}
