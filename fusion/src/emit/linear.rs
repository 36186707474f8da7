//! Positions, as sums of multiples of variables. A remainder is the dividend less a multiple of the quotient, so a position
//! that is split into indices and joined again is the very variable that it was.

use smallvec::{SmallVec, smallvec};
use syncut_ir::Operator::{self, Add, AddNoWrap, Mul, MulNoWrap, Sub, SubNoWrap, UDiv};
use syncut_ir::{Operand, PrimType, ScalarOp, VarId};

use super::{Computation, Emitter, Range};

/// A longer sum is no position, and would take long to write out again and again.
const MOST_TERMS: usize = 8;

/// Variables in order, each with a factor other than zero.
pub(super) type Terms = SmallVec<[(VarId, i64); 2]>;

/// It wraps around as an `i64` does.
#[derive(Clone, Default)]
pub(super) struct Linear {
    terms: Terms,
    constant: i64,
}

impl Linear {
    fn constant(constant: i64) -> Self {
        Self { terms: Terms::new(), constant }
    }

    fn plus(mut self, other: &Self, factor: i64) -> Self {
        for &(var, own) in &other.terms {
            match self.terms.binary_search_by_key(&var, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(own.wrapping_mul(factor)),
                Err(at) => self.terms.insert(at, (var, own.wrapping_mul(factor))),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        Self { constant: self.constant.wrapping_add(other.constant.wrapping_mul(factor)), ..self }
    }
}

fn on_positions(operator: Operator) -> ScalarOp {
    ScalarOp::new(operator, PrimType::I64).expect("it takes integers")
}

impl Emitter {
    fn linear(&self, value: Operand) -> Linear {
        match value {
            Operand::Const(value) => Linear::constant(value.as_i64()),
            Operand::Var(var) => {
                self.sums.get(var).cloned().unwrap_or(Linear { terms: smallvec![(var, 1)], constant: 0 })
            }
        }
    }

    /// The variables that a position is made of, each with its factor.
    pub fn terms(&self, position: Operand) -> impl Iterator<Item = (VarId, i64)> + use<> {
        self.linear(position).terms.into_iter()
    }

    /// `None` if it may wrap around.
    pub(super) fn range_of_sum(&self, sum: &Linear) -> Option<Range> {
        let term = |&(var, factor): &(VarId, i64)| self.range_of_term(var).times(Range::only(factor));
        let plain = sum.terms.iter().map(term).fold(Range::only(0), Range::plus);
        let known = self.bounds.get(&sum.terms).map_or(plain, |&bound| bound.meet(plain));
        Some(known.plus(Range::only(sum.constant))).filter(|range| range.is_within(Range::of(PrimType::I64)))
    }

    fn bound(&mut self, sum: &Linear, range: Range) {
        let own = range.minus(Range::only(sum.constant));
        self.bounds.entry(sum.terms.clone()).and_modify(|known| *known = known.meet(own)).or_insert(own);
    }

    /// That of `left - right`, without wrapping around.
    pub(super) fn range_of_difference(&self, left: Operand, right: Operand) -> Range {
        let plain = self.range(left).minus(self.range(right));
        if self.ty(left) != PrimType::I64 || !plain.is_within(Range::of(PrimType::I64)) {
            return plain;
        }
        self.range_of_sum(&self.linear(left).plus(&self.linear(right), -1))
            .map_or(plain, |range| range.meet(plain))
    }

    /// `left + right * factor`, unless that has too many terms.
    pub(super) fn combination(&mut self, left: Operand, right: Operand, factor: i64) -> Option<Operand> {
        let sum = self.linear(left).plus(&self.linear(right), factor);
        (sum.terms.len() <= MOST_TERMS).then(|| self.written(&sum))
    }

    /// Its outer terms come first, so that their sum can leave a loop.
    fn written(&mut self, sum: &Linear) -> Operand {
        let mut terms = sum.terms.clone();
        terms.sort_by_key(|&(var, factor)| (self.depth(var.into()), factor < 0));
        let leads = terms.first().is_none_or(|first| first.1 < 0);
        let mut total = Operand::from(if leads { sum.constant } else { 0 });
        for (var, factor) in terms {
            let (magnitude, own) = (factor.wrapping_abs(), self.linear(var.into()));
            let multiple = if magnitude == 1 {
                var.into()
            } else {
                self.step(
                    [Mul, MulNoWrap],
                    [var.into(), magnitude.into()],
                    Linear::default().plus(&own, magnitude),
                )
            };
            let operators = if factor < 0 { [Sub, SubNoWrap] } else { [Add, AddNoWrap] };
            total = if factor > 0 && total == 0i64.into() {
                multiple
            } else {
                self.step(operators, [total, multiple], self.linear(total).plus(&own, factor))
            };
        }
        if leads || sum.constant == 0 {
            total
        } else {
            self.step([Add, AddNoWrap], [total, sum.constant.into()], sum.clone())
        }
    }

    /// The back end may take what does not wrap to fit 32 bits.
    fn step(&mut self, [wrapping, short]: [Operator; 2], args: [Operand; 2], sum: Linear) -> Operand {
        let ranges = args.map(|arg| Some(self.range(arg))).into_iter().chain([self.range_of_sum(&sum)]);
        let is_short =
            { ranges }.all(|range| range.is_some_and(|range| range.is_within(Range::of(PrimType::I32))));
        let var = self
            .compute(Computation::Scalar(on_positions(if is_short { short } else { wrapping }), args.into()));
        self.sums.insert(var, sum);
        var.into()
    }

    /// The quotient and the remainder of a position that is not negative, by a positive divisor.
    pub fn divided(&mut self, dividend: Operand, divisor: i64) -> [Operand; 2] {
        let (sum, range, wide) = (self.linear(dividend), self.range(dividend), i128::from(divisor));
        let (multiples, terms): (Terms, Terms) =
            sum.terms.iter().copied().partition(|term| term.1 % divisor == 0);
        let whole = Linear {
            terms: multiples.into_iter().map(|(var, factor)| (var, factor / divisor)).collect(),
            constant: sum.constant.div_euclid(divisor),
        };
        let rest = Linear { terms, constant: sum.constant.rem_euclid(divisor) };
        let is_exact = self.range_of_sum(&sum).is_some_and(|own| own.low >= 0);
        let quotient = match self.range_of_sum(&rest).filter(|_| is_exact) {
            _ if is_exact && range.low / wide == range.high / wide => {
                Linear::constant((range.low / wide) as i64)
            }
            Some(own) if own.low.div_euclid(wide) == own.high.div_euclid(wide) => {
                whole.plus(&Linear::constant(own.low.div_euclid(wide) as i64), 1)
            }
            Some(own) if own.low >= 0 => {
                let rest = self.written(&rest);
                whole.plus(&self.quotient(rest, divisor), 1)
            }
            _ => self.quotient(dividend, divisor),
        };
        let remainder = sum.plus(&quotient, -divisor);
        if is_exact {
            self.bound(&quotient, Range::new(range.low / wide, range.high / wide));
            self.bound(&remainder, Range::new(0, wide - 1));
        }
        [self.written(&quotient), self.written(&remainder)]
    }

    fn quotient(&mut self, dividend: Operand, divisor: i64) -> Linear {
        if let Some(Computation::Scalar(op, args)) = self.definition(dividend)
            && op.operator() == UDiv
            && let Some(both) = args[1]
                .constant()
                .and_then(|first| first.as_i64().checked_mul(divisor))
                .filter(|&both| both > 0)
        {
            return self.quotient(args[0], both);
        }
        let var = self.operation(on_positions(UDiv), &[dividend, divisor.into()]);
        self.linear(var)
    }

    /// The row-major position of some indices.
    pub fn flattened(&mut self, indices: impl IntoIterator<Item = (Operand, i64)>) -> Operand {
        let sum = indices
            .into_iter()
            .fold(Linear::default(), |outer, (index, size)| self.linear(index).plus(&outer, size));
        self.written(&sum)
    }

    /// The indices of a position within a shape that is not empty.
    pub fn unflattened(&mut self, mut position: Operand, shape: &[i64]) -> Vec<Operand> {
        let mut indices = vec![position; shape.len()];
        for axis in (1..shape.len()).rev() {
            [position, indices[axis]] = self.divided(position, shape[axis]);
            indices[0] = position;
        }
        indices
    }
}
