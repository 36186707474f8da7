//! One context for all entry points and all threads. `SYNCUT_TEST_DEVICE` chooses the device.

#![expect(unsafe_code, reason = "arrays are made from addresses")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::common::{fixtures, load, run_options};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syncut::{Array, Context, Control, Form, Pipeline, PrimType, RunError, Value, ValueType};

fn context(folder: &str) -> Context {
    Context::new(&load(&fixtures(folder, "fut_gpu")[0]), &run_options(Control::Auto)).unwrap()
}

fn i64s() -> ValueType {
    ValueType::new(PrimType::I64, 1)
}

fn scalar(value: i64) -> Array {
    Value::from(value).into()
}

fn upload(context: &Context, shape: &[usize], elements: impl IntoIterator<Item = i64>) -> Array {
    let bytes: Vec<_> = elements.into_iter().flat_map(i64::to_le_bytes).collect();
    context.upload(i64s(), shape, &bytes).unwrap()
}

fn call<const N: usize>(context: &Context, entry: &str, args: [Array; N]) -> Array {
    context.call(entry, args).unwrap().remove(0)
}

fn text(context: &Context, array: &Array) -> String {
    context.read(array).map_or_else(|error| error.to_string(), |value| value.to_string().replace("i64", ""))
}

fn traces(context: &Context) -> Arc<Mutex<Vec<String>>> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let kept = lines.clone();
    context.set_tracer(Box::new(move |line| kept.lock().unwrap().push(line.to_owned())));
    lines
}

#[test]
fn threads_share_a_context_and_its_arrays() {
    let c = &context("pipelines");
    let shared = &call(c, "range", [scalar(50)]);
    let work = |rounds: i64| {
        let mut sum = shared.clone();
        for _ in 0..rounds {
            sum = call(c, "add", [sum, call(c, "clear", [shared.clone(), scalar(49)])]);
        }
        sum
    };
    let sums = std::thread::scope(|scope| {
        [3, 5, 7, 9].map(|rounds| scope.spawn(move || work(rounds))).map(|thread| thread.join().unwrap())
    });
    let totals = sums.map(|sum| text(c, &call(c, "total", [sum])));
    assert_eq!(totals, [3, 5, 7, 9].map(|rounds| (1225 + rounds * 1176).to_string()));
}

#[test]
fn constants_are_computed_once_and_cannot_be_changed() {
    let c = &context("context");
    let lines = traces(c);
    let mut table = call(c, "table", []);
    c.update(&mut table, &[1], &scalar(7)).unwrap();
    let shifted = call(c, "shifted", [scalar(1)]);
    assert_eq!([&table, &shifted].map(|xs| text(c, xs)), ["[0, 7, 4, 9]", "[1, 2, 5, 10]"]);
    assert_eq!(*lines.lock().unwrap(), ["size: 4"]);
}

#[test]
fn an_entry_point_that_is_not_supported_stops_no_other() {
    let c = &context("refused");
    let error = c.call("ragged", [upload(c, &[1, 2], [1, 2])]).unwrap_err();
    assert!(
        matches!(error, RunError::Unsupported(_)) && error.to_string().contains("shared memory"),
        "{error}"
    );
    assert!(matches!(c.prepare(&["double", "ragged"]), Err(RunError::Unsupported(_))));
    assert_eq!(text(c, &call(c, "double", [upload(c, &[2], [1, 2])])), "[2, 4]");
    let whole = Pipeline::load(&load(&fixtures("refused", "fut_gpu")[0]), &run_options(Control::Auto));
    assert!(matches!(whole, Err(RunError::Unsupported(_))));
}

#[test]
fn a_consumed_argument_keeps_its_memory_and_no_call_waits() {
    let c = &context("pipelines");
    let mut xs = upload(c, &[3], [1, 2, 3]);
    let (address, before) = (c.address(&xs).unwrap(), c.counts());
    for position in [0, 2] {
        xs = call(c, "clear", [xs, scalar(position)]);
    }
    assert_eq!((c.address(&xs).unwrap(), c.counts().syncs, xs.is_on_host()), (address, before.syncs, false));
    assert_eq!(text(c, &xs), "[0, 2, 0]");
    assert_eq!((c.counts().bytes_to_device, c.counts().bytes_to_host, xs.is_on_host()), (24, 24, false));
}

#[test]
fn several_scalars_come_back_from_an_entry_point_with_no_kernel() {
    let c = &context("context");
    let ends = c.call("ends", [upload(c, &[3], [5, 6, 7])]).unwrap();
    assert_eq!(
        ends.iter().map(|end| end.host_value().unwrap().to_string()).collect::<Vec<_>>(),
        ["5i64", "7i64"]
    );
    assert_eq!(c.counts().bytes_to_host, 16);
}

#[test]
fn a_row_is_a_view_that_later_updates_leave_alone() {
    let c = &context("pipelines");
    let mut matrix = upload(c, &[3, 2], 0..6);
    let (before, row) = (c.counts(), c.index(&matrix, &[1]).unwrap());
    assert_eq!(c.counts(), before);
    assert_eq!(text(c, &c.index(&matrix, &[2, 1]).unwrap()), "5");
    assert_eq!(c.counts().bytes_to_host, 8);
    c.update(&mut matrix, &[0], &row).unwrap();
    c.update(&mut matrix, &[1], &call(c, "double", [row.clone()])).unwrap();
    c.update(&mut matrix, &[2, 0], &scalar(9)).unwrap();
    assert_eq!([&matrix, &row].map(|xs| text(c, xs)), ["[[2, 3], [4, 6], [9, 5]]", "[2, 3]"]);
}

#[test]
fn a_bad_request_is_refused_and_changes_nothing() {
    let c = &context("pipelines");
    let mut matrix = c.zeros(i64s(), &[2, 2]).unwrap();
    for (outcome, cause) in [
        (c.upload(i64s(), &[2], &[0; 15]).map(drop), "takes 16 bytes, not 15"),
        (c.zeros(i64s(), &[usize::MAX, 2]).map(drop), "no array can have the shape"),
        (c.zeros(i64s(), &[1 << 50]).map(drop), "out of device memory"),
        (c.read_into(&matrix, &mut [0; 8]), "takes 32 bytes, not 8"),
        (c.index(&matrix, &[2]).map(drop), "out of bounds"),
        (c.index(&matrix, &[0, 0, 0]).map(drop), "out of bounds"),
        (c.update(&mut matrix, &[0], &scalar(1)), "cannot replace i64 of shape [2]"),
        (c.update(&mut matrix, &[0, 0], &Value::from(1i32).into()), "i32 of shape [] cannot replace"),
        (c.address(&scalar(1)).map(drop), "a scalar"),
        (c.set_params([("nothing".into(), 1)].into()), "no tunable size `nothing`"),
        (context("pipelines").read(&matrix).map(drop), "another pipeline's or context's"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(text(c, &matrix), "[[0, 0], [0, 0]]");
}

#[test]
fn a_failure_spoils_what_was_made_from_its_results_and_nothing_else() {
    let c = &context("pipelines");
    let (xs, mut matrix) = (upload(c, &[2], [1, 7]), upload(c, &[1, 2], [0, 0]));
    let bad = call(c, "gather", [xs.clone(), xs.clone()]);
    c.update(&mut matrix, &[0], &bad).unwrap();
    let later = upload(c, &[1], [3]);
    assert!(c.sync().unwrap_err().to_string().contains("Index [7] out of bounds"));
    c.sync().unwrap();
    assert_eq!([&bad, &matrix].map(|xs| text(c, xs)), ["this array was lost when a kernel failed"; 2]);
    assert_eq!([xs, later].map(|xs| text(c, &call(c, "double", [xs]))), ["[2, 14]", "[6]"]);
}

#[test]
fn a_call_that_fails_keeps_no_memory() {
    let c = &context("pipelines");
    c.prepare(&["add"]).unwrap();
    let before = c.memory().live;
    let error = c.call("add", [upload(c, &[2], [1, 2]), upload(c, &[1], [3])]).unwrap_err();
    assert!(error.to_string().contains("invalid sizes"), "{error}");
    assert_eq!(c.memory().live, before);
}

#[test]
fn sizes_change_while_arrays_stay() {
    let c = &context("context");
    let rows = upload(c, &[2, 3], 0..6);
    c.set_profiling(true);
    let kernels = [0, i64::MAX].map(|threshold| {
        let params = BTreeMap::from([("suff_outer_par_0".into(), threshold)]);
        c.set_params(params.clone()).unwrap();
        assert_eq!(c.params(), params);
        c.prepare(&[]).and_then(|()| c.take_timings()).unwrap();
        assert_eq!(text(c, &call(c, "row_sums", [rows.clone()])), "[3, 12]");
        let timings = c.take_timings().unwrap();
        assert_eq!(timings.last().unwrap().name, "download");
        timings[timings.len() - 2].origin.position.unwrap()
    });
    assert_ne!(kernels[0], kernels[1]);
    assert_eq!(c.counts().bytes_to_host, 32);
}

#[test]
fn only_what_runs_while_profiling_is_timed() {
    let c = &context("pipelines");
    let xs = call(c, "range", [scalar(3)]);
    c.set_profiling(true);
    let doubled = call(c, "double", [call(c, "double", [xs])]);
    c.set_profiling(false);
    call(c, "double", [doubled]);
    let timings = c.take_timings().unwrap();
    let [first, second] = &timings[..] else { panic!("{timings:?}") };
    assert!(first.name == second.name && !first.duration.is_zero() && first.origin.position.is_some());
    assert!(c.take_timings().unwrap().is_empty());
}

#[test]
fn an_entry_point_can_have_a_control_of_its_own() {
    let program = load(&fixtures("context", "fut_gpu")[0]);
    for (default, named, own, regions) in [
        (Control::Host, "halve_until", Control::Device, 1),
        (Control::Host, "ends", Control::Device, 0),
        (Control::Device, "halve_until", Control::Host, 0),
    ] {
        let mut options = run_options(default);
        options.entry_controls.insert(named.into(), (own, Some(Form::Persistent)));
        let c = &Context::new(&program, &options).unwrap();
        assert_eq!(text(c, &call(c, "halve_until", [scalar(10), upload(c, &[2], [64, 16])])), "[8, 2]");
        assert_eq!(c.counts().regions, regions, "{default:?} {named}");
    }
}

#[test]
fn an_address_leads_back_to_the_same_elements() {
    let c = &context("pipelines");
    let xs = call(c, "range", [scalar(4)]);
    let address = c.address(&xs).unwrap();
    // SAFETY: `xs` has these elements, and outlives both arrays.
    let (tail, askew) =
        unsafe { (c.borrow_memory(address + 8, i64s(), &[3]), c.borrow_memory(address + 1, i64s(), &[3])) };
    assert_eq!(text(c, &call(c, "double", [tail.unwrap()])), "[2, 4, 6]");
    assert!(askew.is_err());
    assert_eq!(text(c, &xs), "[0, 1, 2, 3]");
}

#[test]
fn memory_is_reused_given_back_and_may_outlive_its_context() {
    let c = context("pipelines");
    // What a context needs for itself may have been rounded up.
    let spare = c.memory().reserved - c.memory().live;
    let mut xs = call(&c, "range", [scalar(100)]);
    let mut after = |calls: usize| {
        for _ in 0..calls {
            xs = call(&c, "double", [xs.clone()]);
        }
        c.memory()
    };
    let (early, late) = (after(3), after(30));
    assert!(early == late && late.peak >= late.live + 800, "{early:?} {late:?}");
    c.clear_caches().unwrap();
    assert_eq!((c.memory().reserved, c.memory().live), (late.live + spare, late.live));
    drop(c);
    assert_eq!(std::thread::spawn(move || xs.shape().to_vec()).join().unwrap(), [100]);
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The array starts on either side, and some shapes have no elements.
    #[test]
    fn updates_and_indices_agree_with_a_plain_vector(
        shape in prop::collection::vec(0..4usize, 1..4),
        starts_on_host: bool,
        steps in prop::collection::vec((prop::collection::vec(0..3usize, 0..4), any::<bool>()), 1..6),
    ) {
        let c = &Context::new(&syncut::ProgramBuilder::new().finish().unwrap(), &run_options(Control::Auto)).unwrap();
        let value = |shape: &[usize], elements: &[i64]| Value::array(PrimType::I64, shape, elements.iter().copied()).unwrap();
        let make = |shape: &[usize], elements: &[i64], on_host: bool| match on_host {
            true => value(shape, elements).into(),
            false => upload(c, shape, elements.iter().copied()),
        };
        let mut model: Vec<_> = (0..shape.iter().product::<usize>() as i64).collect();
        let mut array = make(&shape, &model, starts_on_host);
        for (indices, on_host) in steps {
            if indices.len() > shape.len() || indices.iter().zip(&shape).any(|(index, size)| index >= size) {
                prop_assert!(c.index(&array, &indices).is_err());
                continue;
            }
            let inner = &shape[indices.len()..];
            let row = indices.iter().zip(&shape).fold(0, |row, (index, size)| row * size + index);
            let length: usize = inner.iter().product();
            let (part, old) = (c.index(&array, &indices).unwrap(), model[row * length..][..length].to_vec());
            let new: Vec<_> = old.iter().map(|element| 100 - 3 * element).collect();
            c.update(&mut array, &indices, &make(inner, &new, on_host)).unwrap();
            model[row * length..][..length].copy_from_slice(&new);
            prop_assert_eq!(c.read(&part).unwrap(), value(inner, &old));
            prop_assert_eq!(c.read(&array).unwrap(), value(&shape, &model));
        }
    }
}
