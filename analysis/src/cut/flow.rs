//! Maximum flow by pushing and relabelling, in sweeps, with no recursion.
//!
//! A round labels each vertex with its distance to the sink. A sweep then hands each vertex's excess down the
//! labels, one level at a time from the highest, so that flows which meet go on as one, and memory is visited in
//! order. A vertex that is stuck is relabelled from its neighbours, for a linear amount of work in each round.
//! Excess that cannot reach the sink is left where it is, since only the cut is wanted.

use super::network::{Capacity, Network, SINK, SOURCE, UNCUTTABLE, Vertex};
use super::residual::{Amount, Residual, UNREACHED};

/// How many of a vertex's arcs are compared in choosing where to push first.
const WIDEST_CHOICE: usize = 8;
/// How many arcs can be labelled afresh, in order, in the time that a stuck vertex takes to look at one.
const COST_OF_RELABELLING: usize = 8;

/// The vertices that the source still reaches after a maximum flow: the smallest side that a minimum
/// cut can leave it. The network's edges are used up.
pub(super) fn source_side(network: &mut Network) -> Vec<bool> {
    let finite = || network.edges.iter().map(|edge| edge.2).filter(|&capacity| capacity < UNCUTTABLE);
    let unit = finite().fold(0, greatest_common_divisor).max(1);
    let unlimited = (finite().sum::<Capacity>() / unit + 1).unsigned_abs();
    let amount =
        |capacity| if capacity < UNCUTTABLE { Capacity::unsigned_abs(capacity / unit) } else { unlimited };
    match unlimited {
        ..0xffff_ffff => Preflow::<u32>::new(Residual::of(network, amount)).solve(),
        0xffff_ffff..0xffff_ffff_ffff_ffff => Preflow::<u64>::new(Residual::of(network, amount)).solve(),
        _ => Preflow::<u128>::new(Residual::of(network, amount)).solve(),
    }
}

fn greatest_common_divisor(mut a: Capacity, mut b: Capacity) -> Capacity {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

struct Preflow<A> {
    graph: Residual<A>,
    /// What has come into each vertex and not gone on.
    excess: Vec<u128>,
    /// Whether any flow has ever come into each vertex.
    is_used: Vec<bool>,
    labels: Vec<u32>,
    /// For each vertex, how many of its arcs have been ruled out since it was labelled.
    tried: Vec<u32>,
    /// How many arcs this round may still look at to relabel.
    budget: usize,
    /// The vertices that have gained an excess in the level that is being swept.
    filled: Vec<Vertex>,
}

impl<A: Amount> Preflow<A> {
    fn new(graph: Residual<A>) -> Self {
        let vertices = graph.vertices();
        Self {
            graph,
            excess: vec![0; vertices],
            is_used: vec![false; vertices],
            labels: Vec::new(),
            tried: vec![0; vertices],
            budget: 0,
            filled: Vec::new(),
        }
    }

    fn solve(mut self) -> Vec<bool> {
        // A launch that many scalars share is a narrow shortcut from all of them. The first labels ignore such
        // arcs, or all the flow would crowd there and have to come back.
        let usual = self.leave_source();
        let graph = &self.graph;
        let is_wide = |arc| graph.opposite_is_open(arc) && graph.spare(graph.opposite(arc)) >= usual;
        self.labels = graph.distances(vec![SINK], is_wide);
        self.round();
        while self.holders().next().is_some() {
            self.labels = self.graph.distances(vec![SINK], |arc| self.graph.opposite_is_open(arc));
            if !self.round() {
                break;
            }
        }
        // Sending an excess back would open the way to it from the source.
        let starts = self.holders().chain([SOURCE]).collect();
        let distances = self.graph.distances(starts, |arc| self.graph.is_open(arc));
        distances.into_iter().map(|distance| distance != UNREACHED).collect()
    }

    /// Gives the source's neighbours all that they could hand on, and returns the median of that.
    fn leave_source(&mut self) -> u128 {
        let mut amounts = Vec::new();
        for arc in self.graph.arcs_of(SOURCE) {
            let head = self.graph.head(arc);
            let onward = self.graph.arcs_of(head).filter(|&arc| self.graph.head(arc) != SOURCE);
            let room = if head == SINK { u128::MAX } else { onward.map(|arc| self.graph.spare(arc)).sum() };
            let pushed = self.graph.push(arc, room);
            self.excess[head as usize] += pushed;
            amounts.push(pushed);
        }
        amounts.sort_unstable();
        amounts.get(amounts.len() / 2).copied().unwrap_or(0)
    }

    /// The vertices that have an excess.
    fn holders(&self) -> impl Iterator<Item = Vertex> {
        (SINK + 1..self.graph.vertices() as Vertex).filter(|&vertex| self.excess[vertex as usize] > 0)
    }

    fn label(&self, vertex: Vertex) -> u32 {
        self.labels[vertex as usize]
    }

    /// Returns whether the labels showed a way to the sink for any excess.
    fn round(&mut self) -> bool {
        let mut waiting: Vec<_> = self.holders().filter(|&vertex| self.label(vertex) != UNREACHED).collect();
        let has_work = !waiting.is_empty();
        self.tried.fill(0);
        self.budget = self.graph.arc_count().div_ceil(COST_OF_RELABELLING);
        while !waiting.is_empty() && self.budget > 0 {
            waiting = self.sweep(waiting);
        }
        has_work
    }

    /// Returns the vertices that were given an excess after their level had passed.
    fn sweep(&mut self, mut waiting: Vec<Vertex>) -> Vec<Vertex> {
        waiting.sort_unstable_by_key(|&vertex| self.label(vertex));
        let (mut level, mut passed) = (Vec::new(), Vec::new());
        while let Some(&highest) = level.last().or(waiting.last()) {
            let label = self.label(highest);
            level.extend(std::iter::from_fn(|| waiting.pop_if(|vertex| self.label(*vertex) == label)));
            level.sort_unstable();
            self.share_out(&level);
            for vertex in level.drain(..) {
                self.discharge(vertex);
            }
            for vertex in self.filled.drain(..) {
                match self.labels[vertex as usize] {
                    UNREACHED => {}
                    next if next == label - 1 => level.push(vertex),
                    _ => passed.push(vertex),
                }
            }
        }
        passed
    }

    fn leads_down(&self, vertex: Vertex, arc: usize) -> bool {
        self.graph.is_open(arc) && self.label(self.graph.head(arc)) == self.label(vertex) - 1
    }

    /// Pushes from a level into vertices that have had no flow, as Karp and Sipser match: those with no choice go
    /// first, and so do those whom that leaves none. Few paths then have to be rerouted.
    fn share_out(&mut self, level: &[Vertex]) {
        let mut pending = Vec::new();
        for may_choose in [false, true] {
            for &vertex in level {
                pending.push((vertex, may_choose));
                while let Some((vertex, may_choose)) = pending.pop() {
                    let Some(arc) = self.unused_way(vertex, may_choose) else { continue };
                    self.push(vertex, arc);
                    let back = self.graph.arcs_of(self.graph.head(arc));
                    let rivals =
                        back.filter(|&arc| self.graph.opposite_is_open(arc)).map(|arc| self.graph.head(arc));
                    pending.extend(
                        rivals
                            .filter(|&rival| rival != vertex && self.label(rival) == self.label(vertex))
                            .map(|rival| (rival, false)),
                    );
                }
            }
        }
    }

    /// An arc on which a vertex can hand its excess to one that has had no flow.
    fn unused_way(&self, vertex: Vertex, may_choose: bool) -> Option<usize> {
        if self.excess[vertex as usize] == 0 {
            return None;
        }
        let arcs = self.graph.arcs_of(vertex).take(WIDEST_CHOICE);
        let mut ways =
            arcs.filter(|&arc| !self.is_used[self.graph.head(arc) as usize] && self.leads_down(vertex, arc));
        ways.next().filter(|_| may_choose || ways.next().is_none())
    }

    /// Hands on all of a vertex's excess, unless it has no way left or the round is over.
    fn discharge(&mut self, vertex: Vertex) {
        let (at, arcs) = (vertex as usize, self.graph.arcs_of(vertex));
        while self.excess[at] > 0 && self.labels[at] != UNREACHED {
            let mut untried = arcs.start + self.tried[at] as usize..arcs.end;
            if let Some(arc) = untried.find(|&arc| self.leads_down(vertex, arc)) {
                self.tried[at] = (arc - arcs.start) as u32;
                self.push(vertex, arc);
            } else if self.budget > 0 {
                self.budget = self.budget.saturating_sub(arcs.len());
                let open = arcs.clone().filter(|&arc| self.graph.is_open(arc));
                let nearest = open.map(|arc| self.label(self.graph.head(arc))).min();
                (self.labels[at], self.tried[at]) =
                    (nearest.map_or(UNREACHED, |label| label.saturating_add(1)), 0);
            } else {
                return;
            }
        }
    }

    fn push(&mut self, vertex: Vertex, arc: usize) {
        let (head, pushed) = (self.graph.head(arc), self.graph.push(arc, self.excess[vertex as usize]));
        if head != SINK && self.excess[head as usize] == 0 {
            self.filled.push(head);
        }
        self.is_used[head as usize] = true;
        self.excess[vertex as usize] -= pushed;
        self.excess[head as usize] += pushed;
    }
}
