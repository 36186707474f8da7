//! Snapshots of what moves and where loops run.

use crate::common;
use std::fs;
use std::num::NonZeroUsize;

use crate::common::case::cases;
use crate::common::{fixtures, load, stem};
use syncut::{
    BackEnd, Control, CostModel, Executable, Form, LoopControl, Operator, Options, PrimType, Program,
    RunOptions, Snapshot,
};

/// A loop in a loop, after one that moves whole, one that only computes, and a call. `unused` is never called.
const LOOPS: &str = r#"
fun unused (xs_1 : [4i64]i64) : {i64} = { let {never_2 : i64} = xs_1[0i64] in {never_2} }
fun ends_71 (xs_1 : [4i64]i64) : {i64} = {
  let {x_2 : i64} = xs_1[0i64]
  let {x_3 : i64} = xs_1[3i64]
  let {sum_4 : i64} = add64(x_2, x_3)
  in {sum_4}
}
entry("main", {n: i64, xs: []i64}, {i64, []i64}) entry_main (n_1 : i64, xs_2 : [4i64]i64) : {i64, [4i64]i64} = {
  let {start_3 : i64} = apply ends_71(xs_2) : {i64}
  let {power_4 : i64} = loop {p_5 : i64} = {start_3} for i_6:i64 < n_1 do {
    let {twice_7 : i64} = add64(p_5, p_5) in {twice_7}
  }
  let {total_8 : i64} = loop {t_9 : i64} = {power_4} for j_10:i64 < 4i64 do {
    let {term_11 : i64} = xs_2[j_10] let {more_12 : i64} = add64(t_9, term_11) in {more_12}
  }
  let {outer_13 : [4i64]i64} = loop {ys_14 : [4i64]i64} = {xs_2} for k_15:i64 < n_1 do {
    let {trips_16 : i64} = ys_14[0i64]
    -- more
    let {inner_17 : [4i64]i64} = loop {zs_18 : [4i64]i64} = {ys_14} for l_19:i64 < trips_16 do {
      let {filled_20 : [4i64]i64} = iota64(4i64, l_19, k_15) in {filled_20}
    }
    in {inner_17}
  }
  in {total_8, outer_13}
}"#;

fn snapshot_with(program: &Program, run: &RunOptions) -> String {
    Snapshot::new(program, &Options::default(), run).unwrap().to_string()
}

fn snapshot(text: &str) -> String {
    snapshot_with(&syncut::parse(text).unwrap(), &RunOptions::default())
}

/// The lines for the two loops that launch kernels.
fn busy_loops(text: &str, configure: impl FnOnce(&mut RunOptions)) -> String {
    let mut run = RunOptions::default();
    configure(&mut run);
    let snapshot = snapshot_with(&syncut::parse(text).unwrap(), &run);
    let lines = snapshot
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with("loop outer") || line.starts_with("loop inner"));
    lines.collect::<Vec<_>>().join("\n")
}

/// Users store this text, so a change to it needs a new version in its first line.
#[test]
fn each_kind_of_decision_has_its_line() {
    insta::assert_snapshot!(snapshot(LOOPS), @r"
    syncut snapshot 1
    entry main
      loop power: with the code around it: it has no work for the device
      loop total: on one thread of the device: cheaper as a whole on the device
      read total: the host needs it for a result
      loop outer: on the device, unless the sizes make the host faster
        read trips: the host needs it for the condition of a loop
        loop inner: on the device, unless the sizes make the host faster
    function ends
      move x: reads an element that the host can do without
      move x#2: reads an element that the host can do without
      read sum: the host needs it for a result for the caller
    ");
}

#[test]
fn loops_follow_the_options_and_say_what_keeps_them_on_the_host() {
    let inner_line = 1 + LOOPS.lines().position(|line| line.contains("let {inner_17")).unwrap() as u32;
    let traced = LOOPS.replace("-- more", r#"let {seen_30 : i64} = trace("trips", trips_16)"#);
    let ways = [
        busy_loops(LOOPS, |run| run.control = Control::Host),
        busy_loops(LOOPS, |run| (run.control, run.form) = (Control::Device, Some(Form::Graph))),
        busy_loops(LOOPS, |run| _ = run.loops.insert(inner_line, LoopControl::Device(Form::Persistent))),
        busy_loops(&traced, |_| {}),
    ];
    insta::assert_snapshot!(ways.join("\n\n"), @r"
    loop outer: on the host: the options keep control there
    loop inner: on the host: the options keep control there

    loop outer: on the device, as a graph
    loop inner: on the device, as a graph

    loop outer: on the host: the settings for single loops leave it there
    loop inner: on the device, as a persistent kernel

    loop outer: on the host: it traces, and only the host can print
    loop inner: on the device, unless the sizes make the host faster
    ");
}

#[test]
fn host_code_and_the_order_of_functions_change_nothing() {
    let (functions, entry) = LOOPS.split_at(LOOPS.find("entry(").unwrap());
    let more_host_code = LOOPS.replace("let {x_2", "let {x_40 : i64} = add64(1i64, 2i64) let {x_2");
    for variant in [format!("{entry}\n{functions}"), more_host_code, LOOPS.replace("ends_71", "ends_5")] {
        assert_eq!(snapshot(&variant), snapshot(LOOPS));
    }
}

#[test]
fn numbers_and_layout_change_nothing() {
    for path in ["rules", "workloads", "regions"].map(|folder| fixtures(folder, "fut_gpu")).concat() {
        let text = fs::read_to_string(&path).unwrap();
        let renumbered = syncut_ir::for_futhark(&load(&path));
        let expected = snapshot(&text);
        assert_eq!(snapshot(&renumbered), expected, "{}", path.display());
        assert_eq!(snapshot(&text.replace('\n', "\r\n\n")), expected, "{}", path.display());
    }
}

#[test]
fn a_program_from_the_builder_has_its_loops_told_apart() {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let (n, start) = (f.param("n", PrimType::I64), f.iota(4i64.into()));
        let sum = f.for_loop(n, &[n], |f, index, sum| vec![f.scalar(Operator::Add, &[sum[0], index])]);
        let filled = f.for_loop(sum[0], &[start], |f, index, _| vec![f.replicate(&[4i64.into()], index)]);
        vec![f.named("sum", sum[0]), f.named("filled", filled[0])]
    });
    let snapshot = snapshot_with(&builder.finish().unwrap(), &RunOptions::default());
    assert!(
        snapshot.contains("loop sum: with the code around it")
            && snapshot.contains("loop filled: on the device"),
        "{snapshot}"
    );
}

#[test]
fn runs_place_their_loops_as_the_snapshot_says() {
    let (mut on_host, run) = (0, common::run_options(Control::Device));
    for path in ["workloads", "regions"].map(|folder| fixtures(folder, "fut_gpu")).concat() {
        let (program, name) = (load(&path), stem(&path));
        let Some(case) = cases(&path, &program).into_iter().find(|case| case.ends_well()) else { continue };
        let optimised = syncut::optimise_with(&program, &common::options(CostModel::Time, BackEnd::Syncut));
        let outcome = Executable::load(&optimised, &run)
            .unwrap()
            .run_with(&case.args, NonZeroUsize::MIN, &mut |_| {})
            .unwrap();
        let snapshot = snapshot_with(&program, &run);
        let listed: Vec<_> =
            snapshot.lines().filter_map(|line| Some(line.split_once(": on the host: ")?.1)).collect();
        let met: Vec<_> = outcome.host_loops.iter().map(|stayed| stayed.reason.to_string()).collect();
        assert_eq!(listed, met, "{name}: {snapshot}");
        assert!(!snapshot.contains(": on the device") || outcome.counts.regions > 0, "{name}: {snapshot}");
        on_host += met.len();
    }
    assert!(on_host > 0);
}

#[test]
fn a_tail_call_is_a_loop_and_a_graph_holds_scans() {
    let tail = snapshot(include_str!("../fixtures/calls/tail_with_arrays.fut_gpu"));
    let in_function = tail.split_once("\nfunction ").unwrap().1;
    assert!(
        in_function.lines().any(|line| line.contains("loop ") && line.contains(": on the device")),
        "{tail}"
    );

    let mut run = RunOptions::default();
    (run.control, run.form) = (Control::Device, Some(Form::Graph));
    let search =
        snapshot_with(&syncut::parse(include_str!("../fixtures/workloads/bfs.fut_gpu")).unwrap(), &run);
    assert!(search.contains(": on the device") && !search.contains(": on the host"), "{search}");
}

#[test]
fn a_name_cannot_start_a_line_and_an_unknown_entry_point_is_an_error() {
    let snapshot = snapshot(&LOOPS.replace("sum_4", "d<{a\nentry b}>_4"));
    assert!(snapshot.contains("read d<{a entry b}>: "), "{snapshot}");
    let mut run = RunOptions::default();
    run.entry = "other".into();
    let error = Snapshot::new(&syncut::parse(LOOPS).unwrap(), &Options::default(), &run).unwrap_err();
    assert!(error.to_string().contains("there is no entry point `other`"), "{error}");
}
