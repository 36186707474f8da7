//! Histograms on a CPU, each of whose cores tallies into copies of its own.
//!
//! The device does that by itself for the hardware's own operations, whose neutral elements it knows. For any other,
//! each share of neighbouring points gets a copy here, and the copies are merged in their order.

use syncut_ir::{HistOp, Operator};

use super::Histogram;
use crate::build::{Builder, View};
use crate::lower::parallel::bind_point;
use crate::plan::Atom;

/// The points of a share, if there are few bins. Short shares keep a sum of floats accurate.
const SHORT_SHARE: i64 = 2048;
/// The points for each bin that make a copy's cost negligible.
const AMPLE: i64 = 32;
/// The most memory for all copies together.
const MOST_BYTES: i64 = 256 << 20;

pub(super) fn if_crowded(b: &mut Builder, histogram: &Histogram<'_>) {
    if histogram.ops.iter().all(|op| histogram.native_operations(op).is_some()) {
        return histogram.in_place(b);
    }
    let (bins, bytes) = histogram.measure(b);
    let [ample, paying] = [AMPLE, 2].map(|each| {
        let share = b.mul(bins, Atom::index(each));
        let share = b.binary(Operator::SMax, share, Atom::index(SHORT_SHARE));
        b.divide_up(histogram.points, share)
    });
    let for_cores = b.binary(Operator::SMin, paying, Atom::index(b.plan.target.multiprocessors));
    let (wanted, fitting) =
        (b.binary(Operator::SMax, ample, for_cores), b.divide_up(Atom::index(MOST_BYTES), bytes));
    let copies = b.binary(Operator::SMin, wanted, fitting);
    let is_crowded = b.less(Atom::ONE, copies);
    b.either(is_crowded, |b| in_copies(b, histogram, copies), |b| histogram.in_place(b));
}

fn rows(b: &mut Builder, views: &[View], indices: &[Atom]) -> Vec<View> {
    views.iter().map(|view| b.row(view, indices)).collect()
}

/// Runs `each` for every bin of an operation.
fn for_each_bin(
    b: &mut Builder,
    histogram: &Histogram<'_>,
    op: &HistOp,
    each: impl FnOnce(&mut Builder, &[Atom]),
) {
    b.for_each_point("seghist", &histogram.bin_space(op), |b, bin, _| {
        // The operator may depend on its segment.
        let indices = [&bin[..histogram.dims.len() - 1], &[Atom::ZERO]].concat();
        bind_point(histogram.s, histogram.seg, &indices, Atom::ZERO);
        each(b, bin);
    });
}

fn in_copies(b: &mut Builder, histogram: &Histogram<'_>, copies: Atom) {
    // Each copy lies in one piece, so that cores do not fight over the lines of their caches.
    let mut room = histogram.dests.clone();
    for view in room.iter_mut().flatten() {
        *view = b.allocate(view.element, [&[copies], &view.dims[..]].concat());
    }
    let share = b.divide_up(histogram.points, copies);
    b.for_each_point("seghist", &[copies], |b, _, copy| {
        let own = Vec::from_iter(room.iter().map(|all| rows(b, all, &[copy])));
        for (op, own) in histogram.ops.iter().zip(&own) {
            for_each_bin(b, histogram, op, |b, bin| {
                for (place, &neutral) in rows(b, own, bin).iter().zip(&op.reducer.neutral) {
                    histogram.s.value(neutral).write_to(b, place);
                }
            });
        }
        let start = b.mul(copy, share);
        let left = b.sub(histogram.points, start);
        let count = b.binary(Operator::SMin, left, share);
        b.for_each_point("seghist", &[count], |b, _, step| {
            let flat = b.add(start, step);
            let indices = b.unflatten(flat, &histogram.dims);
            histogram.tally(b, &own, &indices, flat, true);
        });
    });
    for ((op, room), dests) in histogram.ops.iter().zip(&room).zip(&histogram.dests) {
        for_each_bin(b, histogram, op, |b, bin| {
            let into = rows(b, dests, bin);
            b.for_each_point("seghist", &[copies], |b, _, copy| {
                let from = rows(b, room, &[&[copy], bin].concat());
                histogram.merge(b, op, &into, from, true);
            });
        });
    }
}
