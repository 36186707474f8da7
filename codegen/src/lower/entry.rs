//! Lowers the top-level constants, and the routines through which the outside calls a program.

use syncut_ir::{FunctionId, Operand, Operator, Origin, Scalar, VarId};

use super::{Lowering, Value};
use crate::plan::{Atom, Entry, Reg, Routine};

impl Lowering<'_> {
    pub(super) fn setup(&mut self) {
        let id = self.program.constants();
        let body = self.program[id].body();
        (self.plan.setup, self.constants) = self.block(|this| this.in_frame(id, |this| this.body(body, [])));
    }

    pub(super) fn entry(&mut self, id: FunctionId) {
        let function = &self.program[id];
        let Some(entry) = function.entry() else { return };
        let (param_types, result_types) = self.program.signature(id);
        let (sizes, given) = function.params().split_at(function.params().len() - param_types.len());
        self.origin = Origin::default();

        let (body, (params, results)) = self.block(|this| {
            this.in_frame(id, |this| {
                let params = this.arguments(sizes, given);
                let values = this.body(function.body(), []);
                // A copy that lays a result out has no statement of its own.
                if let Some(&last) = function[function.body()].stms.last() {
                    this.origin = function.origin(last).clone();
                }
                let mut results = Vec::new();
                for value in &values[values.len() - result_types.len()..] {
                    if let Value::Array(view) = value {
                        let view = this.contiguous(view);
                        results.extend([view.buffer.into(), view.offset].into_iter().chain(view.dims));
                    } else {
                        results.push(value.atom());
                    }
                }
                (params, results)
            })
        });
        self.plan.entries.push(Entry {
            name: entry.name.to_string(),
            routine: self.plan.routines.alloc(Routine { params, body, results, handed_over: Vec::new() }),
            params: param_types.into_iter().zip(given.iter().map(|&param| function[param].unique)).collect(),
            results: result_types,
        });
    }

    /// Binds the parameters. A size is taken from the first array that has it, and the rest must agree.
    fn arguments(&mut self, sizes: &[VarId], given: &[VarId]) -> Vec<Reg> {
        let function = self.function();
        let mut unknown = sizes.to_vec();
        let (mut params, mut dimensions) = (Vec::new(), Vec::new());
        for &size in sizes {
            self.bind(size, Value::Scalar(Atom::Const(Scalar::from_bits(function.ty(size).element(), 0))));
        }
        for (number, &param) in (1..).zip(given) {
            let ty = function.ty(param);
            let reg =
                if ty.is_array() { self.buffer_reg(ty.element()) } else { self.scalar_reg(ty.element()) };
            params.push(reg);
            self.bind(param, Value::Scalar(reg.into()));
            for (axis, &size) in ty.shape().iter().enumerate() {
                params.push(self.index_reg());
                dimensions.push((number, param, axis, size, Atom::Reg(params[params.len() - 1])));
            }
        }
        for (number, param, axis, size, actual) in dimensions {
            if let Some(position) = unknown.iter().position(|&var| Operand::Var(var) == size) {
                self.bind(unknown.swap_remove(position), Value::Scalar(actual));
                continue;
            }
            let (expected, name) = (self.atom(size), &function.name_parts(param).base);
            let agrees = self.binary(Operator::Eq, actual, expected);
            let start = format!(
                "the arguments have invalid sizes: dimension {} of argument {number} (`{name}`) is ",
                axis + 1
            );
            self.check(agrees, vec![start, ", but must be ".into(), String::new()], vec![actual, expected]);
        }
        for &param in given.iter().filter(|&&param| function.ty(param).is_array()) {
            if let Atom::Reg(buffer) = self.atom(param.into()) {
                let view = self.dense_view(buffer, Atom::ZERO, self.shape(function.ty(param)), Atom::ONE);
                self.bind(param, Value::Array(view));
            }
        }
        params
    }
}
