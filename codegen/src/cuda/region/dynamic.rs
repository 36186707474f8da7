//! A region as one kernel that runs the host's code as it stands, with its calls, its releases and its recursion.
//!
//! Barriers follow from what has really been touched. Each kernel is compiled once, wherever it is launched.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use syncut_ir::{CALL_DEPTH_LIMIT, ScalarOp};

use super::steps::{self, Register, Steps};
use super::{CompiledRegion, GraphKernel, Style};
use crate::cuda::code::Writer;
use crate::cuda::schedule::{self, Turn};
use crate::cuda::{Compiled, Structs, abi, scalar};
use crate::passes::regions::RESERVED_SHARED_BYTES;
use crate::plan::{
    Atom, Combining, Distribution, Form, HostOp, Kernel, Plan, Region, RegionId, Schedule, ops, slot,
};

/// The bytes of the tables for each array, and the fewest and the most arrays whose entries are on the chip.
const ENTRY_BYTES: i64 = 48;
const CAPACITY: (i64, i64) = (64, 2048);
/// At least the rest of the interpreter's state, beside its words and registers.
const STATE_BYTES: i64 = 512;
/// The room of each block in each of the workspace's areas: a tuple of the most scalars, and a flag.
const AREA_BYTES: u64 = 8 * (Combining::MOST_SCALARS as u64 + 1);

/// What all dynamic regions call.
pub(in crate::cuda) fn templates() -> String {
    let (pool, interpreter) = (include_str!("pool.cuh"), include_str!("dynamic.cuh"));
    format!(
        "\nconstexpr u32 CALL_DEPTH = {CALL_DEPTH_LIMIT};\n{}\n{pool}\n{interpreter}",
        steps::operations()
    )
}

pub(super) fn write(plan: &Plan, id: RegionId, style: Style, structs: &mut Structs) -> CompiledRegion {
    let (region, code, name) = (&plan.regions[id], plan.fallback_of(id), format!("region_{}", slot(id)));
    let funcs = plan.callees(code);
    let bodies = funcs.iter().map(|&func| &plan.host_funcs[func].body[..]).chain([code]);
    let launches = bodies
        .flat_map(ops)
        .filter_map(|op| if let HostOp::Launch { kernel, .. } = *op { Some(kernel) } else { None });
    let (mut functions, mut phases) = (Vec::<String>::new(), BTreeMap::new());
    for id in BTreeSet::from_iter(launches) {
        let function = phase(plan, &plan.kernels[id], style, structs);
        phases.insert(id, functions.iter().position(|known| *known == function).unwrap_or(functions.len()));
        functions.extend((phases[&id] == functions.len()).then_some(function));
    }
    let kernels = Vec::from_iter(phases.keys().map(|&id| &plan.kernels[id]));
    let most = plan.target.shared_bytes;
    let offset =
        kernels.iter().map(|kernel| kernel.block_bytes.known().unwrap_or(most).min(most)).max().unwrap_or(0);
    let (offset, mut steps) = ((offset + 15) / 16 * 16, Steps::new(plan, region, (code, &funcs), &phases));
    let ends = ends(plan, region, &mut steps);

    // An operation may look at the step after it.
    let (count, words, registers) = (steps.code.len() as i64 + 1, steps.words, steps.registers.len());
    let fixed = STATE_BYTES + 8 * (words + registers) as i64;
    let room = plan.target.chip_bytes - offset - 2 * RESERVED_SHARED_BYTES - fixed;
    let is_on_chip = 2 * 8 * count <= room;
    let own_steps = 8 * if is_on_chip { count } else { 1 };
    let capacity =
        ((room - own_steps) / ENTRY_BYTES).clamp(CAPACITY.0, CAPACITY.1).max(region.inputs.len() as i64 + 4);
    let (bytes, threads) = (fixed + own_steps + capacity * ENTRY_BYTES, Region::THREADS);

    let text = &mut structs.text;
    let code: String = steps
        .code
        .iter()
        .map(|[operation, a, b, dst]| format!("{{{operation}, {a}, {b}, {dst}}}, "))
        .collect();
    _ = writeln!(
        text,
        "\n__device__ const Step {name}_steps[{count}] = {{{code}}};\nstruct {name}_code {{\n{ends}"
    );
    _ = writeln!(
        text,
        "  static constexpr u32 STEPS = {count}, IS_ON_CHIP = {is_on_chip}, WORDS = {words}, REGISTERS = {registers}, CAPACITY = {capacity}, OFFSET = {offset};"
    );
    _ = writeln!(text, "  static DEVICE const Step* steps() {{ return {name}_steps; }}");
    let arithmetic: String = steps
        .arithmetic
        .iter()
        .enumerate()
        .map(|(kind, &op)| format!(" case {kind}: return {};", computation(op)))
        .collect();
    _ = writeln!(
        text,
        "  static DEVICE u64 compute(u32 kind, u64 a, u64 b, const u64& c) {{ switch (kind) {{{arithmetic} }} return 0; }}"
    );
    for (number, function) in functions.iter().enumerate() {
        _ = writeln!(
            text,
            "  static DEVICE bool work{number}(Grid<1, 1>& grid, const u64* words) {{ {function} return true; }}"
        );
        _ = writeln!(
            text,
            "  static __device__ __noinline__ u32 phase{number}(u32 meetings) {{ auto grid = grid_after(meetings); \
             return work{number}(grid, ((Machine<{name}_code>*)(shared_memory + OFFSET))->words) ? grid.meetings : STOPPED; }}"
        );
    }
    let cases: String = (0..functions.len())
        .map(|number| format!(" case {number}: return phase{number}(meetings);"))
        .collect();
    _ = write!(
        text,
        "  static DEVICE u32 run(u32 phase, u32 meetings) {{ switch (phase) {{{cases} }} return STOPPED; }}\n}};\n\
         static_assert(sizeof(Machine<{name}_code>) <= {bytes}, \"the launcher's layout\");\n\
         extern \"C\" __global__ void __launch_bounds__({threads}, 1) {name}(const {name}_code k) {{\n  \
         if (k.visit.launch.is_cancelled()) return;\n  run_dynamic(k);\n  end_team();\n}}\n"
    );
    CompiledRegion {
        workspace_bytes: 4 * AREA_BYTES,
        needs_zeros: true,
        scanned_scalars: kernels.iter().map(|kernel| super::scanned_in_order(kernel)).max().unwrap_or(0),
        uses_heap: kernels.iter().any(|kernel| kernel.effects.uses_heap),
        home_bytes: 64 + bytes as u64,
        kernels: vec![GraphKernel {
            name,
            threads: threads as u32,
            shared_bytes: (offset + bytes) as u32,
            most_blocks: Some(1),
        }],
        ..CompiledRegion::default()
    }
}

/// The word that an operation makes of the words `a`, `b` and `c`.
fn computation(op: ScalarOp) -> String {
    let args = ["a", "b", "c"][..op.arity()]
        .iter()
        .enumerate()
        .map(|(at, word)| format!("from_word<{}>({word})", op.operand_type(at)));
    format!("to_word({}({}))", op.result_type(), scalar::expression(op, &Vec::from_iter(args), true))
}

/// The members that the launcher fills in, and the functions that fill the registers at the start and the mailbox at the end.
fn ends(plan: &Plan, region: &Region, steps: &mut Steps<'_>) -> String {
    let mut out = Writer::for_region(plan);
    out.open("  Visit visit;");
    for (at, &input) in region.inputs.iter().enumerate() {
        out.line(&format!("alignas(8) {} input{at};", out.type_name(input)));
    }
    out.open("template <class M> DEVICE void enter(M& machine) const {");
    for (number, &register) in steps.registers.iter().enumerate() {
        let word = match register {
            Register::Value(Atom::Const(value)) => format!("{}ull", value.bits()),
            Register::Value(Atom::Reg(reg)) => match region.inputs.binary_search(&reg) {
                Ok(at) if plan.is_buffer(reg) => format!("machine.pool.adopt(input{at})"),
                Ok(at) => format!("to_word(input{at})"),
                Err(_) => continue,
            },
            Register::Threads => "all_threads()".into(),
            Register::Blocks => "gridDim.x".into(),
            _ => continue,
        };
        out.line(&format!("machine.r[{number}] = {word};"));
    }
    out.close("}");
    out.open("template <class M> static DEVICE void finish(const M& machine, volatile u64* outputs) {");
    for (&output, at) in region.outputs.iter().zip((0..).step_by(abi::mailbox::DYNAMIC_WORDS)) {
        let word = format!("machine.r[{}]", steps.number(output));
        out.line(&if plan.is_buffer(output) {
            format!("machine.output(outputs + {at}, {word});")
        } else {
            format!("outputs[{at}] = {word};")
        });
    }
    out.close("}");
    out.finish()
}

/// The statements that run a kernel.
fn phase(plan: &Plan, kernel: &Kernel, style: Style, structs: &mut Structs) -> String {
    let mut compiled = Compiled::for_phase(plan, kernel, style.build, &|_| false);
    if let Schedule::Blocks { .. } = kernel.schedule {
        compiled.threads = Some(Region::THREADS as u32);
    }
    let name = structs.name(plan, kernel, &compiled);
    // A reduction's counters must stay zeros, so scans have other areas.
    let offset = if let Schedule::Scan(_) = kernel.schedule { 2 * AREA_BYTES } else { 0 };
    let turn = Turn {
        form: Form::Persistent,
        distribution: Distribution::Divided,
        name,
        offset,
        bytes: AREA_BYTES,
        has_passes: false,
    };
    let (steps, order) = (
        schedule::with(plan, kernel, |mapping| mapping.steps(&turn)).join(" "),
        steps::parameters(plan, kernel).concat(),
    );
    let word =
        |register: Register| order.iter().position(|&own| own == register).map(|at| format!("words[{at}]"));
    let param = |&param: &_| {
        let how = if plan.is_buffer(param) { "in_device_memory" } else { "from_word" };
        format!(", {how}<{}>({})", plan.registers[param].element(), word(param.into()).unwrap_or_default())
    };
    let params: String = kernel.params.iter().map(param).collect();
    let [scratch, mut spill] = [0, 1]
        .map(|room| word(Register::Room(room)).map_or("nullptr".into(), |word| format!("(void*){word}")));
    if kernel.may_spill {
        let bytes = word(kernel.block_bytes.into())
            .unwrap_or_else(|| kernel.block_bytes.known().unwrap_or(0).to_string());
        spill = format!("i64({bytes}) > {} ? {spill} : nullptr", plan.target.shared_bytes);
    }
    let leaving = if kernel.effects.uses_heap { " leave_heap(k.launch.context);" } else { "" };
    format!("const {}_code k{{grid.launch({scratch}, {spill}){params}}}; {steps}{leaving}", turn.name)
}
