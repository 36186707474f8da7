//! The commands that work with Futhark and its tools. Tests that need those are ignored unless asked for;
//! `.ci/run` installs them and asks.

#![cfg(unix)]

use crate::common;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::project::{Project, output};
use crate::common::{assert_failed, finish, printed, rooted};

fn workloads() -> Vec<PathBuf> {
    let paths = fs::read_dir(rooted("fixtures/workloads")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "fut")).collect()
}

#[test]
fn without_futhark_each_command_says_what_to_install() {
    let project = Project::new();
    for name in ["ir", "opt", "table", "emit", "run", "compare", "build", "server"] {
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

/// Stands in for a release of Futhark. It logs its arguments, and otherwise does as `action` says.
fn stand_in(project: &Project, release: &str, action: &str) {
    let version = format!("[ \"$1\" = --version ] && echo 'Futhark {release}' && exit");
    project.script("futhark", &format!("PATH=/usr/bin:/bin\n{version}\necho \"$@\" >>calls\n{action}"));
}

#[test]
fn each_release_gets_its_own_flags() {
    for (release, flag) in [
        ("0.25.27.", "--extract-kernels"),
        ("0.26.4.", "--extract-kernels"),
        ("0.27.1.", "--flatten"),
        ("0.100.0 (prerelease - include info below when reporting bugs).", "--flatten"),
        ("of unknown origin", "--flatten"),
    ] {
        let project =
            Project::with(["fixtures/current/knob.fut", "fixtures/current/knob.fut_gpu"].map(rooted));
        stand_in(&project, release, "cat knob.fut_gpu");
        let ir = printed(output(project.syncut(&["ir", "knob.fut"]).env("PATH", project.0.path())));
        assert_eq!(ir, project.read("knob.fut_gpu"));
        assert!(
            project.read("calls").lines().last().unwrap().starts_with(&format!("dev -s {flag} ")),
            "{release}"
        );
    }
}

#[test]
fn futharks_own_trouble_is_told_in_a_few_lines_and_a_mistake_in_the_source_in_full() {
    let project = Project::new();
    let message = |action| {
        stand_in(&project, "0.27.1.", action);
        let refused = output(project.syncut(&["run", "cg.fut"]).env("PATH", project.0.path()));
        assert_failed(&refused, 1, "This is Futhark 0.27.1.\n");
        String::from_utf8(refused.stderr).unwrap()
    };
    let unknown =
        message("{ echo 'Unrecognised argument: --sink'; echo 'Usage: futhark'; seq 80; } >&2; exit 1");
    assert!(unknown.contains("Unrecognised argument: --sink") && unknown.lines().count() == 3, "{unknown}");
    let crash = message("{ seq 50; echo 'Internal compiler error.'; seq 500; } >&2; exit 1");
    assert!(crash.contains("Internal compiler error") && crash.lines().count() < 12, "{crash}");
    assert!(message("seq 40 >&2; exit 2").contains("\n39\n40\n"));
}

#[test]
fn the_shim_for_cuda_13_goes_only_into_c_that_lacks_a_fix() {
    let old = "cuCtxCreate(&ctx->cu_ctx, 0, ctx->dev)";
    for (calls, shims) in
        [(old.to_owned(), 1), (format!("cuCtxCreate(&ctx->cu_ctx, NULL, 0, ctx->dev) {old}"), 0)]
    {
        let project = Project::with([rooted("fixtures/workloads/cg.fut_gpu")]);
        let generate =
            format!("for ir; do :; done; printf '\\n#include <cuda.h>\\n{calls}' >\"${{ir%.*}}.c\"");
        stand_in(&project, "0.27.1.", &generate);
        printed(output(project.syncut(&["build", "cg.fut_gpu", "--library"]).env("PATH", project.0.path())));
        assert_eq!(project.read("cg.c").matches("#undef cuCtxCreate").count(), shims);
    }
}

#[test]
fn compare_goes_on_without_futharks_pass_if_that_fails() {
    let project = Project::with(["fixtures/workloads/cg.fut", "fixtures/workloads/cg.fut_gpu"].map(rooted));
    stand_in(&project, "0.25.27.", "[ \"$2\" != --gpu ] && cat cg.fut_gpu");
    let report = finish(project.syncut(&["compare", "cg.fut"]).env("PATH", project.0.path()), "200 1 0.5");
    assert!(String::from_utf8_lossy(&report.stderr).contains("Futhark's own pass has no row"));
    assert!(!printed(report).contains("futhark"));
}

#[test]
fn no_output_replaces_a_source_or_an_argument() {
    let project = Project::with(["fixtures/workloads/cg.fut", "fixtures/workloads/cg.fut_gpu"].map(rooted));
    fs::copy(project.path("cg.fut_gpu"), project.path("cg")).unwrap();
    fs::write(project.path("arguments"), "200 1 0.5").unwrap();
    fs::write(project.path("sizes"), "").unwrap();
    std::os::unix::fs::symlink("cg.fut", project.path("link")).unwrap();
    let contents = || project.files().iter().map(|name| project.read(name)).collect::<Vec<_>>();
    let before = contents();
    for line in [
        "opt cg.fut -o cg.fut",
        "opt cg.fut -o link",
        "ir cg.fut -o ./cg.fut",
        "explain cg.fut -o cg.fut",
        "explain cg -o cg",
        "explain cg --tuning sizes -o sizes",
        "run cg --stats cg",
        "run cg --trace arguments",
        "run cg -i arguments --stats arguments",
        "run cg --stats cg.fut",
        "tune cg -o arguments",
        "calibrate -o cg.fut",
        "build cg",
        "build cg.fut -o cg.fut",
    ] {
        let mut command = project.syncut(&line.split(' ').collect::<Vec<_>>());
        command.stdin(fs::File::open(project.path("arguments")).unwrap());
        assert_failed(&output(&mut command), 1, "the output would replace");
    }
    assert!(contents() == before);

    printed(output(&mut project.syncut(&["opt", "cg", "-o", "cg"])));
    assert!(project.read("cg") == printed(output(&mut project.syncut(&["opt", "cg.fut_gpu"]))));
}

#[test]
#[ignore = "needs Futhark"]
fn compare_has_a_row_for_futharks_own_pass() {
    let report = printed(finish(&mut Project::new().syncut(&["compare", "cg.fut"]), "200 1 0.5"));
    let syncs = ["before", "futhark", "after"].map(|name| {
        let row = report.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        row.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    });
    assert!(syncs[0] > syncs[1] && syncs[1] > syncs[2], "{report}");
}

#[test]
#[ignore = "needs Futhark"]
fn build_links_for_hip_and_opencl() {
    let project = Project::new();
    let compiler = project.script("fake cc", "echo \"$@\" >\"$3\"");
    for (name, library) in [("hip", "-lhiprtc"), ("opencl", "OpenCL")] {
        printed(output(project.syncut(&["build", "cg.fut", "--backend", name]).env("CC", &compiler)));
        assert!(project.read("cg").trim_end().ends_with(library));
        assert!(project.read("cg.c").contains(&format!("#define FUTHARK_BACKEND_{name}")));
    }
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
fn source_that_starts_with_a_module_is_not_taken_for_stablehlo() {
    let project = Project::new();
    let source = "module m = { def next (x: i32) = x + 1 }\nentry main = m.next\n";
    fs::write(project.path("modular.fut"), source).unwrap();
    assert_eq!(printed(finish(&mut project.syncut(&["run", "modular.fut"]), "4")), "5i32\n");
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

#[test]
#[ignore = "needs Futhark"]
fn the_size_of_a_filter_is_called_a_size() {
    let program = rooted("fixtures/reports/pinned_loop.fut");
    let report = common::succeeds(&["explain", program.to_str().unwrap()], "");
    assert!(
        report.contains("sync 1, in a loop: the host needs a value for the size of an array"),
        "{report}"
    );
}

#[test]
#[ignore = "needs Futhark"]
fn a_pin_in_the_source_works_or_warns() {
    let project = Project::new();
    for (read, works) in [("xs[0]", false), ("on_host xs[0]", true)] {
        let source = format!(
            "-- #[syncut(host)] in a comment does not count.\n\
             #[noinline] def on_host (x: i64) = x\n\
             entry main (xs: []i64) = let x = #[syncut(host)] {read} in map (+ x) xs"
        );
        fs::write(project.0.path().join("pin.fut"), source).unwrap();
        let table = output(&mut project.syncut(&["table", "pin.fut"]));
        assert_eq!(String::from_utf8_lossy(&table.stderr).contains("Futhark has dropped"), !works);
        assert_eq!(printed(table).contains("pinned to the host"), works);
    }
}
