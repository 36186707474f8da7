//! `syncut cuda`, and the programs that it makes. These need `cc`, and the ignored ones more.

#![cfg(target_os = "linux")]

use std::fs;
use std::process::{Command, Output, Stdio};

use crate::common::project::{Project, output};
use crate::common::{assert_failed, finish, printed, rooted};

/// The same program as Futhark 0.25.27 and 0.27.1 lower it.
const OLDER: &str = "api.fut_gpu";
const NEWER: &str = "api.0_27";

impl Project {
    fn of_api() -> Self {
        let fixtures = ["api.fut", OLDER, NEWER].map(|name| rooted("fixtures/interface").join(name));
        Self::with(fixtures.into_iter().chain([rooted("cli/tests/uses_api.c")]))
    }

    #[track_caller]
    fn compile(&self, args: &[&str]) {
        printed(output(self.syncut(&["cuda"]).args(args)));
    }

    #[track_caller]
    fn cc(&self, line: &str) {
        printed(output(self.tool("cc").args(line.split_whitespace())));
    }

    /// A program that was built here. It sees no GPU, and neither Futhark nor syncut.
    fn built(&self, name: &str) -> Command {
        let mut command = Command::new(self.path(name));
        command
            .current_dir(&self.0)
            .env("PATH", "")
            .env("CUDA_VISIBLE_DEVICES", "")
            .env_remove("LD_LIBRARY_PATH");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str, input: &str) -> Output {
        let mut words = line.split(' ');
        finish(self.built(words.next().unwrap()).args(words), input)
    }

    /// Builds the C program that uses the whole API.
    fn build_api_user(&self, program: &str, flags: &str) {
        self.compile(&["--lib", program, "-o", "api"]);
        let newer = if program == NEWER { "-DNEWER" } else { "" };
        self.cc(&format!("-std=c99 -pedantic -Wall -Wextra -Werror {newer} {flags} uses_api.c api.c -o app -lm -lpthread -ldl"));
    }
}

fn messages(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn the_whole_c_api_works_from_several_threads_under_address_sanitizer() {
    for program in [OLDER, NEWER] {
        let project = Project::of_api();
        project.build_api_user(program, "-g -fsanitize=address");
        fs::remove_file(project.path(program)).unwrap();
        let run = output(project.built("app").env("ASAN_OPTIONS", "allocator_may_return_null=1"));
        assert_eq!(messages(&run).matches("running on the CPU").count(), 1, "{run:?}");
        assert_eq!(printed(run), "all is right\n");
    }
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_the_whole_c_api_works() {
    let (project, emulator) = (Project::of_api(), std::env::var_os("SYNCUT_EMULATOR").unwrap());
    project.build_api_user(NEWER, "");
    let mut app = project.tool("./app");
    let run = output(app.env("LD_LIBRARY_PATH", &emulator).env("SYNCUT_CACHE", project.path("cache")));
    assert!(messages(&run).ends_with(".so\nUsing device: an emulated card\n"), "{run:?}");
    assert_eq!(printed(run), "all is right\n");
    assert!(project.path("chosen cache").read_dir().unwrap().next().is_some());
}

/// Runs one part of `neighbours.c`.
fn beside_an_application(part: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Output {
    let project =
        Project::with(["fixtures/interface/neighbours.fut_gpu", "cli/tests/neighbours.c"].map(rooted));
    project.compile(&["--library", "neighbours.fut_gpu", "-o", "calls"]);
    project.cc("-Wall -Werror neighbours.c calls.c -o app -lm -lpthread -ldl");
    output(configure(project.tool("./app").arg(part).env("CUDA_VISIBLE_DEVICES", "").env("SYNCUT_CACHE", "")))
}

#[test]
fn a_failure_stays_with_its_call_and_its_thread_and_a_child_can_go_on() {
    for part in ["state", "threads", "child", "unified"] {
        assert_eq!(printed(beside_an_application(part, |app| app)), "all is right\n", "{part}");
    }
    assert_eq!(
        printed(beside_an_application("pending", |app| app.env("SYNCUT_DEVICE", "all"))),
        "all is right\n"
    );
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_context_is_a_good_neighbour() {
    let emulator = std::env::var_os("SYNCUT_EMULATOR").unwrap();
    for part in ["state", "threads", "exits", "forked"] {
        let run = beside_an_application(part, |app| {
            app.env("LD_LIBRARY_PATH", &emulator).env("EMULATOR_IS_CAPTURING", "")
        });
        assert_eq!(printed(run), "all is right\n", "{part}");
    }
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_fault_fails_every_call_until_the_server_is_cleared() {
    let (project, emulator) = (Project::with([]), std::env::var_os("SYNCUT_EMULATOR").unwrap());
    let program = r#"entry("main", {x: i64}, {[]i64}) entry_main (x_1 : i64) : {[2i64]i64} = {
        let {side_2 : i64} = get_size(side, tile_size)
        let {sum_3 : i64} = add64(x_1, side_2)
        let {both_4 : [2i64]i64} = replicate([2i64], sum_3)
        in {both_4}
    }"#;
    fs::write(project.path("fill.fut_gpu"), program).unwrap();
    project.compile(&["--server", "fill.fut_gpu"]);
    // A kernel that gets either number kills the emulator's context. After the second, a reset does not help.
    for (server, fatal) in
        [("./fill", 0xdead_0000u32), ("./fill", 0xdead_1000), ("syncut server -- fill.fut_gpu", 0xdead_1000)]
    {
        fs::write(project.path("numbers"), format!("{} 0", fatal - 4)).unwrap();
        let commands = "set_tuning_param side 4\nrestore numbers bad i64 good i64\ncall main a bad\ncall main b good\n\
                        clear\nrestore numbers other i64 zero i64\ncall main c zero\nindex x c 0\nstore result x\n";
        let mut command = project.tool("sh");
        command
            .args(["-c", server])
            .env("LD_LIBRARY_PATH", &emulator)
            .env("SYNCUT_CACHE", project.path("cache"));
        let answers = printed(finish(command.stdin(Stdio::piped()).stdout(Stdio::piped()), commands));
        let counts = ["%%% OK", "%%% FAILURE", "device fault"].map(|text| answers.matches(text).count());
        assert_eq!(counts, [10, 2, 2], "{answers}");
        assert_eq!(fs::read(project.path("result")).unwrap(), b"b\x02\x00 i64\x04\0\0\0\0\0\0\0");
        fs::remove_file(project.path("result")).unwrap();
    }
}

#[test]
fn an_executable_takes_futharks_options() {
    for program in [OLDER, NEWER] {
        let project = Project::of_api();
        project.compile(&[program, "-o", "api"]);
        let run = |line: &str, input| project.run(&format!("api {line}"), input);
        assert_eq!(printed(run("-e scalars", "1 2 1.5 4 true")), "0i8\n3u16\n3.0f16\n2.0f64\nfalse\n");
        assert_eq!(run("--entry=ratio -b", "7 2").stdout, b"b\x02\x00 i32\x03\0\0\0\n");

        // Each run gets the consumed argument anew.
        assert_eq!(printed(run("-e poke -r 3 -t times", "[1, 2] 0")), "[-1i64, 2i64]\n");
        assert_eq!(project.read("times").lines().filter(|line| line.parse::<u64>().is_ok()).count(), 3);
        assert_eq!(printed(run("-ne count -d cpu --cache-file cache --unified-memory 0", "3")), "");

        let log = fs::File::create(project.path("log")).unwrap();
        printed(finish(project.built("api").args(["-e", "ratio", "-t", "/dev/stdout"]).stdout(log), "6 2"));
        assert!(project.read("log").ends_with("\n3i32\n"));

        let sizes = printed(run("--print-params", ""));
        let threshold = sizes.lines().find_map(|line| Some(line.split_once(" (threshold(")?.0)).unwrap();
        fs::write(project.path("sizes"), format!("{threshold}=1\n")).unwrap();
        let logged = run("-e row_sums -L -P --tuning sizes", "[[1, 2], [3, 4]]");
        assert!(
            messages(&logged).contains("\nCompared row_sums.") && messages(&logged).contains("\"duration\":")
        );
        assert_eq!(printed(logged), "[3i32, 7i32]\n");
        assert!(printed(run("--help", "")).contains("--write-runtime-to"));

        for (line, input, cause) in [
            ("-e ratio", "1 0", "division by zero"),
            ("-e pick", "[1] [4]", "Index [4] out of bounds"),
            ("-e ratio", "1", "argument 2 of 2"),
            ("-e ratio", "1 2 3", "there is more input"),
            ("-n", "", "no entry point `main`; choose one of these with --entry-point: count, "),
            ("-e points", "1", "[]point have no external representation"),
            ("-e worth", "1", "reading have no external representation"),
            ("-e ratio -r 0", "1 1", "--runs"),
            ("--param other=1", "", "no tunable size `other`"),
            ("--tuning missing", "", "cannot read missing"),
            ("-e ratio --tuning sizes -t sizes", "1 1", "would replace sizes"),
            ("-e ratio -d #7", "1 1", "no CUDA device"),
            ("-e ratio -d #0", "1 1", "no CUDA device"),
            ("-e ratio -d cuda", "1 1", "no CUDA device"),
            ("-e ratio --unified-memory 1", "1 1", "has no unified memory"),
        ] {
            assert_failed(&run(line, input), 1, cause);
        }
    }
}

#[test]
fn a_server_speaks_the_protocol() {
    let project = Project::of_api();
    project.compile(&["--ser", NEWER, "-o", "api"]);
    fs::write(project.path("n"), "3").unwrap();
    let answers = printed(project.run("api --profile", "restore n n i64\ncall count xs n\nshape xs\n"));
    assert!(answers.ends_with("%%% OK\n3\n%%% OK\n") && !answers.contains("FAILURE"), "{answers}");
}

#[test]
fn a_servers_log_has_each_comparison_with_a_threshold_by_the_name_that_is_listed() {
    let project = Project::with([rooted("fixtures/kernels/segmented.fut_gpu")]);
    project.compile(&["--server", "segmented.fut_gpu"]);
    fs::write(project.path("sizes"), "3 5").unwrap();
    let commands = "tuning_params main\ntuning_param_class main.suff_intra_par_1\n\
                    restore sizes n i64 m i64\ncall main a n m\n";
    let answers = printed(project.run("segmented --default-threshold 2000000000 -L", commands));
    let count = |line| answers.lines().filter(|&other| other == line).count();
    let lines = [
        "main.suff_intra_par_1",
        "threshold(32, !main.suff_outer_par_0)",
        "Compared main.suff_outer_par_0 <= 3",
        "Compared main.suff_intra_par_1 <= 5",
    ];
    assert_eq!(lines.map(count), [1; 4], "{answers}");
}

#[test]
fn a_program_finds_its_runtime_or_says_how_to_get_it() {
    let project = Project::of_api();
    project.compile(&[OLDER, "-o", "api"]);
    let with_library =
        |path: &str| finish(project.built("api").args(["-e", "ratio"]).env("SYNCUT_LIBRARY", path), "6 2");
    assert_failed(&with_library("/missing/library.so"), 1, "/missing/library.so");
    assert_failed(&with_library("/missing/library.so"), 1, "`syncut runtime`");

    fs::write(project.path("other.c"), "int syncut_runtime_2;").unwrap();
    project.cc("-shared other.c -o other.so");
    assert_failed(&with_library("./other.so"), 1, "./other.so: it does not have version 1");

    fs::write(project.path("older.c"), "long syncut_runtime_1[32];").unwrap();
    project.cc("-shared older.c -o libsyncut_futhark.so");
    assert_failed(&with_library("./libsyncut_futhark.so"), 1, "it is older than the syncut that compiled");
    let logged = project.run("api -e ratio -L", "6 2");
    let in_use = format!(
        "syncut {} in {}",
        env!("CARGO_PKG_VERSION"),
        printed(output(&mut project.syncut(&["runtime"])))
    );
    assert!(messages(&logged).contains(&in_use), "{logged:?}");
    fs::remove_file(project.path("libsyncut_futhark.so")).unwrap();

    // A command with nothing near it, as after `cargo install`, unpacks the library that it carries.
    printed(output(project.tool("cp").args([env!("CARGO_BIN_EXE_syncut"), "installed"])));
    let installed = |args: &[&str]| {
        printed(output(
            project.tool("./installed").args(args).env("XDG_DATA_HOME", project.path("a \"home\"??/")),
        ))
    };
    installed(&["cuda", OLDER, "-o", "api"]);
    assert_eq!(printed(with_library("")), "3i32\n");

    // A deployed program needs only that file beside it.
    let library = std::path::PathBuf::from(installed(&["runtime"]).trim_end());
    let name = library.file_name().unwrap().to_str().unwrap();
    fs::rename(&library, project.path("elsewhere")).unwrap();
    assert_failed(&with_library(""), 1, "cannot load it");
    fs::rename(project.path("elsewhere"), project.path(name)).unwrap();
    assert_eq!(printed(with_library("")), "3i32\n");
}

#[test]
fn a_missing_runtime_is_an_error_of_the_context() {
    let project = Project::of_api();
    project.build_api_user(OLDER, "");
    assert_failed(&output(project.built("app").env("SYNCUT_LIBRARY", "/missing.so")), 1, "`syncut runtime`");
}

#[test]
fn the_programs_text_stays_text_in_c() {
    let project = Project::of_api();
    let odd = r#"*/ ??/ %s \\ \"é\n#error"#;
    let text =
        project.read(NEWER).replace("division by zero", odd).replace("\"ratio\"", &format!("\"{odd}\""));
    fs::write(project.path("odd"), text.replace("\"point\"", &format!("\"{odd}\""))).unwrap();
    project.compile(&["odd", "--library", "-o", "api"]);
    project.cc("-std=c99 -pedantic -Wall -Werror -c api.c");
    project.compile(&["odd", "-o", "api"]);
    let plain = "*/ ??/ %s \\ \"é\n#error";
    assert_failed(&finish(project.built("api").args(["-e", plain]), "1 0"), 1, plain);
}

#[test]
fn futharks_other_commands_are_passed_on() {
    let project = Project::with([]);
    project.script("futhark", "printf '[%s]' \"$@\"; exit 7");
    fs::create_dir(project.path("first")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_syncut"), project.path("first/futhark")).unwrap();
    let path = std::env::join_paths([project.path("first"), project.path("")]).unwrap();
    let passed = output(project.syncut(&["dataset", "--help", "a b"]).env("PATH", &path));
    assert_eq!((passed.status.code(), &passed.stdout[..]), (Some(7), &b"[dataset][--help][a b]"[..]));

    // Its tools get syncut for their CUDA compiler, unless they are told another.
    for (line, stands_in) in [
        ("test --backend=cuda p.fut", true),
        ("bench p.fut --back cuda", true),
        ("test --backend=opencl p.fut", false),
        ("test --futhark=other --backend=cuda p.fut", false),
    ] {
        let mut linked = project.tool("first/futhark");
        let passed =
            String::from_utf8(output(linked.args(line.split(' ')).env("PATH", &path)).stdout).unwrap();
        assert_eq!(passed.contains("/syncut]"), stands_in, "{passed}");
    }
}

#[test]
#[ignore = "needs Futhark"]
fn a_library_has_futharks_functions_and_manifest() {
    let project = Project::of_api();
    project.compile(&["api.fut", "--library", "-o", "ours"]);
    printed(output(project.tool("futhark").args(["cuda", "api.fut", "--library", "-o", "theirs"])));
    let manifest = |name| {
        let mut manifest: serde_json::Value = serde_json::from_str(&project.read(name)).unwrap();
        manifest["version"].take();
        for entry in manifest["entry_points"].as_object_mut().unwrap().values_mut() {
            // Futhark also lists the sizes of its own kernels.
            entry["tuning_params"].take();
        }
        manifest
    };
    assert_eq!(manifest("ours.json"), manifest("theirs.json"));

    // Each of Futhark's declarations must be defined, with the same types.
    let theirs = project.read("theirs.h");
    let declarations: Vec<_> = theirs.lines().filter(|line| line.ends_with(");")).collect();
    let names =
        declarations.iter().map(|line| line.split('(').next().unwrap().rsplit([' ', '*']).next().unwrap());
    let uses = names.map(|name| format!("(void *){name},")).collect::<String>();
    let source = format!(
        "#include \"ours.h\"\n{}\nvoid *all[] = {{{uses}}};\nint main(void) {{}}",
        declarations.join("\n")
    );
    fs::write(project.path("both.c"), source).unwrap();
    project.cc("both.c ours.c -ldl");
}

#[test]
#[ignore = "needs Futhark"]
fn futharks_tools_test_bench_profile_and_autotune() {
    let project = Project::with([rooted("fixtures/interface/records.fut")]);
    let source =
        "-- ==\n-- random input { [8][20]i32 } auto output\nentry main (xss: [][]i32) = map i32.sum xss";
    fs::write(project.path("rows.fut"), source).unwrap();
    let tool = |line: &str| {
        let mut command = project.tool("syncut");
        printed(output(command.args(line.split(' ')).env("CUDA_VISIBLE_DEVICES", "")))
    };
    assert!(tool("test --futhark=syncut --backend=cuda rows.fut records.fut").contains("2/2 passed"));

    tool("bench --futhark=syncut --backend=cuda --no-convergence-phase --profile --json times.json rows.fut");
    tool("profile times.json");
    let summaries =
        printed(output(project.tool("grep").args(["-rh", "--include=*.summary", "", "times.prof"])));
    assert!(summaries.contains("space 'device'") && summaries.contains("Cost centre"), "{summaries}");

    tool("autotune --futhark=syncut --backend=cuda --skip-compilation rows.fut");
    let tuned = project.read("rows.fut.tuning");
    assert!(tuned.starts_with("main.suff_"), "{tuned}");
    assert!(tool("test --futhark=syncut --backend=cuda rows.fut").contains("1/1 passed"));
}

#[test]
#[ignore = "needs NVRTC"]
fn kernels_are_compiled_ahead_of_time_with_no_gpu() {
    let project = Project::with([rooted("fixtures/rules/fan_in.fut_gpu")]);
    let size = |flags: &[&str]| {
        project.compile(&[&["fan_in.fut_gpu"], flags].concat());
        assert_eq!(printed(project.run("fan_in", "[1, 2, 3, 4]")), "3i64\n");
        project.read("fan_in.c").len()
    };
    let sizes = [size(&[]), size(&["--arch", "sm_90"]), size(&["--arch", "sm_80,sm_90"])];
    assert!(sizes[0] + 1000 < sizes[1] && sizes[1] + 1000 < sizes[2], "{sizes:?}");
    assert_failed(&output(&mut project.syncut(&["cuda", "fan_in.fut_gpu", "--arch=sm_1"])), 1, "sm_1");
}
