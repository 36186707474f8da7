//! Which arrays of one element a moved branch or loop can hold as scalars.
//!
//! Futhark's back end cannot allocate inside a kernel of one thread. So a branch or loop that makes such a
//! *cell* only moves for it if the rewrite can replace every cell in there by its element.

use rustc_hash::FxHashSet;
use syncut_ir::{BodyId, Function, Op, Operand, StmId, Type, Uses, VarId, descend};

/// Whether this is the type of an array with one dimension and one element.
pub fn is_cell(ty: &Type) -> bool {
    ty.is_array() && ty.shape() == [1i64.into()]
}

/// Whether a branch or loop makes cells, and can do with their elements instead.
pub fn can_unwrap_cells(function: &Function, stm: StmId) -> bool {
    !function.host_bodies(stm).is_empty() && {
        let Needs { allocates, keeps_arrays } = needs(function, stm, &mut |_| {});
        allocates && !keeps_arrays
    }
}

/// The branches and loops that make arrays, and would still do so if they moved.
pub(crate) fn must_allocate(function: &Function) -> FxHashSet<StmId> {
    let mut found = FxHashSet::default();
    for &stm in function[function.body()].stms.iter().filter(|&&stm| !function.host_bodies(stm).is_empty()) {
        needs(function, stm, &mut |stm| _ = found.insert(stm));
    }
    found
}

/// What a statement and those inside it ask of a kernel that would run them.
struct Needs {
    allocates: bool,
    keeps_arrays: bool,
}

/// `stuck` is told of each statement that has both needs.
fn needs(function: &Function, stm: StmId, stuck: &mut impl FnMut(StmId)) -> Needs {
    let mut all = Needs {
        allocates: matches!(function[stm].op, Op::Literal(_) | Op::Replicate(_)),
        keeps_arrays: !works_on_elements(function, stm),
    };
    for &inner in function.host_bodies(stm).into_iter().flat_map(|body| &function[body].stms) {
        let inner = descend(|| needs(function, inner, stuck));
        all.allocates |= inner.allocates;
        all.keeps_arrays |= inner.keeps_arrays;
    }
    if all.allocates && all.keeps_arrays {
        stuck(stm);
    }
    all
}

/// Whether a statement, apart from those inside it, has a form in which each cell is a scalar.
fn works_on_elements(function: &Function, id: StmId) -> bool {
    let stm = &function[id];
    let cell = |var: VarId| is_cell(function.ty(var));
    let holds_cell = |value: Operand| value.var().is_some_and(cell);
    let is_element = |value: Operand| holds_cell(value) || function.type_of(value).scalar().is_some();
    // A cell may also be passed where the size is a variable, and then it has to be an array.
    let agrees = |(value, &var): (Operand, &VarId)| holds_cell(value) == cell(var);
    let results_agree = || {
        let results =
            |&body: &BodyId| function[body].results.iter().map(|result| result.value).zip(&stm.pattern);
        stm.op.bodies().iter().flat_map(results).all(agrees)
    };
    match &stm.op {
        Op::Atom(_) | Op::Opaque(_) => true,
        Op::Literal(_) | Op::Replicate(_) => cell(stm.pattern[0]),
        Op::Index { array, .. } | Op::Reshape { array, .. } | Op::Rearrange { array, .. } => {
            !cell(*array) || is_element(stm.pattern[0].into())
        }
        Op::Update { array, value, checked: false, .. } => !cell(*array) || is_element(*value),
        Op::Match { .. } => results_agree(),
        Op::Loop { inits, body, .. } => {
            let params = function[*body].params.iter().map(|&param| param.into());
            results_agree()
                && inits.iter().copied().zip(&stm.pattern).chain(params.zip(&stm.pattern)).all(agrees)
        }
        op => {
            let mut has_cell = stm.pattern.iter().any(|&var| cell(var));
            op.for_each_use(&mut |var| has_cell |= cell(var));
            !has_cell
        }
    }
}
