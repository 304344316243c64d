//! How a node is doing, and the alerts that follow from that.

use std::net::SocketAddr;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use warren_core::{Alert, AlertKind, Millis};

use crate::{MemberStatus, Status};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub started_at: Millis,
    pub pid: u32,
    pub processors: u32,
    pub most_files: u64,
    pub listeners: Vec<Listening>,
    pub memory: Gauge,
    /// Its level is what is free.
    pub disk: Gauge,
}

/// In bytes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Gauge {
    pub level: u64,
    pub watermark: u64,
    pub has_alarm: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listening {
    /// As RabbitMQ names it.
    pub protocol: String,
    pub address: SocketAddr,
}

impl MemberStatus {
    fn alerts(&self) -> impl Iterator<Item = Alert> {
        let Vitals { memory, disk, .. } = self.vitals.clone().unwrap_or_default();
        let past = |gauge: Gauge, what: &str| {
            let (level, watermark) = (ByteSize(gauge.level), ByteSize(gauge.watermark));
            gauge.has_alarm.then(|| {
                format!("has {level} of {what}, and its watermark is {watermark}. Publishers wait")
            })
        };
        let troubles = [
            (
                AlertKind::NodeDown,
                self.trouble.as_ref().map(|trouble| format!("is down: {trouble}")),
            ),
            (AlertKind::Disk, past(disk, "disk free")),
            (AlertKind::Memory, past(memory, "memory in use")),
        ];
        troubles.into_iter().filter_map(|(kind, what)| {
            let message = format!("Node '{}' {}.", self.name, what?);
            Some(Alert {
                kind,
                vhost: None,
                queue: None,
                node: Some(self.name.as_str().into()),
                owner: None,
                message,
            })
        })
    }
}

impl Status {
    pub fn alerts(&self) -> Vec<Alert> {
        self.members.iter().flat_map(MemberStatus::alerts).collect()
    }
}
