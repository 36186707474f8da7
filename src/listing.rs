//! A migration table in a form for people, snapshots and scripts.

use std::fmt;

use serde_json::{Value, json};
use syncut_analysis::{Decision, MigrationTable, Reason};
use syncut_ir::{Function, Program, StmId, VarId};

/// The version of [`Listing::to_json`]'s format.
const JSON_VERSION: u32 = 1;

/// A program's migration table, with names. It displays with a line for each variable that a statement
/// outside the program's own kernels binds, or that a loop carries.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    program: &'a Program,
    table: &'a MigrationTable,
}

/// What a statement binds: its pattern, then the parameters of its bodies.
fn bound_by(function: &Function, stm: StmId) -> impl Iterator<Item = VarId> + '_ {
    function.pattern(stm).iter().copied().chain(function.inner_binders(stm))
}

impl<'a> Listing<'a> {
    /// Pairs a table with the program that it was made for.
    pub fn new(program: &'a Program, table: &'a MigrationTable) -> Self {
        Self { program, table }
    }

    /// The whole table as JSON, with every statement and every variable.
    pub fn to_json(&self) -> String {
        let functions = self.program.functions().map(|(id, function)| {
            let table = self.table.function(id);
            let variable = |var: VarId| {
                let Decision { status, reason, .. } = table.variable(var);
                json!({
                    "name": function.name_of(var),
                    "type": function.show_type(function.ty(var)),
                    "status": status.to_string(),
                    "reason": reason.to_string(),
                })
            };
            let statement = |stm: StmId| {
                json!({
                    "line": function.origin(stm).position.map(|position| position.line),
                    "moves": self.table.should_move_stm(id, stm),
                    "reason": table.statement(stm).reason.to_string(),
                    "variables": bound_by(function, stm).map(variable).collect::<Value>(),
                })
            };
            json!({
                "name": (id != self.program.constants()).then(|| function.name()),
                "parameters": function.params().iter().copied().map(variable).collect::<Value>(),
                "statements": function.statements().map(statement).collect::<Value>(),
            })
        });
        format!("{:#}", json!({ "version": JSON_VERSION, "functions": functions.collect::<Value>() }))
    }
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, function) in self.program.functions() {
            let variables = function.statements().flat_map(|stm| bound_by(function, stm));
            let rows = variables.map(|var| (var, self.table.function(id).variable(var)));
            let rows = rows.filter(|(_, decision)| decision.reason != Reason::InsideKernel);
            let rows: Vec<_> = rows.map(|(var, decision)| (function.name_of(var), decision)).collect();
            let Some(width) = rows.iter().map(|(name, _)| name.chars().count().min(40)).max() else {
                continue;
            };
            writeln!(f, "{}", if id == self.program.constants() { "(constants)" } else { function.name() })?;
            for (name, Decision { status, reason, .. }) in rows {
                writeln!(f, "  {name:width$}  {status:12}  {reason}")?;
            }
        }
        Ok(())
    }
}
