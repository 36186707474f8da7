//! States a problem as a flow network.
//!
//! A node becomes two vertices, one for each of its [`State`]s: a vertex is on the source's side if the
//! state holds. An edge is paid for if its tail's state holds and its head's does not. So the edge between
//! a scalar's two vertices costs a read, and a dependency is an edge that cannot be paid for.

use petgraph::Direction;
use petgraph::graph::EdgeReference;
use petgraph::visit::EdgeRef;

use super::weights::Weights;
use crate::problem::{Dependency, Kind, NodeData};
use crate::{Cost, HostUse, Mobility, Node, Problem, Region, State};

pub(super) type Vertex = u32;
pub(super) type Capacity = i128;

pub(super) const SOURCE: Vertex = 0;
pub(super) const SINK: Vertex = 1;
/// Above any sum of prices, and far enough below the type's limit that flow cannot overflow it.
pub(super) const UNCUTTABLE: Capacity = 1 << 120;

pub(super) struct Network {
    pub vertices: usize,
    pub edges: Vec<(Vertex, Vertex, Capacity)>,
    /// For each region, the gate of the innermost one around it that can move by itself.
    absorbers: Vec<Option<Node>>,
    critical: Vec<bool>,
}

/// The vertices for [`State::Computed`] and [`State::Kept`]. They are in the program's order, so that what is
/// close there is close in memory.
pub(super) fn halves(node: Node) -> [Vertex; 2] {
    let first = 2 + 2 * node.0.index() as Vertex;
    [first, first + 1]
}

impl Network {
    pub fn of(problem: &Problem) -> Self {
        let mut absorbers: Vec<Option<Node>> = Vec::with_capacity(problem.regions.len());
        for region in &problem.regions {
            absorbers.push(match region.mobility {
                Mobility::Free => Some(region.gate),
                Mobility::WithParent => absorbers[region.parent.index()],
                Mobility::Pinned => None,
            });
        }
        let mut network = Self {
            vertices: 2 + 2 * problem.graph.node_count(),
            edges: Vec::new(),
            absorbers,
            critical: critical_nodes(problem),
        };
        network.connect(problem);
        network
    }

    pub fn absorber(&self, region: Region) -> Option<Node> {
        self.absorbers[region.index()]
    }

    /// Whether the host needs a dependency's input in order to compute its user.
    pub fn binds(&self, edge: EdgeReference<'_, Dependency>) -> bool {
        *edge.weight() == Dependency::Value || self.critical[edge.target().index()]
    }

    fn connect(&mut self, problem: &Problem) {
        let graph = &problem.graph;
        let weights = Weights::of(problem);
        for node in graph.node_indices().map(Node) {
            let NodeData { kind, region, needs_launch, .. } = graph[node.0];
            if kind == Kind::Read {
                self.add(State::Always, State::Computed(node), UNCUTTABLE);
            }
            let read = Cost::syncs(1).plus(Cost::launches(needs_launch.into()));
            let price = if kind == Kind::Junction { UNCUTTABLE } else { weights.price(read, region) };
            self.add(State::Computed(node), State::Kept(node), price);
        }
        for edge in graph.edge_references() {
            let (input, user) = (&graph[edge.source()], &graph[edge.target()]);
            if self.binds(edge) {
                // A junction cannot be read, and what follows a gate moves with it.
                let is_shut_out =
                    input.kind != Kind::Junction && weights.shuts_out(input.region, user.region);
                let to = if is_shut_out {
                    State::Moved(user.region)
                } else {
                    State::Computed(Node(edge.target()))
                };
                self.add(State::Kept(Node(edge.source())), to, UNCUTTABLE);
            }
        }
        for need in problem.enforced_needs() {
            self.add(State::Kept(need.node), State::Moved(need.region), UNCUTTABLE);
        }
        for charge in
            problem.charges.iter().filter(|charge| !matches!(charge.when, State::Moved(_) | State::Never))
        {
            let price = charge.cost.map_or(UNCUTTABLE, |(cost, region)| weights.price(cost, region));
            if price > 0 {
                self.add(charge.when, charge.unless, price);
            }
        }
    }

    fn vertex(&self, state: State) -> Vertex {
        match state {
            State::Computed(node) => halves(node)[0],
            State::Kept(node) => halves(node)[1],
            State::Moved(region) => self.absorber(region).map_or(SINK, |gate| halves(gate)[0]),
            State::Always => SOURCE,
            State::Never => SINK,
        }
    }

    fn add(&mut self, when: State, unless: State, capacity: Capacity) {
        let (from, to) = (self.vertex(when), self.vertex(unless));
        if from != to {
            self.edges.push((from, to, capacity));
        }
    }
}

/// The nodes that the host must not compute ahead of a check, because they lead to a hazard.
fn critical_nodes(problem: &Problem) -> Vec<bool> {
    let graph = &problem.graph;
    let mut critical = vec![false; graph.node_count()];
    if !graph.edge_weights().any(|&dependency| dependency == Dependency::Check) {
        return critical;
    }
    let mut pending: Vec<_> =
        graph.node_indices().filter(|&index| graph[index].hazardous).map(Node).collect();
    let mut conditions: rustc_hash::FxHashMap<Node, Vec<Node>> = Default::default();
    for need in problem.enforced_needs().filter(|need| need.reason != HostUse::Result) {
        // A branch of harmless scalar code is as harmless as its results.
        if need.reason == HostUse::BranchCondition && problem.mobility(need.region) == Mobility::Free {
            conditions.entry(problem.gate(need.region)).or_default().push(need.node);
        } else {
            pending.extend([need.node, problem.gate(need.region)]);
        }
    }
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut critical[node.0.index()], true) {
            pending.extend(graph.neighbors_directed(node.0, Direction::Incoming).map(Node));
            pending.extend(conditions.get(&node).into_iter().flatten());
            pending.push(problem.gate(graph[node.0].region));
        }
    }
    critical
}
