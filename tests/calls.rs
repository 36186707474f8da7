//! Calls that are not inlined, and recursion: on the host and in kernels.

use std::path::PathBuf;

use crate::common::case::cases;
use crate::common::{all_options, arguments, fixtures, interpret, load, options, run, run_options, stem};
use syncut::{BackEnd, Control, CostModel, Executable, Form, HostReason, Placement, Program};

fn fixture(name: &str) -> PathBuf {
    fixtures("calls", "fut_gpu").into_iter().find(|path| stem(path) == name).unwrap()
}

fn optimised(name: &str) -> Program {
    syncut::optimise_with(&load(&fixture(name)), &options(CostModel::Time, BackEnd::Syncut))
}

fn placements(name: &str) -> Vec<Placement> {
    let placements = syncut::loop_placements(&optimised(name), &run_options(Control::Device)).unwrap();
    placements.into_iter().map(|(_, placement)| placement).collect()
}

#[test]
fn every_case_gives_its_result_however_it_is_run() {
    for path in fixtures("calls", "fut_gpu") {
        let (name, program) = (stem(&path), load(&path));
        for case in cases(&path, &program) {
            case.check(&interpret(&program, &case.args), &format!("{name}, interpreted"));
            case.check(&run(&program, &case.args, Control::AsWritten).0, name);
            for options in all_options().filter(|options| options.model == CostModel::Time) {
                let optimised = syncut::optimise_verified(&program, &options).unwrap();
                for control in [Control::Host, Control::Device] {
                    case.check(&run(&optimised, &case.args, control).0, &format!("{name} under {control:?}"));
                }
            }
        }
    }
}

#[test]
fn a_tail_call_is_a_loop_on_the_device() {
    assert_eq!(placements("tail_with_arrays"), [Placement::Device]);
    let program = optimised("tail_with_arrays");
    let (found, counts) = run(&program, &arguments(&program, "[64, 8, 1000] 10"), Control::Device);
    assert_eq!(found.text(), "7i32 [0i32, 0i32, 7i32]");
    assert_eq!(counts.map(|counts| (counts.syncs, counts.regions)), Some((1, 1)));
}

#[test]
fn other_recursion_runs_on_the_device_too_unless_as_a_graph() {
    assert_eq!(placements("recursion_in_loop"), vec![Placement::Device; 2]);
    let (program, mut options) = (optimised("divide_and_conquer"), run_options(Control::Device));
    let mut loaded = Executable::load(&program, &options).unwrap();
    let counts = loaded.run(&arguments(&program, "300 -1")).unwrap().counts;
    assert!(counts.syncs <= 2 && counts.regions == 1, "{counts:?}");
    options.form = Some(Form::Graph);
    let outcome = Executable::load(&program, &options).unwrap().run(&arguments(&program, "300 -1")).unwrap();
    assert!(outcome.host_loops.iter().any(|stayed| stayed.reason == HostReason::Recursion));
}

#[test]
fn a_read_in_a_recursive_function_counts_as_in_a_loop() {
    let explanation = syncut::explain(
        &load(&fixture("recursion_in_loop")),
        &options(CostModel::Time, BackEnd::Syncut),
        &run_options(Control::Host),
    );
    let depths: Vec<_> = explanation.unwrap().syncs().iter().map(|site| site.loops.len()).collect();
    assert_eq!(depths.iter().max(), Some(&2));
}

/// Functions that each call the one before in both cases of a branch, on the host and in a kernel. They pass and
/// return an array, of which the innermost makes a new one.
fn doubling_calls(levels: usize) -> Program {
    let mut text = "fun f0 (xs_1 : [2i64]i64) : {[2i64]i64} = {
      let {a_2 : i64} = xs_1[0i64] let {b_3 : i64} = xs_1[1i64] let {c_4 : i64} = add64(a_2, b_3)
      let {ys_5 : [2i64]i64} = [b_3, c_4] : []i64 in {ys_5} }\n"
        .to_owned();
    for level in 1..=levels {
        let call = |number| {
            format!(
                "let {{r_{number} : [2i64]i64}} = apply f{}(xs_1) : {{[2i64]i64}} in {{r_{number}}}",
                level - 1
            )
        };
        text += &format!(
            "fun f{level} (xs_1 : [2i64]i64) : {{[2i64]i64}} = {{
               let {{a_2 : i64}} = xs_1[0i64] let {{small_3 : bool}} = slt64(a_2, {level}i64)
               let {{ys_4 : [2i64]i64}} = if small_3 then {{ {} }} else {{ {} }} : {{[2i64]i64}} in {{ys_4}} }}\n",
            call(5),
            call(6)
        );
    }
    text += &format!(
        r#"entry("main", {{m: [][]i64}}, {{[][]i64}}) entry_main (m_1 : [2i64][2i64]i64) : {{[2i64][2i64]i64}} = {{
          let {{rows_2 : [2i64][2i64]i64}} = segmap(thread; ; grid=1i64; blocksize=256i64) (i_3 < 2i64) (~t_4) : {{[2i64]i64}} {{
            let {{column_5 : [2i64]i64}} = m_1[0i64 :+ 2i64 * 1i64, i_3]
            let {{once_6 : [2i64]i64}} = apply f{levels}(column_5) : {{[2i64]i64}}
            let {{twice_7 : [2i64]i64}} = apply f{levels}(once_6) : {{[2i64]i64}}
            return {{returns twice_7}} }}
          in {{rows_2}} }}"#
    );
    syncut::parse(&text).unwrap()
}

#[test]
fn code_grows_with_the_program_and_not_with_its_calls() {
    let size =
        |levels| syncut::cuda_source(&doubling_calls(levels), &run_options(Control::Auto)).unwrap().len();
    assert!(size(60) < 4 * size(30));
    let program = doubling_calls(24);
    let (found, _) = run(&program, &arguments(&program, "[[1, 20], [3, 40]]"), Control::Auto);
    assert_eq!(found.text(), "[[4i64, 7i64], [60i64, 100i64]]");
    assert!(
        syncut::cuda_source(&optimised("call_dag"), &run_options(Control::Auto)).unwrap().len() < 500_000
    );
}
