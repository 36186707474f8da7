//! States a problem as a flow network.
//!
//! A scalar becomes two vertices: one is on the source's side if the device computes the scalar, the
//! other if the host then does not read it. The edge between them costs a read. Dependencies cannot be cut.

use petgraph::Direction;
use petgraph::visit::EdgeRef;

use crate::problem::{Dependency, Kind};
use crate::{HostUse, Mobility, Node, Problem, Region};

pub(super) type Vertex = u32;
pub(super) type Capacity = i128;

pub(super) const SOURCE: Vertex = 0;
pub(super) const SINK: Vertex = 1;
/// Above any sum of prices, and far enough below the type's limit that flow cannot overflow it.
pub(super) const UNCUTTABLE: Capacity = 1 << 120;
const HIGHEST_PRICE: Capacity = 1 << 80;

pub(super) struct Network {
    pub vertices: usize,
    pub edges: Vec<(Vertex, Vertex, Capacity)>,
    /// The first vertex of each node that depends on a read.
    first_vertex: Vec<Option<Vertex>>,
    /// For each region, the gate of the innermost one around it that can move by itself.
    absorbers: Vec<Option<Node>>,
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
        let first_vertex = vec![None; problem.graph.node_count()];
        let mut network = Self { vertices: 2, edges: Vec::new(), first_vertex, absorbers };
        network.connect(problem);
        network
    }

    /// The vertices for "the device computes it" and "the host does not read it".
    pub fn halves(&self, node: Node) -> Option<[Vertex; 2]> {
        self.first_vertex[node.0.index()].map(|first| [first, first + 1])
    }

    pub fn absorber(&self, region: Region) -> Option<Node> {
        self.absorbers[region.index()]
    }

    fn connect(&mut self, problem: &Problem) {
        let graph = &problem.graph;
        let (prices, critical) = (prices(problem), self.critical_nodes(problem));
        let depth = |node: Node| problem.regions[graph[node.0].region.index()].loop_depth;
        let mut needs: Vec<_> =
            problem.needs.iter().map(|need| (need.node, self.absorber(need.region))).collect();
        needs.sort_unstable();
        needs.dedup();

        let mut pending = Vec::new();
        for read in graph.node_indices().filter(|&index| graph[index].kind == Kind::Read) {
            let vertex = self.reach(Node(read), &mut pending);
            self.edges.push((SOURCE, vertex, UNCUTTABLE));
        }
        while let Some((node, before)) = pending.pop() {
            let price = if graph[node.0].kind == Kind::Junction { UNCUTTABLE } else { prices[depth(node)] };
            self.edges.push((before, before + 1, price));

            let users = graph
                .edges(node.0)
                .filter(|e| *e.weight() == Dependency::Value || critical[e.target().index()]);
            let own_needs =
                needs[needs.partition_point(|need| need.0 < node)..].iter().take_while(|need| need.0 == node);
            for user in users.map(|edge| Some(Node(edge.target()))).chain(own_needs.map(|need| need.1)) {
                // Where prices have stopped rising, they no longer keep reads out of deeper loops.
                let user =
                    user.filter(|&user| depth(user) <= depth(node) || prices[depth(user)] < HIGHEST_PRICE);
                let vertex = user.map_or(SINK, |user| self.reach(user, &mut pending));
                self.edges.push((before + 1, vertex, UNCUTTABLE));
            }
        }
    }

    fn reach(&mut self, node: Node, pending: &mut Vec<(Node, Vertex)>) -> Vertex {
        *self.first_vertex[node.0.index()].get_or_insert_with(|| {
            let first = self.vertices as Vertex;
            self.vertices += 2;
            pending.push((node, first));
            first
        })
    }

    /// The nodes that the host must not compute ahead of a check, because they lead to a hazard.
    fn critical_nodes(&self, problem: &Problem) -> Vec<bool> {
        let graph = &problem.graph;
        let mut pending: Vec<_> =
            graph.node_indices().filter(|&index| graph[index].hazardous).map(Node).collect();
        let mut conditions = vec![Vec::new(); graph.node_count()];
        for need in problem.needs.iter().filter(|need| need.reason != HostUse::Result) {
            // A branch of harmless scalar code is as harmless as its results.
            if need.reason == HostUse::BranchCondition && problem.mobility(need.region) == Mobility::Free {
                conditions[problem.gate(need.region).0.index()].push(need.node);
            } else {
                pending.extend([need.node, problem.gate(need.region)]);
            }
        }
        let mut critical = vec![false; graph.node_count()];
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut critical[node.0.index()], true) {
                pending.extend(graph.neighbors_directed(node.0, Direction::Incoming).map(Node));
                pending.extend(&conditions[node.0.index()]);
                pending.push(problem.gate(graph[node.0].region));
            }
        }
        critical
    }
}

/// The price of a read at each loop depth: more than all the reads further out together.
fn prices(problem: &Problem) -> Vec<Capacity> {
    let deepest = problem.regions.iter().map(|region| region.loop_depth).max().unwrap_or(0);
    let mut scalars = vec![0; deepest + 1];
    for node in problem.graph.node_weights().filter(|node| node.kind != Kind::Junction) {
        scalars[problem.regions[node.region.index()].loop_depth] += 1;
    }
    let price = |outside: &mut Capacity, count: Capacity| {
        let price = (*outside + 1).min(HIGHEST_PRICE);
        *outside = (*outside + price * count).min(HIGHEST_PRICE);
        Some(price)
    };
    scalars.into_iter().scan(0, price).collect()
}
