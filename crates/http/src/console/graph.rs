//! A picture of where messages go from one exchange: through bindings, and on as dead letters.

use std::collections::{BTreeMap, VecDeque};

use maud::{Markup, html};
use warren_core::{Binding, Destination, Name, View};

use super::layout::exchange_name;
use super::params::link_to;
use super::words;
use crate::caller::Caller;
use crate::error::Result;
use crate::json::table;

const MOST_NODES: usize = 80;
const MOST_BRANCHES: usize = 25;

/// In pixels.
const WIDTH: usize = 190;
const HEIGHT: usize = 46;
const COLUMN: usize = WIDTH + 130;
const ROW: usize = HEIGHT + 14;

struct Node {
    place: Destination,
    caption: String,
    is_missing: bool,
    column: usize,
    row: usize,
}

struct Edge {
    from: usize,
    to: usize,
    label: String,
    /// Taken only by what dies, or has no route.
    is_detour: bool,
}

pub(super) struct Graph {
    vhost: Name,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    pub left_out: usize,
}

/// A way on from a node: where to, its label, and whether it is a detour.
type Way = (Destination, String, bool);

impl Graph {
    pub async fn from_exchange(caller: &Caller, vhost: &Name, name: Name) -> Result<Self> {
        let mut graph =
            Self { vhost: vhost.clone(), nodes: Vec::new(), edges: Vec::new(), left_out: 0 };
        let mut unexplored = VecDeque::from([graph.add(Destination::Exchange(name), 0, 0)]);
        while let Some(from) = unexplored.pop_front() {
            let ways = graph.explore(caller, from).await?;
            graph.left_out += ways.len().saturating_sub(MOST_BRANCHES);
            for (place, label, is_detour) in ways.into_iter().take(MOST_BRANCHES) {
                let to = match graph.nodes.iter().position(|node| node.place == place) {
                    Some(known) => known,
                    None if graph.nodes.len() >= MOST_NODES => {
                        graph.left_out += 1;
                        continue;
                    }
                    None => *unexplored.push_back_mut(graph.add(
                        place,
                        graph.nodes[from].column + 1,
                        graph.nodes[from].row,
                    )),
                };
                graph.edges.push(Edge { from, to, label, is_detour });
            }
        }
        Ok(graph)
    }

    /// Level with its parent, if there is room.
    fn add(&mut self, place: Destination, column: usize, row: usize) -> usize {
        let free =
            self.nodes.iter().filter(|node| node.column == column).map(|node| node.row + 1).max();
        self.nodes.push(Node {
            place,
            caption: "does not exist".into(),
            is_missing: true,
            column,
            row: row.max(free.unwrap_or(0)),
        });
        self.nodes.len() - 1
    }

    async fn explore(&mut self, caller: &Caller, at: usize) -> Result<Vec<Way>> {
        let (node, vhost) = (&mut self.nodes[at], &self.vhost);
        let (caption, ways) = match &node.place {
            Destination::Queue(name) => {
                let Ok(queue) = caller.queue(vhost, name).await else { return Ok(Vec::new()) };
                let setting = |key| {
                    queue
                        .policies
                        .in_force(queue.spec.arguments.as_table())
                        .find(|it| it.0 == key)
                        .and_then(|it| it.1.as_str())
                };
                let way = setting("dead-letter-exchange").map(|exchange| {
                    match (exchange, setting("dead-letter-routing-key")) {
                        ("", Some(key)) => {
                            (Destination::Queue(key.into()), "dead letters".into(), true)
                        }
                        (_, key) => (
                            Destination::Exchange(exchange.into()),
                            key.map_or("dead letters".into(), |key| format!("dead, as {key}")),
                            true,
                        ),
                    }
                });
                (
                    format!(
                        "{} ready, {}",
                        words::number(queue.depth.ready),
                        words::count(queue.consumers.into(), "consumer")
                    ),
                    Vec::from_iter(way),
                )
            }
            Destination::Exchange(name) => {
                let Ok(exchange) = caller.exchange(vhost, name).await else {
                    return Ok(Vec::new());
                };
                let bindings = caller
                    .view(
                        Some(vhost),
                        View::Bindings { source: Some(name.clone()), destination: None },
                    )
                    .await?;
                let alternate = exchange
                    .alternate
                    .map(|name| (Destination::Exchange(name), "no route".into(), true));
                (
                    format!("{} exchange", exchange.spec.kind.name()),
                    alternate.into_iter().chain(ways_of(bindings)).collect(),
                )
            }
        };
        (node.caption, node.is_missing) = (caption, false);
        Ok(ways)
    }

    /// The queues in `reached` stand out.
    pub fn draw(&self, reached: &[Name]) -> Markup {
        let size = |of: fn(&Node) -> usize| self.nodes.iter().map(of).max().unwrap_or(0);
        let (width, height) =
            (size(|it| it.column) * COLUMN + WIDTH + 70, size(|it| it.row) * ROW + HEIGHT + 30);
        html! {
            div.scroll tabindex="0" {
                svg.graph width=(width) height=(height) viewBox={ "-2 -2 " (width) " " (height) } aria-label="Where messages go" {
                    marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                    @for (at, edge) in self.edges.iter().enumerate() { (self.draw_edge(edge, self.edges[..at].iter().any(|earlier| earlier.to == edge.to))) }
                    @for node in &self.nodes { (self.draw_node(node, reached)) }
                }
            }
        }
    }

    /// A label stands at the end of its edge, unless another's is there.
    fn draw_edge(&self, edge: &Edge, is_end_taken: bool) -> Markup {
        let (from, to) = (&self.nodes[edge.from], &self.nodes[edge.to]);
        let (x0, y0, x1, y1) = (
            from.column * COLUMN + WIDTH,
            from.row * ROW + HEIGHT / 2,
            to.column * COLUMN,
            to.row * ROW + HEIGHT / 2,
        );
        let is_forward = to.column > from.column;
        // One that leads back goes under both ends.
        let (under, middle) = (from.row.max(to.row) * ROW + HEIGHT + 22, x1 + WIDTH / 2);
        let path = match is_forward {
            true => format!("M{x0} {y0}C{} {y0} {} {y1} {} {y1}H{x1}", x0 + 25, x0 + 10, x0 + 35),
            false => format!(
                "M{x0} {y0}C{} {y0} {} {under} {x0} {under}H{}Q{middle} {under} {middle} {}",
                x0 + 30,
                x0 + 30,
                middle + 20,
                y1 + HEIGHT / 2
            ),
        };
        html! {
            g.edge.detour[edge.is_detour] {
                title { (edge.label) }
                path d=(path) marker-end="url(#arrow)" {}
                @if is_forward && !is_end_taken { text x=(x1 - 10) y=(y1 - 6) { (words::shortened(&edge.label, 14)) } }
            }
        }
    }

    fn draw_node(&self, node: &Node, reached: &[Name]) -> Markup {
        let (name, is_queue) = (node.place.name(), matches!(node.place, Destination::Queue(_)));
        let (page, x, y) =
            (if is_queue { "queue" } else { "exchange" }, node.column * COLUMN, node.row * ROW);
        html! {
            a.node.(page).missing[node.is_missing].reached[is_queue && reached.contains(name)] href=(link_to(page, &self.vhost, name)) {
                title { (page) " " (name) }
                rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx=(if is_queue { 6 } else { HEIGHT / 2 }) {}
                text x=(x + 16) y=(y + 20) { (words::shortened(exchange_name(name), 20)) }
                text.caption x=(x + 16) y=(y + 36) { (node.caption) }
            }
        }
    }
}

/// One for each destination, however many bindings lead there.
fn ways_of(bindings: Vec<(Name, Binding)>) -> impl Iterator<Item = Way> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for (_, binding) in bindings {
        let label = binding_key(&binding);
        keys.entry(binding.destination).or_default().push(label);
    }
    keys.into_iter().map(|(place, keys)| (place, words::shortened(&keys.join(", "), 200), false))
}

pub(super) fn binding_key(binding: &Binding) -> String {
    match binding.arguments.as_table() {
        arguments if arguments.is_empty() => binding.key.to_string(),
        arguments => format!("{} {}", binding.key, table(arguments)).trim().into(),
    }
}
