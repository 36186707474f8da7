//! Registers and constants.

use la_arena::Idx;
use syncut_ir::{PrimType, Scalar};

/// A register. It may be set more than once, and belongs to one function or kernel, or to the constants.
pub type Reg = Idx<RegType>;

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegType {
    /// A scalar.
    Scalar(PrimType),
    /// A handle on device memory with such elements.
    Buffer(PrimType),
}

impl RegType {
    /// The type of the scalar, or of the buffer's elements.
    pub fn element(self) -> PrimType {
        let (Self::Scalar(ty) | Self::Buffer(ty)) = self;
        ty
    }
}

/// A register or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A register.
    Reg(Reg),
    /// A constant.
    Const(Scalar),
}

impl Atom {
    /// The index 0.
    pub const ZERO: Self = Self::index(0);
    /// The index 1.
    pub const ONE: Self = Self::index(1);
    /// The truth value.
    pub const TRUE: Self = Self::Const(Scalar::from_bits(PrimType::Bool, 1));
    /// Its opposite.
    pub const FALSE: Self = Self::Const(Scalar::from_bits(PrimType::Bool, 0));

    /// A constant size or position.
    pub const fn index(value: i64) -> Self {
        Self::Const(Scalar::from_bits(PrimType::I64, value as u64))
    }

    /// The register, unless this is a constant.
    pub fn reg(self) -> Option<Reg> {
        match self {
            Self::Reg(reg) => Some(reg),
            Self::Const(_) => None,
        }
    }

    /// The value of a constant integer or truth value.
    pub fn known(self) -> Option<i64> {
        match self {
            Self::Reg(_) => None,
            Self::Const(value) => Some(value.as_i64()),
        }
    }
}

impl From<Reg> for Atom {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

/// The registers among some atoms.
pub fn regs(atoms: impl IntoIterator<Item = Atom>) -> impl Iterator<Item = Reg> {
    atoms.into_iter().filter_map(Atom::reg)
}
