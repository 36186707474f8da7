//! Operations on single elements, where the specification often differs from the IR's operator of the same name.

use syncut_ir::Operator::{self, *};
use syncut_ir::{Operand, PrimType, Scalar, ValueType};

use super::emit::{Builder, Emit, Outcome, Tensor};
use super::site::Site;
use super::special;

pub(super) fn apply(f: &mut Builder<'_>, site: &Site<'_>, name: &str) -> Outcome<Tensor> {
    let (Some(result), Some(last)) = (site.types.first(), site.operands.last()) else {
        return Err(site.operation.fault("is not supported"));
    };
    // The bounds of `clamp` and the condition of `select` may be scalars.
    let ty =
        if name == "clamp" { site.operands[site.operands.len() / 2].ty.element } else { last.ty.element };
    let alike = &site.operands[usize::from(name == "select")..];
    let is_regular = alike.iter().all(|operand| operand.ty.element == ty)
        && site.operands.iter().all(|operand| operand.rank() == 0 || operand.shape() == result.shape);
    let case = |name| site.operation.attribute(name).map_or("", |own| own.case());
    let mut given = None;
    let tensor = f.tabulate(&result.shape, result.element, |f, at| {
        let args = Vec::from_iter(site.operands.iter().map(|operand| f.element(operand, at)));
        let value = match (name, &args[..]) {
            _ if !is_regular => None,
            ("convert", &[x]) => Some(convert(f, x, ty, result.element)),
            ("compare", &[x, y]) if case("compare_type") == "TOTALORDER" && ty.element.is_float() => {
                let [x, y] = [x, y].map(|side| total_order(f, side));
                compare(f, case("comparison_direction"), ValueType::new(f.ty(x), 0), x, y)
            }
            ("compare", &[x, y]) => compare(f, case("comparison_direction"), ty, x, y),
            ("select", &[condition, x, y]) => Some(f.select(condition, x, y)),
            ("clamp", &[low, x, high]) => {
                binary(f, "maximum", ty, x, low).and_then(|x| binary(f, "minimum", ty, x, high))
            }
            ("fma", &[x, y, z]) if ty.element.is_float() => Some(f.op(Fma, [x, y, z])),
            ("reduce_precision", &[x]) => special::reduce_precision(f, site, x),
            (_, &[x]) if ty.element.is_float() => of_float(f, name, x),
            (_, &[x]) => of_integer(f, name, ty, x),
            (_, &[x, y]) => binary(f, name, ty, x, y),
            _ => None,
        };
        given = value.map(|value| f.ty(value));
        value.unwrap_or(false.into())
    });
    let given = given.ok_or_else(|| {
        site.operation.fault(if is_regular {
            format!("is not supported for {ty}")
        } else {
            "is not supported".into()
        })
    })?;
    site.fits(given == result.element.element).map(|()| tensor)
}

pub(super) fn convert(f: &mut Builder<'_>, x: Operand, from: ValueType, to: ValueType) -> Operand {
    let (source, target) = (from.element, to.element);
    let operator = match (source, target) {
        _ if source == target => return x,
        (PrimType::Bool, _) => {
            if target.is_float() {
                BToF
            } else {
                BToI
            }
        }
        (_, PrimType::Bool) => {
            if source.is_float() {
                FToB
            } else {
                IToB
            }
        }
        _ if source.is_float() && target.is_float() => FpConv,
        _ if source.is_float() => return saturated(f, x, to),
        _ if target.is_float() => {
            if from.unsigned {
                UiToFp
            } else {
                SiToFp
            }
        }
        _ => {
            if from.unsigned {
                ZExt
            } else {
                SExt
            }
        }
    };
    f.convert(operator, x, target)
}

/// The nearest integer of a type towards zero, or zero for NaN.
fn saturated(f: &mut Builder<'_>, x: Operand, to: ValueType) -> Operand {
    let x = if f.ty(x) == PrimType::F16 { f.convert(FpConv, x, PrimType::F32) } else { x };
    let end = 1i128 << (to.element.bits() - u32::from(!to.unsigned));
    let lowest = if to.unsigned { 0 } else { -end };
    let truncated = f.convert(if to.unsigned { FpToUi } else { FpToSi }, x, to.element);
    let is_low = f.op(FLe, [x, f.like(x, lowest as f64)]);
    let is_high = f.op(FLe, [f.like(x, end as f64), x]);
    let not_low = f.select(is_low, f.integer(to.element, lowest as i64), truncated);
    f.select(is_high, f.integer(to.element, (end - 1) as i64), not_low)
}

/// A signed integer that orders floats from negative NaN to positive NaN.
pub(super) fn total_order(f: &mut Builder<'_>, x: Operand) -> Operand {
    let bits = f.op(ToBits, [x]);
    let ty = f.ty(bits);
    let sign = f.op(AShr, [bits, f.integer(ty, i64::from(ty.bits()) - 1)]);
    let flipped = f.op(LShr, [sign, f.integer(ty, 1)]);
    f.op(Xor, [bits, flipped])
}

/// Of the operators for floats, signed integers, unsigned integers and truth values, that for a type.
fn for_type<T: Copy>(ty: ValueType, operators: [T; 4]) -> T {
    operators[match ty.element {
        PrimType::Bool => 3,
        element if element.is_float() => 0,
        _ => 1 + usize::from(ty.unsigned),
    }]
}

pub(super) fn compare(
    f: &mut Builder<'_>,
    direction: &str,
    ty: ValueType,
    x: Operand,
    y: Operand,
) -> Option<Operand> {
    let (less, at_most) = (for_type(ty, [FLt, SLt, ULt, LogLt]), for_type(ty, [FLe, SLe, ULe, LogLe]));
    Some(match direction {
        "EQ" => f.op(Eq, [x, y]),
        "NE" => {
            let is_equal = f.op(Eq, [x, y]);
            f.op(Neg, [is_equal])
        }
        "LT" => f.op(less, [x, y]),
        "LE" => f.op(at_most, [x, y]),
        "GT" => f.op(less, [y, x]),
        "GE" => f.op(at_most, [y, x]),
        _ => return None,
    })
}

pub(super) fn binary(
    f: &mut Builder<'_>,
    name: &str,
    ty: ValueType,
    x: Operand,
    y: Operand,
) -> Option<Operand> {
    let (all, integers) = (
        |operators: [Operator; 4]| operators.map(Some),
        |operator| [None, Some(operator), Some(operator), None],
    );
    let numbers = |float, signed, unsigned| [Some(float), Some(signed), Some(unsigned), None];
    let operators = match name {
        "add" => all([FAdd, Add, Add, LogOr]),
        "multiply" => all([FMul, Mul, Mul, LogAnd]),
        "maximum" => all([FMax, SMax, UMax, LogOr]),
        "minimum" => all([FMin, SMin, UMin, LogAnd]),
        "subtract" => numbers(FSub, Sub, Sub),
        "divide" => numbers(FDiv, SQuotSafe, UDivSafe),
        "remainder" => numbers(FMod, SRemSafe, UModSafe),
        "power" => numbers(FPow, Pow, Pow),
        "and" => [None, Some(And), Some(And), Some(LogAnd)],
        "or" => [None, Some(Or), Some(Or), Some(LogOr)],
        "xor" if ty.element == PrimType::Bool => return compare(f, "NE", ty, x, y),
        "xor" => integers(Xor),
        "shift_left" => integers(Shl),
        "shift_right_logical" => integers(LShr),
        "shift_right_arithmetic" => integers(AShr),
        "mulhi" => [None, Some(SMulHi), Some(UMulHi), None],
        "atan2" => [Some(Atan2), None, None, None],
        "next_after" => [Some(NextAfter), None, None, None],
        _ => return None,
    };
    let operator = for_type(ty, operators)?;
    let (plain, [zero, minus_one]) =
        (f.op(operator, [x, y]), [0, -1].map(|value| f.integer(ty.element, value)));
    Some(match operator {
        FMax | FMin => {
            let [x_is_nan, y_is_nan] = [x, y].map(|side| f.op(IsNan, [side]));
            let has_nan = f.op(LogOr, [x_is_nan, y_is_nan]);
            f.select(has_nan, f.like(x, f64::NAN), plain)
        }
        SQuotSafe | UDivSafe | SRemSafe | UModSafe => {
            let is_by_zero = f.op(Eq, [y, zero]);
            f.select(is_by_zero, if name == "divide" { minus_one } else { x }, plain)
        }
        // Only the powers of 1 and -1 do not vanish, and the operator gets those right.
        Pow if !ty.unsigned => {
            let (magnitude, is_natural) = (f.op(Abs, [x]), f.op(SLe, [zero, y]));
            let is_unit = f.op(Eq, [magnitude, f.integer(ty.element, 1)]);
            let survives = f.op(LogOr, [is_natural, is_unit]);
            f.select(survives, plain, zero)
        }
        _ => plain,
    })
}

fn of_integer(f: &mut Builder<'_>, name: &str, ty: ValueType, x: Operand) -> Option<Operand> {
    let operator = match name {
        "not" => {
            if ty.element == PrimType::Bool {
                Neg
            } else {
                Complement
            }
        }
        _ if ty.element == PrimType::Bool => return None,
        "abs" if ty.unsigned => return Some(x),
        "square" => return Some(f.op(Mul, [x, x])),
        "abs" => Abs,
        "negate" => Neg,
        "sign" => {
            if ty.unsigned {
                USignum
            } else {
                SSignum
            }
        }
        "popcnt" => Popc,
        "count_leading_zeros" => Clz,
        _ => return None,
    };
    let value = f.op(operator, [x]);
    Some(convert(f, value, ValueType::new(f.ty(value), 0), ty))
}

fn of_float(f: &mut Builder<'_>, name: &str, x: Operand) -> Option<Operand> {
    let operator = match name {
        "abs" => FAbs,
        "negate" => Neg,
        "ceil" => Ceil,
        "floor" => Floor,
        "round_nearest_even" => Round,
        "sqrt" => Sqrt,
        "rsqrt" => Rsqrt,
        "cbrt" => Cbrt,
        "exponential" => Exp,
        "log" => Log,
        "log2" => Log2,
        "log_plus_one" => Log1p,
        "sine" => Sin,
        "cosine" => Cos,
        "tan" => Tan,
        "asin" => Asin,
        "acos" => Acos,
        "atan" => Atan,
        "sinh" => Sinh,
        "cosh" => Cosh,
        "tanh" => Tanh,
        "asinh" => Asinh,
        "acosh" => Acosh,
        "atanh" => Atanh,
        "erf" => Erf,
        "erfc" => Erfc,
        "lgamma" => Lgamma,
        "is_inf" => IsInf,
        "square" => return Some(f.op(FMul, [x, x])),
        "is_finite" => {
            let magnitude = f.op(FAbs, [x]);
            return Some(f.op(FLt, [magnitude, Scalar::from_float(f.ty(x), f64::INFINITY).into()]));
        }
        // A zero keeps its sign.
        "sign" => {
            let sign = f.op(FSignum, [x]);
            return Some(f.op(CopySign, [sign, x]));
        }
        _ => return special::function(f, name, x),
    };
    Some(f.op(operator, [x]))
}
