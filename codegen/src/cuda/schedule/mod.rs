//! All that is particular to each kind of [`Schedule`] on a card: its struct, its launch, its turn in a region, and what it
//! loses there. Each has a module here, and its templates in the `.cuh` file of the same name.

mod blocks;
mod contraction;
mod reduce;
mod scan;
mod threads;
mod tuples;

use super::device::DeviceWriter;
use super::geometry::{Capacity, Geometry};
use super::{Compiled, abi};
use crate::plan::{Atom, Distribution, Form, Kernel, Plan, Region, Schedule, Shape};

pub(crate) use reduce::lanes_of_short_segment;
pub(crate) use tuples::grain;

/// In the order in which they need each other.
pub(super) const TEMPLATES: [&str; 7] = [
    include_str!("threads.cuh"),
    include_str!("tuples.cuh"),
    include_str!("blocks.cuh"),
    include_str!("reduce.cuh"),
    include_str!("contraction.cuh"),
    include_str!("scan.cuh"),
    include_str!("ordered_scan.cuh"),
];

/// With more instructions, a phase no longer fits the registers that a persistent kernel leaves each thread.
const HUGE: usize = 512;
/// A small team's arrays stay in the cache, so each of its multiprocessors needs this share of the usual time.
const SMALL_TEAM_TIME: f64 = 0.3;

/// How a kernel's points are mapped to a card's threads.
pub(super) trait Mapping {
    /// Sets the facts that hold in every build.
    fn describe(&self, _facts: &mut Compiled) {}

    /// Adds those of a launch of its own.
    fn describe_launch(&self, _facts: &mut Compiled) {}

    /// Adds those of a compact phase.
    fn describe_phase(&self, _facts: &mut Compiled) {}

    /// Writes the members of its struct that hold its code.
    fn write_members(&self, writer: &mut DeviceWriter<'_>, facts: &Compiled);

    /// The template that a launch runs.
    fn runner(&self, facts: &Compiled) -> &'static str;

    /// The launch that it wants, before its threads have their own memory.
    fn geometry(&self, facts: &Compiled, size: &dyn Fn(Atom) -> u64, card: Capacity) -> Geometry;

    /// The statements that run its struct `k` in a region. In a graph each is a node, unless the phase is repeated.
    fn steps(&self, turn: &Turn) -> Vec<String>;

    /// What it loses in a region.
    fn losses(&self) -> Losses;
}

/// Lends a kernel's mapping to `work`.
pub(super) fn with<T>(plan: &Plan, kernel: &Kernel, work: impl FnOnce(&dyn Mapping) -> T) -> T {
    match kernel.schedule {
        Schedule::Threads { index, count, ref body } => {
            work(&threads::Threads { plan, kernel, index, count, body })
        }
        Schedule::Blocks { index, count, threads, ref body } => {
            work(&blocks::Blocks { plan, kernel, index, count, threads, body })
        }
        Schedule::Reduce(ref parts) => match &parts.matrices {
            Some(matrices) => work(&contraction::Contraction { plan, parts, matrices }),
            None => work(&reduce::Reduce { plan, kernel, parts }),
        },
        Schedule::Scan(ref parts) => work(&scan::Scan { plan, kernel, parts }),
    }
}

/// A phase's place in one build of a region.
#[derive(Clone)]
pub(super) struct Turn {
    pub form: Form,
    pub distribution: Distribution,
    /// The name of its struct, less `_code`.
    pub name: String,
    /// Where its two areas start in a block's share of the workspace, and the size of each. A small team has the posts of
    /// its reductions at the start of each block's own words instead.
    pub offset: u64,
    pub bytes: u64,
    /// Whether it is a scan that goes over its elements twice.
    pub has_passes: bool,
}

impl Turn {
    /// A pointer to its first or its second area.
    fn area(&self, element: &str, which: u64) -> String {
        let Self { offset, bytes, .. } = *self;
        match self.form {
            Form::Persistent => format!("grid.area<{element}>({offset}, {bytes}, {which})"),
            Form::Graph => {
                format!(
                    "({element}*)(state.entry.visit.launch.workspace + {} * node.blocks)",
                    offset + which * bytes
                )
            }
        }
    }

    /// Where a deferred reduction's partial results are `outgoing` or `incoming`.
    pub fn post(&self, direction: &str) -> String {
        format!("grid.{direction}({}, {})", self.offset, self.bytes)
    }
}

/// The shares of a kernel's time that it loses in a narrow grid, a wide one and a graph. They are rounded from runs of
/// large inputs on an H200.
pub(super) struct Losses {
    shares: [f64; 3],
    /// The threads that each of its points takes.
    threads: f64,
}

/// The share of a kernel's time that it is expected to lose in a region of each shape.
///
/// A persistent kernel has a quarter or half of the threads that a kernel of its own can have, so it loses on phases that
/// are limited by bandwidth or arithmetic. A graph mostly loses less.
pub fn loss_in_region(plan: &Plan, kernel: &Kernel, points: f64) -> [f64; Shape::ALL.len()] {
    let Losses { shares: [narrow, wide, graph], threads } = with(plan, kernel, |mapping| mapping.losses());
    let is_huge = kernel.schedule.instrs().nth(HUGE).is_some();
    let [narrow, wide] = if is_huge { [narrow.max(0.6), wide.max(1.3)] } else { [narrow, wide] };
    let processors = plan.target.multiprocessors;
    let small = |blocks: u32| (1.0 + narrow) * SMALL_TEAM_TIME * processors as f64 / f64::from(blocks);
    Shape::ALL.map(|shape| match shape {
        Shape::Block => small(1),
        Shape::Cluster => small(abi::SMALL_TEAM),
        // With no more points than a narrow kernel has threads, each has its own.
        _ if points * threads <= (processors * Region::THREADS) as f64 => 0.0,
        Shape::Narrow => narrow,
        Shape::Wide => wide,
        Shape::Graph => graph,
    })
}
