//! Turns a function that calls itself last into a loop, which needs no stack and can be part of a region.
//!
//! The body runs while a flag is set, and clears it first. A tail call becomes setting the parameters and the flag,
//! and what follows it, which only passes its results out, is skipped.

use la_arena::{Arena, Idx};
use syncut_ir::{PrimType, Scalar, descend};

use crate::plan::liveness::{self, Regs};
use crate::plan::{
    Atom, Block, Call, Calls, DeviceOp, Func, HostOp, Instr, Loop, Operation, Plan, Reg, RegType, Space,
    edit_ops, ids, ops, regs,
};

pub(super) fn run(plan: &mut Plan) {
    // An empty array gives a buffer register a value, where one is only needed on paths that no run takes.
    let on_host =
        |dst| Instr::Op(HostOp::Alloc { dst, shape: vec![Atom::ZERO], unspecified: true, over: Vec::new() });
    convert_all(plan, |plan| &mut plan.host_funcs, on_host);
    keep_passed_arrays(plan);
    let on_device =
        |dst| Instr::Op(DeviceOp::Reserve { dst, count: Atom::ZERO, space: Space::HEAP, unspecified: true });
    convert_all(plan, |plan| &mut plan.device_funcs, on_device);
}

/// In a loop, a reservation reuses its memory in every iteration. A function that passes an array of its own making
/// on to itself would then overwrite its argument, so it must take new memory each time, as the calls did.
fn keep_passed_arrays(plan: &mut Plan) {
    for id in ids(&plan.device_funcs) {
        let func = &plan.device_funcs[id];
        let passed = ops(&func.body).filter_map(|op| tail_call(op, id)).flat_map(|call| &call.args);
        if regs(passed.copied()).any(|arg| plan.is_buffer(arg) && !func.params.contains(&arg)) {
            edit_ops(&mut plan.device_funcs[id].body, &mut |op| {
                if let DeviceOp::Reserve { space, .. } = op {
                    *space = Space::Heap { is_fresh: true };
                }
            });
        }
    }
}

fn convert_all<Op: Operation + Calls>(
    plan: &mut Plan,
    funcs: fn(&mut Plan) -> &mut Arena<Func<Op>>,
    empty_array: impl Fn(Reg) -> Instr<Op>,
) {
    for id in ids(funcs(plan)) {
        let first = ops(&funcs(plan)[id].body).find_map(|op| tail_call(op, id)?.recursion.clone());
        let Some(first) = first else { continue };
        let mut func = std::mem::replace(&mut funcs(plan)[id], Func::named(""));
        let inputs = live_at_start(&func);

        let again = plan.registers.alloc(RegType::Scalar(PrimType::Bool));
        let mut body = vec![Instr::Set { dst: again, src: Atom::FALSE }];
        body.append(&mut func.body);
        Conversion { plan, id, params: &func.params, again }.block(&mut body);
        let looping =
            plan.loops.alloc(Loop { origin: plan.messages[first.too_deep].origin.clone(), is_pinned: false });
        func.body = vec![
            Instr::Set { dst: again, src: Atom::TRUE },
            Instr::While { id: looping, condition: again.into(), body },
        ];

        // The results are set by the last iteration, which the verifier and the later passes cannot tell.
        let unset: Vec<_> = live_at_start(&func).difference(&inputs).copied().collect();
        let blank = |dst: Reg| match plan.registers[dst] {
            RegType::Scalar(ty) => Instr::Set { dst, src: Atom::Const(Scalar::from_bits(ty, 0)) },
            RegType::Buffer(_) => empty_array(dst),
        };
        func.body.splice(0..0, unset.into_iter().map(blank));
        funcs(plan)[id] = func;
    }
}

fn tail_call<Op: Calls>(op: &Op, own: Idx<Func<Op>>) -> Option<&Call<Op>> {
    op.call()
        .filter(|call| call.func == own && call.recursion.as_ref().is_some_and(|recursion| recursion.is_tail))
}

fn live_at_start<Op: Operation>(func: &Func<Op>) -> Regs {
    let mut live = regs(func.results.iter().copied()).collect();
    liveness::sweep(&func.body, &mut live, &mut |instr, live, _| liveness::through(instr, live));
    live.extend(&func.params);
    live
}

struct Conversion<'a, Op> {
    plan: &'a mut Plan,
    id: Idx<Func<Op>>,
    params: &'a [Reg],
    again: Reg,
}

impl<Op: Operation + Calls> Conversion<'_, Op> {
    /// Says whether the block has a tail call.
    fn block(&mut self, code: &mut Block<Op>) -> bool {
        for position in 0..code.len() {
            if let Some(call) = code[position].op().and_then(|op| tail_call(op, self.id)) {
                let moves = self.params.iter().copied().zip(call.args.iter().copied()).collect();
                code.truncate(position);
                code.extend(
                    self.plan.sequence_moves(moves).into_iter().map(|(dst, src)| Instr::Set { dst, src }),
                );
                code.push(Instr::Set { dst: self.again, src: Atom::TRUE });
                return true;
            }
            let mut has_call = false;
            for nested in code[position].blocks_mut() {
                has_call |= descend(|| self.block(nested));
            }
            if has_call {
                let rest = code.split_off(position + 1);
                if !rest.is_empty() {
                    code.push(Instr::If { arms: vec![(self.again.into(), Block::new())], otherwise: rest });
                }
                return true;
            }
        }
        false
    }
}
