//! Ordinary programs that read in only some cases of a branch, against Futhark's own pass.

use crate::common::case::cases;
use crate::common::{all_options, fixtures, load, overhead, run, stem};
use syncut::Control;

/// Syncs and launches on the first case of each program: after syncut's pass, and after that of
/// Futhark 0.25.27, as `bench/against_futharks_pass.py fixtures/guarded` counts them.
const COUNTS: [(&str, [u64; 2], [u64; 2]); 7] = [
    ("bicgstab", [25, 100], [25, 112]),
    ("bicgstab_breakdown", [25, 100], [25, 136]),
    ("guarded_reductions", [1, 128], [1, 167]),
    ("masked_in_loop", [13, 87], [13, 86]),
    ("neighbours", [1, 43], [1, 162]),
    ("partition_ends", [1, 82], [1, 122]),
    ("radix_sort", [1, 48], [1, 64]),
];

#[test]
fn no_sync_is_left_that_futhark_removes() {
    let paths = fixtures("guarded", "fut_gpu");
    assert_eq!(paths.len(), COUNTS.len());
    for (path, (name, ours, [syncs, launches])) in paths.iter().zip(COUNTS) {
        assert_eq!(stem(path), name);
        let program = load(path);
        let (_, counts) =
            run(&syncut::optimise(&program), &cases(path, &program)[0].args, Control::AsWritten);
        let counts = counts.unwrap();
        assert_eq!([counts.syncs, counts.launches], ours, "{name}");
        assert!(counts.syncs <= syncs && overhead(counts) <= 11 * (syncs + 1) + 5 * launches, "{name}");
    }
}

#[test]
fn each_case_keeps_its_results_with_no_more_overhead() {
    for path in fixtures("guarded", "fut_gpu") {
        let program = load(&path);
        for case in cases(&path, &program) {
            for options in all_options() {
                let optimised = syncut::optimise_verified(&program, &options).unwrap();
                case.check(&run(&optimised, &case.args, Control::Host).0, stem(&path));
            }
            let [before, after] = [&program, &syncut::optimise(&program)]
                .map(|p| overhead(run(p, &case.args, Control::AsWritten).1.unwrap()));
            assert!(after <= before, "{}: {before} -> {after}", stem(&path));
        }
    }
}
