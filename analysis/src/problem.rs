//! What the solver sees of a program: scalars, how they depend on each other, and who needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use petgraph::graph::{DiGraph, NodeIndex};

use crate::Prices;

/// A scalar, or a junction through which scalars depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(pub(crate) NodeIndex);

/// The whole function, or a branch or loop inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region(u32);

/// Why the host needs a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HostUse {
    /// It is the size of an array.
    Size,
    /// The entry point returns it, or it is a constant that functions use.
    Result,
    /// A function returns it to a caller, which expects it on the host.
    ReturnedToCaller,
    /// It decides a branch that stays on the host.
    BranchCondition,
    /// It decides how long a loop that stays on the host goes on.
    LoopCondition,
    /// It is a position in an array that the host slices or updates.
    Index,
    /// It is an argument of a function that runs on the host.
    Argument,
    /// It shapes a kernel launch, or is the neutral element of its operator.
    Launch,
    /// It is an operand of some other statement that runs on the host.
    Operand,
    /// It is printed.
    Trace,
    /// It is a check that must pass before the host loops, allocates, divides or indexes.
    Guard,
    /// It leaves a case of a branch, and delaying its read would make runs pay that skip the case.
    RareResult,
    /// Its users are cheaper on the host.
    CheaperOnHost,
    /// An attribute pins its user to the host.
    Attribute,
}

impl fmt::Display for HostUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Size => "the size of an array",
            Self::Result => "a result",
            Self::ReturnedToCaller => "a result for the caller",
            Self::BranchCondition => "the condition of a branch",
            Self::LoopCondition => "the condition of a loop",
            Self::Index => "a position in an array",
            Self::Argument => "an argument of a host function",
            Self::Launch => "a kernel launch",
            Self::Operand => "a host operation",
            Self::Trace => "a trace",
            Self::Guard => "a check that guards host code",
            Self::RareResult => "a result that only some cases of a branch read",
            Self::CheaperOnHost => "code that is cheaper there",
            Self::Attribute => "a statement that is pinned there",
        })
    }
}

/// Whether a branch or loop can run on one thread of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mobility {
    /// It can move by itself.
    Free,
    /// It can move only as part of an enclosing region: by itself it would have to copy large results.
    WithParent,
    /// It cannot move, and so no enclosing region can.
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Computation,
    /// Cannot itself be read back.
    Junction,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeData {
    pub kind: Kind,
    pub region: Region,
    pub hazardous: bool,
    /// Whether reading it takes a launch first.
    pub needs_launch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependency {
    Value,
    /// Counts only where running ahead of the check could do harm.
    Check,
}

/// Something that is true or false of a solution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// The device computes the node.
    Computed(Node),
    /// The device computes the node, and the host does not read it.
    Kept(Node),
    /// The region runs on the device, by itself or inside another. This can only excuse a charge.
    Moved(Region),
    /// Always true.
    Always,
    /// Never true.
    Never,
}

/// What something costs each time that its region runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// In parts, of which [`PARTS_OF_A_SYNC`] make one.
    pub(crate) sync_parts: i64,
    pub(crate) launches: i64,
    pub(crate) steps: i64,
}

pub(crate) const PARTS_OF_A_SYNC: i64 = 32;

impl Cost {
    /// One launch.
    pub const LAUNCH: Self = Self::launches(1);

    /// Waits of the host.
    pub const fn syncs(syncs: u32) -> Self {
        Self { sync_parts: syncs as i64 * PARTS_OF_A_SYNC, launches: 0, steps: 0 }
    }

    /// Launches of small kernels.
    pub const fn launches(launches: u32) -> Self {
        Self { sync_parts: 0, launches: launches as i64, steps: 0 }
    }

    /// Scalar statements on one GPU thread.
    pub const fn steps(steps: u32) -> Self {
        Self { sync_parts: 0, launches: 0, steps: steps as i64 }
    }

    /// Reads that may happen in every run or in none. Each counts for so little that it buys no launch,
    /// only what is as good as free.
    pub(crate) const fn possible_syncs(syncs: u32) -> Self {
        Self { sync_parts: syncs as i64, launches: 0, steps: 0 }
    }

    /// A read that is as likely to happen as not.
    pub(crate) const EVEN_SYNC: Self = Self { sync_parts: PARTS_OF_A_SYNC / 2, launches: 0, steps: 0 };

    pub(crate) const fn plus(self, other: Self) -> Self {
        Self {
            sync_parts: self.sync_parts + other.sync_parts,
            launches: self.launches + other.launches,
            steps: self.steps + other.steps,
        }
    }

    /// A cost whose price would be negative is free.
    pub(crate) const fn minus(self, other: Self) -> Self {
        self.plus(Self { sync_parts: -other.sync_parts, launches: -other.launches, steps: -other.steps })
    }
}

/// Paid when one state holds, unless another does. With no cost, it cannot be paid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub when: State,
    pub unless: State,
    pub cost: Option<(Cost, Region)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeats {
    Once,
    Times(u64),
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct RegionData {
    pub parent: Region,
    pub repeats: Repeats,
    pub mobility: Mobility,
    /// On the device exactly if the region moves whole.
    pub gate: Node,
}

/// The host needs `node`, unless `region` moves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub node: Node,
    pub region: Region,
    pub reason: HostUse,
    /// If not, it only explains a read that the prices lead to.
    pub is_enforced: bool,
}

/// The scalar dataflow of one function, in any IR.
///
/// A use inside a kernel needs no mention: a kernel can take a scalar from either side.
///
/// A [`Node`] or [`Region`] belongs to the problem that made it. With another problem, a method may panic.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) graph: DiGraph<NodeData, Dependency>,
    pub(crate) regions: Vec<RegionData>,
    pub(crate) needs: Vec<Need>,
    pub(crate) charges: Vec<Charge>,
    /// With none, only reads count.
    pub(crate) prices: Option<Prices>,
    /// Unless it states all its rules and charges itself, as the pass's own do.
    pub(crate) annotations: Option<Annotations>,
}

/// What another compiler says beside the graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Annotations {
    pub labels: BTreeMap<Node, String>,
    /// Each launch, by the first node that was made after it, and its region.
    pub launches: BTreeSet<(usize, Region)>,
}

impl Default for Problem {
    fn default() -> Self {
        Self::new()
    }
}

impl Region {
    /// The function itself, which runs on the host.
    pub const ROOT: Self = Self(0);

    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Problem {
    /// A function with nothing in it, in which only reads count, and those in deeper loops first.
    pub fn new() -> Self {
        let mut problem = Self {
            graph: DiGraph::new(),
            regions: Vec::new(),
            needs: Vec::new(),
            charges: Vec::new(),
            prices: None,
            annotations: Some(Annotations::default()),
        };
        let gate = problem.junction(Region::ROOT);
        problem.regions.push(RegionData {
            parent: Region::ROOT,
            repeats: Repeats::Once,
            mobility: Mobility::Pinned,
            gate,
        });
        problem
    }

    /// A function with nothing in it, whose time is to be minimised. Each read costs a sync. What moves in a region
    /// between two [launches](Self::launch) shares one kernel, which costs a launch, and each node of a region that moves
    /// whole costs a step. A problem that is [charged](Self::charge) for any launch pays only what it is charged.
    pub fn with_prices(prices: Prices) -> Self {
        Self { prices: Some(prices), ..Self::new() }
    }

    /// One that states every rule and charge itself, and has no labels.
    pub(crate) fn bare(prices: Option<Prices>) -> Self {
        Self { prices, annotations: None, ..Self::new() }
    }

    /// Names a node in [listings](Self::listing) and errors. A branch or a loop goes by the label of its [gate](Self::gate).
    pub fn label(&mut self, node: Node, label: impl Into<String>) -> Node {
        self.annotations.get_or_insert_default().labels.insert(node, label.into());
        node
    }

    /// The host launches a kernel here, after the nodes that have been made so far. That pins the region.
    pub fn launch(&mut self, region: Region) {
        self.restrict(region, Mobility::Pinned);
        self.annotations.get_or_insert_default().launches.insert((self.graph.node_count(), region));
    }

    /// Makes a region pay for the kernel of one thread at `site` whenever `state` holds. An empty site gets a new kernel.
    pub(crate) fn needs_kernel(&mut self, state: State, region: Region, site: &mut Option<Node>) {
        let site = *site.get_or_insert_with(|| {
            let site = self.junction(region);
            self.charge(State::Computed(site), State::Moved(region), Cost::LAUNCH, region);
            site
        });
        self.implies(state, site);
    }

    fn node(&mut self, kind: Kind, region: Region) -> Node {
        Node(self.graph.add_node(NodeData { kind, region, hazardous: false, needs_launch: false }))
    }

    fn region(&mut self, parent: Region, repeats: Repeats) -> Region {
        let gate = self.junction(parent);
        self.regions.push(RegionData { parent, repeats, mobility: Mobility::Free, gate });
        if repeats != Repeats::Once {
            self.hazard(gate);
        }
        Region(self.regions.len() as u32 - 1)
    }

    /// A scalar that is read from an array in device memory.
    pub fn read(&mut self, region: Region) -> Node {
        let node = self.node(Kind::Read, region);
        self.hazard(node);
        node
    }

    /// A scalar that either side can compute. With no inputs, it is a value that the host has.
    pub fn computation(&mut self, region: Region) -> Node {
        self.node(Kind::Computation, region)
    }

    /// A point that depends on scalars but cannot be read back: only its inputs or its users can.
    pub fn junction(&mut self, region: Region) -> Node {
        self.node(Kind::Junction, region)
    }

    /// A branch, with all its cases.
    pub fn branch(&mut self, parent: Region) -> Region {
        self.region(parent, Repeats::Once)
    }

    /// A loop. Unless its trip count is known, one read or launch in it outweighs all the reads outside.
    pub fn looping(&mut self, parent: Region, trips: Option<u64>) -> Region {
        self.region(parent, trips.map_or(Repeats::Unknown, Repeats::Times))
    }

    /// The junction that is on the device exactly if the region moves whole. Every result of the region
    /// must depend on it.
    pub fn gate(&self, region: Region) -> Node {
        self.regions[region.index()].gate
    }

    /// `user` is computed from `input`, so it must move if `input` is not read back.
    pub fn depends(&mut self, user: Node, input: Node) {
        self.graph.add_edge(input.0, user.0, Dependency::Value);
    }

    /// `user` is only valid once `check` has passed. The host may still run ahead of the check, unless
    /// that could lead it to a [hazard](Self::hazard) or to a use other than [`HostUse::Result`].
    pub fn guarded_by(&mut self, user: Node, check: Node) {
        self.graph.add_edge(check.0, user.0, Dependency::Check);
    }

    /// Computing `node` from unchecked inputs could crash or hang the host. Reads and loops are hazards.
    pub fn hazard(&mut self, node: Node) {
        self.graph[node.0].hazardous = true;
    }

    /// A solution in which `when` holds and `unless` does not pays `cost` each time that `region` runs.
    /// The charge is never made if `when` is [`State::Moved`].
    pub fn charge(&mut self, when: State, unless: State, cost: Cost, region: Region) {
        self.charges.push(Charge { when, unless, cost: Some((cost, region)) });
    }

    /// Reading `node` takes a launch too: it is nowhere in memory unless the host wants it.
    pub(crate) fn launch_to_read(&mut self, node: Node) {
        self.graph[node.0].needs_launch = true;
    }

    /// The device must compute `node` in any solution in which `state` holds.
    pub(crate) fn implies(&mut self, state: State, node: Node) {
        self.charges.push(Charge { when: state, unless: State::Computed(node), cost: None });
    }

    /// Limits how a region can move.
    pub fn restrict(&mut self, mut region: Region, mobility: Mobility) {
        while self.regions[region.index()].mobility < mobility {
            self.regions[region.index()].mobility = mobility;
            if mobility == Mobility::Pinned {
                region = self.regions[region.index()].parent;
            }
        }
    }

    /// How a region can move, given what has been added so far.
    pub(crate) fn mobility(&self, region: Region) -> Mobility {
        self.regions[region.index()].mobility
    }

    /// The host needs `node`, whatever moves. This pins the region that computes it.
    pub fn host_use(&mut self, node: Node, reason: HostUse) {
        self.restrict(self.graph[node.0].region, Mobility::Pinned);
        self.host_use_unless_moved(Region::ROOT, node, reason);
    }

    /// The host needs `node` unless `region` moves, as for the region's own condition.
    pub fn host_use_unless_moved(&mut self, region: Region, node: Node, reason: HostUse) {
        self.needs.push(Need { node, region, reason, is_enforced: true });
    }

    /// If the host turns out to have `node`, this is why.
    pub(crate) fn explain(&mut self, region: Region, node: Node, reason: HostUse) {
        self.needs.push(Need { node, region, reason, is_enforced: false });
    }

    pub(crate) fn enforced_needs(&self) -> impl Iterator<Item = &Need> {
        self.needs.iter().filter(|need| need.is_enforced)
    }

    /// The region in which a node was made.
    pub(crate) fn region_of(&self, node: Node) -> Region {
        self.graph[node.0].region
    }
}
