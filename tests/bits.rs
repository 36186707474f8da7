//! A result depends on the program and its arguments alone: not on who runs its loops, on specialised code, or on the cores.

use std::process::Command;

use syncut::{Array, Context, Control, DeviceChoice, Form, Program, RunOptions, Team, Value};

use crate::common::{fixtures, load, run_options, stem};

/// Each entry point, and the most for its two sizes. On a real card they are this many times as large.
const ENTRIES: [(&str, i64, i64); 7] = [
    ("sums", 9000, 1),
    ("in_order", 20_000, 1),
    ("rows", 9, 3000),
    ("prefixes", 18_000, 1),
    ("prefixes_of_rows", 9, 700),
    ("in_blocks", 3, 1024),
    ("few", 100, 1),
];
const ON_A_CARD: i64 = 1000;

fn program() -> Program {
    syncut::optimise(&load(
        fixtures("devices", "fut_gpu").iter().find(|path| stem(path) == "orders").unwrap(),
    ))
}

/// Sizes of every magnitude, and the largest.
fn cases(count: usize, scale: i64) -> Vec<(&'static str, [Array; 2])> {
    let (mut rng, mut cases) = (fastrand::Rng::with_seed(24), Vec::new());
    for (entry, n, m) in ENTRIES {
        let mut size = |most: i64, turn| if turn == 0 { most } else { (most as f64).powf(rng.f64()) as i64 };
        cases.extend((0..count).map(|turn| {
            (entry, [size(n * scale, turn), size(m, turn)].map(|size| Value::from(size).into()))
        }));
    }
    cases
}

fn results(context: &Context, entry: &str, args: &[Array]) -> Vec<Value> {
    context.call(entry, args.to_vec()).unwrap().iter().map(|result| context.read(result).unwrap()).collect()
}

fn bits(values: &[Value]) -> Vec<&[u8]> {
    values.iter().map(Value::bytes).collect()
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_every_team_and_form_gives_the_same_bits() {
    let (program, mut options) = (program(), run_options(Control::Host));
    options.device = DeviceChoice::Cpu;
    let on_cpu = Context::new(&program, &options).unwrap();
    options.device = DeviceChoice::Cuda;
    let on_host = Context::new(&program, &options).unwrap();
    let with = |control, form, team, repeatable| {
        let mut own = options.clone();
        (own.control, own.form, own.team, own.repeatable) = (control, form, team, repeatable);
        (format!("{control:?} {form:?} {team:?}"), Context::new(&program, &own).unwrap())
    };
    let teams = [Team::Block, Team::Cluster, Team::Grid]
        .map(|team| with(Control::Device, Some(Form::Persistent), Some(team), true));
    let (graph, tuned) =
        (with(Control::Device, Some(Form::Graph), None, true), with(Control::Auto, None, None, false));
    let (count, scale) = if on_host.device().contains("NVIDIA") { (12, ON_A_CARD) } else { (3, 1) };
    for (number, (entry, args)) in cases(count, scale).into_iter().enumerate() {
        let (expected, sizes) = (
            results(&on_host, entry, &args),
            args.each_ref().map(|size| size.host_value().unwrap().to_string()),
        );
        let roughly = results(&on_cpu, entry, &args);
        assert!(
            expected.iter().zip(&roughly).all(|(a, b)| a.agrees_with(b, 5e-3)),
            "{entry} {sizes:?} is wrong"
        );
        // That has code specialised, and chooses among all shapes.
        if number % count == 1 && (scale > 1 || ["sums", "rows"].contains(&entry)) {
            tuned.1.settle_exactly(entry, &args).unwrap();
        }
        for (name, context) in teams.iter().chain([&graph, &tuned]) {
            assert!(
                bits(&results(context, entry, &args)) == bits(&expected),
                "{entry} {sizes:?} under {name}"
            );
        }
    }
    assert!(
        teams
            .iter()
            .chain([&graph])
            .all(|(_, context)| context.counts().regions == (count * ENTRIES.len()) as u64)
    );
}

fn on(device: DeviceChoice) -> Context {
    let mut options = RunOptions::default();
    options.device = device;
    Context::new(&program(), &options).unwrap()
}

#[test]
fn one_core_gives_the_same_bits_as_all() {
    let (context, mut digest) = (on(DeviceChoice::Cpu), std::hash::DefaultHasher::new());
    for (entry, args) in cases(4, 40) {
        std::hash::Hash::hash(&bits(&results(&context, entry, &args)), &mut digest);
    }
    let line = format!("digest {}", std::hash::Hasher::finish(&digest));
    if std::env::var_os("SYNCUT_TEST_IS_ALONE").is_some() {
        return println!("{line}");
    }
    let allowed = std::fs::read_to_string("/proc/self/status").unwrap();
    let cores = allowed.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let mut alone = Command::new("taskset");
    alone.args(["-c", cores.trim().split([',', '-']).next().unwrap()]).arg(std::env::current_exe().unwrap());
    let output = alone
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env("SYNCUT_TEST_IS_ALONE", "")
        .output();
    assert!(String::from_utf8(output.unwrap().stdout).unwrap().contains(&line));
}

#[test]
fn long_sums_do_not_drift() {
    for device in [DeviceChoice::Cpu, run_options(Control::Auto).device] {
        let sums =
            results(&on(device), "long_sums", &[30_000i64, 3_000_000].map(|size| Value::from(size).into()));
        for (sum, expected) in sums.iter().flat_map(Value::elements).zip([3e4, 3e5, 2.1e6]) {
            assert!((sum.as_f64() / expected - 1.0).abs() < 1e-3, "{sum} for {expected} on {device:?}");
        }
    }
}

/// Such a region has blocks of fewer threads.
#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_constant_sizes_give_the_same_bits_in_every_team() {
    use syncut::{Operator, PrimType, ProgramBuilder};
    for shape in [[1i64, 20], [1, 100], [1, 1500], [3, 40], [2, 900]] {
        let mut builder = ProgramBuilder::new();
        builder.entry("main", |f| {
            f.for_loop(3i64.into(), &[1f32.into()], |f, _, scale| {
                let sum = f.monoid(&[0f32.into()], |f, a, b| vec![f.scalar(Operator::FAdd, &[a[0], b[0]])]);
                let sums = f.reduce_nest(&shape.map(Into::into), sum.commutative(), |f, at| {
                    let number = f.scalar(Operator::Sub, &[at[1], at[0]]);
                    let number = f.convert(Operator::SiToFp, number, PrimType::F32);
                    let divisor = f.scalar(Operator::FAdd, &[number, 2.5f32.into()]);
                    vec![f.scalar(Operator::FDiv, &[scale[0], divisor])]
                });
                vec![f.read(sums[0], &[(shape[0] - 1).into()])]
            })
        });
        let program = builder.finish().unwrap();
        let run = |control, team| {
            let mut options = run_options(control);
            (options.device, options.form, options.team) = (DeviceChoice::Cuda, Some(Form::Persistent), team);
            results(&Context::new(&program, &options).unwrap(), "main", &[])
        };
        let expected = run(Control::Host, None);
        for team in [Team::Block, Team::Cluster, Team::Grid] {
            assert_eq!(bits(&run(Control::Device, Some(team))), bits(&expected), "{shape:?} in a {team:?}");
        }
    }
}
