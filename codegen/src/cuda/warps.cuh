// Combines a scalar across a whole warp, for the operations that the hardware can do in fewer steps than five shuffles.
// Every lane gets the result.

constexpr u32 WARP = 32, WHOLE_WARP = 0xffffffffu;

#if __CUDA_ARCH__ >= 800
#define ACROSS_WARP(name, function, T) DEVICE i32 warp_##name(i32 value) { return __reduce_##function##_sync(WHOLE_WARP, T(value)); }
ACROSS_WARP(add, add, u32) ACROSS_WARP(smin, min, i32) ACROSS_WARP(smax, max, i32) ACROSS_WARP(umin, min, u32) ACROSS_WARP(umax, max, u32)
DEVICE bool warp_logor(bool value) { return __any_sync(WHOLE_WARP, value); }
DEVICE bool warp_logand(bool value) { return !warp_logor(!value); }

// Thirty-two pieces of 22 bits cannot overflow.
DEVICE i64 warp_add(i64 value) {
  auto piece = [&](u32 start) { return u64(warp_add(i32(u64(value) >> start & 0x3fffff))) << start; };
  return piece(0) + piece(22) + piece(44);
}

// The upper halves decide, and then the lower halves of those that are left.
DEVICE i64 warp_umax(i64 value) {
  const i32 own = value >> 32, upper = warp_umax(own);
  return u64(upper) << 32 | u32(warp_umax(own == upper ? i32(value) : 0));
}
template <class T> constexpr T SIGN = T(1ull << (BITS - 1));
DEVICE i64 warp_umin(i64 value) { return ~warp_umax(~value); }
DEVICE i64 warp_smax(i64 value) { return warp_umax(value ^ SIGN<i64>) ^ SIGN<i64>; }
DEVICE i64 warp_smin(i64 value) { return ~warp_smax(~value); }

// Floats are in the order of their bits once the negative ones are turned round. Any number beats a NaN.
template <class T, class Float> DEVICE Float largest_float(Float value) {
  auto turned = [](T bits) { return T(bits < 0 ? bits ^ ~SIGN<T> : bits); };
  return from_word<Float>(turned(warp_smax(isnan(value) ? SIGN<T> : turned(to_word(value)))));
}
DEVICE f32 warp_fmax(f32 value) { return largest_float<i32>(value); }
DEVICE f64 warp_fmax(f64 value) { return largest_float<i64>(value); }
template <class Float> DEVICE Float warp_fmin(Float value) { return -warp_fmax(-value); }

// A product of matrices, 8 by 4 and 4 by 8. Each lane gives an element of both, and gets two neighbours in a row.
DEVICE void multiply_tiles(f64 a, f64 b, f64& left, f64& right) { asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%4, %4};" : "=d"(left), "=d"(right) : "d"(a), "d"(b), "d"(-0.0)); }
// The first product with ones adds up each four lanes, and the second adds up those sums.
DEVICE f64 warp_fadd(f64 value) {
  f64 left, right;
  __syncwarp();
  multiply_tiles(1, value, left, right);
  multiply_tiles(left + right, 1, left, right);
  return left;
}
DEVICE f32 warp_fadd(f32 value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) value += __uint_as_float(__shfl_xor_sync(WHOLE_WARP, __float_as_uint(value), distance));
  return value;
}
#endif
