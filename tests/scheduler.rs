//! One context over several devices.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use crate::common::{fixtures, load, stem};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syncut::{
    Array, Context, DeviceChoice, Executable, PrimType, Processor, Program, RunError, RunOptions,
    ScheduledCall, Value,
};

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    syncut::optimise(&load(fixtures("devices", "fut_gpu").iter().find(|path| stem(path) == "tasks").unwrap()))
});

fn options(processors: Vec<Processor>) -> RunOptions {
    let mut options = RunOptions::default();
    (options.device, options.processors) = (DeviceChoice::All, processors);
    options
}

fn open(options: &RunOptions) -> Context {
    let context = Context::new(&PROGRAM, options).unwrap();
    context.set_profiling(true);
    context
}

fn simulated(speeds: &[f64]) -> RunOptions {
    options(speeds.iter().map(|&speed| Processor::Simulated { speed }).collect())
}

fn plain() -> Context {
    let mut options = RunOptions::default();
    options.device = DeviceChoice::Simulated;
    open(&options)
}

fn int(value: i64) -> Array {
    Value::from(value).into()
}

fn try_call<const N: usize>(context: &Context, entry: &str, args: [&Array; N]) -> Result<Array, RunError> {
    Ok(context.call(entry, args.map(Array::clone))?.remove(0))
}

fn call<const N: usize>(context: &Context, entry: &str, args: [&Array; N]) -> Array {
    try_call(context, entry, args).unwrap()
}

fn fill(context: &Context, n: i64, seed: i64) -> Array {
    call(context, "fill", [&int(n), &int(seed)])
}

/// From the start of the first to the end of the last.
fn span(calls: &[ScheduledCall]) -> Duration {
    calls.iter().map(|call| call.start + call.duration).max().unwrap()
        - calls.iter().map(|call| call.start).min().unwrap()
}

/// The calls of some work, once it has been done often enough to have been measured.
fn settled(context: &Context, mut work: impl FnMut()) -> Vec<ScheduledCall> {
    for _ in 0..3 {
        context.take_schedule();
        work();
        context.sync().unwrap();
    }
    context.take_schedule()
}

/// Cards so slow that small arrays keep them busy.
fn slow_cards(count: usize) -> Context {
    let mut options = simulated(&vec![1.0; count]);
    options.machine.get_or_insert_default().on_device = 1.0;
    open(&options)
}

#[test]
fn four_cards_are_predicted_to_run_independent_calls_three_times_as_fast() {
    let [one, four] = [1, 4].map(|cards| {
        let context = slow_cards(cards);
        let batch = || {
            for seed in 0..12 {
                call(&context, "running", [&fill(&context, 4000 + 1000 * (seed % 3), seed)]);
            }
        };
        span(&settled(&context, batch))
    });
    assert!(one >= 3 * four, "{one:?} against {four:?}");
}

#[test]
fn four_cards_are_predicted_to_run_a_map_three_times_as_fast_and_keep_its_parts() {
    let [(one, expected), (four, found)] = [1, 4].map(|cards| {
        let context = slow_cards(cards);
        let mut xs = fill(&context, 10_000, 0);
        let steps = || {
            for _ in 0..4 {
                xs = call(&context, "churn", [&xs, &int(5)]);
            }
        };
        (settled(&context, steps), context.read(&xs).unwrap())
    });
    assert_eq!(found, expected);
    assert!(span(&one) >= 3 * span(&four), "{one:?} against {four:?}");
    assert!(four.len() == 16 && four.iter().all(|call| call.transfers.is_zero()), "{four:?}");
}

#[test]
fn only_what_goes_row_by_row_is_divided() {
    let (context, oracle) = (slow_cards(3), plain());
    let array = |shape: &[usize]| {
        Array::from(Value::array(PrimType::I64, shape, 1..=shape.iter().product::<usize>() as i64).unwrap())
    };
    let (xs, rows, weights) = (array(&[30_000]), array(&[3000, 10]), array(&[10]));
    let divisible = [("total", vec![&xs]), ("add", vec![&xs, &xs]), ("row_sums", vec![&rows, &weights])];
    let others =
        ["numbered", "scaled", "turned", "centred", "running", "bump"].map(|entry| (entry, vec![&xs]));
    for (number, (entry, args)) in divisible.into_iter().chain(others).enumerate() {
        let run = |context: &Context| {
            context.read(&context.call(entry, args.iter().copied().cloned()).unwrap()[0]).unwrap()
        };
        let expected = run(&oracle);
        assert!((0..5).all(|_| run(&context) == expected), "{entry}");
        assert_eq!(context.take_schedule().iter().any(|call| call.rows.is_some()), number < 3, "{entry}");
    }
}

#[test]
fn a_call_goes_to_the_faster_card_unless_its_argument_is_dearer_to_move() {
    let context = open(&simulated(&[1.0, 1.5]));
    let devices = |calls: Vec<ScheduledCall>| BTreeSet::from_iter(calls.into_iter().map(|call| call.device));
    let first = fill(&context, 500_000, 0);
    for _ in 0..6 {
        call(&context, "running", [&fill(&context, 400_000, 0)]);
        context.sync().unwrap();
    }
    let fresh = devices(settled(&context, || _ = fill(&context, 400_000, 0)));
    assert_eq!(fresh, ["1: the simulated device".into()].into());
    let on_first = devices(settled(&context, || _ = call(&context, "running", [&first])));
    assert_eq!(on_first, ["0: the simulated device".into()].into());
}

/// Eight arrays, each of which is used again and again, on a card with room for four.
fn check_eviction(mut options: RunOptions) {
    const N: i64 = 1 << 14;
    let run = |context: &Context| {
        let mut arrays: Vec<_> = (0..8).map(|seed| fill(context, N, seed)).collect();
        for step in 0..24 {
            arrays[step % 8] = call(context, "add", [&arrays[step % 8], &arrays[(step * 3 + 1) % 8]]);
        }
        Vec::from_iter(arrays.iter().map(|array| context.read(array).unwrap()))
    };
    let limit = 4 * 8 * N as u64 + options.memory_limit.unwrap_or(0);
    options.memory_limit = Some(limit);
    let context = open(&options);
    assert!(run(&context) == run(&plain()));
    assert!(context.memory().peak <= limit && context.counts().bytes_to_device > 0);
    let too_large =
        try_call(&context, "fill", [&int(1 << 22), &int(0)]).and_then(|array| context.read(&array));
    assert!(matches!(too_large, Err(RunError::OutOfMemory(_))), "{too_large:?}");
}

#[test]
fn data_can_be_twice_the_card() {
    check_eviction(simulated(&[1.0]));
}

#[test]
fn the_least_recently_used_array_is_evicted() {
    let mut options = simulated(&[1.0]);
    options.memory_limit = Some(3 * 8000 + 100);
    let context = open(&options);
    let arrays = [0, 1, 2].map(|seed| fill(&context, 1000, seed));
    call(&context, "total", [&arrays[0]]);
    let _newest = fill(&context, 1000, 3);
    assert_eq!(arrays.map(|array| array.is_on_device()), [true, false, true]);
}

#[test]
fn a_failure_is_reported_in_order_and_loses_only_what_depends_on_it() {
    let context = open(&options(vec![Processor::Cpu, Processor::Cpu]));
    let (xs, none) =
        (Array::from(Value::array(PrimType::I64, &[2], [3i64, 4]).unwrap()), fill(&context, 0, 0));
    let slow = call(&context, "churn", [&fill(&context, 1, 0), &int(30_000_000)]);
    let late = call(&context, "add", [&slow, &xs]);
    let (early, dependent) = (call(&context, "bump", [&none]), call(&context, "running", [&late]));
    let independent = call(&context, "running", [&xs]);

    assert!(context.read(&early).unwrap_err().to_string().contains("invalid sizes"));
    assert!(context.sync().unwrap_err().to_string().contains("out of bounds"));
    context.sync().unwrap();
    assert!(context.read(&dependent).unwrap_err().to_string().contains("lost"));
    assert!(try_call(&context, "running", [&late]).unwrap_err().to_string().contains("lost"));
    assert_eq!(context.read(&independent).unwrap().to_string(), "[3i64, 7i64]");
    assert_eq!(context.read(&slow).unwrap().shape(), [1]);
}

#[test]
fn arrays_can_be_indexed_and_updated_but_have_no_address() {
    let context = open(&simulated(&[1.0, 2.0]));
    let original =
        call(&context, "running", [&Value::array(PrimType::I64, &[3], [1i64, 2, 3]).unwrap().into()]);
    let mut changed = original.clone();
    assert!(plain().read(&original).unwrap_err().to_string().contains("another pipeline's or context's"));
    context.update(&mut changed, &[0], &context.index(&original, &[2]).unwrap()).unwrap();
    let sums = [&original, &changed]
        .map(|array| context.read(&call(&context, "running", [array])).unwrap().to_string());
    assert_eq!(sums, ["[1i64, 4i64, 10i64]", "[6i64, 9i64, 15i64]"]);
    assert!(context.address(&original).is_err());
    let mixed = options(vec![Processor::Cpu, Processor::Simulated { speed: 1.0 }]);
    assert!([mixed, simulated(&[f64::NAN])].iter().all(|options| Context::new(&PROGRAM, options).is_err()));
}

#[test]
fn the_timeline_has_a_row_for_each_device_and_the_reason_for_each_place() {
    let mut options = simulated(&[1.0, 2.0]);
    (options.entry, options.profile) = ("fill".into(), true);
    let mut executable = Executable::load(&PROGRAM, &options).unwrap();
    let outcome =
        executable.run_with(&[9i64.into(), 0i64.into()], NonZeroUsize::new(2).unwrap(), &mut |_| {});
    let mut text = Vec::new();
    outcome.unwrap().profile.unwrap().write_trace(&mut text, "tasks").unwrap();
    let timeline: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    let last = events.last().unwrap();
    assert!(last["args"]["reason"].as_str().unwrap().contains("soonest"));
    assert!(
        events
            .iter()
            .any(|event| event["tid"] == last["tid"] && event["args"]["name"] == "1: the simulated device")
    );
}

/// Each step calls an entry point on earlier results. Gives all the results.
fn run_steps(context: &Context, n: i64, steps: &[(usize, usize, usize)]) -> Vec<Value> {
    let mut arrays = vec![fill(context, n, 0), fill(context, n, 1)];
    for &(entry, a, b) in steps {
        let (a, b) = (&arrays[a % arrays.len()], &arrays[b % arrays.len()]);
        arrays.push(match entry {
            0 | 1 => call(context, "churn", [a, &int(3)]),
            2 | 3 => call(context, "add", [a, b]),
            4 => call(context, "ratios", [b, &call(context, "total", [a])]),
            _ => call(context, ["bump", "turned", "running"][entry - 5], [a]),
        });
    }
    arrays.iter().map(|array| context.read(array).unwrap()).collect()
}

fn steps() -> impl Strategy<Value = Vec<(usize, usize, usize)>> {
    prop::collection::vec((0..8usize, 0..64usize, 0..64usize), 30)
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn results_are_equal_under_any_placement(
        speeds in prop::collection::vec(prop::sample::select(vec![0.001, 0.002, 0.005]), 1..5),
        arrays_that_fit in prop::option::of(4..9u64),
        n in prop::sample::select(vec![1, 5, 700]),
        steps in steps(),
    ) {
        let expected = run_steps(&plain(), n, &steps);
        let mut cards = simulated(&speeds);
        cards.memory_limit = arrays_that_fit.map(|arrays| arrays * 8 * n as u64);
        prop_assert_eq!(&run_steps(&open(&cards), n, &steps), &expected);
        prop_assert_eq!(&run_steps(&open(&options(vec![Processor::Cpu; 3])), n, &steps), &expected);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_cards_and_the_cpu_share_arrays() {
    let steps: Vec<_> = (0..40).map(|step| (step % 4 * 2, step, step * 7)).collect();
    let expected = run_steps(&plain(), 3000, &steps);
    let card = || Processor::Card(0.into());
    for processors in [vec![], vec![card(), card()]] {
        let context = open(&options(processors));
        assert!(run_steps(&context, 3000, &steps) == expected);
        assert!(BTreeSet::from_iter(context.take_schedule().into_iter().map(|call| call.device)).len() > 1);
    }
    let mut options = options(vec![card()]);
    // What the device itself needs, for reports and reductions.
    options.memory_limit = Some({
        let context = open(&options);
        context.prepare(&[]).unwrap();
        context.memory().peak
    });
    check_eviction(options);
}
