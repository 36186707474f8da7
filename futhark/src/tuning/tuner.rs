//! Tunes one entry point: chooses the knobs, runs the search on real trials, and says what came of it.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use syncut::{Program, RunError, Value};

use super::knobs::{self, Knob};
use super::search::{self, Findings, Rejection};
use super::trial::{Subject, Trials};
use super::{Tuning, file};

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message explains it")]
pub enum TuneError {
    #[error("there is no entry point `{0}`")]
    Entry(String),
    #[error(transparent)]
    Sizes(#[from] RunError),
    #[error("cannot write a temporary file: {0}")]
    Temporary(io::Error),
    #[error("the program could not even be timed as it is within --time-limit")]
    TooSlow,
    #[error("result {0} differs between two runs with the same settings, so others cannot be checked")]
    Differs(usize),
    #[error("{0}")]
    Failed(String),
}

/// What to tune, and within which limits.
pub struct Tuner<'a> {
    /// The program as it was read, and its text.
    pub program: (&'a Program, &'a str),
    /// The options of the pass.
    pub pass: syncut::Options,
    /// The entry point.
    pub entry: &'a str,
    /// The settings to start from, and to beat.
    pub start: Tuning,
    /// The sizes that are not to be tuned.
    pub fixed_sizes: Vec<&'a str>,
    /// Whether the form of loops is not to be tuned.
    pub has_fixed_loops: bool,
    /// Whether results must be the very same, and not just within [`Value::rounding_tolerance`].
    pub is_exact: bool,
    /// How long it may take.
    pub budget: Duration,
    /// The `syncut` command, which runs each trial.
    pub command: &'a Path,
    /// Further options for its `run`.
    pub flags: Vec<String>,
}

/// The settings to keep, and why.
pub struct Tuned {
    /// The winner, or else the settings at the start.
    pub settings: Tuning,
    /// A clause such as `nothing was faster`.
    pub summary: String,
}

impl Tuner<'_> {
    /// Checks what needs no device, and gives the types of the arguments.
    pub fn check(&self) -> Result<(), TuneError> {
        let (program, _) = self.program;
        self.entry_in(program)?;
        Ok(file::check_values(program, &self.start.sizes)?)
    }

    /// Searches, and hands `progress` a line about each trial.
    pub fn tune(self, arguments: &[Value], progress: &dyn Fn(&str)) -> Result<Tuned, TuneError> {
        let ((program, ir), began) = (self.program, Instant::now());
        let knobs = self.knobs(&|| began.elapsed() < self.budget / 4)?;
        let subject = Subject {
            program,
            result_types: program.signature(self.entry_in(program)?).1,
            command: self.command,
            flags: &self.flags,
            progress,
            tolerance: if self.is_exact { |_| 0.0 } else { Value::rounding_tolerance },
        };
        let mut trials = Trials::new(subject, ir, arguments, began).map_err(TuneError::Temporary)?;
        match search::search(&mut trials, &self.start, &knobs, self.budget) {
            Ok(findings) => Ok(conclude(findings, self.start)),
            Err(Rejection::TooSlow) => Err(TuneError::TooSlow),
            Err(Rejection::Differs(number)) => Err(TuneError::Differs(number)),
            Err(Rejection::Failed(error)) => Err(TuneError::Failed(error)),
        }
    }

    fn entry_in(&self, program: &Program) -> Result<syncut::FunctionId, TuneError> {
        program.entry_named(self.entry).ok_or_else(|| TuneError::Entry(self.entry.into()))
    }

    /// All loops at once, then the sizes, then single loops.
    fn knobs(&self, has_time: &dyn Fn() -> bool) -> Result<Vec<Knob>, TuneError> {
        let optimised = syncut::optimise_with(self.program.0, &self.pass);
        let entry = self.entry_in(&optimised)?;
        let is_fixed = |name: &str| self.fixed_sizes.contains(&name);
        let mut all: Vec<_> = knobs::for_sizes(&optimised, entry, &is_fixed, has_time).collect();
        if !self.has_fixed_loops {
            all.insert(0, knobs::for_loops(self.entry));
            all.extend(knobs::for_each_loop(&optimised, entry));
        }
        Ok(all)
    }
}

fn conclude(findings: Findings, start: Tuning) -> Tuned {
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let ([before, after], settings) = (findings.times.map(milliseconds), findings.winner);
    let mut summary = if settings == start {
        "nothing was faster".into()
    } else {
        format!("{before:.3} ms became {after:.3} ms")
    };
    if findings.was_cut_short {
        summary += ", and the time ran out before all had been tried";
    }
    Tuned { settings, summary }
}
