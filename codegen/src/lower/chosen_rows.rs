//! Lowers a map whose points only choose rows, with a thread for each element of those.
//!
//! Each then works out for itself which row it is. That costs less than to have neighbouring threads copy rows that are far apart.

use syncut_ir::{BodyId, Function, Op, Program, ResultForm, SegOp, VarId};

use super::parallel::bind_point;
use super::scope::{Scope, Value};
use crate::build::{Builder, Level};
use crate::plan::Atom;

/// A longer choice costs more than the copy, and so does any choice of a shorter row.
const MOST_STATEMENTS: usize = 96;
const SHORTEST_ROW: i64 = 8;

/// Whether a body makes no array, within the statements that are `left`.
fn only_chooses(program: &Program, function: &Function, body: BodyId, left: &mut usize) -> bool {
    function.statements_in(body).all(|stm| {
        let Some(fewer) = left.checked_sub(1) else { return false };
        *left = fewer;
        match function[stm].op {
            Op::Scalar { .. } | Op::Atom(_) | Op::Assert { .. } | Op::Index { .. } | Op::Match { .. } => true,
            Op::Call(ref call) => {
                let callee = &program[program.callee(call)];
                function.pattern(stm).iter().all(|&var| !function.ty(var).is_array())
                    && only_chooses(program, callee, callee.body(), left)
            }
            _ => false,
        }
    })
}

/// False if the map is of another kind.
pub(super) fn lower(
    b: &mut Builder,
    s: &Scope<'_>,
    pattern: &[VarId],
    seg: &SegOp,
    mapped: &[Value],
) -> bool {
    let (function, dims) = (s.function, s.atoms(&seg.dims()));
    let rows = mapped.iter().map(|dest| dest.view().map(|view| &view.dims[dims.len()..]));
    let is_plain = function[seg.body].results.iter().all(|result| result.form == ResultForm::Plain);
    if b.level() != Level::Host
        || !b.plan.target.is_gpu
        || seg.level != syncut_ir::Level::Thread
        || !is_plain
        || pattern.iter().any(|&var| s.is_interleaved(var))
        || !only_chooses(s.lowering.program, function, seg.body, &mut { MOST_STATEMENTS })
    {
        return false;
    }
    let Some(row) = rows.reduce(|first, other| first.filter(|_| first == other)).flatten() else {
        return false;
    };
    if row
        .iter()
        .try_fold(1, |count: i64, dim| Some(count.saturating_mul(dim.known()?)))
        .is_some_and(|count| count < SHORTEST_ROW)
    {
        return false;
    }
    // The choice of an empty row may fail too.
    let length = b.volume(row);
    let threads = b.binary(syncut_ir::Operator::SMax, length, Atom::ONE);
    let points = b.volume(&dims);
    b.for_each_point("segmap", &[points, threads], |b, at, flat| {
        let outer = b.unflatten(at[0], &dims);
        bind_point(s, seg, &outer, at[0]);
        let (chosen, exists) = (s.body(b, seg.body, []), b.less(at[1], length));
        b.when(exists, |b| {
            let inner = b.unflatten(at[1], row);
            for (dest, chosen) in
                mapped.iter().zip(&chosen).filter_map(|(dest, own)| dest.view().zip(own.view()))
            {
                let (to, from) =
                    (b.row_at(dest, &[&outer[..], &inner].concat(), flat), b.row_at(chosen, &inner, at[1]));
                b.transfer(&to, &from);
            }
        });
    });
    true
}
