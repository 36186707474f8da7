//! The commands that work with Futhark and its tools. Tests that need those are ignored unless asked for;
//! `.ci/run` installs them and asks.

#![cfg(unix)]

mod common;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use common::{assert_failed, command, finish, printed, rooted};
use tempfile::TempDir;

/// A folder with copies of some fixtures, in which commands run.
struct Project(TempDir);

impl Project {
    fn with(fixtures: impl IntoIterator<Item = PathBuf>) -> Self {
        let folder = tempfile::Builder::new().prefix("a project").tempdir().unwrap();
        for path in fixtures {
            fs::copy(&path, folder.path().join(path.file_name().unwrap())).unwrap();
        }
        Self(folder)
    }

    fn new() -> Self {
        Self::with(["fixtures/workloads/cg.fut", "fixtures/interface/records.fut"].map(rooted))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn files(&self) -> Vec<String> {
        let names =
            fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    fn script(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    fn syncut(&self, args: &[&str]) -> Command {
        let mut command = command(args);
        command.current_dir(&self.0);
        command
    }

    /// Another program, which finds the `syncut` under test on PATH.
    fn tool(&self, name: &str) -> Command {
        let ours = Path::new(env!("CARGO_BIN_EXE_syncut")).parent().unwrap().to_owned();
        let others = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths([ours].into_iter().chain(std::env::split_paths(&others))).unwrap();
        let mut command = Command::new(name);
        command.current_dir(&self.0).env("PATH", path);
        command
    }
}

fn output(command: &mut Command) -> Output {
    command.output().unwrap()
}

fn workloads() -> Vec<PathBuf> {
    let paths = fs::read_dir(rooted("fixtures/workloads")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "fut")).collect()
}

#[test]
fn without_futhark_each_command_says_what_to_install() {
    let project = Project::new();
    for name in ["opt", "table", "emit", "run", "compare", "build", "server"] {
        let refused = output(project.syncut(&[name, "cg.fut"]).env("PATH", project.0.path()));
        assert_failed(&refused, 1, "there is no `futhark` on PATH. Install release 0.25.27");
    }
    assert_failed(&output(&mut project.syncut(&["opt", "missing.fut"])), 1, "cannot read missing.fut");
}

#[test]
fn trouble_with_an_unknown_release_names_the_release() {
    let project = Project::new();
    project.script("futhark", "[ \"$1\" = --version ] && echo 'Futhark 9.1.0.' || echo 'not what it was'");
    let refused = output(project.syncut(&["opt", "cg.fut"]).env("PATH", project.0.path()));
    assert_failed(&refused, 1, "<the GPU IR of cg.fut>:1:1: ");
    assert_failed(&refused, 1, "This is Futhark 9.1.0.");
}

#[test]
fn build_does_not_replace_its_input() {
    let project = Project::with([]);
    fs::copy(rooted("fixtures/workloads/cg.fut_gpu"), project.path("cg")).unwrap();
    assert_failed(&output(&mut project.syncut(&["build", "cg"])), 1, "the output would replace cg");
}

#[test]
#[ignore = "needs Futhark"]
fn source_is_compiled_and_keeps_its_locations() {
    let project = Project::new();
    assert!(printed(finish(&mut project.syncut(&["compare", "cg.fut"]), "200 1 0.5")).starts_with("27i32\n"));

    let odd = "-o; $(touch x) 'y'.fut";
    fs::rename(project.path("records.fut"), project.path(odd)).unwrap();
    let failed = finish(&mut project.syncut(&["run", "-e", "assign", "--", odd]), "[1] 5 9");
    let line = 1 + project.read(odd).lines().position(|line| line.starts_with("entry assign")).unwrap();
    assert_failed(&failed, 1, &format!("out of bounds for array of shape [1].\n  at {odd}:{line}:"));

    let has_locations = !printed(output(project.tool("futhark").arg("--version"))).contains("0.25.27");
    let optimised = printed(output(&mut project.syncut(&["opt", "cg.fut"])));
    assert_eq!(optimised.lines().any(|line| line.trim_start().starts_with("\"cg.fut:")), has_locations);

    fs::write(project.path("wrong.fut"), "\nentry main : i32 = true").unwrap();
    assert_failed(&output(&mut project.syncut(&["table", "wrong.fut"])), 1, "wrong.fut:2:");
}

#[test]
#[ignore = "needs Futhark"]
fn a_library_has_futharks_api() {
    let project = Project::new();
    for source in ["cg.fut", "records.fut"] {
        printed(output(&mut project.syncut(&["build", source, "--library", "-o", "ours.1"])));
        printed(output(project.tool("futhark").args(["cuda", source, "--library", "-o", "theirs"])));
        assert_eq!(project.read("ours.1.h"), project.read("theirs.h"));

        // Some sizes are named after variables that Futhark numbers as it goes.
        let manifest = |name| {
            let mut manifest: serde_json::Value = serde_json::from_str(&project.read(name)).unwrap();
            let entries = manifest["entry_points"].as_object_mut().unwrap().values_mut();
            entries.for_each(|entry| {
                entry["tuning_params"] = entry["tuning_params"].as_array().unwrap().len().into()
            });
            manifest
        };
        assert_eq!(manifest("ours.1.json"), manifest("theirs.json"));
    }
    assert!(project.read("ours.1.c").contains("records.fut:"), "a check has lost its location");
}

#[test]
#[ignore = "needs Futhark"]
fn built_code_reads_one_sum_and_not_its_four_terms() {
    let project = Project::with([]);
    fs::write(project.path("sum.fut"), "entry main (xs: [4]i64) = xs[0] + xs[1] + xs[2] + xs[3]").unwrap();
    printed(output(&mut project.syncut(&["build", "sum.fut", "--library"])));
    assert_eq!(project.read("sum.c").matches("gpu_scalar_from_device(ctx, ").count(), 1);
}

#[test]
#[ignore = "needs Futhark"]
fn build_takes_futharks_options_and_variables() {
    let project = Project::new();
    let compiler = project.script("fake cc", "echo \"$@\" >\"$3\"");
    let mut build = project.syncut(&["build", "cg.fut", "--server", "--safe", "--entry-point=rnd"]);
    printed(output(build.env("CC", compiler).env("CFLAGS", "-O3  -DMARK")));
    assert!(
        project.read("cg").contains(" -O3 -DMARK ") && project.read("cg").ends_with("-lcudart -lnvrtc\n")
    );
    assert!(
        project.read("cg.c").contains("futhark_entry_rnd") && project.read("cg.c").contains("run_server(")
    );

    fs::write(project.path("unused.fut"), "entry main (x: i32) (y: i32) = x").unwrap();
    let warnings = |flags: &[&str]| output(project.syncut(&["build", "unused.fut", "--library"]).args(flags));
    assert!(String::from_utf8_lossy(&warnings(&[]).stderr).contains("Warning"));
    assert_eq!(warnings(&["-w"]).stderr, b"");
    assert_failed(&warnings(&["--Werror"]), 1, "Futhark cannot compile unused.fut");
}

#[test]
#[ignore = "needs Futhark"]
fn a_failed_build_changes_no_file() {
    let project = Project::new();
    let compiler = project.script("failing", "echo half >\"$3\"; echo 'it broke' >&2; exit 1");
    fs::write(project.path("cg"), "the last build").unwrap();
    fs::create_dir(project.path("cg.json")).unwrap();
    let before = project.files();
    assert_failed(&output(project.syncut(&["build", "cg.fut"]).env("CC", compiler)), 1, "it broke");
    assert_failed(&output(project.syncut(&["build", "cg.fut"]).env("CC", "absent")), 1, "compiler `absent`");
    assert_failed(&output(&mut project.syncut(&["build", "cg.fut", "--library"])), 1, "cannot write cg.json");
    assert_eq!((project.files(), project.read("cg")), (before, "the last build".into()));
}

#[test]
#[ignore = "needs Futhark, cc and a CUDA toolkit in CUDA_HOME"]
fn an_argument_whose_name_starts_with_a_star_is_not_taken_as_consumed() {
    let project = Project::with([]);
    // Futhark names the product `*_res`.
    let source = "#[noinline] def half (x: f64) = x / 2
        entry main (x: f64) (y: f64) = f64.sqrt f64.(x * x) + half f64.(y * y)";
    fs::write(project.path("star.fut"), source).unwrap();
    assert_eq!(printed(output(&mut project.syncut(&["opt", "star.fut"]))).matches("(*_res_").count(), 2);
    printed(output(project.syncut(&["build", "star.fut"]).env_remove("CFLAGS")));
}

#[test]
#[ignore = "needs Futhark, cc and a CUDA toolkit in CUDA_HOME"]
fn an_executable_compiles_links_and_starts() {
    let project = Project::new();
    printed(output(project.syncut(&["build", "cg.fut"]).env_remove("CFLAGS")));
    let stubs = Path::new(&std::env::var_os("CUDA_HOME").unwrap()).join("lib/stubs");
    let help = output(Command::new(project.path("cg")).arg("--help").env("LD_LIBRARY_PATH", stubs));
    assert!(printed(help).contains("--entry-point"));
}

#[test]
#[ignore = "needs Futhark and cc"]
fn futhark_test_passes_against_the_server() {
    let sources = [workloads(), vec![rooted("fixtures/interface/records.fut")]].concat();
    let (count, project) = (sources.len(), Project::with(sources));
    let mut runner = OsString::from("--runner=");
    runner.push(rooted("scripts/futhark-runner"));
    let mut test = project.tool("futhark");
    // The large cases are for a GPU. The executables that Futhark makes are never run.
    test.args(["test", "--futhark=futhark", "--exclude=compiled"]).arg(runner).arg(".").env("CC", "true");
    assert!(printed(output(&mut test)).contains(&format!("{count}/{count} passed")));
}

#[test]
#[ignore = "needs Futhark, and futhark-server from PyPI"]
fn the_python_client_runs_the_workloads() {
    let report =
        output(Project::with([]).tool("python3").arg(rooted("cli/tests/python_client.py")).args(workloads()));
    assert_eq!(printed(report).lines().filter(|line| line.ends_with(": right")).count(), workloads().len());
}
