//! `syncut explain`, and `syncut run` with `--profile` and `--trace`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{command, fails, finish, printed, rooted, succeeds, syncut};
use serde_json::{Value, json};

/// The source lines of the values that each workload's syncs wait for, from the costliest sync down. A wait for
/// a kernel has that kernel's line, and `15<32` is line 15 as called from line 32.
const SOURCE_LINES: [(&str, &str); 12] = [
    ("bfs", "26; 28; 31 32"),
    ("cg", "15<32; 15<24; 15<35 35"),
    ("decode", "28; 28; 23"),
    ("jacobi", "26; 28 28"),
    ("kmeans", "29; 35; 36"),
    ("linesearch", "18<36; 15<32 18<34; 18<29; 27<37"),
    ("lu", "21 21 21"),
    ("pagerank", "26; 27; 27"),
    ("quickselect", "18<28; 18<28; 27 27"),
    ("sinkhorn", "34; 34; 37; 37"),
    ("sssp", "28; 29 29 29"),
    ("summary", "19 19 19 19 19 19 19 19 19"),
];

fn fixture(path: &str) -> String {
    rooted("fixtures").join(path).to_str().unwrap().into()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn explained(file: &str, options: &[&str]) -> Value {
    serde_json::from_str(&succeeds(&[&["explain", file, "--format", "json"], options].concat(), "")).unwrap()
}

fn places<'a>(sites: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let place =
        |site: &Value| ["id", "kind", "location", "ir_line"].map(|field| site[field].to_string()).join(" ");
    sites.into_iter().map(place).collect()
}

/// Checks that the explanation lists the sites at which runs sync, and no others. One run takes only one
/// version of a piece of code, so each threshold between versions gets a run in which it is met.
fn explained_exactly(workload: &str, ir_file: &str) -> Value {
    let source = fs::read_to_string(fixture(&format!("workloads/{workload}.fut"))).unwrap();
    let (input, _) = source.split_once("-- input {").unwrap().1.split_once('}').unwrap();
    let folder = tempfile::tempdir().unwrap();
    let stats = folder.path().join("stats.json");
    let measure = |options: &[&str]| {
        let run = ["run", ir_file, "--control", "host", "--profile", "--stats", stats.to_str().unwrap()];
        succeeds(&[&run, options].concat(), input);
        let stats = read_json(&stats);
        let total: u64 = list(&stats["sites"]).iter().map(|site| site["syncs"].as_u64().unwrap()).sum();
        assert_eq!(stats["syncs"], total, "{workload}");
        list(&stats["sites"]).to_vec()
    };
    let explanation = explained(ir_file, &["--control", "host"]);
    let (listed, mut measured) = (list(&explanation["syncs"]), measure(&[]));
    let in_every_version = listed.iter().filter(|sync| sync["in_version"] == false);
    assert!(places(in_every_version).is_subset(&places(&measured)), "{workload}: {explanation:#}");
    for site in &measured {
        let sync = listed.iter().find(|sync| sync["id"] == site["id"]);
        assert_eq!(sync.map(|sync| &sync["in_loop"]), Some(&json!(site["syncs"] != 1)), "{workload}: {site}");
    }
    for comparison in fs::read_to_string(ir_file).unwrap().split("cmp_size(").skip(1) {
        for value in [0, i64::MAX] {
            measured
                .extend(measure(&["--param", &format!("{}={value}", comparison.split(',').next().unwrap())]));
        }
    }
    assert_eq!(places(listed), places(&measured), "{workload}");
    explanation
}

#[test]
fn each_workload_syncs_at_exactly_the_listed_lines_of_its_ir() {
    assert_eq!(fs::read_dir(fixture("workloads")).unwrap().count(), 2 * SOURCE_LINES.len());
    for (workload, _) in SOURCE_LINES {
        let file = fixture(&format!("workloads/{workload}.fut_gpu"));
        let (explanation, ir) = (explained_exactly(workload, &file), fs::read_to_string(&file).unwrap());
        for sync in list(&explanation["syncs"]) {
            assert!(text(&sync["location"]).starts_with(&format!("{file}:{}:", sync["ir_line"])), "{sync:#}");
            assert_eq!(list(&sync["values"]).is_empty(), sync["kind"] == "end", "{sync:#}");
            for value in list(&sync["values"]) {
                let from_line: String =
                    ir.lines().skip(value["ir_line"].as_u64().unwrap() as usize - 1).collect();
                let pattern =
                    from_line.trim_start().strip_prefix("let {").unwrap().split("} =").next().unwrap();
                assert!(pattern.contains(&format!("{} :", text(&value["name"]))), "{value:#}");
            }
        }
    }
}

#[test]
#[ignore = "needs Futhark 0.25.32"]
fn each_workload_syncs_at_exactly_the_listed_source_lines() {
    let folder = tempfile::tempdir().unwrap();
    for (workload, wanted) in SOURCE_LINES {
        let source = fixture(&format!("workloads/{workload}.fut"));
        let ir_file = folder.path().join("program.fut_gpu");
        fs::write(&ir_file, succeeds(&["ir", &source], "")).unwrap();
        let explanation = explained_exactly(workload, ir_file.to_str().unwrap());
        let lines = |place: &Value| {
            assert_eq!(place["file"], source, "only Futhark 0.25.32 keeps source locations");
            let calls = list(&place["called_from"]).iter().map(|call| text(call).rsplit(':').nth(1).unwrap());
            calls.fold(place["line"].to_string(), |lines, call| format!("{lines}<{call}"))
        };
        let of_sync = |sync: &Value| match list(&sync["values"]) {
            [] => lines(sync),
            values => values.iter().map(lines).collect::<Vec<_>>().join(" "),
        };
        assert_eq!(list(&explanation["syncs"]).iter().map(of_sync).collect::<Vec<_>>().join("; "), wanted);
        assert_eq!(
            explained(&source, &["--control", "host"])["syncs"][0]["location"],
            explanation["syncs"][0]["location"]
        );
    }
}

#[test]
fn the_text_quotes_the_source_from_the_value_to_its_use() {
    let args = ["explain", "markup.fut_gpu", "--control", "host"];
    insta::assert_snapshot!(printed(finish(command(&args).current_dir(fixture("reports")), "")));
}

#[test]
fn without_the_source_the_ir_is_quoted() {
    let ir = fs::read(fixture("reports/markup.fut_gpu")).unwrap();
    let report = succeeds(&["explain", "-", "--control", "host"], ir);
    assert!(report.contains("markup.fut:4:58") && report.contains("= xs_1[half_9]"), "{report}");
}

#[test]
fn only_futhark_files_are_quoted_and_stale_places_do_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let (ir, file) =
        (fs::read_to_string(fixture("reports/markup.fut_gpu")).unwrap(), folder.path().join("p.fut_gpu"));
    for (name, content, is_quoted) in
        [("notes.txt", "private", false), ("short.fut", "private\n\né\n\n", true)]
    {
        fs::write(folder.path().join(name), content).unwrap();
        fs::write(&file, ir.replace("markup.fut", name)).unwrap();
        assert!(succeeds(&["explain", file.to_str().unwrap()], "").contains("let {last_6"));
        let page = succeeds(&["explain", file.to_str().unwrap(), "--format", "html"], "");
        assert_eq!(page.contains("private"), is_quoted);
    }
}

#[test]
fn a_region_is_one_sync_with_the_hosts_as_its_fallback() {
    let file = fixture("workloads/cg.fut_gpu");
    let [auto, host] = ["auto", "host"].map(|control| explained(&file, &["--control", control]));
    let lines = |sites: &Value| list(sites).iter().map(|site| site["ir_line"].clone()).collect::<Vec<_>>();
    assert_eq!(
        (&auto["version"], &auto["syncs"][0]["kind"], list(&auto["syncs"]).len()),
        (&json!(1), &json!("region"), 1)
    );
    assert_eq!(lines(&auto["fallback_syncs"]), lines(&host["syncs"]));
    assert_eq!((list(&auto["removed"]).len(), list(&host["removed"]).len()), (5, 1));
    assert_eq!((lines(&auto["host_loops"]), lines(&host["host_loops"])), (vec![], lines(&auto["syncs"])));
    assert!(text(&host["syncs"][0]["help"][0]).contains("--control device"));
}

#[test]
fn the_model_decides_what_is_explained() {
    let file = fixture("traps/launch_per_iteration.fut_gpu");
    let [cost, fewest] =
        ["cost", "fewest-reads"].map(|model| explained(&file, &["--control", "host", "--model", model]));
    assert!(list(&cost["removed"]).len() < list(&fewest["removed"]).len(), "{cost:#}{fewest:#}");
}

#[test]
fn a_broken_budget_fails_after_the_report() {
    let file = fixture("workloads/cg.fut_gpu");
    let check = |options: &str, breach: Option<&str>| {
        let output = syncut(&[vec!["explain", &file], options.split(' ').collect()].concat(), "");
        assert_eq!(output.status.code(), Some(i32::from(breach.is_some())), "{options}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(breach.unwrap_or("")), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains("summary: "));
    };
    check("--deny in-loop --max-syncs 1", None);
    check("--control host --max-syncs 3", None);
    check("--control host --max-syncs 2", Some("is 3, and `--max-syncs` allows 2"));
    check("--control host --deny in-loop", Some("cg.fut_gpu:223:7 is in a loop"));
    fails(2, &["explain", &file, "--deny", "everything"], "", "in-loop");
    fails(1, &["explain", &file, "--entry", "other"], "", "there is no entry point `other`");
    fails(1, &["explain", &file, "-o", "/no/such/folder/out"], "", "cannot write");
}

#[test]
fn names_and_paths_stay_text() {
    let file = fixture("reports/markup.fut_gpu");
    let print = |format| succeeds(&["explain", &file, "--control", "host", "--format", format], "");
    for format in ["text", "json", "dot", "html"] {
        assert!(!print(format).contains('\x1b'), "{format}");
    }
    let first_step = &explained(&file, &["--control", "host"])["syncs"][1]["values"][0]["path"][0];
    assert_eq!(first_step["name"], r#"d<{</script><b>"\N&lt;}>_3"#);
    assert!(print("dot").contains(r#"label="d<{</script><b>\"\\N&amp;lt;}>_3\n"#));
    let page = print("html");
    assert_eq!(["</script", "<!--", "<img", "<b>"].map(|markup| page.matches(markup).count()), [2, 0, 0, 0]);
}

#[test]
fn the_timeline_has_each_launch_and_wait_of_the_last_run_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let [trace, stats] = ["trace.json", "stats.json"].map(|name| folder.path().join(name));
    let file = fixture("workloads/cg.fut_gpu");
    let run = ["run", &file, "--no-opt", "--runs", "2", "--profile", "--trace", trace.to_str().unwrap()];
    let output = syncut(&[&run[..], &["--stats", stats.to_str().unwrap()]].concat(), "200 1 0.5");
    let table = String::from_utf8_lossy(&output.stderr);
    assert!(table.contains("syncs: 57.") && table.contains("cg.fut_gpu:223:7"), "{table}");
    let kernel = table.lines().find(|line| line.contains("segmap_4")).unwrap();
    assert!(
        kernel.split_whitespace().nth(1) == Some("27") && kernel.ends_with("cg.fut_gpu:229:7"),
        "{table}"
    );

    let (trace, stats) = (read_json(&trace), read_json(&stats));
    let events = || list(&trace["traceEvents"]).iter();
    let count = |category: &str| events().filter(|event| event["cat"] == category).count();
    assert_eq!(
        json!([count("run"), count("sync"), count("launch")]),
        json!([1, stats["syncs"], stats["launches"]])
    );
    let nanoseconds = |time: &Value| (time.as_f64().unwrap() * 1e3).round() as u64;
    events().filter(|event| event["ph"] == "X" && event["cat"] != "run").fold(0, |free, event| {
        assert!(nanoseconds(&event["ts"]) >= free, "{event}");
        nanoseconds(&event["ts"]) + nanoseconds(&event["dur"])
    });
}

#[test]
fn with_no_entry_point_named_all_are_covered() {
    let file = rooted("fixtures/interface/python.fut_gpu");
    let file = file.to_str().unwrap();
    let snapshot = succeeds(&["snapshot", file], "");
    let count = |start: &str| snapshot.lines().filter(|line| line.starts_with(start)).count();
    assert_eq!((count("syncut snapshot 1"), count("entry ")), (1, 17), "{snapshot}");
    succeeds(&["explain", file, "--deny", "in-loop"], "");
    let denied = syncut(&["explain", file, "--deny", "in-loop", "--control", "host"], "");
    assert_eq!(denied.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&denied.stderr).contains("in `halve_until`, sync "), "{denied:?}");
    fails(1, &["explain", file, "--format", "html"], "", "choose among `count_up`, ");
}

#[test]
#[ignore = "needs Chromium, Graphviz, and playwright and viztracer from PyPI"]
fn viewers_open_the_reports() {
    let mut viewers = Command::new("python3");
    viewers.arg(rooted("cli/tests/viewers.py")).arg(env!("CARGO_BIN_EXE_syncut")).arg(rooted("fixtures"));
    assert_eq!(printed(viewers.output().unwrap()).matches(": right\n").count(), 8);
}

#[test]
fn a_budget_says_what_depends_on_sizes_and_holds_a_run_to_it() {
    // On so slow a card, a region only pays for small arrays.
    let (file, machine) = (fixture("workloads/cg.fut_gpu"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&machine, r#"{"version": 1, "on_device_gb_s": 1}"#).unwrap();
    let budget = ["explain", &file, "--deny", "in-loop", "--machine", machine.path().to_str().unwrap()];
    let before_a_run = finish(&mut command(&budget), "");
    assert!(String::from_utf8_lossy(&before_a_run.stderr).contains("the budget holds if the sizes"));
    printed(before_a_run);

    let on = |arguments| finish(command(&budget).args(["-i", "-"]), arguments);
    assert!(printed(on("200 1 0.5")).contains("has 1 sync site, 0 in loops"));
    let broken = on("70000 1 1e12");
    assert_eq!(broken.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&broken.stdout).contains("separate launches are expected to be faster"));
}

#[test]
fn the_portable_program_is_explained_as_it_runs() {
    let (file, arguments) = (fixture("workloads/cg.fut_gpu"), "200 1 0.5");
    let portable = explained(&file, &["--back-end", "any"]);
    let folder = tempfile::tempdir().unwrap();
    let [shipped, stats] =
        ["p.fut_gpu", "stats.json"].map(|name| folder.path().join(name).display().to_string());
    succeeds(&["opt", &file, "-o", &shipped], "");
    succeeds(&["run", &shipped, "--no-opt", "--profile", "--stats", &stats], arguments);
    let stats = read_json(Path::new(&stats));
    let repeated = list(&stats["sites"]).iter().filter(|site| site["syncs"] != 1).count();
    let in_loops = list(&portable["syncs"]).iter().filter(|sync| sync["in_loop"] == true).count();
    assert_eq!((list(&portable["syncs"]).len(), in_loops), (list(&stats["sites"]).len(), repeated));
    assert!(in_loops > 0);
}
