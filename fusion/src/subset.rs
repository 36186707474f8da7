//! The functions that can be rebuilt, and shorthand for their sizes.

use syncut_ir::{
    DimIndex, Function, Level, LoopForm, Op, Operand, Reducer, ResultForm, SegKind, SegOp, StmId, Type, VarId,
};

/// The value of a size, which must be a constant.
pub(crate) fn size(size: Operand) -> i64 {
    size.constant().expect("every size is a constant").as_i64()
}

pub(crate) fn shape_of(ty: &Type) -> Vec<i64> {
    ty.shape().iter().copied().map(size).collect()
}

pub(crate) fn space_of(seg: &SegOp) -> Vec<i64> {
    seg.dims().into_iter().map(size).collect()
}

pub(crate) fn volume(shape: &[i64]) -> i64 {
    if shape.contains(&0) { 0 } else { shape.iter().product() }
}

/// The position that a slice selects, if it is that of one element.
pub(crate) fn fixed(slice: &[DimIndex]) -> Option<Vec<Operand>> {
    slice.iter().map(|dim| if let DimIndex::Fix(index) = *dim { Some(index) } else { None }).collect()
}

/// The arrays that a kernel updates.
pub(crate) fn destinations(function: &Function, stm: StmId) -> Vec<VarId> {
    match &function[stm].op {
        Op::Seg(seg) => match &seg.kind {
            SegKind::Hist(ops) => ops.iter().flat_map(|op| op.dests.clone()).collect(),
            _ => {
                let scatters = function[seg.body]
                    .results
                    .iter()
                    .filter(|result| matches!(result.form, ResultForm::Scatter(_)));
                scatters.filter_map(|result| result.value.var()).collect()
            }
        },
        _ => Vec::new(),
    }
}

/// Whether a function has constant sizes, kernels only of scalar code, and nothing that could fail or be seen.
pub(crate) fn holds(function: &Function) -> bool {
    let is_static = |var| {
        function.ty(var).accumulator().is_none()
            && function.ty(var).shape().iter().all(|size| size.var().is_none())
    };
    function.entry().is_some()
        && function.imports().is_empty()
        && function.variables().all(is_static)
        && function
            .statements()
            .all(|stm| function[stm].certificates.is_empty() && is_supported(function, stm))
}

fn is_supported(function: &Function, stm: StmId) -> bool {
    let own = || function.ty(function.pattern(stm)[0]);
    match &function[stm].op {
        op @ Op::Scalar { .. } => !op.may_divide_by_zero(),
        Op::Atom(_) | Op::Match { .. } => true,
        Op::Loop { form, .. } => !matches!(form, LoopForm::WhileOuter(_)),
        Op::Index { slice, .. } => fixed(slice).is_some(),
        Op::Literal(rows) => rows.iter().all(|row| row.var().is_none()),
        Op::Replicate(value) => function.type_of(*value) == *own(),
        Op::Seg(seg) => is_simple(function, stm, seg),
        _ => false,
    }
}

fn is_simple(function: &Function, stm: StmId, seg: &SegOp) -> bool {
    let (results, mut uses_flat_index) = (&function[seg.body].results, false);
    function.for_each_deep_use(stm, &mut |var| uses_flat_index |= var == seg.flat_index);
    let is_plain = |form: &ResultForm| matches!(form, ResultForm::Plain);
    let operands = |reducers: &[Reducer]| reducers.iter().map(|reducer| reducer.neutral.len()).sum::<usize>();
    let fits = match &seg.kind {
        SegKind::Map => results.iter().all(|result| match &result.form {
            ResultForm::Scatter(writes) => matches!(&writes[..], [(slice, _)] if fixed(slice).is_some()),
            form => is_plain(form) && !function.type_of(result.value).is_array(),
        }),
        SegKind::Reduce(reducers) | SegKind::Scan(reducers, None) => operands(reducers) == results.len(),
        SegKind::Scan(..) => false,
        SegKind::Hist(ops) => ops.len() == 1 && seg.space.len() == 1,
    };
    let is_scalar = |reducer: &&Reducer| {
        reducer.shape.is_empty() && reducer.neutral.iter().all(|&value| !function.type_of(value).is_array())
    };
    let makes_scalars = |inner| function.pattern(inner).iter().all(|&var| !function.ty(var).is_array());
    fits && !uses_flat_index
        && seg.level == Level::Thread
        && seg.space.iter().all(|(_, size)| size.var().is_none())
        && seg.kind.reducers().iter().all(is_scalar)
        && function.statement_tree(stm).skip(1).all(makes_scalars)
}
