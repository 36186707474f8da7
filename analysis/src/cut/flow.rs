//! Maximum flow by blocking flows in level graphs, with no recursion.

use super::network::{Capacity, Network, SINK, SOURCE, Vertex};

const UNREACHED: u32 = u32::MAX;

/// The residual graph. The arcs of vertex `v` are `first[v]..first[v + 1]`.
struct Residual {
    first: Vec<u32>,
    head: Vec<Vertex>,
    opposite: Vec<u32>,
    spare: Vec<Capacity>,
}

/// The vertices that the source still reaches after a maximum flow: the smallest side that a minimum
/// cut can leave it.
pub(super) fn source_side(network: &Network) -> Vec<bool> {
    let mut residual = Residual::of(network);
    let mut levels = vec![UNREACHED; network.vertices];
    loop {
        residual.find_levels(&mut levels);
        if levels[SINK as usize] == UNREACHED {
            return levels.iter().map(|&level| level != UNREACHED).collect();
        }
        residual.block(&levels);
    }
}

impl Residual {
    fn of(network: &Network) -> Self {
        let mut first = vec![0u32; network.vertices + 1];
        for &(from, to, _) in &network.edges {
            first[from as usize + 1] += 1;
            first[to as usize + 1] += 1;
        }
        for vertex in 0..network.vertices {
            first[vertex + 1] += first[vertex];
        }
        let arcs = 2 * network.edges.len();
        let mut free = first.clone();
        let mut residual = Self { first, head: vec![0; arcs], opposite: vec![0; arcs], spare: vec![0; arcs] };
        for &(from, to, capacity) in &network.edges {
            let [forward, backward] = [from, to].map(|vertex| {
                free[vertex as usize] += 1;
                free[vertex as usize] as usize - 1
            });
            (residual.head[forward], residual.head[backward]) = (to, from);
            (residual.opposite[forward], residual.opposite[backward]) = (backward as u32, forward as u32);
            residual.spare[forward] = capacity;
        }
        residual
    }

    fn find_levels(&self, levels: &mut [u32]) {
        levels.fill(UNREACHED);
        levels[SOURCE as usize] = 0;
        let mut queue = vec![SOURCE];
        let mut next = 0;
        while let Some(&vertex) = queue.get(next) {
            next += 1;
            for arc in self.first[vertex as usize] as usize..self.first[vertex as usize + 1] as usize {
                let head = self.head[arc];
                if self.spare[arc] > 0 && levels[head as usize] == UNREACHED {
                    levels[head as usize] = levels[vertex as usize] + 1;
                    if head != SINK {
                        queue.push(head);
                    }
                }
            }
        }
    }

    /// Pushes flow until no path that climbs the levels is left. The sink is taken at any level:
    /// dependency chains have all sorts of lengths, and each would otherwise cost a round.
    fn block(&mut self, levels: &[u32]) {
        let mut untried = self.first.clone();
        let mut path: Vec<usize> = Vec::new();
        loop {
            let vertex = path.last().map_or(SOURCE, |&arc| self.head[arc]) as usize;
            if vertex == SINK as usize {
                let pushed = path.iter().map(|&arc| self.spare[arc]).min().unwrap_or(0);
                for &arc in &path {
                    self.spare[arc] -= pushed;
                    self.spare[self.opposite[arc] as usize] += pushed;
                }
                path.truncate(path.iter().position(|&arc| self.spare[arc] == 0).unwrap_or(0));
                continue;
            }
            let climbs = |&arc: &usize| {
                let head = self.head[arc];
                self.spare[arc] > 0 && (head == SINK || levels[head as usize] == levels[vertex] + 1)
            };
            let end = self.first[vertex + 1];
            if let Some(arc) = (untried[vertex] as usize..end as usize).find(climbs) {
                untried[vertex] = arc as u32;
                path.push(arc);
                continue;
            }
            untried[vertex] = end;
            let Some(dead_end) = path.pop() else { return };
            untried[self.head[self.opposite[dead_end] as usize] as usize] += 1;
        }
    }
}
