//! What a context chooses on a card: versions on request, who runs a loop, and the build of a kernel by the sizes at hand.
//!
//! Which configuration wins depends on times, so these tests check only what holds whichever does.

use crate::common;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::common::{arguments, fixtures, load, stem};
use syncut::{Array, Context, DeviceChoice, Executable, HostReason, Outcome, Program, RunError, RunOptions};

const SMALL: &str = "[100, 200] [[1, 2], [3, 4]] 2";
const LARGER: &str = "[100, 200] [[1, 2, 0, 0], [3, 4, 0, 0]] 2";
const FAILING: &str = "[100, 200] [[1, 2], [3, 4]] 3";

fn program(name: &str) -> Program {
    load(fixtures("choices", "fut_gpu").iter().find(|path| stem(path) == name).unwrap())
}

fn options(cache: &Path) -> RunOptions {
    let mut options = RunOptions::default();
    (options.device, options.cache) = (DeviceChoice::Cuda, Some(cache.into()));
    options
}

fn entries(cache: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = cache.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// Loads the program anew, as another process would.
fn run(options: &RunOptions, input: &str, runs: usize) -> Result<Outcome, RunError> {
    let (program, runs) = (program("row_sums"), NonZeroUsize::new(runs).unwrap());
    Executable::load(&program, options)?.run_with(&arguments(&program, input), runs, &mut |_| {})
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_repeated_runs_give_what_one_gives_and_store_only_code() {
    let cache = tempfile::tempdir().unwrap();
    let options = options(cache.path());
    assert!(matches!(run(&options, FAILING, 2), Err(RunError::Failed(_))));
    for (input, result) in [(SMALL, "[104i64, 220i64]"), (LARGER, "[110i64, 248i64]")] {
        let (once, thrice) = (run(&options, input, 1).unwrap(), run(&options, input, 3).unwrap());
        assert_eq!((once.values[0].to_string(), once.trial_time), (result.into(), Duration::ZERO));
        assert_eq!(once.values, thrice.values);
    }
    assert_eq!(entries(cache.path(), "choice").len(), 0);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_call_that_is_measured_runs_only_once() {
    let (program, cache) = (program("row_sums"), tempfile::tempdir().unwrap());
    let mut options = options(cache.path());
    // So that even small kernels are worth specialising.
    options.machine.insert(syncut::MachineProfile::default()).on_device = 0.001;
    options.control = syncut::Control::Host;
    let context = Context::new(&program, &options).unwrap();
    let mut args: Vec<Array> = arguments(&program, SMALL).into_iter().map(Array::from).collect();
    let (mut first, mut since_specialised) = (None, 0);
    for calls in 1.. {
        assert!(calls < 1_000_000, "nothing was ever specialised");
        let totals = args.remove(0);
        let totals = context.call("main", [totals, args[0].clone(), args[1].clone()]).unwrap().remove(0);
        let expected = format!("[{}i64, {}i64]", 100 + 4 * calls, 200 + 20 * calls);
        assert_eq!(context.read(&totals).unwrap().to_string(), expected);
        args.insert(0, totals);
        let now = (context.counts().launches, entries(cache.path(), "cubin").len());
        let (launches, builds) = *first.get_or_insert(now);
        assert_eq!(now.0, calls * launches);
        since_specialised += usize::from(now.1 > builds);
        if since_specialised > 50 {
            break;
        }
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_context_settles_at_once_and_leaves_its_arguments_alone() {
    let (program, cache) = (program("row_sums"), tempfile::tempdir().unwrap());
    let mut options = options(cache.path());
    options.control = syncut::Control::Host;
    let context = Context::new(&program, &options).unwrap();
    let args: Vec<Array> = arguments(&program, SMALL).into_iter().map(Array::from).collect();
    context.settle("main", &args).unwrap();
    assert_eq!(context.counts().launches, 0);
    let totals = context.call("main", args).unwrap().remove(0);
    assert_eq!(context.read(&totals).unwrap().to_string(), "[104i64, 220i64]");
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_positions_past_32_bits_get_the_general_build() {
    let (program, cache) = (program("far_apart"), tempfile::tempdir().unwrap());
    let mut options = options(cache.path());
    options.called_once = true;
    let mut executable = Executable::load(&program, &options).unwrap();
    let mut builds = Vec::new();
    for length in ["100", "3000000000", "100"] {
        let outcome = executable.run(&arguments(&program, length)).unwrap();
        assert_eq!(outcome.values[0].to_string(), "[0i8, 1i8, 2i8, 3i8]");
        builds.push(entries(cache.path(), "cubin").len());
    }
    assert!(builds[0] < builds[1] && builds[1] == builds[2], "{builds:?}");
}

/// The emulator's card is small enough for these to count as many points.
#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_threads_with_copies_of_their_own_lose_no_update() {
    let (program, cache) = (program("few_bins"), tempfile::tempdir().unwrap());
    let outcome =
        Executable::load(&program, &options(cache.path())).unwrap().run(&arguments(&program, "400000 3"));
    let values: Vec<_> = outcome.unwrap().values.iter().map(ToString::to_string).collect();
    assert_eq!(values, ["[191u8, 214u8, 0u8]", "[696325759i32, 1109556093i32, 1i32]"]);
}

fn workload(name: &str) -> Program {
    syncut::optimise(&load(fixtures("workloads", "fut_gpu").iter().find(|path| stem(path) == name).unwrap()))
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_the_device_takes_over_a_loop_once_its_code_is_there() {
    // The first has code before its loop, and the second carries small arrays of which each block would have a copy.
    for (name, arguments_for) in [
        ("cg", (|size| format!("{size} 1 0.0001")) as fn(i64) -> String),
        ("summary", |size| format!("100 1 {size}")),
    ] {
        let (program, cache) = (workload(name), tempfile::tempdir().unwrap());
        let mut options = options(cache.path());
        (options.team, options.called_once) = (Some(syncut::Team::Grid), true);
        // Each process leaves its compilation to the next, so in the end a loop only has to last until it looks.
        let outcome = (4..16).find_map(|doublings| {
            let args = arguments(&program, &arguments_for(1 << (doublings / 2 + 3)));
            let outcome = Executable::load(&program, &options).unwrap().run(&args).unwrap();
            let expected = common::run(&program, &args, syncut::Control::Host).0.outcome.unwrap();
            // The number of a solver's iterations depends on how sums round.
            assert!(
                outcome.values.iter().zip(&expected).skip(1).all(|(a, b)| a.agrees_with(b, 1e-6)),
                "{name}"
            );
            let reasons: Vec<_> = outcome.host_loops.iter().map(|stayed| stayed.reason.clone()).collect();
            assert_eq!(reasons == [HostReason::Compiling], outcome.counts.regions == 0, "{name}");
            (outcome.counts.regions > 0).then_some(outcome)
        });
        let counts = outcome.unwrap_or_else(|| panic!("{name} was never taken over")).counts;
        assert!(counts.launches > 5 && counts.barriers > 0, "{name}: {counts:?}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_context_has_its_regions_from_the_second_call_on() {
    let (program, cache) = (workload("jacobi"), tempfile::tempdir().unwrap());
    let regions_after_calls = |context: Context| {
        [(); 2].map(|()| {
            context.call("main", arguments(&program, "2 1 1e9").into_iter().map(Array::from)).unwrap();
            context.counts().regions
        })
    };
    for expected in [[0, 1], [1, 2]] {
        assert_eq!(regions_after_calls(Context::new(&program, &options(cache.path())).unwrap()), expected);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_specialised_code_serves_only_its_own_sizes() {
    let mut slow_card = syncut::MachineProfile::default();
    // So that even small kernels are worth specialising.
    slow_card.on_device = 0.001;
    for (name, inputs, team) in [
        ("lu", ["5 1", "7 1"], Some(syncut::Team::Block)),
        ("jacobi", ["9 1 9.0", "4 1 9.0"], Some(syncut::Team::Cluster)),
        ("jacobi", ["9 1 9.0", "4 1 9.0"], None),
    ] {
        let (program, cache) = (workload(name), tempfile::tempdir().unwrap());
        let mut options = options(cache.path());
        options.team = team;
        if team.is_none() {
            (options.control, options.machine) = (syncut::Control::Host, Some(slow_card.clone()));
        }
        let mut executable = Executable::load(&program, &options).unwrap();
        let builds = [(inputs[0], 1), (inputs[0], 4), (inputs[1], 1)].map(|(input, runs)| {
            let args = arguments(&program, input);
            let values =
                executable.run_with(&args, NonZeroUsize::new(runs).unwrap(), &mut |_| {}).unwrap().values;
            let expected = common::run(&program, &args, syncut::Control::Host).0.outcome.unwrap();
            assert!(values.iter().zip(&expected).all(|(a, b)| a.agrees_with(b, 1e-9)), "{name} on {input}");
            entries(cache.path(), "cubin").len()
        });
        assert!(builds[0] < builds[1], "{name}: {builds:?}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_run_compiles_only_the_kernels_that_it_needs_and_lacks() {
    let cache = tempfile::tempdir().unwrap();
    let mut options = options(cache.path());
    (options.control, options.called_once) = (syncut::Control::Host, true);
    let compiled_after = |program: &Program| {
        Executable::load(program, &options).unwrap().run(&arguments(program, "8 1 0.5")).unwrap();
        entries(cache.path(), "cubin").len()
    };
    let program = workload("sinkhorn");
    let first = compiled_after(&program);
    let plan = syncut::plan_text(&program, &options, None, false, None).unwrap();
    assert!(first + 2 <= plan.matches("\nkernel").count(), "{first} of\n{plan}");

    // Every line moves too.
    let edited = format!("\n{}", program.to_string().replacen("1664525i32", "1664527i32", 1));
    assert_eq!(compiled_after(&syncut::parse(&edited).unwrap()), first + 1);
}

#[test]
fn one_block_is_not_given_sizes_that_start_small_and_become_large() {
    let program = syncut::optimise(&program("changing_sizes"));
    for (entry, large) in [("growing", "200 2000"), ("alternating", "40 50000000")] {
        let mut options = RunOptions::default();
        options.entry = entry.into();
        let setting = |input: &str| {
            let args = Vec::from_iter(input.split(' ').map(|size| size.parse::<i64>().unwrap().into()));
            syncut::device_loops(&program, &options, Some(&args)).unwrap().remove(0).setting
        };
        assert!(setting("20 10").ends_with("one block"), "{entry}");
        assert!(setting(large).ends_with("the whole grid"), "{entry}");
    }
}
