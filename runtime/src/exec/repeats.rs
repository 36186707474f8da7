//! Makes a call again if its kernels have exhausted the device's heap, so that the heap can start small.
//!
//! The whole call is repeated, since a kernel may have updated what it reads, and so may the rest of a region. That leaves no
//! mark if the call has changed no argument and has printed nothing. But it must learn of the failure before it returns. The
//! wait for that is free if the caller would have waited next. Where the caller has gone on to another call instead, later
//! ones of no larger sizes get an ample heap and do not wait.

use syncut_codegen::plan::{Entry, HostOp, Plan, ops};

use super::Executor;
use crate::device::{AMPLE_HEAP_BYTES, Device};
use crate::error::{RunError, RunResult};
use crate::meter::Tracer;
use crate::{Array, Value};

/// Whether a function's kernels use the heap, and it never prints. `None` stands for the constants.
pub(super) fn may_need_repeating(plan: &Plan, entry: Option<&Entry>) -> bool {
    let kernels = plan.kernels_of(entry);
    let effects = || kernels.iter().map(|&kernel| plan.kernels[kernel].effects);
    let prints = |op: &HostOp| matches!(op, HostOp::Trace { .. } | HostOp::TraceArray { .. });
    effects().any(|own| own.uses_heap)
        && !effects().any(|own| own.traces)
        && !plan.host_code().flat_map(|code| ops(code)).any(prints)
}

pub(super) struct Repeats {
    /// For each entry point that [`may_need_repeating`].
    habits: Vec<Option<Habit>>,
    /// The entry point whose call has waited at its end, until the caller shows what it wants next.
    waited: Option<usize>,
}

#[derive(Default)]
struct Habit {
    is_chained: bool,
    /// Whether an ample heap has been too small, beside which a wait is nothing.
    is_heavy: bool,
    /// The most [`magnitude`] that each argument has had.
    largest: Vec<u32>,
}

/// The bits in an integer, or in the number of an array's elements.
fn magnitude(arg: &Array) -> u32 {
    let integer = arg.host_value().and_then(Value::as_scalar).filter(|_| arg.ty().element.is_integer());
    integer.map_or(arg.count(), |value| value.as_i64().unsigned_abs()).checked_ilog2().unwrap_or(0)
}

impl Repeats {
    pub fn new<D: Device>(plan: &Plan) -> Self {
        let habit = |entry| (D::HAS_HEAP && may_need_repeating(plan, Some(entry))).then(Habit::default);
        Self { habits: plan.entries.iter().map(habit).collect(), waited: None }
    }

    /// Notes a call, and says whether it is to be ready to be made again.
    pub fn begin(&mut self, entry: usize, args: &[Array], changes_args: bool) -> bool {
        if let Some(habit) = self.waited.take().and_then(|last| self.habits[last].as_mut()) {
            habit.is_chained = true;
        }
        let Some(habit) = self.habits[entry].as_mut().filter(|_| !changes_args) else { return false };
        habit.largest.resize(args.len(), 0);
        let mut is_larger = false;
        for (largest, own) in habit.largest.iter_mut().zip(args.iter().map(magnitude)) {
            is_larger |= own > *largest;
            *largest = own.max(*largest);
        }
        is_larger || habit.is_heavy || !habit.is_chained
    }

    /// Notes that the caller waits for the device.
    pub fn note_wait(&mut self) {
        self.waited = None;
    }
}

impl<D: Device> Executor<D> {
    /// Makes an attempt until the heap is large enough for it, or can grow no more. One that fails must have waited for the device.
    pub(super) fn repeating<T>(
        &mut self,
        entry: Option<usize>,
        trace: Tracer<'_>,
        mut attempt: impl FnMut(&mut Self, Tracer<'_>) -> RunResult<T>,
    ) -> RunResult<T> {
        loop {
            let outcome = attempt(self, trace).and_then(|results| {
                if self.meter.may_fail() && self.meter.device.heap_in_use().is_some() {
                    self.meter.finish(trace)?;
                    self.repeats.waited = entry;
                }
                Ok(results)
            });
            // If it is the call behind an argument that has failed, that argument holds nonsense.
            let is_own =
                matches!(outcome, Err(RunError::OutOfMemory(_))) && self.meter.ledger.check_sources().is_ok();
            if !is_own || !self.meter.device.enlarge_heap() {
                if let Some(habit) = entry.and_then(|entry| self.repeats.habits[entry].as_mut()) {
                    habit.is_heavy |= self.meter.device.heap_in_use() > Some(AMPLE_HEAP_BYTES);
                }
                return outcome;
            }
            // Its time says nothing about its configuration.
            self.note_lack_of_code();
        }
    }
}
