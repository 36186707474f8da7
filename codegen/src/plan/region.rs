//! Device regions: host code that the device runs, with the kernels that it would launch.
//!
//! Every thread of the grid runs the region's scalar code for itself and gets the same values, so all
//! agree on each branch without talking.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Range, RangeInclusive};

use la_arena::{Arena, Idx};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use syncut_ir::{Origin, descend};

use super::atom::{Atom, Reg, regs};
use super::instr::{Block, Instr, LoopId, Nesting, ops, walk};
use super::kernel::{Kernel, Schedule};
use super::resident::{Deal, Held, Home};
use super::stencil::{Stencil, StencilId};
use super::{KernelId, LiteralId, Plan};

/// A place where a region makes an array.
pub type AllocationId = Idx<Allocation>;
/// A kernel's turn in a region.
pub type PhaseId = Idx<Phase>;
/// A place where a region can hand back to the host, and later resume. They are numbered in order.
pub type CheckpointId = Idx<Checkpoint>;

/// Host code that can run on the device.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its first loop, or else its first read.
    pub origin: Origin,
    /// Whether that loop stays on the host if the region does, since no smaller region has it.
    pub is_one_loop: bool,
    /// All its loops that launch or read.
    pub loops: Vec<LoopId>,
    /// The code, unless it recurses.
    pub body: Block<RegionOp>,
    /// Whether it must, or may, run the host's code as it stands.
    pub dynamism: Dynamism,
    /// The inputs that have its constant arrays.
    pub literals: Vec<(LiteralId, Reg)>,
    /// The host's registers that it may read.
    pub inputs: Vec<Reg>,
    /// The registers that the host gets back.
    pub outputs: Vec<Reg>,
    /// The host's handles that end with it.
    pub released: Vec<Reg>,
    /// An input that the launcher sets to the number of blocks in the grid.
    pub blocks: Reg,
    /// Where it makes arrays.
    pub allocations: Arena<Allocation>,
    /// The kernels that it runs.
    pub phases: Arena<Phase>,
    /// Where it can hand back.
    pub checkpoints: Arena<Checkpoint>,
    /// Its runs of sweeps, once it is tailored.
    pub stencils: Arena<Stencil>,
    /// For some of its inputs, a register that stands for all that may share their buffers. The others may share any.
    pub groups: FxHashMap<Reg, Reg>,
}

/// When a region is dynamic: its kernel then runs the host's own code, with a stack, a pool of memory and barriers that are
/// found as it goes. That costs each phase a microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dynamism {
    /// Never, since its inputs settle the sizes of all its arrays.
    Never,
    /// When its arrays of changing sizes might take much memory.
    ForMemory,
    /// As a persistent kernel, since it also has so many phases that it would take too long to compile.
    ForCode,
    /// Always.
    ForRecursion,
}

impl Region {
    /// The threads in each block. A multiprocessor holds one block at 128 registers a thread, or two at 64.
    pub const THREADS: i64 = 512;

    /// Where it can take over one of its outermost loops from the host, at the start of an iteration.
    pub fn head_of(&self, looping: LoopId) -> Option<CheckpointId> {
        let instr = self.body.iter().find(|instr| instr.loop_id() == Some(looping))?;
        let head = instr.blocks()[0].iter().find_map(|instr| instr.op()?.checkpoint())?;
        self.checkpoints[head].can_take_over.then_some(head)
    }

    /// The registers that one of its instructions reads, apart from those of nested blocks.
    pub fn reads(&self, instr: &Instr<RegionOp>, plan: &Plan) -> impl Iterator<Item = Reg> + use<> {
        regs(instr.operands_with(|op| match op {
            &RegionOp::Load { buffer, position, .. } => smallvec![buffer.into(), position],
            RegionOp::Alloc(_, made) => {
                made.iter().flat_map(|&id| &self.allocations[id].shape).copied().collect()
            }
            &RegionOp::Run(id) => {
                let Phase { kernel, scratch, spill, .. } = self.phases[id];
                plan.kernels[kernel].inputs().chain(scratch).chain(spill).map(Atom::Reg).collect()
            }
            RegionOp::Barrier(finished) | RegionOp::AllReduce(finished) => {
                let kernels = finished.iter().map(|&id| &plan.kernels[self.phases[id].kernel]);
                kernels.flat_map(needed_to_finish).map(Atom::Reg).collect()
            }
            &RegionOp::Hold(id) => {
                self.phases[id].held.iter().flat_map(|held| &held.inputs).map(|&reg| reg.into()).collect()
            }
            &RegionOp::Sweep(id) => {
                let Stencil { inputs, outputs, uniforms, limit, .. } = &self.stencils[id];
                let outer = inputs.iter().chain(outputs).map(|pair| &pair.1);
                outer.chain(uniforms).map(|&reg| reg.into()).chain([*limit]).collect()
            }
            RegionOp::Pause(_) | RegionOp::MeetNeighbours(_) => SmallVec::new(),
        }))
    }

    /// The registers that one of its instructions writes, apart from those of nested blocks.
    pub fn writes(&self, instr: &Instr<RegionOp>) -> SmallVec<[Reg; 2]> {
        instr.writes_with(|op| match op {
            RegionOp::Load { dst, .. } => smallvec![*dst],
            RegionOp::Alloc(_, made) => made.iter().map(|&id| self.allocations[id].dst).collect(),
            &RegionOp::Sweep(id) => self.stencils[id].passed.into_iter().collect(),
            _ => SmallVec::new(),
        })
    }

    /// The shared memory that its phases and its tiles take turns with.
    pub(crate) fn passing_bytes(&self, plan: &Plan) -> i64 {
        let most = plan.target.shared_bytes;
        let phases = self
            .phases
            .values()
            .map(|phase| plan.kernels[phase.kernel].block_bytes.known().unwrap_or(most).min(most));
        let bytes = phases
            .chain(self.stencils.values().map(|stencil| stencil.tiling.shared_bytes))
            .max()
            .unwrap_or(0);
        (bytes + 15) / 16 * 16
    }

    /// The registers that some of its code writes.
    pub fn written_by(&self, code: &[Instr<RegionOp>]) -> BTreeSet<Reg> {
        walk(code).flat_map(|instr| self.writes(instr)).collect()
    }
}

/// The parameters that a deferred reduction reads when it combines the blocks' totals and stores the result.
fn needed_to_finish(kernel: &Kernel) -> Vec<Reg> {
    let Schedule::Reduce(parts) = &kernel.schedule else { return Vec::new() };
    let in_code = walk(&parts.operator.body).chain(walk(&parts.store)).flat_map(Instr::reads);
    let read = regs(parts.neutral.iter().chain(&parts.operator.results).chain([&parts.length]).copied())
        .chain(in_code);
    read.filter(|reg| kernel.params.contains(reg)).collect()
}

/// The phases of a region that a run may reach. The rest need not be compiled.
pub type Reached = BTreeSet<PhaseId>;

/// An operation of a region.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum RegionOp {
    /// Fetches one element, in every thread.
    Load { dst: Reg, buffer: Reg, position: Atom },
    /// Makes arrays. If the arena has no room, the region hands back, and does this again on resuming.
    Alloc(CheckpointId, Vec<AllocationId>),
    /// Runs a kernel's code.
    Run(PhaseId),
    /// Waits for the whole grid, and ends the region if a phase has failed. Then each block finishes
    /// these reductions for itself.
    Barrier(Vec<PhaseId>),
    /// The same, except that no block learns what the others have done to memory, which makes it quicker. Only the
    /// phases up to the last of these reductions may have failed.
    AllReduce(Vec<PhaseId>),
    /// Hands back if the launch has run for as long as it may. Every loop with an operation starts with one.
    Pause(CheckpointId),
    /// Once it is tailored: loads what a phase of the next loop keeps in registers.
    Hold(PhaseId),
    /// Once it is tailored: makes several sweeps on tiles, and ends with a barrier.
    Sweep(StencilId),
    /// Once it is tailored: a barrier with only the blocks that are so much further round the team.
    MeetNeighbours(Vec<i64>),
}

impl RegionOp {
    /// Whether every block waits here for the others.
    pub fn is_meeting(&self) -> bool {
        matches!(self, Self::Barrier(_) | Self::AllReduce(_) | Self::Sweep(_))
    }

    /// The phases that some code runs.
    pub fn phases(code: &[Instr<Self>]) -> impl Iterator<Item = PhaseId> {
        ops(code).filter_map(|op| if let Self::Run(phase) = *op { Some(phase) } else { None })
    }

    /// Whether no run comes to some code. One that does comes to all of its phases, and to some arm of each of its branches.
    pub fn is_ruled_out(code: &[Instr<Self>], is_reached: &dyn Fn(PhaseId) -> bool) -> bool {
        code.iter().any(|instr| match instr {
            Instr::Op(Self::Run(phase)) => !is_reached(*phase),
            Instr::If { .. } | Instr::For { .. } | Instr::While { .. } => {
                instr.blocks().into_iter().all(|nested| descend(|| Self::is_ruled_out(nested, is_reached)))
            }
            _ => false,
        })
    }

    /// Where it can hand back.
    pub fn checkpoint(&self) -> Option<CheckpointId> {
        match *self {
            Self::Alloc(checkpoint, _) | Self::Pause(checkpoint) => Some(checkpoint),
            _ => None,
        }
    }

    /// The first and the last checkpoint in some code.
    pub fn checkpoints(code: &[Instr<Self>]) -> Option<RangeInclusive<CheckpointId>> {
        let mut all = ops(code).filter_map(Self::checkpoint);
        let first = all.next()?;
        Some(first..=all.last().unwrap_or(first))
    }
}

impl Nesting for RegionOp {
    fn body(&self) -> Option<&Block<Self>> {
        None
    }

    fn body_mut(&mut self) -> Option<&mut Block<Self>> {
        None
    }
}

/// A place where a region makes an array. It has one more buffer than there are registers that interfere with
/// it, and takes the first that none of them holds.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// The register that gets the buffer.
    pub dst: Reg,
    /// The array's sizes.
    pub shape: Vec<Atom>,
    /// Whether reading it before it is written is no mistake.
    pub unspecified: bool,
    /// The registers that may still hold an array that was made here before.
    pub interfering: Vec<Reg>,
    /// The stretch of the region's code in which it needs its buffers. Those whose lifetimes do not overlap can share them.
    pub lifetime: Range<u32>,
    /// Where its arrays are.
    pub home: Home,
    /// Whether that has been decided for good.
    pub is_settled: bool,
}

impl Allocation {
    /// One about which nothing has been worked out yet.
    pub(crate) fn new(dst: Reg, shape: Vec<Atom>, unspecified: bool) -> Self {
        let (interfering, lifetime, is_settled) = Default::default();
        Self { dst, shape, unspecified, interfering, lifetime, home: Home::Device, is_settled }
    }

    /// Whether each block computes a copy of its own.
    pub fn is_replicated(&self) -> bool {
        self.home == Home::Replicas
    }

    /// How many buffers it has.
    pub fn buffers(&self) -> usize {
        self.interfering.len() + 1
    }

    /// The number of elements, if it is a constant.
    pub fn known_count(&self) -> Option<u64> {
        self.shape.iter().try_fold(1u64, |count, size| count.checked_mul(size.known()?.max(0) as u64))
    }
}

/// A kernel, as a part of a region.
#[derive(Clone, Debug)]
pub struct Phase {
    /// The code.
    pub kernel: KernelId,
    /// Who does the work.
    pub distribution: Distribution,
    /// Whether it needs nothing of the phases since the last barrier, not even in the same thread.
    pub is_independent: bool,
    /// The buffer for [`super::Space::Thread`].
    pub scratch: Option<Reg>,
    /// The buffer that stands in for shared memory when that is too small.
    pub spill: Option<Reg>,
    /// Once it is tailored: the buffers that are with their owners or in mirrors.
    pub residents: Vec<(Reg, Home)>,
    /// Once it is tailored: who has which point, if the code depends on that.
    pub deal: Option<Deal>,
    /// Once it is tailored: what it keeps in registers.
    pub held: Option<Held>,
}

/// The worst that may have failed since the last barrier, with some threads not knowing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PendingFailure {
    /// Nothing.
    #[default]
    None,
    /// A phase that then has not written all its elements.
    Elements,
    /// A check that any later work may rely on, since certificates are gone by now.
    Everything,
}

impl Phase {
    /// One about which nothing has been worked out yet.
    pub(crate) fn new(kernel: KernelId) -> Self {
        let (scratch, spill, residents, deal, held) = Default::default();
        Self {
            kernel,
            distribution: Distribution::Divided,
            is_independent: true,
            scratch,
            spill,
            residents,
            deal,
            held,
        }
    }

    /// What may have failed after it.
    pub fn pending_failure(&self, plan: &Plan) -> PendingFailure {
        let kernel = &plan.kernels[self.kernel];
        match (kernel.effects.may_fail, kernel.certifies) {
            // When all blocks fail alike, each stops by itself.
            _ if self.distribution == Distribution::Repeated => PendingFailure::None,
            (false, _) => PendingFailure::None,
            (true, false) => PendingFailure::Elements,
            (true, true) => PendingFailure::Everything,
        }
    }

    /// Whether it can run before a barrier has told every thread of such a failure.
    pub fn can_run_in(&self, pending: PendingFailure, plan: &Plan) -> bool {
        pending == PendingFailure::None
            || (pending == PendingFailure::Elements && plan.kernels[self.kernel].survives_any_data())
    }
}

/// How a phase's points are shared among the blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Each point goes to one thread of the grid. In maps and in commutative reductions of one segment,
    /// the same point always goes to the same thread.
    Divided,
    /// Every block does all of it, and so fills its own replicated arrays.
    Repeated,
    /// A reduction whose elements are divided, and which every block finishes after the next barrier.
    Deferred,
}

/// What a region must keep when it hands back.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// The registers that it has written and will read again.
    pub saved: Vec<Reg>,
    /// Whether it can start here with the host's buffers in those, although the host has run it so far.
    pub can_take_over: bool,
}

/// A loop that launches kernels or reads from the device, and that the host runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostLoop {
    /// Where the loop is.
    pub origin: Origin,
    /// Why it does not run on the device.
    pub reason: HostReason,
}

impl HostLoop {
    #[doc(hidden)]
    pub fn new(origin: Origin, reason: HostReason) -> Self {
        Self { origin, reason }
    }
}

/// Why a loop is run by the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostReason {
    /// It traces, and traces must be printed in order and without loss.
    Traces,
    /// One of its kernels needs more threads in a block than a persistent kernel has.
    WideBlocks,
    /// It has too much code, or too many inputs, for one kernel.
    TooLarge,
    /// With the sizes and trip counts at hand, separate launches are expected to be faster.
    NoGain,
    /// The options for single loops say so, of it or of a loop inside it.
    Asked,
    /// It is, or calls, a function that calls itself other than as the last thing that it does, and no persistent kernel
    /// holds all of that recursion.
    Recursion,
    /// The card or its driver cannot run it, for this reason.
    Device(String),
    /// With arguments of about these sizes, separate launches were measured to be faster.
    Measured,
    /// It has `#[syncut(host)]`, or a loop inside it has.
    Pinned,
    /// With the sizes at hand and in the form that is asked for, it might take far more memory than separate launches.
    Memory,
    /// Its code for the device had not been compiled yet.
    Compiling,
    /// A loop on scalars or a call inside it has a library function, such as `exp`, that a card rounds otherwise.
    Rounding,
}

impl fmt::Display for HostReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Traces => "it traces, and only the host can print",
            Self::WideBlocks => "one of its kernels needs more than 512 threads in a block",
            Self::TooLarge => "it has too much code, or too many inputs, for one kernel",
            Self::Rounding => {
                "a scalar loop or a call in it has a function, such as `exp`, that a card rounds otherwise"
            }
            Self::NoGain => "at these sizes, separate launches are expected to be faster",
            Self::Measured => "at these sizes, separate launches were measured to be faster",
            Self::Pinned => "it or a loop inside it has `#[syncut(host)]`",
            Self::Memory => "at these sizes, it might take far more memory than separate launches",
            Self::Compiling => "its code for the device had not been compiled yet",
            Self::Asked => "the settings for single loops leave it there",
            Self::Recursion => "it has recursion that no persistent kernel holds as a whole",
            Self::Device(reason) => reason,
        })
    }
}
