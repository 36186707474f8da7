//! Passes over the IR that fuse kernels.
//!
//! [`fuse`] is for a front end that makes a kernel for each operation. It works on a *pure* form of the function, in which an
//! update gives a new array and leaves the old one, so that statements can move freely. This crate is an internal part of `syncut`.

mod dead_code;
mod emit;
mod in_place;
mod inlining;
mod merge;
mod rebuild;
mod subset;

use inlining::Policy;
use rebuild::Round;
use syncut_ir::{Function, Program};

/// The program with fewer kernels and arrays, in each function whose sizes are all constants and that has no check, trace or
/// call. Other functions stay as they are. A short reduction may round otherwise.
pub fn fuse(program: &Program) -> Program {
    program.map_functions(|_, function| subset::holds(function).then(|| fuse_function(function)))
}

fn fuse_function(function: &Function) -> Function {
    let round = |function: &Function, policy, transposes| {
        dead_code::remove(rebuild::function(function, Round { policy, transposes }))
    };
    let merged = |mut function: Function| {
        merge::kernels(&mut function);
        round(&function, Policy::Nothing, false)
    };
    let mut function = round(function, Policy::Views, false);
    // The first finds more that loops do not change, and so more views.
    for _ in 0..2 {
        function = round(&function, Policy::Once, false);
    }
    // Only once a chain of maps is one kernel is it known what computing its result again would cost.
    for _ in 0..2 {
        function = round(&merged(function), Policy::Cheap, false);
    }
    function = round(&merged(function), Policy::Nothing, true);
    merge::kernels(&mut function);
    in_place::restore(&mut function);
    function.compacted()
}

pub use merge::siblings;
pub use rebuild::FEWEST_PRODUCTS;
