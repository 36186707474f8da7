//! Lowers a scan of more scalars than one pass can take, in three steps that apply the operator about twice for each element.
//!
//! A thread scans each short run, the totals of the runs are scanned, and every element takes what is before its run.

use syncut_ir::{Operator, Reducer, SegOp};

use super::combine::{apply, by_operator, scan_in_rounds};
use super::parallel::{bind_point, point};
use super::scope::{Scope, Value, write_all};
use crate::build::{Builder, View};
use crate::plan::Atom;

const RUN: Atom = Atom::index(32);

pub(super) fn lower(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    reducers: &[Reducer],
    [prefixes, mapped]: [&[Value]; 2],
) {
    let dims = s.atoms(&seg.dims());
    let (&length, outer) = dims.split_last().expect("a scan has a dimension");
    let space = [outer, &[b.divide_up(length, RUN)]].concat();
    let room = |own: &View| Value::Array(b.allocate(own.element, space.clone()));
    let totals = Vec::from_iter(prefixes.iter().filter_map(Value::view).map(room));

    b.for_each_point("segscan", &space, |b, at, _| {
        let (&run, segment) = at.split_last().expect("the space ends in the runs");
        let running = Vec::from_iter(reducers.iter().flat_map(|own| s.atoms(&own.neutral)).map(|neutral| {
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
            let element = point(b, s, seg, mapped, &indices, flat);
            let next = apply(b, s, &seg.kind.reducers(), &so_far, &element);
            b.set_all(running.iter().copied().zip(next.iter().map(Value::atom)).collect());
            let places = places(b, prefixes, &indices);
            write_all(b, &places, &so_far);
        });
        let places = places(b, &totals, at);
        write_all(b, &places, &so_far);
    });

    for (reducer, totals) in reducers.iter().zip(by_operator(&totals, reducers)) {
        scan_in_rounds(b, s, seg, reducer, &totals, space[outer.len()]);
    }

    let later = b.sub(length, RUN);
    b.for_each_point("segscan", &[outer, &[later]].concat(), |b, at, flat| {
        let (&position, segment) = at.split_last().expect("the space ends in the positions");
        let [before, own] = [b.binary(Operator::UDiv, position, RUN), b.add(position, RUN)]
            .map(|last| [segment, &[last]].concat());
        bind_point(s, seg, &own, flat);
        let (before, own) = (places(b, &totals, &before), places(b, prefixes, &own));
        let [left, right] = [&before, &own]
            .map(|places| Vec::from_iter(places.iter().map(|place| Value::at(b, place.clone()))));
        let whole = apply(b, s, &seg.kind.reducers(), &left, &right);
        write_all(b, &own, &whole);
    });
}

fn places(b: &mut Builder, arrays: &[Value], indices: &[Atom]) -> Vec<View> {
    arrays.iter().filter_map(Value::view).map(|all| b.row(all, indices)).collect()
}
