//! Each construct that the builder makes gives the right values, as it is built and as it is printed.

use syncut::ir::DimIndex;
use syncut::{Control, FunctionBuilder, Monoid, Operand, Operator, PrimType, ProgramBuilder, Type};

use crate::common::{arguments, run};

fn int(value: i64) -> Operand {
    value.into()
}

fn sum(f: &mut FunctionBuilder<'_>) -> Monoid {
    f.monoid(&[int(0)], |f, left, right| vec![f.scalar(Operator::Add, &[left[0], right[0]])])
}

/// `build` gets a consumed `[3, 1, 4, 1, 5, 9]`, and its size.
fn check(wanted: &str, build: impl FnOnce(&mut FunctionBuilder<'_>, Operand, Operand) -> Vec<Operand>) {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let n = f.size("n");
        let xs = f.consumed_param("xs", Type::array(PrimType::I64, [n]));
        build(f, xs, n)
    });
    let built = builder.finish().unwrap();
    for program in [syncut::parse(&built.to_string()).unwrap(), syncut::optimise(&built), built] {
        let args = arguments(&program, "[3, 1, 4, 1, 5, 9]");
        let text = run(&program, &args, Control::Auto).0.text();
        assert_eq!(text.replace("i64", ""), wanted);
    }
}

#[test]
fn nests_of_maps_reductions_and_scans() {
    check("[[3, 1, 4], [1, 5, 9]] [8, 15] [[3, 4, 8], [1, 6, 15]] [8, 15]", |f, xs, _| {
        let (shape, rows) = ([int(2), int(3)], f.reshape(xs, &[int(2), int(3)]));
        let element = |f: &mut FunctionBuilder<'_>, at: &[Operand]| vec![f.read(rows, at)];
        let [first, second] = [sum(f).commutative(), sum(f)];
        let in_blocks = f.map(int(2), |f, row| {
            let total = f.reduce(int(3), Operator::Add, int(0), |f, column| f.read(rows, &[row, column]));
            vec![f.read(total, &[int(0)])]
        });
        [
            f.map_nest(&shape, element),
            f.reduce_nest(&shape, first, element),
            f.scan(&shape, second, element),
            in_blocks,
        ]
        .concat()
    });
}

#[test]
fn histograms_scatters_and_accumulators_ignore_what_is_out_of_bounds() {
    check("[0, 4, 0, 0, 2] [0, 7, 0, 7, 7] [0, 2, 0, 1, 1]", |f, xs, n| {
        let [bins, marks, counts] = [(); 3].map(|()| f.replicate(&[int(5)], int(0)));
        let [first, second] = [sum(f), sum(f)];
        let bins = f.histogram(&[bins], n, first, |f, i| vec![f.read(xs, &[i]), i]);
        let marks = f.scatter(&[marks], &[n], |f, at| (vec![f.read(xs, at)], vec![int(7)]));
        let counts = f.with_accumulator(counts, Some(second), |f, acc| {
            f.map(n, |f, i| {
                let bin = f.read(xs, &[i]);
                vec![f.accumulate(acc, &[bin], int(1))]
            })[0]
        });
        vec![bins[0], marks[0], counts]
    });
}

#[test]
fn slices_and_views() {
    check("[9, 1, 1] [[3, 1], [1, 5], [4, 9]] [3, 9, 1, 1, 5, 9] [9, 1, 1, 3, 4, 5]", |f, xs, _| {
        let range =
            |start, stride| [DimIndex::Range { start: int(start), count: int(3), stride: int(stride) }];
        let (backwards, rows) = (f.slice(xs, &range(5, -2)), f.reshape(xs, &[int(2), int(3)]));
        let (columns, evens) = (f.transpose(rows, &[1, 0]), f.strided(xs, int(0), &[(int(3), int(2))]));
        let joined = f.concat(0, int(6), &[backwards, evens]);
        let [backwards, columns] = [backwards, columns].map(|view| f.replicate(&[], view));
        vec![backwards, columns, f.update_slice(xs, &range(1, 1), backwards), joined]
    });
}

#[test]
fn sizes_may_depend_on_branches_and_loops() {
    check("4 [0, 1, 2, 3] 2 [3, 1]", |f, xs, n| {
        let selector = f.read(xs, &[int(1)]);
        let chosen =
            f.switch(selector, 3, |f, case| vec![int(3 + case as i64), f.iota(int(3 + case as i64))]);
        let shrunk = f.resizing_loop(&[true.into(), n, xs], &[(2, 0, 1)], |f, carried| {
            let count = f.scalar(Operator::Sub, &[carried[1], int(2)]);
            vec![
                f.scalar(Operator::SLt, &[int(2), count]),
                count,
                f.slice(carried[2], &[DimIndex::whole(count)]),
            ]
        });
        [&chosen[..], &shrunk[1..]].concat()
    });
}

#[test]
fn only_a_consumed_parameter_may_be_updated() {
    let mut builder = ProgramBuilder::new();
    builder.entry("main", |f| {
        let xs = f.param("xs", Type::array(PrimType::I64, [int(2)]));
        f.scatter(&[xs], &[int(1)], |_, at| (at.into(), vec![int(0)]))
    });
    assert!(builder.finish().unwrap_err().to_string().contains("may not be updated here"));
}
