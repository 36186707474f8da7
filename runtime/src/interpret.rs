//! The reference interpreter, on this crate's values and errors.

use syncut_ir::Program;
use syncut_ir::interpret::{Array, call};

use crate::Value;
use crate::error::{RunError, from_interpreter};
use crate::planning::{check_types, find_function};

/// Runs an entry point by the book, and hands each traced line to `trace`.
///
/// # Errors
/// An unknown entry point, arguments that do not fit, a failed check, or an access out of bounds.
pub fn interpret(
    program: &Program,
    entry: &str,
    args: &[Value],
    trace: &mut dyn FnMut(&str),
) -> Result<Vec<Value>, RunError> {
    let id = find_function(program, entry)?;
    let (params, results) = program.signature(id);
    check_types(params.iter().copied(), args.iter().map(Value::ty))?;

    let to_array = |arg: &Value| Array { shape: arg.shape().into(), data: arg.elements().collect() };
    let arrays = call(program, id, args.iter().map(to_array).collect(), &mut |label, element, array| {
        trace(&format!("{label}: {}", Value::from_scalars(element, array.shape, array.data).plain()));
    })
    .map_err(from_interpreter)?;
    let typed = arrays.into_iter().zip(results);
    Ok(typed
        .map(|(array, ty)| Value::from_scalars(ty.element, array.shape, array.data).with_signedness_of(ty))
        .collect())
}
