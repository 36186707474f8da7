//! Lowers histograms.
//!
//! Updates of one bin take turns. So where many points meet few bins, the threads tally into copies of the histogram,
//! which are merged afterwards: in shared memory if an update is one atomic step or only selects, and otherwise in device memory.

mod core_copies;
mod device_copies;
mod passes;
mod shared_copies;

use syncut_ir::{HistOp, Operator, ScalarOp, SegOp};

use super::accumulate::{combine_into, native_operations, only_selects};
use super::combine::{MOST_SCALARS, combining, is_on_plain_scalars};
use super::parallel::point;
use super::scope::{Scope, Value};
use crate::build::{Builder, Level, View};
use crate::plan::{Atom, Schedule};

/// The arrays of each of a histogram's operations. Copies of them have one more axis, at the end.
type Arrays = Vec<Vec<View>>;

/// A histogram statement.
struct Histogram<'a> {
    s: &'a Scope<'a>,
    seg: &'a SegOp,
    ops: &'a [HistOp],
    dests: Arrays,
    dims: Vec<Atom>,
    points: Atom,
}

pub(super) fn lower(b: &mut Builder, s: &Scope<'_>, seg: &SegOp, ops: &[HistOp]) -> Vec<Value> {
    let dims = s.atoms(&seg.dims());
    let dests = ops.iter().map(|op| op.dests.iter().map(|&dest| s.view(dest)).collect()).collect();
    let histogram = Histogram { s, seg, ops, dests, points: b.volume(&dims), dims };
    if b.level() == Level::Host && !b.plan.target.is_gpu {
        core_copies::if_crowded(b, &histogram);
    } else if b.level() == Level::Host && ops.iter().any(|op| histogram.needs_lock(op)) {
        if ops.iter().all(|op| histogram.is_plain(op)) && histogram.only_selects() {
            shared_copies::if_crowded(b, &histogram, device_copies::if_crowded);
        } else {
            device_copies::if_crowded(b, &histogram);
        }
    } else if b.level() == Level::Host && ops.iter().all(|op| histogram.is_plain(op)) {
        shared_copies::if_crowded(b, &histogram, passes::if_chosen);
    } else {
        histogram.in_place(b);
    }
    histogram.dests.into_iter().flatten().map(Value::Array).collect()
}

fn one_copy(b: &mut Builder, all: &View, copy: Atom) -> View {
    let last = all.dims.len() - 1;
    let mut view = b.narrowed(all, last, copy, Atom::ONE);
    view.dims.truncate(last);
    view.strides.truncate(last);
    View { dense: true, ..view }
}

impl Histogram<'_> {
    /// Whether a reduction's own schedule can take its operator.
    fn is_plain(&self, op: &HistOp) -> bool {
        (1..=MOST_SCALARS).contains(&op.dests.len()) && is_on_plain_scalars(self.s, self.seg, &op.reducer)
    }

    fn native_operations(&self, op: &HistOp) -> Option<Vec<ScalarOp>> {
        native_operations(self.s.function, op.reducer.body, op.dests.len())
    }

    /// Whether a bin is more than one compare-and-swap can update.
    fn needs_lock(&self, op: &HistOp) -> bool {
        let has_arrays = op.reducer.neutral.iter().any(|&value| self.s.function.type_of(value).is_array());
        has_arrays || (op.dests.len() > 1 && self.native_operations(op).is_none())
    }

    fn only_selects(&self) -> bool {
        self.ops.iter().all(|op| only_selects(self.s.function, op.reducer.body))
    }

    /// The space of an operation's bins: the segments, the bins of each, and the lanes that the operator is mapped over.
    fn bin_space(&self, op: &HistOp) -> Vec<Atom> {
        [&self.dims[..self.dims.len() - 1], &self.s.atoms(&op.bins), &self.s.atoms(&op.reducer.shape)]
            .concat()
    }

    /// The most bins that an operation has, and the bytes of one copy of all the arrays.
    fn measure(&self, b: &mut Builder) -> (Atom, Atom) {
        let (mut bins, mut bytes) = (Atom::ONE, Atom::ZERO);
        for (op, dests) in self.ops.iter().zip(&self.dests) {
            let count = b.volume(&self.bin_space(op));
            bins = b.binary(Operator::SMax, bins, count);
            for dest in dests {
                let elements = b.volume(&dest.dims);
                bytes = b.padded_end(bytes, dest.element, elements);
            }
        }
        (bins, bytes)
    }

    fn room_for_copies(&self, b: &mut Builder, copies: Atom) -> Arrays {
        let mut room = self.dests.clone();
        for view in room.iter_mut().flatten() {
            *view = b.allocate(view.element, [&view.dims[..], &[copies]].concat());
        }
        room
    }

    /// Every point updates the destinations themselves.
    fn in_place(&self, b: &mut Builder) {
        b.for_each_point("seghist", &self.dims, |b, indices, flat| {
            self.tally(b, &self.dests, indices, flat, false)
        });
    }

    /// Adds one point to a copy, which may be `exclusive` to the thread.
    fn tally_in_copy(&self, b: &mut Builder, room: &Arrays, copy: Atom, flat: Atom, exclusive: bool) {
        let own = room.iter().map(|op| op.iter().map(|all| one_copy(b, all, copy)).collect()).collect();
        let indices = b.unflatten(flat, &self.dims);
        self.tally(b, &own, &indices, flat, exclusive);
    }

    /// Adds one point to every histogram.
    fn tally(&self, b: &mut Builder, dests: &Arrays, indices: &[Atom], flat: Atom, exclusive: bool) {
        let mut bins = point(b, self.s, self.seg, &[], indices, flat);
        let mut values = bins.split_off(self.ops.iter().map(|op| op.bins.len()).sum()).into_iter();
        let mut bins = bins.iter().map(Value::atom);
        for (op, dests) in self.ops.iter().zip(dests) {
            let bin: Vec<_> = bins.by_ref().take(op.bins.len()).collect();
            let values: Vec<_> = values.by_ref().take(dests.len()).collect();
            let inside = b.in_bounds(&bin, &self.s.atoms(&op.bins));
            b.when(inside, |b| {
                b.for_each_point("seghist", &self.s.atoms(&op.reducer.shape), |b, lane, _| {
                    let at = [&indices[..indices.len() - 1], &bin, lane].concat();
                    let places: Vec<_> = dests.iter().map(|dest| b.row(dest, &at)).collect();
                    let in_lane = |value: &Value| match value {
                        Value::Array(view) => {
                            let part = b.row(view, lane);
                            Value::at(b, part)
                        }
                        scalar => scalar.clone(),
                    };
                    let values: Vec<_> = values.iter().map(in_lane).collect();
                    combine_into(b, self.s, &places, &values, op.reducer.body, &[], exclusive);
                });
            });
        }
    }

    /// Combines what is in some places into others, which no other thread is updating if they are `exclusive`.
    fn merge(&self, b: &mut Builder, op: &HistOp, into: &[View], from: Vec<View>, exclusive: bool) {
        let values: Vec<_> = from.into_iter().map(|place| Value::at(b, place)).collect();
        combine_into(b, self.s, into, &values, op.reducer.body, &[], exclusive);
    }

    /// Replaces the destinations of a plain operation by the totals of their copies, one of which must hold what
    /// they had before.
    fn reduce_copies(&self, b: &mut Builder, op: &HistOp, room: &[View], dests: &[View], copies: Atom) {
        let element = |b: &mut Builder, [_, _, flat]: [Atom; 3]| {
            let fetch = |all: &View| {
                let place = b.dense_view(all.buffer, flat, Vec::new(), Atom::ONE);
                Value::at(b, place)
            };
            room.iter().map(fetch).collect()
        };
        let places = |b: &mut Builder, [bin, ..]: [Atom; 3]| {
            let indices = b.unflatten(bin, &dests[0].dims);
            dests.iter().map(|dest| b.row_at(dest, &indices, bin)).collect()
        };
        let bins = b.volume(&dests[0].dims);
        b.launch("seghist", |b| {
            let mut parts = combining(b, self.s, [bins, copies], &[&op.reducer], element, places);
            // A histogram's operator must be, whether it says so or not.
            parts.commutative = true;
            Schedule::Reduce(parts)
        });
    }
}
