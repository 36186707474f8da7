//! Rebuilds branches and loops, through which an array goes as its parts.

use std::rc::Rc;

use syncut_ir::Operator::{Eq, LogAnd};
use syncut_ir::{BodyId, Case, LoopForm, MatchKind, Op, Operand, Scalar, SegKind, Type, VarId};

use super::arrays::Array;
use super::layout::{Layout, SHORT};
use super::{Rebuilder, Value};
use crate::emit::{Owner, Range};
use crate::subset::space_of;

/// How many statements unrolling may go through, in a function and in one loop.
pub(super) const ALLOWANCE: usize = 100_000;
const MOST_UNROLLED: usize = 3000;
/// What a loop or a long reduction counts as, since those stay phases of their own and take long to compile.
const PHASE: usize = 150;

/// A part, with its length unless it is always a scalar.
type Piece = (Operand, Option<i64>);

impl<'a> Rebuilder<'a> {
    fn pieces(&mut self, value: &Value<'a>) -> Vec<Piece> {
        match value {
            Value::Scalar(value) => vec![(*value, None)],
            Value::Array(array) => {
                let layout = Layout::of(&array.shape);
                self.parts(array, &layout)
                    .into_iter()
                    .map(|part| (part, Some(layout.length()).filter(|&length| length > 1)))
                    .collect()
            }
        }
    }

    fn with_memory(&mut self, (part, length): Piece) -> Operand {
        length.map_or(part, |length| self.stored(part, length).into())
    }

    /// A value like another, from the next of some pieces.
    fn joined(&self, like: &Value<'a>, pieces: &mut impl Iterator<Item = Operand>) -> Value<'a> {
        match like {
            Value::Scalar(_) => Value::Scalar(pieces.next().expect("each value has its pieces")),
            Value::Array(array) => {
                let layout = Layout::of(&array.shape);
                Value::Array(Array::of_parts(
                    &layout,
                    array.element,
                    pieces.take(layout.parts() as usize).collect(),
                ))
            }
        }
    }

    pub(super) fn branch(
        &mut self,
        scrutinees: &[Operand],
        cases: &[Case],
        mut default: BodyId,
    ) -> Vec<Value<'a>> {
        let (scrutinees, mut conditions, mut bodies) = (self.scalars(scrutinees), Vec::new(), Vec::new());
        for case in cases {
            let tests = scrutinees
                .iter()
                .zip(&case.patterns)
                .filter_map(|(&value, pattern)| Some([value, (*pattern)?.into()]));
            let holds = tests.fold(true.into(), |all, test| {
                let is_equal = self.out.op(Eq, test);
                self.out.op(LogAnd, [all, is_equal])
            });
            if holds == true.into() {
                default = case.body;
                break;
            } else if holds != false.into() {
                conditions.push(holds);
                bodies.push(case.body);
            }
        }
        bodies.push(default);
        self.choose(&conditions, |this, arm| this.body(bodies[arm], []))
    }

    /// The values of the first arm whose condition holds, or else of one more. What all arms agree on does not pass through.
    fn choose(
        &mut self,
        conditions: &[Operand],
        mut arm: impl FnMut(&mut Self, usize) -> Vec<Value<'a>>,
    ) -> Vec<Value<'a>> {
        if conditions.is_empty() {
            return arm(self, 0);
        }
        let (mut frames, mut values, mut pieces) = (Vec::new(), Vec::new(), Vec::<Vec<Piece>>::new());
        for number in 0..=conditions.len() {
            self.out.open(Owner::Branch);
            let own = arm(self, number);
            pieces.push(own.iter().flat_map(|value| self.pieces(value)).collect());
            values.push(own);
            frames.push(self.out.suspend());
        }
        let in_arms = |at: usize| pieces.iter().map(move |own| own[at].0);
        let differing = Vec::from_iter(
            (0..pieces[0].len()).filter(|&at| in_arms(at).any(|piece| piece != pieces[0][at].0)),
        );
        let has_memory =
            Vec::from_iter(differing.iter().map(|&at| in_arms(at).any(|piece| self.out.is_array(piece))));
        let mut bodies = Vec::new();
        for (frame, own) in frames.into_iter().zip(&pieces) {
            self.out.resume(frame);
            let result = |(&at, &has_memory): (&usize, &bool)| {
                if has_memory { self.with_memory(own[at]) } else { own[at].0 }
            };
            let results = Vec::from_iter(differing.iter().zip(&has_memory).map(result));
            bodies.push(self.out.close(Vec::new(), results));
        }
        let default = bodies.pop().expect("there is a last arm");
        let patterns =
            |own| (0..conditions.len()).map(|at| (at == own).then_some(Scalar::from(true))).collect();
        let cases = bodies
            .into_iter()
            .enumerate()
            .map(|(own, body)| Case { patterns: patterns(own), body })
            .collect();
        let types = self.out.function[default]
            .results
            .iter()
            .map(|result| self.out.function.type_of(result.value))
            .collect();
        let chosen = self.out.bind_here(
            "chosen",
            types,
            Op::Match { kind: MatchKind::Normal, scrutinees: conditions.into(), cases, default },
        );
        let mut results = Vec::from_iter(pieces[0].iter().map(|piece| piece.0));
        for (&at, var) in differing.iter().zip(chosen) {
            if self.out.function.ty(var).scalar().is_some_and(|ty| ty.is_integer()) {
                let range = in_arms(at)
                    .map(|piece| self.out.range(piece))
                    .reduce(Range::join)
                    .expect("there is an arm");
                self.out.set_range(var, range);
            }
            results[at] = var.into();
        }
        let mut results = results.into_iter();
        let result = |(at, first): (usize, &Value<'a>)| {
            let is_same = |own: &Vec<Value<'a>>| matches!((first, &own[at]), (Value::Array(a), Value::Array(b)) if Rc::ptr_eq(a, b));
            let joined = self.joined(first, &mut results);
            if values.iter().all(is_same) { first.clone() } else { joined }
        };
        values[0].iter().enumerate().map(result).collect()
    }

    pub(super) fn looping(&mut self, inits: &[Operand], form: LoopForm, body: BodyId) -> Vec<Value<'a>> {
        let (old, mut values) = (&self.old[body], Vec::from_iter(inits.iter().map(|&init| self.value(init))));
        if let Some(results) = self.unrolled(values.clone(), form, body) {
            return results;
        }
        let changes = |&at: &usize| {
            form == LoopForm::While(at)
                || ![old.params[at].into(), inits[at]].contains(&old.results[at].value)
        };
        let (carried, mut starts, mut new_form) =
            (Vec::from_iter((0..inits.len()).filter(changes)), Vec::new(), form);
        for &at in &carried {
            if form == LoopForm::While(at) {
                new_form = LoopForm::While(starts.len());
            }
            starts.extend(self.carriers(&values[at]));
        }
        let types: Vec<Type> = starts.iter().map(|&start| self.out.function.type_of(start)).collect();
        let receive = |this: &Self, values: &mut [Value<'a>], vars: &[VarId]| {
            let mut pieces = vars.iter().map(|&var| var.into());
            carried.iter().for_each(|&at| values[at] = this.joined(&values[at], &mut pieces));
        };
        self.out.open(Owner::Loop);
        let (mut params, mut args) =
            (Vec::from_iter(types.iter().map(|ty| self.out.param("carried", ty.clone()))), values.clone());
        receive(self, &mut args, &params);
        if let LoopForm::For(count) = form {
            let (count, index) = (self.value(count).scalar(), self.out.index(self.value(count).scalar()));
            params.push(index);
            args.push(Value::Scalar(index.into()));
            new_form = LoopForm::For(count);
        }
        let next = self.body(body, args);
        let results = Vec::from_iter(carried.iter().flat_map(|&at| self.carriers(&next[at])));
        let op = Op::Loop { inits: starts, form: new_form, body: self.out.close(params, results) };
        let ends = self.out.bind_here("looped", types, op);
        receive(self, &mut values, &ends);
        values
    }

    fn carriers(&mut self, value: &Value<'a>) -> Vec<Operand> {
        self.pieces(value).into_iter().map(|piece| self.with_memory(piece)).collect()
    }

    /// About how many statements an iteration becomes.
    fn weight(&self, body: BodyId) -> usize {
        let weight = |&stm: &syncut_ir::StmId| match &self.old[stm].op {
            Op::Seg(seg)
                if seg.kind != SegKind::Map && space_of(seg).last().is_some_and(|&length| length > SHORT) =>
            {
                PHASE
            }
            Op::Seg(_) => 1,
            op @ Op::Loop { form: LoopForm::For(Operand::Const(count)), .. } if count.as_i64() <= SHORT => {
                count.as_i64().max(0) as usize * self.weight(op.bodies()[0])
            }
            op => {
                op.bodies().into_iter().map(|nested| self.weight(nested)).sum::<usize>()
                    + if let Op::Loop { .. } = op { 4 * PHASE } else { 1 }
            }
        };
        self.old[body].stms.iter().map(weight).fold(0, usize::saturating_add).min(ALLOWANCE)
    }

    /// The results of a loop whose few iterations are known one by one. What it emits before it finds otherwise is dead.
    fn unrolled(
        &mut self,
        mut values: Vec<Value<'a>>,
        form: LoopForm,
        body: BodyId,
    ) -> Option<Vec<Value<'a>>> {
        let (weight, count) = (
            self.weight(body).max(1),
            if let LoopForm::For(count) = form { Some(self.value(count).scalar().constant()?) } else { None },
        );
        let most = SHORT.min((MOST_UNROLLED / weight) as i64);
        for done in 0.. {
            let goes_on = match form {
                LoopForm::While(at) => values[at].scalar().constant()?.as_bool(),
                _ => done < count?.as_i64(),
            };
            if !goes_on {
                break;
            }
            self.allowance = self
                .allowance
                .checked_sub(weight)
                .filter(|_| done < most && count.is_none_or(|count| count.as_i64() <= most))?;
            let index = count.map(|count| Value::Scalar(Scalar::from_bits(count.ty(), done as u64).into()));
            values = match self.uncertain_counter(&values).filter(|_| done == 0 && count.is_none()) {
                Some((at, first)) => self.after_first(&values, at, first, body),
                None => self.body(body, values.into_iter().chain(index)),
            };
        }
        Some(values)
    }

    /// A carried integer that starts as one of two neighbours, and the first of those. A Runge-Kutta step starts so if it may
    /// reuse a stage.
    fn uncertain_counter(&self, values: &[Value<'a>]) -> Option<(usize, Scalar)> {
        values.iter().enumerate().find_map(|(at, value)| {
            let &Value::Scalar(value) = value else { return None };
            let (ty, Range { low, high }) = (self.out.ty(value), self.out.range(value));
            (ty.is_integer() && low + 1 == high).then(|| (at, Scalar::from_bits(ty, low as u64)))
        })
    }

    /// Runs an iteration only if such a counter has its first value. If it counts up, it is known afterwards.
    fn after_first(
        &mut self,
        values: &[Value<'a>],
        at: usize,
        first: Scalar,
        body: BodyId,
    ) -> Vec<Value<'a>> {
        let is_first = self.out.op(Eq, [values[at].scalar(), first.into()]);
        self.choose(&[is_first], |this, arm| {
            let mut values = values.to_vec();
            values[at] =
                Value::Scalar(Scalar::from_bits(first.ty(), first.bits().wrapping_add(arm as u64)).into());
            if arm == 0 { this.body(body, values) } else { values }
        })
    }
}
