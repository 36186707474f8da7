//! Random programs for the property tests. Both kinds are valid, end, and have one right behaviour.

mod chains;
pub mod wide;

pub use chains::{Choices, Loops};
