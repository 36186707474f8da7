//! Lets a map or a scan write a result over an input that it is the last to read.
//!
//! Each point must read only its own element of the input, and write only its own element of the result, after all its loads.
//! The pass only names such inputs in the result's allocation, and leaves the kernel as it is. Whether anything else holds the
//! same memory is for the executor to see, and a region ignores the names.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Operator, descend};

use super::fuse::made_last;
use crate::plan::liveness::{self, Regs};
use crate::plan::{
    Aliases, Atom, Block, DeviceOp, DyingInput, HostOp, Instr, Kernel, Plan, Reg, Schedule, ids, ops, regs,
    walk,
};

pub(super) fn run(plan: &mut Plan) {
    let constants: Regs = walk(&plan.setup).flat_map(Instr::writes).collect();
    let mut used = Regs::new();
    for id in ids(&plan.host_funcs) {
        let mut body = std::mem::take(&mut plan.host_funcs[id].body);
        let results: Regs = regs(plan.host_funcs[id].results.iter().copied()).collect();
        used.extend(walk(&body).flat_map(Instr::reads).chain(results.iter().copied()));
        name_inputs(plan, &mut body, results, &constants);
        plan.host_funcs[id].body = body;
    }
    let mut setup = std::mem::take(&mut plan.setup);
    name_inputs(plan, &mut setup, Regs::new(), &used);
    plan.setup = setup;
}

/// `live` is what is read after the code. What is `kept` outlasts it too.
fn name_inputs(plan: &Plan, code: &mut Block<HostOp>, mut live: Regs, kept: &Regs) {
    let mut dying = Vec::new();
    liveness::sweep(code, &mut live, &mut |instr, live, is_final| {
        if is_final && matches!(instr, Instr::Op(HostOp::Launch { .. })) {
            let dies = |reg: &Reg| plan.is_buffer(*reg) && !live.contains(reg) && !kept.contains(reg);
            dying.push(instr.reads().filter(dies).collect());
        }
        liveness::through(instr, live);
    });
    in_block(plan, code, &mut dying);
}

/// `dying` has the buffers that each launch is the last to use, with those of the next launch at its end.
fn in_block(plan: &Plan, block: &mut Block<HostOp>, dying: &mut Vec<Vec<Reg>>) {
    for position in 0..block.len() {
        for nested in block[position].blocks_mut() {
            descend(|| in_block(plan, nested, dying));
        }
        let Instr::Op(HostOp::Launch { kernel, .. }) = block[position] else { continue };
        let dying = dying.pop().expect("the sweep has met every launch");
        let Some(own) = OwnElements::of(plan, &plan.kernels[kernel]) else { continue };
        let (start, _) = made_last(&block[..position]);
        let unset: Vec<_> = block[start..position].iter().flat_map(Instr::writes).collect();
        let is_open = |input: &DyingInput| {
            dying.contains(&input.buffer)
                && !regs([input.buffer.into(), input.offset]).any(|reg| unset.contains(&reg))
        };
        for instr in &mut block[start..position] {
            if let Instr::Op(HostOp::Alloc { dst, unspecified: false, over, .. }) = instr
                && own.written.contains(dst)
            {
                let is_alike = |input: &DyingInput| plan.registers[input.buffer] == plan.registers[*dst];
                *over = own.read.iter().copied().filter(is_open).filter(is_alike).collect();
            }
        }
    }
}

/// The buffers of which each point of a kernel only reads its own element, and those of which it only writes that.
struct OwnElements {
    read: Vec<DyingInput>,
    written: Vec<Reg>,
}

impl OwnElements {
    /// `None` if a store may come before a load. A compact build could then swap the two, so a launch would need the general one.
    fn of(plan: &Plan, kernel: &Kernel) -> Option<Self> {
        let aliases = Aliases::of(kernel, plan);
        let stores = |code: &[Instr<DeviceOp>]| {
            let written = aliases.origins(ops(code).flat_map(|op| op.written_buffers(plan)));
            kernel.params.iter().any(|param| written.contains(param))
        };
        let loads = |instr: &Instr<DeviceOp>| matches!(instr.op(), Some(DeviceOp::Load { buffer, .. }) if kernel.params.contains(buffer));
        let (points, reading, writing) = match &kernel.schedule {
            Schedule::Threads { index, body, .. } => {
                let (reading, writing) =
                    body.split_at(body.iter().rposition(|own| own.tree().any(loads))? + 1);
                (vec![*index], reading, writing)
            }
            Schedule::Scan(parts) => {
                let position = (parts.segments == Atom::ONE).then_some(parts.position);
                (
                    position.into_iter().chain([parts.flat]).collect(),
                    &parts.element.body[..],
                    &parts.store[..],
                )
            }
            _ => return None,
        };
        if stores(reading) {
            return None;
        }
        let offsets = offsets(kernel, &points);
        let offset = |position: Atom| offsets.get(&position.reg()?).copied();
        let (mut own, mut read, mut written) = (FxHashMap::<Reg, usize>::default(), Vec::new(), Vec::new());
        for op in ops(reading) {
            if let DeviceOp::Load { buffer, position, .. } = *op
                && let Some(offset) = offset(position)
            {
                let input = DyingInput { buffer, offset };
                if read.iter().all(|known: &DyingInput| known.buffer != buffer) {
                    read.push(input);
                }
                *own.entry(buffer).or_default() += usize::from(read.contains(&input));
            }
        }
        for op in ops(writing) {
            if let DeviceOp::Store { buffer, position, .. } = *op
                && offset(position) == Some(Atom::ZERO)
            {
                written.push(buffer);
                *own.entry(buffer).or_default() += 1;
            }
        }
        let mut uses = FxHashMap::<Reg, usize>::default();
        kernel.schedule.instrs().flat_map(Instr::reads).for_each(|reg| *uses.entry(reg).or_default() += 1);
        let has_no_other_use = |buffer: &Reg| uses.get(buffer) == own.get(buffer);
        read.retain(|input| has_no_other_use(&input.buffer) && !written.contains(&input.buffer));
        written.retain(has_no_other_use);
        Some(Self { read, written })
    }
}

/// The registers that hold a point's number and then something of the host's more, with that.
fn offsets(kernel: &Kernel, points: &[Reg]) -> FxHashMap<Reg, Atom> {
    let mut offsets: FxHashMap<_, _> = points.iter().map(|&point| (point, Atom::ZERO)).collect();
    let mut set = FxHashSet::from_iter(points.iter().copied());
    let is_point = |atom: Atom| atom.reg().is_some_and(|reg| points.contains(&reg));
    let is_hosts = |atom: Atom| atom.reg().is_none_or(|reg| kernel.params.contains(&reg));
    for instr in kernel.schedule.instrs() {
        if let Instr::Compute { dst, op, args: [a, b, _] } = *instr
            && op.operator() == Operator::AddNoWrap
            && let Some((offset, _)) = [(a, b), (b, a)].into_iter().find(|&(a, b)| is_hosts(a) && is_point(b))
        {
            offsets.insert(dst, offset);
        }
        // A register that is set in two places may hold either value.
        for reg in instr.writes().into_iter().filter(|&reg| !set.insert(reg)) {
            offsets.remove(&reg);
        }
    }
    offsets
}
