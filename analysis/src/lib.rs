//! The migration analysis of syncut: dependency graph, minimum vertex cut and migration table.
//!
//! [`Problem`] and its solver know nothing of any IR. The `model` module states each function of
//! syncut's IR as a problem, and reads the answer back into a [`MigrationTable`]. This crate is an
//! internal part of `syncut`, which re-exports the items that are covered by its compatibility promise.

mod cut;
mod model;
mod problem;
mod table;

use syncut_ir::Program;

pub use cut::{CutError, Side, Solution};
pub use model::{CallFacts, FunctionFacts};
pub use problem::{HostUse, Mobility, Node, Problem, Region};
pub use table::{Decision, FunctionTable, MigrationStatus, MigrationTable, Obstacle, Reason};

/// Decides, for every statement and variable of a program, whether it moves to the device.
pub fn analyse_prog(program: &Program) -> MigrationTable {
    let facts = CallFacts::of(program);
    let functions = program.functions().map(|(id, _)| {
        let model = model::Model::of(program, &facts, id);
        (id, model.table(&model.problem.solve()))
    });
    MigrationTable::new(functions)
}

/// Solves each function again with an independent maximum-flow algorithm, and compares the cuts.
/// This is far slower than [`analyse_prog`].
///
/// # Errors
/// The first function on which the two disagree, which is a bug in syncut.
pub fn verify_cuts(program: &Program) -> Result<(), CutError> {
    let facts = CallFacts::of(program);
    program.functions().try_for_each(|(id, function)| {
        let problem = model::Model::of(program, &facts, id).problem;
        problem.check(&problem.solve()).map_err(|error| error.in_function(function.name()))
    })
}
