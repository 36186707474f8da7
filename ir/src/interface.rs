//! What a program offers to those who call it: named types and tunable sizes.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::{EntryType, Function, FunctionId, Op, OpaqueType, Program, SizeClass, ValueType};

/// The named types that the entry points use.
pub fn opaque_types(program: &Program) -> &[OpaqueType] {
    &program.types
}

/// The scalars and arrays that a value consists of, or `None` if its type is not well defined.
pub fn components(program: &Program, ty: &EntryType) -> Option<Vec<ValueType>> {
    program.components(ty)
}

/// The name of a size in one function alone, since several may have a size of the same name: that of the entry
/// point or function, which is empty for the constants, then a dot and the size's own.
pub fn qualified_size(function: &Function, size: &str) -> String {
    format!("{}.{size}", function.entry().map_or(function.name(), |entry| &entry.name))
}

/// Some functions, and all that they call, nearest first.
pub fn called(program: &Program, roots: &[FunctionId]) -> Vec<FunctionId> {
    let (mut functions, mut next) = (roots.to_vec(), 0);
    let mut seen: FxHashSet<_> = roots.iter().copied().collect();
    while let Some(&id) = functions.get(next) {
        for stm in program[id].statements() {
            if let Op::Call(call) = &program[id][stm].op {
                functions.extend(Some(program.callee(call)).filter(|&callee| seen.insert(callee)));
            }
        }
        next += 1;
    }
    functions
}

/// The tunable sizes that a call of a function can meet, each with its class as text.
pub fn tunable_sizes(program: &Program, function: FunctionId) -> BTreeMap<&str, String> {
    let mut sizes = BTreeMap::new();
    for id in called(program, &[function, program.constants()]) {
        for stm in program[id].statements() {
            if let Op::Size(size) = &program[id][stm].op
                && let Some((name, class)) = size.tunable()
            {
                sizes.insert(name, class.map_or("user".into(), SizeClass::to_string));
            }
        }
    }
    sizes
}
