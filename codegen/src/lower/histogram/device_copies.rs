//! Histograms with copies in device memory, for updates that need a lock, which is too slow to wait for.
//!
//! With few bins, each thread has a copy of its own and needs no lock at all. With more, there would be too few such
//! threads to keep the card busy, so many share each copy.

use syncut_ir::{HistOp, Operator};

use super::{Arrays, Histogram, one_copy};
use crate::build::{Builder, View};
use crate::lower::combine::rounds;
use crate::lower::parallel::bind_point;
use crate::plan::Atom;

/// A thread with a copy of its own takes twice as many points as there are bins, one after another.
const MOST_PRIVATE_BINS: i64 = 128;
/// The most memory for all copies together.
const MOST_BYTES: i64 = 256 << 20;

pub(super) fn if_crowded(b: &mut Builder, histogram: &Histogram<'_>) {
    let (threads, (bins, bytes)) = (b.plan.target.resident_threads(), histogram.measure(b));
    // Copies pay only if each sees more points than it has bins to merge.
    let worthwhile = b.mul(bins, Atom::index(2));
    let is_private = b.less(bins, Atom::index(MOST_PRIVATE_BINS + 1));
    // Shared copies together need only about one bin for each thread of the card.
    // A selection seldom takes its lock.
    let selects = histogram.only_selects();
    let enough_shared = if selects { Atom::ONE } else { b.divide_up(Atom::index(threads), bins) };
    let enough = b.select(is_private, Atom::index(threads), enough_shared);
    let (paying, fitting) =
        (b.divide_up(histogram.points, worthwhile), b.divide_up(Atom::index(MOST_BYTES), bytes));
    let copies = b.binary(Operator::SMin, enough, paying);
    let copies = b.binary(Operator::SMin, copies, fitting);

    let in_copies = |b: &mut Builder| {
        let room = histogram.room_for_copies(b, copies);
        for ((op, room), dests) in histogram.ops.iter().zip(&room).zip(&histogram.dests) {
            initialise(b, histogram, op, room, dests, copies);
        }
        b.either(
            if selects { Atom::TRUE } else { is_private },
            |b| tally_privately(b, histogram, &room, copies),
            |b| {
                b.for_each_point("seghist", &[histogram.points], |b, _, flat| {
                    let copy = b.binary(Operator::UMod, flat, copies);
                    histogram.tally_in_copy(b, &room, copy, flat, false);
                });
            },
        );
        for ((op, room), dests) in histogram.ops.iter().zip(&room).zip(&histogram.dests) {
            if histogram.is_plain(op) {
                histogram.reduce_copies(b, op, room, dests, copies);
            } else {
                merge_in_rounds(b, histogram, op, room, dests, copies);
            }
        }
    };
    let is_crowded = b.less(Atom::ONE, copies);
    b.either(is_crowded, in_copies, |b| histogram.in_place(b));
}

/// Launches a thread for each bin of an operation, `count` times over. `each` gets the bin and which of those it is.
fn for_each_bin(
    b: &mut Builder,
    histogram: &Histogram<'_>,
    op: &HistOp,
    count: Atom,
    each: impl FnOnce(&mut Builder, &[Atom], Atom),
) {
    b.for_each_point("seghist", &[histogram.bin_space(op), vec![count]].concat(), |b, indices, flat| {
        let (&number, bin) = indices.split_last().expect("the space ends in the count");
        // The operator may depend on its segment.
        bind_point(
            histogram.s,
            histogram.seg,
            &[&bin[..histogram.dims.len() - 1], &[Atom::ZERO]].concat(),
            flat,
        );
        each(b, bin, number);
    });
}

fn places(b: &mut Builder, room: &[View], copy: Atom, bin: &[Atom]) -> Vec<View> {
    let place = |all: &View| {
        let own = one_copy(b, all, copy);
        b.row(&own, bin)
    };
    room.iter().map(place).collect()
}

/// The first copy starts as the destination, and the others as neutral.
fn initialise(
    b: &mut Builder,
    histogram: &Histogram<'_>,
    op: &HistOp,
    room: &[View],
    dests: &[View],
    copies: Atom,
) {
    for_each_bin(b, histogram, op, copies, |b, bin, copy| {
        let is_later = b.less(Atom::ZERO, copy);
        for ((place, dest), &neutral) in places(b, room, copy, bin).iter().zip(dests).zip(&op.reducer.neutral)
        {
            let old = b.row(dest, bin);
            b.either(
                is_later,
                |b| histogram.s.value(neutral).write_to(b, place),
                |b| b.transfer(place, &old),
            );
        }
    });
}

/// Each thread takes neighbouring points, so that the first thread to fail has the first point that does.
fn tally_privately(b: &mut Builder, histogram: &Histogram<'_>, room: &Arrays, copies: Atom) {
    let share = b.divide_up(histogram.points, copies);
    b.for_each_point("seghist", &[copies], |b, _, copy| {
        let start = b.mul(copy, share);
        let left = b.sub(histogram.points, start);
        let count = b.binary(Operator::SMin, left, share);
        b.for_each_point("seghist", &[count], |b, _, step| {
            let flat = b.add(start, step);
            histogram.tally_in_copy(b, room, copy, flat, true);
        });
    });
}

/// For operators that a reduction's own schedule cannot take. The total ends up in the first copy.
fn merge_in_rounds(
    b: &mut Builder,
    histogram: &Histogram<'_>,
    op: &HistOp,
    room: &[View],
    dests: &[View],
    copies: Atom,
) {
    rounds(b, copies, |b, distance| {
        let (reach, stride) = (b.sub(copies, distance), b.add(distance, distance));
        let pairs = b.divide_up(reach, stride);
        for_each_bin(b, histogram, op, pairs, |b, bin, pair| {
            let left = b.mul(pair, stride);
            let right = b.add(left, distance);
            let (into, from) = (places(b, room, left, bin), places(b, room, right, bin));
            histogram.merge(b, op, &into, from, true);
        });
    });
    for (dest, all) in dests.iter().zip(room) {
        let totals = one_copy(b, all, Atom::ZERO);
        b.copy(dest, &totals);
    }
}
