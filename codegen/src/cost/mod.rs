//! Estimates of how long kernels take, from their code and their sizes.

mod launch;
mod work;

pub use launch::launch_time;
pub use work::Work;

use crate::plan::Atom;

/// The iterations of a loop whose count is not known.
pub const TRIPS: f64 = 32.0;
/// The instructions of a function such as `exp`.
const LIBRARY_FUNCTION: f64 = 20.0;

/// Gives the sizes that are known.
pub type Sizes<'a> = &'a dyn Fn(Atom) -> Option<f64>;

/// How many of a reduction's elements share one computation of their factors.
fn reuse(parts: &crate::plan::Combining) -> f64 {
    if parts.matrices.is_some() { 64.0 } else { 1.0 }
}
