//! The values that an integer can have, read as signed.

use syncut_ir::Operator::*;
use syncut_ir::{Operand, PrimType, ScalarOp, VarId};

use super::Emitter;

/// Both ends are among the values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub fn only(value: i64) -> Self {
        Self::new(value.into(), value.into())
    }

    pub fn of(ty: PrimType) -> Self {
        let end = 1 << (ty.bits().max(1) - 1);
        Self::new(-end, end - 1)
    }

    pub fn is_within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn plus(self, other: Self) -> Self {
        Self::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.times(Self::only(-1)))
    }

    pub fn times(self, other: Self) -> Self {
        let by = |factor: i128| {
            let [a, b] = [self.low, self.high].map(|end| end.saturating_mul(factor));
            Self::new(a.min(b), a.max(b))
        };
        by(other.low).join(by(other.high))
    }
}

impl Emitter {
    pub fn range(&self, value: Operand) -> Range {
        match value {
            Operand::Const(value) => Range::only(value.as_i64()),
            Operand::Var(var) => match self.sums.get(var) {
                Some(sum) => self.range_of_sum(sum).unwrap_or(Range::of(PrimType::I64)),
                None => self.range_of_term(var),
            },
        }
    }

    pub(super) fn range_of_term(&self, var: VarId) -> Range {
        self.ranges.get(var).copied().unwrap_or(Range::of(self.ty(var.into())))
    }

    pub fn set_range(&mut self, var: VarId, range: Range) {
        self.ranges.insert(var, range);
    }

    /// That of an operation's result, if something is known of it.
    pub(super) fn range_after(&self, op: ScalarOp, args: &[Operand]) -> Option<Range> {
        let (first, last) = (self.range(args[0]), self.range(args[args.len() - 1]));
        let range = match op.operator() {
            _ if !op.result_type().is_integer() => return None,
            Add => first.plus(last),
            Sub => first.minus(last),
            Mul => first.times(last),
            SMin => Range::new(first.low.min(last.low), first.high.min(last.high)),
            SMax => Range::new(first.low.max(last.low), first.high.max(last.high)),
            Select => self.range(args[1]).join(last),
            BToI => Range::new(0, 1),
            SExt => first,
            ZExt if first.low >= 0 => first,
            ZExt => Range::new(0, (1 << op.ty().bits()) - 1),
            And | UMin if last.low >= 0 => Range::new(0, last.high),
            UDiv | SQuot if first.low >= 0 && last.low > 0 => {
                Range::new(first.low / last.high, first.high / last.low)
            }
            UMod if last.low > 0 => Range::new(0, last.high - 1),
            SRem if last.low > 0 => Range::new(if first.low < 0 { 1 - last.high } else { 0 }, last.high - 1),
            _ => return None,
        };
        range.is_within(Range::of(op.result_type())).then_some(range)
    }
}
