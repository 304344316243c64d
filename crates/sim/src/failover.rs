//! Another kind of run: three gateways and a dispatcher that keeps being replaced. The log is a list
//! that loses any part of its uncommitted end, and the ways between nodes lose what is on them.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use warren_core::{
    Batch, Command, Dispatcher, Event, Extent, Forward, Gateway, Ledger, Loaded, Millis, NodeId,
    Room, Source,
};

use crate::clients::Client;
use crate::model::{Model, Queue};
use crate::world::{Bug, SEED, Stats};

const STEPS: u32 = 3000;
const NODES: usize = 3;
const CLIENTS_ON_A_NODE: usize = 2;

#[derive(Default)]
struct Node {
    gateway: Gateway,
    clients: BTreeMap<u64, Client>,
    way: Option<Way>,
}

#[derive(Default)]
struct Way {
    up: VecDeque<Forward>,
    /// Each item is the events of one round.
    down: VecDeque<Vec<(u64, Event)>>,
    has_attached: bool,
}

pub struct Cluster {
    rng: Rng,
    bug: Option<Bug>,
    now: Millis,
    nodes: [Node; NODES],
    sessions: u64,
    dispatcher: Dispatcher,
    uncommitted: VecDeque<Batch>,
    /// What every node has, and the data of its batches.
    committed: Ledger,
    data: Vec<u8>,
    has_room: bool,
    model: Model,
    stats: Stats,
}

fn take_over(ledger: &Ledger, now: Millis) -> Dispatcher {
    let mut dispatcher = Dispatcher::new(ledger.clone(), now, true);
    dispatcher.add_vhost("/".into());
    dispatcher
}

fn canonical(ledger: &Ledger) -> Vec<u8> {
    let mut bytes = Vec::new();
    ledger.write_canonical(&mut bytes).expect("a vector takes any length");
    bytes
}

impl Cluster {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        SEED.set(seed);
        let (nodes, uncommitted, committed, data, model, stats) = Default::default();
        let (rng, dispatcher) = (Rng::with_seed(seed), take_over(&committed, 1));
        Self {
            rng,
            bug,
            now: 1,
            nodes,
            sessions: 0,
            dispatcher,
            uncommitted,
            committed,
            data,
            has_room: true,
            model,
            stats,
        }
    }

    pub fn run(mut self) -> Stats {
        (0..STEPS).for_each(|_| self.step());
        self.has_room = true;
        self.settle_down();
        // Long polls end.
        self.now += 1000;
        self.settle_down();
        for node in &self.nodes {
            assert!(node.clients.values().all(Client::is_answered), "a command was never answered");
        }
        self.drain();
        self.stats
    }

    fn step(&mut self) {
        self.now += self.rng.u64(..20);
        let node = self.rng.usize(..NODES);
        match self.rng.u32(..1000) {
            0..250 => self.client_step(node),
            250..430 => drop(self.pass_up(node)),
            430..610 => drop(self.pass_down(node)),
            610..730 => self.dispatch(),
            730..810 => self.dispatcher.seal(),
            810..900 => drop(self.commit_next()),
            900..970 => self.connect(node),
            970..976 => self.has_room = self.rng.u32(..4) > 0,
            976..986 => self.break_way(node),
            986..995 => self.fail_over(),
            995..997 => self.kill(node),
            _ => self.give_up_on(node),
        }
    }

    fn new_client(&mut self, node: usize) -> u64 {
        self.sessions += 1;
        self.nodes[node].gateway.open(self.sessions);
        self.nodes[node].clients.insert(self.sessions, Client::connect(self.sessions));
        self.sessions
    }

    fn client_step(&mut self, node: usize) {
        let chosen = self.nodes[node].clients.keys().nth(self.rng.usize(..CLIENTS_ON_A_NODE));
        let session = chosen.copied().unwrap_or_else(|| self.new_client(node));
        let Node { gateway, clients, .. } = &mut self.nodes[node];
        let client = clients.get_mut(&session).expect("just chosen");
        // A front door sends nothing else before its session has connected.
        if client.has_connected {
            client.act(&mut self.rng, &mut self.model, 40);
        }
        gateway.send(session, client.take_commands());
        if self.rng.u32(..200) == 0 {
            gateway.send(session, vec![Command::Disconnect]);
            self.drop_client(node, session);
        }
    }

    fn drop_client(&mut self, node: usize, session: u64) {
        let Some(client) = self.nodes[node].clients.remove(&session) else { return };
        self.stats.note("deliveries", client.received);
        client.disconnect(&mut self.model);
    }

    /// Their acks may not have reached the leader, or may yet be lost with it.
    fn lose_clients(&mut self, node: usize) {
        while let Some(session) = self.nodes[node].clients.keys().next() {
            self.drop_client(node, *session);
        }
        self.model.doubt_acks();
    }

    fn connect(&mut self, node: usize) {
        let Node { gateway, way, .. } = &mut self.nodes[node];
        if way.is_none() {
            *way = Some(Way::default());
            gateway.attach();
        }
    }

    fn break_way(&mut self, node: usize) {
        self.nodes[node].way = None;
        self.nodes[node].gateway.detach();
        self.dispatcher.lose_touch_with(NodeId(node as u64));
    }

    fn kill(&mut self, node: usize) {
        self.break_way(node);
        self.lose_clients(node);
        self.nodes[node] = Node::default();
        self.stats.note("lost nodes", 1u64);
    }

    /// The gateway lives on, and learns of it when it next attaches.
    fn give_up_on(&mut self, node: usize) {
        self.break_way(node);
        self.dispatcher.give_up_on(NodeId(node as u64));
        // The model allows a message one holder, and these will never settle theirs.
        for session in Vec::from_iter(self.nodes[node].clients.keys().copied()) {
            self.nodes[node].gateway.send(session, vec![Command::Disconnect]);
        }
        self.lose_clients(node);
    }

    fn fail_over(&mut self) {
        self.uncommitted.extend(std::iter::from_fn(|| self.dispatcher.next_batch()));
        self.uncommitted.truncate(self.rng.usize(..=self.uncommitted.len()));
        while let Some(batch) = self.uncommitted.pop_front() {
            self.apply(&batch);
        }
        (0..NODES).for_each(|node| self.break_way(node));
        self.dispatcher = take_over(&self.committed, self.now);
        self.stats.note("failovers", 1u64);
    }

    /// Returns whether there was anything to pass on, as do the next two.
    fn pass_up(&mut self, node: usize) -> bool {
        let Node { gateway, way: Some(way), .. } = &mut self.nodes[node] else { return false };
        way.up.extend(gateway.forwards());
        let Some(mut forward) = way.up.pop_front() else { return false };
        if let Forward::Resume(states) = &mut forward
            && self.bug == Some(Bug::LeasesNotResumed)
        {
            states.iter_mut().for_each(|(_, state)| {
                state.channels.values_mut().for_each(|it| it.leases.clear())
            });
        }
        way.has_attached = true;
        self.dispatcher.advance_time(self.now);
        self.dispatcher.take_forward(NodeId(node as u64), forward);
        true
    }

    fn pass_down(&mut self, node: usize) -> bool {
        let Node { gateway, clients, way: Some(way) } = &mut self.nodes[node] else { return false };
        let Some(round) = way.down.pop_front() else { return false };
        self.model.now = self.now;
        for (session, event) in round {
            if let (Some(event), Some(client)) =
                (gateway.take_event(session, event), clients.get_mut(&session))
            {
                assert!(!matches!(event, Event::Closed(_)), "a client of a live node was closed");
                client.take_event(event, &mut self.model);
                gateway.send(session, client.take_commands());
            }
        }
        true
    }

    fn commit_next(&mut self) -> bool {
        self.uncommitted.extend(std::iter::from_fn(|| self.dispatcher.next_batch()));
        let Some(batch) = self.uncommitted.pop_front() else { return false };
        self.apply(&batch);
        self.dispatcher.commit(batch.number);
        true
    }

    fn apply(&mut self, batch: &Batch) {
        assert!(self.committed.apply_batch(batch).expect("it is readable"));
        batch.data.iter().for_each(|part| self.data.extend_from_slice(part));
    }

    fn dispatch(&mut self) {
        let plenty = if self.has_room { u64::MAX / 2 } else { 0 };
        let room = Room {
            reserved: plenty,
            largest_reserved: plenty,
            for_publishes: plenty,
            for_moves: plenty,
            alarm: None,
        };
        self.dispatcher.advance_time(self.now);
        self.dispatcher.set_room(room);
        self.dispatcher.run();
        self.dispatcher.newly_parked().for_each(drop);
        while let Some(load) = self.dispatcher.next_load() {
            let Source::Log(extents) = load.source else {
                unreachable!("there are no checkpoints")
            };
            self.dispatcher.loaded(load.ticket, self.read(extents));
        }
        let mut rounds = <[Vec<_>; NODES]>::default();
        for (session, event) in self.dispatcher.events() {
            rounds[session.node.0 as usize].push((session.number, event));
        }
        for (node, round) in self.nodes.iter_mut().zip(rounds) {
            if let Some(way) = node.way.as_mut().filter(|way| way.has_attached && !round.is_empty())
            {
                way.down.push_back(round);
            }
        }
    }

    fn read(&self, mut extents: Vec<Extent>) -> Loaded {
        let mut data = Vec::new();
        for extent in &mut extents {
            let stored = &self.data[extent.at as usize..extent.end() as usize];
            extent.at = data.len() as u64;
            data.extend_from_slice(stored);
        }
        Loaded { extents, capacity: data.len(), data: Bytes::from(data) }
    }

    /// With no more faults, runs until nothing moves.
    fn settle_down(&mut self) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for node in 0..NODES {
                self.connect(node);
                has_moved |= self.pass_up(node);
                self.dispatch();
                self.dispatcher.seal();
                has_moved |=
                    self.commit_next() | self.pass_down(node) | self.dispatcher.is_runnable();
            }
        }
    }

    fn drain(&mut self) {
        (0..NODES).for_each(|node| self.kill(node));
        let session = self.new_client(0);
        let (mut quiet_rounds, mut has_redriven) = (0, false);
        for queue in Queue::ALL {
            self.nodes[0].clients.get_mut(&session).expect("connected").consume(queue, 50);
        }
        while quiet_rounds < 3 {
            let Node { gateway, clients, .. } = &mut self.nodes[0];
            let client = clients.get_mut(&session).expect("connected");
            client.ack_all(&mut self.model);
            if quiet_rounds == 2 && !std::mem::replace(&mut has_redriven, true) {
                client.redrive();
            }
            let commands = client.take_commands();
            quiet_rounds = if commands.is_empty() { quiet_rounds + 1 } else { 0 };
            gateway.send(session, commands);
            self.now += 100_000;
            self.settle_down();
        }
        let Node { gateway, clients, .. } = &mut self.nodes[0];
        let client = clients.get_mut(&session).expect("connected");
        client.delete_stream();
        gateway.send(session, client.take_commands());
        self.settle_down();
        self.drop_client(0, session);
        // A purge takes whatever is there when it arrives, which no client can tell.
        self.model.purge(Queue::Purged);
        self.model.check_end();
        assert_eq!(self.committed.durable_messages(), 0, "messages are stuck");
        assert!(
            canonical(&self.committed) == canonical(self.dispatcher.ledger()),
            "the replica differs"
        );
    }
}
