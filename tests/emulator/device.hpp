// The parts of CUDA C++ that generated kernels use, for a CPU. A block is a thread of the process, and each
// of its CUDA threads is a fibre, so blocks really race while a block's threads switch only where they wait.

#include <math.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())

struct Index { unsigned x; };
struct Position { Index thread, block, threads, blocks; };

// The driver's side.
extern "C" {
const Position* emulated_position();
// Whether any thread passed `true`.
bool emulated_block_barrier(bool vote);
// Every lane's word.
const unsigned* emulated_warp_exchange(unsigned word);
}

#define threadIdx (emulated_position()->thread)
#define blockIdx (emulated_position()->block)
#define blockDim (emulated_position()->threads)
#define gridDim (emulated_position()->blocks)

thread_local char shared_memory[160 * 1024] __align__(16);

inline int __syncthreads_or(bool vote) { return emulated_block_barrier(vote); }
inline int __syncthreads_and(bool vote) { return !__syncthreads_or(!vote); }
inline void __syncthreads() { __syncthreads_or(false); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

inline unsigned from_lane(unsigned word, unsigned lane) {
  const unsigned* words = emulated_warp_exchange(word);
  return lane < 32 ? words[lane] : word;
}
inline unsigned __shfl_down_sync(unsigned, unsigned word, unsigned distance) { return from_lane(word, threadIdx.x % 32 + distance); }
inline unsigned __shfl_up_sync(unsigned, unsigned word, unsigned distance) { return from_lane(word, threadIdx.x % 32 - distance); }
inline unsigned __shfl_xor_sync(unsigned, unsigned word, unsigned mask) { return from_lane(word, threadIdx.x % 32 ^ mask); }
inline void __syncwarp() { emulated_warp_exchange(0); }
// Fibres run one at a time, so a lane that asks which others are with it finds none.
inline unsigned __activemask() { return 1u << threadIdx.x % 32; }
inline unsigned __match_any_sync(unsigned lanes, unsigned long long) { return lanes; }
inline unsigned __shfl_sync(unsigned lanes, unsigned word, unsigned lane) { return lanes == __activemask() ? word : from_lane(word, lane); }
inline unsigned __ballot_sync(unsigned lanes, bool vote) {
  if (lanes == __activemask()) return vote ? lanes : 0;
  const unsigned* votes = emulated_warp_exchange(vote);
  unsigned mask = 0;
  for (unsigned lane = 0; lane < 32; lane++) mask |= votes[lane] << lane;
  return mask;
}
inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
#define EMULATE_REDUCTION(name, next) \
  template <class T> T __reduce_##name##_sync(unsigned, T own) { \
    const T* values = (const T*)emulated_warp_exchange(own); \
    T total = values[0]; \
    for (const T* value = values + 1; value < values + 32; value++) total = next; \
    return total; \
  }
EMULATE_REDUCTION(add, total + *value) EMULATE_REDUCTION(min, total < *value ? total : *value) EMULATE_REDUCTION(max, total < *value ? *value : total)

template <class T, class Change> T atomically(T* place, Change change) {
  T old, next;
  __atomic_load(place, &old, __ATOMIC_SEQ_CST);
  do next = change(old);
  while (!__atomic_compare_exchange(place, &old, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  return old;
}
#define EMULATE_ATOMIC(name, next) \
  template <class T, class U> T atomic##name(T* place, U operand) { const T value = operand; return atomically(place, [&](T old) -> T { return next; }); }
EMULATE_ATOMIC(Add, old + value) EMULATE_ATOMIC(And, old & value) EMULATE_ATOMIC(Or, old | value) EMULATE_ATOMIC(Xor, old ^ value)
EMULATE_ATOMIC(Min, old < value ? old : value) EMULATE_ATOMIC(Max, old < value ? value : old)
EMULATE_ATOMIC(Exch, value) EMULATE_ATOMIC(Inc, old >= value ? 0 : old + 1)
template <class T, class U> T atomicCAS(T* place, U expected, U value) { return atomically(place, [&](T old) { return old == T(expected) ? T(value) : old; }); }

template <class T> T __ldg(const T* place) { return *place; }
template <class T> T __ldcs(const T* place) { return *place; }
inline bool __isGlobal(const void*) { return true; }
inline bool __isShared(const void* place) { return size_t((const char*)place - shared_memory) < sizeof shared_memory; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a < b ? b : a; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) {
  unsigned turned = 0;
  for (int bit = 0; bit < 32; bit++) turned |= (x >> bit & 1) << (31 - bit);
  return turned;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// Under other names, since newer C libraries have these too.
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
#define sinpi(x) emulated_sinpi(x)
#define sinpif(x) sinpi(x)
#define cospi(x) emulated_sinpi(0.5 - fmod(fabs(double(x)), 2))
#define cospif(x) cospi(x)
// Exactly zero at whole numbers, as CUDA's is.
inline double emulated_sinpi(double x) {
  const double whole = rint(x), sine = sin(M_PI * (x - whole));
  return fmod(whole, 2) == 0 || sine == 0 ? sine : -sine;
}

// In place of the lines of generated code that hold PTX, which the compiler leaves out.
#define widen(half) float(__builtin_bit_cast(_Float16, (half).bits))
#define narrow(value) (f16{__builtin_bit_cast(unsigned short, _Float16(value))})
#define half_fadd(a, b) narrow(widen(a) + widen(b))
#define half_fsub(a, b) narrow(widen(a) - widen(b))
#define half_fmul(a, b) narrow(widen(a) * widen(b))
template <class T> T __ldcg(const T* place) { return *place; }
inline void start_copy(void* to, const void* from) {
  if ((size_t(to) | size_t(from)) % 16) __builtin_trap();
  memcpy(to, from, 16);
}
template <class S> void start_small_copy(S* to, const S* from) { *to = *from; }
inline void close_copies() {}
template <int> void await_copies() {}
template <class T> void gather_lanes(T (&all)[32], T own) {
  for (int word = 0; word < sizeof(T) / 4; word++) {
    const unsigned* words = emulated_warp_exchange(((const unsigned*)&own)[word]);
    for (int lane = 0; lane < 32; lane++) ((unsigned*)&all[lane])[word] = words[lane];
  }
}
// A lane has the element of `a` in row `lane / 4` and column `lane % 4`, and that of `b` the other way round.
inline void multiply_tiles(double a, double b, double& left, double& right) {
  struct Pair { double a, b; } all[32];
  gather_lanes(all, Pair{a, b});
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  left = right = -0.0;
  for (int i = 0; i < 4; i++) left += all[4 * row + i].a * all[4 * column + i].b, right += all[4 * row + i].a * all[4 * column + 4 + i].b;
}
template <bool TURNS> void load_squares(unsigned* to, const void* row, unsigned skipped) {
  unsigned rows[32], own = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  gather_lanes(rows, unsigned((const char*)row - shared_memory) + skipped);
  for (int square = 0; square < 4; square++) {
    auto at = [&](int line, int i) -> unsigned { return ((const unsigned short*)(shared_memory + rows[8 * square + line]))[i]; };
    to[square] = TURNS ? at(pair, own) | at(pair + 1, own) << 16 : at(own, pair) | at(own, pair + 1) << 16;
  }
}
inline void add_product(float* sums, const unsigned* a, unsigned b0, unsigned b1) {
  struct Words { unsigned a[4], b[2]; } all[32];
  gather_lanes(all, Words{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  auto half = [](unsigned word, int k) { return float(__builtin_bit_cast(_Float16, (unsigned short)(word >> k % 2 * 16))); };
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      sums[i] += half(all[threadIdx.x % 32 / 4 * 4 + k % 8 / 2].a[i / 2 + k / 8 * 2], k) * half(all[(threadIdx.x % 4 * 2 + i % 2) * 4 + k % 8 / 2].b[k / 8], k);
}
inline void add_product(double* sums, const double* a, double b) {
  struct Words { double a[2], b; } all[32];
  gather_lanes(all, Words{{a[0], a[1]}, b});
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 4; k++) sums[i] = fma(all[threadIdx.x % 32 / 4 * 4 + k].a[i / 2], all[(threadIdx.x % 4 * 2 + i % 2) * 4 + k].b, sums[i]);
}
inline void order_in_block() { __threadfence(); }
inline void order_loads_in_grid() { __threadfence(); }
inline void order_in_grid() { __threadfence(); }
inline void release_to_grid() { __threadfence(); }
inline void add_relaxed(unsigned long long* word, unsigned long long value) { __atomic_fetch_add(word, value, __ATOMIC_RELAXED); }
inline unsigned long long load_relaxed(unsigned long long* word) { return sched_yield(), __atomic_load_n(word, __ATOMIC_RELAXED); }
inline unsigned long long load_and_acquire(unsigned long long* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
// A module's `thread_local`s lie alike in each thread, so one address says where all of a block's are.
static char* memories_of_blocks[16];
static unsigned long long cluster_arrivals;
inline void meet_in_cluster() {
  __syncthreads();
  if (threadIdx.x == 0) {
    memories_of_blocks[blockIdx.x] = shared_memory;
    const unsigned long long round = __atomic_fetch_add(&cluster_arrivals, 1, __ATOMIC_ACQ_REL) / gridDim.x;
    while (load_and_acquire(&cluster_arrivals) / gridDim.x == round) sched_yield();
  }
  __syncthreads();
}
inline void release_to_cluster() {}
inline void arrive_in_cluster() {}
inline void wait_in_cluster() { meet_in_cluster(); }
inline void send_word(unsigned long long* place, unsigned long long word) { __atomic_store_n(place, word, __ATOMIC_RELAXED); }
inline unsigned long long poll_word(const unsigned long long* place) {
  if (threadIdx.x == 0) sched_yield();
  return __atomic_load_n(place, __ATOMIC_RELAXED);
}
template <class T> T* in_block(T* own, unsigned block) { return (T*)(memories_of_blocks[block] + ((char*)own - shared_memory)); }
// An `mbarrier` has the arrivals in its lower half, and the bytes that are still to come in its upper.
inline size_t __cvta_generic_to_shared(const void*) { return 0; }
inline void start_mbarrier(unsigned long long* barrier) { *barrier = 0; }
inline void send_to_block(unsigned* place, const unsigned* four, unsigned long long* barrier, unsigned block) {
  if (size_t(place) % 16) __builtin_trap();
  memcpy(in_block(place, block), four, 16);
  __atomic_fetch_sub(in_block(barrier, block), 16ull << 32, __ATOMIC_RELEASE);
}
inline void arrive_expecting(unsigned long long* barrier, unsigned long long bytes) { __atomic_fetch_add(barrier, bytes << 32 | 1, __ATOMIC_RELAXED); }
inline bool has_opened(unsigned long long* barrier, unsigned parity) {
  const unsigned long long state = load_and_acquire(barrier);
  if (state % 2 == parity || (long long)state < 0) __builtin_trap();
  return state >> 32 == 0 || (sched_yield(), false);
}
inline unsigned long long nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}
inline unsigned cycles() { return nanoseconds(); }
inline float rough_reciprocal(float x) { return 1 / x; }
inline float rough_rsqrt(float x) { return 1 / sqrt(double(x)); }

// What the driver looks for beside each kernel.
template <class K> constexpr unsigned long parameter_bytes(void (*)(K)) { return sizeof(K); }
template <class K> void call_kernel(void (*kernel)(K), const void* parameter) { kernel(*(const K*)parameter); }
#define EMULATE_KERNEL(name) \
  extern "C" void call_##name(const void* parameter) { call_kernel(name, parameter); } \
  extern "C" const unsigned long bytes_##name = parameter_bytes(name);
