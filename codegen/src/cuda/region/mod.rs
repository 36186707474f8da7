//! Writes a region in either of its forms.

mod dynamic;
mod graph;
mod persistent;
mod residents;
mod steps;
mod tiles;
mod width;
mod writer;

pub(super) use dynamic::templates as dynamic_templates;
pub use graph::{GraphKernel, Node};
use std::sync::Arc;

use syncut_ir::{Scalar, SideTable};

use super::code::Writer;
use super::facts::streams;
use super::schedule::{self, Turn};
use super::{Build, Compiled, Structs, abi};
use crate::plan::{
    AllocationId, Distribution, Form, Home, Kernel, PhaseId, Plan, Reached, Reg, Region, RegionId, RegionOp,
    Schedule, Shape, Supply, Team, ops, slot,
};
use tiles::StencilCode;
pub(crate) use width::block_threads;
use writer::{PhaseCode, RegionWriter};

/// What both forms call.
pub(super) const TEMPLATES: [&str; 5] = [
    include_str!("team.cuh"),
    include_str!("region.cuh"),
    include_str!("phases.cuh"),
    include_str!("reductions.cuh"),
    include_str!("scans.cuh"),
];

/// What a tailored region calls too.
pub(super) const TAILORED_TEMPLATES: [&str; 3] =
    [include_str!("residents.cuh"), include_str!("tiles.cuh"), include_str!("mending.cuh")];

/// A phase whose number of points is a constant compiles to far less, and counts as a fraction of one.
const MOST_INLINED_PHASES: usize = 24;
const CONSTANT_PHASES_TO_ONE: usize = 3;

/// How regions are built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Style {
    /// The form and the grid.
    pub shape: Shape,
    /// What the phases may assume. In a compact build, every buffer has fewer than [`abi::COMPACT_LIMIT`] elements.
    pub build: Build,
    /// Whether it can pause and resume. Few runs need that, and it costs a persistent kernel registers.
    pub resumes: bool,
    /// Whether it runs the host's code as it stands.
    pub is_dynamic: bool,
}

impl Style {
    /// One that serves for these needs. There is only one for graphs.
    pub fn new(shape: Shape, build: Build, resumes: bool) -> Self {
        match shape {
            Shape::Graph => Self { shape, build: Build::General, resumes: true, is_dynamic: false },
            _ => Self { shape, build, resumes, is_dynamic: false },
        }
    }

    /// The same as a dynamic region, which can always resume.
    #[must_use]
    pub fn dynamic(self) -> Self {
        Self { resumes: true, is_dynamic: true, ..self }
    }
}

/// Which build of a region is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The region.
    pub region: RegionId,
    /// The phases that it has.
    pub reached: Reached,
    /// How it is built.
    pub style: Style,
    /// The allocations whose buffers the launcher brings, so that the region need not look for room in each iteration.
    pub supplied: Vec<AllocationId>,
    /// What it is specialised for, if anything.
    pub constants: Option<Constants>,
}

/// What a specialised build takes to be the same in all its visits. The CUDA compiler then knows how many points each
/// thread has, divides by constants, and proves most bounds checks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constants {
    /// The blocks of the team.
    pub blocks: u64,
    /// The values of some of the region's inputs. That of a buffer is its length.
    pub inputs: Vec<(Reg, Scalar)>,
}

impl Variant {
    /// The one that has all the phases, and so serves any visit.
    pub fn whole(plan: &Plan, region: RegionId, style: Style) -> Self {
        let reached =
            plan.regions[region].phases.iter().map(|(id, _)| id).filter(|_| !style.is_dynamic).collect();
        Self { region, reached, style, supplied: Vec::new(), constants: None }
    }

    /// Whether it may have other arrays and checkpoints than its region, since no visit goes on in another build.
    pub(crate) fn can_be_tailored(&self) -> bool {
        self.constants.is_some() && !self.style.resumes && self.style.build == Build::Compact
    }

    /// The blocks of its team, if the card allows so many. A team that shares out the tree of a reduction point by point
    /// must be a power of two, with no more threads than the tree has leaves. A narrow one gives each thread two.
    pub fn team_blocks(&self, plan: &Plan, most: u64) -> u64 {
        let shares_tree = |&phase: &PhaseId| {
            let phase = &plan.regions[self.region].phases[phase];
            (phase.distribution == Distribution::Deferred || self.can_be_tailored())
                && matches!(&plan.kernels[phase.kernel].schedule, Schedule::Reduce(parts) if !parts.is_free())
        };
        if self.style.shape == Shape::Graph || !self.reached.iter().any(shares_tree) {
            return most;
        }
        let leaves = if self.style.shape == Shape::Wide { abi::LEAVES } else { abi::LEAVES / 2 };
        1 << most.min(leaves / Region::THREADS as u64).ilog2()
    }

    /// Whether its phases are functions of their own. The time to compile one function grows faster than its size, up
    /// to minutes, but a call costs a phase some hundred cycles.
    pub fn calls_phases(&self, plan: &Plan) -> bool {
        let is_constant =
            |&&phase: &&PhaseId| match &plan.kernels[plan.regions[self.region].phases[phase].kernel].schedule
            {
                Schedule::Threads { count, .. } => count.known().is_some(),
                Schedule::Reduce(parts) => parts.segments.known().and(parts.length.known()).is_some(),
                _ => false,
            };
        let constant = self.reached.iter().filter(is_constant).count();
        self.style.shape != Shape::Graph
            && self.constants.is_none()
            && self.reached.len() - constant + constant / CONSTANT_PHASES_TO_ONE > MOST_INLINED_PHASES
    }
}

/// What a launcher must know about a region's CUDA form.
#[derive(Clone, Debug, Default)]
pub struct CompiledRegion {
    /// As in its [`Variant`]. The addresses of their buffers follow the inputs.
    pub supplied: Vec<AllocationId>,
    /// All the memory that it needs, if it is tailored.
    pub supply: Option<Arc<Supply>>,
    /// The bytes of partial results for each block.
    pub workspace_bytes: u64,
    /// Whether those must start as zeros, since they hold counters or stamps.
    pub needs_zeros: bool,
    /// The most scalars in the tuple of an ordered scan, for [`abi::context::barrier_and_slots`].
    pub scanned_scalars: usize,
    /// Whether its threads keep arrays on the heap.
    pub uses_heap: bool,
    /// The words for registers when a persistent kernel hands back.
    pub saved_words: u64,
    /// The bytes of the copy in device memory of what the blocks keep for themselves.
    pub home_bytes: u64,
    /// The `__global__` functions. A persistent kernel is the only one.
    pub kernels: Vec<GraphKernel>,
    /// A graph's nodes, in order.
    pub nodes: Vec<Node>,
    /// The words that a graph's nodes share.
    pub state_words: u64,
}

/// The scalars in a kernel's tuple, if it is an ordered scan.
fn scanned_in_order(kernel: &Kernel) -> usize {
    match &kernel.schedule {
        Schedule::Scan(parts) if kernel.is_ordered_scan() => parts.neutral.len(),
        _ => 0,
    }
}

pub(super) fn write(
    plan: &Plan,
    variant: &Variant,
    block_threads: u32,
    structs: &mut Structs,
) -> CompiledRegion {
    if variant.style.is_dynamic {
        return dynamic::write(plan, variant.region, variant.style, structs);
    }
    let (region, mut phases) = (&plan.regions[variant.region], SideTable::default());
    let Style { shape, build, .. } = variant.style;
    let (mut facts, form) =
        (CompiledRegion { supplied: variant.supplied.clone(), ..CompiledRegion::default() }, shape.form());
    let constants = variant.constants.iter().flat_map(|known| known.inputs.clone());
    let constants: SideTable<_, _> = constants.filter(|&(reg, _)| !plan.is_buffer(reg)).collect();
    let (written, mut post_bytes) = (region.written_by(&region.body), 0);
    for (id, phase) in variant.reached.iter().map(|&id| (id, &region.phases[id])) {
        let kernel = &plan.kernels[phase.kernel];
        let has_reciprocal = |reg| !written.contains(&reg) && !constants.contains_idx(reg);
        let mut compiled = Compiled::for_phase(plan, kernel, build, &has_reciprocal);
        compiled.routes = residents::routes(plan, phase);
        if shape == Shape::Wide {
            // What the region has made may be a replica, and is likely to be read again soon.
            compiled.streamed = streams(plan, kernel);
            compiled.streamed.retain(|buffer| !written.contains(buffer));
        }
        let has_passes = matches!(shape, Shape::Wide | Shape::Graph) && kernel.can_scan_in_passes(plan);
        let mut threads = Region::THREADS as u32;
        if let Schedule::Blocks { .. } = kernel.schedule {
            let own = compiled.threads.filter(|_| form == Form::Graph);
            threads = own.map_or(threads, |own| own.min(threads));
            compiled.threads = Some(threads);
        }
        // A graph's nodes finish their own reductions.
        let distribution = match (phase.distribution, form) {
            (Distribution::Deferred, Form::Graph) => Distribution::Divided,
            (own, _) => own,
        };
        let is_deferred = distribution == Distribution::Deferred;
        if distribution == Distribution::Divided {
            facts.scanned_scalars = facts.scanned_scalars.max(scanned_in_order(kernel));
        }
        facts.uses_heap |= kernel.effects.uses_heap;
        let tuple_bytes = compiled.tuple_bytes as u64;
        let bytes = match tuple_bytes {
            0 => 0,
            _ if compiled.partial_bytes > 0 => compiled.partial_bytes,
            // With its stop bit, in whole parcels.
            _ if is_deferred && shape == Shape::Cluster => (tuple_bytes + 1).next_multiple_of(16),
            // Half of each word is its stamp.
            _ if is_deferred => 2 * tuple_bytes,
            // A scan keeps a flag beside each tuple. In two passes, it has one for each warp too.
            _ => {
                (tuple_bytes.next_multiple_of(8) + 8)
                    * if has_passes { u64::from(abi::SMALL_TEAM) + 1 } else { 1 }
            }
        };
        let offset = if is_deferred && shape.team() != Team::Grid {
            post_bytes += 2 * bytes;
            post_bytes - 2 * bytes
        } else {
            facts.needs_zeros |= matches!(kernel.schedule, Schedule::Reduce(_));
            facts.workspace_bytes += 2 * bytes;
            facts.workspace_bytes - 2 * bytes
        };
        let shared_bytes =
            kernel.block_bytes.known().unwrap_or(plan.target.shared_bytes).min(plan.target.shared_bytes)
                as u32;
        let name = structs.name(plan, kernel, &compiled);
        let turn = Turn { form, distribution, name, offset, bytes, has_passes };
        let dealt = residents::step(plan, (id, phase), &turn.post("outgoing"));
        let steps = dealt
            .map_or_else(|| schedule::with(plan, kernel, |mapping| mapping.steps(&turn)), |step| vec![step]);
        phases.insert(id, PhaseCode { turn, steps, threads, shared_bytes, divisors: compiled.divisors });
    }

    let (mut slots, mut words, mut places) =
        (0, post_bytes * u64::from(abi::SMALL_TEAM) / 8, SideTable::default());
    let (phases_bytes, blocks) =
        (region.passing_bytes(plan) as u64, variant.constants.as_ref().map_or(1, |known| known.blocks));
    let mut shared_bytes = phases_bytes;
    for (id, array) in region.allocations.iter() {
        let element = plan.registers[array.dst].element().bytes() as u64;
        let (next, size) = match (array.home, array.known_count()) {
            (Home::Device, _) | (_, None) => (&mut slots, 1),
            (Home::Replicas, Some(count)) => (&mut words, (count * element).div_ceil(8).max(1)),
            (home, Some(count)) => (&mut shared_bytes, home.chip_bytes(count, element, blocks)),
        };
        places.insert(id, (*next, size));
        *next += size * array.buffers() as u64;
    }
    let (slots, words) = (slots.max(1), words.max(1));
    // Two words a slot, and three for the arena.
    facts.home_bytes = 8 * (2 * slots + words + 3);

    let (mut supplied, mut buffers) = (SideTable::default(), 0);
    for &id in &variant.supplied {
        supplied.insert(id, buffers);
        buffers += region.allocations[id].buffers();
    }

    let stencils = region
        .stencils
        .iter()
        .map(|own| (own.0, StencilCode::new(plan, own, structs, &mut facts.workspace_bytes)))
        .collect();
    let counters = facts.workspace_bytes;
    if ops(&region.body).any(|op| matches!(op, RegionOp::MeetNeighbours(_))) {
        (facts.workspace_bytes, facts.needs_zeros) = (counters + 8 * abi::COUNTER_WORDS, true);
    }
    let own_shared_bytes =
        if shared_bytes > phases_bytes || !region.stencils.is_empty() { shared_bytes as u32 } else { 0 };

    let writer = RegionWriter {
        stencils,
        counters,
        shared_bytes: own_shared_bytes,
        out: Writer::for_region(plan),
        plan,
        region,
        form,
        name: format!("region_{}", slot(variant.region)),
        sizes: format!("<{slots}, {words}>"),
        phases,
        places,
        supplied,
        buffers,
        constants,
    };
    structs.text += &format!("\n{}", structs.place(&region.origin));
    structs.text += &match form {
        Form::Persistent => persistent::write(writer, shape, block_threads, &mut facts),
        Form::Graph => graph::write(writer, &mut facts),
    };
    facts
}
