//! `syncut server`, as a client sees it.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{Child, ChildStdout};

use crate::common::{command, fails, rooted};
use syncut::ValueType;
use tempfile::TempDir;

const RECORDS: &str = "fixtures/interface/records.fut_gpu";
const OLDER: &str = "fixtures/interface/api.fut_gpu";
const NEWER: &str = "fixtures/interface/api.0_27";
const SEGMENTED: &str = "fixtures/kernels/segmented.fut_gpu";

struct Client {
    server: Child,
    answers: Lines<BufReader<ChildStdout>>,
    folder: TempDir,
}

impl Client {
    fn start(program: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server =
            command(&["server"]).arg(rooted(program)).args(flags).current_dir(&folder).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, answers, folder };
        assert_eq!(client.answer(), "");
        client
    }

    fn answer(&mut self) -> String {
        let lines = std::iter::repeat_with(|| self.answers.next().expect("the server has stopped").unwrap());
        lines.take_while(|line| line != "%%% OK").collect::<Vec<_>>().join("\n")
    }

    fn send(&mut self, line: impl AsRef<[u8]>) -> String {
        self.server.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
        self.answer()
    }

    #[track_caller]
    fn ask(&mut self, line: &str) -> String {
        let answer = self.send(line);
        assert!(!answer.contains("%%% FAILURE"), "{answer}");
        answer
    }

    #[track_caller]
    fn is_refused(&mut self, line: impl AsRef<[u8]>, cause: &str) {
        let answer = self.send(line);
        assert!(answer.starts_with("%%% FAILURE\n") && answer.contains(cause), "{answer}");
    }

    /// A call that runs, and then fails.
    #[track_caller]
    fn fails(&mut self, line: &str, cause: &str) {
        let answer = self.send(line);
        let (before, after) = answer.split_once("\n%%% FAILURE\n").expect(&answer);
        assert!(before.starts_with("runtime: ") && after.contains(cause), "{answer}");
    }

    #[track_caller]
    fn put(&mut self, pairs: &str, values: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join("some values"), values).unwrap();
        self.ask(&format!("restore \"some values\" {pairs}"));
    }

    /// The variable's components, as text.
    #[track_caller]
    fn get(&mut self, name: &str, types: &[&str]) -> String {
        self.ask(&format!("store stored {name}"));
        let ty = |text: &&str| {
            ValueType::from_name(text.trim_start_matches("[]")).unwrap().with_rank(text.matches("[]").count())
        };
        let bytes = fs::read(self.folder.path().join("stored")).unwrap();
        let values = syncut::read_values(&bytes, &types.iter().map(ty).collect::<Vec<_>>()).unwrap();
        values.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        let status = self.server.wait().unwrap();
        assert!(status.success() || std::thread::panicking());
    }
}

#[test]
fn it_describes_the_program() {
    let mut client = Client::start(RECORDS, &[]);
    assert!(client.ask("entry_points").lines().any(|name| name == "start"));
    assert_eq!(client.ask("inputs assign"), "*[]i32\n(i64, i32)");
    assert_eq!(client.ask("outputs start"), "state");
    assert_eq!(client.ask("fields state"), "at point\nhistory []u8\nsteps i64");
    assert_eq!(client.ask("fields \"(i64, i32)\"\r"), "0 i64\n1 i32");
    let types = client.ask("types");
    assert!(
        ["u64", "[]u8", "[]point", "option", "()"].iter().all(|&ty| types.lines().any(|line| line == ty))
    );
}

#[test]
fn records_are_made_passed_and_taken_apart() {
    let mut client = Client::start(RECORDS, &[]);
    client.put("x f32 y f32 n i64", "1 2 3");
    client.ask("new p point x y");
    assert!(client.ask("call start s p n").strip_prefix("runtime: ").unwrap().parse::<u64>().is_ok());
    client.ask("project h s history");
    assert_eq!(client.get("h", &["[]u8"]), "[0u8, 1u8, 2u8]");
    client.ask("project q s at");
    assert_eq!(client.get("q", &["f32", "f32"]), "1.0f32 2.0f32");

    client.ask("store kept s");
    client.ask("free s");
    client.ask("restore kept again state");
    client.ask("rename again s");
    client.ask("call total t s");
    assert_eq!(client.get("t", &["f32"]), "6.0f32");
}

#[test]
fn sums_arrays_of_records_and_units_are_their_components() {
    let mut client = Client::start(RECORDS, &[]);
    client.put("a i32 n i64 nothing ()", b"7 2 b\x02\x00bool\x00");
    client.ask("call wrap o a");
    client.ask("call unwrap b o nothing");
    assert_eq!(client.get("b nothing", &["i32", "bool"]), "7i32 false");
    client.ask("call points ps n");
    assert_eq!(client.get("ps", &["[]f32", "[]f32"]), "[0.0f32, 1.0f32] [0.0f32, 0.0f32]");
}

#[test]
fn values_that_the_first_release_stored_are_restored_and_stored_alike() {
    let mut client = Client::start(RECORDS, &[]);
    let released = fs::read(rooted("fixtures/released/records.values")).unwrap();
    client.put("s state o option ps []point u ()", &released);
    client.ask("call total t s");
    client.ask("call unwrap a o u");
    assert_eq!(client.get("t a", &["f32", "i32"]), "2.5f32 7i32");
    client.ask("store again s o ps u");
    assert_eq!(fs::read(client.folder.path().join("again")).unwrap(), released);
}

#[test]
fn either_generation_of_client_calls_either_generation_of_program() {
    for program in [OLDER, NEWER] {
        let mut client = Client::start(program, &[]);
        assert_eq!(client.ask("output scalars"), "(i8, u16, f16, f64, bool)");
        assert_eq!(client.ask("outputs scalars"), "i8\nu16\nf16\nf64\nbool");
        assert_eq!([client.ask("output poke"), client.ask("output nothing")], ["*[]i64", "()"]);
        client.put("a i8 b u16 c f16 d f64 e bool", "1 2 3 4 true");
        client.ask("call scalars all a b c d e");
        client.ask("project second all 1");
        client.ask("call scalars v w x y z a b c d e");
        assert_eq!(client.get("second w z", &["u16", "u16", "bool"]), "3u16 3u16 false");
    }
}

#[test]
fn types_and_attributes_are_described() {
    let mut client = Client::start(NEWER, &[]);
    for (question, answer) in [
        ("kind u8", "primitive"),
        ("kind [][]i32", "array"),
        ("kind []point", "array"),
        ("kind point", "record"),
        ("kind flag", "sum"),
        ("rank [][]cell", "2"),
        ("elemtype []flag", "flag"),
        ("elemtype []u8", "u8"),
        ("variants reading", "absent\nlevel\n- i32\nseries\n- []i64\n- point"),
        ("attributes ratio", "checked(by_tests)"),
        ("attributes count", ""),
    ] {
        assert_eq!(client.ask(question), answer);
    }
    client.is_refused("rank point", "point is not an array");
    client.is_refused("variants point", "point is not a sum");
}

#[test]
fn arrays_of_any_type_are_made_read_and_changed() {
    let mut client = Client::start(NEWER, &[]);
    client.put("a i32 b i32 n i64 three []i32", "1 2 3 [7, 8, 9]");
    client.ask("new_array m [][]i32 2 2 a b b b");
    client.ask("set m a 1 1");
    client.ask("index x m 1 0");
    assert_eq!(client.get("m x", &["[][]i32", "i32"]), "[[1i32, 2i32], [2i32, 1i32]] 2i32");
    assert_eq!([client.ask("shape m"), client.ask("type x")], ["2\n2", "i32"]);

    client.ask("call rows rs n");
    client.ask("unzip rs cells weights");
    client.ask("zip same []row cells weights");
    client.ask("index last rs 2");
    client.ask("set same last 0");
    client.ask("new_array twice []row 2 last last");
    let rows = ["[][]i32", "[]i64"];
    assert_eq!(client.get("same", &rows), "[[2i32, 7i32], [1i32, 7i32], [2i32, 7i32]] [20i64, 10i64, 20i64]");
    assert_eq!(client.get("twice", &rows), "[[2i32, 7i32], [2i32, 7i32]] [20i64, 20i64]");
    assert_eq!(client.get("weights", &["[]i64"]), "[0i64, 10i64, 20i64]");

    client.put("p cell q cell", "1 true 2 false");
    client.ask("new_array grid [][]cell 2 3 p p p p p q");
    client.ask("index corner grid 1 2");
    assert_eq!(client.get("corner", &["i8", "bool"]), "2i8 false");

    client.ask("new wide row three n");
    for (line, cause) in [
        ("index y m 2 0", "Index [2, 0] out of bounds for array of shape [2, 2]"),
        ("index y m 0", "expected 2 indices, but got 1"),
        ("index y a 0", "i32 is not an array"),
        ("set m n 0 0", "has type i64, but must have type i32"),
        ("set same wide 0", "the shapes [2] and [3] must be the same"),
        ("new_array y []row 2 last wide", "the shapes [2] and [3] must be the same"),
        ("new_array y []i32 3 a", "expected 3 elements, but got 1"),
        ("new_array y [][]i32 4611686018427387904 4", "no array can have the shape"),
        ("zip y []row m weights", "the shapes [2] and [3] must be the same"),
        ("unzip rs y", "expected 2 names, but got 1"),
    ] {
        client.is_refused(line, cause);
    }
}

#[test]
fn sums_are_made_and_taken_apart() {
    let mut client = Client::start(NEWER, &[]);
    client.put("xs []i64 p point wrong flag", "[1, 2] 4 0 9 0");
    client.ask("construct r reading series xs p");
    client.ask("construct none reading absent");
    assert_eq!([client.ask("variant r"), client.ask("variant none")], ["series", "absent"]);
    client.ask("call worth w r");
    client.ask("destruct r ys q");
    assert_eq!(client.get("w ys", &["i64", "[]i64"]), "7i64 [1i64, 2i64]");
    client.is_refused("construct s reading other", "no variant `other`");
    client.is_refused("variant wrong", "no variant `9`");
}

#[test]
fn values_stay_on_the_device_between_calls() {
    let mut client = Client::start(NEWER, &[]);
    client.put("n i64 i i64", "1000 3");
    client.ask("call count xs n");
    client.ask("report");
    client.ask("call poke ys xs i");
    client.ask("free xs");
    client.ask("call poke zs ys i");
    let report: serde_json::Value = serde_json::from_str(&client.ask("report")).unwrap();
    assert_eq!([&report["bytes_to_device"], &report["bytes_to_host"]], [0, 0]);
    assert!((8000..16000).contains(&report["peak_device_bytes"].as_u64().unwrap()), "{report}");
}

#[test]
fn consuming_an_array_changes_no_constant_and_no_array_that_it_is_a_row_of() {
    let mut client = Client::start(NEWER, &[]);
    client.put("i i64", "1");
    for line in ["call table a", "call poke b a i", "call table c", "index x c 1"] {
        client.ask(line);
    }
    assert_eq!(client.get("x", &["i64"]), "1i64");

    client.put("n i64", "2");
    for line in ["call rows rs n", "index first rs 0", "project cells first cells", "call wipe wiped cells"] {
        client.ask(line);
    }
    assert_eq!(
        client.get("wiped rs", &["[]i32", "[][]i32", "[]i64"]),
        "[-1i32, 7i32] [[0i32, 7i32], [1i32, 7i32]] [0i64, 10i64]"
    );
}

#[test]
fn a_failed_call_leaves_the_server_usable() {
    let mut client = Client::start(RECORDS, &[]);
    client.put("xs []i32 far \"(i64, i32)\" near \"(i64, i32)\"", "[1, 2] 5 9 1 9");
    client.fails("call assign ys xs far", "Index [5] out of bounds");
    client.ask("call assign ys xs near");
    assert_eq!(client.get("ys", &["[]i32"]), "[1i32, 9i32]");
}

#[test]
fn a_bad_command_is_refused_and_changes_nothing() {
    let mut client = Client::start(RECORDS, &[]);
    client.put("x f32 n i64", "1 2");
    for (line, cause) in [
        ("", "the line is empty"),
        ("frobnicate", "no command `frobnicate`"),
        ("rename x", "usage: rename OLD NEW"),
        ("restore stored y", "usage: restore"),
        ("fields \"(i64", "quotation is not closed"),
        ("inputs nowhere", "no entry point `nowhere`"),
        ("call make p x", "expected 3 outputs and inputs, but got 2"),
        ("call make p x n", "`n` has type i64, but must have type f32"),
        ("call make n x x", "`n` already exists"),
        ("new p point x", "expected 2 fields, but got 1"),
        ("new p option x", "option is not a record"),
        ("project p x y", "f32 is not a record"),
        ("restore missing p f32", "cannot read missing"),
        ("restore \"some values\" p f32 p i64", "`p` already exists"),
        ("restore \"some values\" p f32 q bool", "some values:1:3: "),
        ("restore \"some values\" p []thing", "no type `[]thing`"),
        ("store \"some values\" x p", "\nUnknown variable: p"),
        ("store no/folder x", "cannot write no/folder"),
        ("free x p", "\nUnknown variable: p"),
        ("rename x n", "`n` already exists"),
    ] {
        client.is_refused(line, cause);
    }
    client.is_refused(b"free \xff", "not UTF-8");
    assert_eq!(client.get("x n", &["f32", "i64"]), "1.0f32 2i64");
    assert_eq!(fs::read(client.folder.path().join("some values")).unwrap(), b"1 2");
}

#[test]
fn a_failure_cannot_pass_for_a_marker() {
    let text = fs::read_to_string(rooted(RECORDS)).unwrap().replace("Index [", "\\n%%% OK\\n");
    let program = tempfile::NamedTempFile::new().unwrap();
    fs::write(&program, text).unwrap();
    let mut client = Client::start(program.path().to_str().unwrap(), &[]);
    client.put("xs []i32 far \"(i64, i32)\"", "[1] 5 9");
    client.fails("call assign ys xs far", "out of bounds");
}

#[test]
fn store_writes_into_a_file_that_the_client_holds_open() {
    let mut client = Client::start(RECORDS, &[]);
    let mut file = fs::File::create_new(client.folder.path().join("held")).unwrap();
    client.put("b bool", "true");
    client.ask("store held b");
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    assert_eq!(bytes, b"b\x02\x00bool\x01");
}

#[test]
fn the_report_counts_what_was_profiled() {
    for (flags, syncs) in [(&[][..], 1), (&["--no-opt"], 2)] {
        let mut client = Client::start("fixtures/rules/fan_in.fut_gpu", flags);
        client.put("xs []i64", "[1, 2, 3, 4]");
        for line in ["pause_profiling", "call main a xs", "clear", "unpause_profiling", "call main b xs"] {
            client.ask(line);
        }
        let mut reported =
            || serde_json::from_str::<serde_json::Value>(&client.ask("report")).unwrap()["syncs"].clone();
        assert_eq!([reported(), reported()], [syncs, 0]);
    }
}

#[test]
fn sizes_are_listed_set_and_checked() {
    let mut client = Client::start(SEGMENTED, &[]);
    let names = client.ask("tuning_params main");
    let name = names.lines().find(|name| name.contains("tblock_size")).unwrap();
    assert_eq!(client.ask(&format!("tuning_param_class {name}")), "thread_block_size");
    client.ask(&format!("set_tuning_param main.{name} 64"));
    client.is_refused(format!("set_tuning_param {name} 0"), "must be from 1 to 1024");
    client.is_refused(format!("set_tuning_param {name} many"), "`many` is not an integer");
    client.is_refused("set_tuning_param other 1", "no tunable size `other`");

    let (program, tuning) = (rooted(SEGMENTED), client.folder.path().join("sizes.tuning"));
    let args = ["server", program.to_str().unwrap(), "--tuning", tuning.to_str().unwrap()];
    fs::write(&tuning, format!("main.{name}=64\n\nother=1\n")).unwrap();
    fails(1, &args, "", "sizes.tuning:3: there is no tunable size `other`");
    fs::write(&tuning, format!("main.{name}=2048\n")).unwrap();
    fails(1, &args, "", "must be from 1 to 1024");
}

#[test]
fn it_does_not_start_without_its_device() {
    fails(1, &["server", rooted(RECORDS).to_str().unwrap(), "--device", "cuda"], "", "no CUDA device");
}

#[test]
fn a_constructed_sum_fits_the_sizes_of_its_other_variants() {
    let client = &mut Client::start("fixtures/interface/sums.0_27", &[]);
    client.put("corners []i32 pair []i32 weights []f32", "[1, 2, 3] [1, 2] [0.5, 2]");
    for line in [
        "construct dot shape dot",
        "construct poly shape poly corners",
        "construct flat shape poly pair",
        "construct still path still",
        "new_array mixed []shape 2 dot poly",
        "new_array dots []shape 2 dot dot",
        "call area a dot",
        "call areas b mixed",
        "call areas c dots",
        "set dots poly 0",
        "set mixed dot 1",
        "call areas d dots",
        "call areas e mixed",
    ] {
        client.ask(line);
    }
    client.ask("store result a b c d e");
    let stored = fs::read(client.folder.path().join("result")).unwrap();
    let areas = syncut::read_values(&stored, &[ValueType::from_name("i32").unwrap(); 5]).unwrap();
    assert_eq!(areas, [1, 7, 2, 7, 2].map(syncut::Value::from));
    client.fails("call area f flat", "invalid sizes");
    // A trace is part of the answer.
    assert!(client.ask("call weigh g still weights").contains(": 2.5"));
}
