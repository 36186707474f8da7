//! Finds the entry points that can be called on a share of the rows of their arrays.
//!
//! Such an entry point maps or reduces over the outer dimension, and each point reads only its own row. Nothing but the
//! shape of a launch may depend on how many rows there are, or on which row it is.

use rustc_hash::FxHashMap;
use syncut_ir::{
    BodyId, DimIndex, Function, FunctionId, Level, MatchKind, Op, Operand, Program, Reducer, ResultForm,
    ScalarOp, SegKind, SegOp, StmId, ValueType, VarId, descend,
};

/// How a call is divided, and how its results are joined again.
#[derive(Debug)]
pub struct Division {
    /// Whether each argument is divided. The others go whole to every share.
    pub params: Vec<bool>,
    /// For each result: the operation that combines the shares' scalars, or none if it has rows.
    pub results: Vec<Option<ScalarOp>>,
}

/// How a variable depends on the division. One with no role is the same in every share.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A scalar that follows from the number of rows.
    Size,
    Rows,
    /// The total of the share, as a scalar or as an array of one.
    Total(ScalarOp),
}

struct Survey<'a> {
    function: &'a Function,
    count: VarId,
    roles: FxHashMap<VarId, Role>,
}

impl Division {
    /// `None` if the entry point cannot be divided.
    pub fn of(program: &Program, id: FunctionId) -> Option<Self> {
        let traces = |function: &Function| {
            function.statements().any(|stm| matches!(function[stm].op, Op::Trace { .. }))
        };
        if program.functions().any(|(_, function)| traces(function)) {
            return None;
        }
        let (function, (params, results)) = (&program[id], program.signature(id));
        let (sizes, given) = function.params().split_at(function.params().len() - params.len());
        sizes.iter().find_map(|&count| {
            let mut survey = Survey { function, count, roles: [(count, Role::Size)].into_iter().collect() };
            for &param in given {
                if survey.has_rows(param)? {
                    survey.roles.insert(param, Role::Rows);
                }
            }
            let params = given.iter().map(|param| survey.roles.contains_key(param)).collect();
            let roles = survey.body(function.body())?;
            let joining = |(role, ty): (&Option<Role>, &ValueType)| match (*role)? {
                Role::Rows => Some(None),
                Role::Total(op) if ty.rank == 0 => Some(Some(op)),
                Role::Total(_) | Role::Size => None,
            };
            let results = roles[roles.len() - results.len()..]
                .iter()
                .zip(&results)
                .map(joining)
                .collect::<Option<_>>()?;
            Some(Self { params, results })
        })
    }
}

/// Each of these gives `None` if the code cannot be divided.
impl Survey<'_> {
    fn role(&self, operand: Operand) -> Option<Role> {
        self.roles.get(&operand.var()?).copied()
    }

    fn are_same(&self, operands: &[Operand]) -> bool {
        operands.iter().all(|&operand| self.role(operand).is_none())
    }

    fn has_rows(&self, var: VarId) -> Option<bool> {
        let shape = self.function.ty(var).shape();
        let has_rows = shape.first() == Some(&self.count.into());
        self.are_same(&shape[usize::from(has_rows)..]).then_some(has_rows)
    }

    fn body(&mut self, body: BodyId) -> Option<Vec<Option<Role>>> {
        for &stm in &self.function[body].stms {
            let mut used = Vec::new();
            self.function.for_each_deep_use(stm, &mut |var| used.extend(self.roles.get(&var)));
            if !used.is_empty() {
                let roles =
                    descend(|| self.statement(stm, used.iter().all(|&role: &Role| role == Role::Size)))?;
                self.roles.extend(self.function.pattern(stm).iter().copied().zip(roles));
            }
        }
        Some(self.function[body].results.iter().map(|result| self.role(result.value)).collect())
    }

    fn statement(&mut self, stm: StmId, uses_only_sizes: bool) -> Option<Vec<Role>> {
        match self.function[stm].op {
            Op::Scalar { .. } | Op::Size(_) if uses_only_sizes => Some(vec![Role::Size]),
            Op::Index { array, .. } if !self.function.ty(self.function.pattern(stm)[0]).is_array() => {
                self.role(array.into()).filter(|role| matches!(role, Role::Total(_))).map(|role| vec![role])
            }
            // Its cases are versions of the same code, so what holds of one holds of all.
            Op::Match { kind: MatchKind::Equivalent, ref cases, default, .. } => {
                let mut bodies = cases.iter().map(|case| case.body).chain([default]);
                bodies.find_map(|body| self.body(body)?.into_iter().collect())
            }
            Op::Seg(ref seg) => self.kernel(seg, self.function.pattern(stm)),
            _ => None,
        }
    }

    fn kernel(&self, seg: &SegOp, pattern: &[VarId]) -> Option<Vec<Role>> {
        let (dims, reducers) = (seg.dims(), seg.kind.reducers());
        let (row, _) = *seg.space.iter().find(|&&(_, size)| size == self.count.into())?;
        // A reduction of one segment may have a dimension of one in front.
        let is_total =
            !reducers.is_empty() && (dims == [self.count.into()] || dims == [1i64.into(), self.count.into()]);
        let mut is_plain = seg.level == Level::Thread
            && matches!(seg.kind, SegKind::Map | SegKind::Reduce(_))
            && (is_total || self.are_same(&dims[1..]))
            && self.reads_own_rows(seg, row);
        for reducer in &reducers {
            is_plain &= self.are_same(&reducer.neutral);
            self.function.for_each_use_in(reducer.body, &mut |var| is_plain &= !self.depends(seg, row, var));
        }
        let totals =
            reducers.iter().filter(|_| is_total).map(|reducer| self.operation(reducer).map(Role::Total));
        let rows =
            pattern[totals.clone().count()..].iter().map(|&var| self.has_rows(var)?.then_some(Role::Rows));
        totals.chain(rows).collect::<Option<_>>().filter(|_| is_plain)
    }

    /// Whether a variable in a kernel depends on the division.
    fn depends(&self, seg: &SegOp, row: VarId, var: VarId) -> bool {
        self.roles.contains_key(&var) || var == row || var == seg.flat_index
    }

    fn reads_own_rows(&self, seg: &SegOp, row: VarId) -> bool {
        let function = self.function;
        let is_own_row = |stm: StmId| {
            let mut dependent = 0;
            function.for_each_own_use(stm, &mut |var| dependent += usize::from(self.depends(seg, row, var)));
            match function[stm].op {
                Op::Index { array, ref slice } if self.role(array.into()) == Some(Role::Rows) => {
                    slice.first() == Some(&DimIndex::Fix(row.into())) && dependent == 2
                }
                _ => dependent == 0,
            }
        };
        function.statements_in(seg.body).all(is_own_row)
            && function[seg.body].results.iter().all(|result| {
                result.form == ResultForm::Plain
                    && result.value.var().is_none_or(|var| !self.depends(seg, row, var))
            })
    }

    /// The one operation that is all that a reduction's operator does.
    fn operation(&self, reducer: &Reducer) -> Option<ScalarOp> {
        let body = &self.function[reducer.body];
        let (&[stm], &[left, right], [result]) = (&body.stms[..], &body.params[..], &body.results[..]) else {
            return None;
        };
        let Op::Scalar { op, ref args } = self.function[stm].op else { return None };
        let is_result = result.value == self.function.pattern(stm)[0].into();
        (is_result && reducer.shape.is_empty() && args[..] == [left.into(), right.into()]).then_some(op)
    }
}
