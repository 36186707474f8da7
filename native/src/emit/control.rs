//! Writes the instructions that host code and device code share.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use syncut_codegen::plan::{Atom, Instr, MessageId, slot};
use syncut_ir::{Operator, ScalarOp, descend};

use super::Emitter;
use super::registers::machine_type;
use crate::worker::Worker;

/// The most instructions in the two sides of a branch that becomes a selection.
const LONGEST_CHOICE: usize = 12;

fn is_one_instruction(op: ScalarOp) -> bool {
    use Operator::*;
    let is_logic =
        matches!(op.operator(), Eq | SLt | SLe | ULt | ULe | LogAnd | LogOr | Neg | And | Or | Xor);
    !op.ty().is_float() && (is_logic || matches!(op.operator(), Add | AddNoWrap | Sub | SubNoWrap))
}

/// What differs between host code and device code.
pub(super) trait Side: Sized {
    type Op;

    /// Writes an operation, or an instruction that moves a buffer.
    fn operation(e: &mut Emitter<'_, Self>, instr: &Instr<Self::Op>);

    /// Writes what comes at the start of each iteration of the program's loops.
    fn iteration(_: &mut Emitter<'_, Self>) {}
}

impl<S: Side> Emitter<'_, S> {
    pub(super) fn block(&mut self, code: &[Instr<S::Op>]) {
        for instr in code {
            descend(|| self.instr(instr));
        }
    }

    pub(super) fn instr(&mut self, instr: &Instr<S::Op>) {
        match *instr {
            Instr::Compute { dst, op, args } => {
                let value = self.compute(op, args);
                self.set(dst, value);
            }
            Instr::Set { dst, src } if !self.plan.is_buffer(dst) => {
                let value = self.get(src);
                self.set(dst, value);
            }
            Instr::If { ref arms, ref otherwise } if self.is_choice(instr) => {
                self.choose(arms[0].0, &arms[0].1, otherwise)
            }
            Instr::If { ref arms, ref otherwise } => {
                let end = self.b.create_block();
                for (condition, arm) in arms {
                    let (condition, next) = (self.get(*condition), self.b.create_block());
                    self.require(condition, next, &[]);
                    self.block(arm);
                    self.b.ins().jump(end, &[]);
                    self.enter(next);
                }
                self.block(otherwise);
                self.b.ins().jump(end, &[]);
                self.enter(end);
            }
            Instr::For { .. } => {
                let zero = self.word(0);
                self.for_from(zero, instr);
            }
            Instr::While { condition, ref body, .. } => {
                let [start, end] = [(); 2].map(|()| self.b.create_block());
                let holds = self.get(condition);
                self.b.ins().brif(holds, start, &[], end, &[]);
                self.b.switch_to_block(start);
                S::iteration(self);
                self.block(body);
                let holds = self.get(condition);
                self.b.ins().brif(holds, start, &[], end, &[]);
                self.b.seal_block(start);
                self.enter(end);
            }
            Instr::Check { condition, message, ref values } => self.check(condition, message, values),
            Instr::Set { .. } | Instr::Op(_) => S::operation(self, instr),
        }
    }

    /// Whether a branch only picks integers, so cheaply that doing both sides beats a wrong prediction.
    fn is_choice(&self, branch: &Instr<S::Op>) -> bool {
        let is_cheap = |instr: &Instr<S::Op>| match *instr {
            Instr::Set { dst, .. } => !self.plan.is_buffer(dst) && !self.type_of(dst).is_float(),
            Instr::Compute { op, .. } => is_one_instruction(op),
            _ => false,
        };
        let Instr::If { arms, otherwise } = branch else { return false };
        let [(_, arm)] = &arms[..] else { return false };
        arm.len() + otherwise.len() <= LONGEST_CHOICE && arm.iter().chain(otherwise).all(is_cheap)
    }

    fn choose(&mut self, condition: Atom, arm: &[Instr<S::Op>], otherwise: &[Instr<S::Op>]) {
        let mut regs: Vec<_> =
            arm.iter().chain(otherwise).flat_map(|instr| instr.writes_with(|_| Default::default())).collect();
        regs.retain(|&reg| self.registers.outlasts_its_branch(reg));
        let (condition, before) = (self.get(condition), self.get_all(&regs));
        let [if_so, if_not] = [arm, otherwise].map(|code| {
            self.set_all(&regs, &before);
            self.block(code);
            self.get_all(&regs)
        });
        for ((&reg, if_so), if_not) in regs.iter().zip(if_so).zip(if_not) {
            let chosen = self.b.ins().select(condition, if_so, if_not);
            self.set(reg, chosen);
        }
    }

    /// A counted loop, from some iteration on.
    pub(super) fn for_from(&mut self, start: Value, looping: &Instr<S::Op>) {
        let Instr::For { index, count, ref body, .. } = *looping else { unreachable!("the loop is counted") };
        // The index may be of any integer type.
        let (count, ty) = (self.get(count), machine_type(self.type_of(index)));
        let start = self.resize(ty, start, true);
        self.count(start, count, |e, at| {
            e.set(index, at);
            S::iteration(e);
            e.block(body);
        });
    }

    fn check(&mut self, condition: Atom, message: MessageId, values: &[Atom]) {
        let (holds, [passed, failed]) = (self.get(condition), [(); 2].map(|()| self.b.create_block()));
        self.b.ins().brif(holds, passed, &[], failed, &[]);
        self.b.set_cold_block(failed);
        self.enter(failed);
        let words = self.words(values);
        let args = [self.word(slot(message) as u64), self.spill(&words, 0), self.word(words.len() as u64)];
        self.service(Worker::fail as _, &args);
        self.b.ins().jump(self.stopped, &[]);
        self.enter(passed);
    }
}

/// A counted loop whose body is being written.
pub(super) struct Counted {
    pub index: Value,
    end: Value,
    top: Block,
    done: Block,
}

impl<S> Emitter<'_, S> {
    /// Runs `body` for each index from `start` that is below `end`.
    pub(super) fn count(&mut self, start: Value, end: Value, body: impl FnOnce(&mut Self, Value)) {
        let counted = self.open_count(start, end);
        body(self, counted.index);
        self.close_count(counted);
    }

    /// [`Self::count`] up to the start of the body.
    pub(super) fn open_count(&mut self, start: Value, end: Value) -> Counted {
        let [top, done] = [(); 2].map(|()| self.b.create_block());
        let ty = self.b.func.dfg.value_type(end);
        let index = self.b.append_block_param(top, ty);
        let counted = Counted { index, end, top, done };
        self.go_round(&counted, start);
        self.b.switch_to_block(top);
        counted
    }

    /// The same from the end of the body.
    pub(super) fn close_count(&mut self, counted: Counted) {
        let next = self.b.ins().iadd_imm(counted.index, 1);
        self.go_round(&counted, next);
        self.b.seal_block(counted.top);
        self.enter(counted.done);
    }

    fn go_round(&mut self, counted: &Counted, at: Value) {
        let is_below = self.b.ins().icmp(IntCC::SignedLessThan, at, counted.end);
        self.b.ins().brif(is_below, counted.top, &[at.into()], counted.done, &[]);
    }

    /// Runs `body` if a value is not zero.
    pub(super) fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let end = self.b.create_block();
        self.require(condition, end, &[]);
        body(self);
        self.b.ins().jump(end, &[]);
        self.enter(end);
    }
}
