//! Scalar arithmetic, defined once for the interpreter, the host and the simulated device.

use std::f64::consts::PI;

use super::{Operator, PrimType, Scalar, ScalarOp};

impl ScalarOp {
    /// Applies the operation. Every operation is total: an integer division by zero gives 0, and
    /// whoever must report it checks first (see [`Operator::needs_nonzero_divisor`]).
    pub fn apply(self, operands: &[Scalar]) -> Scalar {
        let bits = |index: usize| operands.get(index).map_or(0, |operand| operand.bits());
        Scalar::from_bits(self.result_type(), self.apply_bits(bits(0), bits(1), bits(2)))
    }

    /// [`Self::apply`] on words in the form of [`Scalar::bits`]. Unused operands are ignored.
    ///
    /// Always inlined, so that a caller with a constant operation gets just that operation's code.
    #[inline(always)]
    pub fn apply_bits(self, a: u64, b: u64, c: u64) -> u64 {
        use Operator::*;
        let (ty, result) = (self.ty(), self.result_type());
        let bits = match self.operator() {
            Select => return if a != 0 { b } else { c },
            ToBits | FromBits | SExt | BToI => a,
            ZExt => ty.unsigned(a),
            IToB => u64::from(a != 0),
            // Straight to `f32`: by way of `f64`, a large integer would be rounded twice.
            SiToFp if result == PrimType::F32 => u64::from((a as i64 as f32).to_bits()),
            UiToFp if result == PrimType::F32 => u64::from((ty.unsigned(a) as f32).to_bits()),
            SiToFp | BToF => result.round(a as i64 as f64),
            UiToFp => result.round(ty.unsigned(a) as f64),
            _ if ty.is_float() => self.on_floats(a, b, c),
            Neg if ty == PrimType::Bool => a ^ 1,
            operator => on_integers(operator, ty, a, b, c),
        };
        result.normalise(bits)
    }

    /// Computes in `f64` and rounds. For + - * / and sqrt that gives the bits of the narrow operation.
    #[inline(always)]
    fn on_floats(self, a: u64, b: u64, c: u64) -> u64 {
        use Operator::*;
        let ty = self.ty();
        let (x, y, z) = (ty.widen(a), ty.widen(b), ty.widen(c));
        let rounded = |value| ty.widen(ty.round(value));
        let value = match self.operator() {
            Eq => return u64::from(x == y),
            FLt => return u64::from(x < y),
            FLe => return u64::from(x <= y),
            FToB => return u64::from(x != 0.0),
            IsNan => return u64::from(x.is_nan()),
            IsInf => return u64::from(x.is_infinite()),
            FpToSi | FpToUi if !x.is_finite() => return 0,
            FpToUi if x >= 0.0 => return x as u64,
            // Out of range, this saturates at the width that a GPU converts to.
            FpToSi if self.result_type() != PrimType::I64 => return x as i32 as u64,
            FpToSi | FpToUi => return x as i64 as u64,
            NextAfter => return next_after(ty, a, b),
            FpConv => x,
            Neg => -x,
            FAbs => x.abs(),
            FSignum if x.is_nan() => x,
            FSignum => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
            FAdd => x + y,
            FSub => x - y,
            FMul => x * y,
            FDiv => x / y,
            FMin => x.min(y),
            FMax => x.max(y),
            Sqrt => x.sqrt(),
            Ldexp => libm::scalbn(x, b as i32),
            Lerp => x + rounded(rounded(y - x) * z),
            Mad => rounded(x * y) + z,
            Fma if ty == PrimType::F32 => f64::from((x as f32).mul_add(y as f32, z as f32)),
            Fma => x.mul_add(y, z),
            operator => library_function(operator, x, y),
        };
        self.result_type().round(value)
    }
}

/// Also serves `bool` and `unit`, whose words are 0 or 1.
#[inline(always)]
fn on_integers(operator: Operator, ty: PrimType, a: u64, b: u64, c: u64) -> u64 {
    use Operator::*;
    let (x, y) = (a as i64, b as i64);
    let (ux, uy) = (ty.unsigned(a), ty.unsigned(b));
    let width = ty.bits();
    let rounded_up = ty.normalise(a.wrapping_add(b).wrapping_sub(1));
    match operator {
        Neg => a.wrapping_neg(),
        Complement => !a,
        Abs => x.wrapping_abs() as u64,
        SSignum => x.signum() as u64,
        USignum => u64::from(a != 0),
        Add | AddNoWrap => a.wrapping_add(b),
        Sub | SubNoWrap => a.wrapping_sub(b),
        Mul | MulNoWrap => a.wrapping_mul(b),
        UDiv | UDivSafe => ux.checked_div(uy).unwrap_or(0),
        UDivUp | UDivUpSafe => ty.unsigned(rounded_up).checked_div(uy).unwrap_or(0),
        UMod | UModSafe => ux.checked_rem(uy).unwrap_or(0),
        SDiv | SDivSafe => floor_division(x, y).0 as u64,
        SDivUp | SDivUpSafe => floor_division(rounded_up as i64, y).0 as u64,
        SMod | SModSafe => floor_division(x, y).1 as u64,
        SQuot | SQuotSafe | SRem | SRemSafe if y == 0 => 0,
        SQuot | SQuotSafe => x.wrapping_div(y) as u64,
        SRem | SRemSafe => x.wrapping_rem(y) as u64,
        SMin => x.min(y) as u64,
        SMax => x.max(y) as u64,
        UMin => ux.min(uy),
        UMax => ux.max(uy),
        Shl | LShr if uy >= u64::from(width) => 0,
        Shl => a << uy,
        LShr => ux >> uy,
        AShr => (x >> uy.min(63)) as u64,
        And | LogAnd => a & b,
        Or | LogOr => a | b,
        Xor => a ^ b,
        Pow => wrapping_power(a, uy),
        Eq => u64::from(a == b),
        ULt | LogLt => u64::from(ux < uy),
        ULe | LogLe => u64::from(ux <= uy),
        SLt => u64::from(x < y),
        SLe => u64::from(x <= y),
        Clz => u64::from(ux.leading_zeros() - (64 - width)),
        Ctz => u64::from(ux.trailing_zeros().min(width)),
        Popc => u64::from(ux.count_ones()),
        UMulHi => ((u128::from(ux) * u128::from(uy)) >> width) as u64,
        SMulHi => ((i128::from(x) * i128::from(y)) >> width) as u64,
        UMadHi => (((u128::from(ux) * u128::from(uy)) >> width) as u64).wrapping_add(c),
        SMadHi => (((i128::from(x) * i128::from(y)) >> width) as u64).wrapping_add(c),
        _ => unreachable!("`ScalarOp` only pairs integers with integer operators"),
    }
}

/// The quotient rounded down, and the remainder that goes with it.
#[inline(always)]
fn floor_division(x: i64, y: i64) -> (i64, i64) {
    if y == 0 {
        return (0, 0);
    }
    let (quotient, remainder) = (x.wrapping_div(y), x.wrapping_rem(y));
    if remainder != 0 && (remainder < 0) != (y < 0) {
        (quotient - 1, remainder + y)
    } else {
        (quotient, remainder)
    }
}

fn wrapping_power(base: u64, exponent: u64) -> u64 {
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(1u64, |power, bit| {
        let square = power.wrapping_mul(power);
        if exponent >> bit & 1 == 1 { square.wrapping_mul(base) } else { square }
    })
}

fn next_after(ty: PrimType, from: u64, towards: u64) -> u64 {
    let (x, y) = (ty.widen(from), ty.widen(towards));
    if x.is_nan() || y.is_nan() {
        ty.round(f64::NAN)
    } else if x == y {
        towards
    } else if x == 0.0 {
        ty.round(0f64.copysign(y)) + 1
    } else if (x < y) == (x > 0.0) {
        from + 1
    } else {
        from - 1
    }
}

fn library_function(operator: Operator, x: f64, y: f64) -> f64 {
    use Operator::*;
    match operator {
        FMod => x % y,
        FPow => x.powf(y),
        Rsqrt => x.sqrt().recip(),
        Cbrt => x.cbrt(),
        Log => x.ln(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Exp => x.exp(),
        Round => x.round_ties_even(),
        Ceil => x.ceil(),
        Floor => x.floor(),
        Gamma => libm::tgamma(x),
        Lgamma => libm::lgamma(x),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Sinpi => sine_of_half_turns(x),
        Cospi => cosine_of_half_turns(x),
        Tanpi => sine_of_half_turns(x) / cosine_of_half_turns(x),
        Asinpi => x.asin() / PI,
        Acospi => x.acos() / PI,
        Atanpi => x.atan() / PI,
        Atan2 => x.atan2(y),
        Atan2pi => x.atan2(y) / PI,
        Hypot => x.hypot(y),
        CopySign => x.copysign(y),
        _ => unreachable!("`ScalarOp` only pairs floats with float operators"),
    }
}

/// Reduces the argument first, so that whole numbers give exactly zero.
fn sine_of_half_turns(x: f64) -> f64 {
    let whole = x.round_ties_even();
    let sine = ((x - whole) * PI).sin();
    if whole % 2.0 == 0.0 || sine == 0.0 { sine } else { -sine }
}

fn cosine_of_half_turns(x: f64) -> f64 {
    sine_of_half_turns(0.5 - x.abs() % 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(operator: Operator, operands: &[Scalar]) -> Scalar {
        ScalarOp::new(operator, operands[0].ty()).unwrap().apply(operands)
    }

    #[test]
    fn every_operation_is_total_and_gives_a_normal_word() {
        let words = [0, 1, 2, 63, 64, 0x7c00, 0x7fff_ffff, 1 << 63, u64::MAX];
        for op in ScalarOp::all() {
            for (a, b) in words.iter().flat_map(|&a| words.map(|b| (a, b))) {
                let [a, b, c] = [(0, a), (1, b), (2, a)].map(|(i, word)| op.operand_type(i).normalise(word));
                let result = op.apply_bits(a, b, c);
                assert_eq!(result, op.result_type().normalise(result), "{op} {a} {b}");
            }
        }
    }

    #[test]
    fn divisions_round_as_their_names_say() {
        let operands = [Scalar::from(-7i32), Scalar::from(2i32)];
        assert_eq!(apply(Operator::SDiv, &operands), (-4i32).into());
        assert_eq!(apply(Operator::SMod, &operands), 1i32.into());
        assert_eq!(apply(Operator::SQuot, &operands), (-3i32).into());
        assert_eq!(apply(Operator::SRem, &operands), (-1i32).into());
        assert_eq!(apply(Operator::SDivUp, &operands), (-3i32).into());
        assert_eq!(apply(Operator::UDiv, &operands), 0x7fff_fffci32.into());
        assert_eq!(apply(Operator::SDiv, &[i8::MIN.into(), (-1i8).into()]), i8::MIN.into());
    }

    #[test]
    fn narrow_integers_keep_their_width() {
        assert_eq!(apply(Operator::LShr, &[(-1i8).into(), 4i8.into()]), 15i8.into());
        assert_eq!(apply(Operator::Clz, &[1i16.into()]), 15i32.into());
        assert_eq!(apply(Operator::Ctz, &[0i8.into()]), 8i32.into());
        assert_eq!(apply(Operator::UMulHi, &[(-1i8).into(), 2i8.into()]), 1i8.into());
        assert_eq!(apply(Operator::Pow, &[3i8.into(), 5i8.into()]), (-13i8).into());
    }

    #[test]
    fn a_half_is_rounded_once() {
        let just_above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(Scalar::from_float(PrimType::F16, just_above_a_tie).bits(), 0x3c01);
    }
}
