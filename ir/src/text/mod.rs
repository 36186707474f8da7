//! Futhark's GPU IR as text. Only this module knows how its versions differ.

mod cursor;
mod dialect;
mod handover;
mod numbers;
mod parse;
mod parse_basic;
mod parse_header;
mod parse_kernel;
mod parse_nested;
mod print;
mod print_header;
mod print_kernel;
mod print_op;
pub(crate) mod repair;
mod string;

pub(crate) use cursor::is_plain_name;
pub use handover::for_futhark;
pub(crate) use parse::definitions;

use std::sync::Arc;

use crate::{Error, Program};

/// Reads and verifies a program in Futhark's GPU IR. Where Futhark's tiling has put a partial tile at the wrong
/// offset, that is mended.
///
/// # Errors
/// Text that is not GPU IR of a known dialect, or a program that is not valid. The error has the line,
/// the column and the offending text.
pub fn parse(text: &str) -> Result<Program, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut program = parse::program(text)?;
    crate::verify(&program).map_err(|error| error.quoting(text))?;
    for function in &mut program.functions {
        repair::tiling(Arc::make_mut(function)).map_err(|error| error.quoting(text))?;
    }
    Ok(program)
}
