//! What a context writes over, when it gives memory back, and how a card's heap grows.

#![expect(unsafe_code, reason = "an array is made from an address")]

use crate::common::{fixtures, load, run_options};
use syncut::{Array, Context, Control, DeviceChoice, Form, RunError, RunOptions, Value};

const MIB: u64 = 1 << 20;
const ARRAYS: usize = 0;
const RECURSION: usize = 1;

fn open(program: usize, device: DeviceChoice, adjust: impl FnOnce(&mut RunOptions)) -> Context {
    let mut options = run_options(Control::Host);
    options.device = device;
    adjust(&mut options);
    Context::new(&load(&fixtures("memory", "fut_gpu")[program]), &options).unwrap()
}

fn scalar(value: i64) -> Array {
    Value::from(value).into()
}

fn call<const N: usize>(context: &Context, entry: &str, args: [Array; N]) -> Array {
    context.call(entry, args).unwrap().remove(0)
}

fn range(context: &Context, n: u64) -> Array {
    call(context, "range", [scalar(n as i64)])
}

fn elements(context: &Context, array: &Array) -> Vec<i64> {
    let value = context.read(array).unwrap();
    value.bytes().chunks(8).map(|bytes| i64::from_le_bytes(bytes.try_into().unwrap())).collect()
}

fn writes_over_what_dies_and_nothing_else(device: DeviceChoice) {
    let c = &open(ARRAYS, device, |_| {});
    let (n, before) = (1 << 17, c.memory().live);
    let sums = call(c, "steps", [scalar(3), range(c, n)]);
    assert!(c.memory().peak - before < 8 * n * 5 / 4, "{:?}", c.memory());
    assert!(elements(c, &sums).into_iter().eq((1..=n as i64).map(|i| i * (i - 1) / 2 + 3 * i)));

    let kept = range(c, 4);
    assert_eq!(elements(c, &call(c, "steps", [scalar(3), kept.clone()])), [3, 7, 12, 18]);
    assert_eq!(elements(c, &kept), [0, 1, 2, 3]);
    for _ in 0..2 {
        assert_eq!(elements(c, &call(c, "from_table", [scalar(1)])), [1, 3, 5, 7]);
    }
    for (k, expected) in [(0, &[10, 20, 30, 40][..]), (1, &[10, 20, 30, 40]), (2, &[30, 40])] {
        let results = c.call("either", [scalar(k), range(c, 4)]).unwrap();
        assert_eq!([elements(c, &results[0]), elements(c, &results[1])], [&[1, 2, 3, 4], expected]);
    }
    // SAFETY: the array outlives the call, and is not used meanwhile.
    let borrowed = unsafe { c.borrow_memory(c.address(&kept).unwrap(), kept.ty(), &[4]) }.unwrap();
    assert_eq!(elements(c, &call(c, "steps", [scalar(3), borrowed])), [3, 7, 12, 18]);
    assert_eq!(elements(c, &kept), [0, 1, 2, 3]);
}

#[test]
fn a_result_takes_the_place_of_an_input_that_nothing_else_holds() {
    writes_over_what_dies_and_nothing_else(DeviceChoice::Simulated);
    writes_over_what_dies_and_nothing_else(DeviceChoice::Cpu);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_result_takes_the_place_of_an_input_that_nothing_else_holds() {
    writes_over_what_dies_and_nothing_else(DeviceChoice::Cuda);
}

fn gives_back_idle_memory(device: DeviceChoice) {
    let c = &open(ARRAYS, device, |_| {});
    let bulk =
        |bytes: u64, result: u64| call(c, "bulk", [bytes, result].map(|bytes| scalar(bytes as i64 / 8)));
    let is_held_after = |calls| {
        (0..calls).for_each(|_| drop(bulk(8, 8)));
        c.memory().reserved >= 64 * MIB
    };
    // A result that lives on must not keep the temporary's memory.
    let result = bulk(64 * MIB, MIB);
    assert!(is_held_after(0) && !is_held_after(1000), "{:?}", c.memory());
    // It was missed, so it now stays for longer.
    bulk(64 * MIB, 8);
    assert!(is_held_after(1000) && !is_held_after(2000), "{:?}", c.memory());
    assert_eq!(elements(c, &result)[1], 12 * MIB as i64);
}

#[test]
fn the_cpu_gives_back_what_small_calls_leave_idle() {
    gives_back_idle_memory(DeviceChoice::Cpu);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_the_card_gets_back_what_small_calls_leave_idle() {
    gives_back_idle_memory(DeviceChoice::Cuda);
}

/// With so many points, `ragged` takes a MiB of the heap for each 128 of its size.
const POINTS: u64 = 1024;

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_the_heap_starts_small_grows_and_shrinks() {
    let c = &open(ARRAYS, DeviceChoice::Cuda, |_| {});
    let xs = range(c, POINTS);
    let total = |size| {
        let syncs = c.counts().syncs;
        let total = call(c, "ragged_total", [scalar(size), xs.clone()]);
        assert_eq!(elements(c, &total), [(POINTS * (POINTS + 1) / 2) as i64]);
        (c.counts().syncs - syncs, c.memory().reserved / (16 * MIB))
    };
    assert_eq!([total(2), total(100 * 128), total(100 * 128)], [(1, 1), (4, 8), (1, 8)]);
    (0..600).for_each(|_| _ = total(2));
    assert_eq!(total(2), (1, 1));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_updates_count_once_though_the_heap_grows_among_them() {
    for (control, form) in [
        (Control::Host, None),
        (Control::Device, Some(Form::Persistent)),
        (Control::Device, Some(Form::Graph)),
    ] {
        let c =
            &open(ARRAYS, DeviceChoice::Cuda, |options| (options.control, options.form) = (control, form));
        let counts = call(c, "ragged_rounds", [scalar(6 * 128), range(c, POINTS)]);
        assert_eq!(elements(c, &counts), [4 * 512 * 512, 4 * 512 * 513]);
        assert_eq!((c.memory().peak / (16 * MIB), c.counts().regions > 0), (4, form.is_some()));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_calls_with_a_heap_stop_waiting_once_they_are_chained() {
    let c = &open(ARRAYS, DeviceChoice::Cuda, |_| {});
    let step = |xs, size| call(c, "ragged", [scalar(size), xs]);
    let mut xs = range(c, POINTS);
    for _ in 0..3 {
        xs = step(xs, 2);
        c.sync().unwrap();
    }
    assert!(c.memory().peak < 32 * MIB);
    let syncs = c.counts().syncs;
    xs = (0..5).fold(xs, |xs, _| step(xs, 2));
    assert_eq!(c.counts().syncs - syncs, 1);
    // More than a call with one try would get.
    xs = step(xs, 1100 * 128);
    assert!(elements(c, &xs).into_iter().eq(9..POINTS as i64 + 9));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_call_that_updates_its_argument_has_an_ample_heap() {
    let c = &open(ARRAYS, DeviceChoice::Cuda, |_| {});
    let xs = call(c, "ragged_in_place", [scalar(100 * 128), range(c, POINTS)]);
    assert_eq!(c.counts().syncs, 0);
    assert!(elements(c, &xs).into_iter().eq(1..=POINTS as i64));

    // What is made from a lost array is lost too, and is never made again from nonsense.
    let lost = call(c, "ragged_in_place", [scalar(1100 * 128), xs]);
    let error = c.call("ragged_total", [scalar(2), lost]).unwrap_err().to_string();
    assert!(error.contains("more than 1024 MiB"), "{error}");
    let xs = call(c, "ragged_in_place", [scalar(1100 * 128), range(c, POINTS)]);
    assert!(elements(c, &xs).into_iter().eq(1..=POINTS as i64));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_heap_that_can_grow_no_more_fails_only_its_call() {
    let c = &open(ARRAYS, DeviceChoice::Cuda, |options| options.memory_limit = Some(100 * MIB));
    let total = |size| c.read(&c.call("ragged_total", [scalar(size), range(c, POINTS)])?[0]);
    for size in [200 * 128, 1 << 40] {
        assert!(matches!(total(size), Err(RunError::OutOfMemory(_))));
    }
    assert_eq!(total(70 * 128).unwrap(), Value::from((POINTS * (POINTS + 1) / 2) as i64));
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_recursion_leaves_its_frames_to_the_next_point() {
    let [cpu, card] = [DeviceChoice::Cpu, DeviceChoice::Cuda]
        .map(|device| open(RECURSION, device, |options| options.control = Control::Device));
    for (entry, n) in [("total", 20_000), ("rounds", 4000)] {
        let [expected, found] = [&cpu, &card].map(|c| elements(c, &call(c, entry, [scalar(n)])));
        assert!(expected == found, "{entry}");
    }
    assert!(card.memory().peak < 32 * MIB, "{:?}", card.memory());
}
