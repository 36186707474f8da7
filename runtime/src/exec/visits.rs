//! Runs a region: on the device to its end, or on the host until the device has its code and can take over.

use std::time::{Duration, Instant};

use syncut_codegen::plan::{Form, HostOp, HostReason, Instr, Plan, RegionId, slot};

use super::Executor;
use super::regions::{Verdict, WORTH_COMPILING};
use crate::device::{Device, Ending, RegionCall};
use crate::error::{RunError, RunResult};
use crate::jit::Need;
use crate::meter::Tracer;

/// The least that an arena gets beyond what it has asked for.
const SPARE_BYTES: u64 = 32 << 20;
/// How often a loop on the host looks whether its code is ready.
const INTERVAL: Duration = Duration::from_millis(2);

impl<D: Device> Executor<D> {
    pub(super) fn region(
        &mut self,
        plan: &Plan,
        id: RegionId,
        fallback: &[Instr<HostOp>],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        self.meter.receive(&mut self.registers, trace)?;
        if self.regions.is_inside {
            return self.block(plan, fallback, trace);
        }
        let unready = match self.choose_shape(plan, id) {
            Ok(Verdict::Ready(call))
                if call.is_dynamic && self.meter.device.leaves_region_to_executor(Some(call.shape)) =>
            {
                return self.stand_in(plan, id, fallback, trace);
            }
            Ok(Verdict::Ready(call)) => {
                if self.visit(plan, call, trace)? {
                    return Ok(());
                }
                None
            }
            Ok(Verdict::Compiling(call)) => {
                self.regions.declined.insert(id, HostReason::Compiling);
                Some(call)
            }
            Err(reason) => {
                self.regions.declined.insert(id, reason);
                None
            }
        };
        self.regions.fallbacks += 1;
        let outcome = match unready {
            Some(call) => self.run_while_compiling(plan, &call, fallback, trace),
            None => self.block(plan, fallback, trace),
        };
        self.regions.fallbacks -= 1;
        outcome
    }

    /// A dynamic region does what the host would, so a simulated one only differs from that in what is counted.
    fn stand_in(
        &mut self,
        plan: &Plan,
        id: RegionId,
        code: &[Instr<HostOp>],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let suspended = self.meter.suspend();
        self.regions.is_inside = true;
        let outcome = self.block(plan, code, trace);
        self.regions.is_inside = false;
        let waited = self.meter.resume(suspended, trace);
        self.meter.device.leaves_region_to_executor(None);
        plan.regions[id].released.iter().for_each(|&reg| self.registers.buffers[slot(reg)] = None);
        waited.and(outcome)
    }

    /// Has the device run a region to its end. False if it cannot start it.
    fn visit(&mut self, plan: &Plan, call: RegionCall, trace: Tracer<'_>) -> RunResult<bool> {
        let (id, mut arena_bytes, mut has_begun) = (call.region, call.arena_bytes, false);
        let is_dynamic = call.is_dynamic;
        let decline = |regions: &mut super::Regions, why| {
            regions.declined.insert(id, HostReason::Device(why));
            Ok(false)
        };
        let mut visit = match self.meter.device.visit(call, &self.registers) {
            Err(RunError::OutOfMemory(_)) => {
                self.regions.shortfall.remove(id);
                self.regions.arenas.remove(id);
                return decline(
                    &mut self.regions,
                    "the device has no room for all its arrays at once".into(),
                );
            }
            visit => visit?,
        };
        loop {
            match self.meter.run_region(id, &mut visit, &mut self.registers, trace) {
                Err(RunError::NoDevice(why)) if !has_begun => return decline(&mut self.regions, why),
                Err(error) => return Err(error),
                Ok(Ending::Done) => break,
                Ok(Ending::Paused) => {}
                Ok(Ending::Interrupted) => return Err(RunError::Interrupted),
                Ok(Ending::NeedsRoom(needed)) => {
                    // Room to spare keeps the syncs few, but must not be what runs out of memory.
                    let ample = needed
                        .saturating_add((arena_bytes / if is_dynamic { 2 } else { 4 }).max(SPARE_BYTES));
                    let mut extend = |bytes| self.meter.device.extend(&mut visit, bytes).map(|()| bytes);
                    let added = extend(ample).or_else(|_| extend(needed))?;
                    arena_bytes = arena_bytes.saturating_add(added);
                    *self.regions.shortfall.entry(id).or_default() += if is_dynamic { 0 } else { added };
                }
                Ok(Ending::Failed) => {
                    return Err(RunError::Fault("a region stopped, and did not say why".into()));
                }
            }
            has_begun = true;
        }
        if is_dynamic {
            let used = self.meter.end_visit(visit, &mut self.registers)?;
            self.regions.arenas.insert(id, used + used / 16 + SPARE_BYTES / 32);
        }
        if self.regions.declined.get(&id) == Some(&HostReason::Compiling) {
            self.regions.declined.remove(&id);
        }
        for &reg in &plan.regions[id].released {
            self.registers.buffers[slot(reg)] = None;
        }
        Ok(true)
    }

    fn run_while_compiling(
        &mut self,
        plan: &Plan,
        call: &RegionCall,
        fallback: &[Instr<HostOp>],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let (start, jit, waited) = (Instant::now(), self.jit.clone(), self.jit.waited());
        let spent = || start.elapsed().saturating_sub(jit.waited() - waited);
        self.regions.unready += 1;
        let mut run = || {
            for instr in fallback {
                let head = instr.loop_id().and_then(|id| plan.regions[call.region].head_of(id));
                if head.is_none() || call.is_dynamic || call.shape.form() == Form::Graph {
                    self.instr(plan, instr, trace)?;
                    continue;
                }
                let mut next_look = WORTH_COMPILING;
                let takes_over = |this: &mut Self, trace: Tracer<'_>| {
                    if spent() < next_look {
                        return Ok(false);
                    }
                    next_look = spent() + INTERVAL;
                    let mut call = RegionCall { start: head, ..call.clone() };
                    call.longest = call.longest.max(this.longest_among(plan, call.saved(plan)));
                    if !this.meter.device.has_region(&call, Need::Soon).unwrap_or(false) {
                        return Ok(false);
                    }
                    next_look = Duration::MAX;
                    this.meter.receive(&mut this.registers, trace)?;
                    this.visit(plan, call, trace)
                };
                if self.looping(plan, instr, trace, takes_over)? {
                    break;
                }
            }
            Ok(())
        };
        let outcome = run();
        self.regions.unready -= 1;
        *self.regions.time_on_host.entry(call.region).or_default() += spent();
        outcome
    }
}
