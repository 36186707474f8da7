//! Has the card compute the library functions, such as `exp`, of each loop that a region could hold.
//!
//! The host's library and the card's differ in the last bit. A result must not depend on who runs its loop, so the host
//! asks the card too. A region does that for nothing, and the host only runs such a loop for a while, or where a wait is
//! small beside an iteration. Any such function that is left keeps its code out of regions.

use syncut_ir::{Operator, Origin, PrimType, ScalarOp, descend};

use super::survey::Surveyor;
use crate::plan::{Atom, Block, DeviceOp, HostOp, Instr, Kernel, Plan, Read, Reg, RegType, Schedule, ids};

/// Whether the standard for floats leaves open how an operation rounds.
pub(crate) fn differs_on_card(op: ScalarOp) -> bool {
    use Operator::*;
    op.operator() == FPow || (op.is_library_function() && !matches!(op.operator(), Sqrt | Ldexp | NextAfter))
}

pub(in crate::passes) fn run(plan: &mut Plan) {
    for id in ids(&plan.host_funcs) {
        let mut body = plan.host_funcs[id].body.clone();
        search(&mut body, plan);
        plan.host_funcs[id].body = body;
    }
}

fn has_any(instr: &Instr<HostOp>) -> bool {
    instr.tree().any(|inner| matches!(inner, Instr::Compute { op, .. } if differs_on_card(*op)))
}

fn search(block: &mut Block<HostOp>, plan: &mut Plan) {
    for instr in block.iter_mut().filter(|instr| !instr.is_scalar() && has_any(instr)) {
        if let Some(id) = instr.loop_id() {
            let (mut moved, origin) = (instr.clone(), plan.loops[id].origin.clone());
            move_to_card(&mut moved, &origin, plan);
            let survey = |instr| Surveyor::default().instr(instr, plan);
            if survey(instr).is_busy() && survey(&moved).obstacle.is_none() {
                *instr = moved;
                continue;
            }
        }
        for nested in instr.blocks_mut() {
            descend(|| search(nested, plan));
        }
    }
}

fn move_to_card(instr: &mut Instr<HostOp>, origin: &Origin, plan: &mut Plan) {
    // A wait would take a thousand times as long as an iteration.
    if instr.loop_id().is_some() && !Surveyor::default().instr(instr, plan).is_busy() {
        return;
    }
    for block in instr.blocks_mut() {
        for mut inner in std::mem::take(block) {
            match inner {
                Instr::Compute { dst, op, args } if differs_on_card(op) => {
                    block.extend(on_card(dst, op, args, origin, plan).map(Instr::Op));
                }
                _ => {
                    descend(|| move_to_card(&mut inner, origin, plan));
                    block.push(inner);
                }
            }
        }
    }
}

fn on_card(dst: Reg, op: ScalarOp, args: [Atom; 3], origin: &Origin, plan: &mut Plan) -> [HostOp; 4] {
    let ty = op.result_type();
    let [index, value, buffer] = [RegType::Scalar(PrimType::I64), RegType::Scalar(ty), RegType::Buffer(ty)]
        .map(|ty| plan.registers.alloc(ty));
    let store = DeviceOp::Store { buffer, position: Atom::ZERO, value: value.into() };
    let body = vec![Instr::Compute { dst: value, op, args }, Instr::Op(store)];
    let kernel = plan.kernels.alloc(Kernel::new(
        "gpu",
        origin.clone(),
        Schedule::Threads { index, count: Atom::ONE, body },
    ));
    let reads = vec![Read { dst, buffer, position: Atom::ZERO, origin: origin.clone() }];
    [
        HostOp::Alloc { dst: buffer, shape: vec![Atom::ONE], unspecified: false, over: Vec::new() },
        HostOp::Launch { kernel, args: Vec::new() },
        HostOp::Fetch { site: plan.new_site(), reads },
        HostOp::Await(plan.new_site()),
    ]
}
