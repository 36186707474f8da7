//! The guesses that are made about which case of a branch runs.
//!
//! - Arrays are not empty. Programs guard `last xs` or a division by a length against empty arrays, and so
//!   does the compiler for every `partition`. A size that has just been read is left out, since a filter may
//!   well find nothing.
//! - A loop is past its first few iterations, which programs often treat apart.
//! - A loop is not in its last iteration, so a case that [ends it](super::exits) does not run.

use rustc_hash::FxHashMap;
use syncut_ir::{Function, LoopForm, Op, Operand, PrimType, Scalar, ScalarOp, Uses, VarId};

use super::exits::Exits;
use super::logic::{case_for, partly_known};
use crate::Survey;

const FIRST_ITERATIONS: u64 = 4;

/// For each size and loop index, the least value that is usual.
type LeastValues = FxHashMap<VarId, u64>;

pub(super) struct UsualValues {
    /// The usual value of each condition that has one.
    conditions: FxHashMap<VarId, bool>,
    exits: Exits,
}

impl UsualValues {
    pub fn of(function: &Function, survey: &Survey) -> Self {
        let mut least = LeastValues::default();
        for var in function.variables() {
            function.ty(var).for_each_use(&mut |size| _ = least.insert(size, 1));
        }
        let mut values = Self { conditions: FxHashMap::default(), exits: Exits::of(function) };
        for stm in function.host_statements() {
            for var in function.pattern(stm) {
                if survey.may_come_from_read(*var) {
                    least.remove(var);
                }
            }
            if let Op::Loop { inits, form: LoopForm::For(_), body } = &function[stm].op {
                least.insert(function[*body].params[inits.len()], FIRST_ITERATIONS);
            }
            if let Op::Scalar { op, args } = &function[stm].op
                && op.result_type() == PrimType::Bool
                && let Some(value) = partly_known(*op, args, |arg| values.get(arg))
                    .or_else(|| test_for_start(*op, args, &least))
            {
                values.conditions.insert(function.pattern(stm)[0], value);
            }
        }
        values
    }

    fn get(&self, operand: Operand) -> Option<bool> {
        self.conditions.get(&operand.var()?).copied()
    }

    /// Whether the condition of the `while` loop around a value is computed from it.
    pub fn is_tested(&self, var: VarId) -> bool {
        self.exits.tested.contains(&var)
    }

    /// For each body of a branch, whether it may be the one that usually runs.
    pub fn cases(&self, branch: &Op) -> Vec<bool> {
        let usual = case_for(branch, |condition| self.get(condition));
        let is_usual = |(position, body)| match usual {
            Some((_, usual)) => position == usual,
            None => !self.exits.cases.contains(body),
        };
        branch.bodies().iter().enumerate().map(is_usual).collect()
    }
}

/// If a comparison with a constant sets apart only values that are too small to be usual, what it gives for
/// the others.
fn test_for_start(op: ScalarOp, args: &[Operand], least: &LeastValues) -> Option<bool> {
    let ([Operand::Var(var), Operand::Const(_)] | [Operand::Const(_), Operand::Var(var)]) = args else {
        return None;
    };
    // Only integers have a least value, so this is a comparison of integers.
    let &least = least.get(var)?;
    let at = |value: u64| {
        let args: Vec<_> =
            args.iter().map(|arg| arg.constant().unwrap_or(Scalar::from_bits(op.ty(), value))).collect();
        op.apply(&args).as_bool()
    };
    (at(0) != at(least) && at(least) == at(least + 1)).then(|| at(least))
}
