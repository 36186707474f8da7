//! Runs a loop before and after the pass, on a GPU if there is one, and reads the counts:
//! `cargo run --example count_syncs --features cuda`.

use std::error::Error;

use syncut::{
    Control, Executable, Operator, Outcome, PrimType, Program, ProgramBuilder, RunOptions, Type, Value,
};

const LENGTH: i64 = 1000;

/// Subtracts half the largest element from all, again and again. Each step reads that element.
fn shrink() -> Result<Program, syncut::Error> {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", Type::array(PrimType::I64, [LENGTH.into()]));
        let steps = f.param("steps", PrimType::I64);
        f.for_loop(steps, &[xs], |f, _, carried| {
            let xs = carried[0];
            let largest = f.reduce(LENGTH.into(), Operator::SMax, i64::MIN.into(), |f, i| f.read(xs, &[i]));
            let largest = f.read(largest, &[0i64.into()]);
            let half = f.scalar(Operator::AShr, &[largest, 1i64.into()]);
            f.map(LENGTH.into(), |f, i| {
                let x = f.read(xs, &[i]);
                vec![f.scalar(Operator::Sub, &[x, half])]
            })
        })
    });
    builder.finish()
}

/// The device's name, and the outcomes before and after the pass.
fn compare(steps: i64) -> Result<(String, [Outcome; 2]), Box<dyn Error>> {
    let program = shrink()?;
    let arguments = [Value::array(PrimType::I64, &[LENGTH as usize], 0..LENGTH)?, steps.into()];

    let mut options = RunOptions::default();
    options.control = Control::AsWritten;
    let mut as_written = Executable::load(&program, &options)?;
    let outcomes = [as_written.run(&arguments)?, syncut::run(&program, &arguments)?];
    Ok((as_written.device().into(), outcomes))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (device, outcomes) = compare(20)?;
    println!("On {device}:");
    for (name, outcome) in ["as written", "optimised"].into_iter().zip(outcomes) {
        println!("{name:10} {:3} syncs {:3} launches", outcome.counts.syncs, outcome.counts.launches);
    }
    Ok(())
}

#[test]
fn only_the_final_wait_is_left() {
    let (_, [before, after]) = compare(20).unwrap();
    assert_eq!(before.values, after.values);
    assert_eq!((before.counts.syncs, after.counts.syncs), (21, 1));
}
