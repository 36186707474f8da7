//! The rewrites and the CUDA back end of syncut.
//!
//! [`rewrite`] applies a migration table to a program. [`lower`] turns a program into a [`plan::Plan`],
//! and [`cuda::generate`] turns the plan's kernels into CUDA source. This crate is an internal part of
//! `syncut`, which re-exports the items that are covered by its compatibility promise.

pub mod cuda;
mod lower;
pub mod plan;
mod region;
mod rewrite;

pub use lower::{Control, Tuning, lower};
pub use rewrite::{Stage, rewrite};
