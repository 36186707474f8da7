//! Sums up what some host code does, to tell whether a region can hold it and would be worth its launch.

use std::ops::Range;

use rustc_hash::FxHashMap;
use syncut_ir::{Origin, descend};

use crate::plan::{Calls, DeviceOp, HostFuncId, HostOp, HostReason, Instr, Kernel, Plan, Region, Space, ops};

/// Limits on one region, which keep its analysis and its compilation quick.
const MOST_PHASES: usize = 1024;
const MOST_INSTRUCTIONS: usize = 50_000;

/// What some host code does, with all that it calls.
#[derive(Clone, Default)]
pub(super) struct Survey {
    pub obstacle: Option<HostReason>,
    /// Its first loop that launches or reads.
    pub busy_loop: Option<Origin>,
    pub first_read: Option<Origin>,
    /// How many of its loops launch or read.
    pub busy_loops: usize,
    /// Whether it calls a recursive function that launches or reads.
    pub recurses: bool,
    instructions: usize,
    phases: usize,
    waits: usize,
    /// Whether a branch launches kernels.
    branches: bool,
}

impl Survey {
    fn add(&mut self, other: &Self) {
        self.obstacle = self.obstacle.take().or_else(|| other.obstacle.clone());
        self.busy_loop = self.busy_loop.take().or_else(|| other.busy_loop.clone());
        self.first_read = self.first_read.take().or_else(|| other.first_read.clone());
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.busy_loops = self.busy_loops.saturating_add(other.busy_loops);
        self.phases = self.phases.saturating_add(other.phases);
        self.waits = self.waits.saturating_add(other.waits);
        self.branches |= other.branches;
        self.recurses |= other.recurses;
        if self.is_too_large() {
            self.obstacle.get_or_insert(HostReason::TooLarge);
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.phases > MOST_PHASES || self.instructions > MOST_INSTRUCTIONS
    }

    /// Whether it launches or reads.
    pub fn is_busy(&self) -> bool {
        self.phases > 0 || self.waits > 0
    }

    /// Whether the host would have to wait for it, or to launch again and again.
    fn needs_control(&self) -> bool {
        self.busy_loop.is_some() || self.first_read.is_some() || self.waits > 0
    }
}

/// Surveys each function once.
#[derive(Default)]
pub(super) struct Surveyor {
    funcs: FxHashMap<HostFuncId, Survey>,
    /// While the functions of a recursion are summed up one by one.
    skips_calls: bool,
}

/// Where a function's first recursive call is.
pub(super) fn recursion_in(code: &[Instr<HostOp>], plan: &Plan) -> Option<Origin> {
    ops(code).find_map(Calls::recursion).map(|recursion| plan.messages[recursion.too_deep].origin.clone())
}

impl Surveyor {
    pub fn instr(&mut self, instr: &Instr<HostOp>, plan: &Plan) -> Survey {
        let mut own = Survey { instructions: 1, ..Survey::default() };
        for nested in instr.blocks() {
            own.add(&self.block(nested, plan));
        }
        if instr.loop_id().is_some_and(|id| plan.loops[id].is_pinned) {
            own.obstacle = Some(HostReason::Pinned);
        }
        match instr {
            Instr::Compute { op, .. } if super::libraries::differs_on_card(*op) => {
                own.obstacle = Some(HostReason::Rounding)
            }
            Instr::If { .. } => own.branches = own.phases > 0,
            Instr::For { id, .. } | Instr::While { id, .. } if own.is_busy() => {
                own.busy_loop = Some(plan.loops[*id].origin.clone());
                own.busy_loops = own.busy_loops.saturating_add(1);
            }
            Instr::Op(HostOp::Trace { .. } | HostOp::TraceArray { .. }) => {
                own.obstacle = Some(HostReason::Traces)
            }
            Instr::Op(HostOp::Fetch { reads, .. }) => {
                own.first_read = reads.first().map(|read| read.origin.clone())
            }
            Instr::Op(HostOp::Await(_)) => own.waits = 1,
            Instr::Op(HostOp::Launch { kernel, .. }) => {
                (own.phases, own.obstacle) = (1, obstacle(&plan.kernels[*kernel]))
            }
            Instr::Op(HostOp::Call(_)) if self.skips_calls => {}
            Instr::Op(HostOp::Call(call)) if call.recursion.is_some() => {
                own.obstacle = Some(HostReason::Recursion)
            }
            Instr::Op(HostOp::Call(call)) => {
                if !self.funcs.contains_key(&call.func) {
                    let callee = self.func(call.func, plan);
                    self.funcs.insert(call.func, callee);
                }
                own.add(&self.funcs[&call.func]);
            }
            _ => {}
        }
        own
    }

    /// A call from outside into a recursion is one that a region can hold, with each function once.
    fn func(&mut self, id: HostFuncId, plan: &Plan) -> Survey {
        let body = &plan.host_funcs[id].body;
        let Some(origin) = recursion_in(body, plan) else { return self.block(body, plan) };
        let (mut total, mut surveyor) = (Survey::default(), Self { skips_calls: true, ..Self::default() });
        plan.callees(body)
            .into_iter()
            .for_each(|func| total.add(&surveyor.block(&plan.host_funcs[func].body, plan)));
        match total.is_busy() {
            true => {
                Survey { recurses: true, busy_loop: Some(origin), busy_loops: total.busy_loops + 1, ..total }
            }
            // The host is far quicker at that.
            false => Survey { obstacle: Some(HostReason::Recursion), ..total },
        }
    }

    pub fn block(&mut self, code: &[Instr<HostOp>], plan: &Plan) -> Survey {
        let mut total = Survey::default();
        for instr in code {
            total.add(&descend(|| self.instr(instr, plan)));
        }
        total
    }
}

fn obstacle(kernel: &Kernel) -> Option<HostReason> {
    let is_wide = |op: &DeviceOp| matches!(*op, DeviceOp::Reserve { space: Space::Private { threads, .. }, .. } if threads > Region::THREADS);
    if kernel.effects.traces {
        Some(HostReason::Traces)
    } else {
        kernel.schedule.ops().any(is_wide).then_some(HostReason::WideBlocks)
    }
}

/// The stretches of a block that are worth a region, which itself costs a launch and a sync.
pub(super) fn spans(surveys: &[Survey]) -> Vec<(Range<usize>, Survey)> {
    let (mut spans, mut next) = (Vec::new(), 0);
    let can_start = |survey: &Survey| survey.needs_control() && survey.obstacle.is_none();
    while let Some(start) = surveys[next..].iter().position(can_start).map(|skipped| next + skipped) {
        let (mut reach, mut total) = (Survey::default(), Survey::default());
        for (position, survey) in surveys.iter().enumerate().skip(start) {
            reach.add(survey);
            if reach.obstacle.is_some() {
                break;
            }
            if survey.needs_control() || (survey.branches && total.busy_loop.is_none()) {
                (next, total) = (position + 1, reach.clone());
            }
        }
        if total.busy_loop.is_some() || total.waits + usize::from(total.branches) > 1 {
            spans.push((start..next, total));
        }
    }
    spans
}
