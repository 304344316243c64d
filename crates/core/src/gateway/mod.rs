//! A node's end of its conversation with the leader of a cluster, which may be itself.
//!
//! The gateway keeps each command until it hears that the command's effects are committed, and
//! knows what each session has open. When the leader changes, or the way to it breaks:
//!
//! 1. it sends [`Forward::Attach`], with the last [`Receipt`] that each session has heard;
//! 2. the leader repeats from the ledger the answers that were committed and never arrived;
//! 3. it sends [`Forward::Resume`], with the consumers and leases that its clients hold;
//! 4. it sends again the commands that are left, none of which has had any effect.

mod messages;
mod shadow;

use std::collections::BTreeMap;

use warren_wire::{Refusal, ReplyCode};

pub(crate) use self::messages::{ChannelState, SessionState};
pub use self::messages::{Forward, Notice, Receipt};
use self::shadow::Shadow;
use crate::protocol::shutdown;
use crate::{Command, Event};

#[derive(Default)]
pub struct Gateway {
    is_attached: bool,
    is_leaving: bool,
    /// By [`crate::SessionId::number`].
    sessions: BTreeMap<u64, Shadow>,
    forwards: Vec<Forward>,
}

impl Gateway {
    /// Starts a new session, before its first command.
    pub fn open(&mut self, session: u64) {
        self.sessions.insert(session, Shadow::default());
    }

    pub fn send(&mut self, session: u64, commands: Vec<Command>) {
        let Some(shadow) = self.sessions.get_mut(&session) else { return };
        commands.iter().for_each(|command| shadow.keep(command));
        if !self.is_attached || self.is_leaving {
            return;
        }
        match self.forwards.last_mut() {
            Some(Forward::Commands { session: last, heard, commands: earlier })
                if *last == session =>
            {
                *heard = shadow.heard;
                earlier.extend(commands);
            }
            _ => self.forwards.push(Forward::Commands { session, heard: shadow.heard, commands }),
        }
    }

    /// There is a new way to a leader. Nothing that came by an earlier one may be passed in.
    pub fn attach(&mut self) {
        self.detach();
        let heard = self.sessions.iter().map(|(session, shadow)| (*session, shadow.heard));
        self.forwards.push(Forward::Attach { heard: heard.collect() });
    }

    pub fn detach(&mut self) {
        self.is_attached = false;
        self.forwards.clear();
    }

    /// Asks the leader to end every session, after answering what it has been sent.
    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.forwards.extend(self.is_attached.then_some(Forward::Leave));
    }

    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// Ends every session without the leader. Returns the last event of each.
    pub fn give_up(&mut self) -> impl Iterator<Item = (u64, Event)> + use<> {
        self.detach();
        let closed = Event::Closed(self.farewell());
        std::mem::take(&mut self.sessions).into_keys().map(move |session| (session, closed.clone()))
    }

    pub fn has_forwards(&self) -> bool {
        !self.forwards.is_empty()
    }

    /// What to send to the leader, in order.
    pub fn forwards(&mut self) -> impl Iterator<Item = Forward> {
        self.forwards.drain(..)
    }

    /// Returns what to tell the session. The events that the leader lets out together must all be
    /// passed in, or none of them: an answer and its receipt are never parted.
    pub fn take_event(&mut self, session: u64, event: Event) -> Option<Event> {
        match event {
            Event::Notice(Notice::Attached) => self.resume(),
            Event::Notice(Notice::Ended) => {
                self.sessions.remove(&session)?;
                return Some(Event::Closed(self.farewell()));
            }
            Event::Notice(Notice::Receipt(receipt)) => {
                let shadow = self.sessions.get_mut(&session)?;
                shadow.retire(receipt);
                // The ledger keeps a returned message until it is told that it has arrived.
                if std::mem::take(&mut shadow.had_return) {
                    self.send(session, Vec::new());
                }
            }
            event => {
                if let Some(ack) = self.sessions.get_mut(&session)?.note(&event) {
                    self.send(session, vec![Command::Settle(ack)]);
                }
                return Some(event);
            }
        }
        None
    }

    fn resume(&mut self) {
        self.is_attached = true;
        let states = self.sessions.iter().filter_map(|(id, shadow)| Some((*id, shadow.state()?)));
        self.forwards.push(Forward::Resume(states.collect()));
        for (&session, shadow) in &self.sessions {
            let commands = shadow.unanswered();
            if !commands.is_empty() {
                self.forwards.push(Forward::Commands { session, heard: shadow.heard, commands });
            }
        }
        self.forwards.extend(self.is_leaving.then_some(Forward::Leave));
    }

    fn farewell(&self) -> Refusal {
        if self.is_leaving {
            return shutdown();
        }
        ReplyCode::ConnectionForced.because("this node has lost touch with its cluster")
    }
}
