//! Gives each piece of a kernel its own copies of the arrays that it only updates, as histograms and accumulators do.
//!
//! A copy starts as the neutral element of its operation, takes plain updates, and is then merged into the array. So
//! the cores do not fight over the bins, and a sum of floats is made of short sums, which is far more accurate.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{DeviceOp, Instr, Kernel, Plan, Reg, Schedule};
use syncut_ir::{Operator, PrimType, ScalarOp};
use syncut_native::Arguments;

use super::{Buffer, Halt, Pool};
use crate::device::Registers;

/// The instructions of a piece for each element of its copies: the least that pays, and so many that those cost little.
const PAYING: f64 = 4.0;
const AMPLE: f64 = 64.0;
/// The points of a piece that sums floats, if there are few bins.
const SHORT_SUM: u64 = 8192;
const MOST_COPIES: u64 = 1 << 12;
/// The most elements in all the copies that exist at once.
const MOST_ELEMENTS: u64 = 32 << 20;

/// The parameters that a kernel updates atomically, each with its operation.
#[derive(Clone)]
pub(super) struct Bins(Vec<(Reg, ScalarOp)>);

impl Bins {
    /// `None` unless each has one operation and no other use, and they are all that threads would update at once.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let (mut operations, mut others, mut own) = (FxHashMap::default(), FxHashSet::default(), Vec::new());
        for instr in kernel.schedule.instrs() {
            match *instr {
                Instr::Op(DeviceOp::Reserve { dst, .. }) => own.push(dst),
                Instr::Op(DeviceOp::Atomic { buffer, .. } | DeviceOp::Exchange { buffer, .. })
                    if own.contains(&buffer) => {}
                Instr::Op(DeviceOp::Atomic { op, buffer, .. }) if kernel.params.contains(&buffer) => {
                    if *operations.entry(buffer).or_insert(op) != op {
                        return None;
                    }
                }
                Instr::Op(DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. }) => return None,
                _ => others.extend(instr.reads()),
            }
        }
        let has_points = matches!(kernel.schedule, Schedule::Threads { .. } | Schedule::Blocks { .. });
        (has_points && !operations.is_empty() && !operations.keys().any(|reg| others.contains(reg)))
            .then(|| Self(operations.into_iter().collect()))
    }
}

/// The bins of one launch.
pub(super) struct Tally<'a> {
    pub bins: &'a Bins,
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub registers: &'a Registers<Buffer>,
    pub pool: &'a Pool,
}

impl Tally<'_> {
    /// How many pieces should have copies, if any, where the launch would otherwise have `pieces` on `threads`.
    pub fn pieces(&self, points: u64, instructions: f64, pieces: u64, threads: u64) -> Option<u64> {
        let buffer = |reg| self.registers.buffer(reg);
        let elements: u64 = self.bins.0.iter().map(|&(reg, _)| buffer(reg).storage().length()).sum();
        let affordable = |each: f64| (instructions / (each * elements as f64)) as u64;
        let for_speed = pieces.min(affordable(PAYING).min(threads).max(affordable(AMPLE)));
        let rounds = self.bins.0.iter().any(|(_, op)| op.ty().is_float());
        let for_accuracy = if rounds { affordable(AMPLE).min(points / SHORT_SUM) } else { 0 };
        let pieces = for_speed.max(for_accuracy).min(MOST_COPIES);
        // What is merged into a buffer must not be in use under another name.
        let is_aliased = |&(reg, _): &(Reg, _)| {
            let mut others =
                self.kernel.params.iter().filter(|&&other| other != reg && self.plan.is_buffer(other));
            others.any(|&other| buffer(other).is(buffer(reg)))
        };
        (pieces > 1 && elements * threads <= MOST_ELEMENTS && !self.bins.0.iter().any(is_aliased))
            .then_some(pieces)
    }

    /// Runs a piece with arguments that name fresh copies, which last until it returns.
    pub fn in_copies(&self, piece: impl FnOnce(&mut Arguments) -> Result<(), Halt>) -> Result<(), Halt> {
        let mut copies = FxHashMap::default();
        for &(reg, op) in &self.bins.0 {
            let length = self.registers.buffer(reg).storage().length();
            let copy = self.pool.allocate(op.ty(), length, false)?;
            apply(op, copy.storage().elements(), None);
            copies.insert(reg, copy);
        }
        let span = |reg| copies.get(&reg).unwrap_or(self.registers.buffer(reg)).storage().span();
        piece(&mut Arguments::new(self.kernel, self.plan, |reg| self.registers.bits(reg.into()), span))?;
        for &(reg, op) in &self.bins.0 {
            // The buffer's lock makes the pieces take turns.
            apply(
                op,
                self.registers.buffer(reg).storage().elements(),
                Some(copies[&reg].storage().elements()),
            );
        }
        Ok(())
    }
}

/// Combines some elements into others, or with none makes those neutral.
fn apply(op: ScalarOp, into: &mut [u8], from: Option<&[u8]>) {
    fn with<T: Pod>(into: &mut [u8], from: Option<&[u8]>, neutral: T, combine: impl Fn(T, T) -> T) {
        let into = cast_slice_mut(into);
        match from {
            None => into.fill(neutral),
            Some(from) => into.iter_mut().zip(cast_slice(from)).for_each(|(x, &y)| *x = combine(*x, y)),
        }
    }
    macro_rules! on_integers {
        ($signed:ty, $unsigned:ty) => {
            match op.operator() {
                Operator::Add | Operator::AddNoWrap => with(into, from, 0, <$signed>::wrapping_add),
                Operator::SMin => with(into, from, <$signed>::MAX, Ord::min),
                Operator::SMax => with(into, from, <$signed>::MIN, Ord::max),
                Operator::UMin => with(into, from, <$unsigned>::MAX, Ord::min),
                Operator::UMax => with(into, from, <$unsigned>::MIN, Ord::max),
                Operator::And => with(into, from, <$unsigned>::MAX, |x, y| x & y),
                Operator::Or => with::<$unsigned>(into, from, 0, |x, y| x | y),
                Operator::Xor => with::<$unsigned>(into, from, 0, |x, y| x ^ y),
                _ => unreachable!("{op} is not an atomic operation"),
            }
        };
    }
    match (op.operator(), op.ty()) {
        (Operator::FAdd, PrimType::F32) => with(into, from, -0f32, |x, y| x + y),
        (Operator::FAdd, PrimType::F64) => with(into, from, -0f64, |x, y| x + y),
        (_, PrimType::I32) => on_integers!(i32, u32),
        (_, PrimType::I64) => on_integers!(i64, u64),
        _ => unreachable!("{op} is not an atomic operation"),
    }
}
