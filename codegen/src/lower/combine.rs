//! Lowers reductions and scans.
//!
//! Tuples of scalars get a schedule of their own, which makes one pass. Anything else stores its elements first. A
//! block then scans tuples of scalars in one operation, and the rest, but for a [`wide_scan`], is combined in rounds of doubling distance.

use syncut_ir::{BodyId, Operand, Operator, PrimType, Reducer, SegOp, Stm, VarId};

use super::parallel::{bind_point, destinations, point, store_row};
use super::scope::{Scope, Value, write_all};
use super::wide_scan;
use crate::build::{Builder, Level, View};
use crate::contraction::{self, Contraction};
use crate::plan::{Atom, BlockScan, Code, Combining, DeviceOp, Factor, Matrices, Reg, Schedule};

pub(super) const MOST_SCALARS: usize = Combining::MOST_SCALARS;

fn arrays(values: &[Value]) -> Vec<View> {
    values.iter().filter_map(Value::view).cloned().collect()
}

fn operand_count(reducers: &[Reducer]) -> usize {
    reducers.iter().map(|reducer| reducer.neutral.len()).sum()
}

/// The arrays of each operator.
pub(super) fn by_operator(values: &[Value], reducers: &[Reducer]) -> Vec<Vec<View>> {
    let mut views = arrays(values).into_iter();
    reducers.iter().map(|reducer| views.by_ref().take(reducer.neutral.len()).collect()).collect()
}

pub(super) fn reduce(
    b: &mut Builder,
    s: &Scope<'_>,
    stm: &Stm,
    seg: &SegOp,
    reducers: &[Reducer],
) -> Vec<Value> {
    let (pattern, count) = (&stm.pattern, operand_count(reducers));
    let totals: Vec<_> = pattern[..count].iter().map(|&var| s.fresh(b, s.function.ty(var))).collect();
    let mapped = destinations(b, s, seg, &pattern[count..], &s.function[seg.body].results[count..]);
    if fits_one_pass(b, s, seg, reducers) {
        let matrices = matrices(b, s, stm, seg);
        one_pass(b, s, seg, &totals, &mapped, "segred", |b, mut parts| {
            if matrices.is_some() {
                b.allow_shared_memory(Matrices::SHARED_BYTES);
            }
            parts.matrices = matrices;
            Schedule::Reduce(parts)
        });
        return [totals, mapped].concat();
    }

    let elements = arrays_for_results(b, s, seg, count);
    store_elements(b, s, seg, &elements, &mapped);
    let dims = s.atoms(&seg.dims());
    let (&length, segments) = dims.split_last().expect("a reduction has a dimension");
    let operands = by_operator(&elements, reducers).into_iter().zip(by_operator(&totals, reducers));
    for (reducer, (elements, results)) in reducers.iter().zip(operands) {
        let total = if scan_in_block(b, s, seg, reducer, &elements) {
            b.sub(length, Atom::ONE)
        } else {
            // The total of each aligned run of twice the distance ends up in the run's first element.
            rounds(b, length, |b, distance| {
                let (reach, stride) = (b.sub(length, distance), b.add(distance, distance));
                let pairs = b.divide_up(reach, stride);
                combine_pairs(b, s, seg, reducer, &elements, pairs, |b, pair| {
                    let left = b.mul(pair, stride);
                    (Atom::TRUE, [left, b.add(left, distance), left])
                });
            });
            Atom::ZERO
        };
        b.for_each_point("segred", &[segments, &s.atoms(&reducer.shape)].concat(), |b, indices, _| {
            let (segment, lane) = indices.split_at(segments.len());
            bind_point(s, seg, &[segment, &[Atom::ZERO]].concat(), Atom::ZERO);
            for ((result, all), &neutral) in results.iter().zip(&elements).zip(&reducer.neutral) {
                let (place, total) =
                    (b.row(result, indices), b.row(all, &[segment, &[total], lane].concat()));
                let any = b.less(Atom::ZERO, length);
                b.either(any, |b| b.transfer(&place, &total), |b| s.value(neutral).write_to(b, &place));
            }
        });
    }
    [totals, mapped].concat()
}

pub(super) fn scan(
    b: &mut Builder,
    s: &Scope<'_>,
    pattern: &[VarId],
    seg: &SegOp,
    reducers: &[Reducer],
    post: Option<BodyId>,
) -> Vec<Value> {
    let results = &s.function[seg.body].results;
    let stored = match post {
        Some(_) => arrays_for_results(b, s, seg, results.len()),
        None => destinations(b, s, seg, pattern, results),
    };
    let (prefixes, mapped) = stored.split_at(operand_count(reducers));
    let dims = s.atoms(&seg.dims());
    if fits_one_pass(b, s, seg, reducers) {
        one_pass(b, s, seg, prefixes, mapped, "segscan", |_, parts| Schedule::Scan(parts));
    } else if is_on_host_scalars(b, s, seg, reducers) {
        wide_scan::lower(b, s, seg, reducers, [prefixes, mapped]);
    } else {
        store_elements(b, s, seg, prefixes, mapped);
        for (reducer, elements) in reducers.iter().zip(by_operator(prefixes, reducers)) {
            if !scan_in_block(b, s, seg, reducer, &elements) {
                scan_in_rounds(b, s, seg, reducer, &elements, dims[dims.len() - 1]);
            }
        }
    }
    let Some(post) = post else { return stored };
    let outputs: Vec<_> = pattern.iter().map(|&var| s.fresh(b, s.function.ty(var))).collect();
    b.for_each_point("segscan", &dims, |b, indices, flat| {
        bind_point(s, seg, indices, flat);
        let argument = |value: &Value| match value {
            Value::Array(view) => {
                let element = b.row_at(view, indices, flat);
                Value::at(b, element)
            }
            acc => acc.clone(),
        };
        let args: Vec<_> = stored.iter().map(argument).collect();
        for (output, result) in outputs.iter().zip(s.body(b, post, args)) {
            store_row(b, output, indices, flat, &result);
        }
    });
    outputs
}

/// Scans each segment's first `length` elements in place. In each aligned run of twice the distance, the first half's total joins
/// all of the second.
pub(super) fn scan_in_rounds(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    reducer: &Reducer,
    elements: &[View],
    length: Atom,
) {
    rounds(b, length, |b, distance| {
        combine_pairs(b, s, seg, reducer, elements, length, |b, position| {
            let (half, mask) = (b.binary(Operator::And, position, distance), b.sub(Atom::ZERO, distance));
            let start = b.binary(Operator::And, position, mask);
            (b.less(Atom::ZERO, half), [b.sub(start, Atom::ONE), position, position])
        });
    });
}

/// Arrays for the first `count` results of every point.
fn arrays_for_results(b: &mut Builder, s: &Scope<'_>, seg: &SegOp, count: usize) -> Vec<Value> {
    let results = s.function[seg.body].results[..count].iter();
    results.map(|result| s.fresh(b, &s.function.type_of(result.value).repeated(&seg.dims()))).collect()
}

fn store_elements(b: &mut Builder, s: &Scope<'_>, seg: &SegOp, elements: &[Value], mapped: &[Value]) {
    let all = [elements, mapped].concat();
    b.for_each_point("segmap", &s.atoms(&seg.dims()), |b, indices, flat| {
        _ = point(b, s, seg, &all, indices, flat)
    });
}

/// Has the block scan fresh arrays in place, and says whether it could.
fn scan_in_block(b: &mut Builder, s: &Scope<'_>, seg: &SegOp, reducer: &Reducer, elements: &[View]) -> bool {
    let can = b.level() == Level::Block
        && (1..=MOST_SCALARS).contains(&elements.len())
        && reducer.shape.is_empty()
        && is_on_plain_scalars(s, seg, reducer)
        && elements.iter().all(|array| array.element != PrimType::Unit);
    if can {
        let dims = &elements[0].dims;
        let (count, length) = (b.volume(dims), dims[dims.len() - 1]);
        let arrays = elements.iter().map(|array| array.buffer).collect();
        let (left, right, operator) = operator(b, s, &[reducer]);
        b.device_op(DeviceOp::Scan(Box::new(BlockScan { arrays, count, length, left, right, operator })));
    }
    can
}

/// Emits `round` for the distances 1, 2, 4 and so on, below `length`.
pub(super) fn rounds(b: &mut Builder, length: Atom, round: impl FnOnce(&mut Builder, Atom)) {
    let (distance, again) = (b.index_reg(), b.scalar_reg(PrimType::Bool));
    let advance = |b: &mut Builder, next: Atom| {
        let more = b.less(next, length);
        b.set_all(vec![(distance, next), (again, more)]);
    };
    advance(b, Atom::ONE);
    let (body, ()) = b.fragment(|b| {
        round(b, distance.into());
        let next = b.add(distance.into(), distance.into());
        advance(b, next);
    });
    b.while_loop(again.into(), body);
}

/// In every segment, applies an operator `count` times. `places` gives, for each of those, whether to
/// do it, and the positions of the left operand, the right operand and the result.
fn combine_pairs(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    reducer: &Reducer,
    elements: &[View],
    count: Atom,
    places: impl FnOnce(&mut Builder, Atom) -> (Atom, [Atom; 3]),
) {
    let mut space = s.atoms(&seg.dims());
    let axis = space.len() - 1;
    space[axis] = count;
    space.extend(s.atoms(&reducer.shape));
    b.for_each_point("combine", &space, |b, indices, flat| {
        let (wanted, positions) = places(b, indices[axis]);
        bind_point(s, seg, &indices[..=axis], flat);
        b.when(wanted, |b| {
            let [left, right, result] = positions.map(|position| {
                let indices = [&indices[..axis], &[position], &indices[axis + 1..]].concat();
                elements.iter().map(|all| b.row(all, &indices)).collect::<Vec<_>>()
            });
            let operands: Vec<_> =
                left.into_iter().chain(right).map(|place| Value::operand_at(b, place)).collect();
            let values = s.body(b, reducer.body, operands);
            write_all(b, &result, &values);
        });
    });
}

/// Whether an operator takes scalars, and is the same at every point.
pub(super) fn is_on_plain_scalars(s: &Scope<'_>, seg: &SegOp, reducer: &Reducer) -> bool {
    let mut uses_index =
        reducer.neutral.iter().any(|value| seg.indices().any(|index| *value == index.into()));
    s.function
        .for_each_use_in(reducer.body, &mut |var| uses_index |= seg.indices().any(|index| index == var));
    !uses_index && reducer.neutral.iter().all(|&value| s.function.type_of(value).scalar().is_some())
}

/// Whether the host launches it, and its operators are on plain scalars.
fn is_on_host_scalars(b: &Builder, s: &Scope<'_>, seg: &SegOp, reducers: &[Reducer]) -> bool {
    b.level() == Level::Host
        && operand_count(reducers) > 0
        && reducers.iter().all(|reducer| reducer.shape.is_empty() && is_on_plain_scalars(s, seg, reducer))
}

fn fits_one_pass(b: &Builder, s: &Scope<'_>, seg: &SegOp, reducers: &[Reducer]) -> bool {
    operand_count(reducers) <= MOST_SCALARS && is_on_host_scalars(b, s, seg, reducers)
}

/// Those of a contraction that is to be computed on tiles.
fn matrices(b: &mut Builder, s: &Scope<'_>, stm: &Stm, seg: &SegOp) -> Option<Matrices> {
    let own = Contraction::of(s.function, stm).filter(|_| stm.has_attribute(contraction::ATTRIBUTE))?;
    let factors = [0, 1].map(|side| {
        let source = contraction::source(s.function, seg, own.factors[side]);
        let steps_by_one = |space: &[(VarId, Operand)]| {
            let index = space[space.len() - 1].0;
            let mut axes = source.iter().flat_map(|own| own.slice.iter().zip(s.view(own.array).strides));
            axes.any(|(at, stride)| {
                stride == Atom::ONE && contraction::slope(s.function, seg, at, index) == Some(1)
            })
        };
        let is_across = !steps_by_one(&seg.space) && (side == 1 || steps_by_one(own.sides(&seg.space)[side]));
        Factor { is_across, is_plain: source.is_some_and(|own| own.is_plain) }
    });
    Some(Matrices { sides: own.sides(&s.atoms(&seg.dims())).map(|side| b.volume(side)), factors })
}

fn one_pass(
    b: &mut Builder,
    s: &Scope<'_>,
    seg: &SegOp,
    combined: &[Value],
    mapped: &[Value],
    purpose: &'static str,
    schedule: impl FnOnce(&mut Builder, Box<Combining>) -> Schedule,
) {
    let dims = s.atoms(&seg.dims());
    let (&length, outer) = dims.split_last().expect("a reduction or scan has a dimension");
    let segments = b.volume(outer);
    let element = |b: &mut Builder, [segment, position, flat]: [Atom; 3]| {
        let indices = [b.unflatten(segment, outer), vec![position]].concat();
        point(b, s, seg, mapped, &indices, flat)
    };
    let places = |b: &mut Builder, [segment, _, flat]: [Atom; 3]| {
        let place = |view: View| {
            let at = if view.dims.len() == dims.len() { flat } else { segment };
            b.dense_view(view.buffer, at, Vec::new(), Atom::ONE)
        };
        arrays(combined).into_iter().map(place).collect()
    };
    b.launch(purpose, |b| {
        let parts = combining(b, s, [segments, length], &seg.kind.reducers(), element, places);
        schedule(b, parts)
    });
}

/// The code of a kernel that combines what `element` gives, and stores it in what `places` gives. Both get
/// the segment, the position in it and the position among all elements.
pub(super) fn combining(
    b: &mut Builder,
    s: &Scope<'_>,
    [segments, length]: [Atom; 2],
    reducers: &[&Reducer],
    element: impl FnOnce(&mut Builder, [Atom; 3]) -> Vec<Value>,
    places: impl FnOnce(&mut Builder, [Atom; 3]) -> Vec<View>,
) -> Box<Combining> {
    let neutral: Vec<_> = reducers.iter().flat_map(|reducer| s.atoms(&reducer.neutral)).collect();
    let point @ [segment, position, flat] = [(); 3].map(|()| b.index_reg());
    let element = code(b, |b| element(b, point.map(Atom::Reg)));
    let (left, right, operator) = operator(b, s, reducers);
    let (store, ()) = b.device_code(Level::Thread, |b| {
        for (place, &value) in places(b, point.map(Atom::Reg)).iter().zip(&left) {
            b.fill(place, value.into());
        }
    });
    let commutative = reducers.iter().all(|reducer| reducer.commutative);
    Box::new(Combining {
        grain: None,
        matrices: None,
        segments,
        length,
        commutative,
        segment,
        position,
        flat,
        element,
        neutral,
        left,
        right,
        operator,
        store,
    })
}

fn code(b: &mut Builder, emit: impl FnOnce(&mut Builder) -> Vec<Value>) -> Code {
    let (body, values) = b.device_code(Level::Thread, emit);
    Code { body, results: values.iter().map(Value::atom).collect() }
}

/// Operators on scalars, side by side: the registers for their left and right operands, and their code.
fn operator(b: &mut Builder, s: &Scope<'_>, reducers: &[&Reducer]) -> (Vec<Reg>, Vec<Reg>, Code) {
    let neutral: Vec<_> = reducers.iter().flat_map(|reducer| s.atoms(&reducer.neutral)).collect();
    let [left, right]: [Vec<Reg>; 2] =
        [(); 2].map(|()| neutral.iter().map(|&atom| b.scalar_reg(b.type_of(atom))).collect());
    let [first, second] =
        [&left, &right].map(|regs| Vec::from_iter(regs.iter().map(|&reg| Value::Scalar(reg.into()))));
    let operator = code(b, |b| apply(b, s, reducers, &first, &second));
    (left, right, operator)
}

/// Applies operators side by side.
pub(super) fn apply(
    b: &mut Builder,
    s: &Scope<'_>,
    reducers: &[&Reducer],
    left: &[Value],
    right: &[Value],
) -> Vec<Value> {
    let mut results = Vec::new();
    for reducer in reducers {
        let own = results.len()..results.len() + reducer.neutral.len();
        results.extend(s.body(b, reducer.body, left[own.clone()].iter().chain(&right[own]).cloned()));
    }
    results
}
