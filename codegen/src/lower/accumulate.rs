//! Lowers histograms and accumulators: updates that many threads may make to one place.

use std::rc::Rc;

use syncut_ir::{
    AccInput, BodyId, Function, HistOp, Op, Operand, Operator, PrimType, ScalarOp, SegOp, VarId,
};

use super::emit::TRUE;
use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr, Kernel};

/// Enough blocks to fill a large card. Each has histograms of its own to merge, so more only cost.
const MOST_BLOCKS: i64 = 1024;
const LEAST_POINTS_PER_BLOCK: i64 = 1024;

pub(super) struct Accumulator {
    arrays: Vec<View>,
    operator: Option<BodyId>,
    /// The frame whose variables the operator sees.
    frame: usize,
    /// Whether one thread made it, and so has it to itself.
    exclusive: bool,
}

impl Lowering<'_> {
    pub(super) fn with_acc(&mut self, inputs: &[AccInput], body: BodyId) -> Vec<Value> {
        let mut results = Vec::new();
        let accumulator = |input: &AccInput| {
            let arrays: Vec<_> = input.arrays.iter().map(|&array| self.view(array)).collect();
            results.extend(arrays.iter().cloned().map(Value::Array));
            let operator = input.operator.as_ref().map(|operator| operator.body);
            Value::Acc(Rc::new(Accumulator {
                arrays,
                operator,
                frame: self.frame,
                exclusive: self.level == Level::Thread,
            }))
        };
        let tokens: Vec<_> = inputs.iter().map(accumulator).collect();
        results.extend(self.body(body, tokens).split_off(inputs.len()));
        results
    }

    pub(super) fn update_acc(&mut self, acc: VarId, indices: &[Operand], values: &[Operand], checked: bool) {
        let Value::Acc(acc) = self.value(acc) else {
            return self.refuse("an accumulator from outside the function");
        };
        let (indices, values) = (self.atoms(indices), self.values(values));
        let inside = acc
            .arrays
            .first()
            .filter(|_| checked)
            .map_or(TRUE, |array| self.in_bounds(&indices, &array.dims));
        self.when(inside, |this| {
            let places: Vec<_> = acc.arrays.iter().map(|array| this.row(array, &indices)).collect();
            let Some(operator) = acc.operator else {
                return places.iter().zip(&values).for_each(|(place, value)| this.write(place, value));
            };
            this.for_each_point("update_acc", &[], |this, _, _| {
                let caller = std::mem::replace(&mut this.frame, acc.frame);
                this.combine_into(&places, &values, operator, &indices, acc.exclusive);
                this.frame = caller;
            });
        });
    }

    /// Combines `values` into `places` with an operator that takes `leading` first.
    fn combine_into(
        &mut self,
        places: &[View],
        values: &[Value],
        operator: BodyId,
        leading: &[Atom],
        exclusive: bool,
    ) {
        let apply = |this: &mut Self, stored: Vec<Value>| {
            let given = |value: &Value| {
                if let Value::Array(view) = value { this.operand_from(view.clone()) } else { value.clone() }
            };
            let given: Vec<_> = values.iter().map(given).collect();
            this.body(operator, leading.iter().map(|&index| Value::Scalar(index)).chain(stored).chain(given))
        };
        let in_sequence = |this: &mut Self| {
            let stored = places.iter().map(|place| this.operand_from(place.clone())).collect();
            let results = apply(this, stored);
            places.iter().zip(&results).for_each(|(place, result)| this.write(place, result));
        };
        match (places, native_operations(self.function(), operator, places.len())) {
            _ if exclusive || places.iter().all(|place| place.element == PrimType::Unit) => in_sequence(self),
            (_, Some(ops)) => {
                for ((place, value), op) in places.iter().zip(values).zip(ops) {
                    self.emit(Instr::Atomic {
                        op,
                        buffer: place.buffer,
                        position: place.offset,
                        value: value.atom(),
                    });
                }
            }
            ([place], None) if place.dims.is_empty() => {
                let old = self.scalar_reg(place.element);
                let (body, new) = self.block(|this| apply(this, vec![Value::Scalar(old.into())])[0].atom());
                self.emit(Instr::Exchange { buffer: place.buffer, position: place.offset, old, body, new });
            }
            _ => {
                let (body, ()) = self.block(in_sequence);
                self.emit(Instr::Locked { key: places[0].offset, body });
            }
        }
    }

    pub(super) fn histogram(&mut self, seg: &SegOp, ops: &[HistOp]) -> Vec<Value> {
        let dims = self.atoms(&seg.dims());
        let dests: Vec<Vec<_>> =
            ops.iter().map(|op| op.dests.iter().map(|&dest| self.view(dest)).collect()).collect();
        let direct = |this: &mut Self| {
            this.for_each_point("seghist", &dims, |this, indices, flat| {
                this.tally(seg, ops, &dests, indices, flat)
            });
        };
        let function = self.function();
        let needs_no_lock = |op: &HistOp| {
            let on_scalars =
                op.reducer.neutral.iter().all(|&value| function.type_of(value).scalar().is_some());
            let mut uses_index = false;
            function.for_each_use_in(op.reducer.body, &mut |var| {
                uses_index |= seg.indices().any(|index| index == var)
            });
            let count = op.dests.len();
            on_scalars
                && !uses_index
                && (count == 1 || native_operations(function, op.reducer.body, count).is_some())
        };
        if self.level == Level::Host && ops.iter().all(needs_no_lock) {
            let (mut bytes, mut bins) = (Atom::ZERO, Atom::ZERO);
            for dest in dests.iter().flatten() {
                let count = self.volume(&dest.dims);
                (bytes, bins) =
                    (self.padded_end(bytes, dest.element, count), self.binary(Operator::SMax, bins, count));
            }
            // A block's own histograms pay only if it sees more points than it has bins to merge.
            let points = self.volume(&dims);
            let (even_share, worthwhile) =
                (self.divide_up(points, Atom::index(MOST_BLOCKS)), self.mul(bins, Atom::index(2)));
            let share = self.binary(Operator::SMax, even_share, worthwhile);
            let share = self.binary(Operator::SMax, share, Atom::index(LEAST_POINTS_PER_BLOCK));
            let is_crowded = self.mul(worthwhile, Atom::index(64));
            let is_crowded = self.less(is_crowded, points);
            let fits = self.less(bytes, Atom::index(Kernel::SHARED_BYTES + 1));
            let privatise = self.and(fits, is_crowded);
            self.either(privatise, |this| this.privatised(seg, ops, &dests, points, share), direct);
        } else {
            direct(self);
        }
        dests.into_iter().flatten().map(Value::Array).collect()
    }

    /// Each block tallies `share` points in shared memory, then merges what it has into the destinations.
    fn privatised(&mut self, seg: &SegOp, ops: &[HistOp], dests: &[Vec<View>], points: Atom, share: Atom) {
        let (dims, blocks) = (self.atoms(&seg.dims()), self.divide_up(points, share));
        self.for_each_block("seghist", &[blocks], Atom::index(512), |this, _, block| {
            this.configure(|kernel| kernel.fits = true);
            let mut own = dests.to_vec();
            for (view, &neutral) in
                own.iter_mut().flatten().zip(ops.iter().flat_map(|op| &op.reducer.neutral))
            {
                *view = this.allocate(view.element, view.dims.clone());
                this.write(view, &this.value(neutral));
            }
            let start = this.mul(block, share);
            let left = this.sub(points, start);
            let count = this.binary(Operator::SMin, left, share);
            this.for_each_point("seghist", &[count], |this, _, step| {
                let flat = this.add(start, step);
                let indices = this.unflatten(flat, &dims);
                this.tally(seg, ops, &own, &indices, flat);
            });
            for ((op, own), dests) in ops.iter().zip(&own).zip(dests).filter(|((_, own), _)| !own.is_empty())
            {
                this.for_each_point("seghist", &own[0].dims, |this, indices, flat| {
                    let (mut places, mut values) = (Vec::new(), Vec::new());
                    for (own, dest) in own.iter().zip(dests) {
                        let bin = this.row_at(own, indices, flat);
                        values.push(this.fetch(bin));
                        places.push(this.row_at(dest, indices, flat));
                    }
                    this.combine_into(&places, &values, op.reducer.body, &[], false);
                });
            }
        });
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

/// The hardware's atomic operation for each of `count` values, if that is all that an operator does.
fn native_operations(function: &Function, operator: BodyId, count: usize) -> Option<Vec<ScalarOp>> {
    use Operator::*;
    let body = &function[operator];
    let (stored, given) = body.params[body.params.len() - 2 * count..].split_at(count);
    let native = |position: usize| {
        let result = body.results[position].value.var()?;
        let stm = body.stms.iter().find(|&&stm| function.pattern(stm) == [result])?;
        let Op::Scalar { op, args } = &function[*stm].op else { return None };
        let (a, b) = (stored[position].into(), given[position].into());
        let exists =
            matches!(op.operator(), Add | AddNoWrap | FAdd | SMin | SMax | UMin | UMax | And | Or | Xor);
        (exists && op.ty().bytes() >= 4 && (args[..] == [a, b] || args[..] == [b, a])).then_some(*op)
    };
    (0..count).map(native).collect::<Option<_>>().filter(|_| body.stms.len() == count)
}
