//! Writes the scalar instructions and control flow of any code as C++ statements.
//!
//! Every function that holds them returns whether it got through without failing.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{ScalarOp, descend};

use super::abi;
use super::pairs::{self, Pair};
use super::routes::Routes;
use super::scalar::{self, Division};
use super::widths::{Width, Widths};
use crate::plan::{Atom, Instr, Plan, Reg, RegType, slot};

/// Indentation stops growing here, so that the text stays linear in the size of the code.
const DEEPEST_INDENT: usize = 32;

pub(super) struct Writer<'a> {
    pub plan: &'a Plan,
    pub widths: Widths,
    /// The indices of the loops that are unrolled.
    pub unrolled: FxHashSet<Reg>,
    /// The registers whose reciprocals the code has.
    pub divisors: &'a [Reg],
    /// The buffers that nothing writes during the launch.
    pub read_only: &'a [Reg],
    /// The buffers whose elements are not worth keeping in the cache.
    pub streamed: &'a [Reg],
    routes: Option<&'a Routes>,
    /// What the numbers of messages are counted from.
    pub first_message: usize,
    /// Whether floats must round as they do on the host.
    exact: bool,
    /// The start of a call that reports a failure.
    fail: &'static str,
    /// Registers are numbered afresh, so that kernels with the same code have the same text.
    numbers: FxHashMap<Reg, usize>,
    text: String,
    indent: usize,
}

/// Writes one kind of operation.
pub(super) type WriteOp<'a, 'b, Op> = &'b dyn Fn(&mut Writer<'a>, &Op);

impl<'a> Writer<'a> {
    /// For code that has a `launch` and a `point`.
    pub fn for_threads(plan: &'a Plan, exact: bool, indent: usize) -> Self {
        Self { exact, fail: "launch.fail(point, ", indent, ..Self::for_region(plan) }
    }

    /// For a region's own code, which is the host's.
    pub fn for_region(plan: &'a Plan) -> Self {
        Self {
            plan,
            widths: Widths::default(),
            unrolled: FxHashSet::default(),
            divisors: &[],
            read_only: &[],
            streamed: &[],
            routes: None,
            first_message: 0,
            exact: true,
            fail: "grid.fail(",
            numbers: FxHashMap::default(),
            text: String::new(),
            indent: 0,
        }
    }

    pub fn follow(&mut self, routes: &'a Routes) {
        (self.routes, self.fail) = (Some(routes), if routes.is_silent { "unreported(" } else { self.fail });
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

    pub fn type_name(&self, atom: impl Into<Atom>) -> String {
        let atom = atom.into();
        match self.plan.type_of(atom) {
            _ if self.widths.get(atom) != Width::Whole => "i32".into(),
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

    pub fn element(&mut self, buffer: Reg, position: Atom) -> String {
        let (array, position) = (self.reg(buffer), self.atom(position));
        match self.routes.and_then(|routes| routes.places.get(&buffer)) {
            Some(route) => format!("{route}({array}, {position})"),
            None => format!("{array}[{position}]"),
        }
    }

    pub fn store(&mut self, buffer: Reg, position: Atom, value: Atom) {
        let line = match self.routes.and_then(|routes| routes.stores.get(&buffer)) {
            Some(route) => {
                format!("{route}({}, {}, {});", self.reg(buffer), self.atom(position), self.atom(value))
            }
            None => format!("{} = {};", self.element(buffer, position), self.atom(value)),
        };
        self.line(&line);
    }

    pub fn load(&mut self, dst: Reg, buffer: Reg, position: Atom) {
        let held = self.routes.and_then(|routes| routes.held.iter().position(|&held| held == dst));
        let route = self.routes.and_then(|routes| routes.loads.get(&dst));
        let (dst, element) = (self.reg(dst), self.element(buffer, position));
        if let Some(field) = held {
            self.line(&format!("{dst} = held.v{field};"));
        } else if let Some(route) = route {
            let line = format!("{dst} = {route}({}, {});", self.reg(buffer), self.atom(position));
            self.line(&line);
        } else if self.read_only.contains(&buffer) {
            self.line(&format!("{dst} = read_only(&{element});"));
        } else if self.streamed.contains(&buffer) {
            self.line(&format!("{dst} = __ldcs(&{element});"));
        } else {
            self.line(&format!("{dst} = {element};"));
        }
    }

    fn expression(&mut self, dst: Reg, op: ScalarOp, operands: &[Atom; 3]) -> String {
        let args: Vec<_> = operands[..op.arity()].iter().map(|&operand| self.atom(operand)).collect();
        let width = self.widths.get(dst.into());
        if width != Width::Whole {
            return scalar::narrow_expression(op, &args, width == Width::Low);
        }
        if self.routes.is_some_and(|routes| routes.quotients.contains(&dst)) {
            return format!("cell.divide({})", args.join(", "));
        }
        let plain = scalar::expression(op, &args, self.exact);
        match Division::of(op) {
            Some(division) if self.divisors.iter().any(|&divisor| operands[1] == divisor.into()) => {
                division.expression(&args, &format!("{}_reciprocal", args[1]), &plain)
            }
            _ => plain,
        }
    }

    pub fn statements<Op>(&mut self, code: &[Instr<Op>], write_op: WriteOp<'a, '_, Op>) {
        let mut done = Vec::new();
        for (at, instr) in code.iter().enumerate() {
            if let Some(own) = done.iter().position(|&done| done == at) {
                done.swap_remove(own);
            } else if let Some((pair, second)) = pairs::at_start(&code[at..]) {
                self.pair(pair);
                done.push(at + second);
            } else {
                descend(|| self.statement(instr, write_op));
            }
        }
    }

    fn pair(&mut self, pair: Pair) {
        let line = match pair {
            Pair::SineAndCosine { angle, sine, cosine } => {
                format!("sine_and_cosine({}, {}, {});", self.atom(angle), self.reg(sine), self.reg(cosine))
            }
            Pair::InverseRoot { square, root, inverse } => {
                let square = self.atom(square);
                format!(
                    "{} = sc_sqrt({square}), {} = inverse_root({square});",
                    self.reg(root),
                    self.reg(inverse)
                )
            }
        };
        self.line(&line);
    }

    /// A line, and some code indented below it. The caller closes what the line opens.
    pub fn nested<Op>(&mut self, open: &str, code: &[Instr<Op>], write_op: WriteOp<'a, '_, Op>) {
        self.open(open);
        self.statements(code, write_op);
        self.indent -= 1;
    }

    pub fn statement<Op>(&mut self, instr: &Instr<Op>, write_op: WriteOp<'a, '_, Op>) {
        let last_line = match instr {
            Instr::Compute { dst, op, args } => {
                let value = self.expression(*dst, *op, args);
                format!("{} = {value};", self.reg(*dst))
            }
            Instr::Set { dst, src } => format!("{} = {};", self.reg(*dst), self.atom(*src)),
            Instr::If { arms, otherwise } => {
                for (position, (condition, arm)) in arms.iter().enumerate() {
                    let open = format!(
                        "{}if ({}) {{",
                        if position == 0 { "" } else { "} else " },
                        self.atom(*condition)
                    );
                    self.nested(&open, arm, write_op);
                }
                if !otherwise.is_empty() {
                    self.nested("} else {", otherwise, write_op);
                }
                "}".into()
            }
            Instr::For { index, count, body, .. } => {
                if self.unrolled.contains(index) {
                    self.line("#pragma unroll");
                }
                let (index, count) = (self.reg(*index), self.atom(*count));
                self.nested(&format!("for ({index} = 0; {index} < {count}; {index}++) {{"), body, write_op);
                "}".into()
            }
            Instr::While { condition, body, .. } => {
                let open = format!("while ({}) {{", self.atom(*condition));
                self.nested(&open, body, write_op);
                "}".into()
            }
            Instr::Check { condition, message, values } => {
                let values: String =
                    values.iter().take(abi::FAILURE_VALUES).map(|&v| format!(", {}", self.atom(v))).collect();
                format!(
                    "if (!{}) return {}{}{values});",
                    self.atom(*condition),
                    self.fail,
                    slot(*message) - self.first_message
                )
            }
            Instr::Op(op) => return write_op(self, op),
        };
        self.line(&last_line);
    }
}
