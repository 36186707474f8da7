//! Writes device code: the members of a kernel's struct, and the statements of a device function.

use rustc_hash::FxHashSet;
use syncut_ir::PrimType;

use super::calls::{self, Frames};
use super::code::Writer;
use super::facts::{Build, Compiled, last_load, tuple_layout, types_of};
use super::widths::Widths;
use super::{abi, tallies, unrolling};
use crate::plan::{
    Atom, Block, BlockScan, Code, DeviceOp, Effects, Instr, Kernel, Plan, Reg, Schedule, Space, ops, slot,
    walk,
};

/// A parallel loop of up to this many rounds is unrolled, so that its loads overlap.
const MOST_UNROLLED_ROUNDS: i64 = 8;

/// What the operations of some device code must know of their surroundings.
#[derive(Clone, Copy)]
pub(super) struct Surroundings<'a> {
    /// The threads in a block, if that is a constant.
    threads: Option<u32>,
    /// The size of the block's arrays, if they may not fit its shared memory.
    spilled_bytes: Option<Atom>,
    /// The numbers of points that fit 32 bits.
    counts: &'a [Atom],
    /// The buffers that the block may have a copy of.
    tallies: &'a [Reg],
    /// In a function that calls itself.
    frames: Option<&'a Frames>,
}

/// Writes the members of a kernel's struct.
pub(super) struct DeviceWriter<'a> {
    pub out: Writer<'a>,
    around: Surroundings<'a>,
    counters: &'a [usize],
}

impl<'a> DeviceWriter<'a> {
    pub fn for_kernel(plan: &'a Plan, kernel: &Kernel, facts: &'a Compiled) -> Self {
        let mut out = Writer::for_threads(plan, kernel.exact, 1);
        (out.divisors, out.first_message) = (&facts.divisors, facts.first_message);
        (out.read_only, out.streamed) = (&facts.read_only, &facts.streamed);
        if facts.build == Build::Compact {
            out.unrolled = unrolling::loops(kernel);
            out.widths = Widths::of(kernel, plan, &out.unrolled);
        }
        out.line("Launch launch;");
        for &param in &kernel.params {
            let line = format!("alignas(8) {} {};", out.type_name(param), out.reg(param));
            out.line(&line);
        }
        for &divisor in &facts.divisors {
            let line = format!("u64 {}_reciprocal;", out.reg(divisor));
            out.line(&line);
        }
        tallies::write_members(&mut out, &facts.tallies);
        out.follow(&facts.routes);
        if !facts.routes.member.is_empty() {
            out.line(&facts.routes.member);
        }
        if let Some(threads) = facts.threads.filter(|&threads| threads != abi::THREADS) {
            out.line(&format!("// In blocks of {threads}."));
        }
        if kernel.thread_bytes != Atom::ZERO {
            scratch_holders(&mut out, kernel, facts);
        }
        let spilled_bytes = facts.may_spill.then_some(kernel.block_bytes);
        let around = Surroundings {
            threads: facts.threads,
            spilled_bytes,
            counts: &facts.counts,
            tallies: &facts.tallies,
            frames: None,
        };
        Self { out, around, counters: &facts.counters }
    }

    /// The number of points, and the type that numbers them.
    pub fn count(&mut self, count: Atom) {
        self.out.line(&format!("typedef {} Point;", self.around.counter(count)));
        self.getter("i64", "count", count);
    }

    /// The code for one point.
    pub fn thread(&mut self, index: Reg, body: &Block<DeviceOp>, batch: usize) {
        let rooms = ops(body).filter(|op| matches!(op, DeviceOp::Reserve { space: Space::Lanes { .. }, .. }));
        self.out.line(&format!("static constexpr int BATCH = {batch}, ROOMS = {};", rooms.count()));
        let head = "template <class Next> DEVICE bool thread(i64 point, Room* rooms, Next next)";
        self.begin(head, &[(index, "point".into())], body, true);
        self.overlapping(body, batch > 1);
        self.end(&[]);
    }

    /// The code for one element of a reduction or scan.
    pub fn element(&mut self, inputs: &[(Reg, String)], code: &Code, overlaps: bool) {
        let head = "template <class Next> DEVICE bool element(i64 segment, i64 position, i64 point, Tuple& out, Next next)";
        self.begin(head, inputs, &code.body, false);
        self.overlapping(&code.body, overlaps);
        self.end(&code.results);
    }

    /// If it `overlaps`, the code calls `next` after its last load, which may run further points.
    fn overlapping(&mut self, body: &Block<DeviceOp>, overlaps: bool) {
        let (before, after) = body.split_at(last_load(body).filter(|_| overlaps).map_or(0, |last| last + 1));
        self.around.statements(&mut self.out, before);
        if overlaps {
            self.out.line("next();");
        }
        self.around.statements(&mut self.out, after);
    }

    pub fn getter(&mut self, ty: &str, name: &str, value: Atom) {
        let value = self.out.atom(value);
        self.out.line(&format!("DEVICE {ty} {name}() const {{ return {value}; }}"));
    }

    /// A member function. `inputs` are registers and what they start as; `results` go into `out`.
    pub fn function(
        &mut self,
        signature: &str,
        inputs: &[(Reg, String)],
        body: &Block<DeviceOp>,
        results: &[Atom],
    ) {
        self.begin(&format!("DEVICE {signature}"), inputs, body, false);
        self.around.statements(&mut self.out, body);
        self.end(results);
    }

    fn begin(&mut self, head: &str, inputs: &[(Reg, String)], body: &Block<DeviceOp>, has_rooms: bool) {
        let out = &mut self.out;
        out.open(&format!("{head} const {{"));
        for (reg, value) in inputs {
            let line = format!("{} {} = {value};", out.type_name(*reg), out.reg(*reg));
            out.line(&line);
        }
        declare(out, body, &[], has_rooms);
    }

    fn end(&mut self, results: &[Atom]) {
        let out = &mut self.out;
        if !results.is_empty() {
            let field = |(at, &result)| match self.counters.contains(&at) {
                true => format!("i32({})", out.atom(result)),
                false => out.atom(result),
            };
            let results = Vec::from_iter(results.iter().enumerate().map(field));
            out.line(&format!("out = {{{}}};", results.join(", ")));
        }
        out.line("return true;");
        out.close("}");
    }
}

/// Says among how many the scratch memory is shared out, and which of them runs a point. A launch has no more threads
/// than it needs, and may have shared memory stand in. But a phase may have far fewer points than its team has threads, and then only those have any.
fn scratch_holders(out: &mut Writer<'_>, kernel: &Kernel, facts: &Compiled) {
    // If the compiler knows that it is shared memory, it needs no generic addresses.
    let scratch = if facts.is_on_chip { "nullptr" } else { "launch.scratch" };
    out.line(&format!("DEVICE char* scratch() const {{ return {scratch}; }}"));
    let (holders, holder) = match kernel.scratch_users().filter(|_| facts.is_phase) {
        // Only a launch of very few points has fewer threads in its block.
        None if facts.is_on_chip && kernel.schedule.operands()[0].known() >= Some(abi::THREADS.into()) => {
            ("THREADS".into(), "threadIdx.x")
        }
        None if !facts.is_phase => {
            ("scratch() ? all_threads() : blockDim.x".into(), "scratch() ? own_thread() : threadIdx.x")
        }
        None => ("all_threads()".into(), "own_thread()"),
        Some([blocks, _]) if matches!(kernel.schedule, Schedule::Blocks { .. }) => {
            (format!("sc_smin(i64({}), i64(gridDim.x)) * blockDim.x", out.atom(blocks)), "own_thread()")
        }
        Some([a, b]) => (
            format!("sc_smin(i64({}) * {}, all_threads())", out.atom(a), out.atom(b)),
            "holders() < all_threads() ? point : own_thread()",
        ),
    };
    out.line(&format!("DEVICE i64 holders() const {{ return {holders}; }}"));
    out.line(&format!("DEVICE i64 holder(i64 point) const {{ return {holder}; }}"));
}

/// The members of a struct.
pub(super) fn tuple_fields(fields: &[PrimType]) -> String {
    fields.iter().enumerate().map(|(i, field)| format!(" {field} v{i};")).collect()
}

/// Declares every register but `params` at the top, since one may be set in a branch and read after it. Code
/// that `has_rooms` keeps its memory on the heap from one point to the next.
pub(super) fn declare(out: &mut Writer<'_>, body: &Block<DeviceOp>, params: &[Reg], has_rooms: bool) {
    let mut declared: FxHashSet<_> = params.iter().copied().collect();
    for instr in walk(body) {
        for reg in instr.writes().into_iter().filter(|&reg| declared.insert(reg)) {
            let (ty, name, element) = (out.type_name(reg), out.reg(reg), out.plan.registers[reg].element());
            let room = match instr.op() {
                Some(&DeviceOp::Reserve {
                    dst, count, space: Space::Local | Space::Private { .. }, ..
                }) if dst == reg => {
                    format!("{element} {name}_room[{}]; ", count.known().unwrap_or(0).max(1))
                }
                Some(&DeviceOp::Reserve { dst, space: Space::Lanes { .. }, .. }) if dst == reg => {
                    match has_rooms {
                        true => format!("Room& {name}_room = *rooms++; "),
                        false => format!("Room {name}_room; "),
                    }
                }
                Some(DeviceOp::Reserve { space: Space::Heap { .. }, .. }) => {
                    format!("i64 {name}_room = -1; ")
                }
                _ => String::new(),
            };
            out.line(&format!("{room}{ty} {name};"));
        }
    }
}

impl<'a> Surroundings<'a> {
    pub fn in_func(frames: Option<&'a Frames>) -> Self {
        Self { threads: None, spilled_bytes: None, counts: &[], tallies: &[], frames }
    }

    fn counter(self, count: Atom) -> &'static str {
        if self.counts.contains(&count) { "i32" } else { "i64" }
    }

    pub fn statements(self, out: &mut Writer<'_>, code: &[Instr<DeviceOp>]) {
        out.statements(code, &|out, op| self.op(out, op));
    }

    fn nested(self, out: &mut Writer<'_>, open: &str, code: &[Instr<DeviceOp>]) {
        out.nested(open, code, &|out, op| self.op(out, op));
    }

    fn op(self, out: &mut Writer<'_>, op: &DeviceOp) {
        let last_line = match *op {
            DeviceOp::Load { dst, buffer, position } => return out.load(dst, buffer, position),
            DeviceOp::Store { buffer, position, value } => return out.store(buffer, position, value),
            DeviceOp::Reserve { dst, count, space, .. } => self.reservation(out, dst, count, space),
            DeviceOp::Atomic { buffer, position, value, .. } if self.tallies.contains(&buffer) => {
                format!("{0}_tally.add({0}, {1}, {2});", out.reg(buffer), out.atom(position), out.atom(value))
            }
            DeviceOp::Atomic { op, buffer, position, value } => {
                let name = op.operator().stem().trim_end_matches("_nw");
                format!("atomic_{name}(&{}, {});", out.element(buffer, position), out.atom(value))
            }
            DeviceOp::Exchange { buffer, position, value, operands, ref body, new } => {
                let (place, ty, value) =
                    (out.element(buffer, position), out.type_name(value), out.atom(value));
                let [left, right] = operands.map(|operand| out.reg(operand));
                let open = format!(
                    "if (!exchange<{ty}>(&{place}, {value}, [&]({ty} left, {ty} right, {ty}& next) {{ {left} = left, {right} = right;"
                );
                self.nested(out, &open, body);
                format!("  next = {}; return true; }})) return false;", out.atom(new))
            }
            DeviceOp::Locked { key, ref body, selects: true, locks } => {
                let call = match locks {
                    Some(locks) => format!("select_under<true>((u32*)&{}", out.element(locks, key)),
                    None => format!("select_under<false>(launch.lock({})", out.atom(key)),
                };
                self.selection(out, &call, body)
            }
            DeviceOp::Locked { key, ref body, .. } => {
                let open = format!("if (!launch.locked({}, [&] {{", out.atom(key));
                self.nested(out, &open, body);
                "  return true; })) return false;".into()
            }
            DeviceOp::Trace { message, value } => {
                format!("launch.trace({}, {});", slot(message) - out.first_message, out.atom(value))
            }
            DeviceOp::Call(ref call) => return calls::write_call(out, call, self.frames),
            DeviceOp::ParallelFor { index, count, ref body, joins } => {
                self.parallel_for(out, index, count, body, joins).into()
            }
            DeviceOp::Scan(ref scan) => return self.scan(out, scan),
            DeviceOp::Barrier => "__syncthreads();".into(),
        };
        out.line(&last_line);
    }

    /// Gives the line that closes it.
    fn selection(self, out: &mut Writer<'_>, call: &str, body: &[Instr<DeviceOp>]) -> String {
        let is_store = |instr: &Instr<DeviceOp>| matches!(instr, Instr::Op(DeviceOp::Store { .. }));
        let (stores, decision): (Vec<_>, Vec<_>) = body.iter().cloned().partition(is_store);
        let differs = |op: &DeviceOp| match *op {
            DeviceOp::Store { buffer, position, value } => {
                format!(
                    "to_word({}) != to_word({}({}))",
                    out.element(buffer, position),
                    out.type_name(value),
                    out.atom(value)
                )
            }
            _ => unreachable!("these are the stores"),
        };
        let changes = Vec::from_iter(ops(&stores).map(differs)).join(" || ");
        self.nested(out, &format!("{call}, [&] {{"), &decision);
        self.nested(out, &format!("  return {changes}; }}, [&] {{"), &stores);
        "});".into()
    }

    fn reservation(self, out: &mut Writer<'_>, dst: Reg, count: Atom, space: Space) -> String {
        let (name, element) = (out.reg(dst), out.plan.registers[dst].element());
        match space {
            Space::Local => format!("{name} = {name}_room;"),
            Space::Private { stride, .. } => format!("{name} = {name}_room; {} = 0;", out.reg(stride)),
            Space::Thread { offset, stride } => {
                let (offset, stride) = (out.atom(offset), out.reg(stride));
                format!(
                    "{stride} = holders(); {name} = thread_memory<{element}>(scratch(), {offset}, holders(), holder(point));"
                )
            }
            Space::Block { offset } => {
                let memory = match self.spilled_bytes {
                    Some(bytes) => format!("launch.block_memory({})", out.atom(bytes)),
                    None => "shared_memory".into(),
                };
                format!("{name} = ({element}*)({memory} + {});", out.atom(offset))
            }
            Space::Lanes { stride } => {
                let (count, stride) = (out.atom(count), out.reg(stride));
                out.line(&format!(
                    "if (!launch.reserve_in_lanes<{element}>(point, {name}_room, {count})) return false;"
                ));
                format!("{name} = ({element}*){name}_room.start; {stride} = {name}_room.stride;")
            }
            Space::Heap { is_fresh } => {
                if is_fresh {
                    out.line(&format!("{name}_room = -1;"));
                }
                format!("if (!launch.reserve(point, {name}, {name}_room, {})) return false;", out.atom(count))
            }
        }
    }

    fn scan(self, out: &mut Writer<'_>, scan: &BlockScan) {
        let BlockScan { arrays, count, length, left, right, operator } = scan;
        let (mut loads, mut stores, mut operands) = (Vec::new(), String::new(), String::new());
        for (i, ((&array, &left), &right)) in arrays.iter().zip(left).zip(right).enumerate() {
            loads.push(format!("{}[at]", out.reg(array)));
            stores += &format!(" {} = value.v{i};", loads[i]);
            operands += &format!(" {} = left.v{i}, {} = right.v{i};", out.reg(left), out.reg(right));
        }
        let types = types_of(out.plan, left);
        let (alignment, fields) = (tuple_layout(&types).1, tuple_fields(&types));
        out.open("{");
        out.line(&format!("struct alignas({alignment}) Tuple {{{fields} }};"));
        out.line(&format!("auto load = [&](i64 at) {{ return Tuple{{{}}}; }};", loads.join(", ")));
        out.line(&format!("auto store = [&](i64 at, Tuple value) {{{stores} }};"));
        let open = format!("auto combine = [&](Tuple left, Tuple right, Tuple& out) {{{operands}");
        self.nested(out, &open, &operator.body);
        let results: Vec<_> = operator.results.iter().map(|&result| out.atom(result)).collect();
        out.line(&format!("  out = {{{}}}; return true; }};", results.join(", ")));
        // Shared memory holds far fewer elements than 32 bits can count.
        let index = if self.spilled_bytes.is_some() { "u64" } else { "u32" };
        let (is_segmented, count, length) = (count != length, out.atom(*count), out.atom(*length));
        out.line(&format!(
            "if (!scan_in_block<{index}, {is_segmented}>({count}, {length}, load, store, combine)) return false;"
        ));
        out.close("}");
    }

    /// Gives the line that closes it. A thread that fails must still reach the barrier, which then tells the others.
    fn parallel_for(
        self,
        out: &mut Writer<'_>,
        index: Reg,
        count: Atom,
        body: &Block<DeviceOp>,
        joins: bool,
    ) -> &'static str {
        let runner = match (count.known(), self.threads.map(i64::from)) {
            (Some(count), Some(threads)) if (1..=MOST_UNROLLED_ROUNDS * threads).contains(&count) => {
                format!("spread<{count}, {threads}>(")
            }
            _ => format!("spread_as<{}>({}, ", self.counter(count), out.atom(count)),
        };
        let (open, close) = match (Effects::of(body, &out.plan.device_funcs).may_fail, joins) {
            (true, _) => ("if (!__syncthreads_and(", "  return true; }))) return false;"),
            (false, true) => ("", "  return true; }); __syncthreads();"),
            (false, false) => ("", "  return true; });"),
        };
        let index = out.reg(index);
        self.nested(out, &format!("{open}{runner}[&](i64 index) {{ {index} = index;"), body);
        close
    }
}
