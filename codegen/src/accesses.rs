//! Finds the axis of each array along which a kernel's neighbouring threads read it.

use rustc_hash::FxHashSet;
use syncut_ir::{DimIndex, Function, Level, Op, Operand, Operator, SegOp, StmId, VarId};

/// Each use of an array from outside the kernel, with that axis if it can be told.
pub(crate) fn of(function: &Function, kernel: StmId) -> Vec<(VarId, Option<usize>)> {
    let (mut fastest, mut own, mut uses) = (FxHashSet::default(), FxHashSet::default(), Vec::new());
    for stm in function.statement_tree(kernel) {
        let is_fastest = |operand: &Operand| operand.var().is_some_and(|var| fastest.contains(&var));
        let mut axis = None;
        match &function[stm].op {
            Op::Seg(seg) if seg.level != Level::Block => {
                fastest.extend(seg.space.last().map(|&(index, _)| index))
            }
            Op::Scalar { op, args }
                if matches!(op.operator(), Operator::Add | Operator::AddNoWrap)
                    && args.iter().any(is_fastest) =>
            {
                fastest.extend(function.pattern(stm));
            }
            Op::Index { slice, .. } => {
                let follows = |dim: &DimIndex| matches!(dim, DimIndex::Fix(index) if is_fastest(index));
                axis =
                    slice.iter().position(follows).filter(|&first| !slice[first + 1..].iter().any(follows));
            }
            _ => {}
        }
        own.extend(function.pattern(stm).iter().copied().chain(function.inner_binders(stm)));
        function.for_each_own_use(stm, &mut |var| uses.push((var, axis)));
    }
    uses.retain(|(var, _)| function.ty(*var).is_array() && !own.contains(var));
    uses
}

/// The same for a block-level kernel, which has an axis only where a whole block takes a slice along it.
pub(crate) fn of_rows(function: &Function, kernel: StmId, seg: &SegOp) -> Vec<(VarId, Option<usize>)> {
    let mut uses = of(function, kernel);
    for (_, axis) in &mut uses {
        *axis = None;
    }
    for &stm in &function[seg.body].stms {
        if let Op::Index { array, slice } = &function[stm].op
            && let Some(axis) = slice.iter().rposition(|dim| matches!(dim, DimIndex::Range { .. }))
            && let Some(unknown) = uses.iter_mut().find(|known| **known == (*array, None))
        {
            unknown.1 = Some(axis);
        }
    }
    uses
}
