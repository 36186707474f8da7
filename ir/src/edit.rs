//! Changes some functions of a program, at a cost that hardly depends on the size of the others.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{BodyResult, Error, Function, Program, text, verify};

/// The constants and then every function, as the program holds them.
pub fn shared_functions(program: &Program) -> &[Arc<Function>] {
    &program.functions
}

/// What a pass has made of one function, whose name and signature stay as they were.
#[derive(Clone, Debug)]
pub struct Replacement {
    /// The new function.
    pub function: Arc<Function>,
    /// A function that it calls and the program lacks, with the name by which it does so.
    pub helper: Option<(Arc<str>, &'static Function)>,
}

/// The program with its constants and each of its functions, in order, replaced.
pub fn replace_all(program: &Program, replacements: impl Iterator<Item = Replacement>) -> Program {
    let mut replaced = program.clone();
    for (position, Replacement { function, helper }) in replacements.enumerate() {
        replaced.functions[position] = function;
        if let Some((name, helper)) = helper.filter(|(name, _)| replaced.function_named(name).is_none()) {
            replaced = replaced.with_function(name, helper.clone());
        }
    }
    replaced
}

/// Whether two functions have the same names and places, which `==` leaves out.
pub fn have_same_source(left: &Function, right: &Function) -> bool {
    let (left, right) = (&left.source, &right.source);
    left.position == right.position && left.names == right.names && left.origins == right.origins
}

/// The program with each function that `definitions` has in place of the one with its name, or else added.
/// It equals what [`crate::parse`] gives for the whole edited text.
///
/// # Errors
/// Text that is not a list of functions in the program's dialect, or a program that would not be valid.
pub fn redefine(program: &Program, definitions: &str) -> Result<Program, Error> {
    let definitions = definitions.strip_prefix('\u{feff}').unwrap_or(definitions);
    let (constants, functions) = text::definitions(program, definitions)?;
    let mut edited = program.clone();
    let mut changed = FxHashSet::default();
    if exports(&constants) != exports(&program.functions[0]) {
        edited.functions[0] = Arc::new(constants);
    }
    for function in functions {
        let (name, position) = (function.name.clone(), function.source.position);
        if !changed.insert(edited.define(function)) {
            return Err(Error::new(format!("function `{name}` is defined twice"))
                .at(position)
                .quoting(definitions));
        }
    }
    verify::edit(program, &edited, &changed).map_err(|error| error.quoting(definitions))?;
    for id in changed {
        let function = Arc::make_mut(&mut edited.functions[id.into_raw().into_u32() as usize]);
        text::repair::tiling(function).map_err(|error| error.quoting(definitions))?;
    }
    renumber_exports(&mut edited.functions);
    Ok(edited)
}

fn exports(constants: &Function) -> &[BodyResult] {
    &constants[constants.body].results
}

/// Leaves the constants returning only what is used, in the order of first use, as the parser has it.
/// One that is no longer used would still be read by the host.
fn renumber_exports(functions: &mut [Arc<Function>]) {
    let Some((constants, users)) = functions.split_first_mut() else { return };
    let (mut used, mut slots) = (Vec::new(), FxHashMap::default());
    for function in users {
        for index in 0..function.imports.len() {
            let old = function.imports[index].slot;
            let new = *slots.entry(old).or_insert_with(|| {
                used.push(exports(constants)[old].clone());
                used.len() - 1
            });
            if new != old {
                Arc::make_mut(function).imports[index].slot = new;
            }
        }
    }
    if used != exports(constants) {
        let body = constants.body;
        Arc::make_mut(constants)[body].results = used;
    }
}
