//! The entry points of a program, as its callers see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use syncut::{FunctionId, Program, ValueType};
use syncut_ir::{EntryParam, interface};

use crate::types::{Type, Types, name_of};

/// A parameter or a result.
#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub ty: Arc<Type>,
    /// Whether a parameter is consumed, or a result is fresh.
    pub is_unique: bool,
}

pub struct Entry {
    pub name: String,
    pub function: FunctionId,
    pub params: Vec<Param>,
    /// Since Futhark 0.26 there is exactly one, which may be a tuple.
    pub results: Vec<Param>,
}

/// The entry points by name.
pub fn of(program: &Program, types: &Types) -> BTreeMap<String, Entry> {
    let param = |param: &EntryParam| Param {
        name: param.name.to_string(),
        ty: types.named(&name_of(&param.ty)).expect("the verifier has checked the types of entry points"),
        is_unique: param.unique,
    };
    let mut entries = BTreeMap::new();
    for (id, function) in program.functions() {
        if let Some(entry) = function.entry() {
            let [params, results] =
                [&entry.params, &entry.results].map(|list| list.iter().map(param).collect());
            entries.insert(
                entry.name.to_string(),
                Entry { name: entry.name.to_string(), function: id, params, results },
            );
        }
    }
    entries
}

/// The scalars and arrays that an entry point takes, with their names. The parts of an opaque `p` are `p.0`, `p.1` and so on.
pub fn parameters(program: &Program, entry: &str) -> Vec<(String, ValueType)> {
    let (entry, mut all) =
        (program.entry_named(entry).and_then(|function| program[function].entry()), Vec::new());
    for param in entry.iter().flat_map(|entry| &entry.params) {
        match &interface::components(program, &param.ty).unwrap_or_default()[..] {
            &[only] => all.push((param.name.to_string(), only)),
            parts => {
                all.extend(parts.iter().enumerate().map(|(at, &part)| (format!("{}.{at}", param.name), part)))
            }
        }
    }
    all
}
