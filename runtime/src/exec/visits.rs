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
        let unready = match self.choose_shape(plan, id) {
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

    /// Has the device run a region to its end. False if it cannot start it.
    fn visit(&mut self, plan: &Plan, call: RegionCall, trace: Tracer<'_>) -> RunResult<bool> {
        let (id, mut arena_bytes, mut has_begun) = (call.region, call.arena_bytes, false);
        let decline = |regions: &mut super::Regions, why| {
            regions.declined.insert(id, HostReason::Device(why));
            Ok(false)
        };
        let mut visit = match self.meter.device.visit(call, &self.registers) {
            Err(RunError::OutOfMemory(_)) => {
                self.regions.shortfall.remove(id);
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
                    let ample = needed.saturating_add((arena_bytes / 4).max(SPARE_BYTES));
                    let mut extend = |bytes| self.meter.device.extend(&mut visit, bytes).map(|()| bytes);
                    let added = extend(ample).or_else(|_| extend(needed))?;
                    arena_bytes = arena_bytes.saturating_add(added);
                    *self.regions.shortfall.entry(id).or_default() += added;
                }
                Ok(Ending::Failed) => {
                    return Err(RunError::Fault("a region stopped, and did not say why".into()));
                }
            }
            has_begun = true;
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
                if head.is_none() || call.shape.form() == Form::Graph {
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
