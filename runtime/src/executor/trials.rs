//! Runs an entry point for its time alone, and puts the winning choices into effect.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use syncut_codegen::Control;
use syncut_codegen::plan::{Atom, HostReason, Plan, Reg, RegType, Shape, slot};
use syncut_ir::PrimType;

use super::{Executor, Passed, Runner};
use crate::choices::{Attempt, Card, Choice, Class, Comparison, Measurement, RUNS_IN_TRIAL};
use crate::device::Device;
use crate::error::{RunError, RunResult};
use crate::meter::Tracer;

/// A trial is given up once it has taken this many times the best so far, and this long besides.
const PATIENCE: (u32, Duration) = (2, Duration::from_millis(5));
/// A run of this length is timed well enough by itself.
const LONG_RUN: Duration = Duration::from_millis(50);
/// A trial may hold a quarter more memory than was held before the first, and this much.
const SPARE_BYTES: u64 = 64 << 20;
/// How long a series of runs may spend on trials, and on waiting for their code, before it goes on.
const SETTLING: Duration = Duration::from_secs(6);

/// The limits of the trial that is running, and what it has seen.
pub(super) struct Trial {
    card: Arc<dyn Card>,
    start: Instant,
    allowed: Option<Duration>,
    /// The time that has gone on loading kernels and on new memory, which later runs will not need.
    set_up: Duration,
    most_bytes: u64,
    /// The comparisons that each truth value depends on.
    sources: FxHashMap<Reg, Vec<Comparison>>,
    decisive: Vec<Comparison>,
    /// Whether it is to look for other shapes, and those that it has found.
    pub proposes: bool,
    shapes: BTreeSet<Shape>,
}

impl Trial {
    pub fn note_set_up(&mut self, time: Duration) {
        self.set_up += time;
    }

    /// Whether there is room for an arena.
    pub fn admits(&self, bytes: u64) -> bool {
        self.check_room(bytes).is_ok()
    }

    /// Notes a shape for a later trial, if that will have room for its arena.
    pub fn propose(&mut self, shape: Shape, arena_bytes: u64) -> bool {
        let fits = self.admits(arena_bytes);
        self.shapes.extend(fits.then_some(shape));
        fits
    }

    pub fn check_time(&self) -> RunResult<()> {
        if self.allowed.is_some_and(|allowed| self.start.elapsed() > allowed + self.set_up) {
            return Err(RunError::Request("the trial is too slow".into()));
        }
        Ok(())
    }

    pub fn allocate<T>(&mut self, bytes: u64, allocate: impl FnOnce() -> RunResult<T>) -> RunResult<T> {
        self.check_room(bytes)?;
        let start = Instant::now();
        let buffer = allocate();
        self.set_up += start.elapsed();
        buffer
    }

    fn check_room(&self, bytes: u64) -> RunResult<()> {
        if self.card.memory_use().live.saturating_add(bytes) > self.most_bytes {
            return Err(RunError::OutOfMemory("the trial takes too much".into()));
        }
        Ok(())
    }

    /// Follows comparisons with thresholds through the logic that combines them. `values` are those of `args`.
    pub fn note_computation(&mut self, plan: &Plan, dst: Reg, args: [Atom; 3], values: [i64; 3]) {
        if plan.registers[dst] != RegType::Scalar(PrimType::Bool) {
            return;
        }
        let threshold = plan.thresholds.iter().position(|threshold| args[0] == threshold.reg.into());
        let own = threshold.map(|threshold| Comparison { threshold, least: values[0], size: values[1] });
        let mut sources = Vec::from_iter(own);
        for arg in args {
            extend_distinct(&mut sources, self.sources_of(arg));
        }
        self.sources.insert(dst, sources);
    }

    pub fn note_branch(&mut self, condition: Atom) {
        let sources = self.sources_of(condition).to_vec();
        extend_distinct(&mut self.decisive, &sources);
    }

    fn sources_of(&self, atom: Atom) -> &[Comparison] {
        atom.reg().and_then(|reg| self.sources.get(&reg)).map_or(&[], Vec::as_slice)
    }
}

/// Keeps one comparison for each threshold and outcome: that of the largest size.
fn extend_distinct(all: &mut Vec<Comparison>, more: &[Comparison]) {
    let kind = |comparison: &Comparison| (comparison.threshold, comparison.size >= comparison.least);
    for new in more {
        match all.iter_mut().find(|known| kind(known) == kind(new)) {
            Some(known) => known.size = known.size.max(new.size),
            None => all.push(*new),
        }
    }
}

fn class_of(entry: usize, control: Control, args: &[Passed]) -> Class {
    let mut sizes = vec![u64::from(control == Control::Auto)];
    for arg in args {
        match arg {
            Passed::Scalar(scalar) if scalar.ty().is_integer() => sizes.push(scalar.as_i64().unsigned_abs()),
            Passed::Scalar(_) => {}
            Passed::Array(_, shape) => sizes.extend(shape.iter().map(|&size| size as u64)),
        }
    }
    Class::new(entry, sizes.into_iter())
}

/// When trials are run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trials {
    Never,
    /// One at most, if the calls so far have earned it.
    IfDue,
    /// All of them, within [`SETTLING`].
    Now,
}

impl<D: Device> Executor<D> {
    /// Makes the choices for a call with these arguments, which are left as they are.
    pub(super) fn choose(
        &mut self,
        entry: usize,
        args: &[Passed],
        trials: Trials,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let loading = self.meter.device().loading_time();
        let Some(chooser) = self.chooser.as_mut().filter(|_| self.regions.is_free()) else {
            self.apply(Arc::default());
            return Ok(());
        };
        let (class, start) = (class_of(entry, self.regions.wishes.control, args), Instant::now());
        match trials {
            // They would be among what is timed.
            _ if self.meter.stopwatch.is_running => {}
            Trials::IfDue if chooser.is_trial_due(&class, loading) => {
                if self.meter.await_compiling(Duration::ZERO) {
                    self.try_next(entry, &class, args, trace)?;
                }
            }
            Trials::Now => {
                while start.elapsed() < SETTLING
                    && let Some(tried) = self.try_next(entry, &class, args, trace)?
                {
                    if tried.proposes {
                        self.meter.await_compiling(SETTLING.saturating_sub(start.elapsed()));
                    }
                }
            }
            Trials::Never | Trials::IfDue => {}
        }
        if let Some(chooser) = &mut self.chooser {
            let choice = chooser.choice(&class);
            self.apply(choice);
        }
        Ok(())
    }

    fn apply(&mut self, choice: Arc<Choice>) {
        let thresholds = &self.plan.thresholds;
        let defaults =
            self.choice.thresholds.keys().filter_map(|&at| Some((at, thresholds.get(at)?.default)));
        for (at, value) in defaults.chain(choice.thresholds.iter().map(|(&at, &value)| (at, value))) {
            if let Some(threshold) = thresholds.get(at) {
                self.registers.scalars[slot(threshold.reg)] = value as u64;
            }
        }
        self.choice = choice;
    }

    /// Runs the next trial, if there is one.
    fn try_next(
        &mut self,
        entry: usize,
        class: &Class,
        args: &[Passed],
        trace: Tracer<'_>,
    ) -> RunResult<Option<Attempt>> {
        let Some(chooser) = &mut self.chooser else { return Ok(None) };
        let Some((attempt, to_beat)) = chooser.next_trial(class) else { return Ok(None) };
        let card = chooser.card.clone();
        // What earlier calls have to report is the caller's, and must not be dropped with the trial's own.
        self.finish(trace)?;
        let start = Instant::now();
        let declined = std::mem::take(&mut self.regions.declined);
        self.apply(attempt.choice.clone().into());
        let measurement = self.measure(entry, args, to_beat, attempt.proposes, &card);
        let in_trial = std::mem::replace(&mut self.regions.declined, declined);
        let mut measurement = measurement?;
        measurement.was_compiling = in_trial.values().any(|reason| *reason == HostReason::Compiling);
        measurement.has_met_regions = !in_trial.is_empty();
        self.stand_in.missed.clear();
        log::debug!(
            "a trial of {:?} took {:?}, and left {in_trial:?} to the host",
            attempt.choice,
            measurement.time
        );
        if let Some(chooser) = &mut self.chooser {
            chooser.record(class, &measurement, start.elapsed());
        }
        Ok(Some(attempt))
    }

    /// Only a fault of the device is an error.
    fn measure(
        &mut self,
        entry: usize,
        args: &[Passed],
        to_beat: Option<Duration>,
        proposes: bool,
        card: &Arc<dyn Card>,
    ) -> RunResult<Measurement> {
        let allowed = to_beat.map(|best| PATIENCE.0 * best + PATIENCE.1);
        let (regions, mut measurement) = (self.meter.counts.regions, Measurement::default());
        if to_beat.is_none() {
            let peak = card.memory_use().peak;
            self.bytes_for_trials = peak + peak / 4 + SPARE_BYTES;
        }
        // The defaults are what calls run with anyway.
        let most_bytes = if to_beat.is_some() { self.bytes_for_trials } else { u64::MAX };
        for run in 0..RUNS_IN_TRIAL {
            // Looking takes time, so the other runs do not.
            let proposes = run == 0 && proposes;
            let (card, start, (set_up, sources, decisive, shapes)) =
                (card.clone(), Instant::now(), Default::default());
            self.trial =
                Some(Trial { card, start, allowed, set_up, most_bytes, sources, decisive, proposes, shapes });
            let loaded = self.meter.device().loading_time();
            let outcome = self.time_run(entry, args);
            let loading = self.meter.device().loading_time() - loaded;
            let Some(trial) = self.trial.take() else { break };
            measurement.comparisons = trial.decisive;
            measurement.shapes.extend(trial.shapes);
            let time = match outcome {
                Err(fault @ RunError::Fault(_)) => return Err(fault),
                Err(_) => break,
                Ok(time) => time,
            };
            // The device works on while the host loads code, so that time cannot be taken off. A later run will not have it.
            measurement.time = Some(measurement.time.map_or(time, |least| least.min(time)));
            let is_typical = trial.set_up.max(loading) < time / 32;
            if is_typical && (time > LONG_RUN || allowed.is_some_and(|allowed| time > allowed)) {
                break;
            }
        }
        measurement.has_used_regions = self.meter.counts.regions > regions;
        Ok(measurement)
    }

    /// Its results and traces are dropped, and its arguments are left as they are.
    pub(super) fn time_run(&mut self, entry: usize, args: &[Passed]) -> RunResult<Duration> {
        let (plan, silent) = (self.plan.clone(), &mut |_: &str| {});
        let (entry, mut contents) = (&plan.entries[entry], Vec::new());
        for (arg, &(ty, is_consumed)) in args.iter().zip(&entry.params) {
            match arg {
                Passed::Array(slice, shape) if is_consumed => {
                    let copy = self.copied(slice, ty.element, super::entry::elements_in(shape))?;
                    contents.extend(Self::contents(&Passed::Array(copy, shape.clone())));
                }
                _ => contents.extend(Self::contents(arg)),
            }
        }
        self.meter.finish(silent)?;
        let start = Instant::now();
        if let Some(trial) = &mut self.trial {
            trial.start = start;
        }
        self.complete(silent, |this, trace| this.call(&plan, entry.func, contents, trace))?;
        Ok(start.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use syncut_codegen::{Options, Target, compile};

    use super::*;
    use crate::RunOptions;
    use crate::cpu::{Cpu, Pool};

    /// No option chooses this version, and a trial's results are dropped.
    #[test]
    fn a_histogram_in_passes_makes_each_update_once() {
        let program = syncut_ir::parse(include_str!("../../../fixtures/choices/many_bins.fut_gpu")).unwrap();
        let options =
            Options { target: Target { cache_bytes: 100, ..Target::PORTABLE }, ..Options::default() };
        let products = "[[124i32, 520i32], [198i32, 630i32], [280i32, 17i32], [370i32, 19i32], \
                        [90i32, 468i32], [160i32, 574i32], [238i32, 16i32]]";
        let [plain, in_passes] = [1, 4].map(|lowered| {
            let mut plan = compile(&program, &[program.entry_named("main").unwrap()], &options).unwrap();
            for threshold in &mut plan.thresholds {
                threshold.default /= lowered;
            }
            let (plan, options) =
                (Arc::new(plan), RunOptions { machine: Some(Default::default()), ..RunOptions::default() });
            let device = Cpu::new(plan.clone(), &options, Pool::simulated(None));
            let mut executor = Executor::new(device, plan, &options, None).unwrap();
            let outcome = executor.run(&[40i64.into(), 7i64.into()], 1, &mut |_| {}).unwrap();
            assert_eq!(outcome.values[0].to_string(), "[100i64, 70i64, 78i64, 86i64, 95i64, 105i64, 74i64]");
            assert_eq!(outcome.values[1].to_string(), products);
            outcome.predicted_time
        });
        assert_ne!(plain, in_passes, "other kernels must have run");
    }
}
