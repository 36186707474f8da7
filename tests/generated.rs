//! Generated programs that use the whole IR behave as the interpreter says, however they are run.

use crate::common;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use crate::common::{Behaviour, all_options, interpret};
use crate::generator::wide::{ELEMENTS, Feature, HIGHEST_RANK, Place, Sample, samples};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use syncut::{BackEnd, Control, CostModel, Counts, DeviceChoice, Form, Program, RunOptions};

const SAMPLES: u32 = 120;
/// Fewer, since g++ compiles each several times.
const EMULATED_SAMPLES: u32 = 20;

/// Checks the seeded samples, and shows the smallest program that it can find of a failure.
fn for_samples(count: u32, check: impl Fn(&Sample) -> Result<(), TestCaseError>) {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u32>().unwrap());
    let config = Config {
        cases: setting("PROPTEST_CASES").unwrap_or(count),
        rng_seed: RngSeed::Fixed(setting("PROPTEST_RNG_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..Config::default()
    };
    if let Err(error) = TestRunner::new(config).run(&samples(), |sample| check(&sample)) {
        panic!("{error}");
    }
}

fn oracle(sample: &Sample) -> Behaviour {
    interpret(&sample.program, &sample.args)
}

fn agree(found: &Behaviour, oracle: &Behaviour, how: &str) -> Result<(), TestCaseError> {
    prop_assert!(
        found.agrees_with(oracle),
        "{how}\n     found {} {:?}\n  expected {} {:?}\n",
        found.text(),
        found.traces,
        oracle.text(),
        oracle.traces
    );
    Ok(())
}

fn runs_right(
    program: &Program,
    sample: &Sample,
    oracle: &Behaviour,
    options: &RunOptions,
    how: &str,
) -> Result<Option<Counts>, TestCaseError> {
    let how = format!(
        "{how}, device {:?}, control {:?}, form {:?}, limit {:?}",
        options.device, options.control, options.form, options.launch_limit
    );
    let (found, counts) = common::run_with(program, &sample.args, options);
    agree(&found, oracle, &how).map(|()| counts)
}

fn optimised(sample: &Sample) -> Program {
    syncut::optimise_with(&sample.program, &common::options(CostModel::Time, BackEnd::Syncut))
}

/// Regions in one form, which pause at every chance.
fn pausing(form: Form) -> RunOptions {
    let mut options = common::run_options(Control::Device);
    (options.form, options.launch_limit) = (Some(form), Some(Duration::ZERO));
    options
}

#[test]
fn text_round_trips() {
    for_samples(SAMPLES, |sample| {
        for program in [&sample.program, &optimised(sample)] {
            let text = program.to_string();
            prop_assert_eq!(syncut::parse(&text)?.to_string(), text);
        }
        Ok(())
    });
}

#[test]
fn the_pass_changes_nothing() {
    for_samples(SAMPLES, |sample| {
        let oracle = oracle(sample);
        for options in all_options() {
            let how = format!("optimised with {:?} for {:?}", options.model, options.back_end);
            let program = syncut::optimise_verified(&sample.program, &options)?;
            agree(&interpret(&program, &sample.args), &oracle, &format!("{how}, interpreted"))?;
            if options.model == CostModel::FewestReads {
                runs_right(&program, sample, &oracle, &common::run_options(Control::Host), &how)?;
            }
        }
        Ok(())
    });
}

#[test]
fn the_back_end_changes_nothing() {
    for_samples(SAMPLES, |sample| {
        let (oracle, program) = (oracle(sample), optimised(sample));
        for control in [Control::AsWritten, Control::Device] {
            runs_right(&sample.program, sample, &oracle, &common::run_options(control), "not optimised")?;
        }
        let plain = [Control::Host, Control::Auto].map(common::run_options);
        let mut on_cpu = common::run_options(Control::Auto);
        on_cpu.device = DeviceChoice::Cpu;
        for options in plain.into_iter().chain([Form::Persistent, Form::Graph].map(pausing)).chain([on_cpu]) {
            runs_right(&program, sample, &oracle, &options, "optimised")?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the emulator, or a GPU"]
fn generated_cuda_changes_nothing_on_the_emulator() {
    let regions = Cell::new(0);
    for_samples(EMULATED_SAMPLES, |sample| {
        let (oracle, program) = (oracle(sample), optimised(sample));
        for mut options in
            [common::run_options(Control::Host), common::run_options(Control::Device), pausing(Form::Graph)]
        {
            options.device = DeviceChoice::Cuda;
            let counts = runs_right(&program, sample, &oracle, &options, "optimised, as CUDA")?;
            regions.update(|sum| sum + counts.map_or(0, |counts| counts.regions));
        }
        Ok(())
    });
    assert!(regions.get() > 0, "the host ran every loop");
}

/// The generator is held to Futhark's rules, and not only to those that syncut checks.
#[test]
#[ignore = "needs Futhark 0.25.27"]
fn futhark_accepts_the_samples_before_and_after_the_pass() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sample.fut_gpu");
    for_samples(SAMPLES / 2, |sample| {
        for (program, how) in
            [(&sample.program, "as written"), (&syncut::optimise(&sample.program), "optimised")]
        {
            std::fs::write(&file, program.to_string())?;
            let checked = Command::new("futhark").args(["dev", "-w"]).arg(&file).output()?;
            prop_assert!(checked.status.success(), "{how}: {}", String::from_utf8_lossy(&checked.stderr));
        }
        Ok(())
    });
}

/// The tests above would also pass on programs that do nothing.
#[test]
fn the_samples_do_all_that_they_should() {
    use Feature::*;
    let anywhere = [
        EmptyArray,
        OddSize,
        Slice,
        Transpose,
        Reshape,
        Concat,
        UpdateElement,
        UpdateSlice,
        Accumulator,
        Branch,
        LoopOfArrays,
        LoopInPlace,
        CallOfScalars,
        CallOfArrays,
        CallInPlace,
        SecondCall,
        Check,
    ];
    let anywhere = anywhere.into_iter().chain(ELEMENTS.map(Element)).chain((1..=HIGHEST_RANK).map(Rank));
    let mut missing = BTreeSet::new();
    for feature in [SizeFromData, Recursion, TailRecursion] {
        missing.extend([(Place::Host, feature), (Place::Thread, feature)]);
    }
    missing.extend(
        anywhere.flat_map(|feature| [Place::Host, Place::Block, Place::Thread].map(|place| (place, feature))),
    );
    missing.extend(
        [Map, Reduce, Scan, Histogram, Scatter]
            .into_iter()
            .flat_map(|feature| [(Place::Host, feature), (Place::Block, feature)]),
    );
    missing.extend(
        [LongRow, BlockKernel, TiledKernel, SingleThreadKernel, Trace].map(|feature| (Place::Host, feature)),
    );

    let seen = RefCell::new((missing, Vec::new()));
    for_samples(SAMPLES, |sample| {
        let (missing, events) = &mut *seen.borrow_mut();
        let program = optimised(sample);
        let (found, counts) = common::run(&program, &sample.args, Control::Device);
        match found.outcome {
            Ok(_) => missing.retain(|feature| !sample.features.contains(feature)),
            Err(message) if message.contains("with tag") => events.push("fails in a kernel or a function"),
            Err(_) => events.push("fails in the entry point"),
        }
        if counts.is_some_and(|counts| counts.barriers > 0) {
            events.push("passes a barrier in a region");
        }
        if program.to_string().matches("gpu :").count() > sample.program.to_string().matches("gpu :").count()
        {
            events.push("has code that moves");
        }
        Ok(())
    });
    let (missing, events) = seen.into_inner();
    assert!(missing.is_empty(), "no sample that runs to its end has {missing:?}");
    for (event, least) in [
        ("fails in a kernel or a function", 5),
        ("fails in the entry point", 3),
        ("passes a barrier in a region", 20),
        ("has code that moves", 50),
    ] {
        let count = events.iter().filter(|&&seen| seen == event).count();
        assert!(count >= least, "of the samples, only {count} {event}");
    }
}
