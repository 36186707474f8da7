//! What each edge of a network can still carry, in either direction.

use std::ops::{AddAssign, Range, SubAssign};

use super::network::{Capacity, Network, SOURCE, Vertex};

pub(super) const UNREACHED: u32 = u32::MAX;

/// The type in which an arc counts. The time goes into waiting for memory, so it is as narrow as it can be.
pub(super) trait Amount:
    Copy + Ord + Default + AddAssign + SubAssign + TryFrom<u128> + Into<u128>
{
}
impl Amount for u32 {}
impl Amount for u64 {}
impl Amount for u128 {}

#[derive(Clone, Copy, Default)]
struct Arc<A> {
    head: Vertex,
    opposite: u32,
    spare: A,
}

/// The arcs of vertex `v` are `first[v]..first[v + 1]`.
pub(super) struct Residual<A> {
    first: Vec<u32>,
    arcs: Vec<Arc<A>>,
    /// Whether each arc's opposite has any to spare, so that labelling need not look there.
    opposite_is_open: Vec<bool>,
}

impl<A: Amount> Residual<A> {
    /// Uses up the network's edges. `amount` must give what fits into `A`.
    pub fn of(network: &mut Network, amount: impl Fn(Capacity) -> u128) -> Self {
        let edges = std::mem::take(&mut network.edges);
        let mut first = vec![0u32; network.vertices + 1];
        for &(from, to, _) in &edges {
            first[from as usize + 1] += 1;
            first[to as usize + 1] += 1;
        }
        for vertex in 0..network.vertices {
            first[vertex + 1] += first[vertex];
        }
        // Each vertex has its own edges first, so that a search tries those before undoing any flow.
        let (mut front, mut back) = (first.clone(), first[1..].to_vec());
        let mut arcs = vec![Arc::default(); 2 * edges.len()];
        let mut opposite_is_open = vec![false; arcs.len()];
        for (from, to, capacity) in edges {
            back[to as usize] -= 1;
            let (forward, backward) = (front[from as usize], back[to as usize]);
            front[from as usize] += 1;
            let spare = A::try_from(amount(capacity)).unwrap_or_default();
            opposite_is_open[backward as usize] = capacity > 0;
            arcs[forward as usize] = Arc { head: to, opposite: backward, spare };
            arcs[backward as usize] = Arc { head: from, opposite: forward, spare: A::default() };
        }
        Self { first, arcs, opposite_is_open }
    }

    pub fn vertices(&self) -> usize {
        self.first.len() - 1
    }

    pub fn arc_count(&self) -> usize {
        self.arcs.len()
    }

    pub fn arcs_of(&self, vertex: Vertex) -> Range<usize> {
        self.first[vertex as usize] as usize..self.first[vertex as usize + 1] as usize
    }

    pub fn head(&self, arc: usize) -> Vertex {
        self.arcs[arc].head
    }

    pub fn spare(&self, arc: usize) -> u128 {
        self.arcs[arc].spare.into()
    }

    pub fn opposite(&self, arc: usize) -> usize {
        self.arcs[arc].opposite as usize
    }

    pub fn is_open(&self, arc: usize) -> bool {
        self.arcs[arc].spare > A::default()
    }

    pub fn opposite_is_open(&self, arc: usize) -> bool {
        self.opposite_is_open[arc]
    }

    /// Sends as much of `offered` as the arc can take, and returns that.
    pub fn push(&mut self, arc: usize, offered: u128) -> u128 {
        let (Arc { spare, .. }, opposite) = (self.arcs[arc], self.opposite(arc));
        let pushed = A::try_from(offered).map_or(spare, |offered| offered.min(spare));
        self.arcs[arc].spare -= pushed;
        self.arcs[opposite].spare += pushed;
        (self.opposite_is_open[arc], self.opposite_is_open[opposite]) =
            (self.is_open(opposite), self.is_open(arc));
        pushed.into()
    }

    /// For each vertex, the number of arcs that pass `leads` on the way to it from any of `level`. No useful path
    /// goes through the source, so it is only reached if it is among those.
    pub fn distances(&self, mut level: Vec<Vertex>, leads: impl Fn(usize) -> bool) -> Vec<u32> {
        let (mut distances, mut next) = (vec![UNREACHED; self.vertices()], Vec::new());
        for &vertex in &level {
            distances[vertex as usize] = 0;
        }
        while !level.is_empty() {
            // In order, since that is kinder to caches.
            level.sort_unstable();
            for vertex in level.drain(..) {
                for head in self.arcs_of(vertex).filter(|&arc| leads(arc)).map(|arc| self.head(arc)) {
                    if distances[head as usize] == UNREACHED && head != SOURCE {
                        distances[head as usize] = distances[vertex as usize] + 1;
                        next.push(head);
                    }
                }
            }
            std::mem::swap(&mut level, &mut next);
        }
        distances
    }
}
