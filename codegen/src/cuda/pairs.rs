//! Finds two instructions that a card computes faster together, with the same bits.

use syncut_ir::{Operator, PrimType};

use crate::plan::{Atom, Instr, Reg};

/// How far apart they may be.
const REACH: usize = 32;

pub(super) enum Pair {
    /// They share the reduction of their argument, which is half of the work.
    SineAndCosine { angle: Atom, sine: Reg, cosine: Reg },
    /// The compiler drops the `root` unless something else reads it.
    InverseRoot { square: Atom, root: Reg, inverse: Reg },
}

/// The pair that some code starts with, and the position of its second instruction, which can be done with the first.
pub(super) fn at_start<Op>(code: &[Instr<Op>]) -> Option<(Pair, usize)> {
    use Operator::*;
    let &Instr::Compute { dst: first, op, args: [x, ..] } = code.first()? else { return None };
    if !matches!(op.operator(), Sin | Cos | Sqrt) || op.ty() == PrimType::F16 || x == first.into() {
        return None;
    }
    for (at, instr) in code.iter().enumerate().take(REACH).skip(1) {
        let &Instr::Compute { dst, op: other, args: [a, b, _] } = instr else { return None };
        let is_one = matches!(a, Atom::Const(one) if one.ty() == PrimType::F32 && one.as_f64() == 1.0);
        let pair = match (op.operator(), other.operator()) {
            _ if dst == first || x == dst.into() => return None,
            (Sin, Cos) if a == x => Pair::SineAndCosine { angle: x, sine: first, cosine: dst },
            (Cos, Sin) if a == x => Pair::SineAndCosine { angle: x, sine: dst, cosine: first },
            (Sqrt, FDiv) if is_one && b == first.into() => {
                Pair::InverseRoot { square: x, root: first, inverse: dst }
            }
            _ => continue,
        };
        let touches = |instr: &Instr<Op>| match *instr {
            Instr::Compute { dst: own, args, .. } => own == dst || args.contains(&dst.into()),
            _ => true,
        };
        return (!code[1..at].iter().any(touches)).then_some((pair, at));
    }
    None
}
