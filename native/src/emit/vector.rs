//! Runs several neighbouring points of a simple kernel at once, in vector registers.
//!
//! Code is simple if it has no branches, touches only neighbouring elements or one element for all points, and
//! computes with numbers of a single width. The points that fill no vector are left to the scalar loop.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use rustc_hash::FxHashMap;
use syncut_codegen::plan::{Atom, Combining, DeviceOp, Instr, Plan, Reg};
use syncut_ir::{Operator, PrimType, ScalarOp};

use super::CHECKED;
use super::device::DeviceEmitter;
use super::registers::{Buffer, machine_type};
use crate::abi::Checks;

/// The widest vectors that Cranelift has.
const VECTOR_BYTES: usize = 16;
/// How many of them each iteration fills. A reduction keeps so many totals, which do not wait for each other.
const UNROLLED: usize = 2;
/// Longer code gains less than it costs to compile.
const LONGEST: usize = 96;

/// How a register's value differs among neighbouring points. Registers from outside the code are the same for all.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Same,
    /// It goes up by one. The scalar register has the first point's.
    Consecutive,
    Varying,
}

#[derive(Default)]
struct Survey {
    spreads: FxHashMap<Reg, Spread>,
    /// The bytes in each varying scalar.
    width: Option<usize>,
}

impl Survey {
    fn spread(&self, atom: Atom) -> Spread {
        atom.reg().and_then(|reg| self.spreads.get(&reg).copied()).unwrap_or(Spread::Same)
    }

    /// `None` if such scalars cannot be the lanes of this code's vectors.
    fn lanes_of(&mut self, ty: PrimType) -> Option<()> {
        (ty.bytes() >= 4 && *self.width.get_or_insert(ty.bytes()) == ty.bytes()).then_some(())
    }

    /// `None` if the code is not simple.
    fn add(&mut self, code: &[Instr<DeviceOp>], plan: &Plan) -> Option<()> {
        use {Operator::*, Spread::*};
        for instr in code {
            let (dst, spread) = match *instr {
                Instr::Set { dst, src } if !plan.is_buffer(dst) => (dst, self.spread(src)),
                Instr::Compute { dst, op, args } => match (op.operator(), args.map(|arg| self.spread(arg))) {
                    (_, [Same, Same, Same]) => (dst, Same),
                    (Add | AddNoWrap | Sub | SubNoWrap, [Consecutive, Same, _])
                    | (Add | AddNoWrap, [Same, Consecutive, _]) => (dst, Consecutive),
                    (_, spreads) if has_vector_form(op) && !spreads.contains(&Consecutive) => (dst, Varying),
                    _ => return None,
                },
                Instr::Op(DeviceOp::Load { dst, position, .. }) => match self.spread(position) {
                    Same => (dst, Same),
                    Consecutive => (dst, Varying),
                    Varying => return None,
                },
                Instr::Op(DeviceOp::Store { buffer, position, value })
                    if self.spread(position) == Consecutive && self.spread(value) != Consecutive =>
                {
                    self.lanes_of(plan.registers[buffer].element())?;
                    continue;
                }
                _ => return None,
            };
            if spread == Varying {
                self.lanes_of(plan.registers[dst].element())?;
            }
            // A register that is set twice might have two spreads.
            if self.spreads.insert(dst, spread).is_some() {
                return None;
            }
        }
        Some(())
    }
}

fn has_vector_form(op: ScalarOp) -> bool {
    use Operator::*;
    matches!(
        op.operator(),
        Add | AddNoWrap | Sub | SubNoWrap | And | Or | Xor | SMin | SMax | UMin | UMax | Neg
    ) || matches!(op.operator(), Mul | MulNoWrap | FAdd | FSub | FMul | FDiv | FAbs | Sqrt | FMin | FMax)
}

/// The vectors of the code that is being written.
struct Vectors {
    survey: Survey,
    lanes: usize,
    values: FxHashMap<Reg, Value>,
}

impl Vectors {
    fn new(survey: Survey) -> Option<Self> {
        Some(Self { lanes: VECTOR_BYTES / survey.width?, survey, values: FxHashMap::default() })
    }

    fn type_for(&self, ty: PrimType) -> Type {
        machine_type(ty).by(self.lanes as u32).expect("the lanes fill a vector")
    }

    fn get(&self, e: &mut DeviceEmitter<'_>, atom: Atom) -> Value {
        atom.reg().and_then(|reg| self.values.get(&reg).copied()).unwrap_or_else(|| {
            let (ty, scalar) = (self.type_for(e.type_of(atom)), e.get(atom));
            e.b.ins().splat(ty, scalar)
        })
    }

    /// The address of the elements from a position on.
    fn elements(&self, e: &mut DeviceEmitter<'_>, buffer: Reg, position: Atom) -> Value {
        let (Buffer { address, length }, position) = (e.buffer(buffer), e.get(position));
        let others = e.word(self.lanes as u64 - 1);
        let limit = e.b.ins().umax(length, others);
        let limit = e.b.ins().isub(limit, others);
        let (is_inside, [inside, outside]) =
            (e.b.ins().icmp(IntCC::UnsignedLessThan, position, limit), [(); 2].map(|()| e.b.create_block()));
        e.b.ins().brif(is_inside, inside, &[], outside, &[]);
        e.b.set_cold_block(outside);
        e.enter(outside);
        let first_outside = e.b.ins().umax(position, length);
        e.b.ins().jump(e.side.outside, &[first_outside.into(), length.into()]);
        e.enter(inside);
        e.address(buffer, address, position)
    }

    fn write(&mut self, e: &mut DeviceEmitter<'_>, code: &[Instr<DeviceOp>]) {
        for instr in code {
            if let Instr::Op(DeviceOp::Store { buffer, position, value }) = *instr {
                let (address, value) = (self.elements(e, buffer, position), self.get(e, value));
                e.b.ins().store(CHECKED, value, address, 0);
                continue;
            }
            let dst = instr.writes()[0];
            let value = match *instr {
                _ if self.survey.spread(dst.into()) != Spread::Varying => {
                    e.instr(instr);
                    continue;
                }
                Instr::Set { src, .. } => self.get(e, src),
                Instr::Compute { op, args, .. } => {
                    let [x, y] = [args[0], args[op.arity() - 1]].map(|arg| self.get(e, arg));
                    e.elementwise(op, x, y).unwrap_or_else(|| extreme(e, op, x, y))
                }
                Instr::Op(DeviceOp::Load { buffer, position, .. }) => {
                    let (ty, address) =
                        (self.type_for(e.type_of(buffer)), self.elements(e, buffer, position));
                    e.b.ins().load(ty, CHECKED, address, 0)
                }
                _ => unreachable!("simple code has no other instructions"),
            };
            self.values.insert(dst, value);
        }
    }

    /// Runs `each` for every vector of a range, with its number in the iteration and its first point. Gives the first
    /// point that is left.
    fn for_each(
        &mut self,
        e: &mut DeviceEmitter<'_>,
        start: Value,
        end: Value,
        mut each: impl FnMut(&mut Self, &mut DeviceEmitter<'_>, usize, Value),
    ) -> Value {
        let (step, lanes) = ((UNROLLED * self.lanes) as i64, self.lanes);
        // A count below zero must not wrap around.
        let end = e.b.ins().smax(end, start);
        let limit = e.b.ins().iadd_imm(end, 1 - step);
        e.count(start, limit, step, |e, at| {
            for number in 0..UNROLLED {
                let first = e.b.ins().iadd_imm(at, (number * lanes) as i64);
                each(self, e, number, first);
            }
        })
    }
}

/// The minimum or maximum of floats, which ignores NaN.
fn extreme(e: &mut DeviceEmitter<'_>, op: ScalarOp, x: Value, y: Value) -> Value {
    let (lesser, greater) = if op.operator() == Operator::FMin { (y, x) } else { (x, y) };
    let (wins, is_nan) =
        (e.b.ins().fcmp(FloatCC::LessThan, lesser, greater), e.b.ins().fcmp(FloatCC::Unordered, x, x));
    let (mask, ty) = (e.b.ins().bor(wins, is_nan), e.b.func.dfg.value_type(x));
    let mask = e.reinterpret(ty, mask);
    e.b.ins().bitselect(mask, y, x)
}

impl DeviceEmitter<'_> {
    fn survey(
        &self,
        given: impl IntoIterator<Item = (Reg, Spread)>,
        code: &[Instr<DeviceOp>],
    ) -> Option<Survey> {
        if self.side.checks != Checks::Bounds || code.len() > LONGEST {
            return None;
        }
        let mut survey = Survey { spreads: given.into_iter().collect(), width: None };
        survey.add(code, self.plan).map(|()| survey)
    }

    /// Runs the first points of a range, if the code is simple. Gives the first that is left.
    pub(super) fn map_in_vectors(
        &mut self,
        index: Reg,
        start: Value,
        end: Value,
        body: &[Instr<DeviceOp>],
    ) -> Value {
        let Some(mut vectors) = self.survey([(index, Spread::Consecutive)], body).and_then(Vectors::new)
        else {
            return start;
        };
        vectors.for_each(self, start, end, |vectors, e, _, first| {
            e.set(index, first);
            vectors.write(e, body);
        })
    }

    fn vectors_for(&self, parts: &Combining) -> Option<Vectors> {
        let positions = [parts.position, parts.flat].map(|reg| (reg, Spread::Consecutive));
        let mut survey = self.survey(positions, &parts.element.body)?;
        for &operand in parts.left.iter().chain(&parts.right) {
            survey.lanes_of(self.type_of(operand))?;
            survey.spreads.insert(operand, Spread::Varying);
        }
        survey.add(&parts.operator.body, self.plan)?;
        let mut results = parts.element.results.iter().chain(&parts.operator.results);
        let fits = parts.commutative
            && parts.operator.body.len() <= LONGEST / VECTOR_BYTES
            && results.all(|&result| survey.spread(result) != Spread::Consecutive);
        Vectors::new(survey).filter(|_| fits)
    }

    /// The same for a range of the segment whose flat positions start at `flat`. They are combined into the total.
    pub(super) fn reduce_in_vectors(
        &mut self,
        parts: &Combining,
        flat: Value,
        start: Value,
        end: Value,
    ) -> Value {
        let Some(mut vectors) = self.vectors_for(parts) else { return start };
        let totals = [(); UNROLLED].map(|()| {
            let start_total = |&neutral: &Atom| {
                let (ty, neutral) = (vectors.type_for(self.type_of(neutral)), vectors.get(self, neutral));
                let total = self.b.declare_var(ty);
                self.b.def_var(total, neutral);
                total
            };
            Vec::from_iter(parts.neutral.iter().map(start_total))
        });
        let rest = vectors.for_each(self, start, end, |vectors, e, number, first| {
            let flat = e.b.ins().iadd(flat, first);
            e.set_all(&[parts.position, parts.flat], &[first, flat]);
            vectors.write(e, &parts.element.body);
            for (scalar, &total) in totals[number].iter().enumerate() {
                let element = vectors.get(e, parts.element.results[scalar]);
                vectors
                    .values
                    .extend([(parts.left[scalar], e.b.use_var(total)), (parts.right[scalar], element)]);
            }
            vectors.write(e, &parts.operator.body);
            for (&total, &result) in totals[number].iter().zip(&parts.operator.results) {
                let result = vectors.get(e, result);
                e.b.def_var(total, result);
            }
        });
        let has_run = self.b.ins().icmp(IntCC::NotEqual, rest, start);
        self.when(has_run, |e| {
            for total in totals {
                let total: Vec<_> = total.into_iter().map(|total| e.b.use_var(total)).collect();
                for lane in 0..vectors.lanes as u8 {
                    let tuple: Vec<_> =
                        total.iter().map(|&total| e.b.ins().extractlane(total, lane)).collect();
                    e.combine(parts, &tuple);
                }
            }
        });
        rest
    }
}
