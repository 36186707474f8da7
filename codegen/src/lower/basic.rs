//! Lowers operations that have one result and no body.

use syncut_ir::{MessagePart, Op, Operand, Operator, PrimType, Scalar, ScalarOp, VarId};

use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr, Literal};

const CERTIFICATE: Value = Value::Scalar(Atom::Const(Scalar::UNIT));

impl Lowering<'_> {
    pub(super) fn basic(&mut self, op: &Op, result: VarId) -> Value {
        let ty = self.function().ty(result);
        let (element, dims) = (ty.element(), self.shape(ty));
        Value::Array(match op {
            Op::Atom(value) | Op::Opaque(value) => return self.value(*value),
            Op::Replicate(value) if dims.is_empty() => return self.value(*value),
            Op::Trace { label, value } => return self.trace(label, self.value(*value)),
            Op::Scalar { op: scalar, args } => {
                let args = self.atoms(args);
                // Host code reports this wherever it runs. In a parallel kernel the source has waived it.
                if op.may_divide_by_zero() && self.kernel.as_ref().is_none_or(|kernel| kernel.exact) {
                    let nonzero =
                        self.binary(Operator::ULt, Atom::Const(Scalar::from_bits(element, 0)), args[1]);
                    self.check(nonzero, vec!["division by zero".into()], Vec::new());
                }
                return Value::Scalar(self.compute(*scalar, &args));
            }
            Op::Assert { condition, message } => return self.assert(*condition, message),
            Op::Size(size) => return Value::Scalar(self.size(size)),
            Op::UpdateAcc { acc, indices, values, checked } => {
                self.update_acc(*acc, indices, values, *checked);
                return self.value(*acc);
            }
            Op::Index { array, slice } => {
                let part = self.sliced(&self.view(*array), slice);
                return self.fetch(part);
            }
            Op::FlatIndex { array, slice } => {
                let part = self.flat_sliced(&self.view(*array), slice);
                return self.fetch(part);
            }
            Op::Update { array, slice, value, checked } => {
                let view = self.view(*array);
                let allowed = if *checked { self.slice_in_bounds(&view, slice) } else { super::emit::TRUE };
                self.when(allowed, |this| {
                    let part = this.sliced(&view, slice);
                    this.write(&part, &this.value(*value));
                });
                view
            }
            Op::FlatUpdate { array, slice, value } => {
                let part = self.flat_sliced(&self.view(*array), slice);
                self.write(&part, &self.value(*value));
                self.view(*array)
            }
            Op::Literal(rows) => self.literal(rows, result, dims),
            Op::Iota { start, step } => self.iota(self.atom(*start), self.atom(*step), element, dims),
            Op::Replicate(value) => {
                let copies = self.allocate(element, dims);
                let value = match self.value(*value) {
                    Value::Array(row) => {
                        Value::Array(row.broadcast(&copies.dims[..copies.dims.len() - row.dims.len()]))
                    }
                    scalar => scalar,
                };
                self.write(&copies, &value);
                copies
            }
            Op::Scratch if dims.is_empty() => {
                return Value::Scalar(Atom::Const(Scalar::from_bits(element, 0)));
            }
            Op::Scratch => self.allocate_with(element, dims, true),
            Op::Reshape { array, kind } => {
                let view = self.view(*array);
                let reshaped =
                    if kind.is_coercion() { View { dims, ..view } } else { self.reshaped(&view, dims) };
                return self.fetch(reshaped);
            }
            Op::Rearrange { array, order } => self.view(*array).permuted(order),
            Op::Manifest { array, order } => {
                let stored = self.copied(&self.view(*array).permuted(order));
                let mut inverse = vec![0; order.len()];
                order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
                stored.permuted(&inverse)
            }
            Op::Concat { axis, arrays } => {
                let joined = self.allocate(element, dims);
                arrays.iter().fold(Atom::ZERO, |start, &array| {
                    let count = self.view(array).dims[*axis];
                    let part = self.narrowed(&joined, *axis, start, count);
                    self.write(&part, &self.value(array));
                    self.add(start, count)
                });
                joined
            }
            Op::Match { .. }
            | Op::Loop { .. }
            | Op::Call(_)
            | Op::WithAcc { .. }
            | Op::Seg(_)
            | Op::Gpu(_) => {
                unreachable!("`statement` lowers operations with bodies")
            }
        })
    }

    fn assert(&mut self, condition: Operand, message: &[MessagePart]) -> Value {
        let (mut pieces, mut values, mut text) = (Vec::new(), Vec::new(), String::new());
        for part in message {
            match part {
                MessagePart::Text(more) => text.push_str(more),
                MessagePart::Value(value) => {
                    pieces.push(std::mem::take(&mut text));
                    values.push(self.atom(*value));
                }
            }
        }
        pieces.push(text);
        self.check(self.atom(condition), pieces, values);
        CERTIFICATE
    }

    fn trace(&mut self, label: &str, value: Value) -> Value {
        let pieces = vec![format!("{label}: "), String::new()];
        let print = |this: &mut Self, value: Atom| {
            let message = this.message(pieces.clone(), &[value]);
            this.emit(Instr::Trace { message, value });
        };
        match (&value, self.level) {
            (Value::Array(view), Level::Host) if view.element != PrimType::Unit => {
                let View { buffer, offset: position, dims: shape, .. } = self.contiguous(view);
                let message = self.message(pieces, &[buffer.into()]);
                self.emit(Instr::TraceArray { message, buffer, position, shape });
            }
            (Value::Array(view), Level::Block | Level::Thread) => {
                self.for_each_point("trace", &view.dims, |this, indices, _| {
                    let element = this.row(view, indices);
                    let element = this.fetch(element).atom();
                    print(this, element);
                });
            }
            (_, Level::Block) => self.for_each_point("trace", &[], |this, _, _| print(this, value.atom())),
            _ => print(self, value.atom()),
        }
        value
    }

    fn iota(&mut self, start: Atom, step: Atom, element: PrimType, dims: Vec<Atom>) -> View {
        let array = self.allocate(element, dims);
        let narrow =
            ScalarOp::conversion(Operator::SExt, PrimType::I64, element).expect("`iota` gives integers");
        self.for_each_point("iota", &array.dims, |this, indices, _| {
            let index = this.compute(narrow, indices);
            let distance = this.binary(Operator::Mul, index, step);
            let (place, value) = (this.row(&array, indices), this.binary(Operator::Add, start, distance));
            this.write(&place, &Value::Scalar(value));
        });
        array
    }

    fn literal(&mut self, rows: &[Operand], result: VarId, dims: Vec<Atom>) -> View {
        let function = self.function();
        let element = function.ty(result).element();
        let constants: Option<Vec<u64>> = rows.iter().map(|row| Some(row.constant()?.bits())).collect();
        // A few stores cost less than a table does.
        if let Some(values) = constants.filter(|values| values.len() > 4 && element != PrimType::Unit) {
            let (dst, literal) =
                (self.buffer_reg(element), self.plan.literals.alloc(Literal { element, values }));
            self.emit_on_host(Instr::Literal { dst, literal });
            self.share_with_host(dst);
            let table = self.dense_view(dst, Atom::ZERO, dims, Atom::ONE);
            let is_constants = function.name().is_empty();
            let mut returned =
                function[function.body()].results.iter().filter_map(|result| result.value.var());
            let aliases = self.aliases();
            let escapes =
                !is_constants && returned.any(|var| aliases.storage(var) == aliases.storage(result));
            return if escapes || aliases.is_consumed(result) { self.copied(&table) } else { table };
        }
        let array = self.allocate(element, dims);
        let write_rows = |this: &mut Self| {
            for (position, &row) in (0..).zip(rows) {
                let place = this.row(&array, &[Atom::index(position)]);
                this.write(&place, &this.value(row));
            }
        };
        if array.dims.len() == 1 {
            self.for_each_point("literal", &[], |this, _, _| write_rows(this))
        } else {
            write_rows(self)
        }
        array
    }
}
