//! Properties of generated programs.

use crate::common;
use std::time::Duration;

use crate::common::{all_options, interpret, overhead, run};
use crate::generator::{Choices, Loops};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syncut::ir::Op;
use syncut::{BackEnd, Control, CostModel, Form, MigrationStatus, Program};

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(400, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn choices() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..400)
}

/// `optimise_verified` checks the cut against the oracle's, and the output of each step.
fn check_behaviour(choices: Choices<'_>) -> Result<(), TestCaseError> {
    let (program, args) = choices.program();
    let oracle = interpret(&program, &args);
    prop_assert_eq!(&run(&program, &args, Control::AsWritten).0, &oracle, "as written:\n{}", program);
    for options in all_options() {
        let optimised = syncut::optimise_verified(&program, &options)
            .map_err(|error| TestCaseError::fail(format!("{error}\n{program}")))?;
        prop_assert_eq!(&interpret(&optimised, &args), &oracle, "interpreted:\n{}\n{}", program, optimised);
        prop_assert_eq!(
            &run(&optimised, &args, Control::Host).0,
            &oracle,
            "run:\n{}\n{}",
            program,
            optimised
        );
    }
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn text_round_trips(choices in choices()) {
        let (program, _) = Choices::new(&choices, Loops::MayBeEmpty).program();
        for program in [syncut::optimise(&program), program] {
            let text = program.to_string();
            let read = syncut::parse(&text).unwrap();
            prop_assert_eq!(&read.to_string(), &text);
            prop_assert_eq!(syncut::parse(&read.to_string()).unwrap(), read);
        }
    }

    #[test]
    fn results_errors_and_traces_are_unchanged(choices in choices()) {
        check_behaviour(Choices::new(&choices, Loops::MayBeEmpty))?;
    }

    /// A moved branch or loop holds these as scalars.
    #[test]
    fn arrays_of_one_element_behave_as_before(choices in choices()) {
        check_behaviour(Choices::with_length(&choices, Loops::MayBeEmpty, 1))?;
    }

    /// The simulated device reports a missing barrier, and forgets whatever a pause does not save.
    #[test]
    fn regions_change_nothing(choices in choices()) {
        let (program, args) = Choices::new(&choices, Loops::MayBeEmpty).program();
        let oracle = interpret(&program, &args);
        let optimised = [CostModel::Time, CostModel::FewestReads].map(|model| syncut::optimise_with(&program, &common::options(model, BackEnd::Syncut)));
        for program in optimised.iter().chain([&program]) {
            for (form, limit) in [(None, None), (Some(Form::Persistent), Some(Duration::ZERO)), (Some(Form::Graph), Some(Duration::ZERO))] {
                let mut options = common::run_options(Control::Device);
                (options.form, options.launch_limit) = (form, limit);
                prop_assert_eq!(&common::run_with(program, &args, &options).0, &oracle, "{:?} {:?}:\n{}", form, limit, program);
            }
        }
    }

    #[test]
    fn a_statement_moves_with_all_its_variables(choices in choices()) {
        let (program, _) = Choices::new(&choices, Loops::MayBeEmpty).program();
        let table = syncut::analyse_prog(&program);
        for (id, function) in program.functions() {
            for stm in function.statements().filter(|&stm| table.should_move_stm(id, stm)) {
                for var in function.statement_tree(stm).flat_map(|inner| function.pattern(inner)) {
                    prop_assert_ne!(table.status_of(id, *var), MigrationStatus::StayOnHost);
                }
            }
        }
    }

    /// The model cannot know how long a loop runs, unless that is a constant. Here every such loop is long.
    #[test]
    fn overhead_is_at_most_a_tenth_and_two_syncs_higher(choices in choices()) {
        let (program, args) = Choices::new(&choices, Loops::Long).program();
        let optimised = syncut::optimise_with(&program, &common::options(CostModel::Time, BackEnd::Syncut));
        prop_assume!(interpret(&program, &args).outcome.is_ok());
        let (before, after) = (run(&program, &args, Control::AsWritten).1.unwrap(), run(&optimised, &args, Control::Host).1.unwrap());
        prop_assert!(overhead(after) <= overhead(before) * 11 / 10 + 22, "{:?} {:?}\n{}\n{}", before, after, program, optimised);
    }
}

/// Whether a branch or loop moves that has a literal or a `replicate` in it.
fn makes_arrays_in_moved_code(program: &Program) -> bool {
    let (table, id) = (syncut::analyse_prog(program), program.entry_named("main").unwrap());
    let main = &program[id];
    let moved = main.statements().filter(|&stm| table.should_move_stm(id, stm));
    let mut inside = moved.flat_map(|stm| main.statement_tree(stm).skip(1));
    inside.any(|stm| matches!(main[stm].op, Op::Literal(_) | Op::Replicate(_)))
}

/// The properties above would also hold of programs in which nothing moves and nothing fails.
#[test]
fn generated_programs_are_varied() {
    let (mut moved, mut failed, mut looped, mut with_barriers, mut unwrapped) = (0, 0, 0, 0, 0);
    for seed in 0..200u64 {
        let byte = |position: u64| {
            ((seed << 32 | position).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24)
                .wrapping_mul(position + seed + 1) as u8
        };
        let choices: Vec<_> = (0..300).map(byte).collect();
        let (program, args) = Choices::new(&choices, Loops::MayBeEmpty).program();
        moved += usize::from(syncut::optimise(&program).to_string().contains("gpu :"));
        failed += usize::from(interpret(&program, &args).outcome.is_err());
        with_barriers +=
            usize::from(run(&program, &args, Control::Device).1.is_some_and(|counts| counts.barriers > 0));
        looped += usize::from(program.to_string().contains("loop {"));
        let (of_cells, _) = Choices::with_length(&choices, Loops::MayBeEmpty, 1).program();
        unwrapped += usize::from(makes_arrays_in_moved_code(&of_cells));
    }
    assert!(
        moved > 50 && looped > 50 && with_barriers > 20 && unwrapped > 10 && (10..150).contains(&failed),
        "{moved} moved, {looped} looped, {failed} failed, {with_barriers} passed a barrier, {unwrapped} unwrapped"
    );
}
