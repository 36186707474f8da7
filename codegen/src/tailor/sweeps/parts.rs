//! Sorts the code of an iteration into what the tiles run, and what comes after their meeting.

use std::collections::BTreeSet;

use crate::passes::regions::access;
use crate::plan::{
    Atom, DeviceOp, Distribution, Instr, Kernel, PhaseId, Reg, Region, RegionOp, Schedule, ops, regs, walk,
};
use crate::tailor::lattice::Pointwise;
use crate::tailor::{Obstacle, Tailor};

pub(super) type Regs = BTreeSet<Reg>;

pub(super) struct Parts {
    /// The points of each stage.
    pub count: i64,
    pub stages: Vec<PhaseId>,
    /// The buffer registers that the code sets, and whose elements the stages compute.
    pub fields: Regs,
    /// Those that get the totals of the stages' reductions.
    pub totals: Regs,
    /// What follows from those, or is the business of other phases. The tiles must do without it.
    pub late: Regs,
    /// All that the code sets.
    pub written: Regs,
    /// What it reads before it sets it.
    pub incoming: Regs,
    /// The fields that are wanted after it.
    pub outgoing: Regs,
    /// That of the loop, if the code is all its body.
    pub condition: Option<Reg>,
}

/// The buffers that a kernel's points store into.
pub(super) fn stored(code: Pointwise<'_>) -> impl Iterator<Item = Reg> {
    ops(code.body).filter_map(|op| if let DeviceOp::Store { buffer, .. } = *op { Some(buffer) } else { None })
}

/// The buffer for each field of a reduction's total, if all that it does with that is to store it.
pub(super) fn totals(kernel: &Kernel) -> Option<Vec<Reg>> {
    let Schedule::Reduce(parts) = &kernel.schedule else { return Some(Vec::new()) };
    let buffer = |(instr, &field): (&Instr<DeviceOp>, &Reg)| match *instr.op()? {
        DeviceOp::Store { buffer, position, value }
            if position == parts.segment.into() && value == field.into() =>
        {
            Some(buffer)
        }
        _ => None,
    };
    let own =
        Regs::from_iter(walk(&parts.operator.body).flat_map(Instr::writes).chain(kernel.schedule.bound()));
    let read = regs(parts.neutral.iter().chain(&parts.operator.results).copied());
    let is_closed =
        read.chain(walk(&parts.operator.body).flat_map(Instr::reads)).all(|reg| own.contains(&reg));
    let is_plain =
        is_closed && parts.store.len() == parts.left.len() && ops(&parts.operator.body).next().is_none();
    parts.store.iter().zip(&parts.left).map(buffer).collect::<Option<_>>().filter(|_| is_plain)
}

impl Parts {
    /// `is_wanted` says whether other code reads a register.
    pub fn of(
        tailor: &Tailor,
        code: &[Instr<RegionOp>],
        condition: Option<Reg>,
        is_wanted: &dyn Fn(Reg) -> bool,
    ) -> Result<Self, Obstacle> {
        let Tailor { plan, region, .. } = tailor;
        let is_straight = |instr: &Instr<RegionOp>| match instr {
            Instr::If { .. } => instr.tree().all(|inner| match *inner {
                Instr::Set { dst, .. } => !plan.is_buffer(dst),
                _ => matches!(inner, Instr::If { .. } | Instr::Compute { .. }),
            }),
            _ => instr.loop_id().is_none() && !matches!(instr, Instr::Op(RegionOp::Sweep(_))),
        };
        if !code.iter().all(is_straight) {
            return Err(Obstacle::Control);
        }
        let kernel = |id: PhaseId| &plan.kernels[region.phases[id].kernel];
        let (small, stages): (Vec<_>, Vec<_>) =
            RegionOp::phases(code).partition(|&id| region.phases[id].distribution == Distribution::Repeated);
        let count =
            Pointwise::of(kernel(*stages.first().ok_or(Obstacle::Small)?)).ok_or(Obstacle::Schedule)?.count;
        if count <= Region::THREADS {
            return Err(Obstacle::Small);
        }
        let (written, mut incoming, mut set) = (region.written_by(code), Regs::new(), Regs::new());
        for instr in code {
            incoming.extend(
                instr.tree().flat_map(|inner| region.reads(inner, plan)).filter(|reg| !set.contains(reg)),
            );
            set.extend(region.written_by(std::slice::from_ref(instr)));
        }
        let (fields, totals, late, outgoing) = Default::default();
        let mut parts = Self { count, stages, fields, totals, late, written, incoming, outgoing, condition };

        let mut made = Regs::new();
        for instr in code {
            match *instr {
                Instr::Op(RegionOp::Alloc(..)) => made.extend(region.writes(instr)),
                Instr::Op(RegionOp::Run(id)) if parts.stages.contains(&id) => {
                    let own = Pointwise::of(kernel(id)).ok_or(Obstacle::Schedule)?;
                    let totals = self::totals(kernel(id)).ok_or(Obstacle::Schedule)?;
                    if own.count != count {
                        return Err(Obstacle::Sizes);
                    }
                    if !ops(own.body).all(|op| matches!(op, DeviceOp::Load { .. } | DeviceOp::Store { .. })) {
                        return Err(Obstacle::Schedule);
                    }
                    let stored = Regs::from_iter(stored(own));
                    if !stored.iter().chain(&totals).all(|buffer| made.remove(buffer)) {
                        return Err(Obstacle::InPlace);
                    }
                    parts.fields.extend(stored);
                    parts.totals.extend(totals);
                }
                Instr::Op(RegionOp::Run(id)) => {
                    let writes = access::of_all(kernel(id), plan).into_iter().filter(|access| access.writes);
                    let buffers = Vec::from_iter(writes.map(|access| access.buffer));
                    if !buffers.iter().all(|buffer| made.contains(buffer)) {
                        return Err(Obstacle::InPlace);
                    }
                    parts.late.extend(buffers);
                }
                _ => {}
            }
        }
        parts.late.extend(parts.totals.iter().chain(&made));
        while parts.spread(tailor, code) {}

        let is_field = |reg: Reg| parts.fields.contains(&reg);
        let loads_field = |op: &RegionOp| matches!(*op, RegionOp::Load { buffer, .. } if is_field(buffer));
        if ops(code).any(loads_field) || small.iter().flat_map(|&id| kernel(id).inputs()).any(is_field) {
            return Err(Obstacle::Element);
        }
        let needs =
            parts.stages.iter().flat_map(|&id| walk(kernel(id).schedule.blocks()[0]).flat_map(Instr::reads));
        if needs.chain(parts.fields.iter().copied()).any(|reg| parts.late.contains(&reg)) {
            return Err(Obstacle::Total);
        }
        let mixes = |instr: &Instr<RegionOp>| matches!(*instr, Instr::Set { dst, src: Atom::Reg(src) } if is_field(dst) && !is_field(src));
        if code.iter().any(mixes) {
            return Err(Obstacle::InPlace);
        }
        if parts.fields.iter().any(|&field| tailor.known.integer(field) != Some(count)) {
            return Err(Obstacle::Sizes);
        }
        parts.outgoing = parts
            .fields
            .iter()
            .copied()
            .filter(|&reg| is_wanted(reg) || parts.incoming.contains(&reg))
            .collect();
        Ok(parts)
    }

    /// Follows the fields and what is late one step further, and says whether that has added any.
    fn spread(&mut self, tailor: &Tailor, code: &[Instr<RegionOp>]) -> bool {
        let before = self.fields.len() + self.late.len();
        for instr in
            code.iter().filter(|instr| !matches!(instr, Instr::Op(RegionOp::Alloc(..) | RegionOp::Run(_))))
        {
            let mut reads = instr.tree().flat_map(|inner| tailor.region.reads(inner, &tailor.plan));
            let writes = tailor.region.written_by(std::slice::from_ref(instr));
            match *instr {
                Instr::Set { dst, src } if src.reg().is_some_and(|src| self.fields.contains(&src)) => {
                    _ = self.fields.insert(dst)
                }
                // Its position may be past the end, in an iteration that the loop never comes to.
                Instr::Op(RegionOp::Load { .. }) if self.speculates() => self.late.extend(writes),
                _ if reads.any(|reg| self.late.contains(&reg)) || !writes.is_disjoint(&self.late) => {
                    self.late.extend(writes)
                }
                _ => {}
            }
        }
        self.fields.len() + self.late.len() > before
    }

    /// Whether the tiles cannot tell when the loop ends.
    pub fn speculates(&self) -> bool {
        self.condition.is_some_and(|condition| self.late.contains(&condition))
    }
}
