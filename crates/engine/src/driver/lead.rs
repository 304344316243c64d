//! The dispatcher while this node leads, and its conversations with the other nodes.

use std::mem;

use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};
use warren_core::{Alarm, Dispatcher, Finding, IdMap, Ledger, Millis, NodeId, Parked, Room};

use super::front::{Front, GRACE, PING_EVERY};
use super::{Down, Up};
use crate::cluster::Cluster;
use crate::raft::Tenure;
use crate::{Config, EngineError};

/// While this many batches are on their way to the disk, the next one goes on filling.
const BATCHES_IN_FLIGHT: u64 = 2;

/// How long records that nobody waits for, such as acks, may wait for a batch to join.
const LINGER: Millis = 2;

/// A silent node's clients keep what they hold until it has had time to close them.
const PATIENCE: Millis = GRACE + 1_000;

/// A new leader waits less, as the queues that the node read from wait too.
const PATIENCE_AT_FIRST: Millis = 2_500;

pub(crate) enum NodeInput {
    /// A new connection, which replaces any other. Dropping the sender closes it.
    Connected(u64, mpsc::UnboundedSender<Down>),
    /// `None` while a long message is still arriving.
    Up(u64, Option<Box<Up>>),
    Disconnected(u64),
    /// Its process has ended.
    Gone,
}

#[derive(Default)]
struct Node {
    link: Option<(u64, mpsc::UnboundedSender<Down>)>,
    /// Events from before the link's `Attach` may follow some that were lost, and are not sent.
    is_attached: bool,
    give_up_at: Millis,
    down: Down,
    ping_at: Millis,
    /// Only a voter's counts.
    alarm: Option<Alarm>,
}

pub(crate) struct Lead {
    pub dispatcher: Dispatcher,
    pub tenure: Tenure,
    cluster: Cluster,
    nodes: IdMap<NodeId, Node>,
    seal_by: Option<Millis>,
    quiesced: Option<oneshot::Sender<()>>,
}

pub(super) fn take_over(ledger: Ledger, config: &Config, now: Millis) -> Dispatcher {
    let is_new = ledger.is_new();
    let mut dispatcher = Dispatcher::new(ledger, now, config.cluster.is_some());
    if is_new {
        let user = &config.first_user;
        dispatcher.add_vhost("/".into());
        dispatcher.add_administrator(user.name.as_str().into(), user.hash());
        user.first_access_key()
            .into_iter()
            .for_each(|(id, key)| dispatcher.add_access_key(id, key));
    }
    config.vhosts.iter().for_each(|vhost| dispatcher.add_vhost(vhost.as_str().into()));
    dispatcher
}

impl Lead {
    pub fn new(dispatcher: Dispatcher, tenure: Tenure, cluster: &Cluster, now: Millis) -> Self {
        if cluster.peers.is_some() {
            info!("this node leads");
        }
        let others = dispatcher.nodes().into_iter().filter(|id| *id != cluster.id());
        let nodes = others.map(|id| {
            cluster.report_if_gone(id);
            (id, Node { give_up_at: now + PATIENCE_AT_FIRST, ..Node::default() })
        });
        let (nodes, cluster) = (nodes.collect(), cluster.clone());
        Self { dispatcher, tenure, cluster, nodes, seal_by: None, quiesced: None }
    }

    pub fn take(&mut self, id: NodeId, input: NodeInput, now: Millis) {
        let is_current = |node: &&mut Node, link| node.link.as_ref().is_some_and(|it| it.0 == link);
        match input {
            NodeInput::Connected(link, down) => {
                let give_up_at = self.nodes.get(&id).map_or(now + PATIENCE, |node| node.give_up_at);
                let link = Some((link, down));
                self.nodes.insert(id, Node { link, give_up_at, ..Node::default() });
                self.dispatcher.lose_touch_with(id);
            }
            NodeInput::Up(link, up) => {
                let Some(node) = self.nodes.get_mut(&id).filter(|node| is_current(node, link))
                else {
                    return;
                };
                node.give_up_at = now + PATIENCE;
                let Some(up) = up else { return };
                node.alarm =
                    up.alarm.filter(|_| self.cluster.consensus.roll().voters.contains(&id));
                node.is_attached |= !self.dispatcher.is_stopping();
                node.down.findings.extend(pass_in(&mut self.dispatcher, id, *up));
            }
            NodeInput::Disconnected(link) => {
                if let Some(node) = self.nodes.get_mut(&id).filter(|node| is_current(node, link)) {
                    (node.link, node.alarm) = (None, None);
                    self.dispatcher.lose_touch_with(id);
                    self.cluster.report_if_gone(id);
                }
            }
            NodeInput::Gone => {
                if let Some(node) = self.nodes.get_mut(&id).filter(|node| node.link.is_none()) {
                    node.give_up_at = now;
                }
            }
        }
    }

    pub fn quiesce(&mut self, done: oneshot::Sender<()>) {
        self.dispatcher.stop();
        self.quiesced = Some(done);
    }

    /// One round of the dispatcher. `up` is from this node's own sessions.
    pub fn run(&mut self, up: Up, mut room: Room, stops: bool, front: &mut Front, now: Millis) {
        let own = self.cluster.id();
        let findings = pass_in(&mut self.dispatcher, own, up);
        if stops && !self.dispatcher.is_stopping() {
            self.dispatcher.stop();
        }
        for (id, _) in self.nodes.extract_if(|_, node| node.give_up_at <= now) {
            self.dispatcher.give_up_on(id);
        }
        // A majority with full disks could not even commit the acks that would empty them.
        room.alarm = room.alarm.or_else(|| self.nodes.values().find_map(|node| node.alarm));
        self.dispatcher.set_room(room);
        self.dispatcher.run();

        let events = self.dispatcher.events().filter_map(|(session, event)| {
            if session.node == own {
                return Some((session.number, event));
            }
            let node = self.nodes.get_mut(&session.node).filter(|node| node.is_attached)?;
            node.down.events.push((session.number, event));
            None
        });
        front.hear(events, findings, now);
        self.nodes.values_mut().for_each(|node| node.send(now));
    }

    pub async fn propose(&mut self, now: Millis) -> Result<(), EngineError> {
        self.seal_if_due(now);
        while let Some(batch) = self.dispatcher.next_batch() {
            self.tenure.propose(batch).await?;
        }
        for Parked { vhost, queue, reason } in self.dispatcher.newly_parked() {
            warn!(
                ?vhost,
                ?queue,
                reason,
                "a dead letter had nowhere to go, and is parked in its queue"
            );
        }
        if self.is_settled() {
            self.quiesced.take().map(|done| done.send(()));
        }
        Ok(())
    }

    fn seal_if_due(&mut self, now: Millis) {
        let dispatcher = &mut self.dispatcher;
        // With the disk busy there is no need of a timer: the next commit comes back here.
        if !dispatcher.has_unsealed() || dispatcher.uncommitted() >= BATCHES_IN_FLIGHT {
            self.seal_by = None;
        } else if dispatcher.unsealed_is_urgent()
            || now >= *self.seal_by.get_or_insert(now + LINGER)
        {
            dispatcher.seal();
            self.seal_by = None;
        }
    }

    /// Other nodes are pinged and given up when the front pings, which is soon enough.
    pub fn next_due(&self) -> Option<Millis> {
        [self.dispatcher.next_timer(), self.seal_by].into_iter().flatten().min()
    }

    pub fn is_settled(&self) -> bool {
        !self.dispatcher.has_unsealed() && self.dispatcher.uncommitted() == 0
    }
}

fn pass_in(dispatcher: &mut Dispatcher, from: NodeId, up: Up) -> Vec<(u64, Finding)> {
    up.forwards.into_iter().for_each(|forward| dispatcher.take_forward(from, forward));
    up.queries.into_iter().map(|(id, query)| (id, dispatcher.answer(query))).collect()
}

impl Node {
    fn send(&mut self, now: Millis) {
        let has_news = !self.down.events.is_empty() || !self.down.findings.is_empty();
        if has_news || now >= self.ping_at {
            self.ping_at = now + PING_EVERY / 2;
            let down = mem::take(&mut self.down);
            self.link.as_ref().map(|(_, link)| link.send(down));
        }
    }
}
