//! Lets a block of a grid wait only for those whose elements it reads, and that read its own.
//!
//! That will do for a whole loop if each point of each phase only touches elements at constant distances from its own, in
//! all the arrays that the loop writes, and no phase can fail.

use std::collections::BTreeSet;

use syncut_ir::descend;

use crate::passes::regions::{Memory, Object, access};
use crate::plan::{Block, Distribution, Instr, PendingFailure, PhaseId, Reg, RegionOp, edit_ops, ops};
use crate::tailor::{Finding, Tailor};

/// With more, one word that counts all blocks is quicker.
const MOST: usize = 16;

/// The region must have its barriers.
pub(in crate::tailor) fn meet_neighbours(tailor: &mut Tailor, memory: &Memory, code: &mut Block<RegionOp>) {
    for mut instr in std::mem::take(code) {
        let has_barrier = ops(std::slice::from_ref(&instr))
            .any(|op| matches!(op, RegionOp::Barrier(own) if own.is_empty()));
        let Some((id, others)) = instr
            .loop_id()
            .filter(|_| has_barrier)
            .and_then(|id| Some((id, neighbours(tailor, memory, instr.blocks()[0])?)))
        else {
            instr
                .blocks_mut()
                .into_iter()
                .for_each(|nested| descend(|| meet_neighbours(tailor, memory, nested)));
            code.push(instr);
            continue;
        };
        tailor.findings.push((id, Finding::Neighbours(others.len())));
        edit_ops(instr.blocks_mut()[0], &mut |op| {
            if matches!(op, RegionOp::Barrier(own) if own.is_empty()) {
                *op = RegionOp::MeetNeighbours(others.clone());
            }
        });
        code.extend([instr, Instr::Op(RegionOp::Barrier(Vec::new()))]);
    }
}

fn neighbours(tailor: &Tailor, memory: &Memory, body: &[Instr<RegionOp>]) -> Option<Vec<i64>> {
    let Tailor { plan, region, crew, .. } = tailor;
    let is_shared = |object: &Object| !matches!(*object, Object::Allocation(id) if region.allocations[id].is_replicated());
    let accesses = |id: PhaseId| access::of_all(&plan.kernels[region.phases[id].kernel], plan);
    let writes = RegionOp::phases(body).flat_map(accesses).filter(|access| access.writes);
    let written =
        BTreeSet::from_iter(writes.flat_map(|access| memory.objects(access.buffer)).filter(is_shared));
    let is_written = |buffer: Reg| memory.objects(buffer).any(|object| written.contains(&object));
    let mut others = BTreeSet::<i64>::new();
    for op in ops(body) {
        match *op {
            RegionOp::Load { buffer, .. } if is_written(buffer) => return None,
            RegionOp::Sweep(_) => return None,
            RegionOp::Run(id) => {
                let (phase, kernel) = (&region.phases[id], &plan.kernels[region.phases[id].kernel]);
                let is_pointwise = phase.distribution == Distribution::Repeated || tailor.keeps_points(id);
                if !is_pointwise
                    || phase.pending_failure(plan) != PendingFailure::None
                    || kernel.effects.uses_heap
                    || phase.scratch.is_some()
                {
                    return None;
                }
                let touches = tailor.touches(id);
                for access in accesses(id).into_iter().filter(|access| is_written(access.buffer)) {
                    let shifts = touches.get(&access.buffer)?.shifts.as_ref()?;
                    others.extend(
                        shifts.iter().flat_map(|&shift| {
                            crew.blocks_at(shift).into_iter().chain(crew.blocks_at(-shift))
                        }),
                    );
                }
            }
            _ => {}
        }
    }
    others.remove(&0);
    (others.len() <= MOST).then(|| others.into_iter().collect())
}
