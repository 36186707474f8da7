//! Makes a map part of the map or reduction that comes next and reads its results, each at its own point.
//!
//! Futhark does not fuse across a change of shape, as in a stencil and the test of its convergence. As one kernel they
//! save a launch, and a pass over the array. The results are still stored, for whatever else reads them.
//!
//! Copies and fills of one size are joined even if neither reads the other. Each field of an array of tuples has its own.

use rustc_hash::FxHashMap;
use syncut_ir::descend;

use super::fuse::made_last;
use super::sizes::Sizes;
use crate::plan::{
    Atom, Block, DeviceOp, HostOp, Instr, Kernel, KernelId, Plan, Reg, Schedule, ops, substitute, walk,
};

/// The most copies and fills in one kernel.
const MOST_MOVES: usize = 16;

pub(super) fn run(plan: &mut Plan) {
    plan.edit_host_code(|plan, code| {
        let sizes = Sizes::of(code);
        fuse_in(plan, &sizes, code);
    });
}

fn fuse_in(plan: &mut Plan, sizes: &Sizes, block: &mut Block<HostOp>) {
    for mut instr in std::mem::take(block) {
        for nested in instr.blocks_mut() {
            descend(|| fuse_in(plan, sizes, nested));
        }
        if let Instr::Op(HostOp::Launch { kernel, .. }) = instr {
            take_producer(plan, sizes, block, kernel);
        }
        block.push(instr);
    }
}

/// Moves the last launch of the code `before` a consumer into it, if that can be done.
fn take_producer(plan: &mut Plan, sizes: &Sizes, before: &mut Block<HostOp>, consumer: KernelId) {
    let (gap, outputs) = made_last(before);
    let Some((&Instr::Op(HostOp::Launch { kernel, .. }), earlier)) = before[..gap].split_last() else {
        return;
    };
    let Some(producer) = Producer::of(&plan.kernels[kernel], made_last(earlier).1) else { return };
    if let Some(fused) = producer.fused_with(&plan.kernels[consumer], &outputs, sizes) {
        plan.kernels[consumer] = fused;
        before.remove(gap - 1);
    }
}

/// A map whose points compute, and then store their own elements of fresh buffers.
struct Producer<'a> {
    kernel: &'a Kernel,
    index: Reg,
    count: Atom,
    computation: &'a [Instr<DeviceOp>],
    stores: &'a [Instr<DeviceOp>],
    results: FxHashMap<Reg, Atom>,
}

impl<'a> Producer<'a> {
    fn of(kernel: &'a Kernel, fresh: Vec<Reg>) -> Option<Self> {
        let &Schedule::Threads { index, count, ref body } = &kernel.schedule else { return None };
        let first = body.iter().position(|instr| matches!(instr.op(), Some(DeviceOp::Store { .. })))?;
        let ((computation, stores), mut results) = (body.split_at(first), FxHashMap::default());
        for instr in stores {
            let &DeviceOp::Store { buffer, position, value } = instr.op()? else { return None };
            if !fresh.contains(&buffer) || position != index.into() {
                return None;
            }
            results.insert(buffer, value);
        }
        let only_loads = ops(computation).all(|op| matches!(op, DeviceOp::Load { .. }));
        let is_apart = walk(computation).flat_map(Instr::reads).all(|reg| !fresh.contains(&reg));
        (only_loads && is_apart).then_some(Self { kernel, index, count, computation, stores, results })
    }

    /// `outputs` are the buffers that were made for the consumer. It must write no others, which this may read.
    fn fused_with(&self, consumer: &Kernel, outputs: &[Reg], sizes: &Sizes) -> Option<Kernel> {
        let is_plain = |op: &DeviceOp| match op {
            DeviceOp::Store { buffer, .. } => outputs.contains(buffer),
            _ => matches!(op, DeviceOp::Load { .. }),
        };
        // The first failure must stay the first, and the consumer now runs beside it.
        let may_fail = self.kernel.effects.may_fail;
        let keeps_failures = !may_fail || (!self.kernel.certifies && consumer.survives_any_data());
        if !keeps_failures || self.kernel.exact != consumer.exact || !consumer.schedule.ops().all(is_plain) {
            return None;
        }
        let mut fused = consumer.clone();
        fused.effects.may_fail |= may_fail;
        let (count, points, body) = match &mut fused.schedule {
            Schedule::Threads { index, count, body } => (*count, [*index; 2], body),
            Schedule::Reduce(parts) if parts.commutative && parts.segments == Atom::ONE => {
                (parts.length, [parts.position, parts.flat], &mut parts.element.body)
            }
            _ => return None,
        };
        let is_move = |kernel: &Kernel| matches!(kernel.purpose, "copy" | "fill");
        let are_moves = is_move(self.kernel) && is_move(consumer) && self.stores.len() < MOST_MOVES;
        if !sizes.are_equal(self.count, count) || !(self.forward(points, body) || are_moves) {
            return None;
        }
        *body = [self.computation, body, self.stores].concat();
        // Later passes know a point's own elements by its register, so there must be only one.
        substitute(body, &|reg| (reg == self.index).then_some(points[0].into()));
        let uses =
            fused.schedule.instrs().flat_map(Instr::reads).filter(|reg| self.results.contains_key(reg));
        (uses.count() == self.stores.len()).then_some(fused)
    }

    /// Replaces each load of a point's own result by its value, and says whether there was one.
    fn forward(&self, points: [Reg; 2], body: &mut Block<DeviceOp>) -> bool {
        let mut has_any = false;
        for instr in body {
            if let Instr::Op(DeviceOp::Load { dst, buffer, position: Atom::Reg(position) }) = *instr
                && points.contains(&position)
                && let Some(&src) = self.results.get(&buffer)
            {
                (*instr, has_any) = (Instr::Set { dst, src }, true);
            }
        }
        has_any
    }
}
