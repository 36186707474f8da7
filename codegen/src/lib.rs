//! The back end of syncut: from a program to a plan, and from a plan to CUDA.
//!
//! [`compile`] lowers a program to a [`plan::Plan`] and runs the [`PASSES`] over it. [`cuda::generate`] turns
//! the plan's kernels into CUDA source. This crate is an internal part of `syncut`, which re-exports the items
//! that are covered by its compatibility promise.

mod accesses;
mod build;
mod contraction;
pub mod cost;
pub mod cuda;
mod lower;
mod options;
mod passes;
pub mod plan;
pub mod sites;
pub mod tailor;
mod target;

pub use options::{Control, Options, Tuning};
pub use passes::{CompileError, PASSES, Pass, compile, compile_guest, compile_with};
pub use target::Target;
