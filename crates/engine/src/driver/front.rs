//! This node's own sessions and queries, and the way from them to the leader.

use std::collections::BTreeMap;
use std::mem;

use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};
use warren_core::{Alarm, Command, Event, Finding, Forward, Gateway, IdMap, Millis, Query};

use super::{Down, Up};

/// Each end of a connection between nodes says something this often.
pub(super) const PING_EVERY: Millis = 200;

/// How long clients wait for a leader. Then they are closed, so that they try another node.
pub(super) const GRACE: Millis = 5_000;

pub(crate) enum FrontInput {
    Open(u64, mpsc::UnboundedSender<Event>),
    Commands(u64, Vec<Command>),
    Close(u64),
    Query(Query, oneshot::Sender<Finding>),
    /// A connection to another node that leads, or the end of it.
    Uplink(Option<mpsc::UnboundedSender<Up>>),
    Down(Down),
    /// Ends every session, and says when the leader has.
    Leave(oneshot::Sender<()>),
}

enum Way {
    None,
    Here,
    Uplink(mpsc::UnboundedSender<Up>),
}

pub(super) struct Front {
    links: IdMap<u64, mpsc::UnboundedSender<Event>>,
    /// A lone node's sessions end with its dispatcher, so there is nothing to carry over.
    gateway: Option<Gateway>,
    way: Way,
    up: Up,
    queries: BTreeMap<u64, (Query, oneshot::Sender<Finding>)>,
    last_query: u64,
    heard_at: Millis,
    ping_at: Millis,
    is_cut_off: bool,
    left: Option<oneshot::Sender<()>>,
}

impl Front {
    pub fn new(is_clustered: bool, now: Millis) -> Self {
        Self {
            links: IdMap::default(),
            gateway: is_clustered.then(Gateway::default),
            way: Way::None,
            up: Up::default(),
            queries: BTreeMap::new(),
            last_query: 0,
            heard_at: now,
            ping_at: now,
            is_cut_off: false,
            left: None,
        }
    }

    pub fn take(&mut self, input: FrontInput, now: Millis) {
        match input {
            FrontInput::Open(session, events) => {
                self.links.insert(session, events);
                self.gateway.iter_mut().for_each(|gateway| gateway.open(session));
            }
            FrontInput::Commands(session, commands) => self.send(session, commands),
            FrontInput::Close(session) => {
                self.links.remove(&session);
                self.send(session, vec![Command::Disconnect]);
            }
            FrontInput::Query(query, answer) => {
                self.last_query += 1;
                self.up.queries.push((self.last_query, query.clone()));
                self.queries.insert(self.last_query, (query, answer));
            }
            // From a connection that was made before this node came to lead.
            FrontInput::Uplink(_) | FrontInput::Down(_) if matches!(self.way, Way::Here) => {}
            FrontInput::Uplink(uplink) => self.turn_to(uplink.map_or(Way::None, Way::Uplink)),
            FrontInput::Down(_) if matches!(self.way, Way::None) => {}
            FrontInput::Down(down) => self.hear(down.events, down.findings, now),
            FrontInput::Leave(left) => {
                self.gateway.iter_mut().for_each(Gateway::leave);
                self.left = Some(left);
            }
        }
    }

    pub fn lead_here(&mut self) {
        self.turn_to(Way::Here);
    }

    pub fn stop_leading_here(&mut self) {
        self.turn_to(Way::None);
    }

    fn turn_to(&mut self, way: Way) {
        self.way = way;
        if let Some(gateway) = &mut self.gateway {
            if matches!(self.way, Way::None) { gateway.detach() } else { gateway.attach() }
        }
        self.up.queries =
            self.queries.iter().map(|(id, (query, _))| (*id, query.clone())).collect();
    }

    fn send(&mut self, session: u64, commands: Vec<Command>) {
        match &mut self.gateway {
            Some(gateway) => gateway.send(session, commands),
            None => self.up.forwards.push(Forward::Commands { session, heard: 0, commands }),
        }
    }

    /// Takes all that the leader has let out for this node in one round.
    pub fn hear(
        &mut self,
        events: impl IntoIterator<Item = (u64, Event)>,
        findings: Vec<(u64, Finding)>,
        now: Millis,
    ) {
        self.heard_at = now;
        if mem::take(&mut self.is_cut_off) {
            info!("this node is in touch with a leader, and serves clients");
        }
        for (session, event) in events {
            let event = match &mut self.gateway {
                Some(gateway) => gateway.take_event(session, event),
                None => Some(event),
            };
            event.into_iter().for_each(|event| self.tell(session, event));
        }
        for (id, finding) in findings {
            self.queries.remove(&id).and_then(|(_, answer)| answer.send(finding).ok());
        }
    }

    fn tell(&self, session: u64, event: Event) {
        // A link that has just been dropped has a `Close` on its way.
        self.links.get(&session).map(|link| link.send(event));
    }

    pub fn has_news(&self) -> bool {
        self.gateway.as_ref().is_some_and(Gateway::has_forwards)
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.gateway.as_ref().map(|_| self.ping_at)
    }

    /// Returns what is for the leader, if that is this node.
    pub fn send_news(&mut self, alarm: Option<Alarm>, now: Millis) -> Up {
        let is_ping_due = self.next_due().is_some_and(|due| due <= now);
        if is_ping_due {
            self.watch_leader(now);
        }
        self.up.forwards.extend(self.gateway.iter_mut().flat_map(Gateway::forwards));
        if self.gateway.as_ref().is_none_or(|gateway| !gateway.has_sessions()) {
            self.left.take().map(|left| left.send(()));
        }
        let mut up = Up { alarm, ..mem::take(&mut self.up) };
        match &self.way {
            Way::Here => return up,
            Way::Uplink(uplink) => {
                // Queues wait for this, so it does not share a message with what may be large.
                if let Some(Forward::Resume(_)) = up.forwards.first() {
                    let forwards = vec![up.forwards.remove(0)];
                    uplink.send(Up { forwards, alarm, ..Up::default() }).ok();
                }
                if is_ping_due || !up.forwards.is_empty() || !up.queries.is_empty() {
                    uplink.send(up).ok();
                }
            }
            Way::None => {}
        }
        Up::default()
    }

    fn watch_leader(&mut self, now: Millis) {
        self.ping_at = now + PING_EVERY;
        self.queries.retain(|_, (_, answer)| !answer.is_closed());
        if now < self.heard_at + GRACE || matches!(self.way, Way::Here) {
            return;
        }
        if !mem::replace(&mut self.is_cut_off, true) {
            warn!("this node has no leader to turn to: it closes its clients, and is not ready");
        }
        self.queries.clear();
        let gateway = self.gateway.as_mut().expect("only a cluster has a leader to lose");
        if gateway.has_sessions() {
            gateway.give_up().for_each(|(session, closed)| self.tell(session, closed));
            // The leader learns which sessions are left only from a new connection.
            self.turn_to(Way::None);
        }
    }
}
