//! Publishing that learns what became of every message.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use warren_wire::{Method, Properties};

use crate::{ConfirmWindow, Connection, Error, Event, Message, Outcome};

/// Publishes mandatory messages with confirms, many at a time.
///
/// Each message comes with a token, such as a line number or a row's id, which
/// [`Self::next_outcome`] gives back in the order of publishing. After an error, the messages
/// whose tokens have not come back may or may not be stored.
pub struct Publisher<T> {
    connection: Connection,
    window: ConfirmWindow<InFlight<T>>,
}

struct InFlight<T> {
    token: T,
    fingerprint: u64,
    /// A returned message is acked as well, afterwards.
    returned: bool,
}

impl<T> Publisher<T> {
    /// Takes a connection on which nothing has been published with confirms.
    pub async fn start(mut connection: Connection, window: usize) -> Result<Self, Error> {
        connection.call(&Method::ConfirmSelect { no_wait: false }).await?;
        Ok(Self { connection, window: ConfirmWindow::new(window) })
    }

    /// Whether to publish more now, rather than await [`Self::progress`] and take outcomes.
    pub fn has_room(&self) -> bool {
        self.window.has_room() && self.connection.has_room()
    }

    /// Whether the outcome of every message has been taken.
    pub fn is_idle(&self) -> bool {
        self.window.is_empty()
    }

    /// See [`Connection::blocked`].
    pub fn blocked(&self) -> Option<&str> {
        self.connection.blocked()
    }

    /// Queues a message for the next [`Self::progress`].
    ///
    /// A return names no delivery tag, so it is recognised by exchange, routing key, message id
    /// and body. Give distinct ids to messages that only their headers route differently.
    pub fn publish(&mut self, message: &Message, token: T) {
        self.connection.publish(message, true);
        self.window.push(InFlight { token, fingerprint: fingerprint(message), returned: false });
    }

    /// Writes, reads and keeps the heartbeat, so await it when idle too. It is cancel safe.
    pub async fn progress(&mut self) -> Result<(), Error> {
        self.connection.transfer().await?;
        while let Some(event) = self.connection.next_event()? {
            match event {
                Event::Method(method) => self.window.observe(&method)?,
                Event::Returned(message) => {
                    let returned = fingerprint(&message);
                    self.window
                        .unanswered()
                        .find(|sent| sent.fingerprint == returned && !sent.returned)
                        .ok_or(Error::Protocol("it returned a message that is not in flight"))?
                        .returned = true;
                }
                Event::Delivery { .. } => {
                    return Err(Error::Protocol("it delivered a message to a publisher"));
                }
            }
        }
        Ok(())
    }

    pub fn next_outcome(&mut self) -> Option<(T, Outcome)> {
        let (sent, outcome) = self.window.pop()?;
        Some((sent.token, if sent.returned { Outcome::Returned } else { outcome }))
    }

    pub async fn close(self) -> Result<(), Error> {
        self.connection.close().await
    }
}

/// Leaves out the other properties, which a broker may rewrite.
fn fingerprint(message: &Message) -> u64 {
    let id = Properties::decode(message.properties).ok().and_then(|decoded| decoded.message_id);
    FixedState::default().hash_one((message.exchange, message.routing_key, id, message.body))
}
