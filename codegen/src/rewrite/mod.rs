//! Rewrites a program as its migration table says, in the steps that [`Stage`] lists.

mod absorb;
mod cleanup;
mod in_kernel;
mod merge;
mod migrate;
mod residence;
mod safeguard;
mod sink;

use std::borrow::Cow;

use syncut_analysis::{BackEnd, CallFacts, MigrationStatus, MigrationTable, forward_known_elements, is_read};
use syncut_ir::{Function, Op, Program, StmId};

/// A step of the rewrite. Each leaves a valid program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Each moved statement gets a kernel of its own, unless its users compute it for themselves.
    Migrate,
    /// Reads and kernels move into the branches that need them.
    Sink,
    /// Neighbouring kernels are fused, and take in writes of single elements.
    Merge,
    /// Waits are added where another back end would report a failure late.
    Safeguard,
}

impl Stage {
    /// Every step, in order.
    pub const ALL: [Self; 4] = [Self::Migrate, Self::Sink, Self::Merge, Self::Safeguard];
}

/// The program after the steps up to `last`. The table must be its own, made for the same back end.
pub fn rewrite(program: &Program, table: &MigrationTable, back_end: BackEnd, last: Stage) -> Program {
    let facts = CallFacts::of(program);
    let mut waits = safeguard::Waits::new(program);
    let rewritten = program.map_functions(|id, original| {
        let table = table.function(id);
        let original = forward_known_elements(original);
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
        if !has(&|stm| !is_unchanged(stm)) && !may_sink() {
            return if let Cow::Owned(forwarded) = original { Some(forwarded) } else { None };
        }
        let mut function = Function::clone(&original);
        let context = Context { program, facts: &facts, last_original: original.statements().max() };
        migrate::run(&original, table, back_end, &mut function);
        cleanup::run(&context, &mut function);
        if last >= Stage::Sink {
            sink::run(&context, &mut function);
        }
        if last >= Stage::Merge {
            merge::run(&context, &mut function);
            cleanup::run(&context, &mut function);
            absorb::run(&mut function, back_end);
        }
        if last >= Stage::Safeguard && back_end != BackEnd::Syncut {
            safeguard::run(&context, &mut waits, &mut function, facts.function(id).called);
        }
        Some(function.compacted())
    });
    waits.complete(rewritten)
}

struct Context<'a> {
    program: &'a Program,
    facts: &'a CallFacts,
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
            _ => self.facts.has_own_effect(self.program, function, inner),
        })
    }
}
