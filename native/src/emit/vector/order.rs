//! Keeps a total for each lane of a reduction, which changes the order of its operands.
//!
//! That is harmless if any order gives the same bits. Otherwise the order is a promise, and follows from the code alone: a
//! plain reduction is interleaved, and any other combines its elements one by one, even if it computes them in vectors.

use cranelift_codegen::ir::Value;
use syncut_codegen::plan::{Atom, Combining, DeviceOp, Instr};
use syncut_ir::{Operator, ScalarOp};

use super::Vectors;
use super::survey::Spread::{Same, Varying};
use super::survey::{CONSECUTIVE, Survey};
use crate::emit::device::DeviceEmitter;

const LONGEST_ELEMENT: usize = 96;
const LONGEST_OPERATOR: usize = 6;

/// Whether a reduction commutes and is plain: it is short, has no branches, touches only neighbouring elements or one for all
/// points, and does basic arithmetic on numbers of a single width. Nothing can then cut a run short.
pub(super) fn is_interleaved(e: &DeviceEmitter<'_>, survey: &Survey, parts: &Combining) -> bool {
    let fills_lane = |atom: Atom| survey.width >= 4 && e.type_of(atom).bytes() == survey.width;
    let is_number = |&atom: &Atom| matches!(survey.spread(atom), Same | Varying);
    let is_plain = |instr: &Instr<DeviceOp>| {
        let fits = |&dst: &_| {
            !e.registers.is_mutable(dst) && (survey.spread(dst) != Varying || fills_lane(dst.into()))
        };
        instr.writes().iter().all(fits)
            && match *instr {
                Instr::Set { .. } => true,
                Instr::Compute { dst, op, args } => match survey.spread(dst) {
                    Same => args.iter().all(is_number),
                    Varying => is_basic(op) && args.iter().all(is_number),
                    spread => spread == CONSECUTIVE && is_sum(op),
                },
                Instr::Op(DeviceOp::Load { position, .. }) => survey.is_checked_ahead(position),
                Instr::Op(DeviceOp::Store { buffer, value, .. }) => {
                    fills_lane(buffer.into()) && is_number(&value)
                }
                _ => false,
            }
    };
    let (element, operator) = (&parts.element, &parts.operator);
    parts.commutative
        && element.body.len() <= LONGEST_ELEMENT
        && operator.body.len() <= LONGEST_OPERATOR
        && !parts.left.is_empty()
        && parts.left.iter().all(|&total| fills_lane(total.into()))
        && element.results.iter().chain(&operator.results).all(is_number)
        && element.body.iter().chain(&operator.body).all(is_plain)
}

fn is_sum(op: ScalarOp) -> bool {
    use Operator::*;
    matches!(op.operator(), Add | AddNoWrap | Sub | SubNoWrap)
}

fn is_basic(op: ScalarOp) -> bool {
    use Operator::*;
    is_sum(op)
        || matches!(op.operator(), Mul | MulNoWrap | And | Or | Xor | SMin | SMax | UMin | UMax | Neg)
        || matches!(op.operator(), FAdd | FSub | FMul | FDiv | FAbs | Sqrt | FMin | FMax)
}

impl Vectors<'_, '_> {
    pub(super) fn start_totals(&mut self, parts: &Combining) {
        for (&total, &neutral) in parts.left.iter().zip(&parts.neutral) {
            let lanes = self.get(neutral);
            self.set(total, lanes);
        }
    }

    pub(super) fn add_to_totals(&mut self, parts: &Combining) {
        for (&operand, &element) in parts.right.iter().zip(&parts.element.results) {
            let lanes = self.get(element);
            self.set(operand, lanes);
        }
        self.block(&parts.operator.body, None);
        let results = Vec::from_iter(parts.operator.results.iter().map(|&result| self.get(result)));
        parts.left.iter().zip(results).for_each(|(&total, lanes)| self.set(total, lanes));
    }

    /// Combines the lanes' totals into the scalar one, if they are of any points.
    pub(super) fn merge_totals(&mut self, parts: &Combining, points: Value) {
        let totals = Vec::from_iter(parts.left.iter().map(|&total| self.each_lane(total.into())));
        self.e.when(points, |e| {
            for lane in 0..self.survey.lanes() {
                e.combine(parts, &Vec::from_iter(totals.iter().map(|total| total[lane])));
            }
        });
    }
}
