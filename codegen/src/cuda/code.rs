//! Writes instructions as C++ statements. Every function returns whether it got through without failing.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::descend;

use super::{abi, scalar};
use crate::plan::{Atom, Block, Instr, Kernel, Plan, Reg, RegType, Space, slot};

/// A spread of up to this many rounds is unrolled, so that its loads overlap.
const MOST_UNROLLED_ROUNDS: i64 = 8;
/// Indentation stops growing here, so that the text stays linear in the size of the code.
const DEEPEST_INDENT: usize = 32;

pub(super) struct Writer<'a> {
    plan: &'a Plan,
    /// `None` for a region's own code, which is the host's.
    kernel: Option<&'a Kernel>,
    threads: Option<u32>,
    /// Registers are numbered afresh, so that kernels with the same code have the same text.
    numbers: FxHashMap<Reg, usize>,
    text: String,
    indent: usize,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, kernel: &'a Kernel, threads: Option<u32>) -> Self {
        let mut writer = Self { kernel: Some(kernel), threads, indent: 1, ..Self::for_region(plan) };
        writer.line("Launch launch;");
        for &param in &kernel.params {
            let line = format!("alignas(8) {} {};", writer.type_name(param), writer.reg(param));
            writer.line(&line);
        }
        if let Some(threads) = threads.filter(|&threads| threads != abi::THREADS) {
            writer.line(&format!("// In blocks of {threads}."));
        }
        writer
    }

    pub fn for_region(plan: &'a Plan) -> Self {
        Self {
            plan,
            kernel: None,
            threads: None,
            numbers: FxHashMap::default(),
            text: String::new(),
            indent: 0,
        }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("  ", self.indent.min(DEEPEST_INDENT)).chain([line, "\n"]));
    }

    pub fn open(&mut self, line: &str) {
        self.line(line);
        self.indent += 1;
    }

    pub fn close(&mut self, line: &str) {
        self.indent -= 1;
        self.line(line);
    }

    pub fn type_name(&self, reg: Reg) -> String {
        match self.plan.registers[reg] {
            RegType::Scalar(ty) => ty.to_string(),
            RegType::Buffer(ty) => format!("{ty}*"),
        }
    }

    pub fn reg(&mut self, reg: Reg) -> String {
        let next = self.numbers.len();
        format!("r{}", self.numbers.entry(reg).or_insert(next))
    }

    pub fn atom(&mut self, atom: Atom) -> String {
        match atom {
            Atom::Reg(reg) => self.reg(reg),
            Atom::Const(value) => scalar::constant(value),
        }
    }

    fn element(&mut self, buffer: Reg, position: Atom) -> String {
        format!("{}[{}]", self.reg(buffer), self.atom(position))
    }

    pub fn getter(&mut self, ty: &str, name: &str, value: Atom) {
        let value = self.atom(value);
        self.line(&format!("DEVICE {ty} {name}() const {{ return {value}; }}"));
    }

    /// A member function. `inputs` are registers and what they start as; `results` go into `out`.
    pub fn function(&mut self, signature: &str, inputs: &[(Reg, String)], body: &Block, results: &[Atom]) {
        self.open(&format!("DEVICE {signature} const {{"));
        for (reg, value) in inputs {
            let line = format!("{} {} = {value};", self.type_name(*reg), self.reg(*reg));
            self.line(&line);
        }
        self.declare(body);
        self.statements(body);
        if !results.is_empty() {
            let results: Vec<_> = results.iter().map(|&result| self.atom(result)).collect();
            self.line(&format!("out = {{{}}};", results.join(", ")));
        }
        self.line("return true;");
        self.close("}");
    }

    /// Declares everything at the top, since a register may be set in one branch and read after it.
    fn declare(&mut self, body: &Block) {
        let mut declared = FxHashSet::default();
        Instr::walk(body, &mut |instr| {
            for reg in instr.writes().into_iter().filter(|&reg| declared.insert(reg)) {
                let (ty, name) = (self.type_name(reg), self.reg(reg));
                let element = self.plan.registers[reg].element();
                self.line(&match *instr {
                    Instr::Reserve { dst, count, space: Space::Local | Space::Private { .. }, .. }
                        if dst == reg =>
                    {
                        format!("{element} {name}_room[{}]; {ty} {name};", count.known().unwrap_or(0).max(1))
                    }
                    Instr::Reserve { space: Space::Heap, .. } => {
                        format!("i64 {name}_room = -1; {ty} {name};")
                    }
                    _ => format!("{ty} {name};"),
                });
            }
        });
    }

    fn statements(&mut self, block: &Block) {
        descend(|| block.iter().for_each(|instr| self.statement(instr)));
    }

    fn nested(&mut self, open: &str, block: &Block, close: &str) {
        self.open(open);
        self.statements(block);
        self.indent -= 1;
        if !close.is_empty() {
            self.line(close);
        }
    }

    pub fn statement(&mut self, instr: &Instr) {
        let line = match instr {
            Instr::Compute { dst, op, args } => {
                let args: Vec<_> = args[..op.arity()].iter().map(|&arg| self.atom(arg)).collect();
                format!(
                    "{} = {};",
                    self.reg(*dst),
                    scalar::expression(*op, &args, self.kernel.is_none_or(|kernel| kernel.exact))
                )
            }
            Instr::Set { dst, src } => format!("{} = {};", self.reg(*dst), self.atom(*src)),
            Instr::If { arms, otherwise } => {
                for (position, (condition, arm)) in arms.iter().enumerate() {
                    let open = format!(
                        "{}if ({}) {{",
                        if position == 0 { "" } else { "} else " },
                        self.atom(*condition)
                    );
                    self.nested(&open, arm, "");
                }
                return if otherwise.is_empty() {
                    self.line("}")
                } else {
                    self.nested("} else {", otherwise, "}")
                };
            }
            Instr::For { index, count, body, .. } => {
                let (index, count) = (self.reg(*index), self.atom(*count));
                return self.nested(
                    &format!("for ({index} = 0; {index} < {count}; {index}++) {{"),
                    body,
                    "}",
                );
            }
            Instr::While { condition, body, .. } => {
                let open = format!("while ({}) {{", self.atom(*condition));
                return self.nested(&open, body, "}");
            }
            Instr::Check { condition, message, values } => {
                let values: String =
                    values.iter().take(abi::FAILURE_VALUES).map(|&v| format!(", {}", self.atom(v))).collect();
                let fail = if self.kernel.is_some() { "launch.fail(point, " } else { "grid.fail(" };
                format!("if (!{}) return {fail}{}{values});", self.atom(*condition), slot(*message))
            }
            Instr::Trace { message, value } => {
                format!("launch.trace({}, {});", slot(*message), self.atom(*value))
            }
            Instr::Load { dst, buffer, position } => {
                format!("{} = {};", self.reg(*dst), self.element(*buffer, *position))
            }
            Instr::Store { buffer, position, value } => {
                format!("{} = {};", self.element(*buffer, *position), self.atom(*value))
            }
            Instr::Reserve { dst, count, space, .. } => self.reservation(*dst, *count, *space),
            Instr::Atomic { op, buffer, position, value } => {
                let name = op.operator().stem().trim_end_matches("_nw");
                format!("atomic_{name}(&{}, {});", self.element(*buffer, *position), self.atom(*value))
            }
            Instr::Exchange { buffer, position, old, body, new } => {
                let (place, ty, old) =
                    (self.element(*buffer, *position), self.type_name(*old), self.reg(*old));
                self.nested(&format!("if (!exchange(&{place}, {old}, [&]({ty}& next) {{"), body, "");
                format!("  next = {}; return true; }})) return false;", self.atom(*new))
            }
            Instr::Locked { key, body } => {
                let open = format!("if (!launch.locked({}, [&] {{", self.atom(*key));
                return self.nested(&open, body, "  return true; })) return false;");
            }
            Instr::Spread { index, count, body, joins } => return self.spread(*index, *count, body, *joins),
            Instr::Barrier => "__syncthreads();".into(),
            Instr::Alloc { .. }
            | Instr::Literal { .. }
            | Instr::Release(_)
            | Instr::Fetch(_)
            | Instr::Await
            | Instr::TraceArray { .. }
            | Instr::Launch(_)
            | Instr::Region { .. }
            | Instr::Call { .. } => unreachable!("kernels hold no host instructions"),
        };
        self.line(&line);
    }

    fn reservation(&mut self, dst: Reg, count: Atom, space: Space) -> String {
        let (name, element) = (self.reg(dst), self.plan.registers[dst].element());
        match space {
            Space::Local => format!("{name} = {name}_room;"),
            Space::Private { stride, .. } => format!("{name} = {name}_room; {} = 0;", self.reg(stride)),
            Space::Thread { offset, stride } => {
                format!(
                    "{name} = launch.thread_memory<{element}>({}); {} = all_threads();",
                    self.atom(offset),
                    self.reg(stride)
                )
            }
            Space::Block { offset } => {
                let memory = match self.kernel.filter(|kernel| kernel.may_spill) {
                    Some(kernel) => format!("launch.block_memory({})", self.atom(kernel.block_bytes)),
                    None => "shared_memory".into(),
                };
                format!("{name} = ({element}*)({memory} + {});", self.atom(offset))
            }
            Space::Heap => format!(
                "if (!launch.reserve(point, {name}, {name}_room, {})) return false;",
                self.atom(count)
            ),
        }
    }

    /// A thread that fails must still reach the barrier, which then tells the others.
    fn spread(&mut self, index: Reg, count: Atom, body: &Block, joins: bool) {
        let runner = match (count.known(), self.threads.map(i64::from)) {
            (Some(count), Some(threads)) if (1..=MOST_UNROLLED_ROUNDS * threads).contains(&count) => {
                format!("spread<{count}, {threads}>(")
            }
            _ => format!("spread({}, ", self.atom(count)),
        };
        let index = self.reg(index);
        let (open, close) = match (Instr::any(body, Instr::may_fail), joins) {
            (true, _) => ("if (!__syncthreads_and(", "  return true; }))) return false;"),
            (false, true) => ("", "  return true; }); __syncthreads();"),
            (false, false) => ("", "  return true; });"),
        };
        self.nested(&format!("{open}{runner}[&](i64 index) {{ {index} = index;"), body, close);
    }
}
