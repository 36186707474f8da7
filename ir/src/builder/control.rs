//! Makes calls, branches and loops.

use super::FunctionBuilder;
use crate::{Argument, BodyId, Call, Case, LoopForm, MatchKind, Op, Operand, Scalar, Type, VarId};

impl FunctionBuilder<'_> {
    /// Calls a function that was added earlier, and whose results' sizes are among its parameters.
    pub fn call(&mut self, name: &str, args: &[Operand]) -> Vec<Operand> {
        let Some(callee) = self.program.functions.iter().find(|function| function.name() == name) else {
            return vec![self.mistake(format!("there is no function `{name}` yet"))];
        };
        let argument = |size| Some(*args.get(callee.params().iter().position(|&param| param == size)?)?);
        let types = callee.results.iter().map(|result| callee.ty(result.var).with_sizes(&argument)).collect();
        let results = callee.results.iter().map(|result| result.aliasing.clone()).collect();
        let is_consumed = |at: usize| callee.params().get(at).is_some_and(|&param| callee[param].unique);
        let args = args
            .iter()
            .enumerate()
            .map(|(at, &value)| Argument { value, consumed: is_consumed(at) })
            .collect();
        self.bind(
            "called",
            types,
            Op::Call(Box::new(Call { callee: name.into(), args, results, checked: true })),
        )
    }

    /// A branch. Both sides must return the same types, but for sizes that they return too.
    pub fn if_else(
        &mut self,
        condition: Operand,
        then: impl FnOnce(&mut Self) -> Vec<Operand>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let ((body, types), (default, _)) = (self.body(Vec::new(), then), self.body(Vec::new(), otherwise));
        self.choose(condition, vec![Case { patterns: vec![Some(true.into())], body }], default, types)
    }

    /// A branch on an integer, with a case for each number below `count`. The last case also takes all other values.
    pub fn switch(
        &mut self,
        selector: Operand,
        count: usize,
        mut case: impl FnMut(&mut Self, usize) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let mut bodies = Vec::from_iter((0..count).map(|number| self.body(Vec::new(), |f| case(f, number))));
        let Some((default, types)) = bodies.pop() else {
            return vec![self.mistake("a branch needs a case".into())];
        };
        let pattern = |number| vec![Some(Scalar::from_bits(self.type_of(selector).element(), number))];
        let cases =
            (0..).zip(bodies).map(|(number, (body, _))| Case { patterns: pattern(number), body }).collect();
        self.choose(selector, cases, default, types)
    }

    fn choose(
        &mut self,
        scrutinee: Operand,
        cases: Vec<Case>,
        default: BodyId,
        types: Vec<Type>,
    ) -> Vec<Operand> {
        let returned =
            |body: BodyId| Vec::from_iter(self.function[body].results.iter().map(|result| result.value));
        let all = Vec::from_iter(cases.iter().map(|case| case.body).chain([default]).map(returned));
        let shapes = Vec::from_iter(
            all.iter().map(|values| Vec::from_iter(values.iter().map(|&value| self.type_of(value)))),
        );
        let op = Op::Match { kind: MatchKind::Normal, scrutinees: vec![scrutinee], cases, default };
        let results = self.bind("chosen", types, op);
        for (at, var) in results.iter().filter_map(|result| result.var()).enumerate() {
            let size_in = |case: usize, axis| shapes[case].get(at).and_then(|ty| ty.shape().get(axis));
            let holds = |result: &usize, axis| {
                (0..all.len()).all(|case| all[case].get(*result) == size_in(case, axis))
            };
            let is_fixed = |axis| {
                (0..all.len()).all(|case| size_in(case, axis) == size_in(0, axis))
                    && size_in(0, axis).is_some_and(|size| size.var().is_none())
            };
            if let Type::Array(_, shape) = &mut self.function[var].ty {
                for (axis, size) in shape.iter_mut().enumerate().filter(|&(axis, _)| !is_fixed(axis)) {
                    *size = (0..results.len())
                        .find(|result| holds(result, axis))
                        .map_or(*size, |result| results[result]);
                }
            }
        }
        results
    }

    /// A loop of `count` iterations. `step` takes the index and the carried values, and returns the next.
    /// Carried arrays are consumed if `step` updates them in place.
    pub fn for_loop(
        &mut self,
        count: Operand,
        inits: &[Operand],
        step: impl FnOnce(&mut Self, Operand, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let index = self.var("i", self.type_of(count));
        self.looping(LoopForm::For(count), inits, &[], Some(index), |f, carried| {
            step(f, index.into(), carried)
        })
    }

    /// A loop that goes on while the first carried value is true. `step` returns the next values.
    pub fn while_loop(
        &mut self,
        inits: &[Operand],
        step: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        self.looping(LoopForm::While(0), inits, &[], None, step)
    }

    /// [`Self::while_loop`], for arrays whose sizes change. Each `(array, axis, size)` says that a dimension of the
    /// carried array at one position is the carried value at another.
    pub fn resizing_loop(
        &mut self,
        inits: &[Operand],
        sizes: &[(usize, usize, usize)],
        step: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        self.looping(LoopForm::While(0), inits, sizes, None, step)
    }

    fn tie_sizes(&mut self, values: &[Operand], sizes: &[(usize, usize, usize)]) {
        for &(array, axis, size) in sizes {
            let ty = values.get(array).and_then(|array| array.var()).map(|var| &mut self.function[var].ty);
            match (ty, values.get(size)) {
                (Some(Type::Array(_, shape)), Some(&size)) if axis < shape.len() => shape[axis] = size,
                _ => {
                    _ = self.mistake(format!(
                        "a loop carries no array {array} with an axis {axis}, or no value {size}"
                    ))
                }
            }
        }
    }

    fn looping(
        &mut self,
        form: LoopForm,
        inits: &[Operand],
        sizes: &[(usize, usize, usize)],
        index: Option<VarId>,
        step: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let types: Vec<_> = inits.iter().map(|&init| self.type_of(init)).collect();
        let params: Vec<_> = types.iter().map(|ty| self.var("carried", ty.clone())).collect();
        let carried: Vec<Operand> = params.iter().map(|&param| param.into()).collect();
        self.tie_sizes(&carried, sizes);
        let (body, _) = self.body(params.iter().copied().chain(index).collect(), |f| step(f, &carried));
        let consumed = self.function.consumed_in(body);
        for &param in &params {
            self.function[param].unique = consumed.contains(&param);
        }
        let results = self.bind("looped", types, Op::Loop { inits: inits.into(), form, body });
        self.tie_sizes(&results, sizes);
        results
    }
}
