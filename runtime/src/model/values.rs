//! Follows scalar code ahead of a run, as far as its values do not depend on data.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{Atom, Instr, Reg};
use syncut_ir::{Operator, PrimType, descend};

const ADDITIONS: [Operator; 2] = [Operator::Add, Operator::AddNoWrap];
/// What a size must be multiplied by in an iteration, to be followed through the next.
const LEAST_FACTOR: f64 = 1.2;

#[derive(Clone, Copy)]
pub(super) struct Guess {
    pub bits: u64,
    /// Otherwise it is only one value that it may have, such as that of the first iteration.
    pub is_exact: bool,
}

/// What is known of each register.
pub(super) struct Values(FxHashMap<Reg, Guess>);

impl Values {
    pub fn exactly(known: impl Iterator<Item = (Reg, u64)>) -> Self {
        Self(known.map(|(reg, bits)| (reg, Guess { bits, is_exact: true })).collect())
    }

    pub fn get(&self, atom: Atom) -> Option<Guess> {
        match atom {
            Atom::Reg(reg) => self.0.get(&reg).copied(),
            Atom::Const(value) => Some(Guess { bits: value.bits(), is_exact: true }),
        }
    }

    pub fn set(&mut self, reg: Reg, guess: Option<Guess>) {
        match guess {
            Some(guess) => self.0.insert(reg, guess),
            None => self.0.remove(&reg),
        };
    }

    pub fn size(&self, atom: Atom) -> Option<f64> {
        self.get(atom).map(|guess| (guess.bits as i64).max(0) as f64)
    }

    /// Notes that some registers may have other values too.
    pub fn widen(&mut self, regs: impl IntoIterator<Item = Reg>) {
        for reg in regs {
            self.0.entry(reg).and_modify(|guess| guess.is_exact = false);
        }
    }

    /// Goes through an instruction. Whatever it cannot follow, it forgets the registers of, which `written` gives.
    pub fn follow<Op>(&mut self, instr: &Instr<Op>, written: &dyn Fn(&Instr<Op>) -> Vec<Reg>) {
        match instr {
            Instr::Compute { dst, op, args } => {
                let guess = match args.map(|arg| self.get(arg)) {
                    [Some(a), Some(b), Some(c)] => Some(Guess {
                        bits: op.apply_bits(a.bits, b.bits, c.bits),
                        // The device's library may round otherwise.
                        is_exact: a.is_exact && b.is_exact && c.is_exact && !op.result_type().is_float(),
                    }),
                    _ => None,
                };
                // One operand that is certain to be false settles a conjunction.
                let settled = args[..2]
                    .iter()
                    .filter(|_| op.operator() == Operator::LogAnd)
                    .filter_map(|&arg| self.get(arg))
                    .find(|known| known.is_exact && known.bits == 0);
                self.set(*dst, settled.or(guess));
            }
            Instr::Set { dst, src } => self.set(*dst, self.get(*src)),
            Instr::If { arms, otherwise } if self.choice(arms, otherwise).is_some() => {
                for inner in self.choice(arms, otherwise).into_iter().flatten() {
                    descend(|| self.follow(inner, written));
                }
            }
            _ => {
                for reg in written(instr) {
                    self.set(reg, None);
                }
            }
        }
    }

    /// Takes each size that a loop's body adds to, as it does to that of a growing array, to have grown for so many `trips`.
    pub fn advance<Op>(&mut self, body: &[Instr<Op>], trips: f64, written: &dyn Fn(&Instr<Op>) -> Vec<Reg>) {
        let mut next = Self(self.0.clone());
        body.iter().for_each(|instr| next.follow(instr, written));
        let mut sums = FxHashSet::default();
        for instr in body {
            match *instr {
                Instr::Compute { dst, op, .. }
                    if op.ty() == PrimType::I64 && ADDITIONS.contains(&op.operator()) =>
                {
                    sums.insert(dst);
                }
                Instr::Set { dst, src: Atom::Reg(src) } if sums.contains(&src) => {
                    if let Some((first, second)) = self.size(dst.into()).zip(next.size(dst.into())) {
                        let bits = (first + (second - first).max(0.0) * trips) as i64 as u64;
                        self.set(dst, Some(Guess { bits, is_exact: false }));
                    }
                }
                _ => {}
            }
        }
    }

    /// The greatest length among arrays of some shapes, over the iterations of a loop in which one of them grows by a factor.
    /// It is zero if none does, or if data decide how long the loop goes on.
    pub fn longest_if_multiplied<Op>(
        &self,
        instr: &Instr<Op>,
        shapes: &[&[Atom]],
        written: &dyn Fn(&Instr<Op>) -> Vec<Reg>,
    ) -> f64 {
        if shapes.is_empty() {
            return 0.0;
        }
        let mut ahead = Self::exactly(self.0.iter().map(|(&reg, guess)| (reg, guess.bits)));
        let (mut last, mut largest) = (vec![0.0; shapes.len()], 0.0);
        for trip in 0..u64::from(i64::BITS) {
            let body = match *instr {
                Instr::While { condition, ref body, .. } if ahead.size(condition) > Some(0.0) => body,
                Instr::For { index, count, ref body, .. } if self.size(count) > Some(trip as f64) => {
                    ahead.set(index, Some(Guess { bits: trip, is_exact: true }));
                    body
                }
                _ => break,
            };
            body.iter().for_each(|instr| ahead.follow(instr, written));
            let length =
                |shape: &&[Atom]| shape.iter().map(|&size| ahead.size(size).unwrap_or(0.0)).product();
            let now: Vec<f64> = shapes.iter().map(length).collect();
            let is_growing = trip == 0 || now.iter().zip(&last).any(|(now, last)| *now > LEAST_FACTOR * last);
            if trip > 1 {
                largest = now.iter().copied().fold(largest, f64::max);
            }
            if !is_growing {
                break;
            }
            last = now;
        }
        largest
    }

    /// The known number that an instruction takes data away from, or divides data by.
    pub fn bound_of<Op>(&self, instr: &Instr<Op>) -> Option<f64> {
        let Instr::Compute { op, args: [a, b, _], .. } = *instr else { return None };
        let (bound, data) = match (op.operator(), op.ty()) {
            (Operator::Sub, PrimType::I64) => (a, b),
            (Operator::SMod | Operator::SModSafe, PrimType::I64) => (b, a),
            _ => return None,
        };
        self.size(bound.reg()?.into()).filter(|_| self.get(data).is_none_or(|guess| !guess.is_exact))
    }

    /// The arm that is always taken, if there is one.
    pub fn choice<'c, C>(&self, arms: &'c [(Atom, C)], otherwise: &'c C) -> Option<&'c C> {
        for (condition, arm) in arms {
            if self.get(*condition).filter(|guess| guess.is_exact)?.bits != 0 {
                return Some(arm);
            }
        }
        Some(otherwise)
    }
}
