//! Rewrites a program as its migration table says, in the steps that [`Stage`] lists.
//!
//! The pass ends here. This crate is an internal part of `syncut`.

mod absorb;
mod anchor;
mod cleanup;
mod fills;
mod in_kernel;
mod merge;
mod migrate;
mod residence;
mod safeguard;
mod sink;
mod unwrap;

use std::borrow::Cow;
use std::sync::Arc;

use syncut_analysis::{
    BackEnd, FunctionTable, MigrationStatus, MigrationTable, Surroundings, forward_known_elements, is_read,
};
use syncut_ir::edit::{self, Replacement};
use syncut_ir::{Function, Op, Program, StmId};

/// A step of the rewrite. Each leaves a valid program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Each moved statement gets a kernel of its own, unless its users compute it for themselves.
    Migrate,
    /// Reads and kernels move into the branches that need them.
    Sink,
    /// Neighbouring kernels are fused, and take in writes of single elements. So are neighbouring fills.
    Merge,
    /// For another back end, loads are tied to their kernels, and waits are added where it would report a
    /// failure late.
    Safeguard,
}

impl Stage {
    /// Every step, in order.
    pub const ALL: [Self; 4] = [Self::Migrate, Self::Sink, Self::Merge, Self::Safeguard];
}

/// The program after the steps up to `last`. The table must be its own, made for the same back end.
pub fn rewrite(program: &Program, table: &MigrationTable, back_end: BackEnd, last: Stage) -> Program {
    let functions =
        program.functions().zip(edit::shared_functions(program)).zip(Surroundings::in_program(program));
    let rewrite = |(((id, _), function), around)| {
        last.rewrite_function(function, table.function(id), &around, back_end)
    };
    edit::replace_all(program, functions.map(rewrite))
}

impl Stage {
    /// One function after the steps up to this one.
    pub fn rewrite_function(
        self,
        shared: &Arc<Function>,
        table: &FunctionTable,
        surroundings: &Surroundings,
        back_end: BackEnd,
    ) -> Replacement {
        let original = forward_known_elements(shared);
        // A read that stays a read changes nothing, unless there is a branch for it to sink into.
        let is_unchanged = |stm: StmId| match table.statement(stm).status {
            MigrationStatus::StayOnHost => original
                .pattern(stm)
                .iter()
                .all(|&var| table.variable(var).status == MigrationStatus::StayOnHost),
            _ => {
                is_read(&original, stm)
                    && table.variable(original.pattern(stm)[0]).status == MigrationStatus::UsedOnHost
            }
        };
        let has = |test: &dyn Fn(StmId) -> bool| original.host_statements().any(test);
        let may_sink = || {
            has(&|stm| matches!(original[stm].op, Op::Match { .. })) && has(&|stm| is_read(&original, stm))
        };
        let fuses_fills = self >= Stage::Merge && back_end != BackEnd::Syncut && fills::applies(&original);
        if !has(&|stm| !is_unchanged(stm)) && !may_sink() && !fuses_fills {
            let function =
                if let Cow::Owned(forwarded) = original { Arc::new(forwarded) } else { shared.clone() };
            return Replacement { function, helper: None };
        }
        let mut function = Function::clone(&original);
        let context = Context { surroundings, last_original: original.statements().max() };
        migrate::run(&original, table, &mut function);
        cleanup::run(&context, &mut function);
        if self >= Stage::Sink {
            sink::run(&context, &mut function);
        }
        if self >= Stage::Merge {
            merge::run(&context, &mut function);
            cleanup::run(&context, &mut function);
            absorb::run(&mut function, back_end);
        }
        if fuses_fills {
            fills::run(&mut function);
        }
        let mut waits = false;
        if self >= Stage::Safeguard && back_end != BackEnd::Syncut {
            anchor::run(&context, &mut function);
            waits = safeguard::run(&context, &mut function);
        }
        let helper = waits.then(|| (surroundings.wait_function.clone(), &*safeguard::WAIT_FUNCTION));
        Replacement { function: Arc::new(function.compacted()), helper }
    }
}

struct Context<'a> {
    surroundings: &'a Surroundings,
    last_original: Option<StmId>,
}

impl Context<'_> {
    /// Whether the rewrite added this statement. Only those are tidied: the rest is the user's.
    fn is_added(&self, stm: StmId) -> bool {
        Some(stm) > self.last_original
    }

    /// Whether the statement, or one inside it, may fail, print or never end.
    fn has_effects(&self, function: &Function, stm: StmId) -> bool {
        function.statement_tree(stm).any(|inner| match &function[inner].op {
            // If its check has passed, it cannot fail.
            Op::Scalar { .. } if !function[inner].certificates.is_empty() => false,
            op => self.surroundings.has_effect(op),
        })
    }
}
