//! Removes the arrays that kernels only store into, with those stores.
//!
//! Fusion leaves them behind, and so does a scan of which only some fields are wanted.

use rustc_hash::FxHashSet;
use syncut_ir::descend;

use crate::plan::{Block, DeviceOp, HostOp, Instr, Nesting, Plan, Reg, regs, walk};

pub(super) fn run(plan: &mut Plan) {
    let on_host = || plan.host_code().flat_map(|code| walk(code));
    let made = on_host().filter(|instr| matches!(instr, Instr::Op(HostOp::Alloc { .. })));
    let mut dead: FxHashSet<Reg> = made.flat_map(Instr::writes).collect();
    let by_host =
        on_host().filter(|instr| !matches!(instr, Instr::Op(HostOp::Launch { .. }))).flat_map(Instr::reads);
    let in_kernels = plan.kernels.values().flat_map(|kernel| kernel.schedule.instrs());
    let by_kernels =
        in_kernels.filter(|instr| !matches!(instr, Instr::Op(DeviceOp::Store { .. }))).flat_map(Instr::reads);
    let returned = regs(plan.host_funcs.values().flat_map(|func| &func.results).copied());
    for reg in by_host.chain(by_kernels).chain(returned) {
        dead.remove(&reg);
    }
    for code in plan.kernels.values_mut().flat_map(|kernel| kernel.schedule.blocks_mut()) {
        remove(code, &|op| matches!(op, DeviceOp::Store { buffer, .. } if dead.contains(buffer)));
    }
    plan.edit_host_code(|_, code| {
        remove(code, &|op| matches!(op, HostOp::Alloc { dst, .. } if dead.contains(dst)))
    });
    super::dead_code::run(plan);
}

fn remove<Op: Nesting>(code: &mut Block<Op>, is_dead: &dyn Fn(&Op) -> bool) {
    code.retain(|instr| !instr.op().is_some_and(is_dead));
    for nested in code.iter_mut().flat_map(Instr::blocks_mut) {
        descend(|| remove(nested, is_dead));
    }
}
