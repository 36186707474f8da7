//! `syncut tune`, and `--tuning`. The search itself is tested beside its code, with times from a model.

use std::fs;
use std::process::Command;

use crate::common::{assert_failed, emulated, fails, finish, printed, rooted, succeeds};
use tempfile::NamedTempFile;

const PRODUCT: &str = "fixtures/kernels/matrix_product.fut_gpu";
const SOLVER: &str = "fixtures/workloads/cg.fut_gpu";
const TUNING: &str = "fixtures/tuning/matrix_product.tuning";

fn path(fixture: &str) -> String {
    rooted(fixture).to_str().unwrap().into()
}

/// Hands `test` the path of a file that holds `text`.
fn with_file<T>(text: &str, test: impl FnOnce(&str) -> T) -> T {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    test(file.path().to_str().unwrap())
}

fn emitted(flags: &[&str]) -> String {
    succeeds(&[&["emit", &path(PRODUCT)], flags].concat(), "")
}

fn emitted_with(tuning: &str) -> String {
    with_file(tuning, |file| emitted(&["--tuning", file]))
}

#[test]
fn a_files_sizes_are_those_of_param_however_they_are_typed() {
    let expected = emitted(&["--param", "Ty_6762=8", "--param", "Tk_6761=8"]);
    assert!(expected != emitted(&[]));
    for text in [
        "main.Ty_6762=8\nmain.Tk_6761=8",
        "\u{feff}-- syncut 1 found these\r\n\r\n\tTy_6762 = 8 # side\r\nmain.Tk_6761=4\r\nmain.Tk_6761=+8 -- depth\r\n",
        "default_tile_size=8\nmain.Ry_6763=0\nbuiltin#replicate_i32.tblock_size_1=64\n",
        "main.Ty_6762=8\nmain.Tk_6761=8\ndefault_tile_size=32\n",
    ] {
        assert!(emitted_with(text) == expected, "{text}");
    }
    let overridden =
        with_file("Ty_6762=8\nTk_6761=32", |file| emitted(&["--tuning", file, "--param", "Tk_6761=8"]));
    assert!(overridden == expected);
}

#[test]
fn a_file_of_the_first_release_is_read_whole() {
    let sizes =
        ["Ry_6763=2", "Tk_6761=8", "Ty_6762=8", "suff_outer_par_0=1"].map(|size| format!("--param={size}"));
    let flags: Vec<_> = sizes.iter().map(String::as_str).chain(["--control=host"]).collect();
    assert!(emitted(&["--tuning", &path("fixtures/released/matrix_product.tuning")]) == emitted(&flags));
}

#[test]
fn sizes_of_one_name_in_two_functions_are_set_apart() {
    let entry = |name| {
        format!(
            r#"entry("{name}", {{}}, {{i64}}) entry_{name} () : {{i64}} = {{
                 let {{side_1 : i64}} = get_size(side, tile_size)
                 in {{side_1}}
               }}"#
        )
    };
    let sides = |tuning, flags: &[&str]| {
        with_file(tuning, |file| {
            let run = |name| {
                succeeds(
                    &[&["run", "-", "-e", name, "--tuning", file], flags].concat(),
                    entry("a") + &entry("b"),
                )
            };
            run("a") + &run("b")
        })
    };
    assert_eq!(sides("a.side=2\nb.side=3", &[]), "2i64\n3i64\n");
    assert_eq!(sides("b.side=3", &[]), "16i64\n3i64\n");
    assert_eq!(sides("side=3", &["--param", "b.side=5"]), "3i64\n5i64\n");
    assert_eq!(sides("b.side=3", &["--param", "side=5"]), "5i64\n5i64\n");
}

#[test]
fn each_command_takes_the_form_of_loops_from_the_file_unless_told_otherwise() {
    with_file("-- syncut 1: main.loops=host\n", |file| {
        let (solver, arguments) = (path(SOLVER), "200 1 0.5");
        for (command, input) in [(&["run", "--stats", "-"][..], arguments), (&["explain"], "")] {
            let with = |flags: &[&str]| succeeds(&[command, &[&solver], flags].concat(), input);
            assert_eq!(with(&["--tuning", file]), with(&["--control", "host"]));
            assert_eq!(with(&["--tuning", file, "--control", "auto"]), with(&[]));
            assert_ne!(with(&["--tuning", file]), with(&[]));
        }
        let syncs_after = |flags: &[&str]| {
            let table = succeeds(&[&["compare", &solver], flags].concat(), arguments);
            table.split("\nafter").nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
        };
        assert_eq!(syncs_after(&["--tuning", file]), syncs_after(&["--control", "host"]));

        let served = |flags: &[&str]| {
            with_file(arguments, |values| {
                let commands =
                    format!("restore \"{values}\" n i64 s i64 x f64\ncall main a b c n s x\nreport\n");
                let answers = succeeds(&[&["server", &solver], flags].concat(), commands);
                answers.lines().find(|line| line.contains("syncs")).unwrap().to_owned()
            })
        };
        assert_eq!(served(&["--tuning", file]), served(&["--control", "host"]));
        assert_ne!(served(&["--tuning", file]), served(&[]));
    });
}

#[test]
fn a_single_loop_runs_where_the_file_says() {
    let search = path("fixtures/workloads/linesearch.fut_gpu");
    let text = fs::read_to_string(&search).unwrap();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| line.trim_start().starts_with("loop {"));
    // A statement starts with its pattern.
    let start = |(at, _): (usize, _)| {
        text.lines().take(at).enumerate().filter(|(_, line)| line.contains("let {")).last()
    };
    let [outer, inner] = lines.filter_map(start).map(|(at, _)| at + 1).collect::<Vec<_>>()[..] else {
        panic!()
    };
    let regions = |settings: &[String], flags: &[&str]| {
        let file: String = settings.iter().map(|setting| format!("-- syncut 1: {setting}\n")).collect();
        let printed = with_file(&file, |file| {
            succeeds(&[&["run", &search, "--stats", "-", "--tuning", file], flags].concat(), "100 1 5.0")
        });
        assert!(printed.starts_with("15i32\n28i32\n"), "{printed}");
        serde_json::from_str::<serde_json::Value>(&printed[printed.find('{').unwrap()..]).unwrap()["regions"]
            .clone()
    };
    let set = |line, form| format!("loop@{line}={form}");
    // The outer loop takes 15 steps.
    assert_eq!(regions(&[set(outer, "host")], &[]), 15);
    assert_eq!(regions(&[set(inner, "graph"), "main.loops=host".into()], &[]), 15);
    assert_eq!(regions(&[set(inner, "host")], &[]), 0);
    assert_eq!(regions(&[set(outer, "graph"), set(inner, "host")], &[]), 1);
    assert_eq!(regions(&[set(inner, "host")], &["--control", "auto"]), 1);
}

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    for (line, cause) in [
        ("main.Tk_6761 8", "expected NAME=VALUE"),
        ("main.Tk_6761=8.5", "`8.5` is not an integer"),
        ("main.Tk_1=8", "there is no tunable size `main.Tk_1`"),
        ("main.Tk_6761=64", "the size `main.Tk_6761` must be from 1 to 32"),
        ("default_threshold=-1", "the size `main.suff_outer_par_0` must be from 0"),
        ("-- syncut 1: main.loops=fast", "expected ENTRY.loops="),
        ("-- syncut 1: other.loops=host", "there is no entry point `other`"),
        ("-- syncut 1: loop@x=host", "expected loop@LINE="),
        ("-- syncut 1: loop@1=host", "no loop with kernels starts on line 1"),
        ("-- syncut 2: main.loops=host", "this setting is of version 2"),
    ] {
        with_file(&format!("main.Ty_6762=8\n\n{line}\n"), |file| {
            fails(1, &["run", &path(PRODUCT), "--tuning", file], "5 19", &format!("{file}:3: {cause}"));
        });
    }
}

#[test]
fn tuning_is_refused_without_a_gpu_and_replaces_nothing() {
    with_file("kept", |file| {
        for device in ["sim", "auto", "cuda"] {
            fails(1, &["tune", &path(PRODUCT), "--device", device, "-o", file], "5 19", "tuning needs a GPU");
        }
        fails(1, &["tune", &path(PRODUCT), "-i", file, "-o", file], "", "the output would replace");
        assert_eq!(fs::read_to_string(file).unwrap(), "kept");
    });
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_tuned_program_gives_the_same_results() {
    let product = path(PRODUCT);
    with_file("", |file| {
        let mut tune = emulated(&["tune", &product, "-o", file, "--control", "host"]);
        tune.args(["Ty_6762=8", "Tk_6761=8", "Ry_6763=2"].map(|size| format!("--param={size}")));
        let output = finish(&mut tune, "5 19");
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(
            printed(output).is_empty() && log.contains("suff_outer_par_0=1\n") && !log.contains("rejected"),
            "{log}"
        );
        let written = fs::read_to_string(file).unwrap();
        assert!(written.contains("\n-- syncut 1: main.loops=host\nmain.Ry_6763=2\n"), "{written}");
        let results = printed(finish(&mut emulated(&["run", &product, "--tuning", file]), "5 19"));
        assert_eq!(results, "[99i64, 125i64, 119i64]\n");
    });
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_run_that_fails_or_takes_too_long_is_an_error() {
    let solver = path(SOLVER);
    let endless =
        finish(&mut emulated(&["tune", &solver, "-o", "-", "--time-limit", "1"]), "5000000 1 0.0001");
    assert_failed(&endless, 1, "could not even be timed");
    let failing = finish(&mut emulated(&["tune", &path(PRODUCT), "-o", "-"]), "0 0");
    assert_failed(&failing, 1, "out of bounds");
}

#[test]
#[ignore = "needs Futhark and a CUDA toolkit"]
fn futharks_own_executable_accepts_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let toolkit = std::path::PathBuf::from(std::env::var_os("CUDA_HOME").unwrap());
    let libraries = std::env::join_paths(["lib", "lib/stubs"].map(|part| toolkit.join(part))).unwrap();
    let executable = folder.path().join("product");
    let source = rooted(PRODUCT).with_extension("fut");
    succeeds(&["build", "--pass=futhark", source.to_str().unwrap(), "-o", executable.to_str().unwrap()], "");

    // It reads its options in order, and needs no card to list its sizes.
    let load = |file: &str| {
        let mut run = Command::new(&executable);
        run.args(["--tuning", file, "--print-params"]).env("LD_LIBRARY_PATH", &libraries).output().unwrap()
    };
    assert!(printed(load(&path(TUNING))).contains("main.Ty_6762"));
    assert!(!with_file("main.loops=1\n", load).status.success());
}
