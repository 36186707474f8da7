//! Gives a persistent kernel's blocks no more threads than its phases have work for.
//!
//! Every warp runs the scalar code, and a multiprocessor issues for only four at a time. Fewer threads also meet sooner, and
//! each has more registers.

use rustc_hash::FxHashSet;

use crate::cuda::abi::{SMALL_TEAM, WARP};
use crate::plan::{Distribution, PhaseId, Plan, Region, RegionOp, Schedule, Shape, walk};

/// How many points a thread may get of a phase that is in no loop, and how many elements of a segmented reduction.
const POINTS_ONCE: u64 = 64;
const ELEMENTS: u64 = 4;

pub(crate) fn block_threads(
    plan: &Plan,
    region: &Region,
    shape: Shape,
    reached: impl Iterator<Item = PhaseId>,
) -> u32 {
    let most = Region::THREADS as u64;
    needed(plan, region, shape, reached)
        .map_or(most, |threads| threads.clamp(WARP.into(), most).next_power_of_two()) as u32
}

/// `None` unless all phases are maps and reductions of constant sizes.
fn needed(
    plan: &Plan,
    region: &Region,
    shape: Shape,
    mut reached: impl Iterator<Item = PhaseId>,
) -> Option<u64> {
    let blocks = match shape {
        _ if !region.stencils.is_empty() => return None,
        Shape::Block => 1,
        Shape::Cluster => SMALL_TEAM.into(),
        Shape::Narrow => 1 << plan.target.multiprocessors.ilog2(),
        Shape::Wide | Shape::Graph => return None,
    };
    let in_loops = walk(&region.body)
        .filter(|instr| instr.loop_id().is_some())
        .flat_map(|looping| RegionOp::phases(looping.blocks()[0]));
    let in_loops = FxHashSet::from_iter(in_loops);
    reached.try_fold(0, |most: u64, id| {
        let (phase, known) =
            (&region.phases[id], |size: crate::plan::Atom| u64::try_from(size.known()?).ok());
        let points = match &plan.kernels[phase.kernel].schedule {
            Schedule::Threads { count, .. } => known(*count)?,
            Schedule::Reduce(parts) if parts.matrices.is_some() => return None,
            Schedule::Reduce(parts) => match known(parts.segments)? {
                1 => known(parts.length)?,
                segments => segments.saturating_mul(known(parts.length)?) / ELEMENTS,
            },
            Schedule::Scan(_) | Schedule::Blocks { .. } => return None,
        };
        Some(most.max(match phase.distribution {
            Distribution::Repeated => points,
            _ => points.div_ceil(if in_loops.contains(&id) { blocks } else { blocks * POINTS_ONCE }),
        }))
    })
}
