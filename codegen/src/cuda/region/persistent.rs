//! A region as one kernel, whose blocks all run at once.

use std::collections::BTreeSet;

use super::writer::RegionWriter;
use super::{CompiledRegion, GraphKernel};
use crate::plan::{Atom, Shape};

pub(super) fn write(
    mut writer: RegionWriter<'_>,
    shape: Shape,
    threads: u32,
    facts: &mut CompiledRegion,
) -> String {
    let (region, name, sizes) = (writer.region, writer.name.clone(), writer.sizes.clone());
    writer.out.open(&format!("struct {name}_code {{"));
    writer.parameters();
    writer.out.open("DEVICE bool run() const {");
    writer.out.line(&format!("__shared__ __align__(16) Replica{sizes} own;"));
    writer.out.line(&format!("Grid{sizes} grid{{visit, own}};"));
    writer.out.line("grid.begin();");
    writer.out.line("u32 resume = RESUMES ? visit.resume : 0;");
    for reg in
        writer.registers(&region.body).into_iter().chain(region.outputs.clone()).collect::<BTreeSet<_>>()
    {
        let input = match writer.constants.get(reg) {
            Some(&value) => writer.out.atom(Atom::Const(value)),
            None => region.inputs.binary_search(&reg).map_or(String::new(), |at| format!("input{at}")),
        };
        let line = format!("{} {}{{{input}}};", writer.out.type_name(reg), writer.out.reg(reg));
        writer.out.line(&line);
    }
    for divisor in writer.phases.values().flat_map(|phase| phase.divisors.clone()).collect::<BTreeSet<_>>() {
        let line = format!("const u64 {0}_reciprocal = reciprocal({0});", writer.out.reg(divisor));
        writer.out.line(&line);
    }
    writer.declare_held();
    writer.block(&region.body);
    writer.finish();
    writer.out.close("}");
    writer.out.close("};");
    let resident = shape.blocks_per_processor();
    writer.out.open(&format!(
        "extern \"C\" __global__ void __launch_bounds__({threads}, {resident}) {name}(const {name}_code k) {{"
    ));
    writer.out.line("if (k.visit.launch.is_cancelled()) return;");
    writer.out.line("k.run();");
    writer.out.line("end_team();");
    writer.out.close("}");

    let shared_bytes =
        writer.phases.values().map(|phase| phase.shared_bytes).fold(writer.shared_bytes, u32::max);
    facts.kernels.push(GraphKernel { name, threads, shared_bytes, most_blocks: Some(resident) });
    facts.saved_words =
        region.checkpoints.values().map(|checkpoint| checkpoint.saved.len() as u64).max().unwrap_or(0);
    writer.out.finish()
}
