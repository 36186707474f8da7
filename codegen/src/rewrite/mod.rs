//! Rewrites a program as its migration table says: `migrate`, then `merge`, then `cleanup`.

mod cleanup;
mod merge;
mod migrate;
mod residence;

use syncut_analysis::{CallFacts, MigrationStatus, MigrationTable};
use syncut_ir::{Function, Program, StmId};

/// A step of the rewrite. Each leaves a valid program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Each moved statement gets a kernel of its own.
    Migrate,
    /// Neighbouring kernels are fused.
    Merge,
    /// What the other steps added in vain is removed.
    Cleanup,
}

/// The program with its statements moved as `table`, which must be its own, says.
pub fn rewrite(program: &Program, table: &MigrationTable) -> Program {
    rewrite_until(program, table, Stage::Cleanup)
}

/// [`rewrite`], stopping after `last`.
pub fn rewrite_until(program: &Program, table: &MigrationTable, last: Stage) -> Program {
    let facts = CallFacts::of(program);
    program.map_functions(|id, original| {
        let table = table.function(id);
        let mut function = original.clone();
        if original.statements().all(|stm| table.statement(stm).status == MigrationStatus::StayOnHost) {
            return function;
        }
        let context = Context { program, facts: &facts, last_original: original.statements().max() };
        migrate::run(original, table, &mut function);
        if last >= Stage::Merge {
            merge::run(&context, &mut function);
        }
        if last >= Stage::Cleanup {
            cleanup::run(&context, &mut function);
        }
        function.compacted()
    })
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
        function.statement_tree(stm).any(|inner| self.facts.has_own_effect(self.program, function, inner))
    }
}
