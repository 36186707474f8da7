//! Finds out which elements each point of a kernel with constant sizes touches.
//!
//! The points are taken as a lattice of up to three dimensions, which is cut into zones: along each axis, each coordinate of
//! the two margins by itself, and all between them together. Within a zone, a clamp, a guard or a wrap at an edge is decided.

use rustc_hash::FxHashMap;
use syncut_ir::descend;

use super::affine::{self, Affine, Zone};
use super::known::branch;
use crate::cuda::abi::COMPACT_LIMIT;
use crate::plan::{AXES, Atom, Block, DeviceOp, Instr, Kernel, Reg, Schedule, Vector};

/// A division by less picks a colour or a component, and does not find a row.
const SHORTEST_ROW: i64 = 4;
const WIDEST_MARGIN: i64 = 4;

/// The code that each point of a map or of a reduction of one segment runs.
#[derive(Clone, Copy)]
pub(super) struct Pointwise<'a> {
    pub body: &'a Block<DeviceOp>,
    /// The registers that have the point's number.
    pub points: [Reg; 2],
    pub count: i64,
}

impl<'a> Pointwise<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let (body, points, count) = match &kernel.schedule {
            Schedule::Threads { index, count, body } => (body, [*index; 2], count),
            Schedule::Reduce(parts) if parts.segments == Atom::ONE => {
                (&parts.element.body, [parts.position, parts.flat], &parts.length)
            }
            _ => return None,
        };
        Some(Self {
            body,
            points,
            count: count.known().filter(|count| (1..COMPACT_LIMIT as i64).contains(count))?,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lattice {
    pub extents: Vector,
    pub margin: i64,
}

/// A load or a store, in one zone.
pub(super) struct Sighting {
    pub buffer: Reg,
    /// The register that it loads, unless it stores.
    pub dst: Option<Reg>,
    pub zone: Zone,
    pub position: Option<Affine>,
    /// How far that is past the point's own number, if that is the same in all the zone.
    pub shift: Option<i64>,
    /// Whether every point of the zone comes to it.
    pub is_certain: bool,
}

/// What some code does in some zones.
#[derive(Default)]
pub(super) struct Survey {
    pub sightings: Vec<Sighting>,
    /// Whether each condition holds, if that is the same wherever it is looked at. They are known by their addresses.
    verdicts: FxHashMap<*const Atom, Option<bool>>,
    /// The same for the integers and truth values that are computed.
    constants: FxHashMap<Reg, Option<i64>>,
    /// An axis, and the length of the rows that the code cuts it into.
    cut: Option<(usize, i64)>,
}

impl Lattice {
    /// With the axes that some kernels of the same size find by dividing, and margins as wide as they reach.
    pub fn of(kernels: &[Pointwise<'_>]) -> Self {
        let mut lattice = Self { extents: [1, 1, kernels[0].count], margin: 0 };
        while lattice.extents[0] == 1
            && let Some((axis, row)) =
                kernels.iter().find_map(|&code| lattice.survey(code, lattice.zones()).cut)
        {
            lattice.extents[..=axis].rotate_left(1);
            (lattice.extents[axis - 1], lattice.extents[axis]) = (lattice.extents[axis - 1] / row, row);
        }
        let margins = (1..=WIDEST_MARGIN).filter(|&margin| margin == 1 || lattice.is_wide_enough(margin));
        margins
            .map(|margin| lattice.with(margin))
            .min_by_key(|own| own.unsettled(kernels))
            .expect("there is a margin")
    }

    fn with(self, margin: i64) -> Self {
        Self { margin, ..self }
    }

    /// How many accesses of the interior are not known to be to a near neighbour.
    fn unsettled(&self, kernels: &[Pointwise<'_>]) -> usize {
        let sightings = kernels.iter().flat_map(|&code| self.survey(code, self.interior()).sightings);
        sightings.filter(|seen| self.way(seen).is_none()).count()
    }

    /// Whether a margin leaves an interior along every axis that has one with the narrowest.
    fn is_wide_enough(&self, margin: i64) -> bool {
        self.extents.iter().all(|&extent| extent <= 3 || extent > 2 * margin + 1)
    }

    pub fn strides(&self) -> Vector {
        [self.extents[1] * self.extents[2], self.extents[2], 1]
    }

    /// Whether an axis is all margin.
    pub fn is_short(&self, axis: usize) -> bool {
        self.extents[axis] <= 2 * self.margin + 1
    }

    pub fn zones(&self) -> Vec<Zone> {
        let [planes, rows, columns] = [0, 1, 2].map(|axis| {
            let (extent, margin) = (self.extents[axis], self.margin);
            match self.is_short(axis) {
                true => Vec::from_iter((0..extent).map(|at| (at, at))),
                false => (0..margin)
                    .chain(extent - margin..extent)
                    .map(|at| (at, at))
                    .chain([(margin, extent - margin - 1)])
                    .collect(),
            }
        });
        let pairs = planes.iter().flat_map(|&plane| rows.iter().map(move |&row| (plane, row)));
        pairs.flat_map(|(plane, row)| columns.iter().map(move |&column| [plane, row, column])).collect()
    }

    pub fn is_interior(&self, zone: &Zone) -> bool {
        (0..AXES).all(|axis| self.is_short(axis) || zone[axis].0 < zone[axis].1)
    }

    pub fn interior(&self) -> Vec<Zone> {
        self.zones().into_iter().filter(|zone| self.is_interior(zone)).collect()
    }

    /// How far the element is from its point along each axis, if that is the same in all the zone and inside the lattice.
    pub fn way(&self, seen: &Sighting) -> Option<Vector> {
        let (strides, first) = (self.strides(), seen.zone.map(|(first, _)| first));
        let target =
            (0..AXES).map(|axis| first[axis] * strides[axis]).sum::<i64>().checked_add(seen.shift?)?;
        let way = [0, 1, 2].map(|axis| target / strides[axis] % self.extents[axis] - first[axis]);
        let stays = |axis: usize| first[axis] == seen.zone[axis].1 || way[axis].abs() <= self.margin;
        ((0..strides[0] * self.extents[0]).contains(&target) && (0..AXES).all(stays)).then_some(way)
    }

    pub fn survey(&self, code: Pointwise<'_>, zones: Vec<Zone>) -> Survey {
        let mut survey = Survey::default();
        for zone in zones {
            let point = Affine::point(self.strides(), &zone);
            let values = code.points.iter().map(|&reg| (reg, point)).collect();
            Walk { lattice: self, zone, point, values, is_certain: true, survey: &mut survey }
                .block(code.body);
        }
        survey
    }
}

impl Survey {
    /// The code that was surveyed, without the checks and branches that all those zones decide alike.
    pub fn simplified(&self, code: &Block<DeviceOp>) -> Block<DeviceOp> {
        let decided = |condition: &Atom| match self.verdicts.get(&std::ptr::from_ref(condition)) {
            Some(&Some(holds)) => Atom::Const(holds.into()),
            _ => *condition,
        };
        let mut out = Block::new();
        for instr in code {
            match *instr {
                Instr::Check { ref condition, .. } if decided(condition) == Atom::TRUE => {}
                Instr::Compute { dst, op, .. } if op.result_type() == syncut_ir::PrimType::Bool => {
                    let holds = self
                        .constants
                        .get(&dst)
                        .copied()
                        .flatten()
                        .map(|value| Atom::Const((value != 0).into()));
                    out.push(holds.map_or_else(|| instr.clone(), |src| Instr::Set { dst, src }));
                }
                Instr::If { ref arms, ref otherwise } => descend(|| {
                    let arms = arms.iter().map(|(condition, arm)| (decided(condition), self.simplified(arm)));
                    branch(arms.collect(), self.simplified(otherwise), &mut out);
                }),
                _ => out.push(instr.clone()),
            }
        }
        out
    }
}

/// Goes through some code for all the points of one zone at once.
struct Walk<'a> {
    lattice: &'a Lattice,
    zone: Zone,
    point: Affine,
    values: FxHashMap<Reg, Affine>,
    is_certain: bool,
    survey: &'a mut Survey,
}

impl Walk<'_> {
    fn get(&self, atom: Atom) -> Option<Affine> {
        match atom {
            Atom::Reg(reg) => self.values.get(&reg).copied(),
            Atom::Const(value) => (!value.ty().is_float()).then(|| value.as_i64().into()),
        }
    }

    fn set(&mut self, reg: Reg, value: Option<Affine>) {
        match value {
            Some(value) => self.values.insert(reg, value),
            None => self.values.remove(&reg),
        };
    }

    fn decide(&mut self, condition: &Atom) -> Option<bool> {
        let holds = self.get(*condition).and_then(Affine::known).map(|value| value != 0);
        let verdict = self.survey.verdicts.entry(condition).or_insert(holds);
        *verdict = verdict.filter(|_| *verdict == holds);
        holds
    }

    fn forget(&mut self, instr: &Instr<DeviceOp>) {
        instr.tree().flat_map(Instr::writes).for_each(|reg| self.set(reg, None));
    }

    /// Code that only some points may run, or more than once.
    fn perhaps(&mut self, code: &[Instr<DeviceOp>], whole: &Instr<DeviceOp>) {
        let was_certain = std::mem::replace(&mut self.is_certain, false);
        self.forget(whole);
        descend(|| self.block(code));
        self.forget(whole);
        self.is_certain = was_certain;
    }

    fn block(&mut self, code: &[Instr<DeviceOp>]) {
        for instr in code {
            match *instr {
                Instr::Compute { dst, op, args } => {
                    let args = args.map(|arg| self.get(arg));
                    let value = affine::apply(op, args, &self.zone);
                    if let (None, Some(dividend), Some((divisor, ..))) =
                        (value, args[0], affine::division(op.operator(), args[1]))
                    {
                        self.survey.cut = self.survey.cut.or_else(|| self.cut(dividend, divisor));
                    }
                    let (known, constants) = (value.and_then(Affine::known), &mut self.survey.constants);
                    constants
                        .entry(dst)
                        .and_modify(|old| *old = old.filter(|_| *old == known))
                        .or_insert(known);
                    self.set(dst, value);
                }
                Instr::Set { dst, src } => self.set(dst, self.get(src)),
                Instr::Check { ref condition, .. } => self.is_certain &= self.decide(condition) == Some(true),
                Instr::If { ref arms, ref otherwise } => {
                    let (mut open, mut last) = (Vec::new(), otherwise);
                    for (condition, arm) in arms {
                        match self.decide(condition) {
                            Some(true) => {
                                last = arm;
                                break;
                            }
                            Some(false) => {}
                            None => open.push(arm),
                        }
                    }
                    match open.is_empty() {
                        true => descend(|| self.block(last)),
                        false => open.into_iter().chain([last]).for_each(|arm| self.perhaps(arm, instr)),
                    }
                }
                Instr::Op(
                    DeviceOp::Load { buffer, position, .. } | DeviceOp::Store { buffer, position, .. },
                ) => {
                    let (position, dst) = (self.get(position), instr.writes().first().copied());
                    let shift = position.and_then(|position| position.plus(-1, self.point)?.known());
                    let (zone, is_certain) = (self.zone, self.is_certain);
                    self.survey.sightings.push(Sighting { buffer, dst, zone, position, shift, is_certain });
                    self.forget(instr);
                }
                _ => self.perhaps(instr.blocks().first().map_or(&[], |nested| nested), instr),
            }
        }
    }

    /// The axis and the rows that would make a division affine.
    fn cut(&self, dividend: Affine, divisor: i64) -> Option<(usize, i64)> {
        let factors = (divisor > 0).then(|| dividend.rest(divisor).factors)?;
        let mut axes = (1..AXES).filter(|&axis| factors[axis] != 0);
        let axis = axes.next().filter(|&axis| axes.next().is_none() && divisor % factors[axis] == 0)?;
        let (row, extent) = (divisor / factors[axis], self.lattice.extents[axis]);
        (SHORTEST_ROW <= row && row < extent && extent % row == 0).then_some((axis, row))
    }
}
