//! The table of scalar operators: their names and their types.

use std::fmt;

use super::PrimType;

/// The operand types that an operator accepts.
#[derive(Clone, Copy)]
enum Domain {
    Int,
    Float,
    Bool,
    Any,
}

impl Domain {
    const fn contains(self, ty: PrimType) -> bool {
        match self {
            Self::Int => ty.is_integer(),
            Self::Float => ty.is_float(),
            Self::Bool => matches!(ty, PrimType::Bool),
            Self::Any => true,
        }
    }
}

/// How an operation is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// `abs32 x`
    Prefix,
    /// `add32(x, y)`
    Binary,
    /// `sext i32 x to i64`
    Conversion,
    /// `apply sqrt32(x) : {f32}`, with this many arguments.
    Builtin(usize),
}

/// What follows the operator's stem in its name.
#[derive(Clone, Copy)]
enum Suffix {
    Bits,
    Type,
    Bare,
}

/// The result type, given the operand type.
#[derive(Clone, Copy)]
enum Yields {
    Same,
    Bool,
    I32,
    /// An integer for a float, and the reverse.
    SameWidth,
    Chosen(Domain),
}

struct Row {
    stem: &'static str,
    domain: Domain,
    syntax: Syntax,
    suffix: Suffix,
    yields: Yields,
}

macro_rules! operators {
    ($($name:ident $stem:literal, $domain:ident, $syntax:expr, $suffix:ident, $yields:expr, $doc:literal;)*) => {
        /// A scalar operator, apart from the types that it works on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Operator {
            $(#[doc = $doc] $name,)*
        }

        impl Operator {
            const ALL: &'static [Self] = &[$(Self::$name),*];

            const fn row(self) -> Row {
                use {Syntax::*, Yields::*};
                match self {$(
                    Self::$name => Row {
                        stem: $stem,
                        domain: Domain::$domain,
                        syntax: $syntax,
                        suffix: Suffix::$suffix,
                        yields: $yields,
                    },
                )*}
            }
        }
    };
}

operators! {
    Neg "neg_", Any, Prefix, Type, Same, "Negation, or logical not.";
    Complement "complement", Int, Prefix, Bits, Same, "Bitwise not.";
    Abs "abs", Int, Prefix, Bits, Same, "Absolute value.";
    SSignum "ssignum", Int, Prefix, Bits, Same, "The sign of a signed integer.";
    USignum "usignum", Int, Prefix, Bits, Same, "The sign of an unsigned integer.";
    FAbs "fabs", Float, Prefix, Bits, Same, "Absolute value.";
    FSignum "fsignum", Float, Prefix, Bits, Same, "The sign, or NaN.";
    Add "add", Int, Binary, Bits, Same, "Wrapping addition.";
    Sub "sub", Int, Binary, Bits, Same, "Wrapping subtraction.";
    Mul "mul", Int, Binary, Bits, Same, "Wrapping multiplication.";
    AddNoWrap "add_nw", Int, Binary, Bits, Same, "Addition that is known not to overflow.";
    SubNoWrap "sub_nw", Int, Binary, Bits, Same, "Subtraction that is known not to overflow.";
    MulNoWrap "mul_nw", Int, Binary, Bits, Same, "Multiplication that is known not to overflow.";
    UDiv "udiv", Int, Binary, Bits, Same, "Unsigned division.";
    UDivUp "udiv_up", Int, Binary, Bits, Same, "Unsigned division, rounding up.";
    UMod "umod", Int, Binary, Bits, Same, "Unsigned remainder.";
    SDiv "sdiv", Int, Binary, Bits, Same, "Signed division, rounding down.";
    SDivUp "sdiv_up", Int, Binary, Bits, Same, "Signed division, rounding up.";
    SMod "smod", Int, Binary, Bits, Same, "The remainder of `SDiv`.";
    SQuot "squot", Int, Binary, Bits, Same, "Signed division, rounding towards zero.";
    SRem "srem", Int, Binary, Bits, Same, "The remainder of `SQuot`.";
    UDivSafe "udiv_safe", Int, Binary, Bits, Same, "`UDiv`, giving 0 for a zero divisor.";
    UDivUpSafe "udiv_up_safe", Int, Binary, Bits, Same, "`UDivUp`, giving 0 for a zero divisor.";
    UModSafe "umod_safe", Int, Binary, Bits, Same, "`UMod`, giving 0 for a zero divisor.";
    SDivSafe "sdiv_safe", Int, Binary, Bits, Same, "`SDiv`, giving 0 for a zero divisor.";
    SDivUpSafe "sdiv_up_safe", Int, Binary, Bits, Same, "`SDivUp`, giving 0 for a zero divisor.";
    SModSafe "smod_safe", Int, Binary, Bits, Same, "`SMod`, giving 0 for a zero divisor.";
    SQuotSafe "squot_safe", Int, Binary, Bits, Same, "`SQuot`, giving 0 for a zero divisor.";
    SRemSafe "srem_safe", Int, Binary, Bits, Same, "`SRem`, giving 0 for a zero divisor.";
    SMin "smin", Int, Binary, Bits, Same, "Signed minimum.";
    SMax "smax", Int, Binary, Bits, Same, "Signed maximum.";
    UMin "umin", Int, Binary, Bits, Same, "Unsigned minimum.";
    UMax "umax", Int, Binary, Bits, Same, "Unsigned maximum.";
    Shl "shl", Int, Binary, Bits, Same, "Left shift.";
    LShr "lshr", Int, Binary, Bits, Same, "Logical right shift.";
    AShr "ashr", Int, Binary, Bits, Same, "Arithmetic right shift.";
    And "and", Int, Binary, Bits, Same, "Bitwise and.";
    Or "or", Int, Binary, Bits, Same, "Bitwise or.";
    Xor "xor", Int, Binary, Bits, Same, "Bitwise exclusive or.";
    Pow "pow", Int, Binary, Bits, Same, "Wrapping exponentiation.";
    FAdd "fadd", Float, Binary, Bits, Same, "Addition.";
    FSub "fsub", Float, Binary, Bits, Same, "Subtraction.";
    FMul "fmul", Float, Binary, Bits, Same, "Multiplication.";
    FDiv "fdiv", Float, Binary, Bits, Same, "Division.";
    FMod "fmod", Float, Binary, Bits, Same, "The remainder, with the sign of the dividend.";
    FMin "fmin", Float, Binary, Bits, Same, "The minimum, ignoring NaN.";
    FMax "fmax", Float, Binary, Bits, Same, "The maximum, ignoring NaN.";
    FPow "fpow", Float, Binary, Bits, Same, "Exponentiation.";
    LogAnd "logand", Bool, Binary, Bare, Same, "Logical and.";
    LogOr "logor", Bool, Binary, Bare, Same, "Logical or.";
    LogLt "llt", Bool, Binary, Bare, Same, "`false < true`.";
    LogLe "lle", Bool, Binary, Bare, Same, "Implication.";
    Eq "eq_", Any, Binary, Type, Bool, "Equality.";
    ULt "ult", Int, Binary, Bits, Bool, "Unsigned less than.";
    ULe "ule", Int, Binary, Bits, Bool, "Unsigned at most.";
    SLt "slt", Int, Binary, Bits, Bool, "Signed less than.";
    SLe "sle", Int, Binary, Bits, Bool, "Signed at most.";
    FLt "lt", Float, Binary, Bits, Bool, "Less than.";
    FLe "le", Float, Binary, Bits, Bool, "At most.";
    ZExt "zext", Int, Conversion, Bare, Chosen(Domain::Int), "Zero extension or truncation.";
    SExt "sext", Int, Conversion, Bare, Chosen(Domain::Int), "Sign extension or truncation.";
    FpConv "fpconv", Float, Conversion, Bare, Chosen(Domain::Float), "A change of precision.";
    FpToUi "fptoui", Float, Conversion, Bare, Chosen(Domain::Int), "Truncation to an unsigned integer; 0 for NaN and infinities.";
    FpToSi "fptosi", Float, Conversion, Bare, Chosen(Domain::Int), "Truncation to a signed integer; 0 for NaN and infinities.";
    UiToFp "uitofp", Int, Conversion, Bare, Chosen(Domain::Float), "The float nearest to an unsigned integer.";
    SiToFp "sitofp", Int, Conversion, Bare, Chosen(Domain::Float), "The float nearest to a signed integer.";
    IToB "itob", Int, Conversion, Bare, Chosen(Domain::Bool), "Whether an integer is not zero.";
    BToI "btoi", Bool, Conversion, Bare, Chosen(Domain::Int), "0 or 1, as an integer.";
    FToB "ftob", Float, Conversion, Bare, Chosen(Domain::Bool), "Whether a float is not zero.";
    BToF "btof", Bool, Conversion, Bare, Chosen(Domain::Float), "0 or 1, as a float.";
    ToBits "to_bits", Float, Builtin(1), Bits, SameWidth, "The bits of a float.";
    FromBits "from_bits", Int, Builtin(1), Bits, SameWidth, "The float that some bits spell.";
    Sqrt "sqrt", Float, Builtin(1), Bits, Same, "The square root.";
    Rsqrt "rsqrt", Float, Builtin(1), Bits, Same, "The reciprocal square root.";
    Cbrt "cbrt", Float, Builtin(1), Bits, Same, "The cube root.";
    Log "log", Float, Builtin(1), Bits, Same, "The natural logarithm.";
    Log2 "log2_", Float, Builtin(1), Bits, Same, "The binary logarithm.";
    Log10 "log10_", Float, Builtin(1), Bits, Same, "The decimal logarithm.";
    Log1p "log1p_", Float, Builtin(1), Bits, Same, "`log(1 + x)`.";
    Exp "exp", Float, Builtin(1), Bits, Same, "The exponential.";
    Round "round", Float, Builtin(1), Bits, Same, "Rounding to nearest, ties to even.";
    Ceil "ceil", Float, Builtin(1), Bits, Same, "Rounding up.";
    Floor "floor", Float, Builtin(1), Bits, Same, "Rounding down.";
    Gamma "gamma", Float, Builtin(1), Bits, Same, "The gamma function.";
    Lgamma "lgamma", Float, Builtin(1), Bits, Same, "The logarithm of the gamma function's magnitude.";
    Erf "erf", Float, Builtin(1), Bits, Same, "The error function.";
    Erfc "erfc", Float, Builtin(1), Bits, Same, "The complementary error function.";
    Sin "sin", Float, Builtin(1), Bits, Same, "The sine.";
    Asin "asin", Float, Builtin(1), Bits, Same, "The inverse sine.";
    Sinh "sinh", Float, Builtin(1), Bits, Same, "The hyperbolic sine.";
    Asinh "asinh", Float, Builtin(1), Bits, Same, "The inverse hyperbolic sine.";
    Sinpi "sinpi", Float, Builtin(1), Bits, Same, "The sine of half-turns.";
    Asinpi "asinpi", Float, Builtin(1), Bits, Same, "The inverse sine, in half-turns.";
    Cos "cos", Float, Builtin(1), Bits, Same, "The cosine.";
    Acos "acos", Float, Builtin(1), Bits, Same, "The inverse cosine.";
    Cosh "cosh", Float, Builtin(1), Bits, Same, "The hyperbolic cosine.";
    Acosh "acosh", Float, Builtin(1), Bits, Same, "The inverse hyperbolic cosine.";
    Cospi "cospi", Float, Builtin(1), Bits, Same, "The cosine of half-turns.";
    Acospi "acospi", Float, Builtin(1), Bits, Same, "The inverse cosine, in half-turns.";
    Tan "tan", Float, Builtin(1), Bits, Same, "The tangent.";
    Atan "atan", Float, Builtin(1), Bits, Same, "The inverse tangent.";
    Tanh "tanh", Float, Builtin(1), Bits, Same, "The hyperbolic tangent.";
    Atanh "atanh", Float, Builtin(1), Bits, Same, "The inverse hyperbolic tangent.";
    Tanpi "tanpi", Float, Builtin(1), Bits, Same, "The tangent of half-turns.";
    Atanpi "atanpi", Float, Builtin(1), Bits, Same, "The inverse tangent, in half-turns.";
    IsNan "isnan", Float, Builtin(1), Bits, Bool, "Whether a float is NaN.";
    IsInf "isinf", Float, Builtin(1), Bits, Bool, "Whether a float is infinite.";
    Atan2 "atan2_", Float, Builtin(2), Bits, Same, "The angle of a point, given as y and x.";
    Atan2pi "atan2pi_", Float, Builtin(2), Bits, Same, "`Atan2`, in half-turns.";
    Hypot "hypot", Float, Builtin(2), Bits, Same, "The length of a vector.";
    NextAfter "nextafter", Float, Builtin(2), Bits, Same, "The neighbouring float in a direction.";
    CopySign "copysign", Float, Builtin(2), Bits, Same, "One float's magnitude with another's sign.";
    Ldexp "ldexp", Float, Builtin(2), Bits, Same, "Scaling by a power of two, which is an `i32`.";
    Lerp "lerp", Float, Builtin(3), Bits, Same, "Linear interpolation.";
    Mad "mad", Float, Builtin(3), Bits, Same, "`a * b + c`.";
    Fma "fma", Float, Builtin(3), Bits, Same, "`a * b + c`, rounded once.";
    Clz "clz", Int, Builtin(1), Bits, I32, "Leading zero bits.";
    Ctz "ctz", Int, Builtin(1), Bits, I32, "Trailing zero bits.";
    Popc "popc", Int, Builtin(1), Bits, I32, "Set bits.";
    UMulHi "umul_hi", Int, Builtin(2), Bits, Same, "The high half of an unsigned product.";
    SMulHi "smul_hi", Int, Builtin(2), Bits, Same, "The high half of a signed product.";
    UMadHi "umad_hi", Int, Builtin(3), Bits, Same, "`UMulHi`, plus a third operand.";
    SMadHi "smad_hi", Int, Builtin(3), Bits, Same, "`SMulHi`, plus a third operand.";
    Select "cond_", Any, Builtin(3), Type, Same, "The second operand if the first, a `bool`, is true; else the third.";
}

impl Operator {
    /// The operator's name in the text format, without its type.
    pub fn stem(self) -> &'static str {
        self.row().stem.trim_end_matches('_')
    }

    /// Whether a second operand of zero is an error.
    pub const fn needs_nonzero_divisor(self) -> bool {
        use Operator::*;
        matches!(self, UDiv | UDivUp | UMod | SDiv | SDivUp | SMod | SQuot | SRem)
    }
}

/// An operator at particular types. Only well-typed combinations can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScalarOp {
    operator: Operator,
    ty: PrimType,
    result: PrimType,
}

impl ScalarOp {
    /// `operator` on operands of type `ty`; `None` if it does not take them, or is a conversion.
    pub const fn new(operator: Operator, ty: PrimType) -> Option<Self> {
        let row = operator.row();
        let result = match (row.yields, ty) {
            (Yields::Same, _) => ty,
            (Yields::Bool, _) => PrimType::Bool,
            (Yields::I32, _) | (Yields::SameWidth, PrimType::F32) => PrimType::I32,
            (Yields::SameWidth, PrimType::F16) => PrimType::I16,
            (Yields::SameWidth, PrimType::F64) => PrimType::I64,
            (Yields::SameWidth, PrimType::I16) => PrimType::F16,
            (Yields::SameWidth, PrimType::I32) => PrimType::F32,
            (Yields::SameWidth, PrimType::I64) => PrimType::F64,
            (Yields::SameWidth | Yields::Chosen(_), _) => return None,
        };
        if row.domain.contains(ty) { Some(Self { operator, ty, result }) } else { None }
    }

    /// A conversion between two types; `None` if `operator` does not convert between them.
    pub const fn conversion(operator: Operator, from: PrimType, to: PrimType) -> Option<Self> {
        let row = operator.row();
        match row.yields {
            Yields::Chosen(range) if row.domain.contains(from) && range.contains(to) => {
                Some(Self { operator, ty: from, result: to })
            }
            _ => None,
        }
    }

    /// Every operation there is.
    pub fn all() -> impl Iterator<Item = Self> {
        Operator::ALL.iter().flat_map(|&operator| {
            PrimType::ALL.iter().flat_map(move |&ty| {
                let conversions =
                    PrimType::ALL.iter().filter_map(move |&to| Self::conversion(operator, ty, to));
                Self::new(operator, ty).into_iter().chain(conversions)
            })
        })
    }

    /// The operator.
    pub const fn operator(self) -> Operator {
        self.operator
    }

    /// The type that the operator works on.
    pub const fn ty(self) -> PrimType {
        self.ty
    }

    /// The type of the result.
    pub const fn result_type(self) -> PrimType {
        self.result
    }

    /// The number of operands.
    pub const fn arity(self) -> usize {
        match self.syntax() {
            Syntax::Prefix | Syntax::Conversion => 1,
            Syntax::Binary => 2,
            Syntax::Builtin(arity) => arity,
        }
    }

    /// The type of the operand at `index`.
    pub const fn operand_type(self, index: usize) -> PrimType {
        match (self.operator, index) {
            (Operator::Select, 0) => PrimType::Bool,
            (Operator::Ldexp, 1) => PrimType::I32,
            _ => self.ty,
        }
    }

    /// Whether this is a function of floats that takes many instructions, such as `log`.
    pub const fn is_library_function(self) -> bool {
        use Operator::*;
        let is_cheap = matches!(
            self.operator,
            Select | ToBits | IsNan | IsInf | Round | Ceil | Floor | CopySign | Lerp | Mad | Fma
        );
        matches!(self.syntax(), Syntax::Builtin(_)) && self.ty.is_float() && !is_cheap
    }

    pub(crate) const fn syntax(self) -> Syntax {
        self.operator.row().syntax
    }
}

/// The name in the text format, such as `add64`.
impl fmt::Display for ScalarOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = self.operator.row();
        match row.suffix {
            Suffix::Bits => write!(f, "{}{}", row.stem, self.ty.bits()),
            Suffix::Type => write!(f, "{}{}", row.stem, self.ty),
            Suffix::Bare => f.write_str(row.stem),
        }
    }
}
