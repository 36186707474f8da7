//! Lowers accumulators: updates that many threads may make to one place.

use std::rc::Rc;

use syncut_ir::{AccInput, BodyId, Function, Op, Operand, Operator, PrimType, ScalarOp, VarId};

use super::emit::TRUE;
use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr};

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
    pub(super) fn combine_into(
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
}

/// The hardware's atomic operation for each of `count` values, if that is all that an operator does.
pub(super) fn native_operations(
    function: &Function,
    operator: BodyId,
    count: usize,
) -> Option<Vec<ScalarOp>> {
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
