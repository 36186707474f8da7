//! Carries the values of a region's inputs through its code, and into a copy of the kernel of each phase.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use syncut_ir::{Scalar, descend};

use super::known::{Known, branch};
use super::lattice::{Lattice, Pointwise};
use crate::cuda::{grain, unrolled_loops};
use crate::passes::{dead_code, simplify};
use crate::plan::{
    Atom, Block, DeviceOp, Instr, Kernel, Plan, Reached, Reg, Region, RegionOp, Schedule, ops, regs, walk,
};

/// Leaves the region with no barriers. `None` unless all its arrays then have constant sizes.
pub(super) fn run(
    plan: &mut Plan,
    region: &mut Region,
    reached: &Reached,
    given: &[(Reg, Scalar)],
) -> Option<Known> {
    let mut body = std::mem::take(&mut region.body);
    prune(&mut body, reached);
    let given = region
        .inputs
        .iter()
        .map(|&reg| (reg, None))
        .chain(given.iter().map(|&(reg, value)| (reg, Some(value))));
    let known = Known::of(&body, given, &|known, instr| match instr {
        Instr::Op(RegionOp::Alloc(_, made)) => {
            let length = |shape: &[Atom]| {
                shape.iter().try_fold(1i64, |count, &size| count.checked_mul(known.integer(size)?.max(0)))
            };
            let arrays = made.iter().map(|&id| &region.allocations[id]);
            arrays.map(|array| (array.dst, length(&array.shape).map(Scalar::from))).collect()
        }
        _ => region.writes(instr).into_iter().map(|reg| (reg, None)).collect(),
    });
    let is_scalar = |atom: Atom| atom.reg().is_none_or(|reg| !plan.is_buffer(reg));
    known.apply(&mut body, &is_scalar, |op| match op {
        RegionOp::Load { position, .. } => vec![position],
        _ => Vec::new(),
    });
    for op in ops(&body) {
        let RegionOp::Alloc(_, made) = op else { continue };
        for &id in made {
            for size in &mut region.allocations[id].shape {
                *size = Atom::Const(known.get(*size)?);
            }
        }
    }
    for id in RegionOp::phases(&body) {
        let kernel = kernel(plan, plan.kernels[region.phases[id].kernel].clone(), &known);
        region.phases[id].kernel = plan.add_kernel(kernel);
    }
    loop {
        let read: FxHashSet<_> = walk(&body)
            .flat_map(|instr| region.reads(instr, plan))
            .chain(region.outputs.iter().copied())
            .collect();
        if !drop_unread(&mut body, &read) {
            region.body = body;
            return Some(known);
        }
    }
}

/// Drops the barriers, and the code that no visit comes to.
fn prune(code: &mut Block<RegionOp>, reached: &Reached) {
    let is_ruled_out =
        |code: &[Instr<RegionOp>]| RegionOp::is_ruled_out(code, &|phase| reached.contains(&phase));
    for mut instr in std::mem::take(code) {
        if instr.op().is_some_and(RegionOp::is_meeting) || is_ruled_out(std::slice::from_ref(&instr)) {
            continue;
        }
        if let Instr::If { arms, otherwise } = &mut instr {
            arms.retain(|(_, arm)| !is_ruled_out(arm));
            if is_ruled_out(otherwise) {
                *otherwise = arms.pop().expect("some arm is taken").1;
            }
        }
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| prune(nested, reached)));
        if let Instr::If { arms, otherwise } = instr {
            branch(arms, otherwise, code)
        } else {
            code.push(instr)
        }
    }
}

fn drop_unread(code: &mut Block<RegionOp>, read: &FxHashSet<Reg>) -> bool {
    let (before, mut has_dropped) = (code.len(), false);
    code.retain(
        |instr| !matches!(instr, Instr::Compute { dst, .. } | Instr::Set { dst, .. } if !read.contains(dst)),
    );
    for nested in code.iter_mut().flat_map(Instr::blocks_mut) {
        has_dropped |= descend(|| drop_unread(nested, read));
    }
    has_dropped || code.len() < before
}

fn kernel(plan: &mut Plan, mut kernel: Kernel, known: &Known) -> Kernel {
    if let Schedule::Reduce(parts) | Schedule::Scan(parts) = &mut kernel.schedule {
        parts.grain = Some(grain(parts));
    }
    let scalars = kernel.inputs().filter(|&reg| !plan.is_buffer(reg));
    let mut kernel =
        kernel.specialised(&Vec::from_iter(scalars.filter_map(|reg| Some((reg, known.get(reg)?)))));
    if !matches!(kernel.schedule, Schedule::Threads { .. } | Schedule::Reduce(_)) {
        return kernel;
    }
    fold_points(&mut kernel.schedule);
    let unrolled = unrolled_loops(&kernel);
    unroll(plan, kernel.schedule.blocks_mut()[0], &unrolled);
    fold_points(&mut kernel.schedule);
    // A phase that cannot fail needs fewer barriers.
    if let Some(code) = Pointwise::of(&kernel).filter(|_| kernel.effects.may_fail) {
        let lattice = Lattice::of(&[code]);
        let proven = lattice.survey(code, lattice.zones()).simplified(code.body);
        *kernel.schedule.blocks_mut()[0] = proven;
    }
    dead_code::in_kernel(&mut kernel.schedule);
    kernel
}

/// Folds the code of a map's points, or of a reduction's elements.
fn fold_points(schedule: &mut Schedule) {
    let (body, results) = match schedule {
        Schedule::Threads { body, .. } | Schedule::Blocks { body, .. } => (body, &mut [][..]),
        Schedule::Reduce(parts) | Schedule::Scan(parts) => {
            (&mut parts.element.body, &mut parts.element.results[..])
        }
    };
    let unknown = |_: &Known, instr: &Instr<DeviceOp>| {
        SmallVec::from_iter(instr.writes().into_iter().map(|reg| (reg, None)))
    };
    Known::of(body, [], &unknown).apply(body, &|_| true, DeviceOp::atoms_mut);
    simplify::code(body, results, &FxHashSet::default());
}

/// Writes out the loops with these indices, so that each of their loads has a position of its own.
fn unroll(plan: &mut Plan, code: &mut Block<DeviceOp>, indices: &FxHashSet<Reg>) {
    for mut instr in std::mem::take(code) {
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| unroll(plan, nested, indices)));
        match instr {
            Instr::For { index, count: Atom::Const(trips), body, .. }
                if indices.contains(&index) && ops(&body).all(|op| matches!(op, DeviceOp::Load { .. })) =>
            {
                for trip in 0..trips.bits() {
                    let (mut copy, number) = (body.clone(), Scalar::from_bits(trips.ty(), trip));
                    rename(plan, &mut copy, &mut [(index, Atom::Const(number))].into_iter().collect());
                    code.extend(copy);
                }
            }
            _ => code.push(instr),
        }
    }
}

/// Gives new registers to what some code computes and loads. `names` has what is read in place of each old one.
pub(super) fn rename(plan: &mut Plan, code: &mut Block<DeviceOp>, names: &mut FxHashMap<Reg, Atom>) {
    for instr in code {
        for atom in instr.atoms_mut() {
            *atom = regs([*atom]).find_map(|reg| names.get(&reg)).copied().unwrap_or(*atom);
        }
        if let Instr::Compute { dst, .. } | Instr::Op(DeviceOp::Load { dst, .. }) = instr {
            let new = plan.like(*dst);
            names.insert(std::mem::replace(dst, new), new.into());
        }
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| rename(plan, nested, names)));
    }
}
