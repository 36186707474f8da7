//! Finds the thresholds whose versions are sure to give the same bits, so that calls may choose among them by measuring.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{DeviceOp, HostOp, Instr, Kernel, Plan, Reg, Schedule, walk};

pub(super) fn mark(plan: &mut Plan) {
    if plan.thresholds.is_empty() {
        return;
    }
    plan.derive();
    // The thresholds that each register depends on.
    let mut sources: FxHashMap<Reg, Vec<usize>> =
        plan.thresholds.iter().enumerate().map(|(at, threshold)| (threshold.reg, vec![at])).collect();
    let mut doubtful = FxHashSet::default();
    for instr in plan.host_funcs.values().map(|func| &func.body[..]).chain([&*plan.setup]).flat_map(walk) {
        let mut own = Vec::from_iter(instr.reads().filter_map(|reg| sources.get(&reg)).flatten().copied());
        own.sort_unstable();
        own.dedup();
        match instr {
            _ if own.is_empty() => {}
            Instr::Compute { dst, .. } => _ = sources.insert(*dst, own),
            Instr::If { .. } if instr.tree().all(|inner| is_exact_on_host(plan, inner)) => {}
            _ => doubtful.extend(own),
        }
    }
    for (at, threshold) in plan.thresholds.iter_mut().enumerate() {
        threshold.keeps_bits |= !doubtful.contains(&at);
    }
}

fn is_exact_on_host(plan: &Plan, instr: &Instr<HostOp>) -> bool {
    match instr {
        Instr::Compute { op, .. } => !op.ty().is_float(),
        Instr::Op(HostOp::Launch { kernel, .. }) => is_exact(&plan.kernels[*kernel]),
        Instr::Op(HostOp::Call(_)) => false,
        _ => true,
    }
}

/// Whether it computes with no floats, and has no operator whose result may depend on the order of its operands.
fn is_exact(kernel: &Kernel) -> bool {
    let reorders =
        matches!(&kernel.schedule, Schedule::Reduce(parts) if parts.commutative && !parts.is_free());
    !reorders
        && kernel.schedule.instrs().all(|instr| match instr {
            Instr::Compute { op, .. } => !op.ty().is_float(),
            Instr::Op(
                DeviceOp::Call(_) | DeviceOp::Scan(_) | DeviceOp::Locked { .. } | DeviceOp::Exchange { .. },
            ) => false,
            _ => true,
        })
}
