//! A plain interpreter of the IR: the oracle for the pass, the lowering and both devices.
//!
//! It knows nothing of plans, views or devices. Arrays are values, everything runs in program order, and
//! it is slow.

mod array;
mod basic;
mod parallel;

use std::cell::RefCell;
use std::rc::Rc;

use syncut_ir::{
    BodyId, Function, FunctionId, LoopForm, Op, Operand, Program, Scalar, SideTable, StmId, VarId, descend,
};

use crate::Value;
use crate::error::{Ran, RunError};
use crate::executable::{check_types, find_function};
use crate::meter::Tracer;
use array::Array;

/// Runs an entry point by the book, and hands each traced line to `trace`.
///
/// # Errors
/// An unknown entry point, arguments that do not fit, a failed check, or an access out of bounds.
pub fn interpret(
    program: &Program,
    entry: &str,
    args: &[Value],
    trace: &mut dyn FnMut(&str),
) -> Result<Vec<Value>, RunError> {
    let id = find_function(program, entry)?;
    let function = &program[id];
    let (params, results) = program.signature(id);
    check_types(&params, args.iter().map(Value::ty))?;

    let mut interpreter = Interpreter { program, trace, constants: Vec::new(), frames: Vec::new(), frame: 0 };
    interpreter.constants = interpreter.call(program.constants(), Vec::new())?;
    let (sizes, given) = function.params().split_at(function.params().len() - args.len());
    let dimensions = || {
        given.iter().zip(args).flat_map(|(&param, arg)| function.ty(param).shape().iter().zip(arg.shape()))
    };
    let size = |&var: &VarId| {
        let found =
            dimensions().find(|(size, _)| size.var() == Some(var)).map_or(0, |(_, &size)| size as u64);
        Datum::from(Scalar::from_bits(function.ty(var).element(), found))
    };
    let arrays = args.iter().map(|arg| {
        Datum::Array(Rc::new(Array { shape: arg.shape().into(), data: arg.elements().collect() }))
    });
    let values = interpreter.call(id, sizes.iter().map(size).chain(arrays).collect())?;

    let value = |(datum, ty): (&Datum, &syncut_ir::ValueType)| {
        Value::from_scalars(ty.element, datum.array().shape.clone(), datum.array().data.iter().copied())
            .with_signedness_of(*ty)
    };
    Ok(values[values.len() - results.len()..].iter().zip(&results).map(value).collect())
}

/// A scalar is an array with no dimensions.
#[derive(Clone)]
enum Datum {
    Array(Rc<Array>),
    Acc(Rc<Accumulator>),
}

struct Accumulator {
    arrays: RefCell<Vec<Array>>,
    operator: Option<BodyId>,
    /// The frame whose variables the operator sees.
    frame: usize,
}

impl From<Scalar> for Datum {
    fn from(scalar: Scalar) -> Self {
        Array { shape: Vec::new(), data: vec![scalar] }.into()
    }
}

impl From<Array> for Datum {
    fn from(array: Array) -> Self {
        Self::Array(Rc::new(array))
    }
}

impl Datum {
    fn array(&self) -> &Array {
        match self {
            Self::Array(array) => array,
            Self::Acc(_) => unreachable!("the verifier has checked that this is no accumulator"),
        }
    }

    fn scalar(&self) -> Scalar {
        self.array().data[0]
    }
}

struct Interpreter<'a> {
    program: &'a Program,
    trace: Tracer<'a>,
    constants: Vec<Datum>,
    frames: Vec<(FunctionId, SideTable<VarId, Datum>)>,
    frame: usize,
}

impl<'a> Interpreter<'a> {
    fn function(&self) -> &'a Function {
        &self.program[self.frames[self.frame].0]
    }

    fn bind(&mut self, vars: &[VarId], values: impl IntoIterator<Item = Datum>) {
        self.frames[self.frame].1.extend(vars.iter().copied().zip(values));
    }

    fn get(&self, operand: impl Into<Operand>) -> Datum {
        match operand.into() {
            Operand::Var(var) => self.frames[self.frame].1[var].clone(),
            Operand::Const(value) => value.into(),
        }
    }

    fn all(&self, operands: &[Operand]) -> Vec<Datum> {
        operands.iter().map(|&operand| self.get(operand)).collect()
    }

    fn index(&self, operand: Operand) -> i64 {
        self.get(operand).scalar().as_i64()
    }

    fn sizes(&self, operands: &[Operand]) -> Vec<usize> {
        operands.iter().map(|&size| self.index(size).max(0) as usize).collect()
    }

    fn call(&mut self, id: FunctionId, args: Vec<Datum>) -> Ran<Vec<Datum>> {
        let function = &self.program[id];
        self.frames
            .push((id, function.imports().iter().map(|i| (i.var, self.constants[i.slot].clone())).collect()));
        let caller = std::mem::replace(&mut self.frame, self.frames.len() - 1);
        let results = self.body(function.body(), args);
        self.frames.pop();
        self.frame = caller;
        results
    }

    fn body(&mut self, body: BodyId, args: Vec<Datum>) -> Ran<Vec<Datum>> {
        let body = &self.function()[body];
        self.bind(&body.params, args);
        descend(|| body.stms.iter().try_for_each(|&stm| self.statement(stm)))?;
        Ok(body.results.iter().map(|result| self.get(result.value)).collect())
    }

    fn statement(&mut self, id: StmId) -> Ran<()> {
        let stm = &self.function()[id];
        let results = match &stm.op {
            Op::Call(call) => self
                .call(self.program.callee(call), call.args.iter().map(|arg| self.get(arg.value)).collect())?,
            Op::Match { scrutinees, cases, default, .. } => {
                let values: Vec<_> = self.all(scrutinees).iter().map(Datum::scalar).collect();
                let equal =
                    |a: Scalar, b: Scalar| if a.ty().is_float() { a.as_f64() == b.as_f64() } else { a == b };
                let taken = cases.iter().find(|case| {
                    case.patterns
                        .iter()
                        .zip(&values)
                        .all(|(pattern, &value)| pattern.is_none_or(|p| equal(p, value)))
                });
                self.body(taken.map_or(*default, |case| case.body), Vec::new())?
            }
            Op::Loop { inits, form, body } => self.looping(self.all(inits), *form, *body)?,
            Op::WithAcc { inputs, body } => {
                let accumulator = |input: &syncut_ir::AccInput| {
                    let arrays = input.arrays.iter().map(|&array| self.get(array).array().clone()).collect();
                    let operator = input.operator.as_ref().map(|operator| operator.body);
                    Rc::new(Accumulator { arrays: RefCell::new(arrays), operator, frame: self.frame })
                };
                let accumulators: Vec<_> = inputs.iter().map(accumulator).collect();
                let tokens = inputs.iter().map(|_| Scalar::UNIT.into());
                let rest =
                    self.body(*body, tokens.chain(accumulators.iter().cloned().map(Datum::Acc)).collect())?;
                let arrays = accumulators.iter().flat_map(|acc| acc.arrays.take()).map(Datum::from);
                arrays.chain(rest.into_iter().skip(inputs.len())).collect()
            }
            Op::Seg(seg) => self.parallel(&stm.pattern, seg)?,
            Op::Gpu(body) => {
                let as_row = |datum: Datum| match datum {
                    Datum::Array(row) => {
                        Array { shape: [&[1], &row.shape[..]].concat(), data: row.data.clone() }.into()
                    }
                    acc @ Datum::Acc(_) => acc,
                };
                self.body(*body, Vec::new())?.into_iter().map(as_row).collect()
            }
            _ => vec![self.basic(id)?],
        };
        self.bind(&stm.pattern, results);
        Ok(())
    }

    fn looping(&mut self, mut carried: Vec<Datum>, form: LoopForm, body: BodyId) -> Ran<Vec<Datum>> {
        for iteration in 0.. {
            let goes_on = match form {
                LoopForm::For(count) => iteration < self.index(count),
                LoopForm::While(position) => carried[position].scalar().as_bool(),
                LoopForm::WhileOuter(condition) => self.get(condition).scalar().as_bool(),
            };
            if !goes_on {
                break;
            }
            if let LoopForm::For(count) = form {
                carried.push(Scalar::from_bits(self.get(count).scalar().ty(), iteration as u64).into());
            }
            carried = self.body(body, carried)?;
        }
        Ok(carried)
    }
}
