//! Products of matrices run on tiles, and give what a plain reduction does.

use syncut::{Context, Control, DeviceChoice, Form, Program, RunOptions, Team, Value};

use crate::common::{fixtures, load, run_options, stem};

const ENTRIES: [&str; 10] = [
    "singles",
    "singles_turned",
    "doubles",
    "doubles_turned",
    "halves",
    "halves_turned",
    "integers",
    "layer",
    "batched",
    "strided",
];
/// Rows, the length of a sum, and columns: whole and ragged large tiles, and ragged small ones with sums in several parts.
const SHAPES: [[i64; 3]; 4] = [[640, 72, 512], [515, 33, 1021], [70, 3601, 67], [32, 22_000, 24]];
/// Enough large tiles for a real card.
const LARGE_SHAPES: [[i64; 3]; 2] = [[4096, 136, 4096], [4099, 131, 4093]];

fn program() -> Program {
    let all = fixtures("devices", "fut_gpu");
    syncut::optimise(&load(all.iter().find(|path| stem(path) == "contractions").unwrap()))
}

fn context(program: &Program, device: DeviceChoice, change: impl FnOnce(&mut RunOptions)) -> Context {
    let mut options = run_options(Control::Host);
    options.device = device;
    change(&mut options);
    Context::new(program, &options).unwrap()
}

fn result(context: &Context, entry: &str, shape: [i64; 3]) -> Value {
    context.read(&context.call(entry, shape.map(|size| Value::from(size).into())).unwrap()[0]).unwrap()
}

#[test]
fn each_kind_of_product_gets_a_version_on_tiles() {
    let program = program();
    let plan = syncut::plan_text(&program, &RunOptions::default(), None, true, None).unwrap();
    assert_eq!(plan.matches("on tiles of").count(), ENTRIES.len() + 1, "{plan}");
    let [simulated, cpu] = [DeviceChoice::Simulated, DeviceChoice::Cpu]
        .map(|device| result(&context(&program, device, |_| {}), "layer", SHAPES[2]));
    assert!(simulated == cpu);
}

#[test]
fn a_product_in_stablehlo_is_one_kernel_on_tiles() {
    for ty in ["f16", "f32", "f64"] {
        let [a, b, c] = ["300x200", "400x200", "300x400"].map(|shape| format!("tensor<{shape}x{ty}>"));
        let text = format!(
            r#""builtin.module"() ({{
  "func.func"() <{{function_type = ({a}, {b}) -> {c}, sym_name = "main"}}> ({{
  ^bb0(%a: {a}, %b: {b}):
    %1 = "stablehlo.dot_general"(%a, %b) <{{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>}}> : ({a}, {b}) -> {c}
    %2 = "stablehlo.negate"(%1) : ({c}) -> {c}
    "func.return"(%2) : ({c}) -> ()
  }}) : () -> ()
}}) : () -> ()"#
        );
        let program = syncut::optimise(&syncut::parse_stablehlo(&text, "product").unwrap());
        let plan = syncut::plan_text(&program, &RunOptions::default(), None, true, None).unwrap();
        assert_eq!(["on tiles of", "launch "].map(|words| plan.matches(words).count()), [1, 1], "{plan}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_tiles_give_the_sums_of_the_cpu() {
    let program = program();
    let [cpu, card] = [DeviceChoice::Cpu, DeviceChoice::Cuda].map(|device| context(&program, device, |_| {}));
    let large = LARGE_SHAPES.into_iter().filter(|_| card.device().contains("NVIDIA"));
    for (entry, shape) in
        SHAPES.into_iter().chain(large).flat_map(|shape| ENTRIES.map(|entry| (entry, shape)))
    {
        assert!(result(&card, entry, shape) == result(&cpu, entry, shape), "{entry} {shape:?}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_phase_gives_the_bits_of_a_launch() {
    let program = program();
    let [cpu, on_host] =
        [DeviceChoice::Cpu, DeviceChoice::Cuda].map(|device| context(&program, device, |_| {}));
    let teams = [Team::Block, Team::Cluster, Team::Grid].map(|team| (Form::Persistent, Some(team)));
    let regions = Vec::from_iter(teams.into_iter().chain([(Form::Graph, None)]).map(|(form, team)| {
        let change =
            |own: &mut RunOptions| (own.control, own.form, own.team) = (Control::Device, Some(form), team);
        (context(&program, DeviceChoice::Cuda, change), form, team)
    }));
    for shape in [SHAPES[0], SHAPES[2], [24, 1030, 680], SHAPES[3]] {
        let expected = result(&on_host, "repeated", shape);
        assert!(expected.agrees_with(&result(&cpu, "repeated", shape), 1e-2), "{shape:?}");
        for (region, form, team) in &regions {
            let before = region.counts().regions;
            assert!(
                result(region, "repeated", shape).bytes() == expected.bytes(),
                "{shape:?} {form:?} {team:?}"
            );
            assert!(region.counts().regions > before, "{form:?} {team:?}");
        }
    }
}
