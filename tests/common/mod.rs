//! What several tests share.

pub mod case;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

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

    /// Like `==`, but the two zeros of a float are the same, and so are all NaNs.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let has_same_outcome = match (&self.outcome, &other.outcome) {
            (Ok(a), Ok(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.agrees_with(b, 0.0)),
            (a, b) => a == b,
        };
        has_same_outcome && self.traces == other.traces
    }

    /// The results on one line, or the failure's message after `error: `.
    pub fn text(&self) -> String {
        match &self.outcome {
            Ok(values) => values.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            Err(message) => format!("error: {message}"),
        }
    }
}

/// The simulated device, unless `SYNCUT_TEST_DEVICE` is `cuda` or `cpu`.
pub fn run_options(control: Control) -> RunOptions {
    let device = match std::env::var("SYNCUT_TEST_DEVICE").as_deref() {
        Ok("cuda") => DeviceChoice::Cuda,
        Ok("cpu") => DeviceChoice::Cpu,
        Ok("sim") | Err(_) => DeviceChoice::Simulated,
        Ok(other) => panic!("SYNCUT_TEST_DEVICE must be `cuda`, `cpu` or `sim`, not `{other}`"),
    };
    let mut options = RunOptions::default();
    (options.device, options.control, options.repeatable) = (device, control, true);
    // Many tests compile the same kernels.
    options.cache =
        Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kernels-{}", std::process::id())));
    options
}

pub fn arguments(program: &Program, input: &str) -> Vec<Value> {
    let types = program.signature(program.entry_named("main").unwrap()).0;
    syncut::read_values(input.as_bytes(), &types).unwrap()
}

/// A run that fails has no counts.
pub fn run_with(program: &Program, args: &[Value], options: &RunOptions) -> (Behaviour, Option<Counts>) {
    let mut traces = Vec::new();
    let outcome =
        Executable::load(program, options)
            .unwrap()
            .run_with(args, NonZeroUsize::MIN, &mut |line| traces.push(line.to_owned()));
    let counts = outcome.as_ref().ok().map(|outcome| outcome.counts);
    (Behaviour::new(outcome.map(|outcome| outcome.values), traces), counts)
}

pub fn run(program: &Program, args: &[Value], control: Control) -> (Behaviour, Option<Counts>) {
    run_with(program, args, &run_options(control))
}

/// The oracle. It may fail the program's own checks, but nothing else: runs would agree with any nonsense.
pub fn interpret(program: &Program, args: &[Value]) -> Behaviour {
    let mut traces = Vec::new();
    let outcome = syncut::interpret(program, "main", args, &mut |line| traces.push(line.to_owned()));
    assert!(matches!(outcome, Ok(_) | Err(RunError::Failed(_))), "the interpreter gave {outcome:?}");
    Behaviour::new(outcome, traces)
}

/// Microseconds, at the default prices.
pub fn overhead(counts: Counts) -> u64 {
    11 * counts.syncs + 5 * (counts.launches - counts.speculative)
}

/// Runs the calling test again in a process of its own, unless this is that process. A fault kills every context on
/// its card, so a test that causes one starts with this.
pub fn ran_in_own_process() -> bool {
    const MARK: &str = "SYNCUT_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return false;
    }
    let (test, mut command) = (std::thread::current(), Command::new(std::env::current_exe().unwrap()));
    let output = command.args(["--exact", test.name().unwrap(), "--include-ignored"]).env(MARK, "").output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
    true
}
