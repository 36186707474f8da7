//! Works out the fields of a plan that follow from its code, so that no pass has to keep them current.

use la_arena::Arena;
use rustc_hash::FxHashSet;

use super::atom::{Reg, regs};
use super::call::{Calls, Func};
use super::device::{DeviceOp, Effects};
use super::host::HostOp;
use super::instr::{Instr, Operation, edit_ops, ops, walk};
use super::kernel::Kernel;
use super::liveness::{self, Regs};
use super::{KernelId, Plan, ids};

impl Plan {
    /// Sets every field that is documented as derived. Kernels that nothing launches are dropped.
    pub(crate) fn derive(&mut self) {
        for id in ids(&self.device_funcs) {
            self.device_funcs[id].effects = Effects::of(&self.device_funcs[id].body, &self.device_funcs);
        }
        for kernel in self.kernels.values_mut() {
            derive_kernel(kernel, &self.device_funcs);
        }
        self.link_launches();
        for func in self.host_funcs.values_mut() {
            find_frames(func);
        }
        for func in self.device_funcs.values_mut() {
            find_frames(func);
        }
    }

    /// Adds a kernel, with its derived fields.
    pub(crate) fn add_kernel(&mut self, mut kernel: Kernel) -> KernelId {
        derive_kernel(&mut kernel, &self.device_funcs);
        self.kernels.alloc(kernel)
    }

    fn link_launches(&mut self) {
        let mut is_launched = vec![false; self.kernels.len()];
        for op in self.host_code().flat_map(|code| ops(code)) {
            if let HostOp::Launch { kernel, .. } = *op {
                is_launched[super::slot(kernel)] = true;
            }
        }
        let (mut kernels, mut new_ids) = (Arena::new(), Vec::new());
        for ((_, kernel), is_launched) in std::mem::take(&mut self.kernels).into_iter().zip(is_launched) {
            new_ids.push(is_launched.then(|| kernels.alloc(kernel)));
        }
        self.kernels = kernels;
        let renumbered = |old| new_ids[super::slot(old)].expect("a kernel that is launched is kept");
        for phase in self.regions.values_mut().flat_map(|region| region.phases.values_mut()) {
            phase.kernel = renumbered(phase.kernel);
        }
        self.edit_host_code(|plan, code| {
            edit_ops(code, &mut |op| {
                if let HostOp::Launch { kernel, args } = op {
                    *kernel = renumbered(*kernel);
                    *args = plan.kernels[*kernel].inputs().collect();
                }
            });
        });
    }
}

fn derive_kernel(kernel: &mut Kernel, funcs: &Arena<Func<DeviceOp>>) {
    kernel.params = free_registers(kernel);
    let effects = kernel.schedule.blocks().into_iter().map(|code| Effects::of(code, funcs));
    kernel.effects = effects.fold(Effects::default(), Effects::or);
}

/// The registers that a kernel reads and does not set, in the order of their first use.
fn free_registers(kernel: &Kernel) -> Vec<Reg> {
    let schedule = &kernel.schedule;
    let mut known: FxHashSet<_> = schedule.instrs().flat_map(Instr::writes).chain(schedule.bound()).collect();
    let read = regs(schedule.operands())
        .chain(schedule.instrs().flat_map(Instr::reads))
        .chain(regs([kernel.thread_bytes, kernel.block_bytes]));
    read.filter(|&reg| known.insert(reg)).collect()
}

/// Gives each recursive call the function's own registers that are live across it.
fn find_frames<Op: Operation + Calls>(func: &mut Func<Op>) {
    if ops(&func.body).all(|op| op.recursion().is_none()) {
        return;
    }
    let own: Regs = walk(&func.body).flat_map(Instr::writes).chain(func.params.iter().copied()).collect();
    let mut frames: Vec<Vec<Reg>> = Vec::new();
    let mut live = regs(func.results.iter().copied()).collect();
    liveness::sweep(&func.body, &mut live, &mut |instr, live, is_final| {
        if is_final && instr.op().is_some_and(|op| op.recursion().is_some()) {
            let results = instr.writes();
            frames.push(live.intersection(&own).copied().filter(|reg| !results.contains(reg)).collect());
        }
        liveness::through(instr, live);
    });
    // The sweep went backwards.
    edit_ops(&mut func.body, &mut |op| {
        if let Some(recursion) = op.call_mut().and_then(|call| call.recursion.as_mut()) {
            recursion.frame = frames.pop().expect("the sweep has met every call");
        }
    });
}
