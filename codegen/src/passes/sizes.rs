//! How the host's sizes are made from others.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::Operator;

use crate::plan::{Atom, HostOp, Instr, Reg, walk};

pub(super) struct Sizes(FxHashMap<Reg, Vec<Atom>>);

impl Sizes {
    /// The most factors that are kept apart.
    const MOST: usize = 16;

    pub fn of(code: &[Instr<HostOp>]) -> Self {
        let setters = walk(code).filter(|instr| matches!(instr, Instr::Set { .. }));
        let changing: FxHashSet<_> = setters.flat_map(Instr::writes).collect();
        let mut sizes = Self(FxHashMap::default());
        for instr in walk(code) {
            let Instr::Compute { dst, op, args: [a, b, _] } = *instr else { continue };
            let factors = match op.operator() {
                _ if instr.reads().chain([dst]).any(|reg| changing.contains(&reg)) => continue,
                Operator::Mul | Operator::MulNoWrap => [sizes.factors(a), sizes.factors(b)].concat(),
                // An array with a negative size has no element to read.
                Operator::SMax if b == Atom::ZERO => sizes.factors(a),
                _ => continue,
            };
            if factors.len() <= Self::MOST {
                sizes.0.insert(dst, factors);
            }
        }
        sizes
    }

    fn factors(&self, size: Atom) -> Vec<Atom> {
        size.reg().and_then(|reg| self.0.get(&reg).cloned()).unwrap_or_else(|| vec![size])
    }

    pub fn are_equal(&self, a: Atom, b: Atom) -> bool {
        self.factors(a) == self.factors(b)
    }
}
