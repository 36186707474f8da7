//! One fixture for each modelling rule. Its opening comment states what it expects:
//!
//! - `model: cost` or `model: fewest-reads`, if it holds for only one;
//! - a status, or `moves` or `stays`, and the variables that have it or whose statements do so;
//! - `input`, then `output` or `error`, and each `trace`;
//! - `syncs` and `launches`: as written, and after the pass.

use std::fs;
use std::path::Path;

use crate::common::{all_options, arguments, fixtures, interpret, load, options, run, stem};
use syncut::{BackEnd, Control, CostModel, Counts, Listing, MigrationStatus, Options, Program};

const KEYS: [&str; 13] = [
    "model: cost",
    "model: fewest-reads",
    "MoveToDevice: ",
    "UsedOnHost: ",
    "StayOnHost: ",
    "moves: ",
    "stays: ",
    "input: ",
    "output: ",
    "error: ",
    "trace: ",
    "syncs: ",
    "launches: ",
];

struct Expectations(String);

impl Expectations {
    fn of(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        // The expectations follow the description and a blank line. One with a misspelt key would never be checked.
        let comment: Vec<_> = text.lines().take_while(|line| line.starts_with("--")).collect();
        for line in comment.rsplit(|&line| line == "--").next().unwrap() {
            let is_known = KEYS.iter().any(|key| line.starts_with(&format!("-- {key}")));
            assert!(is_known, "{}: `{line}` is no expectation", path.display());
        }
        Self(text)
    }

    fn all(&self, key: &str) -> Vec<&str> {
        self.0
            .lines()
            .filter_map(|line| line.strip_prefix("-- ")?.strip_prefix(key)?.strip_prefix(": "))
            .collect()
    }

    fn names(&self, key: &str) -> impl Iterator<Item = &str> {
        self.all(key).into_iter().flat_map(str::split_whitespace)
    }

    fn holds_for(&self, options: &Options) -> bool {
        self.all("model").iter().all(|&name| (name == "cost") == (options.model == CostModel::Time))
    }
}

fn check_table(name: &str, program: &Program, options: &Options, expected: &Expectations) {
    let table = syncut::analyse_with(program, options);
    let find = |name: &str| {
        program.functions().find_map(|(id, function)| Some((id, function.variable_named(name)?))).unwrap()
    };
    let mut checked = 0;
    for status in [MigrationStatus::MoveToDevice, MigrationStatus::UsedOnHost, MigrationStatus::StayOnHost] {
        for variable in expected.names(&status.to_string()) {
            let (function, var) = find(variable);
            assert_eq!(table.status_of(function, var), status, "{name}: `{variable}` with {options:?}");
            assert_eq!(table.should_move(function, var), status != MigrationStatus::StayOnHost);
            assert_eq!(table.used_on_host(function, var), status != MigrationStatus::MoveToDevice);
            checked += 1;
        }
    }
    for (key, moves) in [("moves", true), ("stays", false)] {
        for variable in expected.names(key) {
            let (id, var) = find(variable);
            let stm = program[id].statements().find(|&stm| program[id].pattern(stm).contains(&var)).unwrap();
            assert_eq!(
                table.should_move_stm(id, stm),
                moves,
                "{name}: the statement of `{variable}` with {options:?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 0, "{name} expects nothing of its table");
}

#[test]
fn each_rule_decides_as_it_states() {
    for path in fixtures("rules", "fut_gpu") {
        let expected = Expectations::of(&path);
        for options in all_options().filter(|options| expected.holds_for(options)) {
            check_table(stem(&path), &load(&path), &options, &expected);
        }
    }
}

#[test]
fn each_rule_runs_as_it_states() {
    for path in fixtures("rules", "fut_gpu") {
        let (name, program, expected) = (stem(&path), load(&path), Expectations::of(&path));
        let args = arguments(&program, expected.all("input")[0]);
        let oracle = interpret(&program, &args);
        let wanted = expected
            .all("error")
            .first()
            .map_or_else(|| expected.all("output").concat(), |text| format!("error: {text}"));
        assert_eq!(
            (oracle.text(), &oracle.traces),
            (wanted, &expected.all("trace").iter().map(|&line| line.to_owned()).collect()),
            "{name}"
        );

        let (as_written, before) = run(&program, &args, Control::AsWritten);
        assert_eq!(as_written, oracle, "{name} as written");
        for options in all_options() {
            let (optimised, after) =
                run(&syncut::optimise_verified(&program, &options).unwrap(), &args, Control::Host);
            assert_eq!(optimised, oracle, "{name} with {options:?}");
            if expected.holds_for(&options) {
                for (key, count) in [
                    ("syncs", (|counts| counts.syncs) as fn(Counts) -> u64),
                    ("launches", |counts| counts.launches),
                ] {
                    for wanted in expected.all(key) {
                        let found = format!("{} -> {}", count(before.unwrap()), count(after.unwrap()));
                        assert_eq!(found, wanted, "{name}: {key} with {options:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn tables_and_rewrites_match_their_snapshots() {
    for path in fixtures("rules", "fut_gpu") {
        let (program, expected) = (load(&path), Expectations::of(&path));
        let options = all_options()
            .find(|options| options.back_end == BackEnd::Any && expected.holds_for(options))
            .unwrap();
        let table = syncut::analyse_with(&program, &options);
        let snapshot =
            format!("{}\n{}", Listing::new(&program, &table), syncut::optimise_with(&program, &options));
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(stem(&path), snapshot);
        });
    }
}

#[test]
fn prices_change_a_decision() {
    let program =
        load(&fixtures("rules", "fut_gpu").into_iter().find(|path| stem(path) == "fan_in").unwrap());
    let main = program.entry_named("main").unwrap();
    let sum = program[main].variable_named("sum").unwrap();
    let mut options = Options::default();
    assert!(syncut::analyse_with(&program, &options).should_move(main, sum));

    // The launch that would add the two elements now costs more than the read that it saves.
    options.prices.launch = options.prices.sync + 1;
    assert!(!syncut::analyse_with(&program, &options).should_move(main, sum));
}

/// An array of two dimensions is not held as a scalar, and only syncut's back end can allocate it in a kernel.
#[test]
fn a_loop_that_must_allocate_moves_only_for_syncut() {
    let program = syncut::parse(
        r#"entry("main", {xs: []i64}, {i64}) entry_main (xs_1 : [4i64]i64) : {i64} = {
             let {total_2 : i64} = loop {sum_3 : i64} = {0i64} for i_4:i64 < 4i64 do {
               let {x_5 : i64} = xs_1[i_4]
               let {square_6 : [1i64][1i64]i64} = replicate([1i64][1i64], x_5)
               let {row_7 : [1i64]i64} = square_6[0i64, 0i64 :+ 1i64 * 1i64]
               let {same_8 : i64} = row_7[0i64]
               let {next_9 : i64} = add64(sum_3, same_8)
               in {next_9}
             }
             in {total_2}
           }"#,
    )
    .unwrap();
    let main = program.entry_named("main").unwrap();
    let the_loop = program[main].statements().next().unwrap();
    for back_end in [BackEnd::Any, BackEnd::Syncut] {
        let table = syncut::analyse_with(&program, &options(CostModel::Time, back_end));
        assert_eq!(table.should_move_stm(main, the_loop), back_end == BackEnd::Syncut);
    }
}
