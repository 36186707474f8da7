//! Removes arithmetic and loads whose results nothing reads, and then the control flow and kernels that are left empty.
//!
//! Checks, traces, calls and `while` loops stay, since they may fail, print or never end. So do the host's reads: a
//! program that is run as written must wait where it says.

use rustc_hash::FxHashMap;
use syncut_ir::descend;

use crate::plan::{Block, DeviceOp, HostOp, Instr, Operation, Plan, Reg, Schedule, regs, walk};

pub(super) fn run(plan: &mut Plan) {
    for func in plan.device_funcs.values_mut() {
        let mut uses =
            Uses::of(regs(func.results.iter().copied()).chain(walk(&func.body).flat_map(Instr::reads)));
        uses.sweep(&mut func.body, &is_dead_on_device);
    }
    for kernel in plan.kernels.values_mut() {
        in_kernel(&mut kernel.schedule);
    }
    // The launches now need fewer of the host's registers.
    plan.derive();

    let results = regs(plan.host_funcs.values().flat_map(|func| &func.results).copied());
    let mut uses =
        Uses::of(results.chain(plan.host_code().flat_map(|code| walk(code)).flat_map(Instr::reads)));
    let Plan { setup, host_funcs, kernels, .. } = plan;
    let is_empty_launch = |op: &HostOp, _: &Uses| matches!(op, HostOp::Launch { kernel, .. } if kernels[*kernel].schedule.instrs().next().is_none());
    // The functions go first, since they use what the setup computes.
    for code in host_funcs.values_mut().map(|func| &mut func.body).chain([setup]) {
        uses.sweep(code, &is_empty_launch);
    }
}

pub(crate) fn in_kernel(schedule: &mut Schedule) {
    let mut uses = Uses::of(regs(schedule.operands()).chain(schedule.instrs().flat_map(Instr::reads)));
    for code in schedule.blocks_mut() {
        uses.sweep(code, &is_dead_on_device);
    }
}

fn is_dead_on_device(op: &DeviceOp, uses: &Uses) -> bool {
    match op {
        DeviceOp::Load { dst, .. } => uses.is_unused(*dst),
        DeviceOp::ParallelFor { body, .. } => body.is_empty(),
        _ => false,
    }
}

/// How often each register is read.
struct Uses(FxHashMap<Reg, usize>);

impl Uses {
    fn of(reads: impl Iterator<Item = Reg>) -> Self {
        let mut counts = FxHashMap::default();
        for reg in reads {
            *counts.entry(reg).or_default() += 1;
        }
        Self(counts)
    }

    fn is_unused(&self, reg: Reg) -> bool {
        self.0.get(&reg).is_none_or(|&count| count == 0)
    }

    /// Goes backwards, so that one sweep removes whole chains.
    fn sweep<Op: Operation>(&mut self, block: &mut Block<Op>, is_dead_op: &impl Fn(&Op, &Self) -> bool) {
        let mut kept = Block::with_capacity(block.len());
        while let Some(mut instr) = block.pop() {
            for nested in instr.blocks_mut() {
                descend(|| self.sweep(nested, is_dead_op));
            }
            let is_dead = match &instr {
                Instr::Compute { dst, .. } | Instr::Set { dst, .. } => self.is_unused(*dst),
                Instr::If { .. } | Instr::For { .. } => instr.blocks().iter().all(|nested| nested.is_empty()),
                Instr::While { .. } | Instr::Check { .. } => false,
                Instr::Op(op) => is_dead_op(op, self),
            };
            if is_dead {
                for reg in instr.reads() {
                    self.0.entry(reg).and_modify(|count| *count -= 1);
                }
            } else {
                kept.push(instr);
            }
        }
        kept.reverse();
        *block = kept;
    }
}
