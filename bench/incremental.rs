//! Times an edit to one function beside a fresh run, and prints the figures in docs/library.md, in milliseconds:
//! `cargo bench --bench incremental --features incremental`.
//!
//! A fresh run parses the whole text and optimises it. An edit parses one function and optimises the whole
//! program. Neither prints. The exit status is 1 if an edit among 1,000 functions misses its target.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use syncut::{Options, Session};

const RUNS: usize = 21;
/// How many times quicker an edit must be, in a program of this many functions.
const TARGET: (f64, usize) = (20.0, 1000);

#[derive(Clone, Copy)]
enum Version {
    Original,
    /// Only the function itself is affected.
    NewConstant,
    /// The function may now fail, which all its callers must know.
    NewDivision,
}

/// Function `number` of a binary tree of calls. Each round sums an array, reads two scalars and maps.
fn function(number: usize, functions: usize, rounds: usize, version: Version) -> String {
    let mut text = format!("fun f{number} (n_1 : i64, xs_100 : [n_1]i64) : {{i64}} = {{\n");
    for round in 1..=rounds {
        let (r, next) = (round * 10, (round + 1) * 100);
        let xs = format!("xs_{}", round * 100);
        let mean = match version {
            Version::NewConstant if round == 1 => format!("ashr64(sum_{r}7, 2i64)"),
            Version::NewDivision if round == 1 => format!("sdiv64(sum_{r}7, n_1)"),
            _ => format!("ashr64(sum_{r}7, 1i64)"),
        };
        let s = r + 1;
        text += &format!(
            "let {{sums_{r}1 : [1i64]i64}} = segred(thread; ; ) (one_{r}2 < 1i64, i_{r}3 < n_1) (~t_{r}4)
               ({{0i64}}, , \\ {{a_{r}5 : i64, b_{r}6 : i64}} : {{i64}} -> let {{c_{r}8 : i64}} = add64(a_{r}5, b_{r}6) in {{c_{r}8}})
               : {{i64}} {{ let {{x_{r}9 : i64}} = {xs}[i_{r}3] return {{returns x_{r}9}} }}
             let {{sum_{r}7 : i64}} = sums_{r}1[0i64]
             let {{mean_{s}0 : i64}} = {mean}
             let {{first_{s}1 : i64}} = {xs}[0i64]
             let {{shift_{s}2 : i64}} = smax64(mean_{s}0, first_{s}1)
             let {{xs_{next} : [n_1]i64}} = segmap(thread; ; ) (i_{s}3 < n_1) (~t_{s}4) : {{i64}} {{
               let {{x_{s}5 : i64}} = {xs}[i_{s}3]
               let {{y_{s}6 : i64}} = sub64(x_{s}5, shift_{s}2)
               return {{returns y_{s}6}}
             }}\n"
        );
    }
    let xs = format!("xs_{}", (rounds + 1) * 100);
    for (name, callee) in [("left_2", 2 * number + 1), ("right_3", 2 * number + 2)] {
        let value = match callee < functions {
            true => format!("apply f{callee}(n_1, {xs}) : {{i64}}"),
            false => format!("{xs}[{}i64]", callee % 2),
        };
        text += &format!("let {{{name} : i64}} = {value}\n");
    }
    text + "let {total_4 : i64} = add64(left_2, right_3) in {total_4} }\n"
}

fn median_ms(mut run: impl FnMut(usize) -> Duration) -> f64 {
    let mut times: Vec<_> = (0..RUNS).map(&mut run).collect();
    times.sort_unstable();
    times[RUNS / 2].as_secs_f64() * 1e3
}

/// Leaves out the time to free the result.
fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = black_box(work());
    start.elapsed()
}

/// Prints a row, and says whether it meets the target.
fn measure(functions: usize, rounds: usize) -> Result<bool, syncut::Error> {
    let whole = |last: Version| -> String {
        let version = |number| if number + 1 == functions { last } else { Version::Original };
        (0..functions).map(|number| function(number, functions, rounds, version(number))).collect()
    };
    let text = whole(Version::Original);
    let program = syncut::parse(&text)?;
    let statements = program.functions().map(|(_, function)| function.statements().count()).sum::<usize>();
    let fresh =
        median_ms(|_| time(|| syncut::parse(&text).map(|program| (syncut::optimise(&program), program))));
    let pass = median_ms(|_| time(|| syncut::optimise(&program)));
    print!("| {functions} | {statements} | {fresh:.1} | {pass:.1} |");

    let mut slowest = 0f64;
    for version in [Version::NewConstant, Version::NewDivision] {
        let mut session = Session::new(program.clone(), Options::default());
        session.optimise();
        // The edit is made and taken back in turn, an odd number of times.
        let edits =
            [version, Version::Original].map(|version| function(functions - 1, functions, rounds, version));
        let edit = median_ms(|run| time(|| session.redefine(&edits[run % 2]).map(|()| session.optimise())));
        assert_eq!(session.optimise(), syncut::optimise(&syncut::parse(&whole(version))?));
        print!(" {edit:.2} ({:.1}×) |", fresh / edit);
        slowest = slowest.max(edit);
    }
    println!();
    Ok(functions < TARGET.1 || fresh / slowest >= TARGET.0)
}

fn main() -> Result<ExitCode, syncut::Error> {
    println!(
        "| Functions | Statements | Fresh run | Its pass alone | Edit to a body | Edit that callers see |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    let mut is_met = true;
    for (functions, rounds) in [(1000, 1), (1000, 10), (10, 10), (1, 1000)] {
        is_met &= measure(functions, rounds)?;
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
