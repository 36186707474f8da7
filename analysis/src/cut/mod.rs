//! Finds the minimum vertex cut between a problem's reads and its host uses.

mod complete;
mod flow;
mod listing;
mod network;
mod oracle;
mod residual;
mod weights;

use std::collections::VecDeque;

use petgraph::Direction;
use petgraph::visit::EdgeRef;

use crate::{HostUse, Node, Problem};
pub use listing::dot_escaped;
use network::{Network, halves};
pub use oracle::CutError;

/// Where a node is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// On the device, where it stays.
    Device,
    /// On the device, and read back because it leads to this use.
    Cut(HostUse),
    /// On the host.
    Host,
}

/// A side for every node of a [`Problem`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    sides: Vec<Side>,
}

impl Solution {
    /// Where a node is computed.
    pub fn side(&self, node: Node) -> Side {
        self.sides[node.0.index()]
    }
}

impl Problem {
    /// The cheapest cut. Of several, it is the one nearest the reads, which is unique and moves least.
    pub fn solve(&self) -> Solution {
        self.completed().minimum_cut()
    }

    fn minimum_cut(&self) -> Solution {
        let mut network = Network::of(self);
        let on_device = flow::source_side(&mut network);
        let reasons = self.nearest_uses(&network, &on_device);
        let side = |node: Node| match halves(node).map(|vertex| on_device[vertex as usize]) {
            [true, true] => Side::Device,
            [true, false] => Side::Cut(reasons[node.0.index()].unwrap_or(HostUse::CheaperOnHost)),
            _ => Side::Host,
        };
        Solution { sides: self.graph.node_indices().map(|index| side(Node(index))).collect() }
    }

    /// For each node that the host has, the closest use that it leads to.
    fn nearest_uses(&self, network: &Network, on_device: &[bool]) -> Vec<Option<HostUse>> {
        let host_has = |node: Node| !on_device[halves(node)[1] as usize];
        let mut reasons = vec![None; self.graph.node_count()];
        // Conditions of regions that could have moved only explain what nothing else does.
        for binding in [true, false] {
            let needs = self.needs.iter().filter(|need| network.absorber(need.region).is_none() == binding);
            let mut pending: VecDeque<_> = needs.map(|need| (need.node, need.reason)).collect();
            // The host would still need a size if its other uses were gone, such as in the slice that it is the size of.
            pending.make_contiguous().sort_by_key(|&(_, reason)| reason != HostUse::Size);
            while let Some((node, reason)) = pending.pop_front() {
                if host_has(node) && reasons[node.0.index()].is_none() {
                    reasons[node.0.index()] = Some(reason);
                    let inputs = self
                        .graph
                        .edges_directed(node.0, Direction::Incoming)
                        .filter(|&edge| network.binds(edge));
                    pending.extend(inputs.map(|edge| (Node(edge.source()), reason)));
                }
            }
        }
        reasons
    }
}
