//! The functions of floats that the IR has no operator for.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use syncut_ir::Operator::{self, *};
use syncut_ir::{Operand, PrimType};

use super::emit::{Builder, Emit};
use super::site::Site;

/// From M. Giles, "Approximating the erfinv function", for the centre and the tails. The highest power comes first.
const CENTRE: [f64; 9] = [
    2.81022636e-8,
    3.43273939e-7,
    -3.5233877e-6,
    -4.39150654e-6,
    2.1858087e-4,
    -1.25372503e-3,
    -4.17768164e-3,
    0.246640727,
    1.50140941,
];
const TAILS: [f64; 9] = [
    -2.00214257e-4,
    1.00950558e-4,
    1.34934322e-3,
    -3.67342844e-3,
    5.73950773e-3,
    -7.6224613e-3,
    9.43887047e-3,
    1.00167406,
    2.83297682,
];
/// The Bernoulli numbers in the asymptotic series of digamma, each divided by its index, and where that series is exact enough.
const BERNOULLI: [f64; 7] =
    [1.0 / 12.0, -691.0 / 32760.0, 1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
const LARGE: u32 = 10;

pub(super) fn function(f: &mut Builder<'_>, name: &str, x: Operand) -> Option<Operand> {
    if f.ty(x) == PrimType::F16 {
        let wide = f.convert(FpConv, x, PrimType::F32);
        return function(f, name, wide).map(|value| f.convert(FpConv, value, PrimType::F16));
    }
    Some(match name {
        "exp2" => f.op(FPow, [f.like(x, 2.0), x]),
        "exponential_minus_one" => expm1(f, x),
        "round_nearest_afz" => round_away(f, x),
        "erf_inv" => erf_inv(f, x),
        "digamma" => digamma(f, x),
        "logistic" => {
            let negated = f.op(Neg, [x]);
            let power = f.op(Exp, [negated]);
            let sum = with(f, FAdd, power, 1.0);
            reciprocal(f, sum)
        }
        _ => return None,
    })
}

fn with(f: &mut Builder<'_>, operator: Operator, x: Operand, constant: f64) -> Operand {
    f.op(operator, [x, f.like(x, constant)])
}

fn reciprocal(f: &mut Builder<'_>, x: Operand) -> Operand {
    f.op(FDiv, [f.like(x, 1.0), x])
}

fn polynomial(f: &mut Builder<'_>, x: Operand, coefficients: &[Operand]) -> Operand {
    coefficients[1..].iter().fold(coefficients[0], |sum, &coefficient| {
        let product = f.op(FMul, [sum, x]);
        f.op(FAdd, [product, coefficient])
    })
}

/// Near zero this is `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels.
fn expm1(f: &mut Builder<'_>, x: Operand) -> Operand {
    let (power, half, magnitude) = (f.op(Exp, [x]), with(f, FMul, x, 0.5), f.op(FAbs, [x]));
    let (tangent, sum) = (f.op(Tanh, [half]), with(f, FAdd, power, 1.0));
    let (is_near, near, far) =
        (with(f, FLt, magnitude, 0.5), f.op(FMul, [tangent, sum]), with(f, FSub, power, 1.0));
    f.select(is_near, near, far)
}

fn round_away(f: &mut Builder<'_>, x: Operand) -> Operand {
    let magnitude = f.op(FAbs, [x]);
    let down = f.op(Floor, [magnitude]);
    let (rest, up) = (f.op(FSub, [magnitude, down]), with(f, FAdd, down, 1.0));
    let is_low = with(f, FLt, rest, 0.5);
    let rounded = f.select(is_low, down, up);
    f.op(CopySign, [rounded, x])
}

fn erf_inv(f: &mut Builder<'_>, x: Operand) -> Operand {
    let (negated, magnitude) = (f.op(Neg, [x]), f.op(FAbs, [x]));
    let square = f.op(FMul, [negated, x]);
    let logarithm = f.op(Log1p, [square]);
    let depth = f.op(Neg, [logarithm]);
    let (is_central, root) = (with(f, FLt, depth, 5.0), f.op(Sqrt, [depth]));
    let (central, outer) = (with(f, FSub, depth, 2.5), with(f, FSub, root, 3.0));
    let pairs = CENTRE.into_iter().zip(TAILS);
    let coefficients =
        Vec::from_iter(pairs.map(|(centre, tail)| f.select(is_central, f.like(x, centre), f.like(x, tail))));
    let at = f.select(is_central, central, outer);
    let factor = polynomial(f, at, &coefficients);
    let mut value = f.op(FMul, [factor, magnitude]);
    if f.ty(x) == PrimType::F64 {
        // The polynomials end where `f32` does.
        let (is_fitted, beyond) = (with(f, FLt, depth, 16.0), with(f, FSub, root, 0.15));
        value = f.select(is_fitted, value, beyond);
        value = (0..3).fold(value, |value, _| refine_erf_inv(f, magnitude, value));
    }
    let is_end = with(f, Eq, magnitude, 1.0);
    let value = f.select(is_end, f.like(x, f64::INFINITY), value);
    f.op(CopySign, [value, x])
}

/// A step of Halley's method towards `erf(guess) = goal`, for a goal that is not negative.
fn refine_erf_inv(f: &mut Builder<'_>, goal: Operand, guess: Operand) -> Operand {
    let (erf, erfc, rest) = (f.op(Erf, [guess]), f.op(Erfc, [guess]), f.op(FSub, [f.like(goal, 1.0), goal]));
    let (is_low, low, high) = (with(f, FLt, goal, 0.5), f.op(FSub, [erf, goal]), f.op(FSub, [rest, erfc]));
    let (error, square) = (f.select(is_low, low, high), f.op(FMul, [guess, guess]));
    let growth = f.op(Exp, [square]);
    let (scaled, bend) = (f.op(FDiv, [f.like(goal, FRAC_2_SQRT_PI), growth]), f.op(FMul, [guess, error]));
    let slope = f.op(FAdd, [scaled, bend]);
    let step = f.op(FDiv, [error, slope]);
    f.op(FSub, [guess, step])
}

/// By reflection below zero, a recurrence up to large arguments, and the asymptotic series there.
fn digamma(f: &mut Builder<'_>, x: Operand) -> Operand {
    let (is_reflected, mirrored) = (with(f, FLe, x, 0.0), f.op(FSub, [f.like(x, 1.0), x]));
    let start = f.select(is_reflected, mirrored, x);
    let far = with(f, FAdd, start, LARGE.into());
    let (logarithm, inverse) = (f.op(Log, [far]), reciprocal(f, far));
    let (square, half) = (f.op(FMul, [inverse, inverse]), with(f, FMul, inverse, 0.5));
    let coefficients = BERNOULLI.map(|coefficient| f.like(x, coefficient));
    let series = polynomial(f, square, &coefficients);
    let mut less = vec![f.op(FMul, [series, square]), half];
    for step in (0..LARGE).rev() {
        let passed = with(f, FAdd, start, step.into());
        less.push(reciprocal(f, passed));
    }
    let value = less.into_iter().fold(logarithm, |value, term| f.op(FSub, [value, term]));
    let whole = f.op(Round, [x]);
    let fraction = f.op(FSub, [x, whole]);
    let (is_pole, angle) = (with(f, Eq, fraction, 0.0), with(f, FMul, fraction, PI));
    let tangent = f.op(Tan, [angle]);
    let cotangent = f.op(FDiv, [f.like(x, PI), tangent]);
    let reflected = f.op(FSub, [value, cotangent]);
    let reflected = f.select(is_pole, f.like(x, f64::NAN), reflected);
    f.select(is_reflected, reflected, value)
}

/// Rounds to the nearest float with a shorter mantissa, ties to even. Past the range of a shorter exponent, it is an infinity
/// or a zero.
pub(super) fn reduce_precision(f: &mut Builder<'_>, site: &Site<'_>, x: Operand) -> Option<Operand> {
    let (exponent, mantissa) = match f.ty(x) {
        PrimType::F16 => (5, 10),
        PrimType::F32 => (8, 23),
        PrimType::F64 => (11, 52),
        _ => return None,
    };
    let wanted = site.integer("exponent_bits").ok().filter(|&bits| bits > 0)?;
    let dropped = mantissa - site.integer("mantissa_bits").ok().filter(|&bits| bits >= 0)?;
    let mut bits = f.op(ToBits, [x]);
    let word = f.ty(bits);
    if dropped > 0 {
        let shifted = f.op(LShr, [bits, f.integer(word, dropped)]);
        let is_odd = f.op(And, [shifted, f.integer(word, 1)]);
        let bias = f.op(Add, [is_odd, f.integer(word, (1 << (dropped - 1)) - 1)]);
        let biased = f.op(Add, [bits, bias]);
        bits = f.op(And, [biased, f.integer(word, -1 << dropped)]);
    }
    let mut rounded = f.op(FromBits, [bits]);
    if wanted < exponent {
        let (magnitude, largest) = (f.op(FAbs, [rounded]), (1 << (wanted - 1)) - 1);
        let is_large = f.op(FLe, [f.like(x, 2f64.powi(largest + 1)), magnitude]);
        let is_small = f.op(FLt, [magnitude, f.like(x, 2f64.powi(1 - largest))]);
        let finite = f.select(is_small, f.like(x, 0.0), magnitude);
        let limited = f.select(is_large, f.like(x, f64::INFINITY), finite);
        rounded = f.op(CopySign, [limited, x]);
    }
    let is_nan = f.op(IsNan, [x]);
    Some(f.select(is_nan, x, rounded))
}
