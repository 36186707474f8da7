//! The types of tensors.

use std::fmt;

use syncut_ir::{PrimType, ValueType};

/// With no more than these, sizes and positions cannot overflow.
pub(crate) const MOST_ELEMENTS: i64 = 1 << 40;
const MOST_DIMENSIONS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    /// Its rank is zero.
    pub element: ValueType,
    pub shape: Vec<i64>,
}

impl TensorType {
    /// `None` unless its shape is static and its elements are of a type that the IR has.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("tensor<")?.strip_suffix('>')?.split('x');
        let element = match parts.next_back()? {
            "i1" => ValueType::new(PrimType::Bool, 0),
            "bool" | "unit" => return None,
            name => ValueType::from_name(&name.replace("ui", "u").replace("si", "i"))?,
        };
        let shape = parts.map(|size| size.parse::<u32>().ok().map(i64::from)).collect::<Option<Vec<_>>>()?;
        let count = shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)))?;
        (count <= MOST_ELEMENTS && shape.len() <= MOST_DIMENSIONS).then_some(Self { element, shape })
    }

    pub fn count(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> f64 {
        (self.count() * self.element.element.bytes() as i64) as f64
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.iter().try_for_each(|size| write!(f, "[{size}]"))?;
        self.element.fmt(f)
    }
}
