//! Measures a machine, with small programs that go through the same runtime as any other.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use syncut_ir::{FunctionBuilder, Operand, Operator, PrimType, Program, ProgramBuilder};

use crate::cuda::BareGraph;
use crate::error::{RunError, RunResult};
use crate::machine::{MachineProfile, PLAUSIBLE};
use crate::{Array, Control, Executable, Form, Pipeline, RunOptions, Team, Value};

/// The points of a small kernel, and the kernels in each iteration.
const SMALL: i64 = 32 * 1024;
const KERNELS: usize = 4;
/// The scalars in a batched read.
const BATCH: i64 = 4;
/// The elements of an array that is larger than any card's cache.
const LARGE: i64 = 16 << 20;
/// A loop is made longer until it takes this long, which drowns what it costs to start.
const LONG_ENOUGH: Duration = Duration::from_millis(4);
const ROUNDS: usize = 25;
/// No further round starts after this.
const PATIENCE: Duration = Duration::from_secs(3);

/// What an iteration does after its kernels.
#[derive(Clone, Copy, PartialEq)]
enum Extra {
    Nothing,
    /// A step of a few counters on the device, and then a read of so many of them.
    Reads(i64),
    /// That step, and a write.
    Write,
}

fn program(
    entry: impl FnOnce(&mut FunctionBuilder<'_>, Operand, Operand) -> Vec<Operand>,
) -> RunResult<Program> {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let (trips, size) = (f.param("trips", PrimType::I64), f.param("size", PrimType::I64));
        entry(f, trips, size)
    });
    Ok(builder.finish()?)
}

/// Each kernel reads what other threads of the one before have written.
fn kernels(extra: Extra) -> RunResult<Program> {
    program(|f, trips, size| {
        let (start, last) = (f.iota(size), f.scalar(Operator::Sub, &[size, 1i64.into()]));
        let counters = f.iota(BATCH.into());
        f.for_loop(trips, &[start, counters, 0i64.into()], |f, index, carried| {
            let mirror = |xs: Operand, _| {
                f.map(size, |f, index| {
                    let other = f.scalar(Operator::Sub, &[last, index]);
                    vec![f.read(xs, &[other])]
                })[0]
            };
            let xs = (0..KERNELS).fold(carried[0], mirror);
            if extra == Extra::Nothing {
                return vec![xs, carried[1], carried[2]];
            }
            let counters = f.map(BATCH.into(), |f, index| {
                let count = f.read(carried[1], &[index]);
                vec![f.scalar(Operator::Add, &[count, 1i64.into()])]
            })[0];
            let Extra::Reads(count) = extra else {
                return vec![xs, f.update(counters, &[0i64.into()], index), carried[2]];
            };
            let read: Vec<_> = (0..count).map(|position| f.read(counters, &[position.into()])).collect();
            vec![xs, counters, read.into_iter().fold(carried[2], |sum, x| f.scalar(Operator::Add, &[sum, x]))]
        })
    })
}

fn reductions() -> RunResult<Program> {
    program(|f, trips, size| {
        let (xs, start) = (f.iota(size), f.iota(1i64.into()));
        f.for_loop(trips, &[start], |f, _, _| {
            vec![f.reduce(size, Operator::Add, 0i64.into(), |f, i| f.read(xs, &[i]))]
        })
    })
}

fn steps() -> RunResult<Program> {
    program(|f, trips, seed| {
        f.map(1i64.into(), |f, _| {
            f.for_loop(trips, &[seed], |f, _, x| {
                let product = f.scalar(Operator::Mul, &[x[0], 6_364_136_223_846_793_005i64.into()]);
                let shifted = f.scalar(Operator::LShr, &[x[0], 7i64.into()]);
                vec![f.scalar(Operator::Add, &[product, shifted])]
            })
        })
    })
}

struct Bench<'a> {
    options: &'a RunOptions,
    device: String,
}

/// A loop that can be timed. It gives `None` if the card cannot run it in the form that was asked for.
type Timer<'a> = Box<dyn FnMut(i64) -> RunResult<Option<Duration>> + 'a>;

fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

/// The nanoseconds for an iteration of each loop, in each round. They take turns, since a host's speed drifts.
fn rounds<const N: usize>(mut timers: [Timer<'_>; N]) -> RunResult<[Vec<f64>; N]> {
    let mut trips = [1; N];
    for (timer, trips) in timers.iter_mut().zip(&mut trips) {
        // The first run also allocates.
        timer(1)?;
        while timer(*trips)?.is_some_and(|time| time < LONG_ENOUGH) {
            *trips *= 2;
        }
    }
    let mut times = [const { Vec::new() }; N];
    let start = Instant::now();
    for turn in (0..ROUNDS).take_while(|_| start.elapsed() < PATIENCE).flat_map(|_| 0..N) {
        // What this loop needs may have gone idle during the others.
        timers[turn](trips[turn] / 4)?;
        times[turn]
            .extend(timers[turn](trips[turn])?.map(|time| time.as_nanos() as f64 / trips[turn] as f64));
    }
    Ok(times)
}

impl Bench<'_> {
    fn timer(&mut self, program: &Program, size: i64, form: Option<Form>) -> RunResult<Timer<'static>> {
        let control = if form.is_some() { Control::Device } else { Control::Host };
        let mut executable = Executable::load(
            program,
            &RunOptions { control, form, team: Some(Team::Grid), ..self.options.clone() },
        )?;
        self.device = executable.device().into();
        Ok(Box::new(move |trips| {
            let outcome =
                executable.run_with(&[trips.into(), size.into()], NonZeroUsize::MIN, &mut |_| {})?;
            Ok(outcome.host_loops.is_empty().then(|| outcome.median_time()))
        }))
    }

    /// In GB/s: to the device, and back.
    fn bandwidths(&self, elements: i64) -> RunResult<[f64; 2]> {
        let mut pipeline = Pipeline::load(&program(|f, _, size| vec![f.iota(size)])?, self.options)?;
        let mut best = [f64::INFINITY; 2];
        for _ in 0..3 {
            let made = pipeline.call("main", [0, elements].map(|n| Array::from(Value::from(n))))?;
            pipeline.wait()?;
            let start = Instant::now();
            let value = pipeline.read(&made[0])?;
            let back = start.elapsed();
            let (array, start) = (Array::from(value.clone()), Instant::now());
            pipeline.upload(&array)?;
            best = [best[0].min(start.elapsed().as_secs_f64()), best[1].min(back.as_secs_f64())];
        }
        Ok(best.map(|seconds| 8e-9 * elements as f64 / seconds))
    }
}

/// Rounds to the three digits that can mean anything. Noise can make a difference of two times negative.
fn rounded(figure: f64) -> f64 {
    let figure = figure.max(*PLAUSIBLE.start()).min(*PLAUSIBLE.end());
    format!("{figure:.2e}").parse().unwrap_or(figure)
}

impl MachineProfile {
    /// Measures a CUDA card. Of the options, only the card and the cache matter. A form of region that the card
    /// cannot run keeps its default figure, which is then never used.
    ///
    /// # Errors
    /// If there is no such device, or it has no room for three arrays of 128 MiB.
    pub fn calibrate(options: &RunOptions) -> Result<Self, RunError> {
        let options = RunOptions {
            device: crate::DeviceChoice::Cuda,
            card: options.card.clone(),
            cache: options.cache.clone(),
            ..RunOptions::default()
        };
        let mut bench = Bench { options: &options, device: String::new() };
        let (mut profile, plain) = (Self::default(), kernels(Extra::Nothing)?);
        let bare = BareGraph::load(KERNELS, &options)?;
        let [launches, read, batched, write, reduction, step, persistent, graph, bare, large] = rounds([
            bench.timer(&kernels(Extra::Reads(0))?, SMALL, None)?,
            bench.timer(&kernels(Extra::Reads(1))?, SMALL, None)?,
            bench.timer(&kernels(Extra::Reads(BATCH))?, SMALL, None)?,
            bench.timer(&kernels(Extra::Write)?, SMALL, None)?,
            bench.timer(&reductions()?, SMALL, None)?,
            bench.timer(&steps()?, 1, None)?,
            bench.timer(&plain, SMALL, Some(Form::Persistent))?,
            bench.timer(&plain, SMALL, Some(Form::Graph))?,
            Box::new(|trips| bare.as_ref().map(|graph| graph.time(trips.unsigned_abs())).transpose()),
            bench.timer(&plain, LARGE, None)?,
        ])?;
        let added = |times: Vec<f64>| {
            median(times.iter().zip(&launches).map(|(with, without)| with - without).collect())
        };
        let each = |times| median(times).map(|time| time / KERNELS as f64);
        let launch = median(launches.clone()).map(|time| time / (KERNELS + 1) as f64);
        for (figure, measured) in [
            (&mut profile.read, added(read)),
            (&mut profile.batched_read, added(batched).zip(launch).map(|(whole, gather)| whole - gather)),
            (&mut profile.write, added(write)),
            (&mut profile.launch, launch),
            (&mut profile.reduction, median(reduction)),
            (&mut profile.step, median(step)),
            (&mut profile.barrier, each(persistent)),
            (&mut profile.graph_phase, each(graph)),
            (&mut profile.graph_iteration, median(bare)),
            (&mut profile.on_device, each(large).map(|time| 16.0 * LARGE as f64 / time)),
        ] {
            *figure = measured.map_or(*figure, rounded);
        }
        [profile.to_device, profile.to_host] = bench.bandwidths(LARGE / 2)?.map(rounded);
        profile.device = bench.device;
        Ok(profile)
    }
}
