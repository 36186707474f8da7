//! `--machine`, `calibrate`, and cards that can do less.

use crate::common;
use std::fs;

use crate::common::{assert_failed, emulated, fails, finish, printed, succeeds, syncut};

const CG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/workloads/cg.fut_gpu");
const FAN_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/rules/fan_in.fut_gpu");

fn with_profile(text: &str, test: impl FnOnce(&str)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    test(file.path().to_str().unwrap());
}

#[test]
fn a_profile_changes_what_moves() {
    assert!(succeeds(&["opt", FAN_IN], "").contains("gpu :"));
    with_profile("{\r\n\t\"version\": 1,\r\n\t\"read_ns\": 100\r\n}\r\n", |path| {
        assert!(!succeeds(&["opt", FAN_IN, "--machine", path], "").contains("gpu :"));
        assert!(!succeeds(&["table", FAN_IN, "--machine", path], "").contains("MoveToDevice"));
    });
}

#[test]
fn the_simulated_device_predicts_only_with_a_profile() {
    let run = ["run", CG, "--device", "sim", "--stats", "-"];
    assert!(!succeeds(&run, "200 1 0.5").contains("predicted_us"));
    with_profile(r#"{"version": 1}"#, |path| {
        assert!(succeeds(&[&run[..], &["--machine", path]].concat(), "200 1 0.5").contains("predicted_us"));
        assert!(
            succeeds(&["compare", CG, "--device", "sim", "--machine", path], "200 1 0.5")
                .contains("predicted ms")
        );
    });
}

#[test]
fn compare_says_when_its_times_are_the_simulators_own() {
    let warns = |options: &[&str]| {
        let output = syncut(&[&["compare", CG, "--device", "sim"], options].concat(), "200 1 0.5");
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("say nothing of a GPU's")
    };
    assert!(warns(&[]));
    with_profile(r#"{"version": 1}"#, |path| assert!(!warns(&["--machine", path])));
}

#[test]
fn a_bad_profile_is_bad_input_and_names_its_line() {
    with_profile("{\n\"version\": 1,\n\"read_ns\": 0\n}", |path| {
        fails(1, &["opt", FAN_IN, "--machine", path], "", &format!("{path}:3:1: `read_ns` must be a number"));
    });
    fails(1, &["opt", FAN_IN, "--machine", "no-such-file"], "", "cannot read no-such-file");
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_an_old_or_shared_card_runs_loops_on_the_host_and_says_why() {
    for (card, form, reason) in [
        ("EMULATOR_IS_OLD", "persistent", "no cooperative launch"),
        ("EMULATOR_IS_OLD", "graph", "older than CUDA 12.4"),
        ("EMULATOR_NVRTC_IS_OLD", "graph", "NVRTC is older than 12.4"),
        ("EMULATOR_IS_SHARED", "persistent", "would not run all its blocks"),
    ] {
        let mut command = emulated(&[
            "run",
            CG,
            "--device",
            "cuda",
            "--form",
            form,
            "--team",
            "grid",
            "--repeatable",
            "--stats",
            "-",
        ]);
        command.env(card, "1");
        let output = finish(&mut command, "200 1 0.5");
        let [out, messages] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(out.starts_with("27i32") && out.contains("\"syncs\": 29") && out.contains(reason), "{out}");
        assert!(messages.contains(reason), "{messages}");
    }
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_series_of_runs_needs_no_room_for_a_copy_of_a_consumed_argument() {
    let program = common::rooted("fixtures/choices/doubled_first.fut_gpu");
    let mut command = emulated(&["run", program.to_str().unwrap(), "--device", "cuda", "--runs", "4"]);
    let output = finish(command.env("EMULATOR_FREE_BYTES", "2600000"), format!("{:?}", vec![3; 100_000]));
    assert!(printed(output).starts_with("[6i64, 3i64, "));
}

/// The emulator's NVRTC knows only sm_90, and is older than its driver unless that is the old one.
#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_newer_card_gets_ptx_and_a_card_that_nvrtc_cannot_serve_says_what_to_install() {
    for (settings, note) in [
        (&[("EMULATOR_MAJOR", "12")][..], "running on an emulated card"),
        (
            &[("EMULATOR_MAJOR", "12"), ("EMULATOR_IS_OLD", "1")],
            "for sm_120 on a driver for CUDA 12.0; install",
        ),
        (&[("EMULATOR_MAJOR", "7")], "cannot compile for sm_70 on a driver for CUDA 13.0; install NVRTC 12"),
        (&[("EMULATOR_MAJOR", "6")], "older than compute capability 7.0"),
    ] {
        let mut command = emulated(&["run", CG, "--control", "host"]);
        for toolkit in ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
            command.env_remove(toolkit);
        }
        let output = finish(command.envs(settings.iter().copied()), "200 1 0.5");
        assert!(String::from_utf8_lossy(&output.stderr).contains(note), "{output:?}");
        assert_eq!(output.stdout.starts_with(b"27i32"), note.starts_with("running"), "{output:?}");
        assert_eq!(output.status.success(), note.starts_with("running"));
    }
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_card_with_a_watchdog_gets_regions_that_can_pause() {
    let cache = tempfile::tempdir().unwrap();
    let units_after = |options: &[&str], settings: &[(&str, &str)]| {
        let mut command = emulated(
            &[&["run", CG, "--device", "cuda", "--form", "persistent", "--repeatable"], options].concat(),
        );
        printed(finish(
            command.env("SYNCUT_CACHE", cache.path()).envs(settings.iter().copied()),
            "200 1 0.5",
        ));
        cache.path().read_dir().unwrap().count()
    };
    let with_limit = units_after(&["--launch-limit", "1000"], &[]);
    assert_eq!(units_after(&[], &[("EMULATOR_HAS_WATCHDOG", "1")]), with_limit);
    assert_eq!(units_after(&[], &[]), with_limit + 1);
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_card_that_cannot_be_used_is_an_error_unless_it_is_only_full() {
    assert_failed(
        &finish(emulated(&["run", CG]).env("EMULATOR_MAJOR", "6"), "200 1 0.5"),
        1,
        "older than compute",
    );
    let run =
        finish(emulated(&["run", CG, "--device", "all"]).env("EMULATOR_FREE_BYTES", "1000"), "200 1 0.5");
    assert!(
        String::from_utf8_lossy(&run.stderr).contains("running on the CPU: out of device memory"),
        "{run:?}"
    );
    assert_eq!(printed(run).lines().count(), 3);
}
