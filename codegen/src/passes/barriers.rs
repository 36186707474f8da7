//! Keeps only those barriers of a block-level kernel that stand between an access and another that conflicts with it.
//!
//! Lowering has the threads of a block wait after every step. This takes those barriers out, and puts one back just
//! before each access that conflicts with any since the last. Steps with none between them overlap their loads. Scans,
//! and parallel loops that may fail, still end with a barrier.

use rustc_hash::FxHashSet;
use syncut_ir::descend;

use super::hazards::{Hazards, Pending, Share, Touch};
use crate::plan::{Aliases, Atom, Block, DeviceOp, Effects, Instr, Kernel, Plan, Reg, Schedule, Space, ops};

/// Memory that several threads of a block can reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Memory {
    /// All the kernel's parameters, which may be the same buffer, and the list of traces.
    Outside,
    /// An array that the block has reserved.
    Shared(Reg),
}

pub(super) fn run(plan: &mut Plan) {
    for id in plan.kernels.iter().map(|(id, _)| id).collect::<Vec<_>>() {
        if let Schedule::Blocks { body, .. } = &plan.kernels[id].schedule {
            let mut placed = body.clone();
            Placement::new(plan, &plan.kernels[id]).block(&mut placed, &mut Hazards::default());
            *plan.kernels[id].schedule.blocks_mut()[0] = placed;
        }
    }
}

struct Placement<'a> {
    plan: &'a Plan,
    aliases: Aliases,
    params: FxHashSet<Reg>,
    shared: FxHashSet<Reg>,
}

impl<'a> Placement<'a> {
    fn new(plan: &'a Plan, kernel: &Kernel) -> Self {
        let mut shared = FxHashSet::default();
        for op in kernel.schedule.ops() {
            if let DeviceOp::Reserve { dst, space: Space::Block { .. }, .. } = *op {
                shared.insert(dst);
            }
        }
        Self {
            plan,
            aliases: Aliases::of(kernel, plan),
            params: kernel.params.iter().copied().collect(),
            shared,
        }
    }

    /// `pending` has the accesses that no barrier has followed yet, before the code and then after it.
    fn block(&self, code: &mut Block<DeviceOp>, pending: &mut Hazards<Memory>) {
        for mut instr in std::mem::take(code) {
            match &mut instr {
                Instr::Op(DeviceOp::Barrier) => continue,
                Instr::If { .. } => pending.branch(&mut instr, |arm, pending| self.block(arm, pending)),
                Instr::For { body, .. } | Instr::While { body, .. } => {
                    // An iteration may follow another, and the loop may run no iteration at all.
                    let last = body.iter().rev().take_while(|instr| !self.always_joins(instr));
                    for touch in last.flat_map(|instr| self.touches(instr)) {
                        pending.note(touch);
                    }
                    descend(|| self.block(body, &mut pending.clone()));
                }
                _ => {
                    let (touches, always_joins) = (self.touches(&instr), self.always_joins(&instr));
                    let waits = touches.iter().any(|touch| pending.conflicts_with(touch));
                    code.extend(waits.then_some(Instr::Op(DeviceOp::Barrier)));
                    if waits || always_joins {
                        pending.touches.clear();
                    }
                    for touch in touches.into_iter().filter(|_| !always_joins) {
                        pending.note(touch);
                    }
                    if let Instr::Op(DeviceOp::ParallelFor { joins, .. }) = &mut instr {
                        *joins = always_joins;
                    }
                }
            }
            code.push(instr);
        }
    }

    fn always_joins(&self, instr: &Instr<DeviceOp>) -> bool {
        match instr.op() {
            Some(DeviceOp::ParallelFor { body, .. }) => Effects::of(body, &self.plan.device_funcs).may_fail,
            op => matches!(op, Some(DeviceOp::Scan(_))),
        }
    }

    /// Those of an instruction and all that is nested in it.
    fn touches(&self, instr: &Instr<DeviceOp>) -> Vec<Touch<Memory>> {
        let index = match instr.op() {
            Some(&DeviceOp::ParallelFor { index, .. }) => Some(index),
            _ => None,
        };
        let mut touches = Vec::new();
        for op in ops(std::slice::from_ref(instr)) {
            let (buffers, writes, position) = match *op {
                DeviceOp::Load { buffer, position, .. } => (vec![buffer], false, position.reg()),
                DeviceOp::Store { buffer, position, .. } => (vec![buffer], true, position.reg()),
                _ => (op.written_buffers(self.plan), true, None),
            };
            // Every parallel loop gives an index to the same thread.
            let share = (index.is_some() && position == index).then_some(Share::Element(Atom::ZERO));
            for origin in self.aliases.origins(buffers) {
                if self.shared.contains(&origin) {
                    touches.push(Touch { share, ..Touch::of(Memory::Shared(origin), writes) });
                } else if self.params.contains(&origin) {
                    // Two parameters may name one buffer from different starts.
                    touches.push(Touch::of(Memory::Outside, writes));
                }
            }
            if let DeviceOp::Trace { .. } | DeviceOp::Call(_) = op {
                touches.push(Touch::of(Memory::Outside, true));
            }
        }
        touches
    }
}
