//! What only large inputs reach in native code: kernels that cores share, vectors, and host code that grows hot.

use crate::common::{Behaviour, fixtures, load, options, run_options, run_with, stem};
use syncut::{BackEnd, Control, CostModel, DeviceChoice, Program};

fn program(name: &str) -> Program {
    load(fixtures("devices", "fut_gpu").iter().find(|path| stem(path) == name).unwrap())
}

fn run(program: &Program, entry: &str, n: i64, device: DeviceChoice) -> Behaviour {
    let mut options = run_options(Control::Host);
    (options.entry, options.device) = (entry.into(), device);
    run_with(program, &[n.into()], &options).0
}

/// Each entry point of a fixture does on the CPU what it does on the simulated device, which takes one point after another.
/// Those whose names say so fail.
fn agrees_with_the_simulated_device(name: &str, sizes: &[i64]) {
    let program = syncut::optimise_with(&program(name), &options(CostModel::Time, BackEnd::Syncut));
    let entries = program.functions().filter_map(|(_, function)| Some(&*function.entry()?.name));
    for (entry, &n) in entries.flat_map(|entry| sizes.iter().map(move |n| (entry, n))) {
        let [found, expected] =
            [DeviceChoice::Cpu, DeviceChoice::Simulated].map(|device| run(&program, entry, n, device));
        assert_eq!(expected.outcome.is_err(), entry.contains("fail") && n > 0, "{entry} {n}");
        assert!(
            found.agrees_with(&expected),
            "{entry} {n}: {:.200}, not {:.200}",
            found.text(),
            expected.text()
        );
    }
}

#[test]
fn the_cores_together_give_what_one_thread_does() {
    agrees_with_the_simulated_device("cores", &[0, 7, 8, 1001, 9000, 70_000, 131_073]);
}

#[test]
fn vectors_give_what_single_points_do() {
    agrees_with_the_simulated_device("vectors", &[0, 7, 16, 33, 1001, 2064, 70_021]);
}

#[test]
fn copies_of_bins_give_what_one_set_does() {
    agrees_with_the_simulated_device("bins", &[0, 7, 2049, 9000, 131_073]);
}

#[test]
fn a_host_loop_goes_on_in_native_code_where_it_left_off() {
    let program = program("host_loops");
    for entry in ["arithmetic", "nested", "late_failure", "rare_kernels"] {
        let (n, mut traces) = (40_000, Vec::new());
        let expected =
            syncut::interpret(&program, entry, &[n.into()], &mut |line| traces.push(line.to_owned()));
        let found = run(&program, entry, n, DeviceChoice::Cpu);
        assert_eq!(
            (found.outcome.as_ref().ok(), &found.traces),
            (expected.as_ref().ok(), &traces),
            "{entry}"
        );
        assert_eq!(found.text().contains("division by zero"), entry == "late_failure");
    }
}

#[test]
fn a_kernels_failure_ends_a_host_loop_that_would_not_end() {
    let found = run(&program("host_loops"), "after_failure", 0, DeviceChoice::Cpu);
    assert!(found.text().contains("out of bounds"), "{}", found.text());
}
