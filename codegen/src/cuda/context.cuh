// What kernels share: failures, traces, memory of their own, and atomic updates.

constexpr i64 LAST_POINT = 0x7fffffffffffffffll;

// Host memory.
struct Report {
  u64 failed, traces_lost, heap_is_needed, traces[TRACES][2];
  struct { u64 call, message, values[FAILURE_VALUES]; } failures[CALL_SLOTS];
};

struct CallStatus {
  // The launch that has failed, in this call or in one that it depends on.
  u64 failed_launch;
  // The complement of the first point that has failed, so that zero means none.
  u64 failed_point;
};

// The start of a piece of the heap that has held frames.
struct Spare {
  Spare* next;
  i64 bytes;
};

// A list is only good for the launch and the round that it was left in.
struct SpareList {
  u32 lock;
  u64 launch, round;
  Spare* first;
};

struct Context {
  volatile Report* report;
  char* heap;
  u64 heap_bytes, heap_used;
  // The blocks that are done with the heap, in a region's phase.
  u64 heap_leavers;
  u64 trace_count;
  // The blocks that have reached a region's barriers, below two bits that ask it to stop.
  u64 barrier;
  // What the tiles of a region's scans publish.
  u64 tile_totals[TILE_SLOTS * MOST_SLOT_WORDS];
  // How often regions have emptied the heap.
  u64 heap_round;
  SpareList spares[SPARE_LISTS];
  u64 failures;
  CallStatus calls[CALL_SLOTS];
  u32 report_lock, scan_ticket;
  u32 finished_parts[SPLIT_SEGMENTS], locks[LOCKS];
};
static_assert(sizeof(Context) == 8 * CONTEXT_WORDS && sizeof(Report) == 8 * REPORT_WORDS, "the launcher's layout");

extern __shared__ __align__(16) char shared_memory[];

DEVICE i64 all_threads() { return i64(gridDim.x) * blockDim.x; }
DEVICE i64 own_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// From compute capability 9.0, the host's launches start while the kernel before them still runs. So this comes before any access.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A lock counts up, and is odd while it is held. The work is inside the loop, so that the holder never waits for the rest of its warp.
template <class Work> DEVICE bool holding(u32* lock, Work work) {
  bool passed = false;
  for (bool done = false; !done;) {
    if (const u32 count = *(volatile u32*)lock; count % 2 == 0 && atomicCAS(lock, count, count + 1) == count) {
      __threadfence();
      passed = work();
      __threadfence();
      atomicExch(lock, count + 2);
      done = true;
    }
  }
  return passed;
}

// Only regions have teams.
DEVICE void stop_team(Context* context, u64 stop);

// Of all the points that fail in one launch, the first is reported, as if they had run in order.
__device__ __noinline__ void report_failure(Context* context, u32 call, u64 launch, u64 stop, i64 point, u32 message, const u64* values, int count) {
  const u64 rank = ~u64(point);
  volatile CallStatus& status = context->calls[call];
  if (stop) stop_team(context, stop);
  if (status.failed_point >= rank || atomicMax(&context->calls[call].failed_point, rank) >= rank) return;
  holding(&context->report_lock, [&] {
    if (status.failed_point != rank) return true;
    // Calls run one after another, so the last record is this call's.
    const u64 failures = *(volatile u64*)&context->failures + !status.failed_launch;
    context->failures = failures, status.failed_launch = launch;
    volatile auto& record = context->report->failures[failures - 1];
    record.call = call, record.message = message;
    for (int i = 0; i < count; i++) record.values[i] = values[i];
    context->report->failed = failures;
    __threadfence_system();
    return true;
  });
}

// Scratch memory is interleaved among its `holders`. If the launch has none, each block has its own in shared memory.
template <class T> DEVICE T* thread_memory(char* scratch, i64 offset, i64 holders, i64 holder) {
  return (T*)((scratch ? scratch : shared_memory) + offset * holders) + holder;
}

// A thread's memory on the heap for one of its arrays.
struct Room {
  char* start;
  i64 count = -1, stride;
};

struct Launch {
  Context* context;
  u64 id;
  u32 may_be_cancelled, call;
  // The slots of the calls that made its arguments, sixteen bits each.
  u64 sources[2];
  char *scratch, *workspace;
  u64* states;
  u32 items, goes_back;
  u64 first_message;
  const bool* only_if;
  u64 stop;

  // The launch whose failure has ended this call. That of a source is passed on, for the calls that depend on this one.
  DEVICE u64 failed_launch() const {
    if (!context->failures) return 0;
    u64 failed = context->calls[call].failed_launch;
    for (u64 low = sources[0], high = sources[1]; low && !failed; low = low >> 16 | high << 48, high >>= 16)
      if ((failed = context->calls[low & 0xffff].failed_launch) && call) context->calls[call].failed_launch = failed;
    return failed;
  }

  // A failure in this launch does not count, so that all its threads agree, and none is left at a barrier.
  DEVICE bool is_cancelled() const {
    if (!may_be_cancelled) return false;
    const u64 failed = failed_launch();
    return (failed != 0 && failed != id) || (only_if && !*only_if);
  }

  template <class... Values> DEVICE bool fail(i64 point, u32 message, Values... values) const {
    u64 words[] = {to_word(values)..., 0};
    report_failure(context, call, id, stop, point, message == HEAP_EXHAUSTED ? message : first_message + message, words, sizeof...(values));
    return false;
  }

  template <class T> DEVICE void trace(u32 message, T value) const {
    u64 entry = atomicAdd(&context->trace_count, 1);
    if (entry == TRACES) context->report->traces_lost = 1;
    if (entry >= TRACES) return;
    context->report->traces[entry][0] = first_message + message + 1;
    context->report->traces[entry][1] = to_word(value);
  }

  DEVICE char* block_memory(i64 bytes) const { return workspace ? workspace + blockIdx.x * bytes : shared_memory; }

  // The offset of so many new bytes, which may lie past the heap's end.
  DEVICE u64 take_heap(u64 bytes) const {
    const u64 start = atomicAdd(&context->heap_used, bytes), quarter = context->heap_bytes / 4;
    if (start <= quarter && quarter < start + bytes) context->report->heap_is_needed = 1;
    return start;
  }

  // Nothing is freed before the launch ends, so an array that grows takes twice what it had.
  template <class T> DEVICE bool reserve(i64 point, T*& array, i64& room, i64 count) const {
    if (count <= room) return true;
    if (count > COMPACT_LIMIT) return fail(point, HEAP_EXHAUSTED, i64(ARRAY_TOO_LONG));
    room = sc_smin(sc_smax(sc_smax(count, 2 * room), 0ll), i64(COMPACT_LIMIT));
    const u64 bytes = (room * sizeof(T) + 7) / 8 * 8, start = take_heap(bytes);
    array = (T*)(context->heap + start);
    return start + bytes <= context->heap_bytes || fail(point, HEAP_EXHAUSTED, i64(bytes));
  }

  // The threads of a warp that are here together take their memory together, with room for the longest array in each
  // lane, so that they touch neighbouring elements. If that would be mostly waste, each takes its own.
  template <class T> DEVICE bool reserve_in_lanes(i64 point, Room& room, i64 count) const {
    const u32 active = __activemask(), own = 1u << threadIdx.x % 32;
    const bool grows = count > room.count;
    if (!__any_sync(active, grows)) return true;
    const u32 wanted = sc_smin(sc_smax(grows ? sc_smax(count, room.count * 3 / 2) : room.count, 0ll), i64(COMPACT_LIMIT));
    i64 most = 0, total = 0;
    for (u32 rest = active; rest; rest &= rest - 1) {
      const i64 other = __shfl_sync(active, wanted, __ffs(rest) - 1);
      most = sc_smax(most, other), total += other;
    }
    const bool shares = most * __popc(active) <= sc_smin(3 * total, i64(COMPACT_LIMIT));
    if (!shares && !grows) return true;
    const u32 lanes = shares ? active : own, rank = __popc(lanes & (own - 1));
    room.count = shares ? most : wanted, room.stride = __popc(lanes);
    const i64 bytes = (room.count * room.stride * sizeof(T) + 31) / 32 * 32;
    const bool is_too_long = count > COMPACT_LIMIT;
    const u64 taken = rank == 0 && !is_too_long ? take_heap(bytes) : 0;
    const u32 leader = __ffs(lanes) - 1;
    const u64 start = __shfl_sync(lanes, u32(taken), leader) | u64(__shfl_sync(lanes, u32(taken >> 32), leader)) << 32;
    room.start = context->heap + start + rank * sizeof(T);
    if (!is_too_long && start + bytes <= context->heap_bytes) return true;
    room.count = -1;
    return fail(point, HEAP_EXHAUSTED, is_too_long ? i64(ARRAY_TOO_LONG) : bytes);
  }

  DEVICE u32* lock(i64 key) const { return &context->locks[u64(key) % LOCKS]; }
  template <class Work> DEVICE bool locked(i64 key, Work work) const { return holding(lock(key), work); }
};

// A load of what no thread writes during the launch, which the compiler may therefore start ahead of any store.
template <class T> DEVICE T read_only(const T* place) { return __ldg(place); }
DEVICE bool read_only(const bool* place) { return __ldg((const unit*)place); }
DEVICE f16 read_only(const f16* place) { return {__ldg(&place->bits)}; }

// Updates of one place take turns, at best a nanosecond each. So the threads of a warp that are about to update the
// same place first combine their values, in a tree. This is true in the one of them that must then make the update.
// It costs little where places differ, since it only looks further if the first thread's place is another's too.
template <class T, class Combine> DEVICE bool aggregate(const T* place, T& value, Combine combine) {
  const u32 active = __activemask(), lane = threadIdx.x % 32, address = u64(place);
  if (__popc(__ballot_sync(active, address == __shfl_sync(active, address, __ffs(active) - 1))) == 1) return true;
  const u32 peers = __match_any_sync(active, u64(place)), below = peers & ((1u << lane) - 1);
  // In each round, a thread of even rank takes the value of the next, which is then done.
  u32 above = peers & (~1u << lane);
  for (u32 rank = __popc(below); __any_sync(active, above != 0); rank /= 2) {
    const u32 next = above ? __ffs(above) - 1 : lane;
    u64 word = __shfl_sync(active, u32(to_word(value)), next);
    if (sizeof(T) == 8) word |= u64(__shfl_sync(active, u32(to_word(value) >> 32), next)) << 32;
    if (rank % 2) above = 0;
    if (above) value = combine(value, from_word<T>(word));
    above &= __ballot_sync(active, rank % 2 == 0);
  }
  return below == 0;
}

// Shared memory resolves conflicts quickly by itself.
template <class T> DEVICE bool is_due(T* place, T& value, T combine(T, T)) { return __isShared(place) || aggregate(place, value, combine); }
template <class T> DEVICE T sum_of(T a, T b) { return a + b; }
template <class T> DEVICE T xor_of(T a, T b) { return a ^ b; }

#define ATOMIC(name, function, Narrow, Wide, wanted) \
  DEVICE void atomic_##name(i32* place, i32 value) { if (wanted) function((Narrow*)place, Narrow(value)); } \
  DEVICE void atomic_##name(i64* place, i64 value) { if (wanted) function((Wide*)place, Wide(value)); }
// Most values improve on nothing, and a load is far cheaper than an update of device memory. A stale element
// only makes for an update that was not needed.
#define EXTREME(name, function, Narrow, Wide) ATOMIC(name, function, Narrow, Wide, __isShared(place) || changes(*place, value, sc_##name))
template <class T> DEVICE bool changes(T old, T value, T update(T, T)) { return update(old, value) != old; }
ATOMIC(and, atomicAnd, u32, u64, true) ATOMIC(or, atomicOr, u32, u64, true) ATOMIC(xor, atomicXor, u32, u64, is_due(place, value, xor_of))
EXTREME(umin, atomicMin, u32, u64) EXTREME(umax, atomicMax, u32, u64)
EXTREME(smin, atomicMin, i32, i64) EXTREME(smax, atomicMax, i32, i64)
DEVICE void atomic_add(i32* place, i32 value) {
  u32 sum = value;
  if (is_due((u32*)place, sum, sum_of)) atomicAdd((u32*)place, sum);
}
// Shared memory adds only 32 bits at a time. Whoever makes the lower half wrap around adds the carry.
DEVICE void atomic_add(i64* place, i64 value) {
  if (!__isShared(place)) {
    u64 sum = value;
    if (is_due((u64*)place, sum, sum_of)) atomicAdd((u64*)place, sum);
    return;
  }
  const u32 low = value, sum = atomicAdd((u32*)place, low) + low, high = u32(value >> 32) + (sum < low);
  if (high) atomicAdd((u32*)place + 1, high);
}
template <class T> DEVICE void atomic_fadd(T* place, T value) { if (is_due(place, value, sum_of)) atomicAdd(place, value); }

template <int BYTES> struct WordFor { typedef u32 Type; };
template <> struct WordFor<8> { typedef u64 Type; };

// Combines a value into an element by compare-and-swap. `combine` says whether it got through without failing.
// A narrow element is exchanged as part of the word around it. Buffers are padded to whole words.
template <class T, class Combine> DEVICE bool exchange(T* place, T value, Combine combine) {
  bool passed = true;
  if (!aggregate(place, value, [&](T left, T right) { return passed &= combine(left, right, left), left; }) || !passed) return passed;
  typedef typename WordFor<sizeof(T)>::Type Word;
  u32 misalignment = u64(place) % sizeof(Word), shift = 8 * misalignment;
  Word* word = (Word*)((char*)place - misalignment);
  Word mask = Word(~Word(0) >> 8 * (sizeof(Word) - sizeof(T))) << shift;
  for (Word seen = *(volatile Word*)word;;) {
    T next;
    if (!combine(from_word<T>(seen >> shift), value, next)) return false;
    Word assumed = seen, wanted = (seen & ~mask) | (Word(to_word(next)) << shift & mask);
    if (wanted == assumed || (seen = atomicCAS(word, assumed, wanted)) == assumed) return true;
  }
}
