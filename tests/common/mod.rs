//! What several test programs share.

#![allow(dead_code, reason = "each test program uses a part")]

pub mod case;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use syncut::{
    BackEnd, Control, CostModel, Counts, DeviceChoice, Executable, Options, Program, RunError, RunOptions,
    Value,
};

/// The files of a folder under `fixtures/` that have an extension, in order.
pub fn fixtures(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(folder);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

pub fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

pub fn load(path: &Path) -> Program {
    syncut::parse(&fs::read_to_string(path).unwrap())
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn options(model: CostModel, back_end: BackEnd) -> Options {
    let mut options = Options::default();
    (options.model, options.back_end) = (model, back_end);
    options
}

/// Every combination of cost model and back end.
pub fn all_options() -> impl Iterator<Item = Options> {
    let models = [CostModel::Time, CostModel::FewestReads].into_iter();
    models.flat_map(|model| [BackEnd::Any, BackEnd::Syncut].map(|back_end| options(model, back_end)))
}

/// What a user can see of a run: its results or its failure's message, and its traces.
#[derive(Debug, PartialEq)]
pub struct Behaviour {
    pub outcome: Result<Vec<Value>, String>,
    pub traces: Vec<String>,
}

impl Behaviour {
    fn new(outcome: Result<Vec<Value>, RunError>, traces: Vec<String>) -> Self {
        let message = |error| {
            if let RunError::Failed(failure) = error {
                failure.message
            } else {
                format!("unexpected: {error}")
            }
        };
        Self { outcome: outcome.map_err(message), traces }
    }

    /// The results on one line, or the failure's message after `error: `.
    pub fn text(&self) -> String {
        match &self.outcome {
            Ok(values) => values.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            Err(message) => format!("error: {message}"),
        }
    }
}

/// The simulated device, unless `SYNCUT_TEST_DEVICE` is `cuda`.
pub fn run_options(control: Control) -> RunOptions {
    let on_gpu = std::env::var("SYNCUT_TEST_DEVICE").is_ok_and(|device| device == "cuda");
    let mut options = RunOptions::default();
    (options.device, options.control) =
        (if on_gpu { DeviceChoice::Cuda } else { DeviceChoice::Simulated }, control);
    options
}

pub fn arguments(program: &Program, input: &str) -> Vec<Value> {
    let types = program.signature(program.entry_named("main").unwrap()).0;
    syncut::read_values(input.as_bytes(), &types).unwrap()
}

pub fn run_with(program: &Program, args: &[Value], options: &RunOptions) -> (Behaviour, Counts) {
    let mut traces = Vec::new();
    let outcome =
        Executable::load(program, options)
            .unwrap()
            .run_with(args, NonZeroUsize::MIN, &mut |line| traces.push(line.to_owned()));
    let counts = outcome.as_ref().map(|outcome| outcome.counts).unwrap_or_default();
    (Behaviour::new(outcome.map(|outcome| outcome.values), traces), counts)
}

pub fn run(program: &Program, args: &[Value], control: Control) -> (Behaviour, Counts) {
    run_with(program, args, &run_options(control))
}

pub fn interpret(program: &Program, args: &[Value]) -> Behaviour {
    let mut traces = Vec::new();
    let outcome = syncut::interpret(program, "main", args, &mut |line| traces.push(line.to_owned()));
    Behaviour::new(outcome, traces)
}

/// Microseconds, at the default prices.
pub fn overhead(counts: Counts) -> u64 {
    11 * counts.syncs + 5 * counts.launches
}
