//! Lets a segmented reduction or a scan do the short map that follows it, for each result as it stores that.
//!
//! Flattening leaves that pair for every `map` around a `reduce`, and after most scans. As one kernel it saves a launch, or a grid barrier.
//! The two may be joined if they only meet in fresh buffers, which have no other names, and there each point of the
//! map keeps to its own result.

use syncut_ir::descend;

use super::sizes::Sizes;
use crate::plan::{
    Atom, Block, DeviceOp, HostOp, Instr, Kernel, KernelId, Plan, Reg, Schedule, ops, substitute,
};

/// One thread of each group stores, so a longer map is better off with a kernel of its own.
const MOST_INSTRUCTIONS: usize = 32;

pub(super) fn run(plan: &mut Plan) {
    plan.edit_host_code(|plan, code| fuse_in(plan, &Sizes::of(code), code));
}

fn fuse_in(plan: &mut Plan, sizes: &Sizes, block: &mut Block<HostOp>) {
    for mut instr in std::mem::take(block) {
        for nested in instr.blocks_mut() {
            descend(|| fuse_in(plan, sizes, nested));
        }
        let is_fused =
            matches!(instr, Instr::Op(HostOp::Launch { kernel, .. }) if try_fuse(plan, sizes, block, kernel));
        if !is_fused {
            block.push(instr);
        }
    }
}

/// Where the arithmetic and allocations at the end of some code start, and the buffers that are made there.
pub(super) fn made_last(code: &[Instr<HostOp>]) -> (usize, Vec<Reg>) {
    let is_quiet =
        |instr: &Instr<HostOp>| matches!(instr, Instr::Compute { .. } | Instr::Op(HostOp::Alloc { .. }));
    let start = code.iter().rposition(|instr| !is_quiet(instr)).map_or(0, |last| last + 1);
    (start, code[start..].iter().filter(|instr| instr.op().is_some()).flat_map(Instr::writes).collect())
}

/// Makes a map part of the last launch of the code `before` it, if that is a reduction that can take it.
fn try_fuse(plan: &mut Plan, sizes: &Sizes, before: &mut Block<HostOp>, map: KernelId) -> bool {
    let (gap, outputs) = made_last(before);
    let Some((&Instr::Op(HostOp::Launch { kernel: reduction, .. }), earlier)) = before[..gap].split_last()
    else {
        return false;
    };
    let Some(epilogue) =
        epilogue(&plan.kernels[reduction], &made_last(earlier).1, &plan.kernels[map], &outputs, sizes)
    else {
        return false;
    };
    if let Schedule::Reduce(parts) | Schedule::Scan(parts) = &mut plan.kernels[reduction].schedule {
        parts.store.extend(epilogue);
    }
    // It now needs the map's allocations.
    before[gap - 1..].rotate_left(1);
    true
}

/// The map as code for the reduction's store. `fresh` and `outputs` are the buffers that were made for each.
fn epilogue(
    reduction: &Kernel,
    fresh: &[Reg],
    map: &Kernel,
    outputs: &[Reg],
    sizes: &Sizes,
) -> Option<Block<DeviceOp>> {
    let &Schedule::Threads { index, count, ref body } = &map.schedule else { return None };
    let (parts, results, own) = match &reduction.schedule {
        Schedule::Reduce(parts) => (parts, parts.segments, parts.segment),
        Schedule::Scan(parts) if parts.segments == Atom::ONE => (parts, parts.length, parts.flat),
        _ => return None,
    };
    let stores_own =
        |op: &DeviceOp| !matches!(*op, DeviceOp::Store { position, .. } if position != own.into());
    let total = |buffer| {
        ops(&parts.store).find_map(|op| match *op {
            DeviceOp::Store { buffer: own, value, .. } if own == buffer => Some(value),
            _ => None,
        })
    };
    let is_total = |buffer| total(buffer).is_some();
    let keeps_to_its_segment = |instr: &Instr<DeviceOp>| match *instr {
        Instr::Compute { .. } => true,
        Instr::Op(DeviceOp::Load { buffer, position, .. }) if is_total(buffer) => position == index.into(),
        Instr::Op(DeviceOp::Load { buffer, .. }) => !fresh.contains(&buffer) && !outputs.contains(&buffer),
        Instr::Op(DeviceOp::Store { buffer, position, .. }) => {
            outputs.contains(&buffer) && position == index.into()
        }
        _ => false,
    };
    let writes_elsewhere = |op: &DeviceOp| match op {
        DeviceOp::Store { buffer, .. } => !fresh.contains(buffer),
        _ => matches!(op, DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. } | DeviceOp::Call(_)),
    };
    let pays = match parts.matrices {
        // All its threads store.
        Some(_) => sizes.are_equal(count, results),
        None => count == results && parts.store.len() + body.len() <= MOST_INSTRUCTIONS,
    };
    // Every block of a region finishes a lone total for itself, which is better still.
    let fits = count != Atom::ONE
        && pays
        && !reduction.effects.may_fail
        && reduction.exact == map.exact
        && ops(&parts.store).all(stores_own)
        && body.iter().all(keeps_to_its_segment)
        && !ops(&parts.element.body).chain(ops(&parts.store)).any(writes_elsewhere);
    let forwarded = |instr: &Instr<DeviceOp>| match *instr {
        Instr::Op(DeviceOp::Load { dst, buffer, .. }) => total(buffer).map(|src| Instr::Set { dst, src }),
        _ => None,
    };
    let mut code =
        Block::from_iter(body.iter().map(|instr| forwarded(instr).unwrap_or_else(|| instr.clone())));
    substitute(&mut code, &|reg| (reg == index).then_some(own.into()));
    fits.then_some(code)
}
