//! Lowers accumulators: updates that many threads may make to one place.

use std::rc::Rc;

use syncut_ir::{AccInput, BodyId, Function, Op, Operand, Operator, PrimType, ScalarOp, StmId, VarId};

use super::scope::{Accumulator, Scope, Value, write_all};
use crate::build::{Builder, Level, View};
use crate::plan::{Atom, DeviceOp};

pub(super) fn with_acc(b: &mut Builder, s: &Scope<'_>, inputs: &[AccInput], body: BodyId) -> Vec<Value> {
    let (mut tokens, mut results) = (Vec::new(), Vec::new());
    for input in inputs {
        let arrays: Vec<_> = input.arrays.iter().map(|&array| s.view(array)).collect();
        results.extend(arrays.iter().cloned().map(Value::Array));
        let (operator, exclusive) =
            (input.operator.as_ref().map(|operator| operator.body), b.level() == Level::Thread);
        tokens.push(Value::Acc(Rc::new(Accumulator { arrays, operator, depth: s.depth, exclusive })));
    }
    results.extend(s.body(b, body, tokens).split_off(inputs.len()));
    results
}

pub(super) fn update(
    b: &mut Builder,
    s: &Scope<'_>,
    acc: VarId,
    indices: &[Operand],
    values: &[Operand],
    checked: bool,
) {
    let Value::Acc(acc) = s.value(acc) else { return b.refuse("an accumulator from outside the function") };
    let (indices, values) = (s.atoms(indices), s.values(values));
    let inside = match acc.arrays.first() {
        Some(array) if checked => b.in_bounds(&indices, &array.dims),
        _ => Atom::TRUE,
    };
    b.when(inside, |b| {
        let places: Vec<_> = acc.arrays.iter().map(|array| b.row(array, &indices)).collect();
        let Some(operator) = acc.operator else { return write_all(b, &places, &values) };
        let maker =
            s.outwards().nth(s.depth - acc.depth).expect("an accumulator is only passed to inlined calls");
        b.for_each_point("update_acc", &[], |b, _, _| {
            combine_into(b, maker, &places, &values, operator, &indices, acc.exclusive);
        });
    });
}

/// Combines `values` into `places` with an operator that takes `leading` first. Unless the places are `exclusive`
/// to this thread, that is atomic: by the hardware's own operation, by compare-and-swap, or else under a lock.
pub(super) fn combine_into(
    b: &mut Builder,
    s: &Scope<'_>,
    places: &[View],
    values: &[Value],
    operator: BodyId,
    leading: &[Atom],
    exclusive: bool,
) {
    let in_sequence = |b: &mut Builder| {
        let mut args: Vec<_> = leading.iter().map(|&index| Value::Scalar(index)).collect();
        args.extend(places.iter().map(|place| Value::operand_at(b, place.clone())));
        for value in values {
            args.push(value.view().map_or(value.clone(), |view| Value::operand_at(b, view.clone())));
        }
        let results = s.body(b, operator, args);
        write_all(b, places, &results);
    };
    match (places, native_operations(s.function, operator, places.len())) {
        _ if exclusive || places.iter().all(|place| place.element == PrimType::Unit) => in_sequence(b),
        (_, Some(ops)) => {
            for ((place, value), op) in places.iter().zip(values).zip(ops) {
                b.device_op(DeviceOp::Atomic {
                    op,
                    buffer: place.buffer,
                    position: place.offset,
                    value: value.atom(),
                });
            }
        }
        ([place], None) if place.dims.is_empty() => {
            let operands = [(); 2].map(|()| b.scalar_reg(place.element));
            let args = leading.iter().copied().chain(operands.map(Atom::Reg)).map(Value::Scalar);
            let (body, new) = b.fragment(|b| s.body(b, operator, args)[0].atom());
            let (buffer, position, value) = (place.buffer, place.offset, values[0].atom());
            b.device_op(DeviceOp::Exchange { buffer, position, value, operands, body: body.into(), new });
        }
        _ => {
            let (body, ()) = b.fragment(in_sequence);
            let (selects, locks) = (only_selects(s.function, operator), b.locks_of(places[0].buffer));
            b.device_op(DeviceOp::Locked { key: places[0].offset, body: body.into(), selects, locks });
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

/// Whether an operator on scalars only compares its operands and chooses among them.
pub(super) fn only_selects(function: &Function, operator: BodyId) -> bool {
    use Operator::*;
    let selects = |stm: StmId| match function[stm].op {
        Op::Scalar { op, .. } => {
            op.result_type() == PrimType::Bool
                || matches!(op.operator(), Select | SMin | SMax | UMin | UMax | FMin | FMax | FAbs)
        }
        _ => matches!(function[stm].op, Op::Atom(_) | Op::Match { .. }),
    };
    function[operator].params.iter().all(|&param| function.ty(param).scalar().is_some())
        && function.statements_in(operator).all(selects)
}
