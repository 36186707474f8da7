//! Finds how each register differs among neighbouring points, how much of some code can run in vectors, and whether that pays.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{Atom, DeviceOp, Instr, Reg, regs, walk};
use syncut_ir::{Operator, PrimType, ScalarOp};

use super::arithmetic::has_vector_form;
use super::lanes::VECTOR_BYTES;
use super::{Points, Sequel, order};
use crate::emit::device::DeviceEmitter;
use crate::emit::scalar::cheaper;

/// How many vectors the widest numbers fill. They do not wait for each other.
const UNROLLED: usize = 2;
/// Longer code gains less than it costs to compile. The second is for what is written out for each lane.
const LONGEST: usize = 512;
const LONGEST_REST: usize = 48;
/// Shorter rows are not worth a run each.
const SHORTEST_ROW: i64 = 24;

/// Guesses for the estimate, in instructions but for the first.
const TRIPS: f32 = 8.0;
const LIBRARY_FUNCTION: f32 = 24.0;
const UNPREDICTABLE_BRANCH: f32 = 4.0;

/// How a register's value differs among the points of a vector.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spread {
    Same,
    /// It goes up by a stride, which may be a constant, and wraps around.
    Linear(Option<i64>),
    Varying,
}

use Spread::{Linear, Same, Varying};

pub(super) const CONSECUTIVE: Spread = Linear(Some(1));

/// How a run must be cut short, for an operation on a consecutive number to give a result that does not vary.
#[derive(Clone, Copy)]
pub(super) enum Cut {
    Comparison,
    /// A minimum or a maximum, which is taken to be the consecutive operand.
    Extreme,
    Division,
    Extension,
}

/// Where an instruction stands.
#[derive(Clone, Copy)]
struct Place {
    /// Whether only some of the lanes get there.
    is_masked: bool,
    is_in_loop: bool,
    /// How often a point gets there, and a vector.
    scalar_visits: f32,
    vector_visits: f32,
}

const TOP: Place = Place { is_masked: false, is_in_loop: false, scalar_visits: 1.0, vector_visits: 1.0 };

/// The instructions of scalar code for one point, and those of vector code: for a whole vector, and for each lane.
#[derive(Clone, Copy, Default)]
struct Cost {
    scalar: f32,
    vector: f32,
    lane: f32,
}

#[derive(Default)]
pub(super) struct Survey {
    /// Registers from outside the code are not here. They are the same for all points, and steady.
    spreads: FxHashMap<Reg, Spread>,
    /// The registers that the start of a run cannot work out. The others are **steady**.
    unsteady: FxHashSet<Reg>,
    pub cuts: FxHashMap<Reg, Cut>,
    /// All the instructions of a point, with those of its sequel.
    pub length: usize,
    /// The instructions at the start of the code that run in vectors.
    pub prefix: usize,
    /// What those give to the code that runs point by point.
    pub handed_over: Vec<Reg>,
    /// Whether each lane keeps a total of its own, so that no such code is left.
    pub has_totals: bool,
    /// The bytes in the widest varying number, and in a lane of a mask.
    pub width: usize,
    has_stored: bool,
    has_checks: bool,
    cost: Cost,
}

impl Survey {
    /// `None` if the points are better off one by one.
    pub fn of(e: &DeviceEmitter<'_>, points: Points<'_>) -> Option<Self> {
        if walk(points.body).nth(LONGEST).is_some() {
            return None;
        }
        let (results, sequel): (&[Atom], Vec<&[_]>) = match points.sequel {
            Sequel::Nothing => (&[], Vec::new()),
            Sequel::Reduce(parts) => (&parts.element.results, vec![&parts.operator.body]),
            Sequel::Scan(parts) => (&parts.element.results, vec![&parts.operator.body, &parts.store]),
        };
        let all = || sequel.iter().chain([&points.body]).flat_map(|code| walk(code));
        let fresh = || Self {
            spreads: points.indices.iter().map(|&(index, _)| (index, CONSECUTIVE)).collect(),
            length: all().count().max(1),
            width: 2,
            has_checks: all().any(|instr| matches!(instr, Instr::Check { .. })),
            ..Self::default()
        };
        // An instruction that is refused may have left traces, so the prefix is surveyed again without it.
        let (mut trial, mut survey) = (fresh(), fresh());
        survey.prefix = points.body.iter().take_while(|instr| trial.instr(e, instr, TOP).is_some()).count();
        let (prefix, suffix) = points.body.split_at(survey.prefix);
        survey.block(e, prefix, TOP)?;

        if let (Sequel::Reduce(parts), []) = (points.sequel, suffix) {
            trial.spreads.extend(parts.left.iter().chain(&parts.right).map(|&reg| (reg, Varying)));
            trial.unsteady.extend(parts.left.iter().chain(&parts.right));
            if trial.block(e, &parts.operator.body, TOP).is_some() {
                parts.left.iter().for_each(|&total| trial.hold(e.type_of(total)));
                if order::is_interleaved(e, &trial, parts) || parts.is_free() && trial.pays() {
                    return Some(Self { prefix: survey.prefix, has_totals: true, ..trial });
                }
            }
        }

        let rest = Vec::from_iter(sequel.iter().chain([&suffix]).flat_map(|code| walk(code)));
        let read = rest.iter().flat_map(|instr| instr.reads()).chain(regs(results.iter().copied()));
        let mut handed = Vec::from_iter(read.filter(|reg| survey.spreads.contains_key(reg)));
        handed.sort_unstable();
        handed.dedup();
        let extracted = handed.iter().filter(|&&reg| survey.spread(reg) == Varying).count();
        survey.cost.lane += (rest.len() + extracted) as f32;
        survey.cost.scalar += rest.len() as f32;
        survey.handed_over = handed;
        (rest.len() <= LONGEST_REST && rest.into_iter().all(is_brief) && survey.pays()).then_some(survey)
    }

    pub fn lanes(&self) -> usize {
        UNROLLED * VECTOR_BYTES / self.width
    }

    pub fn spread(&self, atom: impl Into<Atom>) -> Spread {
        atom.into().reg().and_then(|reg| self.spreads.get(&reg).copied()).unwrap_or(Same)
    }

    pub fn is_steady(&self, atom: impl Into<Atom>) -> bool {
        atom.into().reg().is_none_or(|reg| !self.unsteady.contains(&reg))
    }

    /// Whether the start of a run can check the bounds of all its accesses at such a position.
    pub fn is_checked_ahead(&self, position: Atom) -> bool {
        self.is_steady(position) && [Same, CONSECUTIVE].contains(&self.spread(position))
    }

    fn pays(&self) -> bool {
        // Either loop also has to count.
        let Cost { scalar, vector, lane } = self.cost;
        let has_work = self.has_stored || self.spreads.values().any(|&spread| spread == Varying);
        has_work && (vector + 2.0) / self.lanes() as f32 + lane < 0.9 * (scalar + 2.0)
    }

    fn hold(&mut self, ty: PrimType) {
        self.width = self.width.max(ty.bytes());
    }

    fn spend(&mut self, place: Place, scalar: f32, vector: f32, lane: f32) {
        self.cost.scalar += place.scalar_visits * scalar;
        self.cost.vector += place.vector_visits * vector;
        self.cost.lane += place.vector_visits * lane;
    }

    /// Notes that a vector may be given up here, which is too late after a store.
    fn may_give_up(&self) -> Option<()> {
        (!self.has_stored).then_some(())
    }

    fn define(&mut self, e: &DeviceEmitter<'_>, dst: Reg, spread: Spread, is_steady: bool) {
        let spread = if e.registers.is_mutable(dst) { Varying } else { spread };
        if spread == Varying {
            self.hold(e.type_of(dst));
        }
        if spread == Varying || !is_steady {
            self.unsteady.insert(dst);
        }
        self.spreads.insert(dst, spread);
    }

    /// `None` if the code cannot run in vectors.
    fn block(&mut self, e: &DeviceEmitter<'_>, code: &[Instr<DeviceOp>], place: Place) -> Option<()> {
        code.iter().try_for_each(|instr| self.instr(e, instr, place))
    }

    fn instr(&mut self, e: &DeviceEmitter<'_>, instr: &Instr<DeviceOp>, place: Place) -> Option<()> {
        let repeated = Place {
            is_in_loop: true,
            scalar_visits: TRIPS * place.scalar_visits,
            vector_visits: TRIPS * place.vector_visits,
            ..place
        };
        match *instr {
            Instr::Set { dst, src } if !e.plan.is_buffer(dst) => {
                self.define(e, dst, self.spread(src), self.is_steady(src));
            }
            Instr::Compute { dst, op, args } => self.compute(e, dst, op, args, place),
            Instr::Check { condition, .. } if self.is_steady(condition) => self.spend(place, 1.0, 0.0, 0.0),
            Instr::Check { .. } => {
                self.may_give_up()?;
                self.spend(place, 1.0, 3.0, 0.0);
            }
            Instr::Op(DeviceOp::Load { dst, position, .. }) => {
                let spread = self.spread(position);
                if !self.is_checked_ahead(position) || e.registers.is_mutable(dst) && spread == Same {
                    self.may_give_up()?;
                }
                match spread {
                    Same | CONSECUTIVE => self.spend(place, 2.0, 2.0, 0.0),
                    Linear(_) => self.spend(place, 2.0, 2.0, 1.5),
                    Varying => self.spend(place, 2.0, 0.0, 3.5),
                }
                self.define(e, dst, if spread == Same { Same } else { Varying }, self.is_steady(position));
            }
            Instr::Op(DeviceOp::Store { buffer, position, .. })
                if self.spread(position) == CONSECUTIVE
                    && self.is_steady(position)
                    && !place.is_masked
                    && !place.is_in_loop =>
            {
                self.has_stored = true;
                self.hold(e.type_of(buffer));
                self.spend(place, 2.0, 2.0, 0.0);
            }
            Instr::If { ref arms, .. } => {
                let varies = arms.iter().any(|&(condition, _)| self.spread(condition) == Varying);
                let share = 1.0 / (arms.len() + 1) as f32;
                let inside = Place {
                    is_masked: place.is_masked || varies,
                    scalar_visits: share * place.scalar_visits,
                    vector_visits: if varies { 1.0 } else { share } * place.vector_visits,
                    ..place
                };
                let [scalar, vector] = if varies { [UNPREDICTABLE_BRANCH, 4.0] } else { [1.0; 2] };
                self.spend(place, scalar, vector, 0.0);
                instr.blocks().into_iter().try_for_each(|arm| self.block(e, arm, inside))?;
            }
            Instr::For { index, count, ref body, .. }
                if self.spread(count) == Same && !e.registers.is_mutable(index) =>
            {
                self.define(e, index, Same, false);
                self.spend(repeated, 2.0, 2.0, 0.0);
                self.block(e, body, repeated)?;
            }
            // A later point that never ends must not keep an earlier one from failing.
            Instr::While { condition, ref body, .. }
                if !self.has_checks && self.spread(condition) == Varying =>
            {
                // The lanes wait for the slowest.
                let inside =
                    Place { is_masked: true, vector_visits: 1.5 * repeated.vector_visits, ..repeated };
                self.spend(inside, 1.0, 8.0, 0.0);
                self.block(e, body, inside)?;
            }
            _ => return None,
        }
        Some(())
    }

    fn compute(&mut self, e: &DeviceEmitter<'_>, dst: Reg, op: ScalarOp, args: [Atom; 3], place: Place) {
        let (spreads, is_steady) =
            (args.map(|arg| self.spread(arg)), args.iter().all(|&arg| self.is_steady(arg)));
        let spread = if e.registers.is_mutable(dst) {
            Varying
        } else if spreads == [Same; 3] {
            Same
        } else if let Some(stride) = linear(op, args, spreads) {
            Linear(stride)
        } else if let Some((cut, spread)) = cut(op, args, spreads).filter(|_| is_steady) {
            self.cuts.insert(dst, cut);
            spread
        } else {
            Varying
        };
        self.define(e, dst, spread, is_steady);
        let (op, args) = cheaper(op, args);
        let cost = if op.is_library_function() || op.ty() == PrimType::F16 { LIBRARY_FUNCTION } else { 1.0 };
        if spread != Varying {
            return self.spend(place, cost, if is_steady { 0.0 } else { cost }, 0.0);
        }
        (0..op.arity()).for_each(|position| self.hold(op.operand_type(position)));
        if has_vector_form(op, self.spread(args[1]) == Same) {
            self.spend(place, cost, UNROLLED as f32, 0.0);
        } else {
            self.spend(place, cost, 0.0, cost + 1.0);
        }
    }
}

/// Whether an instruction takes so little time that it is worth writing out for each lane.
fn is_brief(instr: &Instr<DeviceOp>) -> bool {
    use DeviceOp::*;
    instr.loop_id().is_none()
        && instr.op().is_none_or(|op| {
            matches!(op, Load { .. } | Store { .. } | Atomic { .. } | Exchange { .. } | Locked { .. })
        })
}

/// The stride of an operation's result, if that is linear.
fn linear(op: ScalarOp, args: [Atom; 3], spreads: [Spread; 3]) -> Option<Option<i64>> {
    use Operator::*;
    let stride = |spread| match spread {
        Same => Some(Some(0)),
        Linear(stride) => Some(stride),
        Varying => None,
    };
    let (x, y) = (stride(spreads[0])?, stride(spreads[1])?);
    let both = |x: Option<i64>, y: Option<i64>, operation: fn(i64, i64) -> i64| Some(operation(x?, y?));
    Some(match op.operator() {
        Add | AddNoWrap => both(x, y, i64::wrapping_add),
        Sub | SubNoWrap => both(x, y, i64::wrapping_sub),
        Mul | MulNoWrap if spreads[1] == Same => both(x, args[1].known(), i64::wrapping_mul),
        Mul | MulNoWrap if spreads[0] == Same => both(y, args[0].known(), i64::wrapping_mul),
        SExt | ZExt if op.result_type().bytes() <= op.ty().bytes() => x,
        _ => return None,
    })
}

/// How to keep the result of an operation on steady operands from varying, and its spread then.
fn cut(op: ScalarOp, args: [Atom; 3], spreads: [Spread; 3]) -> Option<(Cut, Spread)> {
    use Operator::*;
    // A narrow number would wrap around too often.
    if op.ty().bytes() < 4 || !matches!(spreads, [CONSECUTIVE, Same, Same] | [Same, CONSECUTIVE, Same]) {
        return None;
    }
    let has_long_rows = spreads[1] == Same && args[1].known().is_none_or(|row| row >= SHORTEST_ROW);
    Some(match op.operator() {
        Eq | SLt | SLe | ULt | ULe => (Cut::Comparison, Same),
        SMin | SMax => (Cut::Extreme, CONSECUTIVE),
        UDiv | UDivSafe | SDiv | SDivSafe if has_long_rows => (Cut::Division, Same),
        UMod | UModSafe | SMod | SModSafe if has_long_rows => (Cut::Division, CONSECUTIVE),
        SExt | ZExt => (Cut::Extension, CONSECUTIVE),
        _ => return None,
    })
}
