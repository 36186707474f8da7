//! Gives each call on one device its configuration, and measures the calls themselves to find a better one.
//!
//! A class of calls starts with what the model says. Once its sizes have held for a while, some of its calls run with other
//! shapes of their regions, or with code that is specialised for those sizes. That changes no bit of their results, and takes
//! no further run. A call whose code is still being compiled makes do with what there is, and does not count.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use syncut_codegen::cuda::Build;

use super::{Class, Search};
use crate::config::{Compiling, Config, Observation, RegionChoice, Versions};
use crate::error::RunResult;
use crate::exec::{Args, Runner, Settings};
use crate::jit::Jit;
use crate::meter::Tracer;
use crate::model::Estimate;
use crate::timing::Timestamp;
use crate::{Array, RunOptions};

/// For how long, and how many calls, nothing new must have been observed before code is compiled for it.
const LASTING: (Duration, u32) = (Duration::from_millis(250), 2);
/// For how long calls keep to the best so far after trials that have run out of time, since their caller is about to time them.
const REST: Duration = Duration::from_secs(60);
/// How often a class gets new candidates, and how often it may find their code missing.
const MOST_ROUNDS: u32 = 4;
const MOST_MISSES: u32 = 16;
/// How many other versions a round tries, and how many times as long as the usual ones they may be expected to take.
const MOST_FORKS: usize = 4;
const LARGEST_LOSS: f64 = 1.25;
/// Calls in further classes get the model's configuration. Further estimates push out the others.
const MOST_CLASSES: usize = 256;
const MOST_ESTIMATES: usize = 4096;

pub(crate) struct Tuner {
    jit: Jit,
    /// Whether it measures at all, and whether there is a compiler for specialised code.
    pub measures: bool,
    specialises: bool,
    expects_other_sizes: bool,
    /// For each entry point: how its next call gets its code.
    compiling: Vec<Compiling>,
    is_prepared: Vec<bool>,
    estimates: FxHashMap<Class, Arc<Estimate>>,
    classes: FxHashMap<Class, Progress>,
    /// Whether the first call of an entry point has left code to be compiled, and so may wait for that.
    pub may_linger: bool,
}

/// What is known of one class.
struct Progress {
    search: Search<Arc<Config>>,
    observed: Observation,
    /// When something new was last observed, and the calls since. `None` if the candidates take all of it into account.
    news: Option<(Instant, u32)>,
    /// Candidates that are each to be run once, which has their code compiled.
    unrequested: Vec<Arc<Config>>,
    /// A call that the device may not have ended yet.
    sample: Option<(Arc<Config>, Timestamp, Timestamp)>,
    rests_until: Option<Instant>,
    rounds: u32,
    misses: u32,
    has_general_builds: bool,
}

impl Progress {
    fn new() -> Self {
        let (observed, unrequested, sample, rests_until, rounds, misses, has_general_builds) =
            Default::default();
        let (search, news) = (Search::new(Arc::default()), Some((Instant::now(), 0)));
        Self { search, observed, news, unrequested, sample, rests_until, rounds, misses, has_general_builds }
    }

    /// Takes the time of the last sample, if the device has it.
    fn collect(&mut self) -> RunResult<()> {
        if let Some((config, start, end)) = self.sample.take_if(|(.., end)| end.is_reached()) {
            let time = end.since(&start)?;
            let Config { versions, regions, constants } = &*config;
            log::debug!(
                "a call took {time:?} with {regions:?}, {versions:?} and {} specialised",
                constants.len()
            );
            self.search.record(&config, Some(time));
        }
        Ok(())
    }

    fn propose(&mut self, config: Config) {
        let config = Arc::new(config);
        self.unrequested.extend(self.search.propose(config.clone()).then_some(config));
    }

    /// Proposes all that what has been observed suggests, beside the best so far.
    fn start_round(&mut self, runner: &dyn Runner, class: &Class, estimate: &Estimate, specialises: bool) {
        (self.news, self.rounds) = (None, self.rounds + 1);
        let known =
            self.observed.constants.iter().filter(|(_, constants)| specialises && !constants.is_empty());
        let constants = Arc::new(known.map(|(&unit, constants)| (unit, constants.clone())).collect());
        let best = Config { constants, ..Config::clone(self.search.best()) };
        self.propose(best.clone());
        for regions in self.observed.choices.clone() {
            self.propose(Config { regions, ..best.clone() });
        }
        let thresholds = &runner.plan().thresholds;
        let (by_data, by_size): (Vec<_>, Vec<_>) = (estimate.forks.iter())
            .filter(|fork| thresholds[fork.0].keeps_bits && !best.versions.contains_key(&fork.0))
            .partition(|fork| thresholds[fork.0].depends_on_data);
        let with = |forks: &[(usize, i64)]| forks.iter().copied().chain(best.versions.clone()).collect();
        // A real call must not be given a version that is far slower.
        let is_close = |versions: &Versions| {
            let time = runner.estimate(class.entry, &class.sizes, versions).time;
            time != estimate.time && time < LARGEST_LOSS * estimate.time
        };
        for versions in by_size.iter().map(|&fork| with(&[fork])).filter(is_close).take(MOST_FORKS) {
            self.propose(Config { versions, ..best.clone() });
        }
        let lowered = Vec::from_iter(by_data.into_iter().filter(|fork: &(usize, i64)| fork.1 < i64::MAX));
        if !lowered.is_empty() {
            // Such a version is for large arrays.
            self.propose(Config { versions: with(&lowered), regions: RegionChoice::Host, ..best.clone() });
        }
    }
}

impl Tuner {
    pub fn new(jit: &Jit, options: &RunOptions, entries: usize, is_card: bool) -> Self {
        let waits = options.repeatable || options.profile;
        let first = if waits { Compiling::Wait } else { Compiling::First { last: options.called_once } };
        let (estimates, classes, may_linger) = Default::default();
        // A program with a bundle must not need NVRTC.
        #[cfg(feature = "cuda")]
        let specialises = options.kernels.is_none();
        #[cfg(not(feature = "cuda"))]
        let specialises = false;
        let (jit, measures, compiling) = (jit.clone(), is_card && !waits, vec![first; entries]);
        Self {
            jit,
            measures,
            specialises,
            expects_other_sizes: !options.called_once,
            compiling,
            is_prepared: vec![false; entries],
            estimates,
            classes,
            may_linger,
        }
    }

    /// Whether an entry point is to be given all its kernels now: on request, or so that no later call waits for any.
    pub fn is_unprepared(&mut self, entry: usize, is_asked: bool) -> bool {
        let is_due = is_asked || self.compiling[entry] == Compiling::First { last: false };
        is_due && !std::mem::replace(&mut self.is_prepared[entry], true)
    }

    pub fn estimate(&mut self, runner: &dyn Runner, entry: usize, args: &[Array]) -> Arc<Estimate> {
        if self.estimates.len() >= MOST_ESTIMATES {
            self.estimates.clear();
        }
        // With nothing to choose, it only serves to load the first call's kernels together.
        let is_idle = runner.plan().thresholds.is_empty() && self.compiling[entry] == Compiling::Background;
        let estimate = self.estimates.entry(Class::of(entry, if is_idle { &[] } else { args }, Class::FINE));
        let make = |class: &Class| {
            let estimate = if is_idle {
                Estimate::default()
            } else {
                runner.estimate(entry, &class.sizes, &Versions::new())
            };
            log::debug!("{class:?} is expected to take {:.0} ns with {:?}", estimate.time, estimate.versions);
            estimate.into()
        };
        estimate.or_insert_with_key(make).clone()
    }

    /// Lets a class take these versions if they turn out quicker, although they may change its bits.
    pub fn propose(&mut self, class: Class, versions: Versions) {
        let progress = self.classes.entry(class).or_insert_with(Progress::new);
        progress.propose(Config { versions, ..Config::default() });
    }

    /// Whether further calls of a class would change nothing. The device must be idle.
    pub fn is_settled(&mut self, class: &Class) -> bool {
        self.classes.get_mut(class).is_none_or(|progress| {
            let is_open = progress.news.is_some() && progress.rounds < MOST_ROUNDS;
            progress.collect().is_err()
                || progress.misses >= MOST_MISSES
                || (progress.search.next().is_none() && !is_open)
        })
    }

    /// Has the next calls of a class try nothing, unless they are trials.
    pub fn rest(&mut self, class: &Class) {
        if let Some(progress) = self.classes.get_mut(class) {
            progress.rests_until = Some(Instant::now() + REST);
        }
    }

    /// Whether the next call of a class would only mark time while the compiler works.
    pub fn awaits_compiler(&self, class: &Class) -> bool {
        self.classes.get(class).is_some_and(|progress| progress.unrequested.is_empty())
    }

    /// Runs an entry point's host code. If it `is_trial`, which only serves to measure, nothing need have lasted.
    pub fn call(
        &mut self,
        runner: &mut dyn Runner,
        entry: usize,
        args: Args<'_>,
        is_trial: bool,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Array>> {
        runner.compute_constants(trace)?;
        let (estimate, compiling) = (self.estimate(runner, entry, &args), self.compiling[entry]);
        if compiling != Compiling::Wait {
            self.compiling[entry] = Compiling::Background;
        }
        let class = (self.measures && !runner.is_timing()).then(|| Class::of(entry, &args, Class::COARSE));
        let class =
            class.filter(|class| self.classes.len() < MOST_CLASSES || self.classes.contains_key(class));
        let Some(progress) = class.map(|class| self.classes.entry(class).or_insert_with(Progress::new))
        else {
            return runner.call(
                entry,
                args,
                Settings { config: Arc::default(), estimate, compiling },
                None,
                trace,
            );
        };
        progress.collect()?;
        if progress.search.next().is_none() && progress.rounds < MOST_ROUNDS {
            let has_lasted = |(since, calls): (Instant, u32)| {
                is_trial && calls > 0 || calls >= LASTING.1 && since.elapsed() >= LASTING.0
            };
            if progress.news.is_some_and(has_lasted) {
                progress.start_round(
                    runner,
                    &Class::of(entry, &args, Class::FINE),
                    &estimate,
                    self.specialises,
                );
            } else if progress.news.is_none()
                && !is_trial
                && self.expects_other_sizes
                && !std::mem::replace(&mut progress.has_general_builds, true)
            {
                // Only huge arrays need these, but they must not have to wait either.
                drop(runner.request_kernels(Some(entry), Build::General));
            }
        }
        progress.rests_until.take_if(|end| is_trial || *end <= Instant::now());
        let unrequested = progress.unrequested.pop_if(|_| progress.rests_until.is_none());
        // Only a trial may find its code missing again and again, which is slow.
        let is_compiling = || !self.jit.is_idle();
        let may_sample = || {
            unrequested.is_none()
                && progress.rests_until.is_none()
                && progress.sample.is_none()
                && progress.misses < MOST_MISSES
                && (is_trial || !is_compiling())
        };
        let sampled = progress.search.next().filter(|_| may_sample()).cloned();
        let is_early = is_trial && is_compiling();
        let config = unrequested.or(sampled.clone()).unwrap_or_else(|| progress.search.best().clone());

        let start = sampled.as_ref().map(|_| runner.timestamp()).transpose()?;
        let settings = Settings { config, estimate, compiling };
        let results = runner.call(entry, args, settings, Some(&mut progress.observed), trace)?;
        let lacked_code = std::mem::take(&mut progress.observed.lacked_code);
        self.may_linger = lacked_code && compiling == Compiling::First { last: false };
        match sampled.zip(start) {
            Some((config, _)) if lacked_code && is_early => progress.search.postpone(&config),
            Some(_) if lacked_code => progress.misses += 1,
            Some((config, start)) => progress.sample = Some((config, start, runner.timestamp()?)),
            None => {}
        }
        progress.news = match std::mem::take(&mut progress.observed.is_new) {
            true => Some((Instant::now(), u32::from(is_trial))),
            false => progress.news.map(|(since, calls)| (since, calls.saturating_add(1))),
        };
        Ok(results)
    }
}
