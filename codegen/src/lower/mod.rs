//! Lowers a program to a plan.
//!
//! Each array operation is written once, in terms of [`Lowering::for_each_point`]. What that means depends
//! on who runs the code: the host launches a kernel, a block shares the points among its threads, and a
//! thread loops.

mod accumulate;
mod basic;
mod combine;
mod control;
mod copy;
mod emit;
mod entry;
mod epilogue;
mod histogram;
mod kernel;
mod layout;
mod looping;
mod overlap;
mod parallel;
mod simplify;
mod sizes;
mod tidy;
mod view;

use std::rc::Rc;

use rustc_hash::FxHashMap;
pub use sizes::Tuning;
use syncut_ir::{
    Aliases, BodyId, Error, Function, FunctionId, Op, Operand, Origin, Program, SideTable, StmId, Type,
    VarId, descend,
};

use crate::plan::{Atom, Block, Plan, Reg, RoutineId};
use accumulate::Accumulator;
use kernel::OpenKernel;
use looping::Carrying;
use view::View;

/// How a program's control flow and reads are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// [`Self::Device`] or [`Self::Host`], whichever is expected to be faster, loop by loop and by the sizes
    /// at hand.
    #[default]
    Auto,
    /// Each loop that can runs on the device as a persistent kernel or a graph, with no sync inside it.
    Device,
    /// All control flow is on the host. A read starts as early as it can and is waited for as late as it
    /// can, and reads that are ready together are one transfer.
    Host,
    /// All control flow is on the host, and each read is waited for where it stands: it is one sync.
    AsWritten,
}

/// The plan for some entry points of a program.
///
/// # Errors
/// A construct that the back end does not support, by name.
pub fn lower(
    program: &Program,
    entries: &[FunctionId],
    tuning: &Tuning,
    control: Control,
) -> Result<Plan, Error> {
    let mut lowering = Lowering {
        program,
        tuning,
        control,
        plan: Plan::default(),
        blocks: Vec::new(),
        level: Level::Host,
        kernel: None,
        frames: Vec::new(),
        frame: 0,
        origin: Origin::default(),
        certifies: false,
        constants: Vec::new(),
        routines: FxHashMap::default(),
        unlowered: Vec::new(),
        aliases: FxHashMap::default(),
        memory: FxHashMap::default(),
        carrying: FxHashMap::default(),
        youngest: SideTable::default(),
        refusal: None,
    };
    lowering.setup();
    let lasting = lowering.next_reg();
    entries.iter().for_each(|&entry| lowering.entry(entry));
    while let Some((function, routine)) = lowering.unlowered.pop() {
        lowering.routine(function, routine);
    }
    lowering.refusal.map_or(Ok(()), Err)?;
    tidy::host_code(&mut lowering.plan, lasting, control);
    if matches!(control, Control::Auto | Control::Device) {
        crate::region::form(&mut lowering.plan);
    }
    Ok(lowering.plan)
}

/// Who runs the code that is being emitted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Host,
    /// All the threads of a block, in step.
    Block,
    Thread,
}

/// What a variable has become.
#[derive(Clone)]
enum Value {
    Scalar(Atom),
    Array(View),
    /// An accumulator, or its token.
    Acc(Rc<Accumulator>),
}

impl Value {
    fn atom(&self) -> Atom {
        match self {
            Self::Scalar(atom) => *atom,
            _ => Atom::Const(syncut_ir::Scalar::UNIT),
        }
    }
}

/// The variables of one function, or of one place where it is inlined.
struct Frame {
    function: FunctionId,
    values: SideTable<VarId, Value>,
    /// The host's statements that have given one array each.
    definitions: SideTable<VarId, StmId>,
    /// The copies of matrices that the loops around the current statement have made.
    layouts: FxHashMap<layout::Wish, View>,
}

struct Lowering<'a> {
    program: &'a Program,
    tuning: &'a Tuning,
    control: Control,
    plan: Plan,
    /// The blocks that are being emitted, innermost last.
    blocks: Vec<Block>,
    level: Level,
    kernel: Option<OpenKernel>,
    frames: Vec<Frame>,
    frame: usize,
    /// The statement that is being lowered.
    origin: Origin,
    /// Whether the host's statement that is being lowered gives certificates, or is host code that has moved.
    certifies: bool,
    /// The top-level constants, by slot.
    constants: Vec<Value>,
    routines: FxHashMap<FunctionId, RoutineId>,
    unlowered: Vec<(FunctionId, RoutineId)>,
    aliases: FxHashMap<FunctionId, Aliases>,
    memory: FxHashMap<FunctionId, Aliases>,
    /// What earlier attempts have shown about the arrays that loops carry.
    carrying: FxHashMap<(FunctionId, VarId), Carrying>,
    /// For a buffer register in a kernel: the latest reservation that it may point into.
    youngest: SideTable<Reg, Reg>,
    refusal: Option<Error>,
}

impl<'a> Lowering<'a> {
    fn function(&self) -> &'a Function {
        &self.program[self.frames[self.frame].function]
    }

    fn aliases(&mut self) -> &Aliases {
        let function = self.function();
        self.aliases.entry(self.frames[self.frame].function).or_insert_with(|| Aliases::of_values(function))
    }

    /// Notes that the program cannot be run. Lowering goes on, and its result is dropped.
    fn refuse(&mut self, what: &str) {
        self.refusal.get_or_insert(
            Error::new(format!("the back end does not support {what}")).at(self.origin.position),
        );
    }

    /// Runs `lower` with a fresh set of variables for a function.
    fn in_frame<R>(&mut self, function: FunctionId, lower: impl FnOnce(&mut Self) -> R) -> R {
        let imports = self.program[function].imports().iter();
        let values = imports.map(|import| (import.var, self.constants[import.slot].clone())).collect();
        self.frames.push(Frame {
            function,
            values,
            definitions: SideTable::default(),
            layouts: FxHashMap::default(),
        });
        let outer = std::mem::replace(&mut self.frame, self.frames.len() - 1);
        let result = lower(self);
        self.frames.pop();
        self.frame = outer;
        result
    }

    fn bind(&mut self, var: VarId, value: Value) {
        self.frames[self.frame].values.insert(var, value);
    }

    fn bind_all(&mut self, vars: &[VarId], values: impl IntoIterator<Item = Value>) {
        vars.iter().zip(values).for_each(|(&var, value)| self.bind(var, value));
    }

    fn value(&self, operand: impl Into<Operand>) -> Value {
        match operand.into() {
            Operand::Const(value) => Value::Scalar(Atom::Const(value)),
            // Every accumulator with the same token is the same memory.
            Operand::Var(var) => {
                let holder = self.function().ty(var).accumulator().map_or(var, |acc| acc.token);
                self.frames[self.frame].values[holder].clone()
            }
        }
    }

    fn values(&self, operands: &[Operand]) -> Vec<Value> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    fn atom(&self, operand: Operand) -> Atom {
        self.value(operand).atom()
    }

    fn atoms(&self, operands: &[Operand]) -> Vec<Atom> {
        operands.iter().map(|&operand| self.atom(operand)).collect()
    }

    fn view(&self, array: VarId) -> View {
        match self.value(array) {
            Value::Array(view) => view,
            _ => unreachable!("the verifier has checked that this is an array"),
        }
    }

    fn shape(&self, ty: &Type) -> Vec<Atom> {
        self.atoms(ty.shape())
    }

    fn statements(&mut self, body: BodyId) {
        let (function, outer) = (self.function(), self.origin.clone());
        descend(|| function[body].stms.iter().for_each(|&stm| self.statement(stm)));
        self.origin = outer;
    }

    /// Emits a body's statements, and gives its results.
    fn body(&mut self, body: BodyId, args: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let function = self.function();
        self.bind_all(&function[body].params, args);
        self.statements(body);
        function[body].results.iter().map(|result| self.value(result.value)).collect()
    }

    fn statement(&mut self, id: StmId) {
        let function = self.function();
        let stm = &function[id];
        self.origin = function.origin(id).clone();
        if self.level == Level::Host {
            let is_certificate = |&var: &VarId| function.ty(var).element() == syncut_ir::PrimType::Unit;
            self.certifies = matches!(stm.op, Op::Gpu(_)) || stm.pattern.iter().any(is_certificate);
            if let [array] = stm.pattern[..]
                && function.ty(array).is_array()
            {
                self.frames[self.frame].definitions.insert(array, id);
            }
        }
        let values = match &stm.op {
            Op::Match { scrutinees, cases, default, .. } => {
                return self.branch(&stm.pattern, scrutinees, cases, *default);
            }
            Op::Loop { inits, form, body } => {
                self.with_layouts(*form, *body, |this| this.looping(inits, *form, *body))
            }
            Op::Call(call) => return self.call(&stm.pattern, call),
            Op::WithAcc { inputs, body } => self.with_acc(inputs, *body),
            Op::Seg(seg) => self.with_copies(id, |this| this.seg_op(&stm.pattern, seg)),
            Op::Gpu(body) => self.gpu_body(&stm.pattern, *body),
            op => vec![self.basic(op, stm.pattern[0])],
        };
        self.bind_all(&stm.pattern, values);
    }
}
