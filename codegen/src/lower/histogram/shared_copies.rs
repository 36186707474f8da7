//! Histograms of which each block has copies in shared memory.

use syncut_ir::{HistOp, Operand, Operator, PrimType};

use super::{Histogram, one_copy};
use crate::build::{Builder, View};
use crate::plan::Atom;

const BLOCK_THREADS: i64 = 512;
/// The shared memory that a block spends on further copies, and the choices of how many. The last gives each
/// thread of a warp its own.
const COPIES_BYTES: i64 = 16 * 1024;
const BLOCK_COPIES: [i64; 5] = [2, 4, 8, 16, 32];
/// The shared memory that a block spends on a copy for each of its threads, which then needs no atomic update.
const OWN_COPIES_BYTES: i64 = 32 * 1024;
/// With fewer points than this, a block would spend much of its time on merging.
const LONG_SHARE: i64 = 32 * BLOCK_THREADS;

pub(super) fn if_crowded(
    b: &mut Builder,
    histogram: &Histogram<'_>,
    otherwise: fn(&mut Builder, &Histogram<'_>),
) {
    let (target, (bins, mut bytes)) = (b.plan.target, histogram.measure(b));
    for _ in histogram.ops.iter().filter(|op| histogram.needs_lock(op)) {
        bytes = b.padded_end(bytes, PrimType::I32, bins);
    }
    // Copies pay only if each sees more points than it has bins to merge.
    let worthwhile = b.mul(bins, Atom::index(2));
    // Each block has histograms of its own to merge, so more than fill the card would only cost.
    let even_share =
        b.divide_up(histogram.points, Atom::index((target.resident_threads() / BLOCK_THREADS).max(1)));
    // But the card holds fewer of a kernel with many registers. Where merging costs little, a third of that share
    // fills it evenly whatever that number is.
    let (third, ample) = (b.divide_up(even_share, Atom::index(3)), b.mul(bins, Atom::index(64)));
    let ample = b.binary(Operator::SMax, ample, Atom::index(LONG_SHARE));
    let is_long = b.less(ample, third);
    let share = b.select(is_long, third, even_share);
    let share = b.binary(Operator::SMax, share, worthwhile);
    let share = b.binary(Operator::SMax, share, Atom::index(BLOCK_THREADS));
    let crowd = b.mul(worthwhile, Atom::index(64));
    let is_crowded = b.less(crowd, histogram.points);
    let fits = b.less(bytes, Atom::index(target.shared_bytes + 1));
    let privatise = b.and(fits, is_crowded);

    let in_blocks = |b: &mut Builder| {
        if histogram.ops.iter().all(|op| never_retries(histogram, op)) {
            return in_blocks(b, histogram, share, Atom::ONE);
        }
        let mut copies = Atom::ONE;
        for more in BLOCK_COPIES {
            let fits = b.less(bytes, Atom::index(COPIES_BYTES / more + 1));
            copies = b.select(fits, Atom::index(more), copies);
        }
        let most_bytes = Atom::index(OWN_COPIES_BYTES.min(target.shared_bytes) / BLOCK_THREADS);
        let one_each = b.all_hold(Operator::SLe, [(bytes, most_bytes), (Atom::index(LONG_SHARE), share)]);
        b.either(
            one_each,
            |b| in_blocks(b, histogram, share, Atom::index(BLOCK_THREADS)),
            |b| in_blocks(b, histogram, share, copies),
        );
    };
    b.either(privatise, in_blocks, |b| otherwise(b, histogram));
}

/// Shared memory has only these operations. For any other, a thread tries until no other was quicker.
fn never_retries(histogram: &Histogram<'_>, op: &HistOp) -> bool {
    histogram.native_operations(op).is_some_and(|ops| {
        ops.iter().all(|op| {
            matches!(op.operator(), Operator::Add | Operator::AddNoWrap)
                || (op.ty().is_integer() && op.ty().bytes() == 4)
        })
    })
}

/// Each block tallies `share` points in its copies, whose number is a power of two, and then merges them.
///
/// With the hardware's own atomic operations, it adds its totals to the destinations. With compare-and-swap, all
/// blocks would retry at once. Then each writes its totals out, and a reduction combines those.
fn in_blocks(b: &mut Builder, histogram: &Histogram<'_>, share: Atom, copies: Atom) {
    let (blocks, mask) = (b.divide_up(histogram.points, share), b.sub(copies, Atom::ONE));
    let is_native = histogram.ops.iter().all(|op| histogram.native_operations(op).is_some());
    let of_blocks = (!is_native).then(|| histogram.room_for_copies(b, blocks));
    b.for_each_block("seghist", &[blocks], Atom::index(BLOCK_THREADS), |b, _, block| {
        b.assume_shared_memory_fits();
        let (room, is_exclusive) =
            (histogram.room_for_copies(b, copies), copies == Atom::index(BLOCK_THREADS));
        for (_, own) in
            histogram.ops.iter().zip(&room).filter(|(op, _)| histogram.needs_lock(op) && !is_exclusive)
        {
            let locks = b.allocate_locks(&own[0]);
            histogram.s.value(Operand::from(0i32)).write_to(b, &locks);
        }
        for (view, &neutral) in
            room.iter().flatten().zip(histogram.ops.iter().flat_map(|op| &op.reducer.neutral))
        {
            histogram.s.value(neutral).write_to(b, view);
        }
        let start = b.mul(block, share);
        let left = b.sub(histogram.points, start);
        let count = b.binary(Operator::SMin, left, share);
        b.for_each_point("seghist", &[count], |b, _, step| {
            let (copy, flat) = (wrapped(b, step, mask), b.add(start, step));
            histogram.tally_in_copy(b, &room, copy, flat, is_exclusive);
        });
        for (number, (op, dests)) in histogram.ops.iter().zip(&histogram.dests).enumerate() {
            b.for_each_point("seghist", &dests[0].dims, |b, indices, bin| {
                // Each bin starts at another copy, and so at another bank.
                let in_copy = |b: &mut Builder, turn: Atom| {
                    let copy = b.add(bin, turn);
                    let copy = wrapped(b, copy, mask);
                    places(b, &room[number], copy, indices, bin)
                };
                let totals = in_copy(b, mask);
                if mask != Atom::ZERO {
                    b.for_each_point("seghist", &[mask], |b, _, turn| {
                        let others = in_copy(b, turn);
                        histogram.merge(b, op, &totals, others, true);
                    });
                }
                let dests: Vec<_> = dests.iter().map(|dest| b.row_at(dest, indices, bin)).collect();
                let Some(of_blocks) = &of_blocks else {
                    return histogram.merge(b, op, &dests, totals, false);
                };
                let is_first = b.binary(Operator::Eq, block, Atom::ZERO);
                b.when(is_first, |b| histogram.merge(b, op, &totals, dests, true));
                for (own, total) in places(b, &of_blocks[number], block, indices, bin).iter().zip(&totals) {
                    b.transfer(own, total);
                }
            });
        }
    });
    for ((op, dests), room) in histogram.ops.iter().zip(&histogram.dests).zip(of_blocks.iter().flatten()) {
        histogram.reduce_copies(b, op, room, dests, blocks);
    }
}

fn wrapped(b: &mut Builder, copy: Atom, mask: Atom) -> Atom {
    if mask == Atom::ZERO { Atom::ZERO } else { b.binary(Operator::And, copy, mask) }
}

/// A bin of one copy, which is given both by its indices and by its row-major position.
fn places(b: &mut Builder, room: &[View], copy: Atom, indices: &[Atom], bin: Atom) -> Vec<View> {
    let place = |all: &View| {
        let own = one_copy(b, all, copy);
        b.row_at(&own, indices, bin)
    };
    room.iter().map(place).collect()
}
