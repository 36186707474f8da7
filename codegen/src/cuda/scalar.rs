//! Scalars and their operations as C++ expressions. `scalar.cuh` defines what these call.

use syncut_ir::{Operator, PrimType, Scalar, ScalarOp};

/// What an operation gives if its dividend is not negative and its divisor is positive.
#[derive(Clone, Copy)]
pub(super) enum Division {
    Quotient,
    Remainder,
}

impl Division {
    pub fn of(op: ScalarOp) -> Option<Self> {
        use Operator::*;
        match op.operator() {
            UDiv | SDiv | SQuot | UDivSafe | SDivSafe | SQuotSafe => Some(Self::Quotient),
            UMod | SMod | SRem | UModSafe | SModSafe | SRemSafe => Some(Self::Remainder),
            _ => None,
        }
    }

    /// By a reciprocal where that works, and otherwise as the `plain` expression.
    pub fn expression(self, args: &[String], reciprocal: &str, plain: &str) -> String {
        let quick = match self {
            Self::Quotient => format!("quotient({}, {reciprocal})", args[0]),
            Self::Remainder => format!("remainder_of({}, {}, {reciprocal})", args[0], args[1]),
        };
        format!("can_multiply({}, {reciprocal}) ? {quick} : ({plain})", args[0])
    }
}

/// A sum, a difference or a product, in 32 bits.
pub(super) fn narrow_expression(op: ScalarOp, args: &[String], wraps: bool) -> String {
    let symbol = match op.operator() {
        Operator::Add | Operator::AddNoWrap => '+',
        Operator::Sub | Operator::SubNoWrap => '-',
        _ => '*',
    };
    let is_wrapping = matches!(op.operator(), Operator::Add | Operator::Sub | Operator::Mul);
    let ty = if wraps || is_wrapping { "u32" } else { "i32" };
    format!("{ty}({}) {symbol} {ty}({})", args[0], args[1])
}

pub(super) fn constant(value: Scalar) -> String {
    let ty = value.ty();
    match ty {
        PrimType::Bool => value.to_string(),
        PrimType::I64 if value.as_i64() == i64::MIN => "i64(1ull << 63)".into(),
        PrimType::I64 => format!("{}ll", value.as_i64()),
        PrimType::F32 if value.as_f64().is_finite() => format!("{:?}f", value.as_f64() as f32),
        PrimType::F64 if value.as_f64().is_finite() => format!("{:?}", value.as_f64()),
        _ if ty.is_float() => format!("from_word<{ty}>({:#x}ull)", value.bits()),
        _ => format!("{ty}({})", value.as_i64()),
    }
}

/// With `exact`, it does as the host does: a product is rounded before it is added to, and a division by zero gives zero.
pub(super) fn expression(op: ScalarOp, args: &[String], exact: bool) -> String {
    use Operator::*;
    let (operator, result) = (op.operator(), op.result_type());
    match operator {
        Select => return format!("{} ? {} : {}", args[0], args[1], args[2]),
        ToBits | FromBits => return format!("from_word<{result}>(to_word({}))", args[0]),
        FAdd | FSub | FMul if result == PrimType::F16 => {
            return format!("half_{}({})", operator.stem(), args.join(", "));
        }
        NextAfter => return format!("sc_nextafter({})", args.join(", ")),
        _ => {}
    }
    // Otherwise a half is computed as a float, and rounded again.
    let widened = |(position, arg): (usize, &String)| match op.operand_type(position) {
        PrimType::F16 => format!("widen({arg})"),
        _ => arg.clone(),
    };
    let args: Vec<_> = args.iter().enumerate().map(widened).collect();
    let infix = |symbol: &str| format!("{} {symbol} {}", args[0], args[1]);
    let call = |prefix: &str, name: &str| format!("{prefix}{name}({})", args.join(", "));
    let value = match operator {
        // The host rounds to a half after each step.
        Mad if result == PrimType::F16 => format!("widen(narrow({})) + {}", infix("*"), args[2]),
        Lerp if result == PrimType::F16 => {
            format!("{0} + widen(narrow(widen(narrow({1} - {0})) * {2}))", args[0], args[1], args[2])
        }
        Lerp | Mad if exact => call("sc_exact_", operator.stem()),
        AddNoWrap | FAdd => infix("+"),
        SubNoWrap | FSub => infix("-"),
        MulNoWrap | FMul => infix("*"),
        FDiv => infix("/"),
        And | LogAnd => infix("&"),
        Or | LogOr => infix("|"),
        Xor => infix("^"),
        Eq => infix("=="),
        SLt | FLt | LogLt => infix("<"),
        SLe | FLe | LogLe => infix("<="),
        Neg if result == PrimType::Bool => format!("!{}", args[0]),
        Neg if result.is_float() => format!("-({})", args[0]),
        SExt | FpConv | SiToFp | BToI | BToF | IToB | FToB => args[0].clone(),
        FpToSi if result != PrimType::I64 => format!("isfinite({0}) ? i32({0}) : 0", args[0]),
        ZExt | UiToFp => call("", "as_unsigned"),
        UDivSafe | UDivUpSafe | UModSafe | SDivSafe | SDivUpSafe | SModSafe | SQuotSafe | SRemSafe => {
            format!("{} == 0 ? 0 : {}", args[1], call("sc_", operator.stem().trim_end_matches("_safe")))
        }
        // What a kernel's threads would all compute alike is computed ahead of it, and so ahead of any guard.
        _ if exact && operator.needs_nonzero_divisor() => {
            format!("{} == 0 ? 0 : {}", args[1], call("sc_", operator.stem()))
        }
        _ => call("sc_", operator.stem()),
    };
    match (result, operator) {
        (PrimType::F16, SiToFp | UiToFp | BToF) => format!("narrow(f64({value}))"),
        (PrimType::F16, _) => format!("narrow({value})"),
        _ => value,
    }
}
