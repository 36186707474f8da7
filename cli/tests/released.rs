//! What the first release stored or printed for scripts, in `fixtures/released`, is still read and still written.

use std::collections::BTreeSet;

use crate::common::{command, finish, printed, rooted};
use serde_json::Value;

const CG: &str = "fixtures/workloads/cg.fut_gpu";
const CONFIG: &str = "fixtures/released/transfers.cfg";
const MACHINE: &str = "fixtures/released/machine.json";

fn released(name: &str) -> String {
    std::fs::read_to_string(rooted("fixtures/released").join(name)).unwrap()
}

fn output(args: &[&str], input: &str) -> String {
    printed(finish(command(args).current_dir(rooted(".")), input))
}

/// The path to each value that is not null, with its type. A version also has its number.
fn fields(json: &Value, path: &str, found: &mut BTreeSet<String>) {
    let kind = match json {
        Value::Object(object) => {
            for (name, field) in object {
                fields(field, &format!("{path}.{name}"), found);
            }
            return;
        }
        Value::Array(elements) => {
            for element in elements {
                fields(element, &format!("{path}[]"), found);
            }
            "array".into()
        }
        Value::Null => return,
        _ if path.ends_with(".version") => json.to_string(),
        Value::Bool(_) => "bool".into(),
        Value::Number(_) => "number".into(),
        Value::String(_) => "string".into(),
    };
    found.insert(format!("{path}: {kind}"));
}

#[test]
fn json_has_every_field_that_it_had() {
    let run = ["run", CG, "--device", "sim"];
    let stats = ["--control", "host", "--machine", MACHINE, "--profile", "--stats", "-"];
    for (name, args, input) in [
        ("stats.json", [&run[..], &stats].concat(), "200 1 0.5"),
        ("trace.json", [&run[..], &["--trace", "-"]].concat(), "4 1 0.5"),
        ("explain.json", vec!["explain", CG, "--control", "host", "--format", "json"], ""),
        ("transfers.json", vec!["transfers", CONFIG, "4K", "-r", "1", "--format", "json"], ""),
    ] {
        let [then, now] = [released(name), output(&args, input)].map(|text| {
            let mut found = BTreeSet::new();
            // A run prints its results first.
            fields(&serde_json::from_str(&text[text.find('{').unwrap()..]).unwrap(), "", &mut found);
            found
        });
        assert!(then.len() > 10, "{name}");
        assert_eq!(then.difference(&now).collect::<Vec<_>>(), [""; 0], "{name}");
    }
}

#[test]
fn a_config_of_transfers_gives_the_same_csv_apart_from_its_times() {
    let now = output(&["transfers", CONFIG, "4K", "-r", "1", "--format", "csv"], "");
    let then = released("transfers.csv");
    let untimed =
        |csv: &str| csv.lines().map(|row| row.rsplitn(3, ',').last().map(String::from)).collect::<Vec<_>>();
    assert_eq!((now.lines().next(), untimed(&now)), (then.lines().next(), untimed(&then)));
}

#[test]
fn a_machine_profile_is_written_back_byte_for_byte() {
    let text = released("machine.json");
    assert_eq!(format!("{}\n", syncut::MachineProfile::parse(&text).unwrap()), text);
}

#[test]
fn stats_have_the_bytes_that_moved_and_the_peak() {
    let args = [
        "run",
        "fixtures/pipelines/steps.fut_gpu",
        "-e",
        "gather",
        "--device",
        "sim",
        "-r",
        "3",
        "--stats",
        "-",
    ];
    let text = output(&args, "[5, 6, 7] [2, 0]");
    let stats: Value = serde_json::from_str(text.strip_prefix("[7i64, 5i64]").unwrap()).unwrap();
    assert_eq!(
        ["bytes_to_device", "bytes_to_host", "peak_device_bytes"].map(|name| &stats[name]),
        [40, 16, 56]
    );
}
