//! A card's own ways with scans, accumulators and pairs of functions give what plain loops do.

use syncut::{Context, Control, DeviceChoice, Program, RunOptions, Value};

use crate::common::{fixtures, load, run_options, stem};

/// Segments and their length: within a tile, across a few, and shorter than a thread's run.
const SCANS: [[i64; 2]; 6] = [[1, 1], [1, 3841], [1, 120_000], [3, 9001], [40, 768], [5000, 7]];
/// With more tiles than a warp looks back over at once.
const LONG_SCANS: [[i64; 2]; 4] = [[1, 30_000_001], [3, 5_000_011], [4000, 4096], [2_000_003, 9]];
/// On both sides of the sizes at which threads take runs or longer ones, and at which those need a second level.
const IN_BLOCKS: [[i64; 2]; 10] =
    [[1, 96], [1, 97], [1, 160], [1, 161], [20, 20], [3, 100], [1, 297], [128, 2], [7, 146], [1, 1024]];
/// Points and weights: with copies in shared memory, and with too few of the one or too many of the other.
const GRADIENTS: [[i64; 2]; 5] = [[20_000, 1], [20_000, 4], [40_000, 100], [500, 4], [20_000, 5000]];

fn program() -> Program {
    syncut::optimise(&load(
        fixtures("devices", "fut_gpu").iter().find(|path| stem(path) == "schedules").unwrap(),
    ))
}

fn context(device: DeviceChoice) -> Context {
    let mut options = run_options(Control::Host);
    options.device = device;
    Context::new(&program(), &options).unwrap()
}

fn result<const N: usize>(context: &Context, entry: &str, args: [Value; N]) -> Value {
    context.read(&context.call(entry, args.map(Into::into)).unwrap()[0]).unwrap()
}

fn is_real(card: &Context) -> bool {
    card.device().contains("NVIDIA")
}

fn agree(card: &Context, entries: &[&str], shapes: &[[i64; 2]]) {
    let cpu = context(DeviceChoice::Cpu);
    for (entry, shape) in entries.iter().flat_map(|entry| shapes.iter().map(move |shape| (entry, shape))) {
        let [got, expected] = [card, &cpu].map(|context| result(context, entry, shape.map(Value::from)));
        assert!(got == expected, "{entry} {shape:?}");
    }
}

#[test]
fn the_programs_reach_each_of_those_ways() {
    let mut options = RunOptions::default();
    options.control = Control::Host;
    let source = syncut::cuda_source(&program(), &options).unwrap();
    for part in [
        "Tuple { i32 v0; i32 v1; i32 v2; }",
        "with_tallies(k, run_threads",
        "with_tallies(k, run_block",
        "scan_in_block<u32, false>",
        "scan_in_block<u32, true>",
        "sine_and_cosine(r",
        "inverse_root(r",
    ] {
        assert!(source.contains(part), "{part}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_scans_agree_with_the_cpu() {
    let card = context(DeviceChoice::Cuda);
    agree(&card, &["compositions", "sums", "counts"], &SCANS);
    agree(&card, &["in_blocks", "segments_in_blocks"], &IN_BLOCKS);
    if is_real(&card) {
        agree(&card, &["compositions", "sums", "counts"], &LONG_SCANS);
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_small_accumulators_lose_no_update() {
    let card = context(DeviceChoice::Cuda);
    agree(&card, &["gradient"], &GRADIENTS);
    agree(&card, &["gradient_in_blocks"], &[[1100, 4], [if is_real(&card) { 100_000 } else { 30 }, 7]]);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_pair_of_functions_has_the_bits_of_each() {
    let card = context(DeviceChoice::Cuda);
    // A real card has the time for every `f32`.
    let step: i32 = if is_real(&card) { 1 } else { 1 << 18 };
    let args = [((1i64 << 32) / i64::from(step)).into(), step.into(), 0i32.into(), 2f32.into()];
    assert_eq!(result(&card, "unequal_pairs", args).to_string(), "0i64");
}
