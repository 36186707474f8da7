//! A session gives what a fresh run gives, whatever was edited.

use std::collections::BTreeMap;

use crate::common::{all_options, fixtures, load};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syncut::{Options, Program, Session};

const CONSTANTS: &str = "
let {range_101 : [4i64]i64} = iota64(4i64, 1i64, 1i64)
let {low_102 : i64} = range_101[0i64]
let {high_103 : i64} = range_101[3i64]
let {span_104 : i64} = sub64(high_103, low_102)
";

/// Ways to compute `y_9` from `x_1`, which differ in what callers, callees and constants see of them.
const BODIES: [&str; 11] = [
    "let {y_9 : i64} = add64(x_1, 1i64)",
    "let {other_2 : i64} = x_1 let {y_9 : i64} = sdiv64(other_2, x_1)",
    "let {y_9 : i64} = add64(x_1, low_102)",
    "let {y_9 : i64} = add64(span_104, high_103)",
    "let {y_9 : i64} = loop {s_2 : i64} = {x_1} for i_3 : i64 < x_1 do { {i_3} }",
    "let {y_9 : i64} = apply CALLEE(x_1) : {i64}",
    "let {y_9 : i64} = apply CALLEE(x_1, x_1) : {i64}",
    "let {a_2 : i64} = range_101[x_1] let {b_3 : i64} = range_101[1i64]
     let {c_4 : i64} = apply CALLEE(a_2) : {i64} let {y_9 : i64} = add64(c_4, b_3)",
    "let {ys_2 : [x_1]i64} = segmap(thread; ; ) (i_3 < x_1) (~t_4) : {i64} {
       let {z_5 : i64} = apply CALLEE(i_3) : {i64} return {returns z_5} }
     let {y_9 : i64} = ys_2[0i64]",
    "let {a_2 : i64} = range_101[x_1] let {b_3 : i64} = range_101[1i64] let {less_4 : bool} = slt64(a_2, b_3)
     let {checked_5 : unit} = #[syncut(device)] assert(less_4, {\"too large\"}, \"here\")
     let {y_9 : i64} = #{checked_5} add64(x_1, 1i64)",
    "let {y_9 : i64} = add64(x_1, true)",
];
const FUNCTIONS: usize = 6;

#[derive(Clone, Debug)]
struct Edit {
    function: usize,
    body: usize,
    callee: usize,
    has_two_params: bool,
}

impl Edit {
    fn text(&self) -> String {
        let params = if self.has_two_params { "x_1 : i64, w_8 : i64" } else { "x_1 : i64" };
        let body = BODIES[self.body].replace("CALLEE", &format!("f{}", self.callee));
        format!("fun f{} ({params}) : {{i64}} = {{ {body} in {{y_9}} }}\n", self.function)
    }
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = (0..FUNCTIONS, 0..BODIES.len(), 0..FUNCTIONS, prop::bool::weighted(0.1));
    let edit = edit.prop_map(|(function, body, callee, has_two_params)| Edit {
        function,
        body,
        callee,
        has_two_params,
    });
    prop::collection::vec(edit, 1..40)
}

#[track_caller]
fn assert_fresh(session: &Session, program: &Program, options: &Options) {
    assert_eq!(session.program(), program);
    assert_eq!(session.analyse(), syncut::analyse_with(program, options));
    assert_eq!(session.optimise().to_string(), syncut::optimise_with(program, options).to_string());
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// An edit is refused exactly if the whole edited text is.
    #[test]
    fn redefining_is_editing_the_whole_text(edits in edits(), choice in 0..4usize) {
        let options = all_options().nth(choice).unwrap();
        let mut session = Session::new(syncut::parse(CONSTANTS).unwrap(), options);
        let mut definitions: Vec<Edit> = Vec::new();
        for edit in edits {
            let mut edited = definitions.clone();
            match edited.iter_mut().find(|old| old.function == edit.function) {
                Some(old) => *old = edit.clone(),
                None => edited.push(edit.clone()),
            }
            let whole = |definitions: &[Edit]| {
                syncut::parse(&definitions.iter().fold(CONSTANTS.to_owned(), |text, edit| text + &edit.text()))
            };
            let outcome = session.redefine(&edit.text());
            prop_assert_eq!(outcome.is_ok(), whole(&edited).is_ok(), "{:?}", outcome);
            if outcome.is_ok() {
                definitions = edited;
            }
            assert_fresh(&session, &whole(&definitions).unwrap(), &options);
        }
    }

    /// Functions come, go and change places.
    #[test]
    fn a_new_program_is_a_fresh_start(edits in edits()) {
        let options = Options::default();
        let mut session = Session::new(syncut::parse(CONSTANTS).unwrap(), options);
        let mut valid = 0;
        for recent in edits.windows(3) {
            let definitions: BTreeMap<_, _> = recent.iter().map(|edit| (edit.function, edit.text())).collect();
            if let Ok(program) = syncut::parse(&definitions.values().fold(CONSTANTS.to_owned(), |text, more| text + more)) {
                session.set_program(program.clone());
                assert_fresh(&session, &program, &options);
                valid += 1;
            }
        }
        prop_assume!(valid > 1);
    }
}

#[test]
fn every_body_but_the_last_is_valid_somewhere() {
    for (body, text) in BODIES.into_iter().enumerate() {
        let callee = Edit { function: 0, body: 0, callee: 0, has_two_params: text.contains("(x_1, x_1)") };
        let caller = Edit { function: 1, body, callee: 0, has_two_params: false };
        let parsed = syncut::parse(&[CONSTANTS, &callee.text(), &caller.text()].concat());
        assert_eq!(parsed.is_ok(), body + 1 < BODIES.len(), "{:?}", parsed.err());
    }
}

#[test]
fn one_session_can_go_through_every_fixture() {
    let paths = ["rules", "traps", "workloads", "kernels"].map(|folder| fixtures(folder, "fut_gpu")).concat();
    for options in all_options() {
        let mut session = Session::new(load(&paths[0]), options);
        for program in paths.iter().map(|path| load(path)) {
            session.set_program(program.clone());
            assert_fresh(&session, &program, &options);
        }
    }
}

#[test]
fn a_refusal_names_its_place() {
    let edit = |function, body, has_two_params| Edit { function, body, callee: 0, has_two_params }.text();
    let program = syncut::parse(&[CONSTANTS, &edit(0, 0, false), &edit(1, 5, false)].concat()).unwrap();
    let mut session = Session::new(program, Options::default());
    for (text, message) in [
        (edit(0, 10, false), "line 1, column 32: "),
        (edit(0, 0, true), "in function `f1`, at `y_9`: "),
        (edit(0, 8, false), "line 2, column 8: a kernel calls a function that launches a kernel"),
        (edit(0, 0, false).repeat(2), "line 2, column 1: function `f0` is defined twice"),
        (edit(0, 0, false).replace("let", "\"f.fut:1:1\" let"), "in the syntax of 0.25.27"),
        (CONSTANTS.into(), "line 2, column 1: expected `fun` or `entry`"),
    ] {
        let error = session.redefine(&text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
