//! Recognises a contraction: a reduction that sums the products of two factors, as in a product of matrices.

use rustc_hash::FxHashMap;
use syncut_ir::{
    DimIndex, Function, Level, Op, Operand, Operator, PrimType, SegKind, SegOp, Stm, StmId, VarId,
};

/// Marks a contraction that is to be computed on tiles.
pub(crate) const ATTRIBUTE: &str = "syncut(tiles)";

/// The last axis of its space is summed. The others are those of the batch, the rows and the columns, in that order.
pub(crate) struct Contraction {
    /// The first axis of the rows, and that of the columns.
    pub starts: [usize; 2],
    /// The statement that multiplies.
    pub product: StmId,
    /// The factor that is the same in all columns, and the one that is the same in all rows.
    pub factors: [VarId; 2],
}

/// How a factor comes from memory.
pub(crate) struct Source<'a> {
    pub array: VarId,
    pub slice: &'a [DimIndex],
    /// Whether it is just that element, whose position is linear in each index.
    pub is_plain: bool,
}

fn definition(function: &Function, seg: &SegOp, var: VarId) -> Option<StmId> {
    function[seg.body].stms.iter().copied().find(|&stm| function.pattern(stm) == [var])
}

/// Whether a reduction adds single numbers to zero.
fn is_sum(function: &Function, seg: &SegOp) -> Option<bool> {
    let SegKind::Reduce(reducers) = &seg.kind else { return None };
    let [reducer] = &reducers[..] else { return None };
    let (body, &[Operand::Const(neutral)]) = (&function[reducer.body], &reducer.neutral[..]) else {
        return None;
    };
    let (&[stm], &[left, right]) = (&body.stms[..], &body.params[..]) else { return None };
    let Op::Scalar { op, args } = &function[stm].op else { return None };
    Some(
        matches!(op.operator(), Operator::FAdd | Operator::Add)
            && matches!(op.ty(), PrimType::F32 | PrimType::F64 | PrimType::I32 | PrimType::I64)
            && neutral.bits() == 0
            && reducer.shape.is_empty()
            && [left, right].iter().all(|&param| args.contains(&param.into()))
            && body.results[0].value == function.pattern(stm)[0].into(),
    )
}

impl Contraction {
    pub fn of(function: &Function, stm: &Stm) -> Option<Self> {
        let Op::Seg(seg) = &stm.op else { return None };
        let only_computes = |stm: StmId| {
            matches!(function[stm].op, Op::Scalar { .. } | Op::Atom(_) | Op::Index { .. } | Op::Match { .. })
        };
        let [result] = &function[seg.body].results[..] else { return None };
        if !is_sum(function, seg)?
            || seg.level != Level::Thread
            || !(3..=32).contains(&seg.space.len())
            || !function.statements_in(seg.body).all(only_computes)
        {
            return None;
        }
        let product = definition(function, seg, result.value.var()?)?;
        let Op::Scalar { op, args } = &function[product].op else { return None };
        let (Operator::FMul | Operator::Mul, &[Operand::Var(a), Operand::Var(b)]) =
            (op.operator(), &args[..])
        else {
            return None;
        };

        // A bit for each axis that a variable depends on.
        let mut axes =
            FxHashMap::from_iter(seg.space.iter().enumerate().map(|(axis, own)| (own.0, 1u32 << axis)));
        axes.insert(seg.flat_index, u32::MAX);
        for &stm in &function[seg.body].stms {
            let mut all = 0;
            function.for_each_deep_use(stm, &mut |var| all |= axes.get(&var).unwrap_or(&0));
            axes.extend(function.pattern(stm).iter().map(|&var| (var, all)));
        }
        let (summed, uses) =
            (seg.space.len() - 1, |var, axis| axes.get(&var).is_some_and(|own| own >> axis & 1 == 1));
        let after_last_use = |var, end| (0..end).rfind(|&axis| uses(var, axis)).map_or(0, |axis| axis + 1);
        [[a, b], [b, a]].into_iter().find_map(|factors @ [left, right]| {
            let columns = after_last_use(left, summed);
            let rows = after_last_use(right, columns);
            (rows < columns && columns < summed && uses(left, summed) && uses(right, summed))
                .then_some(Self { starts: [rows, columns], product, factors })
        })
    }

    /// The axes of the rows and of the columns.
    pub fn sides<'a, T>(&self, space: &'a [T]) -> [&'a [T]; 2] {
        let [rows, columns] = self.starts;
        [&space[rows..columns], &space[columns..space.len() - 1]]
    }
}

/// The element that a factor is, or else the first that it is computed from.
pub(crate) fn source<'a>(function: &'a Function, seg: &SegOp, factor: VarId) -> Option<Source<'a>> {
    let (mut pending, mut seen, mut is_plain) = (vec![factor], Vec::new(), true);
    while let Some(var) = pending.pop() {
        let Some(stm) = definition(function, seg, var).filter(|stm| !seen.contains(stm)) else { continue };
        seen.push(stm);
        match &function[stm].op {
            Op::Index { array, slice } if !binds(function, seg, *array) => {
                let is_linear = |dim| slope(function, seg, dim, seg.flat_index).is_some();
                return Some(Source {
                    array: *array,
                    slice,
                    is_plain: is_plain && slice.iter().all(is_linear),
                });
            }
            op => is_plain &= matches!(op, Op::Scalar { op, .. } if op.operator() == Operator::FpConv),
        }
        function.for_each_deep_use(stm, &mut |var| pending.push(var));
    }
    None
}

fn binds(function: &Function, seg: &SegOp, var: VarId) -> bool {
    function[seg.body].stms.iter().any(|&stm| function.pattern(stm).contains(&var))
}

/// How far a position moves when one of the kernel's indices does by one, if it is a sum of constant multiples.
pub(crate) fn slope(function: &Function, seg: &SegOp, position: &DimIndex, index: VarId) -> Option<i64> {
    let mut slopes = FxHashMap::from_iter([(index, Some(1i64))]);
    let known = |slopes: &FxHashMap<_, _>, value: Operand| {
        value.var().and_then(|var| slopes.get(&var).copied()).unwrap_or(Some(0))
    };
    for &stm in &function[seg.body].stms {
        let own = || {
            let Op::Scalar { op, args } = &function[stm].op else { return None };
            match (op.operator(), &args[..]) {
                (Operator::AddNoWrap, &[a, b]) => known(&slopes, a)?.checked_add(known(&slopes, b)?),
                (Operator::SubNoWrap, &[a, b]) => known(&slopes, a)?.checked_sub(known(&slopes, b)?),
                (Operator::MulNoWrap, &[a, Operand::Const(factor)] | &[Operand::Const(factor), a]) => {
                    known(&slopes, a)?.checked_mul(factor.as_i64())
                }
                _ => None,
            }
        };
        let own = own();
        slopes.extend(function.pattern(stm).iter().map(|&var| (var, own)));
    }
    let &DimIndex::Fix(position) = position else { return None };
    known(&slopes, position)
}
