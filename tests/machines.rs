//! Machine profiles: their file, and what they change.

use crate::common::{arguments, fixtures, load, stem};
use syncut::{
    Control, DeviceChoice, Executable, HostReason, MachineProfile, MigrationStatus, Operator, Options,
    Outcome, PrimType, ProgramBuilder, RunOptions, Type,
};

fn profile(figures: &str) -> MachineProfile {
    MachineProfile::parse(&format!(r#"{{"version": 1, {figures}}}"#)).unwrap()
}

fn run_cg(input: &str, control: Control, machine: Option<MachineProfile>) -> Outcome {
    let program =
        load(&fixtures("workloads", "fut_gpu").into_iter().find(|path| stem(path) == "cg").unwrap());
    let mut options = RunOptions::default();
    (options.device, options.control, options.machine) = (DeviceChoice::Simulated, control, machine);
    Executable::load(&program, &options).unwrap().run(&arguments(&program, input)).unwrap()
}

#[test]
fn a_profile_survives_its_file() {
    let written = profile(r#""device": "a \"card\"", "read_ns": 9100.5, "on_device_gb_s": 3000"#);
    assert_eq!(
        (written.read, written.on_device, written.launch),
        (9100.5, 3000.0, MachineProfile::default().launch)
    );
    let text = written.to_string();
    assert_eq!(MachineProfile::parse(&text).unwrap(), written);
    assert_eq!(MachineProfile::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), written);
}

#[test]
fn a_bad_profile_is_refused_with_its_line() {
    for (text, line, cause) in [
        ("", 1, "not a machine profile"),
        ("[1]", 1, "not a machine profile"),
        ("{\n\"version\": 1,\n\"read_ns\" é 3\n}", 3, "expected `:`"),
        ("{\n\"version\": 1,\n\"read_ns\": 3", 3, "EOF"),
        ("{\n\"read_ns\": 3\n}", 1, "must have a `version`"),
        ("{\n\"version\": 2\n}", 2, "of version 1, not 2"),
        ("{\n\"version\": 1,\n\"reed_ns\": 3\n}", 3, "no figure `reed_ns`"),
        ("{\n\"version\": 1,\n\n\"read_ns\": -3\n}", 4, "`read_ns` must be a number"),
        ("{\n\"version\": 1,\n\"launch_ns\": \"fast\"\n}", 3, "`launch_ns` must be a number"),
    ] {
        let error = MachineProfile::parse(text).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
        assert_eq!(error.position().unwrap().line, line, "{error}");
    }
}

/// Adding on the device saves one read and costs one launch.
#[test]
fn a_sum_moves_only_where_a_read_costs_more_than_a_launch() {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", Type::array(PrimType::I64, [2i64.into()]));
        let terms = [0i64, 1].map(|position| f.read(xs, &[position.into()]));
        let sum = f.scalar(Operator::Add, &terms);
        vec![f.named("sum", sum)]
    });
    let program = builder.finish().unwrap();
    let main = program.entry_named("main").unwrap();
    for (figures, status) in [
        (r#""read_ns": 6000, "launch_ns": 5000"#, MigrationStatus::UsedOnHost),
        (r#""read_ns": 4000, "launch_ns": 5000"#, MigrationStatus::StayOnHost),
        (r#""read_ns": 4000, "launch_ns": 3000"#, MigrationStatus::UsedOnHost),
    ] {
        let mut options = Options::default();
        options.prices = profile(figures).prices();
        let sum = program[main].variable_named("sum").unwrap();
        assert_eq!(syncut::analyse_with(&program, &options).status_of(main, sum), status, "{figures}");
    }
}

#[test]
fn a_loop_stays_on_the_host_where_the_device_is_slow_at_control() {
    let slow = profile(r#""barrier_ns": 500000, "graph_iteration_ns": 200000"#);
    let [usual, stayed] = [None, Some(slow)].map(|machine| run_cg("200 1 0.5", Control::Auto, machine));
    assert_eq!((usual.counts.regions, stayed.counts.regions), (1, 0));
    assert_eq!(stayed.host_loops[0].reason, HostReason::NoGain);
}

#[test]
fn predictions_follow_the_profile_and_the_sizes() {
    let micros = |input, control, figures| {
        let outcome = run_cg(input, control, Some(profile(figures)));
        (outcome.predicted_time.unwrap().as_secs_f64() * 1e6, outcome.counts)
    };
    assert_eq!(run_cg("200 1 0.5", Control::Host, None).predicted_time, None);
    let (usual, counts) = micros("200 1 0.5", Control::AsWritten, r#""read_ns": 11000"#);
    let (dearer, _) = micros("200 1 0.5", Control::AsWritten, r#""read_ns": 21000"#);
    assert!((dearer - usual - 10.0 * counts.syncs as f64).abs() < 0.01, "{usual} {dearer} {counts:?}");
    assert!(micros("200 1 0.5", Control::Device, r#""read_ns": 11000"#).0 < usual / 3.0);
    // One iteration, on a card that takes a microsecond for a byte.
    let [small, large] = ["1000 1 1e12", "4000 1 1e12"]
        .map(|input| micros(input, Control::Host, r#""on_device_gb_s": 0.001"#).0);
    assert!((3.9..4.1).contains(&(large / small)), "{small} {large}");
}

#[test]
fn a_batched_read_also_pays_for_the_launch_that_gathers_it() {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", Type::array(PrimType::I64, [3i64.into()]));
        [0i64, 2].map(|position| f.read(xs, &[position.into()])).into()
    });
    let program = builder.finish().unwrap();
    let predicted = |launch: u32, batched: u32| {
        let mut options = RunOptions::default();
        options.device = DeviceChoice::Simulated;
        options.machine = Some(profile(&format!(r#""launch_ns": {launch}, "batched_read_ns": {batched}"#)));
        let outcome =
            Executable::load(&program, &options).unwrap().run(&arguments(&program, "[1, 2, 3]")).unwrap();
        assert_eq!((outcome.counts.syncs, outcome.counts.launches), (1, 1));
        outcome.predicted_time.unwrap()
    };
    assert!(predicted(4_000, 10_000) < predicted(8_000, 10_000));
    assert!(predicted(4_000, 10_000) < predicted(4_000, 14_000));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_a_card_or_the_emulator_calibration_gives_a_profile_that_can_be_read_back() {
    let measured = MachineProfile::calibrate(&RunOptions::default()).unwrap();
    assert_eq!(MachineProfile::parse(&measured.to_string()).unwrap(), measured);
    let default = MachineProfile::default();
    assert!(
        measured.device != default.device
            && measured.barrier != default.barrier
            && measured.launch != default.launch
    );
}
