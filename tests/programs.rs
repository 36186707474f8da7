//! The programs that were written in Futhark, against the cases in their sources.

use std::fs;

use crate::common::case::cases;
use crate::common::{
    all_options, arguments, fixtures, interpret, load, options, overhead, run, run_options, run_with, stem,
};
use syncut::{BackEnd, Control, CostModel, Counts};

/// Checks every case as written and after the pass, and hands on the counts of those that end well: as
/// written, after the pass, and of the pass's portable output as written.
fn check_folder(folder: &str, mut check_counts: impl FnMut(&str, [Counts; 3])) {
    for path in fixtures(folder, "fut_gpu") {
        let (name, program) = (stem(&path), load(&path));
        for case in cases(&path, &program) {
            let (before, as_written) = run(&program, &case.args, Control::AsWritten);
            case.check(&before, name);
            let mut counts = [as_written; 3];
            for options in all_options() {
                let control =
                    if options.back_end == BackEnd::Any { Control::AsWritten } else { Control::Host };
                let (after, after_counts) =
                    run(&syncut::optimise_verified(&program, &options).unwrap(), &case.args, control);
                case.check(&after, &format!("{name} with {options:?}"));
                assert_eq!(after.traces, before.traces, "{name}");
                if options.model == CostModel::Time {
                    counts[1 + usize::from(options.back_end == BackEnd::Any)] = after_counts;
                }
            }
            if before.outcome.is_ok() {
                check_counts(name, counts.map(Option::unwrap));
            }
        }
    }
}

#[test]
fn workloads_give_their_results_with_no_more_overhead() {
    check_folder("workloads", |name, [before, after, portable]| {
        assert!(
            overhead(after).max(overhead(portable)) <= overhead(before),
            "{name}: {before:?} {after:?} {portable:?}"
        );
        assert!(
            after.syncs == 1 || !["lu", "summary"].contains(&name),
            "{name} syncs in its loop: {after:?}"
        );
    });
}

#[test]
fn traps_give_their_results_and_are_not_made_worse() {
    check_folder("traps", |name, [before, after, portable]| {
        let allowed = overhead(before) * 11 / 10 + 22;
        assert!(
            overhead(after).max(overhead(portable)) <= allowed,
            "{name}: {before:?} {after:?} {portable:?}"
        );
    });
}

#[test]
fn every_kind_of_kernel_gives_its_results() {
    for folder in ["kernels", "regions"] {
        check_folder(folder, |_, _| {});
    }
}

#[test]
fn the_interpreter_gives_the_same_results() {
    for path in ["traps", "kernels"].into_iter().flat_map(|folder| fixtures(folder, "fut_gpu")) {
        let program = load(&path);
        for case in cases(&path, &program) {
            case.check(&interpret(&program, &case.args), stem(&path));
        }
    }
}

#[test]
fn every_version_of_a_kernel_gives_the_same_results() {
    let mut tried = 0;
    for path in ["workloads", "kernels", "regions"].into_iter().flat_map(|folder| fixtures(folder, "fut_gpu"))
    {
        let (text, program) = (fs::read_to_string(&path).unwrap(), load(&path));
        let optimised = syncut::optimise_with(&program, &options(CostModel::Time, BackEnd::Syncut));
        for threshold in text.split("cmp_size(").skip(1).filter_map(|rest| rest.split(',').next()) {
            for (case, control) in cases(&path, &program)
                .iter()
                .flat_map(|case| [(case, Control::Host), (case, Control::Device)])
            {
                let mut options = run_options(control);
                options.params.insert(threshold.into(), 0);
                case.check(
                    &run_with(&optimised, &case.args, &options).0,
                    &format!("{} with {threshold}=0", stem(&path)),
                );
                tried += 1;
            }
        }
    }
    assert!(tried > 10);
}

#[test]
fn a_failure_stops_a_long_loop_promptly() {
    let program =
        load(&fixtures("traps", "fut_gpu").into_iter().find(|path| stem(path) == "late_failure").unwrap());
    // So many iterations that the test would not end if the host ran on.
    let args = arguments(&program, "10 1000000000000000 50");
    for options in all_options() {
        for control in [Control::Host, Control::Device] {
            let (after, _) = run(&syncut::optimise_with(&program, &options), &args, control);
            assert_eq!(after.text(), "error: Assertion is false: (total < limit)");
        }
    }
}
