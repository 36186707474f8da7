//! Operands and types.

use smallvec::SmallVec;

use crate::{PrimType, Scalar, VarId};

/// A variable or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A variable of the function at hand.
    Var(VarId),
    /// A constant.
    Const(Scalar),
}

impl Operand {
    /// The variable, unless this is a constant.
    pub fn var(self) -> Option<VarId> {
        match self {
            Self::Var(var) => Some(var),
            Self::Const(_) => None,
        }
    }

    /// The constant, unless this is a variable.
    pub fn constant(self) -> Option<Scalar> {
        match self {
            Self::Var(_) => None,
            Self::Const(value) => Some(value),
        }
    }
}

impl From<VarId> for Operand {
    fn from(var: VarId) -> Self {
        Self::Var(var)
    }
}

macro_rules! operand_from {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Operand {
            fn from(value: $ty) -> Self {
                Self::Const(value.into())
            }
        }
    )*};
}

operand_from!(Scalar, i8, i16, i32, i64, f32, f64, bool);

/// The type of a variable. Scalars live on the host, and arrays on the device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A scalar.
    Prim(PrimType),
    /// An array: its element type and its sizes, of which there is at least one.
    Array(PrimType, Box<[Operand]>),
    /// A write-only handle on some arrays, which many threads may update at once.
    Acc(Box<AccType>),
}

/// The type of an accumulator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccType {
    /// The certificate that ties the accumulator to the statement that made it.
    pub token: VarId,
    /// The index space.
    pub shape: Vec<Operand>,
    /// What is stored at one index, for each array.
    pub elements: Vec<Type>,
}

impl From<PrimType> for Type {
    fn from(ty: PrimType) -> Self {
        Self::Prim(ty)
    }
}

impl Type {
    /// An array of the given shape, or a scalar if the shape is empty.
    pub fn array(element: PrimType, shape: impl IntoIterator<Item = Operand>) -> Self {
        let shape: Box<[Operand]> = shape.into_iter().collect();
        if shape.is_empty() { Self::Prim(element) } else { Self::Array(element, shape) }
    }

    /// The type of a scalar.
    pub fn scalar(&self) -> Option<PrimType> {
        match self {
            Self::Prim(ty) => Some(*ty),
            _ => None,
        }
    }

    /// The type of a scalar, or of an array's elements. An accumulator gives `unit`.
    pub fn element(&self) -> PrimType {
        match self {
            Self::Prim(ty) | Self::Array(ty, _) => *ty,
            Self::Acc(_) => PrimType::Unit,
        }
    }

    /// The number of elements, if all sizes are constants.
    pub fn known_count(&self) -> Option<u64> {
        self.shape().iter().try_fold(1u64, |count, size| count.checked_mul(size.constant()?.as_u64()))
    }

    /// An array's sizes; empty for other types.
    pub fn shape(&self) -> &[Operand] {
        match self {
            Self::Array(_, shape) => shape,
            _ => &[],
        }
    }

    /// Whether this is an array.
    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(..))
    }

    /// The type of an accumulator.
    pub fn accumulator(&self) -> Option<&AccType> {
        match self {
            Self::Acc(acc) => Some(acc),
            _ => None,
        }
    }

    /// Whether every size is the constant 1, so that a copy costs no more than a scalar's.
    pub fn is_single(&self) -> bool {
        self.shape().iter().all(|&size| size == Operand::from(1i64))
    }

    /// An array of `outer` values of this type. An array of accumulators is just the accumulator.
    #[must_use]
    pub fn repeated(&self, outer: &[Operand]) -> Self {
        match self {
            Self::Acc(_) => self.clone(),
            _ => Self::array(self.element(), outer.iter().chain(self.shape()).copied()),
        }
    }

    /// This type without its `count` outer dimensions.
    #[must_use]
    pub fn row(&self, count: usize) -> Self {
        match self {
            Self::Acc(_) => self.clone(),
            _ => Self::array(self.element(), self.shape().iter().skip(count).copied()),
        }
    }

    /// This type, with each size that is a variable replaced by what `size` gives for it.
    #[must_use]
    pub fn with_sizes(&self, size: &impl Fn(VarId) -> Option<Operand>) -> Self {
        let shape = |shape: &[Operand]| -> SmallVec<[Operand; 4]> {
            shape.iter().map(|&old| old.var().and_then(size).unwrap_or(old)).collect()
        };
        match self {
            Self::Prim(_) => self.clone(),
            Self::Array(element, sizes) => Self::array(*element, shape(sizes)),
            Self::Acc(acc) => Self::Acc(Box::new(AccType {
                token: size(acc.token).and_then(Operand::var).unwrap_or(acc.token),
                shape: shape(&acc.shape).into_vec(),
                elements: acc.elements.iter().map(|element| element.with_sizes(size)).collect(),
            })),
        }
    }
}
