//! Which regions the options let the device run, as far as that does not depend on sizes.

use std::collections::{BTreeMap, BTreeSet};

use syncut_codegen::Control;
use syncut_codegen::plan::{
    Dynamism, Form, HostLoop, HostReason, Instr, LoopId, Plan, Region, RegionId, RegionOp,
};
use syncut_codegen::sites::Declined;
use syncut_ir::{Origin, descend};

use crate::options::{LoopControl, RunOptions};

/// Code with no loop saves a few waits in each run, so it is only worth what is compiled at once. Flattened programs
/// have many such stretches.
const PHASES_WITHOUT_A_LOOP: usize = 8;

/// What the options say of where loops run.
#[derive(Clone, Default)]
pub(crate) struct LoopOptions {
    pub control: Control,
    pub form: Option<Form>,
    pub loops: BTreeMap<u32, LoopControl>,
}

impl LoopOptions {
    pub fn new(options: &RunOptions) -> Self {
        Self { control: options.control, form: options.form, loops: options.loops.clone() }
    }

    /// How a region is to run, or `None` if on the host. One that holds a loop with a setting of its own gives way to
    /// that loop's region.
    pub fn setting(&self, plan: &Plan, region: &Region) -> Option<(Control, Option<Form>)> {
        let own_setting = |origin: &Origin| self.loops.get(&origin.position?.line);
        match own_setting(&region.origin).filter(|_| region.is_one_loop) {
            Some(&LoopControl::Device(form)) => Some((Control::Device, Some(form))),
            _ if !matches!(self.control, Control::Auto | Control::Device) => None,
            _ if region.loops.iter().any(|&id| own_setting(&plan.loops[id].origin).is_some()) => None,
            _ => Some((self.control, self.form)),
        }
    }

    /// Why no run will have the device run a region, whichever branches it takes.
    pub fn refusal(&self, plan: &Plan, region: &Region) -> Option<HostReason> {
        let Some((control, form)) = self.setting(plan, region) else { return Some(HostReason::Asked) };
        if region.dynamism == Dynamism::ForRecursion && form == Some(Form::Graph) {
            return Some(HostReason::Recursion);
        }
        let is_too_large =
            control == Control::Auto && !is_worth_compiling(region, fewest_phases(&region.body));
        is_too_large.then_some(HostReason::TooLarge)
    }

    pub fn refusals(&self, plan: &Plan) -> Declined {
        plan.regions.iter().filter_map(|(id, region)| Some((id, self.refusal(plan, region)?))).collect()
    }
}

/// Whether a region is, if a run can reach so many of its phases.
pub(crate) fn is_worth_compiling(region: &Region, phases: usize) -> bool {
    !region.loops.is_empty() || phases <= PHASES_WITHOUT_A_LOOP
}

/// The phases that some code runs if it takes the shortest case of each branch.
fn fewest_phases(code: &[Instr<RegionOp>]) -> usize {
    let mut total = 0;
    for instr in code {
        let cases = instr.blocks().into_iter().map(|nested| descend(|| fewest_phases(nested)));
        total += usize::from(matches!(instr, Instr::Op(RegionOp::Run(_)))) + cases.min().unwrap_or(0);
    }
    total
}

/// The loops that no region holds, and those whose smallest region is declined.
pub(crate) fn host_loops(plan: &Plan, declined: &Declined) -> Vec<HostLoop> {
    let mut smallest: BTreeMap<LoopId, RegionId> = BTreeMap::new();
    let size = |region: &Region| (region.dynamism == Dynamism::ForRecursion, region.phases.len());
    // A region is made after those inside it.
    for (id, region) in plan.regions.iter() {
        for &inside in &region.loops {
            let known = smallest.entry(inside).or_insert(id);
            if size(region) < size(&plan.regions[*known]) {
                *known = id;
            }
        }
    }
    let stayed = smallest.into_iter().filter_map(|(id, region)| {
        Some(HostLoop::new(plan.loops[id].origin.clone(), declined.get(&region)?.clone()))
    });
    plan.host_loops.iter().cloned().chain(stayed).collect()
}

/// [`host_loops`] before a run, when a region that is not refused is taken to run all its loops.
pub(crate) fn certain_host_loops(plan: &Plan, refusals: &Declined) -> Vec<HostLoop> {
    let running = plan.regions.iter().filter(|(id, _)| !refusals.contains_key(id));
    let on_device: BTreeSet<_> = running.flat_map(|(_, region)| &region.loops).collect();
    let mut declined = refusals.clone();
    declined.retain(|&id, _| !plan.regions[id].loops.iter().all(|inside| on_device.contains(inside)));
    host_loops(plan, &declined)
}
