//! Decides whether the device runs a region, and in which shape.

use std::sync::Arc;

use syncut_codegen::Control;
use syncut_codegen::plan::{HostReason, Plan, Reg, RegionId, Shape, slot};

use super::Executor;
use crate::choices::Place;
use crate::device::{Device, Entry};
use crate::eligibility;
use crate::error::RunError;
use crate::forecast::{self, Forecast};

/// A region with more takes so long to compile that only its two likeliest shapes are tried.
const MANY_PHASES: usize = 24;

/// What is to become of a region.
pub(super) enum Verdict<Visit> {
    /// With the size of its arena.
    Run(Visit, u64),
    Compiling(Entry),
}

impl<D: Device> Executor<D> {
    /// In the best shape that works.
    pub(super) fn enter(&mut self, plan: &Plan, id: RegionId) -> Result<Verdict<D::Visit>, HostReason> {
        let (control, form) =
            self.regions.wishes.setting(plan, &plan.regions[id]).ok_or(HostReason::Asked)?;
        if self.choice.place == Place::Host {
            return Err(HostReason::Measured);
        }
        self.note_visit(plan, id);
        let forecast = self.forecast(plan, id, self.meter.device().grid_blocks(Shape::Narrow).unwrap_or(1));
        let is_wanted = |shape: &Shape| {
            form.is_none_or(|form| form == shape.form())
                && (*shape == Shape::Graph || self.regions.team.is_none_or(|team| team == shape.team()))
        };
        let mut shapes: Vec<_> = Shape::ALL.into_iter().filter(is_wanted).collect();
        shapes.sort_by(|&a, &b| forecast.time(a).total_cmp(&forecast.time(b)));
        if control == Control::Auto
            && !eligibility::is_worth_compiling(&plan.regions[id], forecast.reached.len())
        {
            return Err(HostReason::TooLarge);
        }
        if self.trial.as_ref().is_some_and(|trial| trial.proposes) {
            self.propose(&shapes, plan, id, &forecast);
        }
        let mut first_reason = None;
        let measured = shapes
            .iter()
            .find(|&&shape| self.choice.place == Place::Device(shape) && forecast.is_plausible(shape));
        for &shape in measured.into_iter().chain(&shapes) {
            let verdict = match control {
                Control::Auto if measured != Some(&shape) => forecast.objection(shape).map_or(Ok(()), Err),
                _ => Ok(()),
            };
            match verdict.and_then(|()| self.enter_as(shape, control, plan, id, &forecast)) {
                Ok(verdict) => return Ok(verdict),
                Err(reason) => _ = first_reason.get_or_insert(reason),
            }
        }
        Err(first_reason.unwrap_or(HostReason::NoGain))
    }

    /// Has the shapes that might be the fastest compiled, for later trials.
    fn propose(&mut self, shapes: &[Shape], plan: &Plan, id: RegionId, forecast: &Forecast) {
        let most = if forecast.reached.len() > MANY_PHASES { 2 } else { shapes.len() };
        let default = shapes.first().filter(|&&shape| forecast.objection(shape).is_none());
        for shape in shapes.iter().filter(|&&shape| forecast.is_plausible(shape)).take(most) {
            let Ok(mut entry) = self.entry(*shape, plan, id, forecast) else { continue };
            let Some(trial) = &mut self.trial else { return };
            let is_wanted = Some(shape) == default || trial.propose(*shape, entry.arena_bytes);
            if is_wanted && self.specialise_visit(&mut entry).is_none() {
                self.meter.is_ready(&entry, true);
            }
        }
    }

    /// The elements in the longest buffer that some registers hold.
    pub(super) fn longest_among(&self, plan: &Plan, regs: &[Reg]) -> u64 {
        let length = |&reg: &Reg| {
            Some(D::length(self.registers.buffers[slot(reg)].as_ref()?, plan.registers[reg].element()))
        };
        regs.iter().filter_map(length).max().unwrap_or(0)
    }

    /// Most regions are entered with the same sizes again and again, so the last forecast is kept.
    fn forecast(&mut self, plan: &Plan, id: RegionId, blocks: u64) -> Arc<Forecast> {
        let region = &plan.regions[id];
        self.registers.scalars[slot(region.blocks)] = blocks;
        let longest = self.longest_among(plan, &region.inputs);
        let scalars = region.inputs.iter().filter(|&&input| !plan.is_buffer(input));
        let scalars = scalars.map(|&input| (input, self.registers.bits(input.into())));
        let given = || scalars.clone().map(|(_, bits)| bits).chain([longest]);
        match self.regions.forecasts.get(&(id, blocks)) {
            Some((known, forecast)) if known.iter().copied().eq(given()) => forecast.clone(),
            _ => {
                let forecast =
                    Arc::new(forecast::of(plan, region, &self.regions.machine, scalars.clone(), longest));
                self.regions.forecasts.insert((id, blocks), (given().collect(), forecast.clone()));
                forecast
            }
        }
    }

    fn enter_as(
        &mut self,
        shape: Shape,
        control: Control,
        plan: &Plan,
        id: RegionId,
        forecast: &Forecast,
    ) -> Result<Verdict<D::Visit>, HostReason> {
        let mut entry = self.entry(shape, plan, id, forecast)?;
        if let Some(trial) = &mut self.trial
            && !trial.admits(entry.arena_bytes)
        {
            return Err(HostReason::Memory);
        }
        if control == Control::Auto {
            if self.specialise_visit(&mut entry) != Some(true) {
                if self.must_stand_in(&entry) {
                    return Ok(Verdict::Compiling(entry));
                }
            } else if self.trial.is_none() {
                // The sizes may yet change.
                self.meter.is_ready(&entry, true);
            }
        }
        let arena_bytes = entry.arena_bytes;
        self.visit(entry).map(|visit| Verdict::Run(visit, arena_bytes))
    }

    fn entry(
        &mut self,
        shape: Shape,
        plan: &Plan,
        id: RegionId,
        forecast: &Forecast,
    ) -> Result<Entry, HostReason> {
        let region = &plan.regions[id];
        let blocks =
            self.meter.device().grid_blocks(shape).map_err(|reason| HostReason::Device(reason.into()))?;
        // Scratch memory depends on the size of the grid.
        let has_scratch = region.inputs.contains(&region.blocks);
        let own = has_scratch.then(|| self.forecast(plan, id, blocks));
        let Forecast { arena_bytes, supply, may_outgrow, .. } = own.as_deref().unwrap_or(forecast);
        Ok(Entry {
            region: id,
            start: None,
            reached: forecast.reached.clone(),
            shape,
            arena_bytes: arena_bytes.saturating_add(self.regions.shortfall.get(id).copied().unwrap_or(0)),
            supply: supply.clone(),
            may_outgrow: *may_outgrow,
            constants: None,
            longest: self.longest_among(plan, &region.inputs),
            limit: self.regions.limit,
        })
    }

    pub(super) fn visit(&mut self, entry: Entry) -> Result<D::Visit, HostReason> {
        let id = entry.region;
        match self.meter.visit(entry, &self.registers) {
            Ok(visit) => Ok(visit),
            Err(RunError::OutOfMemory(_)) => {
                self.regions.shortfall.remove(id);
                Err(HostReason::Device("the device has no room for all its arrays at once".into()))
            }
            Err(error) => Err(HostReason::Device(format!("its kernels could not be loaded: {error}"))),
        }
    }
}
