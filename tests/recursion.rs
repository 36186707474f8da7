//! Recursion in the verifier, the pass and the reference interpreter.

use crate::common::case::cases;
use crate::common::{all_options, arguments, fixtures, interpret, load, stem};
use syncut::{MigrationStatus, Options, Program, Session};
use syncut_ir::CALL_DEPTH_LIMIT;

/// Sums `n`, `n - 1` and so on to 1, with `n` calls below the first.
const NESTED: &str = r#"
fun total (n_1 : i64) : {i64} = {
  let {done_2 : bool} = eq_i64(n_1, 0i64)
  let {result_3 : i64} = if done_2 then {0i64} else {
    let {less_4 : i64} = sub64(n_1, 1i64)
    let {rest_5 : i64} = apply total(less_4) : {i64}
    let {sum_6 : i64} = add64(rest_5, n_1)
    in {sum_6}
  } : {i64}
  in {result_3}
}
entry("main", {n: i64}, {i64}) entry_main (n_1 : i64) : {i64} = {
  let {result_2 : i64} = apply total(n_1) : {i64}
  in {result_2}
}"#;

/// Counts down by tail calls. The case that returns has reads and a check, which the pass would like to
/// finish after the branch.
const TAIL: &str = r#"
fun count (n_1 : i64, xs_2 : [2i64]i64) : {i64} = {
  let {done_3 : bool} = eq_i64(n_1, 0i64)
  let {result_4 : i64} = if done_3 then {
    let {a_5 : i64} = xs_2[0i64]
    let {b_6 : i64} = xs_2[1i64]
    let {sum_7 : i64} = add64(a_5, b_6)
    let {ordered_8 : bool} = slt64(a_5, b_6)
    let {checked_9 : unit} = assert(ordered_8, {"out of order"}, "here")
    in {sum_7}
  } else {
    let {less_10 : i64} = sub64(n_1, 1i64)
    let {rest_11 : i64} = apply count(less_10, xs_2) : {i64}
    in {rest_11}
  } : {i64}
  in {result_4}
}
entry("main", {n: i64, xs: []i64}, {i64}) entry_main (n_1 : i64, xs_2 : [2i64]i64) : {i64} = {
  let {result_3 : i64} = apply count(n_1, xs_2) : {i64}
  in {result_3}
}"#;

/// `even` and `odd` call each other, and only `odd` has the statements `ODD`.
const MUTUAL: &str = r#"
fun even (n_1 : i64) : {bool} = {
  let {done_2 : bool} = eq_i64(n_1, 0i64)
  let {less_3 : i64} = sub64(n_1, 1i64)
  let {result_4 : bool} = if done_2 then {true} else { let {rest_5 : bool} = apply odd(less_3) : {bool} in {rest_5} } : {bool}
  in {result_4}
}
fun odd (n_1 : i64) : {bool} = {
  ODD
  let {done_2 : bool} = eq_i64(n_1, 0i64)
  let {less_4 : i64} = sub64(n_1, 1i64)
  let {result_3 : bool} = if done_2 then {false} else { let {rest_5 : bool} = apply even(less_4) : {bool} in {rest_5} } : {bool}
  in {result_3}
}
entry("main", {xs: []i64}, {bool}) entry_main (xs_1 : [2i64]i64) : {bool} = {
  let {a_2 : i64} = xs_1[0i64]
  let {b_3 : i64} = xs_1[1i64]
  let {sum_4 : i64} = add64(a_2, b_3)
  let {result_5 : bool} = apply even(sum_4) : {bool}
  MAIN
  in {result_5}
}"#;

fn mutual(in_odd: &str, in_main: &str) -> Result<Program, syncut::Error> {
    syncut::parse(&MUTUAL.replace("ODD", in_odd).replace("MAIN", in_main))
}

fn outcome(program: &Program, input: &str) -> String {
    interpret(program, &arguments(program, input)).text()
}

#[test]
fn programs_of_futhark_0_27_keep_their_results() {
    for path in fixtures("current", "fut_gpu") {
        let program = load(&path);
        for options in all_options() {
            let optimised = syncut::optimise_verified(&program, &options).unwrap();
            assert_eq!(Session::new(program.clone(), options).optimise(), optimised);
            let read_back = syncut::parse(&optimised.to_string()).unwrap();
            if program.entry_named("main").is_some() {
                for case in cases(&path, &program) {
                    case.check(&interpret(&program, &case.args), stem(&path));
                    case.check(&interpret(&read_back, &case.args), stem(&path));
                }
            }
        }
    }
}

#[test]
fn calls_nest_up_to_the_limit_and_no_further() {
    let program = syncut::parse(NESTED).unwrap();
    assert_eq!(outcome(&program, &(CALL_DEPTH_LIMIT - 1).to_string()), "4999950000i64");
    assert_eq!(
        outcome(&program, &CALL_DEPTH_LIMIT.to_string()),
        "error: calls are nested more than 100000 deep"
    );
}

#[test]
fn a_tail_call_takes_no_depth_before_or_after_the_pass() {
    let program = syncut::parse(TAIL).unwrap();
    let optimised = all_options().map(|options| syncut::optimise_verified(&program, &options).unwrap());
    for program in optimised.chain([program.clone()]) {
        assert_eq!(outcome(&program, &format!("{} [3, 4]", CALL_DEPTH_LIMIT + 1)), "7i64");
        assert_eq!(outcome(&program, "2 [4, 3]"), "error: out of order");
    }
}

#[test]
fn a_call_that_recurses_stays_on_the_host() {
    let program = mutual("", "").unwrap();
    let main = program.entry_named("main").unwrap();
    for options in all_options() {
        let table = syncut::analyse_with(&program, &options);
        let status = |name| table.status_of(main, program[main].variable_named(name).unwrap());
        assert_eq!(
            [status("sum"), status("result")],
            [MigrationStatus::UsedOnHost, MigrationStatus::StayOnHost]
        );
    }
    let optimised = syncut::optimise_verified(&program, &Options::default()).unwrap();
    assert_eq!([outcome(&optimised, "[3, 4]"), outcome(&optimised, "[4, 4]")], ["false", "true"]);
}

const CALL_IN_KERNEL: &str = "let {cell_6 : [1i64]bool} = gpu : {bool} { let {inner_7 : bool} = apply even(a_2) : {bool} in {inner_7} }";

#[test]
fn a_kernel_may_not_reach_a_launch_through_a_cycle_of_calls() {
    let error = mutual("let {cell_9 : [1i64]i64} = gpu : {i64} { {n_1} }", CALL_IN_KERNEL).unwrap_err();
    assert_eq!(error.message(), "a kernel calls a function that launches a kernel");
}

#[test]
fn a_function_that_a_kernel_reaches_through_a_cycle_gets_no_kernels() {
    let pinned = r#"let {checked_9 : unit} = #[syncut(device)] assert(true, {"never"}, "here")"#;
    let has_kernel = |in_main| {
        let optimised =
            syncut::optimise_verified(&mutual(pinned, in_main).unwrap(), &Options::default()).unwrap();
        let odd = &optimised[optimised.function_named("odd").unwrap()];
        odd.statements().any(|stm| odd[stm].op.is_kernel())
    };
    assert!(has_kernel("") && !has_kernel(CALL_IN_KERNEL));
}
