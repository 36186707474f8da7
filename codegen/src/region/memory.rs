//! What each buffer register of a region may hold, and which small arrays every block keeps for itself.

use std::collections::BTreeSet;

use la_arena::Arena;
use rustc_hash::FxHashMap;

use super::access::{self, Access};
use super::liveness::Liveness;
use crate::plan::{
    Atom, Instr, Kernel, PhaseId, Plan, Reg, RegType, Region, Schedule, Sharing, SiteId, Step,
};

/// The most bytes in one replicated array, and in all of them together.
const REPLICA_BYTES: u64 = 1024;
const ALL_REPLICA_BYTES: u64 = 8 * 1024;

/// A routine's buffer registers, in groups. Registers of different groups never share a buffer.
#[derive(Default)]
pub(super) struct HostMemory {
    /// The allocation that stands for each register's group. A register that is not here may hold what
    /// came from outside the routine.
    groups: FxHashMap<Reg, Reg>,
}

impl HostMemory {
    pub fn of(code: &[Instr], registers: &Arena<RegType>) -> Self {
        let is_buffer = |reg: &Reg| matches!(registers[*reg], RegType::Buffer(_));
        let mut neighbours: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
        let (mut made, mut own) = (Vec::new(), BTreeSet::new());
        Instr::walk(code, &mut |instr| match instr {
            Instr::Alloc { dst, .. } => {
                made.push(*dst);
                own.insert(*dst);
            }
            Instr::Set { dst, .. } if is_buffer(dst) => {
                own.insert(*dst);
                for src in instr.reads() {
                    neighbours.entry(*dst).or_default().push(src);
                    neighbours.entry(src).or_default().push(*dst);
                }
            }
            // A callee may return any of its arguments.
            Instr::Call { results, .. } => {
                for (arg, result) in instr.reads().filter(is_buffer).zip(std::iter::repeat(results)) {
                    neighbours.entry(arg).or_default().extend(result.iter().copied().filter(is_buffer));
                }
            }
            _ => {}
        });
        let (mut groups, mut seen) = (FxHashMap::default(), BTreeSet::new());
        for first in made {
            let (mut members, mut next) = (Vec::new(), vec![first]);
            while let Some(reg) = next.pop() {
                // What is not the routine's own is never marked, so that it taints every group that it is in.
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
}

/// Some buffers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Object {
    /// Those that a site of the region makes.
    Site(SiteId),
    /// Those that one of the host's groups had when the region began.
    Host(Option<Reg>),
    /// Where a phase keeps partial results.
    Workspace(PhaseId),
}

pub(super) struct Memory {
    holds: FxHashMap<Reg, BTreeSet<Object>>,
}

impl Memory {
    pub fn of(region: &Region, plan: &Plan, inputs: &BTreeSet<Reg>, host: &HostMemory) -> Self {
        let is_buffer = |reg: &Reg| matches!(plan.registers[*reg], RegType::Buffer(_));
        let mut flows: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
        Step::walk(&region.steps, &mut |step| {
            let Step::Scalar(instr) = step else { return };
            Instr::walk(std::slice::from_ref(instr), &mut |instr| {
                if let Instr::Set { dst, src: Atom::Reg(src) } = *instr {
                    flows.entry(src).or_default().push(dst);
                }
            });
        });
        let given = inputs.iter().copied().filter(is_buffer);
        let mut next: Vec<_> = given.map(|reg| (reg, Object::Host(host.groups.get(&reg).copied()))).collect();
        next.extend(region.sites.iter().map(|(id, site)| (site.dst, Object::Site(id))));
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

    pub fn find_rivals(&self, region: &mut Region, live: &Liveness) {
        for (id, site) in region.sites.iter_mut() {
            let may_hold =
                |reg: &Reg| self.holds.get(reg).is_some_and(|held| held.contains(&Object::Site(id)));
            site.rivals = live.after_site[id].iter().copied().filter(may_hold).collect();
        }
    }

    /// Replicates each small array of which every writer can be run by every block.
    pub fn replicate(&self, region: &mut Region, plan: &Plan) {
        let mut room = ALL_REPLICA_BYTES;
        for site in region.sites.values_mut() {
            let size = plan.registers[site.dst].element().bytes() as u64;
            let bytes =
                site.known_count().map(|count| count.saturating_mul(size)).filter(|&b| b <= REPLICA_BYTES);
            let left =
                bytes.and_then(|bytes| room.checked_sub(bytes.max(8) * (site.rivals.len() as u64 + 1)));
            (site.is_replicated, room) = (left.is_some(), left.unwrap_or(room));
        }
        let accesses: Vec<_> =
            region.phases.values().map(|phase| access::of_all(&plan.kernels[phase.kernel])).collect();
        let mut is_stable = false;
        while !std::mem::replace(&mut is_stable, true) {
            for (phase, accesses) in region.phases.values_mut().zip(&accesses) {
                let kernel = &plan.kernels[phase.kernel];
                phase.sharing =
                    self.sharing(kernel, accesses, &|object| is_replicated(object, &region.sites));
                let divided = match (phase.sharing, &kernel.schedule) {
                    (Sharing::Divided, _) => accesses.clone(),
                    (Sharing::Deferred, Schedule::Reduce(parts)) => access::of(kernel, &parts.element.body),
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
                    if let Object::Site(site) = object {
                        is_stable &= !std::mem::take(&mut region.sites[site].is_replicated);
                    }
                }
            }
        }
    }

    fn sharing(
        &self,
        kernel: &Kernel,
        accesses: &[Access],
        is_replicated: &dyn Fn(Object) -> bool,
    ) -> Sharing {
        let touched = |accesses: &[Access], writes: bool| -> BTreeSet<_> {
            accesses.iter().filter(|a| a.writes == writes).flat_map(|a| self.objects(a.buffer)).collect()
        };
        match &kernel.schedule {
            Schedule::Reduce(parts) if parts.segments == Atom::ONE => {
                // What runs after the barrier must touch nothing that other blocks can see.
                let is_pure =
                    !Instr::any(&parts.operator.body, |i| i.may_fail() || matches!(i, Instr::Reserve { .. }))
                        && access::of(kernel, &parts.operator.body).is_empty();
                let totals = touched(&access::of(kernel, &parts.store), true);
                if is_pure && totals.into_iter().all(is_replicated) {
                    Sharing::Deferred
                } else {
                    Sharing::Divided
                }
            }
            Schedule::Threads { count, .. }
                if count.known().is_some_and(|count| count <= Region::THREADS) =>
            {
                // All blocks must get the same, so nothing may depend on timing or on unwritten memory.
                let is_certain = !kernel.schedule.any(|instr| {
                    matches!(
                        instr,
                        Instr::Atomic { .. }
                            | Instr::Exchange { .. }
                            | Instr::Locked { .. }
                            | Instr::Reserve { .. }
                    )
                }) && (*count == Atom::ONE
                    || accesses.iter().all(|a| !a.writes || a.offset.is_some()));
                // Other blocks write the same values into device memory, but at other times.
                let (written, read) = (touched(accesses, true), touched(accesses, false));
                let can_repeat = is_certain && written.intersection(&read).copied().all(is_replicated);
                let is_useful = written.is_empty() || written.into_iter().any(is_replicated);
                if can_repeat && is_useful { Sharing::Repeated } else { Sharing::Divided }
            }
            _ => Sharing::Divided,
        }
    }
}

pub(super) fn is_replicated(object: Object, sites: &Arena<crate::plan::Site>) -> bool {
    matches!(object, Object::Site(site) if sites[site].is_replicated)
}
