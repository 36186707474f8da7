//! What becomes of finished plans: their CUDA, what is known of their versions, and what the verifier refuses.

use std::path::Path;

use syncut_codegen::cuda::{Build, Style, Variant, generate};
use syncut_codegen::plan::{Atom, DeviceOp, HostOp, Instr, Plan, Schedule, Shape, verify};
use syncut_codegen::tailor::generate_region;
use syncut_codegen::{Options, compile};

fn plan(fixture: &str) -> Plan {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../fixtures/{fixture}.fut_gpu"));
    let program = syncut_ir::parse(&std::fs::read_to_string(path).unwrap()).unwrap();
    compile(&program, &[program.entry_named("main").unwrap()], &Options::default()).unwrap()
}

#[test]
fn each_schedule_and_each_form_gives_its_snapshot() {
    let (rows, cooling) = (plan("choices/row_sums"), plan("passes/libraries/cooling"));
    let mut sources = std::collections::BTreeMap::new();
    for plan in [&cooling, &rows] {
        for kernel in plan.kernels.values() {
            let name = match kernel.schedule {
                Schedule::Threads { .. } => "threads",
                Schedule::Blocks { .. } => "blocks",
                Schedule::Reduce(_) => "reduce",
                Schedule::Scan(_) => "scan",
            };
            sources.entry(name).or_insert_with(|| generate(plan, kernel, Build::Compact).0);
        }
    }
    for (name, shape) in [("persistent", Shape::Narrow), ("graph", Shape::Graph)] {
        let region = cooling.outermost_regions().into_iter().next().unwrap();
        let variant = Variant::whole(&cooling, region, Style::new(shape, Build::Compact, false));
        sources.insert(name, generate_region(&cooling, &variant).0);
    }
    assert_eq!(sources.len(), 6);
    for (name, source) in sources {
        // The templates before that are the same for every program.
        let own =
            source.lines().skip_while(|line| !(line.starts_with("struct ") && line.ends_with("_code {")));
        insta::assert_snapshot!(name, own.collect::<Vec<_>>().join("\n"));
    }
}

#[test]
fn only_versions_without_floats_are_known_to_keep_their_bits() {
    let known = |fixture| Vec::from_iter(plan(fixture).thresholds.iter().map(|own| own.keeps_bits));
    // The first of these also has an operator that picks a winner.
    assert_eq!(known("workloads/decode"), [false, true]);
    assert_eq!(known("workloads/sinkhorn"), [false; 6]);
}

#[test]
fn the_verifier_refuses_each_kind_of_broken_plan() {
    type Damage = fn(&mut Plan);
    fn thread(plan: &mut Plan) -> &mut Vec<Instr<DeviceOp>> {
        plan.kernels.values_mut().next().unwrap().schedule.blocks_mut().into_iter().next().unwrap()
    }
    fn host(plan: &mut Plan) -> &mut Vec<Instr<HostOp>> {
        &mut plan.host_funcs.values_mut().next().unwrap().body
    }
    let damages: [(&str, Damage); 5] = [
        ("a read before the write", |plan| thread(plan).reverse()),
        ("a barrier in one thread", |plan| thread(plan).push(Instr::Op(DeviceOp::Barrier))),
        ("an integer among floats", |plan| {
            for instr in thread(plan) {
                if let Instr::Compute { args, .. } = instr {
                    args[0] = Atom::ONE;
                }
            }
        }),
        ("a kernel without its parameters", |plan| plan.kernels.values_mut().next().unwrap().params.clear()),
        ("a use after the release", |plan| {
            let buffer = plan.host_funcs.values().next().unwrap().params[0];
            host(plan).insert(0, Instr::Op(HostOp::Release(buffer)));
        }),
    ];
    let mut report = String::new();
    for (name, damage) in damages {
        let mut plan = plan("passes/loads/neighbours");
        assert_eq!(verify(&plan), Ok(()));
        damage(&mut plan);
        report += &format!("{name}: {}\n", verify(&plan).expect_err(name));
    }
    insta::assert_snapshot!(report);
}
