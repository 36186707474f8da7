//! Recursion in the verifier, the pass, the reference interpreter and native code.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::common::case::cases;
use crate::common::{all_options, arguments, fixtures, interpret, load, run, run_options, stem};
use syncut::{Context, Control, Interrupt, MigrationStatus, Options, Program, RunError, Session};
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

/// Two functions that call each other for a tree of `n` levels, with a constant, a loop, and scalars of several types.
/// The leaves are counted, and the one whose number is `bad` fails.
const TREE: &str = r#"
let {scale_20 : f32} = fdiv32(10.0f32, 7.0f32)
fun fork (n_1 : i64, seen_2 : i32, bad_3 : i32, x_4 : f32) : {i32, f32, bool} = {
  let {less_5 : i64} = sub64(n_1, 1i64)
  let {left_6 : i32, y_7 : f32, a_8 : bool} = apply node(less_5, seen_2, bad_3, x_4) : {i32, f32, bool}
  let {right_9 : i32, z_10 : f32, b_11 : bool} = apply node(less_5, left_6, bad_3, y_7) : {i32, f32, bool}
  let {w_12 : f32} = fdiv32(z_10, scale_20)
  let {same_13 : bool} = eq_bool(a_8, b_11)
  in {right_9, w_12, same_13}
}
fun node (n_1 : i64, seen_2 : i32, bad_3 : i32, x_4 : f32) : {i32, f32, bool} = {
  let {is_leaf_5 : bool} = eq_i64(n_1, 0i64)
  let {count_6 : i32, y_7 : f32, flag_8 : bool} = if is_leaf_5 then {
    let {is_good_9 : bool} = slt32(seen_2, bad_3)
    let {checked_10 : unit} = assert(is_good_9, {"leaf ", seen_2 : i32}, "here")
    let {next_11 : i32} = add32(seen_2, 1i32)
    let {trips_12 : i32} = smod32(seen_2, 3i32)
    let {sum_13 : f32} = loop {part_14 : f32} = {x_4} for i_15 : i32 < trips_12 do {
      let {more_16 : f32} = fadd32(part_14, scale_20)
      in {more_16}
    }
    let {is_small_17 : bool} = lt32(sum_13, 4.0f32)
    in {next_11, sum_13, is_small_17}
  } else {
    let {a_21 : i32, b_22 : f32, c_23 : bool} = apply fork(n_1, seen_2, bad_3, x_4) : {i32, f32, bool}
    in {a_21, b_22, c_23}
  } : {i32, f32, bool}
  in {count_6, y_7, flag_8}
}
entry("main", {n: i64, bad: i32}, {i32, f32, bool}) entry_main (n_1 : i64, bad_2 : i32) : {i32, f32, bool} = {
  let {a_3 : i32, b_4 : f32, c_5 : bool} = apply node(n_1, 0i32, bad_2, 0.5f32) : {i32, f32, bool}
  in {a_3, b_4, c_5}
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

/// A few thousand calls make a function hot, in the middle of its recursion.
#[test]
fn functions_that_grow_hot_do_what_the_interpreter_says() {
    let check = |source: &str, input: &str, start: &str| {
        let program = syncut::parse(source).unwrap();
        let args = arguments(&program, input);
        let found = run(&program, &args, Control::Host).0;
        assert_eq!(found, interpret(&program, &args), "{input}");
        assert!(found.text().starts_with(start), "{input}: {}", found.text());
    };
    check(TREE, "3 100", "8i32");
    check(TREE, "14 100000", "16384i32");
    check(TREE, "14 15001", "error: leaf 15001");
    check(NESTED, &(CALL_DEPTH_LIMIT - 1).to_string(), "4999950000i64");
    check(NESTED, &CALL_DEPTH_LIMIT.to_string(), "error: calls are nested");
    // A trace needs the executor.
    let traced =
        TREE.replace("let {next_11", "let {shown_18 : i32} = trace(\"leaf\", seen_2)\n let {next_11");
    check(&traced, "12 100000", "4096i32");
}

/// The executor asks at each call whether to stop, and native code far more rarely.
#[test]
fn hot_recursion_is_native_code_and_can_be_interrupted() {
    let program = syncut::parse(TREE).unwrap();
    let context = Context::new(&program, &run_options(Control::Host)).unwrap();
    let outcome = |input| {
        let asked = AtomicU32::new(0);
        let interrupt = Interrupt::when(move || asked.fetch_add(1, Ordering::Relaxed) > 7000);
        context.call_until(
            "main",
            arguments(&program, input).into_iter().map(Into::into).collect(),
            &interrupt,
        )
    };
    assert!(outcome("16 100000").is_ok());
    assert!(matches!(outcome("30 2000000000"), Err(RunError::Interrupted)));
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
