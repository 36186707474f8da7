//! Replaces each array of one element in a moved branch or loop by that element, so that its kernel
//! allocates nothing.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_analysis::is_cell;
use syncut_ir::{Function, Op, Operand, StmId, VarId};

use crate::residence::{Residence, first_element, narrowed};

impl Residence<'_> {
    /// Rewrites a statement of which `can_unwrap_cells` holds. `before` gets the loads of the cells from outside.
    pub fn unwrap_cells(&mut self, root: StmId, before: &mut Vec<StmId>) {
        let tree: Vec<_> = self.function.statement_tree(root).collect();
        let mut own: FxHashSet<VarId> = FxHashSet::default();
        for &stm in &tree {
            if let Some(op) = on_elements(self.function, stm) {
                self.function[stm].op = op;
            }
            let binders = self.function.inner_binders(stm);
            let bound = self.function.pattern(stm).iter().chain(&binders);
            own.extend(bound.filter(|&&var| is_cell(self.function.ty(var))));
        }
        let mut outside = Vec::new();
        self.function.for_each_deep_use(root, &mut |var| outside.push(var));
        outside.retain(|var| is_cell(self.function.ty(*var)) && !own.contains(var));
        let mut elements = FxHashMap::default();
        for array in outside {
            elements.entry(array).or_insert_with(|| {
                let ty = self.function.ty(array).element().into();
                self.define(before, "element", ty, Op::Index { array, slice: vec![first_element()] })
            });
        }
        self.function.substitute(root, &|var| elements.get(&var).copied());
        for cell in own {
            let var = &mut self.function[cell];
            (var.ty, var.unique) = (var.ty.element().into(), false);
        }
    }
}

/// What a statement becomes once its cells are scalars, if it must change.
fn on_elements(function: &Function, stm: StmId) -> Option<Op> {
    let cell = |var: VarId| is_cell(function.ty(var));
    let gives_cell = || cell(function.pattern(stm)[0]);
    Some(match &function[stm].op {
        Op::Literal(rows) => Op::Atom(rows[0]),
        Op::Replicate(value) => Op::Atom(*value),
        Op::Index { array, .. } | Op::Reshape { array, .. } | Op::Rearrange { array, .. } if cell(*array) => {
            Op::Atom((*array).into())
        }
        Op::Index { array, slice } if gives_cell() => Op::Index { array: *array, slice: narrowed(slice) },
        Op::Reshape { array, .. } if gives_cell() => {
            let slice = vec![first_element(); function.ty(*array).shape().len()];
            Op::Index { array: *array, slice }
        }
        Op::Update { array, value, .. } if cell(*array) => Op::Atom(*value),
        &Op::Update { array, ref slice, value: value @ Operand::Var(var), checked } if cell(var) => {
            Op::Update { array, slice: narrowed(slice), value, checked }
        }
        _ => return None,
    })
}
