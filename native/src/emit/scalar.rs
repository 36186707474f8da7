//! Writes scalar arithmetic, with the bits that `ScalarOp::apply` gives. Rare operations simply call that.

use std::sync::LazyLock;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use rustc_hash::FxHashSet;
use syncut_codegen::plan::Atom;
use syncut_ir::{Operator, PrimType, Scalar, ScalarOp};

use super::Emitter;
use super::registers::machine_type;

/// Gives each operation an address.
static OPERATIONS: LazyLock<FxHashSet<ScalarOp>> = LazyLock::new(|| ScalarOp::all().collect());

extern "C" fn apply(op: &ScalarOp, a: u64, b: u64, c: u64) -> u64 {
    op.apply_bits(a, b, c)
}

/// The library functions that inner loops often have, with no dispatch on the way.
fn library_function(operator: Operator) -> Option<*const ()> {
    macro_rules! direct {
        ($method:ident $(, $other:ident)?) => {{
            extern "C" fn direct(x: f64 $(, $other: f64)?) -> f64 {
                x.$method($($other)?)
            }
            direct as _
        }};
    }
    Some(match operator {
        Operator::Exp => direct!(exp),
        Operator::Log => direct!(ln),
        Operator::Sin => direct!(sin),
        Operator::Cos => direct!(cos),
        Operator::Tanh => direct!(tanh),
        Operator::FPow => direct!(powf, y),
        _ => return None,
    })
}

/// The same result by a quicker operation, if a constant operand allows that.
pub(super) fn cheaper(op: ScalarOp, args: [Atom; 3]) -> (ScalarOp, [Atom; 3]) {
    use Operator::*;
    let (ty, Atom::Const(y)) = (op.ty(), args[1]) else { return (op, args) };
    let constant = |bits| Atom::Const(Scalar::from_bits(ty, bits));
    let is_power = ty.is_integer() && y.as_i64() > 0 && y.bits().is_power_of_two();
    let (operator, second) = match op.operator() {
        SDiv | SDivSafe if is_power => (AShr, constant(y.bits().ilog2().into())),
        UDiv | UDivSafe if is_power => (LShr, constant(y.bits().ilog2().into())),
        SMod | SModSafe | UMod | UModSafe if is_power => (And, constant(y.bits() - 1)),
        // The library's square of an `f64` is not always rounded correctly.
        FPow if ty == PrimType::F32 && y.as_f64() == 2.0 => (FMul, args[0]),
        FDiv if ty != PrimType::F16 && has_exact_reciprocal(y.as_f64()) => {
            (FMul, Atom::Const(Scalar::from_float(ty, y.as_f64().recip())))
        }
        _ => return (op, args),
    };
    (ScalarOp::new(operator, ty).expect("it takes the same type"), [args[0], second, args[2]])
}

/// Whether a number is a power of two, which like its reciprocal is a normal `f32`.
fn has_exact_reciprocal(x: f64) -> bool {
    x.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1
        && [x, x.recip()].iter().all(|&x| (x as f32).is_normal())
}

/// The condition that an operation tests. One with a single operand compares that with itself.
#[derive(Clone, Copy)]
enum Comparison {
    Integers(IntCC),
    Floats(FloatCC),
}

fn comparison(op: ScalarOp) -> Option<Comparison> {
    use {Comparison::*, Operator::*};
    Some(match op.operator() {
        Eq if op.ty().is_float() => Floats(FloatCC::Equal),
        FLt => Floats(FloatCC::LessThan),
        FLe => Floats(FloatCC::LessThanOrEqual),
        IsNan => Floats(FloatCC::Unordered),
        Eq => Integers(IntCC::Equal),
        ULt | LogLt => Integers(IntCC::UnsignedLessThan),
        ULe | LogLe => Integers(IntCC::UnsignedLessThanOrEqual),
        SLt => Integers(IntCC::SignedLessThan),
        SLe => Integers(IntCC::SignedLessThanOrEqual),
        _ => return None,
    })
}

impl<Side> Emitter<'_, Side> {
    pub(super) fn compute(&mut self, op: ScalarOp, args: [Atom; 3]) -> Value {
        let (op, args) = cheaper(op, args);
        let values = self.get_all(&args[..op.arity()]);
        self.apply(op, &values)
    }

    pub(super) fn apply(&mut self, op: ScalarOp, args: &[Value]) -> Value {
        let (x, y) = (args[0], args[1.min(args.len() - 1)]);
        let inline = match (op.operator(), op.ty(), op.result_type()) {
            (Operator::Select, ..) => Some(self.b.ins().select(x, y, args[2])),
            (_, PrimType::F16 | PrimType::Unit, _) | (_, _, PrimType::F16) => None,
            (_, ty, _) if ty.is_float() => self.elementwise(op, x, y).or_else(|| self.on_floats(op, args)),
            _ => self.elementwise(op, x, y).or_else(|| self.on_integers(op, x, y)),
        };
        inline.unwrap_or_else(|| {
            let mut words = vec![self.word(0); 4];
            words[0] = self.word(std::ptr::from_ref(OPERATIONS.get(&op).expect("all are there")) as u64);
            for (position, &arg) in args.iter().enumerate() {
                words[1 + position] = self.bits(op.operand_type(position), arg);
            }
            let result = self.call(apply as _, &words, I64);
            self.scalar(op.result_type(), result)
        })
    }

    /// The operations that are one instruction on scalars and on vectors alike.
    pub(super) fn elementwise(&mut self, op: ScalarOp, x: Value, y: Value) -> Option<Value> {
        use Operator::*;
        let ins = self.b.ins();
        Some(match op.operator() {
            Add | AddNoWrap => ins.iadd(x, y),
            Sub | SubNoWrap => ins.isub(x, y),
            Mul | MulNoWrap => ins.imul(x, y),
            And | LogAnd => ins.band(x, y),
            Or | LogOr => ins.bor(x, y),
            Xor => ins.bxor(x, y),
            SMin => ins.smin(x, y),
            SMax => ins.smax(x, y),
            UMin => ins.umin(x, y),
            UMax => ins.umax(x, y),
            FAdd => ins.fadd(x, y),
            FSub => ins.fsub(x, y),
            FMul => ins.fmul(x, y),
            FDiv => ins.fdiv(x, y),
            FAbs => ins.fabs(x),
            Sqrt => ins.sqrt(x),
            Round => ins.nearest(x),
            Ceil => ins.ceil(x),
            Floor => ins.floor(x),
            Complement => ins.bnot(x),
            Abs => ins.iabs(x),
            Neg if op.ty().is_float() => ins.fneg(x),
            Neg if op.ty().is_integer() => ins.ineg(x),
            _ => match comparison(op)? {
                Comparison::Integers(condition) => ins.icmp(condition, x, y),
                Comparison::Floats(condition) => ins.fcmp(condition, x, y),
            },
        })
    }

    fn on_integers(&mut self, op: ScalarOp, x: Value, y: Value) -> Option<Value> {
        use Operator::*;
        let (operator, result, width) = (op.operator(), machine_type(op.result_type()), op.ty().bits());
        Some(match operator {
            Neg => self.b.ins().bxor_imm(x, 1),
            IToB => self.b.ins().icmp_imm(IntCC::NotEqual, x, 0),
            SExt | ZExt | BToI => self.resize(result, x, operator == SExt),
            FromBits => self.reinterpret(result, x),
            UiToFp if width == 64 => self.b.ins().fcvt_from_uint(result, x),
            SiToFp | UiToFp | BToF => {
                let wide = self.resize(I64, x, operator == SiToFp);
                self.b.ins().fcvt_from_sint(result, wide)
            }
            Shl | LShr => {
                let shifted = if operator == Shl { self.b.ins().ishl(x, y) } else { self.b.ins().ushr(x, y) };
                let (is_short, zero) = (
                    self.b.ins().icmp_imm(IntCC::UnsignedLessThan, y, i64::from(width)),
                    self.b.ins().iconst(result, 0),
                );
                self.b.ins().select(is_short, shifted, zero)
            }
            AShr => {
                let longest = self.b.ins().iconst(result, i64::from(width - 1));
                let distance = self.b.ins().umin(y, longest);
                self.b.ins().sshr(x, distance)
            }
            Clz | Ctz | Popc => {
                let count = match operator {
                    Clz => self.b.ins().clz(x),
                    Ctz => self.b.ins().ctz(x),
                    _ => self.b.ins().popcnt(x),
                };
                self.resize(I32, count, false)
            }
            UMulHi if width >= 32 => self.b.ins().umulhi(x, y),
            UDiv | UDivSafe => self.divide_unsigned(x, y).0,
            UMod | UModSafe => self.divide_unsigned(x, y).1,
            SQuot | SQuotSafe => self.divide_towards_zero(x, y).0,
            SRem | SRemSafe => self.divide_towards_zero(x, y).1,
            SDiv | SDivSafe => self.divide_down(x, y).0,
            SMod | SModSafe => self.divide_down(x, y).1,
            UDivUp | UDivUpSafe | SDivUp | SDivUpSafe => {
                let sum = self.b.ins().iadd(x, y);
                let raised = self.b.ins().iadd_imm(sum, -1);
                match operator {
                    UDivUp | UDivUpSafe => self.divide_unsigned(raised, y).0,
                    _ => self.divide_down(raised, y).0,
                }
            }
            _ => return None,
        })
    }

    /// The quotient and the remainder, which are both zero if the divisor is. The processor's division would trap.
    fn divide_unsigned(&mut self, x: Value, y: Value) -> (Value, Value) {
        let ty = self.b.func.dfg.value_type(x);
        let (zero, one) = (self.b.ins().iconst(ty, 0), self.b.ins().iconst(ty, 1));
        let (dividend, divisor) = (self.b.ins().select(y, x, zero), self.b.ins().select(y, y, one));
        let quotient = self.b.ins().udiv(dividend, divisor);
        let product = self.b.ins().imul(quotient, divisor);
        (quotient, self.b.ins().isub(dividend, product))
    }

    /// The same with signs, where a divisor of -1 could trap too. For it and for 0, the quotient is the product.
    /// Nor does the lowest number get to be a divisor: where Cranelift finds that as a constant, it takes it for positive.
    fn divide_towards_zero(&mut self, x: Value, y: Value) -> (Value, Value) {
        let ty = self.b.func.dfg.value_type(x);
        let (raised, one) = (self.b.ins().iadd_imm(y, 1), self.b.ins().iconst(ty, 1));
        let lowest = self.b.ins().ishl_imm(one, i64::from(ty.bits() - 1));
        let (is_usual, is_lowest) = (
            self.b.ins().icmp(IntCC::UnsignedGreaterThan, raised, one),
            self.b.ins().icmp(IntCC::Equal, y, lowest),
        );
        let harmless = self.b.ins().select(is_usual, y, one);
        let divisor = self.b.ins().select(is_lowest, one, harmless);
        let (divided, are_equal) = (self.b.ins().sdiv(x, divisor), self.b.ins().icmp(IntCC::Equal, x, y));
        let once = self.resize(ty, are_equal, false);
        let quotient = self.b.ins().select(is_lowest, once, divided);
        let (whole, product) = (self.b.ins().imul(quotient, harmless), self.b.ins().imul(x, y));
        (self.b.ins().select(is_usual, quotient, product), self.b.ins().isub(x, whole))
    }

    fn divide_down(&mut self, x: Value, y: Value) -> (Value, Value) {
        let (quotient, remainder) = self.divide_towards_zero(x, y);
        // The remainder has the wrong sign if it is not zero and differs in its top bit.
        let (signs, top) = (self.b.ins().bxor(remainder, y), self.b.func.dfg.value_type(x).bits() - 1);
        let differs = self.b.ins().sshr_imm(signs, i64::from(top));
        let mask = self.b.ins().select(remainder, differs, remainder);
        let correction = self.b.ins().band(y, mask);
        (self.b.ins().iadd(quotient, mask), self.b.ins().iadd(remainder, correction))
    }

    fn on_floats(&mut self, op: ScalarOp, args: &[Value]) -> Option<Value> {
        use Operator::*;
        let (x, y, result) = (args[0], args[1.min(args.len() - 1)], machine_type(op.result_type()));
        if let Some(function) = library_function(op.operator()) {
            let wide: Vec<_> = args.iter().map(|&arg| self.convert(F64, arg)).collect();
            let value = self.call(function, &wide, F64);
            return Some(self.convert(result, value));
        }
        Some(match op.operator() {
            IsInf => self.is_infinite(op.ty(), x),
            FpConv => self.convert(result, x),
            ToBits => self.reinterpret(result, x),
            CopySign => self.b.ins().fcopysign(x, y),
            Fma => self.b.ins().fma(x, y, args[2]),
            Mad => {
                let product = self.b.ins().fmul(x, y);
                self.b.ins().fadd(product, args[2])
            }
            FMin | FMax => {
                let (lesser, greater) = if op.operator() == FMin { (y, x) } else { (x, y) };
                let wins = self.b.ins().fcmp(FloatCC::LessThan, lesser, greater);
                let (winner, is_nan) =
                    (self.b.ins().select(wins, y, x), self.b.ins().fcmp(FloatCC::Unordered, x, x));
                self.b.ins().select(is_nan, y, winner)
            }
            FpToSi => {
                let whole = self.b.ins().fcvt_to_sint_sat(if result == I64 { I64 } else { I32 }, x);
                let (whole, zero) = (self.resize(result, whole, true), self.b.ins().iconst(result, 0));
                let is_infinite = self.is_infinite(op.ty(), x);
                self.b.ins().select(is_infinite, zero, whole)
            }
            _ => return None,
        })
    }

    fn is_infinite(&mut self, ty: PrimType, x: Value) -> Value {
        let (magnitude, infinity) =
            (self.b.ins().fabs(x), self.constant(Scalar::from_float(ty, f64::INFINITY)));
        self.b.ins().fcmp(FloatCC::Equal, magnitude, infinity)
    }

    fn convert(&mut self, ty: cranelift_codegen::ir::Type, x: Value) -> Value {
        match (self.b.func.dfg.value_type(x), ty) {
            (F32, F64) => self.b.ins().fpromote(F64, x),
            (F64, F32) => self.b.ins().fdemote(F32, x),
            _ => x,
        }
    }
}
