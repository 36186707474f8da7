//! Decides whether the device runs a region, and in which shape.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syncut_codegen::Control;
use syncut_codegen::plan::{Dynamism, Form, HostReason, Plan, Reg, RegionId, Shape, Team, slot};
use syncut_codegen::sites::Declined;
use syncut_ir::SideTable;

use super::Executor;
use crate::config::{Compiling, RegionChoice, Unit};
use crate::device::{Device, RegionCall};
use crate::eligibility::{LoopOptions, is_worth_compiling};
use crate::jit::Need;
use crate::model::Forecast;
use crate::{MachineProfile, RunOptions};

/// The time on the host after which a region is worth compiling, whatever follows.
pub(super) const WORTH_COMPILING: Duration = Duration::from_millis(50);
/// What a dynamic region starts with, the first time.
const FIRST_ARENA_BYTES: u64 = 32 << 20;
/// A region with more takes so long to compile that only its two likeliest shapes are measured.
const MANY_PHASES: usize = 24;
/// A region's forecasts are dropped once it has so many.
const MOST_FORECASTS: usize = 256;

type Forecasts = FxHashMap<SmallVec<[u64; 16]>, Arc<Forecast>>;

#[derive(Default)]
pub(super) struct Regions {
    /// Those of the entry point that is running.
    pub options: LoopOptions,
    by_default: (Control, Option<Form>),
    by_entry: BTreeMap<String, (Control, Option<Form>)>,
    team: Option<Team>,
    has_fixed_sizes: bool,
    pub machine: MachineProfile,
    limit: Option<Duration>,
    /// For each region and number of blocks: the forecasts, by the values that they were made from.
    forecasts: FxHashMap<(RegionId, u64), Forecasts>,
    /// What earlier visits have needed beyond the forecast.
    pub shortfall: SideTable<RegionId, u64>,
    /// What the last dynamic visit has needed in all.
    pub arenas: SideTable<RegionId, u64>,
    /// Whether the executor is standing in for a dynamic region.
    pub is_inside: bool,
    /// The regions that the host has run itself.
    pub declined: Declined,
    /// In place of how many it is running code now, and for how many of those because their own is not ready.
    pub fallbacks: usize,
    pub unready: usize,
    /// How long it has run each for that reason.
    pub time_on_host: SideTable<RegionId, Duration>,
}

impl Regions {
    pub fn new(options: &RunOptions) -> Self {
        Self {
            options: LoopOptions::new(options),
            by_default: (options.control, options.form),
            by_entry: options.entry_controls.clone(),
            team: options.team,
            has_fixed_sizes: options.fixed_sizes,
            machine: options.machine.clone().unwrap_or_default(),
            limit: options.launch_limit,
            ..Self::default()
        }
    }

    pub fn select(&mut self, entry: &str) {
        (self.options.control, self.options.form) =
            self.by_entry.get(entry).copied().unwrap_or(self.by_default);
    }
}

/// What is to become of a region that the device may run.
pub(super) enum Verdict {
    Ready(RegionCall),
    Compiling(RegionCall),
}

impl<D: Device> Executor<D> {
    /// The best shape whose code is ready. That of the very best is asked for.
    pub(super) fn choose_shape(&mut self, plan: &Plan, id: RegionId) -> Result<Verdict, HostReason> {
        let (region, team) = (&plan.regions[id], self.regions.team);
        let (control, form) = self.regions.options.setting(plan, region).ok_or(HostReason::Asked)?;
        if region.dynamism == Dynamism::ForRecursion && form == Some(Form::Graph) {
            return Err(HostReason::Recursion);
        }
        let is_auto = control == Control::Auto;
        let is_open = is_auto && form.is_none() && team.is_none();
        let choice = if is_open { self.settings.config.regions } else { RegionChoice::Forecast };
        let is_static = matches!(choice, RegionChoice::Static(_));
        let choice =
            if let RegionChoice::Static(Some(shape)) = choice { RegionChoice::Device(shape) } else { choice };
        if choice == RegionChoice::Host || (is_static && region.dynamism >= Dynamism::ForCode) {
            return Err(HostReason::Measured);
        }
        let mut forecast = self.forecast(plan, id, self.meter.device.grid_blocks(Shape::Narrow).unwrap_or(1));
        if is_static && forecast.is_dynamic(Shape::Narrow, None) {
            forecast = forecast.if_static().into();
        }
        if is_auto && !is_worth_compiling(region, forecast.reached.len()) {
            return Err(HostReason::TooLarge);
        }
        for &input in &region.inputs {
            if let Some(buffer) = &self.registers.buffers[slot(input)] {
                self.registers.scalars[slot(input)] = D::length(buffer, plan.registers[input].element());
            }
        }
        let is_allowed = |shape: &Shape| {
            form.is_none_or(|form| form == shape.form())
                && (*shape == Shape::Graph || team.is_none_or(|team| team == shape.team()))
                && (region.dynamism < Dynamism::ForCode
                    || form == Some(Form::Graph)
                    || forecast.is_dynamic(*shape, team))
        };
        let mut shapes = Shape::ALL;
        let is_second_choice =
            |&shape: &Shape| forecast.is_dynamic(Shape::of(team), team) && shape != Shape::of(team);
        shapes.sort_by(|a, b| {
            is_second_choice(a)
                .cmp(&is_second_choice(b))
                .then(forecast.time(*a).total_cmp(&forecast.time(*b)))
        });
        let (device, used) = (&self.meter.device, self.regions.arenas.get(id).copied());
        if let Some(observed) = self.observed.as_mut().filter(|_| is_auto) {
            observed.note(Unit::Region(id), &self.registers, || self.registers.sizes(plan, region));
            let (most, is_on_host) = (
                if forecast.reached.len() > MANY_PHASES { 2 } else { shapes.len() },
                forecast.objection(shapes[0], team).is_some(),
            );
            let others =
                shapes[usize::from(!is_on_host)..most].iter().map(|&shape| RegionChoice::Device(shape));
            for other in others.chain((!is_on_host).then_some(RegionChoice::Host)) {
                let is_new = is_open && !observed.choices.contains(&other);
                observed.is_new |=
                    is_new && forecast.is_plausible(other, device, used) && observed.choices.insert(other);
            }
            if is_open && !is_on_host && forecast.is_dynamic(shapes[0], team) {
                let same_shape = (region.dynamism < Dynamism::ForCode).then_some(Some(shapes[0]));
                for shape in [None].into_iter().chain(same_shape) {
                    observed.is_new |= observed.choices.insert(RegionChoice::Static(shape));
                }
            }
        }
        let measured = shapes.into_iter().find(|&shape| {
            choice == RegionChoice::Device(shape) && forecast.is_plausible(choice, device, used)
        });
        let (mut wanted, mut first_reason) = (None, None);
        for shape in measured.into_iter().chain(shapes).filter(is_allowed) {
            let objection = forecast.objection(shape, team).filter(|_| is_auto && measured != Some(shape));
            let call = objection.map_or_else(|| self.region_call(shape, plan, id, &forecast), Err);
            match call.and_then(|call| self.request(call, is_auto, wanted.is_none())) {
                Ok(Verdict::Compiling(call)) => _ = wanted.get_or_insert(call),
                Ok(ready) => return Ok(ready),
                Err(reason) => _ = first_reason.get_or_insert(reason),
            }
        }
        wanted.map(Verdict::Compiling).ok_or(first_reason.unwrap_or(HostReason::NoGain))
    }

    /// Looks for a call's code, and has it compiled if it `is_wanted` enough.
    fn request(
        &mut self,
        mut call: RegionCall,
        is_auto: bool,
        is_wanted: bool,
    ) -> Result<Verdict, HostReason> {
        let is_overdue =
            self.regions.time_on_host.get(call.region).is_some_and(|&time| time >= WORTH_COMPILING);
        let mut need = match self.settings.compiling {
            _ if !is_wanted => Need::IfThere,
            _ if !is_auto => Need::Now,
            Compiling::Wait => Need::Now,
            Compiling::First { .. } if self.meter.device.is_cached(&call) => Need::Now,
            // The regions inside one will not be needed once that is there.
            compiling
                if !is_overdue
                    && (compiling == Compiling::First { last: true } || self.regions.unready > 0) =>
            {
                Need::IfThere
            }
            _ => Need::Soon,
        };
        if call.constants.is_some() {
            match self.meter.device.has_region(&call, need) {
                Ok(true) => return Ok(Verdict::Ready(call)),
                Ok(false) => need = Need::IfThere,
                Err(error) => log::debug!("{:?} cannot be specialised: {error}", call.region),
            }
        }
        let lacks_specialised = call.constants.take().is_some() && need == Need::IfThere;
        let is_ready = self.meter.device.has_region(&call, need);
        let is_ready = is_ready
            .map_err(|error| HostReason::Device(format!("its kernels could not be loaded: {error}")))?;
        if is_wanted && (lacks_specialised || !is_ready) {
            self.note_lack_of_code();
        }
        Ok(if is_ready { Verdict::Ready(call) } else { Verdict::Compiling(call) })
    }

    /// The elements in the longest buffer that some registers hold.
    pub(super) fn longest_among(&self, plan: &Plan, regs: &[Reg]) -> u64 {
        let length = |&reg: &Reg| {
            Some(D::length(self.registers.buffers[slot(reg)].as_ref()?, plan.registers[reg].element()))
        };
        regs.iter().filter_map(length).max().unwrap_or(0)
    }

    /// Making one takes as long as several launches. But a region is mostly entered with the same few values again and again.
    fn forecast(&mut self, plan: &Plan, id: RegionId, blocks: u64) -> Arc<Forecast> {
        let region = &plan.regions[id];
        self.registers.scalars[slot(region.blocks)] = blocks;
        let longest = self.longest_among(plan, &region.inputs);
        let scalars = region.inputs.iter().filter(|&&input| !plan.is_buffer(input));
        let scalars = scalars.map(|&input| (input, self.registers.bits(input.into())));
        let given = scalars.clone().map(|(_, bits)| bits).chain([longest]).collect();
        let known = self.regions.forecasts.entry((id, blocks)).or_default();
        if known.len() >= MOST_FORECASTS {
            known.clear();
        }
        let make = || Forecast::of(plan, region, &self.regions.machine, scalars, longest).into();
        known.entry(given).or_insert_with(make).clone()
    }

    fn region_call(
        &mut self,
        shape: Shape,
        plan: &Plan,
        id: RegionId,
        forecast: &Forecast,
    ) -> Result<RegionCall, HostReason> {
        let region = &plan.regions[id];
        let blocks =
            self.meter.device.grid_blocks(shape).map_err(|reason| HostReason::Device(reason.into()))?;
        // Scratch memory depends on the size of the grid.
        let own = region.inputs.contains(&region.blocks).then(|| self.forecast(plan, id, blocks));
        let Forecast { arena_bytes, supply, may_outgrow, .. } = own.as_deref().unwrap_or(forecast);
        let call = RegionCall {
            region: id,
            is_dynamic: forecast.is_dynamic(shape, self.regions.team),
            start: None,
            reached: forecast.reached.clone(),
            shape,
            arena_bytes: arena_bytes.saturating_add(self.regions.shortfall.get(id).copied().unwrap_or(0)),
            supply: supply.clone(),
            may_outgrow: *may_outgrow,
            constants: match self.regions.has_fixed_sizes {
                true => Some(self.registers.sizes(plan, region)),
                false => self.constants(Unit::Region(id)),
            },
            longest: self.longest_among(plan, &region.inputs),
            limit: self.regions.limit,
        };
        if !call.is_dynamic {
            return Ok(call);
        }
        let arena_bytes = self.regions.arenas.get(id).copied().unwrap_or(FIRST_ARENA_BYTES);
        Ok(RegionCall { arena_bytes, supply: Arc::default(), may_outgrow: false, constants: None, ..call })
    }
}
