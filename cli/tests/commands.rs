//! The command line, as scripts see it.

use std::fs;
use std::io::Write;

use crate::common::{command, fails, finish, rooted, succeeds, syncut};

const CG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/workloads/cg.fut_gpu");
const FAN_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/rules/fan_in.fut_gpu");
const SIZE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/rules/size.fut_gpu");
const GUARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/traps/guard_allocation.fut_gpu");

#[test]
fn opt_prints_or_replaces_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out.fut_gpu");
    let path = out.to_str().unwrap();
    let printed = succeeds(&["opt", FAN_IN, "--verify"], "");
    assert!(printed.contains("gpu : {i64}"));
    assert_eq!(succeeds(&["opt", "-", "-o", path], fs::read(FAN_IN).unwrap()), "");
    assert_eq!(fs::read_to_string(&out).unwrap(), printed);

    fails(1, &["opt", "-", "-o", path], "fun f (", "<stdin>:1:8: expected a variable");
    assert_eq!(fs::read_to_string(&out).unwrap(), printed);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn stablehlo_is_a_program_too() {
    let (folder, fixture) =
        (tempfile::tempdir().unwrap(), crate::common::rooted("fixtures/stablehlo/relax.mlir"));
    let copy = folder.path().join("relax.mlir");
    fs::copy(&fixture, &copy).unwrap();
    let (path, read) =
        (copy.to_str().unwrap(), |extension| fs::read_to_string(fixture.with_extension(extension)).unwrap());
    assert_eq!(succeeds(&["run", path, "--device", "sim"], read("in")).replace("i32", ""), read("out"));
    assert!(succeeds(&["table", path], "").contains("looped"));
    assert!(succeeds(&["snapshot", path], "").contains("loop looped: on the device"));
    assert!(succeeds(&["explain", path, "--control", "host"], "").contains("\"stablehlo.while\""));
    fails(1, &["opt", path, "-o", path], "", "relax.mlir");
    assert_eq!(fs::read_to_string(&copy).unwrap(), read("mlir"));
    fails(
        1,
        &["table", "-"],
        read("mlir").replace("stablehlo.abs", "stablehlo.fft"),
        "`stablehlo.fft` is not supported",
    );
}

#[test]
fn table_prints_text_or_json() {
    assert!(succeeds(&["table", FAN_IN], "").contains("sum_4  UsedOnHost    the host needs it for a result"));
    let json: serde_json::Value = serde_json::from_str(&succeeds(&["table", FAN_IN, "--json"], "")).unwrap();
    assert_eq!(json["version"], 1);
    let sum = &json["functions"][1]["statements"][2];
    assert_eq!((&sum["moves"], &sum["variables"][0]["status"]), (&true.into(), &"UsedOnHost".into()));
}

#[test]
fn snapshot_says_where_loops_run_under_the_options_given() {
    let usual = succeeds(&["snapshot", CG], "");
    assert!(
        usual.starts_with("syncut snapshot 1\nentry main\n") && usual.contains(": on the device"),
        "{usual}"
    );
    let on_host = succeeds(&["snapshot", CG, "--control", "host"], "");
    assert!(on_host.contains(": on the host: ") && !on_host.contains(": on the device"), "{on_host}");

    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(succeeds(&["snapshot", "-", "-o", path], fs::read(CG).unwrap()), "");
    fails(1, &["snapshot", CG, "--entry", "other", "-o", path], "", "no entry point `other`");
    fails(1, &["snapshot", path, "-o", path], "", "the output would replace");
    assert_eq!(fs::read_to_string(path).unwrap(), usual);
}

#[test]
fn emit_keeps_the_programs_text_out_of_the_source() {
    let text = fs::read_to_string(FAN_IN).unwrap().replace("a_2", "a<{*/ #include \"marker\"\n}>_2");
    let source = succeeds(&["emit", "-"], text);
    assert!(source.contains("__global__ void __launch_bounds__(256) gpu_0") && !source.contains("marker"));
}

#[test]
fn run_prints_results_and_writes_counts() {
    let stats = tempfile::NamedTempFile::new().unwrap();
    for (flags, syncs, launches) in [(&["--no-opt"][..], 2, 0), (&["--runs", "3", "--control", "host"], 1, 1)]
    {
        let args = [&["run", FAN_IN, "--stats", stats.path().to_str().unwrap()], flags].concat();
        assert_eq!(succeeds(&args, "[1, 2, 3, 4]"), "3i64\n");
        let json: serde_json::Value = serde_json::from_slice(&fs::read(stats.path()).unwrap()).unwrap();
        assert_eq!(
            (&json["syncs"], &json["launches"], json.get("median_us")),
            (&syncs.into(), &launches.into(), None)
        );
    }
    assert_eq!(syncut(&["run", FAN_IN, "-b"], "[1, 2, 3, 4]").stdout, b"b\x02\x00 i64\x03\0\0\0\0\0\0\0");
}

#[test]
fn compare_prints_both_counts() {
    let report = succeeds(&["compare", CG], "200 1 0.5");
    let row = |name| {
        report
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
    };
    assert_eq!((row("before"), row("after")), (vec!["57", "84"], vec!["1", "2"]));
    assert!(report.starts_with("27i32\n"));
}

#[test]
fn the_device_is_named_or_refused() {
    let auto = syncut(&["run", FAN_IN], "[1, 2, 3, 4]");
    assert!(String::from_utf8_lossy(&auto.stderr).starts_with("running on the simulated device: "));
    fails(1, &["run", FAN_IN, "--device", "cuda"], "[1, 2, 3, 4]", "no CUDA device can be used");
}

#[test]
fn the_cpu_gives_times_and_several_devices_say_where_each_run_went() {
    let on = |options: &[&str]| succeeds(&[&["run", CG, "--runs", "2"], options].concat(), "200 1 0.5");
    let stats = on(&["--device", "cpu", "--stats", "-"]);
    assert!(
        stats.starts_with("27i32") && stats.contains("\"the CPU\"") && stats.contains("median_us"),
        "{stats}"
    );
    let timeline = on(&["--device", "all", "--trace", "-"]);
    assert!(timeline.starts_with("27i32") && timeline.contains("\"reason\""), "{timeline}");
    fails(1, &["run", CG, "--device", "sim", "--memory-limit", "1"], "200000 1 0.5", "out of device memory");
    fails(1, &["tune", CG, "--device", "cpu", "-o", "-"], "200 1 0.5", "the first card");
}

#[test]
fn bad_input_gives_status_1_and_bad_usage_2() {
    fails(1, &["opt", "missing.fut_gpu"], "", "cannot read missing.fut_gpu");
    fails(1, &["opt", "-"], b"types {\n\xff}", "<stdin>:2:1: this is not UTF-8");
    fails(1, &["run", FAN_IN, "--entry", "other"], "", "no entry point `other`; the program has `main`");
    fails(1, &["run", FAN_IN], "[1, 2, 3]", "dimension 1 of argument 1 (`xs`) is 3, but must be 4");
    fails(1, &["run", FAN_IN, "--param", "tile=4"], "", "no tunable size `tile`");
    fails(1, &["run", SIZE], "[1000000000000000, 0, 0, 0]", "out of device memory");
    fails(1, &["run", SIZE], "[1, 0, 0, 0]", "out of bounds");
    fails(1, &["compare", GUARD], "10 100000000000000", "Assertion is false");
    fails(2, &["run", FAN_IN, "--runs", "0"], "", "--runs");
    fails(2, &["frobnicate"], "", "unrecognized subcommand");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut child = command(&["opt", "-"]).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(&fs::read(CG).unwrap()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_missing_folder_is_named_as_such() {
    fails(1, &["opt", FAN_IN, "-o", "no/such/folder.fut_gpu"], "", "its folder does not exist");
}

#[test]
fn the_arrays_of_an_npz_archive_go_by_their_names() {
    let (program, folder) = (rooted("fixtures/pipelines/steps.fut_gpu"), tempfile::tempdir().unwrap());
    let run = |entry| ["run", program.to_str().unwrap(), "--entry", entry];
    // NumPy's `savez_compressed` made it, from `ys=[1, 2, 3], xs=[10, 20, 30]`.
    let saved = fs::read(rooted("fixtures/values/arguments.npz")).unwrap();
    assert_eq!(succeeds(&run("add"), &saved), "[11i64, 22i64, 33i64]\n");
    fails(1, &run("gather"), &saved, "the array \"ys\" fits none of the entry point's parameters (xs, is)");
    fails(1, &run("add"), &saved[..200], "<stdin>: cannot read this archive");

    let archive = |members: &[(&str, [i64; 2])]| {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for &(name, elements) in members {
            archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
            syncut::Value::array(syncut::PrimType::I64, &[2], elements)
                .unwrap()
                .write_npy(&mut archive)
                .unwrap();
        }
        archive.finish().unwrap().into_inner()
    };
    let (table, swap) = ([5, 6], [1, 0]);
    for members in
        [[("is", swap), ("xs", table)], [("arr_0", table), ("arr_1", swap)], [("xs", table), ("arr_0", swap)]]
    {
        assert_eq!(succeeds(&run("gather"), archive(&members)), "[6i64, 5i64]\n");
    }
    fails(1, &run("gather"), archive(&[("is", swap)]), "there is no array for `xs`");
    let named = folder.path().join("indices.npz");
    fs::write(&named, archive(&[("is", swap)])).unwrap();
    let with_text = [&run("gather")[..], &["-i", named.to_str().unwrap(), "-i", "-"]].concat();
    assert_eq!(succeeds(&with_text, "[5, 6]"), "[6i64, 5i64]\n");
    fails(1, &with_text, archive(&[("is", swap)]), "a second array for `is`");
}

#[test]
fn a_failure_lists_its_calls_from_the_innermost_out() {
    let program = rooted("fixtures/interface/call_stack.0_25_32");
    let stack = "shape [1].\n\nBacktrace:\n-> #0  call_stack.fut:2:34-39\n   #1  call_stack.fut:3:35-50\n   #2  call_stack.fut:4:35-46\n";
    fails(1, &["run", program.to_str().unwrap()], "[1] 4", stack);
}

#[test]
fn a_card_that_is_named_must_be_there() {
    fails(1, &["run", FAN_IN, "--card", "#0"], "[1, 2, 3, 4]", "no CUDA device");
}

#[test]
fn a_program_can_come_from_standard_input_if_its_arguments_do_not() {
    let (program, arguments) = (fs::read(FAN_IN).unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&arguments, "[1, 2, 3, 4]").unwrap();
    for name in ["run", "compare"] {
        assert!(
            succeeds(&[name, "-", "-i", arguments.path().to_str().unwrap()], &program).starts_with("3i64\n")
        );
        fails(1, &[name, "-"], &program, "use `-i FILE`");
    }
    assert_eq!(succeeds(&["run", FAN_IN, "-i", "-"], "[1, 2, 3, 4]"), "3i64\n");
    fails(1, &["server", "-"], &program, "standard input carries the server's commands");
    fails(2, &["build", "-"], &program, "--output");
}

#[test]
fn every_command_has_examples_and_completions() {
    let help = succeeds(&["--help"], "");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let names: Vec<_> = names.collect();
    assert!(names.contains(&"build"), "{help}");
    let scripts = ["bash", "zsh", "fish"].map(|shell| succeeds(&["completions", shell], ""));
    for name in names {
        let help = succeeds(&[name, "--help"], "");
        assert!(
            help.split_once("Examples:").is_some_and(|(_, rest)| rest.contains(&format!("syncut {name} ")))
        );
        assert!(scripts.iter().all(|script| script.contains(name)));
    }
}

#[test]
fn a_pipe_gets_colour_only_when_it_asks() {
    for args in [["table", FAN_IN], ["table", "missing.fut_gpu"]] {
        let has_escapes = |force| {
            let output = finish(command(&args).env_remove("NO_COLOR").env("CLICOLOR_FORCE", force), "");
            [output.stdout, output.stderr].concat().contains(&0x1b)
        };
        assert_eq!((has_escapes(""), has_escapes("1")), (false, true));
    }
}
