//! Arrays that stay on the device between calls.

use crate::common::{fixtures, load, run_options};
use syncut::{Array, Control, Pipeline, PrimType, Value};

fn pipeline() -> Pipeline {
    Pipeline::load(&load(&fixtures("pipelines", "fut_gpu")[0]), &run_options(Control::Auto)).unwrap()
}

fn scalar(value: i64) -> Array {
    Value::from(value).into()
}

fn array(elements: &[i64]) -> Array {
    Value::array(PrimType::I64, &[elements.len()], elements.iter().copied()).unwrap().into()
}

fn call<const N: usize>(pipeline: &mut Pipeline, entry: &str, args: [Array; N]) -> Array {
    pipeline.call(entry, args).unwrap().remove(0)
}

fn text(pipeline: &mut Pipeline, array: &Array) -> String {
    pipeline.read(array).map_or_else(|error| error.to_string(), |value| value.to_string().replace("i64", ""))
}

#[test]
fn results_feed_the_next_call_with_no_wait() {
    let p = &mut pipeline();
    let range = call(p, "range", [scalar(4)]);
    let doubled = call(p, "double", [range.clone()]);
    let sum = call(p, "add", [range, doubled]);
    assert_eq!(
        (p.counts().syncs, p.counts().launches, sum.is_on_host(), sum.shape()),
        (0, 3, false, &[4][..])
    );
    for _ in 0..2 {
        assert_eq!((&*text(p, &sum), p.counts().syncs), ("[0, 3, 6, 9]", 1));
    }
    assert!(sum.is_on_host() && sum.is_on_device());
    let total = call(p, "total", [sum]);
    assert_eq!((&*text(p, &total), p.counts().syncs), ("18", 2));
}

#[test]
fn an_array_is_uploaded_once() {
    let (p, xs) = (&mut pipeline(), array(&[1, 2]));
    assert!(!xs.is_on_device());
    let sum = call(p, "add", [xs.clone(), xs.clone()]);
    call(p, "double", [xs.clone()]);
    assert_eq!((p.counts().syncs, xs.is_on_device()), (1, true));
    assert_eq!(text(p, &sum), "[2, 4]");
}

#[test]
fn an_update_in_place_copies_only_what_is_shared() {
    let p = &mut pipeline();
    let kept = call(p, "range", [scalar(4)]);
    let alias = call(p, "same", [kept.clone()]);
    let before = p.counts().launches;
    let cleared = call(p, "clear", [alias, scalar(1)]);
    assert_eq!(p.counts().launches - before, 2);
    let cleared = call(p, "clear", [cleared, scalar(2)]);
    assert_eq!(p.counts().launches - before, 3);
    let again = call(p, "clear", [cleared.clone(), scalar(3)]);
    assert_eq!(
        [&kept, &cleared, &again].map(|xs| text(p, xs)),
        ["[0, 1, 2, 3]", "[0, 0, 0, 3]", "[0, 0, 0, 0]"]
    );
}

#[test]
fn a_slice_can_be_passed_on_down_to_nothing() {
    let p = &mut pipeline();
    let mut xs = array(&[1, 2, 3]);
    for expected in ["[4, 6]", "[6]", "empty([0])"] {
        xs = call(p, "rest", [xs]);
        let doubled = call(p, "double", [xs.clone()]);
        assert_eq!(text(p, &doubled), expected);
    }
}

#[test]
fn a_failure_loses_only_what_was_pending() {
    let p = &mut pipeline();
    let (range, outside) = (call(p, "range", [scalar(3)]), array(&[1, 7]));
    p.upload(&outside).unwrap();
    let bad = call(p, "gather", [range.clone(), outside.clone()]);
    let worse = call(p, "double", [bad.clone()]);
    assert!(text(p, &worse).contains("Index [7] out of bounds"));
    assert_eq!([&bad, &worse].map(|xs| text(p, xs)), ["this array was lost when a kernel failed"; 2]);
    assert!(p.call("double", [bad]).is_err());
    let doubled = call(p, "double", [outside]);
    assert_eq!([&range, &doubled].map(|xs| text(p, xs)), ["[0, 1, 2]", "[2, 14]"]);
}

#[test]
fn a_bad_call_is_refused_and_loses_nothing() {
    let p = &mut pipeline();
    let range = call(p, "range", [scalar(3)]);
    let pending = call(p, "gather", [range.clone(), range.clone()]);
    for (entry, args, message) in [
        ("nothing", vec![], "there is no entry point `nothing`"),
        ("double", vec![], "takes 1 argument, but got 0"),
        ("double", vec![scalar(1)], "must have type []i64, not i64"),
        ("add", vec![range, array(&[1])], "invalid sizes"),
    ] {
        let error = p.call(entry, args).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(text(p, &pending), "[0, 1, 2]");
}

#[test]
fn an_array_reaches_another_pipeline_only_through_the_host() {
    let (first, second) = (&mut pipeline(), &mut pipeline());
    let range = call(first, "range", [scalar(3)]);
    assert!(text(second, &range).contains("another pipeline"));
    first.read(&range).unwrap();
    let doubled = call(second, "double", [range]);
    assert_eq!(text(second, &doubled), "[0, 2, 4]");
}
