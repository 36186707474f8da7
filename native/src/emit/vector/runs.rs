//! Writes the start of a run, which works out all that is steady and how many points it holds for.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use syncut_codegen::plan::{Atom, DeviceOp, Instr, Reg};
use syncut_ir::{Operator, ScalarOp};

use super::Vectors;
use super::survey::{Cut, Spread};
use crate::emit::registers::{Buffer, machine_type};
use crate::emit::scalar::cheaper;

/// The offset of the last point for which some code does the same as for the first, if anything limits that. A run of
/// one point is left to the scalar code, so zero is also the answer for code that would fail.
type Reach = Option<Value>;

impl Vectors<'_, '_> {
    /// Gives the length of the run from a point on, which is at least one and at most `most`.
    pub(super) fn start_run(
        &mut self,
        indices: &[(Reg, Value)],
        code: [&[Instr<DeviceOp>]; 2],
        start: Value,
        most: Value,
    ) -> Value {
        for &(index, first) in indices {
            self.scalars.insert(index, self.e.b.ins().iadd(first, start));
            self.strides.insert(index, self.e.word(1));
        }
        let [one, other] = code.map(|code| self.steady_block(code));
        let Some(reach) = self.nearer(one, other) else { return most };
        let last = self.e.b.ins().iadd_imm(most, -1);
        let last = self.e.b.ins().umin(last, reach);
        self.e.b.ins().iadd_imm(last, 1)
    }

    /// The value at the vector's first point of what does not vary.
    pub(super) fn first(&mut self, atom: Atom) -> Value {
        let Some((reg, &value)) = atom.reg().and_then(|reg| Some((reg, self.scalars.get(&reg)?))) else {
            return self.e.get(atom);
        };
        match (self.offset, self.strides.get(&reg)) {
            (Some(offset), Some(&stride)) if self.survey.is_steady(reg) => {
                let offset = self.e.resize(machine_type(self.e.type_of(reg)), offset, false);
                let distance = self.e.b.ins().imul(offset, stride);
                self.e.b.ins().iadd(value, distance)
            }
            _ => value,
        }
    }

    /// Writes a copy or a computation whose result does not vary.
    pub(super) fn scalar_instr(&mut self, instr: &Instr<DeviceOp>) {
        let (dst, value, stride) = match *instr {
            Instr::Set { dst, src } => (dst, self.first(src), self.stride(src)),
            Instr::Compute { dst, op, args } => {
                let (quick, operands) = cheaper(op, args);
                let values = Vec::from_iter(operands[..quick.arity()].iter().map(|&arg| self.first(arg)));
                (dst, self.e.apply(quick, &values), self.stride_of_result(dst, op, args))
            }
            _ => unreachable!("it only computes"),
        };
        self.scalars.insert(dst, value);
        self.strides.extend(stride.map(|stride| (dst, stride)));
    }

    pub(super) fn stride(&self, atom: Atom) -> Option<Value> {
        self.strides.get(&atom.reg()?).copied()
    }

    fn stride_of_result(&mut self, dst: Reg, op: ScalarOp, [x, y, _]: [Atom; 3]) -> Option<Value> {
        let (Spread::Linear(_), ty) = (self.survey.spread(dst), machine_type(op.result_type())) else {
            return None;
        };
        if self.survey.cuts.contains_key(&dst) {
            return Some(self.e.b.ins().iconst(ty, 1));
        }
        let is_product = matches!(op.operator(), Operator::Mul | Operator::MulNoWrap);
        let operands = [x, y].map(|arg| match self.stride(arg) {
            Some(stride) => stride,
            None if is_product => self.first(arg),
            None => self.e.b.ins().iconst(ty, 0),
        });
        Some(self.e.apply(op, &operands[..op.arity()]))
    }

    fn nearer(&mut self, one: Reach, other: Reach) -> Reach {
        one.into_iter().chain(other).reduce(|one, other| self.e.b.ins().umin(one, other))
    }

    /// A reach of any width, or none at all unless a condition holds.
    fn only_if(&mut self, condition: Value, reach: Value) -> Value {
        let (reach, zero) = (self.e.resize(I64, reach, false), self.e.word(0));
        self.e.b.ins().select(condition, reach, zero)
    }

    fn steady_block(&mut self, code: &[Instr<DeviceOp>]) -> Reach {
        code.iter().fold(None, |reach, instr| {
            let own = self.steady_instr(instr);
            self.nearer(reach, own)
        })
    }

    fn steady_instr(&mut self, instr: &Instr<DeviceOp>) -> Reach {
        match *instr {
            Instr::Set { dst, .. } if self.survey.is_steady(dst) => {
                self.scalar_instr(instr);
                None
            }
            Instr::Compute { dst, op, args } if self.survey.is_steady(dst) => {
                self.scalar_instr(instr);
                self.survey.cuts.get(&dst).map(|&cut| self.reach_of(cut, dst, op, args))
            }
            Instr::Check { condition, .. } if self.survey.is_steady(condition) => {
                let (holds, all) = (self.first(condition), self.e.word(u64::MAX));
                Some(self.only_if(holds, all))
            }
            Instr::Op(DeviceOp::Load { dst, buffer, position }) if self.survey.is_steady(dst) => {
                let (Buffer { address, length }, position) = (self.e.buffer(buffer), self.first(position));
                let is_inside = self.e.b.ins().icmp(IntCC::UnsignedLessThan, position, length);
                // It may be in a branch that is not taken.
                let (element, harmless) = (self.e.address(buffer, address, position), self.e.spill(&[], 1));
                let address = self.e.b.ins().select(is_inside, element, harmless);
                self.scalars.insert(dst, self.e.load_at(buffer, address));
                let all = self.e.word(u64::MAX);
                Some(self.only_if(is_inside, all))
            }
            Instr::Op(DeviceOp::Load { buffer, position, .. } | DeviceOp::Store { buffer, position, .. })
                if self.survey.is_checked_ahead(position) =>
            {
                let (length, position) = (self.e.buffer(buffer).length, self.first(position));
                let is_inside = self.e.b.ins().icmp(IntCC::UnsignedLessThan, position, length);
                let left = self.e.b.ins().isub(length, position);
                let reach = self.e.b.ins().iadd_imm(left, -1);
                Some(self.only_if(is_inside, reach))
            }
            Instr::If { ref arms, ref otherwise } => {
                let last = self.steady_block(otherwise);
                arms.iter().rev().fold(last, |later, (condition, arm)| {
                    let own = self.steady_block(arm);
                    if !self.survey.is_steady(*condition) || own.or(later).is_none() {
                        return self.nearer(own, later);
                    }
                    let (holds, all) = (self.first(*condition), self.e.word(u64::MAX));
                    Some(self.e.b.ins().select(holds, own.unwrap_or(all), later.unwrap_or(all)))
                })
            }
            Instr::For { ref body, .. } | Instr::While { ref body, .. } => self.steady_block(body),
            _ => None,
        }
    }

    /// How far an operation on a consecutive number goes on as it has started.
    fn reach_of(&mut self, cut: Cut, dst: Reg, op: ScalarOp, args: [Atom; 3]) -> Value {
        use Operator::*;
        let (operator, ty) = (op.operator(), machine_type(op.ty()));
        let rises_on_left = self.survey.spread(args[0]) != Spread::Same;
        let [rising, bound] =
            [!rises_on_left, rises_on_left].map(|right| self.first(args[usize::from(right)]));
        let is_unsigned = matches!(operator, ULt | ULe | UDiv | UDivSafe | UMod | UModSafe | ZExt);
        let highest = u64::MAX >> (64 - ty.bits() + u32::from(!is_unsigned));
        let highest = self.e.b.ins().iconst(ty, highest as i64);
        let (until_wrap, always) = (self.e.b.ins().isub(highest, rising), self.e.b.ins().iconst(I8, 1));
        let (starts_well, reach) = match cut {
            Cut::Extension => (always, until_wrap),
            Cut::Comparison => {
                let up_to_bound = self.e.b.ins().isub(bound, rising);
                let before_bound = self.e.b.ins().iadd_imm(up_to_bound, -1);
                let reach = match operator {
                    Eq => self.e.b.ins().umin(up_to_bound, before_bound),
                    _ if matches!(operator, SLt | ULt) == rises_on_left => before_bound,
                    _ => up_to_bound,
                };
                (always, reach)
            }
            Cut::Extreme => {
                let wins = self.e.b.ins().icmp(IntCC::Equal, self.scalars[&dst], rising);
                (wins, if operator == SMin { self.e.b.ins().isub(bound, rising) } else { until_wrap })
            }
            Cut::Division => {
                let modulo = ScalarOp::new(if is_unsigned { UMod } else { SMod }, op.ty());
                let remainder = self.e.apply(modulo.expect("integers have it"), &[rising, bound]);
                let left = self.e.b.ins().isub(bound, remainder);
                (
                    self.e.b.ins().icmp_imm(IntCC::SignedGreaterThan, bound, 0),
                    self.e.b.ins().iadd_imm(left, -1),
                )
            }
        };
        let reach = self.e.b.ins().umin(reach, until_wrap);
        self.only_if(starts_well, reach)
    }
}
