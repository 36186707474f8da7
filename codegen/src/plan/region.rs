//! Device regions: host code that the device runs, with the kernels that it would launch.
//!
//! Every thread of the grid runs the region's scalar code for itself and gets the same values, so all
//! agree on each branch without talking.

use std::collections::BTreeSet;
use std::fmt;

use la_arena::{Arena, Idx};
use smallvec::SmallVec;
use syncut_ir::{Origin, descend};

use super::{Atom, Instr, KernelId, Plan, Reg, Schedule};

/// A place where a region makes an array.
pub type SiteId = Idx<Site>;
/// A kernel's turn in a region.
pub type PhaseId = Idx<Phase>;
/// A place where a region can hand back to the host, and later resume. They are numbered in order.
pub type ExitId = Idx<Exit>;

/// Host code that can run on the device.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its first loop, or else its first read.
    pub origin: Origin,
    /// Whether that loop stays on the host if the region does, since no smaller region has it.
    pub is_one_loop: bool,
    /// All its loops that launch or read.
    pub loops: Vec<Origin>,
    /// The code.
    pub steps: Vec<Step>,
    /// The host's registers that it may read.
    pub inputs: Vec<Reg>,
    /// The registers that the host gets back.
    pub outputs: Vec<Reg>,
    /// The host's handles that end with it.
    pub released: Vec<Reg>,
    /// An input that the launcher sets to the number of blocks in the grid.
    pub blocks: Reg,
    /// Where it makes arrays.
    pub sites: Arena<Site>,
    /// The kernels that it runs.
    pub phases: Arena<Phase>,
    /// Where it can hand back.
    pub exits: Arena<Exit>,
}

impl Region {
    /// The threads in each block. A multiprocessor holds one block at 128 registers a thread, or two at 64.
    pub const THREADS: i64 = 512;

    /// Whether it can run in a form, if it reaches only these phases. A scan's blocks wait for each other.
    pub fn can_have(&self, form: Form, reached: &Reached, plan: &Plan) -> bool {
        let is_scan =
            |&phase: &PhaseId| matches!(plan.kernels[self.phases[phase].kernel].schedule, Schedule::Scan(_));
        form == Form::Persistent || !reached.iter().any(is_scan)
    }

    /// The registers that some of its steps write.
    pub fn written_by(&self, steps: &[Step]) -> BTreeSet<Reg> {
        let mut written = BTreeSet::new();
        Step::walk(steps, &mut |step| match step {
            Step::Scalar(instr) => {
                Instr::walk(std::slice::from_ref(instr), &mut |i| written.extend(i.writes()))
            }
            Step::Claim(_, sites) => written.extend(sites.iter().map(|&site| self.sites[site].dst)),
            Step::For { index, .. } => _ = written.insert(*index),
            _ => {}
        });
        written
    }
}

/// How the device runs a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// As one kernel with grid barriers, which suits small arrays.
    Persistent,
    /// As a CUDA graph with conditional nodes, in which each kernel has the whole card. It can have no scan.
    Graph,
}

/// The phases of a region that a run may reach. The rest need not be compiled.
pub type Reached = BTreeSet<PhaseId>;

/// One step of a region.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Step {
    /// A load, or arithmetic and checks with any control flow around them.
    Scalar(Instr),
    /// Makes arrays. If the arena has no room, the region hands back, and does this again on resuming.
    Claim(ExitId, Vec<SiteId>),
    /// Runs a kernel's code.
    Run(PhaseId),
    /// Waits for the whole grid, and ends the region if a phase has failed. Then each block finishes
    /// these reductions for itself.
    Barrier(Vec<PhaseId>),
    /// Hands back if the launch has run for as long as it may.
    Pause(ExitId),
    /// As [`Instr::If`].
    If { arms: Vec<(Atom, Vec<Step>)>, otherwise: Vec<Step> },
    /// As [`Instr::For`].
    For { index: Reg, count: Atom, body: Vec<Step> },
    /// As [`Instr::While`].
    While { condition: Atom, body: Vec<Step> },
}

/// An allocation. It owns one more buffer than it has rivals, and takes the first that none of them holds.
#[derive(Clone, Debug)]
pub struct Site {
    /// The register that gets the buffer.
    pub dst: Reg,
    /// The array's sizes.
    pub shape: Vec<Atom>,
    /// Whether reading it before it is written is no mistake.
    pub unspecified: bool,
    /// The registers that may still hold an array that was made here before.
    pub rivals: Vec<Reg>,
    /// Whether each block keeps a copy of its own in shared memory, which then needs no grid barrier.
    pub is_replicated: bool,
}

impl Site {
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
    pub sharing: Sharing,
    /// Whether it needs nothing of the phases since the last barrier, not even in the same thread.
    pub is_independent: bool,
    /// The buffer for [`super::Space::Thread`].
    pub scratch: Option<Reg>,
    /// The buffer that stands in for shared memory when that is too small.
    pub spill: Option<Reg>,
}

/// What may have failed since the last barrier, with some threads not knowing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Nothing.
    #[default]
    None,
    /// A phase that then has not written all its elements.
    Elements,
    /// A check that any later work may rely on, since certificates are gone by now.
    Everything,
}

impl Phase {
    /// What is in doubt after it.
    pub fn doubt(&self, plan: &Plan) -> Doubt {
        let kernel = &plan.kernels[self.kernel];
        match (kernel.may_fail, kernel.certifies) {
            // When all blocks fail alike, each stops by itself.
            _ if self.sharing == Sharing::Repeated => Doubt::None,
            (false, _) => Doubt::None,
            (true, false) => Doubt::Elements,
            (true, true) => Doubt::Everything,
        }
    }

    /// Whether it can run before a barrier has settled this.
    pub fn can_run_in(&self, doubt: Doubt, plan: &Plan) -> bool {
        doubt == Doubt::None || (doubt == Doubt::Elements && plan.kernels[self.kernel].survives_any_data())
    }
}

/// How a phase's points are shared among the blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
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
pub struct Exit {
    /// The registers that it has written and will read again.
    pub saved: Vec<Reg>,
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
    /// One of its kernels makes arrays whose sizes only its threads know.
    Heap,
    /// One of its kernels needs more threads in a block than a persistent kernel has.
    WideBlocks,
    /// It has too much code, or too many inputs, for one kernel.
    TooLarge,
    /// A graph was asked for or would suit it, but it has a scan.
    Scan,
    /// With the sizes and trip counts at hand, separate launches are expected to be faster.
    NoGain,
    /// The options for single loops say so, of it or of a loop inside it.
    Asked,
    /// The card or its driver cannot run it, for this reason.
    Device(String),
}

impl fmt::Display for HostReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Traces => "it traces, and only the host can print",
            Self::Heap => "one of its kernels makes arrays whose sizes only its threads know",
            Self::WideBlocks => "one of its kernels needs more than 512 threads in a block",
            Self::TooLarge => "it has too much code, or too many inputs, for one kernel",
            Self::Scan => "it has a scan, which a graph cannot hold",
            Self::NoGain => "at these sizes, separate launches are expected to be faster",
            Self::Asked => "the settings for single loops leave it there",
            Self::Device(reason) => reason,
        })
    }
}

impl Step {
    /// The steps nested directly inside.
    pub fn blocks(&self) -> SmallVec<[&Vec<Self>; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. } | Self::While { body, .. } => [body].into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Vec<Self>; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter_mut().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. } | Self::While { body, .. } => [body].into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// Visits steps, each before those nested inside it.
    pub fn walk<'a>(steps: &'a [Self], visit: &mut impl FnMut(&'a Self)) {
        for step in steps {
            visit(step);
            step.blocks().into_iter().for_each(|nested| descend(|| Self::walk(nested, visit)));
        }
    }

    /// The first and the last exit among some steps.
    pub fn exits(steps: &[Self]) -> Option<std::ops::RangeInclusive<ExitId>> {
        let mut ends = None;
        Self::walk(steps, &mut |step| {
            if let Self::Claim(exit, _) | Self::Pause(exit) = *step {
                ends = Some((ends.map_or(exit, |(first, _)| first), exit));
            }
        });
        ends.map(|(first, last)| first..=last)
    }
}
