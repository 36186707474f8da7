//! Builds a program in code, and prints it before and after the pass.

use syncut::{Error, Operator, PrimType, Program, ProgramBuilder, Type};

/// Divides an array by its sum. As written, the host waits for the sum only to hand it to the next kernel.
fn normalise() -> Result<Program, Error> {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let n = f.param("n", PrimType::I64);
        let xs = f.param("xs", Type::array(PrimType::F32, [n]));
        let sums = f.reduce(n, Operator::FAdd, 0f32.into(), |f, i| f.read(xs, &[i]));
        let sum = f.read(sums, &[0i64.into()]);
        f.named("sum", sum);
        f.map(n, |f, i| {
            let x = f.read(xs, &[i]);
            vec![f.scalar(Operator::FDiv, &[x, sum])]
        })
    });
    builder.finish()
}

fn main() -> Result<(), Error> {
    let program = normalise()?;
    println!("-- As written:\n{program}\n-- Optimised:\n{}", syncut::optimise(&program));
    Ok(())
}

#[test]
fn the_sum_stays_on_the_device() {
    let program = normalise().unwrap();
    let main = program.entry_named("main").unwrap();
    let sum = program[main].variable_named("sum").unwrap();
    assert!(!syncut::analyse_prog(&program).used_on_host(main, sum));
}
