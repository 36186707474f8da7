//! Checks that an entry point's signature describes its function.

use crate::{EntryParam, Function, PrimType, Program, Type, VarId};

pub(super) fn check(program: &Program, function: &Function) -> Result<(), String> {
    let Some(entry) = function.entry() else { return Ok(()) };
    let results: Vec<_> = function.results.iter().map(|result| result.var).collect();
    describes(program, function, "parameters", &entry.params, function.params())?;
    describes(program, function, "results", &entry.results, &results)
}

fn describes(
    program: &Program,
    function: &Function,
    what: &str,
    declared: &[EntryParam],
    vars: &[VarId],
) -> Result<(), String> {
    let mut components = Vec::new();
    for param in declared {
        let found = program.components(&param.ty);
        components
            .extend(found.ok_or_else(|| format!("the entry point's type {} is not defined", param.ty))?);
    }
    let mismatch = || format!("the entry point's {what} do not match the function's");
    let (sizes, values) = vars.split_at(vars.len().checked_sub(components.len()).ok_or_else(mismatch)?);
    let agree = values.iter().zip(&components).all(|(&var, component)| {
        let ty = function.ty(var);
        ty.accumulator().is_none() && ty.element() == component.element && ty.shape().len() == component.rank
    });
    // An empty tuple has no components, yet the function has a `unit` for it.
    let sizes_are_sizes =
        sizes.iter().all(|&size| matches!(function.ty(size), Type::Prim(PrimType::I64 | PrimType::Unit)));
    if agree && sizes_are_sizes { Ok(()) } else { Err(mismatch()) }
}
