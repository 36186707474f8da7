//! Lowers maps and kernels of one thread, and stores what any parallel operation maps.

use syncut_ir::{BodyId, BodyResult, Operand, ResultForm, SegKind, SegOp, VarId};

use super::scope::{Scope, Value};
use super::{chosen_rows, homes};
use crate::build::{Builder, Level, View};
use crate::plan::Atom;

/// The threads in a block, if the program suggests no number.
const DEFAULT_THREADS: i64 = 256;

pub(super) fn one_thread(b: &mut Builder, s: &Scope<'_>, pattern: &[VarId], body: BodyId) -> Vec<Value> {
    let in_place: Vec<_> =
        s.function[body].results.iter().map(|r| updated_in_place(s, body, r.value)).collect();
    let mut cells = Vec::new();
    for (&var, in_place) in pattern.iter().zip(&in_place) {
        cells.push(match in_place {
            Some(array) => Value::Array(array.broadcast(&[Atom::ONE])),
            None => s.fresh(b, s.function.ty(var)),
        });
    }
    b.for_each_point("gpu", &[], |b, _, _| {
        b.exact = true;
        for ((cell, result), in_place) in cells.iter().zip(s.body(b, body, [])).zip(&in_place) {
            if in_place.is_none() {
                store_row(b, cell, &[Atom::ZERO], Atom::ZERO, &result);
            }
        }
    });
    cells
}

/// The host's array that a kernel of one thread consumes and returns, and so need not copy.
fn updated_in_place(s: &Scope<'_>, body: BodyId, result: Operand) -> Option<View> {
    let function = s.function;
    let result = result.var().filter(|&var| function.ty(var).is_array())?;
    let (source, is_consumed) = function.updated_source(body, result);
    let is_own = function.statements_in(body).any(|stm| function.pattern(stm).contains(&source));
    // Two results must not share memory, even if the body returns one array twice.
    let times = function[body].results.iter().filter(|other| other.value == result.into()).count();
    (is_consumed && !is_own && times == 1).then(|| s.view(source))
}

pub(super) fn map(b: &mut Builder, s: &Scope<'_>, pattern: &[VarId], seg: &SegOp) -> Vec<Value> {
    let dims = s.atoms(&seg.dims());
    let mapped = destinations(b, s, seg, pattern, &s.function[seg.body].results);
    let each = |b: &mut Builder, indices: &[Atom], flat| _ = point(b, s, seg, &mapped, indices, flat);
    if seg.level == syncut_ir::Level::Block && b.level() == Level::Host {
        let threads = seg.grid.map_or(Atom::index(DEFAULT_THREADS), |grid| s.atom(grid.threads));
        b.for_each_block("segmap", &dims, threads, each);
    } else if !chosen_rows::lower(b, s, pattern, seg, &mapped) {
        b.for_each_point("segmap", &dims, each);
    }
    mapped
}

/// The arrays that mapped results go into.
pub(super) fn destinations(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    pattern: &[VarId],
    results: &[BodyResult],
) -> Vec<Value> {
    let destination = |(&var, result): (&VarId, &BodyResult)| {
        let ty = s.function.ty(var);
        match result.form {
            ResultForm::Scatter(_) => s.value(result.value),
            ResultForm::Private if ty.is_array() && seg.kind == SegKind::Map => {
                Value::Array(b.allocate_private(ty.element(), s.shape(ty), seg.space.len()))
            }
            _ if s.is_interleaved(var) && b.level() == Level::Host => {
                let fastest = seg.space.len() - 1;
                let order: Vec<_> =
                    (0..ty.shape().len()).filter(|&axis| axis != fastest).chain([fastest]).collect();
                let dims = order.iter().map(|&axis| s.atom(ty.shape()[axis])).collect();
                // A row that is built there may start as scratch.
                Value::Array(b.allocate_with(ty.element(), dims, true).unpermuted(&order))
            }
            _ => s.take_home(var).map_or_else(|| s.fresh(b, ty), Value::Array),
        }
    };
    pattern.iter().zip(results).map(destination).collect()
}

pub(super) fn bind_point(s: &Scope<'_>, seg: &SegOp, indices: &[Atom], flat: Atom) {
    for (var, &index) in seg.indices().zip(indices.iter().chain([&flat])) {
        s.bind(var, Value::Scalar(index));
    }
}

/// Emits the body at one point, and stores its last results in `mapped`. Gives the others.
pub(super) fn point(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    mapped: &[Value],
    indices: &[Atom],
    flat: Atom,
) -> Vec<Value> {
    bind_point(s, seg, indices, flat);
    let results = &s.function[seg.body].results;
    let (first, mut rows, mut homed) = (results.len() - mapped.len(), Vec::new(), Vec::new());
    for (dest, result) in mapped.iter().zip(&results[first..]) {
        rows.push(match (dest, &result.form, result.value.var()) {
            (Value::Array(dest), ResultForm::Plain, Some(array)) if dest.dims.len() > indices.len() => {
                let row = b.row_at(dest, indices, flat);
                let is_interleaved = dest.strides[..indices.len()].last() == Some(&Atom::ONE);
                homed.extend(homes::suggest(b, s, seg.body, array, &row, is_interleaved));
                Some(row)
            }
            _ => None,
        });
    }
    let mut values = s.body(b, seg.body, []);
    // A case that constants rule out has left its own.
    for array in homed {
        s.take_home(array);
    }
    for (((dest, result), value), row) in
        mapped.iter().zip(&results[first..]).zip(values.split_off(first)).zip(rows)
    {
        if let Some(row) = row {
            value.write_to(b, &row);
            continue;
        }
        match (&result.form, dest, &value) {
            (ResultForm::Scatter(writes), Value::Array(dest), _) => {
                for (slice, value) in writes {
                    let slice = s.slice(slice);
                    let inside = b.slice_in_bounds(dest, &slice);
                    b.when(inside, |b| {
                        let place = b.sliced(dest, &slice);
                        s.value(*value).write_to(b, &place);
                    });
                }
            }
            (ResultForm::Tile(dims), Value::Array(dest), Value::Array(tile)) => {
                store_tile(b, dest, tile, indices, dims.len(), 0);
            }
            (ResultForm::RegisterTile(dims), Value::Array(dest), Value::Array(tile)) => {
                store_tile(b, dest, tile, indices, dims.len(), dims.len());
            }
            _ => store_row(b, dest, indices, flat, &value),
        }
    }
    values
}

pub(super) fn store_row(b: &mut Builder, dest: &Value, indices: &[Atom], flat: Atom, value: &Value) {
    if let Value::Array(dest) = dest {
        let place = b.row_at(dest, indices, flat);
        value.write_to(b, &place);
    }
}

/// Stores the part of a block's tile that is inside `dest`. The tile has `rank` dimensions that are
/// shared among the threads, then `inner` that each thread goes through.
fn store_tile(b: &mut Builder, dest: &View, tile: &View, block: &[Atom], rank: usize, inner: usize) {
    let (among_threads, within) = tile.dims[..rank + inner].split_at(rank);
    b.for_each_point("tile", among_threads, |b, thread, _| {
        let own = b.row(tile, thread);
        b.for_each_point("tile", within, |b, register, _| {
            let position = |axis: usize| {
                let start = b.mul(block[axis], among_threads[axis]);
                let coarse = b.add(start, thread[axis]);
                let scaled = b.mul(coarse, within.get(axis).copied().unwrap_or(Atom::ONE));
                b.add(scaled, register.get(axis).copied().unwrap_or(Atom::ZERO))
            };
            let indices: Vec<_> = (0..rank).map(position).collect();
            let inside = b.in_bounds(&indices, &dest.dims);
            b.when(inside, |b| {
                let (place, element) = (b.row(dest, &indices), b.row(&own, register));
                b.transfer(&place, &element);
            });
        });
    });
}
