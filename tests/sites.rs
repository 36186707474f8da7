//! Explanations foresee every sync of a run, and profiles account for every one.

use crate::common;
use crate::generator;
use std::num::NonZeroUsize;

use crate::common::case::cases;
use crate::common::{arguments, fixtures, load};
use crate::generator::{Choices, Loops};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value as Json;
use syncut::{
    BackEnd, Control, CostModel, Executable, Explanation, Form, Operand, Operator, Options, Program,
    RunOptions, SyncKind, Value,
};

fn explain(program: &Program, control: Control) -> Explanation {
    syncut::explain(program, &Options::default(), &common::run_options(control)).unwrap()
}

/// The run must end well, since one that fails has no profile.
#[track_caller]
fn assert_foreseen(program: &Program, args: &[Value]) {
    // Loops are told apart by their places in the text.
    let has_places = syncut::location::has_distinct_positions(program);
    let optimised = syncut::optimise_with(program, &common::options(CostModel::Time, BackEnd::Syncut));
    for control in [Control::Host, Control::Device, Control::Auto] {
        let mut options = common::run_options(control);
        options.profile = true;
        let mut executable = Executable::load(&optimised, &options).unwrap();
        let outcome = executable.run_with(args, NonZeroUsize::MIN, &mut |_| {}).unwrap();
        let (measured, explanation) = (&outcome.profile.as_ref().unwrap().sites, explain(program, control));
        assert_eq!(measured.iter().map(|site| site.syncs).sum::<u64>(), outcome.counts.syncs, "{program}");

        let json: Json = serde_json::from_str(&explanation.to_json()).unwrap();
        let fallback = json["fallback_syncs"].as_array().unwrap().iter().filter(|_| control == Control::Auto);
        let listed: Vec<_> = json["syncs"].as_array().unwrap().iter().chain(fallback).collect();
        for site in measured {
            let found =
                listed.iter().find(|sync| sync["id"] == site.id && sync["kind"] == site.kind.to_string());
            assert!(found.is_some(), "{control:?}: {site:?} is not in\n{explanation}\n{program}");
        }

        let of_run = explanation.of_run(&outcome);
        assert_eq!(of_run.syncs().len(), measured.len(), "{control:?}: {of_run}\n{program}");
        let reads =
            of_run.syncs().iter().filter(|sync| sync.kind == SyncKind::Read && control != Control::Host);
        for around in reads.flat_map(|sync| &sync.loops).filter(|_| has_places) {
            let is_listed = outcome.host_loops.iter().any(|stayed| stayed.origin.position == around.position);
            assert!(is_listed, "{control:?}: {around:?} is not in {:?}\n{program}", outcome.host_loops);
        }
    }
}

#[test]
fn the_syncs_of_fixtures_are_foreseen() {
    for path in ["workloads", "regions"].into_iter().flat_map(|folder| fixtures(folder, "fut_gpu")) {
        let program = load(&path);
        if let Some(case) = cases(&path, &program).iter().find(|case| case.ends_well()) {
            assert_foreseen(&program, &case.args);
        }
    }
    for path in fixtures("rules", "fut_gpu") {
        let (program, text) = (load(&path), std::fs::read_to_string(&path).unwrap());
        let input = text.lines().find_map(|line| line.strip_prefix("-- input: ")).unwrap();
        if !text.contains("\n-- error: ") {
            assert_foreseen(&program, &arguments(&program, input));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// These come from the builder, so they have no positions of their own.
    #[test]
    fn the_syncs_of_generated_programs_are_foreseen(choices in prop::collection::vec(any::<u8>(), 0..400)) {
        let (program, args) = Choices::new(&choices, Loops::MayBeEmpty).program();
        prop_assume!(common::interpret(&program, &args).outcome.is_ok());
        assert_foreseen(&program, &args);
    }
}

proptest! {
    #![proptest_config(Config { cases: 30, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_syncs_of_programs_that_use_the_whole_ir_are_foreseen(sample in generator::wide::samples()) {
        prop_assume!(common::interpret(&sample.program, &sample.args).outcome.is_ok());
        assert_foreseen(&syncut::parse(&sample.program.to_string()).unwrap(), &sample.args);
    }
}

#[test]
fn each_value_of_each_rule_has_a_path_across_the_cut() {
    let mut reads = 0;
    for path in fixtures("rules", "fut_gpu") {
        let json: Json = serde_json::from_str(&explain(&load(&path), Control::Host).to_json()).unwrap();
        for sync in json["syncs"].as_array().unwrap().iter().filter(|sync| sync["kind"] == "read") {
            reads += 1;
            let values = sync["values"].as_array().unwrap();
            assert!(!values.is_empty(), "{}: {sync:#}", path.display());
            for value in values {
                let steps = value["path"].as_array().unwrap();
                let cut = steps.iter().position(|step| step["name"] == value["name"]).unwrap();
                let roles: Vec<_> = steps.iter().map(|step| step["role"].as_str().unwrap()).collect();
                assert!(roles[..cut].iter().all(|role| ["device", "cut"].contains(role)), "{value:#}");
                let is_rare = value["needed_for"] == syncut::HostUse::RareResult.to_string();
                let ends = (roles[cut], roles[roles.len() - 1]);
                assert_eq!(
                    ends,
                    ("cut", if is_rare { "host" } else { "use" }),
                    "{}: {value:#}",
                    path.display()
                );
            }
        }
    }
    assert!(reads > 20, "only {reads} reads are listed");
}

#[test]
fn a_site_in_a_function_is_as_deep_as_its_deepest_call() {
    let program = syncut::parse(
        r#"fun peek (xs_1 : [2i64]i64) : {i64} = {
             let {a_2 : i64} = #[syncut(host)] xs_1[0i64]
             let {b_3 : i64} = trace("a", a_2)
             in {b_3}
           }
           entry("main", {xs: []i64}, {i64}) entry_main (xs_4 : [2i64]i64) : {i64} = {
             let {first_5 : i64} = apply peek(xs_4) : {i64}
             let {last_6 : i64} = loop {x_7 : i64} = {first_5} for i_8:i64 < 3i64 do {
               let {next_9 : i64} = apply peek(xs_4) : {i64}
               in {next_9}
             }
             in {last_6}
           }"#,
    )
    .unwrap();
    let explanation = explain(&program, Control::Auto);
    let [sync] = explanation.syncs() else { panic!("{explanation}") };
    let line = |origin: &syncut::Origin| origin.position.unwrap().line;
    assert_eq!((sync.kind, line(&sync.origin)), (SyncKind::Read, 2));
    assert_eq!(sync.loops.iter().map(line).collect::<Vec<_>>(), [8]);
    assert!(explanation.to_string().contains("this loop stays on the host: it traces"), "{explanation}");
}

/// Loops this deep, around so many kernels and a loop that reads in each iteration.
fn nest(f: &mut syncut::FunctionBuilder, depth: usize, kernels: usize, mut xs: Operand) -> Vec<Operand> {
    let (size, one) = (8i64.into(), 1i64.into());
    let less_one = |f: &mut syncut::FunctionBuilder, xs: Operand| {
        f.map(size, |f, i| {
            let mirrored = f.scalar(Operator::Sub, &[7i64.into(), i]);
            let x = f.read(xs, &[mirrored]);
            vec![f.scalar(Operator::Sub, &[x, one])]
        })[0]
    };
    if depth > 0 {
        return f.for_loop(one, &[xs], |f, _, carried| nest(f, depth - 1, kernels, carried[0]));
    }
    for _ in 0..kernels {
        xs = less_one(f, xs);
    }
    let carried = f.while_loop(&[true.into(), xs], |f, carried| {
        let xs = less_one(f, carried[1]);
        let first = f.read(xs, &[0i64.into()]);
        vec![f.scalar(Operator::SLt, &[one, first]), xs]
    });
    vec![carried[1]]
}

fn deep_nest(kernels: usize) -> (Program, [Value; 1]) {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", syncut::Type::array(syncut::PrimType::I64, [8i64.into()]));
        nest(f, 6, kernels, xs)
    });
    let program = syncut::parse(&builder.finish().unwrap().to_string()).unwrap();
    (program, [Value::array(syncut::PrimType::I64, &[8], [1200i64; 8]).unwrap()])
}

#[test]
fn a_deep_nest_of_a_hundred_kernels_moves_whole() {
    let (program, args) = deep_nest(100);
    let outcome =
        Executable::load(&program, &common::run_options(Control::Auto)).unwrap().run(&args).unwrap();
    assert_eq!((outcome.counts.syncs, outcome.counts.launches, outcome.host_loops.len()), (1, 1, 0));
}

#[test]
fn loops_with_too_much_code_are_known_to_stay_and_the_innermost_still_moves() {
    let (program, args) = deep_nest(1100);
    let mut options = common::run_options(Control::Auto);
    options.form = Some(Form::Persistent);
    let explanation = syncut::explain(&program, &Options::default(), &options).unwrap();
    let first = &explanation.syncs()[0];
    assert_eq!((first.kind, first.loops.len()), (SyncKind::Region, 6), "{explanation}");
    assert_eq!(explanation.to_string().matches("it has too much code").count(), 6, "{explanation}");

    let outcome = Executable::load(&program, &options).unwrap().run(&args).unwrap();
    assert_eq!((outcome.counts.syncs, outcome.host_loops.len()), (1, 6));
}

#[test]
fn more_reads_than_can_be_in_flight_wait_on_the_way() {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", syncut::Type::array(syncut::PrimType::I64, [1500i64.into()]));
        (0..1500i64).map(|position| f.read(xs, &[position.into()])).collect()
    });
    let program = builder.finish().unwrap();
    assert_eq!(explain(&program, Control::Host).syncs().len(), 2);
    assert_foreseen(&program, &[Value::array(syncut::PrimType::I64, &[1500], 0..1500i64).unwrap()]);
}

#[test]
fn the_final_wait_for_a_results_copy_has_a_place() {
    let text = r#"entry("main", {xs: [][]i64}, {[][]i64}) entry_main (xs_1 : [2i64][3i64]i64) : {[3i64][2i64]i64} = {
                    let {ys_2 : [3i64][2i64]i64} = rearrange((1, 0), xs_1)
                    in {ys_2}
                  }"#;
    let explanation = explain(&syncut::parse(text).unwrap(), Control::Host);
    let [sync] = explanation.syncs() else { panic!("{explanation}") };
    assert_eq!((sync.kind, sync.origin.position.map(|at| at.line)), (SyncKind::End, Some(2)));
}

#[test]
fn a_run_is_not_profiled_unless_asked() {
    let program =
        load(&fixtures("rules", "fut_gpu").into_iter().find(|path| common::stem(path) == "size").unwrap());
    let mut executable =
        Executable::load(&program, &common::run_options(RunOptions::default().control)).unwrap();
    assert!(executable.run(&arguments(&program, "[3, 5, 7, 9]")).unwrap().profile.is_none());
}
