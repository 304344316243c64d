//! Whose a session is.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_wire::TableBuf;

use crate::{Actor, Millis, Name};

/// The front door has made sure that the actor is who it says.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Login {
    pub actor: Actor,
    /// Empty for a session that only edits.
    pub vhost: Name,
    /// `None` for the session of one request, which is not counted as a connection.
    pub client: Option<Arc<Client>>,
}

impl Default for Login {
    /// Nobody's.
    fn default() -> Self {
        Self { actor: Actor::User(Name::default()), vhost: Name::default(), client: None }
    }
}

/// What an operator is told of a connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Client {
    pub name: String,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub node: Name,
    pub connected_at: Millis,
    pub properties: TableBuf,
    pub mechanism: Name,
    pub is_encrypted: bool,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: u16,
}

impl Client {
    /// The name that its program gave it, or else that of its library.
    pub fn program(&self) -> &str {
        let text = |key| self.properties.as_table().get(key)?.as_str();
        text("connection_name").or_else(|| text("product")).unwrap_or_default()
    }
}
