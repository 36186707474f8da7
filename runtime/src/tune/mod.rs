//! Finds the quickest configuration by measuring.

mod calls;
mod class;
mod search;

pub(crate) use calls::Tuner;
pub(crate) use class::Class;
pub use search::Search;
