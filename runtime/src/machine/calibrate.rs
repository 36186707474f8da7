//! Measures a machine, with small programs that go through the same runtime as any other.

use std::num::NonZeroUsize;
use std::time::Instant;

use syncut_ir::{FunctionBuilder, Operand, Operator, PrimType, Program, ProgramBuilder};

use super::{MachineProfile, PLAUSIBLE};
use crate::error::{Ran, RunError};
use crate::{Array, Control, Executable, Form, Pipeline, RunOptions, Value};

/// The points of a small kernel, and the kernels in each iteration.
const SMALL: i64 = 32 * 1024;
const KERNELS: usize = 4;
/// The elements of an array that is larger than any card's cache.
const LARGE: i64 = 16 << 20;
/// A loop is made longer until it takes this many nanoseconds, which drowns what it costs to start.
const LONG_ENOUGH: f64 = 10e6;
const RUNS: NonZeroUsize = NonZeroUsize::new(5).unwrap();

/// What an iteration does, beside its kernels.
#[derive(Clone, Copy)]
enum Extra {
    Nothing,
    Reads(i64),
    Write,
}

fn program(entry: impl FnOnce(&mut FunctionBuilder<'_>, Operand, Operand) -> Vec<Operand>) -> Ran<Program> {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let (trips, size) = (f.param("trips", PrimType::I64), f.param("size", PrimType::I64));
        entry(f, trips, size)
    });
    Ok(builder.finish()?)
}

/// Each kernel reads what other threads of the one before have written.
fn kernels(extra: Extra) -> Ran<Program> {
    program(|f, trips, size| {
        let (start, last) = (f.iota(size), f.scalar(Operator::Sub, &[size, 1i64.into()]));
        f.for_loop(trips, &[start, 0i64.into()], |f, index, carried| {
            let mirror = |xs: Operand, _| {
                f.map(size, |f, index| {
                    let other = f.scalar(Operator::Sub, &[last, index]);
                    vec![f.read(xs, &[other])]
                })[0]
            };
            let xs = (0..KERNELS).fold(carried[0], mirror);
            match extra {
                Extra::Nothing => vec![xs, carried[1]],
                Extra::Write => vec![f.update(xs, &[0i64.into()], index), carried[1]],
                Extra::Reads(count) => {
                    let read: Vec<_> = (0..count).map(|position| f.read(xs, &[position.into()])).collect();
                    vec![xs, read.into_iter().fold(carried[1], |sum, x| f.scalar(Operator::Add, &[sum, x]))]
                }
            }
        })
    })
}

fn reductions() -> Ran<Program> {
    program(|f, trips, size| {
        let (xs, start) = (f.iota(size), f.iota(1i64.into()));
        f.for_loop(trips, &[start], |f, _, _| {
            vec![f.reduce(size, Operator::Add, 0i64.into(), |f, i| f.read(xs, &[i]))]
        })
    })
}

fn steps() -> Ran<Program> {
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

impl Bench<'_> {
    /// The nanoseconds for an iteration, or `None` if the card cannot run a loop in this form.
    fn iteration(&mut self, program: &Program, size: i64, form: Option<Form>) -> Ran<Option<f64>> {
        let control = if form.is_some() { Control::Device } else { Control::Host };
        let mut executable =
            Executable::load(program, &RunOptions { control, form, ..self.options.clone() })?;
        self.device = executable.device().into();
        let mut time = |trips: i64, runs| {
            let outcome = executable.run_with(&[trips.into(), size.into()], runs, &mut |_| {})?;
            Ran::Ok(outcome.host_loops.is_empty().then(|| outcome.median_time().as_nanos() as f64))
        };
        let mut trips = 1;
        // The first run also allocates.
        time(trips, NonZeroUsize::MIN)?;
        while time(trips, NonZeroUsize::MIN)?.is_some_and(|time| time < LONG_ENOUGH) {
            trips *= 4;
        }
        Ok(time(trips, RUNS)?.map(|time| time / trips as f64))
    }

    fn on_host(&mut self, program: &Program, size: i64) -> Ran<f64> {
        self.iteration(program, size, None)?
            .ok_or_else(|| RunError::Fault("a loop could not be timed".into()))
    }

    /// In GB/s: to the device, and back.
    fn bandwidths(&self, elements: i64) -> Ran<[f64; 2]> {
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
fn tidy(figure: f64) -> f64 {
    let figure = figure.max(*PLAUSIBLE.start()).min(*PLAUSIBLE.end());
    format!("{figure:.2e}").parse().unwrap_or(figure)
}

impl MachineProfile {
    /// Measures the first CUDA device. Of the options, only the cache matters. A form of region that the card
    /// cannot run keeps its default figure, which is then never used.
    ///
    /// # Errors
    /// If there is no such device, or it has no room for three arrays of 128 MiB.
    pub fn calibrate(options: &RunOptions) -> Result<Self, RunError> {
        let options = RunOptions {
            device: crate::DeviceChoice::Cuda,
            cache: options.cache.clone(),
            ..RunOptions::default()
        };
        let mut bench = Bench { options: &options, device: String::new() };
        let (mut profile, plain) = (Self::default(), kernels(Extra::Nothing)?);
        let launches = bench.on_host(&plain, SMALL)?;
        profile.launch = launches / KERNELS as f64;
        profile.read = bench.on_host(&kernels(Extra::Reads(1))?, SMALL)? - launches;
        profile.batched_read = bench.on_host(&kernels(Extra::Reads(4))?, SMALL)? - launches;
        profile.write = bench.on_host(&kernels(Extra::Write)?, SMALL)? - launches;
        profile.reduction = bench.on_host(&reductions()?, SMALL)?;
        profile.step = bench.on_host(&steps()?, 1)?;
        let persistent = bench.iteration(&plain, SMALL, Some(Form::Persistent))?;
        profile.barrier = persistent.map_or(profile.barrier, |time| time / KERNELS as f64);
        profile.graph_iteration =
            bench.iteration(&plain, SMALL, Some(Form::Graph))?.unwrap_or(profile.graph_iteration);
        profile.on_device = (KERNELS * 16) as f64 * LARGE as f64 / bench.on_host(&plain, LARGE)?;
        [profile.to_device, profile.to_host] = bench.bandwidths(LARGE / 2)?;
        profile.device = bench.device;
        profile.figures().into_iter().for_each(|(_, figure)| *figure = tidy(*figure));
        Ok(profile)
    }
}
