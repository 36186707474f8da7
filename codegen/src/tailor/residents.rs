//! Moves the arrays of each outermost loop into shared memory, as far as there is room.
//!
//! An array that comes from outside the loop is copied in ahead of it. One that is wanted afterwards, or that the loop has
//! updated in place, is copied out. So no other code of the region knows of the move.

use std::collections::{BTreeMap, BTreeSet};

use syncut_ir::descend;

use super::{Finding, Obstacle, Tailor};
use crate::passes::regions::{Memory, Object, access};
use crate::plan::{
    AllocationId, Atom, Block, Distribution, Home, Instr, LoopId, Readers, Reg, RegionOp, Shape, ops, walk,
};

/// The most that a block of a cluster sends to others for one array. More is quicker through the cache.
const MOST_SENT_BYTES: i64 = 8 * 1024;
/// A loop with fewer iterations would not make up for the copies.
const FEWEST_TRIPS: i64 = 4;

type Regs = BTreeSet<Reg>;

/// The buffer registers that a loop sets from one another.
#[derive(Default)]
struct Family {
    members: Regs,
    allocations: Vec<AllocationId>,
    /// Those that bring an array into the loop, and those that take one out.
    entering: Regs,
    leaving: Regs,
    /// How far from its own element a point reads, unless any thread may read any.
    shifts: Option<BTreeSet<i64>>,
    is_read: bool,
    is_written: bool,
    /// Whether it may write an array that has come from outside.
    is_updated: bool,
    /// Whether some access is no plain load or store of a phase.
    is_opaque: bool,
}

impl Tailor {
    /// The region must have been arranged, and have no barriers.
    pub(super) fn settle_residents(&mut self, memory: &Memory) {
        let mut body = std::mem::take(&mut self.region.body);
        let mut readers: BTreeMap<Reg, usize> = self.region.outputs.iter().map(|&reg| (reg, 1)).collect();
        walk(&body)
            .flat_map(|instr| self.region.reads(instr, &self.plan))
            .for_each(|reg| *readers.entry(reg).or_default() += 1);
        self.settle_in(&mut body, memory, &readers);
        self.region.body = body;
    }

    fn settle_in(&mut self, code: &mut Block<RegionOp>, memory: &Memory, readers: &BTreeMap<Reg, usize>) {
        for mut instr in std::mem::take(code) {
            let mut after = Block::new();
            match (instr.loop_id(), &instr) {
                (_, Instr::For { count: Atom::Const(trips), .. }) if trips.as_i64() < FEWEST_TRIPS => {}
                (Some(id), _) if !instr.is_scalar() => {
                    self.settle_loop(id, instr.blocks()[0], memory, readers, [code, &mut after])
                }
                _ => instr
                    .blocks_mut()
                    .into_iter()
                    .for_each(|nested| descend(|| self.settle_in(nested, memory, readers))),
            }
            code.push(instr);
            code.extend(after);
        }
    }

    fn settle_loop(
        &mut self,
        id: LoopId,
        body: &[Instr<RegionOp>],
        memory: &Memory,
        readers: &BTreeMap<Reg, usize>,
        [before, after]: [&mut Block<RegionOp>; 2],
    ) {
        let (set, stored) = (self.region.written_by(body), self.stored_by(body));
        let fresh = Regs::from_iter(
            ops(body)
                .filter(|op| matches!(op, RegionOp::Alloc(..)))
                .flat_map(|op| self.region.writes(&Instr::Op(op.clone()))),
        );
        let updated = &stored - &fresh;
        let objects =
            |regs: &Regs| BTreeSet::<Object>::from_iter(regs.iter().flat_map(|&reg| memory.objects(reg)));
        let is_apart =
            |reg: Reg, others: &BTreeSet<Object>| memory.objects(reg).all(|object| !others.contains(&object));
        let all_updated = objects(&updated);
        self.hold(id, body, &|reg| !set.contains(&reg) && is_apart(reg, &all_updated), before);

        let mut families = self.families(body, readers, &updated);
        let entering = Regs::from_iter(families.iter().flat_map(|family| &family.entering).copied());
        families.sort_by_key(|family| self.bytes(family));
        for family in families.iter().filter(|family| family.is_read || family.is_written) {
            // A copy would miss what is written to the original by another name.
            let is_alone = |&reg: &Reg| match family.is_updated {
                true => is_apart(reg, &objects(&(&entering - &Regs::from([reg])))),
                false => is_apart(reg, &all_updated),
            };
            let name = self
                .named(*family.entering.first().or(family.members.first()).expect("a family has a member"));
            let is_replica = |object: &Object| matches!(*object, Object::Allocation(id) if self.region.allocations[id].is_replicated());
            let (replicas, others): (Vec<_>, Vec<_>) =
                objects(&family.members).into_iter().partition(is_replica);
            let makes_replicas =
                family.allocations.iter().any(|&array| is_replica(&Object::Allocation(array)));
            if makes_replicas || others.is_empty() || (family.is_updated && !replicas.is_empty()) {
                continue;
            }
            match if family.entering.iter().all(is_alone) {
                self.home(family)
            } else {
                Err(Obstacle::Aliased)
            } {
                Ok(home) => {
                    self.move_in(id, family, home, body, [before, after]);
                    self.findings.push((id, Finding::InSharedMemory(name, home)));
                }
                Err(obstacle) => self.findings.push((id, Finding::InDeviceMemory(name, obstacle))),
            }
        }
    }

    /// The buffers that the phases and sweeps of some code write.
    fn stored_by(&self, code: &[Instr<RegionOp>]) -> Regs {
        let accesses = RegionOp::phases(code)
            .flat_map(|id| access::of_all(&self.plan.kernels[self.region.phases[id].kernel], &self.plan));
        accesses.filter(|access| access.writes).map(|access| access.buffer).collect()
    }

    fn families(
        &self,
        body: &[Instr<RegionOp>],
        readers: &BTreeMap<Reg, usize>,
        updated: &Regs,
    ) -> Vec<Family> {
        let Self { plan, region, .. } = self;
        let (mut groups, mut inside) = (Vec::<Regs>::new(), BTreeMap::<Reg, usize>::new());
        for instr in walk(body) {
            let buffers = region
                .reads(instr, plan)
                .inspect(|&reg| *inside.entry(reg).or_default() += 1)
                .chain(region.writes(instr));
            let buffers = Regs::from_iter(buffers.filter(|&reg| plan.is_buffer(reg)));
            let links = if let Instr::Set { .. } = instr {
                vec![buffers]
            } else {
                buffers.into_iter().map(|reg| [reg].into()).collect()
            };
            for link in links.into_iter().filter(|link| !link.is_empty()) {
                let joined = groups.extract_if(.., |group| !group.is_disjoint(&link)).flatten().collect();
                groups.push(&link | &joined);
            }
        }
        let head = ops(body).find_map(RegionOp::checkpoint).expect("a loop can pause");
        let (set, live) = (region.written_by(body), &region.checkpoints[head].saved);
        let family = |members: Regs| {
            let leaving = Regs::from_iter(
                members
                    .iter()
                    .copied()
                    .filter(|reg| set.contains(reg) && readers.get(reg) != inside.get(reg)),
            );
            let enters = |reg: &Reg| !set.contains(reg) || live.contains(reg) || leaving.contains(reg);
            let (entering, is_updated) =
                (members.iter().copied().filter(enters).collect(), !members.is_disjoint(updated));
            Family {
                members,
                entering,
                leaving,
                is_updated,
                shifts: Some(BTreeSet::new()),
                ..Family::default()
            }
        };
        let mut families = Vec::from_iter(groups.into_iter().map(family));
        let numbers = BTreeMap::from_iter(
            families.iter().enumerate().flat_map(|(at, own)| own.members.iter().map(move |&reg| (reg, at))),
        );
        for op in ops(body) {
            match *op {
                RegionOp::Alloc(_, ref made) => made
                    .iter()
                    .for_each(|&id| families[numbers[&region.allocations[id].dst]].allocations.push(id)),
                RegionOp::Load { buffer, .. } => {
                    (families[numbers[&buffer]].is_read, families[numbers[&buffer]].shifts) = (true, None)
                }
                RegionOp::Run(id) => {
                    for (buffer, touch) in self.touches(id) {
                        let family = &mut families[numbers[&buffer]];
                        family.shifts = family.shifts.take().zip(touch.shifts).map(|(old, new)| &old | &new);
                        family.is_read |= touch.reads;
                        family.is_written |= touch.writes;
                        family.is_opaque |= touch.is_opaque;
                    }
                }
                RegionOp::Sweep(_) => {
                    let buffers =
                        region.reads(&Instr::Op(op.clone()), plan).filter(|&reg| plan.is_buffer(reg));
                    buffers.for_each(|reg| families[numbers[&reg]].members.clear());
                }
                _ => {}
            }
        }
        // Tiles see to their own arrays, and the memory of a phase's threads and blocks is where it must be.
        let rooms = RegionOp::phases(body)
            .flat_map(|id| region.phases[id].scratch.into_iter().chain(region.phases[id].spill));
        rooms.for_each(|reg| families[numbers[&reg]].members.clear());
        families.retain(|family| !family.members.is_empty());
        families
    }

    /// The length of all of a family's arrays.
    fn length(&self, family: &Family) -> Option<i64> {
        let length = self.known.integer(*family.members.first()?).filter(|&length| length > 0)?;
        family.members.iter().all(|&reg| self.known.integer(reg) == Some(length)).then_some(length)
    }

    fn bytes(&self, family: &Family) -> Option<i64> {
        self.length(family)?
            .checked_mul(self.plan.registers[*family.members.first()?].element().bytes() as i64)
    }

    /// Takes the room too.
    fn home(&mut self, family: &Family) -> Result<Home, Obstacle> {
        let (length, bytes) = self.length(family).zip(self.bytes(family)).ok_or(Obstacle::Sizes)?;
        let readers = match &family.shifts {
            Some(shifts) if self.crew.shape == Shape::Cluster => shifts
                .iter()
                .flat_map(|&shift| self.crew.blocks_at(-shift))
                .fold(1, |readers, block| readers | 1 << block),
            _ => u32::MAX >> (32 - self.crew.blocks.min(32)),
        };
        let sent = bytes / self.crew.blocks * i64::from(readers.count_ones() - 1);
        let is_own = family.shifts.as_ref().is_some_and(|shifts| shifts.iter().all(|&shift| shift == 0));
        let home = match self.crew.shape {
            Shape::Block => Home::Mirrors(Readers::OWN),
            _ if family.is_opaque => return Err(Obstacle::Atomic),
            _ if is_own => Home::Owners,
            _ if !family.is_written && family.leaving.is_empty() && length <= self.threads => Home::Replicas,
            Shape::Cluster if sent <= MOST_SENT_BYTES || !family.is_written => {
                Home::Mirrors(Readers(readers))
            }
            _ => return Err(Obstacle::Shared),
        };
        let buffers = family.entering.len()
            + family.allocations.iter().map(|&id| self.region.allocations[id].buffers()).sum::<usize>();
        let needed = self.crew.chip_bytes(home, length, bytes / length).saturating_mul(buffers as i64);
        let room = if home == Home::Replicas { &mut self.replica_room } else { &mut self.crew.room };
        if needed > *room {
            return Err(Obstacle::Room);
        }
        *room -= needed;
        if home == Home::Replicas {
            self.crew.room -= needed;
        }
        Ok(home)
    }

    fn move_in(
        &mut self,
        id: LoopId,
        family: &Family,
        home: Home,
        body: &[Instr<RegionOp>],
        [before, after]: [&mut Block<RegionOp>; 2],
    ) {
        let (length, origin) =
            (self.length(family).expect("it has a home"), self.plan.loops[id].origin.clone());
        let mut phases = Vec::from_iter(RegionOp::phases(body).map(|phase| (phase, family.members.clone())));
        let mut copy = |this: &mut Self, to: Reg, from: Reg, resident: Reg, code: &mut Block<RegionOp>| {
            phases
                .push((this.copy((to, length), (from, Atom::ZERO), origin.clone(), code), [resident].into()));
        };
        for &reg in &family.entering {
            let [original, resident, result] = [(); 3].map(|()| self.plan.like(reg));
            before.push(Instr::Set { dst: original, src: reg.into() });
            self.allocate(resident, length, home, before);
            copy(self, resident, original, resident, before);
            before.push(Instr::Set { dst: reg, src: resident.into() });
            if family.is_updated {
                copy(self, original, resident, resident, after);
            }
            if family.leaving.contains(&reg) {
                self.allocate(result, length, Home::Device, after);
                copy(self, result, reg, reg, after);
            }
            after.push(Instr::Set {
                dst: reg,
                src: if family.leaving.contains(&reg) { result } else { original }.into(),
            });
        }
        family.allocations.iter().for_each(|&array| self.region.allocations[array].home = home);
        for (phase, buffers) in phases.into_iter().filter(|_| home != Home::Replicas) {
            let phase = &mut self.region.phases[phase];
            let own = self.plan.kernels[phase.kernel].params.iter().filter(|reg| buffers.contains(reg));
            // Every block runs a repeated phase, and so fills its own mirror.
            let home =
                if phase.distribution == Distribution::Repeated { Home::Mirrors(Readers::OWN) } else { home };
            phase.residents.extend(own.map(|&reg| (reg, home)));
        }
    }
}
