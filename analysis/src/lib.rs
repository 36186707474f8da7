//! The migration analysis of syncut: dependency graph, minimum vertex cut and migration table.
//!
//! [`Problem`] and its solver know nothing of any IR. The `model` module states each function of
//! syncut's IR as a problem, and reads the answer back into a [`MigrationTable`]. This crate is an
//! internal part of `syncut`, which re-exports the items that are covered by its compatibility promise.

mod cut;
mod forward;
mod model;
mod options;
mod problem;
mod survey;
mod table;

use syncut_ir::{FunctionId, Program};

pub use cut::{CutError, Side, Solution};
pub use forward::forward_known_elements;
use model::Model;
pub use model::{CallFacts, FunctionFacts};
pub use options::{BackEnd, CostModel, Options, Prices};
pub use problem::{Cost, HostUse, Mobility, Node, Problem, Region, State};
pub use survey::{Survey, is_read};
pub use table::{Decision, FunctionTable, MigrationStatus, MigrationTable, Obstacle, Reason, survey};

/// Decides, for every statement and variable of a program, whether it moves to the device.
pub fn analyse_prog(program: &Program) -> MigrationTable {
    analyse_with(program, &Options::default())
}

/// [`analyse_prog`], with another cost model, other prices or another back end.
pub fn analyse_with(program: &Program, options: &Options) -> MigrationTable {
    MigrationTable::new(each_model(program, options, |id, model| {
        let solution = model.problem.solve();
        (id, model.into_table(&solution))
    }))
}

/// Solves each function again with an independent maximum-flow algorithm, and compares the cuts.
/// This is far slower than [`analyse_with`].
///
/// # Errors
/// The first function on which the two disagree, which is a bug in syncut.
pub fn verify_cuts(program: &Program, options: &Options) -> Result<(), CutError> {
    let check = |id, model: Model<'_>| {
        model.problem.check(&model.problem.solve()).map_err(|error| error.in_function(program[id].name()))
    };
    each_model(program, options, check).collect()
}

fn each_model<T>(
    program: &Program,
    options: &Options,
    take: impl Fn(FunctionId, Model<'_>) -> T,
) -> impl Iterator<Item = T> {
    let facts = CallFacts::of(program);
    program.functions().map(move |(id, function)| {
        take(id, Model::of(program, &facts, options, id, &forward_known_elements(function)))
    })
}
