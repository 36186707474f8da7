//! Decides whether the device runs a region, and sees it through to its end.

use std::collections::BTreeMap;
use std::time::Duration;

use syncut_codegen::Control;
use syncut_codegen::plan::{HostLoop, HostReason, Plan, RegType, RegionId, Step, slot};
use syncut_ir::SideTable;

use super::Executor;
use crate::device::{Device, Ending};
use crate::error::{Ran, RunError};
use crate::meter::Tracer;
use crate::{RunOptions, forecast};

pub(super) struct Regions {
    control: Control,
    limit: Option<Duration>,
    /// What earlier visits have needed beyond the forecast.
    shortfall: SideTable<RegionId, u64>,
    /// The regions that the host has run itself in this run.
    pub declined: BTreeMap<RegionId, HostReason>,
}

impl Regions {
    pub fn new(options: &RunOptions) -> Self {
        let (shortfall, declined) = Default::default();
        Self { control: options.control, limit: options.launch_limit, shortfall, declined }
    }

    pub fn host_loops(&self, plan: &Plan) -> Vec<HostLoop> {
        let mut loops = plan.host_loops.clone();
        for (&id, reason) in &self.declined {
            let (region, mut has_loop) = (&plan.regions[id], false);
            Step::walk(&region.steps, &mut |step| has_loop |= matches!(step, Step::Pause(_)));
            loops.extend(has_loop.then(|| HostLoop::new(region.origin.clone(), reason.clone())));
        }
        loops
    }
}

impl<D: Device> Executor<D> {
    /// False if the host must run the region's code itself.
    pub(super) fn run_on_device(&mut self, plan: &Plan, id: RegionId, trace: Tracer<'_>) -> Ran<bool> {
        self.meter.receive(&mut self.registers, trace)?;
        let (mut visit, mut arena_bytes) = match self.enter(plan, id)? {
            Ok(entered) => entered,
            Err(reason) => {
                self.regions.declined.insert(id, reason);
                return Ok(false);
            }
        };
        loop {
            match self.meter.run_region(&mut visit, &mut self.registers, self.regions.limit, trace)? {
                Ending::Done => break,
                Ending::Paused => {}
                Ending::NeedsRoom(needed) => {
                    // Growing by all that it has keeps the syncs few, but must not be what runs out of memory.
                    let ample = needed.saturating_mul(2).max(arena_bytes);
                    let added = (self.meter.extend(&mut visit, ample).map(|()| ample))
                        .or_else(|_| self.meter.extend(&mut visit, needed).map(|()| needed))?;
                    arena_bytes = arena_bytes.saturating_add(added);
                    *self.regions.shortfall.entry(id).or_default() += added;
                }
                Ending::Failed => {
                    return Err(RunError::Fault("a region stopped, and did not say why".into()));
                }
            }
        }
        plan.regions[id].released.iter().for_each(|&reg| self.registers.buffers[slot(reg)] = None);
        Ok(true)
    }

    /// The visit and the size of its arena.
    fn enter(&mut self, plan: &Plan, id: RegionId) -> Ran<Result<(D::Visit, u64), HostReason>> {
        let (region, registers) = (&plan.regions[id], &mut self.registers);
        registers.scalars[slot(region.blocks)] = match self.meter.grid_blocks() {
            Ok(blocks) => blocks,
            Err(reason) => return Ok(Err(HostReason::Device(reason.into()))),
        };
        let inputs = region.inputs.iter().map(|&input| (input, plan.registers[input]));
        let lengths = inputs.clone().filter_map(|(input, ty)| {
            Some(D::length(registers.buffers[slot(input)].as_ref()?, ty.element()))
        });
        let scalars = inputs.filter(|(_, ty)| matches!(ty, RegType::Scalar(_)));
        let scalars = scalars.map(|(input, _)| (input, registers.bits(input.into())));
        let forecast = forecast::of(plan, region, scalars, lengths.max().unwrap_or(0));
        if self.regions.control == Control::Auto && !forecast.pays {
            return Ok(Err(HostReason::NoGain));
        }
        let shortfall = self.regions.shortfall.get(id).copied().unwrap_or(0);
        let arena_bytes = forecast.arena_bytes.saturating_add(shortfall);
        match self.meter.visit(id, arena_bytes) {
            Ok(visit) => Ok(Ok((visit, arena_bytes))),
            Err(RunError::OutOfMemory(_)) => {
                self.regions.shortfall.remove(id);
                Ok(Err(HostReason::Device("the device has no room for all its arrays at once".into())))
            }
            Err(error) => Err(error),
        }
    }
}
