//! Which registers some code will still read.

use std::collections::BTreeSet;

use syncut_ir::descend;

use super::atom::{Reg, regs};
use super::instr::{Instr, Nesting, Operation};

pub(crate) type Regs = BTreeSet<Reg>;

/// Turns what is live after an operation into what is live before it. If the flag is set, what it is given is
/// final, and may be recorded. Each operation is met once with the flag set, the last one first.
pub(crate) type Transfer<'a, Op> = dyn FnMut(&Instr<Op>, &mut Regs, bool) + 'a;

/// Turns what is live after some code into what is live before it.
pub(crate) fn sweep<Op: Nesting>(code: &[Instr<Op>], live: &mut Regs, transfer: &mut Transfer<'_, Op>) {
    Sweep { transfer, is_final: true }.block(code, live);
}

/// What is live before some code, if these registers are after it.
pub(crate) fn live_before<Op: Operation>(code: &[Instr<Op>], after: &[Reg]) -> Regs {
    let mut live = after.iter().copied().collect();
    sweep(code, &mut live, &mut |instr, live, _| through(instr, live));
    live
}

/// The [`Transfer`] of an operation with no body, or with one that runs once.
pub(crate) fn through<Op: Operation>(instr: &Instr<Op>, live: &mut Regs) {
    for reg in instr.writes() {
        live.remove(&reg);
    }
    live.extend(instr.reads());
}

struct Sweep<'a, 'b, Op> {
    transfer: &'a mut Transfer<'b, Op>,
    /// False while a loop's body is only asked what it reads, so that nested loops are not swept twice over.
    is_final: bool,
}

impl<Op: Nesting> Sweep<'_, '_, Op> {
    fn block(&mut self, code: &[Instr<Op>], live: &mut Regs) {
        for instr in code.iter().rev() {
            descend(|| self.instr(instr, live));
        }
    }

    fn instr(&mut self, instr: &Instr<Op>, live: &mut Regs) {
        let operands = regs(instr.operands_with(|_| Default::default()));
        match instr {
            Instr::Compute { dst, .. } | Instr::Set { dst, .. } => {
                live.remove(dst);
                live.extend(operands);
            }
            Instr::Check { .. } => live.extend(operands),
            Instr::If { .. } => {
                let after = std::mem::replace(live, operands.collect());
                for arm in instr.blocks().into_iter().rev() {
                    let mut before = after.clone();
                    self.block(arm, &mut before);
                    live.append(&mut before);
                }
            }
            Instr::For { index, body, .. } => {
                live.extend(operands.chain([*index]));
                self.looping(body, live);
                live.remove(index);
            }
            Instr::While { body, .. } => {
                live.extend(operands);
                self.looping(body, live);
            }
            Instr::Op(op) => {
                if let Some(body) = op.body() {
                    self.block(body, live);
                }
                (self.transfer)(instr, live, self.is_final);
            }
        }
    }

    /// What is live at a loop's head is what is live after the loop, and what the body reads before writing it.
    fn looping(&mut self, body: &[Instr<Op>], live: &mut Regs) {
        let was_final = std::mem::replace(&mut self.is_final, false);
        let mut read = Regs::new();
        self.block(body, &mut read);
        live.append(&mut read);
        self.is_final = was_final;
        if was_final {
            self.block(body, &mut live.clone());
        }
    }
}
