//! What each buffer register of a region may hold, and which small arrays every block keeps for itself.

use std::collections::BTreeSet;

use la_arena::Arena;
use rustc_hash::FxHashMap;

use super::access::{self, Access};
use super::liveness::Liveness;
use crate::plan::{
    Allocation, AllocationId, Atom, DeviceOp, Distribution, Effects, Home, HostOp, Instr, Kernel, PhaseId,
    Plan, Reg, Region, Schedule, ops, walk,
};

/// The most bytes in one replicated array, and in all of them together.
const REPLICA_BYTES: u64 = 1024;
const ALL_REPLICA_BYTES: u64 = 8 * 1024;

/// A function's buffer registers, in groups. Registers of different groups never share a buffer.
#[derive(Default)]
pub(super) struct HostMemory {
    /// The allocation that stands for each register's group. A register that is not here may hold what
    /// came from outside the function.
    groups: FxHashMap<Reg, Reg>,
}

impl HostMemory {
    pub fn of(code: &[Instr<HostOp>], params: &[Reg], plan: &Plan) -> Self {
        let mut neighbours: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
        let (mut made, mut own) = (Vec::new(), BTreeSet::new());
        for instr in walk(code) {
            match *instr {
                Instr::Op(HostOp::Alloc { dst, .. }) => {
                    made.push(dst);
                    own.insert(dst);
                }
                Instr::Set { dst, src: Atom::Reg(src) } if plan.is_buffer(dst) => {
                    // A parameter that a tail call sets may still hold what came from outside.
                    if !params.contains(&dst) {
                        own.insert(dst);
                    }
                    neighbours.entry(dst).or_default().push(src);
                    neighbours.entry(src).or_default().push(dst);
                }
                // A callee may return any of its arguments.
                Instr::Op(HostOp::Call(ref call)) => {
                    for arg in instr.reads().filter(|&arg| plan.is_buffer(arg)) {
                        let results = call.results.iter().filter(|&&result| plan.is_buffer(result));
                        neighbours.entry(arg).or_default().extend(results);
                    }
                }
                _ => {}
            }
        }
        let (mut groups, mut seen) = (FxHashMap::default(), BTreeSet::new());
        for first in made {
            let (mut members, mut next) = (Vec::new(), vec![first]);
            while let Some(reg) = next.pop() {
                // What is not the function's own is never marked, so that it taints every group that it is in.
                if !own.contains(&reg) {
                    members.push(reg);
                } else if seen.insert(reg) {
                    members.push(reg);
                    next.extend(neighbours.get(&reg).into_iter().flatten());
                }
            }
            if members.iter().all(|reg| own.contains(reg)) {
                groups.extend(members.into_iter().map(|reg| (reg, first)));
            }
        }
        Self { groups }
    }

    /// The groups of some registers.
    pub fn groups(&self, regs: impl Iterator<Item = Reg>) -> FxHashMap<Reg, Reg> {
        regs.filter_map(|reg| Some((reg, *self.groups.get(&reg)?))).collect()
    }
}

/// Some buffers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    /// Those that an allocation of the region makes.
    Allocation(AllocationId),
    /// Those that one of the host's groups had when the region began.
    Host(Option<Reg>),
    /// Where a phase keeps partial results.
    Workspace(PhaseId),
    /// The heap, which each phase empties for the next.
    Heap,
    /// Where the tiles of every ordered scan publish their totals.
    TileTotals,
}

pub(crate) struct Memory {
    holds: FxHashMap<Reg, BTreeSet<Object>>,
}

impl Memory {
    pub fn of(region: &Region, plan: &Plan, inputs: &BTreeSet<Reg>) -> Self {
        let mut flows: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
        for instr in walk(&region.body) {
            if let Instr::Set { dst, src: Atom::Reg(src) } = *instr {
                flows.entry(src).or_default().push(dst);
            }
        }
        let given = inputs.iter().copied().filter(|&reg| plan.is_buffer(reg));
        let mut next: Vec<_> =
            given.map(|reg| (reg, Object::Host(region.groups.get(&reg).copied()))).collect();
        next.extend(region.allocations.iter().map(|(id, array)| (array.dst, Object::Allocation(id))));
        let mut holds: FxHashMap<_, BTreeSet<_>> = FxHashMap::default();
        while let Some((reg, object)) = next.pop() {
            if holds.entry(reg).or_default().insert(object) {
                next.extend(flows.get(&reg).into_iter().flatten().map(|&dst| (dst, object)));
            }
        }
        Self { holds }
    }

    pub fn objects(&self, reg: Reg) -> impl Iterator<Item = Object> + '_ {
        self.holds.get(&reg).into_iter().flatten().copied()
    }

    pub(super) fn find_interference(&self, region: &mut Region, live: &Liveness) {
        for (id, array) in region.allocations.iter_mut() {
            let may_hold =
                |reg: &Reg| self.holds.get(reg).is_some_and(|held| held.contains(&Object::Allocation(id)));
            array.interfering = live.after_allocation[id].iter().copied().filter(may_hold).collect();
        }
    }

    /// Replicates each small array of which every writer can be run by every block.
    pub fn replicate(&self, region: &mut Region, plan: &Plan) {
        let mut room = ALL_REPLICA_BYTES;
        for array in region.allocations.values_mut().filter(|array| !array.is_settled) {
            let size = plan.registers[array.dst].element().bytes() as u64;
            let bytes =
                array.known_count().map(|count| count.saturating_mul(size)).filter(|&b| b <= REPLICA_BYTES);
            let left = bytes.and_then(|bytes| room.checked_sub(bytes.max(8) * array.buffers() as u64));
            (array.home, room) = left.map_or((Home::Device, room), |left| (Home::Replicas, left));
        }
        let accesses: Vec<_> =
            region.phases.values().map(|phase| access::of_all(&plan.kernels[phase.kernel], plan)).collect();
        let mut is_stable = false;
        while !std::mem::replace(&mut is_stable, true) {
            for (phase, accesses) in region.phases.values_mut().zip(&accesses) {
                let kernel = &plan.kernels[phase.kernel];
                // Its arrays may have been laid out for the distribution that it has.
                if phase.residents.is_empty() && phase.deal.is_none() {
                    let is_replicated = |object| is_replicated(object, &region.allocations);
                    phase.distribution = self.distribution(kernel, plan, accesses, &is_replicated);
                }
                let divided = match (phase.distribution, &kernel.schedule) {
                    (Distribution::Divided, _) => accesses.clone(),
                    (Distribution::Deferred, Schedule::Reduce(parts)) => {
                        access::of(kernel, &parts.element.body, plan)
                    }
                    _ => Vec::new(),
                };
                let rooms = phase.scratch.into_iter().chain(phase.spill);
                for object in divided
                    .iter()
                    .filter(|a| a.writes)
                    .map(|a| a.buffer)
                    .chain(rooms)
                    .flat_map(|b| self.objects(b))
                {
                    if let Object::Allocation(array) = object
                        && region.allocations[array].is_replicated()
                    {
                        (region.allocations[array].home, is_stable) = (Home::Device, false);
                    }
                }
            }
        }
    }

    /// The host has one buffer where the region would have replicas. That will do, unless blocks update theirs.
    pub fn allow_taking_over(&self, region: &mut Region, plan: &Plan) {
        let mut written = BTreeSet::new();
        for phase in region.phases.values() {
            let accesses = access::of_all(&plan.kernels[phase.kernel], plan);
            written.extend(accesses.into_iter().filter(|access| access.writes).map(|access| access.buffer));
        }
        for checkpoint in region.checkpoints.values_mut() {
            let mut held: BTreeSet<_> = checkpoint.saved.iter().flat_map(|&reg| self.objects(reg)).collect();
            held.retain(|&object| is_replicated(object, &region.allocations));
            let is_fresh = |reg: Reg, object| {
                matches!(object, Object::Allocation(id) if region.allocations[id].dst == reg)
                    && !checkpoint.saved.contains(&reg)
            };
            let is_updated =
                |&reg: &Reg| self.objects(reg).any(|object| held.contains(&object) && !is_fresh(reg, object));
            checkpoint.can_take_over = !written.iter().any(is_updated);
        }
    }

    fn distribution(
        &self,
        kernel: &Kernel,
        plan: &Plan,
        accesses: &[Access],
        is_replicated: &dyn Fn(Object) -> bool,
    ) -> Distribution {
        let touched = |accesses: &[Access], writes: bool| -> BTreeSet<_> {
            accesses.iter().filter(|a| a.writes == writes).flat_map(|a| self.objects(a.buffer)).collect()
        };
        // Other blocks write the same values into device memory, but at other times.
        let (written, read) = (touched(accesses, true), touched(accesses, false));
        let can_repeat =
            is_small_and_certain(kernel, accesses) && written.intersection(&read).copied().all(is_replicated);
        if can_repeat && (written.is_empty() || written.into_iter().any(is_replicated)) {
            return Distribution::Repeated;
        }
        if let Schedule::Reduce(parts) = &kernel.schedule
            && parts.segments == Atom::ONE
        {
            // What runs after the barrier must touch nothing that other blocks can see.
            let is_pure = !Effects::of(&parts.operator.body, &plan.device_funcs).may_fail
                && !ops(&parts.operator.body).any(|op| matches!(op, DeviceOp::Reserve { .. }))
                && access::of(kernel, &parts.operator.body, plan).is_empty();
            let totals = touched(&access::of(kernel, &parts.store, plan), true);
            if is_pure && totals.into_iter().all(is_replicated) {
                return Distribution::Deferred;
            }
        }
        Distribution::Divided
    }
}

/// Whether one block has a thread for each point, and all blocks would get the same: nothing may depend on timing or on
/// unwritten memory.
fn is_small_and_certain(kernel: &Kernel, accesses: &[Access]) -> bool {
    let is_small = |count: Atom| count.known().is_some_and(|count| count <= Region::THREADS);
    let fits = match &kernel.schedule {
        &Schedule::Threads { count, .. } => {
            is_small(count) && (count == Atom::ONE || accesses.iter().all(|a| !a.writes || a.share.is_some()))
        }
        Schedule::Reduce(parts) | Schedule::Scan(parts) => {
            // Threads with no element run the operator too, so no one of them could report a failure for all.
            let stores_own = |op: &DeviceOp| match *op {
                DeviceOp::Store { position, .. } => {
                    [parts.segment, parts.position, parts.flat].map(Atom::Reg).contains(&position)
                }
                _ => matches!(op, DeviceOp::Load { .. }),
            };
            parts.segments == Atom::ONE
                && is_small(parts.length)
                && !kernel.effects.may_fail
                && kernel.schedule.ops().all(stores_own)
        }
        Schedule::Blocks { .. } => false,
    };
    let is_uncertain = |op: &DeviceOp| {
        matches!(
            op,
            DeviceOp::Atomic { .. }
                | DeviceOp::Exchange { .. }
                | DeviceOp::Locked { .. }
                | DeviceOp::Reserve { .. }
        )
    };
    fits && !kernel.effects.uses_heap && !kernel.schedule.ops().any(is_uncertain)
}

pub(super) fn is_replicated(object: Object, allocations: &Arena<Allocation>) -> bool {
    matches!(object, Object::Allocation(array) if allocations[array].is_replicated())
}
