//! What the analysis of one function must know about the others.

use syncut_ir::{Function, FunctionId, LoopForm, Op, Operator, Program, SideTable, StmId};

/// What a function does, with its callees, and who calls it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FunctionFacts {
    /// It works with arrays, kernels or traces, so a call cannot move.
    pub host_only: bool,
    /// It may fail, print or never return, so a call keeps its place among other such statements.
    pub has_effects: bool,
    /// It has a loop.
    pub loops: bool,
    /// It multiplies floats.
    pub multiplies_floats: bool,
    /// Another function calls it.
    pub called: bool,
    /// A kernel calls it, so it must not be given kernels of its own.
    pub runs_in_kernel: bool,
}

/// [`FunctionFacts`] for every function of a program.
#[derive(Clone, Debug)]
pub struct CallFacts(SideTable<FunctionId, FunctionFacts>);

impl CallFacts {
    /// Works out the facts along the call graph.
    pub fn of(program: &Program) -> Self {
        let order = program.callees_first();
        let mut facts = Self(order.iter().map(|&id| (id, FunctionFacts::default())).collect());
        for &id in &order {
            let function = &program[id];
            let has_arrays = function.variables().any(|var| function.ty(var).scalar().is_none());
            let mut own = FunctionFacts { host_only: has_arrays, ..FunctionFacts::default() };
            for stm in function.statements() {
                own.has_effects |= facts.has_own_effect(program, function, stm);
                match &function[stm].op {
                    Op::Call(call) => {
                        let callee = facts.0[program.callee(call)];
                        own.host_only |= callee.host_only;
                        own.loops |= callee.loops;
                        own.multiplies_floats |= callee.multiplies_floats;
                    }
                    Op::Trace { .. } | Op::Size(_) | Op::Seg(_) | Op::Gpu(_) => own.host_only = true,
                    Op::Loop { .. } => own.loops = true,
                    Op::Scalar { op, .. } => own.multiplies_floats |= op.operator() == Operator::FMul,
                    _ => {}
                }
            }
            facts.0[id] = own;
        }
        for &id in order.iter().rev() {
            let function = &program[id];
            let callee = |stm: StmId| match &function[stm].op {
                Op::Call(call) => Some(program.callee(call)),
                _ => None,
            };
            for called in function.statements().filter_map(callee) {
                facts.0[called].called = true;
                facts.0[called].runs_in_kernel |= facts.0[id].runs_in_kernel;
            }
            let device_bodies = function.statements().flat_map(|stm| function.device_bodies(stm));
            for called in device_bodies.flat_map(|body| function.statements_in(body)).filter_map(callee) {
                facts.0[called].runs_in_kernel = true;
            }
        }
        facts
    }

    /// The facts about one function.
    pub fn function(&self, id: FunctionId) -> FunctionFacts {
        self.0[id]
    }

    /// Whether a statement, apart from those inside it, may fail, print or never end.
    pub fn has_own_effect(&self, program: &Program, function: &Function, stm: StmId) -> bool {
        match &function[stm].op {
            Op::Assert { .. } | Op::Trace { .. } => true,
            Op::Loop { form, .. } => !matches!(form, LoopForm::For(_)),
            Op::Call(call) => self.0[program.callee(call)].has_effects,
            op => op.may_divide_by_zero(),
        }
    }
}
