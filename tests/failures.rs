//! A failure belongs to its call: it loses what depends on that, and its own thread is told.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use syncut::{Array, Context, Control, PrimType, RunError, Value};

use crate::common::{fixtures, load, run_options};

fn context() -> Context {
    Context::new(&load(&fixtures("pipelines", "fut_gpu")[0]), &run_options(Control::Auto)).unwrap()
}

fn array(context: &Context, elements: [i64; 2]) -> Array {
    let value = Value::array(PrimType::I64, &[2], elements).unwrap();
    context.upload(value.ty(), value.shape(), value.bytes()).unwrap()
}

fn call<const N: usize>(context: &Context, entry: &str, args: [&Array; N]) -> Result<Array, RunError> {
    Ok(context.call(entry, args.map(Array::clone))?.remove(0))
}

fn elements(context: &Context, array: &Array) -> Result<Vec<i64>, RunError> {
    Ok(context.read(array)?.elements().map(|element| element.as_i64()).collect())
}

#[test]
fn each_thread_is_told_of_its_own_failures_alone() {
    let context = &context();
    let gather_often = |index| {
        for _ in 0..300 {
            let (table, indices) = (array(context, [5, 6]), array(context, [0, index]));
            let found = call(context, "gather", [&table, &indices]).unwrap();
            match context.sync() {
                Ok(()) => assert_eq!((index, elements(context, &found).unwrap()), (1, vec![5, 6])),
                Err(error) => assert!(error.to_string().contains(&format!("Index [{index}]")), "{error}"),
            }
        }
    };
    std::thread::scope(|scope| [1, 8, 9].map(|index| scope.spawn(move || gather_often(index))).map(drop));
}

#[test]
fn the_failure_of_a_thread_that_has_ended_goes_to_the_next_that_syncs() {
    let context = &context();
    let outside = array(context, [0, 9]);
    std::thread::scope(|scope| scope.spawn(|| call(context, "gather", [&outside, &outside])).join())
        .unwrap()
        .unwrap();
    assert!(context.sync().unwrap_err().to_string().contains("Index [9]"));
    context.sync().unwrap();
}

#[test]
fn calls_that_may_fail_wait_for_nothing_until_their_slots_run_out() {
    let context = &context();
    let (swap, mut state) = (array(context, [1, 0]), array(context, [5, 6]));
    let before = context.counts().syncs;
    for round in 0..3001 {
        state = call(context, "gather", [&state, &swap]).unwrap();
        assert!(round > 2000 || context.counts().syncs == before);
    }
    assert_eq!((context.counts().syncs - before, elements(context, &state).unwrap()), (1, vec![6, 5]));
}

#[test]
fn an_array_that_many_calls_have_filled_is_lost_with_any_of_them() {
    let context = &context();
    for failing in [0, 11, 12] {
        let (table, wide) = (array(context, [5, 6]), syncut::ValueType::new(PrimType::I64, 2));
        let mut rows = context.zeros(wide, &[12, 2]).unwrap();
        for row in 0..12 {
            let indices = array(context, [0, if row == failing { 9 } else { 1 }]);
            context.update(&mut rows, &[row], &call(context, "gather", [&table, &indices]).unwrap()).unwrap();
        }
        let doubled = call(context, "double", [&context.index(&rows, &[3]).unwrap()]);
        let outcome = doubled.and_then(|doubled| elements(context, &doubled));
        assert_eq!(outcome.ok(), (failing == 12).then_some(vec![10, 12]));
        context.sync().unwrap();
    }
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Calls on each other's results, with no wait among them, against the same calls on the host.
    #[test]
    fn exactly_what_depends_on_a_failure_is_lost(steps in prop::collection::vec((0..4, 0..99usize, 0..99usize), 1..24)) {
        let context = &context();
        let mut values = Vec::from([[1, 0], [0, 0], [0, 7]].map(|start| (array(context, start), Some(start.to_vec()))));
        let mut failures = Vec::new();
        for (kind, left, right) in steps {
            let ((a, xs), (b, ys)) = (&values[left % values.len()], &values[right % values.len()]);
            let (entry, both) = (if kind == 0 { "add" } else { "gather" }, xs.clone().zip(ys.clone()));
            let wanted = both.and_then(|(xs, ys)| match ys.iter().find(|&&index| index > 1) {
                _ if entry == "add" => Some(vec![xs[0] + ys[0], xs[1] + ys[1]]),
                None => Some(ys.iter().map(|&index| xs[index as usize]).collect()),
                Some(index) => {
                    failures.push(format!("Index [{index}]"));
                    None
                }
            });
            values.push((call(context, entry, [a, b]).unwrap(), wanted));
        }
        for failure in failures {
            prop_assert!(context.sync().unwrap_err().to_string().contains(&failure));
        }
        context.sync().unwrap();
        for (array, wanted) in values {
            prop_assert_eq!(elements(context, &array).ok(), wanted);
        }
    }
}
