//! Futhark's server protocol, as every release from 0.25.27 to 0.27.1 has it, over syncut's runtime.

mod calls;
mod protocol;
mod questions;
mod restart;
mod values;
mod variables;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use calls::Results;
pub use protocol::Ending;
use syncut::{Context, Program, RunOptions};
use variables::Variables;

use crate::instance::{Instance, Log, Settings, lock};
use crate::refusal::{Answer, Refusal};

/// Each command, with the words that it takes.
const USAGES: [&str; 35] = [
    "types",
    "entry_points",
    "inputs ENTRY",
    "output ENTRY",
    "outputs ENTRY",
    "attributes ENTRY",
    "call ENTRY OUTPUT... INPUT...",
    "restore FILE [VARIABLE TYPE]...",
    "store FILE VARIABLE...",
    "free VARIABLE...",
    "rename OLD NEW",
    "kind TYPE",
    "type VARIABLE",
    "fields TYPE",
    "new VARIABLE TYPE FIELD...",
    "project TO FROM FIELD",
    "rank TYPE",
    "elemtype TYPE",
    "shape VARIABLE",
    "new_array VARIABLE TYPE SIZE... ELEMENT...",
    "index TO FROM INDEX...",
    "set ARRAY ELEMENT INDEX...",
    "zip VARIABLE TYPE ARRAY...",
    "unzip FROM TO...",
    "variants TYPE",
    "variant VARIABLE",
    "construct VARIABLE TYPE VARIANT PAYLOAD...",
    "destruct FROM TO...",
    "clear",
    "pause_profiling",
    "unpause_profiling",
    "report",
    "tuning_params ENTRY",
    "tuning_param_class NAME",
    "set_tuning_param NAME VALUE",
];

/// A program, and the values that its client has named. They stay on the device.
pub struct Server {
    instance: Instance,
    /// By entry point.
    results: HashMap<String, Results>,
    variables: Variables,
    /// The lines that were logged since the last answer.
    logged: Arc<Mutex<Vec<String>>>,
    /// The files that `store` must not replace.
    inputs: Vec<PathBuf>,
    has_plain_sizes: bool,
}

impl Server {
    /// Opens the device for a program, as it is written. `inputs` are the files that it was read from.
    pub fn new(
        program: Program,
        options: RunOptions,
        settings: &Settings,
        inputs: Vec<PathBuf>,
    ) -> Result<Self, Refusal> {
        let logged = Arc::new(Mutex::new(Vec::new()));
        // Futhark's tools read traces and the log from the answers.
        let lines = logged.clone();
        let log: Log = Arc::new(move |line| lock(&lines).push(line.into()));
        let mut instance = Instance::new(program, options, settings, log)?;
        let results = calls::results_of(&mut instance)?;
        Ok(Self {
            instance,
            results,
            variables: Variables::default(),
            logged,
            inputs,
            has_plain_sizes: false,
        })
    }

    /// Lists tunable sizes without their function's name in front, which Futhark's servers have.
    #[must_use]
    pub fn with_plain_sizes(self) -> Self {
        Self { has_plain_sizes: true, ..self }
    }

    /// The runtime's context, which knows the device.
    pub fn context(&self) -> &Context {
        &self.instance.context
    }

    /// Carries out a command, and gives the lines of its answer.
    fn execute(&mut self, words: &[&str]) -> Answer<Vec<String>> {
        if let Some(answer) = self.describe(words)? {
            return Ok(answer);
        }
        match *words {
            ["call", entry, ref names @ ..] => self.call(entry, names)?,
            ["report"] => return Ok(vec![self.instance.report()?]),
            ["restore", file, ref pairs @ ..] if pairs.len() % 2 == 0 => self.restore(file, pairs)?,
            ["store", file, ref names @ ..] => self.store(file, names)?,
            ["free", ref names @ ..] => self.variables.free(names)?,
            ["rename", old, new] => self.variables.rename(old, new)?,
            ["new" | "zip", name, ty, ref fields @ ..] => self.record(name, ty, fields)?,
            ["project", to, from, field] => self.project(to, from, field)?,
            ["unzip", from, ref names @ ..] => self.unzip(from, names)?,
            ["construct", name, ty, variant, ref payload @ ..] => {
                self.construct(name, ty, variant, payload)?
            }
            ["destruct", from, ref names @ ..] => self.destruct(from, names)?,
            ["new_array", name, ty, ref rest @ ..] => self.new_array(name, ty, rest)?,
            ["index", to, from, ref indices @ ..] => self.index(to, from, indices)?,
            ["set", array, element, ref indices @ ..] => self.set(array, element, indices)?,
            ["clear"] => self.instance.context.clear_caches()?,
            ["pause_profiling"] => self.instance.pause_profiling(true),
            ["unpause_profiling"] => self.instance.pause_profiling(false),
            ["set_tuning_param", name, value] => self.instance.set_size(name, integer(value)?)?,
            [] => return Err(Refusal::EmptyLine),
            [command, ..] => {
                let usage = USAGES.into_iter().find(|usage| usage.split(' ').next() == Some(command));
                return Err(usage.map_or_else(|| Refusal::Unknown("command", command.into()), Refusal::Usage));
            }
        }
        Ok(Vec::new())
    }
}

fn integer(word: &str) -> Answer<i64> {
    word.parse().map_err(|_| Refusal::NotInteger(word.into()))
}
