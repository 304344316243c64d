//! A session's end of its conversation with the dispatcher.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use warren_core::{Command, Event, Reply};

use crate::Broker;
use crate::driver::{FrontInput, Input};

/// How many bytes of publishes may be on their way to the log from one session, and from all.
const SESSION_CREDIT: u64 = 4 << 20;
const NODE_CREDIT: u64 = 16 << 20;

/// Dropping it ends the session.
pub struct Link {
    id: u64,
    broker: Broker,
    events: mpsc::UnboundedReceiver<Event>,
    in_flight: u64,
    is_blocked: bool,
    has_consumed: bool,
}

impl Link {
    pub(crate) fn new(id: u64, broker: Broker) -> Self {
        // The dispatcher bounds what it sends, by the delivery window and by this link's credit.
        let (sender, events) = mpsc::unbounded_channel();
        broker.inbox().send(Input::Front(FrontInput::Open(id, sender)));
        Self { id, broker, events, in_flight: 0, is_blocked: false, has_consumed: false }
    }

    /// Whether to take more from the client. If not, an [`Event::Credit`] is on its way. A session
    /// with nothing in flight always may, so that no flood can shut it out.
    pub fn has_credit(&self) -> bool {
        // Blocked publishers soon hold all of their credit, and only workers' acks can free them.
        let node_allows =
            self.pool().load(Relaxed) < NODE_CREDIT || (self.is_blocked && self.has_consumed);
        self.in_flight == 0 || (self.in_flight < SESSION_CREDIT && node_allows)
    }

    /// Whether some of what it has published still takes up the node's credit.
    pub(crate) fn has_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    /// Whether the session's publishes wait for an alarm to end.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn send(&mut self, commands: Vec<Command>) {
        if commands.is_empty() {
            return;
        }
        let cost = commands.iter().map(Command::cost).sum();
        self.in_flight += cost;
        self.pool().fetch_add(cost, Relaxed);
        self.broker.inbox().send(Input::Front(FrontInput::Commands(self.id, commands)));
    }

    /// `None` once the engine has stopped. Safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        let event = self.events.recv().await?;
        Some(self.account(event))
    }

    pub fn try_next(&mut self) -> Option<Event> {
        let event = self.events.try_recv().ok()?;
        Some(self.account(event))
    }

    fn pool(&self) -> &AtomicU64 {
        &self.broker.shared.in_flight[usize::from(self.is_blocked)]
    }

    fn account(&mut self, event: Event) -> Event {
        match event {
            Event::Credit(cost) => {
                self.in_flight -= cost;
                self.pool().fetch_sub(cost, Relaxed);
            }
            Event::Blocked(_) | Event::Unblocked => {
                self.pool().fetch_sub(self.in_flight, Relaxed);
                self.is_blocked = event != Event::Unblocked;
                self.pool().fetch_add(self.in_flight, Relaxed);
            }
            Event::Deliver { .. } | Event::Reply(Ok(Reply::Got { .. })) => self.has_consumed = true,
            _ => {}
        }
        event
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.pool().fetch_sub(self.in_flight, Relaxed);
        self.broker.inbox().send(Input::Front(FrontInput::Close(self.id)));
    }
}
