//! What the broker tells its operators: alerts, which need somebody now, and advice.

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    NodeDown,
    Disk,
    Memory,
    DeadLetters,
    Failing,
    MaxWait,
}

/// It lasts as long as its cause.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    pub vhost: Option<Name>,
    pub queue: Option<Name>,
    pub node: Option<Name>,
    pub owner: Option<Name>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdviceKind {
    Unroutable,
    NoConfirms,
    AutoAck,
    UnknownArgument,
    BacklogGrowing,
    LongHeld,
    UnlimitedPrefetch,
    ConnectionChurn,
    ChannelChurn,
}

impl AdviceKind {
    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::Unroutable => {
                "Bind a queue for that key, give the exchange an alternate-exchange, or publish with mandatory set and handle the returns."
            }
            Self::NoConfirms => {
                "Turn on publisher confirms (confirm.select), and count a job as sent only once it is confirmed."
            }
            Self::AutoAck => "Consume with manual acks, and ack each job once it is done.",
            Self::UnknownArgument => {
                "Correct or remove the argument. An existing queue has to be deleted for that, or can be given the setting by a policy."
            }
            Self::BacklogGrowing => {
                "Add workers or speed them up, or bound the queue with x-max-length and x-overflow."
            }
            Self::LongHeld => {
                "Look for a stuck worker or a missing ack. x-visibility-timeout takes such jobs back, and x-opt-delivery-delay schedules one with no worker holding it."
            }
            Self::UnlimitedPrefetch => {
                "Set a prefetch (basic.qos) before consuming: 1 for slow jobs, up to a few hundred for quick ones."
            }
            Self::ConnectionChurn => "Open one connection for each process, and keep it.",
            Self::ChannelChurn => "Open one channel for each thread, and keep it.",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    pub kind: AdviceKind,
    pub vhost: Name,
    pub queue: Option<Name>,
    /// The client that it is for: in words, by its user, and by the name of its latest connection.
    pub client: Option<String>,
    pub user: Option<Name>,
    pub connection: Option<String>,
    pub message: String,
    pub fix: String,
}
