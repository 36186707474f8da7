//! Does at once, in runs whose results are dropped, what many calls with the same arguments would do bit by bit. On request it
//! also measures the versions that the model has passed over, which no call does by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::calls::Locked;
use super::state::State;
use crate::config::{Compiling, Config, RegionChoice, Versions};
use crate::error::{RunError, RunResult};
use crate::exec::{Args, Runner, Settings};
use crate::meter::Tracer;
use crate::tune::{Class, Search, Tuner};
use crate::{Array, Value};

/// How long it may go on, with its waits for the compiler: over versions, and then over all else.
const VERSIONS: Duration = Duration::from_secs(4);
const SETTLING: Duration = Duration::from_secs(12);
/// For how long it lets the compiler finish first, whose threads disturb times. One build must not hold up all candidates, so
/// it then measures those that are ready, with a pause after each run.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(10);
/// A kernel cannot be stopped, so no version is tried that is expected to take this many times as long as the model's.
const HOPELESS: f64 = 16.0;

impl State {
    pub fn settle(
        this: &mut Locked<'_>,
        entry: &str,
        args: &[Array],
        keeps_bits: bool,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let position = Self::prepare(this, entry, false, trace)?;
        // What earlier calls have to report is the caller's, and must not be dropped with a trial's own.
        this.with_device(|runner| runner.finish(trace).and_then(|()| runner.compute_constants(trace)))?;
        let (args, _) = this.bring(position, Args::Kept(args))?;
        if !this.tuner.measures || this.runner.is_timing() {
            return Ok(());
        }
        let class = Class::of(position, &args, Class::COARSE);
        if !keeps_bits && let Some(versions) = Self::find_versions(this, position, &args)? {
            this.tuner.propose(class.clone(), versions);
        }
        let (start, plan) = (Instant::now(), this.plan.clone());
        let call = |runner: &mut dyn Runner, tuner: &mut Tuner, trace: Tracer<'_>| {
            tuner.call(runner, position, Args::Kept(&args), true, trace)
        };
        // Another thread may have changed the plan meanwhile.
        while start.elapsed() < SETTLING && Arc::ptr_eq(&plan, &this.plan) && this.trial(call)?.is_some() {
            if this.tuner.awaits_compiler(&class) {
                Self::await_compiler(this, PATIENCE.saturating_sub(start.elapsed()).max(PAUSE));
            }
            let State { backend, tuner, .. } = &mut **this;
            if backend.enter(|| Ok(tuner.is_settled(&class)))? {
                return Ok(());
            }
        }
        this.tuner.rest(&class);
        Ok(())
    }

    /// Runs a call to its end, unseen by the counts. `None` if it fails; only a fault of the device is an error.
    fn trial(
        &mut self,
        call: impl FnOnce(&mut dyn Runner, &mut Tuner, Tracer<'_>) -> RunResult<Vec<Array>>,
    ) -> RunResult<Option<Vec<Array>>> {
        let counts = *self.runner.counts();
        let outcome =
            self.with_sources(Default::default(), &mut |_| {}, |runner, tuner, trace| {
                match call(runner, tuner, trace).and_then(|results| runner.finish(trace).map(|()| results)) {
                    Err(fault @ RunError::Fault(_)) => Err(fault),
                    outcome => Ok(outcome.ok()),
                }
            });
        (*self.runner.counts(), self.tuner.may_linger) = (counts, false);
        outcome.map(|(results, _)| results)
    }

    /// Other versions than the model's, if they are quicker and give the same results but for rounding. They are compared
    /// with all loops on the host, since a region would have to be compiled for each.
    fn find_versions(this: &mut Locked<'_>, entry: usize, args: &[Array]) -> RunResult<Option<Versions>> {
        let (sizes, start) = (Class::of(entry, args, Class::FINE).sizes, Instant::now());
        let usual = this.runner.estimate(entry, &sizes, &Versions::new());
        let (mut search, mut expected, mut checked) = (Search::new(usual.versions.clone()), None, Vec::new());
        let (mut explore, mut compared, mut has_waited) = (vec![usual.versions.clone()], Vec::new(), false);
        while start.elapsed() < VERSIONS {
            if search.next().is_none() {
                // From the best first, and then from the others, since a quick version may lie behind a slow one.
                let from = explore.iter().position(|from| from == search.best()).unwrap_or(0);
                let Some(from) = (from < explore.len()).then(|| explore.remove(from)) else { break };
                let own = this.runner.estimate(entry, &sizes, &from);
                for &(at, value) in &own.forks {
                    let is_known = from != *search.best() && checked.contains(&at);
                    let versions = Versions::from_iter(
                        own.versions.clone().into_iter().chain(from.clone()).chain([(at, value)]),
                    );
                    let time = this.runner.estimate(entry, &sizes, &versions).time;
                    if !is_known && time < HOPELESS * usual.time && search.propose(versions.clone()) {
                        explore.push(versions);
                        checked.push(at);
                    }
                }
                continue;
            }
            let versions = search.next().cloned().unwrap_or_default();
            let (estimate, best) =
                (Arc::new(this.runner.estimate(entry, &sizes, &versions)), search.time(search.best()));
            let config = Arc::new(Config {
                versions: versions.clone(),
                regions: RegionChoice::Host,
                ..Config::default()
            });
            let settings = Settings { config, estimate: estimate.clone(), compiling: Compiling::Wait };
            let waited = this.jit.waited();
            let (results, time, _) =
                Self::timed(this, best.map(|best| 3 * best + Duration::from_millis(20)), |this| {
                    this.trial(|runner, _, trace| runner.call(entry, Args::Kept(args), settings, None, trace))
                });
            // The card went on working meanwhile, so the time says too little.
            if this.jit.waited() > waited && !std::mem::replace(&mut has_waited, true) {
                continue;
            }
            has_waited = false;
            let mut time = results.as_ref().is_ok_and(Option::is_some).then_some(time);
            // Results are only worth reading once, and only if they came quickly.
            if let Some(results) = results?
                .filter(|_| best.is_none_or(|best| time < Some(best)) && !compared.contains(&versions))
            {
                compared.push(versions.clone());
                let values = this.read_unseen(&results)?;
                let agrees = |(old, new): (&Value, &Value)| old.agrees_with(new, old.rounding_tolerance());
                time = time.filter(|_| {
                    expected.as_ref().is_none_or(|old: &Vec<Value>| old.iter().zip(&values).all(agrees))
                });
                expected.get_or_insert(values);
            }
            log::debug!("{versions:?} was expected to take {:.0} ns, and took {time:?}", estimate.time);
            if expected.is_none() {
                break;
            }
            search.record(&versions, time);
        }
        let best = search.best();
        Ok((*best != usual.versions).then(|| {
            this.runner.estimate(entry, &sizes, best).versions.into_iter().chain(best.clone()).collect()
        }))
    }

    fn read_unseen(&mut self, arrays: &[Array]) -> RunResult<Vec<Value>> {
        let counts = *self.runner.counts();
        let read = |array: &Array| {
            let mut value = Value::zeroed(array.ty(), array.shape().into()).map_err(RunError::OutOfMemory)?;
            array
                .host_value()
                .cloned()
                .map_or_else(|| self.read_into(array, value.bytes_mut(), &mut |_| {}).map(|()| value), Ok)
        };
        let values = arrays.iter().map(read).collect();
        *self.runner.counts() = counts;
        values
    }
}

#[cfg(test)]
mod tests {
    use syncut_codegen::plan::Shape;

    use super::*;
    use crate::{Context, DeviceChoice, RunOptions};

    /// What a call gives under each configuration, with the time that is predicted for it and the regions that it ran.
    fn under<const N: usize>(
        ir: &str,
        args: &[Array],
        configs: [Config; N],
    ) -> [(Vec<Value>, Duration, u64); N] {
        let options = RunOptions {
            device: DeviceChoice::Simulated,
            machine: Some(Default::default()),
            ..RunOptions::default()
        };
        let context = Context::new(&syncut_ir::parse(ir).unwrap(), &options).unwrap();
        let mut state = context.state();
        let (args, _) = state.bring(0, Args::Kept(args)).unwrap();
        configs.map(|config| {
            let settings =
                Settings { config: config.into(), estimate: Arc::default(), compiling: Compiling::Wait };
            let mut regions = 0;
            let (results, _, predicted) = State::timed(&mut state, None, |state| {
                state.trial(|runner, _, trace| {
                    runner.compute_constants(trace)?;
                    let results = runner.call(0, Args::Kept(&args), settings, None, trace);
                    regions = runner.counts().regions;
                    results
                })
            });
            (state.read_unseen(&results.unwrap().unwrap()).unwrap(), predicted.unwrap(), regions)
        })
    }

    #[test]
    fn a_histogram_in_passes_makes_each_update_once() {
        let [plain, in_passes] = under(
            include_str!("../../../fixtures/choices/many_bins.fut_gpu"),
            &[2_400_000i64, 600_001].map(|size| Value::from(size).into()),
            [Versions::new(), [(0, 1), (1, 1)].into()]
                .map(|versions| Config { versions, ..Config::default() }),
        );
        assert!(plain.0 == in_passes.0);
        assert!(plain.1.abs_diff(in_passes.1) > plain.1 / 20, "other kernels must have run");
    }

    #[test]
    fn without_dynamic_regions_the_host_recurses_and_gives_the_same() {
        let [dynamic, only_static] = under(
            include_str!("../../../fixtures/current/rec_sort.fut_gpu"),
            &[Value::array(syncut_ir::PrimType::I32, &[6], [5i32, 3, 9, 3, 1, 7]).unwrap().into()],
            [RegionChoice::Device(Shape::Narrow), RegionChoice::Static(None)]
                .map(|regions| Config { regions, ..Config::default() }),
        );
        assert_eq!(dynamic.0[0].to_string(), "[1i32, 3i32, 3i32, 5i32, 7i32, 9i32]");
        assert!(dynamic.0 == only_static.0);
        assert_eq!(dynamic.2, 1);
        assert!(only_static.2 > 1, "each level runs regions of its own");
    }
}
