//! Scalar operations, without those whose result is known. Every rule keeps the bits.

use syncut_ir::Operator::{self, *};
use syncut_ir::{Operand, PrimType, Scalar, ScalarOp};

use super::{Computation, Emitter, Range};

impl Emitter {
    pub fn op<const ARITY: usize>(&mut self, operator: Operator, args: [Operand; ARITY]) -> Operand {
        let op =
            ScalarOp::new(operator, self.ty(args[ARITY - 1])).expect("the operator takes these operands");
        self.scalar(op, &args)
    }

    pub fn scalar(&mut self, op: ScalarOp, args: &[Operand]) -> Operand {
        if let Some(values) = args.iter().map(|arg| arg.constant()).collect::<Option<Vec<_>>>() {
            return op.apply(&values).into();
        }
        let simpler = match *args {
            [x] => self.of_one(op, x),
            [x, y] if op.ty().is_integer() => self.of_integers(op, x, y),
            [x, y] if op.ty().is_float() => of_floats(op, x, y),
            [x, y] => self.of_truths(op, x, y),
            [condition, x, y] if op.operator() == Select => self.chosen(condition, x, y),
            _ => None,
        };
        simpler.unwrap_or_else(|| self.operation(op, args))
    }

    pub(super) fn operation(&mut self, op: ScalarOp, args: &[Operand]) -> Operand {
        let range = self.range_after(op, args);
        if let Some(Range { low, .. }) = range.filter(|range| range.low == range.high) {
            return Scalar::from_bits(op.result_type(), low as u64).into();
        }
        let var = self.compute(Computation::Scalar(op, args.into()));
        range.inspect(|&range| self.set_range(var, range));
        var.into()
    }

    /// The operand of a value that is made by this operator.
    fn argument(&self, value: Operand, operator: Operator) -> Option<Operand> {
        match self.definition(value)? {
            Computation::Scalar(op, args) if op.operator() == operator => Some(args[0]),
            _ => None,
        }
    }

    fn of_one(&mut self, op: ScalarOp, x: Operand) -> Option<Operand> {
        match op.operator() {
            Neg => self.argument(x, Neg),
            SExt | ZExt if op.ty() == op.result_type() => Some(x),
            SExt => {
                let source = self
                    .argument(x, SExt)
                    .filter(|&source| self.range(source).is_within(Range::of(op.ty())))?;
                Some(self.scalar(ScalarOp::conversion(SExt, self.ty(source), op.result_type())?, &[source]))
            }
            IToB => self.argument(x, BToI),
            _ => None,
        }
    }

    fn of_integers(&mut self, op: ScalarOp, x: Operand, y: Operand) -> Option<Operand> {
        let ([left, right], is_position) =
            ([x, y].map(|side| side.constant().map(Scalar::as_i64)), op.ty() == PrimType::I64);
        let (is_natural, divisor) = (self.range(x).low >= 0, right.filter(|&divisor| divisor > 0));
        let operator = match op.operator() {
            ULt if is_natural && self.range(y).low >= 0 => SLt,
            ULe if is_natural && self.range(y).low >= 0 => SLe,
            operator => operator,
        };
        match operator {
            Add | AddNoWrap if is_position => self.combination(x, y, 1),
            Sub | SubNoWrap if is_position => self.combination(x, y, -1),
            Mul | MulNoWrap if is_position => {
                let (other, factor) = right.map(|factor| (x, factor)).or(left.map(|factor| (y, factor)))?;
                self.combination(0i64.into(), other, factor)
            }
            UDiv | SQuot | UDivSafe | SQuotSafe | UMod | SRem | UModSafe | SRemSafe
                if is_position && is_natural =>
            {
                Some(
                    self.divided(x, divisor?)
                        [usize::from(matches!(operator, UMod | SRem | UModSafe | SRemSafe))],
                )
            }
            UDiv | SQuot if right == Some(1) => Some(x),
            UMod | SRem if right == Some(1) => Some(Scalar::from_bits(op.ty(), 0).into()),
            Add | Sub | Or | Xor | Shl | LShr | AShr if right == Some(0) => Some(x),
            Add | Or | Xor if left == Some(0) => Some(y),
            Mul if right == Some(1) => Some(x),
            Eq | SLt | SLe | SMin | SMax => {
                let Range { low, high } =
                    if x == y { Range::only(0) } else { self.range_of_difference(x, y) };
                match operator {
                    Eq if low > 0 || high < 0 || low == high => Some((low == 0 && high == 0).into()),
                    SLt if high < 0 || low >= 0 => Some((high < 0).into()),
                    SLe if high <= 0 || low > 0 => Some((high <= 0).into()),
                    SMin | SMax if high <= 0 || low >= 0 => {
                        Some(if (high <= 0) == (operator == SMin) { x } else { y })
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn of_truths(&mut self, op: ScalarOp, x: Operand, y: Operand) -> Option<Operand> {
        let known =
            y.constant().map(|known| (x, known.as_bool())).or(x.constant().map(|known| (y, known.as_bool())));
        match (op.operator(), known) {
            (LogAnd | LogOr, None) => (x == y).then_some(x),
            (LogAnd | Eq, Some((other, true))) | (LogOr, Some((other, false))) => Some(other),
            (LogAnd | LogOr, Some((_, known))) => Some(known.into()),
            (Eq, Some((other, false))) if op.ty() == PrimType::Bool => Some(self.op(Neg, [other])),
            _ => None,
        }
    }

    fn chosen(&mut self, condition: Operand, x: Operand, y: Operand) -> Option<Operand> {
        if let Some(known) = condition.constant() {
            return Some(if known.as_bool() { x } else { y });
        }
        if let Some(opposite) = self.argument(condition, Neg) {
            return Some(self.op(Select, [opposite, y, x]));
        }
        match (self.definition(x), self.definition(y)) {
            _ if x == y => Some(x),
            _ if x == true.into() => Some(self.op(LogOr, [condition, y])),
            _ if y == false.into() => Some(self.op(LogAnd, [condition, x])),
            // A rotation then loads once.
            (Some(&Computation::Read(array, first)), Some(&Computation::Read(same, second)))
                if array == same && self.is_positional(condition) =>
            {
                let position = self.op(Select, [condition, first, second]);
                Some(self.read(array, position))
            }
            _ => None,
        }
    }
}

fn of_floats(op: ScalarOp, x: Operand, y: Operand) -> Option<Operand> {
    let one = Operand::from(Scalar::from_float(op.ty(), 1.0));
    match op.operator() {
        FMul | FDiv if y == one => Some(x),
        FMul if x == one => Some(y),
        _ => None,
    }
}
