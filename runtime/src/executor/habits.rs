//! Has regions and kernels compiled again for their sizes, once they have run with the same ones for a while.

use std::time::{Duration, Instant};

use syncut_codegen::plan::{KernelId, Plan, Reg, RegType, RegionId};
use syncut_ir::{Scalar, SideTable};

use super::takeover::PATIENCE;
use super::trials::Trials;
use super::{Executor, Passed};
use crate::RunOptions;
use crate::device::{Device, Entry, Registers};
use crate::error::{RunError, RunResult};
use crate::machine::Work;
use crate::meter::Tracer;

/// How long constants must have held before code is compiled for them.
const LASTING: Duration = Duration::from_millis(250);

/// The integers among some code's inputs that have been the same whenever it has run. They only ever get fewer, so it is
/// compiled only a few times, however its sizes change.
struct Habit {
    constants: Vec<(Reg, Scalar)>,
    since: Instant,
    is_due: bool,
    /// Whether a kernel has been looked at with these constants.
    is_settled: bool,
}

impl Habit {
    fn new<B>(plan: &Plan, inputs: impl Iterator<Item = Reg>, registers: &Registers<B>) -> Self {
        let constant = |reg: Reg| match plan.registers[reg] {
            RegType::Scalar(ty) if ty.is_integer() => {
                Some((reg, Scalar::from_bits(ty, registers.bits(reg.into()))))
            }
            _ => None,
        };
        Self {
            constants: inputs.filter_map(constant).collect(),
            since: Instant::now(),
            is_due: false,
            is_settled: false,
        }
    }

    fn note<B>(&mut self, registers: &Registers<B>) {
        let before = self.constants.len();
        self.constants.retain(|&(reg, value)| registers.bits(reg.into()) == value.bits());
        if self.constants.len() < before {
            (self.since, self.is_due, self.is_settled) = (Instant::now(), false, false);
        }
    }

    fn is_due(&mut self, repeats: usize) -> bool {
        self.is_due = self.is_due || repeats > 1 || self.since.elapsed() >= LASTING;
        self.is_due && !self.constants.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Habits {
    is_forbidden: bool,
    /// During a rehearsal: how many calls with the same arguments are to follow.
    pub repeats: usize,
    regions: SideTable<RegionId, Habit>,
    kernels: SideTable<KernelId, Habit>,
}

impl Habits {
    pub fn new<D: Device>(options: &RunOptions) -> Self {
        Self { is_forbidden: !D::SPECIALISES || options.repeatable || options.profile, ..Self::default() }
    }
}

impl<D: Device> Executor<D> {
    /// Does at once what so many calls with these arguments would do bit by bit: it runs their trials, and one more run
    /// has code specialised for the winner.
    pub(super) fn rehearse(
        &mut self,
        entry: usize,
        args: &[Passed],
        repeats: usize,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        self.habits.repeats = repeats;
        let outcome = self.choose(entry, args, Trials::Now, trace).and_then(|()| {
            if repeats > 1 && !self.habits.is_forbidden && !self.meter.stopwatch.is_running {
                self.meter.finish(trace)?;
                match self.time_run(entry, args) {
                    // It copies the arguments that it consumes, which the calls themselves need no room for.
                    Err(RunError::OutOfMemory(_)) => {}
                    outcome => _ = outcome?,
                }
                self.meter.await_compiling(PATIENCE);
            }
            Ok(())
        });
        self.habits.repeats = 0;
        outcome
    }

    /// Notes that a region is entered with the registers as they are, whoever runs it.
    pub(super) fn note_visit(&mut self, plan: &Plan, id: RegionId) {
        if self.habits.is_forbidden {
            return;
        }
        let region = &plan.regions[id];
        // The number of blocks depends on the shape, which is not chosen yet.
        let inputs = region.inputs.iter().copied().filter(|&reg| reg != region.blocks);
        let habit =
            self.habits.regions.entry(id).or_insert_with(|| Habit::new(plan, inputs, &self.registers));
        habit.note(&self.registers);
    }

    /// Has a specialised build compiled if that is due, and says whether it is there. `None` if there is to be none.
    pub(super) fn specialise_visit(&mut self, entry: &mut Entry) -> Option<bool> {
        let habit = self.habits.regions.get_mut(entry.region)?;
        if !habit.is_due(self.habits.repeats) {
            return None;
        }
        entry.constants = Some(habit.constants.clone());
        self.meter.specialise_region(entry)
    }

    /// Notes a launch. A kernel is only specialised if it takes longer than launching it does, and not for a trial, which
    /// would not wait for that.
    pub(super) fn note_launch(&mut self, plan: &Plan, id: KernelId) {
        if self.habits.is_forbidden || self.trial.is_some() {
            return;
        }
        let (kernel, machine) = (&plan.kernels[id], &self.regions.machine);
        let scratch = kernel.thread_bytes.reg().filter(|reg| !kernel.params.contains(reg));
        let new = || Habit::new(plan, kernel.inputs().chain(scratch), &self.registers);
        let habit = self.habits.kernels.entry(id).or_insert_with(new);
        habit.note(&self.registers);
        if !habit.is_settled && habit.is_due(self.habits.repeats) {
            habit.is_settled = true;
            let (points, work) = Work::of_launch(kernel, plan, &self.registers);
            if work.time(points, machine) > machine.launch {
                self.meter.specialise_kernel(id, &habit.constants);
            }
        }
    }
}
