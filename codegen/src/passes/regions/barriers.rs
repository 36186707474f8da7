//! Puts a grid barrier before each instruction that depends on what other threads have done since the last one.
//!
//! Two phases with no barrier between them are fused: a thread goes straight from one to the next. That
//! is allowed if they touch different buffers, or if each point touches only its own element or row in both.
//!
//! A barrier in a loop that is only there to finish reductions then becomes an all-reduce.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use syncut_ir::descend;

use super::access::{self, Access};
use super::memory::{Memory, Object, is_replicated};
use crate::passes::hazards::{self, Hazards, Pending as _, Share};
use crate::plan::{
    Block, CheckpointId, Distribution, Instr, PendingFailure, PhaseId, Plan, Reg, Region, RegionOp, Schedule,
    edit_ops, ops, walk,
};

/// Each barrier that might become an all-reduce costs another placement.
const MOST_ATTEMPTS: usize = 12;

pub(super) fn place(region: &mut Region, plan: &Plan, memory: &Memory) {
    let mut body = std::mem::take(&mut region.body);
    let place_in = |body: &mut Block<RegionOp>| {
        let mut placer = Placer { region, plan, memory, after_loop: FxHashMap::default(), fused: Vec::new() };
        placer.block(body, &mut Pending::default());
        placer.fused
    };
    let fused = place_in(&mut body);

    let loops = walk(&body).filter(|instr| instr.loop_id().is_some());
    let mut candidates = BTreeSet::new();
    for op in loops.flat_map(|looping| ops(looping.blocks()[0])) {
        if let RegionOp::Barrier(finished) = op {
            candidates.extend(finished.first());
        }
    }
    // One more after the loop is a small price.
    let meetings = |body: &Block<RegionOp>| {
        let loops = walk(body).filter(|instr| instr.loop_id().is_some());
        loops.flat_map(|looping| ops(looping.blocks()[0])).filter(|op| op.is_meeting()).count()
    };
    for first in candidates.into_iter().take(MOST_ATTEMPTS) {
        let mut attempt = body.clone();
        edit_ops(&mut attempt, &mut |op| match op {
            RegionOp::Barrier(finished) if finished.first() == Some(&first) => {
                *op = RegionOp::AllReduce(finished.clone())
            }
            _ => {}
        });
        place_in(&mut attempt);
        if meetings(&attempt) == meetings(&body) {
            body = attempt;
        }
    }

    for phase in fused {
        region.phases[phase].is_independent = false;
    }
    region.body = body;
}

type Touch = hazards::Touch<Object>;

/// What has happened since the last barrier.
#[derive(Clone, Default)]
struct Pending {
    hazards: Hazards<Object>,
    failure: PendingFailure,
    unfinished: Vec<PhaseId>,
    /// Whether a phase after the last of those may have failed, which its partial results would not tell.
    may_fail_unseen: bool,
    /// The replicated arrays that have been touched. Only a graph, which has one copy of each, must mind them.
    replicas: BTreeSet<Object>,
}

impl Pending {
    fn is_empty(&self) -> bool {
        self.hazards.touches.is_empty() && self.failure == PendingFailure::None && self.unfinished.is_empty()
    }
}

impl hazards::Pending for Pending {
    fn merge(&mut self, other: &Self) -> bool {
        self.replicas.extend(&other.replicas);
        let is_worse = other.failure > self.failure;
        self.failure = self.failure.max(other.failure);
        self.hazards.merge(&other.hazards) || is_worse
    }
}

struct Placer<'a> {
    region: &'a Region,
    plan: &'a Plan,
    memory: &'a Memory,
    /// A loop starts with nothing pending, so its barriers are placed once, however deep it is.
    after_loop: FxHashMap<CheckpointId, Pending>,
    /// The phases that go without a barrier only because each point keeps to its thread or block.
    fused: Vec<PhaseId>,
}

fn barrier(code: &mut Block<RegionOp>, pending: &mut Pending) {
    code.push(Instr::Op(RegionOp::Barrier(std::mem::take(&mut pending.unfinished))));
    pending.hazards.touches.clear();
    *pending = Pending { hazards: std::mem::take(&mut pending.hazards), ..Pending::default() };
}

impl Placer<'_> {
    /// Barriers that are already there stay, so this can be done again when more turns out to be pending.
    fn block(&mut self, code: &mut Block<RegionOp>, pending: &mut Pending) {
        for mut instr in std::mem::take(code) {
            let mut touches = self.touches(&instr);
            for touch in &mut touches {
                if let Some(Share::Element(offset)) = &mut touch.share {
                    *offset = pending.hazards.resolved(*offset);
                }
            }
            if self.must_wait(&instr, pending)
                || touches.iter().any(|touch| pending.hazards.conflicts_with(touch))
            {
                barrier(code, pending);
            }
            let depends = |touch: &Touch| {
                pending.hazards.conflicts_with(&Touch { share: None, ..touch.clone() })
                    || (touch.writes && !touch.objects.is_disjoint(&pending.replicas))
            };
            if let Instr::Op(RegionOp::Run(phase)) = instr
                && touches.iter().any(depends)
            {
                self.fused.push(phase);
            }
            for mut touch in touches {
                let (replicas, shared): (BTreeSet<_>, _) = touch
                    .objects
                    .into_iter()
                    .partition(|&object| is_replicated(object, &self.region.allocations));
                pending.replicas.extend(replicas);
                touch.objects = shared;
                pending.hazards.note(touch);
            }
            descend(|| self.pass(&mut instr, pending));
            match instr {
                Instr::Op(RegionOp::Barrier(_)) => barrier(code, pending),
                Instr::Op(RegionOp::AllReduce(_)) => self.all_reduce(code, pending),
                _ => code.push(instr),
            }
        }
        if !pending.unfinished.is_empty() {
            barrier(code, pending);
        }
    }

    fn all_reduce(&self, code: &mut Block<RegionOp>, pending: &mut Pending) {
        if pending.unfinished.is_empty() || pending.may_fail_unseen {
            return barrier(code, pending);
        }
        code.push(Instr::Op(RegionOp::AllReduce(std::mem::take(&mut pending.unfinished))));
        // Those are the reductions' results.
        pending.hazards.touches.retain(|touch| {
            !touch.objects.iter().all(|&object| is_replicated(object, &self.region.allocations))
        });
        pending.failure = PendingFailure::None;
    }

    /// Whether an instruction needs a barrier for another reason than the buffers that it touches.
    fn must_wait(&self, instr: &Instr<RegionOp>, pending: &Pending) -> bool {
        let is_unfinished = !pending.unfinished.is_empty();
        // A reduction is finished with the registers that it began with.
        let is_in_use = |reg: Reg| {
            let mut kernels = pending.unfinished.iter().map(|&phase| self.region.phases[phase].kernel);
            kernels.any(|kernel| self.plan.kernels[kernel].params.contains(&reg))
        };
        let may_have_failed = pending.failure != PendingFailure::None;
        let overwrites = || self.region.written_by(std::slice::from_ref(instr)).into_iter().any(is_in_use);
        match instr {
            // On garbage, a loop might never end and a load might fault.
            _ if instr.is_scalar() => {
                (may_have_failed && instr.tree().any(|inner| inner.loop_id().is_some())) || overwrites()
            }
            Instr::Op(RegionOp::Load { .. }) => may_have_failed || overwrites(),
            Instr::Op(RegionOp::Alloc(..)) => overwrites(),
            // A scan may have barriers of its own, which would not finish anything.
            Instr::Op(RegionOp::Run(phase)) => {
                let phase = &self.region.phases[*phase];
                let is_scan = matches!(self.plan.kernels[phase.kernel].schedule, Schedule::Scan(_));
                !phase.can_run_in(pending.failure, self.plan) || (is_unfinished && is_scan)
            }
            Instr::Op(RegionOp::Barrier(_) | RegionOp::AllReduce(_)) => false,
            Instr::Op(RegionOp::Pause(_)) => may_have_failed,
            // A barrier inside a branch that only loads would count for nothing after it.
            Instr::If { .. }
                if instr.tree().all(|inner| matches!(inner.op(), None | Some(RegionOp::Load { .. }))) =>
            {
                let conflicts =
                    |inner| self.touches(inner).iter().any(|touch| pending.hazards.conflicts_with(touch));
                is_unfinished || may_have_failed || instr.tree().any(conflicts)
            }
            Instr::If { .. } => is_unfinished,
            // Anything else, such as a loop, starts with nothing pending.
            _ => !pending.is_empty(),
        }
    }

    fn touch(&self, Access { buffer, writes, share }: Access) -> Touch {
        Touch { objects: self.memory.objects(buffer).collect(), holders: [buffer].into(), writes, share }
    }

    fn touches(&self, instr: &Instr<RegionOp>) -> Vec<Touch> {
        let id = match *instr {
            Instr::Op(RegionOp::Load { buffer, .. }) => {
                return vec![self.touch(Access { buffer, writes: false, share: None })];
            }
            Instr::Op(RegionOp::Hold(_)) => {
                let buffers = self.region.reads(instr, self.plan).filter(|&reg| self.plan.is_buffer(reg));
                return buffers
                    .map(|buffer| self.touch(Access { buffer, writes: false, share: None }))
                    .collect();
            }
            Instr::Op(RegionOp::Run(id)) => id,
            _ => return Vec::new(),
        };
        let phase = &self.region.phases[id];
        let kernel = &self.plan.kernels[phase.kernel];
        let mut accesses = access::of_all(kernel, self.plan);
        if phase.distribution == Distribution::Repeated {
            for access in &mut accesses {
                access.share = None;
            }
        }
        let rooms = phase.scratch.into_iter().chain(phase.spill);
        accesses.extend(rooms.map(|buffer| Access { buffer, writes: true, share: None }));
        let mut touches: Vec<_> = accesses.into_iter().map(|access| self.touch(access)).collect();
        if let (Schedule::Reduce(_), Distribution::Divided) = (&kernel.schedule, phase.distribution) {
            // It shares out its points by their sizes, so no point is certain to stay with its thread.
            for touch in &mut touches {
                touch.share = None;
            }
            touches.push(Touch::of(Object::Workspace(id), true));
        }
        let publishes = kernel.is_ordered_scan() && phase.distribution == Distribution::Divided;
        touches.extend(publishes.then(|| Touch::of(Object::TileTotals, true)));
        touches.extend(kernel.effects.uses_heap.then(|| Touch::of(Object::Heap, true)));
        touches
    }

    /// Notes what an instruction does, apart from the buffers that it touches at once.
    fn pass(&mut self, instr: &mut Instr<RegionOp>, pending: &mut Pending) {
        let is_scalar = instr.is_scalar();
        match instr {
            Instr::Set { dst, src } => pending.hazards.assign(*dst, Some(*src)),
            Instr::Op(RegionOp::Alloc(_, made)) => {
                for array in made.iter().map(|&id| &self.region.allocations[id]) {
                    pending.hazards.assign(array.dst, None);
                    pending.hazards.set_apart(array.dst, &array.interfering);
                }
            }
            Instr::Op(RegionOp::Run(id)) => {
                let phase = &self.region.phases[*id];
                let kernel = &self.plan.kernels[phase.kernel];
                pending.failure = pending.failure.max(phase.pending_failure(self.plan));
                pending.may_fail_unseen |= phase.pending_failure(self.plan) != PendingFailure::None;
                if let (Schedule::Reduce(parts), Distribution::Deferred) =
                    (&kernel.schedule, phase.distribution)
                {
                    for total in access::of(kernel, &parts.store, self.plan) {
                        pending.hazards.note(self.touch(total));
                    }
                    pending.unfinished.push(*id);
                    pending.may_fail_unseen = false;
                }
            }
            Instr::If { .. } if !is_scalar => pending.branch(instr, |arm, pending| self.block(arm, pending)),
            Instr::For { index, body, .. } if !is_scalar => *pending = self.looping(body, Some(*index)),
            Instr::While { body, .. } if !is_scalar => *pending = self.looping(body, None),
            _ => {
                for reg in self.region.written_by(std::slice::from_ref(instr)) {
                    pending.hazards.assign(reg, None);
                }
            }
        }
    }

    fn looping(&mut self, body: &mut Block<RegionOp>, index: Option<Reg>) -> Pending {
        let name = *RegionOp::checkpoints(body).expect("a loop can pause").start();
        if let Some(known) = self.after_loop.get(&name) {
            return known.clone();
        }
        let mut after_iteration = |mut pending| {
            self.block(body, &mut pending);
            if let Some(index) = index {
                pending.hazards.assign(index, None);
            }
            pending
        };
        // The later iterations know more than the first, such as that a carried array is at the start of its buffer.
        let mut at_head = after_iteration(Pending::default());
        let mut after = loop {
            let at_end = after_iteration(at_head.clone());
            if !at_head.merge(&at_end) {
                // The barriers that were added on the way may have left less pending than at first.
                break at_end;
            }
        };
        after.merge(&after_iteration(Pending::default()));
        after.merge(&Pending::default());
        self.after_loop.entry(name).or_insert(after).clone()
    }
}
