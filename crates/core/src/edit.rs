//! An operator's changes to a broker's definitions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    AccessKey, Binding, ExchangeSpec, Limit, Name, PasswordHash, Permissions, Policy, QueueSpec,
    Tier, TopicPermissions,
};

/// Where the last field is an option, `None` deletes. Variants are stored by position.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Edit {
    User {
        name: Name,
        to: Option<UserEdit>,
    },
    UserLimit {
        user: Name,
        limit: Limit,
        to: Option<u32>,
    },
    Vhost {
        name: Name,
        to: Option<VhostEdit>,
    },
    VhostLimit {
        vhost: Name,
        limit: Limit,
        to: Option<u32>,
    },
    Permissions {
        vhost: Name,
        user: Name,
        to: Option<Permissions>,
    },
    /// With no exchange it is about all of the user's, and can only delete.
    TopicPermissions {
        vhost: Name,
        user: Name,
        exchange: Option<Name>,
        to: Option<TopicPermissions>,
    },
    Policy {
        vhost: Name,
        tier: Tier,
        name: Name,
        to: Option<Arc<Policy>>,
    },
    /// Its value is JSON, which the broker only keeps.
    GlobalParameter {
        name: Name,
        to: Option<String>,
    },

    /// These three are for imports, and leave what exists as it is. `is_typed` says that a queue
    /// with no `x-queue-type` is classic, whatever its vhost's default.
    Queue {
        vhost: Name,
        name: Name,
        spec: QueueSpec,
        is_typed: bool,
    },
    Exchange {
        vhost: Name,
        name: Name,
        spec: ExchangeSpec,
    },
    Binding {
        vhost: Name,
        binding: Binding,
    },

    Disconnect {
        whom: Connections,
        reason: String,
    },
    AccessKey {
        id: Name,
        to: Option<AccessKey>,
    },
}

/// What is `None` stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UserEdit {
    pub password: Option<Option<PasswordHash>>,
    pub tags: Option<Vec<Name>>,
}

/// What is `None` stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct VhostEdit {
    pub description: Option<String>,
    pub tags: Option<Vec<Name>>,
    pub defaults_to_quorum: Option<bool>,
    pub is_protected: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Connections {
    Named(String),
    OfUser(Name),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edited {
    /// Whether what the first edit is about was there before it.
    pub existed: bool,
    /// A sentence for each queue or exchange that exists with other settings, and has kept them.
    pub unchanged: Vec<String>,
}
