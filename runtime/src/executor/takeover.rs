//! Runs a region on the host while its code is being compiled, and lets the device take over once that is done.
//!
//! A short run gains less from a region than it would lose by compiling it. So compiling starts only when the host has
//! spent some time on the region, or when a call ends that is likely to be followed by others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use syncut_codegen::plan::{Form, HostOp, Instr, Plan, RegionId};
use syncut_ir::SideTable;

use super::Executor;
use crate::RunOptions;
use crate::device::{Device, Entry};
use crate::error::RunResult;
use crate::meter::Tracer;

/// The time on the host after which a region is worth compiling.
const WORTH_COMPILING: Duration = Duration::from_millis(50);
/// How often a loop looks whether its code is ready.
const INTERVAL: Duration = Duration::from_millis(2);
/// How long a compilation is waited for between calls. One that takes longer goes on beside them.
pub(super) const PATIENCE: Duration = Duration::from_secs(6);

/// What the host has done for regions whose code was not ready.
#[derive(Default)]
pub(super) struct StandIn {
    /// Whether a region's code is waited for instead.
    is_forbidden: bool,
    /// Whether it has run any, and whether it is running one.
    pub has_run: bool,
    is_running: bool,
    times: SideTable<RegionId, Duration>,
    /// The visits that would have been made since compiling was last asked for.
    pub missed: BTreeMap<RegionId, Entry>,
}

impl StandIn {
    pub fn new(options: &RunOptions) -> Self {
        Self { is_forbidden: options.repeatable || options.profile, ..Self::default() }
    }
}

impl<D: Device> Executor<D> {
    /// Whether the host is to run a region in place of this visit.
    pub(super) fn must_stand_in(&mut self, entry: &Entry) -> bool {
        let is_due = self.stand_in.times.get(entry.region).is_some_and(|&time| time >= WORTH_COMPILING);
        !self.stand_in.is_forbidden && !self.meter.is_ready(entry, is_due)
    }

    pub(super) fn run_while_compiling(
        &mut self,
        plan: &Plan,
        entry: Entry,
        fallback: &[Instr<HostOp>],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let (start, loaded) = (Instant::now(), self.meter.device().loading_time());
        let spent = |this: &Self| start.elapsed().saturating_sub(this.meter.device().loading_time() - loaded);
        self.stand_in.has_run = true;
        // The regions inside it will not be needed once it is there.
        let is_outermost = !std::mem::replace(&mut self.stand_in.is_running, true);
        if is_outermost {
            self.stand_in.missed.insert(entry.region, entry.clone());
        }
        let outcome = self.run_until_taken_over(plan, &entry, fallback, &spent, trace);
        self.stand_in.is_running = !is_outermost;
        let time = spent(self);
        *self.stand_in.times.entry(entry.region).or_default() += time;
        outcome
    }

    fn run_until_taken_over(
        &mut self,
        plan: &Plan,
        entry: &Entry,
        fallback: &[Instr<HostOp>],
        spent: &dyn Fn(&Self) -> Duration,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        for instr in fallback {
            let start = instr.loop_id().and_then(|id| plan.regions[entry.region].head_of(id));
            if start.is_none() || entry.shape.form() == Form::Graph || self.trial.is_some() {
                self.instr(plan, instr, trace)?;
                continue;
            }
            let mut next_look = WORTH_COMPILING;
            let takes_over = |this: &mut Self, trace: Tracer<'_>| {
                if spent(this) < next_look {
                    return Ok(false);
                }
                next_look = spent(this) + INTERVAL;
                let mut entry = Entry { start, ..entry.clone() };
                entry.longest = entry.longest.max(this.longest_among(plan, entry.saved(plan)));
                if !this.meter.is_ready(&entry, true) {
                    return Ok(false);
                }
                next_look = Duration::MAX;
                this.take_over(plan, entry, trace)
            };
            if self.looping(plan, instr, trace, takes_over)? {
                break;
            }
        }
        Ok(())
    }

    /// False if the host must go on after all.
    fn take_over(&mut self, plan: &Plan, entry: Entry, trace: Tracer<'_>) -> RunResult<bool> {
        self.meter.receive(&mut self.registers, trace)?;
        let (id, arena_bytes) = (entry.region, entry.arena_bytes);
        self.regions.declined.remove(&id);
        match self.visit(entry) {
            Ok(visit) => self.see_through(plan, id, visit, arena_bytes, trace),
            Err(reason) => {
                self.regions.declined.insert(id, reason);
                Ok(false)
            }
        }
    }

    /// Compiles the regions that the host has had to run, and waits for that for a while.
    pub(super) fn compile_missed_regions(&mut self) {
        if !self.stand_in.missed.is_empty() {
            for entry in std::mem::take(&mut self.stand_in.missed).into_values() {
                self.meter.is_ready(&entry, true);
            }
            self.meter.await_compiling(PATIENCE);
        }
    }
}
