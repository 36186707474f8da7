//! Lowers a scan of more scalars than one pass can take, so that it applies the operator about twice for each element.
//!
//! A thread scans each short run, the totals of the runs are scanned, and every element takes what is before its run.

use syncut_ir::{Operator, Reducer, SegOp};

use super::combine::{apply, by_operator, scan_in_rounds};
use super::parallel::{bind_point, point};
use super::scope::{Scope, Value, write_all};
use crate::build::{Builder, View};
use crate::plan::Atom;

/// With longer runs, the lines that all threads have begun to write would not fit the cache.
const RUN: Atom = Atom::index(4);
/// How often totals are scanned in runs again, before the few that are left are scanned in rounds.
const LEVELS: usize = 3;

struct WideScan<'a> {
    s: &'a Scope<'a>,
    seg: &'a SegOp,
    reducers: &'a [Reducer],
    /// The space of the segments.
    outer: &'a [Atom],
}

/// Gives the element at some indices, which are at a row-major position.
type Element<'a> = &'a dyn Fn(&mut Builder, &[Atom], Atom) -> Vec<Value>;

pub(super) fn lower(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    reducers: &[Reducer],
    [prefixes, mapped]: [&[Value]; 2],
) {
    let dims = s.atoms(&seg.dims());
    let (&length, outer) = dims.split_last().expect("a scan has a dimension");
    let element = |b: &mut Builder, indices: &[Atom], flat| point(b, s, seg, mapped, indices, flat);
    WideScan { s, seg, reducers, outer }.scan(b, prefixes, length, &element, LEVELS);
}

impl WideScan<'_> {
    fn scan(&self, b: &mut Builder, prefixes: &[Value], length: Atom, element: Element<'_>, levels: usize) {
        let (totals, runs) = (self.within_runs(b, prefixes, length, element), b.divide_up(length, RUN));
        if levels > 1 {
            let total = |b: &mut Builder, indices: &[Atom], flat| {
                bind_point(self.s, self.seg, indices, flat);
                elements(b, &totals, indices)
            };
            self.scan(b, &totals, runs, &total, levels - 1);
        } else {
            for (reducer, totals) in self.reducers.iter().zip(by_operator(&totals, self.reducers)) {
                scan_in_rounds(b, self.s, self.seg, reducer, &totals, runs);
            }
        }
        self.join_runs(b, prefixes, length, &totals);
    }

    /// Gives the totals of the runs.
    fn within_runs(
        &self,
        b: &mut Builder,
        prefixes: &[Value],
        length: Atom,
        element: Element<'_>,
    ) -> Vec<Value> {
        let (dims, space) =
            ([self.outer, &[length]].concat(), [self.outer, &[b.divide_up(length, RUN)]].concat());
        let room = |own: &View| Value::Array(b.allocate(own.element, space.clone()));
        let totals = Vec::from_iter(prefixes.iter().filter_map(Value::view).map(room));
        b.for_each_point("segscan", &space, |b, at, _| {
            let (&run, segment) = at.split_last().expect("the space ends in the runs");
            let neutral = self.reducers.iter().flat_map(|own| self.s.atoms(&own.neutral));
            let running = Vec::from_iter(neutral.map(|neutral| {
                let reg = b.scalar_reg(b.type_of(neutral));
                b.set(reg, neutral);
                reg
            }));
            let so_far = Vec::from_iter(running.iter().map(|&reg| Value::Scalar(reg.into())));
            let start = b.mul(run, RUN);
            let left = b.sub(length, start);
            let count = b.binary(Operator::SMin, left, RUN);
            b.for_each_point("segscan", &[count], |b, _, step| {
                let indices = [segment, &[b.add(start, step)]].concat();
                let flat = dims.iter().zip(&indices).fold(Atom::ZERO, |flat, (&dim, &index)| {
                    let before = b.mul(flat, dim);
                    b.add(before, index)
                });
                let element = element(b, &indices, flat);
                let next = apply(b, self.s, &self.seg.kind.reducers(), &so_far, &element);
                b.set_all(running.iter().copied().zip(next.iter().map(Value::atom)).collect());
                let places = places(b, prefixes, &indices);
                write_all(b, &places, &so_far);
            });
            let places = places(b, &totals, at);
            write_all(b, &places, &so_far);
        });
        totals
    }

    fn join_runs(&self, b: &mut Builder, prefixes: &[Value], length: Atom, scanned_totals: &[Value]) {
        let later = b.sub(length, RUN);
        b.for_each_point("segscan", &[self.outer, &[later]].concat(), |b, at, flat| {
            let (&position, segment) = at.split_last().expect("the space ends in the positions");
            let [before, own] = [b.binary(Operator::UDiv, position, RUN), b.add(position, RUN)]
                .map(|last| [segment, &[last]].concat());
            bind_point(self.s, self.seg, &own, flat);
            let (left, right) = (elements(b, scanned_totals, &before), elements(b, prefixes, &own));
            let (whole, own) =
                (apply(b, self.s, &self.seg.kind.reducers(), &left, &right), places(b, prefixes, &own));
            write_all(b, &own, &whole);
        });
    }
}

fn places(b: &mut Builder, arrays: &[Value], indices: &[Atom]) -> Vec<View> {
    arrays.iter().filter_map(Value::view).map(|all| b.row(all, indices)).collect()
}

fn elements(b: &mut Builder, arrays: &[Value], indices: &[Atom]) -> Vec<Value> {
    places(b, arrays, indices).into_iter().map(|place| Value::at(b, place)).collect()
}
