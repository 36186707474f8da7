//! Finds the loops of a kernel that are unrolled in full.
//!
//! The CUDA compiler judges a loop before it has folded the positions in it, and so leaves many short ones rolled. Their
//! loads then wait for each other, and arrays that they index cannot be in registers.

use rustc_hash::FxHashSet;
use syncut_ir::{Operator, descend};

use crate::plan::{DeviceOp, Instr, Kernel, Reg};

const MOST_TRIPS: i64 = 64;
/// About the most machine instructions that a loop may become, before loads that repeat are removed.
const MOST_COST: i64 = 2048;
/// That of a check, or of an operation for which a GPU has no instruction.
const LONG: i64 = 32;

/// The index of each.
pub(crate) fn loops(kernel: &Kernel) -> FxHashSet<Reg> {
    let mut unrolled = FxHashSet::default();
    for code in kernel.schedule.blocks() {
        cost(code, &mut FxHashSet::default(), &mut unrolled);
    }
    unrolled
}

/// The size of some code once it is unrolled, which is past [`MOST_COST`] if a loop stays. `folded` has the registers
/// that become constants, since they follow from the index of the loop around it.
fn cost(code: &[Instr<DeviceOp>], folded: &mut FxHashSet<Reg>, unrolled: &mut FxHashSet<Reg>) -> i64 {
    let mut total = 0;
    for instr in code {
        if let &Instr::For { index, count, ref body, .. } = instr {
            let each = descend(|| cost(body, &mut [index].into_iter().collect(), unrolled));
            let trips =
                count.known().filter(|&trips| (0..=MOST_TRIPS).contains(&trips) && trips * each <= MOST_COST);
            unrolled.extend(trips.map(|_| index));
            total += trips.map_or(MOST_COST + 1, |trips| trips * each);
            continue;
        }
        let nested: Vec<_> =
            instr.blocks().iter().map(|nested| descend(|| cost(nested, folded, unrolled))).collect();
        let folds = instr.reads().all(|reg| folded.contains(&reg));
        total += match *instr {
            Instr::Compute { dst, .. } if folds => {
                folded.insert(dst);
                0
            }
            Instr::Compute { op, .. } => cost_of_operator(op.operator()),
            Instr::If { .. } if folds => nested.into_iter().max().unwrap_or(0),
            Instr::If { .. } => 1 + nested.iter().sum::<i64>(),
            Instr::Check { .. } if !folds => LONG,
            Instr::Check { .. } | Instr::Set { .. } | Instr::Op(DeviceOp::Reserve { .. }) => 0,
            Instr::Op(DeviceOp::Load { .. } | DeviceOp::Store { .. }) => 1,
            _ => MOST_COST + 1,
        };
    }
    total
}

fn cost_of_operator(operator: Operator) -> i64 {
    use Operator::*;
    match operator {
        AddNoWrap | SubNoWrap | MulNoWrap => 0,
        Add | Sub | Mul | FAdd | FSub | FMul | And | Or | Xor | Shl | LShr | AShr | LogAnd | LogOr
        | Select | Mad => 1,
        Eq | SLt | SLe | ULt | ULe | FLt | FLe | SMin | SMax | UMin | UMax | FMin | FMax | SExt | ZExt
        | Neg | Complement => 1,
        _ => LONG,
    }
}
