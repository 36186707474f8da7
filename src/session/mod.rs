//! Keeps the pass's results from one version of a program to the next.

mod queries;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use salsa::Setter;
use syncut_analysis::{MigrationTable, Options, join_tables};
use syncut_ir::{Error, Function, Program, edit};

use queries::{Definition, Whole};

#[salsa::db]
#[derive(Clone, Default)]
struct Database {
    storage: salsa::Storage<Self>,
}

#[salsa::db]
impl salsa::Database for Database {}

/// A program that is being edited. After an edit, only what depends on it is analysed and rewritten again:
/// the function itself, and its callers and callees if what they rely on has changed.
///
/// The results are those of [`analyse_with`](crate::analyse_with) and
/// [`optimise_with`](crate::optimise_with). The unit of reuse is a function, so a program that is inlined
/// into one gains nothing.
///
/// ```
/// let program = syncut::parse(
///     "fun first (xs_1 : [2i64]i64) : {i64} = { let {a_2 : i64} = xs_1[0i64] in {a_2} }
///      fun total (xs_1 : [2i64]i64) : {i64} = { {0i64} }",
/// )?;
/// let mut session = syncut::Session::new(program, syncut::Options::default());
/// assert!(!session.optimise().to_string().contains("gpu"));
///
/// session.redefine(
///     "fun total (xs_1 : [2i64]i64) : {i64} = {
///        let {a_2 : i64} = xs_1[0i64]
///        let {b_3 : i64} = xs_1[1i64]
///        let {sum_4 : i64} = add64(a_2, b_3)
///        in {sum_4}
///      }",
/// )?;
/// // `first` is not looked at again.
/// assert!(session.optimise().to_string().contains("gpu"));
/// # Ok::<(), syncut::Error>(())
/// ```
pub struct Session {
    db: Database,
    program: Program,
    /// Those of functions that are gone. Inputs cannot be deleted, so they are used again.
    spare: Vec<Definition>,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("functions", &self.definitions().len()).finish_non_exhaustive()
    }
}

impl Session {
    /// Starts from a program. Nothing is computed until it is asked for.
    pub fn new(program: Program, options: Options) -> Self {
        Self::in_database(Database::default(), program, options)
    }

    fn in_database(db: Database, program: Program, options: Options) -> Self {
        let define = |function: &Arc<Function>| Definition::new(&db, function.clone(), function.clone());
        Whole::new(&db, edit::shared_functions(&program).iter().map(define).collect(), options);
        Self { db, program, spare: Vec::new() }
    }

    /// The program as it is now.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Reads functions in the program's dialect of the GPU IR. Each replaces the one with its name, or else
    /// is added. Only they are parsed, and their places count from the start of `definitions`.
    ///
    /// # Errors
    /// Text that cannot be read, or a program that would not be valid. The session then stays as it was.
    pub fn redefine(&mut self, definitions: &str) -> Result<(), Error> {
        edit::redefine(&self.program, definitions).map(|program| self.set_program(program))
    }

    /// Makes any other change, such as to the constants. Functions are matched by name, and what is known
    /// of an unchanged one is kept. One that has only moved in the text is rewritten, but not analysed.
    pub fn set_program(&mut self, program: Program) {
        let before = self.definitions().to_vec();
        let known = self.program.functions().zip(&before);
        let is_gone = |id, name| id != self.program.constants() && program.function_named(name).is_none();
        self.spare
            .extend(known.filter(|((id, function), _)| is_gone(*id, function.name())).map(|(_, gone)| gone));

        let mut definitions = Vec::new();
        for (position, function) in edit::shared_functions(&program).iter().enumerate() {
            let old = match before.get(position) {
                Some(&same) if same.located(&self.db).name() == function.name() => Some(same),
                _ => self
                    .program
                    .function_named(function.name())
                    .map(|id| before[id.into_raw().into_u32() as usize]),
            };
            definitions.push(match old.or_else(|| self.spare.pop()) {
                Some(definition) => self.update(definition, function),
                None => Definition::new(&self.db, function.clone(), function.clone()),
            });
        }
        if definitions != before {
            Whole::get(&self.db).set_definitions(&mut self.db).to(definitions);
        }
        self.program = program;
    }

    fn update(&mut self, definition: Definition, function: &Arc<Function>) -> Definition {
        let old = definition.located(&self.db);
        if Arc::ptr_eq(old, function) {
            return definition;
        }
        let (same_code, same_source) = (old == function, edit::have_same_source(old, function));
        if !same_code {
            definition.set_code(&mut self.db).to(function.clone());
        }
        if !(same_code && same_source) {
            definition.set_located(&mut self.db).to(function.clone());
        }
        definition
    }

    fn definitions(&self) -> &[Definition] {
        Whole::get(&self.db).definitions(&self.db)
    }

    /// The migration table of [`Self::program`].
    pub fn analyse(&self) -> MigrationTable {
        let functions = self.program.functions().zip(self.definitions());
        join_tables(functions.map(|((id, _), &definition)| (id, queries::table(&self.db, definition))))
    }

    /// The optimised program.
    pub fn optimise(&self) -> Program {
        let functions = self.definitions().iter().map(|&definition| queries::rewritten(&self.db, definition));
        edit::replace_all(&self.program, functions)
    }
}
