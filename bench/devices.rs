//! Times calls on the CPU, on a card and on all devices, from their arguments being on the host until their results are.
//!
//! `cargo bench --bench devices` needs a GPU. Its arguments are the sizes to try.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use syncut::{BackEnd, Context, DeviceChoice, Options, Program, RunError, RunOptions, Value};

const DEVICES: [DeviceChoice; 3] = [DeviceChoice::Cpu, DeviceChoice::Cuda, DeviceChoice::All];
/// Each measurement follows this many calls, unless they take longer than this.
const WARM_UP: (usize, Duration) = (12, Duration::from_secs(1));
const MEASURED: (usize, Duration) = (101, Duration::from_millis(150));
const BATCH_THREADS: usize = 4;

struct Workload {
    name: &'static str,
    program: Program,
    last_argument: Value,
}

impl Workload {
    fn new(name: &'static str, ir: &str, last_argument: Value) -> Result<Self, Box<dyn Error>> {
        let mut options = Options::default();
        options.back_end = BackEnd::Syncut;
        Ok(Self { name, program: syncut::optimise_with(&syncut::parse(ir)?, &options), last_argument })
    }

    fn open(&self, device: DeviceChoice) -> Result<Context, RunError> {
        let mut options = RunOptions::default();
        (options.device, options.cache) = (device, Some(std::env::temp_dir().join("syncut-bench-devices")));
        Context::new(&self.program, &options)
    }

    fn call(&self, context: &Context, size: i64) -> Result<(), RunError> {
        let args = [size.into(), 1i64.into(), self.last_argument.clone()];
        context
            .call("main", args.map(Value::into))?
            .iter()
            .try_for_each(|result| context.read(result).map(drop))
    }
}

/// The median microseconds of some work, once it has settled.
fn time(mut work: impl FnMut() -> Result<(), RunError>) -> Result<f64, RunError> {
    // The first time compiles, which must not count against the rest.
    work()?;
    let mut times = Vec::new();
    for (count, limit) in [WARM_UP, MEASURED] {
        times.clear();
        while times.len() < count && times.iter().sum::<Duration>() < limit {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed());
        }
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}

fn print_row(name: &str, [cpu, cuda, all]: [f64; 3]) {
    println!("| {name} | {cpu:.0} | {cuda:.0} | {all:.0} | {:.2} |", all / cpu.min(cuda));
}

fn time_each(
    contexts: &[Context],
    work: impl Fn(&Context) -> Result<(), RunError>,
) -> Result<[f64; 3], RunError> {
    let mut times = [0.0; 3];
    for (result, context) in times.iter_mut().zip(contexts) {
        *result = time(|| work(context))?;
    }
    Ok(times)
}

/// Independent calls of mixed sizes, which a few threads make.
fn batch(workload: &Workload, context: &Context) -> Result<(), RunError> {
    let (sizes, next) = ([100, 1_000, 100_000, 10, 10_000, 300].repeat(8), AtomicUsize::new(0));
    let make_calls = || {
        let mut own = std::iter::from_fn(|| sizes.get(next.fetch_add(1, Ordering::Relaxed)));
        own.try_for_each(|&size| workload.call(context, size))
    };
    std::thread::scope(|scope| {
        let threads = [(); BATCH_THREADS].map(|()| scope.spawn(make_calls));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a call does not panic"))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let given: Vec<i64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let sizes = if given.is_empty() { vec![10, 1_000, 100_000, 10_000_000] } else { given };
    let workloads = [
        Workload::new("cg", include_str!("../fixtures/workloads/cg.fut_gpu"), 0.05f64.into())?,
        Workload::new("linesearch", include_str!("../fixtures/workloads/linesearch.fut_gpu"), 20f64.into())?,
        Workload::new("quickselect", include_str!("../fixtures/workloads/quickselect.fut_gpu"), 4i64.into())?,
    ];
    println!("| µs | cpu | cuda | all | all, against the better |\n|---|--:|--:|--:|--:|");
    for workload in &workloads {
        let contexts =
            DEVICES.into_iter().map(|device| workload.open(device)).collect::<Result<Vec<_>, _>>()?;
        for &size in &sizes {
            print_row(
                &format!("{}, {size}", workload.name),
                time_each(&contexts, |context| workload.call(context, size))?,
            );
        }
        if workload.name == "cg" {
            print_row("cg, a batch of 48", time_each(&contexts, |context| batch(workload, context))?);
        }
    }
    Ok(())
}
