//! Lowers branches and calls, and holds the registers through which values cross control flow.

use syncut_ir::{BodyId, Call, Case, FunctionId, Operand, Operator, PrimType, Scalar, Type, VarId};

use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr, Reg, Routine, RoutineId};

/// Limits on inlining, which keep generated code and its traversals finite.
const DEEPEST_INLINING: usize = 1024;
const MOST_REGISTERS: usize = 1 << 24;

/// The registers that hold a value on its way out of a branch, around a loop or into a routine.
#[derive(Clone)]
pub(super) enum Slot {
    /// A certificate or an accumulator, which needs none.
    Empty,
    Scalar(Reg),
    /// Sizes are not here, since types give them. Nor are the strides of a contiguous array.
    Array {
        buffer: Reg,
        offset: Reg,
        strides: Option<Vec<Reg>>,
        private: Option<i64>,
    },
}

impl Slot {
    pub fn regs(&self) -> Vec<Reg> {
        match self {
            Self::Empty => Vec::new(),
            Self::Scalar(reg) => vec![*reg],
            Self::Array { buffer, offset, strides, .. } => {
                [&[*buffer, *offset], strides.as_deref().unwrap_or_default()].concat()
            }
        }
    }

    /// What to put into each register so that the slot holds `value`.
    pub fn moves(&self, value: &Value) -> impl Iterator<Item = (Reg, Atom)> + use<> {
        let atoms = match value {
            Value::Array(view) => [&[view.buffer.into(), view.offset], &view.strides[..]].concat(),
            _ => vec![value.atom()],
        };
        self.regs().into_iter().zip(atoms)
    }
}

impl Lowering<'_> {
    pub(super) fn slot(&mut self, ty: &Type, strided: bool, private: Option<i64>) -> Slot {
        if ty.is_array() {
            let strides = strided.then(|| ty.shape().iter().map(|_| self.index_reg()).collect());
            Slot::Array { buffer: self.buffer_reg(ty.element()), offset: self.index_reg(), strides, private }
        } else if ty.element() == PrimType::Unit {
            Slot::Empty
        } else {
            Slot::Scalar(self.scalar_reg(ty.element()))
        }
    }

    /// Binds variables to what is in their slots. Scalars come first, since they may be sizes of the rest.
    pub(super) fn bind_slots(&mut self, vars: &[VarId], slots: &[Slot]) {
        for (&var, slot) in vars.iter().zip(slots) {
            let atom = if let Slot::Scalar(reg) = slot { (*reg).into() } else { Atom::Const(Scalar::UNIT) };
            self.bind(var, Value::Scalar(atom));
        }
        for (&var, slot) in vars.iter().zip(slots) {
            let Slot::Array { buffer, offset, strides, private } = slot else { continue };
            let dims = self.shape(self.function().ty(var));
            let mut view = self.dense_view(*buffer, (*offset).into(), dims, Atom::ONE);
            if let Some(strides) = strides {
                let strides = strides.iter().map(|&stride| stride.into()).collect();
                view = View {
                    strides,
                    dense: view.dims.len() == 1 && private.is_none(),
                    private: *private,
                    ..view
                };
            }
            self.bind(var, Value::Array(view));
        }
    }

    pub(super) fn branch(
        &mut self,
        pattern: &[VarId],
        scrutinees: &[Operand],
        cases: &[Case],
        default: BodyId,
    ) {
        let mut choices = Vec::new();
        let mut fallback = default;
        for case in cases {
            let tests: Vec<_> = scrutinees
                .iter()
                .zip(&case.patterns)
                .filter_map(|(&value, &pattern)| Some((self.atom(value), Atom::Const(pattern?))))
                .collect();
            let matches = self.all_hold(Operator::Eq, tests);
            match matches.known() {
                None => choices.push((matches, case.body)),
                Some(0) => {}
                Some(_) => {
                    fallback = case.body;
                    break;
                }
            }
        }
        if choices.is_empty() {
            let results = self.body(fallback, []);
            return self.bind_all(pattern, results);
        }

        let bodies = choices.iter().map(|&(_, body)| body).chain([fallback]);
        let outcomes: Vec<_> = bodies.map(|body| self.block(|this| this.body(body, []))).collect();
        let slot = |(position, &var): (usize, &VarId)| {
            let views = outcomes.iter().filter_map(|(_, results)| match &results[position] {
                Value::Array(view) => Some(view),
                _ => None,
            });
            let (strided, private) =
                (views.clone().any(|view| !view.is_contiguous()), views.clone().find_map(|v| v.private));
            self.slot(self.function().ty(var), strided, private)
        };
        let slots: Vec<_> = pattern.iter().enumerate().map(slot).collect();
        let mut blocks = outcomes.into_iter().map(|(mut block, results)| {
            let moves = slots.iter().zip(&results).flat_map(|(slot, value)| slot.moves(value)).collect();
            block.extend(self.block(|this| this.set_all(moves)).0);
            block
        });
        let arms = choices.iter().map(|&(condition, _)| condition).zip(blocks.by_ref()).collect();
        let otherwise = blocks.next().unwrap_or_default();
        self.emit(Instr::If { arms, otherwise });
        self.bind_slots(pattern, &slots);
    }

    pub(super) fn call(&mut self, pattern: &[VarId], call: &Call) {
        let id = self.program.callee(call);
        let callee = &self.program[id];
        let args: Vec<_> = call.args.iter().map(|arg| self.value(arg.value)).collect();
        // Kernels have no calls, and an accumulator is only known where it was made.
        if self.level != Level::Host || args.iter().any(|arg| matches!(arg, Value::Acc(_))) {
            if self.frames.len() + self.blocks.len() > DEEPEST_INLINING
                || self.plan.registers.len() > MOST_REGISTERS
            {
                self.refuse(
                    "calls in a kernel that are nested this deeply, or that grow this large when inlined",
                );
            } else {
                let results = self.in_frame(id, |this| this.body(callee.body(), args));
                return self.bind_all(pattern, results);
            }
            let slots = self.plain_slots(pattern);
            return self.bind_slots(pattern, &slots);
        }
        let (args, slots) = (self.passed(&args), self.plain_slots(pattern));
        let routine = *self.routines.entry(id).or_insert_with(|| {
            let routine = self.plan.routines.alloc(Routine::default());
            self.unlowered.push((id, routine));
            routine
        });
        self.emit(Instr::Call { routine, args, results: slots.iter().flat_map(Slot::regs).collect() });
        self.bind_slots(pattern, &slots);
    }

    fn plain_slots(&mut self, vars: &[VarId]) -> Vec<Slot> {
        vars.iter().map(|&var| self.slot(self.function().ty(var), false, None)).collect()
    }

    /// Values as routines take and return them: what [`Self::plain_slots`] would hold.
    fn passed(&mut self, values: &[Value]) -> Vec<Atom> {
        let mut atoms = Vec::new();
        for value in values {
            if let Value::Array(view) = value {
                let view = self.contiguous(view);
                atoms.extend([view.buffer.into(), view.offset]);
            } else if self.type_of(value.atom()).element() != PrimType::Unit {
                atoms.push(value.atom());
            }
        }
        atoms
    }

    pub(super) fn routine(&mut self, id: FunctionId, routine: RoutineId) {
        let function = &self.program[id];
        let (body, (params, results)) = self.block(|this| {
            this.in_frame(id, |this| {
                let slots = this.plain_slots(function.params());
                this.bind_slots(function.params(), &slots);
                let results = this.body(function.body(), []);
                (slots.iter().flat_map(Slot::regs).collect(), this.passed(&results))
            })
        });
        self.plan.routines[routine] = Routine { params, body, results, handed_over: Vec::new() };
    }
}
