//! Checks a solution against `pathfinding`'s maximum flow, which shares no code with our solver.

use pathfinding::directed::bfs::bfs_reach;
use pathfinding::directed::edmonds_karp::edmonds_karp_sparse;
use rustc_hash::FxHashMap;

use super::network::{Capacity, Network, SINK, SOURCE, UNCUTTABLE, Vertex, halves};
use crate::{Node, Problem, Side, Solution};

/// A solution is not the minimum cut nearest the reads.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cut{place} is wrong: {flaw}")]
pub struct CutError {
    place: String,
    flaw: String,
}

impl CutError {
    pub(crate) fn in_function(self, name: &str) -> Self {
        let place =
            if name.is_empty() { " of the constants".into() } else { format!(" of function `{name}`") };
        Self { place, ..self }
    }
}

impl Problem {
    /// Checks that `solution` is the one that [`Self::solve`] promises, ignoring how it was found.
    ///
    /// # Errors
    /// A read inside a branch or loop that is on the device, or else the first node that an independent maximum flow
    /// puts on another side.
    pub fn check(&self, solution: &Solution) -> Result<(), CutError> {
        let wrong = |flaw| Err(CutError { place: String::new(), flaw });
        let (whole, gates) = (self.completed(), self.gates());
        if solution.sides.len() != whole.graph.node_count() {
            return wrong("it is for another problem".into());
        }
        for node in
            self.graph.node_indices().map(Node).filter(|&node| matches!(solution.side(node), Side::Cut(_)))
        {
            let mut around = self.outwards(self.region_of(node)).map(|region| self.gate(region));
            if let Some(moved) = around.find(|&gate| solution.side(gate) != Side::Host) {
                let [read, moved] = [node, moved].map(|node| self.name(node, &gates));
                return wrong(format!("the host reads `{read}` inside the {moved}, which is on the device"));
            }
        }
        let network = Network::of(&whole);
        let on_device = source_side(&network);
        for node in self.graph.node_indices().map(Node) {
            let expected = halves(node).map(|vertex| on_device[vertex as usize]);
            let side = solution.side(node);
            if expected != [side != Side::Host, side == Side::Device] {
                return wrong(format!("a maximum flow does not leave node {} as {side:?}", node.0.index()));
            }
        }
        Ok(())
    }
}

fn source_side(network: &Network) -> Vec<bool> {
    let mut spare: FxHashMap<(Vertex, Vertex), Capacity> = FxHashMap::default();
    for &(from, to, capacity) in &network.edges {
        let total = spare.entry((from, to)).or_default();
        *total = (*total + capacity).min(UNCUTTABLE);
    }
    let vertices: Vec<Vertex> = (0..network.vertices as Vertex).collect();
    let (flows, ..) = edmonds_karp_sparse(&vertices, &SOURCE, &SINK, spare.clone());
    for ((from, to), flow) in flows {
        *spare.entry((from, to)).or_default() -= flow;
        *spare.entry((to, from)).or_default() += flow;
    }
    let mut successors = vec![Vec::new(); network.vertices];
    for (&(from, to), _) in spare.iter().filter(|&(_, &left)| left > 0) {
        successors[from as usize].push(to);
    }
    let mut reached = vec![false; network.vertices];
    for v in bfs_reach(SOURCE, |&vertex| successors[vertex as usize].clone()) {
        reached[v as usize] = true;
    }
    reached
}

#[cfg(test)]
mod tests {
    use crate::{HostUse, Problem, Region, Side};

    #[test]
    fn a_read_inside_a_branch_on_the_device_is_rejected() {
        let mut problem = Problem::new();
        let branch = problem.branch(Region::ROOT);
        let inside = problem.read(branch);
        problem.label(inside, "inside");
        let mut solution = problem.solve();
        solution.sides[problem.gate(branch).0.index()] = Side::Device;
        solution.sides[inside.0.index()] = Side::Cut(HostUse::Result);
        let error = problem.check(&solution).unwrap_err().to_string();
        assert!(
            error.ends_with("the host reads `inside` inside the branch, which is on the device"),
            "{error}"
        );
    }

    #[test]
    fn a_cut_that_is_as_small_but_further_from_the_reads_is_rejected() {
        let mut problem = Problem::new();
        let (read, doubled) = (problem.read(Region::ROOT), problem.computation(Region::ROOT));
        problem.depends(doubled, read);
        problem.host_use(doubled, HostUse::Result);

        let mut solution = problem.solve();
        assert_eq!((solution.side(read), solution.side(doubled)), (Side::Cut(HostUse::Result), Side::Host));
        assert_eq!(problem.check(&solution), Ok(()));

        solution.sides[read.0.index()] = Side::Device;
        solution.sides[doubled.0.index()] = Side::Cut(HostUse::Result);
        assert!(problem.check(&solution).is_err());
    }
}
