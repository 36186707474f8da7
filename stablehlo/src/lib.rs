//! Reads StableHLO, in MLIR's generic text form, into syncut's IR.
//!
//! Each operation becomes a kernel of its own, or scalar code if it has no dimensions, and calls are inlined. Passes over
//! the IR then fuse those. This crate is an internal part of `syncut`, which re-exports what is covered by its
//! compatibility promise.

mod effort;
mod text;
mod translate;

pub use effort::Effort;
use syncut_ir::{Error, Program};

/// How the entry point `main` takes and gives the tensors of `@main`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// As arguments and results, where one with no dimensions is a scalar.
    Values,
    /// All in device memory, where one with no dimensions has one element. After the arguments comes a consumed array for
    /// each result, which is written in place.
    Buffers,
}

/// Whether a text starts as an MLIR module does, and not as Futhark's IR.
pub fn is_mlir(text: &str) -> bool {
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_start);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with("//")).unwrap_or_default();
    ["\"builtin.", "\"func.", "#loc", "module", "func.func"].iter().any(|start| first.starts_with(start))
}

/// The program for a module's function `@main`, and what that asks of a GPU. A statement whose operation has no place in a
/// source file gets its place in this text, which is called `name`.
///
/// # Errors
/// Text that is not valid, or an operation or a type that is not supported, with its place.
pub fn translate(text: &str, name: &str, convention: Convention) -> Result<(Program, Effort), Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let located = |fault: text::Fault| Error::at_offset(fault.message, text, fault.offset);
    let module = text::parse(text).map_err(located)?;
    let (program, effort) = translate::module(&module, name, convention).map_err(located)??;
    Ok((syncut_fusion::fuse(&program), effort))
}
