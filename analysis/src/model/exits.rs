//! Finds the cases of branches after which a `while` loop ends. A long loop takes those only once.
//!
//! The loop's next condition is evaluated with what a case returns and with the test that chose it. A solver
//! often tests one residual in two forms, such as its square and its root. So a value that the case found
//! below one bound is taken to be below any other, and so is what is computed from it alone.

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use syncut_ir::{
    BodyId, Function, LoopForm, Op, Operand, Operator, PrimType, Scalar, ScalarOp, StmId, Uses, VarId,
    descend,
};

use super::logic::{case_for, partly_known};

/// How many statements are looked at for one case.
const LONGEST_SEARCH: u32 = 200;

/// How the branches in a function's `while` loops bear on the ends of those loops.
#[derive(Default)]
pub(super) struct Exits {
    /// The cases that end their loop, in branches where some other case does not.
    pub cases: FxHashSet<BodyId>,
    /// The values of an iteration from which its loop's next condition is computed.
    pub tested: FxHashSet<VarId>,
}

impl Exits {
    pub fn of(function: &Function) -> Self {
        let mut exits = Self::default();
        for stm in function.host_statements() {
            if let Op::Loop { form: LoopForm::While(position), body, .. } = function[stm].op {
                let mut iteration = Iteration::of(function, body, position);
                iteration.search(body, &mut exits.cases);
                iteration.find_tested(&mut exits.tested);
            }
        }
        exits
    }
}

/// One iteration of a loop, apart from the loops inside it.
struct Iteration<'a> {
    function: &'a Function,
    params: FxHashSet<VarId>,
    /// The statement that binds each variable, and the position in its pattern.
    makers: FxHashMap<VarId, (StmId, usize)>,
    next_condition: Operand,
    /// The case that is being tried, and those around it.
    taken: FxHashMap<StmId, BodyId>,
    /// What the test for that case has found: conditions, and whether values are small.
    truths: FxHashMap<VarId, bool>,
    is_small: FxHashMap<VarId, bool>,
    steps_left: Cell<u32>,
}

/// A comparison of a value with a bound that the loop does not change.
struct Test {
    value: Operand,
    holds_if_small: bool,
}

impl<'a> Iteration<'a> {
    fn of(function: &'a Function, body: BodyId, condition: usize) -> Self {
        let (mut makers, mut pending) = (FxHashMap::default(), vec![body]);
        while let Some(body) = pending.pop() {
            for &stm in &function[body].stms {
                makers.extend(function.pattern(stm).iter().zip(0..).map(|(&var, at)| (var, (stm, at))));
                if let op @ Op::Match { .. } = &function[stm].op {
                    pending.extend(op.bodies());
                }
            }
        }
        Self {
            function,
            params: function[body].params.iter().copied().collect(),
            makers,
            next_condition: function[body].results[condition].value,
            taken: FxHashMap::default(),
            truths: FxHashMap::default(),
            is_small: FxHashMap::default(),
            steps_left: Cell::new(0),
        }
    }

    fn find_tested(&self, tested: &mut FxHashSet<VarId>) {
        let (function, mut pending) = (self.function, Vec::from_iter(self.next_condition.var()));
        while let Some(var) = pending.pop() {
            let Some(&(stm, position)) = self.makers.get(&var).filter(|_| tested.insert(var)) else {
                continue;
            };
            if let op @ (Op::Atom(_) | Op::Scalar { .. } | Op::Match { .. }) = &function[stm].op {
                op.for_each_use(&mut |input| pending.push(input));
                pending.extend(
                    op.bodies().iter().filter_map(|&case| function[case].results[position].value.var()),
                );
            }
        }
    }

    fn search(&mut self, body: BodyId, found: &mut FxHashSet<BodyId>) {
        let function = self.function;
        for &stm in &function[body].stms {
            let op @ Op::Match { .. } = &function[stm].op else { continue };
            let (cases, mut ending) = (op.bodies(), Vec::new());
            for (position, &case) in cases.iter().enumerate() {
                self.taken.insert(stm, case);
                if self.ends_after(op, position) {
                    ending.push(case);
                }
                descend(|| self.search(case, found));
            }
            self.taken.remove(&stm);
            if ending.len() < cases.len() {
                found.extend(ending);
            }
        }
    }

    fn ends_after(&mut self, branch: &Op, case: usize) -> bool {
        self.truths.clear();
        self.is_small.clear();
        self.steps_left.set(LONGEST_SEARCH);
        for truth in [true, false] {
            if let Some((condition, chosen)) = case_for(branch, |_| Some(truth))
                && chosen == case
            {
                self.assume(condition, truth);
            }
        }
        self.value(self.next_condition) == Some(false.into())
    }

    /// The statement that computes a value, and the position among its results, while the search may go on.
    fn maker(&self, value: Operand) -> Option<(StmId, usize)> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        self.makers.get(&value.var()?).copied()
    }

    fn scalar_op(&self, value: Operand) -> Option<(ScalarOp, &'a [Operand])> {
        match &self.function[self.maker(value)?.0].op {
            Op::Scalar { op, args } => Some((*op, args)),
            _ => None,
        }
    }

    fn varies(&self, value: Operand) -> bool {
        value.var().is_some_and(|var| self.makers.contains_key(&var) || self.params.contains(&var))
    }

    /// What a value is another name for, in the cases that are taken.
    fn resolved(&self, mut value: Operand) -> Operand {
        while let Some((stm, position)) = self.maker(value) {
            value = match (&self.function[stm].op, self.taken.get(&stm)) {
                (Op::Atom(same), _) => *same,
                (_, Some(&case)) => self.function[case].results[position].value,
                _ => break,
            };
        }
        value
    }

    /// The one new value of this iteration that a value is computed from. A counter has none.
    fn measure(&self, value: Operand) -> Option<VarId> {
        let value = self.resolved(value);
        if let Some((_, args)) = self.scalar_op(value) {
            let mut inputs = args.iter().filter(|&&arg| self.varies(arg));
            let first = inputs.next()?;
            if inputs.all(|input| input == first) {
                return self.measure(*first);
            }
        }
        value.var().filter(|var| self.makers.contains_key(var))
    }

    fn test(&self, op: ScalarOp, args: &[Operand]) -> Option<Test> {
        use Operator::{Eq, FLe, FLt, SLe, SLt, ULe, ULt};
        let (value, bound, is_first) = match *args {
            [value, bound] if !self.varies(bound) => (value, bound, true),
            [bound, value] if !self.varies(bound) => (value, bound, false),
            _ => return None,
        };
        match op.operator() {
            FLt | FLe | SLt | SLe | ULt | ULe => Some(Test { value, holds_if_small: is_first }),
            Eq if is_zero(bound) => Some(Test { value, holds_if_small: true }),
            _ => None,
        }
    }

    /// Of alternatives, all are assumed: a case is an exit if one of the ways into it ends the loop.
    fn assume(&mut self, condition: Operand, truth: bool) {
        let condition = self.resolved(condition);
        let Some(var) = condition.var().filter(|var| !self.truths.contains_key(var)) else { return };
        self.truths.insert(var, truth);
        let Some((op, args)) = self.scalar_op(condition) else { return };
        match op.operator() {
            Operator::Neg => self.assume(args[0], !truth),
            Operator::LogAnd | Operator::LogOr => args.iter().for_each(|&arg| self.assume(arg, truth)),
            _ => {
                if let Some(test) = self.test(op, args)
                    && let Some(measure) = self.measure(test.value)
                {
                    self.is_small.entry(measure).or_insert(test.holds_if_small == truth);
                }
            }
        }
    }

    fn truth(&self, condition: Operand) -> Option<bool> {
        self.value(condition).map(Scalar::as_bool)
    }

    fn value(&self, value: Operand) -> Option<Scalar> {
        let value = self.resolved(value);
        let Some(var) = value.var() else { return value.constant() };
        if let Some(&truth) = self.truths.get(&var) {
            return Some(truth.into());
        }
        let (stm, position) = self.maker(value)?;
        match &self.function[stm].op {
            Op::Scalar { op, args } if op.ty() == PrimType::Bool && op.result_type() == PrimType::Bool => {
                partly_known(*op, args, |arg| self.truth(arg)).map(Scalar::from)
            }
            Op::Scalar { op, args } if op.result_type() == PrimType::Bool => self.compare(*op, args),
            branch @ Op::Match { .. } => {
                let cases = branch.bodies();
                let result = |&case: &BodyId| self.value(self.function[case].results[position].value);
                match case_for(branch, |condition| self.truth(condition)) {
                    Some((_, chosen)) => result(&cases[chosen]),
                    None => cases.iter().map(result).reduce(|a, b| a.filter(|_| a == b))?,
                }
            }
            _ => None,
        }
    }

    fn compare(&self, op: ScalarOp, args: &[Operand]) -> Option<Scalar> {
        if let Some(known) = args.iter().map(|&arg| self.value(arg)).collect::<Option<SmallVec<[_; 2]>>>() {
            return Some(op.apply(&known));
        }
        // A case may end the loop by setting a counter to its limit.
        if let &[a, b] = args
            && self.resolved(a) == self.resolved(b)
        {
            return Some(op.apply(&[Scalar::from_bits(op.ty(), 0); 2]));
        }
        let Test { value, holds_if_small } = self.test(op, args)?;
        let is_small = is_zero(self.resolved(value)) || *self.is_small.get(&self.measure(value)?)?;
        Some((is_small == holds_if_small).into())
    }
}

fn is_zero(value: Operand) -> bool {
    value.constant().is_some_and(|constant| constant.bits() == 0)
}
