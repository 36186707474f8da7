//! Which calls count as alike.

use smallvec::SmallVec;

use crate::{Array, Value};

/// An entry point's position, and each size and integer among its arguments, to so many significant bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub entry: usize,
    pub sizes: SmallVec<[i64; 8]>,
}

impl Class {
    /// Calls that share their measurements are within a power of two of each other.
    pub const COARSE: u32 = 1;
    /// The model is asked once for all that are within an eighth.
    pub const FINE: u32 = 4;

    pub fn of(entry: usize, args: &[Array], bits: u32) -> Self {
        let rounded = |size: i64| {
            let dropped = (u64::BITS - size.unsigned_abs().leading_zeros()).saturating_sub(bits);
            ((size.unsigned_abs() >> dropped << dropped) as i64).wrapping_mul(size.signum())
        };
        let mut sizes = SmallVec::new();
        for arg in args {
            let integer =
                arg.host_value().and_then(Value::as_scalar).filter(|scalar| scalar.ty().is_integer());
            sizes.extend(integer.map(|scalar| rounded(scalar.as_i64())));
            sizes.extend(arg.shape().iter().map(|&size| rounded(size as i64)));
        }
        Self { entry, sizes }
    }
}
