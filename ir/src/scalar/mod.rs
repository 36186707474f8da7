//! Primitive types and their values.

mod eval;
mod operator;

use std::fmt;

use half::f16;

pub(crate) use operator::Syntax;
pub use operator::{Operator, ScalarOp};

/// The type of a scalar. Integers carry no sign: operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PrimType {
    /// An 8-bit integer.
    I8,
    /// A 16-bit integer.
    I16,
    /// A 32-bit integer.
    I32,
    /// A 64-bit integer, the type of sizes and indices.
    I64,
    /// A half-precision float.
    F16,
    /// A single-precision float.
    F32,
    /// A double-precision float.
    F64,
    /// A truth value.
    Bool,
    /// The type of certificates: proof that a check has passed.
    Unit,
}

impl PrimType {
    /// Every primitive type.
    pub const ALL: &'static [Self] =
        &[Self::I8, Self::I16, Self::I32, Self::I64, Self::F16, Self::F32, Self::F64, Self::Bool, Self::Unit];

    /// The type's name in the text format.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Bool => "bool",
            Self::Unit => "unit",
        }
    }

    /// The type with the given name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name)
    }

    /// The bytes that one element takes in an array.
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::Bool | Self::Unit => 1,
            Self::I16 | Self::F16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The width in bits.
    pub const fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// Whether this is an integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// Brings a word into the form that [`Scalar::bits`] describes.
    #[inline(always)]
    const fn normalise(self, bits: u64) -> u64 {
        match self {
            Self::I8 => bits as i8 as u64,
            Self::I16 => bits as i16 as u64,
            Self::I32 => bits as i32 as u64,
            Self::I64 | Self::F64 => bits,
            Self::F16 => bits as u16 as u64,
            Self::F32 => bits as u32 as u64,
            Self::Bool => (bits as u8 != 0) as u64,
            Self::Unit => 0,
        }
    }

    /// The low bits of a word, zero-extended.
    #[inline(always)]
    const fn unsigned(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits()))
    }

    /// Every narrower float is exactly a double.
    #[inline(always)]
    fn widen(self, bits: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(bits as u16).to_f64(),
            Self::F32 => f64::from(f32::from_bits(bits as u32)),
            _ => f64::from_bits(bits),
        }
    }

    #[inline(always)]
    fn round(self, value: f64) -> u64 {
        match self {
            Self::F16 => u64::from(round_to_half(value).to_bits()),
            Self::F32 => u64::from((value as f32).to_bits()),
            _ => value.to_bits(),
        }
    }
}

/// Rounds once. `f16::from_f64` may go through `f32` and so round twice, which a GPU does not.
fn round_to_half(value: f64) -> f16 {
    let single = value as f32;
    if !single.is_finite() || f64::from(single) == value {
        return f16::from_f32(single);
    }
    // Rounding to odd keeps the information that the value was inexact.
    let truncated = single.to_bits() - u32::from(f64::from(single).abs() > value.abs());
    f16::from_f32(f32::from_bits(truncated | 1))
}

impl fmt::Display for PrimType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A value of a primitive type. Floats are stored as bits, so equality is exact and NaN equals itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scalar {
    ty: PrimType,
    bits: u64,
}

impl Scalar {
    /// The only certificate.
    pub const UNIT: Self = Self { ty: PrimType::Unit, bits: 0 };

    /// The value of type `ty` that the low bits of `bits` spell.
    pub const fn from_bits(ty: PrimType, bits: u64) -> Self {
        Self { ty, bits: ty.normalise(bits) }
    }

    /// The float of type `ty` that is nearest to `value`.
    pub fn from_float(ty: PrimType, value: f64) -> Self {
        Self::from_bits(ty, ty.round(value))
    }

    /// The value's type.
    pub const fn ty(self) -> PrimType {
        self.ty
    }

    /// The value as a word: integers sign-extended, everything else zero-extended.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The value of a signed integer.
    pub const fn as_i64(self) -> i64 {
        self.bits as i64
    }

    /// The value of an unsigned integer.
    pub const fn as_u64(self) -> u64 {
        self.ty.unsigned(self.bits)
    }

    /// The value of a float.
    pub fn as_f64(self) -> f64 {
        self.ty.widen(self.bits)
    }

    /// The value of a `bool`.
    pub const fn as_bool(self) -> bool {
        self.bits != 0
    }

    /// The value as a failure message shows it: with no type suffix.
    pub fn plain(self) -> String {
        match self.ty {
            ty if ty.is_integer() => self.as_i64().to_string(),
            ty if ty.is_float() => format!("{:.6}", self.as_f64()),
            _ => self.to_string(),
        }
    }
}

macro_rules! scalar_from {
    ($($rust:ty => $ty:ident, $bits:expr;)*) => {$(
        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Self {
                Self::from_bits(PrimType::$ty, $bits(value) as u64)
            }
        }
    )*};
}

scalar_from! {
    i8 => I8, i64::from;
    i16 => I16, i64::from;
    i32 => I32, i64::from;
    i64 => I64, i64::from;
    f32 => F32, f32::to_bits;
    f64 => F64, f64::to_bits;
    bool => Bool, i64::from;
}

/// Futhark's literal syntax, which the IR and the value format share.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = self.ty;
        match ty {
            PrimType::Unit => f.write_str("()"),
            PrimType::Bool => write!(f, "{}", self.as_bool()),
            _ if ty.is_integer() => write!(f, "{}{ty}", self.as_i64()),
            _ => match self.as_f64() {
                x if x.is_nan() => write!(f, "{ty}.nan"),
                f64::INFINITY => write!(f, "{ty}.inf"),
                f64::NEG_INFINITY => write!(f, "-{ty}.inf"),
                x if ty == PrimType::F64 => write!(f, "{x:?}{ty}"),
                x => write!(f, "{:?}{ty}", x as f32),
            },
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
