//! Finds the operators of reductions and scans that `warps.cuh` can apply across a warp.

use syncut_ir::{Operator, PrimType};

use super::code::Writer;
use crate::plan::{Atom, Combining, Instr};

/// Writes the members that say whether the operator is plain: one such operation for each field, and nothing else.
pub(super) fn write(out: &mut Writer<'_>, parts: &Combining) {
    let calls: Option<Vec<_>> = (0..parts.left.len()).map(|field| call_for(parts, field)).collect();
    let calls = calls.filter(|calls| calls.len() == parts.operator.body.len());
    out.line(&format!("static constexpr bool IS_PLAIN = {};", calls.is_some()));
    if let Some(calls) = calls {
        // As a template, it is not looked at for a card that lacks these functions.
        out.line(&format!(
            "template <class T> DEVICE T across_warp(T own) const {{ return {{{}}}; }}",
            calls.join(", ")
        ));
    }
}

fn call_for(parts: &Combining, field: usize) -> Option<String> {
    use Operator::*;
    let operands = [parts.left[field], parts.right[field]].map(Atom::Reg);
    let op = parts.operator.body.iter().find_map(|instr| match *instr {
        Instr::Compute { dst, op, args: [a, b, _] }
            if parts.operator.results[field] == dst.into() && (operands == [a, b] || operands == [b, a]) =>
        {
            Some(op)
        }
        _ => None,
    })?;
    let exists = match op.operator() {
        Add | AddNoWrap | SMin | SMax | UMin | UMax | FAdd | FMin | FMax => op.ty().bytes() >= 4,
        LogAnd | LogOr => op.ty() == PrimType::Bool,
        _ => false,
    };
    exists.then(|| format!("warp_{}(own.v{field})", op.operator().stem().trim_end_matches("_nw")))
}
