//! Writes arithmetic on vectors, with the bits of the scalar code. What no vector instruction does is done lane by lane.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64, F64X2, I32, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use syncut_codegen::plan::Atom;
use syncut_ir::{Operator, PrimType, Scalar, ScalarOp};

use super::Vectors;
use super::lanes::{Lanes, Parts, vector_of};
use super::survey::Spread;
use crate::emit::registers::machine_type;

/// Whether an operation has vector instructions. That of a shift needs the same distance in all lanes.
pub(super) fn has_vector_form(op: ScalarOp, second_is_same: bool) -> bool {
    use {Operator::*, PrimType::*};
    let (ty, result) = (op.ty(), op.result_type());
    match op.operator() {
        Select => true,
        _ if [ty, result].iter().any(|ty| matches!(ty, F16 | Unit)) => false,
        Add | AddNoWrap | Sub | SubNoWrap | And | Or | Xor | LogAnd | LogOr | Neg | Complement | Abs => true,
        SMin | SMax | UMin | UMax | Eq | SLt | SLe | ULt | ULe | IToB | BToI | SExt | ZExt => true,
        FAdd | FSub | FMul | FDiv | FAbs | Sqrt | FMin | FMax | Mad | FLt | FLe | IsNan | FpConv => true,
        Round | Ceil | Floor | ToBits | FromBits => true,
        Mul | MulNoWrap => ty != I8,
        Shl | LShr | AShr => second_is_same,
        SiToFp | UiToFp => ty != I64,
        FpToSi => (ty, result) == (F32, I32),
        _ => false,
    }
}

impl Vectors<'_, '_> {
    pub(super) fn compute(&mut self, op: ScalarOp, args: [Atom; 3]) -> Lanes {
        if has_vector_form(op, self.survey.spread(args[1]) == Spread::Same) {
            return self.on_vectors(op, args).into();
        }
        let operands = Vec::from_iter(args[..op.arity()].iter().map(|&arg| self.each_lane(arg)));
        let apply = |lane| self.e.apply(op, &Vec::from_iter(operands.iter().map(|operand| operand[lane])));
        let results = (0..self.survey.lanes()).map(apply).collect();
        self.pack(op.result_type(), results)
    }

    fn on_vectors(&mut self, op: ScalarOp, args: [Atom; 3]) -> Parts {
        use Operator::*;
        let (operator, result) = (op.operator(), self.lane_type(op.result_type()));
        let [xs, ys, zs] = [0, 1, 2].map(|at| self.get(args[at.min(op.arity() - 1)]).parts);
        match operator {
            Select => self.blend(&xs, &ys, &zs),
            Neg if op.ty() == PrimType::Bool => self.map(&xs, |v, x| v.e.b.ins().bnot(x)),
            IToB => self.nonzero(&xs),
            BToI => self.as_numbers(result, xs),
            SExt | ZExt => self.resize(result, xs, operator == SExt),
            ToBits | FromBits => self.map(&xs, |v, x| v.cast(vector_of(result), x)),
            Shl | LShr | AShr => self.shift(op, &xs, args[1]),
            FMin | FMax => self.zip(&xs, &ys, |v, x, y| v.extreme(operator, x, y)),
            Mad => {
                let products = self.zip(&xs, &ys, |v, x, y| v.e.b.ins().fmul(x, y));
                self.zip(&products, &zs, |v, x, y| v.e.b.ins().fadd(x, y))
            }
            FpConv if op.ty() == op.result_type() => xs,
            FpConv if result == F64 => self.halves(&xs, |v, x| v.e.b.ins().fvpromote_low(x)),
            FpConv => {
                let halves = self.map(&xs, |v, x| v.e.b.ins().fvdemote(x));
                halves.chunks(2).map(|pair| self.shuffle(F32X4, pair, |at| at / 8 * 16 + at % 8)).collect()
            }
            SiToFp | UiToFp => {
                let whole = self.resize(I32, xs, operator == SiToFp);
                self.floats(&whole, result == F64, operator == SiToFp || op.ty() != PrimType::I32)
            }
            FpToSi => {
                let infinity = self.get(Atom::Const(Scalar::from_float(op.ty(), f64::INFINITY))).parts;
                self.zip(&xs, &infinity, |v, x, infinity| {
                    let (whole, magnitude) = (v.e.b.ins().fcvt_to_sint_sat(I32X4, x), v.e.b.ins().fabs(x));
                    let is_finite = v.e.b.ins().fcmp(FloatCC::NotEqual, magnitude, infinity);
                    v.e.b.ins().band(whole, is_finite)
                })
            }
            _ => {
                let parts =
                    self.zip(&xs, &ys, |v, x, y| v.e.elementwise(op, x, y).expect("it has a vector form"));
                // A comparison gives masks as wide as its operands.
                self.resize(result, parts, true)
            }
        }
    }

    /// Turns numbers of 32 bits into those of 64, with an operation on the low half of a vector.
    fn halves(&mut self, xs: &[Value], mut widen: impl FnMut(&mut Self, Value) -> Value) -> Parts {
        let half = |at: usize| {
            let (x, ty) = (xs[at / 2], self.type_of(xs[0]));
            let low = if at % 2 == 1 { self.shuffle(ty, &[x], |byte| 8 + byte % 8) } else { x };
            widen(self, low)
        };
        (0..2 * xs.len()).map(half).collect()
    }

    /// Converts integers of 32 bits.
    fn floats(&mut self, xs: &[Value], is_wide: bool, is_signed: bool) -> Parts {
        match (is_wide, is_signed) {
            (false, true) => self.map(xs, |v, x| v.e.b.ins().fcvt_from_sint(F32X4, x)),
            (false, false) => self.map(xs, |v, x| v.e.b.ins().fcvt_from_uint(F32X4, x)),
            (true, true) => self.halves(xs, |v, x| {
                let wide = v.e.b.ins().swiden_low(x);
                v.e.b.ins().fcvt_from_sint(F64X2, wide)
            }),
            (true, false) => self.halves(xs, |v, x| {
                let wide = v.e.b.ins().uwiden_low(x);
                v.e.b.ins().fcvt_from_uint(F64X2, wide)
            }),
        }
    }

    /// The instructions take the distance modulo the width, but the language shifts all bits out.
    fn shift(&mut self, op: ScalarOp, xs: &[Value], distance: Atom) -> Parts {
        let (ty, width, known) = (machine_type(op.ty()), i64::from(op.ty().bits()), distance.known());
        let (distance, longest) = (self.first(distance), self.e.b.ins().iconst(ty, width - 1));
        let bounded = self.e.b.ins().umin(distance, longest);
        let shifted = self.map(xs, |v, x| match op.operator() {
            Operator::Shl => v.e.b.ins().ishl(x, bounded),
            Operator::LShr => v.e.b.ins().ushr(x, bounded),
            _ => v.e.b.ins().sshr(x, bounded),
        });
        if op.operator() == Operator::AShr || known.is_some_and(|known| (0..width).contains(&known)) {
            return shifted;
        }
        let is_short = self.e.b.ins().icmp(IntCC::Equal, bounded, distance);
        let kept = self.e.b.ins().bmask(ty, is_short);
        let kept = self.splat(op.ty(), kept);
        self.zip(&shifted, &kept, |v, x, kept| v.e.b.ins().band(x, kept))
    }

    /// The minimum or maximum of floats, which ignores NaN.
    fn extreme(&mut self, operator: Operator, x: Value, y: Value) -> Value {
        let (lesser, greater) = if operator == Operator::FMin { (y, x) } else { (x, y) };
        let wins = self.e.b.ins().fcmp(FloatCC::LessThan, lesser, greater);
        let is_nan = self.e.b.ins().fcmp(FloatCC::Unordered, x, x);
        let mask = self.e.b.ins().bor(wins, is_nan);
        let mask = self.cast(self.type_of(x), mask);
        self.e.b.ins().bitselect(mask, y, x)
    }
}
