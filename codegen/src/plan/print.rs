//! The text form of a plan. It is for people and for snapshots, and nothing reads it back.

use std::fmt::{self, Display, Formatter, Write};

use syncut_ir::{Origin, descend};

use super::atom::{Atom, Reg, RegType};
use super::call::{Call, Func};
use super::device::{Code, DeviceOp, Space};
use super::host::HostOp;
use super::instr::Instr;
use super::kernel::{Combining, Kernel, Matrices, Schedule};
use super::region::{AllocationId, CheckpointId, Distribution, Dynamism, Region, RegionOp};
use super::{Home, MessageId, Plan, slot};

/// Indentation stops growing here, so that the text stays linear in the size of the code.
const DEEPEST_INDENT: usize = 32;

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reg(reg) => write!(f, "r{}", slot(*reg)),
            Self::Const(value) => value.fmt(f),
        }
    }
}

impl Display for RegType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(ty) => ty.fmt(f),
            Self::Buffer(ty) => write!(f, "*{ty}"),
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { plan: self, text: String::new(), indent: 0 };
        printer.plan();
        f.write_str(printer.text.trim_start())
    }
}

struct Printer<'a> {
    plan: &'a Plan,
    text: String,
    indent: usize,
}

/// Prints one kind of operation.
type PrintOp<'a, 'b, Op> = &'b dyn Fn(&mut Printer<'a>, &Op);

macro_rules! line {
    ($printer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $printer.line(&text)
    }};
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn names(regs: &[Reg]) -> String {
    list(regs.iter().map(|&reg| Atom::Reg(reg)))
}

fn element(buffer: Reg, position: Atom) -> String {
    format!("{}[{position}]", Atom::Reg(buffer))
}

fn place(origin: &Origin) -> String {
    origin.position.map_or(String::new(), |at| format!("  // line {}", at.line))
}

impl<'a> Printer<'a> {
    fn line(&mut self, line: &str) {
        _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.indent.min(DEEPEST_INDENT));
    }

    /// A line, and what is indented below it.
    fn section(&mut self, head: &str, contents: impl FnOnce(&mut Self)) {
        if self.indent == 0 {
            self.line("");
        }
        self.line(head);
        self.indent += 1;
        descend(|| contents(self));
        self.indent -= 1;
    }

    /// Registers with their types, as they are shown where they get a value.
    fn typed(&self, regs: &[Reg]) -> String {
        list(regs.iter().map(|&reg| format!("{}: {}", Atom::Reg(reg), self.plan.registers[reg])))
    }

    fn message(&self, message: MessageId) -> String {
        format!("{:?}", self.plan.messages[message].pieces.join("{}"))
    }

    fn plan(&mut self) {
        let plan = self.plan;
        for entry in &plan.entries {
            line!(self, "entry {:?} = host{}", entry.name, slot(entry.func));
        }
        for threshold in &plan.thresholds {
            line!(
                self,
                "threshold {:?} {} = {}",
                threshold.name,
                self.typed(&[threshold.reg]),
                threshold.default
            );
        }
        if !plan.setup.is_empty() {
            self.section("setup", |this| this.block(&plan.setup, &Self::host_op));
        }
        for (id, func) in plan.host_funcs.iter() {
            self.func(&format!("host{}", slot(id)), func, &Self::host_op);
        }
        for (id, func) in plan.device_funcs.iter() {
            self.func(&format!("device{}", slot(id)), func, &Self::device_op);
        }
        for (id, kernel) in plan.kernels.iter() {
            self.kernel(slot(id), kernel);
        }
        for (id, region) in plan.regions.iter() {
            self.region(slot(id), region);
        }
        for host_loop in &plan.host_loops {
            self.section(&format!("host loop: {}{}", host_loop.reason, place(&host_loop.origin)), |_| {});
        }
    }

    fn func<Op>(&mut self, id: &str, func: &Func<Op>, print_op: PrintOp<'a, '_, Op>) {
        self.section(&format!("{id} {:?} ({})", func.name, self.typed(&func.params)), |this| {
            this.block(&func.body, print_op);
            line!(this, "return {}", list(&func.results));
        });
    }

    fn nested<Op>(&mut self, head: &str, code: &[Instr<Op>], print_op: PrintOp<'a, '_, Op>) {
        self.section(head, |this| this.block(code, print_op));
    }

    fn block<Op>(&mut self, code: &[Instr<Op>], print_op: PrintOp<'a, '_, Op>) {
        for instr in code {
            match instr {
                Instr::Compute { dst, op, args } => {
                    line!(self, "{} = {op}({})", self.typed(&[*dst]), list(&args[..op.arity()]));
                }
                Instr::Set { dst, src } => line!(self, "{} = {src}", self.typed(&[*dst])),
                Instr::If { arms, otherwise } => {
                    for (position, (condition, arm)) in arms.iter().enumerate() {
                        let keyword = if position == 0 { "if" } else { "else if" };
                        self.nested(&format!("{keyword} {condition}"), arm, print_op);
                    }
                    if !otherwise.is_empty() {
                        self.nested("else", otherwise, print_op);
                    }
                }
                Instr::For { id, index, count, body } => {
                    let place = place(&self.plan.loops[*id].origin);
                    self.nested(&format!("for {} < {count}{place}", self.typed(&[*index])), body, print_op);
                }
                Instr::While { id, condition, body } => {
                    let place = place(&self.plan.loops[*id].origin);
                    self.nested(&format!("while {condition}{place}"), body, print_op);
                }
                Instr::Check { condition, message, values } => {
                    line!(self, "check {condition} else {}({})", self.message(*message), list(values));
                }
                Instr::Op(op) => print_op(self, op),
            }
        }
    }

    fn call<Op>(&mut self, side: &str, call: &Call<Op>) {
        let results = if call.results.is_empty() { String::new() } else { self.typed(&call.results) + " = " };
        let frame = call.recursion.as_ref().map_or(String::new(), |recursion| {
            format!("{} frame({})", if recursion.is_tail { " tail" } else { "" }, names(&recursion.frame))
        });
        line!(self, "{results}call {side}{}({}){frame}", slot(call.func), list(&call.args));
    }

    fn host_op(&mut self, op: &HostOp) {
        match op {
            HostOp::Alloc { dst, shape, unspecified, over } => {
                let how = if *unspecified { " unspecified" } else { "" };
                let over: String = over
                    .iter()
                    .map(|input| format!(" over {}", element(input.buffer, input.offset)))
                    .collect();
                line!(self, "{} = alloc[{}]{how}{over}", self.typed(&[*dst]), list(shape));
            }
            HostOp::Literal { dst, literal } => {
                let length = self.plan.literals[*literal].values.len();
                line!(self, "{} = literal{}[{length}]", self.typed(&[*dst]), slot(*literal));
            }
            HostOp::Release(reg) => line!(self, "release {}", Atom::Reg(*reg)),
            HostOp::Fetch { reads, .. } => {
                let read = |read: &super::Read| {
                    format!("{} = {}", self.typed(&[read.dst]), element(read.buffer, read.position))
                };
                line!(self, "fetch {}", list(reads.iter().map(read)));
            }
            HostOp::Await(_) => self.line("await"),
            HostOp::Trace { message, value, .. } => line!(self, "trace {}({value})", self.message(*message)),
            HostOp::TraceArray { message, buffer, position, shape, .. } => {
                let start = element(*buffer, *position);
                line!(self, "trace {}(from {start}, shape [{}])", self.message(*message), list(shape));
            }
            HostOp::Launch { kernel, args } => line!(self, "launch kernel{}({})", slot(*kernel), names(args)),
            HostOp::Call(call) => self.call("host", call),
            HostOp::Foresee(foresight) => {
                let head = format!(
                    "start the next iteration's first {} instructions before the wait, if {}",
                    foresight.prefix,
                    element(foresight.flag, Atom::ZERO)
                );
                self.nested(&head, &foresight.test, &Self::host_op);
            }
            HostOp::Region { region, fallback, .. } => {
                self.nested(&format!("run region{} or else", slot(*region)), fallback, &Self::host_op);
            }
        }
    }

    fn device_op(&mut self, op: &DeviceOp) {
        match *op {
            DeviceOp::Load { dst, buffer, position } => {
                line!(self, "{} = {}", self.typed(&[dst]), element(buffer, position));
            }
            DeviceOp::Store { buffer, position, value } => {
                line!(self, "{} = {value}", element(buffer, position))
            }
            DeviceOp::Reserve { dst, count, space, unspecified } => {
                let (regs, space) = match space {
                    Space::Local => (vec![dst], "local".to_owned()),
                    Space::Private { threads, stride } => {
                        (vec![dst, stride], format!("private to {threads}"))
                    }
                    Space::Thread { offset, stride } => (vec![dst, stride], format!("scratch at {offset}")),
                    Space::Block { offset } => (vec![dst], format!("shared at {offset}")),
                    Space::Lanes { stride } => (vec![dst, stride], "heap in lanes".to_owned()),
                    Space::Heap { is_fresh } => {
                        (vec![dst], if is_fresh { "fresh heap" } else { "heap" }.to_owned())
                    }
                };
                let how = if unspecified { " unspecified" } else { "" };
                line!(self, "{} = reserve[{count}] {space}{how}", self.typed(&regs));
            }
            DeviceOp::Atomic { op, buffer, position, value } => {
                line!(self, "atomic {op}({}, {value})", element(buffer, position));
            }
            DeviceOp::Exchange { buffer, position, value, operands, ref body, new } => {
                let head = format!(
                    "exchange({}, {value}) by ({})",
                    element(buffer, position),
                    self.typed(&operands)
                );
                self.code(&head, body, &[new]);
            }
            DeviceOp::Locked { key, ref body, selects, locks } => {
                let key = locks.map_or(key.to_string(), |locks| format!("{}[{key}]", Atom::from(locks)));
                self.code(&format!("locked {key}{}", if selects { " if it changes" } else { "" }), body, &[])
            }
            DeviceOp::Trace { message, value } => line!(self, "trace {}({value})", self.message(message)),
            DeviceOp::Call(ref call) => self.call("device", call),
            DeviceOp::ParallelFor { index, count, ref body, joins } => {
                let wait = if joins { "" } else { " nowait" };
                self.code(&format!("parallel for {} < {count}{wait}", self.typed(&[index])), body, &[]);
            }
            DeviceOp::Scan(ref scan) => {
                let (arrays, left, right) =
                    (names(&scan.arrays), self.typed(&scan.left), self.typed(&scan.right));
                let head = format!(
                    "scan({arrays})[{}] in segments of {} by ({left}; {right})",
                    scan.count, scan.length
                );
                self.code(&head, &scan.operator.body, &scan.operator.results);
            }
            DeviceOp::Barrier => self.line("barrier"),
        }
    }

    fn code(&mut self, head: &str, body: &[Instr<DeviceOp>], results: &[Atom]) {
        self.section(head, |this| {
            this.block(body, &Self::device_op);
            if !results.is_empty() {
                line!(this, "yield {}", list(results));
            }
        });
    }

    fn kernel(&mut self, number: usize, kernel: &Kernel) {
        let mut head = format!("kernel{number} {} ({})", kernel.purpose, self.typed(&kernel.params));
        for (name, bytes) in [("scratch", kernel.thread_bytes), ("shared", kernel.block_bytes)] {
            if bytes != Atom::ZERO {
                _ = write!(head, " {name}({bytes})");
            }
        }
        let flags = [
            ("may_spill", kernel.may_spill),
            ("exact", kernel.exact),
            ("may_fail", kernel.effects.may_fail),
            ("certifies", kernel.certifies && kernel.effects.may_fail),
            ("traces", kernel.effects.traces),
            ("uses_heap", kernel.effects.uses_heap),
        ];
        for (flag, is_set) in flags {
            if is_set {
                _ = write!(head, " {flag}");
            }
        }
        self.section(&(head + &place(&kernel.origin)), |this| match &kernel.schedule {
            Schedule::Threads { index, count, body } => {
                this.code(&format!("threads {} < {count}", this.typed(&[*index])), body, &[]);
            }
            Schedule::Blocks { index, count, threads, body } => {
                this.code(&format!("blocks {} < {count} of {threads}", this.typed(&[*index])), body, &[]);
            }
            Schedule::Reduce(parts) => this.combining("reduce", parts),
            Schedule::Scan(parts) => this.combining("scan", parts),
        });
    }

    fn combining(&mut self, kind: &str, parts: &Combining) {
        let Combining { segments, length, element, operator, .. } = parts;
        let [segment, position, flat] = [parts.segment, parts.position, parts.flat].map(Atom::Reg);
        let order = if parts.commutative { " commutative" } else { "" };
        line!(self, "{kind}{order} {segment} < {segments}, {position} < {length}, flat {flat}");
        if let Some(Matrices { sides: [rows, columns], factors }) = &parts.matrices {
            let [left, right] = factors.map(|own| {
                let kind = if own.is_plain { "copied" } else { "computed" };
                format!("{kind} {} the sums", if own.is_across { "across" } else { "along" })
            });
            line!(self, "on tiles of {rows} by {columns} matrices, from factors that are {left} and {right}");
        }
        line!(self, "neutral {}", list(&parts.neutral));
        let operands = format!("operator ({}) ({})", self.typed(&parts.left), self.typed(&parts.right));
        for (head, Code { body, results }) in [("element", element), (&*operands, operator)] {
            self.code(head, body, results);
        }
        self.code("store", &parts.store, &[]);
    }

    fn region(&mut self, number: usize, region: &Region) {
        let head = format!("region{number} ({}){}", self.typed(&region.inputs), place(&region.origin));
        self.section(&head, |this| {
            match region.dynamism {
                Dynamism::Never | Dynamism::ForMemory => {}
                Dynamism::ForCode => {
                    this.line("as a persistent kernel, run the host's code instead, since there is so much")
                }
                Dynamism::ForRecursion => this.line("run the host's code, with a stack"),
            }
            this.block(&region.body, &|this, op| this.region_op(region, op));
            line!(this, "return {}", names(&region.outputs));
        });
    }

    fn region_op(&mut self, region: &Region, op: &RegionOp) {
        let saving =
            |checkpoint: CheckpointId| format!("saving({})", names(&region.checkpoints[checkpoint].saved));
        match *op {
            RegionOp::Load { dst, buffer, position } => {
                line!(self, "{} = {}", self.typed(&[dst]), element(buffer, position));
            }
            RegionOp::Alloc(checkpoint, ref made) => {
                self.section(&format!("alloc or hand back, {}", saving(checkpoint)), |this| {
                    for &id in made {
                        this.allocation(region, id);
                    }
                });
            }
            RegionOp::Run(id) => {
                let phase = &region.phases[id];
                let how = match phase.distribution {
                    Distribution::Divided => "divided",
                    Distribution::Repeated => "repeated",
                    Distribution::Deferred => "deferred",
                };
                let fused = if phase.is_independent { "" } else { " fused" };
                line!(self, "phase{} = run kernel{} {how}{fused}", slot(id), slot(phase.kernel));
            }
            RegionOp::Barrier(ref finished) if finished.is_empty() => self.line("grid barrier"),
            RegionOp::Barrier(ref finished) => {
                let phases = finished.iter().map(|&phase| format!("phase{}", slot(phase)));
                line!(self, "grid barrier, then finish {}", list(phases));
            }
            RegionOp::AllReduce(ref finished) => {
                line!(
                    self,
                    "all-reduce {}",
                    list(finished.iter().map(|&phase| format!("phase{}", slot(phase))))
                );
            }
            RegionOp::Pause(checkpoint) => line!(self, "pause if late, {}", saving(checkpoint)),
            RegionOp::Hold(phase) => line!(self, "load the registers of phase{}", slot(phase)),
            RegionOp::Sweep(id) => {
                let stencil = &region.stencils[id];
                let kernels =
                    stencil.stages.values().map(|stage| format!("kernel{}", slot(stage.general.kernel)));
                let outputs = Vec::from_iter(stencil.outputs.iter().map(|pair| pair.1));
                line!(self, "sweep {} times {} into {}", stencil.limit, list(kernels), names(&outputs));
            }
            RegionOp::MeetNeighbours(ref steps) => line!(self, "barrier with the blocks at {}", list(steps)),
        }
    }

    fn allocation(&mut self, region: &Region, id: AllocationId) {
        let allocation = &region.allocations[id];
        let mut text = format!("{} = alloc[{}]", self.typed(&[allocation.dst]), list(&allocation.shape));
        match allocation.home {
            Home::Device => _ = write!(text, " during {:?}", allocation.lifetime),
            Home::Replicas => text += " replicated",
            Home::Owners => text += " with its owners",
            Home::Mirrors(_) => text += " mirrored",
        }
        if !allocation.interfering.is_empty() {
            _ = write!(text, " apart from {}", names(&allocation.interfering));
        }
        self.line(&text);
    }
}
