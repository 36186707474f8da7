//! Integers that are a sum of multiples of a point's coordinates, within a zone of points.

use syncut_ir::{Operator, PrimType, Scalar, ScalarOp};

use crate::plan::{AXES, Vector};

/// The first and the last coordinate along each axis.
pub(super) type Zone = [(i64, i64); AXES];

/// No sum or product of two such numbers overflows.
const LARGEST: i128 = 1 << 62;

/// An integer, or a truth value. Along an axis on which its zone has one coordinate, the factor is zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Affine {
    pub factors: Vector,
    pub constant: i64,
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Self {
        Self { factors: [0; AXES], constant }
    }
}

impl Affine {
    /// The position of a point among all, in row-major order.
    pub fn point(strides: Vector, zone: &Zone) -> Self {
        let mut point = Self::from(0);
        for (axis, &(first, last)) in zone.iter().enumerate() {
            if first == last {
                point.constant += first * strides[axis]
            } else {
                point.factors[axis] = strides[axis]
            }
        }
        point
    }

    pub fn known(self) -> Option<i64> {
        (self.factors == [0; AXES]).then_some(self.constant)
    }

    /// This, and a multiple of another.
    pub fn plus(self, times: i64, other: Self) -> Option<Self> {
        let sum = |own: i64, other: i64| own.checked_add(other.checked_mul(times)?);
        let [a, b, c] = [0, 1, 2].map(|axis| sum(self.factors[axis], other.factors[axis]));
        Some(Self { factors: [a?, b?, c?], constant: sum(self.constant, other.constant)? })
    }

    /// The least and the most that it is.
    pub fn bounds(self, zone: &Zone) -> (i128, i128) {
        let ends = self.factors.iter().zip(zone).map(|(&factor, &(first, last))| {
            [first, last].map(|coordinate| i128::from(factor) * i128::from(coordinate))
        });
        let constant = i128::from(self.constant);
        ends.fold((constant, constant), |(least, most), [a, b]| (least + a.min(b), most + a.max(b)))
    }

    /// The terms that are no multiple of a divisor.
    pub fn rest(self, divisor: i64) -> Self {
        Self { factors: self.factors.map(|factor| if factor % divisor == 0 { 0 } else { factor }), ..self }
    }

    /// The quotient that is rounded down, and the remainder.
    fn divided(self, divisor: i64, zone: &Zone) -> Option<[Self; 2]> {
        let rest = (divisor > 0).then(|| self.rest(divisor))?;
        let (least, most) = rest.bounds(zone);
        let whole = i64::try_from(least.div_euclid(divisor.into()))
            .ok()
            .filter(|&own| most.div_euclid(divisor.into()) == own.into())?;
        let factors = self.plus(-1, rest)?.factors.map(|factor| factor / divisor);
        Some([Self { factors, constant: whole }, rest.plus(-whole, divisor.into())?])
    }
}

/// For a division or a remainder: its divisor, whether it gives the remainder, and whether it always rounds down.
pub(super) fn division(operator: Operator, right: Option<Affine>) -> Option<(i64, bool, bool)> {
    use Operator::*;
    let right = right?.known()?;
    let shifted = || (0..62).contains(&right).then(|| 1 << right);
    Some(match operator {
        SDiv | SDivSafe => (right, false, true),
        SMod | SModSafe => (right, true, true),
        UDiv | UDivSafe | SQuot | SQuotSafe => (right, false, false),
        UMod | UModSafe | SRem | SRemSafe => (right, true, false),
        AShr => (shifted()?, false, true),
        LShr => (shifted()?, false, false),
        And if right > 0 && right.checked_add(1)? & right == 0 => (right + 1, true, true),
        _ => return None,
    })
}

/// The result of an operation in a zone, if it is affine there.
pub(super) fn apply(op: ScalarOp, args: [Option<Affine>; 3], zone: &Zone) -> Option<Affine> {
    use Operator::*;
    if op.ty().is_float() || op.result_type().is_float() {
        return None;
    }
    let constant = |at: usize| Some(Scalar::from_bits(op.operand_type(at), args[at]?.known()? as u64));
    if let Some(constants) = (0..op.arity()).map(constant).collect::<Option<Vec<_>>>() {
        return Some(op.apply(&constants).as_i64().into());
    }
    let ([a, b, c], zero) = (args, Affine::from(0));
    let is_natural = |value: Affine| value.bounds(zone).0 >= 0;
    // Whether one is at least so much below another, if that is the same in all points.
    let is_below = |low: Affine, gap: i128, high: Affine| {
        let (least, most) = high.plus(-1, low)?.bounds(zone);
        (least >= gap || most < gap).then_some(least >= gap)
    };
    let is_unsigned_below = |low: Affine, gap, high: Affine| match is_below(low, 1, zero)? {
        _ if !is_natural(high) => None,
        true => Some(false),
        false => is_below(low, gap, high),
    };
    let ordered = |a: Affine, b: Affine| match is_below(a, 0, b) {
        Some(true) => Some([a, b]),
        _ => is_below(b, 0, a)?.then_some([b, a]),
    };
    let truth = |holds: bool| Affine::from(i64::from(holds));
    let settled = |by: i64| [a, b].into_iter().flatten().find(|own| own.known() == Some(by));
    let result = match op.operator() {
        LogAnd | And if op.ty() == PrimType::Bool => settled(0)?,
        LogOr | Or if op.ty() == PrimType::Bool => settled(1)?,
        Select if b == c => b?,
        Select => {
            if a?.known()? != 0 {
                b?
            } else {
                c?
            }
        }
        Add | AddNoWrap => a?.plus(1, b?)?,
        Sub | SubNoWrap => a?.plus(-1, b?)?,
        Mul | MulNoWrap => {
            a?.known().map_or_else(|| zero.plus(b?.known()?, a?), |times| zero.plus(times, b?))?
        }
        Shl => zero.plus(1 << b?.known().filter(|bits| (0..62).contains(bits))?, a?)?,
        Neg => zero.plus(-1, a?)?,
        Abs => ordered(a?, zero.plus(-1, a?)?)?[1],
        SExt => a?,
        ZExt => a.filter(|&a| is_natural(a))?,
        SMin | SMax => ordered(a?, b?)?[usize::from(op.operator() == SMax)],
        UMin | UMax if is_natural(a?) && is_natural(b?) => {
            ordered(a?, b?)?[usize::from(op.operator() == UMax)]
        }
        SLt | SLe => truth(is_below(a?, (op.operator() == SLt).into(), b?)?),
        ULt | ULe => truth(is_unsigned_below(a?, (op.operator() == ULt).into(), b?)?),
        Eq if a? == b? => truth(true),
        Eq => [(a?, b?), (b?, a?)]
            .iter()
            .any(|&(low, high)| is_below(low, 1, high) == Some(true))
            .then(|| truth(false))?,
        operator => {
            let (divisor, is_remainder, rounds_down) = division(operator, b)?;
            a.filter(|&a| rounds_down || is_natural(a))?.divided(divisor, zone)?[usize::from(is_remainder)]
        }
    };
    // Otherwise it has wrapped around.
    let (limit, (least, most)) = (LARGEST.min(1 << (op.result_type().bytes() * 8 - 1)), result.bounds(zone));
    (-limit <= least && most < limit).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_affine_result_is_right_in_every_point_of_its_zone() {
        let (mut rng, mut decided) = (fastrand::Rng::with_seed(27), 0);
        let all = Vec::from_iter(
            ScalarOp::all().filter(|op| op.ty().is_integer() && op.operator() != Operator::Select),
        );
        for _ in 0..60_000 {
            let (op, zone) =
                (all[rng.usize(..all.len())], [(0, 0), (1, rng.i64(2..5)), (rng.i64(0..3), rng.i64(3..9))]);
            let mut operand = || {
                let factors = if rng.bool() { [0; AXES] } else { [0, 4 * rng.i64(-2..3), rng.i64(-2..3)] };
                Affine { factors, constant: rng.i64(-40..40) }
            };
            let args = [operand(), operand(), operand()];
            let Some(result) = apply(op, args.map(Some), &zone) else { continue };
            decided += usize::from(result.known().is_none());
            for (y, x) in (zone[1].0..=zone[1].1).flat_map(|y| (zone[2].0..=zone[2].1).map(move |x| (y, x))) {
                let at = |value: Affine| value.bounds(&[(0, 0), (y, y), (x, x)]).0 as i64;
                let operands = args.map(|arg| Scalar::from_bits(op.ty(), at(arg) as u64));
                assert_eq!(op.apply(&operands).as_i64(), at(result), "{op} of {args:?} at {y}, {x}");
            }
        }
        assert!(decided > 3000, "only {decided} results were affine");
    }
}
