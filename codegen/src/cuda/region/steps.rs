//! Turns the host's code into the steps that a dynamic region interprets.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use syncut_ir::{Operator, PrimType, ScalarOp, descend};

use crate::cuda::abi;
use crate::cuda::facts::{LONG, weight};
use crate::passes::hazards::Share;
use crate::passes::regions::access;
use crate::plan::{
    Atom, Call, HostFuncId, HostOp, Instr, Kernel, KernelId, MessageId, Plan, Reg, RegType, Region, Schedule,
    slot,
};

/// One block takes a phase alone if each of its threads has no more light points than this.
const POINTS_ALONE: usize = 4;

macro_rules! operations {
    ($($(#[doc = $doc:literal])* $name:ident,)*) => {
        /// What a step does with its fields `a`, `b` and `dst`, which are registers unless it says otherwise. A target is the
        /// number of a step, in `b` and `dst`.
        #[derive(Clone, Copy)]
        enum Operation { $($(#[doc = $doc])* $name,)* }

        /// The same in C++. Arithmetic comes after them.
        pub(super) fn operations() -> String {
            format!("enum Operation {{ {}, FIRST_COMPUTE }};\n", [$(stringify!($name)),*].join(", ").to_uppercase())
        }

        const FIRST_COMPUTE: usize = [$(Operation::$name),*].len();
    };
}

operations! {
    /// Nothing. The step before it has a third register in `a`, or the bytes of its element in `b`.
    Operand,
    /// Goes to the target.
    Jump,
    /// The same unless `a` holds.
    Unless,
    /// Copies the scalar `a` to `dst`.
    Set,
    /// Multiplies the bytes `a` by the size `b`, with no overflow.
    Times,
    /// Notes in `a` where to go back to, and goes to the target.
    Call,
    /// Goes back there.
    Return,
    /// Copies the handle `a` to the word of the number `dst`.
    Keep,
    /// The same for a scalar.
    Copy,
    /// Copies the word of the number `b` to the scalar `dst`.
    Take,
    /// Replaces the handle `a` by a copy of the handle `b`.
    Share,
    /// Replaces it by the word of the number `b`.
    Hold,
    /// Drops it.
    Release,
    /// Gives `dst`, which has no handle, an array of `a` times `b` bytes.
    Allocate,
    /// Reads the element `b` of the array `a`.
    Load,
    /// Fails with the message of the target's number, if calls are nested too deeply.
    Descend,
    /// Fails with that message, and the first `a` words.
    Failure,
    /// Moves so many words as `b` says into the array `a`, which becomes the top frame.
    Push,
    /// Moves them from there to the words from the number `dst` on, and gives the frame to `a`.
    Pop,
    /// Pauses now and then.
    Turn,
    /// Runs the phase of the number `dst` on `a` times `b` points. The steps after it are data: first its facts, then its
    /// counts, a step for each buffer, and the registers of its scalars.
    Start,
    /// Ends the region.
    Finish,
}

/// What a register of the interpreter holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Register {
    Value(Atom),
    /// Where a function goes back to.
    Caller(HostFuncId),
    /// The threads of the grid, and its blocks.
    Threads,
    Blocks,
    /// A handle on a frame, or on memory that a phase has to itself.
    Room(usize),
    Temporary(usize),
}

impl<T: Into<Atom>> From<T> for Register {
    fn from(value: T) -> Self {
        Self::Value(value.into())
    }
}

/// The code of a dynamic region.
pub(super) struct Steps<'a> {
    plan: &'a Plan,
    region: &'a Region,
    /// The number of each kernel's function.
    phases: &'a BTreeMap<KernelId, usize>,
    pub code: Vec<[usize; 4]>,
    pub registers: Vec<Register>,
    numbers: FxHashMap<Register, usize>,
    pub arithmetic: Vec<ScalarOp>,
    /// How many words it needs.
    pub words: usize,
    /// The calls so far, whose targets are not known yet.
    calls: Vec<(usize, HostFuncId)>,
    /// The function whose code is being made.
    func: Option<HostFuncId>,
}

/// The parameters of a kernel in the order of their words: its buffers, then its threads' and its blocks' own memory if
/// it has any, and then its scalars.
pub(super) fn parameters(plan: &Plan, kernel: &Kernel) -> [Vec<Register>; 2] {
    let (buffers, scalars): (Vec<Reg>, Vec<Reg>) =
        kernel.params.iter().partition(|&&param| plan.is_buffer(param));
    let rooms =
        [kernel.thread_bytes != Atom::ZERO, kernel.may_spill].into_iter().enumerate().filter(|room| room.1);
    [
        buffers.into_iter().map(Into::into).chain(rooms.map(|room| Register::Room(room.0))).collect(),
        scalars.into_iter().map(Into::into).collect(),
    ]
}

impl<'a> Steps<'a> {
    /// For the host code that a region stands for, and all the functions that it may call.
    pub fn new(
        plan: &'a Plan,
        region: &'a Region,
        (host, funcs): (&[Instr<HostOp>], &[HostFuncId]),
        phases: &'a BTreeMap<KernelId, usize>,
    ) -> Self {
        let (code, registers, numbers, arithmetic, calls, func) = Default::default();
        let mut steps = Self {
            plan,
            region,
            phases,
            code,
            registers,
            numbers,
            arithmetic,
            words: abi::FAILURE_VALUES,
            calls,
            func,
        };
        // A field that is zero must name a register too.
        steps.number(Atom::ZERO);
        region.inputs.iter().chain(&region.outputs).for_each(|&reg| _ = steps.number(reg));
        steps.block(host);
        steps.add(Operation::Finish, [0; 3]);
        let mut starts = BTreeMap::new();
        for &id in funcs {
            let func = &plan.host_funcs[id];
            starts.insert(id, steps.code.len());
            steps.func = Some(id);
            steps.block(&func.body);
            steps.save(func.results.iter().map(|&result| result.into()));
            func.handed_over.iter().for_each(|&reg| steps.op(&HostOp::Release(reg)));
            steps.on(Operation::Return, &[Register::Caller(id)]);
        }
        for (call, func) in std::mem::take(&mut steps.calls) {
            steps.aim(call, starts[&func]);
        }
        steps
    }

    pub fn number(&mut self, register: impl Into<Register>) -> usize {
        let register = register.into();
        *self
            .numbers
            .entry(register)
            .or_insert_with(|| (self.registers.len(), self.registers.push(register)).0)
    }

    fn add(&mut self, operation: Operation, [a, b, dst]: [usize; 3]) -> usize {
        self.code.push([operation as usize, a, b, dst]);
        self.code.len() - 1
    }

    /// Adds a step whose first fields are registers.
    fn on(&mut self, operation: Operation, registers: &[Register]) -> usize {
        let fields = [0, 1, 2].map(|at| registers.get(at).map_or(0, |&register| self.number(register)));
        self.add(operation, fields)
    }

    fn aim(&mut self, step: usize, target: usize) {
        self.code[step][2..].copy_from_slice(&[target & 0xffff, target >> 16]);
    }

    fn compute(&mut self, dst: Register, op: ScalarOp, args: &[Register]) {
        let kind = self.arithmetic.iter().position(|&known| known == op).unwrap_or(self.arithmetic.len());
        self.arithmetic.extend((kind == self.arithmetic.len()).then_some(op));
        let step = self.on(Operation::Operand, &[args[0], args[args.len().min(2) - 1], dst]);
        self.code[step][0] = FIRST_COMPUTE + kind;
        args.get(2).into_iter().for_each(|&third| _ = self.on(Operation::Operand, &[third]));
    }

    fn compute_with(&mut self, dst: Register, (operator, ty): (Operator, PrimType), args: &[Register]) {
        self.compute(dst, ScalarOp::new(operator, ty).expect("the operator takes integers"), args);
    }

    fn is_handle(&self, register: Register) -> bool {
        matches!(register, Register::Value(value) if matches!(self.plan.type_of(value), RegType::Buffer(_)))
    }

    /// Copies some values to the first words.
    fn save(&mut self, values: impl Iterator<Item = Register>) {
        for (word, value) in values.enumerate() {
            let fields = [self.number(value), 0, word];
            self.add(if self.is_handle(value) { Operation::Keep } else { Operation::Copy }, fields);
            self.words = self.words.max(word + 1);
        }
    }

    fn restore(&mut self, registers: impl Iterator<Item = Register>, first: usize) {
        for (word, register) in (first..).zip(registers) {
            let number = self.number(register);
            if self.is_handle(register) {
                self.add(Operation::Hold, [number, word, 0])
            } else {
                self.add(Operation::Take, [0, word, number])
            };
            self.words = self.words.max(word + 1);
        }
    }

    fn fail(&mut self, operation: Operation, message: MessageId, values: usize) {
        let step = self.on(operation, &[Atom::index(values as i64).into()]);
        self.aim(step, slot(message));
    }

    fn allocate(&mut self, dst: Register, element: usize, shape: &[Register]) {
        let (rows, others) =
            shape.split_last().map_or((Atom::ONE.into(), &[][..]), |(rows, others)| (*rows, others));
        let bytes = others.iter().fold(Atom::index(element as i64).into(), |bytes, &size| {
            (self.on(Operation::Times, &[bytes, size, Register::Temporary(0)]), Register::Temporary(0)).1
        });
        self.on(Operation::Allocate, &[bytes, rows, dst]);
    }

    fn block(&mut self, code: &[Instr<HostOp>]) {
        code.iter().for_each(|instr| descend(|| self.instr(instr)));
    }

    /// Ends the body of a loop whose test starts at `head`.
    fn repeat(&mut self, head: usize, exit: usize) {
        let back = self.on(Operation::Jump, &[]);
        self.aim(back, head);
        self.aim(exit, back + 1);
    }

    fn instr(&mut self, instr: &Instr<HostOp>) {
        match *instr {
            Instr::Op(ref op) => self.op(op),
            Instr::Compute { dst, op, args } => {
                self.compute(dst.into(), op, &args.map(Into::into)[..op.arity()])
            }
            Instr::Set { dst, src } if self.plan.is_buffer(dst) => {
                _ = self.on(Operation::Share, &[dst.into(), src.into()])
            }
            Instr::Set { dst, src } => _ = self.on(Operation::Set, &[src.into(), src.into(), dst.into()]),
            Instr::Check { condition, message, ref values } => {
                self.compute_with(
                    Register::Temporary(0),
                    (Operator::Neg, PrimType::Bool),
                    &[condition.into()],
                );
                let (passing, values) = (
                    self.on(Operation::Unless, &[Register::Temporary(0)]),
                    &values[..values.len().min(abi::FAILURE_VALUES)],
                );
                self.save(values.iter().map(|&value| value.into()));
                self.fail(Operation::Failure, message, values.len());
                self.aim(passing, self.code.len());
            }
            Instr::If { ref arms, ref otherwise } => {
                let mut ends = Vec::new();
                for (condition, arm) in arms {
                    let test = self.on(Operation::Unless, &[(*condition).into()]);
                    self.block(arm);
                    ends.push(self.on(Operation::Jump, &[]));
                    self.aim(test, self.code.len());
                }
                self.block(otherwise);
                ends.into_iter().for_each(|end| self.aim(end, self.code.len()));
            }
            Instr::For { index, count, ref body, .. } => {
                let ty = self.plan.registers[index].element();
                let head = self.on(Operation::Set, &[Atom::ZERO.into(), index.into(), index.into()]) + 1;
                self.compute_with(Register::Temporary(0), (Operator::SLt, ty), &[index.into(), count.into()]);
                let exit = self.on(Operation::Unless, &[Register::Temporary(0)]);
                self.on(Operation::Turn, &[]);
                self.block(body);
                self.compute_with(index.into(), (Operator::Add, ty), &[index.into(), Atom::ONE.into()]);
                self.repeat(head, exit);
            }
            Instr::While { condition, ref body, .. } => {
                let head = self.on(Operation::Unless, &[condition.into()]);
                self.on(Operation::Turn, &[]);
                self.block(body);
                self.repeat(head, head);
            }
        }
    }

    fn op(&mut self, op: &HostOp) {
        match *op {
            HostOp::Alloc { dst, ref shape, .. } => {
                self.on(Operation::Release, &[dst.into()]);
                self.allocate(
                    dst.into(),
                    self.plan.registers[dst].element().bytes(),
                    &Vec::from_iter(shape.iter().map(|&size| size.into())),
                );
            }
            HostOp::Literal { dst, literal } => {
                let table = self
                    .region
                    .literals
                    .iter()
                    .find(|own| own.0 == literal)
                    .expect("the region is given it")
                    .1;
                self.on(Operation::Share, &[dst.into(), table.into()]);
            }
            HostOp::Release(reg) => _ = self.on(Operation::Release, &[reg.into()]),
            HostOp::Fetch { ref reads, .. } => {
                for read in reads {
                    self.on(Operation::Load, &[read.buffer.into(), read.position.into(), read.dst.into()]);
                    self.add(Operation::Operand, [0, self.plan.registers[read.dst].element().bytes(), 0]);
                }
            }
            HostOp::Launch { kernel, .. } => self.launch(kernel),
            HostOp::Call(ref call) => self.call(call),
            HostOp::Region { ref fallback, .. } => self.block(fallback),
            HostOp::Await(_) | HostOp::Foresee(_) => {}
            HostOp::Trace { .. } | HostOp::TraceArray { .. } => unreachable!("a region does not trace"),
        }
    }

    fn call(&mut self, call: &Call<HostOp>) {
        let own = |regs: &[Reg]| Vec::from_iter(regs.iter().map(|&reg| Register::from(reg))).into_iter();
        let frame = call.recursion.as_ref().map(|recursion| {
            let frame = Vec::from_iter(own(&recursion.frame).chain(self.func.map(Register::Caller)));
            self.fail(Operation::Descend, recursion.too_deep, 0);
            self.on(Operation::Turn, &[]);
            self.allocate(Register::Room(0), 8 * (frame.len() + 1), &[]);
            self.save(frame.iter().copied());
            let room = self.number(Register::Room(0));
            self.add(Operation::Push, [room, frame.len(), 0]);
            (frame, room)
        });
        self.save(call.args.iter().map(|&arg| arg.into()));
        self.restore(own(&self.plan.host_funcs[call.func].params), 0);
        let step = self.on(Operation::Call, &[Register::Caller(call.func)]);
        self.calls.push((step, call.func));
        if let Some((frame, room)) = frame {
            self.add(Operation::Pop, [room, frame.len(), call.results.len()]);
            self.add(Operation::Release, [room, 0, 0]);
            self.restore(frame.into_iter(), call.results.len());
        }
        self.restore(own(&call.results), 0);
    }

    /// Gives a phase its threads' own memory, and what stands in for its blocks' shared memory.
    fn rooms(&mut self, kernel: &Kernel) {
        let (size, is_wide) = (Register::Temporary(1), Register::Temporary(2));
        if kernel.thread_bytes != Atom::ZERO {
            self.on(Operation::Set, &[Register::Threads, size, size]);
            if let Some([a, b]) = kernel.scratch_users() {
                self.on(Operation::Times, &[Atom::ONE.into(), a.into(), size]);
                self.on(Operation::Times, &[size, b.into(), size]);
                self.compute_with(size, (Operator::SMin, PrimType::I64), &[size, Register::Threads]);
            }
            self.allocate(Register::Room(0), 1, &[size, kernel.thread_bytes.into()]);
        }
        if kernel.may_spill {
            let (bytes, most) =
                (kernel.block_bytes.into(), Atom::index(self.plan.target.shared_bytes).into());
            self.compute_with(is_wide, (Operator::SLt, PrimType::I64), &[most, bytes]);
            self.compute_with(size, (Operator::Select, PrimType::I64), &[is_wide, bytes, Atom::ZERO.into()]);
            self.allocate(Register::Room(1), 1, &[Register::Blocks, size]);
        }
    }

    fn launch(&mut self, id: KernelId) {
        let kernel = &self.plan.kernels[id];
        let sizes = match &kernel.schedule {
            Schedule::Threads { count, .. } | Schedule::Blocks { count, .. } => [*count, Atom::ONE],
            Schedule::Reduce(parts) | Schedule::Scan(parts) => [parts.segments, parts.length],
        };
        let most_alone = match kernel.schedule.blocks().into_iter().map(weight).sum::<usize>() {
            _ if kernel.effects.uses_heap || matches!(kernel.schedule, Schedule::Blocks { .. }) => 0,
            0..=LONG => Region::THREADS as usize * POINTS_ALONE,
            _ => abi::WARP as usize,
        };
        let is_reduction = usize::from(matches!(kernel.schedule, Schedule::Reduce(_)));
        // It needs the workspace always, only if it is shared out, or never.
        let workspace = if kernel.effects.uses_heap || kernel.is_ordered_scan() { 2 } else { is_reduction };
        let ([buffers, scalars], accesses) =
            (parameters(self.plan, kernel), access::of_all(kernel, self.plan));
        self.rooms(kernel);
        let [a, b] = sizes.map(|size| self.number(size));
        self.add(Operation::Start, [a, b, self.phases[&id]]);
        self.add(Operation::Operand, [most_alone, kernel.effects.may_fail.into(), workspace]);
        // A reduction of nothing still stores its neutral element.
        self.add(Operation::Operand, [buffers.len(), scalars.len(), is_reduction]);
        for &buffer in &buffers {
            let own = Vec::from_iter(accesses.iter().filter(|access| buffer == access.buffer.into()));
            // While this is zero, each point only touches its own element.
            let offset = match (own.first().and_then(|access| access.share), &kernel.schedule) {
                (share @ Some(Share::Element(offset)), Schedule::Threads { .. })
                    if own.iter().all(|access| access.share == share) =>
                {
                    offset
                }
                _ => Atom::ONE,
            };
            let [reads, writes] = [false, true].map(|writes| {
                matches!(buffer, Register::Room(_)) || own.iter().any(|access| access.writes == writes)
            });
            let loan = [self.number(offset), reads.into(), writes.into(), self.number(buffer)];
            self.code.push(loan);
        }
        for four in scalars.chunks(4) {
            let numbers = [0, 1, 2, 3].map(|at| four.get(at).map_or(0, |&scalar| self.number(scalar)));
            self.code.push(numbers);
        }
        self.words = self.words.max(buffers.len() + scalars.len());
        for &room in buffers.iter().filter(|buffer| matches!(buffer, Register::Room(_))) {
            self.on(Operation::Release, &[room]);
        }
    }
}
