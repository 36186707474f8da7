//! Gives a persistent kernel's blocks no more threads than its phases have work for.
//!
//! Every warp runs the scalar code, and a multiprocessor issues for only four at a time. Fewer threads also meet sooner, and
//! each has more registers.

use rustc_hash::FxHashSet;

use super::Variant;
use crate::cuda::abi::{SMALL_TEAM, WARP};
use crate::plan::{Distribution, Plan, Region, RegionOp, Schedule, Shape, ops, walk};

/// How many points a thread may get of a phase that is in no loop, and how many elements of a segmented reduction.
const POINTS_ONCE: u64 = 64;
const ELEMENTS: u64 = 4;

pub(in crate::cuda) fn block_threads(plan: &Plan, variant: &Variant) -> u32 {
    let most = Region::THREADS as u64;
    needed(plan, variant).map_or(most, |threads| threads.clamp(WARP.into(), most).next_power_of_two()) as u32
}

/// `None` unless all phases are maps and reductions of constant sizes.
fn needed(plan: &Plan, variant: &Variant) -> Option<u64> {
    let region = &plan.regions[variant.region];
    let blocks = match variant.style.shape {
        Shape::Block => 1,
        Shape::Cluster => SMALL_TEAM.into(),
        Shape::Narrow => 1 << plan.target.multiprocessors.ilog2(),
        Shape::Wide | Shape::Graph => return None,
    };
    let in_loops = walk(&region.body)
        .filter(|instr| instr.loop_id().is_some())
        .flat_map(|looping| ops(looping.blocks()[0]));
    let in_loops = FxHashSet::from_iter(
        in_loops.filter_map(|op| if let RegionOp::Run(phase) = op { Some(*phase) } else { None }),
    );
    variant.reached.iter().try_fold(0, |most: u64, id| {
        let (phase, known) =
            (&region.phases[*id], |size: crate::plan::Atom| u64::try_from(size.known()?).ok());
        let points = match &plan.kernels[phase.kernel].schedule {
            Schedule::Threads { count, .. } => known(*count)?,
            Schedule::Reduce(parts) => match known(parts.segments)? {
                1 => known(parts.length)?,
                segments => segments.saturating_mul(known(parts.length)?) / ELEMENTS,
            },
            Schedule::Scan(_) | Schedule::Blocks { .. } => return None,
        };
        Some(most.max(match phase.distribution {
            Distribution::Repeated => points,
            _ => points.div_ceil(if in_loops.contains(id) { blocks } else { blocks * POINTS_ONCE }),
        }))
    })
}
