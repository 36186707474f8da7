//! Programs give what `futhark c` makes of their source. Unlike the interpreter, that shares no GPU IR with syncut, so it
//! also finds the faults of Futhark's own fusion and tiling. Every version of every kernel is run.

mod generator;
mod loop_generator;
mod loops;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use syncut::{Context, Control, DeviceChoice, FunctionId, Program, RunError, RunOptions, Value};

use crate::common::{finish, rooted, syncut};

/// `n`, `m` and `k`, on both sides of a tile, a warp, a tile in registers and a block.
const EDGES: [&str; 12] = [
    "1 1 1",
    "0 3 2",
    "3 0 0",
    "15 17 16",
    "17 16 15",
    "33 31 2",
    "65 3 63",
    "64 65 17",
    "257 255 2",
    "2 257 33",
    "256 2 257",
    "5 515 3",
];
const FIXTURES: [&str; 5] = ["kernels", "nests", "regions", "traps", "workloads"];

/// Where the sources are compiled. What is there already is used as it is, so a full one needs no Futhark.
fn folder() -> PathBuf {
    let release = || Command::new("futhark").arg("--version").output().unwrap().stdout;
    let own = || {
        let release = String::from_utf8(release()).unwrap().split_whitespace().take(2).collect::<String>();
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(release)
    };
    let folder = std::env::var_os("SYNCUT_SOURCES").map_or_else(own, PathBuf::from);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The program's IR and Futhark's executable, unless Futhark's GPU pipeline refuses it.
fn compile(folder: &Path, name: &str, source: &str) -> Option<(Program, PathBuf)> {
    let [file, ir, executable] =
        ["fut", "fut_gpu", ""].map(|extension| folder.join(name).with_extension(extension));
    if fs::read_to_string(&file).is_ok_and(|known| known != source) || !executable.exists() {
        _ = fs::remove_file(&executable);
        fs::write(&file, source).unwrap();
        let lowered = syncut(&["ir", file.to_str()?, "-o", ir.to_str()?], "");
        let said = String::from_utf8_lossy(&lowered.stderr);
        if ["Known compiler limitation", "Internal compiler error", "must not be size-polymorphic"]
            .iter()
            .any(|gap| said.contains(gap))
        {
            return None;
        }
        assert!(lowered.status.success(), "{lowered:?}");
        let compiled =
            Command::new("futhark").args(["c", "-w"]).arg(&file).env("CFLAGS", "-O0 -std=c99").output();
        assert!(executable.exists(), "{compiled:?}");
    }
    Some((syncut::parse(&fs::read_to_string(ir).unwrap()).unwrap(), executable))
}

/// The results, or `None` if the program fails.
fn reference(executable: &Path, entry: &str, input: &str, types: &[syncut::ValueType]) -> Option<Vec<Value>> {
    let mut command = Command::new(executable);
    command.args(["-b", "-e", entry]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = finish(&mut command, input);
    output.status.success().then(|| syncut::read_values(&output.stdout, types).unwrap())
}

/// `futhark c` has faults of its own, so Futhark's far slower interpreter has the last word.
fn is_upheld(executable: &Path, entry: &str, arguments: &[Value], values: &[Value]) -> bool {
    let (mut command, input) =
        (Command::new("futhark"), Vec::from_iter(arguments.iter().map(Value::to_string)));
    command.args(["run", "-w", "-e", entry]).arg(executable.with_extension("fut"));
    let output =
        finish(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), input.join(" "));
    syncut::read_values(&output.stdout, &Vec::from_iter(values.iter().map(Value::ty)))
        .is_ok_and(|own| own == values)
}

/// The defaults, no threshold met, every one met, and each one met along with those that lead to it.
fn settings(program: &Program, entry: FunctionId) -> BTreeSet<BTreeMap<String, i64>> {
    let sizes = syncut_ir::interface::tunable_sizes(program, entry);
    let thresholds = BTreeMap::from_iter(sizes.iter().filter(|(_, class)| class.starts_with("threshold")));
    let meeting = |is_met: &dyn Fn(&str) -> bool| {
        thresholds.keys().map(|name| (name.to_string(), if is_met(name) { 0 } else { i64::MAX })).collect()
    };
    let each = thresholds.iter().map(|(&&own, path)| {
        meeting(&|name| name == own || path.split([' ', ')']).any(|outer| outer == name))
    });
    [BTreeMap::new(), meeting(&|_| false), meeting(&|_| true)].into_iter().chain(each).collect()
}

fn stated_inputs(source: &str) -> impl Iterator<Item = &str> + Clone {
    source.lines().filter_map(|line| Some(line.strip_prefix("-- input {")?.split_once("} ")?.0))
}

/// What differs from the reference, for each entry point that takes the three sizes or has cases of its own.
fn mistakes(
    source: &str,
    program: &Program,
    executable: &Path,
    devices: &[(DeviceChoice, Control)],
) -> Vec<String> {
    let stated = stated_inputs(source);
    let inputs = if stated.clone().count() > 0 { stated.collect() } else { EDGES.to_vec() };
    let (mut pass, mut found) = (syncut::Options::default(), Vec::new());
    pass.back_end = syncut::BackEnd::Syncut;
    let optimised = syncut::optimise_with(program, &pass);
    for (id, entry) in program.functions().filter_map(|(id, function)| Some((id, function.entry()?))) {
        let (name, (parameters, results)) = (&*entry.name, program.signature(id));
        let case = |input| {
            let arguments = syncut::read_values(str::as_bytes(input), &parameters).unwrap();
            (input, arguments, reference(executable, name, input, &results))
        };
        let cases: Vec<_> = inputs.iter().copied().map(case).collect();
        for (params, &(device, control)) in
            settings(program, id).iter().flat_map(|each| devices.iter().map(move |device| (each, device)))
        {
            let mut options = RunOptions::default();
            (options.device, options.control, options.params) = (device, control, params.clone());
            options.repeatable = true;
            options.cache = Some(executable.with_file_name("kernels"));
            let context = Context::new(&optimised, &options).unwrap();
            context.set_tracer(Box::new(|_| {}));
            for (input, arguments, wanted) in &cases {
                let outcome =
                    context.call(name, arguments.iter().cloned().map(Into::into)).and_then(|results| {
                        context.sync()?;
                        results.iter().map(|result| context.read(result)).collect::<Result<Vec<_>, _>>()
                    });
                let agrees = match (&outcome, wanted) {
                    (Ok(values), Some(wanted)) => {
                        values.iter().zip(wanted).all(|(a, b)| a.agrees_with(b, 1e-4))
                            || is_upheld(executable, name, arguments, values)
                    }
                    (outcome, wanted) => matches!((outcome, wanted), (Err(RunError::Failed(_)), None)),
                };
                if !agrees {
                    let met =
                        Vec::from_iter(params.iter().filter(|&(_, &value)| value == 0).map(|(name, _)| name));
                    let what = outcome.map_or_else(|error| error.to_string(), |_| "other results".into());
                    let (file, set) =
                        (executable.display(), if params.is_empty() { "default" } else { "set" });
                    found.push(format!("{file} -e {name} on `{input}`, {device:?}, {control:?}, thresholds {set} {met:?}: {what}"));
                    break;
                }
            }
        }
    }
    found
}

fn check_on(sources: Vec<(String, String)>, devices: &[(DeviceChoice, Control)]) {
    check(sources, |source, program, executable| mistakes(source, program, executable, devices));
}

fn check(sources: Vec<(String, String)>, mistakes: impl Fn(&str, &Program, &Path) -> Vec<String> + Sync) {
    let (folder, count, left) = (folder(), sources.len(), Mutex::new(sources));
    let (next, outcomes) = (|| left.lock().unwrap().pop(), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((name, source)) = next() {
                    let Some((program, executable)) = compile(&folder, &name, &source) else { continue };
                    let found = mistakes(&source, &program, &executable);
                    outcomes.lock().unwrap().push(found);
                }
            });
        }
    });
    let outcomes = outcomes.into_inner().unwrap();
    println!("{} of {count} programs were compared", outcomes.len());
    assert!(outcomes.iter().all(Vec::is_empty), "{}", outcomes.concat().join("\n"));
    assert!(4 * outcomes.len() > 3 * count, "Futhark has refused too many");
}

fn files_in(folder: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let sources = paths.filter(|path| path.extension().is_some_and(|extension| extension == "fut"));
    sources
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), fs::read_to_string(path).unwrap()))
}

fn fixtures(folders: &[&str]) -> Vec<(String, String)> {
    let of = |folder: &&str| {
        let prefix = format!("{folder}_");
        files_in(&rooted("fixtures").join(folder))
            .map(move |(name, source)| (format!("{prefix}{name}"), source))
    };
    folders.iter().flat_map(of).collect()
}

/// Or those that `SYNCUT_SEEDS` gives as `FIRST..END`.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let range =
        |text: String| text.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap());
    std::env::var("SYNCUT_SEEDS").ok().and_then(range).unwrap_or(0..count)
}

/// Or, if no seeds are given, all in the folder that `SYNCUT_SOURCES` names.
fn seeded(count: u64) -> Vec<(String, String)> {
    match (std::env::var_os("SYNCUT_SEEDS"), std::env::var_os("SYNCUT_SOURCES")) {
        (None, Some(folder)) => files_in(folder.as_ref()).collect(),
        _ => seeds(count).map(|seed| (format!("seed_{seed}"), generator::program(seed))).collect(),
    }
}

const NATIVE: [(DeviceChoice, Control); 2] =
    [(DeviceChoice::Cpu, Control::Auto), (DeviceChoice::Simulated, Control::Device)];
const CUDA: [(DeviceChoice, Control); 1] = [(DeviceChoice::Cuda, Control::Device)];

#[test]
#[ignore = "needs Futhark"]
fn fixtures_agree_with_futhark_c() {
    check_on(fixtures(&FIXTURES), &NATIVE);
}

#[test]
#[ignore = "needs Futhark"]
fn seeded_programs_agree_with_futhark_c() {
    check_on(seeded(24), &NATIVE);
}

#[test]
#[ignore = "needs Futhark, and the emulator or a GPU"]
fn on_the_emulator_fixtures_agree_with_futhark_c() {
    check_on(fixtures(&["kernels", "nests"]), &CUDA);
}

#[test]
#[ignore = "needs Futhark, and the emulator or a GPU"]
fn on_the_emulator_seeded_programs_agree_with_futhark_c() {
    check_on(seeded(4), &CUDA);
}

/// `futhark c` loses most of these too, so it cannot be the judge.
#[test]
#[ignore = "needs Futhark"]
fn bounds_checks_that_futhark_loses_are_put_back() {
    let bodies = [
        "loop p = 0 for i < 5 do xs[k] * i + p",
        "loop p = 0 for i < 5 do i64.i32 (i32.i64 xs[k]) * i + p",
        "loop p = 0 while p < 100 do xs[k] + p + 1",
        "i64.sum (map (\\j -> loop p = 0 for i < 5 do xs[j] * i + p) (opaque [0, k]))",
        "i64.sum (flatten (map (\\row -> scan (|) 0 (map (+ row[k]) row)) (opaque (replicate 2 xs))))",
    ];
    let entry = |(at, body)| format!("entry e{at} (k: i64) = let xs = opaque (iota 4) in {body}\n");
    let source = String::from_iter(bodies.into_iter().enumerate().map(entry));
    let (program, executable) = compile(&folder(), "lost_checks", &source).unwrap();
    for (name, id) in program.functions().filter_map(|(id, function)| Some((&*function.entry()?.name, id))) {
        for params in settings(&program, id) {
            let mut options = RunOptions::default();
            (options.device, options.entry, options.params) = (DeviceChoice::Simulated, name.into(), params);
            let mut loaded = syncut::Executable::load(&syncut::optimise(&program), &options).unwrap();
            let wanted = reference(&executable, name, "3", &program.signature(id).1);
            assert_eq!(Some(loaded.run(&[3i64.into()]).unwrap().values), wanted, "{name}");
            for outside in [-1i64, 4] {
                let outcome = loaded.run(&[outside.into()]);
                assert!(matches!(outcome, Err(RunError::Failed(_))), "{name} at {outside}: {outcome:?}");
            }
        }
    }
}
