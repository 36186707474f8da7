//! Lowers a program to a plan, one statement after another. Nothing that is emitted is looked at again.
//!
//! A [`Scope`] says what each variable has become, and the [`Builder`] takes the instructions. What cannot be decided
//! at a statement is decided ahead of it, by an analysis of its own: [`inlining`], [`carried`], [`interleaving`],
//! [`homes`] and [`concatenation`].

mod accumulate;
mod basic;
mod branch;
mod call;
mod carried;
mod chosen_rows;
mod combine;
mod concatenation;
mod entry;
mod exact_versions;
mod histogram;
mod homes;
mod inlining;
mod interleaving;
mod loops;
mod parallel;
mod scope;
mod sizes;
mod slot;
mod wide_scan;

use scope::{Constants, Lowering, Scope, Value};
use syncut_ir::{BodyId, Error, FunctionId, Op, PrimType, Program, SegKind, SegOp, Stm, StmId, descend};

use crate::build::{Builder, Level};
use crate::options::Options;
use crate::plan::Plan;

/// The plan for some entry points of a program, or else the first construct that the back end does not support.
pub(crate) fn lower(program: &Program, entries: &[FunctionId], options: &Options) -> Result<Plan, Error> {
    let lowering = Lowering::new(program, options);
    let mut b = Builder::new(Plan::new(options.target));

    let id = program.constants();
    let none = Constants::new();
    let (setup, constants) = b.fragment(|b| Scope::new(&lowering, id, &none).body(b, program[id].body(), []));
    b.plan.setup = setup.into();
    let constants = constants.into_iter().enumerate().collect();

    for &id in entries {
        entry::lower(&mut b, &Scope::new(&lowering, id, &constants));
    }
    while let Some((id, func)) = lowering.next_host_func() {
        b.plan.host_funcs[func] = call::host_func(&mut b, &Scope::new(&lowering, id, &constants));
    }
    let mut plan = b.finish()?;
    exact_versions::mark(&mut plan);
    Ok(plan)
}

impl Scope<'_> {
    /// Emits a body's statements, and gives its results.
    fn body(&self, b: &mut Builder, body: BodyId, args: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let joined = match b.level() {
            Level::Host => concatenation::in_body(self.function, body),
            _ => Default::default(),
        };
        let (body, outer) = (&self.function[body], b.origin.clone());
        self.bind_all(&body.params, args);
        for &stm in &body.stms {
            for whole in joined.get(&stm).into_iter().flatten() {
                whole.allocate(b, self);
            }
            descend(|| self.statement(b, stm));
        }
        b.origin = outer;
        body.results.iter().map(|result| self.value(result.value)).collect()
    }

    fn statement(&self, b: &mut Builder, id: StmId) {
        let stm = &self.function[id];
        b.origin = self.function.origin(id).clone();
        if b.level() == Level::Host {
            let gives_certificate =
                stm.pattern.iter().any(|&var| self.function.ty(var).element() == PrimType::Unit);
            // A kernel of one thread is host code that has moved, with checks that guard what follows.
            b.certifies = gives_certificate || matches!(stm.op, Op::Gpu(_));
        }
        let values = match &stm.op {
            Op::Match { scrutinees, cases, default, .. } => {
                branch::lower(b, self, &stm.pattern, scrutinees, cases, *default)
            }
            Op::Loop { inits, form, body } => {
                loops::lower(b, self, inits, *form, *body, stm.has_attribute("syncut(host)"))
            }
            Op::Call(call) => call::lower(b, self, id, call),
            Op::WithAcc { inputs, body } => accumulate::with_acc(b, self, inputs, *body),
            Op::Seg(seg) => seg_op(b, self, stm, seg),
            Op::Gpu(body) => parallel::one_thread(b, self, &stm.pattern, *body),
            op => vec![basic::lower(b, self, op, stm.pattern[0])],
        };
        self.bind_all(&stm.pattern, values);
    }
}

fn seg_op(b: &mut Builder, s: &Scope<'_>, stm: &Stm, seg: &SegOp) -> Vec<Value> {
    let pattern = &stm.pattern;
    if b.level() == Level::Thread {
        b.refuse("a parallel operation inside an accumulator's operator");
    }
    let results = match &seg.kind {
        SegKind::Map => parallel::map(b, s, pattern, seg),
        SegKind::Reduce(reducers) => combine::reduce(b, s, stm, seg, reducers),
        SegKind::Scan(reducers, post) => combine::scan(b, s, pattern, seg, reducers, *post),
        SegKind::Hist(ops) => histogram::lower(b, s, seg, ops),
    };
    // A reduction with no segments gives scalars.
    results
        .into_iter()
        .map(|value| if let Value::Array(view) = value { Value::at(b, view) } else { value })
        .collect()
}
