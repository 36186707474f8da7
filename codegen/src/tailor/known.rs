//! Finds the integers and truth values of some code that are the same whenever they are set.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syncut_ir::{Operator, PrimType, Scalar, ScalarOp, descend};

use crate::plan::{Atom, Block, Instr, Nesting, Reg};

/// The value of each register that has been set so far, unless it has had several. That of a buffer is its length.
#[derive(Default)]
pub(super) struct Known {
    values: FxHashMap<Reg, Option<Scalar>>,
    has_changed: bool,
}

/// What an operation sets its registers to.
pub(super) type Results<'a, Op> = &'a dyn Fn(&Known, &Instr<Op>) -> SmallVec<[(Reg, Option<Scalar>); 2]>;

impl Known {
    /// Code in a branch that these values rule out does not count.
    pub fn of<Op>(
        code: &[Instr<Op>],
        given: impl IntoIterator<Item = (Reg, Option<Scalar>)>,
        results: Results<'_, Op>,
    ) -> Self
    where
        Op: Nesting,
    {
        let mut known = Self { values: given.into_iter().collect(), has_changed: true };
        while std::mem::take(&mut known.has_changed) {
            known.learn(code, results);
        }
        known
    }

    pub fn get(&self, atom: impl Into<Atom>) -> Option<Scalar> {
        match atom.into() {
            Atom::Reg(reg) => *self.values.get(&reg)?,
            Atom::Const(value) => Some(value).filter(|value| !value.ty().is_float()),
        }
    }

    pub fn integer(&self, atom: impl Into<Atom>) -> Option<i64> {
        self.get(atom).map(Scalar::as_i64)
    }

    fn note(&mut self, reg: Reg, value: Option<Scalar>) {
        let old = self.values.get(&reg).copied();
        let new = value.filter(|_| old.is_none_or(|old| old == value));
        self.has_changed |= self.values.insert(reg, new) != Some(new);
    }

    fn result(&self, op: ScalarOp, args: [Atom; 3]) -> Option<Scalar> {
        let values = args.map(|arg| self.get(arg));
        let settles = |bits| values[..2].iter().flatten().find(|value| value.bits() == bits).copied();
        let settled = match op.operator() {
            _ if op.ty().is_float() || op.result_type().is_float() => return None,
            Operator::Select => return values[if values[0]?.as_bool() { 1 } else { 2 }],
            Operator::LogAnd => settles(0),
            Operator::LogOr if op.ty() == PrimType::Bool => settles(1),
            _ => None,
        };
        settled.or_else(|| Some(op.apply(&values[..op.arity()].iter().copied().collect::<Option<Vec<_>>>()?)))
    }

    fn learn<Op: Nesting>(&mut self, code: &[Instr<Op>], results: Results<'_, Op>) {
        for instr in code {
            match *instr {
                Instr::Compute { dst, op, args } => self.note(dst, self.result(op, args)),
                Instr::Set { dst, src } => self.note(dst, self.get(src)),
                Instr::If { ref arms, ref otherwise } => {
                    for (condition, arm) in
                        arms.iter().map(|(test, arm)| (*test, arm)).chain([(Atom::TRUE, otherwise)])
                    {
                        let verdict = self.integer(condition);
                        if verdict != Some(0) {
                            descend(|| self.learn(arm, results));
                        }
                        if verdict == Some(1) {
                            break;
                        }
                    }
                    continue;
                }
                _ if self.is_idle(instr) => continue,
                Instr::For { index, .. } => self.note(index, None),
                Instr::Op(_) => {
                    results(self, instr).into_iter().for_each(|(reg, value)| self.note(reg, value))
                }
                Instr::While { .. } | Instr::Check { .. } => {}
            }
            instr.blocks().into_iter().for_each(|nested| descend(|| self.learn(nested, results)));
        }
    }

    /// Whether it is a loop that never runs, or a check that always passes.
    fn is_idle<Op>(&self, instr: &Instr<Op>) -> bool {
        match *instr {
            Instr::For { count: test, .. } | Instr::While { condition: test, .. } => {
                self.integer(test).is_some_and(|value| value <= 0)
            }
            Instr::Check { condition, .. } => self.integer(condition) == Some(1),
            _ => false,
        }
    }

    /// Puts the values in place of their registers, and drops what they rule out. `atoms` are an operation's scalars.
    pub fn apply<Op: Nesting>(
        &self,
        code: &mut Block<Op>,
        is_scalar: &dyn Fn(Atom) -> bool,
        atoms: fn(&mut Op) -> Vec<&mut Atom>,
    ) {
        for mut instr in std::mem::take(code).into_iter().filter(|instr| !self.is_idle(instr)) {
            for atom in instr.atoms_mut_with(atoms).into_iter().filter(|atom| is_scalar(**atom)) {
                *atom = self.get(*atom).map_or(*atom, Atom::Const);
            }
            instr
                .blocks_mut()
                .into_iter()
                .for_each(|nested| descend(|| self.apply(nested, is_scalar, atoms)));
            match instr {
                Instr::Compute { dst, .. } if self.get(dst).is_some() => {
                    code.extend(self.get(dst).map(|value| Instr::Set { dst, src: Atom::Const(value) }));
                }
                Instr::If { arms, otherwise } => branch(arms, otherwise, code),
                _ => code.push(instr),
            }
        }
    }
}

/// Adds a branch to some code, without the arms that constant conditions rule out.
pub(super) fn branch<Op>(mut arms: Vec<(Atom, Block<Op>)>, mut otherwise: Block<Op>, code: &mut Block<Op>) {
    arms.retain(|(condition, _)| *condition != Atom::FALSE);
    if let Some(certain) = arms.iter().position(|(condition, _)| *condition == Atom::TRUE) {
        otherwise = arms.split_off(certain).swap_remove(0).1;
    }
    if arms.is_empty() { code.extend(otherwise) } else { code.push(Instr::If { arms, otherwise }) }
}
