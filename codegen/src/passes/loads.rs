//! Moves the arithmetic on loaded values down past a point's last load, so that its loads are all under way at once.
//!
//! A thread waits for a load when it first uses the value. The CUDA compiler schedules for that within straight code, but
//! not across branches and bounds checks, so a stencil would wait for each of its neighbours in turn.

use rustc_hash::FxHashSet;
use syncut_ir::descend;

use crate::plan::{Block, DeviceOp, Instr, Plan, ops, walk};

/// Each value that is under way holds a register.
const MOST_LOADS: usize = 16;

pub(super) fn run(plan: &mut Plan) {
    for kernel in plan.kernels.values_mut() {
        for code in kernel.schedule.blocks_mut() {
            hasten_loads(code);
        }
    }
}

fn is_load(op: &DeviceOp) -> bool {
    matches!(op, DeviceOp::Load { .. })
}

fn hasten_loads(block: &mut Block<DeviceOp>) {
    for nested in block.iter_mut().flat_map(Instr::blocks_mut) {
        descend(|| hasten_loads(nested));
    }
    let has_load = |instr: &Instr<DeviceOp>| instr.tree().filter_map(Instr::op).any(is_load);
    let (Some(first), Some(last)) = (block.iter().position(has_load), block.iter().rposition(has_load))
    else {
        return;
    };
    let span = &block[first..=last];
    let branches = span.iter().any(|instr| matches!(instr, Instr::If { .. } | Instr::Check { .. }));
    let is_short = walk(span).all(|instr| instr.loop_id().is_none()) && ops(span).count() <= MOST_LOADS;
    if !branches || !is_short || !ops(span).all(is_load) {
        return;
    }

    let mut awaited = FxHashSet::default();
    for instr in walk(span) {
        if instr.op().is_some() || instr.reads().any(|reg| awaited.contains(&reg)) {
            awaited.extend(instr.writes());
        }
    }
    // What the instructions that stay, after the one at hand, read and write.
    let (mut read, mut written) = (FxHashSet::default(), FxHashSet::default());
    let (mut staying, mut moved) = (Vec::new(), Vec::new());
    for instr in block.drain(first..=last).rev() {
        let can_move = matches!(instr, Instr::Compute { dst, .. } | Instr::Set { dst, .. }
            if awaited.contains(&dst) && !read.contains(&dst) && !written.contains(&dst));
        if can_move && instr.reads().all(|reg| !written.contains(&reg)) {
            moved.push(instr);
        } else {
            read.extend(instr.tree().flat_map(Instr::reads));
            written.extend(instr.tree().flat_map(Instr::writes));
            staying.push(instr);
        }
    }
    block.splice(first..first, staying.into_iter().rev().chain(moved.into_iter().rev()));
}
