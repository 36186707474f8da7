// Scalar types and operations, with the results that the host gives.

#define DEVICE __device__ __forceinline__

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef unsigned char unit;
struct f16 { unsigned short bits; };

DEVICE u32 as_unsigned(i8 x) { return (unsigned char)x; }
DEVICE u32 as_unsigned(i16 x) { return (unsigned short)x; }
DEVICE u32 as_unsigned(i32 x) { return x; }
DEVICE u64 as_unsigned(i64 x) { return x; }
DEVICE u64 as_unsigned(u64 x) { return x; }

template <class T> DEVICE u64 to_word(T x) { return x; }
DEVICE u64 to_word(f16 x) { return x.bits; }
DEVICE u64 to_word(f32 x) { return __float_as_uint(x); }
DEVICE u64 to_word(f64 x) { return __double_as_longlong(x); }
template <class T> DEVICE T from_word(u64 word) { return T(word); }
template <> DEVICE bool from_word<bool>(u64 word) { return word & 0xff; }
template <> DEVICE f16 from_word<f16>(u64 word) { return {(unsigned short)word}; }
template <> DEVICE f32 from_word<f32>(u64 word) { return __uint_as_float(u32(word)); }
template <> DEVICE f64 from_word<f64>(u64 word) { return __longlong_as_double(word); }

DEVICE f32 widen(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
DEVICE f16 narrow(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
DEVICE f16 narrow(f64 x) { f16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
// Rounded each time, so that they are never fused and give what computing in floats would.
DEVICE f16 half_fadd(f16 a, f16 b) { f16 y; asm("add.rn.f16 %0, %1, %2;" : "=h"(y.bits) : "h"(a.bits), "h"(b.bits)); return y; }
DEVICE f16 half_fsub(f16 a, f16 b) { f16 y; asm("sub.rn.f16 %0, %1, %2;" : "=h"(y.bits) : "h"(a.bits), "h"(b.bits)); return y; }
DEVICE f16 half_fmul(f16 a, f16 b) { f16 y; asm("mul.rn.f16 %0, %1, %2;" : "=h"(y.bits) : "h"(a.bits), "h"(b.bits)); return y; }

#define BITS (8 * (int)sizeof(T))
#define UNARY(name, Result, value) template <class T> DEVICE Result sc_##name(T a) { return value; }
#define BINARY(name, Result, value) template <class T> DEVICE Result sc_##name(T a, T b) { return value; }
#define TERNARY(name, value) template <class T> DEVICE T sc_##name(T a, T b, T c) { return value; }

// Signed overflow is undefined in C++, so wrapping arithmetic is unsigned.
UNARY(neg, T, 0 - as_unsigned(a))
UNARY(complement, T, ~a)
UNARY(abs, T, a < 0 ? sc_neg(a) : a)
UNARY(ssignum, T, (a > 0) - (a < 0))
UNARY(usignum, T, a != 0)
BINARY(add, T, as_unsigned(a) + as_unsigned(b))
BINARY(sub, T, as_unsigned(a) - as_unsigned(b))
BINARY(mul, T, as_unsigned(a) * as_unsigned(b))
BINARY(udiv, T, as_unsigned(a) / as_unsigned(b))
BINARY(umod, T, as_unsigned(a) % as_unsigned(b))
BINARY(udiv_up, T, sc_udiv(sc_sub(sc_add(a, b), T(1)), b))
BINARY(squot, T, b == -1 ? sc_neg(a) : T(a / b))
BINARY(srem, T, b == -1 ? 0 : a % b)
// One unsigned division does, which the remainder shares: a negative quotient rounds down to ~((|a| - 1) / |b|).
template <class T> DEVICE T sc_sdiv(T a, T b) {
  const T sign = -T(b < 0 ? a > 0 : a < 0);
  return sc_udiv(T((b < 0 ? sc_neg(a) : a) ^ sign), sc_abs(b)) ^ sign;
}
BINARY(smod, T, sc_sub(a, sc_mul(sc_sdiv(a, b), b)))
BINARY(sdiv_up, T, sc_sdiv(sc_sub(sc_add(a, b), T(1)), b))
BINARY(ult, bool, as_unsigned(a) < as_unsigned(b))
BINARY(ule, bool, as_unsigned(a) <= as_unsigned(b))
BINARY(smin, T, a < b ? a : b)
BINARY(smax, T, a < b ? b : a)
BINARY(umin, T, sc_ult(a, b) ? a : b)
BINARY(umax, T, sc_ult(a, b) ? b : a)
BINARY(shl, T, as_unsigned(b) < BITS ? as_unsigned(a) << b : 0)
BINARY(lshr, T, as_unsigned(b) < BITS ? as_unsigned(a) >> b : 0)
BINARY(ashr, T, a >> (as_unsigned(b) < BITS ? b : BITS - 1))
UNARY(clz, i32, __clzll(as_unsigned(a)) - (64 - BITS))
UNARY(ctz, i32, a == 0 ? BITS : __ffsll(a) - 1)
UNARY(popc, i32, __popcll(as_unsigned(a)))
BINARY(umul_hi, T, BITS == 64 ? __umul64hi(a, b) : u64(as_unsigned(a)) * as_unsigned(b) >> BITS % 64)
BINARY(smul_hi, T, BITS == 64 ? __mul64hi(a, b) : i64(a) * b >> BITS % 64)
TERNARY(umad_hi, sc_add(sc_umul_hi(a, b), c))
TERNARY(smad_hi, sc_add(sc_smul_hi(a, b), c))

// A GPU has no instruction for division. With m = (2^64 - 1) / d, the quotient n / d is the upper word of (n + 1) * m:
// that falls short of (n + 1) / d, and by less than 1 / d.
DEVICE u64 reciprocal(i64 d) { return d > 0 ? ~0ull / d : 0; }
DEVICE bool can_multiply(i64 n, u64 m) { return u64(n) < 1ull << 31 && m != 0; }
DEVICE i64 quotient(i64 n, u64 m) {
  const u64 next = u32(n) + 1;
  return (next * (m >> 32) + (next * u32(m) >> 32)) >> 32;
}
DEVICE i64 remainder_of(i64 n, i64 d, u64 m) { return u32(n) - u32(quotient(n, m)) * u32(d); }

template <class T> DEVICE T sc_pow(T base, T exponent) {
  T power = 1;
  for (auto left = as_unsigned(exponent); left; left /= 2, base = sc_mul(base, base))
    if (left % 2) power = sc_mul(power, base);
  return power;
}

#define LIBRARY1(name, function) \
  DEVICE f32 sc_##name(f32 a) { return function##f(a); } \
  DEVICE f64 sc_##name(f64 a) { return function(a); }
#define LIBRARY2(name, function) \
  DEVICE f32 sc_##name(f32 a, f32 b) { return function##f(a, b); } \
  DEVICE f64 sc_##name(f64 a, f64 b) { return function(a, b); }
#define SAME1(name) LIBRARY1(name, name)
#define SAME2(name) LIBRARY2(name, name)

SAME1(fabs) SAME1(sqrt) SAME1(rsqrt) SAME1(cbrt) SAME1(log) SAME1(log2) SAME1(log10) SAME1(log1p) SAME1(exp)
SAME1(ceil) SAME1(floor) SAME1(lgamma) SAME1(erf) SAME1(erfc) SAME1(sinpi) SAME1(cospi)
SAME1(sin) SAME1(cos) SAME1(tan) SAME1(asin) SAME1(acos) SAME1(atan)
SAME1(sinh) SAME1(cosh) SAME1(tanh) SAME1(asinh) SAME1(acosh) SAME1(atanh)
SAME2(fmod) SAME2(fmin) SAME2(fmax) SAME2(atan2) SAME2(hypot) SAME2(copysign) SAME2(nextafter)
LIBRARY1(round, rint) LIBRARY1(gamma, tgamma) LIBRARY2(fpow, pow)

DEVICE void sine_and_cosine(f32 a, f32& sine, f32& cosine) { sincosf(a, &sine, &cosine); }
DEVICE void sine_and_cosine(f64 a, f64& sine, f64& cosine) { sincos(a, &sine, &cosine); }

DEVICE f32 rough_rsqrt(f32 x) { f32 y; asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
DEVICE f32 rough_reciprocal(f32 x) { f32 y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

// This is `1 / sqrt(x)` with both roundings, but with no branch. A step of Newton's method gives each. The steps only
// make a NaN where the rough value is the answer, and a tiny number is scaled so that they do not underflow.
DEVICE f32 inverse_root(f32 x) {
  const bool is_tiny = x < 0x1p-100f;
  if (is_tiny) x *= 0x1p64f;
  const f32 rough = rough_rsqrt(x), near = x * rough, root = fmaf(fmaf(-near, near, x), 0.5f * rough, near);
  const f32 guess = rough_reciprocal(root), inverse = isnan(root) ? rough : fmaf(guess, -fmaf(guess, root, -1.0f), guess);
  return is_tiny ? inverse * 0x1p32f : inverse;
}

#define HALF_TURN T(3.141592653589793)
UNARY(tanpi, T, sc_sinpi(a) / sc_cospi(a))
UNARY(asinpi, T, sc_asin(a) / HALF_TURN)
UNARY(acospi, T, sc_acos(a) / HALF_TURN)
UNARY(atanpi, T, sc_atan(a) / HALF_TURN)
BINARY(atan2pi, T, sc_atan2(a, b) / HALF_TURN)
UNARY(isnan, bool, isnan(a))
UNARY(isinf, bool, isinf(a))
UNARY(fsignum, T, isnan(a) ? a : T((a > 0) - (a < 0)))
UNARY(fptosi, i64, isfinite(a) ? i64(a) : 0)
UNARY(fptoui, i64, isfinite(a) && a >= 0 ? i64(u64(a)) : sc_fptosi(a))
DEVICE f32 sc_fma(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
DEVICE f64 sc_fma(f64 a, f64 b, f64 c) { return fma(a, b, c); }
// The compiler fuses nothing by itself, so the plan decides how each sum rounds.
TERNARY(mad, sc_fma(a, b, c))
TERNARY(lerp, sc_fma(b - a, c, a))
TERNARY(exact_mad, a * b + c)
TERNARY(exact_lerp, a + (b - a) * c)
DEVICE f32 sc_ldexp(f32 a, i32 b) { return ldexpf(a, b); }
DEVICE f64 sc_ldexp(f64 a, i32 b) { return ldexp(a, b); }

DEVICE f16 sc_nextafter(f16 from, f16 towards) {
  f32 a = widen(from), b = widen(towards);
  if (isnan(a) || isnan(b)) return narrow(a + b);
  if (a == b) return towards;
  if (a == 0) return from_word<f16>((towards.bits & 0x8000) + 1);
  return from_word<f16>((a < b) == (a > 0) ? from.bits + 1 : from.bits - 1);
}
