//! Users, and what their tags and permissions allow.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use warren_wire::{Refusal, ReplyCode};

use crate::arguments::Resource;
use crate::ids::NameMap;
use crate::stream::GROUP_QUEUE;
use crate::{Name, Pattern};

/// What permissions call the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Actor {
    /// The broker itself, which may do anything.
    Broker,
    User(Name),
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if let Self::User(name) = self { name } else { "the broker" })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Without one, only a certificate logs the user in.
    pub password: Option<PasswordHash>,
    /// Any words. Those that name a [`Tag`] have an effect.
    pub tags: Vec<Name>,
    pub limits: Limits,
}

/// The core only keeps it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub algorithm: HashAlgorithm,
    /// The salt, then the digest.
    pub bytes: Vec<u8>,
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("PasswordHash").field(&self.algorithm).finish_non_exhaustive()
    }
}

/// Logs its user in to one vhost, over SQS. A signature can be checked only with the secret itself.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessKey {
    pub user: Name,
    pub vhost: Name,
    pub secret: Name,
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("AccessKey").field(&self.user).field(&self.vhost).finish_non_exhaustive()
    }
}

/// As definitions files name them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[serde(rename = "warren_password_hashing_argon2id")]
    Argon2,
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    /// May use the HTTP API, in the vhosts where it has permissions.
    Management,
    Policymaker,
    /// Sees every vhost, connection and node.
    Monitoring,
    Administrator,
    /// May publish with another's `user_id`.
    Impersonator,
}

impl User {
    /// Whether it has the tag, or one that includes it.
    pub fn has(&self, tag: Tag) -> bool {
        self.tags.iter().any(|own| match &**own {
            "administrator" => tag != Tag::Impersonator,
            "monitoring" => matches!(tag, Tag::Monitoring | Tag::Management),
            "policymaker" => matches!(tag, Tag::Policymaker | Tag::Management),
            "management" => tag == Tag::Management,
            "impersonator" => tag == Tag::Impersonator,
            _ => false,
        })
    }

    pub fn check_has(&self, tag: Tag) -> Result<(), Refusal> {
        let refusal = || {
            ReplyCode::AccessRefused
                .because(format!("Not {} user", format!("{tag:?}").to_lowercase()))
        };
        self.has(tag).then_some(()).ok_or_else(refusal)
    }
}

/// A vhost can have the first and the last, and a user the first two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    MaxConnections,
    MaxChannels,
    MaxQueues,
}

pub type Limits = BTreeMap<Limit, u32>;

/// Patterns for the names of queues and exchanges. An empty one matches nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    pub configure: String,
    pub write: String,
    pub read: String,
}

impl Permissions {
    pub fn all() -> Self {
        Self { configure: ".*".into(), write: ".*".into(), read: ".*".into() }
    }
}

/// Patterns for the keys that may be published to a topic exchange, and bound to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub write: String,
    pub read: String,
}

impl TopicPermissions {
    fn compile(&self, vhost: &str, user: &str) -> Result<[Pattern; 2], Refusal> {
        // A user named `.*` gets no more than one with any other name.
        let [write, read] = [&self.write, &self.read].map(|pattern| {
            let parts = pattern
                .split("{username}")
                .map(|it| it.replace("{vhost}", &Pattern::escape(vhost)));
            Pattern::of_permission(&Vec::from_iter(parts).join(&Pattern::escape(user)))
        });
        Ok([write?, read?])
    }

    pub(crate) fn check(&self, vhost: &str, user: &str) -> Result<(), Refusal> {
        self.compile(vhost, user).map(drop)
    }
}

/// Who may do what in one vhost.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grants {
    pub permissions: BTreeMap<Name, Permissions>,
    /// By user, and then by exchange.
    pub topics: BTreeMap<Name, BTreeMap<Name, TopicPermissions>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Configure,
    Write,
    Read,
}

/// One user's permissions in one vhost, ready to be asked. The default allows nothing.
#[derive(Default)]
pub(crate) struct Rights {
    user: Name,
    by_access: [Pattern; 3],
    topics: NameMap<Name, [Pattern; 2]>,
}

impl Rights {
    pub fn all() -> Self {
        Self { by_access: [Pattern::ALL; 3], ..Self::default() }
    }

    /// Patterns are checked when they are set. One that no longer compiles allows nothing.
    pub fn of(user: &Name, vhost: &str, grants: &Grants) -> Self {
        let by_access = grants.permissions.get(user).map(|it| {
            [&it.configure, &it.write, &it.read]
                .map(|it| Pattern::of_permission(it).unwrap_or_default())
        });
        let topics = grants.topics.get(user).into_iter().flatten();
        let topics = topics
            .map(|(exchange, it)| (exchange.clone(), it.compile(vhost, user).unwrap_or_default()));
        Self {
            user: user.clone(),
            by_access: by_access.unwrap_or_default(),
            topics: topics.collect(),
        }
    }

    #[inline]
    pub fn may_publish_anything(&self) -> bool {
        self.by_access[Access::Write as usize].is_all() && self.topics.is_empty()
    }

    pub fn may_read_anything(&self) -> bool {
        self.by_access[Access::Read as usize].is_all()
    }

    pub fn allows(&self, access: Access, name: &str) -> bool {
        // A consumer group's queue holds copies of its stream's messages.
        let stream = name.strip_prefix(GROUP_QUEUE).and_then(|rest| rest.rsplit_once('/'));
        let name = stream.map_or(name, |(stream, _)| stream);
        self.by_access[access as usize].matches(if name.is_empty() {
            DEFAULT_EXCHANGE
        } else {
            name
        })
    }

    pub fn check(&self, access: Access, resource: Resource) -> Result<(), Refusal> {
        if self.allows(access, resource.name()) {
            return Ok(());
        }
        Err(self.refusal(access, resource.named_if_not(DEFAULT_EXCHANGE)))
    }

    /// `None` stands for any key at all.
    pub fn check_topic(
        &self,
        access: Access,
        exchange: Resource,
        key: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some([write, read]) = self.topics.get(exchange.name()) else { return Ok(()) };
        let pattern = if access == Access::Read { read } else { write };
        match key {
            Some(key) if pattern.matches(key) => Ok(()),
            None if pattern.is_all() => Ok(()),
            Some(key) => Err(self.refusal(access, format_args!("topic '{key}' in {exchange}"))),
            None => Err(self.refusal(access, format_args!("every topic in {exchange}"))),
        }
    }

    fn refusal(&self, access: Access, to: impl fmt::Display) -> Refusal {
        let access = format!("{access:?}").to_lowercase();
        ReplyCode::AccessRefused
            .because(format!("{access} access to {to} refused for user '{}'", self.user))
    }
}
