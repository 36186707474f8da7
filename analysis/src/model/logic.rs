//! What follows from conditions of which only some are known.

use smallvec::SmallVec;
use syncut_ir::{Op, Operand, PrimType, Scalar, ScalarOp};

/// The value of an operation on conditions, if it is the same whatever the unknown one is.
pub(super) fn partly_known(
    op: ScalarOp,
    args: &[Operand],
    truth: impl Fn(Operand) -> Option<bool>,
) -> Option<bool> {
    let known: SmallVec<[_; 2]> = args.iter().map(|&arg| truth(arg)).collect();
    let with_unknown = |unknown: bool| {
        let args: SmallVec<[Scalar; 2]> = known.iter().map(|arg| arg.unwrap_or(unknown).into()).collect();
        op.apply(&args).as_bool()
    };
    let is_informed = op.ty() == PrimType::Bool && known.iter().any(Option::is_some);
    (is_informed && with_unknown(false) == with_unknown(true)).then(|| with_unknown(true))
}

/// For a branch on one condition that is known: that condition, and the position of the body that runs.
pub(super) fn case_for(branch: &Op, truth: impl Fn(Operand) -> Option<bool>) -> Option<(Operand, usize)> {
    let Op::Match { scrutinees, cases, .. } = branch else { return None };
    let &[condition] = &scrutinees[..] else { return None };
    if cases.first()?.patterns[0]?.ty() != PrimType::Bool {
        return None;
    }
    let value = Scalar::from(truth(condition)?);
    let taken = cases.iter().position(|case| case.patterns[0].is_none_or(|pattern| pattern == value));
    Some((condition, taken.unwrap_or(cases.len())))
}
