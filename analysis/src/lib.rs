//! The migration analysis of syncut: dependency graph, minimum vertex cut and migration table.
//!
//! [`Problem`] and its solver know nothing of any IR. The `model` module states each function of
//! syncut's IR as a problem, and reads the answer back into a [`MigrationTable`]. This crate is an
//! internal part of `syncut`, which re-exports the items that are covered by its compatibility promise.

mod cells;
mod cut;
mod forward;
mod model;
mod options;
mod problem;
mod rows;
mod survey;
mod table;

use std::sync::Arc;

use syncut_ir::{Function, Program};

pub use cells::{can_unwrap_cells, is_cell};
pub use cut::{CutError, Side, Solution, dot_escaped};
pub use forward::forward_known_elements;
use model::Model;
pub use model::{Summary, Surroundings};
pub use options::{BackEnd, CostModel, Options, Prices};
pub use problem::{Cost, HostUse, Mobility, Node, Problem, Region, State};
pub use rows::Division;
pub use survey::{Survey, is_read};
pub use table::{
    Decision, FunctionTable, MigrationStatus, MigrationTable, Obstacle, Reason, join_tables, survey,
};

/// Decides, for every statement and variable of a program, whether it moves to the device.
pub fn analyse_prog(program: &Program) -> MigrationTable {
    analyse_with(program, &Options::default())
}

/// [`analyse_prog`], with another cost model, other prices or another back end.
pub fn analyse_with(program: &Program, options: &Options) -> MigrationTable {
    let functions = program.functions().zip(Surroundings::in_program(program));
    join_tables(
        functions
            .map(|((id, function), around)| (id, Arc::new(analyse_function(function, &around, options)))),
    )
}

/// The decisions for one function.
pub fn analyse_function(
    function: &Function,
    surroundings: &Surroundings,
    options: &Options,
) -> FunctionTable {
    let function = forward_known_elements(function);
    let model = Model::of(&function, surroundings, options);
    let solution = model.problem.solve();
    model.into_table(&solution)
}

/// Solves each function again with an independent maximum-flow algorithm, and compares the cuts.
/// This is far slower than [`analyse_with`].
///
/// # Errors
/// The first function on which the two disagree, which is a bug in syncut.
pub fn verify_cuts(program: &Program, options: &Options) -> Result<(), CutError> {
    for ((_, function), around) in program.functions().zip(Surroundings::in_program(program)) {
        let problem = Model::of(&forward_known_elements(function), &around, options).problem;
        problem.check(&problem.solve()).map_err(|error| error.in_function(function.name()))?;
    }
    Ok(())
}
