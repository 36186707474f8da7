//! Has the device or the host run a region, and sees a visit through to its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use syncut_codegen::Control;
use syncut_codegen::plan::{Form, HostOp, HostReason, Instr, Plan, RegionId, Team, slot};
use syncut_ir::SideTable;

use super::Executor;
use super::shapes::Verdict;
use crate::device::{Device, Ending};
use crate::eligibility::{Declined, Wishes};
use crate::error::{RunError, RunResult};
use crate::forecast::Forecast;
use crate::meter::Tracer;
use crate::{MachineProfile, RunOptions};

/// The least that an arena gets beyond what it has asked for.
const SPARE_BYTES: u64 = 32 << 20;

pub(super) struct Regions {
    /// Those of the entry point that is running.
    pub wishes: Wishes,
    by_default: (Control, Option<Form>),
    by_entry: BTreeMap<String, (Control, Option<Form>)>,
    pub team: Option<Team>,
    pub machine: MachineProfile,
    pub limit: Option<Duration>,
    /// For each region and number of blocks: the last forecast, and the values that it was made from.
    pub forecasts: FxHashMap<(RegionId, u64), (Vec<u64>, Arc<Forecast>)>,
    /// What earlier visits have needed beyond the forecast.
    pub shortfall: SideTable<RegionId, u64>,
    /// The regions that the host has run itself in this run.
    pub declined: Declined,
}

impl Regions {
    pub fn new(options: &RunOptions) -> Self {
        let (forecasts, shortfall, declined) = Default::default();
        Self {
            wishes: Wishes::new(options),
            by_default: (options.control, options.form),
            by_entry: options.entry_controls.clone(),
            team: options.team,
            machine: options.machine.clone().unwrap_or_default(),
            limit: options.launch_limit,
            forecasts,
            shortfall,
            declined,
        }
    }

    pub fn select(&mut self, entry: &str) {
        (self.wishes.control, self.wishes.form) =
            self.by_entry.get(entry).copied().unwrap_or(self.by_default);
    }

    /// Whether the options leave it to measurement where the entry point's loops run, or keep them on the host.
    pub fn is_free(&self) -> bool {
        self.wishes.loops.is_empty()
            && self.team.is_none()
            && matches!((self.wishes.control, self.wishes.form), (Control::Auto, None) | (Control::Host, _))
    }
}

impl<D: Device> Executor<D> {
    pub(super) fn region(
        &mut self,
        plan: &Plan,
        id: RegionId,
        fallback: &[Instr<HostOp>],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        self.meter.receive(&mut self.registers, trace)?;
        let verdict = self.enter(plan, id);
        if self.regions.declined.get(&id) == Some(&HostReason::Compiling) {
            self.regions.declined.remove(&id);
        }
        match verdict {
            Ok(Verdict::Run(visit, arena_bytes)) => {
                if self.see_through(plan, id, visit, arena_bytes, trace)? {
                    return Ok(());
                }
            }
            Ok(Verdict::Compiling(entry)) => {
                self.regions.declined.insert(id, HostReason::Compiling);
                return self.run_while_compiling(plan, entry, fallback, trace);
            }
            Err(reason) => _ = self.regions.declined.insert(id, reason),
        }
        self.block(plan, fallback, trace)
    }

    /// Runs a visit to its end. False if the driver would not start it.
    pub(super) fn see_through(
        &mut self,
        plan: &Plan,
        id: RegionId,
        mut visit: D::Visit,
        mut arena_bytes: u64,
        trace: Tracer<'_>,
    ) -> RunResult<bool> {
        let mut has_begun = false;
        loop {
            let ending = match self.meter.run_region(id, &mut visit, &mut self.registers, trace) {
                Err(RunError::NoDevice(reason)) if !has_begun => {
                    self.regions.declined.insert(id, HostReason::Device(reason));
                    return Ok(false);
                }
                outcome => outcome?,
            };
            has_begun = true;
            match ending {
                Ending::Done => break,
                Ending::Paused => {}
                Ending::NeedsRoom(needed) => {
                    // Room to spare keeps the syncs few, but must not be what runs out of memory.
                    let ample = needed.saturating_add((arena_bytes / 4).max(SPARE_BYTES));
                    let mut extend = |bytes| match &mut self.trial {
                        Some(trial) => {
                            trial.allocate(bytes, || self.meter.extend(&mut visit, bytes)).map(|()| bytes)
                        }
                        None => self.meter.extend(&mut visit, bytes).map(|()| bytes),
                    };
                    let added = extend(ample).or_else(|_| extend(needed))?;
                    arena_bytes = arena_bytes.saturating_add(added);
                    *self.regions.shortfall.entry(id).or_default() += added;
                }
                Ending::Failed => {
                    return Err(RunError::Fault("a region stopped, and did not say why".into()));
                }
            }
        }
        for &reg in &plan.regions[id].released {
            self.registers.buffers[slot(reg)] = None;
        }
        Ok(true)
    }
}
