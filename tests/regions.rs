//! Control flow on the device.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::common::case::cases;
use crate::common::{arguments, fixtures, load, options, run, run_options, run_with, stem};
use syncut::{BackEnd, Control, CostModel, Counts, Executable, Form, HostReason, Outcome, Program, Team};

const GRID: (Form, Team) = (Form::Persistent, Team::Grid);
const GRAPH: (Form, Team) = (Form::Graph, Team::Grid);

fn optimised(program: &Program) -> Program {
    syncut::optimise_with(program, &options(CostModel::Time, BackEnd::Syncut))
}

fn fixture(folder: &str, name: &str) -> Program {
    optimised(&load(&fixtures(folder, "fut_gpu").into_iter().find(|path| stem(path) == name).unwrap()))
}

fn outcome(program: &Program, input: &str, control: Control, runs: usize) -> Outcome {
    let mut executable = Executable::load(program, &run_options(control)).unwrap();
    executable.run_with(&arguments(program, input), NonZeroUsize::new(runs).unwrap(), &mut |_| {}).unwrap()
}

/// Checks every case on the device, and again with a pause in each iteration. Hands on both counts
/// of each case that ends well.
fn check_folder(folder: &str, (form, team): (Form, Team), mut check_counts: impl FnMut(&str, [Counts; 2])) {
    for path in fixtures(folder, "fut_gpu") {
        let (name, program) = (stem(&path), optimised(&load(&path)));
        for case in cases(&path, &program) {
            let mut on_host = run_options(Control::Host);
            on_host.device = syncut::DeviceChoice::Simulated;
            let traces = run_with(&program, &case.args, &on_host).0.traces;
            let counts = [None, Some(Duration::ZERO)].map(|limit| {
                let mut options = run_options(Control::Device);
                (options.form, options.team, options.launch_limit) = (Some(form), Some(team), limit);
                let (behaviour, counts) = run_with(&program, &case.args, &options);
                case.check(&behaviour, &format!("{name} in {team:?} with the limit {limit:?}"));
                assert_eq!(behaviour.traces, traces, "{name}");
                counts
            });
            if let [Some(whole), Some(paused)] = counts {
                check_counts(name, [whole, paused]);
            }
        }
    }
}

#[test]
fn each_workload_syncs_once_unless_it_is_paused() {
    check_folder("workloads", GRID, |name, [whole, paused]| {
        assert_eq!((whole.syncs, whole.regions), (1, 1), "{name}");
        assert!(paused.regions > 3 && paused.barriers == whole.barriers, "{name}: {paused:?} {whole:?}");
    });
}

#[test]
fn traps_and_kernels_give_their_results() {
    for folder in ["traps", "kernels"] {
        check_folder(folder, GRID, |_, _| {});
    }
}

#[test]
fn every_kind_of_phase_gives_its_results() {
    check_folder("regions", GRID, |name, [whole, _]| assert!(whole.regions > 0, "{name}"));
}

#[test]
fn small_teams_give_the_same_results() {
    for team in [Team::Block, Team::Cluster] {
        check_folder("regions", (Form::Persistent, team), |name, [whole, _]| {
            assert!(whole.regions > 0, "{name}")
        });
    }
}

/// Some of them always fail, and so have no counts to show it.
#[test]
fn each_fixture_for_regions_has_one() {
    for path in fixtures("regions", "fut_gpu") {
        let explanation =
            syncut::explain(&load(&path), &Default::default(), &run_options(Control::Device)).unwrap();
        let has_region = explanation.syncs().iter().any(|sync| sync.kind == syncut::SyncKind::Region);
        assert!(has_region, "{}: {explanation}", path.display());
    }
}

#[test]
fn graphs_give_the_same_results() {
    check_folder("workloads", GRAPH, |name, [whole, paused]| {
        assert_eq!((whole.syncs, whole.regions), (1, 1), "{name}");
        assert!(paused.regions > 3, "{name}: {paused:?}");
    });
    for folder in ["traps", "regions"] {
        check_folder(folder, GRAPH, |_, _| {});
    }
}

#[test]
fn barriers_stand_only_where_they_are_needed() {
    // The inputs differ only in how many iterations they take, which is the first result.
    for (name, inputs, each) in [
        ("cg", ["200 1 0.5", "200 1 2.0"], 3),
        ("jacobi", ["16 1 1.0", "16 1 4.0"], 1),
        ("kmeans", ["200 1 8", "200 1 5"], 3),
        ("pagerank", ["100 1 0.85", "100 1 0.5"], 3),
    ] {
        let [long, short] = inputs.map(|input| {
            let outcome = outcome(&fixture("workloads", name), input, Control::Device, 1);
            (outcome.values[0].as_scalar().unwrap().bits(), outcome.counts.barriers)
        });
        assert!(long.0 > short.0);
        assert_eq!(long.1 - short.1, each * (long.0 - short.0), "{name}");
    }
}

#[test]
fn each_block_does_small_scans_and_reductions_for_itself() {
    let barriers =
        |input| outcome(&fixture("workloads", "summary"), input, Control::Device, 1).counts.barriers;
    // Three reductions and a histogram are large.
    assert_eq!(barriers("100 1 3") - barriers("100 1 2"), 4);
}

#[test]
fn an_arena_that_runs_out_is_grown_and_stays_grown() {
    let program = fixture("regions", "growing");
    let [first, later] = [1, 2].map(|runs| outcome(&program, "300000", Control::Device, runs));
    assert!((2..=3).contains(&first.counts.regions), "{:?}", first.counts);
    assert_eq!((later.counts.regions, later.values), (1, first.values));
}

#[test]
fn a_region_has_scratch_memory_only_for_the_threads_that_have_a_point() {
    let program = fixture("choices", "long_rows");
    let [(on_host, _), (in_region, regions)] = [Control::Host, Control::Device].map(|control| {
        let mut executable = Executable::load(&program, &run_options(control)).unwrap();
        let regions = executable.run(&arguments(&program, "3 20000")).unwrap().counts.regions;
        (executable.memory().peak, regions)
    });
    assert!(regions == 1 && in_region <= 2 * on_host, "{in_region} {on_host}");
}

#[test]
fn arrays_that_are_never_needed_together_share_buffers() {
    let (program, length) = (fixture("regions", "stages"), 20_000);
    let mut executable = Executable::load(&program, &run_options(Control::Device)).unwrap();
    assert_eq!(executable.run(&arguments(&program, &format!("{length} 3"))).unwrap().counts.regions, 1);
    // With buffers of their own, its allocations would have thirteen.
    let memory = executable.memory();
    assert!(memory.peak - memory.live < 10 * 8 * length, "{memory:?}");
}

#[test]
fn a_loop_whose_array_keeps_growing_runs_on_the_device_with_no_wait_for_room() {
    let (program, options) = (fixture("choices", "appending"), run_options(Control::Device));
    for chunk in [10i64, 20_000, 50_000] {
        let arguments = arguments(&program, &format!("40 {chunk}"));
        let outcome = Executable::load(&program, &options).unwrap().run(&arguments).unwrap();
        assert_eq!(outcome.values, [(1 + 20 * chunk * (chunk - 1) + 780 * chunk).into()]);
        assert!(outcome.counts.syncs <= 3 && outcome.host_loops.is_empty(), "{:?}", outcome.counts);
    }
}

#[test]
fn a_loop_whose_arrays_multiply_takes_little_more_memory_than_on_the_host() {
    let program = fixture("choices", "multiplying");
    let [(host, host_peak), (device, device_peak)] = [Control::Host, Control::Device].map(|control| {
        let mut executable = Executable::load(&program, &run_options(control)).unwrap();
        (executable.run(&arguments(&program, "4000000")).unwrap().values, executable.memory().peak)
    });
    assert_eq!(host, device);
    assert!(device_peak <= host_peak + host_peak / 4 + (64 << 20), "{device_peak} against {host_peak}");
}

#[test]
fn a_loop_on_the_host_starts_each_iteration_before_its_condition_has_arrived() {
    let program = fixture("workloads", "jacobi");
    let [written, ahead] =
        [Control::AsWritten, Control::Host].map(|control| outcome(&program, "8 1 0.1", control, 1));
    assert_eq!(written.values, ahead.values);
    assert_eq!(written.counts.speculative, 0);
    assert!(ahead.counts.speculative > ahead.counts.syncs / 2, "{:?}", ahead.counts);
}

#[test]
fn a_pinned_loop_stays_on_the_host() {
    let outcome = outcome(&fixture("reports", "pinned_loop"), "[1, 2, 3] 3", Control::Device, 1);
    let reasons: Vec<_> = outcome.host_loops.iter().map(|stayed| &stayed.reason).collect();
    assert_eq!(reasons, [&HostReason::Pinned]);
    assert!(outcome.counts.syncs >= 3, "{:?}", outcome.counts);
}

#[test]
fn a_loop_that_cannot_move_says_why_and_the_loop_inside_it_moves() {
    let outcome = outcome(&fixture("regions", "traced_outer_loop"), "20", Control::Device, 1);
    let [stayed] = &outcome.host_loops[..] else { panic!("{:?}", outcome.host_loops) };
    assert_eq!(stayed.reason, HostReason::Traces);
    assert!(stayed.origin.position.is_some());
    assert_eq!(outcome.counts.regions, 3);
}

#[test]
fn auto_chooses_by_the_sizes_at_hand() {
    let program = fixture("workloads", "cg");
    let on_card_with = |gb_per_s: f64, input| {
        let (mut options, mut machine) = (run_options(Control::Auto), syncut::MachineProfile::default());
        machine.on_device = gb_per_s;
        // The sizes are chosen for its number of multiprocessors.
        (options.device, options.machine) = (syncut::DeviceChoice::Simulated, Some(machine));
        Executable::load(&program, &options).unwrap().run(&arguments(&program, input)).unwrap()
    };
    // With so large a shift, the solver is done at once.
    let [small, large] = ["5000 1 1e12", "70000 1 1e12"].map(|input| on_card_with(1.0, input));
    assert_eq!((small.counts.regions, small.host_loops.len()), (1, 0));
    assert_eq!((large.counts.regions, &large.host_loops[0].reason), (0, &HostReason::NoGain));
    // Here only two blocks on each multiprocessor pay.
    let wide = on_card_with(100.0, "70000 1 1e12");
    assert_eq!(wide.counts.regions, 1);
    assert!(wide.values.iter().zip(&large.values).all(|(ours, hosts)| ours.agrees_with(hosts, 1e-9)));
}

#[test]
fn only_a_phase_that_survives_any_data_runs_ahead_of_a_failure() {
    let program = fixture("regions", "failing_sweep");
    let barriers = |input| outcome(&program, input, Control::Device, 1).counts.barriers;
    assert_eq!(barriers("700 4 false") - barriers("700 3 false"), 1);
    assert_eq!(barriers("700 4 true") - barriers("700 3 true"), 2);
}

#[test]
fn auto_leaves_a_loop_to_the_host_if_it_is_too_short_to_pay_for_a_sync() {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let (n, start) = (f.param("n", syncut::PrimType::I64), f.iota(4i64.into()));
        f.for_loop(n, &[start], |f, index, _| vec![f.replicate(&[4i64.into()], index)])
    });
    let program = builder.finish().unwrap();
    assert_eq!(["3", "30"].map(|trips| outcome(&program, trips, Control::Auto, 1).counts.regions), [0, 1]);
}

#[test]
fn a_branch_on_a_device_value_needs_no_sync_of_its_own() {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let n = f.param("n", syncut::PrimType::I64);
        let sum = f.reduce(n, syncut::Operator::Add, 0i64.into(), |_, index| index);
        let sum = f.read(sum, &[0i64.into()]);
        let is_small = f.scalar(syncut::Operator::SLt, &[sum, 5i64.into()]);
        f.if_else(is_small, |f| vec![f.iota(n)], |f| vec![f.replicate(&[n], sum)])
    });
    let program = builder.finish().unwrap();
    for (input, expected) in [("3", "[0i64, 1i64, 2i64]"), ("4", "[6i64, 6i64, 6i64, 6i64]")] {
        let (behaviour, counts) = run(&program, &arguments(&program, input), Control::Device);
        assert_eq!((&*behaviour.text(), counts.unwrap().syncs), (expected, 1));
    }
}

#[test]
fn a_matrix_is_transposed_once_if_that_pays_and_maps_join_their_reductions() {
    let program = fixture("regions", "column_sums");
    let launches = |input| outcome(&program, input, Control::Host, 1).counts.launches;
    let [three, four, five] = ["200 170 3", "200 170 4", "200 170 5"].map(launches);
    assert_eq!((four - three, five - four, four - launches("5 9 4")), (3, 2, 1));
}
