//! Histograms whose bins are too many for the cache, in passes that each update a part of them.
//!
//! Every pass computes all the keys again, and that only pays if they are scattered. So only measuring chooses it.

use syncut_ir::{Op, Operator, StmId, interface};

use super::Histogram;
use crate::build::Builder;
use crate::lower::parallel::point;
use crate::lower::sizes::threshold;
use crate::plan::{Atom, Region};

/// How many times the bins of one pass fit the cache, which also has to hold what their values are made from.
const PARTS_OF_CACHE: i64 = 5;
const MOST_PASSES: i64 = 4;

pub(super) fn if_chosen(b: &mut Builder, histogram: &Histogram<'_>) {
    let (function, target) = (histogram.s.function, b.plan.target);
    let is_costly_or_visible = |stm: StmId| {
        matches!(function[stm].op, Op::Loop { .. } | Op::Call(_) | Op::Trace { .. } | Op::UpdateAcc { .. })
    };
    let can_repeat = !function.statements_in(histogram.seg.body).any(is_costly_or_visible);
    let rows = match histogram.ops {
        [only] if target.is_gpu && can_repeat && !only.bins.is_empty() => histogram.s.atom(only.bins[0]),
        _ => return histogram.in_place(b),
    };
    let (bins, bytes) = histogram.measure(b);
    let (part, worthwhile) = (target.cache_bytes / PARTS_OF_CACHE, b.mul(bins, Atom::index(2)));
    let may_pay = b.all_hold(
        Operator::SLe,
        [
            (Atom::index(part + 1), bytes),
            (bytes, Atom::index(2 * target.cache_bytes)),
            (worthwhile, histogram.points),
        ],
    );
    // The threshold is on how much of the cache the bins fill, and starts out of reach.
    let filled = b.binary(Operator::SMin, bytes, Atom::index(target.cache_bytes));
    let filled = b.select(may_pay, filled, Atom::ZERO);
    if filled == Atom::ZERO {
        return histogram.in_place(b);
    }
    let name = format!("passes_of_{}", function.name_of(histogram.seg.flat_index));
    let least = threshold(b, interface::qualified_size(function, &name), target.cache_bytes + 1, true);
    let is_chosen = b.binary(Operator::SLe, least, filled);
    let in_passes = |b: &mut Builder| {
        let passes = b.divide_up(bytes, Atom::index(part));
        let passes = b.binary(Operator::SMin, passes, Atom::index(MOST_PASSES));
        in_passes(b, histogram, rows, passes);
    };
    b.either(is_chosen, in_passes, |b| histogram.in_place(b));
}

/// Each pass takes some of the `rows`, which the first index of a key counts. The blocks keep roughly in step without waiting
/// for each other, if the card holds them all at once. So they are few enough to leave each thread 40 registers.
fn in_passes(b: &mut Builder, histogram: &Histogram<'_>, rows: Atom, passes: Atom) {
    let blocks = Atom::index((b.plan.target.resident_threads() * 3 / 4 / Region::THREADS).max(1));
    let (share, width) = (b.divide_up(histogram.points, blocks), b.divide_up(rows, passes));
    b.for_each_block("seghist", &[blocks], Atom::index(Region::THREADS), |b, _, block| {
        let start = b.mul(block, share);
        let left = b.sub(histogram.points, start);
        let count = b.binary(Operator::SMin, left, share);
        let pass = b.index_reg();
        let (body, ()) = b.fragment(|b| {
            let first_row = b.mul(pass.into(), width);
            b.for_each_point("seghist", &[count], |b, _, step| {
                let flat = b.add(start, step);
                let indices = b.unflatten(flat, &histogram.dims);
                // The values are dead code here, so only the pass that needs them loads what they are made from.
                let row = point(b, histogram.s, histogram.seg, &[], &indices, flat)[0].atom();
                let offset = b.binary(Operator::Sub, row, first_row);
                let is_due = b.in_bounds(&[offset], &[width]);
                b.when(is_due, |b| histogram.tally(b, &histogram.dests, &indices, flat, false));
            });
        });
        b.for_loop(pass, passes, body);
    });
}
