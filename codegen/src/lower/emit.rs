//! Emits instructions, folding what is known.

use la_arena::RawIdx;
use syncut_ir::{Operator, PrimType, Scalar, ScalarOp};

use super::Lowering;
use crate::plan::{Atom, Block, Instr, Message, MessageId, Reg, RegType};

pub(super) const TRUE: Atom = Atom::Const(Scalar::from_bits(PrimType::Bool, 1));

impl Lowering<'_> {
    /// Registers are numbered in order, so this tells those made so far from those made later.
    pub(super) fn next_reg(&self) -> Reg {
        Reg::from_raw(RawIdx::from(self.plan.registers.len() as u32))
    }

    pub(super) fn scalar_reg(&mut self, ty: PrimType) -> Reg {
        self.plan.registers.alloc(RegType::Scalar(ty))
    }

    pub(super) fn index_reg(&mut self) -> Reg {
        self.scalar_reg(PrimType::I64)
    }

    pub(super) fn buffer_reg(&mut self, element: PrimType) -> Reg {
        self.plan.registers.alloc(RegType::Buffer(element))
    }

    pub(super) fn type_of(&self, atom: Atom) -> RegType {
        match atom {
            Atom::Reg(reg) => self.plan.registers[reg],
            Atom::Const(value) => RegType::Scalar(value.ty()),
        }
    }

    pub(super) fn emit(&mut self, instr: Instr) {
        self.blocks.last_mut().expect("code is emitted into a block").push(instr);
    }

    /// Emits into the host's code, ahead of the launch of the kernel that is open, if one is.
    pub(super) fn emit_on_host(&mut self, instr: Instr) {
        let depth = self.kernel.as_ref().map_or(self.blocks.len(), |kernel| kernel.host_depth);
        self.blocks[depth - 1].push(instr);
    }

    /// The code that `emit` produces, as a block of its own.
    pub(super) fn block<R>(&mut self, emit: impl FnOnce(&mut Self) -> R) -> (Block, R) {
        self.blocks.push(Block::new());
        let result = emit(self);
        (self.blocks.pop().unwrap_or_default(), result)
    }

    pub(super) fn set(&mut self, dst: Reg, src: Atom) {
        if let Some(&site) = src.reg().and_then(|src| self.youngest.get(src)) {
            self.youngest.entry(dst).and_modify(|known| *known = site.max(*known)).or_insert(site);
        }
        if src != dst.into() {
            self.emit(Instr::Set { dst, src });
        }
    }

    /// Sets each register as if all were set at once.
    pub(super) fn set_all(&mut self, mut moves: Vec<(Reg, Atom)>) {
        moves.retain(|&(dst, src)| src != dst.into());
        let overwritten: rustc_hash::FxHashSet<Reg> = moves.iter().map(|&(dst, _)| dst).collect();
        for (_, src) in
            moves.iter_mut().filter(|(_, src)| src.reg().is_some_and(|src| overwritten.contains(&src)))
        {
            let saved = self.plan.registers.alloc(self.type_of(*src));
            self.set(saved, std::mem::replace(src, saved.into()));
        }
        moves.into_iter().for_each(|(dst, src)| self.set(dst, src));
    }

    pub(super) fn compute(&mut self, op: ScalarOp, operands: &[Atom]) -> Atom {
        if let Some(folded) = fold(op, operands) {
            return folded;
        }
        let mut args = [Atom::ZERO; 3];
        args[..operands.len()].copy_from_slice(operands);
        let dst = self.scalar_reg(op.result_type());
        // Sizes that every thread agrees on are computed once, where memory can be planned for them.
        let is_size = op.ty() == PrimType::I64 && op.result_type() == PrimType::I64;
        if is_size && self.kernel.is_some() && operands.iter().all(|&operand| self.is_on_host(operand)) {
            self.emit_on_host(Instr::Compute { dst, op, args });
            self.share_with_host(dst);
        } else {
            self.emit(Instr::Compute { dst, op, args });
        }
        dst.into()
    }

    /// A binary operator, at the type of its first operand.
    pub(super) fn binary(&mut self, operator: Operator, a: Atom, b: Atom) -> Atom {
        let op = ScalarOp::new(operator, self.type_of(a).element())
            .expect("the lowering uses operators at their types");
        self.compute(op, &[a, b])
    }

    pub(super) fn add(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::AddNoWrap, a, b)
    }

    pub(super) fn sub(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::SubNoWrap, a, b)
    }

    pub(super) fn mul(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::MulNoWrap, a, b)
    }

    pub(super) fn divide_up(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::SDivUpSafe, a, b)
    }

    pub(super) fn less(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::SLt, a, b)
    }

    pub(super) fn and(&mut self, a: Atom, b: Atom) -> Atom {
        self.binary(Operator::LogAnd, a, b)
    }

    pub(super) fn select(&mut self, condition: Atom, then: Atom, otherwise: Atom) -> Atom {
        match (condition.known(), ScalarOp::new(Operator::Select, self.type_of(then).element())) {
            (Some(0), _) => otherwise,
            (None, Some(op)) => self.compute(op, &[condition, then, otherwise]),
            // All certificates are the same.
            _ => then,
        }
    }

    pub(super) fn product(&mut self, factors: &[Atom]) -> Atom {
        factors.iter().fold(Atom::ONE, |product, &factor| self.mul(product, factor))
    }

    /// The number of points in a space, where a negative size means none.
    pub(super) fn volume(&mut self, dims: &[Atom]) -> Atom {
        let clamps = dims.iter().filter(|dim| dim.known().is_none_or(|size| size < 0)).count() > 1;
        let dims: Vec<_> = dims
            .iter()
            .map(|&dim| if clamps { self.binary(Operator::SMax, dim, Atom::ZERO) } else { dim })
            .collect();
        self.product(&dims)
    }

    /// The indices of the point at a row-major position.
    pub(super) fn unflatten(&mut self, flat: Atom, dims: &[Atom]) -> Vec<Atom> {
        let mut indices = vec![Atom::ZERO; dims.len()];
        let outermost = dims.iter().position(|&dim| dim != Atom::ONE).unwrap_or(dims.len());
        let mut rest = flat;
        for axis in (outermost..dims.len()).rev().filter(|&axis| dims[axis] != Atom::ONE) {
            let outer =
                if axis == outermost { Atom::ZERO } else { self.binary(Operator::UDiv, rest, dims[axis]) };
            let skipped = self.mul(outer, dims[axis]);
            indices[axis] = self.sub(rest, skipped);
            rest = outer;
        }
        indices
    }

    /// Whether each index is within its dimension.
    pub(super) fn in_bounds(&mut self, indices: &[Atom], dims: &[Atom]) -> Atom {
        self.all_hold(Operator::ULt, indices.iter().copied().zip(dims.iter().copied()))
    }

    pub(super) fn all_hold(
        &mut self,
        comparison: Operator,
        pairs: impl IntoIterator<Item = (Atom, Atom)>,
    ) -> Atom {
        pairs.into_iter().fold(TRUE, |all, (left, right)| {
            let holds = self.binary(comparison, left, right);
            self.and(all, holds)
        })
    }

    pub(super) fn either(
        &mut self,
        condition: Atom,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        match condition.known() {
            Some(0) => otherwise(self),
            Some(_) => then(self),
            None => {
                let ((arm, ()), (otherwise, ())) = (self.block(then), self.block(otherwise));
                self.emit(Instr::If { arms: vec![(condition, arm)], otherwise });
            }
        }
    }

    pub(super) fn when(&mut self, condition: Atom, then: impl FnOnce(&mut Self)) {
        self.either(condition, then, |_| {});
    }

    pub(super) fn message(&mut self, pieces: Vec<String>, values: &[Atom]) -> MessageId {
        let types = values.iter().map(|&value| self.type_of(value).element()).collect();
        self.plan.messages.alloc(Message { pieces, types, origin: self.origin.clone() })
    }

    pub(super) fn check(&mut self, condition: Atom, pieces: Vec<String>, values: Vec<Atom>) {
        if condition != TRUE {
            let message = self.message(pieces, &values);
            self.emit(Instr::Check { condition, message, values });
        }
    }
}

fn fold(op: ScalarOp, operands: &[Atom]) -> Option<Atom> {
    use Operator::*;
    let constant = |atom: &Atom| if let Atom::Const(value) = atom { Some(*value) } else { None };
    if let Some(values) = operands.iter().map(constant).collect::<Option<smallvec::SmallVec<[_; 3]>>>() {
        return Some(Atom::Const(op.apply(&values)));
    }
    let &[a, b] = operands else { return None };
    match (op.operator(), a.known(), b.known()) {
        (Add | AddNoWrap | Sub | SubNoWrap, _, Some(0))
        | (Mul | MulNoWrap | LogAnd | SDivUpSafe, _, Some(1))
        | (Mul | MulNoWrap | LogAnd, Some(0), _) => Some(a),
        (Add | AddNoWrap, Some(0), _)
        | (Mul | MulNoWrap | LogAnd, Some(1), _)
        | (Mul | MulNoWrap | LogAnd, _, Some(0)) => Some(b),
        (Eq, ..) if op.ty() == PrimType::Bool && b == TRUE => Some(a),
        (Eq, ..) if op.ty().is_integer() && a == b => Some(TRUE),
        _ => None,
    }
}
