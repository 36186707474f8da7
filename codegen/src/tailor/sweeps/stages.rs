//! Finds how far each stage reads, and makes its code for a tile.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use syncut_ir::{Operator, PrimType, descend};

use super::parts::{Parts, Regs};
use crate::passes::dead_code;
use crate::plan::{AXES, Atom, Block, DeviceOp, Instr, Kernel, MessageId, Plan, Reg, StageKernel, Vector};
use crate::tailor::Obstacle;
use crate::tailor::known::Known;
use crate::tailor::lattice::{Lattice, Pointwise, Sighting, Survey};

/// The most stages that share a meeting within one iteration.
pub(super) const MOST: usize = 16;

/// What a stage reads of the fields.
#[derive(Default)]
pub(super) struct Reach {
    /// How far along each axis.
    pub radius: Vector,
    /// How far any cell does, with those of a margin that read inwards. If the axis wraps, that is the radius.
    pub furthest: Vector,
    pub wraps: [bool; AXES],
    /// The fields of which it reads other cells than its own.
    pub published: Regs,
    /// The arrays that stay as they are and of which it only reads its own elements, so that they can be fields too.
    pub steady: Regs,
    /// The other arrays that it reads.
    pub others: Regs,
    /// Each way to the cell that a load takes, and whether in the interior.
    ways: BTreeMap<Reg, Vec<(Vector, bool)>>,
    /// The loads that would cross an edge if some condition let them, with the way that they take elsewhere.
    guarded: BTreeMap<Reg, Vector>,
    /// The registers that may hold anything, with no harm.
    spoilt: FxHashSet<Reg>,
}

impl Reach {
    pub fn of(
        lattice: &Lattice,
        code: Pointwise<'_>,
        parts: &Parts,
        known: &Known,
    ) -> Result<Self, Obstacle> {
        let (survey, mut reach) = (lattice.survey(code, lattice.zones()), Self::default());
        let stores = survey.sightings.iter().filter(|seen| seen.dst.is_none());
        let unconditional =
            code.body.iter().filter(|instr| matches!(instr, Instr::Op(DeviceOp::Store { .. }))).count();
        let stored = Regs::from_iter(stores.clone().map(|seen| seen.buffer));
        if stores.clone().any(|seen| seen.shift != Some(0))
            || unconditional != super::parts::stored(code).count()
        {
            return Err(Obstacle::InPlace);
        }
        for seen in &survey.sightings {
            let Some(dst) = seen.dst else { continue };
            if stored.contains(&seen.buffer) {
                return Err(Obstacle::InPlace);
            } else if parts.fields.contains(&seen.buffer) {
                reach.add(lattice, &survey, seen, dst)?;
            } else if seen.shift == Some(0)
                && !parts.written.contains(&seen.buffer)
                && known.integer(seen.buffer) >= Some(code.count)
            {
                reach.steady.insert(seen.buffer);
            } else {
                reach.others.insert(seen.buffer);
            }
        }
        // A halo holds values that the program never computes, and so does an iteration too many.
        let scalars = parts.written.iter().filter(|_| parts.speculates());
        let mut spoilt = parts.fields.iter().chain(scalars).copied().collect();
        let is_inside = |dst: Reg| {
            survey.sightings.iter().filter(|seen| seen.dst == Some(dst)).all(|seen| {
                let bounds = seen.position.map(|position| position.bounds(&seen.zone));
                bounds
                    .zip(known.integer(seen.buffer))
                    .is_some_and(|((least, most), length)| least >= 0 && most < length.into())
            })
        };
        let is_safe = |dst, buffer| parts.fields.contains(&buffer) || is_inside(dst);
        // The second round sees what the kernel's loops carry.
        let survives = (0..2).all(|_| survives(code.body, false, &mut spoilt, &is_safe));
        if survives { Ok(Self { spoilt, ..reach }) } else { Err(Obstacle::Data) }
    }

    fn add(&mut self, lattice: &Lattice, survey: &Survey, seen: &Sighting, dst: Reg) -> Result<(), Obstacle> {
        let mut elsewhere =
            survey.sightings.iter().filter(|other| other.dst == seen.dst && lattice.is_interior(&other.zone));
        let usual = elsewhere.find(|other| other.shift == seen.shift).and_then(|other| lattice.way(other));
        let mut way = lattice.way(seen);
        if let Some(usual) = usual.filter(|_| !seen.is_certain && way != usual) {
            way = Some(usual);
            self.guarded.insert(dst, usual);
        }
        let mut way = way.ok_or(Obstacle::Far)?;
        for axis in (0..AXES).filter(|&axis| !lattice.is_short(axis)) {
            let (extent, (first, last)) = (lattice.extents[axis], seen.zone[axis]);
            if 2 * way[axis].abs() > extent {
                (self.wraps[axis], way[axis]) = (true, way[axis] - way[axis].signum() * extent);
            }
            let is_inwards = first == last && (way[axis] > 0) == (first < lattice.margin);
            self.furthest[axis] = self.furthest[axis].max(way[axis].abs());
            self.radius[axis] = self.radius[axis].max(if is_inwards { 0 } else { way[axis].abs() });
        }
        self.published.extend((way != [0; AXES]).then_some(seen.buffer));
        self.ways.entry(dst).or_default().push((way, lattice.is_interior(&seen.zone)));
        Ok(())
    }

    /// Every way that a load takes.
    pub fn ways(&self) -> impl Iterator<Item = Vector> {
        self.ways.values().flatten().map(|way| way.0)
    }

    /// The stage's code for the interior, or for any cell.
    pub fn kernel(
        &self,
        plan: &mut Plan,
        original: &Kernel,
        lattice: &Lattice,
        fields: &Regs,
        is_interior: bool,
    ) -> StageKernel {
        let code = Pointwise::of(original).expect("it is a stage");
        let mut body = lattice
            .survey(code, if is_interior { lattice.interior() } else { lattice.zones() })
            .simplified(code.body);
        let mut reads = Vec::new();
        edit_loads(&mut body, &mut |dst, buffer, position, before| {
            if !fields.contains(&buffer) {
                return;
            }
            let ways = self.ways.get(&dst).into_iter().flatten().filter(|way| way.1 || !is_interior);
            let first = ways.clone().next().map_or([0; AXES], |way| way.0);
            let way = ways.clone().all(|way| way.0 == first).then_some(first);
            *position = way.map_or(*position, |_| Atom::ZERO);
            reads.push((dst, way));
            if let Some(&way) = self.guarded.get(&dst) {
                let crosses = |&axis: &usize| way[axis] != 0 && (!is_interior || lattice.is_short(axis));
                (0..AXES)
                    .filter(crosses)
                    .for_each(|axis| guard(plan, lattice, code.points[0], (axis, way[axis]), before));
            }
        });
        let mut kernel = original.clone();
        *kernel.schedule.blocks_mut()[0] = body;
        dead_code::in_kernel(&mut kernel.schedule);
        let quotient = |instr: &Instr<DeviceOp>| match *instr {
            Instr::Compute { dst, op, args }
                if (op.operator(), op.ty()) == (Operator::FDiv, PrimType::F32) =>
            {
                // A division by a power of two becomes a product.
                let is_product = matches!(args[1], Atom::Const(divisor) if divisor.bits() << 41 == 0);
                (is_interior && !is_product && self.spoilt.contains(&dst)).then_some(dst)
            }
            _ => None,
        };
        let quotients = kernel.schedule.instrs().filter_map(quotient).collect();
        StageKernel { kernel: plan.add_kernel(kernel), reads, quotients }
    }
}

/// Checks that a step from a point along an axis stays inside.
fn guard(
    plan: &mut Plan,
    lattice: &Lattice,
    point: Reg,
    (axis, step): (usize, i64),
    code: &mut Block<DeviceOp>,
) {
    let (stride, extent) = (Atom::index(lattice.strides()[axis]), Atom::index(lattice.extents[axis]));
    let mut value = point;
    for (operator, operand) in [
        (Operator::UDiv, stride),
        (Operator::UMod, extent),
        (Operator::Add, Atom::index(step)),
        (Operator::ULt, extent),
    ] {
        value = plan.compute(operator, &[value.into(), operand], code);
    }
    // No failure on a tile is reported, so it needs no message of its own.
    code.push(Instr::Check {
        condition: value.into(),
        message: MessageId::from_raw(0.into()),
        values: Vec::new(),
    });
}

/// Lends each load's register, buffer and position to `edit`, with the code before it.
fn edit_loads(code: &mut Block<DeviceOp>, edit: &mut impl FnMut(Reg, Reg, &mut Atom, &mut Block<DeviceOp>)) {
    for mut instr in std::mem::take(code) {
        if let Instr::Op(DeviceOp::Load { dst, buffer, position }) = &mut instr {
            edit(*dst, *buffer, position, code);
        }
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| edit_loads(nested, edit)));
        code.push(instr);
    }
}

/// Whether some code ends and stays inside its arrays, whatever the `spoilt` registers hold. It adds those that follow.
fn survives(
    code: &[Instr<DeviceOp>],
    is_astray: bool,
    spoilt: &mut FxHashSet<Reg>,
    is_safe: &dyn Fn(Reg, Reg) -> bool,
) -> bool {
    code.iter().all(|instr| {
        let is_spoilt = is_astray || instr.reads().any(|reg| spoilt.contains(&reg));
        spoilt.extend(instr.writes().into_iter().filter(|_| is_spoilt));
        let is_harmless = match *instr {
            Instr::Op(DeviceOp::Load { dst, buffer, .. }) => !is_spoilt || is_safe(dst, buffer),
            Instr::For { count: Atom::Const(_), .. } => true,
            _ => !is_spoilt || instr.loop_id().is_none(),
        };
        is_harmless
            && instr
                .blocks()
                .into_iter()
                .all(|nested| descend(|| survives(nested, is_spoilt, spoilt, is_safe)))
    })
}
