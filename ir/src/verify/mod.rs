//! The verifier. A valid program keeps these invariants:
//!
//! - **Calls.** Names are distinct, every callee exists, and no function calls itself.
//! - **Scope.** Every variable is bound once, and used only where that binding reaches.
//! - **Types.** Operands have the types that their operation takes, and patterns those that it gives.
//! - **Placement.** No kernel is launched inside a kernel, `inblock` operations stand directly in a
//!   block-level one, and bodies nest at most [`crate::NESTING_LIMIT`] deep.
//! - **Consumption.** No array is used after it, or one that shares its memory, was updated in place.

mod consumption;
mod entry;
mod kernel_types;
mod scope;
mod types;

use rustc_hash::FxHashSet;

use crate::{Error, Function, Op, Program, StmId};

/// Checks every invariant of a program.
///
/// # Errors
/// The first broken invariant, with the statement that breaks it.
pub fn verify(program: &Program) -> Result<(), Error> {
    let mut names = FxHashSet::default();
    for (_, function) in program.functions() {
        let located = |fault: Fault| fault.into_error(function);
        if !names.insert(function.name()) {
            return Err(located(format!("function `{}` is defined twice", function.name()).into()));
        }
        // Later checks follow sizes and calls, so they rely on this one.
        scope::check(program, function).map_err(located)?;
    }
    let order = program.try_callees_first().map_err(|id| {
        let message = format!("function `{}` calls itself; recursion is not supported", program[id].name());
        Fault::from(message).into_error(&program[id])
    })?;

    let mut launchers = FxHashSet::default();
    for id in order {
        let function = &program[id];
        let located = |fault: Fault| fault.into_error(function);
        types::check(program, function).map_err(located)?;
        entry::check(program, function).map_err(|message| located(message.into()))?;
        consumption::check(function).map_err(located)?;

        let launches = |stm: StmId| match &function[stm].op {
            Op::Call(call) => launchers.contains(&program.callee(call)),
            op => op.is_kernel(),
        };
        let mut in_kernels = function
            .statements()
            .filter(|&stm| function[stm].op.is_kernel())
            .flat_map(|kernel| function.statement_tree(kernel));
        if let Some(call) = in_kernels.find(|&stm| !function[stm].op.is_kernel() && launches(stm)) {
            return Err(located(Fault::at(call, "a kernel calls a function that launches a kernel")));
        }
        if function.statements().any(launches) {
            launchers.insert(id);
        }
    }
    Ok(())
}

/// A broken invariant, in a statement or else in the function's signature.
struct Fault {
    stm: Option<StmId>,
    message: String,
}

impl Fault {
    fn at(stm: StmId, message: impl Into<String>) -> Self {
        Self { stm: Some(stm), message: message.into() }
    }

    /// Blames `stm`, unless a statement inside it already has the blame.
    fn within(self, stm: StmId) -> Self {
        Self { stm: self.stm.or(Some(stm)), ..self }
    }

    fn into_error(self, function: &Function) -> Error {
        let position = self.stm.and_then(|stm| function.origin(stm).position).or(function.source.position);
        if position.is_some() {
            return Error::new(self.message).at(position);
        }
        let bound = self.stm.and_then(|stm| function.pattern(stm).first());
        let binding = bound.map_or_else(String::new, |&var| format!(", at `{}`", function.name_of(var)));
        Error::new(format!("in function `{}`{binding}: {}", function.name(), self.message))
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { stm: None, message }
    }
}
