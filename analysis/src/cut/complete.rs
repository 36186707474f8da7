//! Adds to another compiler's problem the rules and prices that the pass states for itself.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::problem::{Charge, Kind};
use crate::{Cost, Node, Problem, Region, State};

impl Problem {
    /// The problem that is solved. Its first nodes are this one's.
    pub(crate) fn completed(&self) -> Cow<'_, Self> {
        let Some(annotations) = &self.annotations else { return Cow::Borrowed(self) };
        let mut whole = Self { annotations: None, ..self.clone() };
        let has_own_prices =
            self.charges.iter().any(|charge| charge.cost.is_some_and(|(cost, _)| cost.launches != 0));
        let (gates, mut sites) = (self.gates(), BTreeMap::<Region, Option<Node>>::new());
        for node in self.graph.node_indices().map(Node) {
            let (at, region) = (node.0.index(), self.region_of(node));
            for (_, launching) in annotations.launches.range((at, Region::ROOT)..(at + 1, Region::ROOT)) {
                // The branches and loops around a launch stand between the nodes before and after them too.
                self.outwards(*launching).for_each(|around| _ = sites.remove(&around));
            }
            let moved = State::Computed(self.gate(region));
            if region != Region::ROOT {
                // The host cannot read from the middle of a kernel.
                whole.charges.push(Charge { when: moved, unless: State::Kept(node), cost: None });
            }
            let is_code = self.graph[node.0].kind == Kind::Computation || gates.contains_key(&node);
            if is_code && self.prices.is_some() && !has_own_prices {
                whole.needs_kernel(State::Computed(node), region, sites.entry(region).or_default());
                whole.charge(moved, State::Never, Cost::steps(1), region);
            }
        }
        Cow::Owned(whole)
    }

    /// The branch or loop of each gate.
    pub(crate) fn gates(&self) -> BTreeMap<Node, Region> {
        (1..self.regions.len()).map(|at| (self.regions[at].gate, Region::at(at))).collect()
    }

    /// A region, and each one around it.
    pub(crate) fn outwards(&self, region: Region) -> impl Iterator<Item = Region> + '_ {
        std::iter::successors(Some(region), |&inner| {
            (inner != Region::ROOT).then(|| self.regions[inner.index()].parent)
        })
    }
}
