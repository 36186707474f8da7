//! How a kernel uses the buffers that it is given.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::positions::Positions;
use crate::passes::hazards::Share;
use crate::plan::{Atom, DeviceOp, Instr, Kernel, Plan, Reg, Schedule, regs, walk};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Access {
    pub buffer: Reg,
    pub writes: bool,
    pub share: Option<Share>,
}

/// What a piece of a kernel's code does to the kernel's parameters.
pub(crate) fn of(kernel: &Kernel, code: &[Instr<DeviceOp>], plan: &Plan) -> Vec<Access> {
    let points = match &kernel.schedule {
        Schedule::Threads { index, .. } => vec![*index],
        Schedule::Reduce(parts) if parts.commutative && parts.segments == Atom::ONE => {
            vec![parts.position, parts.flat]
        }
        _ => Vec::new(),
    };
    let mut positions = Positions::new(&points, &kernel.params);
    let mut sources: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
    let mut touched = Vec::new();
    for instr in walk(code) {
        match *instr {
            Instr::Compute { dst, op, args } => positions.follow(dst, op, args),
            Instr::Set { dst, src: Atom::Reg(src) } => sources.entry(dst).or_default().push(src),
            Instr::Op(DeviceOp::Load { buffer, position, .. }) => {
                touched.push((buffer, Some(position), false))
            }
            Instr::Op(DeviceOp::Store { buffer, position, .. }) => {
                touched.push((buffer, Some(position), true))
            }
            Instr::Op(
                DeviceOp::Atomic { buffer, position, .. } | DeviceOp::Exchange { buffer, position, .. },
            ) => {
                touched.extend([(buffer, Some(position), false), (buffer, Some(position), true)]);
            }
            // A callee may touch any element of its arguments, and return views of them.
            Instr::Op(DeviceOp::Call(ref call)) => {
                let buffers: Vec<_> =
                    regs(call.args.iter().copied()).filter(|&reg| plan.is_buffer(reg)).collect();
                for &buffer in &buffers {
                    touched.push((buffer, None, false));
                    if plan.device_funcs[call.func].effects.stores {
                        touched.push((buffer, None, true));
                    }
                }
                for &result in &call.results {
                    sources.entry(result).or_default().extend(&buffers);
                }
            }
            _ => {}
        }
    }

    let mut accesses = Vec::new();
    for (through, position, writes) in touched {
        let (mut reached, mut next) = (BTreeSet::new(), vec![through]);
        while let Some(reg) = next.pop() {
            if reached.insert(reg) {
                next.extend(sources.get(&reg).into_iter().flatten());
            }
        }
        for buffer in reached.into_iter().filter(|reg| kernel.params.contains(reg)) {
            let access =
                Access { buffer, writes, share: position.and_then(|position| positions.share(position)) };
            if !accesses.contains(&access) {
                accesses.push(access);
            }
        }
    }
    accesses
}

/// What all of a kernel's code does.
pub(crate) fn of_all(kernel: &Kernel, plan: &Plan) -> Vec<Access> {
    kernel.schedule.blocks().into_iter().flat_map(|code| of(kernel, code, plan)).collect()
}
