//! Lowers histograms. Updates of one bin take turns, so where bins are few the threads get copies of them.

use syncut_ir::{HistOp, Operator, SegOp};

use super::accumulate::native_operations;
use super::combine::MOST_SCALARS;
use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Kernel, Schedule};

/// Enough blocks to fill a large card. Each has histograms of its own to merge, so more only cost.
const MOST_BLOCKS: i64 = 512;
const BLOCK_THREADS: i64 = 512;
/// The shared memory that a block spends on further copies, and the choices of how many. The last gives each
/// thread of a warp its own.
const COPIES_BYTES: i64 = 16 * 1024;
const BLOCK_COPIES: [i64; 5] = [2, 4, 8, 16, 32];
/// The bins of all copies in device memory: about one for each thread of a large card.
const COPIED_BINS: i64 = 1 << 18;

/// A histogram statement, with the arrays of each of its operations.
struct Histogram<'a> {
    seg: &'a SegOp,
    ops: &'a [HistOp],
    dests: Vec<Vec<View>>,
    dims: Vec<Atom>,
    points: Atom,
}

impl Lowering<'_> {
    pub(super) fn histogram(&mut self, seg: &SegOp, ops: &[HistOp]) -> Vec<Value> {
        let dims = self.atoms(&seg.dims());
        let dests = ops.iter().map(|op| op.dests.iter().map(|&dest| self.view(dest)).collect()).collect();
        let histogram = Histogram { seg, ops, dests, points: self.volume(&dims), dims };
        let direct = |this: &mut Self| {
            this.for_each_point("seghist", &histogram.dims, |this, indices, flat| {
                this.tally(seg, ops, &histogram.dests, indices, flat)
            });
        };
        let is_plain = |op: &HistOp| {
            (1..=MOST_SCALARS).contains(&op.dests.len()) && self.is_on_plain_scalars(seg, &op.reducer)
        };
        if self.level == Level::Host && ops.iter().all(is_plain) {
            self.with_copies_if_crowded(&histogram, direct);
        } else {
            direct(self);
        }
        histogram.dests.into_iter().flatten().map(Value::Array).collect()
    }

    fn with_copies_if_crowded(&mut self, histogram: &Histogram<'_>, direct: impl FnOnce(&mut Self)) {
        let (mut bytes, mut bins) = (Atom::ZERO, Atom::ONE);
        for dest in histogram.dests.iter().flatten() {
            let count = self.volume(&dest.dims);
            bytes = self.padded_end(bytes, dest.element, count);
            bins = self.binary(Operator::SMax, bins, count);
        }
        let natives = histogram
            .ops
            .iter()
            .map(|op| (op, native_operations(self.function(), op.reducer.body, op.dests.len())));
        let natives: Vec<_> = natives.collect();
        // Copies pay only if each sees more points than it has bins to merge.
        let worthwhile = self.mul(bins, Atom::index(2));

        if natives.iter().any(|(op, native)| native.is_none() && op.dests.len() > 1) {
            let spread = self.binary(Operator::SMin, histogram.points, Atom::index(2 * COPIED_BINS));
            let copies = self.divide_up(spread, worthwhile);
            let is_crowded = self.less(Atom::ONE, copies);
            return self.either(is_crowded, |this| this.in_device_copies(histogram, copies), direct);
        }
        let even_share = self.divide_up(histogram.points, Atom::index(MOST_BLOCKS));
        let share = self.binary(Operator::SMax, even_share, worthwhile);
        let share = self.binary(Operator::SMax, share, Atom::index(BLOCK_THREADS));
        let crowd = self.mul(worthwhile, Atom::index(64));
        let is_crowded = self.less(crowd, histogram.points);
        let fits = self.less(bytes, Atom::index(Kernel::SHARED_BYTES + 1));
        let privatise = self.and(fits, is_crowded);

        // Shared memory has only these operations. For any other a thread tries until no other was quicker.
        let never_retries = natives.iter().all(|(_, native)| {
            native.as_ref().is_some_and(|ops| {
                ops.iter().all(|op| {
                    matches!(op.operator(), Operator::Add | Operator::AddNoWrap)
                        || (op.ty().is_integer() && op.ty().bytes() == 4)
                })
            })
        });
        let in_blocks = |this: &mut Self| {
            let copies = BLOCK_COPIES.iter().filter(|_| !never_retries).fold(Atom::ONE, |fewer, &copies| {
                let fits = this.less(bytes, Atom::index(COPIES_BYTES / copies + 1));
                this.select(fits, Atom::index(copies), fewer)
            });
            this.in_block_copies(histogram, share, copies);
        };
        self.either(privatise, in_blocks, direct);
    }

    /// Room for copies of each destination, which are along a last axis.
    fn room_for_copies(&mut self, histogram: &Histogram<'_>, copies: Atom) -> Vec<Vec<View>> {
        let mut room = histogram.dests.clone();
        for view in room.iter_mut().flatten() {
            *view = self.allocate(view.element, [&view.dims[..], &[copies]].concat());
        }
        room
    }

    fn one_copy(&mut self, all: &View, copy: Atom) -> View {
        let last = all.dims.len() - 1;
        let mut view = self.narrowed(all, last, copy, Atom::ONE);
        view.dims.truncate(last);
        view.strides.truncate(last);
        View { dense: true, ..view }
    }

    fn tally_in_copy(&mut self, histogram: &Histogram<'_>, room: &[Vec<View>], copy: Atom, flat: Atom) {
        let own: Vec<Vec<_>> =
            room.iter().map(|op| op.iter().map(|all| self.one_copy(all, copy)).collect()).collect();
        let indices = self.unflatten(flat, &histogram.dims);
        self.tally(histogram.seg, histogram.ops, &own, &indices, flat);
    }

    /// Each block tallies `share` points in shared memory, then merges what it has into the destinations.
    /// `copies` is a power of two.
    fn in_block_copies(&mut self, histogram: &Histogram<'_>, share: Atom, copies: Atom) {
        let (blocks, mask) = (self.divide_up(histogram.points, share), self.sub(copies, Atom::ONE));
        let wrapped = move |this: &mut Self, copy| match mask {
            Atom::ZERO => Atom::ZERO,
            _ => this.binary(Operator::And, copy, mask),
        };
        self.for_each_block("seghist", &[blocks], Atom::index(BLOCK_THREADS), |this, _, block| {
            this.configure(|kernel| kernel.fits = true);
            let room = this.room_for_copies(histogram, copies);
            for (view, &neutral) in
                room.iter().flatten().zip(histogram.ops.iter().flat_map(|op| &op.reducer.neutral))
            {
                this.write(view, &this.value(neutral));
            }
            let start = this.mul(block, share);
            let left = this.sub(histogram.points, start);
            let count = this.binary(Operator::SMin, left, share);
            this.for_each_point("seghist", &[count], |this, _, step| {
                let (copy, flat) = (wrapped(this, step), this.add(start, step));
                this.tally_in_copy(histogram, &room, copy, flat);
            });
            for ((op, room), dests) in histogram.ops.iter().zip(&room).zip(&histogram.dests) {
                this.for_each_point("seghist", &dests[0].dims, |this, indices, bin| {
                    // Each bin starts at another copy, and so at another bank.
                    let in_copy = |this: &mut Self, turn: Atom| -> Vec<View> {
                        let copy = this.add(bin, turn);
                        let copy = wrapped(this, copy);
                        let place = |all: &View| {
                            let own = this.one_copy(all, copy);
                            this.row_at(&own, indices, bin)
                        };
                        room.iter().map(place).collect()
                    };
                    let merge = |this: &mut Self, into: &[View], from: Vec<View>, exclusive| {
                        let values: Vec<_> = from.into_iter().map(|place| this.fetch(place)).collect();
                        this.combine_into(into, &values, op.reducer.body, &[], exclusive);
                    };
                    let totals = in_copy(this, mask);
                    if mask != Atom::ZERO {
                        this.for_each_point("seghist", &[mask], |this, _, turn| {
                            let others = in_copy(this, turn);
                            merge(this, &totals, others, true);
                        });
                    }
                    let places: Vec<_> = dests.iter().map(|dest| this.row_at(dest, indices, bin)).collect();
                    merge(this, &places, totals, false);
                });
            }
        });
    }

    /// For updates that need a lock, which is too slow to wait for. The first copy starts as the destination,
    /// and a reduction merges them all into it.
    fn in_device_copies(&mut self, histogram: &Histogram<'_>, copies: Atom) {
        let room = self.room_for_copies(histogram, copies);
        let ops = || histogram.ops.iter().zip(&room).zip(&histogram.dests);
        for ((op, room), dests) in ops() {
            self.for_each_point("fill", &room[0].dims, |this, indices, flat| {
                let (&copy, bin) = indices.split_last().expect("the copies have an axis");
                let is_later = this.less(Atom::ZERO, copy);
                for ((all, dest), &neutral) in room.iter().zip(dests).zip(&op.reducer.neutral) {
                    let (place, first) = (this.row_at(all, indices, flat), this.row(dest, bin));
                    let first = this.fetch(first).atom();
                    let start = this.select(is_later, this.atom(neutral), first);
                    this.write(&place, &Value::Scalar(start));
                }
            });
        }
        self.for_each_point("seghist", &[histogram.points], |this, _, flat| {
            let copy = this.binary(Operator::UMod, flat, copies);
            this.tally_in_copy(histogram, &room, copy, flat);
        });
        for ((op, room), dests) in ops() {
            let element = |this: &mut Self, [_, _, flat]: [Atom; 3]| {
                let fetch = |all: &View| {
                    let place = this.dense_view(all.buffer, flat, Vec::new(), Atom::ONE);
                    this.fetch(place)
                };
                room.iter().map(fetch).collect()
            };
            let places = |this: &mut Self, [bin, ..]: [Atom; 3]| {
                let indices = this.unflatten(bin, &dests[0].dims);
                dests.iter().map(|dest| this.row_at(dest, &indices, bin)).collect()
            };
            let bins = self.volume(&dests[0].dims);
            self.launch("seghist", |this| {
                let mut parts =
                    this.combining([bins, copies], std::slice::from_ref(&op.reducer), element, places);
                // A histogram's operator must be, whether it says so or not.
                parts.commutative = true;
                Schedule::Reduce(parts)
            });
        }
    }

    /// Adds one point to every histogram.
    fn tally(&mut self, seg: &SegOp, ops: &[HistOp], dests: &[Vec<View>], indices: &[Atom], flat: Atom) {
        let mut bins = self.point(seg, &[], indices, flat);
        let mut values = bins.split_off(ops.iter().map(|op| op.bins.len()).sum()).into_iter();
        let mut bins = bins.iter().map(Value::atom);
        for (op, dests) in ops.iter().zip(dests) {
            let bin: Vec<_> = bins.by_ref().take(op.bins.len()).collect();
            let values: Vec<_> = values.by_ref().take(dests.len()).collect();
            let inside = self.in_bounds(&bin, &self.atoms(&op.bins));
            self.when(inside, |this| {
                this.for_each_point("seghist", &this.atoms(&op.reducer.shape), |this, lane, _| {
                    let at = [&indices[..indices.len() - 1], &bin, lane].concat();
                    let places: Vec<_> = dests.iter().map(|dest| this.row(dest, &at)).collect();
                    let in_lane = |value: &Value| match value {
                        Value::Array(view) => {
                            let part = this.row(view, lane);
                            this.fetch(part)
                        }
                        scalar => scalar.clone(),
                    };
                    let values: Vec<_> = values.iter().map(in_lane).collect();
                    this.combine_into(&places, &values, op.reducer.body, &[], false);
                });
            });
        }
    }
}
